"""Batches that hold rows of several tasks, each task's part with its share of the loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from taskscope.neural.training.batches import fingerprint
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.tasks import Task
from taskscope.theory.sharing.schedule import stage_shares

# The task's place, its inputs and labels, and the factor on their mean loss.
Part = tuple[int, Batch, Tensor, float]


class _Mixed:
    """The loss of a batch estimates the mean over all rows, each counting its task's weight."""

    def __init__(self, tasks: Sequence[Task], weights: Sequence[float], batch_size: int) -> None:
        self.tasks, self.weights, self.batch_size = tasks, list(map(float, weights)), batch_size
        self.used = [k for k, task in enumerate(tasks) if self.weights[k] > 0 and len(task)]
        self.total = sum(self.weights[k] * len(tasks[k]) for k in self.used)

    def fingerprint(self) -> str:
        tensors = (part for k in self.used for part in (self.tasks[k].X, self.tasks[k].y))
        return fingerprint(tensors, type(self).__name__, self.weights, self.batch_size)


class UnionBatches(_Mixed):
    """A pass over the shuffled union of the tasks' rows."""

    @property
    def rows(self) -> int:
        return sum(len(self.tasks[k]) for k in self.used)

    def __len__(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def __iter__(self) -> Iterator[list[Part]]:
        sizes = [len(self.tasks[k]) for k in self.used]
        owners = torch.tensor(self.used).repeat_interleave(torch.tensor(sizes))
        places = torch.cat([torch.arange(size) for size in sizes])
        batches = torch.randperm(self.rows).tensor_split(len(self))
        picks = {k: [places[batch][owners[batch] == k] for batch in batches] for k in self.used}
        readers = {k: self.tasks[k].batches(filter(len, picks[k])) for k in self.used}
        for step, batch in enumerate(batches):
            unit = self.rows / self.total / len(batch)
            counts = {k: len(picks[k][step]) for k in self.used}
            yield [
                (k, *next(readers[k]), self.weights[k] * n * unit) for k, n in counts.items() if n
            ]


class SideBySideBatches(_Mixed):
    """`steps` batches, each with up to `batch_size` rows of every task.

    So a small target is in every step. Each task has a random stream of its own, and its rows
    come in the same order whichever other tasks take part: that is what pairs two runs. Numeric
    labels come standardized.
    """

    def __init__(
        self, tasks: Sequence[Task], weights: Sequence[float], batch_size: int, steps: int
    ) -> None:
        super().__init__([task.standardized() for task in tasks], weights, batch_size)
        self.steps = steps

    @property
    def rows(self) -> int:
        return self.steps * sum(min(self.batch_size, len(self.tasks[k])) for k in self.used)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Part]]:
        start = int(torch.randint(2**31, ()))
        drawn = {k: self._draw(len(self.tasks[k]), start + k) for k in self.used}
        shares = {k: self.weights[k] * len(self.tasks[k]) / self.total for k in self.used}
        readers = {k: self.tasks[k].batches(drawn[k]) for k in self.used}
        for _ in range(self.steps):
            yield [(k, *next(readers[k]), shares[k]) for k in self.used]

    def _draw(self, rows: int, seed: int) -> Tensor:
        """(steps, min(batch_size, rows)): row numbers, cut from one permutation after another."""
        generator = torch.Generator().manual_seed(seed)
        needed = self.steps * min(self.batch_size, rows)
        passes = [torch.randperm(rows, generator=generator) for _ in range(-(-needed // rows))]
        return torch.cat(passes)[:needed].view(self.steps, -1)


class Stages:
    """Stage 0 is the target alone, and each later one adds a random batch of every source."""

    def __init__(
        self, tasks: list[Task], weights: list[float], size: int, plan: Any, passes: int, seed: int
    ) -> None:
        """`plan` and `passes` are `incremental` and `stage_epochs` of `train_shared`."""
        sizes = np.array([len(task) for task in tasks])
        sources = np.round(stage_shares(plan, len(tasks) - 1) * sizes[1:]).astype(int)
        sources *= np.asarray(weights[1:]) > 0
        self.plan = np.c_[np.full(len(sources), sizes[0]), sources]  # (stages, tasks) rows in use
        rng = np.random.default_rng(seed)
        self.tasks = [task.standardized()[rng.permutation(len(task))] for task in tasks]
        self.weights, self.batch_size, self.passes = weights, size, passes
        self._stage = 0

    def begin(self, stage: int) -> None:
        """Make the next pass that of this stage."""
        self._stage = stage

    def __iter__(self) -> Iterator[list[Part]]:
        batches = self._batches(self._stage)
        for _ in range(self.passes):
            yield from batches

    def rows_processed(self, stages: int) -> int:
        return self.passes * int(self.plan[:stages].sum())

    def fingerprint(self) -> str:
        return fingerprint([], self._batches(-1).fingerprint(), self.plan.tolist(), self.passes)

    def _batches(self, stage: int) -> UnionBatches:
        tasks = [task[:rows] for task, rows in zip(self.tasks, self.plan[stage], strict=True)]
        return UnionBatches(tasks, self.weights, self.batch_size)

"""The incremental schedule, as batches on which each epoch of the training loop is one stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from taskscope.neural.training.batches import fingerprint
from taskscope.neural.training.mixing import Part, UnionBatches
from taskscope.neural.training.tasks import Task
from taskscope.theory.sharing.schedule import stage_shares


class Stages:
    """Stage 0 is the target alone, and each later one adds a random batch of every source."""

    def __init__(
        self,
        tasks: Sequence[Task],
        weights: Sequence[float],
        batch_size: int,
        *,
        batches: Any,
        passes: int,
        seed: int,
    ) -> None:
        sizes = np.array([len(task) for task in tasks])
        sources = np.round(stage_shares(batches, len(tasks) - 1) * sizes[1:]).astype(int)
        sources *= np.asarray(weights[1:]) > 0
        self.plan = np.c_[np.full(len(sources), sizes[0]), sources]  # (stages, tasks) rows in use
        rng = np.random.default_rng(seed)
        self.tasks = [task[rng.permutation(len(task))] for task in tasks]
        self.weights, self.batch_size, self.passes = weights, batch_size, passes
        self.next = 0  # the stage that a pass runs

    def __iter__(self) -> Iterator[list[Part]]:
        batches = self._batches(self.next)
        for _ in range(self.passes):
            yield from batches

    def rows_processed(self, stages: int) -> int:
        return self.passes * int(self.plan[:stages].sum())

    def fingerprint(self) -> str:
        return fingerprint([], self._batches(-1).fingerprint(), self.plan.tolist(), self.passes)

    def _batches(self, stage: int) -> UnionBatches:
        pairs = zip(self.tasks, self.plan[stage], strict=True)
        tasks = [Task(t.name, t.X[:rows], t.y[:rows], t.classes) for t, rows in pairs]
        return UnionBatches(tasks, self.weights, self.batch_size)

"""The settings of a zoo, what it keeps of a task, and what one member is trained on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number
from taskscope.neural.training.checkpoints import checked, conforming
from taskscope.neural.training.collation import row_count
from taskscope.neural.training.context import Device, File, resolve_device
from taskscope.neural.training.heads import MultiHead, Trunk, summed_loss
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import log_loss
from taskscope.neural.training.mixing import UnionBatches
from taskscope.neural.training.optimizers import rows_per_step, slowdown
from taskscope.neural.training.rows import Inputs, chained, held, loaded
from taskscope.neural.training.tasks import Task

Name = str | int

_LEAST_EPOCHS = 10
_LEAST_STEPS = 200
_RATE, _BATCH_ROWS = 5e-3, 64
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `ModelZoo` that are saved with it."""

    tasks_per_member: int
    replay: float
    draw: str
    validation: float
    patience: int | None
    optimizer: str
    epochs: int | None
    steps: int | None
    batch_size: int | None
    lr: float | None
    weight_decay: float
    seed: int

    def __post_init__(self) -> None:
        for name in ("tasks_per_member", "batch_size", "epochs", "steps", "patience"):
            if getattr(self, name) is not None or name == "tasks_per_member":
                object.__setattr__(self, name, count(name, getattr(self, name)))
        object.__setattr__(self, "seed", count("seed", self.seed, low=0))
        number("replay", self.replay, low=0, high=1, strict=True)
        number("validation", self.validation, low=0, high=0.9)
        number("lr", _RATE if self.lr is None else self.lr, low=0, strict=True)
        number("weight_decay", self.weight_decay, low=0)
        choice("draw", self.draw, ("loss", "uniform"))
        choice("optimizer", self.optimizer, ("adamw", "sgd"))


@dataclass(frozen=True, eq=False)
class Memory:
    """The rows of a task that the zoo holds."""

    train: Task
    held_out: Task | None
    given: int  # the rows that the task came with

    @property
    def scored(self) -> Task:
        """The rows whose loss decides how soon the task is revisited."""
        return self.train if self.held_out is None else self.held_out

    def __len__(self) -> int:
        return len(self.train) + (0 if self.held_out is None else len(self.held_out))

    def reduced(self, share: float) -> Memory:
        """Only the first `share` of each class, for limited replay."""
        held_out = None if self.held_out is None else remembered(self.held_out, share)
        return Memory(remembered(self.train, share), held_out, self.given)

    def repeated(self, times: int) -> Memory:
        """With each training row so many times."""
        rows = torch.arange(len(self.train)).repeat(times)
        return self if times == 1 else replace(self, train=self.train[rows])

    def state(self) -> dict[str, Any]:
        rows = {"train": self.train, "held_out": self.held_out}
        kept = {key: task and (loaded(task.X), task.y) for key, task in rows.items()}
        return {"classes": self.train.classes, "given": self.given, **kept}

    @classmethod
    def restored(cls, name: Name, state: Any) -> Memory:
        classes = conforming(state, classes=tuple[Any, ...], given=int)["classes"]

        def task(X: Any, y: Tensor) -> Task:
            if y.shape != (row_count(X),) or not 0 <= y.min() <= y.max() < len(classes):
                raise ValueError(f"the labels of {name!r} do not fit its rows and classes")
            return Task(name, held(X), y.long(), classes)

        held_out = state["held_out"] and task(*state["held_out"])
        return cls(task(*state["train"]), held_out, state["given"])


@dataclass(frozen=True, eq=False)
class Member:
    """A network that never changes, with a head and a vote for each of `tasks`."""

    network: MultiHead
    tasks: tuple[Name, ...]
    votes: tuple[float, ...]
    episode: int  # the call that added it, counted from 0

    def vote(self, name: Name, X: Inputs) -> Tensor:
        """(rows, classes) probabilities from the task's head, times what this member counts."""
        head = self.tasks.index(name)
        return self.votes[head] * self.network.respond(X, head)

    def state(self) -> dict[str, Any]:
        own = {"tasks": self.tasks, "votes": self.votes, "episode": self.episode}
        return {**own, "state": self.network.state()}

    @classmethod
    def restored(
        cls, state: Any, memories: Mapping[Name, Memory], trunk: Trunk, device: Device
    ) -> Member:
        tasks = [memories[name].train for name in state["tasks"]]
        if len(state["votes"]) != len(tasks) or not 0 <= state["episode"] < len(memories):
            raise ValueError("a member's votes or episode do not fit the tasks")
        network = MultiHead(trunk, tasks, tasks[0].X[:2], seed=0)
        network.restore(state.pop("state"))
        return checked(cls, state | {"network": network.to(resolve_device(device, network)).eval()})


def train_member(
    memories: list[Memory], settings: Settings, trunk: Trunk, seed: int, device: Device, file: File
) -> MultiHead:
    """A fresh network, trained on the shuffled union of the tasks' rows."""
    tasks = [memory.train for memory in memories]
    sample = chained([task.X[:: len(task) // 2000 + 1] for task in tasks])
    network = MultiHead(trunk, tasks, sample, seed)
    size = rows_per_step(settings.batch_size, sample, _BATCH_ROWS)
    batches = UnionBatches(tasks, [1.0] * len(tasks), size)
    lr, epochs = settings.lr or _RATE, max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / len(batches)))

    def held_out_loss(_: object) -> float:
        rows = [memory.scored for memory in memories]
        losses = [log_loss(network.respond(task.X, k), task.y) for k, task in enumerate(rows)]
        return sum(losses) / len(losses)

    decay = settings.weight_decay
    sgd = partial(torch.optim.SGD, lr=lr, momentum=0.9, nesterov=True, weight_decay=decay)
    train(
        network,
        batches,
        loss=summed_loss,
        optimizer=sgd if settings.optimizer == "sgd" else None,
        lr=lr,
        slowed=None if settings.lr else (network.trunk, slowdown(network.trunk)),
        weight_decay=decay,
        schedule=cosine,
        epochs=None if settings.steps else settings.epochs or epochs,
        steps=settings.steps,
        validation=held_out_loss if settings.validation else None,
        patience=settings.patience,
        checkpoint=file,
        identity={"number of epochs": settings.epochs},
        seed=seed,
        device=device,
        description=f"Training on {tasks[0].name}",
    )
    return network.eval()


def chances(losses: Array) -> Array:
    """w_i in proportion to clip(exp((L_i - mean L) / mean L), 1e-4, 1e3); even if all L are 0."""
    mean = losses.mean()
    excess = (losses - mean) / mean if mean > 0 else np.zeros(len(losses))
    weights = np.exp(np.clip(excess, math.log(1e-4), math.log(1e3)))
    return np.asarray(weights / weights.sum())


def draw(weights: Array, count: int, rng: np.random.Generator) -> list[int]:
    """Up to `count` places, drawn one after another without replacement."""
    # Exponential clocks with these rates ring in just that order.
    return [int(k) for k in np.argsort(rng.exponential(size=len(weights)) / weights)[:count]]


def remembered(task: Task, share: float) -> Task:
    """The first `share` of every class, rounded up."""
    y = task.y.numpy()
    rows = [np.flatnonzero(y == label) for label in range(len(task.classes))]
    first = [own[: max(math.ceil(share * len(own) - _ROUNDING), 1)] for own in rows]
    kept = task[np.sort(np.concatenate(first))]
    return kept if share == 1 else replace(kept, X=held(loaded(kept.X)))  # lets go of a Dataset


def recurrences(share: float, old_tasks: int) -> int:
    """How often remembered rows recur in an epoch, so that a new task fills about half a batch."""
    return max(1, math.floor(1 / (share * old_tasks) + _ROUNDING))

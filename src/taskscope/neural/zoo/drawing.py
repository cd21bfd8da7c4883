"""Which old tasks a new member revisits, and which of their rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.neural.training.rows import held, loaded
from taskscope.neural.training.tasks import Task

_ROUNDING = 1e-9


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


def repeats(share: float, old_tasks: int) -> int:
    """How often remembered rows recur in an epoch, so that a new task fills about half a batch."""
    return max(1, math.floor(1 / (share * old_tasks) + _ROUNDING))

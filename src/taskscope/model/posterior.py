"""What a model does not know yet, in a few directions and without any row.

    true score of a row of task t  =  its score + directions(x)' root_t z + the rest,   z ~ N(0, I)

The directions are sums of the model's own terms: the leading principal components of the
posterior's error, or where many tasks share them, of how one task differs from the others.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.encoding import Encoded
from taskscope.data.encoding.ranges import range_of
from taskscope.data.tasks import OUTCOME_FIELDS, Task
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.metrics import METRICS
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.rows import Rows
from taskscope.engine.terms import ScoreFunction
from taskscope.model.scaling import moments

FEWEST_ROWS = 5
_ROWS_FOR_RANGE = 20


@dataclass(frozen=True, eq=False)
class Posterior:
    """Arrays by task are for the target alone, or for each task of a survey and last a new one."""

    directions: ScoreFunction  # with a value for each direction
    roots: Array  # (tasks, directions, directions)
    rest: Array  # the variance outside the directions, on average over rows
    noise: Array  # the dispersion
    fitted: Array  # the task's labels in the last full fit
    added: Array  # and in updates since
    ranges: Array  # (tasks, 3): the `label_ranges` of that fit
    group: float  # the variance of a person's own effect, over the dispersion
    seen: Array  # a hash of each row that was learned, in order
    batches: Array  # how many of those came with the fit, and with each update
    correlation: float  # of a person's rows, if they were fitted as independent

    def check(self, tasks: int, row: Rows) -> None:
        """Raise a ValueError unless stored parts fit together."""
        sizes = np.array([self.rest, self.noise, self.fitted, self.added])
        if not (
            sizes.shape == (4, tasks) == (4, len(self.roots))
            and self.ranges.shape == (tasks, 3)
            and self.roots.shape[1] == self.roots.shape[2]
            and np.isfinite([self.deviations(0, row)[0], self.roots.sum(), sizes.sum()]).all()
            and min(sizes.min(), self.group, self.correlation) >= 0
            and self.seen.shape == (self.batches.sum(),)
        ):
            raise ValueError("the posterior does not fit")

    def take(self, tasks: Array) -> Posterior:
        by_task = ("roots", "rest", "noise", "fitted", "added", "ranges")
        return replace(self, **{name: getattr(self, name)[tasks] for name in by_task})

    def errors(self, task: int, rows: Rows) -> Array:
        """(rows, directions): X such that X X' is the covariance of these rows' scores."""
        return np.asarray(self.directions.predict(rows) @ self.roots[task])

    def deviations(self, task: int, rows: Rows) -> Array:
        """The standard deviation of each row's score."""
        return np.asarray(np.sqrt((self.errors(task, rows) ** 2).sum(axis=1) + self.rest[task]))


@dataclass(frozen=True, eq=False)
class Promise:
    """The loss to expect of each task, as in `Posterior`, and the rows that it was found on."""

    metric: str
    losses: Array
    highs: Array  # the upper ends of their 95% intervals
    rows: Array
    center: Array  # (tasks, each of `Promise.columns`)
    spread: Array
    sizes: Array  # the mean of `Promise.sizes_of` the rows

    @staticmethod
    def of(metric: str, losses: Array, highs: Array, dense: Sequence[Array], sizes: Any) -> Promise:
        """Means and spreads are rounded to a twentieth of the spread, to give away no value. Those
        of fewer than `FEWEST_ROWS` rows are not kept."""
        rows = np.array([len(one) for one in dense])
        center, spread, _ = np.array([Promise.columns(one) for one in dense]).swapaxes(0, 1)
        grain = 2.0 ** np.floor(np.log2(np.where(spread > 0, spread, np.abs(center) + 1e-9) / 20))
        grain[rows < FEWEST_ROWS] = np.nan
        center, spread = (grain * np.round(one / grain) for one in (center, spread))
        return Promise(metric, losses, highs, rows, center, spread, np.array(sizes, float))

    def take(self, tasks: Array) -> Promise:
        by_task = ("losses", "highs", "rows", "center", "spread", "sizes")
        return replace(self, **{name: getattr(self, name)[tasks] for name in by_task})

    def check(self, tasks: int, columns: int) -> None:
        """Raise a ValueError unless stored parts fit together."""
        shapes = [np.shape(one) for one in vars(self).values()][1:]
        wanted = 3 * [(tasks,)] + 2 * [(tasks, 2 * columns)] + [(tasks,)]
        if shapes != wanted or self.metric not in METRICS:
            raise ValueError("the promise does not fit")

    @staticmethod
    def sizes_of(likelihood: Likelihood, labels: Array) -> Array:
        """Each row's exposure or trials, as the likelihood counts them. For survival it is the
        share of the usual loss that lies within the follow-up, as later times score nothing."""
        if not isinstance(likelihood, Survival):
            return likelihood.precision(labels)
        usual = likelihood.variance(likelihood.mean(likelihood.marginal[None]))[0] + 1e-12
        return np.asarray(likelihood.known(labels) @ usual / usual.sum())

    @staticmethod
    def columns(dense: Array) -> tuple[Array, Array, Array]:
        """The mean, spread and count of each encoded column, and then of whether it is missing."""
        count, (center, spread) = (~np.isnan(dense)).sum(axis=0), np.nan_to_num(moments(dense))
        missing = (len(dense) - count) / max(len(dense), 1)
        spread = np.r_[spread, np.sqrt(missing * (1 - missing))]
        return np.r_[center, missing], spread, np.r_[count, np.full(len(count), len(dense))]


def label_ranges(each: Sequence[Array]) -> Array:
    """(tasks + 1, 3): the `range_of` each task's amounts, or NaN. The last is that of all, which
    also serves a task of few labels."""

    def of(values: Array) -> Sequence[float]:
        values = values[~np.isnan(values)]
        return (len(values) and range_of(values.min(), values.max(), values)) or [np.nan] * 3

    every = of(np.concatenate(each))
    return np.array([*(of(own) if len(own) >= _ROWS_FOR_RANGE else every for own in each), every])


def row_hashes(rows: Encoded, task: Task, names: Sequence[str]) -> Array:
    """64 bits for each labeled row of a task with one of these `names`. Single precision forgives
    the digits that a trip through a text file loses."""
    text = None if rows.sparse is None else rows.sparse @ np.sin(np.arange(rows.sparse.shape[1]))
    parts = rows.dense, text, rows.codes, task.labels, *(getattr(task, k) for k in OUTCOME_FIELDS)
    with np.errstate(over="ignore"):
        values = np.column_stack([one for one in parts if one is not None]).astype("<f4") + 0
    values[np.isnan(values)] = -np.pi
    times = np.zeros(len(values)) if rows.times is None else rows.times
    digests = (
        hashlib.blake2b(row.tobytes() + ascii((name, time)).encode(), digest_size=8).digest()
        for row, name, time in zip(values, names, times.tolist(), strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")

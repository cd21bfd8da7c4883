"""Ordered grades: the continuation-ratio model, P(y > k | y >= k) = expit(score_k)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Derivatives, Sequential
from taskscope.engine.likelihoods.categorical import bernoulli_log_density

_MANY_GRADES, _BANDS = 128, 40


@dataclass(frozen=True, eq=False)
class Ordinal(Sequential):
    """Response k is 1 for a grade above the k-th. Unlike proportional odds, any intercepts are
    valid, so a normal prior on them needs no constraint. Very many grades form bands of about
    equally many labels, within which they are equally likely. A common grade is its own band."""

    name = "ordinal"
    kind = "ordinal"
    metrics = ("rps",)
    free_shape = 1.2

    grades: int
    cuts: Array | None = None  # the last grade of each band but the top one

    @classmethod
    def of(cls, tasks: TaskSet) -> Self:
        if (grades := len(tasks.classes)) <= _MANY_GRADES:
            return cls(grades)
        labels = np.concatenate([task.labels for task in tasks.labeled]).astype(int)
        counts = np.bincount(labels, minlength=grades)[:grades] + 0.1
        shares = _BANDS * counts / counts.sum()
        ends = np.diff(shares.cumsum()[:-1] // 1, prepend=0) > 0
        return cls(grades, np.flatnonzero(ends | (shares[1:] >= 1)))

    @property
    def intercepts(self) -> int:
        return self.outputs if self.cuts is None else len(self.cuts)

    @property
    def outputs(self) -> int:
        return self.grades - 1

    def labels(self, task: Task) -> Array:
        return np.asarray(task.labels[:, None] > np.arange(self.outputs), dtype=float)

    def mean(self, scores: Array) -> Array:
        """P(y > k) = prod_{j <= k} expit(score_j)."""
        means = np.asarray(expit(scores).cumprod(axis=-1))
        if self.cuts is None:
            return means
        edges = np.r_[-1, self.cuts, self.outputs]
        left = np.clip((edges[1:, None] - np.arange(self.outputs)) / np.diff(edges)[:, None], 0, 1)
        return np.asarray(-np.diff(means, prepend=1.0, append=0.0) @ left)

    def scores_of(self, means: Array) -> Array:
        """logit(P(y > k) / P(y >= k)), with that ratio kept from 0.001 to 0.999."""
        means = self._at_cuts(self.restore(means))
        return np.asarray(logit(np.clip(means / _reached(means), 1e-3, 1 - 1e-3)))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """The sum of Bernoulli log densities of [y > k], over the thresholds k <= y."""
        labels = self._at_cuts(labels)
        return np.asarray((_reached(labels) * bernoulli_log_density(labels, scores)).sum(axis=-1))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """With p = expit(score_k): the gradient [y > k] - p and the curvature p (1 - p), both 0
        where y < k."""
        passing = 1 / (1 + np.exp(-np.maximum(scores, -700)))  # SciPy's takes twice as long
        failing, labels = 1 - passing, self._at_cuts(labels)
        passing[..., 1:] *= labels[:, :-1]
        return Derivatives(labels - passing, passing * failing)

    def baseline(self, labels: Array) -> Array:
        """Those of equally likely grades, or bands."""
        return np.log(np.arange(self.intercepts, 0, -1))

    def strata(self, labels: Array) -> Array:
        return np.asarray(labels.sum(axis=1).astype(int))

    def from_estimator(self, predictions: Array) -> Array:
        """P(y > k) = 1 - sum_{j <= k} P(y = j)."""
        return np.asarray(1 - predictions.cumsum(axis=1)[:, :-1])

    def probabilities(self, means: Array) -> Array:
        """P(y = k) = P(y > k - 1) - P(y > k)."""
        return np.asarray(np.maximum(-np.diff(means, axis=1, prepend=1.0, append=0.0), 0))

    def prediction(self, means: Array) -> Array:
        """The median grade."""
        return np.asarray((means > 0.5).sum(axis=1))

    def describe_gap(self, theirs: Array, ours: Array, output: int, classes: Sequence[Any]) -> str:
        rates = f"{theirs[output]:.0%} of rows, against {ours[output]:.0%} in the target"
        return f"has a grade above {classes[output]!r} in {rates}"

    def _at_cuts(self, values: Array) -> Array:
        return values if self.cuts is None else values[:, self.cuts]


def _reached(passed: Array) -> Array:
    return np.asarray(np.c_[np.ones(len(passed)), passed[:, :-1]])

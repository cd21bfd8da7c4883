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


@dataclass(frozen=True, eq=False)
class Ordinal(Sequential):
    """Response k is 1 for a grade above the k-th. Unlike proportional odds, any intercepts are
    valid, so a normal prior on them needs no constraint."""

    name = "ordinal"
    kind = "ordinal"
    metrics = ("rps",)
    free_shape = 1.2

    grades: int

    @classmethod
    def of(cls, tasks: TaskSet) -> Self:
        return cls(len(tasks.classes))

    @property
    def intercepts(self) -> int:
        return self.grades - 1

    @property
    def outputs(self) -> int:
        return self.grades - 1

    def labels(self, task: Task) -> Array:
        return np.asarray(task.labels[:, None] > np.arange(self.outputs), dtype=float)

    def mean(self, scores: Array) -> Array:
        """P(y > k) = prod_{j <= k} expit(score_j)."""
        return np.asarray(expit(scores).cumprod(axis=-1))

    def scores_of(self, means: Array) -> Array:
        """logit(P(y > k) / P(y >= k)), with that ratio kept from 0.001 to 0.999."""
        means = self.restore(means)
        return np.asarray(logit(np.clip(means / _reached(means), 1e-3, 1 - 1e-3)))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """The sum of Bernoulli log densities of [y > k], over the thresholds k <= y."""
        return np.asarray((_reached(labels) * bernoulli_log_density(labels, scores)).sum(axis=-1))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """With p = expit(score_k): the gradient [y > k] - p and the curvature p (1 - p), both 0
        where y < k."""
        passing = 1 / (1 + np.exp(-np.maximum(scores, -700)))  # SciPy's takes twice as long
        failing = 1 - passing
        passing[..., 1:] *= labels[:, :-1]
        return Derivatives(labels - passing, passing * failing)

    def baseline(self, labels: Array) -> Array:
        """Those of equally likely grades."""
        return np.log(np.arange(self.outputs, 0, -1))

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


def _reached(passed: Array) -> Array:
    return np.asarray(np.c_[np.ones(len(passed)), passed[:, :-1]])

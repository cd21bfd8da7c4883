"""Numbers: normal noise of unknown variance, and the identity link."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Derivatives, Likelihood


@dataclass(frozen=True, eq=False)
class Normal(Likelihood):
    """Responses are labels less `origin`, which keeps the digits of labels far from zero."""

    name = "normal"
    kind = "regression"
    link = "identity"
    metrics = ("mse", "mae")
    has_dispersion = is_conjugate = True

    origin: float = 0.0
    nonnegative: bool = False  # no label of any task is negative, so no prediction is
    shares: bool = False  # nor is any above 1

    @classmethod
    def of(cls, tasks: TaskSet) -> Self:
        """The origin is the interquartile mean of the first labeled task."""
        labeled = [task.labels for task in tasks.labeled]
        if not labeled:
            return cls()
        middle = np.sort(labeled[0])[len(labeled[0]) // 4 : len(labeled[0]) - len(labeled[0]) // 4]
        nonnegative = all(labels.min() >= 0 for labels in labeled)
        shares = sum(map(len, labeled)) >= 10 and all(labels.max() <= 1 for labels in labeled)
        return cls(float(middle.mean()), nonnegative, nonnegative and shares)

    @property
    def ceiling(self) -> float:
        return 1.0 if self.shares else np.inf

    def labels(self, task: Task) -> Array:
        return np.asarray(task.labels[:, None] - self.origin)

    def mean(self, scores: Array) -> Array:
        return scores

    def scores_of(self, means: Array) -> Array:
        return means

    def log_density(self, labels: Array, scores: Array) -> Array:
        """-(y - score)^2 / 2."""
        return np.asarray(-0.5 * (labels[:, 0] - scores[..., 0]) ** 2)

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """The gradient y - score and the curvature 1."""
        return Derivatives(labels - scores, np.ones_like(scores))

    def baseline(self, labels: Array) -> Array:
        return np.asarray(labels.sum(axis=0) / max(len(labels), 1))

    def bound(self, means: Array) -> Array:
        return means.clip(-self.origin, self.ceiling - self.origin) if self.nonnegative else means

    def admitting(self, labels: Array) -> Likelihood:
        nonnegative = self.nonnegative and bool((labels >= -self.origin).all())
        shares = self.shares and nonnegative and bool((labels <= 1 - self.origin).all())
        return replace(self, nonnegative=nonnegative, shares=shares)

    def from_estimator(self, predictions: Array) -> Array:
        return predictions - self.origin

    def prediction(self, means: Array) -> Array:
        return np.minimum(means[:, 0] + self.origin, self.ceiling)

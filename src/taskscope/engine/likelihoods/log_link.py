"""Counts and amounts, with a log link and the variance dispersion * mean^power / exposure.

This is Wedderburn's quasi-likelihood: it needs only a mean and a variance, so overdispersion and
exact zeros need no distribution of their own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import xlogy

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task, TaskSet
from taskscope.data.tasks.request import MIN_TARGET_ROWS
from taskscope.engine.likelihoods.base import Derivatives, Likelihood

_LARGEST_SCORE = 100.0
_TINY = 1e-30
# Where a rule levels off, exp of its slopes predicted thousands of times any label on real tables.
_REACH, _ROWS_FOR_REACH = 3, 30  # times the largest response; with fewer rows, as many times more


@dataclass(frozen=True, eq=False)
class LogLink(Likelihood):
    """The response is the label for an exposure of `unit`. The exposure follows, in that unit."""

    link = "log"
    has_dispersion = True
    power: ClassVar[float]

    unit: float = 1.0  # the target's mean exposure, which makes a mean deviance one per row
    heterogeneity: float = 0.0
    limit: float | None = None  # on a mean; a power of 2, which tells no row's value

    @classmethod
    def of(cls, tasks: TaskSet) -> LogLink:
        """With times there is no limit, since a trend may go on."""
        given = [(t.exposure, t.weights) for t in tasks.labeled if t.exposure is not None]
        found = cls(float(np.average(given[0][0], weights=given[0][1])) if given else 1.0)
        labels = np.vstack([np.zeros((0, 2)), *map(found.labels, tasks.labeled)])
        limited = len(labels) >= MIN_TARGET_ROWS and labels[:, 0].any() and not tasks.time
        return replace(found, limit=_reach(labels)) if limited else found

    def admitting(self, labels: Array) -> LogLink:
        return replace(self, limit=self.limit and max(self.limit, _reach(labels)))

    def bound(self, means: Array) -> Array:
        return means if self.limit is None else np.minimum(means, self.limit)

    def labels(self, task: Task) -> Array:
        exposure = np.ones(len(task.labels)) if task.exposure is None else task.exposure / self.unit
        return np.asarray(np.c_[task.labels / exposure, exposure])

    def precision(self, labels: Array) -> Array:
        return labels[:, 1]

    def prediction(self, means: Array) -> Array:
        """For an exposure of 1."""
        return means[:, 0] / self.unit

    def mean(self, scores: Array) -> Array:
        """exp(score), with the score clipped so that nothing overflows."""
        return np.asarray(np.exp(np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)))

    def scores_of(self, means: Array) -> Array:
        """log(mean), with each mean raised to at least a thousandth of their average size."""
        return np.asarray(np.log(np.maximum(means, _TINY + 1e-3 * np.abs(means).mean())))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """The quasi-likelihood: -information * deviance / 2."""
        deviance = self.deviance(self.responses(labels), self.mean(scores))
        return np.asarray(-0.5 * deviance * self.information(labels))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """The expected curvature c = information * mean^(2 - power), as in Fisher scoring, and the
        gradient c (y / mean - 1)."""
        means = self.mean(scores)
        curvature = means ** (2 - self.power) * self.information(labels)[:, None]
        return Derivatives(curvature * (labels[:, :1] / means - 1), curvature)

    def deviance(self, responses: Array, means: Array) -> Array:
        return tweedie_deviance(responses[..., 0], means[..., 0], self.power)

    def variance(self, means: Array) -> Array:
        return np.asarray(means**self.power)

    def baseline(self, labels: Array) -> Array:
        """The log of the mean response, weighted by precision; log(0.5 / (n + 1)) if that is 0."""
        weights = self.precision(labels)
        level = weights @ labels[:, :1] / max(weights.sum(), _TINY)
        return np.asarray(np.log(np.where(level > 0, level, 0.5 / (len(labels) + 1))))


@dataclass(frozen=True, eq=False)
class Poisson(LogLink):
    name = "poisson"
    kind = "count"
    metrics = ("poisson_deviance", "mse", "mae")
    power = 1.0

    def from_estimator(self, predictions: Array) -> Array:
        return np.maximum(predictions * self.unit, 1e-6)


@dataclass(frozen=True, eq=False)
class Tweedie(LogLink):
    name: ClassVar[str] = "tweedie"
    kind = "positive"
    metrics: ClassVar[tuple[str, ...]] = ("tweedie_deviance", "mse", "mae")
    power = 1.5

    @classmethod
    def of(cls, tasks: TaskSet) -> LogLink:
        """`Gamma` if no label can be 0, and otherwise the power 1.5."""
        # A streamed source may have zeros that its sample lacks.
        zeros = tasks.remainders or any(task.labels.min() == 0 for task in tasks.labeled)
        return (Tweedie if zeros else Gamma)(**vars(Poisson.of(tasks)))

    def from_estimator(self, predictions: Array) -> Array:
        least = 1e-3 * np.abs(predictions).mean() + _TINY
        return np.asarray(self.unit * np.maximum(predictions, least))


@dataclass(frozen=True, eq=False)
class Gamma(Tweedie):
    name = "gamma"
    metrics = ("gamma_deviance", "tweedie_deviance", "mse", "mae")
    power = 2.0


def _reach(labels: Array) -> float:
    most = _REACH * max(_ROWS_FOR_REACH / len(labels), 1) * labels[:, 0].max()
    return float(2 ** np.round(np.log2(most + _TINY)))


def tweedie_deviance(labels: Array, means: Array, power: float) -> Array:
    """Twice the integral of (label - m) / m^power from the mean to the label; `power` is 1 to 2."""
    if power == 1:
        return np.asarray(2 * (xlogy(labels, labels / means) - labels + means))
    if power == 2:
        return np.asarray(2 * (np.log(means / labels) + labels / means - 1))
    a, b = 1 - power, 2 - power
    return np.asarray(2 * (labels**b / (a * b) - labels * means**a / a + means**b / b))

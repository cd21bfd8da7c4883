"""Shares, and successes out of trials: the quasi-binomial model, with the logit link.

A share y of n trials has the variance dispersion * p (1 - p) / n (Wedderburn, 1974). The dispersion
is learned, so trials need not be independent, and a share needs no trials at all.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, rel_entr

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Derivatives, Likelihood

_EDGE = 1e-12


@dataclass(frozen=True, eq=False)
class Binomial(Likelihood):
    """The response is the share. The trials follow, in the `unit` of the target's mean number."""

    name = "binomial"
    kind = "share"
    link = "logit"
    metrics = ("binomial_deviance", "mse", "mae")
    has_dispersion = True

    unit: float = 1.0
    heterogeneity: float = 0.0

    @classmethod
    def of(cls, tasks: TaskSet) -> Self:
        given = [task.trials for task in tasks.labeled if task.trials is not None]
        return cls(float(given[0].mean()) if given else 1.0)

    @property
    def ceiling(self) -> float:
        return 1.0

    def labels(self, task: Task) -> Array:
        trials = np.ones(len(task.labels)) if task.trials is None else task.trials / self.unit
        return np.asarray(np.c_[task.labels, trials])

    def precision(self, labels: Array) -> Array:
        return labels[:, 1]

    def mean(self, scores: Array) -> Array:
        return np.asarray(expit(scores).clip(_EDGE, 1 - _EDGE))

    def scores_of(self, means: Array) -> Array:
        return np.asarray(logit(self.from_estimator(means)))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """The quasi-likelihood: -information * deviance / 2."""
        deviance = self.deviance(labels, self.mean(scores))
        return np.asarray(-0.5 * deviance * self.information(labels))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """The gradient n (y - p) and the curvature n p (1 - p)."""
        means, trials = self.mean(scores), self.information(labels)[:, None]
        return Derivatives(trials * (labels[:, :1] - means), trials * self.variance(means))

    def deviance(self, responses: Array, means: Array) -> Array:
        """For one trial: twice the Kullback-Leibler divergence."""
        shares, means = responses[..., 0], means[..., 0].clip(_EDGE, 1 - _EDGE)
        return np.asarray(2 * (rel_entr(shares, means) + rel_entr(1 - shares, 1 - means)))

    def variance(self, means: Array) -> Array:
        return np.asarray(means * (1 - means))

    def baseline(self, labels: Array) -> Array:
        return np.asarray(
            logit((labels[:, 1] @ labels[:, :1] + 0.01) / (labels[:, 1].sum() + 0.02))
        )

    def from_estimator(self, predictions: Array) -> Array:
        return predictions.clip(1e-4, 1 - 1e-4)

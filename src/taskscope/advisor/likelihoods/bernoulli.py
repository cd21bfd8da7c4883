"""Two classes: one logit, that of the second class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from taskscope.advisor.likelihoods.base import Derivatives
from taskscope.advisor.likelihoods.categorical import Categorical
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Bernoulli(Categorical):
    name = "bernoulli"
    link = "logit"

    classes: int = 2

    @property
    def width(self) -> int:
        return 1

    @property
    def outputs(self) -> int:
        return 2

    @property
    def reduction(self) -> Array:
        return np.array([[0.0], [1.0]])

    def mean(self, scores: Array) -> Array:
        second = expit(scores)
        return np.concatenate([1 - second, second], axis=-1)

    def scores_of(self, means: Array) -> Array:
        return np.diff(super().scores_of(means), axis=1)

    def log_density(self, labels: Array, scores: Array) -> Array:
        return bernoulli_log_density(labels[:, 1], scores[..., 0])

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        second = expit(scores)
        return Derivatives(labels[:, 1:] - second, second * (1 - second))

    def recode(self, recoding: Array, level: Array) -> tuple[Array, Array]:
        return np.eye(2)[:: int(np.sign(recoding.item()))], np.zeros(2)


def bernoulli_log_density(outcomes: Array, logits: Array) -> Array:
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return np.asarray(outcomes * logits - softplus)

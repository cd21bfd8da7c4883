"""Unordered classes: a logit for each and the softmax, or for two the logit of the second."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Derivatives, Likelihood, Link


@dataclass(frozen=True, eq=False)
class Categorical(Likelihood):
    """Responses are a 0/1 column for each class."""

    name = "categorical"
    kind = "classification"
    link: ClassVar[Link] = "log"
    metrics = ("brier", "log_loss", "auc", "accuracy")

    classes: int

    @classmethod
    def of(cls, tasks: TaskSet) -> Self:
        return cls(len(tasks.classes))

    @property
    def width(self) -> int:
        return self.classes

    def labels(self, task: Task) -> Array:
        return np.asarray(task.labels[:, None] == np.arange(self.classes), dtype=float)

    def mean(self, scores: Array) -> Array:
        """p_k = exp(s_k) / sum_j exp(s_j)."""
        odds = np.exp(_bounded(scores))
        return np.asarray(odds / self._total(odds)[..., None])

    def scores_of(self, means: Array) -> Array:
        """log(p + 0.001 / classes), centered in each row."""
        logs = np.log(means + 1e-3 / self.classes)
        return np.asarray(logs - logs.mean(axis=1, keepdims=True))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """y's - log sum_j exp(s_j)."""
        scores = _bounded(scores)
        return np.asarray(self._total(labels * scores) - np.log(self._total(np.exp(scores))))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """The gradient is y - p, and minus the Hessian is diag(p) - p p'."""
        chances = self.mean(scores)
        return Derivatives(labels - chances, chances, chances)

    def usable(self, labels: Array) -> Array:
        return np.asarray(labels.any(axis=1))

    def strata(self, labels: Array) -> Array:
        return np.asarray(labels.argmax(axis=1))

    def scarcity(self, labels: Array) -> str | None:
        others = len(labels) - int(labels.sum(axis=0).max())
        few = f"only {others} row{'s' * (others != 1)} outside its commonest class"
        return few if others < 5 else None

    def variance(self, means: Array) -> Array:
        """p (1 - p)."""
        return np.asarray(means * (1 - means))

    def noise(self, means: Array, normals: Array) -> Array:
        """sqrt(p) z - p (sqrt(p)'z), whose covariance is the multinomial's, diag(p) - p p'."""
        scaled = normals * np.sqrt(means)
        return np.asarray(scaled - means * self._total(scaled)[..., None])

    def prediction(self, means: Array) -> Array:
        return np.asarray(means.argmax(axis=1))

    def describe_gap(self, theirs: Array, ours: Array, output: int, classes: Sequence[Any]) -> str:
        rates = f"{theirs[output]:.0%} of rows, against {ours[output]:.0%} in the target"
        return f"has the label {classes[output]!r} in {rates}"

    def _total(self, values: Array) -> Array:
        """The sum over classes. NumPy reduces a short last axis far slower than it multiplies."""
        flat = values.reshape(-1, self.classes) @ np.ones(self.classes)
        return np.asarray(flat.reshape(values.shape[:-1]))


def _bounded(scores: Array) -> Array:
    """The same probabilities, from scores whose exponentials cannot overflow."""
    if np.abs(scores).max(initial=0) < 300:
        return scores
    return np.asarray(scores - scores.max(axis=-1, keepdims=True))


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

    def mean(self, scores: Array) -> Array:
        """(1 - p, p), with p = expit(score)."""
        second = expit(scores)
        return np.concatenate([1 - second, second], axis=-1)

    def scores_of(self, means: Array) -> Array:
        """log(p / (1 - p)), with both probabilities raised a little to keep it finite."""
        return np.diff(super().scores_of(means), axis=1)

    def log_density(self, labels: Array, scores: Array) -> Array:
        return bernoulli_log_density(labels[:, 1], scores[..., 0])

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """The gradient y - p and the curvature p (1 - p)."""
        second = expit(scores)
        return Derivatives(labels[:, 1:] - second, second * (1 - second))


def bernoulli_log_density(outcomes: Array, logits: Array) -> Array:
    """y s - log(1 + exp(s)) for outcomes y and logits s, elementwise and without overflow."""
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return np.asarray(outcomes * logits - softplus)

"""What the engine needs to know about a kind of label."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.tasks import Kind, Task, TaskSet

Link = Literal["identity", "log", "logit"]
_LEAST_CHANCE = 1e-4


class Derivatives(NamedTuple):
    """Of a row's log density in its scores. Minus the Hessian is diag(curvature) - u u'."""

    gradient: Array
    curvature: Array
    coupling: Array | None = None  # u


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The distribution of a label, given its scores.

    A model gives each row `width` function values, and each task `intercepts` numbers. Their sum,
    broadcast, is the row's *scores*. *Responses* are the `outputs` numbers whose expectation a
    model predicts and a metric judges, such as a 0/1 column for each class. An array of *labels*
    holds a row's responses, followed by whatever else its density needs.

    Scores are (..., rows, intercepts), and labels are (rows, at least outputs).
    """

    name: ClassVar[str]  # in stored files
    kind: ClassVar[Kind]
    link: ClassVar[Link]
    metrics: ClassVar[tuple[str, ...]]  # the default comes first
    has_dispersion: ClassVar[bool] = False  # the noise has a variance that must be estimated
    is_conjugate: ClassVar[bool] = False  # the evidence of a Gaussian process is in closed form
    free_shape: ClassVar[float] = 0.0  # how far intercepts may stray from `baseline`, one by one
    heterogeneity = 0.0  # see `information`

    @classmethod
    @abstractmethod
    def of(cls, tasks: TaskSet) -> Likelihood:
        """For the target of `tasks`, and the sources whose labels are comparable."""

    @abstractmethod
    def labels(self, task: Task) -> Array:
        """(rows, at least outputs): the task's labels in the layout that the other methods take."""

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """The expected responses: the inverse link."""

    @abstractmethod
    def scores_of(self, means: Array) -> Array:
        """The link, for (rows, outputs) expected responses that may lie on their bounds."""

    @abstractmethod
    def log_density(self, labels: Array, scores: Array) -> Array:
        """(..., rows), at unit dispersion and up to a constant."""

    @abstractmethod
    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """Of `log_density`, each of the shape of `scores`."""

    @property
    def width(self) -> int:
        """The function values of a row."""
        return 1

    @property
    def intercepts(self) -> int:
        """The scores of a row, each of which has an intercept."""
        return self.width

    @property
    def outputs(self) -> int:
        """The responses of a row."""
        return self.width

    @property
    def degrees(self) -> int:
        """A row's free function values. Adding one number to all of several changes nothing."""
        return max(self.width - 1, 1)

    @property
    def ceiling(self) -> float:
        """The largest label that is possible."""
        return np.inf

    def responses(self, labels: Array) -> Array:
        """(rows, outputs): the leading columns of the labels."""
        return labels[:, : self.outputs]

    def usable(self, labels: Array) -> Array:
        """Whether each row's label is one that the target can have."""
        return np.ones(len(labels), dtype=bool)

    def precision(self, labels: Array) -> Array:
        """(rows,): how much each row's responses count in least squares and in a metric."""
        return np.ones(len(labels))

    def information(self, labels: Array) -> Array:
        """(rows,): how much each counts in the likelihood. Its variance is in proportion to
        1 / precision + heterogeneity."""
        sizes = self.precision(labels)
        return sizes * (1 + self.heterogeneity) / (1 + self.heterogeneity * sizes)

    def known(self, labels: Array) -> Array | None:
        """(rows, outputs): a metric's weight on each response, if censoring hides some."""
        return None

    def scarcity(self, labels: Array) -> str | None:
        """In words, what these labels have too little of, apart from rows."""
        return None

    def strata(self, labels: Array) -> Array:
        """(rows,): codes that folds should spread evenly."""
        return np.zeros(len(labels), dtype=int)

    def baseline(self, labels: Array) -> Array:
        """The intercepts to expect of a task when no source shows them."""
        return np.zeros(self.intercepts)

    def bound(self, means: Array) -> Array:
        """Expected responses, kept within limits that the link does not enforce."""
        return means

    def admitting(self, labels: Array) -> Likelihood:
        """Without those limits that these further labels break."""
        return self

    def deviance(self, responses: Array, means: Array) -> Array:
        """(..., rows): sum_k (y_k - mean_k)^2, unless the likelihood has a deviance of its own."""
        return np.asarray(((responses - means) ** 2).sum(axis=-1))

    def variance(self, means: Array) -> Array:
        """Of each response at unit dispersion."""
        return np.ones_like(means)

    def noise(self, means: Array, normals: Array) -> Array:
        """Standard normals, transformed to the responses' covariance at unit dispersion."""
        return np.asarray(normals * np.sqrt(self.variance(means)))

    def from_estimator(self, predictions: Array) -> Array:
        """Responses, from an estimator's (rows, 1) numbers or (rows, classes) probabilities."""
        return predictions

    def probabilities(self, means: Array) -> Array:
        """(rows, classes), where the labels are classes or grades."""
        return means

    def prediction(self, means: Array) -> Array:
        """(rows,): a number in the label's units, or the code of a class."""
        return means[:, 0]

    def describe_gap(self, theirs: Array, ours: Array, output: int, classes: Sequence[Any]) -> str:
        """In words, how a source's mean responses differ from the target's, most at `output`."""
        gap = float(np.diff(self.prediction(np.array([ours, theirs])))[0])
        size = np.format_float_positional(abs(gap), 3, fractional=False, trim="-")
        return f"has labels {size} {'higher' if gap > 0 else 'lower'} on average"


@dataclass(frozen=True, eq=False)
class Sequential(Likelihood):
    """Responses say which thresholds a label passes. One function value moves all of the scores,
    and the intercepts give them their shape."""

    link = "logit"

    def variance(self, means: Array) -> Array:
        """S (1 - S), for the chance S of passing a threshold."""
        return np.asarray(means * (1 - means))

    def noise(self, means: Array, normals: Array) -> Array:
        """Greenwood's construction of the covariance S_k (1 - S_j) for j <= k."""
        means = self.restore(means)
        steps = np.diff(1 / means, axis=-1, prepend=1.0)
        return np.asarray(means * (np.sqrt(steps) * normals).cumsum(axis=-1))

    def restore(self, values: Array) -> Array:
        """The running minimum over the thresholds, kept away from 0 and 1."""
        return np.minimum.accumulate(np.clip(values, _LEAST_CHANCE, 1 - _LEAST_CHANCE), axis=-1)

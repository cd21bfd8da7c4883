"""A task as the engine computes on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.learners.statistics import SufficientStatistics
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.preparation.external import FitFacts
from taskscope.core.arrays import Array
from taskscope.data.tasks import Task


def row_weights(task: Task, mean: float | None = None) -> Array:
    """The user's weights, in units of their `mean`, which by default is their own."""
    if task.weights is None or not len(task.labels):
        return np.ones(len(task.labels))
    return np.asarray(task.weights / (mean or task.weights.mean()))


@dataclass(frozen=True, eq=False)
class Known:
    """What stands in for the rows of a source that came as a fitted model."""

    place: int  # in `Rows.external`
    facts: FitFacts
    probe: Rows  # some of the target's rows, labeled or not
    intercepts: Array
    noise: float
    dispersion: float
    importance: Array


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Rows
    labels: Array  # as `likelihood.labels` gives them
    likelihood: Likelihood
    weights: Array  # of the rows, averaging about 1
    comparable: bool = True  # whether the labels mean what the target's do
    groups: Array | None = None
    times: Array | None = None
    # A large source's other rows: the statistics of all of them, in the transformed view, and
    # as many as boosting can use, in single precision.
    beyond: SufficientStatistics | None = None
    reserve: Sample | None = None
    known: Known | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array) -> Sample:
        return replace(
            self,
            rows=self.rows[index],
            labels=self.labels[index],
            weights=self.weights[index],
            groups=None if self.groups is None else self.groups[index],
            times=None if self.times is None else self.times[index],
        )

    def labels_of(self, index: Array) -> Sample:
        """The labels and weights of these rows, without a copy of their columns."""
        return Sample(self.rows[:0], self.labels[index], self.likelihood, self.weights[index])

    @property
    def responses(self) -> Array:
        return self.likelihood.responses(self.labels)

    @property
    def response_weights(self) -> Array:
        """What each row counts in least squares on the responses, and in a metric."""
        return self.weights * self.likelihood.precision(self.labels)

    @property
    def reduced(self) -> Array:
        """(rows, width): the responses, as columns that rise with the function values."""
        return self.responses @ self.likelihood.reduction

    @property
    def all_rows(self) -> float:
        return len(self) + (self.beyond.rows if self.beyond else 0)

    @property
    def varies(self) -> bool:
        """Whether there is anything to learn: a few rows, and more than one label."""
        return len(self) >= 3 and bool(np.ptp(self.responses, axis=0).any())

    def spaced(self, most: int) -> Sample:
        """At most this many rows, evenly spaced."""
        if len(self) <= most:
            return self
        return self[np.linspace(0, len(self) - 1, most).astype(int)]

    def recoded(self, recoding: Array, level: Array | None = None) -> Sample:
        """With labels that follow the function values `@ recoding`."""
        if np.array_equal(recoding, np.eye(len(recoding))):
            return self
        level = self.responses.mean(axis=0) if level is None else level
        matrix, shift = self.likelihood.recode(recoding, level)
        return replace(
            self,
            labels=self.responses @ matrix + shift,
            beyond=self.beyond and self.beyond.recoded(matrix, shift),
            reserve=self.reserve and self.reserve.recoded(recoding, level),
        )

    @staticmethod
    def stack(parts: Sequence[Sample]) -> Sample:
        """The rows, labels and weights of several, one below the other."""
        return Sample(
            Rows.stack([part.rows for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].likelihood,
            np.concatenate([part.weights for part in parts]),
        )

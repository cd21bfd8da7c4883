"""A task as the engine computes on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.links import connected
from taskscope.core.seeds import generator
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.rows import Rows


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Rows
    labels: Array  # as `likelihood.labels` gives them
    likelihood: Likelihood
    weights: Array  # the number of rows that each one counts as
    comparable: bool = True  # whether the labels mean what the target's do
    groups: Array | None = None
    times: Array | None = None
    correlation: float = 0.0  # of a person's rows, if those are fitted as independent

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

    @property
    def responses(self) -> Array:
        return self.likelihood.responses(self.labels)

    @property
    def response_weights(self) -> Array:
        """What each row counts in least squares on the responses, and in a metric."""
        return self.weights * self.likelihood.precision(self.labels)

    @property
    def people(self) -> Array:
        """A code from 0 for each row. One without a group is a person of its own."""
        return np.arange(len(self)) if self.groups is None else connected([self.groups])

    @property
    def one_each(self) -> Array:
        """The places of a random row of each person."""
        order = generator(0).permutation(len(self))
        return np.sort(order[np.unique(self.people[order], return_index=True)[1]])

    @property
    def design_effect(self) -> Array | float:
        """By row: how many such rows tell as much as one of another person."""
        if not self.correlation:
            return 1.0
        sizes = np.bincount(people := self.people, self.weights > 0)[people].clip(1)
        return np.asarray(1 + (sizes - 1) * self.correlation)

    @property
    def counts(self) -> Array:
        """What each row counts in the likelihood."""
        return self.weights / self.design_effect

    @property
    def varies(self) -> bool:
        """Whether there is anything to learn: a few rows, and more than one label."""
        return len(self) >= 3 and bool(np.ptp(self.responses, axis=0).any())

    def spaced(self, most: int) -> Sample:
        """At most this many rows, evenly spaced."""
        return self if len(self) <= most else self[spaced(len(self), most)]

    @staticmethod
    def stack(parts: Sequence[Sample]) -> Sample:
        """One below the other. Where some have groups, each other row is a group of its own."""
        groups = [np.full(len(part), -1) if part.groups is None else part.groups for part in parts]
        grouped = any(part.groups is not None for part in parts)
        return Sample(
            Rows.stack([part.rows for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].likelihood,
            np.concatenate([part.weights for part in parts]),
            groups=connected([np.concatenate(groups)]) if grouped else None,
            correlation=parts[0].correlation,
        )


def spaced(count: int, most: int) -> Array:
    """The places of at most `most` of `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)

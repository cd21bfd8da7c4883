"""Draw the rows of few-shot episodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError


class Episode(NamedTuple):
    """Row numbers, and for each row the place of its class among the episode's."""

    support: Array
    support_codes: Array
    queries: Array
    query_codes: Array


@dataclass(frozen=True)
class Sampler:
    """`queries` is per class on average. With a `concentration`, class shares are Dirichlet."""

    members: list[Array]  # the rows of each class that is large enough
    ways: int
    shots: int
    queries: int
    concentration: float | None

    @classmethod
    def of(
        cls, codes: Array, ways: int, shots: int, queries: int, concentration: float | None = None
    ) -> Sampler:
        """From each row's class number. Classes with too few rows are left out."""
        classes = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        members = [rows for rows in classes if len(rows) >= shots + queries]
        if len(members) < ways:
            raise InputError(
                f"Episodes need {ways} classes with {shots + queries} rows each, and there are "
                f"{len(members)}. Lower ways, shots or queries, or add data."
            )
        return cls(members, ways, shots, queries, concentration)

    def draw(self, generator: np.random.Generator) -> Episode:
        """One episode. A class gives no more queries than it has rows to spare."""
        chosen = generator.choice(len(self.members), self.ways, replace=False)
        rows = [generator.permutation(self.members[place]) for place in chosen]
        asked = np.full(self.ways, self.queries)
        if self.concentration is not None:
            shares = generator.dirichlet(np.full(self.ways, self.concentration))
            room = [len(own) - self.shots for own in rows]
            asked = np.minimum(generator.multinomial(asked.sum(), shares), room)
        queries = np.concatenate(
            [own[self.shots :][:n] for own, n in zip(rows, asked, strict=True)]
        )
        # Shuffled, or chunks of one class would give their label away through batch norm.
        order = generator.permutation(len(queries))
        return Episode(
            np.concatenate([own[: self.shots] for own in rows]),
            np.repeat(np.arange(self.ways), self.shots),
            queries[order],
            np.repeat(np.arange(self.ways), asked)[order],
        )

"""A function fitted to sources: a linear part, effects of levels, and trees."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.advisor.learners.random_effects import level_effects
from taskscope.advisor.learners.rows import Rows, View
from taskscope.advisor.learners.trees import Trees
from taskscope.advisor.likelihoods.base import Link, apply_link
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class LinkedForest:
    """A forest of mean responses, taken to the scale of scores."""

    trees: Trees
    link: Link
    floor: Array
    weight: float

    def predict(self, rows: Rows) -> Array:
        return self.weight * apply_link(self.link, self.trees.predict(rows.for_trees), self.floor)


@dataclass(frozen=True, eq=False)
class Expert:
    view: View
    coefficients: Array  # (columns, width)
    effects: tuple[Array, ...] = ()  # (levels, width) for each category of many levels
    boosted: Trees | None = None
    forest: LinkedForest | None = None
    external: Array | None = None  # a factor on each source that came as a fitted model

    def scaled(self, factor: float) -> Expert:
        return Expert(
            self.view,
            factor * self.coefficients,
            tuple(factor * table for table in self.effects),
            self.boosted and self.boosted.scaled(factor),
            self.forest and replace(self.forest, weight=factor * self.forest.weight),
            None if self.external is None else factor * self.external,
        )

    def predict(self, rows: Rows) -> Array:
        """(rows, width) function values, without an intercept."""
        values = rows.times(self.view, self.coefficients) + level_effects(self.effects, rows.codes)
        if self.boosted is not None:
            values += self.boosted.predict(rows.for_trees)
        if self.forest is not None:
            values += self.forest.predict(rows)
        if self.external is not None:
            values += self.external @ rows.external
        return np.asarray(values)

"""A function fitted to sources: a linear part, effects of levels, and trees."""

from __future__ import annotations

from dataclasses import dataclass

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

    def predict(self, rows: Rows) -> Array:
        """(rows, width) function values, without an intercept."""
        values = rows.view(self.view) @ self.coefficients + level_effects(self.effects, rows.codes)
        if self.boosted is not None:
            values += self.boosted.predict(rows.for_trees)
        if self.forest is not None:
            values += self.forest.predict(rows)
        return np.asarray(values)

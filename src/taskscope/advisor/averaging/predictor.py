"""The fitted function: intercepts, weighted experts, and corrections around the target's rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.advisor.learners.kernels import KernelSum
from taskscope.advisor.learners.matern_sums import MaternSums
from taskscope.advisor.learners.random_effects import level_effects
from taskscope.advisor.learners.rows import Rows, View
from taskscope.advisor.learners.tree_sums import TreeSums
from taskscope.advisor.learners.trees import Trees
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.likelihoods.base import apply_link
from taskscope.advisor.sources.expert import Expert
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class ScoreFunction:
    intercepts: Array
    experts: tuple[tuple[Expert, Array], ...]  # each with a (width, width) matrix on its values
    corrections: tuple[KernelSum, ...]

    def predict(self, rows: Rows) -> Array:
        """(rows, intercepts). All linear terms take one product, and all trees one call."""
        values: Array | float = sum(
            rows.times(view, slopes) for view, slopes in self._slopes.items()
        )
        for expert, matrix in self._others:
            values = values + expert.predict(rows) @ matrix
        for correction in self.corrections:
            if correction.effects:
                values = values + level_effects(correction.effects, rows.codes)
        for view, terms in self._materns.items():
            values = values + terms.predict(rows.view(view))
        sums = iter(self._trees.predict(rows.for_trees) if self._trees.parts else ())
        for expert, matrix in self.experts:
            if expert.boosted:
                values = values + next(sums) @ matrix
            if forest := expert.forest:
                linked = apply_link(forest.link, next(sums), forest.floor)
                values = values + linked @ (forest.weight * matrix)
        return np.asarray(np.zeros((len(rows), 1)) + values + self.intercepts)

    @cached_property
    def _slopes(self) -> dict[View, Array]:
        """For each view, the (columns, width) sum of the experts' and the kernels' linear terms."""
        terms = [(expert.view, expert.coefficients @ matrix) for expert, matrix in self.experts]
        slopes: dict[View, Array] = {}
        for view, own in [*terms, *((one.kernel.view, one.slopes) for one in self.corrections)]:
            slopes[view] = slopes.get(view, 0) + own
        return slopes

    @cached_property
    def _materns(self) -> dict[View, MaternSums]:
        by_view: dict[View, list[KernelSum]] = {}
        for one in self.corrections:
            if one.kernel.matern:
                by_view.setdefault(one.kernel.view, []).append(one)
        return {view: MaternSums.of(own) for view, own in by_view.items()}

    @cached_property
    def _others(self) -> list[tuple[Expert, Array]]:
        """The experts' effects of levels and of fitted sources."""
        return [
            (replace(one, coefficients=0 * one.coefficients, boosted=None, forest=None), matrix)
            for one, matrix in self.experts
            if one.effects or one.external is not None
        ]

    @cached_property
    def _trees(self) -> TreeSums:
        every = [(one.boosted, one.forest and one.forest.trees) for one, _ in self.experts]
        return TreeSums(tuple(trees for pair in every for trees in pair if trees))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A weighted mean of expected responses. Only a model of format 1 has several parts."""

    likelihood: Likelihood
    functions: tuple[tuple[float, ScoreFunction], ...]
    forests: tuple[tuple[float, Trees], ...] = ()

    def predict(self, rows: Rows) -> Array:
        """(rows, outputs)."""
        parts = [share * self.likelihood.mean(one.predict(rows)) for share, one in self.functions]
        parts += [share * forest.predict(rows.for_trees) for share, forest in self.forests]
        return self.likelihood.bound(np.sum(parts, axis=0))

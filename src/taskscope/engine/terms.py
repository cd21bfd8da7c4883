"""A fitted function: intercepts and a sum of plain terms, under a link."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array, slices
from taskscope.core.blas import spare_threads
from taskscope.engine.kernel import matern
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.base import Link
from taskscope.engine.rows import Matrix, Rows, View, beside
from taskscope.engine.trees import Trees

_PAIRS_AT_ONCE = 65_536  # of a row and a center, which then stay in the processor's cache
_ROWS_FOR_A_THREAD = 5_000  # fixed, so that the parts round alike on any number of threads


# Every term is linear in its (..., width) `weights`.
@dataclass(frozen=True, eq=False)
class Linear:
    weights: Array
    view: View
    limit: int | None = None  # on the size of a value

    def predict(self, rows: Rows) -> Array:
        X = rows.view(self.view)
        return np.asarray((X.clip(-self.limit, self.limit) if self.limit else X) @ self.weights)


@dataclass(frozen=True, eq=False)
class Levels:
    """An effect for each level of one category of many. A level without one adds nothing."""

    weights: Array
    place: int

    def predict(self, rows: Rows) -> Array:
        codes = rows.codes[:, self.place]
        known = (codes >= 0) & (codes < len(self.weights))
        return np.asarray(self.weights[codes * known] * known[:, None])


@dataclass(frozen=True, eq=False)
class Smooth:
    """Matern's kernel between the centers and the point (x projection, x scales)."""

    weights: Array
    view: View
    centers: Matrix
    scales: Array | None
    projection: Array | None = None

    def predict(self, rows: Rows) -> Array:
        X, values = rows.view(self.view), np.empty((len(rows), self.weights.shape[1]))
        step = max(_PAIRS_AT_ONCE // len(self.weights), 256)
        for some in slices(len(rows), step):
            x = X[some] if len(rows) > step else X
            parts = [] if self.projection is None else [x @ self.projection]
            parts += [] if self.scales is None else [x * self.scales]
            points = beside(*parts) if len(parts) > 1 else parts[0]
            values[some] = matern(points, self.centers) @ self.weights
        return values


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees that give function values, or with a `link` means, to which `floor` is added."""

    weights: Array
    trees: Trees
    link: Link = "identity"
    floor: Array | None = None

    def predict(self, rows: Rows) -> Array:
        values = self.trees.predict(rows.for_trees)
        if self.link != "identity":
            means, values = values, np.log(np.maximum(values, 0) + self.floor)
            if self.link == "logit":
                values -= np.log(np.maximum(1 - means, 0) + self.floor)
        return np.asarray(values @ self.weights)


@dataclass(frozen=True, eq=False)
class External:
    """The function values of a source that came as a fitted model."""

    weights: Array
    place: int

    def predict(self, rows: Rows) -> Array:
        assert rows.external is not None
        return np.asarray(rows.external[:, self.place] @ self.weights)


Term = Linear | Levels | Smooth | Forest | External


@dataclass(frozen=True, eq=False)
class ScoreFunction:
    intercepts: Array
    terms: tuple[Term, ...] = ()
    dispersion: float = 1.0  # of its task's labels, over that of the target's

    def predict(self, rows: Rows) -> Array:
        """(rows, intercepts)."""
        if len(rows) > _ROWS_FOR_A_THREAD:
            from joblib import Parallel, delayed

            parts = (rows[some] for some in slices(len(rows), _ROWS_FOR_A_THREAD))
            pool = Parallel(spare_threads.get(), backend="threading")
            return np.concatenate(pool(map(delayed(self.predict), parts)))
        scores = np.tile(self.intercepts, (len(rows), 1))
        for term in self.terms:
            scores += term.predict(rows)
        return scores

    def mapped(self, matrix: Array) -> ScoreFunction:
        """The function whose values are this one's times a (width, other width) matrix."""
        terms = (replace(term, weights=term.weights @ matrix) for term in self.terms)
        return ScoreFunction(self.intercepts @ matrix, tuple(terms))

    @staticmethod
    def total(parts: Iterable[tuple[float, ScoreFunction]]) -> ScoreFunction:
        """The sum with these factors. Terms that differ only in their weights become one."""
        intercepts, terms = np.zeros(1), dict[object, Term]()
        for factor, part in parts:
            intercepts = intercepts + factor * part.intercepts
            for term in part.terms:
                own = (v if isinstance(v, str | int) else id(v) for v in vars(term).values())
                key = (type(term), term.weights.shape, *list(own)[1:])
                weights = factor * term.weights + (terms[key].weights if key in terms else 0)
                terms[key] = replace(term, weights=weights)
        return ScoreFunction(intercepts, tuple(t for t in terms.values() if t.weights.any()))


@dataclass(frozen=True, eq=False)
class Predictor:
    """The target's expected responses are a weighted mean over `functions` and `forests`. Only a
    model of format 1 has more than one."""

    likelihood: Likelihood
    functions: tuple[tuple[float, ScoreFunction], ...]
    forests: tuple[tuple[float, Trees], ...] = ()
    tasks: dict[str, ScoreFunction] = field(default_factory=dict)  # the others, by name
    new_task: ScoreFunction | None = None  # for one that was never seen

    @cached_property
    def every_function(self) -> list[ScoreFunction]:
        own = [function for _, function in self.functions]
        return [*own, *self.tasks.values(), *([self.new_task] if self.new_task else [])]

    def predict(self, rows: Rows) -> Array:
        """(rows, outputs), for the target."""
        parts = [share * self.likelihood.mean(one.predict(rows)) for share, one in self.functions]
        parts += [share * forest.predict(rows.for_trees) for share, forest in self.forests]
        return self.likelihood.bound(np.sum(parts, axis=0))

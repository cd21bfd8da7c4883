"""A sum of a few features that imitates a fitted function.

Shrinking the weights would hide nothing: ridge regression can be inverted for the labels whatever
its penalty, once it has as many weights as rows. So the number of weights is limited. They are
chosen by forward selection among

    linear    columns, levels, words, and the predictions of models that passed the check
    smooth    the eigenfunctions of Matern's kernel
    rules     the nodes of boosted trees, as 0/1 features (Friedman and Popescu, 2008)

A feature is passed over if, with those before it, it would give one person a high leverage: the
difference of two large groups may be a small one.

At its own rows a model shows what it learned by heart, and an imitation would fit only there. So
it is imitated at probes: the cohort's rows, and perturbed copies of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from taskscope.advice.disclosure.cells import Cells, coarse, on_grid
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.core.arrays import Array, Mask
from taskscope.data.tasks import Column
from taskscope.engine.basis import Basis, kernel_columns
from taskscope.engine.booster import Bag, Booster
from taskscope.engine.hyperparameters import default_kernel, learn_kernel
from taskscope.engine.kernel import Columns, matern
from taskscope.engine.laplace import Observed
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.rows import Rows, dense, row_squares
from taskscope.engine.sample import spaced
from taskscope.engine.terms import External, Forest, ScoreFunction, Smooth, Term
from taskscope.engine.trees import Trees
from taskscope.model.external import external_values
from taskscope.model.model import AveragedModel

_PROBES, _MOST_COPIES = 2000, 16
MOST_LEVERAGE = 0.5
_MOST_LINEAR, _CENTERS, _SMOOTH_COLUMNS, _ROWS_FOR_LENGTHS, _ROUNDS = 600, 200, 16, 300, 30
_GRID = 1 / 16  # of split points, in standard deviations
_FEW = 40  # features, for which the whole Gram matrix is not worth computing
_LEAST_GAIN = 1e-5  # of the function's variance


@dataclass(frozen=True, eq=False)
class Probes:
    base: Array  # the row that each one is a copy of
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    donors: dict[str, Array] = field(default_factory=dict)  # by category: whose level each has

    @staticmethod
    def of(features: pd.DataFrame, schema: Sequence[Column], rng: np.random.Generator) -> Probes:
        """Two rows' numbers are mixed by a rotation, which keeps their mean and covariance."""
        count = len(features)
        base = np.tile(np.arange(count), int(np.clip(_PROBES // count, 1, _MOST_COPIES)))
        other, size = rng.integers(count, size=len(base)), (len(base), 1)
        angles = rng.uniform(0.3, 0.8, size) * rng.choice([-1, 1], size)
        angles[:count] = 0
        numbers = features[[one.name for one in schema if one.form in ("number", "vector")]]
        X, centered = numbers.to_numpy(float), (numbers - numbers.mean()).fillna(0).to_numpy(float)
        X = X[base] + (np.cos(angles) - 1) * centered[base] + np.sin(angles) * centered[other]
        X = np.clip(X, numbers.min().to_numpy(), numbers.max().to_numpy())
        donors = {
            one.name: np.where(rng.random(len(base)) < np.abs(angles[:, 0]) / 2, other, base)
            for one in schema
            if one.form == "category"
        }
        return Probes(base, pd.DataFrame(X, columns=numbers.columns), donors)

    def frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """From a frame of the cohort's rows."""
        found = dict(rows.take(self.base).reset_index(drop=True).items())
        levels = {k: rows[k].array.take(own) for k, own in self.donors.items() if k in found}
        numbers = {k: v for k, v in self.numbers.items() if k in found}
        return pd.DataFrame(found | levels | numbers, pd.RangeIndex(len(self.base)))

    def seen_by(
        self, models: Sequence[AveragedModel], cohort: Cohort, features: pd.DataFrame
    ) -> Rows:
        """The fitted `models` share their encoder and their scaler."""
        first, times = models[0], cohort.joined("times")[self.base]
        encoded = first._encoder.encode_as_new(self.frame(features))
        rows = first._scaler.transform(replace(encoded, times=times))
        if not (sources := [one._fitted for one in models if one._fitted]):
            return rows
        every = [next(filter(None, same), None) for same in zip(*sources, strict=True)]
        likelihood, probes = first._predictor.likelihood, self.frame(cohort.untouched)
        return replace(rows, external=external_values(every, probes, likelihood, first._classes))


@dataclass(frozen=True, eq=False)
class Candidates:
    values: Array  # (rows, features)
    terms: Callable[[Array], Sequence[Term]]  # from (features, width) weights, most of which are 0
    preference: float = 1.0  # a factor on their gains, since a plain feature extrapolates better


class Dictionary:
    """Weighted least squares on the first features that forward selection chooses."""

    def __init__(self, parts: Sequence[Candidates], weights: Array) -> None:
        self.parts, self.weights = parts, weights / weights.sum()
        self.X = np.hstack([part.values for part in parts], dtype=float)
        self.center = self.weights @ self.X
        self.X -= self.center
        self.rooted = self.X * np.sqrt(self.weights)[:, None]
        self.sizes = [part.values.shape[1] for part in parts]

    def select(self, values: Array, most: int, people: Array | None = None) -> list[int]:
        """For (rows, width) values, by a Cholesky factorization that pivots on the gain."""
        centered = values - self.weights @ values
        pulls, left = self.X.T @ (self.weights[:, None] * centered), row_squares(self.rooted.T)
        gram = self.rooted.T @ self.rooted if most > _FEW else None
        floor, least = 1e-6 * left + 1e-14, _LEAST_GAIN * self.weights @ (centered**2).sum(axis=1)
        preference = np.repeat([part.preference for part in self.parts], self.sizes)
        root, axes = np.zeros((most, len(left))), np.zeros((most, len(values)))
        chosen, leverage = list[int](), 0 if people is None else np.bincount(people, self.weights)
        while len(chosen) < most and len(left):
            gains = preference * (pulls**2).sum(axis=1) / np.where(left > floor, left, np.inf)
            k, best = len(chosen), int(gains.argmax())
            if gains[best] <= least:
                break
            length, left[best] = np.sqrt(left[best]), 0
            if people is not None:
                axes[k] = (self.X[:, best] - root[:k, best] @ axes[:k]) / length
                raised = leverage + np.bincount(people, self.weights * axes[k] ** 2)
                if raised.max() > MOST_LEVERAGE:
                    continue
                leverage = raised
            row = self.rooted[:, best] @ self.rooted if gram is None else gram[best]
            root[k] = (row - root[:k, best] @ root[:k]) / length
            pulls -= np.outer(root[k], pulls[best] / length)
            left -= root[k] ** 2
            chosen.append(best)
        return chosen

    def _solved(self, chosen: list[int], values: Array) -> tuple[Array, Array]:
        """L with L L' the Gram matrix of the `chosen`, and the weights on X L^-T."""
        root = np.linalg.cholesky(self.rooted[:, chosen].T @ self.rooted[:, chosen])
        pulls = self.X[:, chosen].T @ (self.weights[:, None] * (values - self.weights @ values))
        return root, solve_triangular(root, pulls, lower=True)

    def path(self, values: Array, most: int, rows: Array) -> Array:
        """(1 + features, `rows`, width): the fitted values, as features are chosen one by one."""
        chosen = self.select(values, most)
        root, pulls = self._solved(chosen, values)
        axes = solve_triangular(root, self.X[:, chosen][rows].T, lower=True)
        steps = np.insert(axes[..., None] * pulls[:, None], 0, self.weights @ values, axis=0)
        return np.asarray(steps.cumsum(axis=0))

    def theta(self, chosen: list[int], values: Array) -> Array:
        """The weights of all features."""
        found = np.zeros((len(self.center), values.shape[1]))
        found[chosen] = solve_triangular(*self._solved(chosen, values), lower=True, trans="T")
        return found

    def function(self, chosen: list[int], values: Array, step: float = 0.0) -> ScoreFunction:
        theta, spreads = self.theta(chosen, values), np.linalg.norm(self.rooted[:, chosen], axis=0)
        theta[chosen] = on_grid(theta[chosen], step / coarse(spreads)[:, None])
        split = zip(self.parts, np.split(theta, np.cumsum(self.sizes)[:-1]), strict=True)
        terms = [term for part, own in split if own.any() for term in part.terms(own)]
        return ScoreFunction(self.weights @ values - self.center @ theta, tuple(terms))


@dataclass(eq=False)
class Imitator:
    """For functions that are known at `rows`, of which the cohort's own come first."""

    cells: Cells
    rows: Rows
    weights: Array
    people: Array
    rng: np.random.Generator
    leads: list[Candidates] = field(default_factory=list)  # earlier imitations
    _smooth: Candidates | None = None  # the first function's serve the others too

    def step(self, some: Mask | slice = slice(None)) -> float:
        """The standard error of a score's mean at `some` rows."""
        return float(
            self.cells.step * coarse(np.sqrt(self.weights.sum() / self.weights[some].sum()))
        )

    def dictionary(self, values: Array, most: int) -> Dictionary:
        """The features with which to imitate these (rows, width) values."""
        cells, rows, weights = self.cells, self.rows, self.weights
        parts = [_linear(rows, values, weights), *_external(rows), *self.leads]
        plain = Dictionary(parts, weights)
        if not rows.table.shape[1] or cells.cohort.count(slice(None)) < 4 * cells.min_rows:
            return plain
        left = values - plain.X @ plain.theta(plain.select(values, most // 2), values)
        left -= plain.weights @ left
        if not left.var() > _LEAST_GAIN * values.var() > 0:
            return plain
        leaf = cells.min_rows * len(rows) // len(cells.cohort.people)
        booster, uses = Booster(rows.for_trees, int(self.rng.integers(2**30)), leaf), []
        axes = np.linalg.svd(left, full_matrices=False)[2][: min(max(left.shape[1] - 1, 1), 4)]
        for axis in axes:
            observed = Observed(Normal(), left @ axis[:, None], weights, np.zeros(1))
            [trees] = booster.grow([Bag(observed, weights > 0)], _ROUNDS // len(axes)).trees
            trees = replace(trees, threshold=on_grid(trees.threshold, _GRID))
            parts.append(_rules(cells, rows, trees))
            uses.append(trees.column[trees.children[:, 0] != trees.children[:, 1]])
        if self._smooth is None:
            used = np.bincount(np.concatenate(uses), minlength=rows.table.shape[1])
            leading = np.sort(np.argsort(-used, kind="stable")[:_SMOOTH_COLUMNS])
            self._smooth = _smooth(rows, leading, values, self.rng)
        return Dictionary([*parts, self._smooth], weights)

    def beside(
        self, shared: ScoreFunction, known: Dictionary, values: Array, some: Mask, most: int
    ) -> tuple[ScoreFunction, int]:
        """For one task's `values` at `some` rows: the `shared` function with another level, factor
        and slopes, and the number of those weights."""
        factor, linear = as_feature(shared, self.rows[some]), known.parts[0]
        usual = factor.values + shared.intercepts
        found = Dictionary(
            [factor, replace(linear, values=linear.values[some])], self.weights[some]
        )
        chosen = found.select(values - usual, most, self.people[some])
        own = found.function(chosen, values - usual, self.step(some))
        return ScoreFunction.total([(1.0, shared), (1.0, own)]), len(chosen) + 1


def as_feature(function: ScoreFunction, rows: Rows) -> Candidates:
    values = function.predict(rows) - function.intercepts
    return Candidates(values, lambda own: function.mapped(own).terms, 10)


def _linear(rows: Rows, values: Array, weights: Array) -> Candidates:
    """Of very many columns, those that correlate most with the `values`."""
    columns = kernel_columns(rows)
    X, shares = columns.linear, weights / weights.sum()
    variances = (X * X).T @ shares - (X.T @ shares) ** 2 + 1e-12
    pulls = X.T @ (shares[:, None] * (values - shares @ values))
    kept = np.sort(np.argsort(-(pulls**2).sum(axis=1) / variances)[:_MOST_LINEAR])
    kernel = replace(default_kernel(columns), slopes=np.ones(X.shape[1]))
    basis = Basis(kernel, None, None, columns.points[:0], np.eye(0))

    def terms(own: Array) -> Sequence[Term]:
        theta = np.zeros((1 + X.shape[1], own.shape[1]))
        theta[1 + kept] = own
        return basis.function(theta, rows.layout).terms

    return Candidates(dense(X[:, kept]), terms, 3)


def _external(rows: Rows) -> Iterator[Candidates]:
    for place, values in enumerate(() if rows.external is None else rows.external.swapaxes(0, 1)):
        yield Candidates(values, lambda own, place=place: [External(own, place)], 10)  # type: ignore[misc]


def _smooth(rows: Rows, leading: Array, values: Array, rng: np.random.Generator) -> Candidates:
    """Of all functions of so few weights, the kernel's leading eigenfunctions lose least on average
    (Zhu and others, 1998). They are Nystrom's, on centers that are random numbers and no one's."""
    X, some = rows.table[:, leading], spaced(len(rows), _ROWS_FOR_LENGTHS)
    noisy = rng.normal(values[some], 0.1 * values.std())  # or the kernel is singular
    scales, centers = np.zeros(rows.table.shape[1]), np.zeros((_CENTERS, rows.table.shape[1]))
    scales[leading] = coarse(learn_kernel(Columns.plain(X[some]), noisy, rng).scales)
    centers[:, leading] = rng.normal(size=(_CENTERS, len(leading))) * scales[leading]
    spectrum, axes = np.linalg.eigh(matern(centers, centers))
    axes = axes[:, spectrum > 1e-6 * spectrum[-1]]
    found = matern(X * scales[leading], centers[:, leading]) @ axes
    return Candidates(found, lambda own: [Smooth(axes @ own, "table", centers, scales)], 2)


def _rules(cells: Cells, rows: Rows, trees: Trees) -> Candidates:
    """The nodes on whose path every split leaves enough people on both sides."""
    nodes, reached = trees.roots.tolist(), [np.ones(len(rows), dtype=bool)] * len(trees.roots)
    children, people = dict[int, int](), [cells.cohort.count(slice(None))] * len(nodes)
    for k, node in enumerate(nodes):  # the list grows as it is read
        right = rows.for_trees[:, trees.column[node]] > trees.threshold[node]
        sides = [reached[k] & ~right, reached[k] & right]
        if trees.children[node, 0] != node:
            sizes = [cells.cohort.count(side[: len(cells.cohort.people)]) for side in sides]
            if min(sizes) >= cells.min_rows:
                children[k] = len(nodes)
                nodes += trees.children[node].tolist()
                reached += sides
                people += sizes

    def terms(own: Array) -> Sequence[Term]:
        needed, value = np.asarray(own.any(axis=1)), own.copy()  # a chosen node is here or below
        for k, first in reversed(children.items()):
            needed[k] |= needed[first : first + 2].any()
        kept, links = [k for k in range(len(trees.roots)) if needed[k]], []
        roots = np.arange(len(kept), dtype=np.int32)
        for place, k in enumerate(kept):
            pair = [children[k], children[k] + 1] if k in children else []
            if needed[pair].any():
                value[pair], value[k] = value[pair] + value[k], 0
                links.append([len(kept), len(kept) + 1])
                kept += pair
            else:
                links.append([place, place])
        cells.allows("leaves", np.array(people)[kept])
        splits, old = np.diff(links)[:, 0], np.array(nodes)[kept]
        columns, thresholds = trees.column[old] * splits, trees.threshold[old] * splits
        found = Trees(
            roots, columns.astype(np.int32), thresholds, np.array(links, np.int32), value[kept]
        )
        return [Forest(np.eye(own.shape[1]), found)]

    return Candidates(np.array(reached).T, terms)

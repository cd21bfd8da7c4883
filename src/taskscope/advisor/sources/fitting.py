"""Fit one expert to one or several sources, each with intercepts of its own.

A linear model, a forest and boosted trees are stacked on their held-out predictions, under the
labels' likelihood. That calibrates them, and shrinks a source of meaningless labels to a constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from taskscope.advisor.learners.boosting import fit_boosted
from taskscope.advisor.learners.forest import fit_forest
from taskscope.advisor.learners.glm import NormalPrior, fit_glm, working_residuals
from taskscope.advisor.learners.library_boosting import fit_library_boosted
from taskscope.advisor.learners.random_effects import fit_random_effects
from taskscope.advisor.learners.ridge import fit_ridge, task_means
from taskscope.advisor.learners.rows import WIDE, Matrix
from taskscope.advisor.learners.trees import Trees, TreesFit
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.likelihoods.base import apply_link
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.expert import Expert, LinkedForest
from taskscope.core.arrays import Array, slices

FOREST_ROWS = 60
BOOSTING_ROWS = 300
TREES, LEAF = 24, 4
STACKING_SPREAD = 0.25
_BOOSTING_COLUMNS, _LIBRARY_COLUMNS = 16, 64
_ROWS_TO_CHOOSE_VIEW = 250
_COLUMNS_AT_ONCE = 256
_MOST_TREE_ROWS = 24_000
MOST_TREE_OUTPUTS = 40  # a tree's time and memory grow with the classes
_LIBRARY_ROWS = 10_000  # below this, our own boosting is as good and five times as fast
_CURVED = 0.005  # the share of the linear model's error that trees must save to be given all rows


@dataclass(frozen=True, eq=False)
class Pooled:
    """The rows of some sources, one below the other."""

    sample: Sample  # whose weights include each source's own
    tasks: Array

    def __getitem__(self, index: Array) -> Pooled:
        return Pooled(self.sample[index], self.tasks[index])

    def centered(self, values: Array) -> Array:
        return values - task_means(values, self.tasks, self.sample.weights)[self.tasks]

    def residuals(self, scores: Array) -> tuple[Array, Array]:
        """Working residuals, and their weights, which average 1."""
        sample = self.sample
        gradient, curvature = working_residuals(sample.likelihood, sample.labels, scores)
        curvature = curvature + 0.1 * curvature.mean() + 1e-9  # a sure row's residual is unbounded
        weights = sample.weights * curvature
        return gradient / curvature[:, None], weights / weights.mean()

    def stack(self, predictors: Sequence[Array], base: Array) -> tuple[Array, Array]:
        """Non-negative factors on held-out `predictors`, pulled toward their plain mean, and each
        task's intercepts."""
        sample, tasks, count = self.sample, self.tasks, len(predictors)
        likelihood, labels = sample.likelihood, sample.labels
        values, weights, spread = np.array(predictors), sample.weights, 3.0
        means = np.array([task_means(part, tasks, weights) for part in values])
        values -= means[:, tasks]
        start = likelihood.baseline(labels)
        if likelihood.has_dispersion:
            level = task_means(sample.responses, tasks, weights)[tasks]
            guess = likelihood.mean(
                apply_link(likelihood.link, level, 1e-3 * level.mean(axis=0))
                + values.mean(axis=0)
                + base
            )
            weights = weights / likelihood.dispersion(labels, guess, weights)
            spread = 1e3 * float(labels.std()) if likelihood.is_conjugate else spread
        prior = NormalPrior.single(start, spread, np.full(count, 1 / count), STACKING_SPREAD)
        while True:  # a factor that is negative is held at 0, and the others make up for it
            fit = fit_glm(likelihood, labels, weights, values[None], prior, base=base, tasks=tasks)
            worst = int(fit.slopes.argmin())
            if fit.slopes[0, worst] > -1e-3 or count == 1:
                break
            prior.slopes[0, worst], prior.slope_precision[0, worst] = 0, 1e15
        factors = np.where(fit.slopes[0] > 1e-6, fit.slopes[0], 0)
        return factors, fit.intercepts[0] - np.tensordot(factors, means, 1)


@dataclass(frozen=True, eq=False)
class ExpertFit:
    expert: Expert
    pooled: Pooled
    intercepts: Array  # (tasks, intercepts)
    held_out: Array  # (rows, width): the expert's values, each fitted without its row
    directions: Array  # (columns, width): the linear model's coefficients
    correlations: tuple[float, ...]  # of held-out predictions with the labels; the linear first
    leverage: float  # of the linear model: its effective coefficients per row
    importance: Array  # of each of the table's columns

    @property
    def scores(self) -> Array:
        return np.asarray(self.held_out + self.intercepts[self.pooled.tasks])


def fit_expert(
    samples: Sequence[Sample], trust: Array, rng: np.random.Generator, leaf: int = 0
) -> ExpertFit:
    """`trust` is a factor on the weights of each source's rows, and `leaf` a least leaf size."""
    tasks = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    trust = trust / trust[tasks].mean()
    sample = Sample.stack(samples)
    pooled = Pooled(replace(sample, weights=sample.weights * trust[tasks]), tasks)
    linear, effects = _fit_linear(pooled, samples, trust)
    if len(tasks) < FOREST_ROWS or not sample.rows.columns:
        return linear
    if sample.likelihood.width > MOST_TREE_OUTPUTS:
        return linear
    # A row of a large source's sample stands for those that were not drawn.
    weights = pooled.sample.weights * np.array([s.all_rows / len(s) for s in samples])[tasks]
    pooled = Pooled(replace(sample, weights=weights / weights.mean()), tasks)
    linear = replace(linear, pooled=pooled)
    if len(tasks) > _MOST_TREE_ROWS:
        lasts = np.flatnonzero(np.diff(tasks, append=-1))  # so that every source keeps a row
        used = np.union1d(rng.permutation(len(tasks))[:_MOST_TREE_ROWS], lasts)
        linear = replace(linear, pooled=pooled[used], held_out=linear.held_out[used])
        effects = effects[used]
    return _add_trees(linear, effects, samples, trust, rng, max(leaf, LEAF))


def correlation(a: Array, b: Array) -> float:
    """The cosine between two centered arrays; 0 if either is constant."""
    norms = np.sqrt((a * a).sum() * (b * b).sum())
    return float((a * b).sum() / norms) if norms > 0 else 0.0


def _fit_linear(pooled: Pooled, samples: Sequence[Sample], trust: Array) -> tuple[ExpertFit, Array]:
    """Least squares on the responses, then reweighted least squares under the
    likelihood, beside the effects of levels. Also returns those effects, held out."""
    sample, tasks = pooled.sample, pooled.tasks
    likelihood, rows, Y, weights = (
        sample.likelihood,
        sample.rows,
        sample.reduced,
        sample.response_weights,
    )
    beyond = {
        k: (float(trust[k]), s.beyond.recoded(likelihood.reduction))
        for k, s in enumerate(samples)
        if s.beyond
    }
    views = rows.views[:1] if beyond else rows.views  # the statistics are of the first view
    if len(views) > 1 and rows.columns > WIDE and len(Y) > 2 * _ROWS_TO_CHOOSE_VIEW:
        some = slice(None, None, len(Y) // _ROWS_TO_CHOOSE_VIEW)  # a whole fit of each is slow
        few = Y[some], np.unique(tasks[some], return_inverse=True)[1], weights[some]
        views = (min(views, key=lambda name: fit_ridge(rows[some].view(name), *few).error),)
    fits = {}
    for view in views:
        X, factors = rows.factored(view)
        fits[view] = fit_ridge(X, Y, tasks, weights, beyond, factors)
    view = min(fits, key=lambda name: fits[name].error)
    ridge, (X, factors) = fits[view], rows.factored(view)
    match = _match(pooled, ridge.held_out)
    slope = likelihood.link_slope(sample.responses, ridge.error)
    tables, effects = tuple[Array, ...](), np.zeros_like(Y)
    (factor,), intercepts = pooled.stack([slope * ridge.held_out], effects)
    factor *= slope
    if rows.codes.shape[1]:
        scores = factor * ridge.held_out + intercepts[tasks]
        tables, effects = fit_random_effects(rows.codes, *pooled.residuals(scores))
    for _ in range(
        max(_reweighting_steps(likelihood, X, bool(beyond)), bool(tables and not beyond))
    ):
        fitted = factor * rows.times(view, ridge.coefficients)
        residuals, weights = pooled.residuals(fitted + effects + intercepts[tasks])
        ridge = fit_ridge(X, fitted + residuals, tasks, weights, factors=factors)
        (factor,), intercepts = pooled.stack([ridge.held_out], effects)
    coefficients, held_out = factor * ridge.coefficients, factor * ridge.held_out + effects
    importance = (ridge.coefficients[: rows.columns] ** 2).sum(axis=1) * _variances(rows.for_trees)
    fit = ExpertFit(
        Expert(view, coefficients, tables),
        pooled,
        intercepts,
        held_out,
        coefficients,
        (match, _match(pooled, held_out) if tables else match),
        ridge.leverage,
        _shares(importance),
    )
    return fit, effects


def _reweighting_steps(likelihood: Likelihood, X: Matrix, summed: bool) -> int:
    """Least squares is exact for normal labels and close for classes, but not under a log link.
    There the steps are worth more than the rows that only sums hold."""
    if likelihood.is_conjugate or likelihood.width > 1 or X.shape[1] > WIDE:
        return 0
    return 3 if likelihood.has_dispersion else int(not summed)


def _add_trees(
    linear: ExpertFit,
    effects: Array,
    samples: Sequence[Sample],
    trust: Array,
    rng: np.random.Generator,
    leaf: int,
) -> ExpertFit:
    """Stack the `linear` fit with a forest and, from `BOOSTING_ROWS` rows, boosted trees:

        f = a linear + b link(forest) + c (linear + boosted),    a, b, c >= 0.

    Boosting fits the linear model's working residuals. The (rows, width) `effects` of levels are
    added to f as they are.
    """
    pooled, sample = linear.pooled, linear.pooled.sample
    likelihood, table, line = sample.likelihood, sample.rows.for_trees, linear.held_out - effects
    # The forest cannot tell the tasks or levels apart, so their effects are taken out for it.
    common = np.average(linear.intercepts[pooled.tasks], axis=0, weights=sample.weights)
    ends = likelihood.mean(linear.scores), likelihood.mean(line + common)
    leveled = likelihood.move(sample.responses, *ends) @ likelihood.reduction
    weights = sample.response_weights / sample.response_weights.mean()
    forest, explained = fit_forest(table, leveled, weights, count=TREES, leaf=leaf, rng=rng)
    floor = likelihood.link_floor(sample.reduced.mean(axis=0))
    predictors = [line, apply_link(likelihood.link, forest.held_out, floor)]
    boosted = None
    if len(table) >= BOOSTING_ROWS:
        ranked = np.argsort(-explained, kind="stable")
        residuals, weights = pooled.residuals(linear.scores)
        boosted = fit_boosted(
            table, residuals, weights, columns=ranked[:_BOOSTING_COLUMNS], rng=rng
        )
        before, after = (
            weights @ (r**2).sum(axis=1) for r in (residuals, residuals - boosted.held_out)
        )
        rows = sum(len(s) + len(s.reserve or ()) for s in samples)
        if rows >= _LIBRARY_ROWS and after < (1 - _CURVED) * before:
            boosted = _boost_all_rows(
                ranked[:_LIBRARY_COLUMNS], linear, residuals, weights, samples, trust, rng
            )
        predictors.append(line + boosted.held_out)
    factors, intercepts = pooled.stack(predictors, effects)
    boosting = float(factors[2:].sum())
    expert = replace(
        linear.expert,
        coefficients=(factors[0] + boosting) * linear.expert.coefficients,
        boosted=boosted.trees.scaled(boosting) if boosted and boosting else None,
        forest=LinkedForest(forest.trees, likelihood.link, floor, float(factors[1]))
        if factors[1]
        else None,
    )
    return replace(
        linear,
        expert=expert,
        intercepts=intercepts,
        held_out=np.tensordot(factors, np.array(predictors), 1) + effects,
        correlations=(*linear.correlations, _match(pooled, forest.held_out)),
        importance=(linear.importance + _shares(explained)) / 2,
    )


def _boost_all_rows(
    columns: Array,
    linear: ExpertFit,
    residuals: Array,
    weights: Array,
    samples: Sequence[Sample],
    trust: Array,
    rng: np.random.Generator,
) -> TreesFit:
    """Boost these `columns` of the sources' reserves with the library. Their samples, which the
    linear model's `residuals` belong to, are the held-out rows; without reserves, two halves take
    turns."""
    table = linear.pooled.sample.rows.for_trees.take(columns, axis=1)
    boost = partial(fit_library_boosted, seed=int(rng.integers(2**31)))
    reserves = {k: sample.reserve for k, sample in enumerate(samples) if sample.reserve}
    tasks = np.repeat(list(reserves), [len(reserve) for reserve in reserves.values()]).astype(int)
    parts = [table[:0], residuals[:0], weights[:0]]
    if reserves:
        extra = Sample.stack(list(reserves.values()))
        extra = replace(extra, weights=extra.weights * trust[tasks])
        scores = linear.expert.predict(extra.rows) + linear.intercepts[tasks]
        parts = [extra.rows.for_trees[:, columns], *Pooled(extra, tasks).residuals(scores)]
    # Rows of a source without a reserve are in no other part, so they too take turns.
    if len(tasks) >= 3 * len(table) and len(reserves) == len(samples):
        trees = boost(*parts)
        return TreesFit(trees.on_columns(columns), trees.predict(table))
    half, held_out, grown = rng.random(len(table)) < 0.5, np.empty_like(residuals), []
    for used in (half, ~half):
        own = table[used], residuals[used], weights[used]
        grown.append(boost(*map(np.concatenate, zip(parts, own, strict=True))))
        held_out[~used] = grown[-1].predict(table[~used])
    return TreesFit(Trees.join(grown).scaled(0.5).on_columns(columns), held_out)


def _match(pooled: Pooled, predictions: Array) -> float:
    """The correlation with the responses within tasks; 0 for predictions that vary by rounding."""
    Y, centered = pooled.centered(pooled.sample.reduced), pooled.centered(predictions)
    return (
        correlation(centered, Y)
        if centered.std() > 1e-9 * (Y.std() + np.abs(predictions).max())
        else 0.0
    )


def _variances(table: Array) -> Array:
    """Of each column, without a centered copy of the whole table."""
    blocks = slices(max(table.shape[1], 1), _COLUMNS_AT_ONCE)
    return np.concatenate([table[:, some].var(axis=0) for some in blocks])


def _shares(amounts: Array) -> Array:
    amounts = amounts if amounts.any() else np.ones_like(amounts)
    return np.asarray(amounts / (amounts.sum() or 1))

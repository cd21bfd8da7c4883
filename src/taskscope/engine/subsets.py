"""The same posterior with some sources' blocks kept or removed, at the target's held-out rows.

Refitting the lengths and the trees for every subset A would cost a whole fit each. So the process
is solved exactly for the function f_A that A's blocks give. That still has the lengths of all
sources, and on real tables it is about as far from a refit as a learning curve in A's rows is, so
each counts for half:

    scores(A) = alone + added(A) / 2 + s_A (advised - alone - added(all) / 2),
    added(A)  = process(f_A) - process(0).

A step s toward the advised model gives 1 - (1 - s)^2 of its gain, and that is set to
log(1 + m_A / n) / log(1 + m / n), for n target rows, m source rows, and A's share m_A of those that
the target relies on. Rows of another rule teach less, so for a single table that is multiplied by
how well its own function explains the step. No source gives the model alone, and all give the
advised one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array, slices
from taskscope.core.seeds import Seed, generator
from taskscope.engine.basis import kernel_columns, leading_axes
from taskscope.engine.fitting import Fit, Fitted
from taskscope.engine.laplace import product, root_of, solve_both, solve_root
from taskscope.engine.prior import Design, Prior
from taskscope.engine.rows import Rows, row_squares
from taskscope.engine.sample import spaced
from taskscope.engine.sources import Sources
from taskscope.engine.target import Average

_CELLS_AT_ONCE = 2_000_000
_POOLED_FEATURES = 40  # a user's own learner is seldom more flexible


@dataclass(frozen=True, eq=False)
class Pieces:
    """Each source's functions on some rows: (sources, rows, width). The sources are the main
    tables, the fitted models, and the tables of other labels, in that order."""

    single: Array  # what it gives by itself
    change: Array  # how its lead changes without it
    leads: Array  # (leads, rows, width), without the trees
    own: Array  # (main tables, rows, width): each one's function, given all of them

    @staticmethod
    def of(prior: Prior, rows: Rows) -> Pieces:
        """The tables of other labels get zeros, since their factors depend on the fit."""
        single = change = leads = own = np.zeros((0, len(rows), width := prior.width))
        if main := prior.main:
            X = main.tasks.basis.features(kernel_columns(rows))
            cluster = main.tasks.relations.cluster
            weights = main.singles, main.removed - main.shared[cluster], main.shared[prior.leads]
            totals = main.posterior.totals(main.shared, main.own)
            single, change, leads, own = (_values(X, one) for one in (*weights, totals))
        outer = np.zeros((len(prior.known) + len(prior.foreign), len(rows), width))
        if prior.known:
            assert rows.external is not None
            outer[: len(prior.known)] = rows.external.swapaxes(0, 1) - prior.level
        single, change = np.concatenate([single, outer]), np.concatenate([change, -outer])
        return Pieces(single, change, np.concatenate([leads, outer]), own)


def _values(X: Array, weights: Array) -> Array:
    flat = product(X, weights.swapaxes(0, 1).reshape(X.shape[1], -1))
    return flat.reshape(len(X), len(weights), weights.shape[2]).swapaxes(0, 1)


def reliance(fit: Fit) -> tuple[Array, Array, Array]:
    """For each source: its lead's place (-1 if it has none), and its share of that lead's rows. For
    each lead, with those of other labels last: the size of its factor, over the sum of all."""
    prior, solution = fit.prior, fit.advised.solution
    places, shares = np.zeros(0, dtype=int), np.zeros(0)
    if prior.main:
        relations = prior.main.tasks.relations
        rows = np.bincount(prior.main.tasks.owners) * relations.loading**2 / relations.noise + 1e-9
        shares = rows / np.bincount(relations.cluster, rows)[relations.cluster]
        follows = relations.cluster[:, None] == prior.leads
        places = follows @ np.arange(1, len(prior.leads) + 1) - 1
    outer = len(prior.known) + len(prior.foreign)
    sizes = np.abs(solution.factors[0, : len(prior.shares)]) * (prior.shares > 0)
    start, spread = len(prior.rotation), np.sqrt(fit.advised.noise)
    for one in prior.foreign_functions:
        own = solution.theta[0, start : (start := start + len(one.intercepts))]
        sizes = np.r_[sizes, min(np.linalg.norm(own) / spread, 1)]
    sizes = (sizes + 1e-9) / (sizes + 1e-9).sum()
    return np.r_[places, len(prior.leads) + np.arange(outer)], np.r_[shares, np.ones(outer)], sizes


def subset_scores(
    fitted: Fitted, pieces: Sequence[Pieces], count: int, some: Array
) -> tuple[Array, Array, Array]:
    """At `some` places of `tested`: the scores with each of `count` sources, with all but each, and
    with the first cluster and any further ones that lead. `pieces` are for each fold."""
    alone, advised, start = fitted.alone[some], fitted.advised[some], 0
    clusters = len(fitted.final.prior.leads)
    found = np.array([alone] * count + [advised] * count + [alone] * clusters)
    for fold, fit, design, own in zip(
        fitted.folds, fitted.fits, fitted.designs, pieces, strict=False
    ):
        inside = np.flatnonzero((some >= start) & (some < (start := start + len(fold.test))))
        if fit.single is None:
            continue
        prior, (places, shares, sizes), test = fit.prior, reliance(fit), fitted.tested[some[inside]]
        single, change, leads = own.single, own.change, own.leads
        if prior.foreign:
            single, change, leads = single.copy(), change.copy(), leads.copy()
            theta, end = fit.advised.solution.theta[0], len(prior.rotation)
            for k, one in enumerate(prior.foreign_functions, -len(prior.foreign)):
                columns = slice(end, end := end + len(one.intercepts))
                single[k] = leads[k] = design.features[:, columns] @ theta[columns]
                change[k] = -single[k]
        total, relied = np.tensordot(sizes, leads, 1), np.r_[sizes, 0][places]
        first = min(clusters, len(prior.leads))  # with times, each fold has clusters of its own
        without = total + relied[:, None, None] * change
        functions = np.concatenate([single, without, leads[:first], [total, 0 * total]])
        share = np.r_[relied * shares, 1 - relied * shares, sizes[:first]]
        joined = fit.designs(fitted.target.rows[test], design[test])[1]
        values = _process(fit, functions[:, fit.train], Design(joined.features, functions[:, test]))
        values = values[:-1] - values[-1]
        sets = np.r_[prior.places, count + prior.places, 2 * count + np.arange(first)]
        reach = np.ones(len(share))
        if prior.main:
            theirs = own.own[:, fitted.tested[some]]
            theirs = theirs @ prior.main.tasks.relations.recoding.swapaxes(1, 2)
            reach[: len(theirs)] = _explained(theirs, alone, advised)
        ends = alone[inside], advised[inside]
        found[np.ix_(sets, inside)] = between(fit, *ends, values, share, reach)
    found = found.reshape(len(found), *alone.shape)
    return found[:count], found[count : 2 * count], found[2 * count :]


def _explained(functions: Array, alone: Array, advised: Array) -> Array:
    """Each function's partial correlation with the advised scores given those alone, over the
    largest."""
    if functions.shape[2] == 1:  # grades and hazards have a score for each step
        alone, advised = (one.mean(axis=1, keepdims=True) for one in (alone, advised))
    X = np.array([alone, advised, *functions])
    X = (X - X.mean(axis=1, keepdims=True)).reshape(len(X), -1)
    X = X[1:] - np.outer(X[1:] @ X[0], X[0]) / (X[0] @ X[0] + 1e-300)
    squares = (X[1:] @ X[0]) ** 2 / (row_squares(X[1:]) + 1e-300) + 1e-300
    return np.asarray(np.sqrt(squares / squares.max()))


def between(
    fit: Fit, alone: Array, advised: Array, process: Array, shares: Array, reach: Array | float = 1
) -> Array:
    """The scores of subsets with these `shares`, from what their `process` adds, and last all's."""
    prior = fit.prior
    rows = sum(one.rows for one in prior.known) + sum(
        len(one.tasks.sample) for one in (prior.main, *prior.foreign) if one
    )
    ratio = rows / max(len(fit.train), 1) + 1e-9
    gain = reach * np.log1p(shares.clip(0, 1) * ratio) / np.log1p(ratio)
    rest = advised - alone - process[-1] / 2
    return np.asarray(alone + process[:-1] / 2 + (1 - np.sqrt(1 - gain))[:, None, None] * rest)


def _process(fit: Fit, known: Array, new: Design) -> Array:
    """(functions, rows, width): the posterior mean at `new` rows, with each function alone."""
    assert fit.single is not None
    (covariances, stories), given = fit.single, fit.advised.average.given
    given = given.under(covariances) if len(fit.prior.foreign) else given
    found = []
    for some in slices(len(known), max(_CELLS_AT_ONCE // (12 * known[0].size + 1), 1)):
        solution = Average(given, known[some, None], stories, fit.advised.sites.values).solve()
        found.append(solution.values(new.features, new.functions[some, None]))
    return np.concatenate(found)


def mean_draws(fitted: Fitted, places: Array, count: int, seed: Seed) -> tuple[Array, Array]:
    """(count, places, width) draws of the advised model's error at these places of `tested`, and
    its variance at each. Errors go together as in the last fit, and are as large as at new rows."""
    target, rows, final = fitted.target, fitted.tested[places], fitted.final
    design = final.designs(target.rows[rows], fitted.designs[-1][rows])[1]
    root = final.advised.average.posterior_root(design.features, design.functions)
    root *= np.sqrt(final.advised.noise)
    inside = np.einsum("nd,nd->n", root, root)
    # A row's own label lowers its variance from v to 1 / (1 / v + its precision).
    precision = np.zeros(len(target))
    precision[final.train] = final.advised.sites.precision / final.advised.noise
    precision *= target.design_effect / final.advised.inflation  # of the person, who is held out
    growth = 1 / np.maximum(1 - inside * precision[rows], 0.02)
    width = target.likelihood.width
    # The symmetric root, since the features' axes can turn or flip with any rounding error.
    left, values, _ = np.linalg.svd(root, full_matrices=False)
    root, normals = left * values, generator(seed).standard_normal((len(rows), count // 2 * width))
    normals = left.T @ normals
    draws = (root * np.sqrt(growth)[:, None] @ normals).reshape(len(rows), -1, width).swapaxes(0, 1)
    return np.concatenate([draws, -draws]), inside * growth


@dataclass(frozen=True, eq=False)
class Pool:
    """The model without the h_t, on its leading features: what pooling weighted rows amounts to.

    Each task has a level of its own. Sums are over the dispersion, and weights are N(0, I).
    """

    grams: Array  # (sources, features, features)
    crosses: Array  # (sources, features, width)
    own: tuple[Array, Array]  # the same of the target's training rows
    held_out: Array  # (rows, features), less their mean over those
    level: Array  # their scores but for those features

    def scores(self, weights: Array) -> Array:
        """(sets, rows, intercepts), for (sets, sources) weights."""
        return self._solved(*(np.tensordot(weights, one, 1) for one in (self.grams, self.crosses)))

    def varied(self, weights: Array, grid: Array) -> Array:
        """(sources, grid, rows, intercepts): at `weights`, but each in turn at each of `grid`."""
        steps = (grid - weights[:, None])[:, :, None, None]
        parts = (self.grams, self.crosses)
        return self._solved(
            *(np.tensordot(weights, one, 1) + steps * one[:, None] for one in parts)
        )

    def _solved(self, gram: Array, cross: Array) -> Array:
        gram = gram + (self.own[0] + np.eye(len(self.own[0])))
        return np.asarray(self.level + self.held_out @ np.linalg.solve(gram, cross + self.own[1]))


def pools(fitted: Fitted, count: int, some: Array, seed: Seed) -> tuple[list[Pool], Array]:
    """For each fold a pool of `count` sources, at `some` places of `tested`; and all held-out
    scores of the rows stacked as if they were of one task."""
    target, found, stacked, last = fitted.target, [], fitted.alone.copy(), None
    start = 0
    for fold, fit in zip(fitted.folds, fitted.fits, strict=False):
        span = slice(start, start := start + len(fold.test))
        inside = some[(some >= span.start) & (some < span.stop)]
        if (main := fit.prior.main) is None:
            none = np.zeros((0, 0)), np.zeros((0, target.likelihood.width))
            empty = [np.zeros((count, *one.shape)) for one in none]
            found.append(
                Pool(empty[0], empty[1], none, np.zeros((len(inside), 0)), fitted.alone[inside])
            )
            continue
        if main is not last:
            last, X = main, main.tasks.basis.features(kernel_columns(target.rows))
            axes, *sums, mean, root = _pooled(main, X, generator(seed))
            grams, crosses = (np.zeros((count, *one.shape[1:])) for one in sums)
            places = fit.prior.places[: len(sums[0])]
            grams[places], crosses[places] = sums
            reduced, trees = product(X, axes), 0 * product(X, mean)
            if main.trees:  # what the trees add holds as far as the rows follow them
                following = main.tasks.relations.following[main.tasks.owners].clip(-1, 1).mean()
                added = main.trees.predict(target.rows) - main.share * product(X, main.shared[0])
                trees = following * added
        # A model alone has an offset of its own, and the sources' functions lie beside theirs.
        apart = fit.advised.offset - fit.prior.offset
        apart = apart if fit.prior.width > 1 else apart.mean()
        sites, offset = fit.advised.sites, fit.advised.offset - apart
        sites = replace(sites, values=sites.values + apart)
        W = sites.precision[:, None] / main.noise
        center, level = (W.T @ one / W.sum() for one in (reduced[fit.train], sites.values))
        x = reduced[fit.train] - center
        own = x.T @ (W * x), x.T @ (W * sites.values)
        found.append(
            Pool(grams, crosses, own, reduced[fitted.tested[inside]] - center, offset + level[0])
        )

        rows = np.r_[fit.train, fold.test]
        prior = product(X[rows], mean) + trees[rows]
        Z, n = solve_root(root[0], (X[rows] * root[1]).T).T, len(fit.train)
        R, r = Z[:n] * np.sqrt(W), (sites.values - prior[:n]) * np.sqrt(W)
        if n > Z.shape[1]:
            step = np.linalg.solve(R.T @ R + np.eye(R.shape[1]), R.T @ r)
        else:
            step = R.T @ np.linalg.solve(R @ R.T + np.eye(n), r)
        stacked[span] = offset + prior[n:] + Z[n:] @ step
    return found, stacked


def stacked_posterior(
    main: Sources, kept: Array | None = None
) -> tuple[Array, tuple[Array, Array]]:
    """Of the weights, if the rows of all tasks, or of those `kept`, were of one: the mean, and L
    and s for the covariance diag(s) (L L')^-1 diag(s)."""
    kernel, blocks = main.tasks.basis.kernel, _raw_blocks(main)
    scale = np.sqrt((kernel.shared + kernel.own)[main.tasks.basis.parts])
    blocks = blocks if kept is None else [blocks[t] for t in kept]
    R, c = (np.concatenate(one) for one in zip(*blocks, strict=True))
    R *= scale
    root = root_of(R.T @ R)
    mean = scale[:, None] * solve_both(root, R.T @ c)
    return mean, (root, scale)


def _raw_blocks(main: Sources) -> list[tuple[Array, Array]]:
    """Each task's R and c, as if all had the usual dispersion."""
    noises = main.tasks.relations.noise * main.tasks.basis.kernel.noise / main.noise
    parts = zip(main.posterior.blocks, main.tasks.spans, np.sqrt(noises), strict=True)
    values = main.sites.values
    return [(s * b.root, s * b.project(b.whiten(values[own]), labels=True)) for b, own, s in parts]


def _pooled(
    main: Sources, X: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array, tuple[Array, Array]]:
    """The leading axes around the rows X, each task's centered sums there, and the stacked fit."""
    mean, root = stacked_posterior(main)
    probe = np.vstack([one[spaced(len(one), 200)] for one in (X, main.tasks.features)]) * root[1]
    axes = root[1][:, None] * leading_axes(probe - probe.mean(axis=0), _POOLED_FEATURES, rng)
    grams, crosses = [], []
    for R, c in _raw_blocks(main):
        ones, x = R[:, 0] / (np.linalg.norm(R[:, 0]) + 1e-300), R @ axes
        x -= np.outer(ones, ones @ x)
        grams.append(x.T @ x)
        crosses.append(x.T @ c)
    return axes, np.array(grams), np.array(crosses), mean, root

"""Fit one task, alone and with what the sources say, on each fold and on all of its rows.

Everything that sees its labels is done again inside each fold, its own kernel included. Trees on
its rows join each model by their held-out values, and so does the model of the task alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.blas import spare_threads
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import Seed, child, generator
from taskscope.engine.basis import RANK, Basis, kernel_columns
from taskscope.engine.booster import Bag, Booster, blend, can_boost
from taskscope.engine.conditioning import Conditioned, condition
from taskscope.engine.folds import Fold
from taskscope.engine.hyperparameters import default_kernel, learn_kernel
from taskscope.engine.laplace import Observed
from taskscope.engine.prior import Design, Prior
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample
from taskscope.engine.target import Covariances, Stories
from taskscope.engine.terms import Forest, ScoreFunction
from taskscope.engine.trees import Trees

# Factors on the learned linear and smooth amplitudes of a task alone, and their prior chances.
_ALONE = np.array(
    [[0.15, 0.15, 25], [1, 1, 25], [6, 6, 10], [1, 0.1, 15], [0.1, 1, 15], [1, 10, 7], [30, 30, 3]]
)
_ROWS_FOR_THREADS = 500  # smaller fits mostly hold the interpreter's lock
_ROWS_FOR_ONE_KERNEL = 3000  # so many cannot be overfitted by a length for each column
_NO_FUNCTIONS = np.zeros((1, 0))


@dataclass(frozen=True, eq=False)
class Fit:
    """The process, given the rows `train`."""

    train: Array
    prior: Prior
    basis: Basis  # of the kernel learned from the task alone
    alone: Conditioned
    advised: Conditioned
    single: tuple[Covariances, Stories] | None  # the choices for one function in place of all

    def designs(self, rows: Rows, given: Design) -> tuple[Design, Design]:
        """For `alone` and for `advised`, from the prior's design of the same rows."""
        own = self.basis.features(kernel_columns(rows))
        alone = Design(own, given.functions[:0])
        return alone, alone if self.single is None else _joined(given, own)

    def functions(self, sample: Sample) -> tuple[ScoreFunction, ScoreFunction]:
        """Of `alone` and of `advised`."""
        found = []
        for one in (self.alone, self.advised):
            theta, level = one.solution.theta[0], one.offset + one.solution.level[0]
            cut = len(theta) - len(self.basis.parts)
            parts = [ScoreFunction(level), self.basis.function(theta[cut:], sample.rows.layout)]
            if one is not self.alone:
                parts.append(self.prior.function(one.solution.factors[0], theta[:cut]))
            found.append(ScoreFunction.total((1.0, part) for part in parts))
        return found[0], found[1]


def _joined(design: Design, own: Array) -> Design:
    return Design(np.hstack([design.features, own]), design.functions)


def own_basis(sample: Sample, seed: Seed, cover: Rows | None, *, learn: bool) -> Basis:
    """Of the kernel that a task's own labels suggest; with equal lengths unless it may `learn`."""
    rng, likelihood, columns = generator(seed), sample.likelihood, kernel_columns(sample.rows)
    sites, ratio = Observed.of(sample).first_sites()
    if learn and sample.varies and len(sample) >= 5:
        some = sample.one_each if sample.correlation else slice(None)
        wary = not likelihood.is_conjugate or sample.correlation > 0
        search = partial(learn_kernel, groups=sample.people[some], fine=True, wary=wary)
        precision = sites.precision[some] / np.mean(1 / sample.design_effect)
        kernel = search(columns[some], sites.values[some], rng, precision=precision)
    elif sample.varies:
        variance = np.average((sites.values**2).mean(axis=1), weights=sites.precision)
        kernel = default_kernel(columns, 1.5 * variance, sites.precision.mean())
    else:
        kernel = default_kernel(columns, 1.0 if likelihood.has_dispersion else 2.7)
    pulls = sites.precision[:, None] * sites.values if columns.linear.shape[1] > RANK else None
    if ratio > 1:
        kernel = kernel.dispersed(ratio, sites.precision.mean())
    kernel = kernel if likelihood.has_dispersion else kernel.linked(sites.precision.sum())
    if cover is not None and pulls is not None and len(sample) < RANK:  # they span the subspace too
        columns, pulls = kernel_columns(Rows.stack([sample.rows, cover[:RANK]])), None
    points = None if cover is None else kernel_columns(cover).points
    return Basis.of(kernel, columns, rng, pulls=pulls, cover=points)


def fit_rows(sample: Sample, train: Array, prior: Prior, design: Design, basis: Basis) -> Fit:
    """`sample` and `design` are of the rows `train`."""
    likelihood, kernel = sample.likelihood, basis.kernel
    own, observed = basis.features(kernel_columns(sample.rows)), Observed.of(sample)
    precision = observed.sites(0 * observed.start()).precision.mean() if sample.varies else 1.0
    # A level that is free varies as much as a site's noise does, and at most as a rare class's.
    level = 0.5 / (precision if likelihood.has_dispersion else max(precision, 0.02))
    components = (
        np.array([basis.parts == 1, basis.parts == 2]) * kernel.shared[1:, None] / kernel.noise
    )
    noise, group = kernel.noise if likelihood.has_dispersion else None, kernel.group / kernel.noise
    # The lengths were fitted to the same labels, which flatters the smooth term's evidence.
    chances = np.log(_ALONE[:, 2:]) - kernel.fitted * np.sqrt(np.minimum(_ALONE[:, 1:2], 1))
    stories = Stories(
        _NO_FUNCTIONS, _NO_FUNCTIONS, np.array([8 * level]), np.ones(1), chances, noise
    )
    plain = Design(own, np.zeros((0, len(own), likelihood.width)))
    choices = Covariances(components, _ALONE[:, :2]), stories
    alone = condition(sample, observed, plain, choices, group, likelihood.free_shape)
    if prior.is_empty:
        return Fit(train, prior, basis, alone, alone, None)
    if noise and prior.noise:
        noise = prior.noise / (1 + group)
    settings = components.sum(axis=0), kernel.fitted, level, noise
    start = Observed.of(sample, prior.offset if prior.shares.any() else observed.offset)
    choices = prior.choices(*settings)
    advised = condition(sample, start, _joined(design, own), choices, group)
    return Fit(train, prior, basis, alone, advised, prior.choices(*settings, single=True))


@dataclass(frozen=True, eq=False)
class Fitted:
    """Held-out rows are in the order of the folds, which is that of `tested`."""

    target: Sample
    folds: tuple[Fold, ...]
    fits: tuple[Fit, ...]  # of each fold, and last of all rows
    designs: tuple[Design, ...]  # for each of those, the prior's at all rows
    alone: Array  # (held-out rows, intercepts) scores
    advised: Array
    # Shares of the process, the model alone and more trees: (fits, 2) for alone, (fits, 3) else.
    shares: tuple[Array, Array]
    trees: tuple[list[ScoreFunction], list[ScoreFunction]]  # for each fit; empty if none were grown

    @property
    def final(self) -> Fit:
        return self.fits[-1]

    @cached_property
    def tested(self) -> Array:
        return np.concatenate([np.zeros(0, dtype=int), *(fold.test for fold in self.folds)])

    def functions(self, k: int = -1) -> tuple[ScoreFunction, ScoreFunction]:
        """Of the task alone and of the advised model, for the k-th fit."""
        (alone, advised), (first, second) = self.fits[k].functions(self.target), self.shares
        if self.trees[0]:
            alone = ScoreFunction.total(zip(first[k], (alone, self.trees[0][k]), strict=True))
        if self.final.single is None:
            return alone, alone
        parts = [(1 - second[k, 1], advised), (second[k, 1], alone)]
        return alone, ScoreFunction.total(
            parts + [(second[k, 2], own[k]) for own in self.trees[1:] if own]
        )


def fit_target(
    target: Sample,
    folds: Sequence[Fold],
    priors: Sequence[Prior],
    designs: Sequence[Design],
    seed: Seed,
    *,
    cover: Rows | None = None,
    quick: bool = False,
) -> Fitted:
    """`priors` and their `designs` are for each fold, and last for all rows. The basis also
    `cover`s unlabeled rows. A `quick` fit learns no lengths and grows no trees on the target."""
    counted = np.flatnonzero(target.weights > 0)
    trains = [*(np.intersect1d(fold.train, counted) for fold in folds), counted]
    whole = own_basis(target[counted], child(seed, "kernel"), cover, learn=not quick)
    # A subspace that was drawn from the labels must not serve rows that are held out.
    shared = len(target) > _ROWS_FOR_ONE_KERNEL and whole.span is None and target.times is None

    def fit(k: int) -> tuple[Fit, list[Array]]:
        sample, basis = target[trains[k]], whole
        if k < len(folds) and not shared:
            basis = own_basis(sample, child(seed, "kernel"), cover, learn=not quick)
        found = fit_rows(sample, trains[k], priors[k], designs[k][trains[k]], basis)
        if k == len(folds):
            return found, []
        own = found.designs(target.rows[folds[k].test], designs[k][folds[k].test])
        return found, [found.alone.scores(own[0]), found.advised.scores(own[1])]

    jobs = spare_threads.get() if len(target) >= _ROWS_FOR_THREADS else 1
    found = run_jobs(fit, range(len(trains)), "Fitting the target", jobs=jobs, local=True)
    fits, scores = zip(*found, strict=True)
    fitted = partial(Fitted, target, tuple(folds), fits, tuple(designs))
    if not folds:
        none, shares = np.zeros((0, target.likelihood.intercepts)), np.eye(3)[:1]
        return fitted(none, none, (shares, shares), ([], []))
    alone, advised = (np.concatenate(one) for one in zip(*scores[:-1], strict=True))
    tested = np.concatenate([fold.test for fold in folds])
    owners = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    # Each fold's shares come from the other folds, and with times from no later period.
    others = owners != np.arange(len(fits))[:, None]
    if (times := target.times) is not None:
        others &= times[tested] <= np.c_[[*(times[fold.test].max() for fold in folds), np.inf]]
    observed = Observed.of(target, np.zeros(target.likelihood.intercepts))

    def blended(members: list[Array], prior: list[float]) -> tuple[Array, Array]:
        shares = blend(observed[tested], members, prior[: len(members)], others)
        return shares, np.einsum("nm,mnk->nk", shares[owners], np.array(members))

    first, trees = np.eye(3)[[0] * len(fits)], (list[ScoreFunction](), list[ScoreFunction]())
    booster, members = None, []
    if can_boost(target, int(len(counted) * np.mean(1 / target.design_effect))) and not quick:
        booster = Booster(
            target.rows.for_trees, int(generator(child(seed, "trees")).integers(2**30))
        )
        levels = [fit.alone.offset for fit in fits]
        starts = [observed.shifted(one) for one in levels]
        rival = (alone - np.array(levels)[owners])[:, : target.likelihood.width]
        values = _boost(booster, starts, rival, folds, target.times is None, trees[0])
        trees[0][:] = [
            replace(one, intercepts=level) for one, level in zip(trees[0], levels, strict=True)
        ]
        first, alone = blended([alone, values + np.array(levels)[owners]], [1.2, 0.6])
    if fits[-1].single is None:
        return fitted(alone, alone, (first, first), trees)
    if booster and len(tested) == len(target):  # more trees, on what the advised process leaves
        left = observed.shifted(advised[np.argsort(tested)])
        members = [advised + _boost(booster, [left] * len(fits), 0 * rival, folds, True, trees[1])]
    second, advised = blended([advised, alone, *members], [3.0, 0.2, 1.0])
    return fitted(alone, advised, (first, second), trees)


def _boost(
    booster: Booster,
    observed: Sequence[Observed],
    rival: Array,
    folds: Sequence[Fold],
    bagged: bool,
    functions: list[ScoreFunction],
) -> Array:
    """The held-out values of trees on each fold, whose `functions` are appended. The last is the
    folds' mean if they are `bagged`, and else is grown on all rows."""
    rows, width = np.arange(len(observed[0].labels)), observed[0].likelihood.width
    rivals = np.split(rival, np.cumsum([len(fold.test) for fold in folds]))
    parts = zip(folds, observed, rivals, strict=False)
    grown = booster.grow([Bag(own, np.isin(rows, f.train), f.test, r) for f, own, r in parts])
    if bagged and len(rows) < 20_000:
        trees = [*grown.trees, Trees.mean(grown.trees)]
    else:
        trees = grown.trees + booster.grow([Bag(observed[-1], rows >= 0)], grown.rounds or 1).trees
    functions += [ScoreFunction(np.zeros(width), (Forest(np.eye(width), one),)) for one in trees]
    return grown.values

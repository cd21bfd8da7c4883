"""The posterior of the shared functions, given the sources, and the target's units.

On the features of a `Basis`, task t has the weights b_t w + v_t, with w ~ N(0, S) for its cluster
and v_t ~ N(0, O), both diagonal. Its block says c_t = R_t (b_t w + v_t) + N(0, I). With
L L' = I + R_t O R_t', integrating v_t out leaves L^-1 c_t = b_t L^-1 R_t w + N(0, I). The tasks'
precisions then add, so a source is kept or removed by keeping or removing its term.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from taskscope.core.arrays import Array, Mask, slices
from taskscope.core.seeds import Seed, generator
from taskscope.engine.basis import CENTERS, FINE_CENTERS, RANK, Basis, kernel_columns, leading_axes
from taskscope.engine.hyperparameters import default_kernel, learn_kernel
from taskscope.engine.laplace import (
    Block,
    Observed,
    Sites,
    Sums,
    climb,
    fit_intercepts,
    fit_shapes,
    laplace,
    product,
    root_of,
    solve_both,
    solve_root,
)
from taskscope.engine.relations import Relations, relate
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.terms import ScoreFunction

SHAPE_SPREAD = 0.3  # of a task's single intercepts around the others', for grades and hazards
_AXES_TO_RELATE = 48
_ROWS_FOR_FINE_RULES = 10_000  # with more, finer centers would take too long


@dataclass(frozen=True, eq=False)
class Tasks:
    """Several tasks' rows, one below the other, with their features and how they relate."""

    sample: Sample
    spans: list[slice]
    basis: Basis
    features: Array
    relations: Relations
    intercepts: Array  # (tasks, intercepts)
    levels: Array  # (tasks,): the prior variance of each one's constant
    beyond: Sequence[Sums | None]

    @cached_property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.spans)), [s.stop - s.start for s in self.spans])

    @cached_property
    def missed(self) -> float:
        """The share of the smooth term's variance that the centers do not span."""
        return self.basis.missed(self.features[spaced(len(self.features), 500)])

    @cached_property
    def observed(self) -> Observed:
        """With the dispersions in the weights."""
        noise = (self.basis.kernel.noise * self.relations.noise)[self.owners]
        sample, offset = self.sample, self.intercepts[self.owners]
        return Observed(sample.likelihood, sample.labels, sample.counts / noise, offset)


class Posterior:
    """For sites of fixed precision, in which the dispersions are included."""

    def __init__(self, tasks: Tasks, sites: Sites) -> None:
        self.tasks, kernel, relations = tasks, tasks.basis.kernel, tasks.relations
        self.shared = np.sqrt(kernel.shared[tasks.basis.parts])
        self.own = np.outer(relations.unit**2, kernel.own[tasks.basis.parts])
        self.own[:, 0], groups = tasks.levels, tasks.sample.groups
        self.blocks, self.roots = [], []
        for t, span in enumerate(tasks.spans):
            group = None if groups is None else groups[span], kernel.group * relations.unit[t] ** 2
            block = Block(tasks.features[span], sites.precision[span], *group, tasks.beyond[t])
            scaled = block.root * np.sqrt(self.own[t])
            self.blocks.append(block)
            self.roots.append(root_of(scaled @ scaled.T))
        self.members, self.precisions = [], []
        for cluster in np.unique(relations.cluster):
            members, gram = np.flatnonzero(relations.cluster == cluster), 0.0
            self.members.append(members)
            for some in slices(len(members), 8):
                R = np.concatenate([relations.loading[t] * self.whitened(t) for t in members[some]])
                gram += R.T @ R
            self.precisions.append(root_of(gram * np.outer(self.shared, self.shared)))

    def whitened(self, t: int) -> Array:
        """L^-1 R of a task. It is not kept, since that of many large tasks takes much memory."""
        return solve_root(self.roots[t], self.blocks[t].root)

    def observations(self, values: Array) -> list[Array]:
        """c of each task."""
        parts = zip(self.blocks, self.tasks.spans, strict=True)
        return [b.project(b.whiten(values[s]), labels=True) for b, s in parts]

    def weights(self, values: Array) -> tuple[Array, Array]:
        """The means of each cluster's w and of each task's v: (..., features, width)."""
        relations = self.tasks.relations
        seen = list(zip(self.blocks, self.roots, self.observations(values), strict=True))
        b, recoding = relations.loading[:, None, None], relations.recoding
        pulls = np.array([block.root.T @ solve_both(L, c) for block, L, c in seen])
        pulls = self.shared[:, None] * (b * pulls @ recoding.swapaxes(1, 2))
        summed = [pulls[members].sum(axis=0) for members in self.members]
        w = self.shared[:, None] * np.array(list(map(solve_both, self.precisions, summed)))
        expected = b * w[relations.cluster] @ recoding
        rest = [
            k.root.T @ solve_both(L, c - k.root @ expected[t]) for t, (k, L, c) in enumerate(seen)
        ]
        return w, self.own[:, :, None] * np.array(rest)

    def totals(self, w: Array, v: Array) -> Array:
        """Each task's weights."""
        relations = self.tasks.relations
        scaled = relations.loading[:, None, None] * w[relations.cluster]
        return np.asarray(scaled @ relations.recoding + v)

    def values(self, theta: Array) -> Array:
        """Of each row, under its task's weights."""
        parts = zip(self.tasks.spans, theta, strict=True)
        return np.concatenate([product(self.tasks.features[span], own) for span, own in parts])

    def smooth(self, values: Array) -> Array:
        found = self.values(self.totals(*self.weights(values)))
        for block, span in zip(self.blocks, self.tasks.spans, strict=True):
            found[span] += block.effects(values[span] - found[span])
        return found


@dataclass(frozen=True, eq=False)
class Sources:
    """What was learned from some tasks with labels of one sort."""

    posterior: Posterior
    sites: Sites
    shared: Array  # (clusters, features, width): the mean of each cluster's w
    own: Array  # (tasks, features, width): that of each task's v
    # The first cluster's function loses `share` of itself, and `trees` is added to it.
    trees: ScoreFunction | None = None
    share: float = 0.0
    factor: float = 0.0  # on the leaves, which `trees` already has; kept for a refit
    rounds: int = 0
    # If asked for: a like share, and at each row the trees of the bag that held it out.
    unseen: tuple[float, Array] | None = None

    @staticmethod
    def of(tasks: Tasks, start: Array, rounds: int = 3) -> Sources:
        posterior, sites = laplace(tasks.observed, start, lambda s: Posterior(tasks, s), rounds)
        return Sources(posterior, sites, *posterior.weights(sites.values))

    @property
    def tasks(self) -> Tasks:
        return self.posterior.tasks

    @cached_property
    def values(self) -> Array:
        """Of the rows, at the mode."""
        return self.posterior.smooth(self.sites.values)

    @cached_property
    def noise(self) -> float:
        """The usual dispersion. What the features cannot follow is noise too."""
        noise, sites = self.tasks.basis.kernel.noise, self.sites
        if not self.tasks.sample.likelihood.has_dispersion:
            return 1.0
        misfit = np.mean(sites.precision * (sites.values - self.values)[:, 0] ** 2)
        return noise * max(float(misfit), 1)

    def given(self, allowed: Mask) -> Sources:
        """The process alone, with the same kernel and relations, and without the other rows."""
        sample = self.tasks.sample
        sample = replace(sample, weights=sample.weights * np.where(allowed, 1, 1e-12))
        return Sources.of(replace(self.tasks, sample=sample), self.values, 1)

    def blind(self, allowed: Mask) -> tuple[Array, Array]:
        """`shared` and `own` of `given`, sooner: this posterior guides the steps to that mode."""
        observed = replace(self.tasks.observed, weights=self.tasks.observed.weights * allowed)
        start = np.where(allowed[:, None], self.sites.values, self.values)
        return self.posterior.weights(climb(observed, self.posterior, self.sites, start)[0].values)

    def with_sums(self, beyond: Sequence[Sums | None]) -> Sources:
        """With further rows of each task, whose sites were taken at this mode."""
        return Sources.of(replace(self.tasks, beyond=beyond), self.values, 1)

    def function(self, theta: Array, factor: float) -> ScoreFunction:
        """With these weights, of which `factor` times the first cluster's gives way to trees."""
        layout, share = self.tasks.sample.rows.layout, factor * self.share
        smooth = self.tasks.basis.function(theta - share * self.shared[0], layout)
        return ScoreFunction.total([(1.0, smooth), *([(factor, self.trees)] if self.trees else [])])

    def task_functions(self) -> list[ScoreFunction]:
        """Each task's own scores."""
        tasks, totals = self.tasks, self.posterior.totals(self.shared, self.own)
        functions = map(self.function, totals, tasks.relations.following)
        return [
            ScoreFunction(own.intercepts + offset, own.terms, float(self.noise * noise))
            for own, offset, noise in zip(
                functions, tasks.intercepts, tasks.relations.noise, strict=True
            )
        ]

    @cached_property
    def singles(self) -> Array:
        """(tasks, features, width): the mean of w given one task's block, as it is labeled."""
        posterior, found = self.posterior, []
        units = self.tasks.relations.unit[:, None] * posterior.shared
        for t, (c, scale) in enumerate(zip(self._observations, units, strict=True)):
            R = posterior.whitened(t) * scale
            found.append(scale[:, None] * (R.T @ solve_both(root_of(R @ R.T), c)))
        return np.array(found)

    @cached_property
    def removed(self) -> Array:
        """The same given the blocks of all other tasks of its cluster."""
        posterior, relations, found = self.posterior, self.tasks.relations, []
        for t, c in enumerate(self._observations):
            w, L = self.shared[relations.cluster[t]], posterior.precisions[relations.cluster[t]]
            R = relations.loading[t] * posterior.whitened(t)
            half = solve_root(L, (R * posterior.shared).T)
            rest = c @ relations.recoding[t].T - R @ w
            pull = half @ solve_both(root_of(-half.T @ half + 1e-9 * np.eye(len(R))), rest)
            without = w - posterior.shared[:, None] * solve_root(L, pull, transposed=True)
            found.append(without if len(posterior.members[relations.cluster[t]]) > 1 else 0 * w)
        return np.array(found)

    @cached_property
    def _observations(self) -> list[Array]:
        """L^-1 c of each task."""
        posterior = self.posterior
        return list(map(solve_root, posterior.roots, posterior.observations(self.sites.values)))


def fit_sources(
    samples: Sequence[Sample],
    seed: Seed,
    *,
    cover: Rows | None = None,
    wanted: float = 0.0,
    indexed: bool = False,
) -> Sources:
    """Learn the relations and the kernel, and find the posterior. The centers also `cover` the
    target's rows, and the variance of its labels is `wanted`. An `indexed` kernel has
    seen too much of the labels for any of these rows to be held out later."""
    rng, sample = generator(seed), Sample.stack(samples)
    likelihood, columns = sample.likelihood, kernel_columns(sample.rows)
    ends = np.cumsum([0, *map(len, samples)]).tolist()
    spans = [slice(*pair) for pair in pairwise(ends)]
    owners = np.repeat(np.arange(len(samples)), np.diff(ends))
    observed = Observed.of(sample)
    intercepts = fit_intercepts(observed, 0.0, owners, 1.0)
    if likelihood.has_dispersion and not likelihood.is_conjugate:
        intercepts *= _credibility(observed.sites(0 * observed.start()), owners)[:, None]
    intercepts += observed.offset
    levels = intercepts if likelihood.width > 1 else intercepts.mean(axis=1, keepdims=True)
    levels = levels - np.median(levels, axis=0)
    observed = Observed.of(sample, intercepts[owners])
    start, (sites, ratio) = observed.start() + levels[owners], observed.first_sites(owners)
    intercepts, centered = intercepts - levels, sites.values
    sites = Sites(centered + levels[owners], sites.precision)

    def related(basis: Basis) -> Tasks:
        kernel, features = basis.kernel, basis.features(columns)
        scale = np.sqrt((kernel.shared + kernel.own)[basis.parts] / kernel.noise)
        scale[0] = 0
        probe = features[spaced(len(sample), 500)]
        axes = scale[:, None] * leading_axes(probe * scale, _AXES_TO_RELATE, rng)
        # What the axes leave out is noise to them, or their weights would chase it.
        left = probe.var(axis=0) @ scale**2 - (probe @ axes).var(axis=0).sum()
        left += basis.missed(probe) * (kernel.shared + kernel.own)[2] / kernel.noise
        X = product(features, axes / np.sqrt(1 + max(left, 0) * sites.precision.mean()))
        relations = relate(X, sites, spans, likelihood, intercepts + levels, wanted)
        # A step of expectation-maximization for Student's prior on the levels.
        spread = (4 * kernel.own[0] * relations.unit**2 + (levels**2).mean(axis=1)) / 5
        none = [None] * len(spans)
        return Tasks(sample, spans, basis, features, relations, intercepts, spread, none)

    # Equal lengths give the relations with which to learn the lengths.
    variance = float(np.average((centered**2).mean(axis=1), weights=sites.precision)) or 1.0
    pilot = default_kernel(columns, variance, sites.precision.mean())
    relations = related(Basis.of(pilot, columns, rng, centers=32, rank=128, min_rows=1)).relations
    unit = relations.unit[owners, None]
    values = np.where(unit == 1, sites.values, centered) / unit
    values = np.concatenate(
        [values[s] @ r.T for s, r in zip(spans, relations.recoding, strict=True)]
    )
    used = np.flatnonzero((relations.signal | (relations.cluster == 0))[owners])
    precision = sites.precision * (relations.unit**2 / relations.noise)[owners]
    if sample.correlation:
        used = np.intersect1d(used, sample.one_each)
    kernel = learn_kernel(
        columns if len(used) == len(columns) else columns[used],
        values[used],
        rng,
        precision=precision[used] / np.mean(1 / sample.design_effect),
        tasks=owners[used],
        loadings=relations.loading / relations.unit,
        clusters=relations.cluster,
        groups=None if sample.groups is None else sample.groups[used],
        indexed=indexed,
        long_tails=ratio > 2,
        fine=True,
    )
    kernel, pulls = kernel.dispersed(ratio, sites.precision.mean()), None
    if columns.linear.shape[1] > RANK:
        largest = np.argsort(-np.diff(ends), kind="stable")[: 8 * (len(spans) > 1)]
        pulls = np.hstack([centered, *(centered * (owners == t)[:, None] for t in largest)])
        pulls *= sites.precision[:, None]
    on_centers = partial(
        Basis.of,
        kernel if likelihood.has_dispersion else kernel.linked(sites.precision.sum()),
        columns,
        rng,
        pulls=pulls,
        precision=sites.precision.sum(),
        cover=None if cover is None else kernel_columns(cover).points,
    )
    basis = on_centers()
    if 2 * CENTERS < len(sample) <= _ROWS_FOR_FINE_RULES:
        missed = basis.missed(basis.features(columns[spaced(len(sample), 500)]))
        if missed * (kernel.shared[2] + kernel.own[2]) * sites.precision.mean() > kernel.noise / 2:
            basis = on_centers(centers=FINE_CENTERS)
    found = Sources.of(tasks := related(basis), start)
    if found.noise > 2 * basis.kernel.noise:  # or huge weights would chase what the centers miss
        basis = replace(basis, kernel=replace(basis.kernel, noise=found.noise))
        found = Sources.of(replace(tasks, basis=basis), found.values)
    if likelihood.intercepts == likelihood.width:
        return found
    common = fit_intercepts(Observed.of(sample, intercepts.mean(axis=0)), found.values)
    common = intercepts.mean(axis=0) + common[0]
    shapes = fit_shapes(Observed.of(sample, common), found.values, SHAPE_SPREAD, owners)
    return Sources.of(replace(tasks, intercepts=common + shapes), found.values, 2)


def _credibility(sites: Sites, tasks: Array) -> Array:
    """The share of each task's mean that is not noise, for sites of mean 0 (Buhlmann and Straub).
    The logarithm of a few skewed labels' mean is too low, and leaves them looking too quiet."""
    z, sizes = sites.values[:, 0], np.bincount(tasks, sites.precision)
    means, total = np.bincount(tasks, sites.precision * z) / sizes, sizes.sum()
    noise = sites.precision @ (z - means[tasks]) ** 2 / max(len(z) - len(sizes), 1)
    between = max(sizes @ means**2 - (len(sizes) - 1) * noise, 0)
    return np.asarray(between / (between + noise / sizes * (total - sizes @ sizes / total) + 1e-12))

"""What the sources say of one more task, before its labels are seen.

Its *functions* are the *leads*, which it may follow (each cluster's f and each fitted model), and
the main ways in which the sources deviate from theirs. Its *features* are those of the sources'
basis, turned so that the uncertainty of f and the own kernel are both diagonal, and then the
functions of the sources whose labels are of another sort.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed
from taskscope.engine.bagging import with_trees
from taskscope.engine.basis import kernel_columns
from taskscope.engine.laplace import product, solve_root
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.rows import Rows
from taskscope.engine.sample import spaced
from taskscope.engine.sources import Sources
from taskscope.engine.target import Covariances, Stories
from taskscope.engine.terms import External, ScoreFunction

_MOST = 6  # leads that get stories of their own, and deviations

# The covariances. First come the amplitudes of the uncertainty of f, of the sources' own kernel, of
# their shared one, and of the kernel learned from the task alone. Then come the odds of each, given
# that the task follows a lead closely, roughly, reversed or rescaled, or not at all.
_TABLE = np.array(
    [
        [0.1, 0.05, 0, 0, 10, 10, 0, 0],
        [1, 0.2, 0, 0, 25, 25, 0, 0],
        [1, 1, 0, 0, 50, 50, 30, 0],
        [1, 4, 0, 0, 15, 20, 20, 0],
        [1, 20, 0, 0, 2, 5, 10, 0],
        [1, 1, 0, 0.1, 15, 15, 10, 0],
        [1, 1, 0, 0.3, 7, 15, 10, 0],
        [1, 1, 0, 1, 3, 7, 10, 0],
        [0, 1, 0.3, 0, 2, 2, 10, 20],
        [0, 1, 3, 0, 0, 1, 10, 20],
        [0, 0, 0, 0.15, 0, 0, 5, 20],
        [0, 0, 0, 1, 0, 0, 5, 30],
        [0, 0, 0, 6, 0, 0, 2, 10],
    ]
)
_FOREIGN = np.array([0.05, 5.0])  # amplitudes of the functions of labels of another sort


@dataclass(frozen=True, eq=False)
class Known:
    """A source that came as a fitted model, whose values are in `Rows.external`."""

    rows: float  # 0 if it predicts nothing
    intercepts: Array  # beside its values, for grades and hazards
    dispersion: float | None = None


@dataclass(frozen=True, eq=False)
class Design:
    features: Array  # (rows, features)
    functions: Array  # (functions, rows, width)

    def __getitem__(self, index: Array) -> Design:
        return Design(self.features[index], self.functions[:, index])


@dataclass(frozen=True, eq=False)
class Prior:
    width: int
    main: Sources | None  # the tables with the task's sort of label
    foreign: tuple[Sources, ...]  # each other table
    known: tuple[Known, ...]
    places: Array  # among all sources, of the main tables, the fitted models and the other tables
    offset: Array  # the intercepts, which the functions do not include
    leads: Array  # the clusters among the leads
    deviations: Array  # (deviations, tasks): each as a sum of the tasks' own
    shares: Array  # by lead: how likely it is the one to follow
    rotation: Array  # (features, features)
    components: Array  # (3, features): the first three variances of `_TABLE`

    @staticmethod
    def of(
        likelihood: Likelihood,
        main: Sources | None,
        foreign: Sequence[Sources],
        known: Sequence[Known],
        places: Array,
        probe: Rows,
        needed: bool = False,
    ) -> Prior:
        """`probe` has rows like the task's. Where nothing shows a rule but a prior is `needed`, all
        sources lead, for their level."""
        shares, leads = np.sqrt([one.rows for one in known]), np.zeros(0, dtype=int)
        offset, deviations = np.zeros(likelihood.intercepts), np.zeros((0, 0))
        rotation, components = np.zeros((0, 0)), np.zeros((3, 0))
        shares += needed and not (main or shares.any())
        if main:
            tasks, relations = main.tasks, main.tasks.relations
            leading = relations.signal | (needed and not (relations.signal.any() or shares.any()))
            sizes = np.bincount(relations.cluster, leading * np.bincount(tasks.owners) ** 0.5)
            leads = np.flatnonzero(sizes)[:_MOST]
            shares, offset = np.r_[sizes[leads], shares], tasks.intercepts.mean(axis=0)
            deviations, (rotation, components) = _deviations(main, probe), _turned(main)
        elif shares.any() and probe.external is not None:
            levels = probe.external.sum(axis=0) / max(len(probe), 1)
            offset = shares @ (levels + [one.intercepts for one in known]) / shares.sum()
        found = Prior(
            likelihood.width,
            main,
            tuple(foreign),
            tuple(known),
            places,
            offset,
            leads,
            deviations,
            shares,
            rotation,
            components,
        )
        # One that the others contradict is doubted.
        if known and len(shares) > 2 and len(probe) > 2:
            values = found.at(probe).functions[: len(shares)]
            values = (values - values.mean(axis=1, keepdims=True)).reshape(len(shares), -1)
            values /= np.linalg.norm(values, axis=1)[:, None] + 1e-300
            agreement = (values @ values.T - np.eye(len(shares))) @ shares
            shares = shares * np.where(agreement > 0.2 * agreement.max(), 1, 0.02)
        return replace(found, shares=shares / (shares.sum() or 1))

    @property
    def is_empty(self) -> bool:
        return not (self.shares.any() or self.foreign)

    @cached_property
    def noise(self) -> float | None:
        """The dispersion to expect, a person's own effect included, if any source tells."""
        if self.main:
            return self.main.noise + self.main.tasks.basis.kernel.group
        stated = [one.dispersion for one in self.known if one.dispersion]
        return float(np.median(stated)) if stated else None

    @cached_property
    def weights(self) -> Array:
        """(leads and deviations, features, width), on the sources' basis."""
        assert self.main is not None
        own = self.main.own @ self.main.tasks.relations.recoding.swapaxes(1, 2)
        return np.concatenate([self.main.shared[self.leads], np.tensordot(self.deviations, own, 1)])

    @cached_property
    def foreign_functions(self) -> list[ScoreFunction]:
        """Each one's values have mean 0 and total variance about 1 on its own rows."""
        found = []
        for one in self.foreign:
            function, values = one.function(one.shared[0], 1.0), one.values
            size = np.sqrt(values.var(axis=0).sum() + 0.01 * one.noise)
            function = replace(function, intercepts=function.intercepts - values.mean(axis=0))
            found.append(function.mapped(np.eye(values.shape[1]) / size))
        return found

    def at(self, rows: Rows) -> Design:
        """The functions are the clusters', the fitted models', and the deviations."""
        width = self.width
        features, leads, deviations = np.zeros((len(rows), 0)), [], []
        if self.main:
            features = self.main.tasks.basis.features(kernel_columns(rows))
            values = [product(features, own) for own in self.weights]
            leads, deviations = values[: len(self.leads)], values[len(self.leads) :]
            if self.main.trees:
                leads[0] += self.main.trees.predict(rows) - self.main.share * leads[0]
            features = features @ self.rotation.astype(features.dtype)
        if self.known:
            assert rows.external is not None
            leads += list(rows.external.swapaxes(0, 1) - self.level)
        others = [one.predict(rows).astype(features.dtype) for one in self.foreign_functions]
        functions = np.reshape(
            [*leads, *deviations], (len(leads) + len(deviations), len(rows), width)
        )
        return Design(np.hstack([features, *others]) if others else features, functions)

    def function(self, factors: Array, theta: Array) -> ScoreFunction:
        """`factors` times the functions, plus the features times `theta`."""
        count, width = len(self.leads), theta.shape[1]
        outer, parts = factors[count : count + len(self.known)], []
        if self.main:
            inner = np.delete(factors, count + np.arange(len(self.known)))
            weights = (
                np.tensordot(inner, self.weights, 1) + self.rotation @ theta[: len(self.rotation)]
            )
            parts.append((1.0, self.main.function(weights, inner[:1].sum())))
        for place, factor in enumerate(outer.tolist()):
            term = External(np.eye(width), place)
            parts.append((factor, ScoreFunction(-self.level, (term,))))
        start = len(self.rotation)
        for one in self.foreign_functions:
            parts.append((1.0, one.mapped(theta[start : (start := start + len(one.intercepts))])))
        return ScoreFunction.total(parts)

    def new_task(self) -> ScoreFunction:
        """The scores to expect of a task of which nothing is known."""
        factors = np.r_[self.shares, np.zeros(len(self.deviations))]
        size = len(self.rotation) + sum(len(one.intercepts) for one in self.foreign_functions)
        found = self.function(factors, np.zeros((size, self.width)))
        return replace(found, intercepts=found.intercepts + self.offset)

    def excluding(self, task: int) -> Prior:
        """For one of the main tables, without its block. The trees saw its rows, so they go too."""
        assert self.main is not None
        shared, own = self.main.shared.copy(), self.main.own.copy()
        shared[self.main.tasks.relations.cluster[task]], own[task] = self.main.removed[task], 0
        found = replace(
            self, main=replace(self.main, shared=shared, own=own, trees=None, share=0.0)
        )
        vars(found)["noise"] = self.noise
        return found

    def given(self, main: Mask | None, foreign: Sequence[Mask], seed: Seed) -> Prior:
        """With the functions refitted to these rows of the sources, and all else as it is."""

        def refit(sources: Sources, allowed: Mask) -> Sources:
            return (
                sources if allowed.all() else with_trees(sources.given(allowed), seed, like=sources)
            )

        own = self.main if self.main is None or main is None else refit(self.main, main)
        return replace(self, main=own, foreign=tuple(map(refit, self.foreign, foreign)))

    def choices(
        self, own: Array, overfit: float, level: float, noise: float | None, *, single: bool = False
    ) -> tuple[Covariances, Stories]:
        """For the features of `at` and then the task's own, whose variances are `own`.

        Its own lengths were fitted to the same labels, which flatters their evidence by about twice
        their effective number, `overfit`.
        `level` is the variance of a level that is not tied to the sources', and `noise` the
        expected dispersion. With `single`, the stories are about one function for all leads.
        """
        foreign = sum(len(one.intercepts) for one in self.foreign_functions)
        table, size = _TABLE.copy(), len(self.rotation)
        components = np.zeros((5, size + foreign + len(own)))
        components[:3, :size], components[3, size + foreign :] = self.components / (noise or 1), own
        components[4, size : size + foreign] = 2 * level / max(len(self.foreign), 1)
        if not self.main:  # its own kernel stands in for the sources'
            table[:, 3] += 0.02 * table[:, 1] + table[:, 2]
        amplitudes = np.c_[table[:, :4], np.zeros(len(table))]
        if foreign and not single:  # those functions may be all that the task needs
            table[1:3, -1] = table[:, -1].sum() / 2
            amplitudes = np.vstack([amplitudes + one * np.eye(5)[4] for one in _FOREIGN])
            table = np.vstack([table] * len(_FOREIGN))
        column, chances, mean, spread, levels, tails = map(
            np.array, zip(*self._stories(single), strict=True)
        )
        odds = table[:, 4 + column]
        with np.errstate(divide="ignore"):
            log_prior = np.log(odds / odds.sum(axis=0) * chances)
        log_prior -= 2 * overfit * np.sqrt(np.minimum(table[:, 3:4], 1))
        stories = Stories(mean, spread, level * levels, tails, log_prior, noise)
        return Covariances(components, amplitudes), stories

    def _stories(self, single: bool) -> Iterator[tuple[int, float, Array, Array, float, float]]:
        """The column of odds, the chance, the factors' means and variances, the level's, and nu."""
        shares = np.ones(1) if single else np.r_[self.shares, np.zeros(len(self.deviations))]
        other = np.zeros(1) if single else 1.0 * (np.arange(len(shares)) >= len(self.shares))
        none, eye, untied = 0 * shares, np.eye(len(shares)), float(not self.main)
        leads = [(shares[j], eye[j]) for j in np.argsort(-shares)[:_MOST] if shares[j]]
        if self.known and len(leads) > 1:  # models cannot be refitted together, only averaged
            leads = [(0.8, shares), *((0.2 * chance, lead) for chance, lead in leads)]
        doubt, turned = 1.0, 0.0
        # The more sources agree, the likelier it is that one more does.
        if self.main and not single:
            relations = self.main.tasks.relations
            doubt = (4 + (relations.cluster > 0).sum()) / (3 + len(relations.cluster))
            turned = relations.recoded[relations.cluster == 0].mean() ** 3 * 4
        yield 3, 0.04 * doubt, none, none, 1, 1
        for chance, lead in leads:
            rest = shares * (1 - lead)
            yield 0, 0.55 * chance, lead, 0.005 * lead + 0.01 * rest, 0.01 * untied, 10
            yield 0, 0.27 * chance, lead, 0.05 * lead + 0.1 * rest + 0.5 * other, 0.1 * untied, 4
            yield 1, 0.2 * chance * doubt, 0.7 * lead, 0.15 * lead + rest + 4 * other, 1, 2
        for _, lead in leads[:1]:
            yield 2, 0.02 * doubt + turned, -lead, 0.05 * lead + 0.5 * other, 1, 2
            yield 2, 0.01 * doubt, none, shares + 0.5 * other, 1, 1
            yield 2, 0.01 * doubt, none, 20 * shares + 4 * other, 10, 1

    @property
    def level(self) -> Array:
        """The part of a fitted model's values that `offset` holds."""
        return np.asarray(self.offset if self.width > 1 else self.offset.mean(keepdims=True))


def _deviations(main: Sources, probe: Rows) -> Array:
    """The principal components of the tasks' own functions on these rows."""
    relations = main.tasks.relations
    if relations.signal.sum() < 2:
        return np.zeros((0, len(relations.signal)))
    scale = relations.signal / relations.unit / np.sqrt(relations.signal.sum())
    own = main.own @ relations.recoding.swapaxes(1, 2) * scale[:, None, None]
    values = main.tasks.basis.features(kernel_columns(probe)) @ own
    values = (values - values.sum(axis=1, keepdims=True) / max(len(probe), 1)).reshape(len(own), -1)
    return np.asarray(np.linalg.eigh(values @ values.T)[1][:, -_MOST:].T * scale)


def _turned(main: Sources) -> tuple[Array, Array]:
    """Features in which the own kernel is I and the first cluster's posterior is diagonal."""
    tasks = main.tasks
    shared, own = (
        one[tasks.basis.parts] for one in (tasks.basis.kernel.shared, tasks.basis.kernel.own)
    )
    # A single task cannot show how tasks differ, and several that agree cannot show it is nothing.
    # Collinear columns need a prior far wider than f turns out to be, and a task differs by less.
    X = tasks.features[spaced(len(tasks.features), 500)]
    found = product(X, main.shared[0]).var(axis=0).mean() + main.noise
    expected = X.var(axis=0) @ shared
    narrowing = min(3 * found / (expected + 1e-300), 1)
    own = own + shared * narrowing * (0.06 if len(tasks.spans) == 1 else 0.01)
    root = solve_root(main.posterior.precisions[0], np.diag(np.sqrt(shared / own)))
    left, axes = np.linalg.eigh(root.T @ root)
    components = np.array([np.abs(left), np.ones(len(left)), (shared / own) @ axes**2])
    return np.sqrt(own)[:, None] * axes, components

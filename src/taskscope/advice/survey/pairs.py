"""Fit all tasks once, and then each one given the others, with its own block removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse

from taskscope.advice.analysis import analyze
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.decision.engine import judge, responses
from taskscope.advice.diagnostics.labels import find_reversed
from taskscope.advice.preparation.leakage import Screening, label_leaks, screen
from taskscope.advice.preparation.problem import prepare
from taskscope.advice.survey.left_out import held_out, prior_root, with_each
from taskscope.advice.survey.structure import likeness
from taskscope.advice.uncertainty import between_centers
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice
from taskscope.core.links import connected
from taskscope.core.seeds import child, generator
from taskscope.data.encoding import Encoded
from taskscope.data.fingerprints import fingerprints
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.fitting import Fitted, fit_target
from taskscope.engine.folds import Fold, make_folds
from taskscope.engine.laplace import product
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.engine.prior import Prior
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.sources import Sources
from taskscope.engine.subsets import Pieces, between, reliance, subset_scores
from taskscope.engine.terms import ScoreFunction

_PROBE_ROWS = 2000
_ROWS_FOR_OWN_LENGTHS, _ROWS_IN_FOLD, _FOLDS = 200, 100, 5
_FEW_TASKS = 8  # so many can be fitted on every fold, as `advise` does it, in about twice its time
# Lengths from all of 40 rows took held-out losses to 0.86 to 0.98 on linear rules.
_FLATTERED = 0.85


@dataclass(frozen=True, eq=False)
class Site:
    """One task's part of the model."""

    function: ScoreFunction  # with its dispersion
    variance: float  # the prior's, of its scores around their mean
    unseen: float  # and that of what lies between the centers
    whitened: Array  # the shared directions at its rows, over the noise
    held_out: HeldOutRows  # each row predicted without its fold
    left_out: HeldOutRows  # and without the whole task


@dataclass(frozen=True, eq=False)
class Judged:
    """What one target gains."""

    gains: Array  # (tasks, 4): gain, low, high and chance; NaN for the target itself
    reversed: Mask
    overall: Array  # the gain from all, low and high; then the metric alone and advised
    overlapping: tuple[str, ...] = ()
    obstacle: str = ""  # why there are no gains


class Together:
    """All tasks as the sources of a new one, in the order of their names, so that the order of the
    input changes nothing."""

    def __init__(self, tasks: TaskSet, *, seed: int) -> None:
        self.tasks, self.seed = tasks, seed
        self.every = sorted(tasks.every, key=lambda task: task.name)
        self.names, new = [task.name for task in self.every], tasks.target.take(slice(0))
        every = replace(tasks, target=new, sources=tuple(self.every), unlabeled=None)
        problem = prepare(every, whole=True)
        each = _PROBE_ROWS // len(self.every) + 1
        rows = Rows.stack([table.spaced(each).rows for table in problem.tables])
        self.problem, self.encoded = replace(problem, unlabeled=rows), problem.encoded[1:]
        self.likelihood = problem.likelihood
        analysis = analyze(self.problem, seed, validate=False, every_bag=True)
        self.prior, self.competing = analysis.prior, analysis.competing
        assert self.prior.main is not None
        self.main: Sources = self.prior.main
        # The tasks with the first one's sort of label, and each one's place among them.
        self.members = self.prior.places[: len(self.main.tasks.spans)].tolist()
        prints = _fingerprints(self.encoded)
        holds = _holders(prints)
        may_overlap = (holds @ holds.T).toarray() > 0
        self.screenings = [self._screen(k, own) for k, own in enumerate(may_overlap)]
        self.tied, self.person_folds, self.blind = self._people(prints)
        small = np.median([len(table) for table in problem.tables]) < _ROWS_FOR_OWN_LENGTHS
        self.quick = not (small and len(self.members) > _FEW_TASKS and self._lengths_matter())

    def _screen(self, place: int, may_overlap: Mask) -> Screening:
        suspects = [k for k in np.flatnonzero(may_overlap).tolist() if k != place]
        sources = tuple(self.every[k] for k in suspects)
        tasks = replace(self.tasks, target=self.every[place], sources=sources)
        encoded = [self.encoded[k] for k in (place, *suspects)]
        return screen(tasks, encoded, self.problem.encoder.columns)

    def _people(self, prints: list[Array]) -> tuple[Mask, Array, list[Prior]]:
        """Which tasks have a person who is in another too; a fold for the person of each of the
        main tasks' rows; and the prior without each fold, which then serves all those tasks."""
        ends = np.cumsum([0, *map(len, prints)])
        rows = [np.arange(*pair) for pair in pairwise(ends)]
        links = np.full((2, ends[-1]), -1)
        for k, (own, task) in enumerate(zip(rows, self.every, strict=True)):
            links[0, own] = prints[k] >> 1 if _overlapping(self.screenings[k]) else -1
            links[1, own] = -1 if task.groups is None else task.groups
        people = connected(list(links))
        holds = _holders([people[own] for own in rows])
        tied = np.asarray(holds @ (holds.sum(axis=0) > 1) > 0)
        used = np.concatenate([rows[k][self.problem.used[1 + k]] for k in self.members])
        order = generator(child(self.seed, "people")).permutation(people.max() + 1)
        folds = order[people[used]] % _FOLDS
        if not tied[self.members].any() or self.prior.foreign:
            return tied, folds, []
        seed = child(self.seed, "trees")
        return tied, folds, [self.prior.given(folds != k, (), seed) for k in range(_FOLDS)]

    def _parts(self, member: int) -> list[tuple[Array, Prior]]:
        """A task's rows, each with a prior that has not seen its person in any other task."""
        folds = self.person_folds[self.main.tasks.spans[member]]
        if not (self.blind and self.tied[self.members[member]]):
            return [(np.arange(len(folds)), self.prior)]
        return [(np.flatnonzero(folds == k), self.blind[k]) for k in np.unique(folds)]

    def likeness(self) -> Array:
        """How alike the tasks' own functions are, on a few rows of every task."""
        probe, prior = self.problem.probe, self.prior
        found: list[Array | None] = [None] * len(self.every)
        singles = list(Pieces.of(prior, probe).single[: len(self.members)])
        singles += [function.predict(probe) for function in prior.foreign_functions]
        for place, values in zip(prior.places, singles, strict=True):
            found[place] = values
        return likeness(found, [task.comparable for task in self.every])

    def warnings(self) -> list[Notice]:
        first = self.encoded[self.names.index(self.tasks.target.name)]
        leaks = label_leaks(self.tasks.target, first, self.problem.encoder.columns)
        return [*leaks, *self.problem.warnings]

    def visit(
        self, place: int, directions: ScoreFunction, judging: tuple[Metric, float, float] | None
    ) -> tuple[Site, Judged | None]:
        """A task's part of the model and, given a metric, a confidence and a margin, its gains."""
        task, used = self.every[place], self.problem.used[1 + place]
        screening = self.screenings[place]
        groups = None if screening.groups[0] is None else screening.groups[0][used]
        sample = replace(self.problem.tables[place], groups=groups)
        member = self.members.index(place)
        fitted, as_new, obstacle = self._fit(member, sample, self.quick)
        task, final = task if used.all() else task.take(used), fitted.final.advised
        other = self._competing_scores(member, sample)
        site = Site(
            replace(fitted.functions()[1], dispersion=final.noise),
            final.noise * float((prior_root(final) ** 2).sum()) / len(sample),
            final.noise * between_centers(fitted.final, final),
            final.average.given.block.whiten(directions.predict(sample.rows)) / final.noise**0.5,
            self._rows(task, fitted, np.c_[fitted.advised, other[fitted.tested]], fitted.folds),
            self._rows(task, fitted, np.c_[as_new, other], ()),
        )
        if judging is None:
            return site, None
        shared = _overlapping(screening)
        copied = any(own.mean() < 0.5 for own in screening.kept[1:])
        gains, turned = np.full((len(self.every), 4), np.nan), np.zeros(len(self.every), bool)
        others, owners = self.members, self.main.tasks.owners
        if copied or task.times is not None or self.prior.foreign:
            others = [k for k in range(len(self.every)) if k != place]
            try:
                task, fitted, scores, turned[others] = self._refit(place, others)
                held = self._rows(task, fitted, fitted.advised, fitted.folds)
                site, main = replace(site, held_out=held), fitted.final.prior.main
                probe = main.tasks.sample.rows if main else None  # on the refit's own scale
            except InputError as error:  # too few groups, or no later rows, to hold out
                obstacle = str(error)
        elif not obstacle:
            scores, turned[others] = self._with_each(member, fitted)
            rows = np.flatnonzero(owners != member)[:: len(owners) // _PROBE_ROWS + 1]
            probe = self.main.tasks.sample.rows[rows]
        if obstacle:
            return site, Judged(gains, turned, np.full(5, np.nan), obstacle=obstacle)
        (metric, confidence, margin), some = judging, spaced(len(fitted.tested), _PROBE_ROWS)
        estimator = judge(fitted, metric, confidence, self.seed, some, probe)
        models = responses(fitted, np.concatenate([scores, fitted.advised[None, some]]))
        found = estimator.gains(models, margin=margin)
        gains[others] = found[:-1]
        gains[place], turned[place] = np.nan, False
        both = np.array([estimator.alone, models[-1]])
        values = estimator.metric.value(estimator.metric.losses(both, estimator.labels.observed))
        return site, Judged(gains, turned, np.r_[found[-1, :3], values[:, 0]], shared)

    def _rows(
        self, task: Task, fitted: Fitted, scores: Array, folds: Sequence[Fold]
    ) -> HeldOutRows:
        own = {"groups": fitted.target.groups, "positive": self.tasks.positive}
        means = responses(fitted, scores)
        return HeldOutRows.of_task(self.likelihood, task, self.tasks.classes, means, folds, **own)

    def _competing_scores(self, member: int, sample: Sample) -> Array:
        """Of the competing hazard, if there is one, as the other tasks predict it."""
        if self.competing is None or self.competing.prior.main is None:
            return np.zeros((len(sample), 0))
        return self.competing.prior.excluding(member).new_task().predict(sample.rows)

    def _lengths_matter(self) -> bool:
        """Whether a few tasks alone do better with lengths of their own than flattery explains.
        With equal lengths they would then seem to gain what they can learn by themselves."""
        ratios = []
        for member in spaced(len(self.members), 6).tolist():
            sample = self.problem.tables[self.members[member]]
            fits = [self._fit(member, sample, quick)[0] for quick in (False, True)]
            misses = [sample.responses[one.tested] - responses(one, one.alone) for one in fits]
            ratios.append(np.mean(misses[0] ** 2) / (np.mean(misses[1] ** 2) + 1e-300))
        return bool(np.median(ratios) < _FLATTERED)

    def _fit(self, member: int, sample: Sample, quick: bool) -> tuple[Fitted, Array, str]:
        """The task given the others, its scores as a new task, and why it has no folds, if so."""
        main, prior, obstacle = self.main, self.prior.excluding(member), ""
        design, every = prior.at(sample.rows), np.arange(len(sample))
        share, trees = main.unseen or (0.0, np.zeros_like(main.values))
        added = trees[main.tasks.spans[member]] - share * design.functions[:1].sum(axis=0)
        for own, blind in self._parts(member):
            if blind is not self.prior:
                design.functions[:, own] = blind.excluding(member).at(sample.rows[own]).functions
                if main.unseen and blind.main and blind.main.trees:
                    added[own] = blind.main.trees.predict(sample.rows[own])
                    added[own] -= main.share * design.functions[0, own]
        as_new = prior.offset + np.tensordot(prior.shares, design.functions[: len(prior.shares)], 1)
        if main.unseen and prior.main:  # each row gets the trees that did not see it
            design.functions[0] += added
            prior = replace(prior, main=replace(prior.main, trees=main.trees, share=main.share))
            vars(prior)["noise"] = self.prior.noise
        try:
            count = max(5, len(sample) // _ROWS_IN_FOLD)
            seed = child(self.seed, "folds")
            folds = make_folds(replace(sample, times=None), (), seed=seed, count=count)
        except InputError as error:
            folds, obstacle = [Fold(every, every, ())], str(error)
        small = len(sample) < _ROWS_FOR_OWN_LENGTHS
        if small and len(self.members) <= _FEW_TASKS and not obstacle:
            each = len(folds) + 1
            return fit_target(sample, folds, [prior] * each, [design] * each, self.seed), as_new, ""
        fitted = fit_target(sample, [], [prior], [design], self.seed, quick=small and quick)
        fitted, fit = replace(fitted, folds=tuple(folds)), fitted.final
        blocks = every[:, None] if obstacle else [fold.test for fold in folds]
        alone, advised = (held_out(one, blocks)[fitted.tested] for one in (fit.alone, fit.advised))
        return replace(fitted, alone=alone, advised=advised), as_new, obstacle

    def _with_each(self, member: int, fitted: Fitted) -> tuple[Array, Mask]:
        """The scores with each task as the only source, as `engine.subsets` defines them, and
        whether that task is reversed."""
        main, fit, relations = self.main, fitted.final, self.main.tasks.relations
        X, width = main.tasks.features[main.tasks.spans[member]], self.likelihood.width
        singles = np.zeros((len(self.members), len(X), width))
        for own, blind in self._parts(member):
            weights = (blind.main or main).singles.swapaxes(0, 1).reshape(X.shape[1], -1)
            singles[:, own] = product(X[own], weights).reshape(len(own), -1, width).swapaxes(0, 1)
        together = relations.cluster == relations.cluster[member]
        recoding = relations.recoding.swapaxes(1, 2) @ relations.recoding[member]
        singles = np.where(together[:, None, None], singles @ recoding, singles)
        (places, shares, sizes), count = reliance(fit), len(fit.prior.shares)
        factors = fit.advised.solution.factors[0, :count]
        total = np.tensordot(sizes * np.sign(factors), fitted.designs[-1].functions[:count], 1)
        functions = np.concatenate([singles, [total]])
        some = spaced(len(fitted.tested), _PROBE_ROWS)
        values, factors = with_each(fit, functions, [fold.test for fold in fitted.folds])
        values, alone = values[:, fitted.tested[some]], fitted.alone[some]
        shares = np.r_[sizes, 0][places] * shares / (1 + 1e-9 - together * shares[member])
        turned = together & (np.trace(recoding, axis1=1, axis2=2) < width)
        scores = between(fit, alone, fitted.advised[some], values, shares)
        return scores, (turned != (factors[:-1] < 0)) & (np.abs(factors[:-1]) > 0.5)

    def _refit(self, place: int, others: list[int]) -> tuple[Task, Fitted, Array, Mask]:
        """As `advise` does it, where the sources must not see what the target holds out."""
        sources = tuple(self.every[k] for k in others)
        tasks = replace(self.tasks, target=self.every[place], sources=sources, unlabeled=None)
        analysis = analyze(prepare(tasks, likelihood=self.likelihood), self.seed)
        fitted, some = analysis.fitted, spaced(len(analysis.fitted.tested), _PROBE_ROWS)
        scores = subset_scores(fitted, analysis.pieces, len(others), some)[0]
        task = analysis.problem.tasks.target.take(analysis.problem.used[0])
        return task, fitted, scores, find_reversed(analysis)


def _overlapping(screening: Screening) -> tuple[str, ...]:
    return tuple(str(one.source) for one in screening.warnings if one.code == "overlap")


def _fingerprints(encoded: Sequence[Encoded]) -> list[Array]:
    """Of the columns that every task has."""
    present = np.all([~np.isnan(rows.dense).all(axis=0) for rows in encoded], axis=0)
    return [fingerprints(rows, present) for rows in encoded]


def _holders(keys: list[Array]) -> scipy.sparse.csr_array:
    """(tasks, distinct keys): 1 where a task has one."""
    keys = [np.unique(own) for own in keys]
    owners = np.repeat(np.arange(len(keys)), list(map(len, keys)))
    codes = np.unique(np.concatenate(keys), return_inverse=True)[1]
    return scipy.sparse.csr_array((np.ones(len(codes)), (owners, codes)))

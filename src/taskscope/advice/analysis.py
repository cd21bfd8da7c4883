"""Run the engine on a prepared problem, and hand over its model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from taskscope.advice.preparation.problem import Problem
from taskscope.advice.preparation.remainders import StreamedRows, stream_remainders
from taskscope.core.arrays import Array
from taskscope.core.blas import spare_threads
from taskscope.core.errors import Notice
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import Seed, child
from taskscope.engine.bagging import with_trees
from taskscope.engine.fitting import Fitted, fit_target
from taskscope.engine.folds import Fold, make_folds
from taskscope.engine.prior import Known, Prior
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.sources import Sources, fit_sources
from taskscope.engine.subsets import Pieces
from taskscope.engine.summing import Summing
from taskscope.engine.terms import External, Predictor
from taskscope.model.model import AveragedModel

_ASSUMED_ROWS = 500  # behind a model that does not say


@dataclass(frozen=True, eq=False)
class Analysis:
    problem: Problem
    fitted: Fitted
    streams: tuple[StreamedRows, ...]  # of each table's rows beyond its sample
    warnings: tuple[Notice, ...]
    seed: Seed

    @property
    def prior(self) -> Prior:
        return self.fitted.final.prior

    @property
    def sizes(self) -> Array:
        """The labeled rows of the target and of each source; 0 for a model that does not say."""
        problem = self.problem
        pairs = zip(problem.tasks.sources, self.streams, strict=True)
        tables = [len(source.labels) + more.rows for source, more in pairs]
        return np.array([len(problem.target), *tables, *(source.rows for source in problem.fitted)])

    @cached_property
    def pieces(self) -> list[Pieces]:
        """For each fit, at the target's rows."""
        fitted, rows = self.fitted, self.problem.target.rows
        whole = Pieces.of(self.prior, rows)
        if self.problem.target.times is not None:
            return [*(Pieces.of(fit.prior, rows) for fit in fitted.fits[:-1]), whole]
        for fold, fit in zip(fitted.folds, fitted.fits, strict=False):
            if fit.prior is not self.prior:
                for name, values in vars(Pieces.of(fit.prior, rows[fold.test])).items():
                    getattr(whole, name)[:, fold.test] = values
        return [whole] * len(fitted.fits)

    @cached_property
    def competing(self) -> Analysis | None:
        """Of the competing hazard, on the same folds."""
        problem = self.problem.swapped()
        if problem is None:
            return None
        return analyze(problem, self.seed, validate=False, folds=self.fitted.folds)

    def typical_rows(self, count: int) -> Rows:
        """The target's rows, filled up with the sources', since its own are too well known."""
        rows = self.problem.probe
        if self.prior.main and not self.problem.fitted:
            theirs = self.prior.main.tasks.sample.rows
            rows = Rows.stack([rows, theirs[spaced(len(theirs), max(count - len(rows), 0))]])
        return rows[spaced(len(rows), count)]

    def held_out_scores(self, *, alone: bool) -> Array:
        """Of the held-out rows, those of any competing hazard included."""
        fits = [one.fitted for one in (self, self.competing) if one]
        return np.hstack([one.alone if alone else one.advised for one in fits])

    def model(self, k: int = -1, *, alone: bool = False) -> AveragedModel:
        """Of the k-th fit. The last one also serves the other tasks, if a column names them."""
        problem, prior = self.problem, self.prior
        function, encoder = self.fitted.functions(k)[not alone], problem.encoder
        predictor = Predictor(problem.likelihood, ((1.0, function),))
        if k == -1 and problem.tasks.task is not None:
            tasks, noise = {}, self.fitted.final.advised.noise
            for place, own in zip(
                prior.places, prior.main.task_functions() if prior.main else (), strict=False
            ):
                tasks[problem.names[place]] = replace(own, dispersion=own.dispersion / noise)
            new_task = prior.new_task() if prior.shares.any() else function
            predictor = replace(predictor, tasks=tasks, new_task=new_task)
            names = (problem.tasks.target.name, *tasks)
            encoder = replace(encoder, task=problem.tasks.task, tasks=names)
        model = assemble(replace(problem, encoder=encoder), predictor)
        if self.competing is None:
            return model
        other = replace(self.competing.model(k, alone=alone), _encoder=encoder)
        return replace(
            model, _competing=tuple(map(other._function, [*range(len(encoder.tasks)), -1]))
        )


def assemble(problem: Problem, predictor: Predictor) -> AveragedModel:
    """It keeps only the fitted sources that some term uses."""
    terms = [term for function in predictor.every_function for term in function.terms]
    used = {term.place for term in terms if isinstance(term, External)}
    fitted = tuple(one if k in used else None for k, one in enumerate(problem.fitted))
    classes = problem.tasks.classes
    return AveragedModel(problem.encoder, classes, problem.scaler, predictor, fitted * bool(used))


def analyze(
    problem: Problem,
    seed: Seed,
    *,
    validate: bool = True,
    every_bag: bool = False,
    folds: Sequence[Fold] = (),
) -> Analysis:
    """Without `validate`, no row of the target is held out but by the given `folds`."""
    target, tables = problem.target, problem.tables
    folds = make_folds(target, tables, seed=child(seed, "folds")) if validate else folds
    indexed = bool(folds) and all(fold.allows_all for fold in folds)  # no source row is held out
    streams, warnings = [StreamedRows() for _ in tables], list[Notice]()

    def streamed(main: Sources, places: list[int]) -> Sources:
        summing = dict(zip(places, Summing.each(main), strict=True))
        streams[:], warnings[:] = stream_remainders(problem, summing)
        main = main.with_sums([streams[k].sums for k in places])
        reserve = [one for k in places for one in streams[k].reserve]
        for stream in streams:
            stream.reserve.clear()
        return with_trees(main, child(seed, "trees"), reserve=reserve)

    def learned(tables: Sequence[Sample], *, whole: bool = False) -> Prior:
        def fit(places: list[int]) -> Sources:
            own = [tables[k] for k in places]
            wanted = float(target.responses.var()) if places is main and len(target) >= 5 else 0.0
            find = partial(
                fit_sources,
                own,
                child(seed, "sources"),
                cover=problem.probe,
                wanted=wanted,
                indexed=indexed,
            )
            if whole and problem.tasks.remainders and places is main:
                return streamed(find(), places)  # which frees each posterior for the next
            return with_trees(find(), child(seed, "trees"), every_bag=every_bag)

        main = [k for k, one in enumerate(tables) if one.comparable and len(one)]
        main = main if main and _varies([tables[k] for k in main]) else []
        foreign = [k for k, one in enumerate(tables) if not one.comparable and one.varies]
        jobs = spare_threads.get()
        others = run_jobs(fit, [[k] for k in foreign], "Fitting the sources", jobs=jobs, local=True)
        places = np.array([*main, *range(len(tables), len(problem.names)), *foreign], dtype=int)
        found, needed = fit(main) if main else None, not problem.can_validate
        return Prior.of(target.likelihood, found, others, known, places, problem.probe, needed)

    known = _known(problem)
    prior = learned(tables, whole=True)
    design = prior.at(target.rows)
    priors, designs = [prior] * (len(folds) + 1), [design] * (len(folds) + 1)
    for k, fold in enumerate(folds):
        if fold.allows_all:
            continue
        if target.times is not None:  # nothing may come from the future, not even a length
            priors[k] = learned(fold.sources(tables))
            designs[k] = priors[k].at(target.rows)
            continue
        # A person's row gets the functions that never saw that person, in every fit.
        priors[k] = _without_people(prior, fold, child(seed, "trees"))
        own = priors[k].at(target.rows[fold.test])
        design.features[fold.test], design.functions[:, fold.test] = own.features, own.functions
    fitted = fit_target(target, folds, priors, designs, seed, cover=problem.unlabeled)
    return Analysis(problem, fitted, tuple(streams), tuple(warnings), seed)


def _varies(samples: Sequence[Sample]) -> bool:
    responses = np.concatenate([sample.responses for sample in samples])
    return len(responses) >= 3 and bool(np.ptp(responses, axis=0).any())


def _without_people(prior: Prior, fold: Fold, seed: Seed) -> Prior:
    allowed = [fold.allowed[k] for k in prior.places if k < len(fold.allowed)]
    cut = len(allowed) - len(prior.foreign)
    return prior.given(np.concatenate(allowed[:cut]) if cut else None, allowed[cut:], seed)


def _known(problem: Problem) -> list[Known]:
    tasks, likelihood, found = problem.tasks, problem.likelihood, []
    frames = [task.untouched for task in (tasks.target, tasks.unlabeled) if task]
    for source in problem.fitted:
        scores = source.scores(max(frames, key=len).iloc[:5], likelihood, tasks.classes)
        shape = (scores - scores.mean(axis=1, keepdims=True)).mean(axis=0) * (likelihood.width == 1)
        same = source.dispersion is not None and source.model.kind == likelihood.kind
        rows = 0 if source.is_constant else source.rows or _ASSUMED_ROWS
        found.append(Known(rows, shape, source.dispersion if same else None))
    return found

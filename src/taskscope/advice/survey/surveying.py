"""Every task as the target in turn."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any, Unpack

import numpy as np
import pandas as pd

from taskscope.advice.card.provenance import provenance, task_hashes
from taskscope.advice.diagnostics.labels import beyond_follow_up, positive_note
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.survey.inputs import Family, read_families
from taskscope.advice.survey.modeling import survey_model
from taskscope.advice.survey.pairs import Judged, Site, Together
from taskscope.advice.survey.result import Survey
from taskscope.advice.survey.structure import with_structure
from taskscope.advice.survey.validation import validate
from taskscope.advice.uncertainty import shared_directions
from taskscope.core.arrays import Array, Mask
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import check_settings
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice, listing
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import child, generator
from taskscope.data.names import sort_key
from taskscope.data.tasks.loading import MIN_TARGET_ROWS
from taskscope.data.tasks.request import TaskOptions
from taskscope.engine.likelihoods.metrics import Metric, choose_metric
from taskscope.engine.terms import ScoreFunction

# These compare a source's labels with those of one target, which a survey does not have.
_ONE_SIDED = ("label_codes", "labels_partly_shared", "labels_unrelated", "one_class")
_NOT_OPTIONS = ("data", "seed", "jobs", "scheduler", "options")  # in the provenance
_PAIRS, _OVERALL = ["gains", "low", "high", "chance"], ["gain", "low", "high", "alone", "advised"]


@takes_scheduler
def survey(
    data: Any,
    /,
    *,
    label: str,
    task: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: str | Sequence[str] = (),
    metric: str | None = None,
    confidence: float = 0.95,
    margin: float = 0.01,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
    **options: Unpack[TaskOptions],
) -> Survey:
    """Fit one model for every task, validate it by site, and say who gains from whom.

    All tasks are fitted once, and each is then the target with its own rows removed.

    Parameters
    ----------
    data
        One table with a `task` column, a workbook with a sheet per task, or a dict or list of
        tables. A table is a pandas, polars or Arrow frame, or the path of a file.
    label
        The column to predict.
    task
        The column that names the tasks.
    group, time, ignore, metric, confidence, margin, seed, jobs, scheduler, **options
        As for `advise`. With `time`, sources must be fitted anew for each target and fold, which
        is much slower.
    """
    given = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
    check_settings(confidence=confidence, margin=margin, seed=seed, jobs=jobs)
    roles = {"label": label, "task": task, "group": group, "time": time, "ignore": ignore}
    families = list(read_families(data, options=options, **roles))
    first = families[0].tasks
    sizes = {found.name: len(found.labels) for found in first.every}
    names = sorted(sizes, key=lambda name: (sort_key(name), name))
    matrices = _Matrices(names)
    with one_blas_thread(jobs):
        (together, sites, directions, scoring), *_ = [
            matrices.add(family, metric, confidence, margin, seed, jobs) for family in families
        ]
        if matrices.obstacles and np.isnan(matrices.gains).all():
            raise InputError(next(iter(matrices.obstacles.values())))
        model = survey_model(together, sites, directions, scoring)
        model.provenance = provenance(seed, given | options) | {"inputs": task_hashes(first)}
        left_out = dict(zip(model._encoder.tasks, (site.left_out for site in sites), strict=True))
        left_out = {name: left_out[name] for name in names if name in left_out}
        validation = validate(left_out, confidence, generator(child(seed, "validation")))
    tasks = pd.DataFrame(matrices.overall, pd.Index(names, name="task"), _OVERALL)
    tasks = tasks.assign(rows=sizes, error=matrices.errors)

    def frame(values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, pd.Index(names, name="target"), pd.Index(names, name="source"))

    pairs = dict(zip(_PAIRS, map(frame, np.moveaxis(matrices.gains, 2, 0)), strict=True))
    read = first.warnings, first.notes
    warnings, notes = ([one for one in told if one.code not in _ONE_SIDED] for told in read)
    result = Survey(
        confidence=confidence,
        margin=margin,
        model=model,
        validation=validation,
        label=first.label,
        metric=" and ".join(dict.fromkeys(matrices.metrics)),
        **pairs,
        reversed=frame(matrices.reversed),
        tasks=tasks[["rows", "error", *_OVERALL[3:], *_OVERALL[:3]]],
        distances=frame(matrices.distances()),
        warnings=(*matrices.warnings(families), *warnings, *beyond_follow_up(first)),
        notes=(*notes, *positive_note(first)),
        _cohort=Cohort.of(together.problem, (), np.isin(together.names, model._encoder.tasks)),
    )
    return with_structure(result)


class _Matrices:
    """The matrices of a survey, filled in one family of targets at a time."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.places = {name: place for place, name in enumerate(names)}
        self.gains = np.full((len(names), len(names), 4), np.nan)
        self.reversed: Mask = np.zeros((len(names), len(names)), bool)
        self.likeness = np.full((len(names), len(names)), np.nan)
        self.overall, self.errors = np.full((len(names), 5), np.nan), np.full(len(names), np.nan)
        self.metrics: list[str] = []
        self.leaks: dict[str, Notice] = {}
        self.overlaps: dict[str, tuple[str, ...]] = {}
        self.obstacles: dict[str, str] = {}

    def add(
        self,
        family: Family,
        metric: str | None,
        confidence: float,
        margin: float,
        seed: int,
        jobs: int | None,
    ) -> tuple[Together, list[Site], tuple[ScoreFunction, float], Metric]:
        """Fill in the family's targets, and give what its model is made of."""
        together = Together(family.tasks, seed=seed)
        scoring = choose_metric(metric, together.likelihood)
        columns = [self.places[name] for name in together.names]
        targets, likeness = set(family.targets), together.likeness()
        directions = shared_directions(together.main, generator(child(seed, "directions")))

        def visit(k: int) -> tuple[Site, Judged | None]:
            judging = (scoring, confidence, margin) if together.names[k] in targets else None
            return together.visit(k, directions[0], judging)

        visits = run_jobs(visit, together.members, "Fitting each task", jobs=jobs)
        for k, (site, found) in zip(together.members, visits, strict=True):
            if found is None:
                continue
            row, name, rows = columns[k], together.names[k], site.held_out
            self.overall[row] = found.overall
            if not (rows.classes or rows.events is not None or found.obstacle):
                squares = (rows.labels - rows.predictions) ** 2
                self.errors[row] = np.sqrt(np.average(squares, weights=rows.weights))
            self.gains[row, columns], self.reversed[row, columns] = found.gains, found.reversed
            self.likeness[row, columns] = likeness[k]
            if found.overlapping:
                self.overlaps[name] = found.overlapping
            if found.obstacle:
                self.obstacles[name] = found.obstacle
        self.metrics.append(scoring.name)
        self.leaks |= {notice.message: notice for notice in together.warnings()}
        return together, [site for site, _ in visits], directions, scoring

    def distances(self) -> Array:
        """Symmetric, though tasks of different families see each other in their own codings."""
        either = np.nan_to_num(np.where(np.isnan(self.likeness), self.likeness.T, self.likeness))
        distances = (1 - (either + either.T) / 2).clip(0, 2)
        np.fill_diagonal(distances, 0)
        return np.asarray(distances)

    def warnings(self, families: Sequence[Family]) -> list[Notice]:
        """Of leaks, differing sets of labels, tasks that are only sources, overlap and reversal."""
        found = list(self.leaks.values())
        if len(families) > 1:
            sets = "; ".join(listing(family.targets) for family in families)
            message = (
                f"The tasks have {len(families)} different sets of labels: {sets}. A source with "
                "none of a target's labels only teaches about the features. If the labels mean "
                "the same, spell them alike."
            )
            found.append(Notice("label_sets", None, message))
        targets = {name for family in families for name in family.targets}
        needs = f"A target needs {MIN_TARGET_ROWS} labeled rows, and more than one label."
        for name in self.names:
            if why := self.obstacles.get(name, "" if name in targets else needs):
                found.append(Notice("not_a_target", name, f"{name} is only a source. {why}"))
        for name, sources in self.overlaps.items():
            message = f"{name} shares rows with {listing(sources)}. They earn no credit for those."
            found.append(Notice("overlap", name, message))
        # Against one reversed task all others are reversed too, and a small one may be by chance.
        chances = self.gains[..., 3]
        agreeing = ((self.likeness > 0.5) & np.isfinite(chances) & ~self.reversed).sum(axis=0)
        odd = (self.reversed.sum(axis=0) > agreeing) & (self.reversed & (chances > 0.9)).any(axis=0)
        for name in compress(self.names, odd):
            message = f"The labels of {name} run the other way than other tasks'. Check its coding."
            found.append(Notice("reversed", name, message))
        return found

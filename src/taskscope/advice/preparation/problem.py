"""From aligned tasks to the samples that the engine computes on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from taskscope.advice.preparation.leakage import contained, screen
from taskscope.advice.preparation.outliers import without_outliers
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.encoding.ranges import amounts
from taskscope.data.fingerprints import copies
from taskscope.data.names import distinct_names
from taskscope.data.tasks import Task, TaskSet
from taskscope.data.tasks.request import MIN_TARGET_ROWS
from taskscope.engine.dependence import with_correlation, with_heterogeneity
from taskscope.engine.likelihoods import Likelihood, choose_likelihood, own_likelihood
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample, spaced
from taskscope.model.external import FittedSource, external_values
from taskscope.model.scaling import Scaler, without_rare_ngrams

_PROBE_ROWS = 500


@dataclass(frozen=True, eq=False)
class Problem:
    """The sources are the `tables`, and then those that came `fitted`."""

    tasks: TaskSet
    encoder: Encoder
    scaler: Scaler
    encoded: tuple[Encoded, ...]  # all labeled rows of the target, then of each table
    used: tuple[Mask, ...]  # which of those rows the samples hold
    target: Sample
    tables: tuple[Sample, ...]
    warnings: tuple[Notice, ...]
    fitted: tuple[FittedSource, ...] = ()
    unlabeled: Rows | None = None  # of the target

    @property
    def names(self) -> list[str]:
        """Of the sources."""
        return distinct_names([one.name for one in self.tasks.every + self.fitted])[1:]

    @property
    def poolable(self) -> Mask:
        """The sources whose rows have the target's sort of label."""
        return np.array([one.comparable for one in self.tables] + [False] * len(self.fitted), bool)

    @property
    def likelihood(self) -> Likelihood:
        return self.target.likelihood

    @cached_property
    def probe(self) -> Rows:
        """Some of the target's rows, labeled or not."""
        parts = [self.target.rows, *([self.unlabeled] if self.unlabeled else [])]
        return Rows.stack([rows[spaced(len(rows), _PROBE_ROWS)] for rows in parts])

    def amounts(self) -> list[Array]:
        """Of the used rows of the target, and of each table; none of labels of another sort."""
        pairs = zip(self.tasks.every, self.used, strict=True)
        usual = getattr(self.likelihood, "unit", None)
        return [amounts(task, usual)[used & task.comparable] for task, used in pairs]

    def swapped(self) -> Problem | None:
        """That of the competing hazard, if the tables have enough such events to fit one."""
        tasks, likelihood = self.tasks, self.likelihood
        if not isinstance(likelihood, Survival) or likelihood.competing is None:
            return None
        if sum(np.count_nonzero(np.asarray(t.competing)) for t in tasks.labeled) < MIN_TARGET_ROWS:
            return None
        other, samples = likelihood.swapped(), [self.target, *self.tables]
        for k, task in enumerate(tasks.every):
            if task.comparable:
                labels = other.labels(replace(task, events=task.competing, competing=None))
                samples[k] = replace(samples[k], labels=labels[self.used[k]], likelihood=other)
        tasks = replace(tasks, remainders=())
        return replace(self, tasks=tasks, target=samples[0], tables=tuple(samples[1:]), fitted=())

    @property
    def can_validate(self) -> bool:
        """Whether the target has enough labels to hold some out."""
        own = self.tasks.target
        learnable = self.target.varies and (own.events is None or bool(own.events.any()))
        return len(own.labels) >= MIN_TARGET_ROWS and (learnable or not self.names)


def row_weights(task: Task, mean: float | None = None) -> Array:
    """The user's weights, in units of their `mean`, which by default is their own."""
    if task.weights is None or not len(task.labels):
        return np.ones(len(task.labels))
    return np.asarray(task.weights / (mean or task.weights.mean()))


def prepare(
    tasks: TaskSet,
    fitted: Sequence[FittedSource] = (),
    likelihood: Likelihood | None = None,
    *,
    whole: bool = False,
) -> Problem:
    """Encode and scale the tasks, leaving out the values and rows that must not be used. A source
    stays `whole`, though it holds another, if it needs a model of its own."""
    tasks, outlying, notices = without_outliers(tasks)
    every, settled = tasks.every, likelihood is not None
    encoder, likelihood = Encoder.fit(tasks), likelihood or _likelihood(tasks, fitted)
    encoder = replace(encoder, time=tasks.time, dated=tasks.dated)
    pairs = zip(encoder.encode_tasks(tasks), every, strict=True)
    encoded = [replace(rows, times=task.times) for rows, task in pairs]
    screening = screen(tasks, encoded, encoder.columns)
    likelihoods = [likelihood if t.comparable else own_likelihood(t, tasks) for t in every]
    labels = [own.labels(task) for task, own in zip(every, likelihoods, strict=True)]
    # A row that is given twice tells no more than once. The target's copies are still predicted.
    again = [
        np.zeros(len(rows.dense), bool) if tasks.counted else copies(task, rows, encoder.columns)
        for task, rows in zip(every, encoded, strict=True)
    ]
    for k, rows, notice in contained(every[1:], encoded[1:]) if every[2:] and not whole else ():
        again[1 + k], notices = again[1 + k] | rows, [*notices, notice]
    used = [
        screening.kept[k] & likelihoods[k].usable(labels[k]) & ~outlying[k] & ~(again[k] & (k > 0))
        for k in range(len(every))
    ]
    parts = [
        rows if m.all() else rows.take(np.flatnonzero(m))
        for rows, m in zip(encoded, used, strict=True)
    ]
    waiting = None
    if tasks.unlabeled:
        waiting = replace(encoder.encode(tasks.unlabeled.features), times=tasks.unlabeled.times)
    scaler = _fit_scaler(parts, waiting, encoder)
    parts[1:] = without_rare_ngrams(parts[1:])
    target, *tables = (
        Sample(
            scaler.transform(parts[k]),
            labels[k][mask],
            likelihoods[k],
            (row_weights(task) * ~again[k])[mask],
            task.comparable,
            None if groups is None else groups[mask],
            None if task.times is None else task.times[mask],
        )
        for k, (task, mask, groups) in enumerate(zip(every, used, screening.groups, strict=True))
    )
    if not settled:
        target, *tables = with_heterogeneity([target, *tables])
    target, *tables = with_correlation([target, *tables])
    unlabeled = scaler.transform(waiting) if waiting else None

    def evaluated(rows: Rows, frame: pd.DataFrame) -> Rows:
        return replace(rows, external=external_values(fitted, frame, likelihood, tasks.classes))

    if fitted:
        target = replace(target, rows=evaluated(target.rows, tasks.target.untouched[used[0]]))
        if tasks.unlabeled and unlabeled is not None:
            unlabeled = evaluated(unlabeled, tasks.unlabeled.untouched)
    return Problem(
        tasks=tasks,
        encoder=encoder,
        scaler=scaler,
        encoded=tuple(encoded),
        used=tuple(np.asarray(mask) for mask in used),
        target=target,
        tables=tuple(tables),
        warnings=(*notices, *screening.warnings),
        fitted=tuple(fitted),
        unlabeled=unlabeled,
    )


def _likelihood(tasks: TaskSet, fitted: Sequence[FittedSource]) -> Likelihood:
    """A few labels cannot set its units and intervals, so a summary of the same kind does."""
    ours = [one.model._predictor.likelihood for one in fitted if hasattr(one.model, "_predictor")]
    known: list[Likelihood] = [one for one in ours if one.kind == tasks.target.kind]
    if known and not tasks.classes and sum(len(t.labels) for t in tasks.labeled) < MIN_TARGET_ROWS:
        return known[0]
    if curves := [one for one in known if isinstance(one, Survival)]:
        return Survival.of(tasks, max(curves, key=lambda one: one.starts[-1]))
    return choose_likelihood(tasks)


def _fit_scaler(parts: Sequence[Encoded], unlabeled: Encoded | None, encoder: Encoder) -> Scaler:
    """The largest table stands in for a target of a few labeled rows, or its unlabeled rows do."""
    filled = [part for part in parts if len(part.dense)]
    if len(parts[0].dense) >= MIN_TARGET_ROWS:
        return Scaler.fit(filled, encoder)
    filled += [unlabeled] if unlabeled else []
    first = max(filled, key=lambda part: len(part.dense))
    return Scaler.fit([first, *filled], encoder, shared=True)

"""From aligned tasks to the samples that the engine computes on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from taskscope.advisor.learners.glm import null_dispersion, working_residuals
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.likelihoods import Likelihood, choose_likelihood, own_likelihood
from taskscope.advisor.preparation.external import FittedSource, external_values
from taskscope.advisor.preparation.leakage import screen
from taskscope.advisor.preparation.outliers import without_outliers
from taskscope.advisor.preparation.remainders import StreamedRows, stream_remainders
from taskscope.advisor.preparation.sample import Known, Sample, row_weights
from taskscope.advisor.preparation.scaling import Scaler, without_rare_ngrams
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.names import distinct_names, match_names
from taskscope.data.tasks import TaskSet
from taskscope.data.tasks.request import MIN_TARGET_ROWS

_PROBE_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Problem:
    tasks: TaskSet
    encoder: Encoder
    scaler: Scaler
    encoded: tuple[Encoded, ...]  # all labeled rows of the target, then of each source table
    used: tuple[Mask, ...]  # which of those rows the samples hold
    target: Sample
    sources: tuple[Sample, ...]  # the tables, and then those that came `fitted`
    streams: tuple[StreamedRows, ...]  # of each table's rows beyond those of its task
    warnings: tuple[Notice, ...]
    fitted: tuple[FittedSource, ...] = ()
    unlabeled: Rows | None = None  # of the target

    @property
    def names(self) -> list[str]:
        names = [task.name for task in (self.tasks.target, *self.tasks.sources)]
        return distinct_names([*names, *(source.name for source in self.fitted)])[1:]

    @property
    def sizes(self) -> Array:
        """The labeled rows of the target and of each source; 0 for a model that does not say."""
        pairs = zip(self.tasks.sources, self.streams, strict=True)
        tables = [len(source.labels) + more.rows for source, more in pairs]
        return np.array([len(self.target), *tables, *(source.facts.rows for source in self.fitted)])

    @property
    def likelihood(self) -> Likelihood:
        return self.target.likelihood

    @property
    def can_validate(self) -> bool:
        """Whether the target has enough labels to hold some out."""
        own = self.tasks.target
        learnable = self.target.varies and (own.events is None or bool(own.events.any()))
        return len(own.labels) >= MIN_TARGET_ROWS and (learnable or not self.sources)


def prepare(
    tasks: TaskSet,
    jobs: int | None = None,
    fitted: Sequence[FittedSource] = (),
    likelihood: Likelihood | None = None,
) -> Problem:
    """Encode and scale the tasks, leaving out the values and rows that must not be used."""
    tasks, outlying, outliers = without_outliers(tasks)
    every = (tasks.target, *tasks.sources)
    encoder, likelihood = Encoder.fit(tasks), likelihood or _likelihood(tasks, fitted)
    encoded = encoder.encode_tasks(tasks)
    screening = screen(tasks, encoded, encoder.columns)
    likelihoods = [likelihood if t.comparable else own_likelihood(t, tasks) for t in every]
    labels = [own.labels(task) for task, own in zip(every, likelihoods, strict=True)]
    used = [
        kept & own.usable(values) & ~far
        for kept, own, values, far in zip(
            screening.kept, likelihoods, labels, outlying, strict=True
        )
    ]
    parts = [
        rows if m.all() else rows.take(np.flatnonzero(m))
        for rows, m in zip(encoded, used, strict=True)
    ]
    waiting = encoder.encode(tasks.unlabeled.features) if tasks.unlabeled else None
    scaler = _fit_scaler(parts, waiting, encoder)
    parts[1:] = without_rare_ngrams(parts[1:])
    streams, noticed = stream_remainders(tasks, encoder, scaler, likelihood, encoded[0], jobs)
    samples = []
    for k, (task, mask, groups) in enumerate(zip(every, used, screening.groups, strict=True)):
        sample = Sample(
            scaler.transform_source(parts[k]) if k else scaler.transform(parts[k]).for_fitting(),
            labels[k][mask],
            likelihoods[k],
            row_weights(task)[mask],
            task.comparable,
            None if groups is None else groups[mask],
            None if task.times is None else task.times[mask],
        )
        if k and (stream := streams[k - 1]).reserve:
            sample = replace(sample, beyond=stream.statistics, reserve=Sample.stack(stream.reserve))
            stream.reserve.clear()
        samples.append(sample)
    problem = Problem(
        tasks=tasks,
        encoder=encoder,
        scaler=scaler,
        encoded=tuple(encoded),
        used=tuple(np.asarray(mask) for mask in used),
        target=samples[0],
        sources=tuple(samples[1:]),
        streams=tuple(streams),
        warnings=(*outliers, *screening.warnings, *noticed),
        unlabeled=scaler.transform(waiting) if waiting else None,
    )
    return _with_fitted(problem, tuple(fitted)) if fitted else problem


def _likelihood(tasks: TaskSet, fitted: Sequence[FittedSource]) -> Likelihood:
    """A few labels cannot set its units and intervals, so a summary of the same kind does."""
    if sum(len(task.labels) for task in tasks.labeled) < MIN_TARGET_ROWS and not tasks.classes:
        for source in fitted:
            if hasattr(source.model, "_predictor") and source.model.kind == tasks.target.kind:
                own: Likelihood = source.model._predictor.likelihood
                return own
    return choose_likelihood(tasks)


def _fit_scaler(parts: Sequence[Encoded], unlabeled: Encoded | None, encoder: Encoder) -> Scaler:
    """The largest table stands in for a target of a few labeled rows, or its unlabeled rows do."""
    filled = [part for part in parts if len(part.dense)]
    if len(parts[0].dense) >= MIN_TARGET_ROWS:
        return Scaler.fit(filled, encoder.columns)
    filled += [unlabeled] if unlabeled else []
    first = max(filled, key=lambda part: len(part.dense))
    return Scaler.fit([first, *filled], encoder.columns, shared=True)


def _with_fitted(problem: Problem, fitted: tuple[FittedSource, ...]) -> Problem:
    """Evaluate the models on the target's rows, and add a sample of no rows for each."""
    tasks, likelihood, target = problem.tasks, problem.likelihood, problem.target

    def evaluated(rows: Rows, frame: pd.DataFrame) -> Rows:
        return replace(rows, external=external_values(fitted, frame, likelihood, tasks.classes))

    frames = [tasks.target.untouched[problem.used[0]]]
    target = replace(target, rows=evaluated(target.rows, frames[0]))
    probe, unlabeled = target.rows, problem.unlabeled
    if tasks.unlabeled and unlabeled is not None:
        frames.append(tasks.unlabeled.untouched)
        unlabeled = evaluated(unlabeled, frames[1])
        probe = Rows.stack([probe, unlabeled])
    probe, some = probe[:: len(probe) // _PROBE_ROWS + 1], max(frames, key=len).iloc[:5]
    empty = replace(target[np.zeros(0, dtype=int)], groups=None, times=None)
    samples = []
    for place, source in enumerate(fitted):
        scores = source.scores(some, likelihood, tasks.classes)
        shape = (scores - scores.mean(axis=1, keepdims=True)).mean(axis=0) * (likelihood.width == 1)
        noise = _noise(source, target, place, shape)
        known = Known(place, source.facts, probe, shape, *noise, _importance(source, problem))
        samples.append(replace(empty, comparable=source.is_comparable(likelihood), known=known))
    sources = (*problem.sources, *samples)
    return replace(problem, target=target, sources=sources, fitted=fitted, unlabeled=unlabeled)


def _noise(source: FittedSource, target: Sample, place: int, shape: Array) -> tuple[float, float]:
    """The spread of a working residual, and the dispersion: as stated, or as the target shows."""
    likelihood, facts = target.likelihood, source.facts
    if facts.noise is not None and source.model.kind == likelihood.kind:
        return facts.noise, facts.dispersion
    if not target.varies or target.rows.external is None:
        return 1.0, 1.0
    dispersion = null_dispersion(likelihood, target.labels, target.weights)
    curvature = working_residuals(
        likelihood, target.labels, target.rows.external[:, place] + shape
    )[1]
    return float(np.sqrt(dispersion / max(curvature.mean(), 0.02))), dispersion


def _importance(source: FittedSource, problem: Problem) -> Array:
    """Its columns' importance, spread over the target's encoded columns of the same names."""
    names, stated = pd.Series([c.name for c in problem.encoder.columns]), source.facts.importance
    own = {
        name: stated[theirs]
        for name, theirs in match_names(list(names.unique()), list(stated)).items()
    }
    shares = np.full(problem.target.rows.columns, 1e-6)
    shares[: len(names)] += (
        names.map(own).astype(float).fillna(0) / names.map(names.value_counts())
    ).to_numpy()
    return np.asarray(shares / (shares.sum() or 1))

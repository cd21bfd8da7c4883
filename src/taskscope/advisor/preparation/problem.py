"""From aligned tasks to the samples that the engine computes on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.advisor.likelihoods import Likelihood, choose_likelihood, own_likelihood
from taskscope.advisor.preparation.leakage import screen
from taskscope.advisor.preparation.outliers import without_outliers
from taskscope.advisor.preparation.remainders import StreamedRows, stream_remainders
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.preparation.scaling import Scaler, without_rare_ngrams
from taskscope.core.arrays import Mask
from taskscope.core.errors import Notice
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.tasks import TaskSet


@dataclass(frozen=True, eq=False)
class Problem:
    tasks: TaskSet
    encoder: Encoder
    scaler: Scaler
    encoded: tuple[Encoded, ...]  # all rows of the target, then of each source
    used: tuple[Mask, ...]  # which of those rows the samples hold
    target: Sample
    sources: tuple[Sample, ...]
    streams: tuple[StreamedRows, ...]  # of each source's rows beyond those of its task
    warnings: tuple[Notice, ...]

    @property
    def names(self) -> list[str]:
        return [source.name for source in self.tasks.sources]

    @property
    def likelihood(self) -> Likelihood:
        return self.target.likelihood


def prepare(tasks: TaskSet, jobs: int | None = None) -> Problem:
    """Encode and scale the tasks, leaving out the values and rows that must not be used."""
    tasks, outlying, outliers = without_outliers(tasks)
    every = (tasks.target, *tasks.sources)
    encoder, likelihood = Encoder.fit(tasks), choose_likelihood(tasks)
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
    scaler = Scaler.fit([part for part in parts if len(part.dense)], encoder.columns)
    parts[1:] = without_rare_ngrams(parts[1:])
    streams, noticed = stream_remainders(tasks, encoder, scaler, likelihood, encoded[0], jobs)
    samples = []
    for k, (task, mask, groups) in enumerate(zip(every, used, screening.groups, strict=True)):
        sample = Sample(
            scaler.transform(parts[k]),
            labels[k][mask],
            likelihoods[k],
            np.ones(int(mask.sum())),
            task.comparable,
            None if groups is None else groups[mask],
            None if task.times is None else task.times[mask],
        )
        if k and (stream := streams[k - 1]).reserve:
            sample = replace(sample, beyond=stream.statistics, reserve=Sample.stack(stream.reserve))
            stream.reserve.clear()
        samples.append(sample)
    return Problem(
        tasks=tasks,
        encoder=encoder,
        scaler=scaler,
        encoded=tuple(encoded),
        used=tuple(np.asarray(mask) for mask in used),
        target=samples[0],
        sources=tuple(samples[1:]),
        streams=tuple(streams),
        warnings=(*outliers, *screening.warnings, *noticed),
    )

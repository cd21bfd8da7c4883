"""Summarize each task once, and validate those summaries on every target."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from taskscope.advisor.averaging.design import make_design
from taskscope.advisor.averaging.prior import LearnedPrior
from taskscope.advisor.decision.engine import source_models
from taskscope.advisor.diagnostics.labels import find_reversed
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.likelihoods import choose_likelihood, own_likelihood
from taskscope.advisor.likelihoods.metrics import Metric
from taskscope.advisor.preparation.leakage import fingerprints, label_leaks, screen
from taskscope.advisor.preparation.outliers import without_outliers
from taskscope.advisor.preparation.sample import Sample, row_weights
from taskscope.advisor.preparation.scaling import Scaler
from taskscope.advisor.sources.summaries import summarize
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.advisor.survey.structure import likeness
from taskscope.advisor.validation.cross_validation import validate
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import child
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.tasks import TaskSet

_PROBE_ROWS = 2000

_FOLDS = 5  # half as many as `advise` takes, since every task is a target


@dataclass(frozen=True, eq=False)
class TargetGains:
    """One target's view of all tasks."""

    gains: Array  # (tasks, 4): gain, low, high and chance; NaN for the target itself
    reversed: Mask
    overlapping: tuple[str, ...] = ()
    obstacle: str = ""  # why there are no gains


class Summaries:
    """All tasks in one feature space, each with its summary. Places count from `tasks.target`."""

    def __init__(self, tasks: TaskSet, *, seed: int, jobs: int | None) -> None:
        tasks, outlying, self.outliers = without_outliers(tasks)
        self.tasks, self.seed, self.likelihood = tasks, seed, choose_likelihood(tasks)
        self.every = (tasks.target, *tasks.sources)
        self.names = [task.name for task in self.every]
        encoder = Encoder.fit(tasks)
        self.columns, self.encoded = encoder.columns, encoder.encode_tasks(tasks)
        self.each = max(1, _PROBE_ROWS // len(self.every))
        # The scaler centers on its first task, which here is a few rows of them all.
        typical = np.concatenate([e.dense[self._spaced(len(e.dense))] for e in self.encoded])
        first = Encoded(typical, self.encoded[0].sparse)
        scaler = Scaler.fit([first, *self.encoded], self.columns, shared=True)
        self.samples, self.usable = list[Sample](), list[Mask]()
        for task, rows, far in zip(self.every, self.encoded, outlying, strict=True):
            own = self.likelihood if task.comparable else own_likelihood(task, tasks)
            labels = own.labels(task)
            self.samples.append(
                Sample(scaler.transform(rows), labels, own, row_weights(task), task.comparable)
            )
            self.usable.append(own.usable(labels) & ~far)
        self.sources = [
            self._source(k, task.groups, used)
            for k, (task, used) in enumerate(zip(self.every, self.usable, strict=True))
        ]
        self.summaries = run_jobs(
            lambda source: summarize(source, child(seed, "experts")),
            self.sources,
            "Summarizing tasks",
            jobs=jobs,
        )
        self.may_overlap = _share_rows(self.encoded) | (tasks.target.times is not None)

    def _spaced(self, rows: int) -> Array:
        return np.linspace(0, rows - 1, min(rows, self.each)).astype(int)

    def _source(self, k: int, groups: Array | None, kept: Mask) -> Sample:
        sample = replace(self.samples[k], groups=groups, times=self.every[k].times)
        return sample if kept.all() else sample[kept]

    def likeness(self) -> Array:
        """How alike the experts' predictions are, on a few rows of every task."""
        probe = Rows.stack([sample.rows[self._spaced(len(sample))] for sample in self.samples])
        predictions = [
            s.likelihood.mean(s.expert.predict(probe) + s.variation.intercepts) if s else None
            for s in self.summaries
        ]
        return likeness(predictions, [task.comparable for task in self.every])

    def warnings(self) -> list[Notice]:
        return [*label_leaks(self.tasks.target, self.encoded[0], self.columns), *self.outliers]

    def gains(self, place: int, metric: Metric, confidence: float, margin: float) -> TargetGains:
        """The gain of each other task for one target, by the validation that `advise` uses."""
        # In the order of their names, so that the order of the input changes nothing.
        others = [k for k in np.argsort(self.names).tolist() if k != place]
        suspects = [k for k in others if self.may_overlap[place, k]]
        screening = screen(
            replace(
                self.tasks, target=self.every[place], sources=tuple(self.every[k] for k in suspects)
            ),
            [self.encoded[k] for k in (place, *suspects)],
            self.columns,
        )
        target = self._source(place, screening.groups[0], self.usable[place])
        sources, summaries = list(self.sources), list(self.summaries)
        for k, kept, groups in zip(suspects, screening.kept[1:], screening.groups[1:], strict=True):
            sources[k] = self._source(k, groups, kept & self.usable[k])
            if len(sources[k]) < len(self.sources[k]):
                summaries[k] = summarize(sources[k], child(self.seed, "experts"))
        sources, summaries = [sources[k] for k in others], [summaries[k] for k in others]

        gains, turned = np.full((len(self.every), 4), np.nan), np.zeros(len(self.every), bool)
        known = SourceSummaries(tuple(summaries), tuple(source.comparable for source in sources))
        design = make_design(known, LearnedPrior(), target, sources, self.seed)
        try:
            validation = validate(target, sources, seed=self.seed, design=design, fold_count=_FOLDS)
        except InputError as error:  # too few groups, or no later rows, to hold out
            return TargetGains(gains, turned, obstacle=str(error))
        estimator, models = source_models(validation, metric, confidence, self.seed)
        found = estimator.refitted(estimator.gains(models[1:-1], models[:1]))
        gains[others] = np.c_[found, estimator.chances(models[1:-1], models[:1], margin)]
        turned[others] = find_reversed(validation.final)
        shared = [str(notice.source) for notice in screening.warnings if notice.code == "overlap"]
        return TargetGains(gains, turned, tuple(shared))


def _share_rows(encoded: list[Encoded]) -> Mask:
    """Which pairs of tasks have a row that is alike in the columns that every task has."""
    present = np.all([~np.isnan(rows.dense).all(axis=0) for rows in encoded], axis=0)
    prints = [np.unique(fingerprints(rows, present)) for rows in encoded]
    owners = np.repeat(np.arange(len(prints)), [len(found) for found in prints])
    codes = np.unique(np.concatenate(prints), return_inverse=True)[1]
    holds = scipy.sparse.csr_array((np.ones(len(codes)), (owners, codes)))
    return np.asarray((holds @ holds.T).toarray() > 0)

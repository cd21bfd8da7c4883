"""The target's unlabeled rows, encoded with its labeled rows and its sources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.advisor.averaging.design import make_design
from taskscope.advisor.averaging.prior import LearnedPrior
from taskscope.advisor.labeling.belief import Belief, fitted_mixture, make_belief, prior_mixture
from taskscope.advisor.preparation.external import FittedSource
from taskscope.advisor.preparation.outliers import without_outliers
from taskscope.advisor.preparation.problem import prepare
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.core.seeds import Seed
from taskscope.data.tasks import Task, TaskSet


@dataclass(frozen=True, eq=False)
class Pool:
    labeled: Sample
    waiting: Sample  # its labels are placeholders, which hold the exposures
    sources: tuple[Sample, ...]
    can_fit: bool  # whether the labels are enough to weigh the candidates
    warnings: tuple[Notice, ...] = ()

    def belief(
        self, summaries: SourceSummaries, learned: LearnedPrior, seed: Seed, measured: int = 0
    ) -> Belief:
        """About the waiting rows, but for the first `measured`, which have labels of no use yet."""
        labeled = len(self.labeled)
        both = Sample.stack([self.labeled, self.waiting])
        if self.labeled.groups is not None:
            both = replace(both, groups=np.r_[self.labeled.groups, np.full(len(self.waiting), -1)])
        design = make_design(summaries, learned, both, self.sources, seed)
        mixture = (
            fitted_mixture(design, labeled)
            if self.can_fit
            else prior_mixture(design, learned, labeled)
        )
        return make_belief(design, mixture, labeled + measured, self._uncensored())

    def _uncensored(self) -> float:
        samples = [one for one in (self.labeled, *self.sources) if one.comparable and len(one)]
        known = [one.likelihood.known(one.labels) for one in samples]
        return float(np.mean([1.0 if k is None else (k > 0).mean() for k in known] or 1.0))


def make_pool(
    tasks: TaskSet, waiting: Task, fitted: Sequence[FittedSource], jobs: int | None
) -> Pool:
    """The `waiting` rows pass through preparation as a further source. Their categories, words
    and spreads then count although no labeled row shows them, and a typing error among them is not
    taken for a row that has much to teach."""
    count = len(waiting.positions)
    waiting = replace(
        waiting,
        labels=np.ones(count, dtype=tasks.target.labels.dtype),
        events=np.ones(count, dtype=bool),
        weights=_filled(waiting.weights),
        exposure=_filled(waiting.exposure),
    )
    extra = replace(waiting, kind="regression", comparable=False, labels=np.zeros(count))
    tasks, _, outliers = without_outliers(replace(tasks, sources=(*tasks.sources, extra)))
    extra, place = tasks.sources[-1], len(tasks.sources) - 1
    problem = prepare(replace(tasks, unlabeled=extra), jobs, fitted)
    assert problem.unlabeled is not None
    likelihood = problem.likelihood
    weights = np.ones(count) if waiting.weights is None else waiting.weights
    return Pool(
        problem.target,
        Sample(problem.unlabeled, likelihood.labels(waiting), likelihood, weights / weights.mean()),
        problem.sources[:place] + problem.sources[place + 1 :],
        problem.can_validate,
        tuple(outliers),
    )


def _filled(values: Array | None) -> Array | None:
    """With the mean in place of a weight or an exposure that is missing or 0."""
    if values is None or not (given := values > 0).any():
        return None
    return np.where(given, values, values[given].mean())

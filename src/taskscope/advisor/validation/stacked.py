"""Held-out predictions of what a user gets by stacking all tables and fitting one model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.fitting import ExpertFit, fit_expert
from taskscope.advisor.validation.folds import Fold
from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, generator

_MOST_ROWS = 2000  # of all sources; a row that is drawn stands for those that are not


def stacked_predictions(
    target: Sample, sources: Sequence[Sample], folds: Sequence[Fold], seed: Seed
) -> Array:
    """(held-out rows, outputs), from the same learners as an expert's, with no term for the task.

    An expert predicts each of its rows without that row. Where rows are independent, one fit
    therefore serves all folds.
    """
    likelihood = target.likelihood
    if target.groups is None and target.times is None and len(target) <= _MOST_ROWS:
        scores = fit_stacked(target, sources, seed).scores[
            np.concatenate([fold.test for fold in folds])
        ]
    else:
        fits = [fit_stacked(target[fold.train], fold.sources(sources), seed) for fold in folds]
        parts = zip(fits, folds, strict=True)
        scores = np.concatenate(
            [f.expert.predict(target.rows[g.test]) + f.intercepts for f, g in parts]
        )
    return likelihood.bound(likelihood.mean(scores))


def fit_stacked(target: Sample, sources: Sequence[Sample], seed: Seed) -> ExpertFit:
    """One expert with common intercepts, fitted to the target and all comparable sources. Large
    tasks are sampled, and weighted so that each keeps its share of all rows."""
    sources = [source for source in sources if source.comparable and len(source)]
    share = min(_MOST_ROWS / max(sum(source.all_rows for source in sources), 1), 1)
    parts = []
    for task, most in [(target, _MOST_ROWS), *((s, int(share * s.all_rows) + 1) for s in sources)]:
        if len(drawn := task.spaced(most)):
            parts.append(replace(drawn, weights=drawn.weights * task.all_rows / len(drawn)))
    stacked = Sample.stack(parts)
    stacked = replace(stacked, weights=stacked.weights / stacked.weights.mean())
    return fit_expert([stacked], np.ones(1), generator(seed))

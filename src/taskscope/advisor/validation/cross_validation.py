"""Fit every model on each fold and on all rows. Whatever is chosen is chosen inside the folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.advisor.averaging.design import ModelAverages, TargetDesign
from taskscope.advisor.averaging.fitting import learn_design
from taskscope.advisor.averaging.predictor import Predictor
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.validation.folds import Fold, make_folds
from taskscope.core.arrays import Array
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import Seed, child


@dataclass(frozen=True, eq=False)
class FoldFit:
    """Predictions for a fold's held-out rows."""

    fold: Fold
    averages: ModelAverages
    models: Array  # (models, rows, outputs) responses


@dataclass(frozen=True, eq=False)
class Validation:
    """Held-out rows are in the order of the folds, which is that of `tested`.

    The models are those of the target alone, with each source, with each cluster, and with all.
    """

    final: ModelAverages  # fitted to all of the target's rows
    fits: tuple[FoldFit, ...]

    @property
    def design(self) -> TargetDesign:
        return self.final.design

    @cached_property
    def tested(self) -> Array:
        return np.concatenate([fit.fold.test for fit in self.fits])

    @cached_property
    def models(self) -> Array:
        """The held-out responses of the target alone, of each source's model, and of the last."""
        count = len(self.design.summaries.each)
        return np.concatenate([f.models[np.r_[: count + 1, -1]] for f in self.fits], axis=1)

    @property
    def advised(self) -> Array:
        """The held-out responses of the model that is handed over."""
        return np.asarray(self.models[0 if self.final.falls_back[-1] else -1])

    def predictors(self) -> list[Predictor]:
        """Each fold's function behind `advised`."""
        return [fit.averages.predictor(0 if self.final.falls_back[-1] else -1) for fit in self.fits]

    @cached_property
    def leave_one_out(self) -> Array:
        """Each candidate's scores in the final fit, as if the row had been left out of it."""
        return self.final.posterior.leave_one_out[:, self.tested]

    def without_features(self) -> Validation:
        """With every fit's `ModelAverages.without_features`."""
        fits = (replace(fit, averages=fit.averages.without_features()) for fit in self.fits)
        return Validation(self.final.without_features(), tuple(fits))

    def with_cluster(self, members: Sequence[int]) -> Array:
        """The held-out responses of each fold's cluster that has most of these sources."""
        found = []
        for fit in self.fits:
            summaries = fit.averages.design.summaries
            shared = [len(set(members) & set(c.cluster.members)) for c in summaries.clusters]
            model = 1 + len(summaries.each) + int(np.argmax(shared)) if any(shared) else 0
            found.append(fit.models[model])
        return np.concatenate(found)


def validate(
    target: Sample,
    sources: Sequence[Sample],
    *,
    seed: Seed,
    jobs: int | None = None,
    design: TargetDesign | None = None,
    fold_count: int | None = None,
) -> Validation:
    """`design` spares the summaries of `sources` where they have been made already."""
    folds = make_folds(target, sources, seed=child(seed, "folds"), count=fold_count)
    whole = design or learn_design(target, sources, seed, jobs)
    # A design already predicts each person without their source rows, so only time needs more.
    share_summaries = target.times is None or all(fold.allows_all for fold in folds)

    def run(fold: Fold) -> FoldFit:
        own = whole if share_summaries else learn_design(target, fold.sources(sources), seed)
        averages = own.fit(fold.train)
        return FoldFit(fold, averages, averages.responses(averages.candidate_scores(fold.test)))

    fits = run_jobs(run, folds, "Validating on the target", jobs=jobs, local=True)
    return Validation(whole.fit(np.arange(len(target))), tuple(fits))

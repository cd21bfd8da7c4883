"""From samples to the candidates on the target's rows: all that is learned before its labels."""

from __future__ import annotations

from collections.abc import Sequence

from taskscope.advisor.averaging.design import TargetDesign, make_design
from taskscope.advisor.averaging.empirical_bayes import learn_prior
from taskscope.advisor.averaging.prior import LearnedPrior
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.external import with_ensemble
from taskscope.advisor.sources.summaries import summarize_all
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.core.seeds import Seed, child


def learn_sources(
    sources: Sequence[Sample], seed: Seed, jobs: int | None = None
) -> tuple[SourceSummaries, LearnedPrior]:
    """The sources' summaries, with their ensemble, and the prior that is learned from them."""
    summaries = summarize_all(sources, seed=child(seed, "experts"), jobs=jobs)
    return with_ensemble(summaries, sources), learn_prior(summaries, sources)


def learn_design(
    target: Sample, sources: Sequence[Sample], seed: Seed, jobs: int | None = None
) -> TargetDesign:
    """The candidates that `learn_sources` gives, evaluated on the target's rows."""
    return make_design(*learn_sources(sources, seed, jobs), target, sources, seed)

"""From samples to the candidates on the target's rows: all that is learned before its labels."""

from __future__ import annotations

from collections.abc import Sequence

from taskscope.advisor.averaging.design import TargetDesign, make_design
from taskscope.advisor.averaging.empirical_bayes import learn_prior
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summaries import summarize_all
from taskscope.core.seeds import Seed, child


def learn_design(
    target: Sample, sources: Sequence[Sample], seed: Seed, jobs: int | None = None
) -> TargetDesign:
    summaries = summarize_all(sources, seed=child(seed, "experts"), jobs=jobs)
    return make_design(summaries, learn_prior(summaries, sources), target, sources, seed)

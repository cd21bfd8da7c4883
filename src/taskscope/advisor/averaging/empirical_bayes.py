"""Learn the target's prior by treating each source in turn as the target."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from taskscope.advisor.averaging import prior as hyperprior
from taskscope.advisor.averaging.candidates import AMPLITUDES, CandidateSet, Family, amplitude_prior
from taskscope.advisor.averaging.evidence import fit_candidates
from taskscope.advisor.averaging.posterior import Posterior
from taskscope.advisor.averaging.prior import CandidateBuilder, LearnedPrior, as_rows, mix
from taskscope.advisor.learners.kernels import make_basis
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.core.arrays import Array

FEWEST_SOURCES, MOST_SOURCES = 2, 10
ROWS_IN_ALL, MOST_ROWS = 800, 150
HYPERPRIOR_TASKS = 2.0  # the hyperprior on the families counts as this many sources
TASK_WIDTH = 1.0  # of a task's log amplitude around its cluster's
_COMPARED: tuple[Family, ...] = ("alone", "single", "cluster")


def learn_prior(summaries: SourceSummaries, sources: Sequence[Sample]) -> LearnedPrior:
    """Which family of candidates wins, and how far tasks stray from their cluster's expert."""
    tables = np.array([source.comparable and len(source) > 0 for source in sources], dtype=bool)
    usable = np.flatnonzero(~summaries.uninformative & tables)
    if len(usable) < FEWEST_SOURCES:
        return LearnedPrior()
    by_size = sorted(usable.tolist(), key=lambda k: -len(sources[k]))
    chosen = by_size[
        : 3 * MOST_SOURCES : (min(len(usable), 3 * MOST_SOURCES) - 1) // MOST_SOURCES + 1
    ]
    homes = {k: place for place, c in enumerate(summaries.clusters) for k in c.held_out}
    samples, held_out = [], []
    for k in chosen:
        sample, values = (
            summaries.clusters[homes[k]].held_out[k] if k in homes else (sources[k], None)
        )
        most = min(len(sample), ROWS_IN_ALL // len(chosen), MOST_ROWS)
        rows = np.linspace(0, len(sample) - 1, most).astype(int)
        samples.append(sample[rows])
        held_out.append(None if values is None else values[rows])

    # Every trial has the same candidates, whose experts then predict all rows in one call.
    candidates, owners = _candidates(summaries, chosen, samples[0])
    everything = Rows.stack([sample.rows for sample in samples])
    ends = np.cumsum([len(sample) for sample in samples])[:-1]
    predicted = [np.split(values, ends) for values in candidates.expert_values(everything)]
    evidence, shapes = [], dict[int, list[Array]]()
    for place, (k, sample, own) in enumerate(zip(chosen, samples, held_out, strict=True)):
        by_expert = [values[place] for values in predicted]
        if own is not None:
            by_expert[homes[k]] = own
        posterior = _fit(candidates, sample, by_expert)
        prior = candidates.priors.toarray() * (owners != k)
        evidence.append(_family_evidence(posterior, prior))
        if own is not None:
            shapes.setdefault(homes[k], []).append(_amplitude_likelihood(posterior, homes[k]))
    amplitudes = {
        place: _predictive_amplitudes(np.array(found), summaries, place, sources)
        for place, found in shapes.items()
    }
    return LearnedPrior(_families(np.array(evidence)), amplitudes)


def _candidates(
    summaries: SourceSummaries, chosen: list[int], sample: Sample
) -> tuple[CandidateSet, Array]:
    """With a model for each compared family. Also the source that each candidate follows."""
    builder = CandidateBuilder(sample.rows, sample.likelihood, quick=True)
    kernels = builder.own_kernels
    alone = builder.without_expert("alone", kernels)
    clusters = [
        (float(found.cluster.trust.sum()), builder.following("cluster", found.summary, kernels))
        for found in summaries.clusters
    ]
    singles, owners = [], [-1] * len(builder.candidates)
    for k in chosen:
        if (summary := summaries.each[k]) and summary.informative:
            singles.append((1.0, builder.following("single", summary, kernels)))
            owners += [k] * len(singles[-1][1])
    size = len(builder.candidates)
    priors = as_rows([alone, mix(*singles), mix(*clusters)], size)
    parts = tuple(builder.candidates), tuple(builder.experts), tuple(builder.kernels)
    return CandidateSet(*parts, priors, as_rows([], size), as_rows([], size), ()), np.array(owners)


def _fit(candidates: CandidateSet, sample: Sample, by_expert: Sequence[Array]) -> Posterior:
    """The candidates' posterior given all of `sample`, with every row as a landmark. `by_expert`
    holds each expert's (rows, width) values."""
    rows, every = sample.rows, np.arange(len(sample))
    features = [
        make_basis(k, k.points(rows), rows.codes, every).features for k in candidates.kernels
    ]
    values = candidates.values(by_expert, (len(sample), sample.likelihood.width))
    return fit_candidates(candidates, sample, values, features)


def _family_evidence(posterior: Posterior, prior: Array) -> Array:
    """Each family's marginal likelihood, over the best candidate's."""
    possible = prior.any(axis=0)
    odds = np.exp(posterior.log_evidence[possible] - posterior.log_evidence[possible].max())
    return np.asarray(prior[:, possible] @ odds / np.maximum(prior.sum(axis=1), 1e-100))


def _families(evidence: Array) -> dict[Family, float]:
    """The families' shares under a Dirichlet prior, by expectation-maximization."""
    given = hyperprior.FAMILIES
    expertless = given["alone"] + given["relevance"]
    shares = start = np.array([expertless, given["single"], given["cluster"]])
    for _ in range(20):
        wins = evidence * shares
        wins = (wins / wins.sum(axis=1, keepdims=True)).sum(axis=0)
        shares = (HYPERPRIOR_TASKS * start + wins) / (HYPERPRIOR_TASKS + len(evidence))
    learned = dict(zip(_COMPARED, shares.tolist(), strict=True))
    return learned | {name: given[name] * shares[0] / expertless for name in ("alone", "relevance")}


def _amplitude_likelihood(posterior: Posterior, expert: int) -> Array:
    """One source's likelihood of each amplitude, around this expert."""
    candidates = posterior.candidates
    owners = candidates.pairs[1]
    own = np.array([candidate.expert == expert for candidate in candidates.candidates])
    weights = softmax(np.where(own, posterior.log_evidence, -np.inf))
    return np.asarray(
        (posterior.choice / candidates.field("amplitudes")[owners].T) @ weights[owners]
    )


def _predictive_amplitudes(
    likelihoods: Array, summaries: SourceSummaries, place: int, sources: Sequence[Sample]
) -> Array:
    """The prior for a new task, if tasks' amplitudes scatter around one that is unknown.

    A member helped to fit the expert, and so lies nearer to it than a new task will: with shares
    w of the rows, by the factor (1 + sum w^2) / (1 - sum w^2) in variance.
    """
    found = summaries.clusters[place]
    around = amplitude_prior(AMPLITUDES, TASK_WIDTH)
    log_likelihood = np.log(likelihoods @ around.T + 1e-300).sum(axis=0)
    centers = softmax(np.log(amplitude_prior(hyperprior.CLOSE)) + log_likelihood)
    rows = np.array([len(sources[k]) for k in found.held_out])
    overlap = min(float(((rows / rows.sum()) ** 2).sum()), 0.7)
    typical = AMPLITUDES * (1 + overlap) / (1 - overlap) + found.summary.uncertainty
    return np.asarray(centers @ amplitude_prior(typical, TASK_WIDTH))

"""What to expect of a target with too few labels: treat each source in turn as the new site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from taskscope.advisor.averaging.few_labels import Roles, follow, prior_predictor
from taskscope.advisor.averaging.prior import LearnedPrior
from taskscope.advisor.learners.glm import fit_intercepts
from taskscope.advisor.likelihoods.metrics import Metric, Scenarios
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summaries import with_clusters
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.advisor.validation.stacked import fit_stacked
from taskscope.core.arrays import Array
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import Seed, child, generator

_MOST_SITES, _ROWS_SCORED, _FEWEST_SCORED = 8, 1000, 10


@dataclass(frozen=True, eq=False)
class SiteLosses:
    """The last axis counts the sources that stood in for the target. NaN marks a model that was
    fitted to the source itself."""

    constant: Array  # the other sources' mean label
    stacked: Array
    advised: Array
    with_each: Array  # (sources, sites)
    with_cluster: Array  # (clusters, sites)


def site_losses(
    summaries: SourceSummaries,
    learned: LearnedPrior,
    sources: Sequence[Sample],
    labels: int,
    metric: Metric,
    seed: Seed,
    jobs: int | None,
) -> SiteLosses:
    """Each site gives as many `labels` as the target has, and is scored on its other rows."""
    rng, followed = generator(child(seed, "sites")), Roles.of(summaries).followed
    tables = [k for k, source in enumerate(sources) if source.comparable and source.varies]
    if len(tables) == 1:
        return _own_losses(sources[tables[0]], summaries, metric, seed)
    sites = [k for k in tables if followed[k] and len(sources[k]) >= labels + _FEWEST_SCORED]
    sites = rng.permutation(sites)[:_MOST_SITES].tolist()
    orders = {k: rng.permutation(len(sources[k])) for k in sites}

    def score(site: int) -> Array:
        given, test = (
            sources[site][part]
            for part in np.split(orders[site][: labels + _ROWS_SCORED], [labels])
        )
        likelihood = test.likelihood
        each = tuple(
            one if k in tables and k != site else None for k, one in enumerate(summaries.each)
        )
        others = [sources[k] for k in tables if k != site]
        blind = with_clusters(replace(summaries, each=each), sources, child(seed, "experts"))
        loss, stacked = (
            partial(_loss, metric, test),
            fit_stacked(given, others, child(seed, "stacked")),
        )
        found = [
            loss(_constant(stacked.pooled.sample)),
            loss(
                likelihood.bound(
                    likelihood.mean(stacked.expert.predict(test.rows) + stacked.intercepts)
                )
            ),
            loss(prior_predictor(blind, learned, given).predict(test.rows)),
        ]
        models = list(each)
        for whole in summaries.clusters:
            shared = [
                len({*whole.cluster.members} & {*one.cluster.members}) for one in blind.clusters
            ]
            models.append(blind.clusters[int(np.argmax(shared))].summary if any(shared) else None)
        found += [
            loss(follow([(1.0, one)], given).predict(test.rows)) if one else np.nan
            for one in models
        ]
        return np.array(found)

    count = len(sources)
    losses = np.reshape(
        run_jobs(score, sites, "Trying each source as the target", jobs=jobs),
        (len(sites), 3 + count + len(summaries.clusters)),
    ).T
    return SiteLosses(losses[0], losses[1], losses[2], losses[3 : 3 + count], losses[3 + count :])


def _own_losses(
    source: Sample, summaries: SourceSummaries, metric: Metric, seed: Seed
) -> SiteLosses:
    """No other table can predict a single one. Its own held-out rows give the best case."""
    fit = fit_stacked(source[np.zeros(0, dtype=int)], [source], child(seed, "stacked"))
    sample, likelihood = fit.pooled.sample, source.likelihood
    own = np.array([_loss(metric, sample, likelihood.bound(likelihood.mean(fit.scores)))])
    unknown = (np.full((len(found), 1), np.nan) for found in (summaries.each, summaries.clusters))
    return SiteLosses(np.array([_loss(metric, sample, _constant(sample))]), own, own, *unknown)


def _loss(metric: Metric, test: Sample, means: Array) -> float:
    truth = Scenarios.certain(test.responses, weights=test.response_weights)
    truth = replace(truth, known=test.likelihood.known(test.labels))
    return float(metric.losses(np.broadcast_to(means, test.responses.shape)[None], truth).item())


def _constant(sample: Sample) -> Array:
    """(1, outputs): the expected responses under intercepts alone, fitted to the sample."""
    none = np.zeros((1, len(sample), sample.likelihood.width))
    return sample.likelihood.mean(
        fit_intercepts(sample.likelihood, sample.labels, sample.weights, none)
    )

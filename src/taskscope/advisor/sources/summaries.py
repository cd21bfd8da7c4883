"""Summarize each source once, and each cluster of sources that agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advisor.learners.ridge import fit_ridge
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.clusters import Cluster, find_clusters
from taskscope.advisor.sources.expert import Expert
from taskscope.advisor.sources.external import summarize_known
from taskscope.advisor.sources.fitting import ExpertFit, fit_expert
from taskscope.advisor.sources.summary import ClusterSummary, SourceSummaries, SourceSummary
from taskscope.core.arrays import Array
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import Seed, generator

OTHER_UNITS = 2.5  # a ratio of the labels' spreads
_ROWS_KEPT = 300


def summarize(source: Sample, seed: Seed) -> SourceSummary | None:
    """One source's summary, or None for a table whose labels do not vary."""
    if source.known:
        return summarize_known(source, source.known)
    if not source.varies:
        return None
    return SourceSummary.of(fit_expert([source], np.ones(1), generator(seed)), source.all_rows)


def summarize_all(sources: Sequence[Sample], *, seed: Seed, jobs: int | None) -> SourceSummaries:
    """The summary of each source, made in parallel, and those of their clusters."""
    each = run_jobs(lambda s: summarize(s, seed), sources, "Summarizing sources", jobs=jobs)
    comparable = tuple(source.comparable for source in sources)
    return with_clusters(SourceSummaries(tuple(each), comparable), sources, seed)


def with_clusters(
    summaries: SourceSummaries, sources: Sequence[Sample], seed: Seed
) -> SourceSummaries:
    """Find and fit the clusters among the sources that have rows and a summary."""
    usable = {
        k: one
        for k, one in enumerate(summaries.each)
        if one and sources[k].comparable and len(sources[k])
    }
    places, correlations = list(usable), np.array([s.correlation for s in usable.values()])
    clusters = []
    for found in find_clusters([sources[k] for k in places], correlations):
        cluster = replace(found, members=tuple(places[member] for member in found.members))
        members, fit = _fit_cluster(cluster, sources, seed)
        summary = SourceSummary.of(fit, sum(sources[k].all_rows for k in members))
        if summary.informative:
            clusters.append(ClusterSummary(cluster, summary, _held_out(members, fit, sources)))
    return replace(summaries, clusters=tuple(clusters))


def refit(
    summaries: SourceSummaries, sources: Sequence[Sample], changed: set[int], seed: Seed
) -> SourceSummaries:
    """The same summaries, with the experts of the `changed` sources fitted to the rows given."""

    def swap(old: SourceSummary, members: Sequence[int], cluster: Cluster | None) -> SourceSummary:
        if changed.isdisjoint(members):
            return old
        if not any(sources[k].varies for k in members):
            flat = Expert(old.expert.view, 0 * old.directions)
            return replace(old, expert=flat, directions=flat.coefficients)
        alone = Cluster(tuple(members), (np.eye(old.likelihood.width),), np.ones(1))
        new = SourceSummary.of(_fit_cluster(cluster or alone, sources, seed)[1], old.rows)
        variation = replace(old.variation, intercepts=new.variation.intercepts)
        return replace(old, expert=new.expert, directions=new.directions, variation=variation)

    each = [old and swap(old, [k], None) for k, old in enumerate(summaries.each)]
    clusters = [
        replace(old, summary=swap(old.summary, old.cluster.members, old.cluster))
        for old in summaries.clusters
    ]
    return SourceSummaries(tuple(each), summaries.comparable, tuple(clusters))


def _fit_cluster(
    cluster: Cluster, sources: Sequence[Sample], seed: Seed
) -> tuple[list[int], ExpertFit]:
    places = [place for place, k in enumerate(cluster.members) if sources[k].varies]
    samples = [sources[cluster.members[p]].recoded(cluster.recodings[p]) for p in places]
    trust = cluster.trust[places]
    if samples[0].likelihood.link == "identity":
        samples, trust = _in_common_units(samples, trust)
    return [cluster.members[p] for p in places], fit_expert(samples, trust, generator(seed))


def _in_common_units(samples: list[Sample], trust: Array) -> tuple[list[Sample], Array]:
    """Labels whose spread is far from the usual one are either in other units, or follow features
    that vary more, as in a larger store. Rescale them only if a common line then fits better."""
    spreads = np.array([sample.responses.std() for sample in samples])
    ratios = spreads / np.exp(np.median(np.log(spreads)))
    ratios[np.abs(np.log(ratios)) < np.log(OTHER_UNITS)] = 1
    if (ratios == 1).all():
        return samples, trust
    few = [sample.spaced(_ROWS_KEPT) for sample in samples]
    sample, tasks = Sample.stack(few), np.repeat(np.arange(len(few)), [len(s) for s in few])

    def error(Y: Array, weights: Array) -> float:
        fits = [fit_ridge(sample.rows.view(v), Y, tasks, weights) for v in sample.rows.views]
        return min(fit.error for fit in fits) * float(weights.sum())

    by_row = ratios[tasks]
    if error(sample.responses, by_row**-2) < error(
        sample.responses / by_row[:, None], 0 * by_row + 1
    ):
        return samples, trust / ratios**2
    return [s.recoded(np.eye(1) / ratio) for s, ratio in zip(samples, ratios, strict=True)], trust


def _held_out(
    members: list[int], fit: ExpertFit, sources: Sequence[Sample]
) -> dict[int, tuple[Sample, Array]]:
    """For each member, up to `_ROWS_KEPT` evenly spaced rows, whose weights average 1, and the
    joint expert's (rows, width) held-out values on them."""
    found = {}
    for task, member in enumerate(members):
        rows = np.flatnonzero(fit.pooled.tasks == task)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_KEPT)).astype(int)]
        sample = fit.pooled.sample[rows]
        found[member] = (
            replace(sample, weights=sample.weights / sample.weights.mean()),
            fit.held_out[rows],
        )
    return found

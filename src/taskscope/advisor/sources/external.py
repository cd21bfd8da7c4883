"""Summaries of the sources that came as fitted models, and the cluster of those that agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advisor.learners.rows import dense
from taskscope.advisor.preparation.sample import Known, Sample
from taskscope.advisor.sources.clusters import Cluster
from taskscope.advisor.sources.expert import Expert
from taskscope.advisor.sources.fitting import correlation
from taskscope.advisor.sources.summary import ClusterSummary, SourceSummaries, SourceSummary
from taskscope.advisor.sources.variation import Variation
from taskscope.core.arrays import Array

ASSUMED_ROWS = 500  # behind a model that does not say
_AGREEING = 0.3  # a correlation with the other members' predictions


def summarize_known(source: Sample, known: Known) -> SourceSummary:
    """The summary of a fitted model, from its stated facts and its values F on the probe rows X.

    Its (columns, width) directions are the ridge fit X' (X X' + damping I)^-1 (F - mean F), over
    sqrt(noise^2 + spread of F^2), with a damping of a tenth of the mean squared row length.
    """
    X, facts, likelihood = known.probe.transformed, known.facts, source.likelihood
    assert known.probe.external is not None
    values = known.probe.external[:, known.place]
    gram = dense(X @ X.T)
    damping = 0.1 * gram.trace() / len(gram) + 1e-9
    dual = np.linalg.solve(gram + damping * np.eye(len(gram)), values - values.mean(axis=0))
    chosen = np.eye(known.probe.external.shape[1])[known.place]
    return SourceSummary(
        expert=Expert("transformed", np.zeros((X.shape[1], likelihood.width)), external=chosen),
        likelihood=likelihood,
        variation=Variation.assumed(known.intercepts, known.noise, known.dispersion),
        rows=facts.rows or ASSUMED_ROWS,
        directions=dense(X.T @ dual) / np.hypot(known.noise, values.std(axis=0).mean()),
        importance=known.importance,
        correlation=facts.correlation,
        signal=facts.signal if np.ptp(values, axis=0).any() or len(values) < 2 else 0.0,
        uncertainty=facts.uncertainty,
        label_spread=facts.label_spread,
        varied=np.ones(likelihood.width, dtype=bool),
    )


def with_ensemble(summaries: SourceSummaries, sources: Sequence[Sample]) -> SourceSummaries:
    """Models cannot be refitted together, so those that agree on the target's rows are averaged.

    The first cluster of tables, or else the best table, joins them, unless folds must refit it.
    """
    usable = [
        k
        for k, one in enumerate(summaries.each)
        if one and one.informative and sources[k].comparable
    ]
    known = {k: found for k in usable if (found := sources[k].known)}
    if not known:
        return summaries
    alone = {
        k: (Cluster((k,), (np.eye(s.likelihood.width),), np.ones(1)), s)
        for k in usable
        if (s := summaries.each[k])
    }
    tables = [(found.cluster, found.summary) for found in summaries.clusters[:1]]
    tables = (
        tables
        or sorted((alone[k] for k in usable if k not in known), key=lambda one: -one[1].signal)[:1]
    )
    tables = [one for one in tables if all(sources[k].groups is None for k in one[0].members)]
    parts, probe = tables + [alone[k] for k in known], next(iter(known.values())).probe
    values = np.array([summary.expert.predict(probe) for _, summary in parts])
    levels = values.mean(axis=1)
    values -= levels[:, None]
    weights = _agreeing(values, np.array([summary.rows for _, summary in parts], dtype=float))
    joined = np.flatnonzero(weights).tolist()
    if len(joined) < 2:
        return summaries
    clusters, members = zip(*(parts[k] for k in joined), strict=True)
    cluster = Cluster(
        sum((one.members for one in clusters), ()),
        sum((one.recodings for one in clusters), ()),
        np.concatenate([one.trust for one in clusters]),
    )
    ensemble = ClusterSummary(
        cluster, _average(members, weights[joined], values[joined], levels[joined]), {}
    )
    if tables and joined[0] == 0 and summaries.clusters:
        return replace(summaries, clusters=(ensemble, *summaries.clusters[1:]))
    return replace(summaries, clusters=(*summaries.clusters, ensemble))


def _agreeing(values: Array, rows: Array) -> Array:
    """Weights that sum to 1 over those who agree with the rest; all 0 if no two do."""
    weights = rows / (1 + rows / 2000)
    while np.count_nonzero(weights) > 1:
        total = np.tensordot(weights, values, 1)
        matches = [
            correlation(own, total - w * own) if w else 1
            for own, w in zip(values, weights, strict=True)
        ]
        if min(matches) > _AGREEING or values.shape[1] < 3:
            return np.asarray(weights / weights.sum())
        weights[np.argmin(matches)] = 0
    return 0 * weights


def _average(
    members: Sequence[SourceSummary], weights: Array, values: Array, levels: Array
) -> SourceSummary:
    """Each member is shrunk by its reliability s, as suits it alone. The mean of k of them has less
    error, and so is stretched by 1 / (s + (1 - s) / k), but to no more than a member's variance."""
    variance, overlap = weights @ values.var(axis=1).mean(axis=1), float(weights @ weights)
    noise = float(weights @ [one.variation.noise for one in members])
    uncertainty = float(weights @ [one.uncertainty for one in members])
    reliability = variance / (variance + uncertainty * noise**2 + 1e-100)
    most = variance / (np.tensordot(weights, values, 1).var(axis=0).mean() + 1e-100)
    stretch = max(min(1 / (reliability + (1 - reliability) * overlap), most), 1.0)

    first, intercepts = members[0], np.array([one.variation.intercepts for one in members])
    external = sum(
        w * one.expert.external
        for w, one in zip(weights, members, strict=True)
        if one.expert.external is not None
    )
    expert = replace(
        first.expert.scaled(stretch * weights[0]), external=stretch * np.asarray(external)
    )
    center = weights @ intercepts + (1 - stretch) * (weights @ levels)
    dispersion = float(weights @ [one.variation.dispersion for one in members])
    variation = Variation.assumed(center, noise, dispersion)
    variation = variation.with_offsets(intercepts + levels, np.array([one.rows for one in members]))
    return replace(
        first,
        expert=expert,
        variation=variation,
        rows=sum(one.rows for one in members),
        directions=np.tensordot(weights, np.array([one.directions for one in members]), 1),
        importance=weights @ np.array([one.importance for one in members]),
        signal=float(np.linalg.norm([one.signal for one in members])),
        uncertainty=uncertainty * overlap,
    )

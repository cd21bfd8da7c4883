"""From the sources' summaries to the candidates, and each model's prior over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from taskscope.advisor.averaging.candidates import Candidate, CandidateSet, Family, amplitude_prior
from taskscope.advisor.learners.kernels import LARGE_TARGET, Kernel
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.sources.clusters import Cluster, is_identity
from taskscope.advisor.sources.expert import Expert
from taskscope.advisor.sources.summary import SourceSummaries, SourceSummary
from taskscope.core.arrays import Array

Mixture = dict[int, float]  # prior probability by candidate

# The hyperprior, which is all there is with one source.
FAMILIES: dict[Family, float] = {"alone": 0.2, "relevance": 0.1, "single": 0.2, "cluster": 0.5}
REVERSED = 0.15  # that a single source's labels run the wrong way
TIERS = (0.5, 0.3, 0.2)  # close to an expert, less close, and only roughly like it
# The typical variance of the correction, in units of the noise's.
FROM_SCRATCH, ROUGH, CLOSE = 0.6, 0.07, 0.01
MATERN = ((0.8, 1.5), (1.0, 0.6))  # the curved part's share, and its length
RELEVANCE = (0.0, 0.8)  # the same share, in kernels that stretch the columns that matter
PROJECTION = (0.3,)  # and in kernels on the sources' linear predictions
MOST_RANKINGS = 4
_ROWS_TO_RANK = 300
_SAME_RANKING = 0.985  # a cosine


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """What treating each source as a target showed. By default, nothing."""

    families: Mapping[Family, float] = field(default_factory=lambda: FAMILIES)
    amplitudes: Mapping[int, Array] = field(default_factory=dict)  # by cluster


def make_candidates(
    summaries: SourceSummaries, learned: LearnedPrior, rows: Rows, likelihood: Likelihood
) -> CandidateSet:
    """For a target with these rows. No label of the target is seen."""
    builder, count = CandidateBuilder(rows, likelihood), len(summaries.each)
    alone = builder.without_expert("alone", builder.own_kernels)
    with_each, singles, relevance = [alone] * count, [], Mixture()
    recodes = [list[int]() for _ in range(count)]
    draws_on = [Mixture() for _ in range(count)]
    own_experts: list[int | None] = [None] * count
    for k, summary in enumerate(summaries.each):
        comparable = summaries.comparable[k]
        if summary and comparable:
            own_experts[k] = builder.add_expert(summary.expert)
        if not (summary and summary.informative):
            continue
        if comparable and count > 1:
            kernels = builder.ranking_kernels(summary)
        else:
            kernels = builder.learned_kernels([summary])
        relevance = builder.without_expert("relevance", kernels)
        given, opposite = Mixture(), Mixture()
        if comparable or summary.likelihood.width == likelihood.width == 1:
            given = builder.following(
                "single", summary, builder.own_kernels + kernels, same_sort=comparable
            )
            if likelihood.reversal is not None or not comparable:
                opposite = builder.following(
                    "single", summary, builder.own_kernels, -np.eye(1), same_sort=False
                )
        if comparable:
            recodes[k] += opposite
            singles.append(mix((1 - REVERSED, given), (REVERSED, opposite)))
        else:  # labels of another sort may point either way, or only show which columns matter
            singles.append(given := mix((2, relevance), (1, given), (1, opposite)))
        draws_on[k] = dict.fromkeys(singles[-1] | relevance, 1.0)
        with_each[k] = _by_family(FAMILIES, alone, relevance, given, {})

    informative = [summary for summary in summaries.each if summary and summary.informative]
    if count > 1:
        kernels = builder.learned_kernels(informative + [c.summary for c in summaries.clusters])
        relevance = builder.without_expert("relevance", kernels)
        for own in filter(None, draws_on):
            own |= dict.fromkeys(relevance, 1 / len(informative))
    with_cluster, clusters = [], []
    for place, found in enumerate(summaries.clusters):
        cluster, parts = found.cluster, []
        for share, coding in codings(cluster, likelihood):
            following = builder.following(
                "cluster",
                found.summary,
                builder.own_kernels + kernels,
                coding.T,
                learned.amplitudes.get(place),
            )
            parts.append((share, following))
            for member, recoding in zip(cluster.members, cluster.recodings, strict=True):
                if not np.array_equal(recoding, coding):
                    recodes[member] += following
        clusters.append((float(cluster.trust.sum()), mix(*parts)))
        for member in cluster.trusted or cluster.members:
            draws_on[member] |= dict.fromkeys(clusters[-1][1], 1.0)
        with_cluster.append(_by_family(learned.families, alone, relevance, {}, clusters[-1][1]))
    single = mix(*((1.0, part) for part in singles))
    advised = _by_family(learned.families, alone, relevance, single, mix(*clusters))
    size = len(builder.candidates)
    return CandidateSet(
        tuple(builder.candidates),
        tuple(builder.experts),
        tuple(builder.kernels),
        as_rows([alone, *with_each, *with_cluster, advised], size),
        as_rows([dict.fromkeys(places, 1.0) for places in recodes], size),
        as_rows(draws_on, size),
        tuple(own_experts),
    )


def _by_family(
    shares: Mapping[Family, float],
    alone: Mixture,
    relevance: Mixture,
    single: Mixture,
    cluster: Mixture,
) -> Mixture:
    following = mix((shares["single"], single), (shares["cluster"], cluster))
    return mix(
        (shares["alone"], alone),
        (shares["relevance"], relevance),
        (shares["single"] + shares["cluster"], following),
    )


def as_rows(mixtures: Sequence[Mixture], width: int) -> scipy.sparse.csr_array:
    """A sparse (mixtures, width) matrix of prior probabilities, for `width` candidates."""
    starts = np.cumsum([0, *map(len, mixtures)])
    places = np.array([place for mixture in mixtures for place in mixture], dtype=int)
    chances = np.array([chance for mixture in mixtures for chance in mixture.values()])
    rows = scipy.sparse.csr_array((chances, places, starts), shape=(len(mixtures), width))
    rows.eliminate_zeros()
    rows.sort_indices()
    return rows


def mix(*parts: tuple[float, Mixture]) -> Mixture:
    """A mixture of mixtures. The empty ones give their share to the others."""
    total = sum(share for share, mixture in parts if mixture)
    mixed: Mixture = {}
    for share, mixture in parts:
        for candidate, probability in mixture.items():
            mixed[candidate] = mixed.get(candidate, 0.0) + share / total * probability
    return mixed


def codings(cluster: Cluster, likelihood: Likelihood) -> list[tuple[float, Array]]:
    """The target may code its labels as any of the members do, most likely as most of them do."""
    reversal = likelihood.reversal
    possible = cluster.recodings if reversal is None else (reversal, reversal @ reversal)
    distinct = list({coding.tobytes(): coding for coding in possible}.values())
    votes = np.array(
        [
            REVERSED + cluster.trust @ [np.array_equal(r, c) for r in cluster.recodings]
            for c in distinct
        ]
    )
    return [(float(votes[k]), distinct[k]) for k in np.argsort(-votes)[:3]]


class CandidateBuilder:
    def __init__(self, rows: Rows, likelihood: Likelihood, *, quick: bool = False) -> None:
        self.rows, self.likelihood = rows, likelihood
        self.experts: list[Expert] = []
        self.kernels: list[Kernel] = []
        self.candidates: list[Candidate] = []
        self.rankings: list[tuple[Array, tuple[int, ...]]] = []
        kernels = [Kernel(view) for view in rows.views[: 1 if quick else None]]
        kernels += [Kernel("transformed", *own) for own in MATERN[: 1 if quick else None]]
        if "normalized" in rows.views:
            kernels.append(Kernel("normalized", *MATERN[0]))
        if rows.codes.shape[1]:
            kernels.append(Kernel("transformed", levels=1.0))
        self.own_kernels = self._add_kernels(kernels)

    def add_expert(self, expert: Expert) -> int:
        if not self.experts or expert is not self.experts[-1]:
            self.experts.append(expert)
        return len(self.experts) - 1

    def without_expert(self, family: Family, kernels: tuple[int, ...]) -> Mixture:
        candidate = Candidate(family, amplitude_prior(FROM_SCRATCH), kernels)
        return self._add((1.0, candidate)) if kernels else {}

    def following(
        self,
        family: Family,
        summary: SourceSummary,
        kernels: tuple[int, ...],
        recoding: Array | None = None,
        amplitudes: Array | None = None,
        *,
        same_sort: bool = True,
    ) -> Mixture:
        """The target differs from the expert as its sources do, or is only roughly like it."""
        recoding = None if recoding is None or is_identity(recoding) else recoding
        variation = summary.variation
        rough = Candidate(
            family,
            amplitude_prior(ROUGH + summary.uncertainty),
            kernels,
            self.add_expert(summary.expert),
            recoding,
            scale=0.8,
            scale_spread=0.32,
            label_spread=summary.label_spread,
        )
        if not same_sort:
            return self._add((1.0, rough))
        if amplitudes is None:
            amplitudes = amplitude_prior(CLOSE + summary.uncertainty)
        close = replace(rough, amplitudes=amplitudes, scale=1.0, label_spread=np.nan)
        intercepts, offsets = variation.intercepts, variation.offset_spreads
        rough = replace(rough, intercepts=intercepts, shape_spread=2 * variation.shape_spreads[-1])
        if recoding is not None:
            intercepts = intercepts @ recoding if len(recoding) > 1 else -intercepts
            if self.likelihood.link == "identity":  # reversed numbers may have any level
                offsets = np.full(len(offsets), np.inf)
        spreads = zip(offsets, variation.scale_spreads, variation.shape_spreads, strict=True)
        tiers = [
            replace(close, intercepts=intercepts, offset_spread=a, scale_spread=b, shape_spread=c)
            for a, b, c in spreads
        ]
        return self._add(*zip(TIERS, [*tiers, rough], strict=True))

    def learned_kernels(self, summaries: Sequence[SourceSummary]) -> tuple[int, ...]:
        """The relevance kernels, and one that is mostly on the sources' linear predictions."""
        if not summaries:
            return ()
        X = self.rows.transformed
        directions = np.hstack([summary.directions for summary in summaries])
        if directions.shape[1] > len(directions):  # the same inner products from fewer columns
            directions = np.asarray(np.linalg.qr(directions.T, mode="r")).T
        variance = float((X * X).sum() / X.shape[0] - (X.mean(axis=0) ** 2).sum())
        rest = 0.5 * np.sqrt((X @ directions).var(axis=0).sum() / max(variance, 1e-9))
        kernels = [Kernel("transformed", c, projection=directions, rest=rest) for c in PROJECTION]
        return self._relevance_kernels(summaries, RELEVANCE) + self._add_kernels(kernels)

    def ranking_kernels(self, summary: SourceSummary) -> tuple[int, ...]:
        """One source's relevance kernel. Each costs an eigendecomposition in every fold, so sources
        that rank the columns alike share theirs, and past `MOST_RANKINGS` the nearest serve.

        The advised model does not need these, but a source's own gain does.
        """
        if summary.rows < _ROWS_TO_RANK or not self.rows.columns or not MOST_RANKINGS:
            return ()
        ranking = np.sqrt(summary.importance)
        likeness = [float(ranking @ other) for other, _ in self.rankings]
        most = 1 if len(self.rows) > LARGE_TARGET else MOST_RANKINGS
        if len(likeness) < most and max(likeness, default=0) < _SAME_RANKING:
            self.rankings.append((ranking, self._relevance_kernels([summary], RELEVANCE[:1])))
            return self.rankings[-1][1]
        return self.rankings[int(np.argmax(likeness))][1]

    def _relevance_kernels(
        self, summaries: Sequence[SourceSummary], shares: Sequence[float]
    ) -> tuple[int, ...]:
        """Kernels that stretch the columns that matter in the sources."""
        if not summaries or self.rows.columns < self.rows.transformed.shape[1]:
            return ()
        weights = [summary.signal**2 for summary in summaries]
        importance = np.average([s.importance for s in summaries], axis=0, weights=weights)
        relevance = np.sqrt(importance + 0.05 / len(importance))
        return self._add_kernels([Kernel("transformed", c, relevance=relevance) for c in shares])

    def _add(self, *options: tuple[float, Candidate]) -> Mixture:
        first, total = len(self.candidates), sum(share for share, _ in options)
        self.candidates += [candidate for _, candidate in options]
        return {first + k: share / total for k, (share, _) in enumerate(options)}

    def _add_kernels(self, kernels: list[Kernel]) -> tuple[int, ...]:
        self.kernels += kernels
        return tuple(range(len(self.kernels) - len(kernels), len(self.kernels)))

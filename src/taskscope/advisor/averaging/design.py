"""The candidates evaluated on the target's rows, ready to be fitted to any part of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from taskscope.advisor.averaging.candidates import CandidateSet
from taskscope.advisor.averaging.evidence import fit_candidates
from taskscope.advisor.averaging.posterior import Posterior
from taskscope.advisor.averaging.predictor import Predictor, ScoreFunction
from taskscope.advisor.averaging.prior import LearnedPrior, make_candidates
from taskscope.advisor.averaging.weights import model_weights
from taskscope.advisor.learners.glm import fit_intercepts
from taskscope.advisor.learners.kernels import Basis, choose_landmarks, make_basis
from taskscope.advisor.learners.rows import Matrix, mix, stack
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summaries import refit
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed, child, generator

_CROSS_FITS = 3
_SPARED_AT_ONCE = 0.15  # of a source's rows


@dataclass(frozen=True, eq=False)
class TargetDesign:
    target: Sample
    summaries: SourceSummaries
    candidates: CandidateSet
    by_expert: tuple[Array, ...]  # each expert's (rows, width) values
    values: Array  # the same for each candidate, recoded
    bases: tuple[Basis, ...]

    @property
    def features(self) -> list[Array]:
        """Each kernel's (rows, rank) features."""
        return [basis.features for basis in self.bases]

    def source_values(self) -> Array:
        """(sources, rows, width): each comparable source's own expert; 0 for the others."""
        none = np.zeros(self.values.shape[1:])
        found = [none if k is None else self.by_expert[k] for k in self.candidates.own_experts]
        return np.reshape(found, (len(found), *none.shape))

    def leveled_experts(self, train: Array, test: Array) -> Array:
        """(sources, test rows, outputs): those experts, with intercepts from the training rows."""
        sample, values = self.target.labels_of(train), self.source_values()
        values -= values[:, train].mean(axis=1, keepdims=True)
        intercepts = fit_intercepts(
            sample.likelihood, sample.labels, sample.weights, values[:, train]
        )
        return sample.likelihood.mean(values[:, test] + intercepts[:, None])

    def fit(self, rows: Array) -> ModelAverages:
        """Every model, given the labels of these rows."""
        sample = self.target.labels_of(rows)
        posterior = fit_candidates(self.candidates, sample, self.values, self.features, rows)
        weights, falls_back = model_weights(posterior, sample)
        if len(rows) < len(self.target):  # large, and of no further use in a fold
            posterior = replace(posterior, leave_one_out=np.zeros(0))
        return ModelAverages(self, posterior, weights, falls_back)


@dataclass(frozen=True, eq=False)
class ModelAverages:
    """Every model of the candidate set, fitted to some of the target's rows."""

    design: TargetDesign
    posterior: Posterior
    weights: scipy.sparse.csr_array  # (models, candidates)
    falls_back: Mask  # whether the evidence leaves the target best off alone

    def without_features(self) -> ModelAverages:
        """Without the kernels' features of the target's rows, which are most of a large target's
        memory. All but `candidate_scores` still works."""
        bases = tuple(replace(basis, features=np.zeros((0, 0))) for basis in self.design.bases)
        return replace(self, design=replace(self.design, bases=bases))

    def reliance(self) -> Array:
        """For each source, the advised model's weight on the candidates that rest on it."""
        return np.asarray(self.design.candidates.draws_on @ self.weights[[-1]].toarray()[0])

    def candidate_scores(self, rows: Array) -> Array:
        """(candidates, rows, intercepts), for rows of the target."""
        features = (one[rows] for one in self.design.features)
        return self.posterior.scores(self.design.values[:, rows], features)

    def responses(self, candidate_scores: Array) -> Array:
        """(models, rows, outputs)."""
        likelihood = self.design.target.likelihood
        return likelihood.bound(likelihood.mean(mix(self.weights, candidate_scores)))

    def predictor(self, model: int) -> Predictor:
        """One model, collapsed into a function of new rows."""
        design, posterior = self.design, self.posterior
        candidates, likelihood = design.candidates, design.target.likelihood
        weights, matrices = self.weights[[model]].toarray()[0], dict[int, Array]()
        for place in np.flatnonzero(weights * posterior.scales):
            one = candidates.candidates[place]
            if one.expert is not None:
                matrix = np.eye(likelihood.width) if one.recoding is None else one.recoding
                matrices[one.expert] = (
                    matrices.get(one.expert, 0) + weights[place] * posterior.scales[place] * matrix
                )
        parts = zip(design.bases, candidates.users, posterior.corrections, strict=True)
        corrections = [basis.function(mix(weights[users], part)) for basis, users, part in parts]
        function = ScoreFunction(
            weights @ posterior.intercepts,
            tuple((candidates.experts[k], matrix) for k, matrix in matrices.items()),
            tuple(correction for correction in corrections if correction.weights.any()),
        )
        return Predictor(likelihood, ((1.0, function),))


def make_design(
    summaries: SourceSummaries,
    learned: LearnedPrior,
    target: Sample,
    sources: Sequence[Sample],
    seed: Seed,
) -> TargetDesign:
    """An expert that saw a person's rows in a source would look too good on that person in the
    target, so there it is replaced by one fitted without that person."""
    rows, likelihood = target.rows, target.likelihood
    candidates = make_candidates(summaries, learned, rows, likelihood)
    by_expert = candidates.expert_values(rows)
    blinded: dict[int, Matrix] = {}  # the points of the kernels that project on the experts
    rng = generator(child(seed, "design"))
    shared = rng.permutation(_shared_groups(target, sources))
    for part in _cross_fits(shared, sources):
        assert target.groups is not None
        kept = [s if s.groups is None else s[~np.isin(s.groups, part)] for s in sources]
        changed = {k for k, source in enumerate(sources) if len(kept[k]) < len(source)}
        blind = make_candidates(
            refit(summaries, kept, changed, child(seed, "experts")), learned, rows, likelihood
        )
        inside = np.isin(target.groups, part)
        for values, unseen in zip(by_expert, blind.expert_values(rows[inside]), strict=True):
            values[inside] = unseen
        pick = np.arange(len(target)) + len(target) * inside
        for k, kernel in enumerate(blind.kernels):
            if kernel.projection is not None:
                before = blinded[k] if k in blinded else candidates.kernels[k].points(rows)
                blinded[k] = stack([before, kernel.points(rows)])[pick]
    landmarks = choose_landmarks(rows, rng)
    bases = [
        make_basis(one, blinded[k] if k in blinded else one.points(rows), rows.codes, landmarks)
        for k, one in enumerate(candidates.kernels)
    ]
    values = candidates.values(by_expert, (len(target), likelihood.width))
    return TargetDesign(target, summaries, candidates, tuple(by_expert), values, tuple(bases))


def _cross_fits(shared: Array, sources: Sequence[Sample]) -> list[Array]:
    """The shared people, in as few parts as the sources can spare."""
    shares = [np.isin(s.groups, shared).mean() for s in sources if s.groups is not None and len(s)]
    count = min(math.ceil(np.mean(shares or [0]) / _SPARED_AT_ONCE), _CROSS_FITS, len(shared))
    return np.array_split(shared, count) if count else []


def _shared_groups(target: Sample, sources: Sequence[Sample]) -> Array:
    """The sorted codes of the groups that have rows in both the target and some source."""
    theirs = [source.groups for source in sources if source.groups is not None]
    if target.groups is None or not theirs:
        return np.zeros(0, dtype=int)
    return np.intersect1d(target.groups, np.concatenate(theirs))

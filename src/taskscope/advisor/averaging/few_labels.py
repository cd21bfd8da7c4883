"""The model for a target of too few labels to validate anything: the prior, and little more."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from taskscope.advisor.averaging.evidence import intercept_precision
from taskscope.advisor.averaging.predictor import Predictor, ScoreFunction
from taskscope.advisor.averaging.prior import TIERS, LearnedPrior
from taskscope.advisor.learners.glm import NormalPrior, fit_glm
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.summary import SourceSummaries, SourceSummary
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Roles:
    """Of each source, judged by the other sources alone."""

    followed: Mask  # its labels can be predicted, and are coded as most sources' are
    recoded: Mask

    @staticmethod
    def of(summaries: SourceSummaries) -> Roles:
        """A source is recoded if some cluster trusts it only after recoding its labels."""
        recoded = np.zeros(len(summaries.each), dtype=bool)
        for found in summaries.clusters:
            recoded[list({*found.cluster.trusted} - {*found.cluster.agreeing})] = True
        comparable = np.array(summaries.comparable, dtype=bool)
        return Roles(comparable & ~summaries.uninformative & ~recoded, recoded)


def prior_predictor(summaries: SourceSummaries, learned: LearnedPrior, target: Sample) -> Predictor:
    """The clusters' and the sources' experts at their prior weights, updated by `follow`."""
    clusters = [(found.cluster.trust.sum(), found.summary) for found in summaries.clusters]
    followed = Roles.of(summaries).followed
    if not followed.any():  # their experts are then close to constants
        followed = np.array(summaries.comparable, dtype=bool)
    singles = [
        (one.rows, one) for one, own in zip(summaries.each, followed, strict=True) if one and own
    ]
    options = [
        (share * size / sum(size for size, _ in found), summary)
        for share, found in (
            (learned.families["cluster"], clusters),
            (learned.families["single"], singles),
        )
        for size, summary in found
    ]
    if not options:
        raise InputError(
            "The target has too few labels to learn from, and no source has varied labels of its "
            "sort. Label more rows, or add such a source."
        )
    return follow(options, target)


def follow(options: list[tuple[float, SourceSummary]], target: Sample) -> Predictor:
    """Average experts by prior weight and evidence, each with an offset and a scale fitted to the
    labels. The noise is taken from the sources, and no correction is fitted."""
    likelihood = target.likelihood
    shares, summaries = zip(*options, strict=True)
    variations, tiers = [one.variation for one in summaries], len(TIERS) - 1

    def spreads(name: str) -> Array:
        return np.concatenate([getattr(one, name) for one in variations])

    intercepts = np.repeat([one.intercepts for one in variations], tiers, axis=0)
    logits, scales = np.log(np.outer(shares, TIERS[:tiers])).ravel(), np.ones(len(intercepts))
    if len(target):
        values = np.repeat([one.expert.predict(target.rows) for one in summaries], tiers, axis=0)
        levels = values.mean(axis=1)
        precision = intercept_precision(
            likelihood, spreads("offset_spreads"), spreads("shape_spreads")
        )
        prior = NormalPrior(
            intercepts + levels, precision, scales[:, None], spreads("scale_spreads")[:, None] ** -2
        )
        weights = target.weights / np.average(
            [one.dispersion for one in variations], weights=shares
        )
        fit = fit_glm(
            likelihood, target.labels, weights, (values - levels[:, None])[:, None], prior
        )
        scales, logits = fit.slopes[:, 0], logits + fit.log_evidence
        intercepts = fit.intercepts[:, 0] - scales[:, None] * levels
    chances = softmax(logits)
    factors = (chances * scales).reshape(-1, tiers).sum(axis=1)
    experts = tuple(
        (one.expert, factor * np.eye(likelihood.width))
        for one, factor in zip(summaries, factors, strict=True)
    )
    return Predictor(likelihood, ((1.0, ScoreFunction(chances @ intercepts, experts, ())),))

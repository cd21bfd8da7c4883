"""The engine's uncertainty about the target's function, as one Gaussian over a pool of rows.

The engine averages candidates, each of which says: scores = intercepts + scale * expert + a
Gaussian process. By the law of total variance, the mixture's covariance is that between the
candidates' means, plus the mean of their own. Labels that are not normal enter by Laplace's
approximation, and several classes share one covariance, as they do in the engine.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from taskscope.advisor.averaging.candidates import AMPLITUDES
from taskscope.advisor.averaging.design import TargetDesign
from taskscope.advisor.averaging.evidence import fit_candidates
from taskscope.advisor.averaging.few_labels import prior_predictor
from taskscope.advisor.averaging.prior import LearnedPrior
from taskscope.advisor.learners.rows import mix
from taskscope.advisor.likelihoods import Likelihood
from taskscope.core.arrays import Array

# A model of few labels is too sure of itself, and a row that it is sure of would never be chosen.
# So its predictions are moved this share of the way to their mean.
_HEDGE = 0.3
_STEP = 1e-3  # of a function value, for numerical derivatives
_LEAST_SHARE = 1e-3  # a kernel with less of the weight is left out, to save time


@dataclass(frozen=True, eq=False)
class Belief:
    """At each row, the expected loss is `irreducible + sensitivity * variance`."""

    covariance: Array  # (rows, rows), of the function values
    noise: Array  # the variance with which a label measures its row's function value
    sensitivity: Array
    irreducible: Array
    predictions: Array  # (rows, outputs), of today's model


@dataclass(frozen=True, eq=False)
class Mixture:
    """What the labels so far say of the candidates, at all rows of a design."""

    weights: Array  # (candidates,)
    choice: Array  # (amplitudes, pairs): probabilities, given the pair's candidate
    means: Array  # (candidates, rows, width): function values
    scores: Array  # (rows, intercepts), of today's model
    dispersion: float


def fitted_mixture(design: TargetDesign, labeled: int) -> Mixture:
    """Given the labels of the first `labeled` rows."""
    rows, likelihood = np.arange(labeled), design.target.likelihood
    sample = design.target.labels_of(rows)
    posterior = fit_candidates(design.candidates, sample, design.values, design.features, rows)
    weights = posterior.probabilities()[[-1]].toarray()[0]
    scores = posterior.scores(design.values, design.features)
    held_out = likelihood.mean(mix(weights, posterior.leave_one_out))
    return Mixture(
        weights,
        posterior.choice,
        _function_values(likelihood, scores),
        mix(weights, scores),
        float(likelihood.dispersion(sample.labels, held_out, sample.weights)),
    )


def prior_mixture(design: TargetDesign, learned: LearnedPrior, labeled: int) -> Mixture:
    """For too few labels to weigh the candidates."""
    candidates, target, summaries = design.candidates, design.target, design.summaries
    pairs = zip(summaries.each, summaries.comparable, strict=True)
    dispersions = [one.variation.dispersion for one, comparable in pairs if one and comparable]
    scores = np.zeros((len(target), target.likelihood.intercepts))
    if dispersions:
        today = prior_predictor(summaries, learned, target[np.arange(labeled)])
        scores = today.functions[0][1].predict(target.rows)
    values = design.values - design.values.mean(axis=1, keepdims=True)
    # Today's model takes the labels to be coded as most sources' are.
    as_coded = [one.recoding is None for one in candidates.candidates]
    weights = candidates.priors[[-1]].toarray()[0] * as_coded
    return Mixture(
        weights / weights.sum(),
        np.exp(candidates.log_pair_prior),
        _function_values(target.likelihood, candidates.field("scale")[:, None, None] * values),
        scores,
        float(np.median(dispersions or 1.0)),
    )


def make_belief(
    design: TargetDesign, mixture: Mixture, measured: int, uncensored: float = 1.0
) -> Belief:
    """About the rows after the first `measured`. A label shows the `uncensored` share of what it
    could."""
    target, candidates, weights = design.target, design.candidates, mixture.weights
    likelihood, pool = target.likelihood, slice(measured, None)
    means = likelihood.mean(mixture.scores)
    hedged = (1 - _HEDGE) * means + _HEDGE * means.mean(axis=0)
    information, sensitivity = local_terms(likelihood, likelihood.scores_of(hedged))
    precision = likelihood.precision(target.labels)
    information = uncensored * precision * information / mixture.dispersion
    unit = 1 / information.mean()  # the engine states amplitudes in a typical label's noise

    offsets = candidates.field("offset_spread") ** 2
    offset = _typical(np.where(np.isinf(offsets), unit, offsets), weights)
    followed = _function_values(likelihood, mix(weights, design.values))
    scale = _typical(candidates.field("scale_spread") ** 2, weights) / likelihood.degrees
    common = np.c_[
        np.full(len(target), np.sqrt(offset)), np.sqrt(scale) * (followed - followed.mean(axis=0))
    ]
    apart = (mixture.means - mix(weights, mixture.means))[:, pool]
    apart *= np.sqrt(weights / likelihood.degrees)[:, None, None]
    between = np.hstack(list(apart))
    covariance = between @ between.T
    for basis, share, amplitude in zip(design.bases, *_kernels(design, mixture), strict=True):
        if share > _LEAST_SHARE:
            own = np.sqrt(amplitude * unit) * (basis.features - basis.features.mean(axis=0))
            factor = posterior_factor(np.c_[common, own], information[:measured])
            covariance += share * (factor @ factor.T)
    return Belief(
        covariance,
        1 / information[pool],
        (precision * sensitivity)[pool],
        mixture.dispersion * _noise_loss(likelihood, hedged)[pool],
        means[pool],
    )


def posterior_factor(features: Array, information: Array) -> Array:
    """F such that F F' is the covariance of `features @ theta` at the later rows, for theta ~
    N(0, I), once the first rows are measured with the precisions `information`."""
    seen, rest = np.split(features, [len(information)])
    if not len(seen):
        return rest
    root = np.linalg.cholesky(np.eye(seen.shape[1]) + seen.T @ (information[:, None] * seen))
    return np.asarray(scipy.linalg.solve_triangular(root, rest.T, lower=True).T)


def local_terms(likelihood: Likelihood, scores: Array) -> tuple[Array, Array]:
    """For each row, at unit dispersion: Fisher's information on one function value, and the loss
    per unit of variance in all of them.

    With J the slopes of the expected responses and V = N N' their covariance, the information is
    J' V^+ J. The loss is the likelihood's deviance, to which its default metric is proportional.
    """
    means = likelihood.mean(scores)
    steps = _STEP * np.broadcast_to(
        np.eye(likelihood.width), (likelihood.width, likelihood.intercepts)
    )
    moved = likelihood.mean(scores + steps[:, None])  # (width, rows, outputs)
    slopes = (moved - means).transpose(1, 2, 0) / _STEP
    roots = likelihood.noise(means, np.eye(likelihood.outputs)[:, None])  # each column of N
    whitened = np.linalg.pinv(roots.transpose(1, 2, 0), 1e-6) @ slopes
    information = (whitened**2).sum(axis=(1, 2)) / likelihood.degrees
    return (
        np.maximum(information, 1e-9 * information.mean() + 1e-100),
        likelihood.deviance(means, moved).sum(axis=0) / _STEP**2,
    )


def _noise_loss(likelihood: Likelihood, means: Array) -> Array:
    """A deviance is expected to equal the dispersion, and a squared error the variance."""
    if likelihood.has_dispersion:
        return np.ones(len(means))
    return np.asarray(likelihood.variance(means).sum(axis=1))


def _kernels(design: TargetDesign, mixture: Mixture) -> tuple[Array, Array]:
    """Each kernel's weight, and its typical amplitude."""
    kernels, owners = design.candidates.pairs
    chances, count = mixture.choice * mixture.weights[owners], len(design.bases)
    shares = np.bincount(kernels, chances.sum(axis=0), count)
    logs = np.bincount(kernels, np.log(AMPLITUDES) @ chances, count)
    return shares, np.exp(logs / np.maximum(shares, 1e-100))


def _typical(variances: Array, weights: Array) -> float:
    """The geometric mean. The priors have long tails, which would make up most of a plain mean."""
    return float(np.exp(weights @ np.log(variances + 1e-100)))


def _function_values(likelihood: Likelihood, scores: Array) -> Array:
    """Of several classes only the differences count, and of thresholds only their common shift."""
    level = scores.mean(axis=-1, keepdims=True)
    return np.asarray(scores - level if likelihood.width > 1 else level)

"""Fit every candidate to some of the target's rows: in closed form, or by Laplace's method."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from taskscope.advisor.averaging.candidates import CandidateSet
from taskscope.advisor.averaging.gaussian_process import Slopes, fit_process
from taskscope.advisor.averaging.posterior import Posterior
from taskscope.advisor.learners.glm import NormalPrior, fit_glm, working_residuals
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array

# Real noise is not normal, so the evidence for kernels and amplitudes overstates what rows show.
TEMPER, TEMPER_OF_RESIDUALS = 0.75, 0.5
# No candidate is the truth, so past this many labels their evidence grows only with the root.
LINEAR_ROWS = 50.0
KURTOSIS = 3.0  # residuals with longer tails than this are tempered further
OTHER_UNITS = 2.0  # a ratio of the labels' spreads
STEP_SPREAD = 0.25
FREE_OFFSET = 1.2  # on the scale of the link


def fit_candidates(
    candidates: CandidateSet, sample: Sample, values: Array, features: Iterable[Array]
) -> Posterior:
    """`values` are the candidates' (candidates, rows, width), and `features` are each kernel's."""
    sample = replace(sample, weights=sample.weights / sample.weights.mean())
    levels = sample.weights @ values / len(sample)
    fit = _conjugate if sample.likelihood.is_conjugate else _laplace
    posterior = fit(candidates, sample, values - levels[:, None], levels, features)
    power = (1 + len(sample) * sample.likelihood.degrees / LINEAR_ROWS) ** -0.5
    intercepts = posterior.intercepts - posterior.scales[:, None] * levels
    return replace(posterior, log_evidence=power * posterior.log_evidence, intercepts=intercepts)


def _expected_intercepts(candidates: CandidateSet, sample: Sample, levels: Array) -> Array:
    """The prior means of the scores at the mean row."""
    baseline = sample.likelihood.baseline(sample.labels)
    pairs = zip(candidates.candidates, levels, strict=True)
    return np.array([baseline if c.intercepts is None else c.intercepts + at for c, at in pairs])


def _conjugate(
    candidates: CandidateSet,
    sample: Sample,
    values: Array,
    levels: Array,
    features: Iterable[Array],
) -> Posterior:
    """Normal labels. Offset and scale have normal priors, and are integrated out exactly."""
    n, weights = len(sample), sample.weights
    level = weights @ sample.labels / n
    y = sample.labels - level
    unit = float(np.sqrt(weights @ y[:, 0] ** 2 / n)) or 1.0
    ratio = unit / candidates.field("label_spread")
    conversion = np.where(np.abs(np.log(ratio)) > np.log(OTHER_UNITS), ratio, 1.0)
    scales = conversion * candidates.field("scale")
    residuals = y - scales[:, None, None] * values
    squares = residuals[:, :, 0] ** 2 @ weights
    # Priors in the label's units must be restated in the noise's, which is estimated for that.
    noise = np.clip(squares / n, 1e-6 * unit**2, unit**2)
    gaps = (level - _expected_intercepts(candidates, sample, levels))[:, 0]
    spreads = candidates.field("offset_spread")
    gaps, offset_gain = (
        np.where(np.isinf(spreads), 0, gaps),
        n * np.where(np.isinf(spreads), 1, spreads**2 / noise),
    )
    misfit = n * gaps**2 / (1 + offset_gain)
    variance = (conversion * candidates.field("scale_spread")) ** 2 / noise
    # An expert is never used the wrong way round: that is a candidate of its own.
    term = Slopes(values, variance, -scales, misfit)
    process = fit_process(residuals, weights, features, candidates, TEMPER, 1, term)
    total = np.maximum(squares + misfit, 1e-12 * n * unit**2)
    log_evidence = -TEMPER / 2 * ((n - 1) * np.log(total / unit**2) + np.log1p(offset_gain))
    intercepts, scales = level - (gaps / (1 + offset_gain))[:, None], scales + process.slopes
    held_out = intercepts[:, None] + scales[:, None, None] * values + process.leave_one_out
    return Posterior(
        candidates,
        log_evidence + process.log_evidence,
        intercepts - process.levels,
        scales,
        process.corrections,
        process.choice,
        held_out,
        np.c_[offset_gain, variance * (values[:, :, 0] ** 2 @ weights)],
    )


def _laplace(
    candidates: CandidateSet,
    sample: Sample,
    values: Array,
    levels: Array,
    features: Iterable[Array],
) -> Posterior:
    """Any other likelihood, in three steps.

    Intercepts and scale are fitted under the likelihood. A Gaussian process smooths the working
    residuals, which is one Newton step toward the correction's mode. Its leave-one-out values then
    join the first fit with a factor of their own, which sets the length of that step.
    """
    likelihood, labels, weights, n = sample.likelihood, sample.labels, sample.weights, len(sample)
    spreads = candidates.field("offset_spread")
    spreads = np.where(np.isinf(spreads), FREE_OFFSET, spreads)
    prior = NormalPrior(
        _expected_intercepts(candidates, sample, levels),
        np.eye(likelihood.intercepts) / spreads[:, None, None] ** 2,
        candidates.field("scale")[:, None],
        candidates.field("scale_spread")[:, None] ** -2.0,
    )
    first = fit_glm(likelihood, labels, weights, values[:, None], prior)
    gradient, curvature = working_residuals(likelihood, labels, first.scores)
    curvature = np.maximum(curvature @ weights / n, 0.05 / likelihood.width)
    residuals = gradient / curvature[:, None, None]
    residuals -= (weights @ residuals / n)[:, None]
    squares = np.einsum("cnw,cnw->cn", residuals, residuals)
    kurtosis = n * (squares**2).sum(axis=1) / (squares.sum(axis=1) ** 2 + 1e-100)
    temper = TEMPER_OF_RESIDUALS / np.maximum(
        (kurtosis - 1) * likelihood.degrees / (KURTOSIS - 1), 1
    )
    process = fit_process(residuals, weights, features, candidates, temper, likelihood.degrees)

    left = ((residuals - process.leave_one_out) ** 2).sum(axis=(1, 2))
    length = np.clip(squares.sum(axis=1) / (left + 1e-100), 1, 20)
    prior = replace(
        prior,
        slopes=np.c_[prior.slopes, length],
        slope_precision=np.c_[prior.slope_precision, (STEP_SPREAD * length) ** -2],
    )
    predictors = np.stack([values, process.leave_one_out], axis=1)
    start = first.intercepts, np.c_[first.slopes, np.ones(len(values))]
    second = fit_glm(likelihood, labels, weights, predictors, prior, start=start)
    scales, lengths = np.maximum(second.slopes, 0).T
    corrections = zip(candidates.users, process.corrections, strict=True)
    return Posterior(
        candidates,
        # Least squares can overrate a correction, which the likelihood of its held-out values caps.
        np.minimum(first.log_evidence + process.log_evidence, second.log_evidence),
        second.intercepts[:, 0] - lengths[:, None] * process.levels,
        scales,
        tuple(lengths[users, None, None] * correction for users, correction in corrections),
        process.choice,
        second.scores,
        np.c_[
            n * curvature * spreads**2,
            first.slope_precision[:, 0] / prior.slope_precision[:, :1] - 1,
        ],
    )

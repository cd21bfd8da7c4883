"""Fit every candidate to some of the target's rows: in closed form, or by Laplace's method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advisor.averaging.candidates import CandidateSet
from taskscope.advisor.averaging.gaussian_process import ProcessFit, Slopes, fit_process
from taskscope.advisor.averaging.posterior import Posterior
from taskscope.advisor.learners.glm import (
    GlmFit,
    NormalPrior,
    fit_glm,
    null_dispersion,
    working_residuals,
)
from taskscope.advisor.learners.principal_axes import PrincipalAxes
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array

# Real noise is not normal, so the evidence for kernels and amplitudes overstates what rows show.
TEMPER, TEMPER_OF_RESIDUALS = 0.75, 0.5
# No candidate is the truth, so past this many labels their evidence grows only with the root.
# That hardly changes the model, but without it the intervals of gains cover too seldom.
LINEAR_ROWS = 50.0
KURTOSIS = 3.0  # residuals with longer tails than this are tempered further
OTHER_UNITS = 2.0  # a ratio of the labels' spreads
STEP_SPREAD = 0.25
FREE_OFFSET = 1.2  # on the scale of the link
_SHAPE_CORRELATION = 0.5  # of neighboring intercepts


def fit_candidates(
    candidates: CandidateSet,
    sample: Sample,
    values: Array,
    features: Sequence[Array],
    rows: Array | None = None,
) -> Posterior:
    """`values` are the candidates' (candidates, rows, width), and `features` are each kernel's.
    The sample has these `rows` of both, by default all."""
    rows = np.arange(len(sample)) if rows is None else rows
    sample = replace(sample, weights=sample.weights / sample.weights.mean())
    values = values.take(rows, axis=1)
    levels = sample.weights @ values / len(sample)
    values -= levels[:, None]
    bases = [PrincipalAxes.of(one, rows, sample.weights) for one in features]
    fit = _conjugate if sample.likelihood.is_conjugate else _laplace
    posterior = fit(candidates, sample, values, levels, bases)
    power = (1 + len(sample) * sample.likelihood.degrees / LINEAR_ROWS) ** -0.5
    power /= (sample.weights**2).mean()  # Kish's effective share of the rows
    intercepts = posterior.intercepts - posterior.scales[:, None] * levels
    return replace(posterior, log_evidence=power * posterior.log_evidence, intercepts=intercepts)


def intercept_precision(likelihood: Likelihood, offsets: Array, shapes: Array) -> Array:
    """(models, intercepts, intercepts), from the spreads of a common offset and of the shape."""
    steps = np.arange(likelihood.intercepts)
    if likelihood.width == likelihood.intercepts:
        return np.asarray(np.eye(len(steps)) / offsets[:, None, None] ** 2)
    neighbors = _SHAPE_CORRELATION ** np.abs(steps[:, None] - steps)
    shapes = np.minimum(shapes, likelihood.free_shape)
    return np.linalg.inv(offsets[:, None, None] ** 2 + shapes[:, None, None] ** 2 * neighbors)


def _expected_intercepts(candidates: CandidateSet, sample: Sample, levels: Array) -> Array:
    """The prior means of the scores at the mean row."""
    likelihood = sample.likelihood
    baseline = likelihood.baseline(sample.labels)
    found = np.tile(baseline, (len(candidates), 1))
    for row, candidate, level in zip(found, candidates.candidates, levels, strict=True):
        if candidate.intercepts is None:
            continue
        if np.isfinite(candidate.offset_spread):
            row[:] = candidate.intercepts + level
        elif likelihood.width < likelihood.intercepts:  # the source's shape at the labels' level
            row[:] = candidate.intercepts + (baseline - candidate.intercepts).mean()
    return found


def _conjugate(
    candidates: CandidateSet,
    sample: Sample,
    values: Array,
    levels: Array,
    bases: Sequence[PrincipalAxes],
) -> Posterior:
    """Normal labels. Offset and scale have normal priors, and are integrated out exactly."""
    n, weights = len(sample), sample.weights
    level = weights @ sample.labels / n
    y = sample.labels - level
    unit = float(np.sqrt(weights @ y[:, 0] ** 2 / n)) or 1.0
    ratio = unit / candidates.field("label_spread")
    conversion = np.where(np.abs(np.log(ratio)) > np.log(OTHER_UNITS), ratio, 1.0)
    scales = conversion * candidates.field("scale")
    residuals = -scales[:, None, None] * values
    residuals += y
    squares = np.einsum("cnw,cnw,n->c", residuals, residuals, weights)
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
    process = fit_process(residuals, weights, bases, candidates, TEMPER, 1, term)
    total = np.maximum(squares + misfit, 1e-12 * n * unit**2)
    log_evidence = -TEMPER / 2 * ((n - 1) * np.log(total / unit**2) + np.log1p(offset_gain))
    intercepts, scales = level - (gaps / (1 + offset_gain))[:, None], scales + process.slopes
    # With many rows these arrays are most of the memory, so the residuals' is used again.
    held_out = np.multiply(scales[:, None, None], values, out=residuals)
    held_out += process.leave_one_out
    held_out += intercepts[:, None]
    return Posterior(
        candidates,
        log_evidence + process.log_evidence,
        intercepts - process.levels,
        scales,
        process.corrections,
        process.choice,
        held_out,
        np.c_[offset_gain, variance * np.einsum("cnw,cnw,n->c", values, values, weights)],
        tuple(basis.spectrum for basis in bases),
    )


def _laplace(
    candidates: CandidateSet,
    sample: Sample,
    values: Array,
    levels: Array,
    bases: Sequence[PrincipalAxes],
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
        intercept_precision(likelihood, spreads, candidates.field("shape_spread")),
        candidates.field("scale")[:, None],
        candidates.field("scale_spread")[:, None] ** -2.0,
    )
    # Each candidate has its own dispersion, by which its prior is scaled in place of the weights.
    null = null_dispersion(likelihood, labels, weights)
    scaled, dispersions = weights / null, _relative_dispersions(sample, values, null)
    first = fit_glm(likelihood, labels, scaled, values[:, None], prior.scaled(dispersions))
    process, curvature, explained = _smooth_residuals(candidates, sample, first.scores, bases)
    first = replace(first, scores=np.zeros(0))  # large, and of no further use
    length = np.ones(len(values)) if likelihood.has_dispersion else explained
    prior = replace(
        prior,
        slopes=np.c_[prior.slopes, length],
        slope_precision=np.c_[prior.slope_precision, (STEP_SPREAD * length) ** -2],
    )
    predictors = np.stack([values, process.leave_one_out], axis=1)
    start = first.intercepts, np.c_[first.slopes, np.ones(len(values))]
    prior = prior.scaled(dispersions)
    second = fit_glm(likelihood, labels, scaled, predictors, prior, start=start)
    scales, lengths = np.maximum(second.slopes, 0).T
    corrections = zip(candidates.users, process.corrections, strict=True)
    return Posterior(
        candidates,
        # Least squares can overrate a correction, which the likelihood of its held-out values caps.
        np.minimum(_evidence(first, sample) + process.log_evidence, _evidence(second, sample)),
        second.intercepts[:, 0] - lengths[:, None] * process.levels,
        scales,
        tuple(lengths[users, None, None] * correction for users, correction in corrections),
        process.choice,
        second.scores,
        np.c_[
            n * curvature / (null * dispersions) * spreads**2,
            first.slope_precision[:, 0] / prior.slope_precision[:, :1] - 1,
        ],
        tuple(basis.spectrum for basis in bases),
    )


def _smooth_residuals(
    candidates: CandidateSet, sample: Sample, scores: Array, bases: Sequence[PrincipalAxes]
) -> tuple[ProcessFit, Array, Array]:
    """The Gaussian process on the working residuals at `scores`. Also, for each candidate, the mean
    curvature, and its squared residuals over what the process leaves of them, from 1 to 20."""
    likelihood, weights, n = sample.likelihood, sample.weights, len(sample)
    residuals, curvature = working_residuals(likelihood, sample.labels, scores)
    least = 1e-100 if likelihood.has_dispersion else 0.05 / likelihood.width
    curvature = np.maximum(curvature @ weights / n, least)
    residuals = residuals / curvature[:, None, None]
    residuals -= (weights @ residuals / n)[:, None]
    squares = np.einsum("cnw,cnw->cn", residuals, residuals)
    squares, fourths = squares.sum(axis=1), np.einsum("cn,cn->c", squares, squares)
    kurtosis = n * fourths / (squares**2 + 1e-100)
    temper = TEMPER_OF_RESIDUALS / np.maximum(
        (kurtosis - 1) * likelihood.degrees / (KURTOSIS - 1), 1
    )
    process = fit_process(residuals, weights, bases, candidates, temper, likelihood.degrees)
    residuals -= process.leave_one_out
    left = np.einsum("cnw,cnw->c", residuals, residuals)
    return process, curvature, np.clip(squares / (left + 1e-100), 1, 20)


def _relative_dispersions(sample: Sample, values: Array, null: float) -> Array:
    """Each candidate's over `null`, from its expert at the labels' mean."""
    likelihood = sample.likelihood
    if not likelihood.has_dispersion:
        return np.ones(len(values))
    means, weights = likelihood.mean(values), sample.response_weights
    means *= ((weights @ sample.responses + 1e-30) / (weights @ means))[:, None]
    return np.clip(likelihood.dispersion(sample.labels, means, sample.weights) / null, 1e-4, 1)


def _evidence(fit: GlmFit, sample: Sample) -> Array:
    """A dispersion is integrated out, as the variance of normal labels is."""
    if not sample.likelihood.has_dispersion:
        return fit.log_evidence
    deviance = np.maximum(-2 * fit.log_posterior, 1e-9)
    return np.asarray(-TEMPER / 2 * ((len(sample) - 1) * np.log(deviance) + fit.log_volume))

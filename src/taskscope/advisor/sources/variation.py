"""How much tasks differ from their common expert in offset and scale: a random-effects model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, softmax

from taskscope.advisor.learners.glm import working_residuals
from taskscope.advisor.learners.ridge import task_means
from taskscope.advisor.sources.fitting import ExpertFit
from taskscope.core.arrays import Array

# The hyperpriors, which are all that one source leaves: log-normal around these spreads.
OFFSET_SPREAD = 0.2  # in standard deviations of a row's working residual
SCALE_SPREAD = 0.15
SHAPE_SPREAD = 0.15  # of one of several intercepts, such as the log hazard in an interval
HYPERPRIOR_WIDTH = 1.0
QUANTILES = (0.35, 0.85)
_STEPS = np.linspace(-4, 4, 33)


@dataclass(frozen=True, eq=False)
class Variation:
    """What to expect of a new task. Each spread is a standard deviation, at two `QUANTILES` of its
    posterior, since few sources leave the spread itself uncertain."""

    intercepts: Array
    offset_spreads: Array
    scale_spreads: Array
    shape_spreads: Array  # of the intercepts around their common offset, if they have one
    noise: float  # the standard deviation of a row's working residual
    dispersion: float

    @staticmethod
    def assumed(intercepts: Array, noise: float, dispersion: float) -> Variation:
        """What the hyperpriors expect where no source's rows can be seen."""
        steps = np.exp(HYPERPRIOR_WIDTH * ndtri(QUANTILES))
        offsets, scales, shapes = np.outer(
            [OFFSET_SPREAD * noise, SCALE_SPREAD, SHAPE_SPREAD], steps
        )
        return Variation(intercepts, offsets, scales, shapes, noise, dispersion)

    def with_offsets(self, intercepts: Array, rows: Array) -> Variation:
        """With the spread that these (tasks, intercepts) show, each estimated from so many rows."""
        variances, typical = self.noise**2 / rows[:, None], OFFSET_SPREAD * self.noise
        spreads = _new_task(intercepts, variances, typical, intercepts.shape[1])[1]
        return replace(self, offset_spreads=spreads)


def estimate_variation(fit: ExpertFit) -> Variation:
    """From each source's intercepts, and its slope on the expert's held-out values."""
    pooled, tasks = fit.pooled, fit.pooled.tasks
    sample, likelihood = pooled.sample, pooled.sample.likelihood
    gradient, curvature = working_residuals(likelihood, sample.labels, fit.scores)
    dispersion = float(
        likelihood.dispersion(sample.labels, likelihood.mean(fit.scores), sample.weights)
    )
    gradient, curvature = gradient / dispersion, curvature / dispersion + 1e-100
    noise = float(curvature.mean() * likelihood.degrees / likelihood.width) ** -0.5

    intercepts, shape, shapes = fit.intercepts, np.zeros(1), np.zeros(len(QUANTILES))
    if likelihood.width > 1:  # only their differences count
        intercepts = intercepts - intercepts.mean(axis=1, keepdims=True)
    elif likelihood.intercepts > 1:
        each = likelihood.derivatives(sample.labels, fit.scores).curvature
        each = np.array([np.bincount(tasks, column) for column in each.T]).T + 0.1
        common = np.average(intercepts, axis=0, weights=each)
        levels = np.average(intercepts - common, axis=1, weights=each, keepdims=True)
        shape, shapes = _new_task(intercepts - levels, 1 / each, SHAPE_SPREAD, len(common))
        intercepts = levels
    variances = noise**2 / np.bincount(tasks)[:, None]
    center, offsets = _new_task(intercepts, variances, OFFSET_SPREAD * noise, likelihood.degrees)

    values = fit.held_out - task_means(fit.held_out, tasks, curvature)[tasks]
    if likelihood.width > 1:
        values -= values.mean(axis=1, keepdims=True)
    information = np.bincount(tasks, curvature * (values**2).sum(axis=1)) + 1e-6
    slopes = np.bincount(tasks, (gradient * values).sum(axis=1)) / information
    _, scales = _new_task(slopes[:, None], 1 / information[:, None], SCALE_SPREAD, 1)
    return Variation(center + shape, offsets, np.minimum(scales, 0.5), shapes, noise, dispersion)


def _new_task(estimates: Array, variances: Array, typical: float, free: int) -> tuple[Array, Array]:
    """The predictive mean and spreads for a new task, from (tasks, k) estimates with `free` free
    dimensions: estimate_s ~ N(mean, spread^2 + variance_s), with a flat prior on the mean."""
    spreads = typical * np.exp(HYPERPRIOR_WIDTH * _STEPS)
    precisions = 1 / (spreads[:, None, None] ** 2 + variances)
    total = precisions.sum(axis=1)
    means = (precisions * estimates).sum(axis=1) / total
    misfit = (precisions * (estimates - means[:, None]) ** 2).sum(axis=(1, 2))
    volume = (np.log(total) - np.log(precisions).sum(axis=1)).mean(axis=1)
    posterior = softmax(-(_STEPS**2 + misfit + free * volume) / 2)
    predictive = np.sqrt(spreads**2 + np.median(1 / total, axis=1))
    return posterior @ means, np.interp(QUANTILES, posterior.cumsum() - posterior / 2, predictive)

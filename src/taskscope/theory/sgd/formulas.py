"""Test errors in closed form: of given weights, of the oracle, and of the Bayes classifier."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr

from taskscope.core.arrays import Array
from taskscope.theory.sgd.settings import Settings


def error_of(magnetization: Array, norm: Array, noise: float, door: float | None) -> Array:
    """The test error of weights with magnetization m and squared norm q, elementwise.

    With s = sqrt(noise q) and the normal distribution function F, it is F(-m / s) for two clusters
    (`door` None), and F(-door / s) + (F((door - m) / s) - F((-door - m) / s)) / 2 for three. Zero
    weights get half wrong.
    """
    spread = np.sqrt(noise * np.maximum(norm, 1e-200))
    if door is None:
        return np.asarray(ndtr(-magnetization / spread))
    missed = ndtr((door - magnetization) / spread) - ndtr((-door - magnetization) / spread)
    return np.asarray(ndtr(-door / spread) + missed / 2)


def oracle_error(settings: Settings) -> float:
    """The least error of any classifier, even one that is told the target's direction."""
    noise = settings.noise[0]
    # noise * arccosh(exp(1 / (2 noise))), in a form that does not overflow.
    door = 0.5 + noise * math.log1p(math.sqrt(-math.expm1(-1 / noise)))
    return float(
        error_of(np.ones(()), np.ones(()), noise, door if settings.clusters == 3 else None)
    )


def bayes_error(settings: Settings) -> float | None:
    """The least error of any classifier that learns from these data. Known for two clusters.

    It is F(-sqrt(r' (R + diag(noise / alpha))^-1 r / noise_0)), where R holds the overlaps of the
    tasks' directions, r is its first row and alpha the samples per feature.
    """
    if settings.clusters == 3:
        return None
    overlaps = settings.overlaps
    blur = np.diag(np.divide(settings.noise, settings.samples_per_feature))
    explained = overlaps[0] @ np.linalg.solve(overlaps + blur, overlaps[0])
    return float(ndtr(-np.sqrt(explained / settings.noise[0])))

"""From what the posterior claims of a gain to what is to be expected, since no model is true.

The true z = -log(1 - gain) is taken to follow a split Student distribution around the claim for the
last fit, moved a little toward what the held-out labels show. Its two halves have other causes.

- A model that seems better is in fact worse only if its own error exceeds its distance from the
  other. So the scale toward 0 is small if either that error or the claim's is.
- The worse of two models is often worse than it seems, by the luck of its few rows.
- Where the labels contradict the claim by more than chance, the interval reaches toward them.

A model with only some of the sources is approximate, and most so halfway from none to all.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, stdtr, stdtrit

from taskscope.core.arrays import Array

_FREEDOM = 3


@dataclass(frozen=True, eq=False)
class Claims:
    """Of z: the posterior's value and error, and those that the labels show."""

    value: Array
    error: Array
    shown: Array
    shown_error: Array
    best: Array  # the value of the posterior mean itself
    final: float | Array  # the last fit's value over that of the folds
    leverage: float | Array  # the share of the advised model's loss that is its own error
    rows: float | Array


@dataclass(frozen=True)
class Calibration:
    """The defaults were fitted to true gains, as `python -m benchmarks gains` does it. But
    `inner_leverage` is raised from 0.36, at which small targets with linear rules were covered
    too seldom."""

    final: float = 0.62
    trust: float = 0.11  # in the labels, where they are more precise than the claim
    # The scales toward 0 and away from it, for a unit of each cause.
    inner_leverage: float = 0.41
    inner_error: float = 8.52
    inner_value: float = 0.17
    inner_gap: float = 0.26
    outer_error: float = 1.07
    outer_value: float = 0.03
    outer_gap: float = 0.84
    outer_rows: float = 0.69

    def gains(self, claims: Claims, confidence: float, margin: float) -> Array:
        z, error = claims.value * (1 + self.final * (claims.final - 1)), claims.error + 1e-100
        share = error**2 / (error**2 + claims.shown_error**2)
        center = z + self.trust * share * (claims.shown - claims.value)
        gap = np.sqrt(claims.value.clip(0) * (claims.best - claims.value).clip(0))
        own = self.inner_leverage * claims.leverage + 1e-100
        least = 1 / np.hypot(1 / own, 1 / (self.inner_error * error))
        # A gain of which the posterior and the labels are each sure by themselves keeps its sign.
        sure = (claims.value > 2 * error) & (claims.shown > 2 * claims.shown_error)
        least = np.where(sure, np.minimum(least, np.abs(center) / 5), least)
        inner = np.hypot(least, np.hypot(self.inner_value * z, self.inner_gap * gap))
        outer = np.hypot(self.outer_error * error, self.outer_rows / claims.rows)
        outer = np.hypot(outer, np.hypot(self.outer_value * z, self.outer_gap * gap))
        up = expit(4 * z / error)
        below, above = outer + up * (inner - outer), inner + up * (outer - inner)
        beyond = np.maximum(np.abs(claims.shown - z) - 2 * claims.shown_error, 0) / 2
        below = np.hypot(below, beyond * (claims.shown < z))
        above = np.hypot(above, beyond * (claims.shown > z))
        return split_student(center, (below, above), _FREEDOM, confidence, margin)


def split_student(
    center: Array, scales: tuple[Array, Array], freedom: float, confidence: float, margin: float
) -> Array:
    """(claims, 4): gain, low, high and the chance of a gain over `margin`, if z has this median,
    and these scales below and above it."""
    (below, above), reach = scales, stdtrit(freedom, (1 + confidence) / 2)
    ends = -np.expm1(np.minimum([-center, reach * below - center, -reach * above - center], 50))
    lead = center + np.log1p(-margin)
    chance = stdtr(freedom, lead / (np.where(lead > 0, below, above) + 1e-12))
    return np.vstack([ends, chance]).T

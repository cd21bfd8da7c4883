"""Between the theory's squared error and the metric that the user chose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from taskscope.advisor.forecast.curves import representatives
from taskscope.advisor.likelihoods.metrics import Metric, Scenarios
from taskscope.core.arrays import Array

_SEPARATIONS = np.linspace(4.5, 0, 19)
_SIMULATED_ROWS = 3000
_FAR = 600.0  # in logs; the ends of a link continue straight to here


@dataclass(frozen=True, eq=False)
class Scale:
    """A rising curve from log squared error to log loss, both relative to today's, alone."""

    squared: Array
    losses: Array
    confidence: float

    @staticmethod
    def of(metric: Metric, loss: float, rates: Array | None, confidence: float) -> Scale:
        """`loss` is today's; for AUC and accuracy, 1 minus the metric. Classes have `rates`."""
        if rates is None:
            ends = np.array([-_FAR, _FAR])
            return Scale(ends, ends / 2 if metric.name == "mae" else ends, confidence)
        squared, losses = (
            np.r_[values[0] - _FAR, values, values[-1] + _FAR]
            for values in _class_link(metric, rates)
        )
        today = np.interp(np.log(loss), losses, squared)
        return Scale(squared - today, losses - np.log(loss), confidence)

    @property
    def z(self) -> float:
        return float(ndtri((1 + self.confidence) / 2))

    def to_metric(self, ratio: Any) -> Array:
        """The factor on the loss, for a factor on the squared error."""
        return np.asarray(np.exp(np.interp(np.log(ratio), self.squared, self.losses)))

    def measured(self, gain: float, low: float, high: float) -> tuple[float, float]:
        """A gain and its interval, as the log of a factor on the squared error and its error."""
        factors = np.log(np.maximum(1 - np.array([gain, low, high]), 1e-6))
        value, worst, best = np.interp(factors, self.losses, self.squared)
        # An interval that reaches a gain of 100% has no end on this scale.
        width = worst - value + min(value - best, 2 * (worst - value))
        return float(value), float(width / (2 * self.z))

    def ends(self, name: str, draws: Array, weights: Array | None = None) -> dict[str, Any]:
        """The median of `draws` along the first axis, and its interval."""
        levels = [0.5, (1 - self.confidence) / 2, (1 + self.confidence) / 2]
        found = np.quantile(draws, levels, axis=0, weights=weights, method="inverted_cdf")
        return dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))


def _class_link(metric: Metric, rates: Array) -> Array:
    """Log squared error of a linear fit to 0/1 columns, and log loss, as normal classes close in.

    With many classes a softmax gains far more from a better direction than the linear fit does,
    so the theory's ratios cannot be applied to the loss as they are.
    """
    rates = rates[rates > 0]
    hits = np.eye(len(rates))[representatives(rates, _SIMULATED_ROWS)]
    noise, found = np.random.default_rng(0).standard_normal(hits.shape), []
    spread = np.linalg.eigvalsh(np.diag(rates) - np.outer(rates, rates))
    for separation in _SEPARATIONS:
        chances = softmax(np.log(rates) + separation * (separation * hits + noise), axis=1)
        loss = metric.losses(chances[None], Scenarios.certain(chances))[0, 0]
        found.append([np.sum(spread / (1 + separation**2 * spread)), max(loss, 1e-9)])
    squared, losses = np.log(found).T
    # Accuracy is flat while the commonest class always wins; a slight slope keeps an inverse.
    return np.array([squared, np.maximum.accumulate(losses) + 0.01 * (squared - squared[-1])])

"""One source's effect: variance saved, bias added, and how both change with more rows.

The variance that a source saves follows from sizes, noise and spectrum, which are well known. Its
distance from the target is not, and is taken to be what explains the gains that were measured.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax

from taskscope.advisor.forecast.curves import RATIOS, Losses, Shapes
from taskscope.advisor.forecast.scale import Scale
from taskscope.core.arrays import Array

MULTIPLES = (2, 5, 10)
_NAMES = ["variance_saved", "bias_added", *(f"gain_{k}x" for k in MULTIPLES)]
COLUMNS = [
    name + end for name in (*_NAMES, "hurts_beyond", "outgrown_at") for end in ("", "_low", "_high")
]
# As shares of the target's signal. Unrelated rules are at 2, and another unit puts them anywhere.
_DISTANCES = np.r_[np.geomspace(0.003, 10, 48), np.geomspace(12, 1e7, 80)]
_LOG_PRIOR = -2 * np.log1p(np.log(_DISTANCES / 0.3) ** 2 / 8) + np.log(
    np.gradient(np.log(_DISTANCES))
)
_WEIGHTS = np.geomspace(1e-4, 1, 13)
_LEAST_ERROR = 0.02  # the theory is not expected to match a measured gain more closely


class SourceForecaster:
    """Holds what all sources share. Arrays are (shapes, distances, ...)."""

    def __init__(self, shapes: Shapes, rows: int, scale: Scale, margin: float) -> None:
        self.shapes, self.rows, self.scale, self.margin = shapes, rows, scale, margin
        self.distances = RATIOS[shapes.ratio, None] * _DISTANCES
        self.target_sizes = rows * np.geomspace(1, 1000, 16)
        self.alone = shapes.losses(self.target_sizes).base
        self.source_sizes = np.geomspace(1, 1e7, 57)
        self.by_size = shapes.losses(rows, self.source_sizes)

    def forecast(self, source: Any, noise: float, rescaled_noise: float) -> dict[str, float]:
        """`source` is a row of `Advice.sources`. Its noise is in the target's noise variances,
        with its labels as they are, and brought to the target's spread."""
        return self._pooled(source, noise) | self._weighted(source, rescaled_noise)

    def _pooled(self, source: Any, noise: float) -> dict[str, float]:
        """For the source pooled at full weight: the variance saved, the bias added, and the number
        of its rows beyond which it hurts, each with an interval. The gain is saved less added."""
        scale, alone = self.scale, self.alone[:, :1]
        now = self.shapes.losses(self.rows, source.rows)
        ratios = self._total(now, noise) / alone
        chances = self._explain(ratios, source.pooled_gain, source.pooled_low, source.pooled_high)
        saved = 1 - scale.to_metric((now.base + noise * now.source_noise)[:, None] / alone)
        saved = np.broadcast_to(saved, ratios.shape)
        excess = self._total(self.by_size, noise) / alone[..., None] - 1
        return (
            scale.ends("variance_saved", saved.ravel(), chances)
            | scale.ends("bias_added", (saved - 1 + scale.to_metric(ratios)).ravel(), chances)
            | scale.ends("hurts_beyond", _last_below(excess, self.source_sizes, 0).round(), chances)
        )

    def _weighted(self, source: Any, noise: float) -> dict[str, float]:
        """For the source at its best weight: the gain with `MULTIPLES` of its rows, and the size of
        target at which the gain falls below the margin, each with an interval."""

        def best(rows: Any, source_rows: Any) -> Array:
            losses = self.shapes.losses(np.c_[rows], np.c_[source_rows], _WEIGHTS)
            return np.asarray(self._total(losses, noise).min(axis=-1))

        scale, alone = self.scale, self.alone[:, None]
        more = np.minimum(
            best([self.rows], source.rows * np.array([1, *MULTIPLES])) / alone[..., :1], 1
        )
        chances = self._explain(more[..., 0], source.gain, source.low, source.high)
        gains = 1 - scale.to_metric(more).reshape(len(chances), -1)
        found: dict[str, float] = {}
        for k, multiple in enumerate(MULTIPLES, 1):
            name = f"gain_{multiple}x"
            rise, low, high = scale.ends(name, gains[:, k] - gains[:, 0], chances).values()
            found[name] = min(source.gain + rise, 1)
            found[f"{name}_low"] = found[name] - np.hypot(source.gain - source.low, rise - low)
            found[f"{name}_high"] = min(
                found[name] + np.hypot(source.high - source.gain, high - rise), 1
            )
        later = 1 - scale.to_metric(best(self.target_sizes, [source.rows]) / alone)
        typical = scale.ends("gain", gains[:, 0], chances)["gain"]
        if source.gain > self.margin or typical > self.margin:  # start from the measured gain
            later = later * max(source.gain, 0) / max(typical, 1e-6)
        outgrown = _last_below(self.margin - later, self.target_sizes, self.rows)
        return found | scale.ends("outgrown_at", outgrown.round(), chances)

    def _total(self, losses: Losses, noise: float) -> Array:
        distances = self.distances.reshape(*self.distances.shape, *[1] * (losses.base.ndim - 1))
        fixed = losses.base + noise * losses.source_noise
        return np.asarray(fixed[:, None] + distances * losses.distance[:, None])

    def _explain(self, ratios: Array, gain: float, low: float, high: float) -> Array:
        """The chance of each shape and distance, given a measured gain and its interval."""
        value, error = self.scale.measured(gain, low, high)
        spread = np.hypot(error, _LEAST_ERROR + 0.05 * abs(value))
        return np.asarray(
            softmax(_LOG_PRIOR - ((np.log(ratios) - value) / spread) ** 2 / 2).ravel()
        )


def _last_below(values: Array, sizes: Array, least: float) -> Array:
    """The size past which each curve stays above zero, interpolated on a log scale."""
    values = values.reshape(-1, len(sizes))
    below = values < 0
    last = np.minimum(len(sizes) - 1 - below[:, ::-1].argmax(axis=1), len(sizes) - 2)
    before, after = np.take_along_axis(values, np.c_[last, last + 1], axis=1).T
    share = np.clip(-before / np.maximum(after - before, 1e-12), 0, 1)
    crossing = sizes[last] * (sizes[1] / sizes[0]) ** share
    return np.select([below[:, -1], below.any(axis=1)], [np.inf, crossing], least)

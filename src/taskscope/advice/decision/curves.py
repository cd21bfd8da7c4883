"""How the loss of a Gaussian process falls with more rows, from the spectrum of its prior.

With eigenvalues l_j of the prior over the rows' distribution, in units of the noise, the error
beyond the noise after n rows is close to the e that solves

    e = sum_j l_j / (1 + n l_j / (1 + e))        (Sollich and Halees, 2002).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array

_AMPLITUDES = np.geomspace(1e-5, 1e7, 97)
_RANKS = np.arange(1.0, 1001)


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """Of one model. The spectrum gives the shape, and today's error its amplitude."""

    spectrum: Array
    rows: float
    excess: float  # the share of today's loss that is not noise

    @staticmethod
    def typical(gain: float) -> LearningCurve:
        """Of a model alone where no posterior tells: half of the best model's loss is noise."""
        return LearningCurve(_RANKS**-2, 100, (1 + gain) / 2)

    def losses(self, multiples: Array) -> Array:
        """With these multiples of the rows, over today's."""
        # Directions that a few rows do not show follow on, as a smooth kernel's do.
        shown = np.sort(self.spectrum)[::-1][: len(_RANKS)]
        shares = np.pad(shown, (0, len(_RANKS) - len(shown))) / (shown.sum() + 1e-300)
        spectrum = _RANKS**-2 * 0.01 + shares
        wanted = np.clip(self.excess, 1e-4, 0.99)
        wanted /= 1 - wanted
        scaled = np.outer(_AMPLITUDES, spectrum)
        reached = (scaled / (1 + self.rows * scaled / (1 + wanted))).sum(axis=1)
        spectrum *= np.exp(np.interp(np.log(wanted), np.log(reached), np.log(_AMPLITUDES)))
        errors = np.full((len(multiples) + 1, 1), wanted)
        for _ in range(20):
            rows = self.rows * np.r_[1, multiples][:, None] / (1 + errors)
            errors = (spectrum / (1 + rows * spectrum)).sum(axis=1, keepdims=True)
        return np.asarray((1 + errors[1:, 0]) / (1 + errors[0, 0]))

    def multiple_for(self, gains: Array, most: float) -> Array:
        """The multiples of the rows, up to `most`, that would gain this much."""
        multiples = np.geomspace(1, most, 25)
        return np.asarray(np.exp(np.interp(gains, 1 - self.losses(multiples), np.log(multiples))))

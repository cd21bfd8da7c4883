"""Averages of the softmax of C independent Gaussian logits of standard deviation s.

    F(s) = E logsumexp(s z)        g(s) = (1 - E |softmax(s z)|^2) / (C - 1)

Adding Gumbel noise to each logit turns the logsumexp into a maximum of C independent terms. With
h and H the density and distribution function of one term, both are single integrals at any C:

    F(s) = C int x h H^(C - 1) dx - Euler's constant        g(s) = C int h^2 H^(C - 2) dx

They are tabulated once per C as Chebyshev series in (s - 1) / (s + 1), which covers every s.

They are the loss and the gain of an aligned student (Ndirango and Lee, arXiv 1910.13593).
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.optimize import brentq
from scipy.special import ndtr

from taskscope.core.arrays import Array

_NORMAL = np.arange(-9, 9.01, 0.125)
_GUMBEL = np.arange(-4, 36.01, 0.25)
_DEGREE = 48


@dataclass(frozen=True, slots=True)
class Softmax:
    """A student with singular value s on each of the C - 1 class contrasts."""

    classes: int
    drive: float  # E max(z) / (C - 1): the pull of clean labels on each mode
    _gain: Array
    _excess: Array

    def gain(self, s: Any) -> Any:
        """g(s), so that E[softmax(W x) x'] = g(s) W."""
        return _series(self._gain, s) / (1 + s)

    def loss(self, s: Any, alignment: Any = 1.0) -> Any:
        """Cross-entropy on clean labels, at this cosine between student and teacher."""
        return _series(self._excess, s) + (self.classes - 1) * self.drive * s * (1 - alignment)

    def resting_value(self, share: float) -> float:
        """The s at which s g(s) is this share of the clean drive; infinite for a share of 1."""
        if share > 1 - 1e-9:
            return math.inf
        return float(brentq(lambda s: s * self.gain(s) - share * self.drive, 0, 1e7, xtol=1e-14))

    def best_loss(self, alignment: float) -> float:
        """The least loss along a direction with this cosine to the teacher."""
        s = self.resting_value(alignment)
        return float(self.loss(s, alignment)) if s < math.inf else 0.0


@functools.cache
def softmax(classes: int) -> Softmax:
    """Tabulate (1 + s) g(s) and F(s) - s E max(z), which both stay bounded as s grows."""
    top = 0.125 * classes * np.sum(_NORMAL * _normal(_NORMAL) * ndtr(_NORMAL) ** (classes - 1))
    nodes = chebyshev.chebpts1(_DEGREE + 1)
    s = (1 + nodes) / (1 - nodes)
    total, gain = np.array([_integrals(classes, value) for value in s]).T
    return Softmax(
        classes,
        float(top / (classes - 1)),
        chebyshev.chebfit(nodes, gain * (1 + s), _DEGREE),
        chebyshev.chebfit(nodes, total - s * top, _DEGREE),
    )


def _series(coefficients: Array, s: Any) -> Any:
    """On the few points of an ODE step, cosines are ten times faster than the recurrence."""
    angles = np.arccos((s - 1) / (s + 1))
    return np.cos(np.multiply.outer(angles, np.arange(_DEGREE + 1))) @ coefficients


def _normal(z: Array) -> Array:
    return np.asarray(np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


def _integrals(classes: int, s: float) -> tuple[float, float]:
    """F(s) and g(s) by the trapezoid rule, which converges geometrically on these integrands."""
    step = 0.15 * math.hypot(1, s)
    x = np.arange(-9 * s - 4, 9 * s + 36 + math.log(classes), step)
    # Sum over whichever of the two noises is narrower, so that the other is smooth on its grid.
    if s <= 1:
        tail = np.exp(s * _NORMAL - x[:, None])
        masses, below, density = 0.125 * _normal(_NORMAL), np.exp(-tail), tail * np.exp(-tail)
    else:
        z = (x[:, None] - _GUMBEL) / s
        masses, below, density = 0.25 * np.exp(-_GUMBEL - np.exp(-_GUMBEL)), ndtr(z), _normal(z) / s
    below, density = below @ masses, density @ masses
    common = step * classes * density * below ** (classes - 2)
    return float(common @ (x * below) - np.euler_gamma), float(common @ density)

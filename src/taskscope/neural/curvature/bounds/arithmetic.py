"""The arithmetic of a PAC-Bayes bound, in double precision and rounded against ourselves.

For a prior P that is independent of n samples, with probability 1 - delta every posterior Q has

    kl(Q's error on the samples || Q's true error) <= (KL(Q || P) + log(2 sqrt(n) / delta)) / n

(Maurer, 2004; n >= 8), where kl is the divergence between two coins.

With m draws from Q, k attempts, and delta and delta' as 5/7 and 2/7 of 1 - confidence:

    q     = kl^-1(sampled error, log(k / delta') / m)
    bound = kl^-1(q, (KL(Q || P) + grid penalty + log(2 k sqrt(n) / delta)) / n)

The prior's scales lie on grids, where step j costs log(pi^2 j^2 / 6).
"""

import math
from dataclasses import dataclass

import scipy.stats
import torch
from scipy.special import rel_entr
from torch import Tensor

FEWEST_ROWS = 8
# Of the chance that a certificate is wrong, the part that goes to estimating Q's error by draws.
SAMPLING_SHARE = 2 / 7


def kl_inverse(error: float, budget: float) -> float:
    """The largest p with kl(error || p) <= budget, by bisection from above."""
    low, high = error, 1.0
    while low < (middle := (low + high) / 2) < high:
        if rel_entr(error, middle) + rel_entr(1 - error, 1 - middle) > budget:
            high = middle
        else:
            low = middle
    return high


def maurer_budget(nats: float, rows: int, delta: float) -> float:
    """The right side of the bound above, (KL + log(2 sqrt(n) / delta)) / n, with KL = `nats`."""
    return (nats + math.log(2 * math.sqrt(rows) / delta)) / rows


def sampled_ceiling(error: float, draws: int, delta: float) -> float:
    """kl^-1(error, log(1 / delta) / draws) (Langford and Caruana, 2002).

    With probability 1 - delta, that is above the expected mean of independent draws in [0, 1].
    """
    return kl_inverse(error, math.log(1 / delta) / draws)


def clopper_pearson(mistakes: int, rows: int, delta: float) -> float:
    """The largest p for which Binomial(rows, p) is at most `mistakes` with probability `delta`.

    That is the 1 - delta quantile of Beta(mistakes + 1, rows - mistakes) (Clopper and Pearson,
    1934).
    """
    if mistakes == rows:
        return 1.0
    return float(scipy.stats.beta.isf(delta, mistakes + 1, rows - mistakes))


def gaussian_kl(shift: Tensor, log_ratio: Tensor, prior_variance: Tensor) -> Tensor:
    """KL(Q || P) = sum(r - 1 - log r + shift^2 / P's variance) / 2, for Gaussians with equal axes.

    `log_ratio` is log r, where r is Q's variance over P's. The tensors have one shape.
    """
    return (log_ratio.expm1() - log_ratio + shift.square() / prior_variance).sum() / 2


def analytical_log_ratio(curvature: Tensor, rows: float, precision: float) -> Tensor:
    """The best log(Q's variance / P's) for a quadratic loss: Q's precision is 2 (n - 1) l + e."""
    return -torch.log1p(2 * (rows - 1) * curvature / precision)


def quadratic_excess(curvature: Tensor, distance: float, rows: int, precision: float) -> float:
    """By how much that Q's expected loss plus KL / (2 (n - 1)) exceeds the loss at its mean.

    That is (sum log(1 + 2 (n - 1) l / e) + e distance^2) / (4 (n - 1)) (Yang, Mao and Chaudhari,
    2022).
    """
    volume = -float(analytical_log_ratio(curvature, rows, precision).sum())
    return (volume + precision * distance**2) / (4 * (rows - 1))


@dataclass(frozen=True)
class Grid:
    """The values origin * exp(step * j) for j = 1, 2, ..., which are fixed before any data."""

    origin: float
    step: float

    def value(self, index: int) -> float:
        """origin exp(step index)."""
        return self.origin * math.exp(self.step * index)

    def nearest(self, value: float) -> int:
        """The index j whose value is nearest in its logarithm."""
        return max(round(math.log(value / self.origin) / self.step), 1)

    @staticmethod
    def penalty(index: int) -> float:
        """The nats for choosing `index`: it gets the share 6 / (pi j)² of delta."""
        return math.log((math.pi * index) ** 2 / 6)


PRECISIONS = Grid(0.1, 0.1)
FISHER_GAINS = Grid(1000.0, -0.1)


@dataclass(frozen=True)
class Terms:
    """What a bound is charged for, beside its posterior."""

    rows: int
    confidence: float
    attempts: int

    def bound(self, error: float, draws: int, nats: float) -> tuple[float, float]:
        """Upper bounds on Q's error on the rows and on its true error. `nats` includes grids."""
        delta = (1 - self.confidence) / self.attempts
        ceiling = sampled_ceiling(error, draws, delta * SAMPLING_SHARE)
        return ceiling, kl_inverse(ceiling, self.budget(nats))

    def budget(self, nats: float) -> float:
        """Maurer's budget, at the share of delta that is left after sampling and attempts."""
        delta = (1 - self.confidence) * (1 - SAMPLING_SHARE) / self.attempts
        return maurer_budget(nats, self.rows, delta)

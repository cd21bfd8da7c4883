"""Tests that groups are alike, and the correction for making many of them."""

from __future__ import annotations

import numpy as np
from scipy import special, stats

from taskscope.core.arrays import Array

_LEAST_EXPECTED = 5


def heterogeneity(estimates: Array, variances: Array) -> tuple[float, float]:
    """Cochran's Q = sum w (t - weighted mean)^2 with w = 1 / variance, and its p-value."""
    weights = 1 / variances
    statistic = float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)
    return statistic, float(special.chdtrc(len(estimates) - 1, statistic))


def welch(means: Array, variances: Array, sizes: Array) -> float:
    """The p-value of Welch's analysis of variance. `variances` are those of the k means.

    With shares s = w / sum(w) of w = 1 / variance, and c = sum((1 - s)^2 / (n - 1)) / (k^2 - 1),
    Q / (k - 1) / (1 + 2 (k - 2) c) follows F(k - 1, 1 / (3 c)). All arguments are (k,).
    """
    groups = len(means)
    shares = (1 / variances) / (1 / variances).sum()
    correction = ((1 - shares) ** 2 / (sizes - 1)).sum() / (groups**2 - 1)
    ratio = heterogeneity(means, variances)[0] / (groups - 1) / (1 + 2 * (groups - 2) * correction)
    return float(special.fdtrc(groups - 1, 1 / (3 * correction), ratio))


def chi_square(hits: Array, sizes: Array) -> tuple[float, float]:
    """Pearson's sum (hits - n p)^2 / (n p (1 - p)) for the pooled share p, and its p-value."""
    share = hits.sum() / sizes.sum()
    if not 0 < share < 1:
        return 0.0, 1.0
    statistic = float(((hits - share * sizes) ** 2 / sizes).sum() / (share * (1 - share)))
    return statistic, float(special.chdtrc(len(sizes) - 1, statistic))


def fisher(hits: Array, sizes: Array) -> float:
    """The two-sided p-value of Fisher's exact test on two groups."""
    return float(stats.fisher_exact(np.c_[hits, sizes - hits].astype(np.int64)).pvalue)


def equal_shares(hits: Array, sizes: Array) -> float:
    """The p-value of equal shares: by chi-square where counts allow it, and else exactly.

    Among more than two groups, those that expect under 5 hits or misses are each tested exactly
    against the rest, and share half the level. So they neither spoil nor dilute the chi-square.
    """
    share = hits.sum() / sizes.sum()
    small = sizes * min(share, 1 - share) < _LEAST_EXPECTED
    if not small.any():
        return chi_square(hits, sizes)[1]
    # A person with several rows may be a fraction of a hit, and weights make fractions of sizes.
    whole, counts = np.round(hits * (np.round(sizes) / sizes)), np.round(sizes)
    if len(sizes) == 2:
        return fisher(whole, counts)
    draw = (counts.sum(), whole.sum(), counts[small])
    tails = [stats.hypergeom.cdf(whole[small], *draw), stats.hypergeom.sf(whole[small] - 1, *draw)]
    parts = [2 * small.sum() * np.min(tails)]
    if (~small).sum() > 1:
        parts.append(chi_square(hits[~small], sizes[~small])[1])
    return float(min(1.0, len(parts) * min(parts)))


def holm(p_values: Array) -> Array:
    """Holm's adjustment of m p-values: the i-th smallest becomes max over j <= i of
    (m - j + 1) p_j. A NaN is no test, and stays NaN.
    """
    order = np.argsort(p_values)[: int(np.isfinite(p_values).sum())]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))

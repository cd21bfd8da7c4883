"""A share, a mean or an AUC in every group, with intervals and a test that the groups are alike.

    Metric   Interval                                          Test
    share    Wilson's (1927)                                   Pearson's chi-square, or exact
    mean     Student's, for a loss on the log scale            Welch's (1951) analysis of variance
    AUC      DeLong's (1988), on the logit scale               Cochran's Q

All rows of a person count as one, and sampling weights give Kish's effective size.

With weights, variances are linearized. The test of shares is exact where under 5 cases are
expected. Small groups understate their variance: an AUC from n < 20 cases of a class gets at least
AUC (1 - AUC) / 3n, and a mean is tested with at least the pooled variance. Groups under 5 are left
out of both tests.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special, stats

from taskscope.core.arrays import Array, Mask
from taskscope.core.proportions import wilson
from taskscope.subgroups.rows.predictions import Partition, Ranking, ratio

LEAST_TESTED = 5  # people; the variance of a smaller group says nothing
THIN = 20  # people of a class
_LEAST_EXPECTED = 5


@dataclass(frozen=True, eq=False)
class Estimates(ABC):
    """One metric, by group. `value` is NaN where it is undefined, and `sizes` counts people,
    or with sampling weights their effective number. Both are (groups,).
    """

    value: Array
    sizes: Array

    @abstractmethod
    def ends(self, level: float) -> tuple[Array, Array]:
        """Intervals that miss with probability `level`. With no data they hold every value."""

    @abstractmethod
    def p_value(self) -> float:
        """Of the hypothesis that all groups have one value; NaN if no two can be tested."""

    def select(self, groups: Mask) -> Self:
        """The same estimates for some of the groups."""
        arrays = {k: one[groups] for k, one in vars(self).items() if isinstance(one, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Shares(Estimates):
    """With Wilson's intervals. A person with several rows adds the share of them that are hits."""

    @classmethod
    def of(cls, partition: Partition, hits: Mask, among: Mask | None = None) -> Self:
        """The share p of `hits` in the rows `among`; both are (rows,).

        With sampling weights, the size is Kish's or p (1 - p) over the linearized variance,
        whichever is less: the second is less where the rarer outcome has the larger weights.
        """
        weights = partition.weights(among)
        sizes = partition.sizes(weights)
        shares = np.minimum(ratio(partition.total(weights * hits), sizes), 1)
        if partition.row_weights is not None:
            squares = partition.squares(weights, hits, shares)
            effect = ratio(squares, sizes * shares * (1 - shares) * (squares > 1e-18))
            sizes = np.where(effect > 1 + 1e-9, np.maximum(sizes / effect, 1), sizes)
        return cls(shares, sizes)

    def ends(self, level: float) -> tuple[Array, Array]:
        return wilson(np.nan_to_num(self.value), self.sizes, -special.ndtri(level / 2))

    def p_value(self) -> float:
        """By chi-square, or exactly where counts are small."""
        known = self.select(self.sizes > 0)
        if len(known.sizes) < 2:
            return math.nan
        return equal_shares(known.value * known.sizes, known.sizes)


@dataclass(frozen=True, eq=False)
class Means(Estimates):
    """Means over people, with Student's intervals and Welch's test.

    A small group that happens to lack the rare large values has a low mean and a low variance at
    once, which would look like a sure gap. So `cautious`, the variance that tests use, is at least
    that of all groups together. Losses are skewed, and are compared on the log scale.
    """

    variance: Array  # of one person's value; for a loss, relative to the squared mean
    cautious: Array
    is_loss: bool

    @classmethod
    def of(
        cls, partition: Partition, values: Array, *, is_loss: bool = False, skewed: bool = True
    ) -> Self:
        """`skewed` values have the cautious variance in their intervals too."""
        weights = partition.weights()
        sizes = partition.sizes(weights)
        means = ratio(partition.total(weights * values), sizes)
        squares = partition.squares(weights, values, means)
        if is_loss:
            squares = np.nan_to_num(ratio(squares, means**2))
        variance = ratio(squares, sizes - 1)
        cautious = np.maximum(variance, squares.sum() / max((sizes - 1).sum(), 1))
        return cls(means, sizes, cautious if skewed else variance, cautious, is_loss)

    def ends(self, level: float) -> tuple[Array, Array]:
        """mean +- h, or for a loss mean exp(+-h), with h = t(n - 1) sqrt(variance / n)."""
        student = -special.stdtrit(np.maximum(self.sizes - 1, 1), level / 2)
        half = np.nan_to_num(student * np.sqrt(self.variance / self.sizes), nan=np.inf)
        if not self.is_loss:
            return self.value - half, self.value + half
        factor = np.exp(np.minimum(half, 50))
        return self.value / factor, np.where(half < 50, self.value * factor, np.inf)

    def p_value(self) -> float:
        """By Welch's analysis of variance, among the groups that are large enough."""
        known = self.select(self.sizes >= LEAST_TESTED)
        if len(known.sizes) < 2:
            return math.nan
        largest = np.abs(known.value).max()
        if np.ptp(known.value) <= 1e-12 * largest:
            return 1.0
        means = np.log(np.maximum(known.value, 1e-12 * largest)) if self.is_loss else known.value
        variances = np.maximum(known.cautious / known.sizes, (1e-6 * np.ptp(means)) ** 2)
        return welch(means, variances, known.sizes)


@dataclass(frozen=True, eq=False)
class Aucs(Estimates):
    """Intervals and the test are on the logit scale. `sizes` counts the rarest class."""

    variance: Array

    @classmethod
    def of(cls, partition: Partition, rankings: Sequence[Ranking]) -> Self:
        """The mean AUC of the `rankings`, which is undefined in a group that lacks a class."""
        values, influences, sizes = zip(*(_delong(partition, r) for r in rankings), strict=True)
        influence, groups = partition.by_member(np.mean(influences, axis=0))
        variance = np.bincount(groups, influence**2, partition.size)
        rarest = np.min(sizes, axis=0)
        return cls(np.mean(values, axis=0), rarest, np.where(rarest > 1, variance, np.nan))

    def ends(self, level: float) -> tuple[Array, Array]:
        """expit(logit(AUC) +- z sqrt(variance of the logit)), widened to hold the AUC itself."""
        logit, variance = self._logits()
        half = -special.ndtri(level / 2) * np.sqrt(variance)
        low = np.minimum(special.expit(logit - half), self.value)
        high = np.maximum(special.expit(logit + half), self.value)
        return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)

    def p_value(self) -> float:
        """Of Cochran's Q on the logits, among the groups that are large enough."""
        known = self.select(self.sizes >= LEAST_TESTED)
        return heterogeneity(*known._logits())[1] if len(known.sizes) > 1 else math.nan

    def _logits(self) -> tuple[Array, Array]:
        """logit(AUC) and its variance, V / (AUC (1 - AUC))^2.

        A perfect ranking has neither. It counts as if half a case of the rarest class were ranked
        at random, with the variance 2 of the logarithm of half a count.
        """
        sizes = np.where(self.sizes > 1, self.sizes, np.nan)
        perfect = (self.value == 0) | (self.value == 1)
        value = np.where(perfect, np.abs(self.value - 0.25 / sizes), self.value)
        spread = value * (1 - value)
        # A few cases often rank alike by chance, and then understate the variance. A third of its
        # upper bound is about what Gaussian scores give when the other class is plentiful.
        doubtful = (sizes < THIN) | (self.variance < 1e-24)
        variance = np.maximum(self.variance, doubtful * spread / (3 * sizes))
        return special.logit(value), np.where(perfect, 2.0, variance / spread**2)


def _delong(partition: Partition, ranking: Ranking) -> tuple[Array, Array, Array]:
    """Each group's AUC, each row's influence on it, and each group's count of its rarer class.

    A positive's placement is the share of its group's negatives that it outranks, and a negative's
    the share of positives that outrank it; ties count half. A row's influence is its centered
    placement over sqrt(n (n - 1)), for the n of its class, so the squares sum to DeLong's variance.
    Summing a person's influences first gives the variance for clustered rows, and under
    sampling weights n is the effective size. Costs O(rows).
    """
    codes = partition.codes
    narrow = codes[ranking.order].astype(np.min_scalar_type(partition.size))
    order = ranking.order[np.argsort(narrow, kind="stable")]
    ranked, scores = codes[order], ranking.scores[order]
    starts = np.r_[True, (ranked[1:] != ranked[:-1]) | (scores[1:] != scores[:-1])]
    ties, tie_groups = np.empty_like(order), ranked[starts]
    ties[order] = np.cumsum(starts) - 1

    def share_below(weights: Array, totals: Array) -> Array:
        tied = np.bincount(ties, weights)
        below = np.cumsum(tied) - tied / 2 - (np.cumsum(totals) - totals)[tie_groups]
        return np.asarray((below / np.maximum(totals, 1)[tie_groups])[ties])

    up, down = partition.weights(ranking.positive), partition.weights(~ranking.positive)
    positives, negatives = partition.sizes(up), partition.sizes(down)
    placements = np.where(
        ranking.positive, share_below(down, negatives), 1 - share_below(up, positives)
    )
    value = ratio(partition.total(up * placements), positives * (negatives > 0))
    # People's weights are fractions, whose rounding errors must not hide a perfect ranking.
    value = np.where(np.abs(value - 0.5) > 0.5 - 1e-11, np.round(value), value)
    scales = [1 / np.sqrt(np.maximum(n * (n - 1), 1)) for n in (positives, negatives)]
    influence = (up * scales[0][codes] + down * scales[1][codes]) * (placements - value[codes])
    return value, influence, np.minimum(positives, negatives)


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

"""The area under the ROC curve in every group, with DeLong's variance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from taskscope.core.arrays import Array, Mask
from taskscope.subgroups.auditing.estimates import LEAST_TESTED, Estimates
from taskscope.subgroups.auditing.significance import heterogeneity
from taskscope.subgroups.rows.partition import Partition, ratio

THIN = 20  # people of a class


@dataclass(frozen=True, eq=False)
class Ranking:
    """Scores for one class against the others, sorted once for all attributes."""

    positive: Mask
    scores: Array
    order: Array

    @classmethod
    def of(cls, positive: Mask, scores: Array) -> Ranking:
        """`positive` and `scores` are (rows,). Costs O(rows log rows)."""
        return cls(positive, scores, np.argsort(scores))


@dataclass(frozen=True, eq=False)
class Aucs(Estimates):
    """Intervals and the test are on the logit scale. `sizes` counts the rarest class."""

    variance: Array

    @classmethod
    def of(cls, partition: Partition, rankings: Sequence[Ranking]) -> Aucs:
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

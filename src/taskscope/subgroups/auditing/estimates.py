"""A share or a mean in every group, with intervals and a test that the groups are alike."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from taskscope.core.arrays import Array, Mask
from taskscope.core.proportions import wilson
from taskscope.subgroups.auditing.significance import equal_shares, welch
from taskscope.subgroups.rows.partition import Partition, ratio

LEAST_TESTED = 5  # people; the variance of a smaller group says nothing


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
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays = {name: one[groups] for name, one in fields.items() if isinstance(one, np.ndarray)}
        return dataclasses.replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Shares(Estimates):
    """With Wilson's intervals. A person with several rows adds the share of them that are hits."""

    @classmethod
    def of(cls, partition: Partition, hits: Mask, among: Mask | None = None) -> Shares:
        """The share p of `hits` in the rows `among`; both are (rows,).

        With sampling weights, the size is Kish's or p (1 - p) over the linearized variance,
        whichever is less: the second is less where the rarer outcome has the larger weights.
        """
        weights = partition.weights(np.ones_like(hits) if among is None else among)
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
    ) -> Means:
        """`skewed` values have the cautious variance in their intervals too."""
        weights = partition.weights(np.ones(len(values), dtype=bool))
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

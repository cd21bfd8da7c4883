"""Rows split into groups, in which all rows of one person count as one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Partition:
    """`codes` gives each row's group, from 0 to `size` - 1. `members` numbers each pair of a
    group and a person, and is None if every row is a person. All arrays are (rows,).
    """

    codes: Array
    size: int
    members: Array | None = None
    row_weights: Array | None = None  # sampling weights, above 0

    @classmethod
    def of(
        cls, codes: Array, size: int, people: Array | None, row_weights: Array | None = None
    ) -> Partition:
        """`people` numbers each row's person, or is None if every row is one."""
        members = None if people is None else pd.factorize(people * size + codes)[0]
        return cls(codes, size, members, row_weights)

    def total(self, values: Array) -> Array:
        """The sum over each group's rows."""
        return np.bincount(self.codes, values, self.size)

    def weights(self, among: Mask) -> Array:
        """A weight per row, 0 outside `among`. Those of a group sum to its effective size.

        A member weighs m, the mean of its rows' sampling weights, or 1 without any. Scaled by
        sum(m) / sum(m^2), the members of a group sum to Kish's size, sum(m)^2 / sum(m^2).
        """
        shares = self._shares(among)
        if self.row_weights is None:
            return shares
        weights = shares * self.row_weights
        own, groups = self.by_member(weights)
        scale = ratio(self.total(weights), np.bincount(groups, own**2, self.size))
        return np.asarray(weights * np.nan_to_num(scale)[self.codes])

    def sizes(self, weights: Array) -> Array:
        """Each group's effective size. Where that is a whole number, it is exactly so."""
        sizes = self.total(weights)
        return np.where(np.isclose(sizes, np.round(sizes), rtol=1e-9), np.round(sizes), sizes)

    def people(self, among: Mask | None = None) -> Array:
        """How many people each group has, or has with a row `among`."""
        among = np.ones(len(self.codes), dtype=bool) if among is None else among
        return np.round(self.total(self._shares(among))).astype(np.int64)

    def by_member(self, values: Array) -> tuple[Array, Array]:
        """Each member's sum of `values`, and each member's group."""
        if self.members is None:
            return values, self.codes
        sums = np.bincount(self.members, values)
        groups = np.empty(len(sums), dtype=self.codes.dtype)
        groups[self.members] = self.codes
        return sums, groups

    def squares(self, weights: Array, values: Array, means: Array) -> Array:
        """By group, the sum over members of (sum of w (x - mean))^2.

        Over the squared size, this is the linearized variance of the group's weighted mean.
        """
        own, groups = self.by_member(weights * (values - np.nan_to_num(means)[self.codes]))
        return np.bincount(groups, own**2, self.size)

    def _shares(self, among: Mask) -> Array:
        """Each member's rows `among` sum to 1."""
        if self.members is None:
            return among.astype(float)
        rows = np.bincount(self.members, among)[self.members]
        return np.asarray(among / np.maximum(rows, 1))


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and NaN where `bottom` is not positive."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))

"""Rows split into groups, in which all rows of one person count as one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Partition:
    """`codes` gives each row's group, from 0 to `size` - 1. `members` numbers each pair of a
    group and a person, and is None if every row is a person.
    """

    codes: Array
    size: int
    members: Array | None = None

    @classmethod
    def of(cls, codes: Array, size: int, people: Array | None) -> Partition:
        members = None if people is None else pd.factorize(people * size + codes)[0]
        return cls(codes, size, members)

    def total(self, values: Array) -> Array:
        """The sum over each group's rows."""
        return np.bincount(self.codes, values, self.size)

    def weights(self, among: Mask) -> Array:
        """A weight per row, such that each member's rows `among` sum to 1 and the others are 0."""
        if self.members is None:
            return among.astype(float)
        rows = np.bincount(self.members, among)[self.members]
        return np.asarray(among / np.maximum(rows, 1))

    def people(self, among: Mask | None = None) -> Array:
        """How many people each group has, or has with a row `among`."""
        among = np.ones(len(self.codes), dtype=bool) if among is None else among
        return np.round(self.total(self.weights(among))).astype(np.int64)

    def by_member(self, values: Array) -> tuple[Array, Array]:
        """Each member's sum of `values`, and each member's group."""
        if self.members is None:
            return values, self.codes
        sums = np.bincount(self.members, values)
        groups = np.empty(len(sums), dtype=self.codes.dtype)
        groups[self.members] = self.codes
        return sums, groups


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and NaN where `bottom` is not positive."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))

"""A sum of trees as plain arrays, which save without pickle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array, slices

_PAIRS_AT_ONCE = 65_536  # of a row and a tree, so that they stay in the processor's cache
_MOST_MASKS = 20_000_000


@dataclass(frozen=True, eq=False)
class Trees:
    """A row goes to the second child if its value exceeds the threshold. A leaf is its own child,
    and any other child comes after its parent."""

    roots: Array
    column: Array
    threshold: Array
    children: Array  # (nodes, 2)
    value: Array  # (nodes, outputs)

    def predict(self, X: Array) -> Array:
        """X is (n, d) in float32; the result is (n, outputs)."""
        total = np.empty((len(X), self.value.shape[1]))
        if self._masks is None:
            for some in slices(len(X), max(_PAIRS_AT_ONCE // len(self.roots), 1)):
                total[some] = self.value[self.leaves(X[some])].sum(axis=1)
            return total
        columns, cuts, masks, values, outputs = self._masks
        bins = [own.searchsorted(x) for own, x in zip(cuts, X.T[columns], strict=True)]
        starts = np.arange(0, len(values), 32) - 1
        for some in slices(len(X), max(_PAIRS_AT_ONCE // len(self.roots), 1)):
            left = masks[0].take(bins[0][some], axis=0)
            for table, own in zip(masks[1:], bins[1:], strict=True):
                left &= table.take(own[some], axis=0)
            left ^= left - 1  # ones up to the first leaf that is left
            total[some] = values.take(starts + np.bitwise_count(left)) @ outputs
        return total

    def leaves(self, X: Array) -> Array:
        """(rows, trees): the node at which each row ends."""
        at, rows = np.tile(self.roots, (len(X), 1)), np.arange(len(X))[:, None]
        while True:
            right = X[rows, self.column[at]] > self.threshold[at]
            before, at = at, self.children.ravel()[2 * at + right]
            if np.array_equal(at, before):
                return np.asarray(at)

    @cached_property
    def _masks(self) -> tuple[Array, list[Array], list[Array], Array, Array] | None:
        """For trees of at most 32 leaves and one output each: by column and bin, the leaves of each
        tree that such a row can still reach, as bits (Lucchese and others, 2015: QuickScorer)."""
        nodes, count = len(self.column), len(self.roots)
        levels, tree, first = [self.roots], np.zeros(nodes, int), np.zeros(nodes, int)
        while len(levels[-1]):
            levels[-1] = levels[-1][self.children[levels[-1], 0] != levels[-1]]
            levels.append(self.children[levels[-1]].ravel())
        sizes, splits, tree[self.roots] = np.ones(nodes, int), np.concatenate(levels), range(count)
        for level in levels[::-1]:
            sizes[level] = sizes[self.children[level]].sum(axis=1)
        if not len(splits) or sizes.max() > 32:
            return None
        for level in levels:
            left, right = self.children[level].T
            tree[left] = tree[right] = tree[level]
            first[left], first[right] = first[level], first[level] + sizes[left]
        leaves = np.setdiff1d(np.r_[self.roots, self.children[splits].ravel()], splits)
        outputs = np.zeros((count, self.value.shape[1]))
        rows, places = np.nonzero(self.value[leaves])
        outputs[tree[leaves[rows]], places] = 1
        columns = np.unique(self.column[splits])
        owners = [splits[self.column[splits] == column] for column in columns]
        cuts = [np.unique(self.threshold[own]) for own in owners]
        if outputs.sum(axis=1).max() > 1 or count * sum(map(len, cuts)) > _MOST_MASKS:
            return None
        values, masks = np.zeros(32 * count), []
        values[32 * tree[leaves] + first[leaves]] = self.value[leaves].sum(axis=1)
        for own, known in zip(owners, cuts, strict=True):
            table = np.full((len(known) + 1, count), 2**32 - 1, np.uint32)
            passed = ((1 << sizes[self.children[own, 0]]) - 1) << first[own]
            at = np.searchsorted(known, self.threshold[own]) + 1, tree[own]
            np.bitwise_and.at(table, at, ~passed.astype(np.uint32))
            masks.append(np.bitwise_and.accumulate(table))
        return columns, cuts, masks, values, outputs

    @staticmethod
    def mean(parts: Sequence[Trees]) -> Trees:
        """The mean of all `parts`, with their nodes renumbered into one set of arrays."""
        starts = np.cumsum([0] + [len(part.column) for part in parts[:-1]], dtype=np.int32)
        return Trees(
            np.concatenate([part.roots + s for part, s in zip(parts, starts, strict=True)]),
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate([part.children + s for part, s in zip(parts, starts, strict=True)]),
            np.concatenate([part.value for part in parts]) / len(parts),
        )

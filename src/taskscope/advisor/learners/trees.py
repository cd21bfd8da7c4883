"""A sum of trees as plain arrays, which save without pickle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array

_PAIRS_AT_ONCE = 32_768  # of a row and a tree, so that the walk stays in the processor's cache
_STEPS_BETWEEN_SWEEPS = 4  # a sweep sets aside the pairs that have reached their leaf


@dataclass(frozen=True, eq=False)
class Trees:
    """A leaf is its own child, so every row can take `depth` steps."""

    roots: Array
    column: Array
    threshold: Array
    children: Array  # (nodes, 2)
    value: Array  # (nodes, outputs)
    depth: int

    def predict(self, X: Array) -> Array:
        """X is (n, d) in float32; the result is (n, outputs)."""
        total = np.empty((len(X), self.value.shape[1]))
        step = max(_PAIRS_AT_ONCE // len(self.roots), 1)
        for start in range(0, len(X), step):
            part = X[start : start + step]
            leaves = self.leaves(part, np.arange(len(part)), self.roots[:, None])
            total[start : start + step] = self.value.take(leaves, axis=0).sum(axis=0)
        return total

    def scaled(self, factor: float) -> Trees:
        return replace(self, value=factor * self.value)

    def on_columns(self, columns: Array) -> Trees:
        """For the whole table, if these trees were grown on its `columns`."""
        return replace(self, column=columns[self.column].astype(np.int32))

    def mean_where(self, X: Array, asked: Array) -> Array:
        """Each row's mean leaf among the trees that (trees, n) `asked` marks; NaN if none."""
        trees, rows = np.nonzero(asked)
        values = self.value.take(self.leaves(X, rows, self.roots[trees]), axis=0)
        sums = np.array([np.bincount(rows, output, len(X)) for output in values.T])
        votes = np.bincount(rows, minlength=len(X))
        return np.asarray((sums / np.where(votes, votes, np.nan)).T)

    def leaves(self, X: Array, rows: Array, nodes: Array) -> Array:
        """Where each of `rows` ends up from the matching one of `nodes`."""
        rows, nodes = np.broadcast_arrays(rows, nodes)
        cells, starts, found = np.ravel(X), rows.ravel() * X.shape[1], nodes.astype(np.intp).ravel()
        column, children, going = *self._steps, np.arange(len(found))
        at = found
        for step in range(1, self.depth + 1):
            right = cells.take(starts + column.take(at)) > self.threshold.take(at)
            before, at = at, children.take(2 * at + right)
            if step % _STEPS_BETWEEN_SWEEPS == 0 and step < self.depth - 1:
                found[going], moved = at, np.flatnonzero(at != before)
                going, starts, at = going[moved], starts[moved], at[moved]
        found[going] = at
        return found.reshape(rows.shape)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """Indexes of the machine's own width are twice as fast to follow."""
        return self.column.astype(np.intp), self.children.ravel().astype(np.intp)

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        """The sum of all `parts`, with their nodes renumbered into one set of arrays."""
        starts = np.cumsum([0] + [len(part.column) for part in parts[:-1]], dtype=np.int32)
        return Trees(
            np.concatenate([part.roots + s for part, s in zip(parts, starts, strict=True)]),
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate([part.children + s for part, s in zip(parts, starts, strict=True)]),
            np.concatenate([part.value for part in parts]),
            max(part.depth for part in parts),
        )


@dataclass(frozen=True, eq=False)
class TreesFit:
    trees: Trees
    held_out: Array  # each row's prediction by the trees that did not see it


def candidate_count(width: int, rows: int) -> int:
    """How many columns a split tries. Few rows are cheap enough to try more."""
    return min(max(width // 2, min(width, 6)), 24 if rows > 200 else 72)


def split_gains(part: Array, whole: Array, least: float) -> Array:
    """The fall in squared error from cutting `part` off `whole`; 0 if a side is under `least`.

    Along the first axis, each holds a total weight and then the weighted sums of the outputs.
    """
    rest = whole[0] - part[0]
    excess = part[1:] - part[0] * (whole[1:] / whole[0])
    spread = (excess * excess).sum(axis=0) * whole[0]
    allowed = np.minimum(part[0], rest) > 0.999 * least
    return np.asarray(spread * allowed / np.maximum(part[0] * rest, 1e-6))

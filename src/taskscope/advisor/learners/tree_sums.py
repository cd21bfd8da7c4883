"""Several sums of trees on the same rows, by the quickest route for their number."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from taskscope.advisor.learners.trees import Trees
from taskscope.core.arrays import Array

_FEW_ROWS = 64  # up to here NumPy's calls cost more than their work, so one walk serves all parts
_MANY_ROWS = 16_000  # with fewer, loading numba takes far longer than it saves


@dataclass(frozen=True, eq=False)
class TreeSums:
    parts: tuple[Trees, ...]

    def predict(self, X: Array) -> list[Array]:
        """Each part's (n, outputs) sum, for (n, d) X in float32."""
        if len(X) >= _MANY_ROWS and find_spec("numba"):
            columns = np.ascontiguousarray(X.T)
            return [_compiled(part, columns) for part in self.parts]
        if len(X) > _FEW_ROWS:
            return [part.predict(X) for part in self.parts]
        joined, starts = self._joined
        leaves = joined.leaves(X, np.arange(len(X)), joined.roots[:, None])
        return list(np.add.reduceat(joined.value.take(leaves, axis=0), starts))

    @cached_property
    def _joined(self) -> tuple[Trees, Array]:
        return Trees.join(self.parts), np.cumsum([0, *(len(p.roots) for p in self.parts[:-1])])


def _compiled(trees: Trees, columns: Array) -> Array:
    """`trees.predict` of the (d, n) transposed rows."""
    from taskscope.advisor.learners.compiled import add_leaves

    if trees.column.max() >= len(columns):
        raise IndexError("a tree splits on a column that the rows lack")
    roots, column, children = (
        np.ascontiguousarray(one, np.uint32) for one in (trees.roots, trees.column, trees.children)
    )
    # Rounded down, a threshold splits numbers of single precision where it did before.
    threshold = trees.threshold.astype(np.float32)
    np.nextafter(threshold, -np.inf, out=threshold, where=threshold > trees.threshold)
    value = np.ascontiguousarray(trees.value, float)
    total = np.zeros((columns.shape[1], value.shape[1]))
    add_leaves(columns, roots, column, threshold, children, value, total)
    return total

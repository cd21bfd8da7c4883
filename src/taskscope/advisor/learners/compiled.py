"""The evaluation of trees that numba compiles."""

from __future__ import annotations

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.jit import jit

_BLOCK = 512  # rows, whose nodes stay in the first-level cache


@jit
def add_leaves(
    columns: Array,
    roots: Array,
    column: Array,
    threshold: Array,
    children: Array,
    value: Array,
    total: Array,
) -> None:
    """Add each row's leaves to the (rows, outputs) `total`. `columns` is (columns, rows), and the
    others are the arrays of `Trees`, with unsigned indexes and thresholds in single precision.

    Each split is tested on all rows of a block, and moves those that have reached it. That is more
    work than walking each row down, but it runs in vector instructions, and for trees of up to 250
    leaves it is faster.
    """
    at, waiting = np.empty(_BLOCK, np.uint32), np.empty(len(column), np.uint32)
    for start in range(0, len(total), _BLOCK):
        sums = total[start : start + _BLOCK]
        for root in roots:
            at[:], waiting[0], count = root, root, 1
            while count:
                count -= 1
                node = waiting[count]
                left, right, cut = children[node, 0], children[node, 1], threshold[node]
                if left == node:
                    continue
                cells = columns[column[node], start : start + _BLOCK]
                for row in range(len(cells)):
                    child = right if cells[row] > cut else left
                    at[row] = child if at[row] == node else at[row]
                waiting[count], waiting[count + 1] = left, right
                count += 2
            for output in range(value.shape[1]):
                for row in range(len(sums)):
                    sums[row, output] += value[at[row], output]

"""The walk through trees that numba compiles."""

from __future__ import annotations

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.jit import jit

_BLOCK = 128  # rows, which stay in the cache together with one tree
_STEPS_OF_ALL = 4  # so near the root, too few rows have reached a leaf to set them aside


@jit
def add_leaves(
    X: Array,
    roots: Array,
    column: Array,
    threshold: Array,
    children: Array,
    value: Array,
    depth: int,
    total: Array,
) -> None:
    """Add each row's leaves to `total`. The arrays are those of `Trees`, with unsigned indexes.

    All rows of a block step together and without a branch, so that none waits for another.
    """
    rows, nodes = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(X), _BLOCK):
        block, sums = X[start : start + _BLOCK], total[start : start + _BLOCK]
        for root in roots:
            for row in range(len(block)):
                node = root
                for _ in range(_STEPS_OF_ALL):
                    node = children[node, np.uint8(block[row, column[node]] > threshold[node])]
                rows[row], nodes[row] = row, node
            going = np.uint64(len(block) * (depth > _STEPS_OF_ALL))
            while going:
                count, going = going, np.uint64(0)
                for place in range(count):
                    own = rows[place]
                    node = nodes[own]
                    node = children[node, np.uint8(block[own, column[node]] > threshold[node])]
                    node = children[node, np.uint8(block[own, column[node]] > threshold[node])]
                    nodes[own], rows[going] = node, own
                    going += np.uint64(children[node, 0] != node)
            for output in range(value.shape[1]):
                for row in range(len(block)):
                    sums[row, output] += value[nodes[row], output]

"""Rows that belong together."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from taskscope.core.arrays import Array


def connected(links: Sequence[Array]) -> Array:
    """A code for each row, shared by rows that a chain of equal codes in any of `links` joins.
    A negative code joins nothing."""
    rows, graph = len(links[0]), 0
    for codes in links:
        linked = np.flatnonzero(codes >= 0)
        _, first, inverse = np.unique(codes[linked], return_index=True, return_inverse=True)
        edges = (np.ones(len(linked)), (linked, linked[first][inverse]))
        graph = graph + csr_array(edges, shape=(rows, rows))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])

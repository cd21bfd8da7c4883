"""Harrell's concordance of predicted times with right-censored ones."""

import numpy as np

from taskscope.core.arrays import Array, Mask


def concordance(times: Array, events: Mask, predicted: Array, weights: Array) -> Array:
    """Of the pairs in which one row's event came first, the share that is predicted in that order.

    A tie in `predicted` counts half. `weights` is (draws, rows), a pair counts by the product of
    its two, and the result is (draws,). Pairs are split by the highest bit in which their ranks
    in time differ, so this costs O(n log^2 n) and not O(n^2).
    """
    # At the same time, a censored row outlives an event.
    rank = 2 * np.unique(times, return_inverse=True)[1] + ~events
    place, size = np.unique(predicted, return_inverse=True)[1], len(times)
    agreeing, pairs = np.zeros((2, len(weights)))
    weights = np.ascontiguousarray(weights.T)
    for bit in range(int(rank.max()).bit_length()):
        later, block = (rank >> bit) & 1 > 0, (rank >> (bit + 1)) * size
        keys, first = block + place, events & ~later
        order = np.flatnonzero(later)[np.argsort(keys[later])]
        below = np.vstack([0 * pairs, weights[order].cumsum(axis=0)])
        start, lower, higher, end = (
            below[np.searchsorted(keys[order], key[first])]
            for key in (block, keys, keys + 1, block + size)
        )
        agreeing += (weights[first] * (end - (lower + higher) / 2)).sum(axis=0)
        pairs += (weights[first] * (end - start)).sum(axis=0)
    comparable = pairs > 1e-12 * np.abs(weights).sum(axis=0) ** 2
    return np.where(comparable, agreeing / np.maximum(pairs, 1e-300), 0.5)

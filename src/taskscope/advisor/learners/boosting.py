"""Boosted trees whose splits are found from histograms."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from taskscope.advisor.learners.trees import Trees, TreesFit, candidate_count, split_gains
from taskscope.core.arrays import Array

_LEARNING_RATE = 0.2
_MOST_ROUNDS = 60
_PATIENCE = 4
_LEAF = 8
_ROWS_FOR_FINER_BINS = 1500
_ROWS_FOR_DEEPER_TREES = (6000, 16_000)


def fit_boosted(
    X: Array, Y: Array, weights: Array, *, columns: Array, rng: np.random.Generator
) -> TreesFit:
    """Average two boosted models, each fitted to half of the rows and stopped by the other.

    They search `columns` for the best thresholds, which a forest only draws at random.
    """
    bins, edges = binned(X[:, columns], 64 if len(Y) > _ROWS_FOR_FINER_BINS else 32)
    depth = 4 + sum(len(Y) > rows for rows in _ROWS_FOR_DEEPER_TREES)
    held_out, kept = np.zeros_like(Y), list[Trees]()
    shuffled = rng.permutation(len(Y))
    for order in (shuffled, shuffled[::-1]):
        used = (len(Y) + (order is shuffled)) // 2  # the first rows are fitted, the rest held out
        codes, residuals, w = bins.take(order, axis=1), Y[order].T.copy(), weights[order]
        least, best, grown = np.inf, 0, list[Trees]()
        while len(grown) < min(_MOST_ROUNDS, best + _PATIENCE):
            tree, leaves = grow_best(
                codes, residuals[:, :used], w[:used], edges.shape[1], depth, rng
            )
            residuals -= _LEARNING_RATE * tree.value.T.take(leaves, axis=1)
            grown.append(tree)
            error = (residuals[:, used:] ** 2).sum(axis=0) @ w[used:]
            if error < least:
                least, best = error, len(grown)
                held_out[order[used:]] = Y[order[used:]] - residuals[:, used:].T
        kept += grown[:best]
    trees = Trees.join(kept)
    trees = replace(
        trees,
        threshold=edges[trees.column, trees.threshold],
        value=trees.value * _LEARNING_RATE / 2,
    )
    return TreesFit(trees.on_columns(columns), held_out)


def grow_best(
    codes: Array, Y: Array, weights: Array, bins: int, depth: int, rng: np.random.Generator
) -> tuple[Trees, Array]:
    """A full tree on the (columns, rows) bin `codes`, and every row's leaf in it.

    It is fitted to the (outputs, n) `Y` of the first n rows. A node that cannot split sends all
    of its rows left.
    """
    width, used = len(codes), len(weights)
    tried = candidate_count(width, used)
    amounts = np.vstack([weights, weights * Y])
    repeated = np.tile(amounts, tried)
    inner = 2**depth - 1
    column, threshold = np.zeros((2, 2 * inner + 1), dtype=np.intp)
    nodes, rows = np.zeros(codes.shape[1], dtype=np.intp), np.arange(codes.shape[1])
    for count in (2**level for level in range(depth)):
        chosen = rng.permutation(width)[:tried]
        cells = codes[chosen, :used] + np.arange(0, tried * bins, bins)[:, None]
        cells += nodes[:used] * (tried * bins)
        counts = [np.bincount(cells.ravel(), part, count * tried * bins) for part in repeated]
        left = np.reshape(counts, (-1, count, tried, bins)).cumsum(axis=3)
        gains = split_gains(left, left[:, :, :1, -1:] + 1e-100, _LEAF).reshape(count, -1)
        place, cut = np.divmod(gains.argmax(axis=1), bins)
        cut[gains.max(axis=1) == 0] = bins - 1
        column[count - 1 : 2 * count - 1], threshold[count - 1 : 2 * count - 1] = chosen[place], cut
        nodes = 2 * nodes + (codes.take((chosen[place] * len(rows))[nodes] + rows) > cut[nodes])
    leaves = nodes + inner
    sums = np.array([np.bincount(leaves[:used], part, len(column)) for part in amounts])
    children = np.repeat(np.arange(len(column), dtype=np.int32)[:, None], 2, axis=1)
    children[:inner] = np.arange(1, len(column)).reshape(-1, 2)
    value = (sums[1:] / np.maximum(sums[0], 1e-100)).T
    return Trees(np.zeros(1, np.int32), column, threshold, children, value, depth), leaves


def binned(X: Array, bins: int) -> tuple[Array, Array]:
    """The (columns, rows) bins of equal counts, and each bin's upper edge."""
    edges = np.full((X.shape[1], bins), np.finfo(np.float32).max, dtype=np.float32)
    for own, values in zip(edges, np.sort(X.T, axis=1), strict=True):
        distinct = values[np.r_[True, values[1:] > values[:-1]]]
        if len(distinct) > bins:
            tops = np.searchsorted(distinct, values[np.arange(1, bins) * len(values) // bins])
        else:
            tops = np.arange(len(distinct))
        tops = np.unique(tops[tops < len(distinct) - 1])
        own[: len(tops)] = distinct[tops] / 2 + distinct[tops + 1] / 2
    return np.array([np.searchsorted(e, x) for e, x in zip(edges, X.T, strict=True)]), edges

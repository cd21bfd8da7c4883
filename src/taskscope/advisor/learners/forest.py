"""Randomized trees, all grown at once: a level of every tree costs a few array operations."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from taskscope.advisor.learners.trees import Trees, TreesFit, candidate_count, split_gains
from taskscope.core.arrays import Array, Mask

BAG = 0.7
_MOST_LEAVES = 512
_MOST_ROWS = 18_000  # of one tree
_MOST_LEVELS = 24
_MOST_CELLS_COPIED = 16_000_000
_CELLS_AT_ONCE = 600_000  # of rows, trees and candidate columns


def fit_forest(
    X: Array, Y: Array, weights: Array | None, *, count: int, leaf: int, rng: np.random.Generator
) -> tuple[TreesFit, Array]:
    """Average `count` trees, each grown on a random `BAG` share of the rows.

    Also returns the variance that each column's splits explain.
    """
    bags = rng.permuted(np.tile(np.arange(len(Y)) < BAG * len(Y), (count, 1)), axis=1)
    trees, importance = grow_random(X, Y, weights, bags, leaf=leaf, rng=rng)
    held_out = trees.mean_where(X, ~bags)
    held_out = np.where(np.isnan(held_out), Y.mean(axis=0), held_out)
    return TreesFit(trees.scaled(1 / count), held_out), importance


def grow_random(
    X: Array, Y: Array, weights: Array | None, bags: Mask, *, leaf: int, rng: np.random.Generator
) -> tuple[Trees, Array]:
    """A tree on the rows that each row of `bags` marks, and each column's importance.

    As in extremely randomized trees, a node draws one threshold for each of some columns and
    takes the best. `weights` average 1, and a leaf weighs at least `leaf`.
    """
    size = int(bags.sum(axis=1).max())
    if size > _MOST_ROWS:
        bags = np.array([bag & (rng.random(len(bag)) < _MOST_ROWS / size) for bag in bags])
        size = _MOST_ROWS
    tried = candidate_count(X.shape[1], size)
    weights = np.ones(len(Y)) if weights is None else weights
    level, unit = Y.mean(axis=0), float(Y.std()) or 1.0  # so that single precision will do
    amounts = np.vstack([weights, weights * ((Y - level) / unit).T])
    parts, importance = [], np.zeros(X.shape[1])
    batches = min(-(-len(bags) * size * tried // _CELLS_AT_ONCE), len(bags))
    columns = _Columns(X, tried, rng)
    for batch in np.array_split(bags, batches):
        trees, gains = _grow(columns, amounts, batch, max(leaf, size // _MOST_LEAVES), rng)
        importance += np.bincount(trees.column, gains, X.shape[1])
        parts.append(trees)
    trees = Trees.join(parts)
    leaves = trees.children[:, :1] == trees.children[:, 1:]
    return replace(trees, value=leaves * (level + unit * trees.value)), importance / bags.sum()


class _Columns:
    """The columns in a random order. A node tries a run of them, which is gathered as one item
    and so far faster than its cells would be. That takes a copy, which a huge table is spared."""

    def __init__(self, X: Array, tried: int, rng: np.random.Generator) -> None:
        self.count, self.tried, self._X = X.shape[1], tried, X
        self.order = np.resize(rng.permutation(self.count), self.count + tried - 1)
        highest = X.max(axis=0).astype(np.float32)[self.order]
        self.highest_cuts = sliding_window_view(np.nextafter(highest, -np.inf), tried)
        self._runs: Array | None = None
        if X.size <= _MOST_CELLS_COPIED:
            copy = np.ascontiguousarray(X.take(self.order, axis=1), dtype=np.float32)
            self._runs = np.ndarray(copy.size - tried + 1, f"V{4 * tried}", copy, strides=(4,))

    def runs(self, rows: Array, starts: Array) -> Array:
        """(rows, tried): each row's values in the run from its start."""
        if self._runs is None:
            places = sliding_window_view(self.order, self.tried)[starts]
            return np.asarray(self._X[rows[:, None], places], dtype=np.float32)
        items: Array = self._runs[rows * len(self.order) + starts]
        return items.view(np.float32).reshape(-1, self.tried)


def _grow(
    columns: _Columns, amounts: Array, bags: Mask, leaf: int, rng: np.random.Generator
) -> tuple[Trees, Array]:
    """The trees, and each node's gain. `amounts` holds each row's weight and weighted outputs."""
    runs, order, highest, tried = columns.runs, columns.order, columns.highest_cuts, columns.tried
    single = np.ascontiguousarray(amounts.T, dtype=np.float32)

    nodes, rows = np.nonzero(bags)  # a pair for each row of each tree, while its node may split
    totals = np.array([np.bincount(nodes, amount[rows], len(bags)) for amount in amounts])
    levels, first = list[tuple[Array, ...]](), 0
    while count := totals.shape[1]:
        starts = rng.integers(0, columns.count, size=(count,))
        a, b = (runs(r, starts) for r in _two_rows(nodes, rows, count, rng))
        cuts = np.minimum(a + rng.random(a.shape, np.float32) * (b - a), highest[starts])
        right = runs(rows, starts[nodes]) > cuts.take(nodes, axis=0)
        sums = _sums_by_node(single.take(rows, axis=0), nodes, count, right)
        gains = split_gains(sums, totals.astype(np.float32)[:, :, None], leaf)
        best, each = gains.argmax(axis=1), np.arange(count)
        gain = gains[each, best] * (len(levels) < _MOST_LEVELS)
        splits = gain > 1e-8 * totals[0]
        left = np.where(splits, first + count + 2 * np.cumsum(splits) - 2, first + each)
        value = totals[1:] / np.maximum(totals[0], 1e-100)
        levels.append((order[starts + best], cuts[each, best], left, splits, gain * splits, value))

        side = right.ravel().take(np.arange(0, right.size, tried) + best[nodes])
        going = np.flatnonzero(splits[nodes])
        nodes, rows = (left[nodes] + side)[going] - (first + count), rows[going]
        first, count = first + count, 2 * int(splits.sum())
        totals = np.array([np.bincount(nodes, amount[rows], count) for amount in amounts])
        # Rows of a node too light to split are done with.
        going = np.flatnonzero((totals[0] > 1.999 * leaf)[nodes])
        nodes, rows = nodes[going], rows[going]
    column, threshold, left, splits, gain, value = (
        np.concatenate(part, axis=-1) for part in zip(*levels, strict=True)
    )
    trees = Trees(
        roots=np.arange(len(bags), dtype=np.int32),
        column=(column * splits).astype(np.int32),
        threshold=threshold * splits,
        children=np.stack([left, left + splits], axis=1).astype(np.int32),
        value=np.ascontiguousarray(value.T),
        depth=len(levels) - 1,
    )
    return trees, gain


def _two_rows(nodes: Array, rows: Array, count: int, rng: np.random.Generator) -> Array:
    """(2, count): two of each node's rows, between whose values its thresholds are drawn."""
    # Multiples of a random number wrap around into a random order, far cheaper than draws.
    keys = (np.arange(1, len(rows) + 1) * rng.integers(2**63) >> 1) & (2**62 - 2**32) | rows
    ends = np.zeros((2, count), dtype=np.int64)
    np.maximum.at(ends[0], nodes, keys)
    ends[1] = ends[0]
    np.minimum.at(ends[1], nodes, keys)
    return ends & (2**32 - 1)


def _sums_by_node(amounts: Array, nodes: Array, count: int, right: Mask) -> Array:
    """(kinds, count, candidates): sums of (rows, kinds) `amounts` over the rows that go right."""
    kinds = amounts.shape[1]
    places = np.empty(amounts.shape, dtype=np.intp)
    for kind in range(kinds):
        places[:, kind] = nodes + kind * count
    scatter = scipy.sparse.csc_array(
        (amounts.ravel(), places.ravel(), np.arange(0, places.size + 1, kinds)),
        shape=(kinds * count, len(nodes)),
    )
    return np.asarray(scatter @ right.astype(np.float32)).reshape(kinds, count, -1)

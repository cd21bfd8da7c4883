"""The principal axes of weighted rows, which are read a block at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array, slices

ROWS_AT_ONCE = 2048


def row_blocks(count: int) -> list[slice]:
    """Consecutive slices that cover so many rows."""
    return slices(count, ROWS_AT_ONCE)


@dataclass(frozen=True, eq=False)
class PrincipalAxes:
    """Z = sqrt(W) (features[rows] - center) = U diag(sqrt(spectrum)) V'.

    U is (rows, rank), as large as the features, so it is only kept if it is one block.
    """

    features: Array
    rows: Array
    root: Array  # sqrt(W)
    center: Array
    spectrum: Array
    to_left: Array  # V diag(1 / sqrt(spectrum)), so that U = Z @ to_left
    kept: Array | None

    @staticmethod
    def of(
        features: Array, rows: Array | None = None, weights: Array | None = None
    ) -> PrincipalAxes:
        """From the smaller Gram matrix, in O(n d min(n, d)). The rows' `weights` average 1."""
        rows = np.arange(len(features)) if rows is None else rows
        weights = np.ones(len(rows)) if weights is None else weights
        blocks, root = row_blocks(len(rows)), np.sqrt(weights)[:, None]
        center = np.sum([weights[b] @ features[rows[b]] for b in blocks], axis=0) / len(rows)
        tall, side = len(rows) > len(center), min(len(rows), len(center))
        gram = np.zeros((side, side))
        for some in blocks if tall else [slice(None)]:
            Z = (features[rows[some]] - center) * root[some]
            gram += Z.T @ Z if tall else Z @ Z.T
        spectrum, axes = np.linalg.eigh(gram)
        used = spectrum > 1e-9 * len(rows)
        spectrum, axes = spectrum[used], axes[:, used]
        if not tall:
            return PrincipalAxes(
                features, rows, root, center, spectrum, Z.T @ axes / spectrum, axes
            )
        to_left = axes / np.sqrt(spectrum)
        kept = Z @ to_left if len(blocks) == 1 else None
        return PrincipalAxes(features, rows, root, center, spectrum, to_left, kept)

    def left(self, block: slice = slice(None)) -> Array:
        """These rows of U."""
        return self._centered(block) @ self.to_left if self.kept is None else self.kept[block]

    def project(self, values: Array, block: slice) -> Array:
        """`values @ U[block]`, for values of shape (count, width, rows of the block)."""
        if self.kept is None:
            return times(times(values, self._centered(block)), self.to_left)
        return times(values, self.kept[block])

    def _centered(self, block: slice) -> Array:
        return np.asarray((self.features[self.rows[block]] - self.center) * self.root[block])


def times(arrays: Array, matrix: Array) -> Array:
    """`arrays @ matrix` as one product, which is faster than one for each leading entry."""
    flat = arrays.reshape(arrays.shape[0] * arrays.shape[1], arrays.shape[2]) @ matrix
    return np.asarray(flat.reshape(*arrays.shape[:2], matrix.shape[1]))

"""The Matern terms of several kernel sums on one view, evaluated together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from taskscope.advisor.learners.kernels import KernelSum
from taskscope.advisor.learners.rows import Matrix, dense, row_squares
from taskscope.core.arrays import Array, slices

_PAIRS_AT_ONCE = 32_768  # of a row and an anchor, which then stay in the processor's cache
_LEAST_ROWS = 256


@dataclass(frozen=True, eq=False)
class MaternSums:
    """x -> sum_j (1 + r_j) exp(-r_j) weights_j, over the anchors of all the kernels.

    A kernel's point is linear in the row x: p = (x P, x D), with a projection P and a diagonal D.
    So the squared distances to all anchors take the same few products, and no point is formed:

        r^2 = x A + (x P, |p|^2, 1) B,    |p|^2 = x^2 D^2 + |x P|^2.
    """

    across: Matrix  # A: (columns, anchors)
    further: Array  # B: (projected + kernels + 1, anchors)
    projection: Array  # every kernel's P, side by side: (columns, projected)
    diagonals: Array  # every kernel's D^2: (columns, kernels)
    owners: Array  # (projected, kernels): 1 where a projected column is the kernel's
    weights: Array  # (anchors, width)

    @staticmethod
    def of(sums: Sequence[KernelSum]) -> MaternSums:
        """For sums whose kernels have a Matern term and the same view."""
        parts = []
        for one in sums:
            kernel, columns = one.kernel, len(one.slopes)
            scale = np.ones(columns) * (1 if kernel.relevance is None else kernel.relevance)
            P = np.zeros((columns, 0)) if kernel.projection is None else kernel.projection
            D = scale * (1 if kernel.projection is None else kernel.rest)
            inside, outside = one.anchors[:, : P.shape[1]], one.anchors[:, P.shape[1] :]
            outside = outside if outside.shape[1] else np.zeros((outside.shape[0], columns))
            factor = 3 / (kernel.length**2 * kernel.spread)
            parts.append(
                (
                    (outside * (-2 * factor * D)).T,
                    -2 * factor * dense(inside).T,
                    np.full((1, len(one.weights)), factor),
                    factor * row_squares(one.anchors),
                    scale[:, None] * P,
                    D**2,
                    np.ones((P.shape[1], 1)),
                    kernel.matern * one.weights,
                )
            )
        across, inner, factors, squares, projections, diagonals, owners, weights = zip(
            *parts, strict=True
        )
        diagonal, is_sparse = scipy.linalg.block_diag, any(map(scipy.sparse.issparse, across))
        return MaternSums(
            scipy.sparse.hstack(across, format="csr") if is_sparse else np.hstack(across),
            np.vstack([diagonal(*inner), diagonal(*factors), np.concatenate(squares)]),
            np.hstack(projections),
            np.column_stack(diagonals),
            diagonal(*owners),
            np.vstack(weights),
        )

    def predict(self, X: Matrix) -> Array:
        """(rows, width), for rows of the view."""
        count, step = X.shape[0], max(_PAIRS_AT_ONCE // max(len(self.weights), 1), _LEAST_ROWS)
        values = np.empty((count, self.weights.shape[1]))
        for some in slices(count, step):
            part = X[some] if count > step else X
            projected = part @ self.projection
            lengths = (part * part) @ self.diagonals + projected**2 @ self.owners
            r = dense(part @ self.across)
            r += np.hstack([projected, lengths, np.ones((len(r), 1))]) @ self.further
            np.sqrt(np.abs(r, out=r), out=r)  # rounding can leave a square just below 0
            decay = np.exp(np.negative(r, out=r))
            values[some] = decay @ self.weights
            values[some] -= np.multiply(decay, r, out=r) @ self.weights
        return values

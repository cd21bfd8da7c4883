"""Scaled rows, and operations on matrices that are dense or sparse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import scipy.sparse

from taskscope.core.arrays import Array

Matrix = Any  # a dense array, or a csr_array where there is text
View = Literal["standard", "transformed", "normalized"]

WIDE = 100  # columns


def dense(matrix: Matrix) -> Array:
    """A sparse matrix as an array. An array is not copied."""
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)


def beside(left: Array, right: Matrix) -> Matrix:
    """The columns of `left` and then of `right`, sparse if `right` is."""
    if scipy.sparse.issparse(right):
        return scipy.sparse.hstack([scipy.sparse.csr_array(left), right], format="csr", dtype=float)
    return np.hstack([left, right])


def product(X: Matrix, B: Array) -> Array:
    """X @ B in X's precision, so that no copy of X is made in another. The result is double."""
    if X.dtype != np.float32:
        return np.asarray(X @ B)
    unit = np.abs(B).max(initial=0) or 1.0  # B is in the label's units, which may be out of range
    return np.asarray(unit * (X @ (B / unit).astype(np.float32)).astype(float))


def row_squares(X: Matrix) -> Array:
    """Each row's squared length."""
    squares = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else (X * X).sum(axis=1)
    return np.asarray(squares, dtype=float)


def mix(weights: Matrix, arrays: Array) -> Array:
    """Weighted sums along the first axis of `arrays`: tensordot without its overhead."""
    mixed = weights @ arrays.reshape(len(arrays), math.prod(arrays.shape[1:]))
    return np.asarray(mixed).reshape(*weights.shape[:-1], *arrays.shape[1:])


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """One below the other, in the lowest precision among them."""
    if scipy.sparse.issparse(matrices[0]):
        return scipy.sparse.vstack(matrices, format="csr")
    return np.concatenate(
        matrices, dtype=min((one.dtype for one in matrices), key=attrgetter("itemsize"))
    )


@dataclass(frozen=True, eq=False)
class Rows:
    """Views of the same rows: `standard` is standardized, and `transformed` has its skewed columns
    made symmetric. A third, `normalized`, gives rows equal length, as suits counts and embeddings.

    The first `columns` columns come from the table's columns; any others are n-gram counts.
    """

    standard: Matrix
    transformed: Matrix
    columns: int
    codes: Array  # (rows, categories of many levels); -1 for a level that is not known
    external: Array | None = None  # (rows, fitted sources, width): their function values

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Array | slice) -> Rows:
        standard = self.standard[index]
        transformed = standard if self.transformed is self.standard else self.transformed[index]
        external = None if self.external is None else self.external[index]
        return Rows(standard, transformed, self.columns, self.codes[index], external)

    @property
    def views(self) -> tuple[View, ...]:
        """The views worth trying."""
        if self.columns > WIDE and not scipy.sparse.issparse(self.transformed):
            return "transformed", "normalized"
        same = self.transformed is self.standard
        return ("transformed",) if same else ("transformed", "standard")

    def view(self, name: View) -> Matrix:
        matrix, factors = self.factored(name)
        return matrix if factors is None else matrix * factors

    def factored(self, name: View) -> tuple[Matrix, Array | None]:
        """A view as a matrix and any (rows, 1) factors on it, which spares a copy of wide rows."""
        if name != "normalized":
            return self.standard if name == "standard" else self.transformed, None
        mean_squares = row_squares(self.transformed) / self.transformed.shape[1]
        return self.transformed, (mean_squares[:, None] + 1e-12) ** -0.5

    def times(self, name: View, coefficients: Array) -> Array:
        """`view(name) @ coefficients`."""
        matrix, factors = self.factored(name)
        return product(matrix, coefficients) * (1 if factors is None else factors)

    @cached_property
    def for_trees(self) -> Array:
        return np.ascontiguousarray(dense(self.transformed[:, : self.columns]), dtype=np.float32)

    def for_fitting(self) -> Rows:
        """Without a view that is never tried."""
        return self if "standard" in self.views else replace(self, standard=self.transformed)

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        standard = stack([part.standard for part in parts])
        same = parts[0].transformed is parts[0].standard
        transformed = standard if same else stack([part.transformed for part in parts])
        known = [part.external for part in parts if part.external is not None]
        codes = stack([part.codes for part in parts])
        external = stack(known) if len(known) == len(parts) else None
        return Rows(standard, transformed, parts[0].columns, codes, external)

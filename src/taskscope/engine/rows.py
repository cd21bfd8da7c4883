"""Scaled rows, and operations on matrices that are dense or sparse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse

from taskscope.core.arrays import Array

Matrix = Any  # a dense array, or a csr_array where there is text
View = Literal["standard", "transformed", "normalized", "table", "directions"]


def dense(matrix: Matrix) -> Array:
    """A sparse matrix as an array. An array is not copied."""
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)


def beside(*parts: Matrix) -> Matrix:
    """The columns of all `parts`, sparse if any of them is."""
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, parts)), "csr", float)
    return np.hstack(parts)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """One below the other."""
    if scipy.sparse.issparse(matrices[0]):
        return scipy.sparse.vstack(matrices, format="csr")
    return np.concatenate(matrices)


def row_squares(X: Matrix) -> Array:
    """Each row's squared length."""
    squares = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else (X * X).sum(axis=1)
    return np.asarray(squares, dtype=float)


def _equal_lengths(X: Matrix) -> Matrix:
    return X * (row_squares(X)[:, None] / X.shape[1] + 1e-12) ** -0.5


@dataclass(frozen=True, eq=False)
class Layout:
    """What the columns of some `Rows` are."""

    ties: Array  # a code for each of the table's columns; those of one embedding share theirs
    skewed: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # where the views differ
    levels: tuple[int, ...] = ()  # of each category of many levels


@dataclass(frozen=True, eq=False)
class Rows:
    """Views of the same rows: `standard` is standardized, and `transformed` has its skewed columns
    made symmetric. Both end in any n-gram counts, which the view `table` lacks. `normalized` gives
    the transformed rows equal length, and `directions` those of the table.
    """

    standard: Matrix
    transformed: Matrix
    layout: Layout
    codes: Array  # (rows, categories of many levels); -1 for a level that is not known
    external: Array | None = None  # (rows, fitted sources, width): their function values

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Array | slice) -> Rows:
        standard = self.standard[index]
        transformed = standard if self.transformed is self.standard else self.transformed[index]
        external = None if self.external is None else self.external[index]
        return Rows(standard, transformed, self.layout, self.codes[index], external)

    @cached_property
    def table(self) -> Array:
        X, columns = self.transformed, len(self.layout.ties)
        return dense(X if X.shape[1] == columns else X[:, :columns])

    @cached_property
    def normalized(self) -> Matrix:
        return _equal_lengths(self.transformed)

    @cached_property
    def directions(self) -> Array:
        return np.asarray(_equal_lengths(self.table))

    @cached_property
    def for_trees(self) -> Array:
        return np.ascontiguousarray(self.table, dtype=np.float32)

    def view(self, name: View) -> Matrix:
        return getattr(self, name)

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        standard = stack([part.standard for part in parts])
        same = parts[0].transformed is parts[0].standard
        known = [part.external for part in parts if part.external is not None]
        return replace(
            parts[0],
            standard=standard,
            transformed=standard if same else stack([part.transformed for part in parts]),
            codes=stack([part.codes for part in parts]),
            external=stack(known) if len(known) == len(parts) else None,
        )

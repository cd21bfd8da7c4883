"""The spectrum of the inputs' correlation X'X / n."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.core.plain import plain
from taskscope.theory.spectra.measures import Sloppiness, check_scale, sloppiness, without_rounding

_BLOCK_ROWS = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class InputSpectrum:
    """Every eigenvalue of the inputs' correlation, largest first."""

    _page: ClassVar[str] = "theory.spectrum_inputs"

    eigenvalues: Array
    # (features, rank), a unit column for each eigenvalue that is not zero.
    eigenvectors: Array = field(repr=False)
    centered: bool
    sloppiness: Sloppiness
    warnings: tuple[Notice, ...] = ()

    @property
    def trace(self) -> float:
        """The sum of the eigenvalues."""
        return float(self.eigenvalues.sum())

    @property
    def rank(self) -> int:
        """The number of eigenvalues that are not zero."""
        return int(np.count_nonzero(self.eigenvalues))

    def directions_for(self, share: float) -> int:
        """How many of the top directions it takes to hold `share` of the trace."""
        held = np.cumsum(self.eigenvalues)
        return min(int(np.searchsorted(held, share * self.trace)) + 1, self.rank)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON data."""
        names = ("eigenvalues", "trace", "rank", "centered", "sloppiness", "warnings")
        return {"format": 1, **{name: plain(getattr(self, name)) for name in names}}


def input_spectrum(X: ArrayLike, *, center: bool = False, precision: float = 1.0) -> InputSpectrum:
    """The eigenvalues of X'X / n, in double precision. Rows of any shape are flattened.

    With `center`, those of the covariance. `precision` is the prior's, for `.sloppiness`.
    Costs O(n d min(n, d)) time.

    X is (n, d). Yang, Mao and Chaudhari (arXiv 2110.14163) relate this spectrum to a network's.
    """
    rows = as_rows(X)
    check_scale(len(rows), precision)
    values, vectors = principal_axes(rows, rows.mean(axis=0, dtype=float) if center else 0.0)
    values = np.pad(values, (0, rows.shape[1] - len(values)))
    few = (
        f"There are only {len(rows):,} rows for {rows.shape[1]:,} features, so the tail of the "
        "spectrum says more about the sample's size than about the inputs."
    )
    return InputSpectrum(
        eigenvalues=values,
        eigenvectors=vectors,
        centered=center,
        sloppiness=sloppiness(values, rows=len(rows), precision=precision),
        warnings=(Notice("few_rows", None, few),) if len(rows) < 2 * rows.shape[1] else (),
    )


def as_rows(X: ArrayLike) -> Array:
    """`X` as a finite (rows, features) array. Single precision stays so, to save memory."""
    try:
        rows = np.asarray(X)
        rows = rows if rows.dtype.kind in "biuf" else rows.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError("X must be an array of numbers. Encode its text columns first.") from error
    if rows.ndim < 2 or rows.size == 0:
        raise InputError(f"X must have rows and features, but its shape is {rows.shape}.")
    if not np.isfinite([rows.min(), rows.max()]).all():
        row = np.argwhere(~np.isfinite(rows))[0, 0]
        raise InputError(f"X has a missing or infinite value in row {row}. Fill it in or drop it.")
    return rows.reshape(len(rows), -1)


def principal_axes(rows: Array, origin: Array | float) -> tuple[Array, Array]:
    """The nonzero eigenvalues of the second moment about `origin`, and their unit vectors."""
    count, features = rows.shape
    if count < features:
        _, singular, across = np.linalg.svd(rows.astype(float) - origin, full_matrices=False)
        values, vectors = singular**2 / count, across.T
    else:
        moment = np.zeros((features, features))
        for start in range(0, count, _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS].astype(float) - origin
            moment += block.T @ block
        values, vectors = np.linalg.eigh(moment / count)
        values, vectors = values[::-1], vectors[:, ::-1]
    kept = without_rounding(values, float(np.finfo(float).eps)) > 0
    return values[kept], vectors[:, kept]

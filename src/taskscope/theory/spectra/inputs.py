"""The spectrum of the inputs' correlation X'X / n, and the numbers that summarize any spectrum.

Against a prior of precision e, the direction of the eigenvalue l is stiff if 2 (n - 1) l >= e. A
spectrum is sloppy if few are, and the rest fall off geometrically (Yang, Mao and Chaudhari, arXiv
2110.14163).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, explained, notices
from taskscope.core.plain import Result

_BLOCK_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Sloppiness(Result):
    """With eigenvalues l_1 >= l_2 >= ... and x_i = 2 (rows - 1) |l_i| / precision.

    Attributes
    ----------
    effective_dimension
        r, the number of stiff directions: those with x_i >= 1, where the data outweigh the prior.
    strength
        The sum of 1 + log(1 + x_i) over them.
    sloppy_factor
        The largest c with l_i <= l_r exp(-c (i - r)) for all i > r; None without such eigenvalues.
    log_slope
        The least-squares fall of log l_i from one rank to the next.
    decades
        log10 of the largest eigenvalue over the smallest that is not zero.
    complete
        False if uncomputed eigenvalues may be stiff too. r and the strength are then lower bounds.
    """

    effective_dimension: int
    strength: float
    sloppy_factor: float | None
    log_slope: float | None
    decades: float | None
    rows: int
    precision: float
    dimension: int
    complete: bool

    @property
    def threshold(self) -> float:
        """The smallest eigenvalue that is stiff."""
        return self.precision / (2 * (self.rows - 1))

    @property
    def stiff_share(self) -> float:
        """effective_dimension / dimension."""
        return self.effective_dimension / self.dimension


def sloppiness(
    eigenvalues: ArrayLike, *, rows: int, precision: float, dimension: int | None = None
) -> Sloppiness:
    """The effective dimension, strength and sloppy factor of a spectrum.

    With eigenvalues l_1 >= l_2 >= ... and x_i = 2 (rows - 1) l_i / precision, these are

        r = the number of x_i >= 1,    sum_(i <= r) 1 + log(1 + x_i),
        the largest c with l_i <= l_r exp(-c (i - r)) for all i > r,

    after Yang, Mao and Chaudhari (arXiv 2110.14163).

    Parameters
    ----------
    eigenvalues
        Of a mean over rows, in any order. Negative ones count by their size.
    rows
        How many examples the mean is over.
    precision
        One over the prior's variance of a weight.
    dimension
        The side of the matrix, if `eigenvalues` are only the largest.

    Examples
    --------
    >>> ts.theory.sloppiness([1, 0.1, 0.01, 0.001], rows=100, precision=1).effective_dimension
    3
    """
    values = np.sort(np.abs(np.asarray(eigenvalues, dtype=float).ravel()))[::-1]
    dimension = len(values) if dimension is None else dimension
    if not len(values) or not np.isfinite(values).all():
        raise InputError("eigenvalues must be one or more finite numbers.")
    if dimension < len(values):
        raise InputError(f"{len(values)} eigenvalues cannot have the dimension {dimension}.")
    check_scale(rows, precision)
    ratios = 2 * (rows - 1) * values / precision
    stiff = int((ratios >= 1).sum())
    # Zeros meet every exponential envelope, and have no logarithm to fit.
    logs = np.log(values[values > 0])
    falls = (logs[stiff - 1] - logs[stiff:]) / np.arange(1, len(logs) - stiff + 1) if stiff else []
    return Sloppiness(
        effective_dimension=stiff,
        strength=float((1 + np.log1p(ratios[:stiff])).sum()),
        sloppy_factor=float(np.min(falls)) if len(falls) else None,
        log_slope=-float(np.polyfit(np.arange(len(logs)), logs, 1)[0]) if len(logs) > 1 else None,
        decades=float(logs[0] - logs[-1]) / math.log(10) if len(logs) else None,
        rows=rows,
        precision=float(precision),
        dimension=dimension,
        complete=stiff < len(values) or len(values) == dimension,
    )


def check_scale(rows: int, precision: float) -> None:
    """Require at least 2 rows, and a finite prior precision above 0."""
    if rows < 2:
        raise InputError(f"A spectrum needs at least 2 rows, not {rows}.")
    if not 0 < precision < math.inf:
        raise InputError(f"precision must be a positive number, not {precision}.")


def without_rounding(eigenvalues: Array, epsilon: float) -> Array:
    """Set to zero what a symmetric eigensolver of unit roundoff `epsilon` cannot tell from it."""
    floor = 8 * epsilon * np.abs(eigenvalues).max(initial=0)
    return np.where(np.abs(eigenvalues) > floor, eigenvalues, 0.0)


@dataclass(frozen=True, kw_only=True, eq=False)
class InputSpectrum(Result):
    """Every eigenvalue of the inputs' correlation, largest first."""

    _page = "theory.spectrum_inputs"
    _derived = ("trace", "rank")
    _left_out = ("eigenvectors",)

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


def input_spectrum(X: ArrayLike, *, center: bool = False, precision: float = 1.0) -> InputSpectrum:
    """The eigenvalues of X'X / n, in double precision. Rows of any shape are flattened.

    With `center`, those of the covariance. `precision` is the prior's, for `.sloppiness`.
    Costs O(n d min(n, d)) time.

    X is (n, d). Yang, Mao and Chaudhari (arXiv 2110.14163) relate this spectrum to a network's.

    Examples
    --------
    >>> ts.theory.input_spectrum([[2, 0], [0, 1]]).eigenvalues.round(2).tolist()
    [2.0, 0.5]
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
        warnings=notices({"few_rows": len(rows) < 2 * rows.shape[1] and few}),
    )


def as_rows(X: ArrayLike) -> Array:
    """`X` as a finite (rows, features) array. Single precision stays so, to save memory."""
    with explained("X must be an array of numbers", "Encode its text columns first."):
        rows = np.asarray(X)
        rows = rows if rows.dtype.kind in "biuf" else rows.astype(float)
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

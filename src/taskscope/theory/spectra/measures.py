"""Numbers that summarize a spectrum, after Yang, Mao and Chaudhari (arXiv 2110.14163)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.plain import plain


@dataclass(frozen=True, kw_only=True)
class Sloppiness:
    """With eigenvalues l_1 >= l_2 >= ... and x_i = 2 (rows - 1) |l_i| / precision."""

    # r, the number of stiff directions: those with x_i >= 1, where the data outweigh the prior.
    effective_dimension: int
    strength: float  # the sum over stiff directions of 1 + log(1 + x_i)
    # The largest c with l_i <= l_r exp(-c (i - r)) for all i > r; None without such eigenvalues.
    sloppy_factor: float | None
    log_slope: float | None  # the least-squares fall of log l_i from one rank to the next
    decades: float | None  # log10 of the largest eigenvalue over the smallest that is not zero
    rows: int
    precision: float
    dimension: int
    # False if eigenvalues that were not computed may be stiff too. The effective dimension and the
    # strength are then lower bounds.
    complete: bool

    @property
    def threshold(self) -> float:
        """The smallest eigenvalue that is stiff."""
        return self.precision / (2 * (self.rows - 1))

    @property
    def stiff_share(self) -> float:
        """effective_dimension / dimension."""
        return self.effective_dimension / self.dimension

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON data."""
        return {"format": 1, **plain(self)}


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

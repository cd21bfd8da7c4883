"""The covariance functions of the model, with a length for each column.

For rows with linear columns x and points p,

    linear(x, x') = sum_j slopes_j^2 x_j x'_j
    smooth(p, p') = (1 + r) exp(-r),    r^2 = sum_j scales_j^2 (p_j - p'_j)^2

The second is Matern's kernel of order 3/2. What tasks share, and how one task differs, each have
the covariance `amplitudes @ (1, linear, smooth)` (Rasmussen and Williams, 2006, chapters 4 and 5).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.engine.rows import Matrix, dense, row_squares

WIDE = 200  # more columns are too many for a length each


@dataclass(frozen=True, eq=False)
class Columns:
    """Rows as the kernel sees them. Columns of one tie share their slope or their scale."""

    linear: Matrix  # (rows, linear columns), dense or sparse
    points: Array  # (rows, columns)
    linear_ties: Array  # a code from 0 for each linear column
    point_ties: Array
    skewed: range = range(0)  # the linear columns that have a long tail

    @staticmethod
    def plain(X: Array) -> Columns:
        """For standardized columns, each with a slope and a scale of its own."""
        return Columns(X, X, np.arange(X.shape[1]), np.arange(X.shape[1]))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Array | slice) -> Columns:
        return replace(self, linear=self.linear[index], points=self.points[index])

    @property
    def largest(self) -> float:
        """The size of the largest value in a skewed column."""
        tails = dense(self.linear[:, self.skewed.start : self.skewed.stop])
        return float(np.abs(tails).max(initial=0))

    def limited(self, limit: float | None) -> Matrix:
        """`linear`, with no value of a skewed column beyond the limit."""
        if limit is None or self.largest <= limit:
            return self.linear
        X, limits = self.linear.copy(), np.full(self.linear.shape[1], np.inf)
        limits[self.skewed] = limit
        values, limits = (X, limits) if isinstance(X, np.ndarray) else (X.data, limits[X.indices])
        values.clip(-limits, limits, out=values)
        return X


@dataclass(frozen=True, eq=False)
class Kernel:
    slopes: Array
    scales: Array  # 1 over each column's length
    shared: Array  # the variances of the constant, the linear and the smooth term of f
    own: Array  # the same for h_t
    noise: float  # the dispersion: a normal label's variance
    group: float = 0.0  # the variance of a person's own effect u
    fitted: float = 0.0  # the effective number of lengths and slopes that were learned
    index: Array | None = None  # (columns, 1): a further coordinate of a point, with its scale

    def points(self, points: Array) -> Array:
        """In units of the lengths."""
        scaled = points * self.scales
        return scaled if self.index is None else np.hstack([points @ self.index, scaled])

    def linked(self, precision: float) -> Kernel:
        """For a likelihood without a dispersion, from the kernel of first sites of this total
        `precision`, which is a quarter of the rows of two equally common classes.

        Least squares understates a logit as far as it explains the labels: in discriminant analysis
        by the share of the variance that is left. The power and the floor did best on real tables.
        A few events are explained by chance, so that share is 1 in a prior worth ten such rows.
        """
        factor = max((precision * self.noise + 2.5) / (precision + 2.5), 0.2) ** -1.5
        shared, own, group = factor * self.shared, factor * self.own, factor * self.group
        return replace(self, shared=shared, own=own, noise=1.0, group=group)

    def dispersed(self, ratio: float, precision: float) -> Kernel:
        """For a quasi-likelihood, from the kernel of first sites of this mean `precision`.

        The labels' own sites vary `ratio` times as much. Without a signal that is all noise, and
        where the noise is small both are the same.
        """
        signal = precision * (self.shared[1:].sum() + self.own[1:].sum())
        return replace(self, noise=self.noise * ratio ** float(self.noise / (self.noise + signal)))

    def between(self, a: Columns, b: Columns, amplitudes: Array) -> Array:
        """(len(a), len(b)): the covariance with these three amplitudes."""
        linear = dense((a.linear * self.slopes**2) @ b.linear.T)
        smooth = matern(self.points(a.points), self.points(b.points))
        return np.asarray(amplitudes[0] + amplitudes[1] * linear + amplitudes[2] * smooth)


def distances(a: Matrix, b: Matrix) -> Array:
    """(rows of a, rows of b) Euclidean distances, by one product and in the inputs' precision."""
    squares = dense(a @ (-2 * b).T)
    squares += row_squares(a).astype(squares.dtype)[:, None]
    squares += row_squares(b).astype(squares.dtype)
    return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))  # rounding can be < 0


def matern(a: Matrix, b: Matrix) -> Array:
    """(1 + r) exp(-r), for the distances r between points that are already scaled."""
    r = distances(a, b)
    decay = np.exp(-r)
    r += 1
    return np.asarray(np.multiply(r, decay, out=r))

"""Features whose inner products give the kernel, so that cost is linear in the rows.

A function is phi(x)' theta, with phi = (1, linear features, smooth features) and independent normal
theta. The linear features are the columns, or their coordinates in a subspace where they are very
many. The smooth ones are Nystrom's, L^-1 smooth(centers, x) with L L' = smooth(centers, centers)
(Williams and Seeger, 2001). A center is a mean of several rows, and never a row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.linalg import blas, lapack

from taskscope.core.arrays import Array, slices
from taskscope.engine.kernel import WIDE, Columns, Kernel, distances, matern
from taskscope.engine.rows import Layout, Matrix, Rows, View, beside, dense, row_squares
from taskscope.engine.sample import spaced
from taskscope.engine.terms import Levels, Linear, ScoreFunction, Smooth, Term

# The second serves where the first would miss over half as much as the noise, at twice the time.
CENTERS, FINE_CENTERS = 400, 1000
RANK = 300  # of a subspace
MIN_ROWS = 3  # behind a center, unless more are asked for
_UNSEEN = 0.15  # of the variance of the mean of a center's rows
_REACH = 3  # times the largest value seen: a slope on a skewed column seldom holds further out
_ROWS_AT_ONCE = 2048
_ROWS_IN_DOUBLE = 20_000  # more are held in single precision


def kernel_columns(rows: Rows) -> Columns:
    """The linear term also gets the skewed columns as they are, since a rule may be linear in
    them, and a 0/1 column for each of many levels. N-grams and levels share their slopes."""
    layout, parts = rows.layout, [rows.view(_linear(rows.layout))]
    apart = int(len(layout.ties) <= WIDE)
    own = apart * layout.ties
    first = own.max(initial=-1) + 1
    ties = [own, np.full(rows.transformed.shape[1] - len(layout.ties), first)]
    if len(layout.skewed):
        parts.append(rows.standard[:, layout.skewed])
        ties.append(first + 1 + apart * np.arange(len(layout.skewed)))
    for k, (codes, count) in enumerate(zip(rows.codes.T, layout.levels, strict=True)):
        known = np.flatnonzero(codes >= 0)
        ones = np.ones(len(known)), (known, codes[known])
        parts.append(scipy.sparse.csr_array(ones, shape=(len(rows), count)))
        ties.append(np.full(count, first + 1 + len(layout.skewed) + k))
    linear = beside(*parts) if len(parts) > 1 else parts[0]
    skewed = range(parts[0].shape[1], parts[0].shape[1] + len(layout.skewed))
    return Columns(linear, rows.view(_points(layout)), np.concatenate(ties), own, skewed)


def _linear(layout: Layout) -> View:
    """Many skewed columns are counts, whose proportions say more than their total."""
    return "normalized" if len(layout.skewed) > max(WIDE, len(layout.ties) / 2) else "transformed"


def _points(layout: Layout) -> View:
    """Wide rows, such as counts of words, differ mostly in length, which hides the rest."""
    return "directions" if len(layout.ties) > WIDE else "table"


@dataclass(frozen=True, eq=False)
class Basis:
    kernel: Kernel
    span: Matrix | None  # (k, linear columns), with `mixing` (k, rank): the subspace, if any
    mixing: Array | None
    centers: Array  # times the kernel's scales
    whitening: Array  # L^-T
    limit: int | None = None  # on the skewed columns; a power of 2, which tells no row's value

    @staticmethod
    def of(
        kernel: Kernel,
        columns: Columns,
        rng: np.random.Generator,
        *,
        centers: int = CENTERS,
        precision: float = 1e12,
        rank: int = RANK,
        min_rows: int = MIN_ROWS,
        pulls: Array | None = None,
        cover: Array | None = None,
    ) -> Basis:
        """For these rows, whose sites have this total `precision`. The centers also `cover` further
        points, and a subspace also holds the linear fits to (rows, k) `pulls`."""
        span, mixing = _subspace(columns.linear * kernel.slopes, rank, pulls, rng)
        points = columns.points[spaced(len(columns), 10 * centers)]
        if cover is not None:
            points = np.concatenate([points, cover[spaced(len(cover), 2 * centers)]])
        found = _centers(kernel.points(points), centers, min_rows, rng)
        # A center is left out if the others miss less there than its own rows could show.
        # That only saves time, so few centers are all kept.
        signal = (kernel.shared[2] + kernel.own[2]) * precision / max(len(found), 1) / kernel.noise
        least = 1e-6 if len(columns) <= _ROWS_IN_DOUBLE else 1e-4
        most = max(0.03 * min(len(found) / CENTERS, 1) ** 2, least)
        tolerance = float(np.clip(_UNSEEN / (signal + 1e-300), least, most))
        root, kept = pivoted_root(matern(found, found), tolerance)
        whitening = lapack.dtrtri(root[:, kept])[0] if len(kept) else root[:, kept]
        limit = 2 ** round(np.log2(_REACH * max(columns.largest, 1))) if columns.skewed else None
        return Basis(kernel, span, mixing, found[kept], whitening, limit)

    @property
    def parts(self) -> Array:
        """For each feature: 0 for the constant, 1 if it is linear, 2 if it is smooth."""
        linear = len(self.kernel.slopes) if self.mixing is None else self.mixing.shape[1]
        return np.repeat([0, 1, 2], [1, linear, len(self.centers)])

    def missed(self, features: Array) -> float:
        """The share of the smooth term's variance that the centers do not span, at these rows."""
        return float(max(1 - row_squares(features[:, self.parts == 2]).mean(), 0))

    def features(self, columns: Columns, *, single: bool = False) -> Array:
        """(rows, features)."""
        n, parts = len(columns), self.parts
        found = np.ones((n, len(parts)), np.float32 if single or n > _ROWS_IN_DOUBLE else float)
        cut = len(parts) - len(self.centers)
        centers, whitening = self.centers.astype(found.dtype), self.whitening.astype(found.dtype)
        times = blas.get_blas_funcs("trmm", dtype=found.dtype)
        for some in slices(n, _ROWS_AT_ONCE):
            X = (columns[some] if n > _ROWS_AT_ONCE else columns).limited(self.limit)
            X = X * self.kernel.slopes
            if self.span is not None:
                X = dense(X @ self.span.T) @ self.mixing
            found[some, 1:cut] = dense(X)
            points = self.kernel.points(columns.points[some]).astype(found.dtype)
            if len(centers):  # the whitening is triangular, which halves the work
                found[some, cut:] = times(1, whitening, matern(points, centers).T, trans_a=True).T
        return found

    def function(self, theta: Array, layout: Layout) -> ScoreFunction:
        """With these (features, width) weights, as terms on rows of this layout."""
        cut = len(theta) - len(self.centers)
        slopes = theta[1:cut]
        if self.span is not None:
            slopes = dense(self.span.T @ (self.mixing @ slopes))
        slopes = slopes * self.kernel.slopes[:, None]
        ends = len(slopes) - np.cumsum([0, *layout.levels[::-1], len(layout.skewed)])[:0:-1]
        main, skewed, *levels = np.split(slopes, ends)
        standard = np.zeros_like(main)
        standard[layout.skewed] = skewed
        terms: tuple[Term, ...] = (
            Linear(main, _linear(layout)),
            Linear(standard, "standard", self.limit),
            *(Levels(table, place) for place, table in enumerate(levels)),
            Smooth(
                self.whitening @ theta[cut:],
                _points(layout),
                self.centers,
                self.kernel.scales,
                self.kernel.index,
            ),
        )
        return ScoreFunction(theta[0], tuple(term for term in terms if term.weights.any()))


def pivoted_root(gram: Array, tolerance: float = -1.0) -> tuple[Array, Array]:
    """R of shape (rank, n) with R'R = gram, and the columns in which R is upper triangular."""
    if not len(gram) or gram.diagonal().max() <= max(tolerance, 0):
        return gram[:0], np.zeros(0, dtype=int)
    factor, order, rank, _ = lapack.dpstrf(gram, tol=tolerance)
    root = np.empty((rank, len(gram)))
    root[:, order - 1] = np.triu(factor[:rank])
    return root, order[:rank] - 1


def leading_axes(X: Array, rank: int, rng: np.random.Generator) -> Array:
    """(columns, at most rank) orthonormal axes that hold most of X, by subspace iteration."""
    if X.shape[1] <= rank:
        return np.eye(X.shape[1])
    axes = rng.standard_normal((X.shape[1], rank))
    for _ in range(2):
        axes = np.linalg.qr(X.T @ (X @ axes))[0]
    return axes


def _subspace(
    X: Matrix, rank: int, pulls: Array | None, rng: np.random.Generator
) -> tuple[Matrix | None, Array | None]:
    """All columns if they are few, and all rows if those are. Otherwise the Krylov space of the
    pulls and some random vectors, in which a ridge fit is what conjugate gradients would find."""
    n, width = X.shape
    if width <= rank:
        return None, None
    if n > 2 * rank:
        steps = 2 if pulls is None else 10
        block = rng.standard_normal((n, rank // steps))
        if pulls is not None:
            if pulls.shape[1] > block.shape[1]:
                pulls = pulls @ leading_axes(pulls, block.shape[1], rng)
            block[:, : pulls.shape[1]] = pulls
        found, size = np.zeros((steps * block.shape[1], width)), 0
        for _ in range(steps):
            new = dense(X.T @ block).T
            new /= np.linalg.norm(new, axis=1)[:, None] + 1e-300
            new -= (new @ found[:size].T) @ found[:size]
            root, kept = pivoted_root(new @ new.T, 1e-10)
            new = np.linalg.solve(root[:, kept].T, new[kept])
            found[size : (size := size + len(new))] = new
            block = dense(X @ new.T)
        return found[:size], np.eye(size)
    root, kept = pivoted_root(dense(X @ X.T), 1e-9)
    return X[kept], np.linalg.inv(root[:, kept])


def _centers(points: Array, count: int, min_rows: int, rng: np.random.Generator) -> Array:
    """Lloyd's k-means. A center with under `min_rows` rows is the mean of that many nearest."""
    # Copies of a row count once, since their mean would be that row.
    prints = (points * np.sin(1 + np.arange(points.shape[1]))).sum(axis=1)
    points = points[np.sort(np.unique(prints, return_index=True)[1])]
    count = min(count, len(points) // 2)
    if not count or len(points) < min_rows or not points.shape[1]:
        return points[:0]
    single = points.astype(np.float32)
    found, every = single[rng.choice(len(points), count, replace=False)], np.arange(len(points))
    for _ in range(3):
        nearest = (single @ found.T - (found * found).sum(axis=1) / 2).argmax(axis=1)
        sizes = np.bincount(nearest, minlength=count)
        members = scipy.sparse.csr_array(
            (1 / sizes[nearest], (nearest, every)), (count, len(every))
        )
        found = np.where(sizes[:, None] > 0, members @ single, found).astype(np.float32)
    means, small = members @ points, np.flatnonzero(sizes < min_rows)
    near = np.argpartition(distances(found[small], single), min_rows - 1, axis=1)[:, :min_rows]
    means[small] = points[near].mean(axis=1)
    return np.asarray(means)

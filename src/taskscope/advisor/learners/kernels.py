"""Kernels between rows, and features of some rows whose inner products give a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from taskscope.advisor.learners.principal_axes import row_blocks
from taskscope.advisor.learners.rows import Matrix, Rows, View, beside, dense, row_squares
from taskscope.core.arrays import Array

LARGE_TARGET = 5000  # rows
_LEAST_LANDMARK_SHARE = 1 / 3
_LANDMARKS = 600
_LANDMARKS_IF_WIDE = 1500  # rows wider than that are not spanned by a few of them


@dataclass(frozen=True, eq=False)
class Kernel:
    """2 (1 - matern) x'y + matern (1 + r) exp(-r) + levels [same level], with
    r = sqrt(3) |x - y| / length, on points that are scaled to a mean squared distance of 1."""

    view: View
    matern: float = 0.0
    length: float = 1.0
    relevance: Array | None = None  # a factor per column
    projection: Array | None = None  # (columns, k): compare rows in this subspace
    rest: float = 0.0  # with a projection: the factor on the columns kept beside it
    spread: float = 1.0  # the mean squared distance between the target's points
    levels: float = 0.0  # for each category of many levels

    def points(self, rows: Rows) -> Matrix:
        """With x the view's columns times `relevance`: x, or (x P, rest x) for a projection P. The
        second part is left out if `rest` is 0."""
        points = rows.view(self.view)
        if self.relevance is not None:
            points = points * self.relevance
        if self.projection is not None:
            projected = points @ self.projection
            points = beside(projected, self.rest * points) if self.rest else projected
        return points

    def between(self, points: Matrix, codes: Array, others: Matrix, other_codes: Array) -> Array:
        values = self._smooth(points, others)
        for own, other in zip(codes.T, other_codes.T, strict=True) if self.levels else ():
            values += self.levels * ((own[:, None] == other) & (other >= 0))
        return values

    def _smooth(self, points: Matrix, others: Matrix) -> Array:
        """(points, others): the linear and Matern 3/2 terms, on points over sqrt(spread)."""
        linear = dense(points @ (others * (2 / self.spread)).T)
        if not self.matern:
            return linear
        distance = row_squares(points)[:, None] / self.spread - linear
        distance += row_squares(others) / self.spread
        np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
        distance *= -np.sqrt(3) / self.length
        curved = np.exp(distance)
        curved *= np.subtract(1, distance, out=distance)
        curved -= linear
        curved *= self.matern
        return np.asarray(np.add(curved, linear, out=curved))


@dataclass(frozen=True, eq=False)
class KernelSum:
    """The function x -> sum_j kernel(x, anchor_j) weights_j: its `slopes`, its `effects` of
    levels, and a Matern term, which `MaternSums` evaluates."""

    kernel: Kernel
    anchors: Matrix  # points of target rows
    codes: Array  # and their levels
    weights: Array  # (anchors, width)

    @cached_property
    def slopes(self) -> Array:
        """(columns, width): the kernel's linear term, as coefficients on its view's columns."""
        kernel = self.kernel
        slopes = dense(self.anchors.T @ self.weights) * (2 * (1 - kernel.matern) / kernel.spread)
        if kernel.projection is not None:
            inside, outside = np.split(slopes, [kernel.projection.shape[1]])
            slopes = kernel.projection @ inside + (kernel.rest * outside if kernel.rest else 0)
        return (
            slopes if kernel.relevance is None else slopes * np.reshape(kernel.relevance, (-1, 1))
        )

    @cached_property
    def effects(self) -> tuple[Array, ...]:
        """(levels, width) for each category of many levels."""
        tables = []
        for codes in self.codes.T if self.kernel.levels else ():
            tables.append(np.zeros((codes.max(initial=0) + 1, self.weights.shape[1])))
            np.add.at(tables[-1], codes[codes >= 0], self.kernel.levels * self.weights[codes >= 0])
        return tuple(tables)


@dataclass(frozen=True, eq=False)
class Basis:
    """Nystrom features, which are exact if every row is a landmark."""

    features: Array  # (rows, rank), with total variance 1
    extension: KernelSum  # gives the features of any row

    def function(self, coefficients: Array) -> KernelSum:
        return replace(self.extension, weights=self.extension.weights @ coefficients)


def choose_landmarks(rows: Rows, rng: np.random.Generator) -> Array:
    """The sorted positions of a uniform sample of rows, for the Nystrom features of
    `make_basis`."""
    count = _LANDMARKS_IF_WIDE if rows.transformed.shape[1] > _LANDMARKS else _LANDMARKS
    # A fit costs rows x landmarks^2, which this holds level for as long as it can.
    count = int(
        count * np.clip(np.sqrt(LARGE_TARGET / max(len(rows), 1)), _LEAST_LANDMARK_SHARE, 1)
    )
    return np.sort(rng.permutation(len(rows))[:count])


def make_basis(kernel: Kernel, points: Matrix, codes: Array, landmarks: Array) -> Basis:
    """By pivoted Cholesky factorization, which keeps only as many landmarks as the rank."""
    anchors, levels = points[landmarks].astype(float, copy=False), codes[landmarks]
    center = np.asarray(anchors.mean(axis=0))
    spread = 2 * float(row_squares(anchors).mean() - center @ center)
    kernel = replace(kernel, spread=spread if spread > 1e-9 else 1.0)
    gram = kernel.between(anchors, levels, anchors, levels)
    tolerance = max(1e-8 * gram.diagonal().max(), 1e-12)
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=tolerance)
    rank *= gram.diagonal().max() > tolerance
    anchors, levels = anchors[order[:rank] - 1], levels[order[:rank] - 1]
    mixing = scipy.linalg.solve_triangular(factor[:rank, :rank], np.eye(rank), check_finite=False)
    # A large target's features are most of the memory, and its fits need fewer digits.
    features = np.empty((len(codes), rank), np.float32 if len(codes) > LARGE_TARGET else float)
    blocks = row_blocks(len(features))
    for some in blocks:
        features[some] = kernel.between(points[some], codes[some], anchors, levels) @ mixing
    mean = features.mean(axis=0, dtype=float)
    variance = sum(((features[some] - mean) ** 2).sum() for some in blocks) / len(features)
    size = np.sqrt(max(variance, 1e-9))
    features /= size
    return Basis(features, KernelSum(kernel, anchors, levels, mixing / size))

"""Kernels between rows, and features of some rows whose inner products give a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from taskscope.advisor.learners.rows import Matrix, Rows, View, beside, dense
from taskscope.core.arrays import Array

LARGE_TARGET = 5000  # rows
_LEAST_LANDMARK_SHARE = 1 / 3
_ROWS_AT_ONCE = 2048
_LANDMARKS = 600
_LANDMARKS_IF_WIDE = 1500  # rows wider than that are not spanned by a few of them


@dataclass(frozen=True, eq=False)
class Kernel:
    """(1 - matern) x'y + matern (1 + r) exp(-r) + levels [same level], with r = sqrt(3) |x - y| /
    length, on points that are scaled to a mean squared distance of 1."""

    view: View
    matern: float = 0.0
    length: float = 1.0
    relevance: Array | None = None  # a factor per column
    projection: Array | None = None  # (columns, k): compare rows in this subspace
    rest: float = 0.0  # with a projection: the factor on the columns kept beside it
    spread: float = 1.0  # the mean squared distance between the target's points
    levels: float = 0.0  # for each category of many levels

    def points(self, rows: Rows) -> Matrix:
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
        linear = dense(points @ (others * (2 / self.spread)).T)
        if not self.matern:
            return linear
        # In place, since a long prediction spends half of its time here.
        distance = _squares(points)[:, None] / self.spread - linear
        distance += _squares(others) / self.spread
        np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
        distance *= -np.sqrt(3) / self.length
        curved = np.exp(distance)
        curved *= np.subtract(1, distance, out=distance)
        curved -= linear
        curved *= self.matern
        return np.asarray(np.add(curved, linear, out=curved))


@dataclass(frozen=True, eq=False)
class KernelSum:
    """The function x -> sum_j kernel(x, anchor_j) weights_j."""

    kernel: Kernel
    anchors: Matrix  # points of target rows
    codes: Array  # and their levels
    weights: Array  # (anchors, width)

    def predict(self, rows: Rows) -> Array:
        kernel = self.kernel
        if not (kernel.matern or kernel.levels):
            slopes = self.anchors.T @ self.weights * (2 / kernel.spread)
            return np.asarray(kernel.points(rows) @ slopes)
        similarity = kernel.between(kernel.points(rows), rows.codes, self.anchors, self.codes)
        return np.asarray(similarity @ self.weights)


@dataclass(frozen=True, eq=False)
class Basis:
    """Nystrom features, which are exact if every row is a landmark."""

    features: Array  # (rows, rank), with total variance 1
    extension: KernelSum  # gives the features of any row

    def function(self, coefficients: Array) -> KernelSum:
        return replace(self.extension, weights=self.extension.weights @ coefficients)


def choose_landmarks(rows: Rows, rng: np.random.Generator) -> Array:
    count = _LANDMARKS_IF_WIDE if rows.transformed.shape[1] > _LANDMARKS else _LANDMARKS
    # A fit costs rows x landmarks^2, which this holds level for as long as it can.
    count = int(
        count * np.clip(np.sqrt(LARGE_TARGET / max(len(rows), 1)), _LEAST_LANDMARK_SHARE, 1)
    )
    return np.sort(rng.permutation(len(rows))[:count])


def make_basis(kernel: Kernel, points: Matrix, codes: Array, landmarks: Array) -> Basis:
    """By pivoted Cholesky factorization, which keeps only as many landmarks as the rank."""
    anchors, levels = points[landmarks], codes[landmarks]
    center = np.asarray(anchors.mean(axis=0))
    spread = 2 * float(_squares(anchors).mean() - center @ center)
    kernel = replace(kernel, spread=spread if spread > 1e-9 else 1.0)
    gram = kernel.between(anchors, levels, anchors, levels)
    tolerance = max(1e-8 * gram.diagonal().max(), 1e-12)
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=tolerance)
    rank *= gram.diagonal().max() > tolerance
    anchors, levels = anchors[order[:rank] - 1], levels[order[:rank] - 1]
    mixing = scipy.linalg.solve_triangular(factor[:rank, :rank], np.eye(rank), check_finite=False)
    features = np.empty((len(codes), rank))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        features[some] = kernel.between(points[some], codes[some], anchors, levels) @ mixing
    size = np.sqrt(max(features.var(axis=0).sum(), 1e-9))
    features /= size
    return Basis(features, KernelSum(kernel, anchors, levels, mixing / size))


def principal_axes(centered: Array) -> tuple[Array, Array, Array]:
    """U, s, V with centered = U diag(sqrt(s)) V', from the smaller Gram matrix."""
    tall = len(centered) > centered.shape[1]
    spectrum, axes = np.linalg.eigh(centered.T @ centered if tall else centered @ centered.T)
    kept = spectrum > 1e-9 * len(centered)
    spectrum, axes = spectrum[kept], axes[:, kept]
    other = (centered if tall else centered.T) @ (axes / np.sqrt(spectrum))
    return (other, spectrum, axes) if tall else (axes, spectrum, other)


def _squares(points: Matrix) -> Array:
    return np.asarray((points * points).sum(axis=1))

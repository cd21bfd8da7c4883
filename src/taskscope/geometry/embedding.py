"""Intensive principal component analysis (InPCA), after Quinn et al., PNAS 2019.

For the distances D and the centering matrix L, axis k is sqrt|l_k| times an eigenvector of
-L D L / 2. An axis whose eigenvalue l_k is negative is time-like.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from taskscope.core.arrays import Array, Mask
from taskscope.core.checks import count
from taskscope.core.errors import InputError
from taskscope.core.plain import Result

_LARGEST_DENSE = 300
_NEGLIGIBLE_EIGENVALUE = 1e-10  # relative to the largest


@dataclass(frozen=True, kw_only=True, eq=False)
class Embedding(Result):
    """Coordinates in which sum_k sign(eigenvalue_k) (x_ik - x_jk)^2 approximates the distances.

    Attributes
    ----------
    coordinates
        (models, dimensions). Axes beyond the rank of the distances are zero.
    eigenvalues
        In falling order of magnitude. A negative one marks a time-like axis.
    explained_stress
        Of the first 1, 2, ... axes: 1 - sqrt(1 - their share of the squared eigenvalues).
    """

    _page = "geometry.map_embedding"

    coordinates: Array
    eigenvalues: Array
    explained_stress: Array
    _mean_distances: Array

    @property
    def time_like(self) -> Mask:
        """The axes along which a gap takes away from the distance instead of adding to it."""
        return self.eigenvalues < 0

    def place(self, distances: Any) -> Array:
        """Coordinates of new models, from their (new, fitted) distances. The map does not move."""
        new = np.asarray(distances, dtype=np.float64)
        fitted = len(self.coordinates)
        if new.ndim not in (1, 2) or new.shape[-1] != fitted or not np.isfinite(new).all():
            raise InputError(
                f"Give each new model's finite distances to the {fitted} fitted ones, as "
                f"distances(new, fitted) returns them. These have shape {new.shape}."
            )
        gaps = new - self._mean_distances
        centered = -0.5 * (gaps - gaps.mean(axis=-1, keepdims=True))
        divisors = np.where(self.eigenvalues == 0, np.inf, self.eigenvalues)
        return np.asarray(centered @ self.coordinates / divisors)


def inpca(distances: Any, dimensions: int = 3) -> Embedding:
    """Embed models so that signed squared gaps reproduce their distances.

    The eigenpairs of W = -L D L / 2, with L the centering matrix, are ordered by magnitude.
    Unlike in classical scaling, D is not squared first and negative eigenvalues are kept.
    Each axis is turned so that the first model that is clearly off its origin lies below it.
    Costs O(models^2) per Lanczos step.

    D is (models, models), and axis k is sqrt|eigenvalue_k| times its eigenvector. The method is
    from Quinn et al. (PNAS 2019).

    Examples
    --------
    >>> run = np.array([[[p, 1 - p]] for p in (0.5, 0.7, 0.9)])  # three checkpoints, one sample
    >>> ts.geometry.inpca(ts.geometry.distances(run), 1).coordinates.round(2).tolist()
    [[-0.16], [-0.01], [0.17]]
    """
    matrix = _checked(distances)
    dimensions = count("dimensions", dimensions)
    means = matrix.mean(axis=0)
    centered = -0.5 * (matrix - means - means[:, None] + means.mean())
    total = np.vdot(centered, centered)
    eigenvalues, coordinates = np.zeros(dimensions), np.zeros((len(matrix), dimensions))
    stress = np.ones(dimensions)
    if total > 0:
        values, vectors = _leading_eigenpairs(centered, dimensions)
        first_clear = np.argmax(abs(vectors) > 0.1 * abs(vectors).max(axis=0), axis=0)
        vectors *= -np.sign(vectors[first_clear, np.arange(len(values))])
        eigenvalues[: len(values)] = values
        coordinates[:, : len(values)] = vectors * np.sqrt(abs(values))
        stress -= np.sqrt((1 - np.cumsum(eigenvalues**2) / total).clip(min=0))
    return Embedding(
        coordinates=coordinates,
        eigenvalues=eigenvalues,
        explained_stress=stress,
        _mean_distances=means,
    )


def _checked(distances: Any) -> Array:
    """(models, models): (D + D') / 2, for a finite D that is symmetric to 1e-5 of max abs(D)."""
    matrix = np.asarray(distances, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(
            f"distances has shape {matrix.shape}, but must be square. "
            "From predictions, compute it with geometry.distances."
        )
    if not np.isfinite(matrix).all():
        raise InputError("distances holds NaN or an infinite value. Leave out those models.")
    if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-5 * abs(matrix).max()):
        raise InputError("distances is not symmetric. Average it with its transpose first.")
    return np.asarray((matrix + matrix.T) / 2)


def _leading_eigenpairs(matrix: Array, most: int) -> tuple[Array, Array]:
    """The `most` eigenvalues of largest size, less those that are rounding, and their vectors."""
    if len(matrix) <= _LARGEST_DENSE or most > len(matrix) // 10:
        values, vectors = scipy.linalg.eigh(matrix)
    else:
        start = np.random.default_rng(0).normal(size=len(matrix))
        values, vectors = scipy.sparse.linalg.eigsh(matrix, most, which="LM", v0=start)
    order = np.argsort(-abs(values), kind="stable")[:most]
    order = order[abs(values[order]) > _NEGLIGIBLE_EIGENVALUE * abs(values).max()]
    return values[order], vectors[:, order]

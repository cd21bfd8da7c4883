"""The tasks' covariances and coefficients, checked, in the basis that makes them cheapest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from taskscope.core.arrays import Array
from taskscope.core.checks import entries, numbers
from taskscope.core.errors import InputError

_ROUNDING = 1e-10


@dataclass(frozen=True, slots=True)
class Population:
    """t tasks in p features. Diagonal matrices are stored as their diagonals."""

    covariances: Array  # (t, p), or (t, p, p) where no basis makes them all diagonal
    penalty: Array  # the ridge's identity matrix in this basis: (p,) or (p, p)
    coefficients: Array  # (t, p)

    @property
    def features(self) -> int:
        return int(self.coefficients.shape[-1])

    @property
    def diagonal(self) -> bool:
        return self.covariances.ndim == 2

    def covary(self, vectors: Array) -> Array:
        """Each task's covariance times that task's vector; (..., t, p) in and out."""
        if self.diagonal:
            return np.asarray(self.covariances * vectors)
        return np.asarray((self.covariances @ vectors[..., None])[..., 0])


def coefficient_rows(coefficients: Any) -> Array:
    """(tasks, features): the coefficients as a checked array, with the target first."""
    array = numbers("coefficients", coefficients)
    if array.ndim != 2 or not array.size:
        raise InputError(
            f"coefficients has shape {array.shape}. Give one vector per task, all of one "
            "length, with the target first."
        )
    return array


def covariance_matrix(name: str, value: Any, features: int) -> Array:
    """A checked covariance: its diagonal if it has nothing else, and otherwise the matrix."""
    array = numbers(name, value)
    if array.shape not in ((), (features,), (features, features)):
        raise InputError(
            f"{name} has shape {array.shape}, but the coefficients have {features} features. "
            f"Give a {features} x {features} matrix, its diagonal, or one variance."
        )
    if array.ndim == 2 and np.count_nonzero(array) == np.count_nonzero(array.diagonal()):
        array = array.diagonal()
    if array.ndim < 2:
        return numbers(f"Each variance in {name}", np.broadcast_to(array, features), low=0)
    slack = 1e-6 * np.abs(array).max()  # admits matrices computed in single precision
    if np.abs(array - array.T).max() > slack:
        raise InputError(f"{name} is not symmetric, so it is no covariance. Check its entries.")
    if scipy.linalg.lapack.dpotrf(array + slack * np.eye(features))[1]:
        raise InputError(
            f"{name} has a negative eigenvalue, so it is no covariance. Check its entries."
        )
    return np.asarray((array + array.T) / 2)


def population(covariances: Any, coefficients: Any, *, ridged: bool) -> Population:
    """Check the input, and look for a basis in which every covariance is diagonal.

    Risks do not change with the basis. One exists for any two covariances without ridge, and
    for commuting ones with it. It takes each later solve from O(t p^3) to O(t^2 p).
    """
    vectors = coefficient_rows(coefficients)
    tasks, features = vectors.shape
    checked = [
        covariance_matrix(f"covariances[{index}]", entry, features)
        for index, entry in enumerate(entries("covariances", covariances, tasks))
    ]
    if all(matrix.ndim == 1 for matrix in checked):
        return Population(np.array(checked), np.ones(features), vectors)
    dense = np.array([np.diag(matrix) if matrix.ndim == 1 else matrix for matrix in checked])
    identity = np.eye(features)
    found = _diagonalize(np.concatenate([dense, identity[None]]) if ridged else dense)
    if found is None:
        return Population(dense, identity, vectors)
    diagonals, to_basis = found
    penalty = diagonals[-1] if ridged else np.zeros(features)
    return Population(diagonals[:tasks], penalty, vectors @ to_basis)


def _diagonalize(family: Array) -> tuple[Array, Array] | None:
    """The diagonals of V' S V for each S, and the inverse of V', if one V serves them all."""
    sizes = np.maximum(np.trace(family, axis1=1, axis2=2), 1e-300) / family.shape[1]
    unit = family / sizes[:, None, None]
    total = unit.sum(axis=0)
    # Irrational shares keep apart the eigenvectors that only some members tell apart.
    mixture = np.tensordot(np.log(np.arange(len(family)) + np.pi), unit, axes=1)
    try:
        _, basis = scipy.linalg.eigh(mixture, total, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    diagonals = np.empty(family.shape[:2])
    image = total @ basis
    for index, matrix in enumerate(unit):
        product = matrix @ basis
        diagonals[index] = np.einsum("ij,ij->j", basis, product)
        if np.abs(product - image * diagonals[index]).max() > _ROUNDING * len(total):
            return None
    return np.maximum(diagonals, 0) * sizes[:, None], image

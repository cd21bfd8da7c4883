"""The deterministic equivalent of weighted, pooled ridge regression.

Task k has n_k rows of covariance S_k, coefficients b_k, noise variance s_k and weight w_k. As
rows and features grow together, the fit behaves as if it saw each S_k exactly, c_k times:

    Q = (sum_k c_k S_k + ridge I)^-1      c_k = n_k / (1 / w_k + tr(S_k Q))
    mean = Q sum_k c_k S_k b_k            d_j = (mean - b_j)' S_j (mean - b_j)
    T_jk = c_k^2 tr(S_j Q S_k Q) / n_k    bias = (I - T)^-1 d     variance = (I - T)^-1 T s

The c_k minimize a function that is convex in their logarithms,

    log det(sum_k c_k S_k + ridge I) + sum_k (c_k / w_k - n_k log c_k),

so Newton's method with backtracking finds them in a few steps, also close to interpolation,
where repeating the first line crawls. This extends the two tasks of Yang, Zhang, Wu, Ré and Su
(arXiv 2010.11750).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from taskscope.core.arrays import Array
from taskscope.core.checks import entries, numbers
from taskscope.core.errors import InputError

_ROUNDING = 1e-10
_UNDETERMINED = (
    "These rows do not determine every coefficient: a covariance is singular, or there are too "
    "few rows in some direction. Give a positive ridge, or a larger one."
)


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


@dataclass(frozen=True, slots=True)
class Equivalent:
    """The solved fixed point. It does not depend on coefficients or noise."""

    population: Population
    ridge: float
    effective_rows: Array  # c
    resolvent: Array  # Q
    coupling: Array  # T

    def mean(self, coefficients: Array) -> Array:
        """The expected fit; (..., t, p) -> (..., p)."""
        pull = self.effective_rows @ self.population.covary(coefficients)
        diagonal = self.population.diagonal
        return np.asarray(pull * self.resolvent if diagonal else pull @ self.resolvent)

    def distances(self, coefficients: Array) -> Array:
        """d, for each task; (..., t, p) -> (..., t)."""
        gaps = self.mean(coefficients)[..., None, :] - coefficients
        return np.asarray(np.einsum("...p,...p->...", gaps, self.population.covary(gaps)))

    def bias(self, coefficients: Array) -> Array:
        """The target's squared bias; (..., t, p) -> (...)."""
        return np.asarray(self.distances(coefficients) @ self._amplification())

    def variance(self, noise: Array) -> Array:
        """The target's variance; (..., t) -> (...)."""
        return np.asarray(noise @ (self._amplification() @ self.coupling))

    def training_loss(self, coefficients: Array, noise: Array) -> float:
        """The limit of the minimized objective, penalty included."""
        mean, penalty = self.mean(coefficients), self.population.penalty
        size = mean @ (penalty * mean if self.population.diagonal else penalty @ mean)
        fit = self.effective_rows @ (noise + self.distances(coefficients))
        return float(fit + self.ridge * size)

    def _amplification(self) -> Array:
        """The target's row of (I - T)^-1."""
        identity = np.eye(len(self.coupling))
        return np.asarray(np.linalg.solve(identity - self.coupling.T, identity[0]))


def solve(population: Population, rows: Array, weights: Array, ridge: float) -> Equivalent:
    """Find the effective row counts. Tasks without rows or weight take no part in the fit."""
    used = (rows > 0) & (weights > 0)
    n, w = rows[used], weights[used]
    if ridge == 0 and n.sum() <= population.features:
        raise InputError(
            f"Least squares needs more rows than features, but {n.sum():g} rows of positive "
            f"weight face {population.features} features. Give a positive ridge; a tiny one "
            "(1e-8) gives the minimum-norm fit."
        )
    counts = np.zeros(len(rows))

    def evaluate(c: Array) -> tuple[float, Array]:
        counts[used] = c
        log_determinant, resolvent = _invert(population, counts, ridge)
        return log_determinant + float((c / w - n * np.log(c)).sum()), resolvent

    tolerance = 1e-11 if population.diagonal else 1e-8  # a dense inverse loses digits
    c = _first_guess(population, used, n, w, ridge)
    objective, resolvent = evaluate(c)
    for _ in range(200):
        traces, products = _traces(population, resolvent)
        implied = c * (1 / w + traces[used])
        if np.abs(implied / n - 1).max(initial=0) < tolerance:
            coupling = products * counts**2 / np.where(used, rows, 1)
            return Equivalent(population, ridge, counts, resolvent, coupling)
        hessian = np.diag(implied * (1 + 1e-14)) - products[used][:, used] * np.outer(c, c)
        step = np.linalg.solve(hessian, n - implied)
        step /= max(1.0, np.abs(step).max() / 3)
        while True:
            trial, resolvent = evaluate(c * np.exp(step))
            # Close to the minimum, rounding hides the fall and a full step is safe.
            if trial < objective or not np.abs(step).max() > 1e-2:
                break
            step /= 2
        c, objective = c * np.exp(step), trial
    raise InputError(_UNDETERMINED)


def _first_guess(population: Population, used: Array, n: Array, w: Array, ridge: float) -> Array:
    """The exact answer for equal weights and one covariance proportional to the penalty."""
    if not n.size:
        return n
    covariances, penalty = population.covariances[used], population.penalty
    if population.diagonal:
        sizes = covariances.sum(axis=1) / max(penalty.sum(), 1e-300) if ridge else np.ones(len(n))
    else:
        sizes = np.trace(covariances, axis1=1, axis2=2) / population.features
    slack = ridge / max(float((n * w) @ sizes), 1e-100)
    linear = 1 - population.features / n.sum() - slack
    root = math.hypot(linear, 2 * math.sqrt(slack))
    return np.asarray(n * w * ((linear + root) / 2 if linear > 0 else 2 * slack / (root - linear)))


def _invert(population: Population, counts: Array, ridge: float) -> tuple[float, Array]:
    """log det and inverse of sum_k c_k S_k + ridge I."""
    if population.diagonal:
        total = counts @ population.covariances + ridge * population.penalty
        if not total.min() > 1e-100:
            raise InputError(_UNDETERMINED)
        return float(np.log(total).sum()), 1 / total
    total = np.tensordot(counts, population.covariances, axes=1) + ridge * population.penalty
    factor, failed = scipy.linalg.lapack.dpotrf(total)
    if failed or (factor.diagonal() ** 2 < 1e-13 * total.diagonal()).any():
        raise InputError(_UNDETERMINED)
    upper, _ = scipy.linalg.lapack.dpotri(factor)
    return 2 * float(np.log(factor.diagonal()).sum()), upper + np.triu(upper, 1).T


def _traces(population: Population, resolvent: Array) -> tuple[Array, Array]:
    """tr(S_k Q) and tr(S_j Q S_k Q)."""
    if population.diagonal:
        scaled = population.covariances * resolvent
        return scaled.sum(axis=1), scaled @ scaled.T
    scaled = population.covariances @ resolvent
    return np.trace(scaled, axis1=1, axis2=2), np.einsum("jab,kba->jk", scaled, scaled)

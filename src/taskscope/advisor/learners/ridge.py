"""Weighted ridge regression with an offset per task, its penalty chosen on held-out rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from taskscope.advisor.learners.rows import Matrix, dense, product, row_squares
from taskscope.advisor.learners.statistics import SufficientStatistics
from taskscope.core.arrays import Array

EXACT_LIMIT = 1200  # past this many rows and columns, an eigendecomposition is too slow
_PENALTIES = np.logspace(-4, 3, 15)  # times the mean eigenvalue
_ITERATIVE_PENALTIES = (0.5, 2.0, 8.0)  # times the mean squared length of a row
_ITERATIVE_FOLDS = 3
_OUTPUTS_TO_TUNE_ON = 20


@dataclass(frozen=True, eq=False)
class RidgeFit:
    coefficients: Array  # (columns, outputs)
    held_out: Array  # (rows, outputs): x'b, with b fitted without the row
    error: float  # weighted mean squared error on held-out rows
    leverage: float  # the effective number of coefficients per row


def task_means(
    values: Matrix, tasks: Array, weights: Array | None = None, factors: Array | None = None
) -> Array:
    """The mean row of each task, of `values` times any (rows, 1) `factors`. `tasks` numbers the
    rows' tasks from 0, with no gaps."""
    weights = np.ones(len(tasks)) if weights is None else weights
    shares = weights / np.bincount(tasks, weights)[tasks]
    shares = shares if factors is None else shares * factors[:, 0]
    shares = shares.astype(np.result_type(values.dtype, np.float32), copy=False)
    if not tasks.any():
        return np.asarray(values.T @ shares, dtype=float).reshape(1, -1)
    members = scipy.sparse.csr_array((shares, (tasks, np.arange(len(tasks)))))
    return dense(members @ values).astype(float, copy=False)


def fit_ridge(
    X: Matrix,
    Y: Array,
    tasks: Array,
    weights: Array,
    beyond: Mapping[int, tuple[float, SufficientStatistics]] | None = None,
    factors: Array | None = None,
) -> RidgeFit:
    """Minimize sum_i w_i |y_i - offset_task(i) - x_i'B|^2 + penalty |B|^2.

    X is (n, d), Y is (n, outputs), and `tasks` and `weights` are (n,). `beyond` has a weight and
    the statistics of further rows of some tasks, which count in the fit like those given. Costs
    O(n d min(n, d)), or O(nonzeros) a step where n and d are both large. Any (n, 1) `factors`
    multiply the rows of a dense X.
    """
    exact = bool(beyond) or min(X.shape) <= EXACT_LIMIT
    if exact:
        X, factors = X.astype(float, copy=False) if factors is None else X * factors, None
    x_means, y_means = task_means(X, tasks, weights, factors), task_means(Y, tasks, weights)
    totals, further = np.bincount(tasks, weights), []
    for k, (weight, sums) in (beyond or {}).items():
        totals[k] += weight * sums.rows
        x_means[k] += weight * sums.rows / totals[k] * (sums.x_mean - x_means[k])
        y_means[k] += weight * sums.rows / totals[k] * (sums.y_mean - y_means[k])
        moved = sums.around(x_means[k], y_means[k])
        further.append(weight * np.hstack([moved.xx, moved.xy]))
    centered = Y - y_means[tasks]
    if exact:
        extra = np.sum(further, axis=0) if further else None
        solved = _exact(X, x_means, centered, tasks, weights, totals, extra)
    else:
        solved = _iterative(X, factors, x_means, centered, tasks, weights)
    coefficients, held_out, leverage = solved
    error = np.average(((centered - held_out) ** 2).sum(axis=1), weights=weights)
    return RidgeFit(
        coefficients, held_out + (x_means @ coefficients)[tasks], float(error), leverage
    )


def _exact(
    X: Matrix,
    means: Array,
    Y: Array,
    tasks: Array,
    weights: Array,
    totals: Array,
    extra: Array | None,
) -> tuple[Array, Array, float]:
    """One eigendecomposition gives every penalty's fit and leave-one-out predictions.

    With Z = sqrt(W) (X - means) = U sqrt(S) V', the fit is U diag(S / (S + penalty)) U' sqrt(W) Y.
    Leaving row i out moves its prediction by -h_i e_i / (1 - h_i - w_i / w_task), where h is that
    smoother's diagonal and e the residual. `extra` is Z'[Z, sqrt(W) Y] of rows not given.
    """
    root = np.sqrt(weights)[:, None]
    width = X.shape[1]
    tall = X.shape[0] > width or extra is not None
    if tall:
        Z = (dense(X) - means[tasks]) * root
        spectrum, axes = np.linalg.eigh(Z.T @ Z + (0 if extra is None else extra[:, :width]))
    else:
        cross = dense(X @ means.T)[:, tasks]
        gram = dense(X @ X.T) - cross - cross.T + (means @ means.T)[np.ix_(tasks, tasks)]
        spectrum, axes = np.linalg.eigh(root * gram * root.T)
    kept = spectrum > max(1e-10 * spectrum[-1], 1e-9)
    if not kept.any():
        return np.zeros((X.shape[1], Y.shape[1])), np.zeros_like(Y), 0.0
    spectrum, axes = spectrum[kept], axes[:, kept]
    basis = Z @ (axes / np.sqrt(spectrum)) if tall else axes
    response = Y * root
    loadings = basis.T @ response
    if extra is not None:
        loadings += (axes / np.sqrt(spectrum)).T @ extra[:, width:]
    penalties = _PENALTIES * spectrum.mean()
    shrink = spectrum[:, None] / (spectrum[:, None] + penalties)
    leverage = basis**2 @ shrink
    slack = np.maximum(1 - leverage - (weights / totals[tasks])[:, None], 1e-9)
    # All outputs share the penalty, so a few of many are enough to choose it.
    some = slice(None, None, Y.shape[1] // _OUTPUTS_TO_TUNE_ON + 1)
    scaled = (shrink[:, :, None] * loadings[:, None, some]).reshape(len(spectrum), -1)
    errors = (basis @ scaled).reshape(len(Y), len(penalties), -1) - response[:, None, some]
    best = np.argmin((np.einsum("npo,npo->np", errors, errors) / slack**2).sum(axis=0))
    fitted = basis @ (shrink[:, best, None] * loadings)
    held_out = (fitted - (leverage / slack)[:, best, None] * (response - fitted)) / root
    dual = loadings / (spectrum + penalties[best])[:, None]
    mean_leverage = float(leverage[:, best].mean())
    if tall:
        return axes @ (dual * np.sqrt(spectrum)[:, None]), held_out, mean_leverage
    # The dual weights sum to zero within each task, so X needs no centering here.
    return dense(X.T @ (root * (basis @ dual))), held_out, mean_leverage


def _iterative(
    X: Matrix, factors: Array | None, means: Array, Y: Array, tasks: Array, weights: Array
) -> tuple[Array, Array, float]:
    """Conjugate gradients, with the penalty chosen on one fold of three."""
    sizes, factors = np.bincount(tasks), np.ones((len(Y), 1)) if factors is None else factors
    squares = row_squares(X) @ factors[:, 0] ** 2
    row_length = (squares - sizes @ (means**2).sum(axis=1)) / len(Y) * weights.mean()
    membership = scipy.sparse.csr_array((np.ones(len(Y)), (tasks, np.arange(len(Y)))))

    def apply(B: Array) -> Array:
        return np.asarray(factors * product(X, B) - (means @ B)[tasks])

    def adjoint(R: Array) -> Array:
        return np.asarray(product(X.T, factors * R) - means.T @ (membership @ R))

    def solve(used: Array, penalty: float) -> Array:
        w = (weights * used)[:, None]
        residual = adjoint(w * Y)
        B, direction = np.zeros_like(residual), residual
        size = first = float((residual**2).sum())
        for _ in range(100):
            if size <= 1e-5 * first:
                break
            pushed = adjoint(w * apply(direction)) + penalty * row_length * direction
            step = size / (direction * pushed).sum()
            B, residual = B + step * direction, residual - step * pushed
            size, previous = float((residual**2).sum()), size
            direction = residual + size / previous * direction
        return B

    folds = np.arange(len(Y)) % _ITERATIVE_FOLDS
    trials = {penalty: apply(solve(folds != 0, penalty)) for penalty in _ITERATIVE_PENALTIES}
    best = min(trials, key=lambda penalty: ((Y - trials[penalty])[folds == 0] ** 2).sum())
    held_out = trials[best]
    for fold in range(1, _ITERATIVE_FOLDS):
        held_out[folds == fold] = apply(solve(folds != fold, best))[folds == fold]
    coefficients = solve(np.ones(len(Y)), best)
    # A row's residual in the fit is 1 - leverage times its held-out one.
    ratio = np.linalg.norm(Y - apply(coefficients)) / np.linalg.norm(Y - held_out)
    return coefficients, held_out, float(np.clip(1 - ratio, 0, 1))

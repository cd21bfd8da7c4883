"""The target's bias and variance when tasks share one linear model, or a layer of limited width.

Task k has n_k rows X_k with labels X_k b_k + noise, and the weight w_k. The shared fit is
(sum_k w_k X_k'X_k + ridge I)^-1 sum_k w_k X_k'y_k, and its risk is the excess squared error on the
target (Yang, Zhang, Wu, Ré and Su, arXiv 2010.11750). `equivalent` finds its limit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, entries, number, numbers, per_task
from taskscope.core.errors import InputError, explained
from taskscope.core.plain import Result
from taskscope.core.search import scan
from taskscope.theory.sharing.equivalent import (
    Equivalent,
    Population,
    coefficient_rows,
    covariance_matrix,
    population,
    solve,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SharingRisk(Result):
    """Excess squared error on the target. Fields are floats, or arrays along a curve."""

    _derived = ("risk",)

    bias: Any  # the risk with noiseless labels, so the scatter of random rows is included
    variance: Any  # what the noise in the labels adds
    effective_rows: Array  # (..., tasks): what each task's rows count for in the fit
    head_ratio: Any
    ridge: Any

    @property
    def risk(self) -> Any:
        """bias + variance: the excess squared error on the target."""
        return self.bias + self.variance


def sharing_risk(
    *,
    rows: Any,
    covariances: Any,
    coefficients: Any,
    noise: Any,
    weights: Any = None,
    ridge: float | Array | Literal["tuned"] = 0.0,
    head_ratio: float | Array | Literal["fitted"] = 1.0,
    finite: bool = False,
) -> SharingRisk:
    """The target's squared bias and variance under hard sharing, in the high-dimensional limit.

    The estimator is (sum_k w_k X_k'X_k + ridge I)^-1 sum_k w_k X_k'y_k. Per-task arguments are
    sequences with the target first. Any entry of `rows`, `noise` or `weights`, and `ridge` or
    `head_ratio`, may be an array: they broadcast, and a whole curve shares one decomposition.

    With n_k rows of covariance S_k, coefficients b_k (p,) and noise s_k, the limit is the target's
    entry of

        bias = (I - T)^-1 d,    variance = (I - T)^-1 T s,    T_jk = c_k^2 tr(S_j Q S_k Q) / n_k,

    where Q = (sum_k c_k S_k + ridge I)^-1, c_k = n_k / (1 / w_k + tr(S_k Q)), and d_j is the
    squared S_j-distance of b_j from the mean fit Q sum_k c_k S_k b_k. This extends the two-task
    results of Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750).

    A point of a curve costs O(p) if one basis makes all covariances diagonal (any two without a
    ridge, or commuting ones with it), and a few dense inverses otherwise.

    Parameters
    ----------
    rows
        Rows per task.
    covariances
        Per task a matrix, its diagonal, or one variance for all features.
    coefficients
        The true coefficients, (tasks, features).
    noise
        The variance of the label noise, per task or one for all.
    weights
        What a row of each task counts; 1 by default.
    ridge
        On the scale of summed losses; "tuned" takes the one with the least risk.
    head_ratio
        For two tasks, the source's head over the target's. 1 is plain pooling, and "fitted" is
        the limit of the ratio that minimizes the training loss.
    finite
        Give the exact values for Gaussian rows at this size, not the limit. They are known for
        two tasks with one covariance, plainly pooled without ridge.

    Examples
    --------
    >>> tasks = {"covariances": [1, 1], "coefficients": [[0.1] * 100, [0.14] * 100], "noise": 0.25}
    >>> round(ts.theory.sharing_risk(rows=(300, 200), **tasks).risk, 4)
    0.0977
    """
    tuned = isinstance(ridge, str) and bool(choice("ridge", ridge, ["tuned"]))
    fitted = isinstance(head_ratio, str) and bool(choice("head_ratio", head_ratio, ["fitted"]))
    ridges = numbers("ridge", 1.0 if tuned else ridge, low=0)
    ratios = numbers("head_ratio", 1.0 if fitted else head_ratio)
    truth = population(covariances, coefficients, ridged=bool(ridges.any()))
    tasks = len(truth.coefficients)
    if tasks != 2 and (fitted or (ratios != 1).any()):
        raise InputError(f"head_ratio is defined for two tasks, not {tasks}. Leave it at 1.")
    given = {"rows": rows, "noise": noise, "weights": 1.0 if weights is None else weights}
    parts = [numbers(key, one, low=0) for key in given for one in entries(key, given[key], tasks)]
    unequal = "The arrays among rows, noise, weights, ridge and head_ratio have different lengths"
    with explained(unequal, "Give one value for each point of the curve, or a single number."):
        grid = np.stack(np.broadcast_arrays(*parts, ridges, ratios), axis=-1)

    found = np.empty((*grid.shape[:-1], 4 + tasks))
    for index in np.ndindex(grid.shape[:-1]):
        point = Setting(truth, *grid[index][:-2].reshape(3, tasks))
        penalty, ratio = grid[index][-2:]
        if tuned:
            penalty = point.best_ridge(None if fitted else ratio)
        if fitted:
            ratio = point.fitted_ratio(penalty)
        equivalent, vectors, variances = point.solved(penalty, ratio)
        limit = equivalent.bias(vectors), equivalent.variance(variances)
        risks = _gaussian_risk(point, penalty, ratio) if finite else limit
        found[index] = [*risks, ratio, penalty, *equivalent.effective_rows]
    bias, variance, ratio, penalty = (
        found[..., column] if found.ndim > 1 else float(found[column]) for column in range(4)
    )
    return SharingRisk(
        bias=bias, variance=variance, effective_rows=found[..., 4:], head_ratio=ratio, ridge=penalty
    )


@dataclass(frozen=True, slots=True)
class Setting:
    """One point of a curve, with checked input."""

    truth: Population
    rows: Array
    noise: Array
    weights: Array

    def solved(self, ridge: float, ratio: float = 1.0) -> tuple[Equivalent, Array, Array]:
        """The fixed point, with the coefficients and noise that go with it.

        A source with head v is a plainly pooled one with weight v^2 and labels divided by v.
        """
        heads = np.ones(len(self.rows))
        heads[1:] = ratio
        equivalent = solve(self.truth, self.rows, self.weights * heads**2, ridge)
        heads[heads == 0] = 1  # such a source has no weight, so its scale does not matter
        return equivalent, self.truth.coefficients / heads[:, None], self.noise / heads**2

    def risk(self, ridge: float, ratio: float = 1.0) -> float:
        """The target's bias plus variance, with the source's head `ratio` times the target's."""
        equivalent, coefficients, noise = self.solved(ridge, ratio)
        return float(equivalent.bias(coefficients) + equivalent.variance(noise))

    def fitted_ratio(self, ridge: float) -> float:
        """The head ratio at which the limit of the training loss is least."""

        def training_loss(angle: float) -> float:
            equivalent, coefficients, noise = self.solved(ridge, np.tan(angle))
            return equivalent.training_loss(coefficients, noise)

        if not self.rows[1] * self.weights[1]:
            return 0.0
        return float(np.tan(scan(training_loss, HEAD_ANGLES)))

    def best_ridge(self, ratio: float | None = 1.0) -> float:
        """The ridge with the least risk; a ratio of None is fitted anew for each ridge."""

        def risk(log_ridge: float) -> float:
            ridge = np.exp(log_ridge)
            return self.risk(ridge, self.fitted_ratio(ridge) if ratio is None else ratio)

        variance = np.abs(self.truth.covariances[0]).max() / self.truth.penalty.max()
        scale = max(float(self.rows @ self.weights), 1.0) * (variance or 1.0)
        return float(np.exp(scan(risk, np.log(scale) + np.linspace(-18, 9, 19))))


# The head ratio is the tangent. The loss is not convex in it, so both signs are scanned.
HEAD_ANGLES = np.linspace(-np.pi / 2 + 1e-4, np.pi / 2 - 1e-4, 48)


def _gaussian_risk(point: Setting, ridge: float, ratio: float) -> tuple[float, float]:
    """Exact bias and variance at any size, from the moments of the matrix beta distribution."""
    truth, n, p = point.truth, point.rows.sum(), point.truth.features
    pooled = len(point.rows) == 2 and ridge == 0 and ratio == 1 and np.ptp(point.weights) == 0
    alike = np.allclose(truth.covariances[0], truth.covariances[-1], rtol=1e-7, atol=0)
    if not (pooled and alike and n > p + 1):
        raise InputError(
            "finite=True needs two tasks with the same covariance and weight, no ridge, a head "
            "ratio of 1, and at least two more rows than features. Leave it out to get the limit."
        )
    shift = truth.coefficients[1] - truth.coefficients[0]
    scatter = point.rows.prod() / (n * (n - 1) * (n + 2)) * (1 - 2 / n + (n * p - 2) / (n - p - 1))
    bias = (shift @ truth.covary(shift)[0]) * ((point.rows[1] / n) ** 2 + scatter)
    return float(bias), float(point.rows @ point.noise / n * p / (n - p - 1))


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedRankRisk(Result):
    """Excess squared error, with one entry per task."""

    _derived = ("risk",)

    bias: Array
    variance: Array
    alone: Array  # the risk of each task's own least-squares fit
    gap: float  # relative gap after the last kept eigenvalue; near 0 the formula is optimistic

    @property
    def risk(self) -> Array:
        """bias + variance."""
        return np.asarray(self.bias + self.variance)


def shared_rank_risk(
    *, rows: float, covariance: Any, coefficients: Any, noise: Any, rank: int
) -> SharedRankRisk:
    """The risk of each of t labels on the same n rows of p features, at shared width `rank`.

    Sharing is then reduced-rank regression. With G = B S B' for the (t, p) coefficients B, the
    noise N = diag(noise), and P the projection on the top `rank` eigenvectors of G + N p / n:

        bias = diag((I - P) G (I - P))        variance = diag(P N P) p / (n - p)

    Both are (t,). For equal noise this is from Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750).

    Examples
    --------
    >>> labels = {"covariance": 1, "coefficients": np.ones((4, 10)), "noise": 1}
    >>> ts.theory.shared_rank_risk(rows=50, rank=1, **labels).risk.round(4).tolist()
    [0.0625, 0.0625, 0.0625, 0.0625]
    """
    vectors = coefficient_rows(coefficients)
    tasks, features = vectors.shape
    matrix = covariance_matrix("covariance", covariance, features)
    variances, n = per_task("noise", noise, tasks), number("rows", rows)
    rank = count("rank", rank, high=tasks)
    if n <= features:
        raise InputError(f"rows must exceed the {features} features, but is {n:g}.")
    gram = (vectors * matrix if matrix.ndim == 1 else vectors @ matrix) @ vectors.T
    values, basis = np.linalg.eigh(gram + np.diag(variances) * features / n)
    kept = basis[:, -rank:] @ basis[:, -rank:].T
    lost = np.eye(tasks) - kept
    dropped = values[-rank - 1] if rank < tasks else 0.0
    return SharedRankRisk(
        bias=np.maximum(np.diag(lost @ gram @ lost), 0),
        variance=kept**2 @ variances * features / (n - features),
        alone=variances * features / (n - features),
        gap=float(1 - dropped / values[-rank]) if values[-rank] > 0 else 0.0,
    )

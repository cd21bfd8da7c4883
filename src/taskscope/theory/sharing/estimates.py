"""The theory's inputs, estimated from data.

Task k has the rows X_k and the labels X_k b_k + noise. Its own least-squares fit estimates its
noise variance, and its distance (b_k - b_0)' S_0 (b_k - b_0) from the target, whose covariance is
S_0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import ndtri

from taskscope.core.arrays import Array
from taskscope.core.checks import number, numbers, per_task
from taskscope.core.errors import InputError
from taskscope.core.plain import Result


def regression_tasks(tasks: Sequence[tuple[Any, Any]]) -> list[tuple[Array, Array]]:
    """Pairs of features (n, p) and labels (n,), all with the same p."""
    checked: list[tuple[Array, Array]] = []
    for index, task in enumerate(tasks):
        if not isinstance(task, tuple | list) or len(task) != 2:
            raise InputError("Give tasks as a list of (X, y) pairs, with the target first.")
        X, y = numbers(f"X of task {index}", task[0]), numbers(f"y of task {index}", task[1])
        if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
            raise InputError(
                f"Task {index} has X of shape {X.shape} and y of shape {y.shape}. "
                "Give X as (rows, features) and one label per row."
            )
        if checked and X.shape[1] != checked[0][0].shape[1]:
            raise InputError(
                f"Task {index} has {X.shape[1]} features and the target has "
                f"{checked[0][0].shape[1]}. Give every task the same features."
            )
        checked.append((X, y))
    if not checked:
        raise InputError("There are no tasks. Give (X, y) pairs, with the target first.")
    return checked


@dataclass(frozen=True, slots=True, kw_only=True)
class SharingEstimates(Result):
    """One entry per task, the target first. NaN where a task has no least-squares fit."""

    noise: Array
    distance: Array  # from the target's coefficients; unbiased, so it can be negative
    distance_low: Array
    distance_high: Array
    leverage: Array  # estimates tr(S_k Q); times the noise, it is the variance of plain pooling
    covariance_similarity: Array  # to the target's covariance, from 0 to 1
    leave_one_out: float  # the pooled fit's squared error on the target: its risk plus the noise


def estimate_sharing(
    tasks: Sequence[tuple[Any, Any]],
    *,
    weights: Any = None,
    ridge: float = 0.0,
    confidence: float = 0.95,
) -> SharingEstimates:
    """Estimate noise, distances and the pooled fit's error from (X, y) pairs, the target first.

    Noise and distance come from each task's own least-squares fit, with the share of the
    distance that noise explains taken out. Leverage and the leave-one-out error belong to the
    pooled fit, exist at any number of features, and assume nothing about the shift. No intercept
    is fitted.

    With X_k (n_k, p), G_k = X_k'X_k, the own fits b_k, and C = G_0 / n_0:

        noise_k = |y_k - X_k b_k|^2 / (n_k - p)
        distance_k = (b_k - b_0)' C (b_k - b_0) - noise_k tr(C G_k^-1) - noise_0 tr(C G_0^-1)

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> ts.theory.estimate_sharing([(X, X[:, 0]), (X, 2 * X[:, 0])]).distance.round(2).tolist()
    [0.0, 1.03]
    """
    data = regression_tasks(tasks)
    w = per_task("weights", 1.0 if weights is None else weights, len(data))
    ridge = number("ridge", ridge, low=0)
    z = ndtri((1 + number("confidence", confidence, low=0, high=0.999999, strict=True)) / 2)
    grams = np.array([X.T @ X for X, _ in data])
    rows, (X, y) = np.array([len(y) for _, y in data]), data[0]
    inverse = _inverse(np.tensordot(w, grams, axes=1) + ridge * np.eye(X.shape[1]))
    if inverse is None or (ridge == 0 and rows[w > 0].sum() <= X.shape[1]):
        raise InputError("The pooled rows do not determine a least-squares fit. Give a ridge.")
    pooled = inverse @ (w @ np.array([X.T @ y for X, y in data]))
    own_share = w[0] * np.einsum("np,np->n", X @ inverse, X)
    traces = np.einsum("kab,ab->k", grams, inverse)

    fits = [_own_fit(*task, gram) for task, gram in zip(data, grams, strict=True)]
    apart = [_distance(fits[0], fit, grams[0], rows[0]) for fit in fits[1:]]
    distance, spread = np.array([np.zeros(2), *apart]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        return SharingEstimates(
            noise=np.array([np.nan if fit is None else fit.noise for fit in fits]),
            distance=distance,
            distance_low=distance - z * spread,
            distance_high=distance + z * spread,
            leverage=traces / (rows - w * traces),
            covariance_similarity=np.sqrt(
                np.einsum("kab,ab->k", grams, grams[0])
                / np.sqrt(np.einsum("kab,kab->k", grams, grams) * (grams[0] ** 2).sum())
            ),
            leave_one_out=float(np.mean(((y - X @ pooled) / (1 - own_share)) ** 2)),
        )


class _Fit(NamedTuple):
    coefficients: Array
    noise: float
    scatter: Array  # the covariance of the coefficients
    freedom: int


def _inverse(gram: Array) -> Array | None:
    inverse, rank = scipy.linalg.pinvh(gram, return_rank=True)
    return inverse if rank == len(gram) else None


def _own_fit(X: Array, y: Array, gram: Array) -> _Fit | None:
    """Least squares b, the noise RSS / (n - p) and Cov(b) = noise (X'X)^-1, if they exist."""
    freedom = len(y) - len(gram)
    if freedom <= 0 or (inverse := _inverse(gram)) is None:
        return None
    coefficients = inverse @ (X.T @ y)
    noise = float(np.sum((y - X @ coefficients) ** 2) / freedom)
    return _Fit(coefficients, noise, noise * inverse, freedom)


def _distance(target: _Fit | None, source: _Fit | None, gram: Array, rows: int) -> Array:
    """The corrected distance and its standard error.

    The error adds up the scatter of a Gaussian quadratic form, of the two noise estimates, and
    of the target's sample covariance.
    """
    if target is None or source is None:
        return np.full(2, np.nan)
    gap, covariance = source.coefficients - target.coefficients, gram / rows
    scatter = covariance @ (target.scatter + source.scatter)
    value = gap @ covariance @ gap - np.trace(scatter)
    square = np.sum(scatter * scatter.T)
    variance = 2 * square + 4 * max(gap @ scatter @ covariance @ gap - square, 0)
    variance += sum(2 * np.sum(covariance * f.scatter) ** 2 / f.freedom for f in (target, source))
    return np.array([value, np.sqrt(variance + 2 * max(value, 0) ** 2 / rows)])

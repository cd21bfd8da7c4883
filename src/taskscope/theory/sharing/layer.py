"""The hard-sharing estimator: one shared linear layer, and a head for each task.

It minimizes sum_k w_k |X_k B h_k - y_k|^2 + ridge |B h_k|^2 over the layer B and the heads h_k (Wu,
Zhang and Ré, arXiv 2005.00944).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers, per_task, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.core.search import scan
from taskscope.theory.sharing.estimates import regression_tasks
from taskscope.theory.sharing.risk import HEAD_ANGLES

_FOLDS = 5
_RANDOM_STARTS = 3
_SWEEPS = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedLayer(Result):
    """Task k predicts X @ alignments[k] @ layer @ heads[k], which is X @ coefficients[k]."""

    layer: Array  # (features, width), with orthonormal columns
    heads: Array  # (tasks, width)
    coefficients: Array  # (tasks, features)
    alignments: Array | None  # (tasks, features, features); None unless alignment was kept
    alignment_gain: float | None  # its cross-validated gain on the target; None unless tried
    converged: bool

    def predict(self, X: Any, *, task: int = 0) -> Array:
        """Predictions for one task, by default the target."""
        tasks, features = self.coefficients.shape
        X = numbers("X", X)
        if X.shape[-1:] != (features,):
            raise InputError(f"X has shape {X.shape}. Give rows of {features} features.")
        return np.asarray(X @ self.coefficients[count("task", task, low=0, high=tasks - 1)])


def fit_shared_layer(
    tasks: Sequence[tuple[Any, Any]],
    *,
    width: int = 1,
    weights: Any = None,
    ridge: float = 0.0,
    align: bool = False,
    seed: int = 0,
) -> SharedLayer:
    """Minimize sum_k w_k |X_k B h_k - y_k|^2 + ridge |B h_k|^2 over the layer B and heads h_k.

    `tasks` holds (X, y) pairs, the target first; no intercept is fitted. With `width` at least
    the number of tasks, nothing is shared. Two tasks at width 1 are solved by a scan of the head
    ratio, and the rest by alternating least squares from several starts. The first start is
    reduced-rank regression, the optimum when all tasks have the same X.

    `align=True` also tries mapping each source's features to the target's covariance. That helps
    only if tasks agree after whitening, so it is kept only where it wins in cross-validation on
    the target by more than one standard error.

    X_k is (n_k, p), B is (p, width) and h_k is (width,). The estimator and the alignment are from
    Wu, Zhang and Ré (arXiv 2005.00944).

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> fit = ts.theory.fit_shared_layer([(X, X[:, 0]), (X, 2 * X[:, 0])])
    >>> fit.coefficients[:, 0].round(2).tolist()
    [1.0, 2.0]
    """
    data = regression_tasks(tasks)
    w = per_task("weights", 1.0 if weights is None else weights, len(data))
    width = min(count("width", width), len(data), data[0][0].shape[1])
    ridge = number("ridge", ridge, low=0)
    if not w[0]:
        raise InputError("The target, which comes first, needs a positive weight.")

    def fit(data: list[tuple[Array, Array]], maps: Array | None) -> tuple[Array, Array, bool]:
        inputs = [X if maps is None else X @ maps[k] for k, (X, _) in enumerate(data)]
        grams = np.array([X.T @ X for X in inputs]) * w[:, None, None]
        moments = np.array([X.T @ y for X, (_, y) in zip(inputs, data, strict=True)]) * w[:, None]
        return _factorize(grams + ridge * np.eye(grams.shape[1]), moments, width, seed)

    maps, gain = None, None
    if align:
        (X, y), candidate = data[0], covariance_alignments([X for X, _ in data])
        if len(y) < 2 * _FOLDS:
            raise InputError(f"Validating an alignment needs {2 * _FOLDS} target rows or more.")
        folds = seeded_rng(seed).permutation(len(y)) % _FOLDS
        losses = np.empty((2, len(y)))
        for held in (folds == fold for fold in range(_FOLDS)):
            for option, trial in enumerate((None, candidate)):
                layer, heads, _ = fit([(X[~held], y[~held]), *data[1:]], trial)
                losses[option, held] = (y[held] - X[held] @ layer @ heads[0]) ** 2
        saved = losses[0] - losses[1]
        gain = float(saved.sum() / losses[0].sum()) if losses[0].any() else 0.0
        maps = candidate if saved.mean() > saved.std(ddof=1) / np.sqrt(len(y)) else None
    layer, heads, converged = fit(data, maps)
    shared = heads @ layer.T
    return SharedLayer(
        layer=layer,
        heads=heads,
        coefficients=shared if maps is None else np.einsum("kab,kb->ka", maps, shared),
        alignments=maps,
        alignment_gain=gain,
        converged=converged,
    )


def covariance_alignments(inputs: list[Array]) -> Array:
    """S_k^(-1/2) S_target^(1/2), from shrunk covariances: sample ones add scatter of their own."""
    from sklearn.covariance import oas

    def power(X: Array, exponent: float) -> Array:
        values, vectors = np.linalg.eigh(oas(X, assume_centered=True)[0])
        return np.asarray(vectors * np.maximum(values, 1e-12) ** exponent @ vectors.T)

    target = power(inputs[0], 0.5)
    return np.array([np.eye(len(target))] + [power(X, -0.5) @ target for X in inputs[1:]])


def _factorize(grams: Array, moments: Array, width: int, seed: int) -> tuple[Array, Array, bool]:
    """The layer, the heads and whether they converged, from each task's X'X and X'y."""
    # Whitening by the pooled rows conditions every solve, and drops directions without data.
    scale = np.sqrt(np.einsum("kaa->a", grams))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(grams.sum(axis=0) / np.outer(scale, scale))
    seen = values > 1e-12 * values[-1]
    if not seen.any():
        raise InputError("Every feature is zero in every row, so there is nothing to fit.")
    whiten = vectors[:, seen] / np.sqrt(values[seen]) / scale[:, None]
    grams, moments, width = whiten.T @ grams @ whiten, moments @ whiten, min(width, seen.sum())

    if width == len(grams):
        fits = [np.linalg.lstsq(*task)[0] for task in zip(grams, moments, strict=True)]
        layer, converged = np.array(fits).T, True
    elif len(grams) == 2:
        layer, converged = _scan_head_ratio(grams, moments), True
    else:
        rng = seeded_rng(seed, 1)
        starts = [np.linalg.svd(moments.T, full_matrices=False)[0][:, :width]]
        starts += [moments.T @ rng.normal(size=(len(grams), width)) for _ in range(_RANDOM_STARTS)]
        runs = [_alternate(grams, moments, start) for start in starts]
        _, layer, converged = max(runs, key=lambda run: run[0])
    layer = np.linalg.qr(layer)[0]
    heads = _heads(grams, moments, layer)
    layer, triangle = np.linalg.qr(whiten @ layer)
    return layer, heads @ triangle.T, converged


def _heads(grams: Array, moments: Array, layer: Array) -> Array:
    """(tasks, width): h_k = (B' G_k B)^+ B' X_k'y_k, the best heads on the layer B (p, width)."""
    inverses = np.linalg.pinv(layer.T @ grams @ layer, hermitian=True)
    return np.asarray(np.einsum("kab,kb->ka", inverses, moments @ layer))


def _scan_head_ratio(grams: Array, moments: Array) -> Array:
    """The whitened Grams add up to I, so one eigendecomposition makes each trial O(p)."""
    shares, basis = np.linalg.eigh(grams[0])
    shares, (target, source) = np.clip(shares, 0, 1), moments @ basis

    def system(angle: float) -> tuple[Array, Array]:
        first, second = np.cos(angle), np.sin(angle)
        return first * target + second * source, first**2 * shares + second**2 * (1 - shares)

    def loss(angle: float) -> float:
        pull, curvature = system(angle)
        return -float(np.sum(pull**2 / np.maximum(curvature, 1e-14)))

    pull, curvature = system(scan(loss, HEAD_ANGLES))
    return np.asarray(basis @ (pull / np.maximum(curvature, 1e-14)))[:, None]


def _alternate(grams: Array, moments: Array, layer: Array) -> tuple[float, Array, bool]:
    """Alternating least squares; returns the explained sum of squares first."""
    features, width = layer.shape
    explained = -np.inf
    for _ in range(_SWEEPS):
        layer = np.linalg.qr(layer)[0]
        heads = _heads(grams, moments, layer)
        before, explained = explained, float(np.sum(heads * (moments @ layer)))
        if explained - before <= 1e-11 * explained:
            return explained, layer, True
        heads = np.linalg.qr(heads)[0]
        blocks = np.tensordot(heads[:, :, None] * heads[:, None, :], grams, axes=(0, 0))
        system = blocks.transpose(0, 2, 1, 3).reshape(width * features, -1)
        factor = scipy.linalg.cho_factor(system + 1e-12 * np.eye(len(system)))
        layer = scipy.linalg.cho_solve(factor, (heads.T @ moments).ravel()).reshape(width, -1).T
    return explained, layer, False

"""Training with infinite data for any linear teachers, and the bounds on the benefit.

For end-to-end weights W, teacher T and p = softmax(W x), Gaussian integration by parts gives

    loss = E logsumexp(W x) - <W, E[y x']>        gradient = E[diag(p) - p p'] W - E[y x']

Only the C logits are random in these, so the averages run over fixed Sobol points in C
dimensions, whatever the number of features. They are good to about 1e-3. The model is that of
Ndirango and Lee (arXiv 1910.13593).
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import logsumexp, ndtri, softmax

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number, numbers, per_task, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.core.verdicts import Interval
from taskscope.theory.teacher.teachers import orthonormal

_SMOOTH_POINTS, _LABEL_POINTS = 12, 16  # powers of two; an argmax jumps, so it needs more


def checked_times(times: Any) -> Array:
    """(times,): one or more times of 0 or more, each a learning rate times steps."""
    array = np.atleast_1d(numbers("times", times, low=0))
    if array.ndim != 1 or not array.size:
        raise InputError("times must be a list of at least one time: learning rate times steps.")
    return array


def descend(
    layers: list[Array], pull: Callable[[Array], Array], times: Array, *, tolerance: float
) -> Array:
    """The product of `layers` (the first meets the input) at each time, (times, outputs, inputs).

    `pull` gives minus the gradient of the loss in that product. The last layer stacks the heads.
    """
    cuts = np.cumsum([layer.size for layer in layers])[:-1]

    def products(state: Array) -> tuple[list[Array], list[Array]]:
        parts = [p.reshape(w.shape) for p, w in zip(np.split(state, cuts), layers, strict=True)]
        return parts, list(accumulate(parts, lambda below, part: part @ below))

    def velocity(_: float, state: Array) -> Array:
        parts, partial = products(state)
        signal, changes = pull(partial[-1]), []
        for part, below in zip(parts[:0:-1], partial[-2::-1], strict=True):
            changes.append((signal @ below.T).ravel())
            signal = part.T @ signal
        return np.concatenate([signal.ravel(), *changes[::-1]])

    start = np.concatenate([layer.ravel() for layer in layers])
    distinct, position = np.unique(times, return_inverse=True)
    states = start[None]
    if distinct[-1] > 0:
        solution = solve_ivp(
            velocity,
            (0, distinct[-1]),
            start,
            # Rest is stiff. LSODA strides through it, at a cost that only small systems afford.
            method="LSODA" if len(start) <= 64 else "RK45",
            t_eval=distinct,
            rtol=tolerance,
            atol=tolerance * 1e-2 * np.abs(start).max(),
        )
        if not solution.success:
            raise InputError(f"The flow cannot be followed to {distinct[-1]:g}. Give lower times.")
        states = solution.y.T
    return np.array([products(state)[1][-1] for state in states])[position]


@dataclass(frozen=True, slots=True, kw_only=True)
class MatrixFlow(Result):
    """The target's student at each time. Losses are cross-entropies on clean labels, in nats."""

    _derived = ("benefit",)

    times: Array
    weights: Array  # (times, classes, features), centered over the classes
    singular_values: Array  # (times, modes)
    loss: Array
    alone_loss: Array  # from the same start, without the sources
    benefit_low: Array
    benefit_high: Array

    @property
    def benefit(self) -> Array:
        """The loss that the sources save at each fixed time."""
        return np.asarray(self.alone_loss - self.loss)


def matrix_flow(
    teachers: Any,
    *,
    noise: Any,
    times: Any,
    init: float = 0.01,
    depth: int = 2,
    start: Literal["aligned", "random"] = "aligned",
    width: int | None = None,
    seed: int = 0,
) -> MatrixFlow:
    """Follow the gradient flow of a linear trunk and its heads, for any number of teachers.

    The data are infinite. Each task's end-to-end weights W (classes, features) have the gradient
    E[softmax(W x) x'] - E[y x'], which the chain rule passes to the layers. The model is that of
    Ndirango and Lee (arXiv 1910.13593).

    Parameters
    ----------
    teachers
        (tasks, classes, features), the target first, of any rank and spectrum.
    noise
        The variance added to each logit of the training labels, per task or one for all.
    times
        Learning rate times steps.
    init
        The singular value at time 0, split equally over `depth` matrices.
    start
        "aligned" begins with the teachers' singular vectors, "random" with orthogonal matrices.
    width
        Of the trunk, for a random start; by default tasks times classes.

    Examples
    --------
    >>> teachers = ts.theory.make_teachers(features=8, classes=3, relatedness=1).weights
    >>> ts.theory.matrix_flow(teachers, noise=0.1, times=[5]).benefit.round(1).tolist()
    [0.2]
    """
    matrices = _centered("teachers", teachers, ("tasks", "classes", "features"))
    tasks, classes, features = matrices.shape
    noises, times = per_task("noise", noise, tasks), checked_times(times)
    depth = count("depth", depth)
    scale = number("init", init, low=0, strict=True) ** (1 / depth)
    if choice("start", start, ["aligned", "random"]) == "random":
        rng, width = seeded_rng(seed), tasks * classes if width is None else count("width", width)
        sizes = [features] + [width] * (depth - 1)
        trunk = [orthonormal(rng.standard_normal((width, size))) for size in sizes[:-1]]
        heads = orthonormal(rng.standard_normal((tasks, classes, sizes[-1]))).reshape(-1, sizes[-1])
    elif width is not None:
        raise InputError("An aligned trunk is as wide as the teachers need. Use start='random'.")
    else:
        heads, trunk = np.vstack([np.matmul(*_singular_vectors(one)) for one in matrices]), []
        if depth > 1:
            span = _singular_vectors(heads)[1]
            heads, trunk = heads @ span.T, [span] + [np.eye(len(span))] * (depth - 2)
    drives = np.vstack([label_drive(*task) for task in zip(matrices, noises, strict=True)])

    def train(used: int) -> Array:
        def pull(stacked: Array) -> Array:
            responses = np.vstack([_response(one) for one in np.split(stacked, used)])
            return np.asarray(drives[: len(stacked)] - responses)

        layers = [scale * layer for layer in (*trunk, heads[: used * classes])]
        weights = descend(layers, pull, times, tolerance=1e-5)[:, :classes]
        return np.asarray(weights - weights.mean(axis=1, keepdims=True))

    alone, clean = train(1), label_drive(matrices[0], 0.0)
    shared = train(tasks) if tasks > 1 else alone
    _, low, high = np.array([_bounds(clean, *pair) for pair in zip(shared, alone, strict=True)]).T
    return MatrixFlow(
        times=times,
        weights=shared,
        singular_values=np.linalg.svd(shared, compute_uv=False)[:, : classes - 1],
        loss=np.array([_loss(clean, weights) for weights in shared]),
        alone_loss=np.array([_loss(clean, weights) for weights in alone]),
        benefit_low=low,
        benefit_high=high,
    )


def benefit_bounds(teacher: Any, *, shared: Any, alone: Any) -> Interval:
    """The clean loss that linear student `shared` saves over `alone`, with bounds on it.

    All three are (classes, features). The loss is convex, so its slopes at the two students bound
    the difference, however they were trained. The bounds compare; they do not predict.

    With D = shared - alone, -<D, grad L(shared)> <= L(alone) - L(shared) <= -<D, grad L(alone)>.
    This is the matrix form of the scalar bounds of Ndirango and Lee (arXiv 1910.13593).

    Examples
    --------
    >>> teacher = np.array([[1.0], [-1.0]])
    >>> np.round(ts.theory.benefit_bounds(teacher, shared=teacher, alone=teacher / 2), 2).tolist()
    [0.14, 0.1, 0.19]
    """
    given = {"teacher": teacher, "shared": shared, "alone": alone}
    matrices = [_centered(name, value, ("classes", "features")) for name, value in given.items()]
    if len({matrix.shape for matrix in matrices}) > 1:
        raise InputError("The teacher and both students must have one shape: (classes, features).")
    return _bounds(label_drive(matrices[0], 0.0), *matrices[1:])


def label_drive(teacher: Array, noise: float) -> Array:
    """E[y x'] for y the one-hot argmax of the noisy logits u; x given u is linear in u."""
    values, vectors = np.linalg.eigh(teacher @ teacher.T + noise * np.eye(len(teacher)))
    kept = values > 1e-12 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    z = _points(len(roots), _LABEL_POINTS)
    labels = (vectors * roots @ z).argmax(axis=0)
    moments = np.array([np.bincount(labels, row, len(teacher)) for row in z]).T / z.shape[1]
    return np.asarray(moments / roots @ vectors.T @ teacher)


def _centered(name: str, value: Any, axes: tuple[str, ...]) -> Array:
    """The (..., classes, columns) array less its mean over classes, which softmax ignores."""
    array = numbers(name, value)
    if array.ndim != len(axes) or not array.size or array.shape[-2] < 2:
        raise InputError(
            f"{name} has shape {array.shape}. Give ({', '.join(axes)}), with two or more classes."
        )
    if name.startswith("teacher") and not np.ptp(array, axis=-2).any(axis=-1).all():
        raise InputError("A teacher gives every class the same logit, so it defines no labels.")
    return np.asarray(array - array.mean(axis=-2, keepdims=True))


def _singular_vectors(matrix: Array) -> tuple[Array, Array]:
    """U and V' of the thin SVD, cut to the matrix's rank."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > 1e-10 * values[0]
    return left[:, kept], right[kept]


@functools.lru_cache(maxsize=8)
def _points(dimensions: int, power: int) -> Array:
    """(dimensions, 2^power) normal points with exact first and second moments."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, rng=0).random_base2(power - 1) + 2.0**-31).T
    return np.asarray(orthonormal(np.hstack([half, -half])) * 2 ** (power / 2))


def _logits(weights: Array) -> Array:
    """(classes, points). The symmetric root keeps them continuous in the weights."""
    left, values, _ = np.linalg.svd(weights - weights.mean(axis=0), full_matrices=False)
    return np.asarray(left * values @ left.T @ _points(len(weights), _SMOOTH_POINTS))


def _response(weights: Array) -> Array:
    """E[softmax(W x) x']."""
    p = softmax(_logits(weights), axis=0)
    return np.asarray((np.diag(p.sum(axis=1)) - p @ p.T) @ weights / p.shape[1])


def _loss(drive: Array, weights: Array) -> float:
    """E logsumexp(W x) - <W, drive>, the cross-entropy of W (classes, features)."""
    return float(logsumexp(_logits(weights), axis=0).mean() - np.sum(weights * drive))


def _bounds(drive: Array, shared: Array, alone: Array) -> Interval:
    """The benefit, between <shared - alone, drive - E[softmax(W x) x']> at the two students."""
    low, high = (float(np.sum((shared - alone) * (drive - _response(w)))) for w in (shared, alone))
    return Interval(_loss(drive, alone) - _loss(drive, shared), low, high)

"""What needs no dynamics: test errors in closed form, and where full-batch descent ends.

With the magnetization m = w.v / d and the squared norm q = w.w / d, a new sample's field is normal,
with the mean c m and the variance noise q. The minimizer of a convex loss with a ridge solves a
fixed point in m, q and the susceptibility chi (Mignacco et al., arXiv 2002.11544).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.theory.sgd.losses import LossFunction, loss_function
from taskscope.theory.sgd.settings import Loss, Settings, check_settings

# An even grid resolves a loss that is sharp on the scale of the fields better than Hermite nodes.
_NODES = np.linspace(-8, 8, 641)
_MASSES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# The other settings of a limit: two clusters in full batch, and a training that plays no part.
_AT_REST: dict[str, Any] = {"clusters": 2, "door": 1, "batch_fraction": 1, "persistence": None}
_AT_REST |= {"lr": 1e-100, "steps": 1, "pretrain_steps": None}
_AT_REST |= {"init_variance": 0, "init_overlap": 0}


def error_of(magnetization: Array, norm: Array, noise: float, door: float | None) -> Array:
    """The test error of weights with magnetization m and squared norm q, elementwise.

    With s = sqrt(noise q) and the normal distribution function F, it is F(-m / s) for two clusters
    (`door` None), and F(-door / s) + (F((door - m) / s) - F((-door - m) / s)) / 2 for three. Zero
    weights get half wrong.
    """
    spread = np.sqrt(noise * np.maximum(norm, 1e-200))
    if door is None:
        return np.asarray(ndtr(-magnetization / spread))
    missed = ndtr((door - magnetization) / spread) - ndtr((-door - magnetization) / spread)
    return np.asarray(ndtr(-door / spread) + missed / 2)


def oracle_error(settings: Settings) -> float:
    """The least error of any classifier, even one that is told the target's direction."""
    noise = settings.noise[0]
    # noise * arccosh(exp(1 / (2 noise))), in a form that does not overflow.
    door = 0.5 + noise * math.log1p(math.sqrt(-math.expm1(-1 / noise)))
    return float(
        error_of(np.ones(()), np.ones(()), noise, door if settings.clusters == 3 else None)
    )


def bayes_error(settings: Settings) -> float | None:
    """The least error of any classifier that learns from these data. Known for two clusters.

    It is F(-sqrt(r' (R + diag(noise / alpha))^-1 r / noise_0)), where R holds the overlaps of the
    tasks' directions, r is its first row and alpha the samples per feature.
    """
    if settings.clusters == 3:
        return None
    overlaps = settings.overlaps
    blur = np.diag(np.divide(settings.noise, settings.samples_per_feature))
    explained = overlaps[0] @ np.linalg.solve(overlaps + blur, overlaps[0])
    return float(ndtr(-np.sqrt(explained / settings.noise[0])))


@dataclass(frozen=True, slots=True, kw_only=True)
class SGDLimit(Result):
    """The target's figures at the minimizer.

    `susceptibility` is how far a weight moves under a constant unit force on it.
    """

    test_error: float
    magnetization: float
    squared_norm: float
    train_loss: float
    train_accuracy: float
    susceptibility: float


def sgd_limit(
    *,
    samples_per_feature: ArrayLike,
    noise: ArrayLike,
    ridge: float,
    relatedness: float | None = None,
    task_weights: ArrayLike | None = None,
    loss: Loss = "logistic",
) -> SGDLimit:
    """The long-time limit of full-batch descent on two clusters, without running it.

    The arguments are those of `sgd_curve`. `ridge` must be above zero, `task_weights` a constant
    pair, and the loss smooth and convex. SGD at a fixed learning rate does not settle here.

    With alpha samples per feature, a training sample's field r solves
    r + noise chi g(r) = m + sqrt(noise q) z for standard normal z, where g is the loss's slope. The
    magnetization m, the squared norm q and chi follow from averages over z: see `static_limit`.

    Source: Mignacco et al. (arXiv 2002.11544).

    Examples
    --------
    >>> round(ts.theory.sgd_limit(samples_per_feature=2, noise=1, ridge=0.5).test_error, 3)
    0.216
    """
    if np.ndim(np.asarray(task_weights, dtype=object)) > 1:
        raise InputError("A limit needs constant task_weights: a pair, not a schedule.")
    return static_limit(check_settings(locals() | _AT_REST))


def static_limit(settings: Settings) -> SGDLimit:
    """Iterate the fixed point in chi, the parts theta along the tasks, and the norm q.

    For standard normal z, a sample's field solves r + noise chi g(r) = m + sqrt(noise q) z, and

        1 / chi = ridge + sum alpha noise E[D / (1 + noise chi D)],    theta = -chi alpha E[g],
        q = theta' rho theta + chi^2 sum alpha noise E[g^2],           m = rho theta,

    where g and D are the first and second derivatives of a task's weighted loss.
    """
    if settings.ridge == 0:
        raise InputError("A limit needs a ridge above 0: without one, weights can grow forever.")
    loss = loss_function(settings.loss)
    bends = loss(np.linspace(-20, 20, 401))[2]
    if bends is None or bends.min() < 0:
        raise InputError("A limit needs a convex loss with a second derivative.")
    sizes, noise = np.array(settings.samples_per_feature), np.array(settings.noise)
    weights, overlaps = settings.schedule[-1], settings.overlaps

    parts, scatter, chi = np.zeros(settings.tasks), 0.1, 1 / (settings.ridge + sizes @ noise)
    field = np.zeros((settings.tasks, len(_NODES)))
    for _ in range(5000):
        magnetization, norm = overlaps @ parts, parts @ overlaps @ parts + scatter
        cavity = magnetization[:, None] + np.sqrt(noise * norm)[:, None] * _NODES
        reach = (noise * chi * weights)[:, None]
        field, value, slope, curvature = _settle(loss, cavity, reach, field)
        stiffness = sizes * weights * ((curvature / (1 + reach * curvature)) @ _MASSES)
        # A Newton step for the parts, whose plain iteration swings when the noise is small.
        move = np.linalg.solve(
            np.eye(settings.tasks) + chi * stiffness[:, None] * overlaps,
            -chi * sizes * weights * (slope @ _MASSES) - parts,
        )
        scatter_move = chi**2 * (sizes * noise * weights**2) @ (slope**2 @ _MASSES) - scatter
        chi_move = 1 / (settings.ridge + noise @ stiffness) - chi
        changes = np.abs(move).max() / norm**0.5, abs(scatter_move) / norm, abs(chi_move) / chi
        if max(changes) < 1e-9:
            break
        parts, scatter, chi = parts + move / 2, scatter + scatter_move / 2, chi + chi_move / 2
    else:
        raise InputError("The static equations do not converge here. Try a larger ridge.")

    # The field rises with the cavity field, so it is positive beyond the one that maps to zero.
    threshold = reach[0, 0] * loss(np.zeros(1))[1][0]
    return SGDLimit(
        test_error=float(error_of(magnetization[0], norm, noise[0], None)),
        magnetization=float(magnetization[0]),
        squared_norm=float(norm),
        train_loss=float(value[0] @ _MASSES),
        train_accuracy=float(ndtr((magnetization[0] - threshold) / np.sqrt(noise[0] * norm))),
        susceptibility=float(chi),
    )


def _settle(
    loss: LossFunction, cavity: Array, reach: Array, field: Array
) -> tuple[Array, Array, Array, Array]:
    """Solve field + reach * slope(field) = cavity by Newton's method, kept inside a bracket."""
    far = cavity - reach * loss(cavity)[1]
    low, high = np.minimum(cavity, far), np.maximum(cavity, far)
    field, last_step = np.clip(field, low, high), np.full_like(cavity, np.inf)
    for _ in range(200):
        value, slope, curvature = cast(tuple[Array, Array, Array], loss(field))
        excess = field + reach * slope - cavity
        step = excess / (1 + reach * curvature)
        settled = np.abs(step) < 1e-12 * (1 + np.abs(field))
        if settled.all():
            break
        low, high = np.where(excess < 0, field, low), np.where(excess > 0, field, high)
        trusted = (low <= field - step) & (field - step <= high) & (np.abs(step) < last_step / 2)
        moved = np.where(trusted | settled, field - step, (low + high) / 2)
        field, last_step = moved, np.abs(moved - field)
    return field, value, slope, curvature

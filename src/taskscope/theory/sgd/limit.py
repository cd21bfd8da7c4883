"""Where full-batch descent ends: the minimizer of a convex loss with a ridge."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.plain import plain
from taskscope.theory.sgd.formulas import error_of
from taskscope.theory.sgd.losses import loss_function
from taskscope.theory.sgd.own_loss import LossFunction
from taskscope.theory.sgd.settings import Loss, Settings, check_settings

# An even grid resolves a loss that is sharp on the scale of the fields better than Hermite nodes.
_NODES = np.linspace(-8, 8, 641)
_MASSES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@dataclass(frozen=True, slots=True, kw_only=True)
class SGDLimit:
    """The target's figures at the minimizer.

    `susceptibility` is how far a weight moves under a constant unit force on it.
    """

    test_error: float
    magnetization: float
    squared_norm: float
    train_loss: float
    train_accuracy: float
    susceptibility: float

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, **plain(self)}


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
    """
    if np.ndim(np.asarray(task_weights, dtype=object)) > 1:
        raise InputError("A limit needs constant task_weights: a pair, not a schedule.")
    settings = check_settings(
        samples_per_feature=samples_per_feature,
        noise=noise,
        ridge=ridge,
        relatedness=relatedness,
        task_weights=task_weights,
        loss=loss,
        init_variance=0,
        lr=1e-100,
        steps=1,
    )
    return static_limit(settings)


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
        if (
            max(np.abs(move).max() / norm**0.5, abs(scatter_move) / norm, abs(chi_move) / chi)
            < 1e-9
        ):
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
        value, slope, curvature = loss(field)
        assert curvature is not None
        excess = field + reach * slope - cavity
        step = excess / (1 + reach * curvature)
        settled = np.abs(step) < 1e-12 * (1 + np.abs(field))
        if settled.all():
            break
        low, high = np.where(excess < 0, field, low), np.where(excess > 0, field, high)
        trusted = (low <= field - step) & (field - step <= high) & (np.abs(step) < last_step / 2)
        moved = np.where(trusted | settled, field - step, (low + high) / 2)
        field, last_step = moved, np.abs(moved - field)
    assert curvature is not None
    return field, value, slope, curvature

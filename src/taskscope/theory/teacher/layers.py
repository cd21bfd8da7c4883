"""Gradient flow through a linear trunk with a head per task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from taskscope.core.arrays import Array
from taskscope.core.checks import numbers
from taskscope.core.errors import InputError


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
        partial = [parts[0]]
        for part in parts[1:]:
            partial.append(part @ partial[-1])
        return parts, partial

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

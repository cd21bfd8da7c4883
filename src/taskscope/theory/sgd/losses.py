"""Losses as functions of the margin y * phi(field): value, slope and curvature.

A user's own is checked before anything relies on it.
"""

from collections.abc import Callable

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError

LossFunction = Callable[[Array], tuple[Array, Array, Array | None]]

_FORM = (
    "A loss takes an array of margins and returns three arrays of its shape: the value, the "
    "first derivative and the second derivative (None if the loss has a kink)."
)


def checked_loss(loss: LossFunction) -> LossFunction:
    """`loss` under its own name, made to return fresh arrays of the margins' shape."""

    def own(margin: Array) -> tuple[Array, Array, Array | None]:
        returned = loss(margin.copy())
        try:
            value, slope, curvature = (
                None if part is None else np.full(margin.shape, part, dtype=float)
                for part in returned
            )
        except (TypeError, ValueError):
            raise InputError(_FORM) from None
        if value is None or slope is None:
            raise InputError(_FORM)
        return value, slope, curvature

    _check_derivatives(own)
    own.__name__ = getattr(loss, "__name__", type(loss).__name__)
    return own


def _check_derivatives(loss: LossFunction) -> None:
    """Integrate each derivative back. Unlike differences at points, this also finds a kink."""
    margin, spacing = np.linspace(-6, 6, 24_000, retstep=True)
    value, slope, curvature = loss(margin)
    for name, function, derivative in (("first", value, slope), ("second", slope, curvature)):
        if derivative is None:
            continue
        if not np.isfinite([function, derivative]).all():
            raise InputError("The loss and its derivatives must be finite at every margin.")
        rise = np.cumsum(derivative[1:] + derivative[:-1]) * spacing / 2
        change = function[1:] - function[0]
        allowed = 5e-3 * (np.abs(function[1:]) + np.abs(function[np.abs(margin) < 2]).max())
        wrong = np.abs(rise - change) > allowed + 1e-6 * np.abs(function).max()
        if wrong.any():
            raise InputError(
                f"The {name} derivative of the loss does not match the loss near a margin of "
                f"{margin[wrong.argmax()]:.2f}. {_FORM}"
            )


def logistic(margin: Array) -> tuple[Array, Array, Array]:
    """log(1 + exp(-margin)) and its first two derivatives, without overflow."""
    decay = np.exp(-np.abs(margin))
    likelier = 1 / (1 + decay)
    rarer = decay * likelier
    value = -np.log(likelier) - np.minimum(margin, 0)
    return value, -np.where(margin > 0, rarer, likelier), rarer * likelier


def squared(margin: Array) -> tuple[Array, Array, Array]:
    """(1 - margin)^2 / 2 and its first two derivatives."""
    return (margin - 1) ** 2 / 2, margin - 1, np.ones_like(margin)


def loss_function(loss: str | LossFunction) -> LossFunction:
    """The function for "logistic" or "squared", or the user's own as it is."""
    return loss if callable(loss) else logistic if loss == "logistic" else squared


def is_smooth(loss: LossFunction) -> bool:
    """Whether the loss gives a second derivative."""
    return loss(np.zeros(1))[2] is not None

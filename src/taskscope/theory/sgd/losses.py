"""Losses as functions of the margin y * phi(field): value, slope and curvature."""

from __future__ import annotations

import numpy as np

from taskscope.core.arrays import Array
from taskscope.theory.sgd.own_loss import LossFunction
from taskscope.theory.sgd.settings import Loss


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


def loss_function(loss: Loss) -> LossFunction:
    """The function for "logistic" or "squared", or the user's own as it is."""
    return loss if callable(loss) else logistic if loss == "logistic" else squared


def is_smooth(loss: LossFunction) -> bool:
    """Whether the loss gives a second derivative."""
    return loss(np.zeros(1))[2] is not None

"""Tell a run that blows up from one that is merely bad."""

from __future__ import annotations

import math

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.theory.sgd.own_loss import LossFunction
from taskscope.theory.sgd.settings import DivergenceError, Settings


def _diverged(settings: Settings, sign: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverges at lr={settings.lr:g}: {sign}. Lower lr; the loss is summed over "
        "samples, so more samples, noise or task weight need a smaller one."
    )


def check_step_size(settings: Settings) -> None:
    """Refuse beforehand where the limit is known, as a run just beyond it takes long to show it.

    The squared loss on two clusters has a constant Hessian: a Marchenko-Pastur bulk, and one
    outlier along the clusters' direction if there are enough samples.
    """
    plain = settings.clusters == 2 and settings.tasks == 1 and settings.batch_fraction == 1
    if not plain or settings.loss != "squared":
        return
    (size,), (noise,) = settings.samples_per_feature, settings.noise
    top = (1 + noise) * (size + noise) if size > noise**2 else noise * (1 + math.sqrt(size)) ** 2
    if settings.lr >= (highest := 2 / (top + settings.ridge)):
        raise _diverged(settings, f"the squared loss is stable here only below {highest:.4g}")


class Watch:
    """Stops a solve once its loss is a hundred times that of a plainly wrong answer."""

    def __init__(self, settings: Settings, loss: LossFunction) -> None:
        self.settings = settings
        self.highest_loss = 100 * abs(float(loss(np.array([-1.0]))[0][0])) or math.inf
        self.highest_norm = 1e12 * (1 + settings.init_variance + settings.init_overlap**2)

    def check(self, t: int, norm: float, loss: float) -> None:
        """Raise `DivergenceError` if step `t` has blown up."""
        if t == 0:
            self.highest_loss = max(self.highest_loss, 100 * loss)
        if not (loss <= self.highest_loss and norm <= self.highest_norm):
            raise _diverged(self.settings, f"it has blown up by step {t}")


def check_descent(settings: Settings, loss: Array, norm: Array) -> list[Notice]:
    """Refuse a run whose blow-up has only begun, and warn of one that ends above its start.

    `loss` is (steps + 1, tasks). Only the last stretch of constant task weights is judged, since
    descent promises nothing across a change of objective.
    """
    weights = settings.schedule
    changes = np.flatnonzero((weights != weights[-1]).any(axis=1))
    first = changes[-1] + 1 if len(changes) else 0
    masses = settings.batch_fraction * weights[-1] * settings.samples_per_feature
    objective = (loss @ masses + settings.ridge * norm / 2)[first:]
    scale = abs(objective[0])
    # Two steps at a time, because an unstable direction flips its sign at each.
    rises = np.diff(objective[::-2][:4][::-1])
    if len(rises) == 3 and rises[0] > 0.005 * scale and np.all(rises[1:] > rises[:-1]):
        raise _diverged(settings, "its loss is rising faster and faster")
    if objective[-1] - objective[0] <= 0.01 * scale:
        return []
    message = f"Training ends at a higher loss than it began with, so lr={settings.lr:g} is large."
    return [Notice("unstable", None, message)]

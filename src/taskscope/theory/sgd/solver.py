"""One causal pass through the mean-field equations.

At each step, `Adjoint` or `Whitened` gives every path's field r. The margin is r for two clusters
and y (r^2 - door^2) for three. The loss's derivatives in r, weighted by task and batch, then
advance that state.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.theory.sgd.adjoint import Adjoint
from taskscope.theory.sgd.compiled import draw_batch, tally
from taskscope.theory.sgd.limit import error_of
from taskscope.theory.sgd.losses import loss_function
from taskscope.theory.sgd.paths import Paths
from taskscope.theory.sgd.plan import Plan
from taskscope.theory.sgd.settings import Settings, Watch
from taskscope.theory.sgd.whitened import Whitened


def solve(settings: Settings, plan: Plan, rng: Generator) -> dict[str, Array]:
    """Follow every path to the last step. Gives the measures, `task_loss` and any kernels."""
    loss = loss_function(settings.loss)
    paths = Paths(settings, plan.paths, proportional=plan.method == "whitened")
    state = (Adjoint if plan.method == "adjoint" else Whitened)(settings, plan, paths, rng)
    batches = Batches(settings, plan, paths, rng)
    schedule, watch = settings.schedule, Watch(settings, loss)
    magnetization, norm = np.empty((2, settings.steps + 1))
    scores = np.empty((settings.steps + 1, len(paths.sizes), 2))

    with np.errstate(all="ignore"):  # the watch reports an overflow, with its remedy
        for t in range(settings.steps + 1):
            field, magnetization[t], norm[t] = state.fields(t)
            if settings.clusters == 2:
                margin = field
                value, slope, curvature = loss(margin)
            else:
                margin, rate = paths.label * (field**2 - settings.door**2), 2 * paths.label * field
                value, slope, curvature = loss(margin)
                if curvature is not None:
                    curvature = curvature * rate**2 + 2 * paths.label * slope
                slope = slope * rate
            tally(value, margin, paths.bounds, scores[t])
            watch.check(t, norm[t], max(scores[t, :, 0].tolist()))
            if t == settings.steps:
                break
            if settings.batch_fraction < 1 or settings.tasks > 1:
                share = batches.draw(slope) * schedule[t].take(paths.task)
                slope, curvature = slope * share, None if curvature is None else curvature * share
            state.advance(t, slope, curvature)

    by_task = scores.reshape(len(scores), settings.tasks, -1, 2).mean(axis=2)
    door = settings.door if settings.clusters == 3 else None
    return {
        "test_error": error_of(magnetization, norm, settings.noise[0], door),
        "magnetization": magnetization,
        "squared_norm": norm,
        "train_loss": by_task[:, 0, 0],
        "train_accuracy": by_task[:, 0, 1],
        "task_loss": by_task[..., 0],
        **(state.kernels() if plan.kernels else {}),
    }


class Batches:
    """Which paths are in the batch, drawn so that it is a fair cross-section of their gradients."""

    def __init__(self, settings: Settings, plan: Plan, paths: Paths, rng: Generator) -> None:
        fraction = settings.batch_fraction
        self.rng, self.full, self.persistent = rng, fraction == 1, settings.persistence is not None
        self.stride = 2 if plan.mirrored else 1  # opposite paths enter and leave together
        self.group = np.ascontiguousarray(paths.group[:: self.stride])
        self.groups = len(paths.sizes)
        self.mask = np.zeros(len(self.group), dtype=np.int64)
        self.chance = self.later = np.array([fraction, fraction])
        if settings.persistence is not None:
            enter = settings.lr / settings.persistence
            self.later = np.clip([enter, 1 - enter * (1 - fraction) / fraction], 0, 1)

    def draw(self, slope: Array) -> Array | int:
        """(paths,) with 1 for those in the next batch, or just 1 for a full batch."""
        if self.full:
            return 1
        if not self.persistent:
            self.mask[:] = 0
        carry = self.rng.random((self.groups, 2))
        draw_batch(np.argsort(slope[:: self.stride]), self.group, self.chance, carry, self.mask)
        self.chance = self.later
        return np.repeat(self.mask, 2) if self.stride == 2 else self.mask

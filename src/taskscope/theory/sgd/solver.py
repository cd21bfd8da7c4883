"""One causal pass through the mean-field equations.

At each step, `Adjoint` or `Whitened` gives every path's field r. The margin is r for two clusters
and y (r^2 - door^2) for three. The loss's derivatives in r, weighted by task and batch, then
advance that state.

`Adjoint` solves the equations in their kernels, row by row.
A sample's field is r(t) = c m(t) + sqrt(noise) omega(t) - lr noise sum_{u<t} G(t, u+1) g(u), where
g is its weighted gradient and omega is Gaussian with covariance C. The weights obey a linear
equation driven by the drift a, the noise kernel K and the memory kernel M, which are averages over
paths. Row t of every kernel needs earlier rows only, so nothing is iterated. The memory kernel
costs paths * steps^3 / 6 operations, and the rest paths * steps^2.

The equations are those of Mignacco et al. (arXiv 2006.06098), for the model in `settings`.
"""

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.theory.sgd.compiled import (
    add_rows,
    correlate,
    dot_rows,
    draw_batch,
    extend_cholesky,
    sweep_back,
)
from taskscope.theory.sgd.limit import error_of
from taskscope.theory.sgd.losses import loss_function
from taskscope.theory.sgd.paths import Paths
from taskscope.theory.sgd.plan import Plan
from taskscope.theory.sgd.settings import Settings, Watch
from taskscope.theory.sgd.whitened import Whitened

_BLOCK = 512


def solve(settings: Settings, plan: Plan, rng: Generator) -> dict[str, Array]:
    """Follow every path to the last step. Gives the measures, `task_loss` and any kernels."""
    loss = loss_function(settings.loss)
    paths = Paths(settings, plan.paths, proportional=plan.method == "whitened")
    state = (Adjoint if plan.method == "adjoint" else Whitened)(settings, plan, paths, rng)
    batches = Batches(settings, plan, paths, rng)
    schedule, watch = settings.schedule, Watch(settings)
    magnetization, norm = np.empty((2, settings.steps + 1))
    scores = np.empty((settings.steps + 1, 2, len(paths.sizes)))  # the loss and accuracy by group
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
            scores[t] = [paths.means(value), (1 + paths.means(np.sign(margin))) / 2]
            watch.check(t, norm[t], max(scores[t, 0].tolist()))
            if t == settings.steps:
                break
            if settings.batch_fraction < 1 or settings.tasks > 1:
                share = batches.draw(slope) * schedule[t].take(paths.task)
                slope, curvature = slope * share, None if curvature is None else curvature * share
            state.advance(t, slope, curvature)

    by_task = scores.reshape(len(scores), 2, settings.tasks, -1).mean(axis=3)
    door = settings.door if settings.clusters == 3 else None
    return {
        "test_error": error_of(magnetization, norm, settings.noise[0], door),
        "magnetization": magnetization,
        "squared_norm": norm,
        "train_loss": by_task[:, 0, 0],
        "train_accuracy": by_task[:, 1, 0],
        "task_loss": by_task[:, 0],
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


class Adjoint:
    """The state of one solve. Call `fields` and then `advance` at each step."""

    def __init__(self, settings: Settings, plan: Plan, paths: Paths, rng: Generator) -> None:
        steps, count = settings.steps, len(paths.group)
        width = min(_BLOCK, int(paths.sizes[0]))
        self.settings, self.overlaps, self.signal = settings, settings.overlaps, paths.signal
        self.pull = -settings.lr * paths.mass * paths.signal
        self.feedback = -settings.lr * paths.noise
        self.unecho = -paths.mass / settings.lr
        self.gains = np.column_stack([self.feedback[::width], (paths.mass * paths.noise)[::width]])

        self.normals = paths.normals(steps + 1, rng, mirrored=plan.mirrored)
        self.normals *= np.sqrt(paths.noise)
        self.echoes = np.empty((steps, count))  # feedback * g
        self.curvature = np.empty((count // width, steps, width), dtype=np.float32)

        self.response = np.eye(steps + 1)
        self.correlation, self.factor = np.zeros((2, steps + 1, steps + 1))
        self.noise, self.memory = np.zeros((2, steps, steps))
        # The weights' parts along the tasks' directions, and what each step adds to them.
        self.parts, self.kicks = np.zeros((2, settings.tasks, steps + 1))
        self.kicks[0, 0] = settings.init_overlap

    def fields(self, t: int) -> tuple[Array, float, float]:
        """Each path's field at step `t`, the target's magnetization and the squared norm."""
        response, row = self.response[t, : t + 1], self.correlation[t, : t + 1]
        part = np.empty(len(self.parts))
        dot_rows(self.kicks, response, part)
        self.parts[:, t] = part
        magnetization = self.overlaps @ part

        correlate(t, self.response, self.noise, self.settings.lr, self.settings.init_variance, row)
        add_rows(magnetization, self.parts, row)
        extend_cholesky(t, row, self.factor)

        field = np.zeros(self.signal.shape[1])
        add_rows(self.factor[t, : t + 1], self.normals, field)
        add_rows(response[1:], self.echoes, field)
        add_rows(magnetization, self.signal, field)
        return field, magnetization[0], row[t]

    def advance(self, t: int, gradient: Array, curvature: Array | None) -> None:
        """Take step `t`, given the first and second derivatives of each path's weighted loss."""
        assert curvature is not None
        lr = self.settings.lr
        kick = np.empty(len(self.pull))
        dot_rows(self.pull, gradient, kick)
        self.kicks[:, t + 1] = kick

        np.multiply(self.feedback, gradient, out=self.echoes[t])
        dot_rows(self.echoes, self.unecho * gradient, self.noise[t, : t + 1])
        self.noise[:t, t] = self.noise[t, :t]

        self.curvature[:, t] = curvature.reshape(len(self.curvature), -1)
        sweep_back(t, self.response, self.curvature, self.gains, self.memory[t])
        weights = -lr * self.memory[t, : t + 1]
        weights[t] += 1 - lr * self.settings.ridge
        add_rows(weights, self.response, self.response[t + 1, : t + 1])

    def kernels(self) -> dict[str, Array]:
        """C and G, (steps + 1, steps + 1), and K and M, (steps, steps)."""
        return {
            "correlation": self.correlation + np.tril(self.correlation, -1).T,
            "noise": self.noise,
            "response": self.response,
            "memory": self.memory,
        }

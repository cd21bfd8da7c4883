"""The mean-field equations in their kernels, solved row by row.

A sample's field is r(t) = c m(t) + sqrt(noise) omega(t) - lr noise sum_{u<t} G(t, u+1) g(u), where
g is its weighted gradient and omega is Gaussian with covariance C. The weights obey a linear
equation driven by the drift a, the noise kernel K and the memory kernel M, which are averages over
paths. Row t of every kernel needs earlier rows only, so nothing is iterated. The memory kernel
costs paths * steps^3 / 6 operations, and the rest paths * steps^2.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.theory.sgd.compiled import add_rows, correlate, dot_rows, extend_cholesky, sweep_back
from taskscope.theory.sgd.paths import Paths
from taskscope.theory.sgd.plan import Plan
from taskscope.theory.sgd.settings import Settings

_BLOCK = 512


class Adjoint:
    """The state of one solve. Call `fields` and then `advance` at each step."""

    def __init__(self, settings: Settings, plan: Plan, paths: Paths, rng: Generator) -> None:
        steps, count = settings.steps, len(paths)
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

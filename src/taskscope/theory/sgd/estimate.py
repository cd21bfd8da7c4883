"""Means and standard errors over independent solves.

The paths of one solve are coupled and quasi-random, so their own spread is no error bar.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.core.parallel import run_jobs
from taskscope.theory.sgd.formulas import error_of
from taskscope.theory.sgd.own_loss import LossFunction
from taskscope.theory.sgd.plan import Plan
from taskscope.theory.sgd.settings import DivergenceError, Settings

_STARTS = 12


class Estimate(NamedTuple):
    """The measures, `task_loss` and the kernels, by name."""

    plan: Plan
    mean: dict[str, Array]
    stderr: dict[str, Array]

    def scatter(self) -> Array:
        """How far one solve's squared norm strays at each step, against the norm's scale."""
        scale = np.maximum.accumulate(np.maximum(self.mean["squared_norm"], 1))
        return np.asarray(self.stderr["squared_norm"] * math.sqrt(self.plan.replicates) / scale)


def estimate(settings: Settings, plan: Plan, loss: LossFunction, seed: int) -> Estimate:
    """Solve by `plan`, or by its fallback if the adjoint's own noise grows out of hand.

    Where nearby paths fly apart (a large learning rate, a rough landscape), a few of them dominate
    the memory kernel. The adjoint then gives a false blow-up, or a wrong curve with small error
    bars. Its solves disagree on the way there, which gives it away.
    """
    require("numba", extra="fast")  # before the threads, of which only the first would hear why
    try:
        found = _estimate(settings, plan, loss, seed)
    except DivergenceError as error:
        if plan.fallback is not None:
            return _estimate(settings, plan.fallback, loss, seed)
        if plan.method == "adjoint":
            raise DivergenceError(
                f"{error} If the method 'whitened' does not, the adjoint is at fault."
            ) from None
        raise
    scatter = found.scatter()
    if plan.fallback is not None and scatter.max() > plan.paths**-0.5:
        return _estimate(settings, plan.fallback, loss, seed)
    if plan.method == "adjoint" and scatter.max() > 0.2:
        raise InputError(
            f"From step {np.argmax(scatter > 0.2)} on, this training is too sensitive for the "
            "adjoint method, whose solves disagree. Use the method 'whitened'."
        )
    return found


def _estimate(settings: Settings, plan: Plan, loss: LossFunction, seed: int) -> Estimate:
    """The mean of R independent solves, and its standard error sqrt(variance / R)."""
    solved = run_jobs(
        lambda stream: _replicate(settings, plan, loss, np.random.default_rng(stream)),
        np.random.SeedSequence(seed).spawn(plan.replicates),
        "Solving",
        jobs=plan.workers,
    )
    # Summed one at a time, since a stack of long kernels would double the memory.
    count, mean, stderr = len(solved), {}, {}
    for name, first in solved[0].items():
        zero = np.zeros_like(first)
        mean[name] = first + sum((one[name] - first for one in solved), zero) / count
        squares = sum(((one[name] - mean[name]) ** 2 for one in solved), zero)
        stderr[name] = np.sqrt(squares / (count * (count - 1)))
    return Estimate(plan, mean, stderr)


def _replicate(
    settings: Settings, plan: Plan, loss: LossFunction, rng: np.random.Generator
) -> dict[str, Array]:
    """One independent estimate of everything."""
    from taskscope.theory.sgd.solver import solve  # imports numba

    door = settings.door if settings.clusters == 3 else None
    total: dict[str, Array] = {}
    for start, share in _starts(settings, plan.start_dimension, rng):
        solution = solve(dataclasses.replace(settings, init_overlap=start), plan, loss, rng)
        found = {
            "test_error": error_of(solution.magnetization, solution.norm, settings.noise[0], door),
            "magnetization": solution.magnetization,
            "squared_norm": solution.norm,
            "train_loss": solution.loss[:, 0],
            "train_accuracy": solution.accuracy[:, 0],
            "task_loss": solution.loss,
            **solution.kernels,
        }
        total = {name: total.get(name, 0) + share * found[name] for name in found}
    return total


def _starts(
    settings: Settings, dimension: int | None, rng: np.random.Generator
) -> list[tuple[float, float]]:
    """Initial overlaps and their shares: a sample of |N(0, variance / dimension)|, if asked for.

    The slices are finer near zero, where the escape takes longest. Their offset is random, so that
    the error bars cover this average too, and mirrored in every other one, so that most cancels.
    """
    if dimension is None:
        return [(settings.init_overlap, 1.0)]
    offset = rng.uniform(1e-3, 1 - 1e-3)
    roots = (np.arange(_STARTS) + np.resize([offset, 1 - offset], _STARTS)) / _STARTS
    overlaps = ndtri((1 + roots**2) / 2) * math.sqrt(settings.init_variance / dimension)
    return list(zip(overlaps, roots / roots.sum(), strict=True))

"""How to solve: the form of the equations, the number of paths, and how many solves at once.

The adjoint form costs paths * steps^3, and "auto" takes it for up to 300 steps. The whitened form
costs paths * steps^2, and far less for a full batch. It takes longer runs, a loss with a kink, and
runs on which the adjoint's solves disagree. The noise is scrambled Sobol, and batches are sampled
systematically.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

from taskscope.core.checks import choice, count
from taskscope.core.errors import InputError
from taskscope.theory.sgd.losses import is_smooth, loss_function
from taskscope.theory.sgd.settings import Settings, threads

Method = Literal["auto", "adjoint", "whitened"]

_LONGEST_ADJOINT_RUN = 300
# Below this overlap, sampling noise would pick a three-cluster run's time of escape.
_SMALL_START = 0.05
_NO_START = 1e-9
_MOST_STEPS = 20_000
_SHARED_BYTES = 1.0e9
_MOST_BYTES = 16e9


@dataclass(frozen=True, slots=True)
class Plan:
    """How a curve is solved, and the `fallback` if the solves of this plan disagree."""

    method: Literal["adjoint", "whitened"]
    paths: int
    mirrored: bool  # paths come in opposite pairs, which keeps the symmetry of three clusters
    kernels: bool
    start_dimension: int | None  # average over the random start of a run of this dimension
    replicates: int
    workers: int
    fallback: Plan | None


def make_plan(
    settings: Settings, method: Method, paths: int | None, jobs: int | None, **fixed: Any
) -> Plan:
    """Choose the form and the paths where they were left open, and refuse what would not fit.

    `fixed` holds the plan's `kernels`, `start_dimension` and `replicates`.
    """
    choice("method", method, get_args(Method))
    steps = count("steps", settings.steps, low=1, high=_MOST_STEPS)
    smooth, random_start = is_smooth(loss_function(settings.loss)), bool(fixed["start_dimension"])
    _check_start(settings, random_start)
    fallback = None
    if method == "auto":
        method = "adjoint" if smooth and steps <= _LONGEST_ADJOINT_RUN else "whitened"
        if method == "adjoint":
            fallback = make_plan(settings, "whitened", paths, jobs, **fixed)
    if method == "adjoint" and not smooth:
        raise InputError("The adjoint method needs the loss's second derivative. Use 'whitened'.")

    if paths is not None:
        paths = 2 ** (count("paths", paths, low=64) - 1).bit_length()
    elif method == "whitened":
        paths = 2048 if random_start else 4096
    elif random_start or steps > _LONGEST_ADJOINT_RUN:
        paths = 512
    else:
        paths = 2048 if steps <= 100 else 1024

    kernels, replicates = fixed["kernels"], fixed["replicates"]
    every_path = paths * settings.tasks * (settings.clusters - 1)
    if method == "adjoint":
        each = 32 * steps * every_path + 60 * steps**2
    else:
        each = (8 * min(steps, every_path) + 1500) * every_path + 48 * kernels * steps**2
    kept = kernels * (replicates + 3) * (32 if method == "adjoint" else 16) * steps**2
    if each + kept > _MOST_BYTES:
        raise InputError(
            f"{steps:,} steps on {paths:,} paths would need {(each + kept) / 1e9:,.0f} GB. "
            f"Use fewer steps or paths{', or leave out the kernels' if kernels else ''}."
        )
    mirrored = settings.clusters == 3 and abs(settings.init_overlap) < _SMALL_START
    workers = max(1, min(threads(jobs), replicates, int(_SHARED_BYTES / each)))
    return Plan(method, paths, mirrored, workers=workers, fallback=fallback, **fixed)


def _check_start(settings: Settings, random_start: bool) -> None:
    if random_start and settings.init_variance == 0:
        raise InputError(
            "With three clusters, weights that start at zero never move. "
            "Give an init_variance above 0, or an init_overlap."
        )
    if settings.clusters == 3 and not random_start and abs(settings.init_overlap) < _NO_START:
        raise InputError(
            "With three clusters, a start with no overlap is symmetric, and in infinite dimension "
            "never learns. Give dimension, for the random start of a real run of that size, or an "
            "init_overlap such as 0.1."
        )

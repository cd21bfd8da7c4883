"""The learning curve in the limit of high dimension, averaged over independent solves.

`settings` states the model. As the dimension grows, one sample's field follows a scalar process
that is driven by its own past (Mignacco, Krzakala, Urbani and Zdeborová, arXiv 2006.06098). A solve
samples paths of it. Those are coupled and quasi-random, so their own spread is no error bar.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from taskscope.core.arrays import Array
from taskscope.core.checks import among, count
from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.extras import require
from taskscope.core.parallel import run_jobs
from taskscope.theory.sgd.limit import SGDLimit, bayes_error, oracle_error, static_limit
from taskscope.theory.sgd.plan import Method, Plan, make_plan
from taskscope.theory.sgd.results import MEASURES, Measures, SGDSimulation, Trace
from taskscope.theory.sgd.settings import (
    DivergenceError,
    Loss,
    Settings,
    check_descent,
    check_settings,
    check_step_size,
)
from taskscope.theory.sgd.simulation import sgd_simulation

_STARTS = 12

Solved = dict[str, Array]  # the measures, `task_loss` and the kernels, by name


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernels:
    """The two-time functions, indexed [t, u]. The whitened form has no response or memory.

    `correlation` is w(t).w(u) / d and `response` is the change of a weight at step t per unit
    change at step u; both are (steps + 1, steps + 1). `noise` is the covariance of the force on a
    weight and `memory` is its feedback on itself; both are (steps, steps).
    """

    correlation: Array
    noise: Array
    response: Array | None = None
    memory: Array | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SGDCurve(Trace):
    """The exact learning curve, up to the sampling error in `stderr` and `kernels_stderr`.

    `oracle_error` is the floor for a classifier that knows the target's direction, and
    `bayes_error` (two clusters only) for one that must learn it from these data.
    """

    _page = "theory.sgd"
    _derived = ("best_step", "best_error", "limit")

    method: str
    paths: int
    replicates: int
    dimension: int | None
    oracle_error: float
    bayes_error: float | None
    kernels: Kernels | None
    kernels_stderr: Kernels | None
    simulation: SGDSimulation | None
    warnings: tuple[Notice, ...]

    @cached_property
    def limit(self) -> SGDLimit | None:
        """Where this run would end if it went on, or None where `sgd_limit` has no answer."""
        settings = self.settings
        if settings.clusters == 3 or settings.batch_fraction < 1 or not settings.schedule[-1].any():
            return None
        try:
            return static_limit(settings)
        except InputError:
            return None

    def columns(self) -> dict[str, Array]:
        """A row for each step. Simulated columns are NaN where nothing was recorded."""
        table = super().columns()
        if self.simulation is not None:
            for name, values in list(self.simulation.columns().items())[1:]:
                table[f"simulated_{name}"] = np.full(len(self.step), np.nan)
                table[f"simulated_{name}"][self.simulation.step] = values
        return table


def sgd_curve(
    *,
    samples_per_feature: ArrayLike,
    noise: ArrayLike,
    ridge: float,
    init_variance: float,
    lr: float,
    steps: int,
    clusters: int = 2,
    batch_fraction: float = 1.0,
    persistence: float | None = None,
    door: float = 0.7,
    init_overlap: float = 0.0,
    relatedness: float | None = None,
    task_weights: ArrayLike | None = None,
    seed: int = 0,
    pretrain_steps: int | None = None,
    loss: Loss = "logistic",
    dimension: int | None = None,
    runs: int = 0,
    kernels: bool = False,
    method: Method = "auto",
    paths: int | None = None,
    replicates: int = 8,
    jobs: int | None = -1,
) -> SGDCurve:
    """The learning curve of multi-pass SGD on a Gaussian mixture, by dynamical mean-field theory.

    A sample is x = c v / sqrt(d) + sqrt(noise) z and its field is w.x / sqrt(d). A step subtracts
    `lr` times the gradient of the batch's summed loss plus ridge |w|^2 / 2. The curve is exact at
    any `lr` as d grows at a fixed number of samples per feature. Needs the extra `fast`.

    Every measure is (steps + 1,). The theory is that of Mignacco, Krzakala, Urbani and
    Zdeborová (arXiv 2006.06098), here in discrete time and for up to two tasks.

    Here v.v = d and z is standard normal. With two clusters the margin is c r, for the field r.
    With three, the label is -1 at c = 0 and else 1, and the margin is the label times r^2 - door^2.
    Two tasks have two clusters each and share one w. With `persistence`, a sample leaves the batch
    at the rate that keeps its size. The derivatives of your own `loss` are checked.

    The standard errors over `replicates` are tested to be within a factor of 1.6 of the actual
    error.

    Parameters
    ----------
    samples_per_feature, noise
        Samples over dimension, and the variance of each feature. For two tasks, pairs with the
        target first.
    ridge, lr, steps
        The penalty on the scale of summed losses, the learning rate, and the number of updates.
    init_variance, init_overlap
        The start is init_overlap v plus Gaussian noise of this variance.
    clusters, door
        2: clusters at c = 1 and -1, labeled by their sign. 3: half of the samples lie at c = 0,
        and the prediction is whether the field's size exceeds `door`.
    batch_fraction, persistence
        The share of samples in a batch, drawn afresh at each step. With `persistence`, a sample
        outside the batch instead enters with probability lr / persistence.
    relatedness
        The overlap of the two tasks' directions, from -1 to 1.
    task_weights, pretrain_steps
        What each task's loss counts: a pair, (1, 1) by default, or a (steps, 2) schedule. Or train
        on the source alone for `pretrain_steps`, and on the target alone after that.
    loss
        "logistic", "squared", or a function from an array of margins to the loss, its first
        derivative and its second (None for a loss with a kink).
    dimension, runs
        With three clusters and no `init_overlap`, average over the random start of a run in this
        dimension. With `runs`, also train that many real classifiers, for `.simulation`.
    kernels
        Keep the two-time kernels.
    method
        "adjoint" is the more accurate. "auto" takes "whitened" for a run that is long, or too
        sensitive for the adjoint, and for a loss with a kink.
    paths, replicates
        The sampled paths in a solve (rounded up to a power of two), and the independent solves
        whose mean and standard error are returned.
    seed, jobs
        The result depends on `seed` and not on `jobs`, the number of threads (-1: every core).

    Raises
    ------
    InputError
        For impossible settings, a run that diverges, or a symmetric start on three clusters.

    Examples
    --------
    >>> given = {"samples_per_feature": 2, "noise": 0.5, "ridge": 0, "init_variance": 0.01}
    >>> curve = ts.theory.sgd_curve(**given, lr=0.2, steps=20)
    >>> curve.best_step, round(curve.best_error, 3)
    (6, 0.105)
    """
    settings = check_settings(arguments := dict(locals()))
    seed, replicates = count("seed", seed, low=0), count("replicates", replicates, low=2)
    random_start = dimension is not None and settings.clusters == 3 and settings.init_overlap == 0
    if dimension is not None:
        dimension = count("dimension", dimension, low=2)
    runs = count("runs", runs, low=0)
    if dimension is not None and not (runs or random_start):
        raise InputError(
            "This curve does not depend on the dimension; only a random start on three clusters "
            "does. Leave dimension out, or give runs to simulate at that dimension."
        )
    fixed = {"start_dimension": dimension if random_start else None, "replicates": replicates}
    plan = make_plan(settings, method, paths, jobs, kernels=bool(kernels), **fixed)
    if runs and dimension is None:
        raise InputError("Simulated runs need a dimension, such as 500.")
    check_step_size(settings)
    plan, mean, stderr = estimate(settings, plan, seed)
    warnings = check_descent(settings, mean.pop("task_loss"), mean["squared_norm"])
    measures: dict[str, Any] = {name: mean.pop(name) for name in MEASURES}
    errors = Measures(**{name: stderr[name] for name in MEASURES})
    return SGDCurve(
        **measures,
        step=np.arange(settings.steps + 1),
        stderr=errors,
        settings=settings,
        seed=seed,
        method=plan.method,
        paths=plan.paths,
        replicates=replicates,
        dimension=dimension,
        oracle_error=oracle_error(settings),
        bayes_error=bayes_error(settings),
        kernels=Kernels(**mean) if kernels else None,
        kernels_stderr=Kernels(**{name: stderr[name] for name in mean}) if kernels else None,
        simulation=among(sgd_simulation, arguments) if runs else None,
        warnings=(*warnings, *_check_precision(errors, measures["squared_norm"])),
    )


def _check_precision(stderr: Measures, norm: Array) -> tuple[Notice, ...]:
    precise = stderr.test_error.max() < 0.01 and stderr.squared_norm.max() <= 0.03 * norm.max()
    message = (
        "The independent solves disagree, so this curve and its error bars are rough. "
        "Raise paths or lower lr, and compare with a simulation."
    )
    return notices({"imprecise": not precise and message})


def estimate(settings: Settings, plan: Plan, seed: int) -> tuple[Plan, Solved, Solved]:
    """The plan that was followed, the mean and its standard error. That plan is the fallback if the
    adjoint's own noise grows out of hand.

    Where nearby paths fly apart (a large learning rate, a rough landscape), a few of them dominate
    the memory kernel. The adjoint then gives a false blow-up, or a wrong curve with small error
    bars. Its solves disagree on the way there, which gives it away.
    """
    require("numba", extra="fast")  # before the threads, of which only the first would hear why
    try:
        mean, stderr = _average(settings, plan, seed)
    except DivergenceError as error:
        if plan.fallback is not None:
            return estimate(settings, plan.fallback, seed)
        if plan.method == "adjoint":
            raise DivergenceError(
                f"{error} If the method 'whitened' does not, the adjoint is at fault."
            ) from None
        raise
    # How far one solve's squared norm strays at each step, against the norm's scale.
    scale = np.maximum.accumulate(np.maximum(mean["squared_norm"], 1))
    scatter = stderr["squared_norm"] * math.sqrt(plan.replicates) / scale
    if plan.fallback is not None and scatter.max() > plan.paths**-0.5:
        return estimate(settings, plan.fallback, seed)
    if plan.method == "adjoint" and scatter.max() > 0.2:
        raise InputError(
            f"From step {np.argmax(scatter > 0.2)} on, this training is too sensitive for the "
            "adjoint method, whose solves disagree. Use the method 'whitened'."
        )
    return plan, mean, stderr


def _average(settings: Settings, plan: Plan, seed: int) -> tuple[Solved, Solved]:
    """The mean of R independent solves, and its standard error sqrt(variance / R)."""
    solved = run_jobs(
        lambda stream: _replicate(settings, plan, np.random.default_rng(stream)),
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
    return mean, stderr


def _replicate(settings: Settings, plan: Plan, rng: np.random.Generator) -> Solved:
    """One independent estimate of everything."""
    from taskscope.theory.sgd.solver import solve  # imports numba

    total: Solved = {}
    for start, share in _starts(settings, plan, rng):
        found = solve(dataclasses.replace(settings, init_overlap=start), plan, rng)
        total = {name: total.get(name, 0) + share * found[name] for name in found}
    return total


def _starts(settings: Settings, plan: Plan, rng: np.random.Generator) -> list[tuple[float, float]]:
    """Initial overlaps and their shares: a sample of |N(0, variance / dimension)|, if asked for.

    The slices are finer near zero, where the escape takes longest. Their offset is random, so that
    the error bars cover this average too, and mirrored in every other one, so that most cancels.
    """
    if plan.start_dimension is None:
        return [(settings.init_overlap, 1.0)]
    offset = rng.uniform(1e-3, 1 - 1e-3)
    roots = (np.arange(_STARTS) + np.resize([offset, 1 - offset], _STARTS)) / _STARTS
    overlaps = ndtri((1 + roots**2) / 2) * math.sqrt(settings.init_variance / plan.start_dimension)
    return list(zip(overlaps, roots / roots.sum(), strict=True))

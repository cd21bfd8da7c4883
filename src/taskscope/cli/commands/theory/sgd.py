"""`taskscope theory sgd`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit
from taskscope.core.errors import InputError

PerTask = Annotated[list[float] | None, Parameter(consume_multiple=True)]

_DIMENSION = 400
_RUNS = 16
_OF_THE_SOLVER = ("kernels", "method", "paths", "replicates")
_MOST_VALUES = 10_000


def sgd(
    *,
    samples_per_feature: PerTask = None,
    noise: PerTask = None,
    ridge: float = 0.0,
    init_variance: float = 0.01,
    lr: float = 0.2,
    steps: int = 50,
    clusters: int = 2,
    batch_fraction: float = 1.0,
    persistence: float | None = None,
    door: float = 0.7,
    init_overlap: float = 0.0,
    loss: Literal["logistic", "squared"] = "logistic",
    relatedness: float | None = None,
    task_weights: PerTask = None,
    pretrain_steps: int | None = None,
    best: o.Flag = False,
    vary: list[str] | None = None,
    together: o.Flag = False,
    dimension: int | None = None,
    runs: int | None = None,
    batch_size: int | None = None,
    isotropic: o.Flag = False,
    hidden: int | None = None,
    minima: o.Flag = False,
    kernels: o.Flag = False,
    method: Literal["auto", "adjoint", "whitened"] = "auto",
    paths: int | None = None,
    replicates: int = 8,
    seed: o.Seed = 0,
    jobs: int = -1,
    scheduler: str | None = None,
    out: Path | None = None,
    json: o.Json = False,
) -> None:
    """Exact learning curves of SGD on a Gaussian mixture, beside a simulation.

    Parameters
    ----------
    samples_per_feature
        Samples over dimension (2 if not given). Two values mean two tasks, the target first.
    noise
        The variance of each feature (0.5 if not given); one value, or one per task.
    ridge
        The penalty, on the scale of summed losses.
    init_variance
        The variance of the initial weights.
    lr
        The learning rate on the batch's summed loss.
    steps
        The number of updates.
    clusters
        2, or 3 for a task that no hyperplane solves; that needs --dimension or --init-overlap.
    batch_fraction
        The share of the samples in a batch.
    persistence
        Make batches last: a sample enters with probability lr / persistence.
    door
        With three clusters, the size of field at which the prediction changes.
    init_overlap
        The initial weights' overlap with the target's direction.
    loss
        The loss, as a function of the margin.
    relatedness
        The overlap of the two tasks' directions, from -1 to 1.
    task_weights
        What the target's loss and the source's count (1 1 if not given).
    pretrain_steps
        Train on the source alone for this many steps, then on the target alone.
    best
        With two tasks, find the best source weight, length of pretraining and time to stop.
    vary
        Sweep a setting, as NAME=A,B,C or NAME=LOW:HIGH:COUNT or NAME=LOW:HIGH:COUNT:log. Give it
        twice for a phase diagram. The source has source-weight, source-noise and
        source-samples-per-feature.
    together
        Move the varied settings in step, instead of trying every combination.
    dimension
        The dimension of the simulation (400 if not given), and of a random three-cluster start.
    runs
        Simulated trainings: 16 for a single curve and none for a sweep, if not given.
    batch_size
        Simulate batches of this many samples, which the theory does not cover.
    isotropic
        Simulate the mean gradient plus white noise of a batch's size, in place of batches.
    hidden
        Simulate a two-layer network with this many hidden units.
    minima
        Simulate, then descend to the nearest minimum, and give its sharpness and test error.
    kernels
        Add the two-time kernels to the report and the JSON.
    method
        The form of the equations.
    paths
        Sampled paths per solve; more are more accurate.
    replicates
        Independent solves, whose spread gives the error bars.
    jobs
        Threads; -1 is every core.
    scheduler
        The address of a Dask scheduler, to spread the points of --vary over its cluster.
    out
        Write a report (.html), all numbers (.json) or the curves (.csv) to this file.
    """
    call = o.passed_on(locals(), "best", "vary", "together", "scheduler")
    import pandas as pd

    from taskscope import theory

    check_out(out)
    simulated = batch_size is not None or hidden is not None or isotropic or minima
    if sum([best, bool(vary), simulated]) > 1:
        raise InputError(
            "Give only one of --best, --vary and --batch-size. Like the last, --isotropic, "
            "--hidden and --minima ask for a single simulation."
        )
    if together and not vary:
        raise InputError("--together applies to the settings of --vary. Give two or more.")
    if scheduler is not None and not vary:
        raise InputError("--scheduler spreads the points of a sweep. Give --vary too.")
    call["samples_per_feature"] = _one_or_more(samples_per_feature or [2.0])
    call["noise"] = _one_or_more(noise or [0.5])
    call.setdefault("runs", 0 if best or vary else _RUNS)
    # The dimension shapes a random three-cluster start, so there it is never assumed.
    assumable = clusters == 2 or init_overlap != 0 or simulated
    if dimension is None and call["runs"] and assumable:
        call["dimension"] = _DIMENSION
    for name in _OF_THE_SOLVER if simulated else ("isotropic", "minima"):
        call.pop(name, None)

    result: Any
    if simulated:
        result = theory.sgd_simulation(**call)
    elif best:
        result = theory.sgd_transfer(**call)
    elif vary:
        result = theory.sgd_sweep(read_sweeps(vary), together=together, scheduler=scheduler, **call)
    else:
        result = theory.sgd_curve(**call)
    emit(result, out, json, table=pd.DataFrame(result.columns()))


def _one_or_more(values: list[float]) -> float | list[float]:
    return values[0] if len(values) == 1 else values


def read_sweeps(texts: list[str]) -> dict[str, list[Any]]:
    """Each text is NAME=A,B,C or NAME=LOW:HIGH:COUNT, the latter perhaps with :log."""
    sweeps: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().replace("-", "_")
        if name in sweeps:
            raise InputError(f"--vary names {name} twice. List all of its values at once.")
        try:
            sweeps[name] = _range(values) if ":" in values else list(map(_value, values.split(",")))
        except ValueError:
            raise InputError(
                f"Cannot read --vary {text!r}. Write it as lr=0.1,0.2,0.4, or as lr=0.1:1:10 for "
                "10 evenly spaced values, or as lr=0.01:1:10:log between two positive ends."
            ) from None
        if name in ("steps", "pretrain_steps", "dimension", "paths", "seed") and ":" in values:
            sweeps[name] = list(dict.fromkeys(map(round, sweeps[name])))
    return sweeps


def _range(text: str) -> list[float]:
    """The values of first:last:count, evenly spaced, or geometrically with a final :log.

    Both ends are included, and values are rounded to 12 digits. Bad text raises ValueError.
    """
    first, last, count, *spacing = text.split(":")
    low, high, gaps = float(first), float(last), int(count) - 1
    if not (0 < gaps < _MOST_VALUES and math.isfinite(high - low)) or spacing not in ([], ["log"]):
        raise ValueError(text)
    if spacing:
        low, high = math.log(low), math.log(high)
    values = [(low * (gaps - i) + high * i) / gaps for i in range(gaps + 1)]
    return [float(f"{math.exp(value) if spacing else value:.12g}") for value in values]


def _value(text: str) -> Any:
    word = text.strip()
    if word.isalpha():
        return None if word.lower() == "none" else word
    return int(word) if word.isdecimal() else float(word)

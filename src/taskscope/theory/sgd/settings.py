"""The model and its training, checked once; and how a run that blows up is told from a bad one.

A sample is x = c v / sqrt(d) + sqrt(noise) z, for the task's direction v with v.v = d, a cluster c
and standard normal z. Its field is w.x / sqrt(d). A step subtracts lr times the gradient of the
batch's summed loss plus ridge w.w / 2 (Mignacco et al., arXiv 2006.06098).

A run diverges if its loss passes 100 times that of a margin of -1 or of the start, or ends rising
ever faster. For the squared loss on one task in full batch, the exact limit on lr is checked first.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from joblib import cpu_count

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number, numbers
from taskscope.core.errors import InputError, Notice
from taskscope.core.plain import plain
from taskscope.theory.sgd.losses import LossFunction, checked_loss, loss_function

Loss = Literal["logistic", "squared"] | LossFunction

_LOSS_NAMES = ("logistic", "squared")
_MOST_STEPS = 10_000_000
_LARGEST = 1e9


class DivergenceError(InputError):
    """Training blows up at these settings."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Settings:
    """What is trained, and how. Per-task values list the target first."""

    samples_per_feature: tuple[float, ...]
    noise: tuple[float, ...]
    ridge: float
    init_variance: float
    lr: float
    steps: int
    clusters: int
    batch_fraction: float
    persistence: float | None
    door: float
    init_overlap: float
    relatedness: float | None
    task_weights: Array  # (tasks,) if constant, else (steps, tasks)
    loss: Loss

    @property
    def tasks(self) -> int:
        return len(self.noise)

    @property
    def schedule(self) -> Array:
        """The weight of each task at each step, (steps, tasks)."""
        return np.broadcast_to(self.task_weights, (self.steps, self.tasks))

    @property
    def overlaps(self) -> Array:
        """The overlaps between the tasks' directions, (tasks, tasks)."""
        if self.relatedness is None:
            return np.ones((1, 1))
        return np.array([[1.0, self.relatedness], [self.relatedness, 1.0]])

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self), loss=self.loss.__name__ if callable(self.loss) else self.loss)


def threads(jobs: int | None) -> int:
    """How many threads `jobs` asks for: None is one, -1 every core, -2 all but one."""
    asked = 1 if jobs is None else count("jobs", jobs, low=-1024)
    if asked == 0:
        raise InputError("jobs cannot be 0. Give a number of threads, or -1 for every core.")
    return asked if asked > 0 else max(1, int(cpu_count()) + 1 + asked)


def check_settings(given: Mapping[str, Any]) -> Settings:
    """Refuse what is impossible among the arguments of `sgd_curve`, and give them one form."""
    sizes, noises = (_per_task(name, given[name]) for name in ("samples_per_feature", "noise"))
    clusters, loss = count("clusters", given["clusters"], low=2, high=3), given["loss"]
    if len(noises) > len(sizes):
        raise InputError("noise has two values, so give two of samples_per_feature as well.")
    if len(sizes) == 1:
        if any(given[k] is not None for k in ("relatedness", "task_weights", "pretrain_steps")):
            raise InputError(
                "relatedness, task_weights and pretrain_steps need two tasks. "
                "Give samples_per_feature as a pair: the target's, then the source's."
            )
    elif given["relatedness"] is None:
        raise InputError("Two tasks need relatedness: the overlap of their directions, -1 to 1.")
    elif clusters == 3:
        raise InputError("Two tasks are solved for two clusters each. Use clusters=2 or one task.")

    def within(name: str, low: float, high: float = math.inf, *, strict: bool = False) -> float:
        return number(name, given[name], low=low, high=high, strict=strict)

    steps = count("steps", given["steps"], low=1, high=_MOST_STEPS)
    settings = Settings(
        samples_per_feature=sizes,
        noise=noises if len(noises) == len(sizes) else noises * 2,
        ridge=within("ridge", 0),
        init_variance=within("init_variance", 0, _LARGEST),
        lr=within("lr", 0, strict=True),
        steps=steps,
        clusters=clusters,
        batch_fraction=within("batch_fraction", 0, 1, strict=True),
        persistence=None if given["persistence"] is None else within("persistence", 0),
        door=within("door", 0, _LARGEST, strict=True),
        init_overlap=within("init_overlap", -_LARGEST, _LARGEST),
        relatedness=within("relatedness", -1, 1) if len(sizes) == 2 else None,
        task_weights=_task_weights(given["task_weights"], given["pretrain_steps"], steps, sizes),
        loss=checked_loss(loss) if callable(loss) else choice("loss", loss, _LOSS_NAMES),
    )
    _check_rates(settings)
    return settings


def _per_task(name: str, value: Any) -> tuple[float, ...]:
    """One positive number, or the target's and the source's, as a tuple."""
    values = np.atleast_1d(np.asarray(value, dtype=object))
    if values.shape not in ((1,), (2,)):
        raise InputError(f"{name} must be one number, or a pair: the target's, then the source's.")
    return tuple(number(name, item, low=0, high=_LARGEST, strict=True) for item in values)


def _task_weights(given: Any, pretrain_steps: Any, steps: int, sizes: tuple[float, ...]) -> Array:
    """The tasks' weights: (tasks,) if constant, or a (steps, 2) schedule with the target first.

    The default is all ones. `pretrain_steps` gives (0, 1) for that many steps, and then (1, 0).
    """
    if pretrain_steps is not None:
        if given is not None:
            raise InputError("pretrain_steps sets the task weights. Give it or task_weights.")
        on_source = np.arange(steps) < count("pretrain_steps", pretrain_steps, low=0, high=steps)
        return np.column_stack([~on_source, on_source]).astype(float)
    if given is None:
        return np.ones(len(sizes))
    weights = numbers("task_weights", given, low=0).copy()
    if weights.shape not in ((2,), (steps, 2)) or not weights.any():
        raise InputError(
            f"task_weights must be a pair of numbers, or a schedule of shape ({steps}, 2), and not "
            f"all zero. Its shape is {weights.shape}."
        )
    return weights


def _check_rates(settings: Settings) -> None:
    if settings.lr * settings.ridge >= 2:
        raise DivergenceError(
            f"Training diverges: lr * ridge is {settings.lr * settings.ridge:g}, so the ridge "
            "alone overshoots further at every step. Keep lr * ridge below 2."
        )
    if settings.persistence is None:
        return
    fraction = settings.batch_fraction
    shortest = settings.lr * max(1, (1 - fraction) / fraction)
    if settings.persistence < shortest * (1 - 1e-9):
        raise InputError(
            f"persistence={settings.persistence:g} is impossible at lr={settings.lr:g} and "
            f"batch_fraction={fraction:g}: a sample would enter or leave the batch with a "
            f"probability above 1. Use at least {shortest:.6g}, or leave it out for plain SGD."
        )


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
    """Stops a solve or a simulation once its loss is 100 times that of a plainly wrong answer."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        wrong = loss_function(settings.loss)(np.array([-1.0]))[0][0]
        self.highest_loss = 100 * abs(float(wrong)) or math.inf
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

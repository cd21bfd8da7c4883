"""Measure the multitask benefit by training paired students on finite data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.core.checks import among, choice, count, entries, generator, number
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import Result
from taskscope.theory.teacher.student import Batch, Student, as_batch
from taskscope.theory.teacher.teachers import Activation, make_teachers, orthonormal

_CHECKS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class SimulatedBenefit(Result):
    """The target's loss and accuracy on clean test rows; curves are (runs, checks)."""

    steps: Array
    loss: Array
    alone_loss: Array
    accuracy: Array
    alone_accuracy: Array
    benefit: float  # the fall in the least loss over time, which is picked on the test rows
    standard_error: float
    accuracy_benefit: float  # the rise in accuracy between those two moments
    unfinished: float  # the share of students best at the last step, where speed counts too


def simulate_benefit(
    *,
    relatedness: float,
    rows: Any,
    features: int = 32,
    classes: int = 4,
    rank: int | None = None,
    signal: Any = 1.0,
    noise: float | None = None,
    decay: bool = False,
    teacher: Activation = "linear",
    student: Activation = "linear",
    width: int = 16,
    depth: int = 2,
    init_gain: float = 0.1,
    lr: float = 0.2,
    steps: int = 300,
    batch_size: int | None = None,
    test_rows: int = 2000,
    runs: int = 20,
    seed: int = 0,
    jobs: int | None = None,
) -> SimulatedBenefit:
    """Train a student with and without a source, `runs` times, and compare the best test losses.

    The two students of a run share teachers, rows, start, test rows and the target's batches.
    `rows` is (target, source). `relatedness` to `teacher` go to `make_teachers`. A student has
    `depth` matrices, the head included, that start orthogonal times `init_gain`. By default each
    step uses all rows of both tasks. With `batch_size`, each batch of the target is followed by
    source rows // target rows batches of the source, and at least one.

    The benefit is the mean over runs of min_t loss_alone(t) - min_t loss_shared(t), as in
    Ndirango and Lee (arXiv 1910.13593).

    Examples
    --------
    >>> ts.theory.simulate_benefit(relatedness=1, rows=(100, 400), runs=2).benefit > 0
    True
    """
    sizes = [count("rows", size) for size in entries("rows", rows, 2)]
    choice("student", student, ["linear", "relu"])
    choice("teacher", teacher, ["linear", "relu"])
    width, depth, steps = count("width", width), count("depth", depth, low=2), count("steps", steps)
    gain = number("init_gain", init_gain, low=0, strict=True)
    lr, test_rows = number("lr", lr, low=0, strict=True), count("test_rows", test_rows)
    batch_size = None if batch_size is None else count("batch_size", batch_size)
    checks = np.unique(np.linspace(0, steps, _CHECKS + 1).round().astype(int))
    given = dict(locals())

    def run(index: int) -> Array:
        rng = generator(seed, index)
        key = int(rng.integers(2**63))
        teachers = among(make_teachers, given, activation=teacher, seed=key)
        outputs, inputs = teachers.outputs.shape[1], teachers.inputs.shape[2]
        samples = (teachers.sample(n, task=k, seed=key) for k, n in enumerate(sizes))
        data = [as_batch(*sample, outputs) for sample in samples]
        test = as_batch(*teachers.sample(test_rows, clean=True, seed=key), outputs)
        shapes = [(width, inputs)] + [(width, width)] * (depth - 2) + [(outputs, width)] * 2
        layers = [gain * orthonormal(rng.standard_normal(shape)) for shape in shapes]
        alone = Student(layers[:-2], layers[-2:], student == "relu").copy()
        shared, scores = alone.copy(), []
        with np.errstate(all="ignore"):
            for stretch in np.diff(checks, prepend=0):
                for _ in range(stretch):
                    _step_both((alone, shared), data, batch_size, lr, rng)
                scores.append([alone.score(test), shared.score(test)])
        return np.array(scores).T

    found = run_jobs(run, range(count("runs", runs, low=2)), "Training students", jobs=jobs)
    losses, accuracies = np.array(found).transpose(1, 2, 0, 3)
    if not np.isfinite(losses).all():
        raise InputError(f"Training diverged at lr={lr:g}. Give a lower lr.")
    best = losses.argmin(axis=2)
    saved = losses[0].min(axis=1) - losses[1].min(axis=1)
    at_best = np.take_along_axis(accuracies, best[..., None], axis=2)
    return SimulatedBenefit(
        steps=checks,
        loss=losses[1],
        alone_loss=losses[0],
        accuracy=accuracies[1],
        alone_accuracy=accuracies[0],
        benefit=float(saved.mean()),
        standard_error=float(saved.std(ddof=1) / math.sqrt(len(saved))),
        accuracy_benefit=float(np.mean(at_best[1] - at_best[0])),
        unfinished=float(np.mean(best == len(checks) - 1)),
    )


def _step_both(
    pair: Sequence[Student], data: list[Batch], batch_size: int | None, lr: float, rng: Generator
) -> None:
    """One step of each student on the same target rows. The second also learns the source."""
    alone, shared = pair
    if batch_size is None:
        alone.step({0: data[0]}, lr)
        shared.step(dict(enumerate(data)), lr)
        return
    sizes = [hits.shape[1] for _, hits in data]
    for task in [0] + [1] * max(sizes[1] // sizes[0], 1):
        picked = rng.choice(sizes[task], min(batch_size, sizes[task]), replace=False)
        for student in (shared,) if task else (alone, shared):
            student.step({task: (data[task][0][:, picked], data[task][1][:, picked])}, lr)

"""Measure the multitask benefit by training paired students on finite data.

A student is a small network with a shared trunk and a head per task, trained by plain gradient
descent. Training it on fresh batches from an aligned start checks the aligned dynamics. Rows are
columns there, (features, rows), because a softmax over the leading axis is several times faster
when classes are few.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.core.checks import among, choice, count, entries, number, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import Result
from taskscope.theory.teacher.teachers import Activation, make_teachers, orthonormal

_CHECKS = 60
Batch = tuple[Array, Array]  # inputs (features, rows) and one-hot labels (classes, rows)
_BATCH, _TEST_ROWS = 250, 4000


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
        rng = seeded_rng(seed, index)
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


def as_batch(X: Array, labels: Array, classes: int) -> Batch:
    """X (rows, features) and class numbers (rows,) as a `Batch`."""
    hits = labels == np.arange(classes)[:, None]
    return np.ascontiguousarray(X.T, dtype=np.float32), hits.astype(np.float32)


@dataclass(slots=True)
class Student:
    """No biases. With `relu`, one follows each layer of the trunk."""

    trunk: list[Array]
    heads: list[Array]
    relu: bool = False

    def copy(self) -> Student:
        trunk, heads = ([w.astype(np.float32) for w in part] for part in (self.trunk, self.heads))
        return Student(trunk, heads, self.relu)

    def step(self, batches: dict[int, Batch], lr: float) -> None:
        """One update on the sum of these tasks' mean cross-entropies."""
        changes = []
        for task, (inputs, hits) in batches.items():
            layers, seen = [*self.trunk, self.heads[task]], self._forward(inputs, task)
            logits = seen.pop()
            p = np.exp(logits - logits.max(axis=0))
            signal = (hits - p / p.sum(axis=0)) * (lr / hits.shape[1])
            for level in reversed(range(len(layers))):
                changes.append((layers[level], signal @ seen[level].T))
                if level:
                    signal = layers[level].T @ signal
                    signal = signal * (seen[level] > 0) if self.relu else signal
        for layer, change in changes:
            layer += change

    def score(self, batch: Batch) -> tuple[float, float]:
        """The target's cross-entropy and accuracy."""
        inputs, hits = batch
        logits = self._forward(inputs, 0)[-1]
        logits -= logits.max(axis=0)
        true = (logits * hits).sum(axis=0)
        ties = (logits == 0).sum(axis=0)  # as where every ReLU is off
        loss = np.log(np.exp(logits).sum(axis=0)) - true
        return float(loss.mean()), float(np.mean((true == 0) / ties))

    def _forward(self, inputs: Array, task: int) -> list[Array]:
        """What enters each layer, and then the logits."""
        seen = [inputs]
        for layer in self.trunk:
            hidden = layer @ seen[-1]
            seen.append(np.maximum(hidden, 0, out=hidden) if self.relu else hidden)
        return [*seen, self.heads[task] @ seen[-1]]


def signal_for(fidelity: Array) -> Array:
    """The singular values that give these label fidelities at a noise variance of 1."""
    kept = np.clip(fidelity, 1e-9, 1 - 1e-12)
    return np.asarray(kept / np.sqrt(1 - kept**2))


def train_online(
    *,
    classes: int,
    relatedness: float,
    fidelity: Array,
    init: float,
    depth: int,
    times: Array,
    steps: int,
    rng: np.random.Generator,
) -> Array:
    """The target's singular value and clean loss, (2, times), after about `steps` in all."""
    modes, scale = classes - 1, init ** (1 / depth)
    # Directions outside both teachers get no pull on average, so they are left out.
    key = int(rng.integers(2**63))
    teachers = make_teachers(
        features=2 * modes, classes=classes, rank=modes, relatedness=relatedness, seed=key
    )
    unit, signals = teachers.weights, signal_for(fidelity)
    student = Student([scale * np.eye(2 * modes)] * (depth - 1), list(scale * unit)).copy()

    def batch(task: int, rows: int, noise: float) -> tuple[Array, Array]:
        X = rng.standard_normal((rows, 2 * modes))
        logits = signals[task] * X @ unit[task].T + noise * rng.standard_normal((rows, classes))
        return as_batch(X, logits.argmax(axis=1), classes)

    test, found = batch(0, _TEST_ROWS, 0), []
    for stretch in np.diff(times, prepend=0):
        updates = math.ceil(steps * stretch / times[-1])
        for _ in range(updates):
            batches = {task: batch(task, _BATCH, 1) for task in range(len(fidelity))}
            student.step(batches, float(stretch / updates))
        weights = np.linalg.multi_dot([student.heads[0], *student.trunk[::-1]])
        found.append([np.linalg.norm(weights) / math.sqrt(modes), student.score(test)[0]])
    return np.array(found).T

"""A small network with a shared trunk and a head per task, trained by plain gradient descent.

Training it on fresh batches from an aligned start checks the aligned dynamics. Rows are columns
here, (features, rows), because a softmax over the leading axis is several times faster when classes
are few.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array
from taskscope.theory.teacher.teachers import make_teachers

Batch = tuple[Array, Array]  # inputs (features, rows) and one-hot labels (classes, rows)
_BATCH, _TEST_ROWS = 250, 4000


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

"""A small network with a shared trunk and a head per task, trained by plain gradient descent.

Rows are columns here, (features, rows), because a softmax over the leading axis is several
times faster when classes are few.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array

Batch = tuple[Array, Array]  # inputs (features, rows) and one-hot labels (classes, rows)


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

"""Labels beside a model's scores: what an audit judges."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.subgroups.rows.partition import Partition

KINDS = ("regression", "classification")
Form = Literal["probability", "ranking", "decision", "amount"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """Rows that have both a label and a score.

    With classes, `labels` are places in `classes`, and of two classes the second is the positive
    one. `scores` is (rows, classes) for more than two classes, and else (rows,). A `ranking` is a
    score that is no probability, and a `decision` is 1 for the predicted class and else 0.
    """

    labels: Array
    scores: Array
    classes: tuple[Any, ...]
    form: Form
    people: Array | None = None
    weights: Array | None = None  # sampling weights, above 0
    threshold: float | None = None

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, and so one score a row."""
        return len(self.classes) == 2

    @cached_property
    def decisions(self) -> Array:
        """The predicted class of each row."""
        if self.is_binary:
            assert self.threshold is not None
            return (self.scores >= self.threshold).astype(np.intp)
        return np.asarray(self.scores.argmax(axis=1))

    def select(self, rows: Mask | Array) -> Predictions:
        """The same for some of the rows."""
        columns = {name: getattr(self, name) for name in ("labels", "scores", "people", "weights")}
        return replace(
            self, **{name: own[rows] for name, own in columns.items() if own is not None}
        )

    def partition(self, codes: Array | None = None, size: int = 1) -> Partition:
        """The rows in `size` groups, by default all in one."""
        codes = np.zeros(len(self.labels), dtype=np.intp) if codes is None else codes
        return Partition.of(codes, size, self.people, self.weights)

    def relative_weights(self) -> Array:
        """The sampling weights with a mean of 1."""
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        return np.asarray(weights / weights.mean())

    def losses(self, scores: Array) -> Array:
        """Each row's squared error under `scores`, which for classes is the Brier score."""
        if scores.ndim == 1:
            return np.asarray((scores - self.labels) ** 2)
        return np.asarray(((scores - np.eye(len(self.classes))[self.labels]) ** 2).sum(axis=1))

    def as_scores(self, responses: Array) -> Array:
        """From (rows, classes) probabilities or (rows, 1) numbers to the shape of `scores`."""
        return responses if len(self.classes) > 2 else responses[:, -1]

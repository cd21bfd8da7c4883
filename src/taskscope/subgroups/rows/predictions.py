"""Labels beside a model's scores, and their split into groups in which a person counts once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask

KINDS = ("regression", "classification")
Form = Literal["probability", "ranking", "decision", "amount"]


@dataclass(frozen=True, eq=False)
class Partition:
    """`codes` gives each row's group, from 0 to `size` - 1. `members` numbers each pair of a
    group and a person, and is None if every row is a person. All arrays are (rows,).
    """

    codes: Array
    size: int
    members: Array | None = None
    row_weights: Array | None = None  # sampling weights, above 0

    def total(self, values: Array) -> Array:
        """The sum over each group's rows."""
        return np.bincount(self.codes, values, self.size)

    def weights(self, among: Mask | None = None) -> Array:
        """A weight per row, 0 outside `among`. Those of a group sum to its effective size.

        A member weighs m, the mean of its rows' sampling weights, or 1 without any. Scaled by
        sum(m) / sum(m^2), the members of a group sum to Kish's size, sum(m)^2 / sum(m^2).
        """
        shares = self._shares(among)
        if self.row_weights is None:
            return shares
        weights = shares * self.row_weights
        own, groups = self.by_member(weights)
        scale = ratio(self.total(weights), np.bincount(groups, own**2, self.size))
        return np.asarray(weights * np.nan_to_num(scale)[self.codes])

    def sizes(self, weights: Array) -> Array:
        """Each group's effective size. Where that is a whole number, it is exactly so."""
        sizes = self.total(weights)
        return np.where(np.isclose(sizes, np.round(sizes), rtol=1e-9), np.round(sizes), sizes)

    def people(self, among: Mask | None = None) -> Array:
        """How many people each group has, or has with a row `among`."""
        return np.round(self.total(self._shares(among))).astype(np.int64)

    def by_member(self, values: Array) -> tuple[Array, Array]:
        """Each member's sum of `values`, and each member's group."""
        if self.members is None:
            return values, self.codes
        sums = np.bincount(self.members, values)
        groups = np.empty(len(sums), dtype=self.codes.dtype)
        groups[self.members] = self.codes
        return sums, groups

    def squares(self, weights: Array, values: Array, means: Array) -> Array:
        """By group, the sum over members of (sum of w (x - mean))^2.

        Over the squared size, this is the linearized variance of the group's weighted mean.
        """
        own, groups = self.by_member(weights * (values - np.nan_to_num(means)[self.codes]))
        return np.bincount(groups, own**2, self.size)

    def _shares(self, among: Mask | None) -> Array:
        """Each member's rows `among` sum to 1."""
        among = np.ones(len(self.codes), dtype=bool) if among is None else among
        if self.members is None:
            return among.astype(float)
        rows = np.bincount(self.members, among)[self.members]
        return np.asarray(among / np.maximum(rows, 1))


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and NaN where `bottom` is not positive."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


class Ranking(NamedTuple):
    """Scores for one class against the others, sorted once for all attributes."""

    positive: Mask
    scores: Array
    order: Array

    @classmethod
    def of(cls, positive: Mask, scores: Array) -> Self:
        """`positive` and `scores` are (rows,). Costs O(rows log rows)."""
        return cls(positive, scores, np.argsort(scores))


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

    @cached_property
    def rankings(self) -> list[Ranking]:
        """A ranking for each class that has an AUC, and is in the data."""
        labels, scores = self.labels, self.scores
        if self.is_binary:
            return [Ranking.of(labels == 1, scores)]
        if self.form in ("amount", "decision"):
            return []
        return [Ranking.of(labels == code, scores[:, code]) for code in np.unique(labels)]

    def select(self, rows: Mask | Array) -> Self:
        """The same for some of the rows."""
        columns = {name: getattr(self, name) for name in ("labels", "scores", "people", "weights")}
        picked = {name: own[rows] for name, own in columns.items() if own is not None}
        return replace(self, **picked)

    def partition(self, codes: Array | None = None, size: int = 1) -> Partition:
        """The rows in `size` groups, by default all in one."""
        codes = np.zeros(len(self.labels), dtype=np.intp) if codes is None else codes
        members = None if self.people is None else pd.factorize(self.people * size + codes)[0]
        return Partition(codes, size, members, self.weights)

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

"""Aligned and checked tasks: what the data package hands to everything above it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice

Kind = Literal["regression", "classification", "count", "positive", "share", "ordinal", "survival"]
Form = Literal["number", "flag", "date", "vector", "category", "text", "image"]
NUMERIC_FORMS = ("number", "flag", "date", "vector")
MAX_LEVELS = 50  # of a category whose levels each get a column
OUTCOME_FIELDS = ("exposure", "trials", "events", "competing", "entries")  # of a `Task`


@dataclass(frozen=True)
class Column:
    """How a feature is read, in every table and when predicting.

    Yes/no flags become 1 and 0, dates become days since 1970, and a vector is spread over columns
    named `name[0]`, `name[1]` and so on.
    """

    name: str
    form: Form
    strays: tuple[str, ...] = ()  # the target's non-numbers among numbers, read as missing
    encoder: str | None = None  # the pretrained model for text or images
    numbered: bool = False  # a category, date or answer that is written as numbers
    codes: tuple[float, ...] = ()  # numbers such as -999 that stand for a missing value

    @property
    def input(self) -> str:
        """The name of the input column, which the elements of a vector share."""
        return self.name.rpartition("[")[0] if self.form == "vector" else self.name


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """One labeled data set, without its unlabeled rows."""

    name: str
    # The target's feature columns in the target's order: numbers as float64, all else as str,
    # with NaN where a value, or the whole column, is missing.
    features: pd.DataFrame
    # The same rows and columns with values and dtypes as given, for a user's own estimator.
    untouched: pd.DataFrame
    kind: Kind
    # Amounts, counts, shares and times: float64. Classes and grades: integer codes. Codes below
    # len(TaskSet.classes) are places among those, and higher ones are a source's further classes.
    labels: Array
    # False if the labels mean something else than the target's: another kind, no class in
    # common, or an auxiliary label column. Class codes then count from 0 and match nothing.
    comparable: bool
    # Each row's place among all input rows, which is its place in `Advice.sample_weight`.
    positions: Array
    # Integer codes, equal for one person's rows in every task. Auxiliary labels on the same rows
    # always have them: without `group=`, each input row is a group.
    groups: Array | None = None
    times: Array | None = None  # float64, in one unit across tasks
    offset: int = 0  # input rows before its table's first, so `positions - offset` are rows there
    weights: Array | None = None  # float64 above 0, as given
    exposure: Array | None = None  # float64 above 0, for counts and amounts
    trials: Array | None = None  # float64 above 0, of which the label is the share that succeeded
    events: Mask | None = None  # for survival: true where the event was observed
    competing: Mask | None = None  # true where another event ruled it out
    entries: Array | None = None  # the times from which the rows were followed

    def numbers(self, names: Sequence[str]) -> Array:
        """(rows, names): these features, in order. Selecting from a frame costs more."""
        if len(names) == self.features.shape[1]:
            return np.asarray(self.features.to_numpy(float))
        columns = [self.features[name].to_numpy(float) for name in names]
        return np.reshape(columns, (len(names), len(self.features))).T

    def take(self, rows: Array | Mask | slice) -> Task:
        """These rows, with all that belongs to them."""
        features = self.features.iloc[rows].reset_index(drop=True)
        same = self.untouched is self.features
        columns = ("positions", "groups", "times", "weights", *OUTCOME_FIELDS)
        return replace(
            self,
            features=features,
            untouched=features if same else self.untouched.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows] if len(self.labels) else self.labels,
            **{name: own[rows] for name in columns if (own := getattr(self, name)) is not None},
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSet:
    """A target and its sources, with what was noticed on the way in."""

    target: Task
    sources: tuple[Task, ...]
    label: str
    classes: tuple[Any, ...]  # classes as given and sorted, or grades from the lowest; else empty
    input_rows: int  # labeled or not
    warnings: tuple[Notice, ...]  # what may change the user's mind
    notes: tuple[Notice, ...]  # guesses, dropped rows, and what was aligned or left out
    schema: tuple[Column, ...] = ()  # one for each column of `Task.features`
    # The options that say what values mean, which hold for new rows too.
    conventions: dict[str, Any] = field(default_factory=dict)
    remainders: tuple[Remainder, ...] = ()  # the other rows of sources that are only a sample
    # The target's rows without a label. Its `labels` are empty, it has no `events`, and its
    # weights and exposures are NaN where the table has none.
    unlabeled: Task | None = None
    # The names of some columns that are no features.
    exposure: str | None = None
    task: str | None = None
    time: str | None = None
    dated: bool = False  # whether times are days since 1970
    counted: bool = False  # whether rows are repeated as a frequency table says
    horizon: float | None = None  # up to which survival is scored, if the user chose it
    positive: int | None = None  # the place of the class that the card is about

    @property
    def every(self) -> tuple[Task, ...]:
        """The target, and then the sources."""
        return self.target, *self.sources

    @property
    def labeled(self) -> list[Task]:
        """The tasks that have labels of the target's sort, the target first."""
        return [t for t in self.every if t.comparable and len(t.labels)]


class Remainder(Protocol):
    """Further rows of some sources, to be seen once and in chunks."""

    @property
    def is_held(self) -> bool:
        """Whether the rows are in memory."""

    def chunks(self) -> Iterator[TaskSet]:
        """The whole target, each time with other rows of the sources."""

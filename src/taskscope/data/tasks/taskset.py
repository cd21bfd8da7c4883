"""Aligned and checked tasks: what the data package hands to everything above it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import Notice

Kind = Literal["regression", "classification"]
Form = Literal["number", "flag", "date", "vector", "category", "text", "image"]
NUMERIC_FORMS = ("number", "flag", "date", "vector")
MAX_LEVELS = 50  # of a category whose levels each get a column


@dataclass(frozen=True, slots=True)
class Column:
    """How a feature is read, in every table and when predicting.

    Yes/no flags become 1 and 0, dates become days since 1970, and a vector is spread over columns
    named `name[0]`, `name[1]` and so on.
    """

    name: str
    form: Form
    strays: tuple[str, ...] = ()  # the target's non-numbers among numbers, read as missing
    encoder: str | None = None  # the pretrained model for text or images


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
    # Regression: float64. Classification: integer codes. Codes below len(TaskSet.classes) are the
    # target's classes, and higher ones are classes that the target lacks.
    labels: Array
    # False if the labels mean something else than the target's: another kind, no class in
    # common, or an auxiliary label column. Class codes then count from 0 and match nothing.
    comparable: bool
    # Each row's place among all input rows, which is its place in `Advice.sample_weight`.
    positions: Array
    # Integer codes, equal for one person's rows in every task. Auxiliary labels on the same rows
    # always have them: without `group=`, each input row is a group.
    groups: Array | None
    times: Array | None  # float64, in one unit across tasks


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSet:
    """A target and its sources, with what was noticed on the way in."""

    target: Task
    sources: tuple[Task, ...]
    label: str
    classes: tuple[Any, ...]  # the target's labels as given, sorted; empty for regression
    input_rows: int  # labeled or not
    warnings: tuple[Notice, ...]  # what may change the user's mind
    notes: tuple[Notice, ...]  # guesses, dropped rows, and what was aligned or left out
    schema: tuple[Column, ...] = ()  # one for each column of `Task.features`
    # The options that say what values mean, which hold for new rows too.
    conventions: dict[str, Any] = field(default_factory=dict)
    remainders: tuple[Remainder, ...] = ()  # the other rows of sources that are only a sample


class Remainder(Protocol):
    """Further rows of some sources, to be seen once and in chunks."""

    @property
    def is_held(self) -> bool:
        """Whether the rows are in memory."""

    def chunks(self) -> Iterator[TaskSet]:
        """The whole target, each time with other rows of the sources."""

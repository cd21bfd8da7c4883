"""Named tasks with labels of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.neural.training.batches import (
    as_batches,
    as_inputs,
    input_rows,
    is_batched,
)
from taskscope.neural.training.collation import (
    Batch,
    as_tensor,
    as_tensors,
    join,
    row_count,
    simplified,
    split,
)
from taskscope.neural.training.context import seeded
from taskscope.neural.training.gathering import (
    as_array,
    checked_shape,
    is_streamed,
    joined_labels,
    labeled_inputs,
)
from taskscope.neural.training.rows import Inputs, Rows, held, picked
from taskscope.neural.training.streams import Stream

_KEPT_ROWS = 256  # of a stream, to size and scale the network by
_MANY_CLASSES = 20


@dataclass(frozen=True)
class Layout:
    """What a row looks like. `columns` are known if the rows came as a frame.

    The shape is empty for several fields, and for sequences of any length.
    """

    shape: tuple[int, ...]
    columns: tuple[str, ...] = ()

    def batches(self, X: Any) -> Iterator[Inputs]:
        """The rows of an array, a frame, or each batch of a Dataset or a DataLoader."""
        return map(self.rows, input_rows(X) if is_batched(X) else [X])

    def rows(self, X: Any, name: str = "X") -> Inputs:
        if self.columns and hasattr(X, "columns"):
            given = {str(column): column for column in X.columns}
            if missing := [column for column in self.columns if column not in given]:
                raise InputError(f"{name} lacks the columns {listing(missing)}. Add them.")
            X = X[[given[column] for column in self.columns]]
        rows = as_inputs(X, name)
        if isinstance(rows, Tensor):
            rows = (rows[:, None] if rows.ndim == 1 else rows).cpu()
        if self.shape and rows.ndim > 1 and rows.shape[1:] != self.shape:
            raise InputError(
                f"{name} has rows of shape {tuple(rows.shape[1:])}, and the shared trunk takes "
                f"{self.shape}. Give every task the same features, with a row per example."
            )
        return rows


@dataclass(frozen=True, eq=False)
class Task:
    """`y` holds places in `classes`, or numbers if there are no classes."""

    name: Any
    X: Inputs
    y: Tensor
    classes: tuple[Any, ...]
    # Batches that are read in order. X then has only the first rows, and the task is never split.
    stream: Iterable[Batch] | None = None
    scaling: tuple[float, float] = (0.0, 1.0)  # the shift and scale that `y` has had

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | Tensor) -> Task:
        return replace(self, X=self.X[rows], y=self.y[rows])

    def batches(self, picks: Iterable[Tensor]) -> Iterator[tuple[Batch, Tensor]]:
        """The inputs and labels of each of `picks`; from a stream, as many of its next rows."""
        picks = list(picks)
        if self.stream is None:
            return zip(picked(self.X, picks), picked(self.y, picks), strict=True)
        return (self._coded(self._reader.take(len(rows))) for rows in picks)

    @cached_property
    def _reader(self) -> Stream:
        assert self.stream is not None
        return Stream(self.stream, repr(self.name))

    def _coded(self, batch: Batch) -> tuple[Batch, Tensor]:
        inputs, labels = split(batch)
        inputs, y = simplified(inputs), _codes(self, _labels(self.name, labels, row_count(batch)))
        inputs = inputs[:, None] if getattr(inputs, "ndim", 0) == 1 else inputs
        return inputs, y if self.classes else (y - self.scaling[0]) / self.scaling[1]

    @property
    def responses(self) -> Array:
        """One column for a number, or a 0/1 column per class."""
        y = self.y.numpy()
        return np.asarray(np.eye(len(self.classes))[y] if self.classes else y[:, None])

    def split(self, share: float, rng: np.random.Generator) -> tuple[Task, Task]:
        """The rest, and about `share` of each class. No class loses its last row."""
        strata = self.y.numpy() if self.classes else np.zeros(len(self))
        held = np.zeros(len(self), dtype=bool)
        for stratum in np.unique(strata):
            rows = rng.permutation(np.flatnonzero(strata == stratum))
            held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
        if not held.any():
            raise InputError(f"{self.name!r} has too few rows to hold any out. Set validation=0.")
        return self[~held], self[held]


def read_task(
    name: Any,
    data: Any,
    layout: Layout | None = None,
    *,
    kind: str | None = None,
    seed: int = 0,
    stream: bool = False,
) -> tuple[Task, Layout]:
    """A task from any form of data. The first task sets the layout.

    With `stream`, data whose rows can only be read in order is not held in memory.
    """
    batches = as_batches(data, 1024) if stream and is_streamed(data) else None
    X, y = labeled_inputs(data, repr(name), seed) if batches is None else _scan(batches, name, seed)
    if layout is None:
        columns = tuple(map(str, getattr(X, "columns", ())))
        X = as_inputs(X, f"X of {name!r}")
        layout = Layout(tuple(X.shape[1:]) or (() if isinstance(X, Rows) else (1,)), columns)
    rows = layout.rows(X, f"X of {name!r}")
    labels = _labels(name, y, len(rows if batches is None else y))
    if _kind(name, labels, kind) == "regression":
        numbers = as_tensor(labels, f"y of {name!r}").double()
        return Task(name, rows, numbers, (), batches), layout
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"Every row of {name!r} has the label {classes.tolist()[0]!r}. Give two classes."
        )
    return Task(name, rows, torch.from_numpy(codes), tuple(classes.tolist()), batches), layout


def _scan(batches: Iterable[Batch], name: Any, seed: int) -> tuple[Inputs, Array]:
    """The first inputs of a stream, and all of its labels."""
    first: list[Batch] = []
    labels = []
    with seeded(seed):
        for batch in batches:
            inputs, own = split(as_tensors(batch))
            checked_shape(inputs := simplified(inputs), f"X of {name!r}")
            if len(first) * row_count(inputs) < _KEPT_ROWS:
                first.append(inputs)
            labels.append(own)
    if not first:
        raise InputError(f"{name!r} gave no batches. Check that it has rows.")
    return held(join(first, repr(name))), joined_labels(labels, repr(name))


def read_more(task: Task, data: Any, layout: Layout, *, seed: int = 0) -> Task:
    """Further rows of a known task, such as those to validate or test on."""
    X, y = labeled_inputs(data, repr(task.name), seed)
    rows = layout.rows(X, f"X of {task.name!r}")
    return replace(task, X=rows, y=_codes(task, _labels(task.name, y, len(rows))), stream=None)


def _codes(task: Task, labels: Array) -> Tensor:
    """(rows,): each label's place among the task's classes, or for regression its float64 value."""
    if not task.classes:
        return as_tensor(labels, f"y of {task.name!r}").double()
    places = {label: place for place, label in enumerate(task.classes)}
    if unknown := sorted(set(labels.tolist()) - set(places)):
        raise InputError(
            f"{task.name!r} has the classes {listing(task.classes)}, but these rows also have "
            f"{listing(unknown)}. Spell the labels as in training, or leave those rows out."
        )
    return torch.tensor([places[label] for label in labels.tolist()])


def _labels(name: Any, y: Any, rows: int) -> Array:
    """(rows,): `y` as booleans, numbers or strings, with one label per row and none missing."""
    labels = as_array(y)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name!r} has {rows} rows, and labels of shape {labels.shape}. Give one label per "
            "row; several columns of labels are several tasks. For a label on each token, use "
            "fine_tune, or advise with model=."
        )
    labels = labels.reshape(rows)
    if (missing := pd.isna(labels)).any():
        raise InputError(f"{name!r} has no label in row {missing.argmax()}. Drop such rows.")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    return labels if labels.dtype.kind in "biuf" else labels.astype(str)


def _kind(name: Any, labels: Array, kind: str | None) -> str:
    """`kind` if given. Else regression for floats other than 0 and 1, and classes for the rest.

    Integers with too many distinct values to be plainly classes are refused.
    """
    if kind not in (None, "classification", "regression"):
        raise InputError(f"kind={kind!r} must be 'classification' or 'regression'.")
    is_float = labels.dtype.kind == "f"
    if kind == "classification" and is_float and (np.isinf(labels) | (labels % 1 != 0)).any():
        raise InputError(
            f"The labels of {name!r} have fractions, so they are no classes. Give whole numbers "
            "or names."
        )
    if kind is not None:
        return kind
    if is_float:
        return "classification" if set(np.unique(labels)) == {0, 1} else "regression"
    distinct = len(np.unique(labels))
    if labels.dtype.kind in "iu" and distinct > max(_MANY_CLASSES, len(labels) / 4):
        raise InputError(
            f"{name!r} has {distinct} different whole numbers as labels, in {len(labels)} rows. "
            "Say what they are with kind='regression' or kind='classification'."
        )
    return "classification"

"""A task for a network whose head is ours: the layout of its rows, and its coded labels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import choice
from taskscope.core.errors import InputError, listing
from taskscope.neural.training.batches import (
    as_batches,
    as_inputs,
    input_rows,
    is_array,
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
from taskscope.neural.training.losses import predict
from taskscope.neural.training.reading import (
    as_array,
    checked_shape,
    is_streamed,
    joined_labels,
    labeled_inputs,
    unlabeled_inputs,
)
from taskscope.neural.training.rows import Inputs, Rows, Stream, held, picked, plain_inputs

_KEPT_ROWS = 256  # of a stream, to size and scale the network by
_MANY_CLASSES = 20


def columns_of(X: Any) -> tuple[str, ...]:
    """The names of a frame's columns. Other inputs have none."""
    return tuple(map(str, getattr(X, "columns", ())))


def by_columns(X: Any, columns: Sequence[str] | None, name: str = "X") -> Any:
    """Of a frame, these columns in this order. Other inputs stay as they are."""
    if not (columns and hasattr(X, "columns")):
        return X
    given = dict(zip(columns_of(X), X.columns, strict=True))
    if missing := [column for column in columns if column not in given]:
        raise InputError(f"{name} lacks the columns {listing(missing)}. Add them.")
    return X[[given[column] for column in columns]]


@dataclass(frozen=True)
class Layout:
    """What a row looks like. `columns` are known if the rows came as a frame.

    The shape is empty for several fields, and for sequences of any length.
    """

    shape: tuple[int, ...]
    columns: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """What a result keeps among its own, to match later frames."""
        return {"columns": self.columns} if self.columns else {}

    def batches(self, X: Any) -> Iterator[Inputs]:
        """The rows of an array, a frame, or each batch of a Dataset or a DataLoader."""
        return map(self.rows, input_rows(X) if is_batched(X) else [X])

    def probabilities(self, model: nn.Module, X: Any) -> Array:
        """The softmax of the model's outputs."""
        if isinstance(X, tuple):
            raise InputError("Give X alone, without labels.")
        logits = torch.cat([predict(model, rows) for rows in self.batches(X)])
        return logits.double().softmax(dim=1).numpy()

    def rows(self, X: Any, name: str = "X") -> Inputs:
        rows = as_inputs(by_columns(X, self.columns, name), name)
        if isinstance(rows, Tensor):
            rows = (rows[:, None] if rows.ndim == 1 else rows).cpu()
        if self.shape and rows.ndim > 1 and rows.shape[1:] != self.shape:
            raise InputError(
                f"{name} has rows of shape {tuple(rows.shape[1:])}, and the first task's have "
                f"{self.shape}. Give all the same features, with a row per example."
            )
        return rows


@dataclass(frozen=True, eq=False)
class Task:
    """`y` holds places in `classes`, or numbers if there are no classes."""

    name: Any
    X: Inputs
    y: Tensor
    classes: tuple[Any, ...]
    layout: Layout = Layout(())
    # Batches that are read in order. X then has only the first rows, and the task is never split.
    stream: Iterable[Batch] | None = None
    scaling: tuple[float, float] = (0.0, 1.0)  # the shift and scale that `y` has had

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | Tensor | slice) -> Self:
        return replace(self, X=self.X[rows], y=self.y[rows])

    def standardized(self) -> Self:
        """With numeric labels at the mean 0 and the deviation 1, as a `Head` is trained on them."""
        if self.classes:
            return self
        spread, mean = map(float, torch.std_mean(self.y.double(), correction=0))
        return replace(self, y=(self.y - mean) / (spread or 1), scaling=(mean, spread or 1))

    def batches(self, picks: Iterable[Tensor]) -> Iterator[tuple[Batch, Tensor]]:
        """The inputs and labels of each of `picks`; from a stream, as many of its next rows."""
        picks = list(picks)
        if self.stream is None:
            return zip(picked(self.X, picks), picked(self.y, picks), strict=True)
        return (self._coded(self._reader.take(len(rows))) for rows in picks)

    @cached_property
    def _reader(self) -> Stream:
        assert self.stream is not None
        return Stream(self.stream.__iter__, repr(self.name))

    def _coded(self, batch: Batch) -> tuple[Batch, Tensor]:
        y = self._codes(_labels(self.name, split(batch)[1], row_count(batch)), self.name)
        return plain_inputs(batch), y if self.classes else (y - self.scaling[0]) / self.scaling[1]

    def more(self, data: Any, *, seed: int = 0, name: Any = None) -> Task:
        """Further labeled rows of this task, such as those to validate or test on."""
        name = self.name if name is None else name
        X, y = labeled_inputs(data, repr(name), seed)
        rows = self.layout.rows(X, f"X of {name!r}")
        labels = _labels(name, y, len(rows), math.prod(self.y.shape[1:]))
        return replace(self, X=rows, y=self._codes(labels, name), stream=None)

    def validating(self, data: Any) -> tuple[Inputs, Tensor] | None:
        """The inputs and labels of a caller's `validation`, if that is given."""
        return None if data is None else ((more := self.more(data, name="validation")).X, more.y)

    def unlabeled(self, data: Any, name: str) -> Inputs:
        """Further inputs. Of a Dataset's or a DataLoader's batches, only those are read."""
        if isinstance(data, tuple):
            raise InputError(f"Give {name} as X alone, without labels.")
        return self.layout.rows(unlabeled_inputs(data, name) if is_batched(data) else data, name)

    def _codes(self, labels: Array, name: Any) -> Tensor:
        """Each label's place among the classes, or for regression its value."""
        if not self.classes:
            return as_tensor(labels, f"y of {name!r}").to(self.y).reshape(-1, *self.y.shape[1:])
        places = {label: place for place, label in enumerate(self.classes)}
        if unknown := sorted(set(labels.tolist()) - set(places)):
            raise InputError(
                f"{name!r} has the labels {listing(unknown)}, but the classes are "
                f"{listing(self.classes)}. Spell them as in training, or leave those rows out."
            )
        return torch.tensor([places[label] for label in labels.tolist()])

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
    wide: bool = False,
) -> Task:
    """A task from any form of data. The first task sets the layout.

    With `stream`, data whose rows can only be read in order is not held in memory. With `wide`,
    floating-point labels are always numbers, and stay a (rows, columns) table of their own type.
    """
    if is_array(data) or data is None:
        raise InputError(f"Give {name!r} as a pair (X, y), not as a {type(data).__name__}.")
    if isinstance(data, list) and len(data) == 2 and all(map(_is_plain_list, data)):
        data = tuple(data)
    batches = as_batches(data, 1024) if stream and is_streamed(data) else None
    X, y = labeled_inputs(data, repr(name), seed) if batches is None else _scan(batches, name, seed)
    if layout is None:
        columns = columns_of(X)
        X = as_inputs(X, f"X of {name!r}")
        layout = Layout(tuple(X.shape[1:]) or (() if isinstance(X, Rows) else (1,)), columns)
    rows = layout.rows(X, f"X of {name!r}")
    labels = _labels(name, y, len(rows if batches is None else y), None if wide else 1)
    if wide and labels.dtype.kind == "f":
        return Task(name, rows, as_tensor(labels, f"y of {name!r}").view(len(rows), -1), (), layout)
    if _kind(name, labels, "classification" if wide else kind) == "regression":
        numbers = as_tensor(labels, f"y of {name!r}").double()
        return Task(name, rows, numbers, (), layout, batches)
    codes, classes = class_codes(labels, len(labels), name)
    return Task(name, rows, torch.from_numpy(codes), classes, layout, batches)


def read_classes(name: str, data: Any, layout: Layout | None = None) -> Task:
    """A task whose labels are classes, whether they are names or numbers."""
    return read_task(name, data, layout, kind="classification")


def class_codes(y: Any, rows: int, name: Any) -> tuple[Array, tuple[Any, ...]]:
    """A code for each of `rows` labels, and the classes that the codes stand for, in order."""
    labels = _labels(name, y, rows)
    if labels.dtype.kind == "f" and (np.isinf(labels) | (labels.round() != labels)).any():
        raise InputError(
            f"The labels of {name!r} have fractions, so they are no classes. Give whole numbers "
            "or names."
        )
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"Every row of {name!r} has the label {classes.tolist()[0]!r}. Give two classes."
        )
    return codes, tuple(classes.tolist())


def _is_plain_list(part: Any) -> bool:
    """Of rows or labels, and so no batch."""
    return isinstance(part, list) and not any(map(is_array, part))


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


def _labels(name: Any, y: Any, rows: int, columns: int | None = 1) -> Array:
    """`y` flat, as booleans, numbers or strings, with none missing. None is any `columns`."""
    labels = as_array(y)
    if labels.shape[:1] != (rows,) or labels.size != rows * (columns or labels[:1].size):
        raise InputError(
            f"{name!r} has {rows} rows, and labels of shape {labels.shape}. Give one label per "
            "row; several columns of labels are several tasks. For a label on each token, use "
            "fine_tune, or advise with model=."
        )
    labels = labels.ravel()
    if (missing := pd.isna(labels)).any():
        raise InputError(f"{name!r} has no label in row {missing.argmax()}. Drop such rows.")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    return labels if labels.dtype.kind in "biuf" else labels.astype(str)


def _kind(name: Any, labels: Array, kind: str | None) -> str:
    """`kind` if given. Else regression for floats other than 0 and 1, and classes for the rest.

    Integers with too many distinct values to be plainly classes are refused.
    """
    if kind is not None:
        return choice("kind", kind, ("classification", "regression"))
    if labels.dtype.kind == "f":
        return "classification" if set(np.unique(labels)) == {0, 1} else "regression"
    distinct = len(np.unique(labels))
    if labels.dtype.kind in "iu" and distinct > max(_MANY_CLASSES, len(labels) / 4):
        raise InputError(
            f"{name!r} has {distinct} different whole numbers as labels, in {len(labels)} rows. "
            "Say what they are with kind='regression' or kind='classification'."
        )
    return "classification"

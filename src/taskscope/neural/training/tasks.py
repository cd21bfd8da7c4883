"""The one reader of a task: any form of data in; rows that can be split, and coded labels, out.

`as_rows` numbers whole batches, for a user's own network. `read_task` also parts inputs from labels
and codes those, for a network whose head is ours. Only a stream, whose rows have no numbers, is
read into memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils import data as loading
from torch.utils.data import DataLoader

from taskscope.core.arrays import Array, tensor_array
from taskscope.core.checks import choice
from taskscope.core.errors import InputError, listing
from taskscope.neural.training.batches import (
    as_batches,
    as_inputs,
    input_rows,
    is_array,
    is_batched,
    is_dataset,
    is_stream,
)
from taskscope.neural.training.collation import (
    Batch,
    as_tensor,
    as_tensors,
    check_one_shape,
    collate,
    inputs_of,
    join,
    row_count,
    simplified,
    split,
    take,
)
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import predict
from taskscope.neural.training.rows import (
    Collated,
    Held,
    Inputs,
    Parts,
    Rows,
    Stream,
    held,
    loaded,
    picked,
    plain_inputs,
)

_KEPT_ROWS = 256  # of a stream, to size and scale the network by
_MANY_CLASSES = 20


def is_streamed(data: Any) -> bool:
    """Whether the rows can only be read in order."""
    if isinstance(data, DataLoader) or is_dataset(data):
        return is_stream(data.dataset if isinstance(data, DataLoader) else data)
    in_memory = isinstance(data, tuple | list | Mapping) or is_array(data)
    return isinstance(data, Iterable) and not in_memory


def as_rows(data: Any, name: str, seed: int | None = None, *, in_order: bool = True) -> Rows:
    """The rows of one pass, as whole batches. `seed` fixes a loader's shuffling.

    Without `in_order`, a loader that merely shuffles is not asked for its order, which is slow.
    """
    try:
        with nullcontext() if seed is None else seeded(seed):
            rows = _rows(data, in_order)
    except ValueError as error:  # ours, or a sampler's on an empty Dataset
        raise InputError(f"In {name}: {error}") from error
    if not len(rows):
        raise InputError(f"{name} gave no batches. Check that it has rows.")
    return rows


def _rows(data: Any, in_order: bool) -> Rows:
    """Arrays and streams are held in memory. A Dataset or a loader is only indexed."""
    if _is_arrays(data) or isinstance(data, Mapping):
        batches: Any = as_batches(tuple(data) if isinstance(data, list) else data, 1)
        parts = batches.tensors
        if isinstance(data, Mapping):
            return parts[0]  # type: ignore[no-any-return]
        return Rows(Held(tuple(map(loaded, parts))), torch.arange(batches.rows))
    if is_streamed(data) or not (is_dataset(data) or isinstance(data, DataLoader)):
        kept = [as_tensors(batch) for batch in as_batches(data, 1024)]
        return _in_parts(kept.__getitem__, list(map(row_count, kept)))
    loader = data if isinstance(data, DataLoader) else DataLoader(data, 32, collate_fn=collate)
    dataset: Any = loader.dataset
    collator = loader.collate_fn
    batched = loader.batch_sampler is not None
    if not batched or _holds_packs(loader):  # each item is a batch
        keys = list(loader.sampler)

        def part(place: int) -> Batch:
            item = dataset[keys[place]]
            return as_tensors(collator([item] if batched else item))

        return _in_parts(part, [row_count(part(place)) for place in range(len(keys))])
    plain = type(dataset) is loading.TensorDataset and collator in (
        collate,
        loading.default_collate,
    )
    source = Held(tuple(dataset.tensors)) if plain else Collated(dataset, collator, loader)
    sampler: Any = loader.sampler
    shuffles = type(sampler) is loading.RandomSampler and not sampler.replacement
    every_row = type(sampler) is loading.SequentialSampler or (shuffles and not in_order)
    if every_row and loader.batch_size and not loader.drop_last and len(sampler) == len(dataset):
        return Rows(source, torch.arange(len(dataset)), loader.batch_size)
    # Through a loader, so that the order is the one that a pass over `data` would have.
    numbers: Any = range(2**62)
    order = DataLoader(
        numbers, batch_sampler=loader.batch_sampler, collate_fn=list, generator=loader.generator
    )
    picks = [torch.tensor(places) for places in order] or [torch.arange(0)]
    return Rows(source, torch.cat(picks), max(map(len, picks)))


def _holds_packs(loader: DataLoader[Any]) -> bool:
    """Whether an example may be several sequences, as after TRL's packing."""
    dataset: Any = loader.dataset
    columns = getattr(dataset, "column_names", None)
    if columns is None and isinstance(dataset, list) and dataset:
        columns = dataset[0] if isinstance(dataset[0], Mapping) else ()
    return "seq_lengths" in (columns or ())


def _in_parts(part: Any, sizes: list[int]) -> Rows:
    return Rows(Parts(part, sizes), torch.arange(sum(sizes)), max(sizes, default=1))


def _is_arrays(data: Any) -> bool:
    return isinstance(data, tuple) or (isinstance(data, list) and any(map(is_array, data)))


def labeled_inputs(data: Any, name: str, seed: int | None = None) -> tuple[Any, Any]:
    """Inputs, and a label for each row. Arrays stay as they are, and the rest become `Rows`."""
    if _is_arrays(data) and len(data) == 2:
        X, y = data
        return (_inputs(as_inputs(X, f"X of {name}"), name)[0] if isinstance(X, Mapping) else X), y
    if _is_arrays(data) and not isinstance(split(as_tensors(data))[0], Mapping):
        raise InputError(f"Give {name} as a pair (X, y), not as {len(data)} arrays.")
    with nullcontext() if seed is None else seeded(seed):
        inputs, labels = _inputs(as_rows(data, name), name)
    return inputs, joined_labels(labels, name)


def joined_labels(labels: list[Any], name: str) -> Array:
    """The labels of all batches, one for each row."""
    if any(part is None for part in labels):
        raise InputError(
            f"Give {name} as (X, y), as batches that are such pairs, or as dicts with 'labels'."
        )
    arrays = [np.atleast_1d(as_array(part)) for part in labels]
    if len({part.shape[1:] for part in arrays}) > 1:
        raise InputError(
            f"{name} has a label for each token, and this method takes one for each row. For a "
            "language model, use fine_tune, or advise with model=."
        )
    return np.concatenate(arrays)


def unlabeled_inputs(data: Any, name: str) -> Inputs:
    """The inputs of every batch, whether or not it has labels."""
    rows = as_rows(data, name)
    first = rows[:2].load()
    if isinstance(first, tuple) and isinstance(inputs_of(first), Mapping):
        rows = Rows.of(join([inputs_of(batch) for batch in rows.batches()]))
    return _inputs(rows, name)[0]


def _inputs(rows: Any, name: str) -> tuple[Inputs, list[Any]]:
    """One pass, which checks the inputs and keeps only each batch's labels."""
    if isinstance(rows.source, Held):
        whole = rows.source.batch
        in_order = torch.equal(rows.places, torch.arange(row_count(whole)))
        inputs, labels = split(whole if in_order else take(whole, rows.places))
        if isinstance(inputs := simplified(inputs), Tensor):
            return as_tensor(inputs, f"X of {name}"), [labels]
    shapes, labels = set(), []
    for batch in rows.batches():
        inputs, own = split(batch)
        shapes.add(checked_shape(simplified(inputs), f"X of {name}"))
        labels.append(own)
    if () not in shapes and isinstance(rows.source, Parts):
        check_one_shape(shapes, name)
    shape = shapes.pop() if len(shapes) == 1 else ()
    return replace(rows, inputs_only=True, row_shape=shape), labels


def checked_shape(inputs: Any, name: str) -> tuple[int, ...]:
    """The shape of a row of finite inputs; empty if they are several fields."""
    if isinstance(inputs, Mapping):
        for key, part in inputs.items():
            if isinstance(part, Tensor):
                as_tensor(part, f"{key!r} in {name}")
        return ()
    return tuple(as_tensor(inputs, name).shape[1:]) or (1,)


def one_array(X: Any, name: str, seed: int | None = None) -> Any:
    """Inputs as one array in memory, for the methods that blend or decode them."""
    if not isinstance(X, Rows):
        return X
    if isinstance(first := X[:1].load(), Mapping):
        raise InputError(
            f"This method blends or reconstructs its inputs, so it needs one array of numbers, and "
            f"{name} has the fields {listing(first)}. Give embeddings."
        )
    with nullcontext() if seed is None else seeded(seed):
        return join(list(X.batches()), name).cpu()


def as_array(values: Any) -> Array:
    """`values` in NumPy. A tensor is detached, moved to the CPU and made at least single."""
    return tensor_array(values) if isinstance(values, Tensor) else np.asarray(values)


def labeled_tensors(data: Any, name: str) -> tuple[Inputs, Tensor]:
    """Inputs, and the labels as the numbers that a user's own network takes."""
    given = labeled_inputs(data, name)
    X, y = as_inputs(given[0], name), as_tensor(given[1], name).cpu()
    if len(X) != len(y):
        raise InputError(f"{name} has {len(X)} and {len(y)} rows. Give one label to each row.")
    return X, y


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

    def probabilities(self, model: nn.Module, X: Any) -> Array:
        """The softmax of the model's outputs."""
        if isinstance(X, tuple):
            raise InputError("Give X alone, without labels.")
        logits = torch.cat([predict(model, rows) for rows in self.batches(X)])
        return logits.double().softmax(dim=1).numpy()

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
        columns = tuple(map(str, getattr(X, "columns", ())))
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

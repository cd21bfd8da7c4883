"""Any form of data in; rows that can be split, and their inputs apart from their labels, out.

`as_rows` numbers whole batches, for a user's own network. Only a stream, whose rows have no
numbers, is read into memory.
"""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as loading
from torch.utils.data import DataLoader

from taskscope.core.arrays import Array, tensor_array
from taskscope.core.errors import InputError, listing
from taskscope.neural.training import collation
from taskscope.neural.training.batches import as_batches, as_inputs, is_array, is_dataset, is_stream
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import seeded
from taskscope.neural.training.rows import Collated, Held, Inputs, Parts, Rows, loaded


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
        kept = [collation.as_tensors(batch) for batch in as_batches(data, 1024)]
        return _in_parts(kept.__getitem__, list(map(collation.row_count, kept)))
    loader = (
        data if isinstance(data, DataLoader) else DataLoader(data, 32, collate_fn=collation.collate)
    )
    dataset: Any = loader.dataset
    collator = loader.collate_fn
    batched = loader.batch_sampler is not None
    if not batched or _holds_packs(loader):  # each item is a batch
        keys = list(loader.sampler)

        def part(place: int) -> Batch:
            item = dataset[keys[place]]
            return collation.as_tensors(collator([item] if batched else item))

        return _in_parts(part, [collation.row_count(part(place)) for place in range(len(keys))])
    stacks = collator in (collation.collate, loading.default_collate)
    plain = stacks and type(dataset) is loading.TensorDataset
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
    if _is_arrays(data) and not isinstance(collation.split(collation.as_tensors(data))[0], Mapping):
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
    if isinstance(first, tuple) and isinstance(collation.inputs_of(first), Mapping):
        rows = Rows.of(collation.join([collation.inputs_of(batch) for batch in rows.batches()]))
    return _inputs(rows, name)[0]


def _inputs(rows: Any, name: str) -> tuple[Inputs, list[Any]]:
    """One pass, which checks the inputs and keeps only each batch's labels."""
    if isinstance(rows.source, Held):
        whole = rows.source.batch
        in_order = torch.equal(rows.places, torch.arange(collation.row_count(whole)))
        inputs, labels = collation.split(whole if in_order else collation.take(whole, rows.places))
        if isinstance(inputs := collation.simplified(inputs), Tensor):
            return collation.as_tensor(inputs, f"X of {name}"), [labels]
    shapes, labels = set(), []
    for batch in rows.batches():
        inputs, own = collation.split(batch)
        shapes.add(checked_shape(collation.simplified(inputs), f"X of {name}"))
        labels.append(own)
    if () not in shapes and isinstance(rows.source, Parts):
        collation.check_one_shape(shapes, name)
    shape = shapes.pop() if len(shapes) == 1 else ()
    return replace(rows, inputs_only=True, row_shape=shape), labels


def checked_shape(inputs: Any, name: str) -> tuple[int, ...]:
    """The shape of a row of finite inputs; empty if they are several fields."""
    if isinstance(inputs, Mapping):
        for key, part in inputs.items():
            if isinstance(part, Tensor):
                collation.as_tensor(part, f"{key!r} in {name}")
        return ()
    return tuple(collation.as_tensor(inputs, name).shape[1:]) or (1,)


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
        return collation.join(list(X.batches()), name).cpu()


def as_array(values: Any) -> Array:
    """`values` in NumPy. A tensor is detached, moved to the CPU and made at least single."""
    return tensor_array(values) if isinstance(values, Tensor) else np.asarray(values)


def labeled_tensors(data: Any, name: str) -> tuple[Inputs, Tensor]:
    """Inputs, and the labels as the numbers that a user's own network takes."""
    given = labeled_inputs(data, name)
    X, y = as_inputs(given[0], name), collation.as_tensor(given[1], name).cpu()
    if len(X) != len(y):
        raise InputError(f"{name} has {len(X)} and {len(y)} rows. Give one label to each row.")
    return X, y

"""Any form of data in, batches of tensors out."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from taskscope.core.errors import InputError, listing
from taskscope.neural.training.calling import reads_labels, with_labels
from taskscope.neural.training.collation import (
    POSITIONS,
    Batch,
    as_tensor,
    as_tensors,
    collate,
    examples_of,
    inputs_of,
    is_text,
    join,
    label_name,
    row_count,
    simplified,
    split,
)
from taskscope.neural.training.context import float_type, resolve_device, seeded
from taskscope.neural.training.rows import (
    DEFAULT_BATCH_ROWS,
    Collated,
    Inputs,
    Rows,
    in_chunks,
    picked,
    row_digests,
)

# A tuple of arrays with a row per example, a mapping of them, a Dataset of torch or Hugging Face,
# or anything that yields batches on every pass, such as a DataLoader or a list.
Data = tuple[Any, ...] | Mapping[str, Any] | Dataset[Any] | Iterable[Batch]

_JOINED_NUMBERS = 2**16


def is_hub_dataset(data: Any) -> bool:
    """Whether this comes from Hugging Face's `datasets`, which need not be installed."""
    return any(kind.__module__.startswith("datasets.") for kind in type(data).__mro__)


def is_array(data: Any) -> bool:
    """Whether `data` has a shape, as arrays, tensors and tables do, and is no hub dataset."""
    return hasattr(data, "shape") and not is_hub_dataset(data)


def is_stream(dataset: Any) -> bool:
    """Whether a Dataset can only be read in order."""
    return isinstance(dataset, torch.utils.data.IterableDataset)


def is_dataset(data: Any) -> bool:
    """Whether this holds single examples, as opposed to batches."""
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        if getattr(data[0].get(POSITIONS), "ndim", 0) == 2:
            return False
        parts = [part for part in data[0].values() if not is_text(part)]
        shapes = [tuple(getattr(part, "shape", ())) for part in parts]
        return len({shape[:1] for shape in shapes}) > 1 or max(map(len, shapes), default=0) < 2
    return (isinstance(data, Dataset) or is_hub_dataset(data)) and not isinstance(data, Mapping)


def as_inputs(values: Any, name: str) -> Inputs:
    """An array as a tensor; and a mapping of arrays, such as a tokenizer's output, as `Rows`."""
    if isinstance(values, Rows):
        return values
    if not isinstance(values, Mapping):
        return as_tensor(values, name)
    if not values or any(is_hub_dataset(part) for part in values.values()):
        raise InputError(f"{name} holds the splits {listing(values)}. Give one of them.")
    if len(lengths := {len(part) for part in values.values()}) > 1:
        raise InputError(
            f"The fields of {name} have {' and '.join(map(str, sorted(lengths)))} rows. Give each "
            "one row per example."
        )
    if any(isinstance(part, list) for part in values.values()):  # not padded yet
        examples = examples_of(values)
        return Rows(Collated(examples, collate), torch.arange(len(examples)))
    return Rows.of({key: as_tensor(part, f"{key!r} of {name}") for key, part in values.items()})


class ArrayBatches:
    """Rows of equally long arrays, in batches. Shuffling draws on torch's global generator."""

    def __init__(self, arrays: tuple[Any, ...] | Rows, batch_size: int, *, shuffle: bool) -> None:
        self._whole = isinstance(arrays, Rows)
        given = (arrays,) if isinstance(arrays, Rows) else arrays
        names = ["X", "y", *(f"Array {place + 1}" for place in range(2, len(given)))]
        self.tensors = tuple(map(as_inputs, given, names))
        lengths = [len(tensor) for tensor in self.tensors]
        if len(set(lengths)) != 1:
            raise InputError(
                f"The arrays have {' and '.join(map(str, lengths)) or 'no'} rows. "
                "Give (X, y) with one row per example in each."
            )
        self.rows = lengths[0]
        if not shuffle:  # a pass that only measures takes no more rows at once than the user did
            lazy = [part.batch_size for part in self.tensors if isinstance(part, Rows)]
            batch_size = min([batch_size, *lazy])
        self._count = math.ceil(self.rows / batch_size)
        self._shuffle = shuffle

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        # Batches of nearly equal size: a last one of a single row would break batch norm.
        shuffle = self._shuffle and self._count > 1
        picks = (torch.randperm if shuffle else torch.arange)(self.rows).tensor_split(self._count)
        parts = [
            picked(one, picks) if shuffle or isinstance(one, Rows) else one.tensor_split(len(self))
            for one in self.tensors
        ]
        yield from parts[0] if self._whole else zip(*parts, strict=True)

    def fingerprint(self) -> str:
        return fingerprint(self.tensors, prefix="")


@dataclass(frozen=True)
class Drawn:
    """`count` batches in each pass, which `draw` makes afresh."""

    draw: Callable[[], Iterator[Batch]]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.draw()


def as_batches(data: Data | Rows, batch_size: int, *, shuffle: bool = False) -> Iterable[Batch]:
    """Something to pass over many times. Ready-made batches keep their own size and order."""
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    if isinstance(data, list) and data and all(map(is_array, data)):
        data = tuple(data)
    if isinstance(data, Mapping):
        data = as_inputs(data, "The data")
    if isinstance(data, tuple | Rows):
        return ArrayBatches(data, batch_size, shuffle=shuffle)
    if is_dataset(data):
        dataset: Any = data
        size = batch_size if shuffle or isinstance(data, torch.utils.data.TensorDataset) else None
        size = size or min(batch_size, DEFAULT_BATCH_ROWS)
        return DataLoader(dataset, size, shuffle and not is_stream(data), collate_fn=collate)
    if isinstance(data, Iterator):
        raise InputError("A generator can be read only once. Give a DataLoader, a list or (X, y).")
    if is_array(data) or isinstance(data, str) or not isinstance(data, Iterable):
        raise InputError(f"Give the data as (X, y) or a DataLoader, not as {type(data).__name__}.")
    return data


def is_batched(data: Any) -> bool:
    """Whether inputs come as a Dataset, a mapping or batches, and not as an array or its rows."""
    if isinstance(data, list | tuple):
        return any(isinstance(part, Tensor | Mapping | tuple) for part in data)
    return isinstance(data, Rows) or (
        not (is_array(data) or isinstance(data, str)) and isinstance(data, Iterable | Dataset)
    )


def input_batches(data: Any, batch_size: int, model: Any = None) -> Iterator[Any]:
    """The inputs of an array or of each batch in order, with labels only if `model` reads them."""
    batches = as_batches(data if is_batched(data) else (as_tensor(data, "X"),), batch_size)
    empty = True
    for batch in batches:
        empty = False
        batch = as_tensors(batch) if isinstance(batch, Mapping) else batch
        yield with_labels(model, *split(batch)) if reads_labels(model) else inputs_of(batch)
    if empty:
        raise InputError("X gave no batches. Check that it has rows.")


def input_rows(data: Any) -> Iterator[Inputs]:
    """The same as rows that can be indexed. Small plain batches are joined, which is faster."""
    batches = (as_inputs(simplified(batch), "X") for batch in input_batches(data, 1024))
    return in_larger(batches, 1024)


def in_larger(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Runs of plain batches of one shape, joined into ones of up to `rows` rows."""

    def shapes(batch: Batch) -> object:
        parts = batch if isinstance(batch, tuple) else [batch]
        # Tokens are not joined, since their outputs may be as wide as a vocabulary.
        plain = all(map(torch.is_tensor, parts)) and parts[0].is_floating_point()
        return [part.shape[1:] for part in parts] if plain else object()

    for _, alike in itertools.groupby(batches, shapes):
        for first in alike:
            numbers = math.prod(getattr(first, "shape", ()))
            most = min(rows // row_count(first), _JOINED_NUMBERS // numbers)
            yield join([first, *itertools.islice(alike, max(most - 1, 0))])  # noqa: B031


def fingerprint(parts: Iterable[Inputs], *settings: object, prefix: str | None = None) -> str:
    """A digest that changes with any of the rows or settings."""
    digest = hashlib.sha256((repr(settings) if prefix is None else prefix).encode())
    for part in parts:
        with seeded(0):
            if isinstance(part, Rows) and _is_augmented(part):
                digest.update(repr(len(part)).encode())
                continue
            for chunk in in_chunks(part, max(len(part), 1)) if part.ndim else [part]:
                if isinstance(chunk, Tensor):
                    flat = chunk.detach().cpu().contiguous().view(-1)
                    digest.update(flat.view(torch.uint8).numpy().data)
                else:
                    digest.update(b"".join(row_digests(chunk)))
    return digest.hexdigest()


def input_digests(rows: Inputs) -> list[bytes]:
    """A digest of each row's inputs, by which its copies are known."""
    with seeded(0):
        return [key for chunk in in_chunks(rows, 4096) for key in row_digests(split(chunk)[0])]


def fingerprints(*parts: Inputs | None) -> list[str]:
    """One for each part that is given."""
    return [fingerprint([part], prefix="") for part in parts if part is not None]


def _is_augmented(rows: Rows) -> bool:
    first = rows[: rows.batch_size]
    return len(first) > 0 and row_digests(first.load()) != row_digests(first.load())


def fingerprint_of(batches: Iterable[Batch]) -> str | None:
    """A digest of the data, if the batches offer one."""
    return batches.fingerprint() if hasattr(batches, "fingerprint") else None


def generators_of(batches: Iterable[Batch]) -> list[torch.Generator]:
    """The generators of a DataLoader's own, whose state decides the order of its next pass."""
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", None)
    owners = (batches, getattr(batches, "sampler", None), sampler)
    found = (getattr(owner, "generator", None) for owner in owners)
    return [one for one in found if isinstance(one, torch.Generator)]


def for_model(batch: Batch, model: nn.Module) -> Batch:
    """The batch on the model's device, and in its precision."""
    return to_device(batch, resolve_device(None, model), float_type(model))


def to_device(batch: Batch, device: torch.device, dtype: torch.dtype) -> Batch:
    """Load and move every tensor of a batch, casting those of floating point to `dtype`.

    Labels keep at least single precision: in bfloat16, 999 and 1001 are the same number. In a
    tuple they are the last of several tensors, and any vector after the first.
    """
    if isinstance(batch, Rows):
        batch = batch.load()
    if isinstance(batch, np.ndarray):
        batch = as_tensor(batch, "A batch")
    if isinstance(batch, Tensor):
        return batch.to(device, dtype if batch.is_floating_point() else None)

    def moved(part: Batch, *, is_label: bool) -> Batch:
        exact = is_label and isinstance(part, Tensor | np.ndarray)
        return to_device(part, device, torch.promote_types(dtype, torch.float) if exact else dtype)

    if isinstance(batch, Mapping):
        return {key: moved(part, is_label=key == label_name(batch)) for key, part in batch.items()}
    if isinstance(batch, list | tuple):
        return tuple(
            moved(part, is_label=k > 0 and (k == len(batch) - 1 or getattr(part, "ndim", 0) == 1))
            for k, part in enumerate(batch)
        )
    return batch

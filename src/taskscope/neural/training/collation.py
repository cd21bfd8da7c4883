"""One batch: its rows, its inputs and labels, and how several are padded into one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from taskscope.core.errors import InputError, explained, listing

# (inputs, labels), or a mapping with the labels inside. The inputs are a tensor or a mapping. A
# custom loss may take any nesting of tuples, lists and mappings.
Batch = Any

IGNORED = -100  # the label of a token that is not scored, as in torch and Hugging Face
IDS, MASK, LABELS, POSITIONS = "input_ids", "attention_mask", "labels", "position_ids"
_LABEL_NAMES = (LABELS, "label", "label_ids")


def as_tensor(values: Any, name: str = "The data") -> Tensor:
    """Finite numbers as a tensor, which shares their memory where it can."""
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Make it dense with .toarray(), or embed it.")
    if isinstance(values, Mapping):
        raise InputError(
            f"{name} must be one array of numbers, not the fields {listing(values)}. Stack or "
            "embed them."
        )
    if not isinstance(values, Tensor):
        remedy = "Encode text and class names as numbers first."
        with explained(f"{name} must be an array of numbers", remedy, TypeError, ValueError):
            if hasattr(values, "isna") and values.isna().any(axis=None):
                values = values.to_numpy(na_value=np.nan)  # pandas' own missing value is no number
            array = np.asarray(values)
            kind = float if array.dtype == object else None
            values = torch.from_numpy(np.require(array, kind, ["C", "W"]))
    tensor: Tensor = values.detach()
    if tensor.ndim == 0 or len(tensor) == 0:
        raise InputError(f"{name} has no rows. Give an array with one row per example.")
    # The extremes reveal any NaN or infinity without a mask as large as the data.
    if tensor.is_floating_point() and not torch.stack(tensor.aminmax()).isfinite().all():
        row = int((~tensor.isfinite()).nonzero()[0, 0])
        raise InputError(
            f"{name} has a missing or infinite value in row {row}. Fill it in or drop the row."
        )
    return tensor


def is_text(part: Any) -> bool:
    """Whether this part of a batch is a string for each row."""
    return isinstance(part, list | tuple) and bool(part) and isinstance(part[0], str)


def first_tensor(batch: Batch) -> Tensor:
    """The tensor whose length is the number of rows in the batch."""
    if isinstance(batch, Tensor):
        return batch
    if isinstance(batch, Mapping):
        batch = [part for part in batch.values() if not (is_text(part) or part is None)]
    if isinstance(batch, str) or not isinstance(batch, Iterable) or not batch:
        raise InputError("A batch must begin with a tensor that has a row per example.")
    return first_tensor(next(iter(batch)))


def row_count(batch: Batch) -> int:
    """The length of an array, or of the first tensor in a nested batch."""
    return len(batch if hasattr(batch, "shape") else first_tensor(batch))


def take(batch: Batch, rows: slice | Tensor) -> Batch:
    """The given rows of every part of a batch."""
    if isinstance(batch, Mapping):
        return {key: take(part, rows) for key, part in batch.items()}
    if is_text(batch):
        return [batch[row] for row in torch.arange(len(batch))[rows].tolist()]
    if isinstance(batch, list | tuple):
        return tuple(take(part, rows) for part in batch)
    return batch[rows] if getattr(batch, "ndim", 0) else batch


def examples_of(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A dict for each row of equally long fields."""
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def as_tensors(batch: Batch) -> Batch:
    """A batch in plain dicts and tuples, with tensors for arrays and a row for each sequence."""
    if isinstance(batch, Mapping):
        return _unpacked({key: as_tensors(part) for key, part in batch.items()})
    if isinstance(batch, np.ndarray):
        return batch.tolist() if batch.dtype.kind in "US" else as_tensor(batch, "A batch")
    if isinstance(batch, list | tuple) and not is_text(batch):
        return tuple(map(as_tensors, batch))
    return batch


def _unpacked(batch: dict[str, Any]) -> Batch:
    """Sequences that were packed into one row, known by their positions, as padded rows."""
    places = batch.get(POSITIONS)
    if MASK in batch or not isinstance(places, Tensor) or places.shape[:-1] != (1,):
        return batch
    starts = ((places[0].diff() <= 0).nonzero()[:, 0] + 1).tolist()
    fields = {**batch, MASK: torch.ones_like(places)}
    pieces = {
        key: part.tensor_split(starts, dim=1)
        for key, part in fields.items()
        if key not in (POSITIONS, "seq_idx") and getattr(part, "shape", ())[:2] == places.shape
    }
    return join(examples_of(pieces))


def label_name(batch: Mapping[str, Any]) -> str | None:
    """The first of the usual keys for labels that `batch` has, or None."""
    return next((name for name in _LABEL_NAMES if name in batch), None)


def split(batch: Batch) -> tuple[Any, Any]:
    """A batch's inputs, and its labels or None. (ids, mask, labels) keeps its mask."""
    if isinstance(batch, Mapping):
        name = label_name(batch)
        inputs = {key: part for key, part in batch.items() if key != name}
        return inputs, None if name is None else batch[name]
    if not isinstance(batch, tuple | list):
        return batch, None
    if len(batch) > 2 and _is_mask_of(*batch[:2]):
        if len(batch) > 3:
            raise InputError(
                f"A batch holds tokens, their mask and {len(batch) - 2} more tensors. Name them in "
                "a dict, as the model's forward does."
            )
        return {IDS: batch[0], MASK: batch[1]}, batch[2]
    return batch[0], batch[1] if len(batch) == 2 else None


def inputs_of(batch: Batch) -> Any:
    """What the model is given to predict from. Here, a pair may also be tokens and their mask."""
    if isinstance(batch, tuple | list) and len(batch) == 2 and _is_mask_of(*batch):
        return {IDS: batch[0], MASK: batch[1]}
    return split(batch)[0]


def simplified(inputs: Any) -> Any:
    """Inputs without their text fields; and if one field is left, its tensor."""
    if not isinstance(inputs, Mapping):
        return inputs
    fields = {key: part for key, part in inputs.items() if not is_text(part)}
    if not fields:
        raise InputError(f"The fields {listing(inputs)} hold only text. Tokenize or embed it.")
    # Embeddings are the one input that a model does not take in first place.
    return first_tensor(fields) if len(fields) == 1 and "inputs_embeds" not in fields else fields


def _is_mask_of(ids: Any, mask: Any) -> bool:
    """Whether each row of `mask` is one run of ones, beside a row of whole numbers."""
    if not (isinstance(ids, Tensor) and isinstance(mask, Tensor)) or ids.is_floating_point():
        return False
    if ids.ndim != 2 or ids.shape != mask.shape or ids.shape[1] < 2:
        return False
    edges = torch.nn.functional.pad(mask.long(), (1, 1)).diff().abs().sum(dim=1)
    return bool(((mask == 0) | (mask == 1)).all() and (edges == 2).all())


def collate(examples: Sequence[Any]) -> Batch:
    """Examples as a batch. Those of a tokenizer are padded to the longest, and get a mask."""
    if not isinstance(examples[0], Mapping):
        return default_collate(list(examples))
    return join([{key: _one_row(key, part) for key, part in one.items()} for one in examples])


def _one_row(key: str, value: Any) -> Any:
    """One row's field as a batch of one: a tensor of shape (1, ...), or a list for text."""
    if isinstance(value, Mapping):
        return {name: _one_row(name, part) for name, part in value.items()}
    failure = f"The column {key!r} holds a {type(value).__name__} that is not made of numbers"
    with explained(failure, "Convert or remove it, or give a DataLoader with your collator."):
        return [value] if isinstance(value, str) else torch.as_tensor(value)[None]


def join(batches: Sequence[Batch], name: str = "the data") -> Batch:
    """One batch of all the rows. Token sequences are padded on the side that they already are."""
    first = batches[0]
    if len(batches) == 1 or first is None:
        return first
    if isinstance(first, Mapping):
        return _join_fields(batches, name)
    if is_text(first):
        return [text for batch in batches for text in batch]
    if isinstance(first, list | tuple):
        inputs, labels = split(first)
        if len(first) == 3 and isinstance(inputs, Mapping) and labels is not None:
            keys = (IDS, MASK, LABELS)
            return tuple(join([dict(zip(keys, b, strict=True)) for b in batches], name).values())
        return tuple(join(parts, name) for parts in zip(*batches, strict=True))
    check_one_shape({part.shape[1:] for part in batches}, name)
    return torch.cat(list(batches))


def check_one_shape(shapes: Collection[Any], name: str) -> None:
    """Refuse batches whose rows have several `shapes`."""
    if len(shapes) > 1:
        raise InputError(
            f"The batches of {name} differ in shape. Pad all rows to one length, or give dicts "
            "with an attention_mask."
        )


def _join_fields(batches: Sequence[Mapping[str, Any]], name: str) -> dict[str, Any]:
    """Concatenate batches field by field, padding sequences to the longest.

    Token ids of unequal length get an attention mask if they have none. Labels are padded with
    IGNORED and the rest with 0, on the left if a mask shows padding there.
    """
    if len({frozenset(batch) for batch in batches}) > 1:
        raise InputError(f"The rows of {name} differ in their fields. Give all the same ones.")
    if IDS in batches[0] and MASK not in batches[0] and _is_ragged(b[IDS] for b in batches):
        batches = [{**batch, MASK: torch.ones_like(batch[IDS])} for batch in batches]
    masked = MASK in batches[0]
    left = masked and any(not b[MASK][:, 0].all() and b[MASK][:, -1].all() for b in batches)
    joined = {}
    for key in batches[0]:
        parts = [batch[key] for batch in batches]
        if (masked or key in _LABEL_NAMES) and _is_ragged(parts):
            # An encoder-decoder's labels have a length of their own, and are padded on the right.
            along = left and all(b[key].shape[1] == b[MASK].shape[1] for b in batches)
            parts = _padded(parts, IGNORED if key in _LABEL_NAMES else 0, left=along)
        joined[key] = join(parts, name)
    return joined


def _is_ragged(parts: Iterable[Any]) -> bool:
    return len({part.shape[1:2] for part in parts if isinstance(part, Tensor)}) > 1


def _padded(parts: Sequence[Tensor], value: int, *, left: bool) -> list[Tensor]:
    """Each (rows, length, ...) part, filled with `value` to the greatest length."""
    longest, padded = max(part.shape[1] for part in parts), []
    for part in parts:
        filler = part.new_full((len(part), longest - part.shape[1], *part.shape[2:]), value)
        padded.append(torch.cat([filler, part] if left else [part, filler], dim=1))
    return padded

"""Rows with classes, or without labels, from any form of data: checked, coded and scored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.neural.training.batches import (
    as_inputs,
    input_rows,
    is_array,
    is_batched,
)
from taskscope.neural.training.batches import fingerprint as digest
from taskscope.neural.training.collation import as_tensor
from taskscope.neural.training.gathering import (
    as_array,
    labeled_inputs,
    one_array,
    unlabeled_inputs,
)
from taskscope.neural.training.losses import predict
from taskscope.neural.training.rows import Inputs


class Examples(NamedTuple):
    """A labeled task. `codes` number its `classes`, which are its labels in sorted order."""

    inputs: Any  # a tensor, or `Rows` where they were asked for
    codes: Array
    classes: Array


def as_examples(data: Any, name: str, *, lazy: bool = False) -> Examples:
    """The inputs are one tensor in memory; with `lazy`, whatever a network takes, on demand."""
    if is_array(data) or data is None:
        raise InputError(f"Give {name} as a pair (X, y), not as a {type(data).__name__}.")
    if isinstance(data, list) and len(data) == 2 and all(_is_numbers(part) for part in data):
        data = tuple(data)
    X, y = labeled_inputs(data, name)
    inputs = as_inputs(X if lazy else one_array(X, name), f"X of {name}")
    return Examples(inputs, *class_codes(y, len(inputs), name))


def _is_numbers(part: Any) -> bool:
    """Whether this is a plain list of rows or labels, and so no batch."""
    return isinstance(part, list) and not any(map(is_array, part))


def class_codes(labels: Any, rows: int, name: str) -> tuple[Array, Array]:
    """A code for each of `rows` labels, and the classes that the codes stand for."""
    array = as_array(labels)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} has {rows} rows but labels of shape {array.shape}. Give one each."
        )
    try:
        classes, codes = np.unique(array.ravel(), return_inverse=True)
    except TypeError as error:
        raise InputError(f"Labels of {name} are missing or of mixed types. Drop those.") from error
    if classes.dtype.kind == "f" and not (classes == classes.round()).all():
        raise InputError(f"The labels of {name} must be classes, but hold fractions or NaN.")
    if len(classes) < 2:
        raise InputError(f"{name} has only one class. Give examples of at least two.")
    return codes, classes


def labeled_rows(data: Any, name: str, *, like: Inputs | None = None) -> Examples:
    """(X, y), a Dataset or a DataLoader. Labels may be names or numbers."""
    examples = as_examples(data, name, lazy=True)
    return examples._replace(inputs=_shaped(examples.inputs, name, like))


def unlabeled_rows(data: Any, name: str, *, like: Inputs | None = None) -> Inputs:
    """An array, a Dataset or a DataLoader, of whose batches only the inputs are read."""
    if isinstance(data, tuple):
        raise InputError(f"Give {name} as X alone, without labels.")
    rows = unlabeled_inputs(data, name) if is_batched(data) else as_tensor(data, name)
    return _shaped(rows, name, like)


def coded_rows(data: Any, name: str, classes: Array, *, like: Inputs) -> tuple[Inputs, Tensor]:
    """Further rows of a known task: their inputs, and each label's place among `classes`."""
    rows = labeled_rows(data, name, like=like)
    return rows.inputs, codes_among(rows, classes, name)


def check_default_network(inputs: Inputs, keyword: str) -> None:
    """Refuse rows that only a network of the user's can take. `keyword` is where it would go."""
    if inputs.ndim == 1:
        raise InputError(
            "The default network takes rows of one shape, and these are tokens or several fields. "
            f"Give a {keyword} for them, such as one from Hugging Face."
        )


def hits(model: nn.Module, rows: tuple[Inputs, Tensor]) -> Tensor:
    """(rows,): 1 where the largest output is that of the row's class, and else 0."""
    return (predict(model, rows[0]).argmax(dim=1) == rows[1]).double()


def share_correct(model: nn.Module, rows: tuple[Inputs, Tensor]) -> float:
    """The accuracy: the share of rows whose largest output is that of their class."""
    return float(hits(model, rows).mean())


def probabilities(model: nn.Module, data: Any, like: Inputs) -> Array:
    """The softmax of the model's outputs, a batch at a time."""
    if isinstance(data, tuple):
        raise InputError("Give X alone, without labels.")
    logits = torch.cat([predict(model, _shaped(rows, "X", like)) for rows in input_rows(data)])
    return logits.double().softmax(dim=1).numpy()


def without_rows(inputs: Inputs) -> Tensor:
    """What a result keeps to check the shape of new rows by."""
    return torch.empty(0, *inputs.shape[1:])


def codes_among(examples: Examples, classes: Array, name: str) -> Tensor:
    """Each example's place among `classes`, which must hold all of its labels."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    if strange := [label for label in examples.classes.tolist() if label not in places]:
        raise InputError(
            f"{name} has the labels {listing(strange)}, but the classes are {listing(classes)}. "
            "Recode or drop those rows."
        )
    return torch.tensor([places[label] for label in examples.classes.tolist()])[examples.codes]


def fingerprints(*tensors: Inputs | None) -> list[str]:
    """What tells a checkpoint that the data are still the same."""
    given = [tensor for tensor in tensors if tensor is not None]
    return [digest([tensor], prefix="") for tensor in given]


def _shaped(inputs: Inputs, name: str, like: Inputs | None) -> Inputs:
    if isinstance(inputs, Tensor) and inputs.ndim < 2:
        raise InputError(f"{name} has one number per row. Give (rows, features), or images.")
    if like is not None and min(like.ndim, inputs.ndim) > 1 and inputs.shape[1:] != like.shape[1:]:
        raise InputError(
            f"The rows of {name} have shape {tuple(inputs.shape[1:])}, and the labeled ones "
            f"{tuple(like.shape[1:])}. Give the same features in both."
        )
    return inputs.cpu() if isinstance(inputs, Tensor) else inputs

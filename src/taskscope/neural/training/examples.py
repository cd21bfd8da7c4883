"""Labeled and unlabeled rows, from any form of data, checked."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.neural.training import as_tensor
from taskscope.neural.training.batches import fingerprint as digest
from taskscope.neural.training.batches import (
    input_rows,
    is_batched,
)
from taskscope.neural.training.gathering import unlabeled_inputs
from taskscope.neural.training.losses import predict
from taskscope.neural.training.rows import Inputs
from taskscope.neural.transfer.features import Examples, as_examples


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


def fingerprint(*tensors: Inputs | None) -> list[str]:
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

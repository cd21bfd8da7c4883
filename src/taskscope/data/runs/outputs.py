"""Predictions from a caller's PyTorch objects, without ever loading PyTorch ourselves."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from taskscope.core.arrays import Array, tensor_array
from taskscope.core.errors import InputError

_MOST_TOKENS = 1000
_TOKEN_FIELDS = "input_ids", "attention_mask", "labels", "completion_mask"


def is_network(model: Any) -> bool:
    """Whether this is a PyTorch module, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def as_array(values: Any) -> Any:
    """A tensor or the like as an array. A ragged list stays as it is, for a clearer error."""
    if hasattr(values, "detach"):
        return tensor_array(values)
    try:
        return np.asarray(values)
    except ValueError:
        return values


def network_outputs(model: Any, inputs: Any, batch_size: int) -> Array:
    """(samples, classes) outputs in evaluation mode. A single logit z is read as (0, z)."""
    torch = sys.modules["torch"]
    if not hasattr(inputs, "shape"):
        raise InputError(
            f"A network's inputs must be one array or tensor, not a {type(inputs).__name__}, so "
            "that their order is fixed. Or compute its logits yourself and record those."
        )
    weight = next((w for w in model.parameters() if w.is_floating_point()), torch.empty(0))
    tensor = inputs if torch.is_tensor(inputs) else torch.tensor(np.ascontiguousarray(inputs))
    dtype = weight.dtype if tensor.is_floating_point() else None
    with _evaluating(model):
        batches = [model(batch.to(weight.device, dtype)) for batch in tensor.split(batch_size)]
    outputs = [getattr(batch, "logits", batch) for batch in batches]
    if not torch.is_tensor(outputs[0]):
        raise InputError(
            f"The network returned a {type(outputs[0]).__name__}, not one tensor. "
            "Compute its logits yourself and record those."
        )
    table: Array = as_array(torch.cat([torch.atleast_1d(output) for output in outputs]))
    if table.size > len(table):
        return table
    column = table.reshape(-1, 1)
    # Values cannot tell a sigmoid's output from a small logit, but the last layer can.
    if isinstance(list(model.modules())[-1], torch.nn.Sigmoid):
        return np.hstack([1 - column, column])
    return np.hstack([np.zeros_like(column), column])


def is_causal(model: Any) -> bool:
    """Whether this is a causal language model from Hugging Face."""
    return bool(getattr(model, "can_generate", bool)() and not model.config.is_encoder_decoder)


def next_tokens(model: Any, inputs: Any) -> tuple[Array, Array]:
    """A language model as a classifier: (samples, classes) probabilities, and the true columns.

    The samples are the first scored tokens of `inputs`. The classes are the tokens among those,
    and a last one for the rest of the vocabulary, so they depend on the inputs alone.
    """
    torch, rows, total = sys.modules["torch"], [], 0
    for ids, scored in _sequences(inputs):
        rows.append((ids, np.flatnonzero(scored[1:])[: _MOST_TOKENS - total]))
        if (total := total + len(rows[-1][1])) == _MOST_TOKENS:
            break
    if not total:
        raise InputError("The inputs have no token to predict. Give sequences of two or more.")
    tokens, labels = np.unique(np.concatenate([x[at + 1] for x, at in rows]), return_inverse=True)
    with _evaluating(model):
        logits = (model(torch.tensor(x[None]).to(model.device)).logits[0, at] for x, at in rows)
        chances = [as_array(one.cpu().double().softmax(1)[:, tokens]) for one in logits]
    table = np.concatenate(chances)
    return np.c_[table, np.maximum(1 - table.sum(axis=1), 0)], labels


def _sequences(inputs: Any) -> Iterator[tuple[Array, Array]]:
    """Each sequence's tokens without padding, and which of them are scored."""
    for batch in [inputs] if isinstance(inputs, Mapping) or hasattr(inputs, "ndim") else inputs:
        batch = batch if isinstance(batch, Mapping) else {"input_ids": batch}
        if "input_ids" not in batch or isinstance(batch["input_ids"], str):
            raise InputError("A language model's inputs need 'input_ids'. Tokenize the text.")
        fields = {key: batch[key] for key in _TOKEN_FIELDS if key in batch}
        several = np.ndim(as_array(batch["input_ids"][0])) > 0
        for values in zip(*fields.values(), strict=True) if several else [fields.values()]:
            row = dict(zip(fields, map(as_array, values), strict=True))
            real = np.ones(len(row["input_ids"]), dtype=bool) & (row.get("attention_mask", 1) != 0)
            scored = real & (row.get("labels", 0) != -100) & (row.get("completion_mask", 1) != 0)
            yield row["input_ids"][real], scored[real]


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with sys.modules["torch"].no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training

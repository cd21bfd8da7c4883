"""Predictions from a caller's PyTorch objects, without ever loading PyTorch ourselves."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from taskscope.core.arrays import Array, tensor_array
from taskscope.core.errors import InputError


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
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            batches = [model(batch.to(weight.device, dtype)) for batch in tensor.split(batch_size)]
    finally:
        for module, training in modes:
            module.training = training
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
    if isinstance(modes[-1][0], torch.nn.Sigmoid):
        return np.hstack([1 - column, column])
    return np.hstack([np.zeros_like(column), column])

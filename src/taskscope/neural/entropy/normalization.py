"""Batch-norm statistics for weights that were averaged, and so never saw a batch."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from taskscope.neural.training import Data, as_batches, in_mode, resolve_device, seeded, to_device
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import inputs_of
from taskscope.neural.training.context import float_type, frozen_norms
from taskscope.neural.training.losses import Loss


def refresh_batch_norm(
    model: nn.Module, data: Data, batch_size: int, loss: Loss | None = None
) -> None:
    """One pass with dropout off, which torch's own `update_bn` would leave on.

    A custom `loss` knows how to feed its batches to the model; else it is given their inputs.
    """
    layers = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    frozen = set(frozen_norms(model))
    layers = [layer for layer in layers if layer not in frozen]
    if not layers:
        return
    # Shuffled, since rows sorted by class would hide the variance between classes.
    batches = as_batches(data, batch_size, shuffle=True)
    device, dtype = resolve_device(None, model), float_type(model)
    momenta = [layer.momentum for layer in layers]
    with in_mode(model, training=False), torch.no_grad(), seeded(0, device=device):
        try:
            for layer in layers:
                layer.reset_running_stats()
                layer.train().momentum = None  # a plain average over the batches
            for batch in batches:
                batch = to_device(batch, device, dtype)
                if loss is None:
                    forward(model, inputs_of(batch))
                else:
                    loss(model, batch)
        finally:
            for layer, momentum in zip(layers, momenta, strict=True):
                layer.momentum = momentum

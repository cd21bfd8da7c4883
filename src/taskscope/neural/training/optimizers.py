"""Optimizers that several methods share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from taskscope.core.checks import number


def nesterov(lr: float, weight_decay: float) -> Callable[[list[nn.Parameter]], torch.optim.SGD]:
    """SGD with momentum 0.9, which decays neither biases nor the weights of normalization."""
    lr, weight_decay = number("lr", lr, low=0), number("weight_decay", weight_decay, low=0)

    def make(weights: list[nn.Parameter]) -> torch.optim.SGD:
        groups: list[dict[str, Any]] = [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": weight_decay},
            {"params": [w for w in weights if w.ndim <= 1]},
        ]
        return torch.optim.SGD(groups, lr=lr, momentum=0.9, nesterov=True)

    return make

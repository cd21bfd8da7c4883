"""Default learning rates that pretrained weights survive."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

# A step of Adam moves each weight by about the rate, and so a layer's outputs by the rate times
# its fan-in. The usual rate of 0.002 suits networks whose fan-ins add up to about this. For a full
# fine-tuning the rule gives 1e-4 on MiniLM-L6 and 2e-5 on BERT-base, where Devlin et al. (2019)
# advise 2e-5 to 5e-5.
_FAN_IN = 1000
_SLOWEST = 1 / 200
# Adapters start at zero, and are trained about ten times as fast as the weights beneath them.
_ADAPTER_FACTOR, _SLOWEST_ADAPTER = 5, 1 / 10
_ADAPTER_SHARE = 0.05  # of all weights, at most
_SPIKE = 1.15
_SIDES = 32, 256  # of the corner of a matrix that is looked at


def default_rate(lr: float | None, usual: float, model: object) -> float:
    """The caller's `lr`; or else a method's `usual` rate, lowered if `model` is pretrained."""
    return usual * slowdown(model) if lr is None else lr


def slowdown(model: object) -> float:
    """The factor on a method's default rate: 1, unless `model` is pretrained and large.

    It is then 1000 / (the sum of the trainable matrices' fan-ins), or five times that for adapters.
    """
    if not isinstance(model, nn.Module):
        return 1.0
    matrices = [
        weight
        for module in model.modules()
        if not isinstance(module, nn.Embedding)
        for weight in module.parameters(recurse=False)
        if weight.ndim > 1
    ]
    fan_in = sum(weight[0].numel() for weight in matrices if weight.requires_grad)
    if fan_in <= _FAN_IN or not _is_pretrained(model, matrices):
        return 1.0
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    if trained < _ADAPTER_SHARE * sum(weight.numel() for weight in model.parameters()):
        return min(max(_ADAPTER_FACTOR * _FAN_IN / fan_in, _SLOWEST_ADAPTER), 1.0)
    return max(_FAN_IN / fan_in, _SLOWEST)


def _is_pretrained(model: nn.Module, matrices: list[nn.Parameter]) -> bool:
    if any(getattr(module, "name_or_path", None) for module in model.modules()):
        return True
    wide = [w for w in matrices if w.is_floating_point() and min(len(w), w[0].numel()) >= _SIDES[0]]
    spiked = [_is_spiked(weight) for weight in wide[:: len(wide) // 8 + 1]]
    return 3 * sum(spiked) > len(spiked)


def _is_spiked(weight: Tensor) -> bool:
    """Whether training has lifted a singular value above those of independent entries.

    An (m, n) matrix of independent entries with deviation s has none much above
    s (sqrt(m) + sqrt(n)) (Marchenko and Pastur, 1967).
    """
    corner = weight.detach().flatten(1)[: _SIDES[1], : _SIDES[1]].cpu().double()
    edge = float(corner.square().mean().sqrt()) * sum(map(math.sqrt, corner.shape))
    return float(torch.linalg.matrix_norm(corner, 2)) > _SPIKE * edge

"""How a run steps: its length, its batches, its default rate and its optimizer.

For a pretrained network, the default rate is multiplied by 1,000 / (the sum of the trainable
layers' input widths), or five times that for adapters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from taskscope.core.checks import count, number
from taskscope.core.errors import InputError
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.rows import Rows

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


@dataclass(frozen=True, kw_only=True)
class Training:
    """The keywords of AdamW's runs, as the caller gave them. None is the method's default."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    weight_decay: float = 0.1
    checkpoint: File = None
    seed: int = 0
    device: Device = None


def check_counts(least: int, **counts: Any) -> None:
    """Refuse any of `counts` that is no whole number of at least `least`."""
    for name, value in counts.items():
        count(name, value, low=least)


def check_length(epochs: int | None, steps: int | None) -> None:
    """Refuse `epochs` and `steps` together."""
    if epochs is not None and steps is not None:
        raise InputError("epochs and steps both set the length of training. Give one of them.")


def in_steps(epochs: int | None, steps: int | None, per_epoch: float, default: int) -> int:
    """The length of a run in steps, whichever way it was given."""
    check_length(epochs, steps)
    if epochs is not None:
        return count("epochs", epochs, low=0) * math.ceil(per_epoch)
    return default if steps is None else count("steps", steps, low=0)


def in_epochs(epochs: int | None, steps: int | None, per_epoch: float, default: int) -> int:
    """The length of a run in whole epochs, whichever way it was given."""
    check_length(epochs, steps)
    if steps is not None:
        return math.ceil(count("steps", steps) / math.ceil(per_epoch))
    return default if epochs is None else epochs


def rows_per_step(batch_size: int | None, inputs: Any, default: int) -> int:
    """`batch_size`. By default, sequences and other named fields come as many as their loader's."""
    if batch_size is not None:
        return count("batch_size", batch_size)
    named = isinstance(inputs, Rows) and inputs.ndim == 1
    return min(inputs.batch_size, default) if named else default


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


class MasterWeights:
    """The weights that the optimizer steps: for one in half precision, a single-precision copy.

    bfloat16 has 8 bits, and would round away a step of under 0.4% of the weight.
    """

    def __init__(self, weights: Sequence[nn.Parameter]) -> None:
        self.of = {
            weight: nn.Parameter(weight.detach().float()) if weight.itemsize < 4 else weight
            for weight in weights
        }
        self.copies = {weight: own for weight, own in self.of.items() if own is not weight}

    def take_gradients(self) -> None:
        for weight, own in self.copies.items():
            own.grad, weight.grad = None if weight.grad is None else weight.grad.float(), None

    @torch.no_grad()
    def update_model(self) -> None:
        for weight, own in self.copies.items():
            weight.copy_(own)
        torch.clear_autocast_cache()  # it would go on using its casts of the old weights


def slow_down(optimizer: Optimizer, slow: set[nn.Parameter], factor: float) -> None:
    """Move the `slow` weights to groups of their own, whose learning rate has this factor."""
    for group in list(optimizer.param_groups):
        own = [weight for weight in group["params"] if weight in slow]
        group["params"] = [weight for weight in group["params"] if weight not in slow]
        optimizer.add_param_group({**group, "params": own, "lr": group["lr"] * factor})


def adamw(
    weights: list[nn.Parameter], lr: float, weight_decay: float, *, biases: bool = True
) -> Optimizer:
    """Without `biases`, only matrices decay."""
    # The fused kernel is several times faster on small networks.
    fused = all(w.device.type in ("cpu", "cuda") and w.is_floating_point() for w in weights)
    groups = weights if biases else _decaying_matrices(weights)
    return torch.optim.AdamW(groups, lr=lr, weight_decay=weight_decay, fused=fused)


def nesterov(lr: float, weight_decay: float) -> Callable[[list[nn.Parameter]], Optimizer]:
    """SGD with momentum 0.9, in which only matrices decay."""
    lr, decay = number("lr", lr, low=0), number("weight_decay", weight_decay, low=0)
    sgd = partial(torch.optim.SGD, lr=lr, momentum=0.9, nesterov=True, weight_decay=decay)
    return lambda weights: sgd(_decaying_matrices(weights))


def _decaying_matrices(weights: list[nn.Parameter]) -> list[dict[str, Any]]:
    """Groups in which neither biases nor the weights of normalization decay."""
    vectors = {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0}
    return [{"params": [w for w in weights if w.ndim > 1]}, vectors]

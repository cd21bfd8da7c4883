"""A backbone's features with gradients, and the cosine head that a support set initializes."""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.neural.training.calling import embed
from taskscope.neural.training.collation import as_tensor
from taskscope.neural.training.features import has_head, head_inputs, head_of
from taskscope.neural.training.losses import predict
from taskscope.neural.training.rows import Inputs, loaded
from taskscope.neural.training.storing import part
from taskscope.neural.training.weights import private_copy

Representation = Literal["hidden", "logits", "outputs"]


@part("features", "backbone", "kind", "head_name")
class Features(nn.Module):
    """A network that returns one vector per row.

    "hidden" is what enters its layer `head_name`, "logits" is ReLU of what it returns, and
    "outputs" is what it returns.
    """

    def __init__(self, backbone: nn.Module, kind: Representation, head_name: str = "") -> None:
        super().__init__()
        self.backbone, self.kind, self.head_name = backbone, kind, head_name

    @classmethod
    def around(cls, network: nn.Module | None, kind: Representation, sample: Inputs) -> Features:
        """Of a copy of `network`; without one, the rows themselves."""
        if network is None:
            if sample.ndim == 1:
                raise InputError("These rows are tokens or several fields. Give a trunk for them.")
            return cls(nn.Identity(), "outputs")
        if not isinstance(network, nn.Module):
            raise InputError(f"The network must be an nn.Module, not a {type(network).__name__}.")
        network = private_copy(network)
        if kind != "hidden":
            return cls(network, kind)
        if not any(isinstance(layer, nn.Linear) for layer in network.modules()):
            raise InputError(
                "The network has no linear layer to take for its head. End it in one, or give a "
                "network without a head as trunk, or with representation='outputs'."
            )
        if not has_head(network, sample):
            return cls(network, "outputs")
        head = head_of(network, sample).requires_grad_(False)
        return cls(network, kind, next(n for n, layer in network.named_modules() if layer is head))

    def forward(self, inputs: Any) -> Tensor:
        if self.kind != "hidden":
            outputs = embed(self.backbone, inputs)
            return outputs.relu() if self.kind == "logits" else outputs
        # By a hook, since replacing the head would leave whatever follows it, such as a softmax.
        return head_inputs(self.backbone, self.backbone.get_submodule(self.head_name), inputs)

    def of(self, inputs: Inputs) -> Tensor:
        """The features in evaluation mode, as floating-point numbers on the CPU."""
        plain = isinstance(self.backbone, nn.Identity)
        outputs = loaded(inputs) if plain else predict(self, inputs)
        found = as_tensor(outputs, "The network's output")
        return found.reshape(len(found), -1).to(torch.promote_types(found.dtype, torch.float32))


def directions(features: Tensor) -> Tensor:
    """Rows of length 1, at any scale. A row that ReLU has zeroed stays zero."""
    largest = features.detach().abs().amax(dim=1, keepdim=True)
    return functional.normalize(features / torch.where(largest > 0, largest, 1), dim=1)


def class_directions(features: Tensor, codes: Tensor) -> Tensor:
    """(classes, features): the mean of each class, at length 1, so a long row counts for more."""
    return directions(functional.one_hot(codes).to(features.dtype).T @ features)


@part("cosine head", "weight", "scale")
class CosineHead(nn.Module):
    """scale * W u / |u| + bias. From `class_directions`, the nearest class mean by cosine."""

    def __init__(self, weight: Tensor, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(weight.new_zeros(len(weight)))
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        """(rows, classes) logits, scale W z / |z| + bias, for (rows, features) z."""
        unit = directions(features.to(self.weight.dtype))
        return functional.linear(self.scale * unit, self.weight, self.bias)

"""A backbone: its training on the base classes, its features, and the cosine head on those.

For the features z, the head gives softmax(scale W z / |z| + b) (Dhillon et al., arXiv 1909.02729).
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.checks import number
from taskscope.core.errors import InputError
from taskscope.neural.training.calling import embed, forward
from taskscope.neural.training.collation import Batch, as_tensor
from taskscope.neural.training.context import Device, File, at_least_single
from taskscope.neural.training.features import head_inputs, own_head
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import class_labels, predict, two_logits
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.optimizers import check_length, default_rate, nesterov, rows_per_step
from taskscope.neural.training.rows import Inputs, loaded
from taskscope.neural.training.storing import part
from taskscope.neural.training.tasks import read_classes
from taskscope.neural.training.weights import Buildable, private_copy, started

Representation = Literal["hidden", "logits", "outputs"]
_RATE, _BATCH_ROWS = 0.05, 256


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
        network = private_copy(network)
        if kind != "hidden":
            return cls(network, kind)
        if not any(isinstance(layer, nn.Linear) for layer in network.modules()):
            raise InputError(
                "The network has no linear layer to take for its head. End it in one, or give a "
                "network without a head as trunk, or with representation='outputs'."
            )
        if (head := own_head(network, sample)) is None:
            return cls(network, "outputs")
        head.requires_grad_(False)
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


def pretrain_backbone(
    data: Any,
    *,
    model: Buildable | None = None,
    mixup: float = 0.25,
    label_smoothing: float = 0.1,
    augment: Callable[[Tensor], Tensor] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    weight_decay: float = 1e-4,
    batch_size: int | None = None,
    validation: Any = None,
    patience: int | None = None,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> nn.Module:
    """Train a copy of `model`, or a default network, on all base classes without episodes.

    It uses SGD with Nesterov momentum and a cosine schedule. Its outputs follow the sorted labels.

    Mixup and label smoothing follow Dhillon et al. (arXiv 1909.02729).

    Parameters
    ----------
    mixup
        Rows are blended in pairs, in shares from Beta(mixup, mixup). Tokens are not blended.
    augment
        A random change to each batch of inputs.
    epochs, steps, lr, batch_size
        By default 20 epochs of 256 rows at 0.05, and less for a pretrained model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.pretrain_backbone((X, y), steps=20)[-1].out_features
    3
    """
    mixup = number("mixup", mixup, low=0)
    smoothing = number("label_smoothing", label_smoothing, low=0, high=1)
    task = read_classes("data", data)
    X = task.X
    check_length(epochs, steps)
    default = partial(default_network, X.shape[1:], len(task.classes), seed=seed)
    network = started(default if model is None else model, seed, device)
    mixup = mixup if X.ndim > 1 else 0.0

    def loss(trained: nn.Module, batch: Batch) -> Tensor:
        inputs, labels = batch
        share, partners = 1.0, torch.arange(len(labels))
        if trained.training and augment is not None:
            inputs = augment(copy.deepcopy(inputs))
        if trained.training and mixup:
            share = float(torch.distributions.Beta(mixup, mixup).sample())
            partners = torch.randperm(len(labels))
            inputs = share * inputs + (1 - share) * inputs[partners]
        logits = two_logits(at_least_single(forward(trained, inputs)))
        toward = partial(functional.cross_entropy, logits, label_smoothing=smoothing)
        labels = class_labels(logits, labels)
        return share * toward(labels) + (1 - share) * toward(labels[partners])

    train(
        network,
        (X, task.y),
        loss=loss,
        optimizer=nesterov(default_rate(lr, _RATE, network), weight_decay),
        schedule=cosine,
        epochs=epochs,
        steps=steps,
        batch_size=rows_per_step(batch_size, X, _BATCH_ROWS),
        validation=task.validating(validation),
        patience=patience,
        checkpoint=checkpoint,
        identity={"mixup": mixup, "label_smoothing": smoothing},
        seed=seed,
        description="Pretraining",
    )
    return network.eval()

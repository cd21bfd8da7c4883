"""An ordinary classifier of the base classes, regularized as a few-shot backbone should be."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.checks import number
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import Device, File, at_least_single
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import class_labels, two_logits
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.optimizers import check_length, default_rate, nesterov, rows_per_step
from taskscope.neural.training.tasks import read_classes
from taskscope.neural.training.weights import Buildable, started

_RATE, _BATCH_ROWS = 0.05, 256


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

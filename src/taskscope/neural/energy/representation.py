"""An encoder, a decoder and a classifier that share one noisy code; and each task's outputs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.core.checks import choice, number
from taskscope.core.errors import InputError
from taskscope.core.plain import plain
from taskscope.neural.training import context
from taskscope.neural.training.batches import Data, fingerprint, is_array
from taskscope.neural.training.calling import forward
from taskscope.neural.training.checkpoints import Checkpoint
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.features import head_of
from taskscope.neural.training.networks import convnet, perceptron
from taskscope.neural.training.reading import one_array
from taskscope.neural.training.rows import Rows, loaded
from taskscope.neural.training.storing import part
from taskscope.neural.training.tasks import Task, read_task
from taskscope.neural.training.weights import private_copy

_HIDDEN = 128
_SAMPLED_ROWS = 256  # of a loader, whose mean the default decoder starts at
_LOG_VARIANCES = (-30.0, 20.0)  # within which exp neither vanishes nor overflows
LABELS = ("separate", "disjoint", "shared")


@part("representation", "encoder", "decoder", "classifier", whole=True)
class Representation(nn.Module):
    """A Gaussian code z of an input, from which both the input and its label are predicted.

    Calling it gives the classifier's outputs at the code's mean.

    Parameters
    ----------
    encoder
        Inputs -> (rows, 2 k): the k means of z, then their log variances.
    decoder
        (rows, k) -> as many numbers per row as an input has.
    classifier
        (rows, k) -> a logit per class, or the numbers to predict.
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder, self.classifier = encoder, decoder, classifier

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The code's means and log variances, each (rows, k)."""
        both = forward(self.encoder, inputs)
        if both.ndim != 2 or both.shape[1] % 2:
            raise InputError(
                f"The encoder's outputs have shape {tuple(both.shape)}. Make them (rows, 2 k): "
                "k means, then k log variances."
            )
        mean, log_variance = both.chunk(2, dim=1)
        return mean, log_variance.clamp(*_LOG_VARIANCES)

    def forward(self, inputs: Tensor) -> Tensor:
        """(rows, outputs), from the code's mean."""
        return forward(self.classifier, self.encode(inputs)[0])


def starting_model(
    model: Representation | None, tasks: Sequence[Placed], latent: int, seed: int, device: Device
) -> Representation:
    """A checked copy of `model`, or the default, with outputs for all of `tasks`."""
    outputs, inputs = max(task.span.stop for task in tasks), tasks[0].X
    if isinstance(inputs, Rows):
        with context.seeded(seed):
            inputs = inputs[:: len(inputs) // _SAMPLED_ROWS + 1].load()
    if model is None:
        model = _default(inputs, outputs, latent, seed)
    elif not isinstance(model, Representation):
        raise InputError(
            f"The model is a {type(model).__name__}. Give its three parts as "
            "neural.Representation(encoder, decoder, classifier)."
        )
    model = private_copy(model)
    place = context.resolve_device(device, model)
    model.to(place)
    with context.evaluating(model):
        codes = model.encode(inputs[:2].to(place, context.float_type(model)))[0]
        decoded, predicted = forward(model.decoder, codes), forward(model.classifier, codes)
    if decoded[0].numel() != inputs[0].numel():
        raise InputError(
            f"The decoder gives rows of shape {tuple(decoded.shape[1:])}, but an input has "
            f"{tuple(inputs.shape[1:])}. Make it give as many numbers as an input has."
        )
    if predicted.ndim != 2:
        raise InputError(
            f"The classifier's outputs have shape {tuple(predicted.shape)}. "
            f"Make them (rows, {outputs})."
        )
    if predicted.shape[1] < outputs:
        _widen(model.classifier, codes, outputs, seed)
    return model


def _default(inputs: Tensor, outputs: int, latent: int, seed: int) -> Representation:
    """A convolutional encoder for images or else a perceptron, and a linear classifier.

    The encoder has 2 * latent outputs. The decoder has one hidden layer, and its output bias starts
    at the mean input.
    """
    shape, features = inputs.shape[1:], math.prod(inputs.shape[1:])
    if len(shape) in (2, 3):
        encoder = convnet(shape, 2 * latent, seed=seed)
    else:
        encoder = perceptron(features, 2 * latent, hidden=(_HIDDEN,), seed=seed)
    with context.seeded(seed, 1):
        last = nn.Linear(_HIDDEN, features)
        decoder = nn.Sequential(nn.Linear(latent, _HIDDEN), nn.ReLU(), last)
        classifier = nn.Linear(latent, outputs)
    with torch.no_grad():
        last.bias.copy_(inputs.mean(0).reshape(-1))
    return Representation(encoder, decoder, classifier)


def _widen(classifier: nn.Module, codes: Tensor, outputs: int, seed: int) -> None:
    """Add outputs to the last linear layer, keeping those that it has."""
    if not any(isinstance(layer, nn.Linear) for layer in classifier.modules()):
        raise InputError(f"The classifier has too few outputs. Give it {outputs}.")
    head = head_of(classifier, codes)
    with context.seeded(seed, 2), torch.no_grad():
        wider = nn.Linear(head.in_features, outputs, bias=head.bias is not None).to(head.weight)
        for new, old in zip(wider.parameters(), head.parameters(), strict=True):
            new[: len(old)] = old
    head.weight, head.bias, head.out_features = wider.weight, wider.bias, outputs


@dataclass(frozen=True, eq=False, kw_only=True)
class Placed(Task):
    """A task with its place among the classifier's outputs. `y` counts from the start of `span`."""

    span: slice  # the outputs that the task's loss reads
    outputs: dict[Any, int]  # the output of each class; empty for regression

    @classmethod
    def of(cls, task: Task, span: slice, outputs: dict[Any, int], seed: int) -> Placed:
        """The inputs become floats. A loader's that are such already are read when used."""
        X, y = task.X, task.y
        if not (X.ndim > 1 and loaded(X[:1]).is_floating_point()):
            whole = one_array(X, task.name, seed)
            X = whole if whole.is_floating_point() else whole.float()
        y = torch.tensor(list(outputs.values()))[y] - span.start if outputs else y
        return cls(task.name, X, y, task.classes, task.layout, span=span, outputs=outputs)


def prepare(
    data: Mapping[str, Data], validation: Any, labels: str, seed: int
) -> tuple[list[Placed], list[Placed]]:
    """Each task's training rows and its validation rows, of which there may be no list at all.

    `validation` is a share of the rows, or data: for several tasks, a sequence with one each.
    """
    choice("labels", labels, LABELS)
    read: list[Task] = []
    for name, rows in data.items():
        read.append(read_task(name, rows, read[0].layout if read else None, seed=seed, wide=True))
    places = _places(read, labels)

    def placed(tasks: Sequence[Task]) -> list[Placed]:
        return [Placed.of(task, *place, seed) for task, place in zip(tasks, places, strict=True)]

    if validation is None or isinstance(validation, numbers.Real):
        if not (share := number("validation", validation or 0, low=0, high=0.99)):
            return placed(read), []
        splits = [_split(task, share, seed) for task in placed(read)]
        return [fit for fit, _ in splits], [held for _, held in splits]
    parts = [validation] if len(read) == 1 else validation
    if not isinstance(parts, tuple | list) or len(parts) != len(read) or is_array(parts[0]):
        raise InputError("Give validation as a share, or as (the source's data, the target's).")
    more = [task.more(parts[k], seed=seed, name="validation") for k, task in enumerate(read)]
    return placed(read), placed(more)


def _places(tasks: Sequence[Task], labels: str) -> list[tuple[slice, dict[Any, int]]]:
    """Each task's `span` and `outputs`, as `labels` of `iso_classification` says."""
    columns = {task.y.shape[1:] for task in tasks}
    if len(columns) > 1 and (labels == "shared" or (labels == "disjoint" and () in columns)):
        raise InputError(
            "The tasks have unlike numbers of labels, or one has floating-point labels, which mean "
            "regression, and the other classes. Give them alike, or pass labels='separate'."
        )
    known: dict[Any, int] = {}
    places, width = [], 0
    for task in tasks:
        start, known = (0, known) if labels == "shared" else (width, {})
        outputs = {label: known.setdefault(label, start + len(known)) for label in task.classes}
        width = start + (len(known) or task.y.shape[1])
        places.append((slice(start, width), outputs))
    one_softmax = labels != "separate" and columns == {()}
    return [(slice(0, width) if one_softmax else span, outputs) for span, outputs in places]


def _split(task: Placed, share: float, seed: int) -> tuple[Placed, Placed]:
    """Hold out about `share` of each class, but never the whole of one."""
    with context.seeded(seed, 3):
        order = torch.randperm(len(task))
    groups = [order]
    if task.outputs:
        groups = [order[task.y[order] == code] for code in set(task.y.tolist())]
    held = torch.zeros(len(task), dtype=torch.bool)
    for rows in groups:
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    if not held.any():
        raise InputError(
            f"validation={share} holds out none of a task's {len(task)} rows. "
            "Raise it, or pass validation=0 to use the training rows."
        )
    return task[~held], task[held]


def journal(
    path: File, kind: str, model: nn.Module, tasks: Sequence[Placed], settings: Mapping[str, Any]
) -> Checkpoint:
    """The checkpoint of work that is made of many short runs on `tasks`."""

    def identity() -> dict[str, Any]:
        return {
            "model": {name: list(weight.shape) for name, weight in model.named_parameters()},
            **plain(settings),
            "data set": [fingerprint([task.X, task.y], prefix="") for task in tasks],
        }

    return Checkpoint(path, f"{kind} checkpoint", identity)

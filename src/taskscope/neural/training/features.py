"""A network's head, the features that enter it, and a linear probe of those.

The probe of a starting network is what training has to beat.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.calling import call, embed, field, forward, generates, pooled
from taskscope.neural.training.collation import as_tensor, inputs_of, row_count, split
from taskscope.neural.training.context import evaluating, hooked, seeded
from taskscope.neural.training.losses import has_tokens, inputs_and_labels, label_kind, predict
from taskscope.neural.training.reading import as_array
from taskscope.neural.training.rows import Inputs, Rows

PROBE_ROWS = 1000
_PENALTIES = np.geomspace(1e-4, 10, 11)  # relative to the largest eigenvalue
_CLEAR = 2.0  # standard errors
_RATIO = 1.1


def as_matrix(values: Any, name: str) -> Array:
    """Finite float64 numbers with a flattened row per example."""
    tensor = as_tensor(values, name)
    return tensor.cpu().double().reshape(len(tensor), -1).numpy()


def head_of(model: nn.Module, inputs: Inputs) -> nn.Linear:
    """The linear layer that runs last, which need not be the one defined last."""
    called: list[nn.Linear] = []
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    with hooked(one.register_forward_hook(lambda m, *_: called.append(m)) for one in layers):
        predict(model, inputs[:2])
    if not called:
        raise InputError("The model has no linear layer to drop. For an encoder, pass head=False.")
    return called[-1]


def own_head(model: nn.Module, inputs: Inputs) -> nn.Linear | None:
    """The same; but None for an encoder of Hugging Face, whose last linear layer is its pooler."""
    with evaluating(model):
        outputs = call(model, inputs_of(for_model(inputs[:2], model)))
    encodes = field(outputs, "last_hidden_state") is not None and field(outputs, "logits") is None
    return None if encodes else head_of(model, inputs)


def head_inputs(
    model: nn.Module, head: Any, inputs: Any, through: Any = None, *, by_token: bool = False
) -> Tensor:
    """What enters `head`, or without one the model's outputs, as a vector for each row.

    Tokens are averaged, unless `by_token`.
    """
    if head is None:
        return embed(model, inputs, through)
    seen: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        forward(model, inputs, through)
    if not seen or len(seen[-1]) != row_count(inputs):
        raise InputError(
            "The model's last linear layer does not run once per example, so it is no head. "
            "Pass the part of the model that makes the features, with head=False."
        )
    return seen[-1] if by_token else pooled(seen[-1], inputs, tokens=generates(model))


def features_of(model: nn.Module, head: nn.Module | None, inputs: Any) -> Array:
    """The `head_inputs` of all rows, in evaluation mode."""
    features = predict(model, inputs, run=lambda _, batch: head_inputs(model, head, batch))
    return as_matrix(features, "The encoder's output" if head is None else "The feature table")


@dataclass(frozen=True)
class Probe:
    """Ridge regression from features to labels, or to their indicators if they are integers.

    The penalty is the one with the least leave-one-out error.
    """

    errors: Array  # for each row left out: whether its class is wrong, or its squared error
    classes: bool

    @classmethod
    def fit(cls, features: Array, labels: Array) -> Self:
        """`features` are (rows, width). Costs O(rows^3)."""
        classes = labels.dtype.kind != "f"
        wanted = np.eye(labels.max() + 1)[labels] if classes else labels.reshape(len(labels), -1)
        largest = np.linalg.norm(features - features.mean(axis=0), 2) ** 2 or 1.0
        ridge = RidgeCV(
            largest * _PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True
        )
        left_out = ridge.fit(features, wanted).cv_results_.reshape(*wanted.shape, -1)
        best = left_out[..., ((left_out - wanted[..., None]) ** 2).sum(axis=(0, 1)).argmin()]
        return cls(row_errors(best, labels), classes)

    def warning(self, *errors: Array, task: str | None = None) -> list[Notice]:
        """If any of the trained network's `errors` are clearly larger.

        Those on its own training rows flatter it, so they can count too, and are often more.
        """
        ours = float(self.errors.mean())

        def is_worse(own: Array) -> bool:
            noise = math.sqrt(sum(part.var() / len(part) for part in (own, self.errors)))
            return bool(own.mean() > max(_RATIO * ours, ours + _CLEAR * noise))

        theirs = next((float(own.mean()) for own in errors if is_worse(own)), None)
        if theirs is None:
            return []
        said = (
            f"its accuracy is {1 - theirs:.0%}, against {1 - ours:.0%}"
            if self.classes
            else f"its squared error is {theirs:.3g}, against {ours:.3g}"
        )
        message = (
            f"The trained network is worse than a linear probe of the one that it started from: "
            f"{said}. Lower lr if training damaged the features, train for longer if the head has "
            "not caught up, or freeze the trunk."
        )
        return [Notice("worse_than_probe", task, message)]


def row_errors(outputs: Array, labels: Array) -> Array:
    """For integer labels whether the largest output is the wrong one; else the squared error."""
    if labels.dtype.kind != "f":
        chosen = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
        return np.asarray(chosen != labels.ravel(), dtype=float)
    return np.asarray(((outputs - labels.reshape(outputs.shape)) ** 2).mean(axis=1))


def probe_warning(
    start: nn.Module, trained: nn.Module, seen: Rows, unseen: Rows, *, seed: int
) -> list[Notice]:
    """Compare a whole network after training on `seen` with a probe of its `start`.

    There is no probe for several classes in a row, or without a linear head.
    """

    def labels_of(rows: Rows) -> Array:
        labels = torch.cat([inputs_and_labels(batch, start)[1] for batch in rows.batches()])
        return as_array(labels if labels.is_floating_point() else labels.ravel().long())

    labels = split(seen[:2].load())[1]
    if not isinstance(labels, Tensor) or len(seen) < 2:
        return []
    if has_tokens(labels) or label_kind(start, labels) == "multi-label":
        return []
    with seeded(seed):
        seen, unseen = (rows[torch.randperm(len(rows))[:PROBE_ROWS]] for rows in (seen, unseen))
        try:
            features = features_of(start, own_head(start, seen), seen)
        except InputError:
            return []
        outputs = {rows: predict(trained, rows).reshape(len(rows), -1) for rows in (unseen, seen)}
        errors = [row_errors(found.numpy(), labels_of(rows)) for rows, found in outputs.items()]
        return Probe.fit(features, labels_of(seen)).warning(*errors)

"""Adapt to a group that has no labels for the main task, through auxiliary ones such as age.

An encoder w0 learns both kinds of label on the source. On the group, it then minimizes the
auxiliary loss + pull |w - w0|^2 / 2 under fixed heads (Wang, Chaudhari and Davatzikos, arXiv
2103.12857).
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from taskscope.core.checks import count, number
from taskscope.core.errors import InputError, listing, notices
from taskscope.data.values.cells import spell
from taskscope.neural.groups.tuning import UNADAPTED, Tuned, choose
from taskscope.neural.training.batches import Data, is_batched
from taskscope.neural.training.calling import embed, forward
from taskscope.neural.training.collation import Batch, as_tensor
from taskscope.neural.training.context import Device, float_type, resolve_device, seeded
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import Scores, predict, row_losses
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.optimizers import in_steps, rows_per_step, slowdown
from taskscope.neural.training.pulling import pulled
from taskscope.neural.training.reading import labeled_tensors, unlabeled_inputs
from taskscope.neural.training.storing import Chain, part
from taskscope.neural.training.tasks import by_columns, columns_of
from taskscope.neural.training.weights import private_copy

ENCODER, REFITTED = "encoder adapted", "encoder adapted, head refitted"
_LEAST_ROWS = 10
_HELD_OUT = 0.25
_MOST_CLASSES = 12
_STEPS, _RATE, _BATCH_ROWS = 500, 3e-3, 128
_UNVERIFIED = (
    "The network now predicts the group's auxiliary labels better, but without labels for the main "
    "task, a gain on that cannot be verified. Give a few as validation=."
)


@part("embedding", "trunk")
class _Embedding(nn.Module):
    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, inputs: Any) -> Tensor:
        return embed(self.trunk, inputs)


class _Heads(nn.Module):
    """An encoder with a linear head for the main task, and then one for each auxiliary label."""

    def __init__(self, encoder: nn.Module, width: int, outputs: list[int]) -> None:
        super().__init__()
        self.outputs = outputs
        self.encoder = _Embedding(encoder)
        self.heads = nn.ModuleList(nn.Linear(width, size) for size in outputs)

    def forward(self, inputs: Any) -> Tensor:
        features = self.encoder(inputs)
        return torch.cat([head(features) for head in self.heads], dim=1)

    def losses(self, outputs: Tensor, labels: tuple[Tensor, ...]) -> Tensor:
        """By row, summed over the last heads: one for each of `labels`."""
        parts = torch.split(outputs, self.outputs, dim=1)
        return torch.stack(list(map(_row_losses, parts[-len(labels) :], labels))).sum(dim=0)

    def main(self) -> nn.Sequential:
        """A copy of the encoder with the main head alone."""
        return Chain(private_copy(self.encoder), copy.deepcopy(self.heads[0]).requires_grad_(True))


def adapt_auxiliary(
    source: Data,
    target: Any,
    *,
    source_auxiliary: Any,
    target_auxiliary: Any,
    trunk: nn.Module | None = None,
    validation: Data | None = None,
    pull: float = 0.1,
    steps: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: Device = None,
) -> Tuned:
    """Train on a source, and adapt to a target of which only auxiliary labels are known.

    1. On the source, an encoder is trained with heads for the main and the auxiliary labels.
    2. On the target, only the encoder is trained on the auxiliary labels, with a pull to step 1.
    3. On the source, the main head is refitted to the new encoder.

    With `validation`, the networks after each step are the candidates. Without it, that of step 2
    is chosen over no adaptation if it predicts held-out auxiliary labels better.

    Source: Wang, Chaudhari and Davatzikos (arXiv 2103.12857).

    Parameters
    ----------
    source
        (X, y) or an unshuffled DataLoader. Integers in y are classes; scale numbers beforehand.
    target
        The target's inputs.
    source_auxiliary, target_auxiliary
        A frame or dict of labels, such as age and sex, with a row for each input. They should be
        related to the main label, and must not be among the inputs.
    trunk
        A module from inputs to features, which is copied. By default, a small one.
    validation
        A few of the target's rows with main labels, used only to choose.
    pull, steps, epochs, lr, batch_size
        The pull of step 2, and Adam's settings for each step. By default 500 steps on 128 rows at
        0.003, and less for a pretrained trunk. An epoch is a pass over the source.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> width = {"source_auxiliary": X[::2, 3], "target_auxiliary": X[1::2, 3]}
    >>> tuned = ts.neural.adapt_auxiliary((X[::2, :3], y[::2]), X[1::2, :3], steps=10, **width)
    >>> tuned.judged_by
    'auxiliary labels'
    """
    pull = number("pull", pull, low=0)
    X, y = labeled_tensors(source, "source")
    count("The number of rows in source", len(y), low=_LEAST_ROWS)
    columns = columns_of(source[0]) if isinstance(source, tuple | list) else ()
    target = by_columns(target, columns, "target")
    if isinstance(validation, tuple | list) and len(validation) == 2 and columns_of(validation[0]):
        validation = by_columns(validation[0], columns, "validation"), validation[1]
    inputs = (unlabeled_inputs if is_batched(target) else as_tensor)(target, "target")
    if len(inputs) < _LEAST_ROWS or inputs.shape[1:] != X.shape[1:]:
        raise InputError(
            f"target has the shape {tuple(inputs.shape)}, but needs at least {_LEAST_ROWS} rows of "
            f"shape {tuple(X.shape[1:])}, as the source's are. Give its inputs alone."
        )
    known = None if validation is None else labeled_tensors(validation, "validation")
    count("The number of rows in validation", 2 if known is None else len(known[1]), low=2)
    theirs, ours, outputs = _auxiliary(source_auxiliary, target_auxiliary, len(X), len(inputs))
    if trunk is None:
        trunk = default_network(X.shape[1:], 1, seed=seed)[:-1]
    main = y[0].numel() if y.is_floating_point() else max(int(y.max()) + 1, 2)
    with seeded(seed):
        width = predict(trunk, X[:2], run=embed).shape[1]
        start = _Heads(private_copy(trunk), width, [main, *outputs])
    start.to(resolve_device(device, trunk), float_type(trunk))
    size, factor = rows_per_step(batch_size, X, _BATCH_ROWS), slowdown(trunk) if lr is None else 1.0
    settings: dict[str, Any] = {
        "steps": in_steps(epochs, steps, len(X) / size, _STEPS),
        "lr": _RATE if lr is None else lr,
        "batch_size": size,
        "seed": seed,
    }
    first: dict[str, Any] = {"slowed": (start.encoder, factor), "weight_decay": 0.01}
    train(start, (X, y, *theirs), loss=_loss, schedule=cosine, **first, **settings)
    start.heads.requires_grad_(False)

    def adapted(rows: Tensor | slice) -> _Heads:
        data = inputs[rows], *(one[rows] for one in ours)
        return pulled(start, data, _loss, pull, **settings | {"lr": factor * settings["lr"]})

    networks = {UNADAPTED: start.main(), ENCODER: adapted(slice(None)).main()}
    if known is None:
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(inputs)))
        held, kept = order.tensor_split([int(_HELD_OUT * len(order))])
        labels = tuple(one[held] for one in ours)
        held_out = {
            name: network.losses(predict(network, inputs[held]), labels)
            for name, network in ((UNADAPTED, start), (ENCODER, adapted(kept)))
        }
    else:
        networks[REFITTED] = refitted = private_copy(networks[ENCODER])
        train(refitted[1], (predict(refitted[0], X), y), schedule=cosine, **settings)
        held_out = {
            name: _row_losses(predict(network, known[0]), known[1])
            for name, network in networks.items()
        }
    chosen, losses, errors = choose({name: Scores.by_row(one) for name, one in held_out.items()})
    return Tuned(
        model=networks[chosen].eval(),
        chosen=chosen,
        judged_by="auxiliary labels" if known is None else "labels",
        losses=losses,
        errors=errors,
        warnings=notices({"unverified": known is None and chosen != UNADAPTED and _UNVERIFIED}),
    )


def _loss(model: Any, batch: Batch) -> Tensor:
    losses: Tensor = model.losses(forward(model, batch[0]), batch[1:])
    return losses.mean()


def _auxiliary(
    source: Any, target: Any, source_rows: int, target_rows: int
) -> tuple[list[Tensor], list[Tensor], list[int]]:
    """Each label for the source and for the target, and the outputs that its head needs.

    Words, booleans and a few whole numbers are classes. Other numbers are scaled as the source's.
    """
    theirs = _frame(source, "source_auxiliary", source_rows)
    ours = _frame(target, "target_auxiliary", target_rows)
    if set(theirs.columns) != set(ours.columns):
        raise InputError(
            f"The source has the auxiliary labels {listing(theirs.columns)} and the target "
            f"{listing(ours.columns)}. Give the same for both."
        )
    columns, outputs = [], []
    for name in theirs.columns:
        both = pd.concat([theirs[name], ours[name]], ignore_index=True)
        if theirs[name].nunique() < 2:
            raise InputError(f"{name!r} never varies in the source. Leave that label out.")
        if both.dtype.kind in "fiu" and (both.nunique() > _MOST_CLASSES or (both % 1 != 0).any()):
            scaled = (both - theirs[name].mean()) / theirs[name].std()
            columns.append(as_tensor(scaled.to_numpy(float), f"The auxiliary label {name!r}"))
            outputs.append(1)
            continue
        codes, classes = pd.factorize(both.astype(object).map(spell))
        if codes[:source_rows].max() < len(classes) - 1:
            raise InputError(
                f"The target has the value {classes[-1]!r} of {name!r}, which the source lacks. "
                "Spell the values alike, or drop those rows."
            )
        columns.append(as_tensor(codes))
        outputs.append(len(classes))
    return [one[:source_rows] for one in columns], [one[source_rows:] for one in columns], outputs


def _frame(labels: Any, name: str, rows: int) -> pd.DataFrame:
    """The auxiliary labels as a (rows, labels) table, which must have no missing value."""
    if isinstance(labels, Mapping):
        frame = pd.DataFrame({key: pd.Series(np.asarray(one)) for key, one in labels.items()})
    else:
        frame = pd.DataFrame(np.asarray(labels) if isinstance(labels, Tensor) else labels)
    if len(frame) != rows or frame.empty or frame.isna().any(axis=None):
        raise InputError(f"{name} needs a value of every label for each of the {rows:,} rows.")
    return frame


def _row_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    """For each row, cross-entropy if its label is an integer, and else half the squared error."""
    return row_losses(outputs, labels) / (2 if labels.is_floating_point() else 1)

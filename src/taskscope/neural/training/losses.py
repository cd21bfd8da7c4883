"""Run a network on a batch and score it, with errors that say which shapes disagree.

Training takes a batch's mean loss. Paired comparisons take each row's, from a `Scorer`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.neural.training import calling, collation
from taskscope.neural.training.batches import Data, as_batches, for_model, input_batches
from taskscope.neural.training.collation import IDS, IGNORED, LABELS, MASK, Batch
from taskscope.neural.training.context import at_least_single, evaluating
from taskscope.neural.training.rows import Rows

# (model, batch) -> the mean loss over the batch's rows, or over its tokens that have labels.
Loss = Callable[[Any, Batch], Tensor]
LabelKind = Literal["classification", "regression", "multi-label"]

_PROBLEM_TYPES: dict[str, LabelKind] = {
    "regression": "regression",
    "single_label_classification": "classification",
    "multi_label_classification": "multi-label",
}
_AGREEMENT = {2: 2e-2, 4: 1e-4, 8: 1e-4}  # of two routes to a loss, by the bytes of a logit


def label_kind(model: Any, labels: Any, outputs: Tensor | None = None) -> LabelKind:
    """What the labels mean: by a Hugging Face model's own rule, or else by their type and shape."""
    numbers = isinstance(labels, Tensor) and labels.is_floating_point()
    # Language models have a num_labels too, which means nothing. That of distilgpt2 is 1.
    heads = (
        calling.takes_labels(model)
        and not calling.generates(model)
        and calling.configured(model, "num_labels")
    )
    if heads and isinstance(labels, Tensor) and labels.shape[1:] in ((), (heads,)):
        if declared := calling.configured(model, "problem_type"):
            return _PROBLEM_TYPES[declared]
        if heads == 1:
            return "regression"
        if numbers and labels.ndim == 2:
            return "multi-label"
    if numbers:
        return "regression"
    several = outputs is not None and is_multi_hot(outputs, labels)
    return "multi-label" if several else "classification"


def is_multi_hot(outputs: Tensor, labels: Any) -> bool:
    """Whether there is a whole number for each of several outputs, which says yes or no to it."""
    return has_tokens(labels) and labels.shape == outputs.shape


def inputs_and_labels(batch: Batch, model: Any = None) -> tuple[Any, Tensor]:
    """What `model` is called on; and the labels, as floats for regression and else as integers."""
    inputs, labels = collation.split(batch)
    if not isinstance(labels, Tensor):
        raise InputError(
            "Each batch must be a pair (inputs, labels) or a dict with 'labels', with numbers as "
            "labels. For a language model, DataCollatorForLanguageModeling adds them."
        )
    kind = label_kind(model, labels)
    if kind == "regression" and not labels.is_floating_point():
        labels = labels.float()
    elif kind == "multi-label" and ((labels == 0) | (labels == 1)).all():
        labels = labels.long()
    return calling.with_labels(model, inputs, labels), labels


def has_tokens(labels: Any) -> bool:
    """Whether these are classes for each position of a sequence."""
    is_class = isinstance(labels, Tensor) and not labels.is_floating_point()
    return is_class and labels.ndim == 2 and labels.shape[1] > 1


def is_by_token(outputs: Tensor, labels: Tensor) -> bool:
    """Whether a row's loss is a sum of cross-entropies, which `token_rows` lists."""
    return (outputs.ndim == 3 and has_tokens(labels)) or is_multi_hot(outputs, labels)


def predicts_next(inputs: Any, labels: Tensor) -> bool:
    """Labels that repeat the inputs can only mean that each is predicted from those before it."""
    ids = inputs.get(IDS) if isinstance(inputs, Mapping) and LABELS not in inputs else inputs
    if not (has_tokens(labels) and isinstance(ids, Tensor) and ids.shape == labels.shape):
        return False
    return bool(((labels == ids) | (labels == IGNORED)).all())


def scored_counts(batch: Batch, shift: bool | None = None) -> Tensor:
    """For each row, how many terms it adds to the batch's mean loss.

    With `shift`, each token is scored on the next label. By default the labels tell.
    """
    inputs, labels = collation.split(batch)
    if not has_tokens(labels):
        return torch.ones(collation.row_count(batch), dtype=torch.long)
    shift = predicts_next(inputs, labels) if shift is None else shift
    counts: Tensor = (labels[:, int(shift) :] != IGNORED).sum(dim=1)
    return counts.cpu()


def token_rows(logits: Tensor, labels: Tensor, *, shift: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The logits and label of each token that is scored, and the row that it is in.

    Each output of a multi-label head counts as a token with two classes.
    """
    if is_multi_hot(logits, labels):
        logits, labels = functional.pad(logits[..., None], (1, 0)), labels.long()
    if logits.shape[:-1] != labels.shape:
        raise InputError(
            f"The model's outputs have shape {tuple(logits.shape)} and the labels "
            f"{tuple(labels.shape)}. A label for each token needs outputs (rows, tokens, classes)."
        )
    rows, places = (labels[:, int(shift) :] != IGNORED).nonzero(as_tuple=True)
    picked = at_least_single(logits[rows, places])
    chosen = labels[rows, places + int(shift)]
    return picked, class_labels(picked, chosen) if len(rows) else chosen, rows


def class_labels(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` as one class index for each row of `logits`. One logit stands for two classes."""
    if logits.ndim != 2 or labels.numel() != len(logits):
        raise InputError(
            f"The model's outputs have shape {tuple(logits.shape)} and the labels "
            f"{tuple(labels.shape)}. Classes need outputs (rows, classes) and a label per row."
        )
    classes = max(logits.shape[1], 2)
    labels = labels.reshape(-1).long()
    low, high = map(int, labels.aminmax())
    if low < 0 or high >= classes:
        raise InputError(
            f"There is a label {low if low < 0 else high}, but the model has {classes} classes. "
            f"Number the classes from 0 to {classes - 1}, add outputs, or give amounts as floats."
        )
    return labels


def numeric_labels(outputs: Tensor, labels: Tensor) -> Tensor:
    """`labels` in the shape of `outputs`, so that nothing is broadcast by accident."""
    if labels.squeeze().shape != outputs.squeeze().shape:
        raise InputError(
            f"The model's outputs have shape {tuple(outputs.shape)} and the labels "
            f"{tuple(labels.shape)}. Floating-point labels mean regression and must match the "
            "outputs; for classes, give integers."
        )
    return labels.reshape(outputs.shape)


def two_logits(outputs: Tensor) -> Tensor:
    """Read a single logit z as the pair (0, z); leave more as they are."""
    outputs = outputs[:, None] if outputs.ndim == 1 else outputs
    return functional.pad(outputs, (1, 0)) if outputs.shape[1:] == (1,) else outputs


def own_outputs(model: nn.Module, batch: Batch) -> tuple[Any, Tensor | None]:
    """What the model returns; and its own loss, if the batch is a dict and it computes one."""
    if not (isinstance(batch, Mapping) and calling.takes_labels(model)):
        outputs = calling.call(model, calling.with_labels(model, *collation.split(batch)))
        unlabeled = isinstance(batch, Mapping) and collation.label_name(batch) is None
        return outputs, calling.field(outputs, "loss") if unlabeled else None
    inputs, labels = collation.split(batch)
    if isinstance(labels, Tensor) and label_kind(model, labels) != "classification":
        labels = labels if labels.is_floating_point() else labels.float()
    try:
        outputs = calling.call(model, inputs if labels is None else {**inputs, LABELS: labels})
    except IndexError:
        if isinstance(labels, Tensor) and not calling.reads_labels(model):
            row_losses(calling.forward(model, inputs), labels)  # names a label that is out of range
        raise
    return outputs, calling.field(outputs, "loss")


def supervised_loss(model: nn.Module, batch: Batch) -> Tensor:
    """The model's own loss; else cross-entropy for integer labels, and squared error for others."""
    if has_tokens(collation.split(batch)[1]) and not scored_counts(batch).any():
        return torch.zeros(())
    outputs, own = own_outputs(model, batch)
    if own is not None:
        return own
    inputs, labels = inputs_and_labels(batch, model)
    found = calling.tensor_of(outputs)
    if is_by_token(found, labels):
        logits, classes, _ = token_rows(found, labels, shift=predicts_next(inputs, labels))
        return functional.cross_entropy(logits, classes)
    return row_losses(found, labels).mean()


def row_losses(outputs: Tensor, labels: Tensor, *, shift: bool = False) -> Tensor:
    """For each row: its mean squared error, or its cross-entropy summed over its tokens."""
    if is_by_token(outputs, labels):
        logits, classes, rows = token_rows(outputs, labels, shift=shift)
        each = functional.cross_entropy(logits, classes, reduction="none")
        return each.new_zeros(len(labels)).index_add(0, rows, each)
    outputs = at_least_single(outputs)
    if labels.is_floating_point():
        errors = outputs - numeric_labels(outputs, labels).to(outputs.dtype)
        return errors.square().reshape(len(errors), -1).mean(dim=1)
    logits = two_logits(outputs)
    return functional.cross_entropy(logits, class_labels(logits, labels), reduction="none")


def label_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy, or summed squared error, of (draws, rows, columns) outputs."""
    if labels.is_floating_point():
        return (outputs - labels).square().sum(2).mean()
    return functional.cross_entropy(outputs.flatten(0, 1), labels.repeat(len(outputs)))


def mean_loss(model: nn.Module, data: Data | Rows, loss: Loss = supervised_loss) -> float:
    """The mean of `loss` over all rows, or over all tokens with labels, in evaluation mode."""
    total, terms = 0.0, 0
    with evaluating(model):
        for batch in as_batches(data, 1024):
            batch = for_model(batch, model)
            if count := int(scored_counts(batch).sum()):
                total += float(loss(model, batch)) * count
                terms += count
    if not terms:
        raise InputError("The data gave no batches with labels. Check that it has rows.")
    return total / terms


def predict(
    model: nn.Module,
    inputs: Any,
    *,
    batch_size: int = 1024,
    run: Callable[[Any, Any], Tensor] = calling.forward,
) -> Tensor:
    """The outputs for an array of inputs, or for those of each batch, on the CPU.

    Outputs for each token are padded with zeros to the longest sequence.
    """
    found = []
    with evaluating(model):
        for batch in input_batches(inputs, batch_size, model):
            outputs = at_least_single(run(model, for_model(batch, model)).cpu())
            found.append({"outputs": outputs})
            if outputs.ndim == 3 and isinstance(batch, Mapping):
                mask = None if LABELS in batch else batch.get(MASK)
                found[-1][MASK] = torch.ones(outputs.shape[:2]) if mask is None else mask
    joined: Tensor = collation.join(found, "the outputs")["outputs"]
    return joined


def measure_norms(
    model: nn.Module, norms: Sequence[Any], batches: Iterable[Batch], loss: Loss | None = None
) -> None:
    """Set the statistics of these batch norms, with dropout off, which `update_bn` would leave on.

    A custom `loss` knows how to feed its batches to the model; else it is given their inputs.
    """
    with evaluating(model, 0), ExitStack() as afterwards:
        for norm in norms:
            afterwards.callback(setattr, norm, "momentum", norm.momentum)
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain average over the batches
        for batch in batches if norms else ():
            batch = for_model(batch, model)
            if loss is None:
                calling.forward(model, collation.inputs_of(batch))
            else:
                loss(model, batch)


def log_loss(probabilities: Tensor, labels: Tensor) -> float:
    """The mean of -ln p[label], for (rows, classes) probabilities."""
    return -float(probabilities.gather(1, labels[:, None]).clamp(min=1e-300).log().mean())


def hits(model: nn.Module, inputs: Any, labels: Tensor) -> Tensor:
    """(rows,): 1 where the largest output is that of the row's class. A NaN is never right."""
    logits = two_logits(predict(model, inputs))
    right = logits.argmax(dim=1) == class_labels(logits, labels)
    return (right & ~logits.isnan().any(1)).double()


def share_right(model: nn.Module, inputs: Any, labels: Tensor) -> float:
    """The share of `hits`."""
    return float(hits(model, inputs, labels).mean())


def label_shift(model: nn.Module, batch: Batch) -> bool | None:
    """Whether the model's loss scores each token on the next label.

    None if that loss is not the cross-entropy or the squared error of its logits.
    """
    with evaluating(model):
        outputs, own = own_outputs(model, batch)
        if own is not None and collation.split(batch)[1] is None:
            return None
        inputs, labels = inputs_and_labels(batch, model)
        guess = predicts_next(inputs, labels)
        if own is None or not own.isfinite():
            return guess
        logits = calling.tensor_of(outputs)
        for shift in (guess, not guess) if has_tokens(labels) else (False,):
            terms = (labels[:, int(shift) :] >= 0).sum() if has_tokens(labels) else len(labels)
            try:
                ours = row_losses(logits, labels, shift=shift).sum() / terms
            except InputError:
                return None
            if abs(ours - own) <= _AGREEMENT[logits.itemsize] * (abs(own) + 0.01):
                return shift
    return None


@dataclass(frozen=True)
class Scores:
    """A loss is `sums.sum() / counts.sum()`. A row counts 1, or its tokens that have labels."""

    sums: Tensor
    counts: Tensor

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    @classmethod
    def by_row(cls, losses: Tensor) -> Scores:
        return cls(losses.double(), torch.ones(len(losses), dtype=torch.float64))

    def error_against(self, other: Scores) -> float:
        """The standard error of the difference d of two means, paired by row.

        By the delta method, it is sqrt(rows) sd(sums - other sums - d counts) / sum(counts).
        """
        residuals = self.sums - other.sums - (self.mean - other.mean) * self.counts
        return float(residuals.std() * len(residuals) ** 0.5 / self.counts.sum())

    @classmethod
    def joined(cls, parts: Iterable[Scores]) -> Scores:
        return cls(*map(torch.cat, zip(*((p.sums, p.counts) for p in parts), strict=True)))


class Scorer:
    """Scores rows from one pass where the loss is a standard one, and else one row at a time."""

    def __init__(self, model: nn.Module, sample: Batch, loss: Loss | None = None) -> None:
        self.loss = loss or supervised_loss
        batch = for_model(sample, model)
        self.shift = None if loss is not None else label_shift(model, batch)
        outputs = None
        if self.shift is not None:
            with evaluating(model):
                outputs = calling.forward(model, inputs_and_labels(batch, model)[0])
        self.kind = label_kind(model, labels := collation.split(batch)[1], outputs)
        # PyTorch's binary cross-entropy takes its classes as floats, so these may be either.
        guessed = self.kind == "regression" and not (loss or calling.takes_labels(model))
        if guessed and labels.unique().tolist() == [0, 1]:
            raise InputError("Labels are 0.0 and 1.0. Give integers for classes, or give loss=.")

    def __call__(self, model: nn.Module, batches: Iterable[Batch]) -> Scores:
        # Seeded, so that a collator which masks or augments shows every model the same rows.
        with evaluating(model, 0):
            found = Scores.joined(self._batch(model, for_model(b, model)) for b in batches)
        if not found.counts.any():
            raise InputError("No held-out token has a label. Check the collator's labels.")
        return found

    def _batch(self, model: nn.Module, batch: Batch) -> Scores:
        if self.shift is not None:
            inputs, labels = inputs_and_labels(batch, model)
            sums = row_losses(calling.forward(model, inputs), labels, shift=self.shift)
            return Scores(sums.cpu().double(), scored_counts((inputs, labels), self.shift).double())
        counts = scored_counts(batch).double()
        means = torch.zeros_like(counts)
        for row in counts.nonzero()[:, 0].tolist():
            means[row] = float(self.loss(model, collation.take(batch, slice(row, row + 1))))
        return Scores(counts * means, counts)

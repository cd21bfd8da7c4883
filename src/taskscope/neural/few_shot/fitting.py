"""A classifier from a few labels: initialized from the support, and then fine-tuned.

With features z, the prediction is p = softmax(scale W z / |z| + b), where row c of W starts as the
direction of class c's mean in the support. Tuning lowers the cross-entropy on the support, and
transduction also entropy mean H(p) - balance H(mean p) on the queries, for Shannon's entropy H
(Dhillon, Chaudhari, Ravichandran and Soatto, arXiv 1909.02729).
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
import torch
from scipy.stats import entropy as shannon
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number
from taskscope.core.errors import InputError, Notice, notices
from taskscope.neural.few_shot import networks
from taskscope.neural.few_shot.networks import CosineHead, Features, Representation
from taskscope.neural.training import context
from taskscope.neural.training.batches import fingerprint, fingerprints
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import Batch, row_count, take
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict, share_right
from taskscope.neural.training.optimizers import in_epochs
from taskscope.neural.training.rows import Inputs
from taskscope.neural.training.storing import Chain, StoredResult
from taskscope.neural.training.tasks import Layout, by_columns, read_classes
from taskscope.neural.training.weights import private_copy

Method = Literal["initial", "fine_tune", "transductive"]

_EPOCHS = 25
_COLLAPSE = 0.75  # of the effective number of predicted classes, against the initial head's
_KEPT_INITIAL = "No epoch beat the initial head on the validation rows, so that head is kept."


@dataclass(frozen=True, kw_only=True, eq=False)
class FewShot(StoredResult, kind="few-shot classifier"):
    """A classifier for new classes.

    Attributes
    ----------
    model, initial
        The classifier, and the one before any tuning. Their outputs follow `classes`.
    shots
        The support's rows in each class.
    shares, initial_shares
        The share of the queries that each of the two puts in each class; None without queries.
    accuracy, initial_accuracy
        On the validation rows, which also chose the epoch; None without them.
    """

    _page = "neural.few_shot"
    _left_out = ("model", "initial")

    model: nn.Module = field(repr=False)
    initial: nn.Module = field(repr=False)
    classes: Array
    shots: Array
    shares: Array | None
    initial_shares: Array | None
    accuracy: float | None
    initial_accuracy: float | None
    settings: dict[str, Any] = field(repr=False)
    warnings: tuple[Notice, ...]
    _sample: Tensor = field(repr=False)

    def predict_proba(self, inputs: Any, *, initial: bool = False) -> Array:
        """(rows, classes). These rank the classes, but are not calibrated."""
        network = self.initial if initial else self.model
        inputs = by_columns(inputs, self.settings.get("columns"))
        return Layout(self._sample.shape[1:]).probabilities(network, inputs)

    def predict(self, inputs: Any, *, initial: bool = False) -> Array:
        """A label for each row; with `initial`, by the head that no tuning has touched."""
        return np.asarray(self.classes[self.predict_proba(inputs, initial=initial).argmax(axis=1)])


def fit_few_shot(
    support: Any,
    queries: Any = None,
    *,
    model: nn.Module | None = None,
    trunk: nn.Module | None = None,
    method: Method = "fine_tune",
    representation: Representation = "hidden",
    freeze: bool = False,
    scale: float = 1.0,
    entropy: float = 1.0,
    balance: float = 0.0,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float = 5e-5,
    batch_size: int = 75,
    augment: Callable[[Tensor], Tensor] | None = None,
    training_mode: bool = False,
    validation: Any = None,
    patience: int | None = None,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> FewShot:
    """Learn new classes from a few rows of each (Dhillon et al., 2020).

    The head starts at each class's mean feature, and scores by `scale` times the cosine.

    Parameters
    ----------
    support, queries
        The labeled rows, as (X, y) or a DataLoader, and the unlabeled rows to be predicted.
    model, trunk
        A pretrained network with a head, or one without. It is copied. With neither, X holds
        frozen embeddings.
    method
        "initial" is the nearest class mean by cosine. From there, each epoch of "fine_tune" is
        one step of Adam on the support, and "transductive" adds one on the queries.
    representation
        "hidden" is what enters the last linear layer of `model`, "logits" is ReLU of its
        outputs, as published, and "outputs" takes it as a trunk.
    epochs, steps
        By default 25 epochs.
    freeze
        Tune the head alone. The features are then computed once.
    scale
        A factor on the cosines.
    entropy, balance
        The weights of the queries' mean entropy, which is lowered, and of the entropy of their
        mean prediction, which is raised. The second assumes classes of about equal size.
    batch_size
        Rows that pass through the network at once. Every step still uses the whole set.
    augment
        A random change to a batch of inputs, made at each step.
    training_mode
        Turn on dropout and batch-norm updates, as published. Queries then leak into the statistics.
    validation
        More labeled rows. They choose the epoch, or the initial head if no epoch beats it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.fit_few_shot((X[::50], y[::50])).predict(X[1::50]).tolist()
    [0, 1, 2]
    """
    if model is not None and trunk is not None:
        raise InputError("Give a network with a head as model, or one without as trunk, not both.")
    backbone, representation = (model, representation) if trunk is None else (trunk, "outputs")
    epochs = in_epochs(epochs, steps, 2 if method == "transductive" else 1, _EPOCHS)
    settings: dict[str, Any] = {
        "method": choice("method", method, get_args(Method)),
        "representation": choice("representation", representation, get_args(Representation)),
        "freeze": freeze,
        "scale": number("scale", scale, low=0, strict=True),
        "entropy": number("entropy", entropy, low=0),
        "balance": number("balance", balance, low=0),
        "lr": number("lr", lr, low=0),
        "batch_size": count("batch_size", batch_size),
        "training_mode": training_mode,
    }
    if method == "transductive" and queries is None:
        raise InputError("Transductive fine-tuning learns from the queries. Give them too.")
    if balance and method != "transductive":
        raise InputError("balance acts on the queries. Pass method='transductive' with it.")
    task = read_classes("support", support)
    X, y, held_out = task.X, task.y, task.validating(validation)
    unlabeled = None if queries is None else task.unlabeled(queries, "queries")

    place = context.resolve_device(device, backbone)
    features = Features.around(backbone, representation, X).to(place)
    head = CosineHead(networks.class_directions(features.of(X), y), scale).to(
        place, context.float_type(features)
    )
    initial = Chain(features, head).eval()
    tuned = initial
    if method != "initial" and count("epochs", epochs, low=0):
        if freeze:
            features.requires_grad_(False)
        tuned = private_copy(initial)
        once = (freeze or backbone is None) and augment is None
        encode: Callable[[Any], Inputs] = features.of if once else lambda rows: rows
        batches: list[tuple[Inputs, ...]] = [(encode(X), y)]
        if method == "transductive" and unlabeled is not None:
            batches.append((encode(unlabeled),))
        scored = held_out and (encode(held_out[0]), held_out[1])
        data = X, y, unlabeled, *(held_out or ())
        train(
            tuned[1] if once else tuned,
            batches,
            loss=Objective(entropy, balance, batch_size, augment),
            lr=lr,
            epochs=epochs,
            validation=(lambda network: 1 - share_right(network, *scored)) if scored else None,
            patience=patience,
            checkpoint=checkpoint,
            identity=_identity(settings, initial, *data) if checkpoint else None,
            training_mode=training_mode and not freeze,
            seed=seed,
            description="Fine-tuning",
        )

    texts = {}
    accuracy = initial_accuracy = shares = initial_shares = None
    if held_out is not None:
        accuracy, initial_accuracy = (share_right(one, *held_out) for one in (tuned, initial))
        if tuned is not initial and accuracy <= initial_accuracy:
            tuned, accuracy = initial, initial_accuracy
            texts["kept_initial"] = _KEPT_INITIAL
    if unlabeled is not None:
        shares, initial_shares = _shares(tuned, unlabeled), _shares(initial, unlabeled)
        texts["collapsed"] = _collapse(shares, initial_shares)
    return FewShot(
        model=tuned,
        initial=initial,
        classes=np.array(task.classes),
        shots=np.bincount(y),
        shares=shares,
        initial_shares=initial_shares,
        accuracy=accuracy,
        initial_accuracy=initial_accuracy,
        settings={**settings, "epochs": epochs, "seed": seed, **task.layout.settings},
        warnings=notices(texts),
        _sample=torch.empty(0, *X.shape[1:]),
    )


def _identity(settings: dict[str, Any], start: nn.Module, *data: Inputs | None) -> dict[str, Any]:
    weights = [fingerprint(start.parameters(), prefix="")]
    return {**settings, "data set": fingerprints(*data), "backbone": weights}


def _shares(model: nn.Module, inputs: Inputs) -> Array:
    logits = predict(model, inputs)
    return np.bincount(logits.argmax(dim=1).numpy(), minlength=logits.shape[1]) / len(logits)


def _collapse(shares: Array, initial_shares: Array) -> str:
    """Putting every query in one class minimizes the entropy, and tuning can drift that way."""
    after, before = np.exp(shannon(shares)), np.exp(shannon(initial_shares))
    text = (
        f"Tuning drew the queries from about {before:.1f} classes into {after:.1f}, and the "
        f"largest holds {shares.max():.0%}. Unless you expect that, predict with initial=True, "
        "lower lr, or add balance."
    )
    return text if after < _COLLAPSE * before else ""


@dataclass(frozen=True)
class Objective:
    """For (X, y), the cross-entropy. For (X,), entropy * mean H(p) - balance * H(mean p).

    Classes count alike: a head of unit vectors starts unsure, and would drift to the largest.
    It sets the gradients itself, a chunk at a time, so memory does not grow with the set.
    """

    entropy: float
    balance: float
    batch_size: int
    augment: Callable[[Tensor], Tensor] | None = None

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        inputs = batch[0] if self.augment is None else self.augment(copy.deepcopy(batch[0]))
        rows = row_count(inputs)
        picks = torch.arange(rows).tensor_split(count := math.ceil(rows / self.batch_size))
        chunks = [take(inputs, places) for places in picks]
        log_shares = None
        if len(batch) == 1 and self.balance and count > 1:
            with torch.no_grad():
                log_shares = _log_shares(torch.cat([forward(model, chunk) for chunk in chunks]))
        total = []
        for place, chunk in enumerate(chunks):
            logits = context.at_least_single(forward(model, chunk))
            if len(batch) == 2:
                sizes, own = batch[1].bincount(), batch[1].tensor_split(count)[place]
                each = functional.cross_entropy(logits, own, reduction="none") / sizes[own]
                loss = each.mean() * rows / sizes.count_nonzero()
            else:
                loss = self._on_queries(logits, log_shares)
            loss = loss * len(logits) / rows
            torch.autograd.backward(loss)
            total.append(loss.detach())
        return torch.stack(total).sum()

    def _on_queries(self, logits: Tensor, log_shares: Tensor | None) -> Tensor:
        """entropy * mean H(p) + balance * mean(p) . ln s, for p = softmax(logits).

        `logits` is (rows, classes). `log_shares` is ln s, (classes,), for the mean prediction s
        over the whole set; None takes s from these rows.
        """
        log_p = logits.log_softmax(dim=1)
        loss = -self.entropy * (log_p.exp() * log_p).sum(dim=1).mean()
        if not self.balance:
            return loss
        # With s the mean prediction held fixed, mean(p) . ln s has the value and the gradient of
        # -H(mean p), and is a sum over chunks.
        fixed = _log_shares(logits.detach()) if log_shares is None else log_shares
        return loss + self.balance * logits.softmax(dim=1).mean(dim=0) @ fixed


def _log_shares(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=1).logsumexp(dim=0) - math.log(len(logits))

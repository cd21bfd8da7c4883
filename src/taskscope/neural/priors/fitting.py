"""Train a deep reference prior, for semi-supervised learning or for transfer, and judge it.

`objective` states the model and its loss (Gao, Ramesh and Chaudhari, arXiv 2202.00187).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number, seeded_rng
from taskscope.core.errors import InputError, Notice, notices
from taskscope.neural.priors.objective import (
    STEPS_PER_EPOCH,
    Averaged,
    Ensemble,
    Objective,
    Parts,
    View,
    default_views,
    draws,
    make_particles,
    mutual_information,
    swapped,
)
from taskscope.neural.training.batches import Drawn, fingerprints
from taskscope.neural.training.context import Device, File, seeded
from taskscope.neural.training.features import PROBE_ROWS, Probe
from taskscope.neural.training.loop import History, train
from taskscope.neural.training.losses import hits, predict, share_right
from taskscope.neural.training.optimizers import in_steps, nesterov, rows_per_step, slowdown
from taskscope.neural.training.rows import Inputs
from taskscope.neural.training.storing import StoredResult, record
from taskscope.neural.training.tasks import Layout, by_columns, read_classes
from taskscope.neural.training.weights import Buildable, private_copy

_MOST_CELLS = 10**8  # in the tables of label combinations, for one batch
_PROBED_ROWS = 2048
_STEPS, _BATCH_ROWS, _UNLABELED_RATIO, _RATE = 1000, 64, 7, 0.03


@record("validation")
@dataclass(frozen=True, kw_only=True)
class Validated:
    """Accuracy on the validation rows, which also chose each run's epoch.

    `labels_only` is that of the same ensemble trained on the target's labels alone, and
    `standard_error` is that of the paired difference from it. It covers the choice of
    validation rows, and not that of the labeled rows or the seed.
    """

    accuracy: float
    particles: tuple[float, ...]
    labels_only: float | None = None
    standard_error: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class DeepPrior(StoredResult, kind="deep reference prior"):
    """An ensemble of particles, with outputs that follow `classes`.

    Attributes
    ----------
    model, labels_only
        The ensemble, with its networks in `.particles`; and the one that it was compared with.
    information
        What the labels of `order` rows would reveal about the particle, in nats.
    confident, shares
        The share of predictions above the threshold, and of rows that go to each class. These
        three are measured on the unlabeled rows, or if there are none on the labeled ones.
    train_loss
        The mean over each hundred steps.
    """

    _page = "neural.deep_prior"
    _left_out = ("model", "labels_only")

    model: Ensemble = field(repr=False)
    labels_only: Ensemble | None = field(repr=False)
    classes: Array
    rows: dict[str, int]
    information: float
    confident: float
    shares: Array
    validation: Validated | None
    train_loss: list[float] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    warnings: tuple[Notice, ...]
    _sample: Tensor = field(repr=False)

    def predict_proba(self, inputs: Any) -> Array:
        """(rows, classes), from the mean of the particles' logits. These are not calibrated."""
        inputs = by_columns(inputs, self.settings.get("columns"))
        return Layout(self._sample.shape[1:]).probabilities(self.model, inputs)

    def predict(self, inputs: Any) -> Array:
        """The likeliest class for each row."""
        return np.asarray(self.classes[self.predict_proba(inputs).argmax(axis=1)])


def particle_logits(ensemble: Ensemble, inputs: Inputs) -> Tensor:
    """(particles, rows, classes), in evaluation mode."""
    logits = torch.stack([predict(particle, inputs) for particle in ensemble.particles])
    return logits[..., : ensemble.classes].double()


def validated(ensemble: Ensemble, rival: Ensemble | None, rows: tuple[Inputs, Tensor]) -> Validated:
    """The accuracies on `rows`, and the paired standard error against `rival`."""
    own = hits(ensemble, *rows)
    each = (particle_logits(ensemble, rows[0]).argmax(dim=2) == rows[1]).double().mean(dim=1)
    other = None if rival is None else hits(rival, *rows)
    return Validated(
        accuracy=float(own.mean()),
        particles=tuple(each.tolist()),
        labels_only=None if other is None else float(other.mean()),
        standard_error=None if other is None else float((own - other).std()) / math.sqrt(len(own)),
    )


def run_warnings(scores: Validated | None, unsure: bool, swaps: bool) -> dict[str, object]:
    """Warnings for a run that used more than the target's labels."""
    texts = {}
    if scores is None or scores.labels_only is None or scores.standard_error is None:
        texts["not_compared"] = (
            "Unlabeled and source rows can do harm. Give validation rows, with compare=True, to "
            "set this ensemble against one that learns from the labels alone."
        )
    elif scores.accuracy - scores.labels_only <= scores.standard_error:
        texts["no_gain"] = (
            f"On the validation rows this ensemble scores {scores.accuracy:.1%}, and the "
            f"labels alone give {scores.labels_only:.1%}, so no gain is shown. The simpler "
            "ensemble is in labels_only."
        )
    return texts | {
        "never_confident": unsure
        and "Hardly any unlabeled row passes the threshold, so they taught little. Train for more "
        "steps, or lower the threshold.",
        "no_natural_view": swaps
        and "Tables and embeddings have no natural strong view, so features were swapped between "
        "rows. If you know a change that keeps the label, pass it as strong.",
    }


def deep_reference_prior(
    labeled: Any,
    unlabeled: Any = None,
    *,
    source: Any = None,
    labels: Literal["shared", "disjoint"] = "disjoint",
    model: Buildable | None = None,
    particles: int = 4,
    order: int = 2,
    diversity: float = 0.05,
    weak_share: float = 1 / 3,
    threshold: float = 0.95,
    unlabeled_weight: float | None = None,
    source_weight: float = 0.5,
    weak: View | None = None,
    strong: View | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    unlabeled_batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float = 5e-4,
    averaging: float = 0.999,
    validation: Any = None,
    compare: bool = True,
    patience: int | None = None,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> DeepPrior:
    """Train networks that fit the labels, are each sure of unlabeled rows, and differ on them.

    The loss is CE + (H_yw - diversity H_y) / (1 - weak_share^2) (Gao, Ramesh and Chaudhari, 2022).
    H_yw is each particle's entropy over a weak and a strong view of an unlabeled row, and H_y is
    the ensemble's entropy over the labels of `order` rows.

    The loss has classes^order cells for each tuple of rows.

    Parameters
    ----------
    labeled, unlabeled
        The target's (X, y) and its further X, as arrays or DataLoaders.
    source, labels
        A related task's (X, y), and whether its labels are the target's or need their own head.
    model
        A network, whose trunk every particle starts from, or a function that makes a new one for
        each. Its last linear layer is replaced. By default, a perceptron or convolutional network.
    weak_share, threshold
        The weak view's part in H_yw, and the confidence that it needs for a row to count.
    unlabeled_weight, source_weight
        Factors on the two further terms. The first is 1 by default, or 0.5 with a source.
    weak, strong
        Random changes to a batch that keep its labels. By default images are flipped and shifted,
        and for the strong view distorted; sequences hide tokens, and other rows swap features.
    steps, epochs, batch_size, unlabeled_batch_size
        By default 1,000 steps, on 64 labeled rows and 7 times as many unlabeled ones. An epoch is
        as many steps as would pass over the labeled rows.
    lr, weight_decay
        Of each particle, for SGD with Nesterov momentum. By default 0.03, and less for a
        pretrained model.
    averaging
        The decay of the moving average of the weights, which is what predicts.
    validation, compare
        Labeled rows, scored every 100 steps to choose the weights. With `compare`, a second
        ensemble is trained on the labels alone, to show whether the other rows helped.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.deep_reference_prior((X[::10], y[::10]), X, steps=5).predict_proba(X).shape
    (150, 3)
    """
    task = read_classes("labeled", labeled)
    X, classes = task.X, np.array(task.classes)
    batch_size = rows_per_step(batch_size, X, _BATCH_ROWS)
    if unlabeled_batch_size is None:
        unlabeled_batch_size = _UNLABELED_RATIO * rows_per_step(None, X, _BATCH_ROWS)
    steps = in_steps(epochs, steps, len(X) / batch_size, _STEPS)
    if unlabeled_weight is None:
        unlabeled_weight = 1.0 if source is None else 0.5
    terms: dict[str, Any] = {
        "order": count("order", order),
        "diversity": number("diversity", diversity, low=0),
        "weak_share": number("weak_share", weak_share, low=0, high=0.99),
        "threshold": number("threshold", threshold, low=0, high=1),
        "unlabeled_weight": number("unlabeled_weight", unlabeled_weight, low=0),
        "source_weight": number("source_weight", source_weight, low=0),
    }
    settings: dict[str, Any] = terms | {
        "labels": choice("labels", labels, ("shared", "disjoint")),
        "particles": (particles := count("particles", particles)),
        "steps": count("steps", steps),
        "batch_size": batch_size,
        "unlabeled_batch_size": count("unlabeled_batch_size", unlabeled_batch_size, low=order),
        "lr": _RATE if lr is None else number("lr", lr, low=0),
        "weight_decay": number("weight_decay", weight_decay, low=0),
        "averaging": number("averaging", averaging, low=0, high=1),
        "seed": seed,
    }
    parts: dict[str, tuple[Inputs, ...]] = {"labeled": (X, task.y)}
    outputs = len(classes)
    if source is not None:
        if labels == "shared":
            rows = task.more(source, name="source")
        else:
            rows = read_classes("source", source, task.layout)
            outputs += len(rows.classes)
        parts["source"] = rows.X, rows.y
    if unlabeled is not None:
        parts["unlabeled"] = (task.unlabeled(unlabeled, "unlabeled"),)
    held_out = task.validating(validation)
    if particles * len(classes) ** order * unlabeled_batch_size / order > _MOST_CELLS:
        raise InputError(
            f"{len(classes)} classes make too many combinations of {order} labels. Lower order."
        )

    views = default_views(X)
    objective = Objective(
        weak=weak or views[0], strong=strong or views[1], shared_labels=labels == "shared", **terms
    )
    networks = make_particles(model, X, count=particles, outputs=outputs, seed=seed)
    start = Ensemble(networks, len(classes))
    factor = slowdown(networks[0]) if lr is None and model is not None else 1.0
    # The loss is a mean over the particles, which these factors undo.
    sgd = nesterov(settings["lr"] * particles, weight_decay / particles)

    def fit(given: Parts, path: File) -> tuple[Ensemble, History]:
        pair = Averaged(private_copy(start), averaging)
        sizes = dict.fromkeys(given, batch_size) | {"unlabeled": settings["unlabeled_batch_size"]}
        data = [tensor for tensors in (*given.values(), held_out or ()) for tensor in tensors]
        history = train(
            pair,
            Drawn(partial(draws, given, sizes), STEPS_PER_EPOCH),
            loss=objective,
            # The live ensemble's weights come first, and its average's are not stepped.
            optimizer=lambda weights: sgd(weights[: len(weights) // 2]),
            slowed=(nn.ModuleList(next(one.children()) for one in pair.live.particles), factor),
            schedule=lambda done: math.cos(7 * math.pi * done / 16),
            steps=steps,
            validation=(lambda m: 1 - share_right(m.average, *held_out)) if held_out else None,
            patience=patience,
            on_step=lambda history: pair.follow(history.steps),
            checkpoint=path,
            identity={**settings, "data set": fingerprints(*data)} if path else None,
            seed=seed,
            device=device,
            description="Training particles",
        )
        return pair.average.eval(), history

    ensemble, history = fit(parts, checkpoint)
    rival = None
    if held_out and compare and len(parts) > 1:
        beside = Path(checkpoint).with_suffix(".labels-only.safetensors") if checkpoint else None
        rival, _ = fit({"labeled": parts["labeled"]}, beside)
    scores = validated(ensemble, rival, held_out) if held_out else None
    pool = parts.get("unlabeled", parts["labeled"])[0]
    tuples = max(min(len(pool), _PROBED_ROWS) // order, 1)  # whole ones, to measure the ensemble on
    probed = pool[np.resize(seeded_rng(seed).permutation(len(pool)), tuples * order)]
    logits = particle_logits(ensemble, probed)
    confident = float((logits.softmax(dim=2).amax(dim=2) >= threshold).double().mean())
    swaps = unlabeled is not None and objective.strong is swapped
    doubts = run_warnings(scores, unlabeled is not None and confident < 0.01, swaps)
    warnings = list(notices(doubts)) if len(parts) > 1 else []
    if model is not None and slowdown(networks[0]) < 1:
        warnings += _against_probe(networks[0], ensemble, parts["labeled"], seed)
    batches = torch.split(logits.log_softmax(dim=2), unlabeled_batch_size // order * order, dim=1)
    return DeepPrior(
        model=ensemble,
        labels_only=rival,
        classes=classes,
        rows={name: len(tensors[0]) for name, tensors in parts.items()},
        information=sum(mutual_information(b, order) * b.shape[1] for b in batches) / len(probed),
        confident=confident,
        shares=np.bincount(logits.mean(dim=0).argmax(dim=1), minlength=len(classes)) / len(probed),
        validation=scores,
        train_loss=history.train_loss,
        settings=settings | task.layout.settings,
        warnings=tuple(warnings),
        _sample=torch.empty(0, *X.shape[1:]),
    )


def _against_probe(start: Any, trained: Ensemble, labeled: Any, seed: int) -> list[Notice]:
    """`start` is a particle before training: its features, and then its head."""
    some = seeded_rng(seed).permutation(len(labeled[1]))[:PROBE_ROWS]
    X, y = labeled[0][some], labeled[1][some]
    with seeded(seed):
        probe = Probe.fit(start[0].of(X).double().numpy(), y.numpy())
        return probe.warning(1 - hits(trained, X, y).numpy())

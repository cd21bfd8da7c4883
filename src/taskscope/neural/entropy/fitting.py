"""Train a network by Entropy-SGD or Parle, through the one training loop."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product, repeat
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import count as whole_number
from taskscope.core.errors import InputError, Notice, notices, refuse_unknown
from taskscope.core.plain import plain
from taskscope.neural.entropy.langevin import EntropySGD, coupling_of, moving_norms
from taskscope.neural.entropy.parle import Parle, Workers
from taskscope.neural.training.batches import Data, Drawn, as_batches, fingerprint_of, to_device
from taskscope.neural.training.collation import Batch, simplified
from taskscope.neural.training.context import Device, File, seeded
from taskscope.neural.training.features import probe_warning
from taskscope.neural.training.loop import History, cosine, train
from taskscope.neural.training.losses import (
    Loss,
    inputs_and_labels,
    mean_loss,
    measure_norms,
    predict,
    supervised_loss,
)
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.optimizers import check_counts, check_length, slowdown
from taskscope.neural.training.reading import as_rows, is_streamed
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.weights import Buildable, private_copy, started, trainable

_EPOCHS = 100
_FEW_STEPS = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalEntropyFit(StoredResult, kind="local-entropy fit"):
    """A trained network, with one entry per round in each tuple.

    A round is as many outer steps as take each replica through the data once.
    """

    _page = "neural.local_entropy"
    _left_out = ("model",)

    train_loss: tuple[float, ...]  # of the inner iterates, over all replicas
    validation_loss: tuple[float, ...]  # of the averaged model; empty without validation data
    coupling: tuple[float, ...]
    spread: tuple[float, ...]  # the replicas' root-mean-square distance from their mean
    best_round: int | None  # counted from 0: the round whose weights `model` has
    steps: int  # outer ones
    gradients: int  # in all replicas together: the cost to compare with that of SGD
    warnings: tuple[Notice, ...]
    model: nn.Module = field(repr=False)
    settings: dict[str, Any] = field(repr=False)

    def outputs(self, X: Any) -> Array:
        """The model's outputs for each row: logits for classes."""
        return predict(self.model, X).numpy()


def train_local_entropy(
    data: Data,
    *,
    model: Buildable | None = None,
    replicas: int = 1,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 128,
    loss: Loss | None = None,
    schedule: Callable[[float], float] | None = cosine,
    validation: Data | None = None,
    patience: int | None = None,
    checkpoint: File = None,
    process_group: Any = None,
    seed: int = 0,
    device: Device = None,
    **options: Any,
) -> LocalEntropyFit:
    """Train a copy of `model` by Entropy-SGD, or with several replicas by Parle.

    For the loss f, both maximize ln of the integral of exp(-f(y) - coupling |x - y|^2 / 2) dy over
    the weights x (Chaudhari et al., arXiv 1611.01838 and 1707.00424).

    Parameters
    ----------
    data, validation
        (X, y), a Dataset or a DataLoader. The model ends at its best round on `validation`.
    model
        By default a perceptron, or for images a small convolutional network.
    epochs, steps
        Passes over the data by each replica, 100 by default, so the cost is that of epochs x
        replicas of SGD. Or the number of outer steps.
    loss
        (model, batch) -> mean loss. By default the model's own, cross-entropy or squared error.
    schedule
        The share of the run that is done -> a factor on the outer rate.
    patience
        Stop after this many rounds without a better validation loss.
    checkpoint
        A safetensors file to resume from, replaced after each round. All processes name the same.
    process_group
        A torch.distributed group to share the replicas. Each process makes the same call, with
        all of the data, and gets the same result.
    options
        For `EntropySGD` or `Parle`. Parle's `scoping` is by default 0.5 / batches in a pass,
        and `inner_lr` is by default lower for a pretrained model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.train_local_entropy((X, y), steps=2, inner_steps=5).gradients
    10
    """
    check_length(epochs, steps)
    check_counts(1, epochs=1 if epochs is None else epochs)
    batches = as_batches(data, batch_size, shuffle=True)
    count = count_batches(batches)
    default = partial(_default_network, batches, seed)
    network = started(default if model is None else model, seed, device)
    start = private_copy(network) if slowdown(network) < 1 else None  # for a linear probe
    workers = Workers(process_group)
    optimizer = _optimizer(network, replicas, workers, count, {**options, "seed": seed})
    inner_steps = optimizer.defaults["inner_steps"]
    if steps is None:
        steps = math.ceil((epochs := epochs or _EPOCHS) * count / inner_steps)
    else:
        epochs = math.ceil(whole_number("steps", steps) * inner_steps / count)
    settings = {"replicas": replicas, **optimizer.defaults, "epochs": epochs}
    batch_loss = loss or supervised_loss
    held_out: Any = None if validation is None else as_batches(validation, 1024)

    seen: list[float] = []  # the losses of this round

    def noted_loss(network: nn.Module, batch: Batch) -> Tensor:
        value = batch_loss(network, batch)
        seen.append(float(value.detach().mean()))
        return value

    def end_round(_: History) -> None:
        group, mean = optimizer.param_groups[0], workers.mean(math.fsum(seen) / len(seen))
        spread = optimizer.spread() if isinstance(optimizer, Parle) else 0.0
        # Kept in the optimizer, so that checkpoints carry them.
        group.setdefault("rounds", []).append((mean, coupling_of(group), spread))
        seen.clear()

    def score(network: nn.Module) -> float:
        measure_norms(network, moving_norms(network), batches, batch_loss)
        # Processes that differ by rounding must still stop at the same round.
        return workers.mean(mean_loss(network, held_out, batch_loss))

    history = train(
        network,
        _round(batches, count, workers.share(replicas), inner_steps),
        loss=noted_loss,
        optimizer=optimizer,
        schedule=schedule,
        steps=steps,
        validation=None if held_out is None else score,
        patience=patience,
        on_epoch=end_round,
        checkpoint=checkpoint,
        identity={
            "data set": fingerprint_of(batches),
            "number of batches": count,
            **plain({name: value for name, value in settings.items() if name != "epochs"}),
        },
        seed=seed,
        description="Entropy-SGD" if replicas == 1 else "Parle",
    )
    if held_out is None:
        measure_norms(network, moving_norms(network), batches, batch_loss)
    losses, couplings, spreads = zip(*optimizer.param_groups[0]["rounds"], strict=True)
    warnings = _warnings(history.steps, replicas, spreads)
    if start is not None and loss is None and not is_streamed(data):
        rows = as_rows(data, "data", seed)
        warnings += tuple(probe_warning(start, network, rows, rows, seed=seed))
    return LocalEntropyFit(
        train_loss=losses,
        validation_loss=tuple(history.validation_loss),
        coupling=couplings,
        spread=spreads,
        best_round=history.best_epoch,
        steps=history.steps,
        gradients=history.steps * inner_steps * replicas,
        warnings=warnings,
        model=network.eval(),
        settings=settings,
    )


class _SavedWhole(Parle):
    """Every process writes all replicas, so a kill cannot leave them at different rounds."""

    def state_dict(self) -> dict[str, Any]:
        return self.full_state_dict()


def _optimizer(
    model: nn.Module, replicas: int, workers: Workers, batches: int, options: dict[str, Any]
) -> EntropySGD | Parle:
    kind = EntropySGD if replicas == 1 else Parle
    parameters = inspect.signature(kind).parameters
    known = sorted(parameters.keys() - {"params"})
    refuse_unknown(f"{kind.__name__} has no option", options, known)
    weights = trainable(model)
    options = {"inner_lr": parameters["inner_lr"].default * slowdown(model), **options}
    if replicas == 1:
        return EntropySGD(weights, **options)
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    for weight in frozen if workers.rank else ():  # about to be overwritten, so not the user's
        weight.data = weight.detach().clone()
    workers.copy_from_first(frozen)
    options = {"scoping": 0.5 / batches, **options}
    return _SavedWhole(weights, replicas=replicas, process_group=workers.group, **options)


def _default_network(batches: Iterable[Batch], seed: int) -> nn.Module:
    """A network sized from the data: an output per numeric label, or per class (2 at least)."""
    outputs = 2
    with seeded(seed):
        for batch in batches:
            inputs, labels = inputs_and_labels(to_device(batch, torch.device("cpu"), torch.float32))
            if labels.is_floating_point():
                outputs = labels[0].numel()
                break
            outputs = max(outputs, int(labels.max()) + 1)
    return default_network(getattr(simplified(inputs), "shape", ())[1:], outputs, seed=seed)


def _warnings(steps: int, replicas: int, spreads: tuple[float, ...]) -> tuple[Notice, ...]:
    found = {
        "few_steps": steps < _FEW_STEPS
        and f"Under {_FEW_STEPS} outer steps seldom train a network, and this run took {steps}. "
        "Raise epochs, or lower inner_steps or batch_size.",
        "identical_replicas": (replicas > 1 and not any(spreads))
        and "The replicas never differed, so all but one were wasted. They saw the same batches: "
        "keep batch_size below the number of rows, and give a DataLoader shuffle=True and no "
        "generator of its own.",
    }
    return notices(found)


def count_batches(batches: Iterable[Batch]) -> int:
    """The number of batches, which must not be 0. A stream is read through to count them."""
    with seeded(0):
        count = operator.length_hint(batches) or sum(1 for _ in batches)
    if not count:
        raise InputError("The data gave no batches. Check that it has rows.")
    return count


def _round(batches: Iterable[Batch], count: int, replicas: range, inner_steps: int) -> Drawn:
    """As many outer steps as take each replica through the data at least once.

    A replica's batches depend on its number, not on which others this process runs.
    """
    turns = range(math.ceil(count / inner_steps)), replicas, range(inner_steps)

    def draw() -> Iterator[Batch]:
        key = int(torch.randint(2**62, ()))
        streams = {replica: chain.from_iterable(repeat(batches)) for replica in replicas}
        for step, replica, inner in product(*turns):
            # Shuffling and augmentation draw on the global generator as they go.
            with seeded(key, replica, step, inner):
                batch = next(streams[replica])
            yield batch

    return Drawn(draw, math.prod(map(len, turns)))

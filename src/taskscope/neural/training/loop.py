"""The training loop."""

import itertools
import math
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from taskscope.core.checks import number
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.neural.training import context
from taskscope.neural.training.batches import (
    Data,
    as_batches,
    fingerprint_of,
    generators_of,
    to_device,
)
from taskscope.neural.training.checkpoints import Checkpoint, checked
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.losses import Loss, mean_loss, supervised_loss
from taskscope.neural.training.optimizers import MasterWeights, adamw, check_counts, slow_down
from taskscope.neural.training.rows import Rows
from taskscope.neural.training.weights import own_state, restore, snapshot, trainable

_CHECKPOINT = "training checkpoint"
_MOMENTS = {"exp_avg", "exp_avg_sq", "momentum_buffer"}


@dataclass(kw_only=True)
class History:
    """What a run has done so far. The lists have one entry per epoch."""

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    steps: int = 0  # of the optimizer
    batches: int = 0  # gradient evaluations: more than steps if the optimizer has an inner loop
    best_epoch: int | None = None  # counted from 0
    stopped_early: bool = False


Callback = Callable[[History], bool | None]  # if it returns True, training stops


def cosine(done: float) -> float:
    """A schedule that falls from the full learning rate to zero."""
    return (1 + math.cos(math.pi * done)) / 2


def train(
    model: nn.Module,
    data: Data | Rows,
    *,
    loss: Loss = supervised_loss,
    optimizer: Optimizer | Callable[[list[nn.Parameter]], Optimizer] | None = None,
    lr: float = 1e-3,
    slowed: tuple[nn.Module, float] | None = None,
    weight_decay: float = 0.0,
    clip: float | None = None,
    schedule: Callable[[float], float] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 128,
    validation: Data | Rows | Callable[[Any], float] | None = None,
    patience: int | None = None,
    on_step: Callback | None = None,
    on_epoch: Callback | None = None,
    before_epoch: Callable[[int], None] | None = None,
    checkpoint: File = None,
    identity: Mapping[str, Any] | None = None,
    training_mode: bool = True,
    seed: int = 0,
    device: Device = None,
    description: str = "Training",
) -> History:
    """Train `model` in place. It stays on `device`, in the mode that it came in.

    Parameters
    ----------
    data
        A tuple of arrays, which is shuffled and cut into batches, or a source of batches.
    loss
        (model, batch) -> mean loss. To set the gradients itself, it returns a detached tensor.
    optimizer
        An optimizer, or a function of the trainable parameters that makes one. The default is
        AdamW with `lr` and `weight_decay`. It is stepped with a closure, and every call of the
        closure takes the next batch.
    slowed
        A pretrained part of the model, and the factor on its learning rate.
    clip
        The largest norm of a step's gradient.
    schedule
        The share of the run that is done -> a factor on each group's learning rate.
    epochs, steps
        Training ends at whichever comes first; with neither, after 20 epochs.
    validation
        Data to score with `loss` after each epoch, or a function of the model that is lower for
        better. The model ends with the weights of its best epoch.
    patience
        Stop after this many epochs in a row without a better validation loss.
    before_epoch
        Is given each epoch's number, from 0.
    checkpoint
        A safetensors file, replaced after each epoch. If it exists, training resumes from it and
        ends as an unbroken run would. State that a loss or callback changes belongs in buffers.
    identity
        Further plain values, by name, that must be unchanged for a checkpoint to resume.
    training_mode
        False keeps dropout off and batch-norm statistics fixed.
    """
    if epochs is None and steps is None:
        epochs = 20
    check_counts(0, epochs=epochs or 0, steps=steps or 0)
    check_counts(1, patience=1 if patience is None else patience)
    number("The learning rate", lr, low=0)
    if patience is not None and validation is None:
        raise InputError("patience stops training by the validation loss. Give validation data.")
    place = context.resolve_device(device, model)
    if device is not None:
        model.to(place)
    batches = as_batches(data, batch_size, shuffle=True)
    score: Any = validation
    if not (score is None or callable(score)):
        score = partial(mean_loss, data=as_batches(score, 1024), loss=loss)
    masters = MasterWeights([] if isinstance(optimizer, Optimizer) else trainable(model))
    if not isinstance(stepper := optimizer, Optimizer):
        weights = list(masters.of.values())
        stepper = stepper(weights) if stepper else adamw(weights, lr, weight_decay)
        if slowed is not None and slowed[1] != 1:
            slow = {masters.of[w] for w in slowed[0].parameters() if w.requires_grad}
            slow_down(stepper, slow, slowed[1])
    run = _Run(model, stepper, masters, batches, loss, place, epochs, steps, clip)
    file = Checkpoint(
        checkpoint, _CHECKPOINT, lambda: {**run.settings(seed), **(identity or {})}, "settings"
    )
    with file.saved(model=dict[str, Any], best=dict[str, Any] | None) as state:
        if state is not None:
            run.resume(state)
    history = run.history

    def every_step() -> Generator[None]:
        while not (history.stopped_early or run.finished()):
            if before_epoch is not None:
                before_epoch(len(history.train_loss))
            losses = []
            # A seed for each epoch lets a resumed run draw what the unbroken one would have.
            with context.seeded(seed, len(history.train_loss), device=place):
                for value in run.epoch(schedule):
                    losses.append(value)
                    history.stopped_early = bool(on_step and on_step(history))
                    yield
                    if history.stopped_early:
                        break
                run.check_weights()
                history.train_loss.append(sum(losses) / len(losses))
                if score is not None:
                    history.stopped_early |= run.validate(score) >= (patience or math.inf)
                history.stopped_early |= bool(on_epoch and on_epoch(history))
            if checkpoint is not None:
                file.write(**run.state())

    try:
        with context.in_mode(model, training=training_mode), closing(every_step()) as stepping:
            for _ in track(stepping, description, total=run.steps_left()):
                pass
    finally:
        stepper.zero_grad()
        if schedule is not None:
            run.scale_rates(1.0)
    if run.best is not None:
        model.load_state_dict(run.best, strict=False)
    return history


@dataclass(eq=False)
class _Run:
    """The state of one run: all that a checkpoint holds, and the steps that change it."""

    model: nn.Module
    optimizer: Optimizer
    masters: MasterWeights
    batches: Iterable[Batch]
    loss: Loss
    device: torch.device
    epochs: int | None
    steps: int | None
    clip: float | None
    history: History = field(default_factory=History)
    best: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.dtype = context.float_type(self.model)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.length = operator.length_hint(self.batches) or None  # a stream has none

    def finished(self) -> bool:
        return self._done(0) >= 1

    def steps_left(self) -> int | None:
        limits = [] if self.steps is None else [self.steps - self.history.steps]
        if self.epochs is not None and self.length:
            limits.append((self.epochs - len(self.history.train_loss)) * self.length)
        return min(limits, default=None)

    def scale_rates(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def epoch(self, schedule: Callable[[float], float] | None) -> Iterator[float]:
        """Step through the data once, yielding each step's loss."""
        start = self.history.batches
        remaining = iter(self.batches)
        # An inner loop that outlasts the epoch starts on the data again.
        again = itertools.chain.from_iterable(itertools.repeat(self.batches))
        for batch in remaining:
            if schedule is not None:
                self.scale_rates(schedule(self._done(self.history.batches - start)))
            yield self._step(itertools.chain([batch], remaining, again))
            if self.history.steps == self.steps:
                break
        if self.history.batches == start:
            raise InputError("The data gave no batches. Check that it has rows.")

    def check_weights(self) -> None:
        """A finite loss can have an infinite gradient, and the last step is seen by no loss."""
        weights = [w for group in self.optimizer.param_groups for w in group["params"] if w.numel()]
        if any(w.detach().mul(0).sum().isnan() for w in weights):
            raise InputError(
                f"The weights became infinite or NaN by step {self.history.steps}, though the loss "
                "was finite. Lower the learning rate, and look for a root or logarithm of zero."
            )

    def validate(self, score: Callable[[Any], float]) -> int:
        """Score the model, keep it if it is the best yet, and count the epochs since the best."""
        history = self.history
        with context.evaluating(self.model):
            value = float(score(self.model))
        if not math.isfinite(value):
            raise InputError(
                f"The validation loss is {value} after epoch {len(history.train_loss)}. "
                "Check the validation data for extreme values, or lower the learning rate."
            )
        if history.best_epoch is None or value < history.validation_loss[history.best_epoch]:
            history.best_epoch = len(history.validation_loss)
            self.best = snapshot(self.model)
        history.validation_loss.append(value)
        return len(history.validation_loss) - 1 - history.best_epoch

    def settings(self, seed: int) -> dict[str, Any]:
        """What must not have changed for a checkpoint to belong to this run."""
        return {
            "model": {name: list(weight.shape) for name, weight in self.model.named_parameters()},
            "data set": fingerprint_of(self.batches),
            "number of batches": self.length,
            "optimizer": type(self.optimizer).__name__,
            "learning rate": [float(rate) for rate in self.rates],
            "weight decay": [group.get("weight_decay") for group in self.optimizer.param_groups],
            "seed": seed,
        }

    def state(self) -> dict[str, Any]:
        return {
            "history": asdict(self.history),
            "model": own_state(self.model),
            "masters": list(self.masters.copies.values()),
            "optimizer": self.optimizer.state_dict(),
            "best": self.best,
            "generators": [one.get_state() for one in generators_of(self.batches)],
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        restore(self.model, state["model"])
        masters = state.get("masters", self.masters.copies)
        for own, value in zip(self.masters.copies.values(), masters, strict=True):
            own.detach().copy_(value)
        self.optimizer.load_state_dict(state["optimizer"])
        for weight, kept in self.optimizer.state.items():  # a fused step would not check
            if any(kept[name].shape != weight.shape for name in kept.keys() & _MOMENTS):
                raise ValueError("the optimizer's state does not fit the weights")
        self.history, self.best = checked(History, state["history"]), state["best"]
        if self.best is not None:  # format 1 kept the frozen weights too
            self.best = {name: self.best[name] for name in snapshot(self.model)}
        generators = generators_of(self.batches)
        for one, saved in zip(generators, state.get("generators", ()), strict=False):
            one.set_state(saved)

    def _done(self, batches_into_epoch: int) -> float:
        epoch = len(self.history.train_loss) + batches_into_epoch / (self.length or math.inf)
        shares = [(epoch, self.epochs), (self.history.steps, self.steps)]
        return max(done / limit if limit else 1.0 for done, limit in shares if limit is not None)

    def _step(self, batches: Iterator[Batch]) -> float:
        """Take one optimizer step, and return the loss of its first batch.

        Each call of the closure reads a new batch, so an optimizer may use several in a step.
        """
        losses = []

        def closure() -> Any:
            self.optimizer.zero_grad()
            with torch.enable_grad():
                value = self.loss(self.model, to_device(next(batches), self.device, self.dtype))
                losses.append(self._finite(value))
                if value.requires_grad:
                    torch.autograd.backward(value)
            self.masters.take_gradients()
            if self.clip is not None:
                nn.utils.clip_grad_norm_(self.masters.of.values(), self.clip)
            self.history.batches += 1
            return value.detach()

        self.optimizer.step(closure)
        self.masters.update_model()
        self.history.steps += 1
        return losses[0]

    def _finite(self, loss: Tensor) -> float:
        """The loss as a float, or an InputError if it is not one finite number."""
        if loss.numel() != 1:
            raise InputError(f"The loss has shape {tuple(loss.shape)}. Return its mean instead.")
        value = float(loss.detach())
        if not math.isfinite(value):
            raise InputError(
                f"The loss became {value} at step {self.history.steps + 1}. Lower the learning "
                "rate, scale the inputs, and check them for missing values."
            )
        return value

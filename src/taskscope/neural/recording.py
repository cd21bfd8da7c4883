"""Callbacks that record a run for `taskscope map`, from Hugging Face's Trainer or Lightning.

Each becomes a subclass of its framework's callback when it is made, so that neither framework is
imported until then.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn

from taskscope.core.checks import count
from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.data.runs.outputs import is_causal, next_tokens
from taskscope.neural.training.batches import is_array
from taskscope.neural.training.context import resolve_device, seeded
from taskscope.neural.training.losses import predict, two_logits

if TYPE_CHECKING:
    from taskscope import Recorder

_GROWTH = 1.25  # predictions move fastest at first, so by default the gaps grow by this factor


class _Recording:
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        kind: type = cls
        return object.__new__(_with_bases(kind, cls._bases()))  # type: ignore[no-any-return]

    def __init__(self, recorder: Recorder, *, every: int | None = None) -> None:
        if getattr(recorder, "_inputs", None) is None:
            raise InputError("Give a ts.Recorder that has the inputs to predict.")
        if isinstance(getattr(recorder._inputs, "sampler", None), torch.utils.data.RandomSampler):
            raise InputError("A recording needs its rows in one order. Turn off shuffle.")
        self.recorder, self.every = recorder, None if every is None else count("every", every)
        self._last = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[0], (self.recorder,), vars(self)

    @staticmethod
    def _bases() -> tuple[type, ...]:
        raise NotImplementedError

    def _is_due(self, step: int) -> bool:
        return step % self.every == 0 if self.every else step >= _GROWTH * self._last

    def _record(self, model: nn.Module, step: int, *, writes: bool) -> None:
        """Every process predicts, since a sharded model needs them all, and the first writes."""
        if step == self._last:
            return
        recorder, self._last = self.recorder, step
        if is_array(recorder._inputs):
            if writes:
                recorder.record(model, step)
            return
        # Even an unshuffled DataLoader draws a random number, which would change the run.
        with seeded(0, device=resolve_device(None, model)):
            if is_causal(model):
                table, recorder._labels = next_tokens(model, recorder._inputs)
                if writes:
                    recorder._save(table, step)
                return
            logits = two_logits(predict(model, recorder._inputs, batch_size=recorder._batch_size))
        if logits.ndim != 2:
            raise InputError(
                f"A map needs one prediction for each row, and the outputs have the shape "
                f"{tuple(logits.shape)}. Record the logits of chosen tokens "
                "with recorder.record."
            )
        if writes:
            recorder._save(logits, step, logits=True)


@functools.cache
def _with_bases(cls: type, bases: tuple[type, ...]) -> Any:
    if all(issubclass(cls, base) for base in bases):
        return cls
    return type(cls.__name__, (cls, *bases), {"__module__": cls.__module__})


class RecordingCallback(_Recording):
    """For `transformers.Trainer(callbacks=[...])`: record before, during and after training.

    Parameters
    ----------
    recorder
        A `ts.Recorder`. Its inputs may be a tokenizer's output, a Dataset or a DataLoader.
    every
        The optimizer's steps between records. By default a quarter of the steps so far.
    """

    @staticmethod
    def _bases() -> tuple[type, ...]:
        return (require("transformers", extra="embeddings").TrainerCallback,)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Record the starting network."""
        self._record(given["model"], state.global_step, writes=state.is_world_process_zero)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Record if it is due."""
        if self._is_due(state.global_step) or control.should_training_stop:
            self._record(given["model"], state.global_step, writes=state.is_world_process_zero)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Record the final network."""
        # The Trainer may by now have gone back to its best checkpoint, which is of another step.
        if not args.load_best_model_at_end:
            self._record(given["model"], state.global_step, writes=state.is_world_process_zero)


class LightningRecordingCallback(_Recording):
    """For Lightning's `Trainer(callbacks=[...])`, with the arguments of `RecordingCallback`.

    The LightningModule's `forward` must give the logits.
    """

    @staticmethod
    def _bases() -> tuple[type, ...]:
        # Lightning is published under two names, each with a class of its own.
        loaded = [sys.modules.get(name) for name in ("lightning.pytorch", "pytorch_lightning")]
        packages = list(filter(None, loaded)) or [require("lightning.pytorch", extra="dev")]
        return tuple(package.Callback for package in packages)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """Record the starting network."""
        self._record(module, trainer.global_step, writes=trainer.is_global_zero)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any, **__: Any) -> None:
        """Record if it is due."""
        if self._is_due(trainer.global_step):
            self._record(module, trainer.global_step, writes=trainer.is_global_zero)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        """Record the final network."""
        self._record(module, trainer.global_step, writes=trainer.is_global_zero)

"""Runs of a whole network that differ only in their mixture, scored on held-out target rows."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number
from taskscope.core.errors import InputError, Notice
from taskscope.neural.mixtures.corpora import (
    CLIP,
    Corpus,
    Settings,
    mixed_batches,
    mixed_loss,
    read_corpora,
)
from taskscope.neural.mixtures.result import FittedNetwork
from taskscope.neural.mixtures.search import Losses, Runs, announce
from taskscope.neural.training import optimizers
from taskscope.neural.training.batches import Drawn, fingerprint
from taskscope.neural.training.checkpoints import Checkpoint, FinishedRuns
from taskscope.neural.training.context import seeded
from taskscope.neural.training.features import probe_warning
from taskscope.neural.training.language import language_rows
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import Loss, Scorer
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.reading import as_rows
from taskscope.neural.training.rows import row_digests
from taskscope.neural.training.weights import FROZEN, Buildable, own_state, private_copy, started

_KIND = "checkpoint of mixture runs"
_STEPS, _RATE, _BATCH_ROWS = 200, 2e-3, 32
# A small target alone is at its best early. Stopping every run at its best keeps a source from
# being credited for merely slowing the overfitting.
_STOPS = (1 / 8, 1 / 4, 1 / 2, 1)
_Watch = Callable[[nn.Module, int], None]  # of the network after each step, and that step
_TIMED_STEPS = 3


class MixtureRuns(Runs):
    """All runs start from the same weights, and read each task's rows in the same order.

    `tasks` has the target first. The other arguments are those of `advise`.
    """

    def __init__(
        self,
        tasks: Mapping[str, Any],
        model: Buildable,
        training: Training,
        group: Any = None,
        *,
        loss: Loss | None = None,
        tokenizer: Any = None,
        validation: Any = None,
    ) -> None:
        if loss is not None and not callable(loss):
            raise InputError(f"loss must be a function of (model, batch), not {loss!r:.40}.")
        self.names, seed = list(tasks), training.seed
        self._start = start = started(model, seed, training.device)
        tasks = {name: language_rows(data, start, tokenizer) for name, data in tasks.items()}
        validation = language_rows(validation, start, tokenizer)
        self._target = target = as_rows(tasks[self.names[0]], repr(self.names[0]), seed)
        size = optimizers.rows_per_step(
            training.batch_size, None, min(target.batch_size, _BATCH_ROWS)
        )
        steps = optimizers.in_steps(training.epochs, training.steps, len(target) / size, _STEPS)
        self.settings = settings = Settings(
            steps=count("steps", steps),
            batch_size=size,
            lr=number("lr", optimizers.default_rate(training.lr, _RATE, start), low=0, strict=True),
            weight_decay=number("weight_decay", training.weight_decay, low=0),
            seed=seed,
        )
        self._corpora = corpora = read_corpora(target, tasks, validation, group, steps * size, seed)
        self.sizes, self.groups = np.array(list(map(len, corpora.whole))), corpora.groups
        self.stops = np.unique(np.ceil(np.multiply(_STOPS, settings.steps)).astype(int))
        with seeded(seed):  # read once, so that every run is scored on the very same rows
            self._held_out = list(corpora.held_out.batches())
        self._scorer = Scorer(start, self._held_out[0], loss)
        began = time.perf_counter()
        self._before = self._scorer(start, self._held_out)
        self._scoring_seconds = time.perf_counter() - began
        self.counts, self._least = self._before.counts.numpy(), np.inf
        numeric = self._scorer.kind == "regression"
        self.kind = "regression" if numeric else "classification"
        self.metric = "loss" if self._scorer.shift is None else "mse" if numeric else "log_loss"
        # Of each corpus its size and some rows, since a whole one may take long to read.
        with seeded(0):
            self._samples = [row_digests(one.reader((0,), 8).take(8)) for one in corpora.whole]
        pairs = zip(corpora.whole, self._samples, strict=True)
        self.hashes = {one.name: fingerprint([], len(one), rows) for one, rows in pairs}
        self.finished = FinishedRuns(Checkpoint(training.checkpoint, _KIND, self._fingerprint))

    def announce(self, budget: int) -> None:
        """From a few steps, which also try every corpus on the model."""
        corpora, spent = self._corpora.searched, []
        for corpus in corpora:
            try:
                self._train([corpus], np.ones(1), 1, None)
            except InputError as error:
                raise InputError(f"In {corpus.name!r}: {error}") from error
        even = np.full(len(corpora), 1 / len(corpora))
        self._train(corpora, even, _TIMED_STEPS + 1, lambda *_: spent.append(time.perf_counter()))
        steps, step = self.settings.steps, (spent[-1] - spent[0]) / _TIMED_STEPS
        length = f"{steps:,} steps at a rate of {self.settings.lr:.2g}"
        seconds = step * steps + len(self.stops) * self._scoring_seconds
        announce(max(budget - len(self.finished), 1), length, seconds)

    def losses(self, mixture: Array) -> Losses:
        found = []

        def score(model: nn.Module, step: int) -> None:
            if step in self.stops:
                found.append(self._scorer(model, self._held_out).sums)

        def run() -> Tensor:
            self._train(self._corpora.searched, mixture, self.settings.steps, score)
            if not torch.stack(found).isfinite().all():
                raise InputError("A held-out loss is not finite. Lower lr, and check the rows.")
            return torch.stack(found)

        shape = len(self.stops), len(self.counts)
        losses = self.finished.get(repr(mixture.round(9).tolist()), shape, run)
        self._least = min(self._least, losses.sum(axis=1).min() / self.counts.sum())
        return Losses(losses, losses)

    def final(self, mixture: Array, stop: int, tried: Array) -> dict[str, Any]:
        """The same run with the held-out rows among the target's, up to the step `stop`."""
        network = self._train(self._corpora.whole, mixture, stop, None).eval()
        target, seed = self.names[0], self.settings.seed
        warnings = [
            Notice(
                "repeated_rows" if corpus.name == target else "overlap",
                corpus.name,
                f"{corpus.name} has copies of at least {len(corpus.skipped):,} held-out rows. They "
                "were left out of the runs that were scored.",
            )
            for corpus in self._corpora.searched
            if corpus.skipped
        ]
        if self._least >= self._before.mean:
            text = "No run lowered the held-out loss of the starting network. Try a lower lr."
            warnings.append(Notice("no_progress", target, text))
        if self._scorer.shift is False:
            warnings += probe_warning(self._start, network, self._target, self._target, seed=seed)
        model = FittedNetwork(module=network, kind=self._scorer.kind)
        notes = self._corpora.notes
        return {"model": model, "warnings": warnings, "notes": notes, "_settings": self.settings}

    def _train(
        self, corpora: Sequence[Corpus], shares: Array, steps: int, watch: _Watch | None
    ) -> nn.Module:
        """The first `steps` of a full run, as Hugging Face's Trainer would make them."""
        settings, model = self.settings, private_copy(self._start)
        size, decay, full = settings.batch_size, settings.weight_decay, max(settings.steps, steps)
        train(
            model,
            Drawn(partial(mixed_batches, corpora, shares, size, full, settings.seed), full),
            loss=mixed_loss(self._scorer.loss),
            optimizer=partial(optimizers.adamw, lr=settings.lr, weight_decay=decay, biases=False),
            clip=CLIP,
            schedule=lambda done: settings.rate(round(done * steps)) / settings.lr,
            steps=steps,
            on_step=watch and (lambda history: watch(model, history.steps)),
            seed=settings.seed,
        )
        return model

    def _fingerprint(self) -> str:
        """Of each corpus its size and some rows; of the network its shapes and its frozen base."""
        rows = [*self._samples, *map(row_digests, self._held_out)]
        shapes = [(n, tuple(w.shape), w.requires_grad) for n, w in self._start.named_parameters()]
        sizes = [(one.name, one.size) for one in self._corpora.searched]
        base = own_state(self._start).get(FROZEN, {}).values()
        return fingerprint(base, rows, shapes, sizes, self.metric, asdict(self.settings))

"""Runs in which each task has a head of its own on one trunk, scored on folds of the target.

No task trains on a held-out row, on a copy of it, or on its group.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from taskscope.advice.card.building import CardEvidence
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.diagnostics.labels import few_labels
from taskscope.core.arrays import Array, deal
from taskscope.core.checks import choice
from taskscope.core.errors import InputError, Notice, listing
from taskscope.core.links import connected
from taskscope.engine.folds import Fold
from taskscope.engine.likelihoods import for_classes
from taskscope.neural.mixtures.corpora import given_groups
from taskscope.neural.mixtures.search import Losses, Runs, announce, mixtures_of, weights_of
from taskscope.neural.sharing.fitting import fit
from taskscope.neural.sharing.recipe import Recipe
from taskscope.neural.training.batches import fingerprint, input_digests
from taskscope.neural.training.checkpoints import Checkpoint, FinishedRuns
from taskscope.neural.training.heads import MultiHead
from taskscope.neural.training.loop import History
from taskscope.neural.training.mixing import SideBySideBatches
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.rows import chained
from taskscope.neural.training.tasks import Task

# With fewer distinct rows than this share, and few features, equal rows are chance and no copies.
_DISTINCT = 0.8
_FEW_FEATURES = 30
_KIND = "checkpoint of paired runs"
_MOST_STOPS = 20
_WEIGHTS = np.array([0.03, 0.2, 1.0])
_NOT_IN_CARD = (
    "A network takes tensors and not named columns, so there is no importance, effect or formula."
)


def split_tasks(
    tasks: Sequence[Task], groups: Any, count: int, seed: int
) -> tuple[list[Fold], Array, list[Notice]]:
    """The folds, a group for each target row, and warnings of rows that occur twice."""
    name, sizes, warnings = tasks[0].name, [len(task) for task in tasks], []
    cuts = np.cumsum(sizes)[:-1]
    links = [np.arange(sum(sizes)), np.concatenate(given_groups(tasks, groups))]
    copies = pd.factorize(
        np.array([key for task in tasks for key in input_digests(task.X)], object)
    )[0]
    own, *others = np.split(copies, cuts)
    distinct = len(np.unique(own))
    features = math.prod(tasks[0].X.shape[1:] or [0])
    if distinct >= _DISTINCT * len(own) or not 0 < features <= _FEW_FEATURES:
        links.append(copies)
        if repeats := len(own) - distinct:
            message = f"{repeats:,} rows of {name} repeat others, and are held out with them."
            warnings.append(Notice("repeated_rows", name, message))
        for task, keys in zip(tasks[1:], others, strict=True):
            if shared := int(np.isin(keys, own).sum()):
                message = (
                    f"{task.name} shares {shared:,} of its {len(task):,} rows with the target. A "
                    "row that is held out of the target is held out of this source too."
                )
                warnings.append(Notice("overlap", task.name, message))
    codes = np.split(connected(links), cuts)
    if len(np.unique(codes[0])) < 2 * count:
        raise InputError(
            f"{name!r} has {len(np.unique(codes[0]))} independent rows or groups, and "
            f"{count} folds need {2 * count}. Give more rows, finer groups or fewer folds."
        )
    strata = tasks[0].y.numpy() * bool(tasks[0].classes)
    folds = []
    for held in deal(codes[0], strata, count, seed) == np.arange(count)[:, None]:
        allowed = tuple(~np.isin(theirs, codes[0][held]) for theirs in codes[1:])
        folds.append(Fold(np.flatnonzero(~held), np.flatnonzero(held), allowed))
    return folds, codes[0], warnings


class HeadRuns(Runs):
    """On one fold, all runs start from the same weights and see the same batches of the target.

    If `thorough`, a run is repeated on every fold and each source is tried at three weights. Else
    only the first fold is held out. Choices are by the squared error, which is steady on few rows.
    """

    def __init__(
        self,
        recipe: Recipe,
        tasks: Sequence[Task],
        training: Training,
        group: Any,
        folds: int,
        metric: str | None,
        *,
        thorough: bool,
    ) -> None:
        self._recipe, self._tasks, self._seed = recipe, tasks, training.seed
        target = tasks[0]
        self.kind = "classification" if target.classes else "regression"
        metrics = ("brier", "log_loss", "auc", "accuracy") if target.classes else ("mse", "mae")
        self.metric = choice(f"For {self.kind}, metric", metric or metrics[0], metrics)
        self._splits, self._codes, self._warnings = split_tasks(tasks, group, folds, self._seed)
        self._folds = self._splits if thorough else self._splits[:1]
        tested = np.concatenate([fold.test for fold in self._folds])
        self._responses = target.responses[tested]
        self._cuts = np.cumsum([len(fold.test) for fold in self._folds])[:-1]
        # A small target alone can peak within a few epochs, so early stops lie closest.
        self._epochs = np.unique(np.geomspace(1, recipe.epochs, _MOST_STOPS).round().astype(int))
        self.stops = np.minimum(self._epochs * recipe.steps(target), recipe.most_steps or 2**62)
        self.names, self.sizes = [task.name for task in tasks], np.array(list(map(len, tasks)))
        self.counts, self.groups = np.ones(len(tested)), self._codes[tested]
        self.trial_weights = _WEIGHTS if thorough else None
        self.hashes = {task.name: fingerprint([task.X, task.y], task.classes) for task in tasks}
        self._finished = FinishedRuns(Checkpoint(training.checkpoint, _KIND, self._fingerprint))
        self._to_announce = 0

    def announce(self, budget: int) -> None:
        """The first run is timed, and does it."""
        runs = (budget - 1 + (len(self._folds) > 1)) * len(self._folds) + 1
        self._to_announce = max(runs - len(self._finished), 0)

    def losses(self, mixture: Array) -> Losses:
        return self._scored(self._predictions(mixture))

    def pooled(self) -> Losses:
        """If thorough, one head on all the rows whose labels the target could have."""
        target, *sources = self._tasks
        if len(self._folds) == 1:
            return super().pooled()
        if not any(len(in_terms_of(target, source)) for source in sources):
            return self.losses(mixtures_of(np.zeros(len(sources)), self.sizes))

        def run(fold: int, target: Task, *sources: Task) -> Tensor:
            parts = [target, *filter(len, (in_terms_of(target, source) for source in sources))]
            X, y = chained([part.X for part in parts]), torch.cat([part.y for part in parts])
            recipe = replace(self._recipe, batch_size=self._recipe.batch_size * len(parts))
            return self._run(recipe, fold, [replace(target, X=X, y=y)], [1.0])

        return self._scored(self._on_folds("concatenated", run))

    def final(self, mixture: Array, stop: int, tried: Array) -> dict[str, Any]:
        target, weights = self._tasks[0], [1.0, *weights_of(mixture, self.sizes)]
        recipe = replace(self._recipe, most_steps=stop)
        # From the first fold's start, since the best step depends on the start.
        model = fit(recipe, self._tasks, weights, self._fold_seed(0))
        warnings = [*self._warnings, *model.warnings]
        if len(self._folds) == 1:
            return {"model": model, "warnings": warnings, "notes": ()}
        # For the card, each fold is predicted by the run and the stop that the others choose.
        curves = np.concatenate([self._predictions(one) for one in tried])
        errors = np.split(((curves - self._responses) ** 2).sum(axis=2), self._cuts, axis=1)
        totals = np.array([part.sum(axis=1) for part in errors])
        chosen = (totals.sum(axis=0) - totals).argmin(axis=1)
        means = [part[k] for part, k in zip(np.split(curves, self._cuts, 1), chosen, strict=True)]
        likelihood, labels = for_classes(len(target.classes)), target.y.numpy()
        rows = HeldOutRows.of(
            likelihood,
            self._folds,
            np.concatenate(means),
            labels=labels,
            encoded=target.responses,
            classes=target.classes,
            groups=self._codes,
        )
        warnings += rows.warnings(target.name)
        warnings += few_labels(target.name, likelihood, target.responses)
        notes = tuple(note for source in self._tasks[1:] for note in _other_labels(target, source))
        evidence = CardEvidence(seed=self._seed, labels=labels, rows=rows, lacking=_NOT_IN_CARD)
        return {"model": model, "warnings": warnings, "notes": notes, "_evidence": evidence}

    def _predictions(self, mixture: Array) -> Array:
        weights = weights_of(mixture, self.sizes).round(12).tolist()
        return self._on_folds(
            str(weights), lambda fold, *tasks: self._run(self._recipe, fold, tasks, [1.0, *weights])
        )

    def _on_folds(self, name: str, run: Callable[..., Tensor]) -> Array:
        """(stops, held-out rows, outputs). `run` takes a fold's number and the tasks without it."""

        def one(k: int) -> Array:
            fold = self._folds[k]
            pairs = zip(self._tasks[1:], fold.allowed, strict=True)
            tasks = self._tasks[0][fold.train], *(s if ok.all() else s[ok] for s, ok in pairs)
            shape = len(self.stops), len(fold.test), self._responses.shape[1]
            return self._finished.get(f"{k} {name}", shape, lambda: run(k, *tasks))

        return np.concatenate([one(k) for k in range(len(self._folds))], axis=1)

    def _scored(self, predictions: Array) -> Losses:
        errors, truth = predictions - self._responses, self._responses
        squares = scores = (errors**2).sum(axis=2)
        if self.metric == "mae":
            scores = abs(errors).sum(axis=2)
        elif self.metric == "log_loss":
            scores = -np.log(np.maximum(np.vecdot(predictions, truth), 1e-15))
        elif self.metric == "accuracy":
            scores = 1.0 * (predictions.argmax(axis=2) != truth.argmax(axis=1))
        elif self.metric == "auc":  # within folds, since their networks differ
            parts = np.split(predictions, self._cuts, axis=1), np.split(truth, self._cuts)
            scores = np.concatenate(list(map(discordance, *parts)), axis=1)
        return Losses(squares, scores)

    def _run(
        self, recipe: Recipe, fold: int, tasks: Sequence[Task], weights: Sequence[float]
    ) -> Tensor:
        """Train without one fold, and predict its rows at each stop."""
        seed = self._fold_seed(fold)
        network, target = recipe.network(tasks, weights, seed), self._tasks[0]
        recorded, times = [], [time.perf_counter()]

        def record(history: History) -> None:
            times.append(time.perf_counter())
            if self._to_announce and len(times) > min(recipe.epochs, 2):  # the first epoch warms up
                # Most runs have two tasks, and some have all.
                usual = min(len(self.sizes), 1.5 + len(self.sizes) / 4) / np.count_nonzero(weights)
                seconds = recipe.epochs * usual * (times[-1] - times[-2])
                announce(self._to_announce, f"{recipe.epochs:,} epochs", seconds)
                self._to_announce = 0
            if len(history.train_loss) in self._epochs:
                recorded.append(network.respond(target.X[self._folds[fold].test], 0))

        batches = SideBySideBatches(tasks, weights, recipe.batch_size, self._recipe.steps(target))
        recipe.train(network, batches, seed=seed, on_epoch=record)
        return torch.stack(recorded)

    def _fold_seed(self, fold: int) -> int:
        return int(np.random.SeedSequence([self._seed, fold]).generate_state(1)[0])

    def _fingerprint(self) -> str:
        """A given module counts by its shapes alone, since an unseeded one never starts alike."""
        trunk = MultiHead(self._recipe.trunk, [], self._tasks[0].X, self._seed).trunk
        shapes = [(name, tuple(w.shape), w.requires_grad) for name, w in trunk.named_parameters()]
        splits = [torch.from_numpy(part) for f in self._splits for part in (f.test, *f.allowed)]
        rows = [part for task in self._tasks for part in (task.X, task.y)]
        recipe = replace(self._recipe, trunk=None, device=None)
        return fingerprint(rows + splits, shapes, recipe, self._seed)


def discordance(chances: Array, truth: Array) -> Array:
    """(stops, rows) terms with the mean 1 - AUC, for each class against the rest, and its variance.

    A row's placement is the share of the other side that it is misranked with (DeLong, DeLong and
    Clarke-Pearson, 1988). Its distance from the mean counts the more, the smaller its own side is.
    """
    found = []
    for scores, inside in zip(np.moveaxis(chances, 2, 0), truth.T > 0, strict=True):
        if inside.any() and not inside.all():
            below, own = rankdata(scores, axis=1), np.where(inside, inside.sum(), (~inside).sum())
            for side in (inside, ~inside):
                below[:, side] -= rankdata(scores[:, side], axis=1)
            below /= len(inside) - own
            placements = np.where(inside, 1 - below, below)
            mean = placements[:, inside].mean(axis=1, keepdims=True)
            found.append(mean + (placements - mean) * len(inside) / own)
    return np.asarray(np.mean(found, axis=0)) if found else np.full(chances.shape[:2], 0.5)


def in_terms_of(target: Task, source: Task) -> Task:
    """The source's rows whose labels the target could have, coded as the target codes them."""
    if not (target.classes and source.classes):
        return source if target.classes == source.classes else source[np.arange(0)]
    places = {label: place for place, label in enumerate(target.classes)}
    codes = torch.tensor([places.get(label, -1) for label in source.classes])[source.y]
    return replace(source, y=codes, classes=target.classes)[codes >= 0]


def _other_labels(target: Task, source: Task) -> list[Notice]:
    left_out = len(source) - len(in_terms_of(target, source))
    labels = f"the classes {listing(source.classes)}" if source.classes else "numeric labels"
    message = (
        f"{source.name} has {labels}. Its own head learns from all of its rows, but plain pooling "
        f"leaves out the {left_out:,} whose labels the target lacks."
    )
    return [Notice("other_labels", source.name, message)] if left_out else []

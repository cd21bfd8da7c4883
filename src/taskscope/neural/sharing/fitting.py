"""Train one trunk on a target and its sources."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.checks import among, choice, count, number, seeded_rng
from taskscope.core.errors import InputError, Notice
from taskscope.neural.sharing.network import SharedNetwork
from taskscope.neural.sharing.recipe import ALIGNMENTS, Recipe, by_name, named_tasks, read_tasks
from taskscope.neural.training.batches import fingerprint
from taskscope.neural.training.context import Device, File, seeded
from taskscope.neural.training.features import PROBE_ROWS, Probe, row_errors
from taskscope.neural.training.heads import MultiHead, Trunk
from taskscope.neural.training.loop import History
from taskscope.neural.training.losses import log_loss
from taskscope.neural.training.mixing import SideBySideBatches, Stages
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.rows import blank
from taskscope.neural.training.tasks import Task

_EPOCHS = 100


def train_shared(
    target: Any,
    sources: Any = (),
    /,
    *,
    trunk: Trunk = None,
    weights: float | Mapping[str, float] = 1.0,
    project: bool = False,
    align: str | None = None,
    incremental: int | Sequence[Any] | None = None,
    stage_epochs: int = 2,
    goal: float | None = None,
    validation: Any = 0.2,
    patience: int | None = 20,
    name: str = "target",
    kind: str | Mapping[str, str] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float = 0.1,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> SharedNetwork:
    """Train one trunk with a head per task, and keep the epoch that is best for the target.

    This is hard parameter sharing (Wu, Zhang and Ré, arXiv 2005.00944). A step lowers the weighted
    sum over tasks k of the mean loss of head_k(trunk(x)) on a batch of task k.

    Parameters
    ----------
    target, sources
        Each task is (X, y), a Dataset or a DataLoader of pairs or dicts; the sources come in a
        dict by name or a list. All share the features, and each has labels of its own.
    trunk
        A module from inputs to features, which is copied with its weights, or a function that
        builds one. By default a perceptron, or for images a small convolutional network.
    weights
        What a source's row counts, where a target row counts 1: one number, or a dict by name in
        which a missing source counts 1. `advise` finds them.
    project
        Where two tasks' gradients on the trunk oppose each other, drop the opposing parts.
    align
        Put a matrix before the trunk for each source: "learned" from the identity, or set to give
        the source the target's "covariance". "auto" trains with neither and with each, and keeps
        the best on the validation rows.
    incremental, stage_epochs, goal
        Start on the target alone, and add the sources in this many batches, or by these shares
        (one per stage, or one per stage and source). Each stage makes `stage_epochs` passes.
        Training rolls back when the validation error rises, and stops when it falls to `goal`. For
        classes, that error is the share of wrong predictions.
    validation
        Further rows of the target, or the share of it to hold out. With 0, all epochs are run.
    patience
        Stop after this many epochs without a better validation loss.
    name, kind
        The target's name; and "classification" or "regression", for all tasks or in a dict by
        name. By default floating-point labels are numbers, and all others classes.
    epochs, steps, batch_size, lr, weight_decay
        For AdamW. A step takes a batch of every task, and an epoch is a pass over the target, of
        at least 4 steps. By default 100 epochs of 64 rows at 0.002, or less for a pretrained trunk.
    checkpoint
        A safetensors file that is written after each epoch. The same call resumes from it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> network = ts.neural.train_shared((X[::5], y[::5]), {"first": (X, y == 0)}, epochs=10)
    >>> network.predict(X[[0, -1]], task="first").tolist()
    [True, False]
    """
    rng = seeded_rng(seed)
    whole = incremental is None and align is None
    stream = whole and not (isinstance(validation, numbers.Real) and bool(validation)), whole
    tasks = read_tasks(named_tasks(target, sources, name), kind, seed, stream=stream)
    held_out = None
    if not (validation is None or isinstance(validation, numbers.Real)):
        held_out = tasks[0].more(validation, seed=seed)
    elif validation:
        tasks[0], held_out = tasks[0].split(number("validation", validation, low=0, high=0.9), rng)
    if incremental is None and goal is not None:
        raise InputError("goal ends the incremental schedule. Set incremental=5, or leave it out.")
    if held_out is None and (incremental is not None or align == "auto"):
        raise InputError(
            "The incremental schedule and align='auto' decide by the validation loss. Give "
            "validation rows, or a share above 0."
        )
    if align is not None:
        choice("align", align, [*ALIGNMENTS, "auto"])
    training, sharing = among(Training, locals()), {"trunk": trunk, "project": project}
    aligns = [None, *ALIGNMENTS] if align == "auto" else [align]
    recipes = [Recipe.of(tasks, training, _EPOCHS, align=one, **sharing) for one in aligns]
    row_weights = _row_weights(weights, [task.name for task in tasks[1:]])
    stages, aim = None, -math.inf if goal is None else number("goal", goal)
    if incremental is not None:
        plan = incremental if np.iterable(incremental) else count("incremental", incremental)
        passes = count("stage_epochs", stage_epochs)
        stages = Stages(tasks, row_weights, recipes[0].batch_size, plan, passes, seed)
    fits = []
    for recipe in recipes:
        file = checkpoint
        if checkpoint is not None and align == "auto" and recipe.align:
            file = Path(checkpoint).with_stem(f"{Path(checkpoint).stem}-{recipe.align}")
        fits.append(fit(recipe, tasks, row_weights, seed, held_out, patience, stages, aim, file))
    return min(fits, key=lambda one: min(one.validation_loss, default=0.0))


def fit(
    recipe: Recipe,
    tasks: Sequence[Task],
    weights: Sequence[float],
    seed: int,
    held_out: Task | None = None,
    patience: int | None = None,
    stages: Stages | None = None,
    goal: float = -math.inf,
    checkpoint: File = None,
) -> SharedNetwork:
    """One run. `weights` start with the target's."""
    network = recipe.network(tasks, weights, seed)
    probe = _probe(network, tasks[0], seed) if recipe.trunk is not None else None
    settings: dict[str, Any] = {"seed": seed, "checkpoint": checkpoint}
    settings["identity"] = {"projection": recipe.project, "alignment": recipe.align}
    settings["identity"]["validation set"] = held_out and fingerprint([held_out.X, held_out.y])
    if held_out is not None:
        score = partial(_loss, rows=held_out, by_errors=stages is not None)
        settings |= {"validation": score, "patience": patience}
    if stages is None:
        batches = SideBySideBatches(tasks, weights, recipe.batch_size, recipe.steps(tasks[0]))
        history = recipe.train(network, batches, **settings)
        processed = batches.rows * len(history.train_loss)
        rows = [len(task) * (weight > 0) for task, weight in zip(tasks, weights, strict=True)]
    else:
        # Stop at the first rise of the validation error. The loop rolls back to the best stage.
        def is_over(history: History) -> bool:
            errors = history.validation_loss
            return errors[-1] > min(errors) or errors[-1] <= goal

        settings |= {"epochs": len(stages.plan), "patience": None, "on_epoch": is_over}
        history = recipe.train(network, stages, before_epoch=stages.begin, **settings)
        processed = stages.rows_processed(len(history.train_loss))
        rows = stages.plan[history.best_epoch].tolist()
    warnings = []
    if stages is None and history.best_epoch == recipe.epochs - 1:
        name, epochs = tasks[0].name, recipe.epochs
        text = f"The held-out loss of {name} was still falling after {epochs} epochs. Raise epochs."
        warnings.append(Notice("still_improving", name, text))
    if probe is not None:
        with seeded(seed):
            shown = [_some(rows, seed) for rows in (held_out, tasks[0]) if rows is not None]
            errors = [row_errors(network.respond(t.X, 0).numpy(), t.y.numpy()) for t in shown]
        warnings += probe.warning(*errors, task=tasks[0].name)
    names = [task.name for task in tasks]
    return SharedNetwork(
        module=network.eval(),
        weights=dict(zip(names, map(float, weights), strict=True)),
        rows=dict(zip(names, map(int, rows), strict=True)),
        align=recipe.align,
        project=bool(recipe.project),
        incremental=stages is not None,
        train_loss=tuple(history.train_loss),
        validation_loss=tuple(history.validation_loss),
        kept=len(history.train_loss) - 1 if history.best_epoch is None else history.best_epoch,
        rows_processed=processed,
        warnings=tuple(warnings),
        _classes=tuple(task.classes for task in tasks),
        _layout=tasks[0].layout,
        _example=blank(tasks[0].X),
    )


def _probe(network: MultiHead, target: Task, seed: int) -> Probe:
    rows = _some(target, seed)
    with seeded(seed):
        return Probe.fit(network.features(rows.X).numpy(), rows.y.numpy())


def _some(task: Task, seed: int) -> Task:
    """Of a stream, these are among the first rows, which are the ones that are held."""
    return task[seeded_rng(seed).permutation(len(task.X))[:PROBE_ROWS]]


def _loss(network: MultiHead, rows: Task, *, by_errors: bool) -> float:
    """The target's mean squared error; or for classes its log loss, or its share of errors."""
    responses = network.respond(rows.X, 0)
    if rows.classes and not by_errors:
        return log_loss(responses, rows.y)
    return float(row_errors(responses.numpy(), rows.y.numpy()).mean())


def _row_weights(weights: Any, names: Sequence[str]) -> list[float]:
    named = by_name("weights", weights, names) if hasattr(weights, "items") else None
    given = [weights if named is None else named.get(name, 1.0) for name in names]
    return [1.0, *(number("Each source's weight", weight, low=0) for weight in given)]

"""`advise` for a shared trunk: the same verdicts and report, from paired runs of a network."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.decision.building import build_advice
from taskscope.advisor.diagnostics.labels import few_labels
from taskscope.advisor.likelihoods import for_classes
from taskscope.advisor.likelihoods.metrics import choose_metric
from taskscope.advisor.storage.folder import save_advice
from taskscope.core.checks import count
from taskscope.core.errors import Notice, listing
from taskscope.core.settings import check_settings
from taskscope.neural.sharing.fitting import fit, still_improving
from taskscope.neural.sharing.judging import network_predictions
from taskscope.neural.sharing.network import SharedNetwork
from taskscope.neural.sharing.recipe import Recipe, read_tasks
from taskscope.neural.sharing.runs import PairedRuns, in_terms_of
from taskscope.neural.sharing.splits import split_tasks
from taskscope.neural.training.context import Device
from taskscope.neural.training.heads import Trunk
from taskscope.neural.training.tasks import Task


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NetworkAdvice(Advice):
    """Advice in which each source has a head of its own on the target's trunk."""

    _own_part: ClassVar[str] = "head"

    model: SharedNetwork  # type: ignore[assignment]

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the advice, its report and the network, which `SharedNetwork.load` opens."""
        return save_advice(self, folder, network=self.model._bytes())


def advise(
    target: Any,
    sources: Any = (),
    /,
    *,
    trunk: Trunk = None,
    project: bool = False,
    align: str | None = None,
    folds: int = 5,
    groups: Any = None,
    metric: str | None = None,
    confidence: float = 0.95,
    margin: float = 0.01,
    name: str = "target",
    label: str = "label",
    kind: str | Mapping[str, str] | None = None,
    epochs: int = 50,
    batch_size: int = 64,
    lr: float = 2e-3,
    weight_decay: float = 0.1,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: Device = None,
) -> NetworkAdvice:
    """Say which sources help the target through a shared trunk, and train the advised network.

    It takes at most folds x (4 x sources + 4) + 1 runs of training. The arguments that are not
    listed are those of `train_shared`, or of `taskscope.advise`.

    Parameters
    ----------
    align
        None, "learned" or "covariance".
    folds
        The parts that the target is cut into, each of which is held out once.
    groups
        A group, such as a person, for each target row; or such arrays in a dict by task. A group
        is held out of all tasks at once. So are rows with equal inputs.
    name, label
        What the report calls the target and its label.
    epochs
        The length of each run. The epoch to stop at is chosen on held-out rows.
    checkpoint
        A safetensors file that keeps each finished run. The same call resumes from it.
    """
    check_settings(confidence=confidence, margin=margin, seed=seed, jobs=None)
    tasks, layout = read_tasks(target, sources, name, kind, seed)
    own, *others = tasks
    likelihood = for_classes(len(own.classes))
    scoring = choose_metric(metric, likelihood)
    recipe = Recipe(
        trunk=trunk,
        project=project,
        align=align,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        device=device,
    )
    recipe.check(tasks)
    splits, codes, warnings = split_tasks(tasks, groups, count("folds", folds, low=2), seed)
    runs = PairedRuns(recipe, tasks, splits, seed, checkpoint)
    held_out, best_epochs = network_predictions(runs, codes, scoring, confidence, seed)
    model = fit(replace(recipe, epochs=best_epochs), tasks, layout, [1.0, *held_out.weights], seed)
    if best_epochs == epochs:
        warnings.append(still_improving(own.name, epochs))
    sizes = np.array([len(task) for task in tasks])
    # With a head of its own, any source is comparable, and none can run the wrong way.
    return build_advice(
        NetworkAdvice,
        held_out,
        names=[task.name for task in tasks],
        sizes=sizes,
        margin=margin,
        label=str(label),
        kind=likelihood.kind,
        sample_weight=np.repeat([1.0, *held_out.weights], sizes),
        warnings=(*warnings, *few_labels(own.name, own.responses)),
        notes=tuple(_label_notes(own, others)),
        model=model,
    )


def _label_notes(target: Task, sources: Sequence[Task]) -> list[Notice]:
    notes = []
    for source in sources:
        if left_out := len(source) - len(in_terms_of(target, source)):
            labels = (
                f"the classes {listing(source.classes)}" if source.classes else "numeric labels"
            )
            message = (
                f"{source.name} has {labels}. Its own head learns from all of its rows, but "
                f"plain pooling leaves out the {left_out:,} whose labels the target lacks."
            )
            notes.append(Notice("other_labels", source.name, message))
    return notes

"""The iso-classification process: change the data or the distortion weight, and hold the loss."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers
from taskscope.core.errors import InputError, Notice
from taskscope.core.progress import track
from taskscope.neural.energy.continuation import (
    WEIGHT_RANGE,
    Continuation,
    Controller,
    Stage,
    mixed,
    path_warnings,
)
from taskscope.neural.energy.objective import Relaxation
from taskscope.neural.energy.representation import Representation, journal, prepare, starting_model
from taskscope.neural.training.batches import Data
from taskscope.neural.training.calling import forward
from taskscope.neural.training.checkpoints import checked, conforming
from taskscope.neural.training.collation import simplified
from taskscope.neural.training.context import Device, File, float_type
from taskscope.neural.training.losses import predict
from taskscope.neural.training.optimizers import check_counts, default_rate, in_steps
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.tasks import by_columns
from taskscope.neural.training.weights import own_state, private_copy, restore, snapshot

_STEPS, _RATE = 100, 3e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class IsoClassification(StoredResult, kind="iso-classification"):
    """A path at constant classification loss. Each array has an entry per stage, the source first.

    Attributes
    ----------
    level
        The loss that was to be held.
    progress
        From 0 to 1: the target's share of the data, and of the way to the final distortion weight.
    status
        "held", or "above" or "below" where the loss missed the level by more than the tolerance.
    rate, distortion, classification_loss
        On the mixture of validation rows that steered; without any, on the training rows.
    train_loss
        The classification loss on the mixture of training rows.
    accuracy
        On those rows of the target that steered, so a little optimistic. NaN for regression.
    updates
        Training steps spent on each stage, those of rejected rounds included.
    outputs
        The classifier's output for each of the target's classes.
    """

    _page = "neural.iso_classification"
    _derived = ("held",)
    _left_out = ("model", "source_model")

    level: float
    progress: Array
    status: tuple[str, ...]
    distortion_weight: Array
    classification_weight: Array
    rate: Array
    distortion: Array
    classification_loss: Array
    train_loss: Array
    accuracy: Array
    updates: Array
    warnings: tuple[Notice, ...]
    model: Representation = field(repr=False)
    source_model: Representation = field(repr=False)
    outputs: dict[Any, int] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    _span: slice = field(repr=False)

    @property
    def held(self) -> bool:
        """Whether the loss was within the tolerance at every stage."""
        return set(self.status) == {"held"}

    def predict(self, X: Any) -> Array:
        """The target's label for each row, by the final model."""
        if self.outputs:
            return np.asarray(np.array(list(self.outputs))[self.predict_proba(X).argmax(1)])
        values = self._outputs(X)[:, self._span]
        return np.asarray(values.squeeze(1).numpy())

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes) probabilities, with the target's classes in the order of `outputs`."""
        if not self.outputs:
            raise InputError("The target has numbers as labels, not classes. Use predict.")
        return np.asarray(self._outputs(X)[:, list(self.outputs.values())].softmax(1).numpy())

    def _outputs(self, X: Any) -> Tensor:
        def run(model: Representation, batch: Any) -> Tensor:
            inputs = simplified(batch).to(float_type(model))
            return forward(model, inputs[:, None] if inputs.ndim == 1 else inputs)

        return predict(self.model, by_columns(X, self.settings.get("columns")), run=run)


def iso_classification(
    source: Data,
    target: Data | None = None,
    *,
    labels: Literal["separate", "disjoint", "shared"] = "separate",
    model: Representation | None = None,
    latent: int = 16,
    distortion_weight: float = 2.0,
    final_distortion_weight: float | None = None,
    classification_weight: float = 8.0,
    max_classification_weight: float | None = None,
    level: float | None = None,
    tolerance: float = 0.1,
    two_sided: bool = True,
    source_steps: int = 2000,
    stages: int = 10,
    rounds: int = 5,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int = 64,
    draws: int = 2,
    lr: float | None = None,
    validation: float | Data | tuple[Data, Data] = 0.2,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> IsoClassification:
    """Carry a representation from a source task to a target at constant classification loss.

    The model minimizes R + a D + b C (see `free_energy`) on the mixture (1 - t) source + t target,
    while t goes from 0 to 1 and b is steered so that C keeps the level that it had on the source.
    No b may be able to. The path is then still completed; check `held` and `warnings`.

    Source: Gao and Chaudhari (arXiv 2002.12406).

    At each of `stages` values of t, it trains for `steps` updates and corrects b by a Newton step,
    up to `rounds` times. If the model overfits, a larger b raises the loss, so b moves the other
    way.

    Parameters
    ----------
    source, target
        (X, y) or DataLoaders. Without a target, only the distortion weight changes.
    labels
        "separate" gives each task a head. "disjoint" has one softmax over both tasks' classes,
        and "shared" one in which equal labels are the same class.
    model, latent
        Your own `Representation`, or else the size of the default one's code. A copy is trained,
        and gains any outputs that it lacks; the source's classes come first, in sorted order.
    distortion_weight, final_distortion_weight
        a at the start and at the end, with a straight line between. By default it stays.
    classification_weight, max_classification_weight
        b on the source, and its cap: by default 100 times as much.
    level, tolerance, two_sided
        The loss to hold, by default the source's, and the share by which it may be missed. With
        two_sided=False a lower loss is welcome, and b never falls.
    source_steps, stages, rounds
        Updates on the source; values of t after 0; and tries at each, at most.
    steps, epochs, lr
        Of Adam in each try: by default 100 steps at 0.003, and less for a pretrained model. An
        epoch is a pass over the target.
    validation
        The rows on which the loss is held: a share of each task, or data for each. With 0, the
        training rows.
    checkpoint
        A safetensors file to resume from, replaced after each stage.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> short = {"source_steps": 10, "stages": 2, "rounds": 1, "steps": 5}
    >>> ts.neural.iso_classification((X, y), (X[:, ::-1], y), **short).progress.tolist()
    [0.0, 0.5, 1.0]
    """
    check_counts(1, latent=latent, stages=stages, rounds=rounds)
    check_counts(0, source_steps=source_steps)
    if target is None and final_distortion_weight is None:
        raise InputError("Nothing would change. Give a target, or a final_distortion_weight.")
    last = distortion_weight if final_distortion_weight is None else final_distortion_weight
    cap = max_classification_weight
    cap = WEIGHT_RANGE * classification_weight if cap is None else cap
    numbers("A distortion weight", [distortion_weight, last], low=0)
    number("classification_weight", classification_weight, low=0, strict=True)
    number("max_classification_weight", cap, low=classification_weight)
    number("tolerance", tolerance, low=0, strict=True)
    number("level", 1 if level is None else level, low=0, strict=True)
    relax = Relaxation(batch_size, draws, default_rate(lr, _RATE, model), seed)
    given = {"source": source} | ({} if target is None else {"target": target})
    fit, held = prepare(given, validation, labels, seed)
    steps = count("steps", in_steps(epochs, steps, len(fit[-1]) / batch_size, _STEPS))
    network = starting_model(model, fit, latent, seed, device).eval()
    settings = {
        "labels": labels,
        "distortion_weight": distortion_weight,
        "final_distortion_weight": last,
        "classification_weight": classification_weight,
        "max_classification_weight": cap,
        "level": level,
        "tolerance": tolerance,
        "two_sided": two_sided,
        "source_steps": source_steps,
        "stages": stages,
        "rounds": rounds,
        "steps": steps,
        **vars(relax),
        "validation_rows": [len(task) for task in held],
    }
    file = journal(checkpoint, "iso-classification", network, [*fit, *held], settings)
    path = Continuation(network, fit, held or fit, relax, rounds, steps)
    source_model = private_copy(network)
    records: list[Stage] = []
    infeasible: list[int] = []
    with file.saved(content=dict[str, Any]) as state:
        if state is not None:
            saved = conforming(state["content"], infeasible=list[int] | None)
            control, infeasible = checked(Controller, saved["control"]), saved.get("infeasible", [])
            records = [checked(Stage, one) for one in saved["stages"]]
            restore(network, saved["model"])
            restore(source_model, saved["source_model"])
    if not records:
        relax(network, mixed(fit, 0), (distortion_weight, classification_weight), source_steps, 0)
        control = Controller(
            level=path.loss(0) if level is None else level,
            tolerance=tolerance,
            two_sided=two_sided,
            lowest=classification_weight / WEIGHT_RANGE,
            highest=cap,
            weight=classification_weight,
        )
    for stage in track(range(len(records), stages + 1), "Iso-classification"):
        progress = stage / stages
        weight = distortion_weight + progress * (last - distortion_weight)
        record, feasible = path.settle(control, stage, progress, weight)
        records.append(record)
        infeasible += [] if feasible else [stage]
        if stage == 0:
            records[0].updates += source_steps
            source_model.load_state_dict(snapshot(network), strict=False)
        models = {"model": own_state(network), "source_model": own_state(source_model)}
        steering = {"control": vars(control), "stages": list(map(vars, records))}
        file.write(content={**steering, "infeasible": infeasible, **models})
    columns: dict[str, Any] = {
        f.name: np.array([getattr(record, f.name) for record in records]) for f in fields(Stage)
    }
    columns["status"] = tuple(columns["status"].tolist())
    return IsoClassification(
        **columns,
        level=control.level,
        warnings=path_warnings(records, infeasible, control, labels if fit[1:] else "separate"),
        model=network,
        source_model=source_model,
        outputs=fit[-1].outputs,
        settings=settings | fit[0].layout.settings,
        _span=fit[-1].span,
    )

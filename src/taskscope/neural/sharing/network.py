"""A trained trunk with its heads: predictions, the record of its training, and its file."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from taskscope.core.arrays import Array
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError, Notice, suggest
from taskscope.core.plain import plain
from taskscope.neural.sharing.alignment import align_sources
from taskscope.neural.training import resolve_device
from taskscope.neural.training.checkpoints import check_format, load_state, state_bytes
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import Device
from taskscope.neural.training.heads import MultiHead, Trunk
from taskscope.neural.training.rows import held
from taskscope.neural.training.storing import network_path
from taskscope.neural.training.tasks import Layout, Task

_FORMAT = 1
_KIND = "shared network"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SharedNetwork:
    """One trunk with a head per task. Predictions are the target's, unless `task` names a source.

    Attributes
    ----------
    module
        The torch module: `module.trunk`, `module.heads`, and `module(X, head=0)` for raw outputs.
    weights, rows
        By task, the target first: what one of its rows counted, and how many were trained on.
    align, project, incremental
        The alignment that was kept, if any, and the other options that were used.
    train_loss, validation_loss
        After each epoch, or each stage of the incremental schedule. The first is over all tasks,
        and the second is the target's alone: its mean squared error, or for classes its log loss,
        or in stages its share of errors.
    kept
        The epoch or stage whose weights these are, counted from 0.
    rows_processed
        The cost of training: rows summed over all steps.
    """

    _page: ClassVar[str] = "neural.shared_network"

    module: MultiHead
    weights: dict[str, float]
    rows: dict[str, int]
    align: str | None
    project: bool
    incremental: bool
    train_loss: tuple[float, ...]
    validation_loss: tuple[float, ...]
    kept: int
    rows_processed: int
    warnings: tuple[Notice, ...]
    _classes: tuple[tuple[Any, ...], ...]
    _layout: Layout
    _example: Batch  # two rows of zeros, which a trunk is tried on when it is loaded

    @property
    def kind(self) -> str:
        """Whether the target is a "classification" or a "regression"."""
        return "classification" if self._classes[0] else "regression"

    @property
    def classes_(self) -> Array:
        """The target's classes, in the order of the columns of `predict_proba`."""
        if not self._classes[0]:
            raise AttributeError("A regression model has no classes_.")
        return self.classes()

    def classes(self, task: str | None = None) -> Array:
        """The classes of any task; empty if its labels are numbers."""
        return np.array(self._classes[self._head(task)])

    def predict(self, X: Any, task: str | None = None) -> Array:
        """A number, or the likeliest class, for each row of an array, a frame or a DataLoader."""
        classes, responses = self.classes(task), self._respond(X, task)
        return np.asarray(classes[responses.argmax(axis=1)] if len(classes) else responses[:, 0])

    def predict_proba(self, X: Any, task: str | None = None) -> Array:
        """A probability for each row and class."""
        if not len(self.classes(task)):
            raise InputError(
                "This task's labels are numbers, so it has no probabilities. Call predict, or "
                "train again with kind='classification'."
            )
        return self._respond(X, task)

    def to_dict(self) -> dict[str, Any]:
        """The record of training, without the module."""
        names = [f.name for f in fields(self) if f.name != "module" and f.name[0] != "_"]
        return {"format": _FORMAT, **{name: plain(getattr(self, name)) for name in names}}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one safetensors file."""
        return write_atomically(path, self._bytes())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], trunk: Trunk = None, *, device: Device = None
    ) -> SharedNetwork:
        """Read the file of `save`, or the folder of `Advice.save`. No code in it is run.

        `trunk` gives the architecture, unless that was the default, and any frozen weights.
        """
        state = load_state(network_path(path), kind=_KIND)
        record, example = state["record"], held(state["example"])
        check_format(path, record.pop("format"), _FORMAT)
        if state["own_trunk"] and trunk is None:
            raise InputError(f"{path} holds weights but no code. Pass a trunk of its architecture.")
        tasks = [Task("", example, torch.zeros(2), classes) for classes in state["classes"]]
        module = MultiHead(trunk, tasks, example, seed=0)
        align_sources(module, tasks, state["aligned"], "learned")
        module.restore(state["module"])
        record |= {name: tuple(record[name]) for name in ("train_loss", "validation_loss")}
        record["warnings"] = tuple(Notice(**notice) for notice in record["warnings"])
        return cls(
            module=module.to(resolve_device(device, module)).eval(),
            _classes=state["classes"],
            _layout=Layout(**state["layout"]),
            _example=state["example"],
            **record,
        )

    def __repr__(self) -> str:
        tasks = ", ".join(f"{name!r} at weight {weight:g}" for name, weight in self.weights.items())
        return f"<taskscope shared network of {tasks}>"

    def _bytes(self) -> bytes:
        """The contents of the network's file: its weights, record, classes and input layout."""
        module = self.module
        state = {
            "record": self.to_dict(),
            "classes": self._classes,
            "layout": asdict(self._layout),
            "example": self._example,
            "own_trunk": isinstance(module.scaler, torch.nn.Identity),
            "aligned": [k for k, aligner in enumerate(module.aligners) if aligner.state_dict()],
            "module": module.state(),
        }
        return state_bytes(state, kind=_KIND)

    def _head(self, task: str | None) -> int:
        if task is not None and str(task) not in self.weights:
            raise InputError(f"There is no task {task!r}. {suggest(task, self.weights)}")
        return 0 if task is None else list(self.weights).index(str(task))

    def _respond(self, X: Any, task: str | None) -> Array:
        """(rows, classes) probabilities or (rows, 1) numbers, from the head of a trained task."""
        head = self._head(task)
        if not list(self.rows.values())[head]:
            raise InputError(
                f"No row of {task!r} was trained on, so its head predicts nothing. Train with a "
                "weight above 0 for it."
            )
        return torch.cat(
            [self.module.respond(rows, head) for rows in self._layout.batches(X)]
        ).numpy()

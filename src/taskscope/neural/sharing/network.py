"""A trained trunk with its heads: predictions, the record of its training, and its file.

Covariance alignment puts a matrix R between a source's inputs and the trunk. With the covariances S
of the source and of the target, R = S_source^(-1/2) S_target^(1/2), or R is learned from the
identity (Wu, Zhang and Ré, arXiv 2005.00944).
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, refuse_unknown
from taskscope.neural.training.checkpoints import check_format, checked, conforming
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import Device, float_type, resolve_device
from taskscope.neural.training.heads import MultiHead, Trunk
from taskscope.neural.training.rows import held, loaded
from taskscope.neural.training.storing import FORMAT, StoredResult, given
from taskscope.neural.training.tasks import Layout, Task
from taskscope.theory.sharing.layer import covariance_alignments

_MOST_FEATURES = 4096
_MOST_ROWS = 10_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SharedNetwork(StoredResult, kind="shared network"):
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

    _page = "neural.shared_network"
    _left_out = ("module",)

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

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], trunk: Trunk = None, *, device: Device = None
    ) -> Self:
        """Read the file of `save`, or the folder of `Advice.save`. Pass your own `trunk` again."""
        return super().load(path, trunk, device=device)

    @classmethod
    def _restored(cls, state: Any, trunk: Trunk, device: Device) -> Self:
        conforming(state, own_trunk=bool, aligned=list[int], module=dict[str, Any])
        record, example = state["record"], held(state["example"])
        check_format(record.pop("format"), FORMAT)
        counts = {len(state["classes"]), len(record["weights"]), len(record["rows"])}
        if len(example) != 2 or len(counts) > 1:
            raise ValueError("its tasks do not add up")
        tasks = [Task("", example, torch.zeros(2), classes) for classes in state["classes"]]
        module = MultiHead(given(trunk) if state["own_trunk"] else trunk, tasks, example, seed=0)
        if state["aligned"]:
            check_alignable(tasks, own_trunk=False)
            align_sources(module, tasks, sorted(set(state["aligned"])), "learned")
        module.restore(state["module"])
        record |= {name: tuple(record[name]) for name in ("train_loss", "validation_loss")}
        record["warnings"] = tuple(checked(Notice, notice) for notice in record["warnings"])
        record["module"] = module.to(resolve_device(device, module)).eval()
        record |= {"_classes": state["classes"], "_layout": checked(Layout, state["layout"])}
        return checked(cls, record | {"_example": state["example"]})

    def __repr__(self) -> str:
        tasks = ", ".join(f"{name!r} at weight {weight:g}" for name, weight in self.weights.items())
        return f"<taskscope shared network of {tasks}>"

    def _state(self) -> dict[str, Any]:
        module = self.module
        return {
            "record": self.to_dict(),
            "classes": self._classes,
            "layout": asdict(self._layout),
            "example": self._example,
            "own_trunk": isinstance(module.scaler, torch.nn.Identity),
            "aligned": [k for k, aligner in enumerate(module.aligners) if aligner.state_dict()],
            "module": module.state(),
        }

    def _head(self, task: str | None) -> int:
        refuse_unknown("There is no task", [] if task is None else [str(task)], self.weights)
        return 0 if task is None else list(self.weights).index(str(task))

    def _respond(self, X: Any, task: str | None) -> Array:
        """(rows, classes) probabilities or (rows, 1) numbers, from the head of a trained task."""
        head = self._head(task)
        if not list(self.rows.values())[head]:
            raise InputError(
                f"No row of {task!r} was trained on, so its head predicts nothing. Train with a "
                "weight above 0 for it."
            )
        parts = [self.module.respond(rows, head) for rows in self._layout.batches(X)]
        return torch.cat(parts).numpy()


class Aligner(nn.Module):
    """x -> shift + x R on flattened rows, with R = I + change / sqrt(features).

    Weight decay thus pulls R to the identity, and Adam's steps, which move every entry alike, do
    not grow with the number of features.
    """

    shift: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros(features, features))
        self.register_buffer("shift", torch.zeros(features))

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        moved = torch.addmm(flat + self.shift, flat, self.change, alpha=len(self.shift) ** -0.5)
        return moved.view(inputs.shape)


def align_sources(network: MultiHead, tasks: Sequence[Task], used: Sequence[int], how: str) -> None:
    """Give each used source an aligner: a "learned" one, or the fixed one of "covariance".

    That is S_source^(-1/2) S_target^(1/2) about the means. The target's rows are never changed.
    """
    features = math.prod(tasks[0].X.shape[1:])
    device, dtype = resolve_device(None, network.trunk), float_type(network.trunk)
    for k in used:
        aligner = Aligner(features).to(dtype)
        if how == "covariance":
            some = (t.X[:: len(t) // _MOST_ROWS + 1] for t in (tasks[0], tasks[k]))
            target, source = (network.scaler(loaded(X)).flatten(1).double() for X in some)
            centered = [(rows - rows.mean(dim=0)).numpy() for rows in (target, source)]
            matrix = torch.from_numpy(covariance_alignments(centered)[1])
            change = (matrix - torch.eye(features)) * features**0.5
            aligner.change.requires_grad_(False).copy_(change)
            aligner.shift.copy_(target.mean(dim=0) - source.mean(dim=0) @ matrix)
        network.aligners[k] = aligner.to(device)


def check_alignable(tasks: Sequence[Task], *, own_trunk: bool) -> None:
    """Refuse inputs that a square matrix cannot map."""
    features = math.prod(tasks[0].X.shape[1:])
    if features > _MOST_FEATURES:
        raise InputError(
            f"Alignment needs a matrix of {features:,} by {features:,} for each source. Give at "
            f"most {_MOST_FEATURES:,} features, such as embeddings, or leave out align."
        )
    if own_trunk and not all(t.X.ndim > 1 and loaded(t.X[:1]).is_floating_point() for t in tasks):
        raise InputError(
            "Alignment mixes the features, so it cannot apply to whole numbers such as tokens. "
            "Give embeddings or other floating-point inputs, or leave out align."
        )

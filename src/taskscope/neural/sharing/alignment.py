"""Covariance alignment: a matrix R between a source's inputs and the shared trunk.

With the covariances S of the source and of the target, R = S_source^(-1/2) S_target^(1/2), or R is
learned from the identity (Wu, Zhang and Ré, arXiv 2005.00944).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from taskscope.core.errors import InputError
from taskscope.neural.training.context import float_type, resolve_device
from taskscope.neural.training.heads import MultiHead
from taskscope.neural.training.rows import loaded
from taskscope.neural.training.tasks import Task
from taskscope.theory.sharing.layer import covariance_alignments

_MOST_FEATURES = 4096
_MOST_ROWS = 10_000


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

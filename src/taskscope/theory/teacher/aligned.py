"""Training with infinite data, from a start that has the teachers' singular vectors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers
from taskscope.core.errors import InputError
from taskscope.core.plain import plain
from taskscope.theory.teacher.layers import checked_times, descend
from taskscope.theory.teacher.softmax import softmax


@dataclass(frozen=True, slots=True, kw_only=True)
class AlignedDynamics:
    """The target's student at each time. Losses are cross-entropies on clean labels, in nats."""

    times: Array
    singular_value: Array
    loss: Array
    alignment: Array  # the cosine between the student's and the teacher's input directions
    alone_singular_value: Array  # the same student without the source
    alone_loss: Array
    benefit_low: Array  # bounds on `benefit`, from the convexity of the loss
    benefit_high: Array
    resting_value: float  # where the singular value ends; infinite for clean labels

    @property
    def benefit(self) -> Array:
        """The loss that the source saves at each fixed time. It is mostly a gain in speed."""
        return np.asarray(self.alone_loss - self.loss)

    @property
    def best_time_benefit(self) -> float:
        """The loss that it saves when each student is stopped at its best of `times`."""
        return float(self.alone_loss.min() - self.loss.min())

    def to_dict(self) -> dict[str, Any]:
        derived = {"benefit": self.benefit, "best_time_benefit": self.best_time_benefit}
        return {"format": 1, **plain(self), **plain(derived)}


def checked_fidelity(label_fidelity: Any, relatedness: float | None) -> tuple[Array, float]:
    """The (1,) or (2,) label fidelities and the relatedness, which for one task defaults to 0."""
    fidelity = np.atleast_1d(numbers("label_fidelity", label_fidelity, low=0, high=1))
    if fidelity.shape not in ((1,), (2,)):
        raise InputError(
            "label_fidelity needs one value for the target and at most one for a source. "
            "For more tasks, use matrix_flow."
        )
    if relatedness is None and len(fidelity) == 2:
        raise InputError("Two tasks need a relatedness, from -1 to 1.")
    return fidelity, number("relatedness", relatedness or 0, low=-1, high=1)


def aligned_dynamics(
    *,
    classes: int,
    label_fidelity: Any,
    times: Any,
    relatedness: float | None = None,
    init: float = 0.01,
    depth: int = 2,
) -> AlignedDynamics:
    """The exact learning curve of a linear softmax student, alone or sharing its trunk.

    The teachers have equal singular values on all class contrasts. Every mode then follows the
    same system in the plane of the two teachers' directions e_j: task j's end-to-end vector v_j
    is pulled by label_fidelity_j m e_j - g(|v_j|) v_j, where m is the drive of clean labels.

    Each curve has one value for each of `times`. The model is that of
    Ndirango and Lee (arXiv 1910.13593).

    Parameters
    ----------
    classes
        The number of classes.
    label_fidelity
        Per task, the target first: the correlation of clean and noisy logits. One value means one
        task. Two classes have arccos(label_fidelity) / pi of their labels flipped.
    times
        Learning rate times steps.
    relatedness
        The cosine between the teachers' input directions. Its sign does not matter.
    init
        The singular value at time 0, split equally over the layers.
    depth
        The number of weight matrices, the head included.
    """
    averages = softmax(count("classes", classes, low=2))
    fidelity, cosine = checked_fidelity(label_fidelity, relatedness)
    depth, times = count("depth", depth), checked_times(times)
    scale = number("init", init, low=0, strict=True) ** (1 / depth)
    directions = np.array([[1.0, 0.0], [cosine, math.sqrt(1 - cosine**2)]])

    def train(tasks: int) -> Array:
        drives = averages.drive * fidelity[:tasks, None] * directions[:tasks]
        layers = [scale * np.eye(2)] * (depth - 1) + [scale * directions[:tasks]]
        return descend(layers, lambda v: drives - response(v), times, tolerance=1e-9)[:, 0]

    def response(vectors: Array) -> Array:
        return np.asarray(averages.gain(np.hypot(*vectors.T))[:, None] * vectors)

    alone = train(1)
    shared = train(2) if len(fidelity) == 2 else alone
    size, alone_size = np.hypot(*shared.T), np.hypot(*alone.T)
    low, high = (
        (averages.classes - 1)
        * np.sum((shared - alone) * (averages.drive * directions[0] - response(at)), axis=1)
        for at in (shared, alone)
    )
    alignment = np.divide(shared[:, 0], size, out=np.ones_like(size), where=size > 0)
    return AlignedDynamics(
        times=times,
        singular_value=size,
        loss=averages.loss(size, alignment),
        alignment=alignment,
        alone_singular_value=alone_size,
        alone_loss=averages.loss(alone_size),
        benefit_low=low,
        benefit_high=high,
        resting_value=averages.resting_value(fidelity[0]),
    )

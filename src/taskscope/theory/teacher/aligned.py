"""Aligned students: their training with infinite data, and what scarce data costs.

Each mode of task j's end-to-end weights is a vector v_j in the plane of the teachers' directions
e_j. It is pulled by label_fidelity_j m e_j - g(|v_j|) v_j, with the drive m and the gain g of
`softmax` (after Ndirango and Lee, arXiv 1910.13593). On finitely many rows, the pull points the
wrong way.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers, per_task
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.theory.teacher.flow import checked_times, descend
from taskscope.theory.teacher.softmax import softmax


@dataclass(frozen=True, slots=True, kw_only=True)
class AlignedDynamics(Result):
    """The target's student at each time. Losses are cross-entropies on clean labels, in nats."""

    _derived = ("benefit", "best_time_benefit")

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

    Examples
    --------
    >>> tasks = {"classes": 2, "relatedness": 1, "label_fidelity": (0.7, 0.9)}
    >>> ts.theory.aligned_dynamics(**tasks, times=[5]).benefit.round(2).tolist()
    [0.16]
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


@dataclass(frozen=True, slots=True, kw_only=True)
class FiniteAlignment(Result):
    """Cosines to the target's teacher, and the least clean loss along those directions."""

    _derived = ("benefit",)

    squared_error: float  # of the target's class-mean direction, per mode
    alone_alignment: float
    alignment: float  # of the best blend of both tasks' directions
    alone_loss: float
    loss: float

    @property
    def benefit(self) -> float:
        """Idealized: never negative, so blind to the interference that trained networks suffer."""
        return self.alone_loss - self.loss


def finite_alignment(
    *, features: int, classes: int, rows: Any, label_fidelity: Any, relatedness: float | None = None
) -> FiniteAlignment:
    """How well early training can find the teacher from finitely many rows, for one or two tasks.

    Early training follows the mean of y x'. Per mode that has length m = label_fidelity times the
    clean drive, and squared error v = (features / classes - m^2) / rows, so its squared cosine to
    the teacher is m^2 / (m^2 + v). The best blend of two tasks has u' H^-1 u, where
    u = (m_1, r m_2) and H is the expected Gram matrix of the two directions.

    This is derived here, for the teachers of Ndirango and Lee (arXiv 1910.13593).

    Examples
    --------
    >>> found = ts.theory.finite_alignment(features=32, classes=4, rows=100, label_fidelity=0.95)
    >>> round(found.alignment, 2)
    0.76
    """
    averages = softmax(count("classes", classes, low=2))
    features = count("features", features, low=averages.classes - 1)
    fidelity, cosine = checked_fidelity(label_fidelity, relatedness)
    sizes = numbers("rows", per_task("rows", rows, len(fidelity)), low=1)
    drives = fidelity * averages.drive
    errors = (features / averages.classes - drives**2) / sizes
    cosines = np.array([[1, cosine], [cosine, 1]])[: len(drives), : len(drives)]
    overlaps = cosines[0] * drives
    gram = cosines * np.outer(drives, drives) + np.diag(errors)
    alone = float(drives[0] / math.sqrt(gram[0, 0]))
    blended = max(alone, math.sqrt(overlaps @ np.linalg.solve(gram, overlaps)))
    return FiniteAlignment(
        squared_error=float(errors[0]),
        alone_alignment=alone,
        alignment=blended,
        alone_loss=averages.best_loss(alone),
        loss=averages.best_loss(blended),
    )

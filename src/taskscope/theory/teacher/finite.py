"""What scarce data costs: the student points the wrong way."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.checks import count, numbers, per_task
from taskscope.core.plain import plain
from taskscope.theory.teacher.aligned import checked_fidelity
from taskscope.theory.teacher.softmax import softmax


@dataclass(frozen=True, slots=True, kw_only=True)
class FiniteAlignment:
    """Cosines to the target's teacher, and the least clean loss along those directions."""

    squared_error: float  # of the target's class-mean direction, per mode
    alone_alignment: float
    alignment: float  # of the best blend of both tasks' directions
    alone_loss: float
    loss: float

    @property
    def benefit(self) -> float:
        """Idealized: never negative, so blind to the interference that trained networks suffer."""
        return self.alone_loss - self.loss

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, **plain(self), "benefit": self.benefit}


def finite_alignment(
    *, features: int, classes: int, rows: Any, label_fidelity: Any, relatedness: float | None = None
) -> FiniteAlignment:
    """How well early training can find the teacher from finitely many rows, for one or two tasks.

    Early training follows the mean of y x'. Per mode that has length m = label_fidelity times the
    clean drive, and squared error v = (features / classes - m^2) / rows, so its squared cosine to
    the teacher is m^2 / (m^2 + v). The best blend of two tasks has u' H^-1 u, where
    u = (m_1, r m_2) and H is the expected Gram matrix of the two directions.

    This is derived here, for the teachers of Ndirango and Lee (arXiv 1910.13593).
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

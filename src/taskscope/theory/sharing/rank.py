"""Many labels on the same rows, sharing a layer of limited width."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, per_task
from taskscope.core.errors import InputError
from taskscope.core.plain import plain
from taskscope.theory.sharing.population import coefficient_rows, covariance_matrix


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedRankRisk:
    """Excess squared error, with one entry per task."""

    bias: Array
    variance: Array
    alone: Array  # the risk of each task's own least-squares fit
    gap: float  # relative gap after the last kept eigenvalue; near 0 the formula is optimistic

    @property
    def risk(self) -> Array:
        """bias + variance."""
        return np.asarray(self.bias + self.variance)

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, **plain(self), "risk": plain(self.risk)}


def shared_rank_risk(
    *, rows: float, covariance: Any, coefficients: Any, noise: Any, rank: int
) -> SharedRankRisk:
    """The risk of each of t labels on the same n rows of p features, at shared width `rank`.

    Sharing is then reduced-rank regression. With G = B S B' for the (t, p) coefficients B, the
    noise N = diag(noise), and P the projection on the top `rank` eigenvectors of G + N p / n:

        bias = diag((I - P) G (I - P))        variance = diag(P N P) p / (n - p)

    Both are (t,). For equal noise this is from Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750).
    """
    vectors = coefficient_rows(coefficients)
    tasks, features = vectors.shape
    matrix = covariance_matrix("covariance", covariance, features)
    variances, n, rank = per_task("noise", noise, tasks), number("rows", rows), count("rank", rank)
    if n <= features:
        raise InputError(f"rows must exceed the {features} features, but is {n:g}.")
    if rank > tasks:
        raise InputError(f"rank is {rank}, but there are only {tasks} tasks. Give 1 to {tasks}.")
    gram = (vectors * matrix if matrix.ndim == 1 else vectors @ matrix) @ vectors.T
    values, basis = np.linalg.eigh(gram + np.diag(variances) * features / n)
    kept = basis[:, -rank:] @ basis[:, -rank:].T
    lost = np.eye(tasks) - kept
    dropped = values[-rank - 1] if rank < tasks else 0.0
    return SharedRankRisk(
        bias=np.maximum(np.diag(lost @ gram @ lost), 0),
        variance=kept**2 @ variances * features / (n - features),
        alone=variances * features / (n - features),
        gap=float(1 - dropped / values[-rank]) if values[-rank] > 0 else 0.0,
    )

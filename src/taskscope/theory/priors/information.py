"""The information that data carry about a model, as a function of the prior's masses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from taskscope.core.arrays import Array

# Stands in for a marginal of zero, so that 0 ln 0 is 0 and a model of an unforeseen outcome
# gets a divergence far above any capacity.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Information:
    """F(pi) = sum_t weights[t] I(model; outcome of tables[t]), which must be concave.

    One table gives the mutual information. All the data at weight 1 and their first stage at a
    weight from -1 to 0 give the two-stage objective.
    """

    tables: tuple[Array, ...]  # each (models, outcomes)
    weights: tuple[float, ...]
    entropies: Array  # of each model's outcomes, summed over the tables with their weights

    @classmethod
    def of(cls, whole: Array, first: Array | None = None, discount: float = 1.0) -> Information:
        """F = I(whole) - discount I(first), for tables of (models, outcomes)."""
        tables, weights = (
            ((whole,), (1.0,)) if first is None else ((whole, first), (1.0, -discount))
        )
        entropies = np.array(weights) @ [entr(table).sum(axis=1) for table in tables]
        return cls(tables, weights, entropies)

    def __len__(self) -> int:
        return len(self.entropies)

    def among(self, models: Array) -> Information:
        tables = tuple(table[models] for table in self.tables)
        return Information(tables, self.weights, self.entropies[models])

    def marginals(self, masses: Array) -> list[Array]:
        """For each table, m(x) = sum_w masses(w) p(x | w), (outcomes,)."""
        return [np.maximum(masses @ table, TINY) for table in self.tables]

    def divergences(self, masses: Array) -> Array:
        """f(w) = KL(p(.|w) || marginal), weighted over the tables: F's gradient up to a constant.

        F = masses . f, and by concavity no prior has an F above max f.
        """
        return self.divergences_from(self.marginals(masses))

    def divergences_from(self, marginals: list[Array]) -> Array:
        """(models,): f(w) = -sum_x p(x | w) log m(x) - entropy(w), weighted over the tables."""
        surprises = [-table @ np.log(m) for table, m in zip(self.tables, marginals, strict=True)]
        return np.asarray(np.array(self.weights) @ surprises - self.entropies)

    def bounds(self, masses: Array) -> tuple[float, float]:
        """F at `masses`, and a number that F exceeds nowhere."""
        divergences = self.divergences(masses)
        lower = max(float(masses @ divergences), 0.0)
        return lower, max(float(divergences.max()), lower)

    def curvature(self, masses: Array) -> Array:
        """-D H D, with H the Hessian of F and D = diag(masses). Its entries lie within -1 and 1."""
        total = np.zeros((len(self), len(self)))
        for weight, table, m in zip(self.weights, self.tables, self.marginals(masses), strict=True):
            factor = masses[:, None] * table / np.sqrt(m)
            total += weight * (factor @ factor.T)
        return total

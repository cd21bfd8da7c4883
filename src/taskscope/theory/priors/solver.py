"""Maximize information over the masses: Blahut-Arimoto, then Newton's method to close the gap.

With masses pi on the models w, the marginal is m(x) = sum_w pi(w) p(x | w), and the information is
sum_w pi(w) f(w) for f(w) = KL(p(. | w) || m). No prior's exceeds max f (Blahut, 1972; Arimoto,
1972).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.special import entr

from taskscope.core.arrays import Array
from taskscope.core.progress import track

# Stands in for a marginal of zero, so that 0 ln 0 is 0 and a model of an unforeseen outcome
# gets a divergence far above any capacity.
TINY = 1e-300
_CANDIDATES = 120  # models that join Newton's working set in a round
_ROUNDS = 40
_NEWTON_STEPS = 30  # for one height of the barrier
_BARRIER_FALL = 0.05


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
        tables = (whole,) if first is None else (whole, first)
        weights = (1.0, -discount)[: len(tables)]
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


def maximize(
    problem: Information, *, tolerance: float, iterations: int, refine: bool
) -> tuple[Array, Array, int]:
    """The `masses`, `bounds` and `updates` of a `ReferencePrior`.

    It stops once the bounds, which always range over every model, are within `tolerance`.
    """
    # Going further than asked leaves room to sweep the dust away.
    masses, bounds = _blahut_arimoto(problem, tolerance / 100 if refine else tolerance, iterations)
    updates = len(bounds) - 1
    if refine and np.ptp(bounds[-1]) > tolerance / 100:
        masses = _refine(problem, masses, tolerance, bounds)
    if np.ptp(bounds[-1]) <= tolerance:
        masses = _without_dust(problem, masses, tolerance)
    return masses, np.array(bounds), updates


def _blahut_arimoto(
    problem: Information, tolerance: float, iterations: int
) -> tuple[Array, list[tuple[float, float]]]:
    """pi <- pi exp(f), normalized, from the uniform prior. The information never falls."""
    masses = np.full(len(problem), 1 / len(problem))
    bounds = []
    for done in track(range(iterations + 1), "Blahut-Arimoto"):
        divergences = problem.divergences(masses)
        lower, upper = float(masses @ divergences), float(divergences.max())
        bounds.append((lower, upper))
        if upper - lower <= tolerance or done == iterations:
            break
        # The floor keeps a model able to return, and the arithmetic clear of slow subnormals.
        masses = np.maximum(masses * np.exp(divergences - upper), TINY**0.5)
        masses /= masses.sum()
    return masses, bounds


def _refine(
    problem: Information, masses: Array, tolerance: float, bounds: list[tuple[float, float]]
) -> Array:
    """Solve for a few models exactly, add those that break the bound, and repeat.

    Blahut-Arimoto needs about 1 / gap updates when models are alike, as on a grid.
    """
    quantiles = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
    working = np.unique(np.searchsorted(masses.cumsum(), quantiles))
    if len(problem) <= 2 * _CANDIDATES:
        working = np.arange(len(problem))
    smallest_gap = np.ptp(bounds[-1])
    for _ in track(range(_ROUNDS), "Newton's method"):
        trial = np.zeros(len(problem))
        trial[working] = _interior_point(problem.among(working), tolerance / 100)
        divergences = problem.divergences(trial)
        lower, upper = problem.bounds(trial)
        if upper - lower < smallest_gap:
            masses, smallest_gap = trial, upper - lower
            bounds.append((lower, upper))
        better = np.setdiff1d(np.flatnonzero(divergences > lower + tolerance / 2), working)
        if smallest_gap <= tolerance or not len(better):
            break
        kept = working[trial[working] > tolerance / len(problem)]
        room = max(_CANDIDATES, len(kept) // 2)
        working = np.union1d(kept, _newcomers(better, divergences, room))
    return masses


def _newcomers(models: Array, divergences: Array, count: int) -> Array:
    """The worst offenders, and as many from all over: on a grid the worst are all neighbors."""
    worst = models[np.argsort(-divergences[models])[:count]]
    return np.union1d(worst, models[np.linspace(0, len(models) - 1, count).astype(int)])


def _interior_point(problem: Information, tolerance: float) -> Array:
    """Maximize F + barrier * sum(ln pi) as the barrier falls. The gap is then barrier * models."""
    size = len(problem)
    masses = np.full(size, 1 / size)
    barrier = previous = 0.1 / size
    while previous * size > tolerance:
        for _ in range(_NEWTON_STEPS):
            divergences = problem.divergences(masses)
            gradient = masses * (divergences - masses @ divergences - size * barrier) + barrier
            try:
                # Curvature from the barrier that the masses were fitted to makes the first step
                # after a fall land on the new path, where the new barrier's would overshoot.
                factor = cho_factor(problem.curvature(masses) + previous * np.eye(size))
            except LinAlgError:  # the barrier has sunk below rounding error
                return masses
            free, along = cho_solve(factor, np.stack([gradient, masses], axis=1)).T
            step = free - along * (masses @ free) / (masses @ along)  # relative to each mass
            length = _step_length(problem, masses, step, barrier)
            masses = masses * (1 + length * step)
            masses /= masses.sum()
            settled, previous = previous == barrier and np.abs(step).max() < 0.1, barrier
            if settled:
                break
        barrier *= _BARRIER_FALL
    return masses


def _step_length(problem: Information, masses: Array, step: Array, barrier: float) -> float:
    """As much of the step as keeps every mass positive and does not lower the objective."""

    def objective(length: float) -> float:
        moved = masses * (1 + length * step)
        moved /= moved.sum()
        return float(moved @ problem.divergences(moved) + barrier * np.log(moved).sum())

    length = 0.99 / max(-float(step.min()), 0.99)
    floor = objective(0) - 1e-14
    while length > 1e-6 and objective(length) < floor:
        length /= 2
    return length


def _without_dust(problem: Information, masses: Array, tolerance: float) -> Array:
    """Set the masses that only an iteration left behind to zero, if the bounds still meet."""
    for dust in 10.0 ** np.arange(-4, -13, -1):
        swept = np.where(masses > dust * masses.max(), masses, 0)
        swept /= swept.sum()
        if np.ptp(problem.bounds(swept)) <= tolerance:
            return swept
    return masses

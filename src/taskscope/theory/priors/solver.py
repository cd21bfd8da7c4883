"""Maximize information over the masses: Blahut-Arimoto, then Newton's method to close the gap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from taskscope.core.arrays import Array
from taskscope.core.progress import track
from taskscope.theory.priors.information import TINY, Information

_CANDIDATES = 120  # models that join Newton's working set in a round
_ROUNDS = 40
_NEWTON_STEPS = 30  # for one height of the barrier
_BARRIER_FALL = 0.05


class Solution(NamedTuple):
    """The prior's masses, and bounds on the largest information that certify them."""

    masses: Array
    bounds: Array  # (steps + 1, 2): the lower and upper bound at the start and after each step
    updates: int  # of Blahut-Arimoto; any further steps are rounds of Newton's method


def maximize(problem: Information, *, tolerance: float, iterations: int, refine: bool) -> Solution:
    """Stop once the bounds are within `tolerance`. They always range over every model."""
    # Going further than asked leaves room to sweep the dust away.
    masses, bounds = _blahut_arimoto(problem, tolerance / 100 if refine else tolerance, iterations)
    updates = len(bounds) - 1
    if refine and np.ptp(bounds[-1]) > tolerance / 100:
        masses = _refine(problem, masses, tolerance, bounds)
    if np.ptp(bounds[-1]) <= tolerance:
        masses = _without_dust(problem, masses, tolerance)
    return Solution(masses, np.array(bounds), updates)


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
        working = np.union1d(
            kept, _newcomers(better, divergences, max(_CANDIDATES, len(kept) // 2))
        )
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

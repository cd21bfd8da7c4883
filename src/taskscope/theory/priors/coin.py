"""The reference prior for a coin's chance of heads, which is a few atoms.

The chance w gives Binomial(tosses, w) heads. The divergence f of `solver` is equal on all atoms,
and flat at the inner ones. With ever more tosses they approach Jeffreys' prior.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import gammaln, xlog1py, xlogy

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number
from taskscope.core.errors import InputError, Notice
from taskscope.theory.priors.reference import FINEST_TOLERANCE, ReferencePrior, shortfall
from taskscope.theory.priors.solver import TINY, Information, maximize

_POINTS = 20001
_MOST_TOSSES = 200
_MOST_ATOMS = 30  # more are the blur of a flat optimum, which no polish resolves
_UPDATES = 50
_SAME_ATOM = (0.4, 0.05)  # distances to try, in standard deviations of an estimate
_GRID_TOLERANCE = 1e-9  # at most, or the atoms are too blurred to be merged
_FLAT = Notice(
    "flat",
    None,
    "The optimum is so flat that many priors attain the capacity within the tolerance. "
    "This is one of them, so read nothing into the places of its atoms.",
)


def coin_prior(
    tosses: int, *, given: int = 0, discount: float = 1.0, tolerance: float = 1e-9
) -> ReferencePrior:
    """The reference prior for the chance of heads, if the coin will be tossed `tosses` times.

    With `given` earlier tosses it is the two-stage prior, which maximizes
    I(all tosses) - discount * I(earlier tosses). The result's `models` are the atoms.

    The problem is solved on 20,001 chances, over which the upper bound ranges. Neighbors that
    share mass are then merged, and moved off the grid to where they are best.

    The two-stage prior is from Gao, Ramesh and Chaudhari (arXiv 2202.00187).

    Examples
    --------
    >>> ts.theory.coin_prior(2).models.round(2).tolist()
    [0.0, 0.5, 1.0]
    """
    discount = number("discount", discount, low=0, high=1)
    coin = _Coin(count("tosses", tosses), count("given", given, low=0), discount)
    tolerance = number("tolerance", tolerance, low=FINEST_TOLERANCE)
    if coin.tosses + coin.given > _MOST_TOSSES:
        raise InputError(
            f"{coin.tosses + coin.given:,} tosses are too many: give {_MOST_TOSSES} at most. "
            "With more, the prior approaches Jeffreys', Beta(1/2, 1/2)."
        )
    # Even steps in the angle are even steps in Fisher's metric, so equal masses are Jeffreys'.
    angles = np.linspace(0, np.pi, _POINTS)
    grid = (1 - np.cos(angles)) / 2
    problem = coin.information(grid)
    fine = min(tolerance, _GRID_TOLERANCE)
    on_grid, bounds, updates = maximize(problem, tolerance=fine, iterations=_UPDATES, refine=True)

    for atoms, masses, warnings in _candidates(coin, angles, on_grid):  # noqa: B007
        own = coin.information(atoms)
        curve, (lower, upper) = problem.divergences_from(own.marginals(masses)), own.bounds(masses)
        upper = max(upper, float(curve.max()))
        if upper - lower <= tolerance:
            break
    trapezoid = np.r_[0.5, np.ones(_POINTS - 2), 0.5]
    densities = {"uniform": trapezoid * np.sin(angles), "Jeffreys": trapezoid}
    stages = {"given": coin.given, "discount": coin.discount} if coin.given else {}
    return ReferencePrior(
        models=atoms,
        masses=masses,
        capacity=lower,
        upper=upper,
        divergences=own.divergences(masses),
        others={name: problem.bounds(d / d.sum())[0] for name, d in densities.items()},
        bounds=bounds,
        updates=updates,
        settings={"tosses": coin.tosses, **stages, "tolerance": tolerance},
        warnings=warnings + shortfall(upper - lower, tolerance),
        _curve=np.stack([grid, curve], axis=1)[::25],
    )


@dataclass(frozen=True)
class _Coin:
    """Binomial data: `tosses` to learn from, after `given` earlier ones."""

    tosses: int
    given: int
    discount: float

    def information(self, chances: Array) -> Information:
        """The number of heads is sufficient, so it stands for the whole sequence."""
        first = _binomial(self.given, chances) if self.given else None
        return Information.of(_binomial(self.given + self.tosses, chances), first, self.discount)

    def polished(self, atoms: Array, masses: Array) -> tuple[Array, Array]:
        """Solve for the optimum near by, where f is equal on all atoms and flat at inner ones."""
        inner = (atoms > 0) & (atoms < 1)

        def unpack(values: Array) -> tuple[Array, Array]:
            moved = atoms.copy()
            moved[inner] = np.sin(values[len(atoms) :]) ** 2
            return moved, np.exp(values[: len(atoms)])

        def residuals(values: Array) -> Array:
            chances, weights = unpack(values)
            problem = self.information(chances)
            slopes = np.zeros(len(chances))  # times w (1 - w)
            stages = zip(problem.weights, problem.tables, problem.marginals(weights), strict=True)
            for weight, table, marginal in stages:
                size = table.shape[1] - 1
                score = np.arange(size + 1) - size * chances[:, None]
                slopes += weight * (score * table * np.log((table + TINY) / marginal)).sum(axis=1)
            steps = np.diff(problem.divergences(weights))
            return np.concatenate([steps, [weights.sum() - 1], slopes[inner]])

        start = np.r_[np.log(masses), np.arcsin(np.sqrt(atoms[inner]))]
        found = least_squares(residuals, start, xtol=1e-15, ftol=1e-15, gtol=None, max_nfev=40)
        chances, weights = unpack(found.x)
        return chances, weights / weights.sum()


def _binomial(tosses: int, chances: Array) -> Array:
    """(chances, tosses + 1): the probability of each number of heads."""
    heads, chance = np.arange(tosses + 1), chances[:, None]
    ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
    table = np.exp(ways + xlogy(heads, chance) + xlog1py(tosses - heads, -chance))
    table[table < TINY**0.25] = 0  # products of subnormal numbers are slow
    return np.asarray(table)


def _candidates(
    coin: _Coin, angles: Array, masses: Array
) -> Iterator[tuple[Array, Array, tuple[Notice, ...]]]:
    """Atoms and masses from the solution on the grid, the tidiest first."""
    tosses = coin.tosses + coin.given
    for distance in _SAME_ATOM:
        atoms, weights = _merged(angles, masses, distance / np.sqrt(tosses))
        if len(atoms) <= _MOST_ATOMS:
            yield *coin.polished(atoms, weights), ()
    atoms, weights = (1 - np.cos(angles[masses > 0])) / 2, masses[masses > 0]
    # Fewer of the same points can give the same marginal, and so the same divergences.
    table = coin.information(atoms).tables[0]
    with suppress(RuntimeError):  # nnls did not converge
        fewer = nnls((table / (weights @ table)).T, np.ones(table.shape[1]), maxiter=10**5)[0]
        yield atoms[fewer > 0], fewer[fewer > 0] / fewer.sum(), (_FLAT,)
    yield atoms, weights, (_FLAT,)


def _merged(angles: Array, masses: Array, distance: float) -> tuple[Array, Array]:
    """One atom for each run of neighbors with mass. A run that holds an end stays there."""
    held = np.flatnonzero(masses > 1e-6 * masses.max())
    apart = np.diff(angles[held]) > distance
    runs = np.split(held, np.flatnonzero(apart) + 1)
    centers = np.array([np.average(angles[run], weights=masses[run]) for run in runs])
    if held[0] == 0:
        centers[0] = 0
    if held[-1] == len(angles) - 1:
        centers[-1] = np.pi
    totals = np.array([masses[run].sum() for run in runs])
    return (1 - np.cos(centers)) / 2, totals / totals.sum()

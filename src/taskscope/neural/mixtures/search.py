"""Which mixture to try next, by a Gaussian process over the shares. Arrays only.

A mixture is each task's share of the training rows, with the target first. `sizes` are the tasks'
rows. A source's weight is how often its rows are seen, where the target's are seen once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.stats
from scipy.spatial.distance import cdist

from taskscope.core.arrays import Array, Mask

FEWEST_RUNS = 4  # the target alone, all rows pooled, one more, and the final model
_TRIAL_SHARE = 0.5  # of a source that is tried by itself
_CANDIDATES = 2000
_NOISES = (0.03, 0.1, 0.3)  # as shares of the process's deviation
_LENGTHS = (0.5, 1.0)


def default_runs(sources: int) -> int:
    """Two baselines, a run for each source, one more to search than that, and the final model."""
    return 2 * sources + 4


def weights_of(mixtures: Array, sizes: Array) -> Array:
    """(..., sources): w_k = (share_k / rows_k) / (share_0 / rows_0), and at most 1."""
    ratios = mixtures[..., 1:] / np.maximum(mixtures[..., :1], 1e-12)
    return np.asarray(np.minimum(ratios * sizes[0] / sizes[1:], 1))


def mixtures_of(weights: Array, sizes: Array) -> Array:
    """(..., tasks): the inverse of `weights_of`."""
    amounts = sizes * np.concatenate([np.ones((*weights.shape[:-1], 1)), weights], axis=-1)
    return np.asarray(amounts / amounts.sum(axis=-1, keepdims=True))


def feasible(mixtures: Array, sizes: Array) -> Array:
    """Mixtures with no weight above 1, and no tiny share unless it is all of a small source."""
    weights = weights_of(mixtures, sizes)
    tiny = mixtures_of(weights, sizes)[..., 1:] < _least_share(sizes)
    return mixtures_of(np.where(tiny & (weights < 1), 0, weights), sizes)


def _least_share(sizes: Array) -> float:
    return 0.1 / max(len(sizes) - 1, 5)


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The log of the held-out loss as a Gaussian process over mixtures.

    Its kernel is a sum of three: a smooth curve in the target's share, which trades overfitting
    against dilution; a slope for each source's share; and a smooth remainder in the square roots
    of the shares, for diminishing returns. Formulas: Rasmussen and Williams (2006), chapter 2.
    """

    mixtures: Array  # (runs, tasks)
    factor: Array  # (runs, runs): L, with L L' = K + noise^2 I
    residuals: Array
    level: float
    scale: float
    length: float

    @classmethod
    def fit(cls, mixtures: Array, losses: Array) -> Surrogate:
        """Maximum likelihood: the level and scale in closed form, the rest on a small grid."""

        def given(noise: float, length: float) -> tuple[float, Surrogate]:
            kernel = _kernel(mixtures, mixtures, length) + noise**2 * np.eye(len(mixtures))
            factor = np.linalg.cholesky(kernel)
            ones, white = scipy.linalg.solve_triangular(
                factor, np.c_[np.ones(len(losses)), losses], lower=True
            ).T
            level = float(ones @ white / (ones @ ones))
            scale = max(float(np.mean((white - level * ones) ** 2)), 1e-18) ** 0.5
            cost = len(losses) * np.log(scale) + np.log(factor.diagonal()).sum()
            return cost, cls(mixtures, factor, losses - level, level, scale, length)

        fits = itertools.starmap(given, itertools.product(_NOISES, _LENGTHS))
        return min(fits, key=lambda fit: fit[0])[1]

    def smoother(self, mixtures: Array) -> Array:
        """(mixtures, runs): k' (L L')^-1, which turns the runs' residuals into posterior means."""
        cross = _kernel(self.mixtures, mixtures, self.length)
        return np.asarray(scipy.linalg.cho_solve((self.factor, True), cross).T)

    def differences(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The posterior mean and deviation of each of `first`'s log loss, less that of `second`."""
        both = np.vstack([first, second])
        cross, smoother = _kernel(both, self.mixtures, self.length), self.smoother(both)
        own = 2 + (both[:, 1:] ** 2).sum(axis=1) / _TRIAL_SHARE**2  # the kernel's diagonal
        prior = own[:-1] + own[-1] - 2 * _kernel(first, second[None], self.length)[:, 0]
        apart = smoother[:-1] - smoother[-1]
        variance = prior - np.vecdot(apart, cross[:-1] - cross[-1])
        return apart @ self.residuals, self.scale * np.sqrt(np.maximum(variance, 0))


def _kernel(first: Array, second: Array, length: float) -> Array:
    """(m, n): the kernel between mixtures x in `first`, (m, tasks), and y in `second`, (n, tasks).

    With g(a, b) = exp(-|sqrt(a) - sqrt(b)|^2 / (2 length^2)) and x_0 the target's share,

        k(x, y) = g(x_0, y_0) + sum_{j > 0} x_j y_j / _TRIAL_SHARE^2 + g(x, y)
    """

    def smooth(columns: slice) -> Array:
        squares = cdist(np.sqrt(first[:, columns]), np.sqrt(second[:, columns]), "sqeuclidean")
        return np.asarray(np.exp(-squares / (2 * length**2)))

    slopes = first[:, 1:] @ second[:, 1:].T / _TRIAL_SHARE**2
    return np.asarray(smooth(slice(1)) + slopes + smooth(slice(None)))


@dataclass(frozen=True, eq=False)
class Search:
    """The runs that were made. The first is of the target alone."""

    mixtures: Array  # (runs, tasks)
    losses: Array  # (runs, stops, held-out rows)
    allowed: Mask  # (sources,): those that did not clearly hurt
    pooled: int = 0  # the run of all rows
    trials: tuple[int, ...] = ()  # for each source, the run in which it was tried

    @cached_property
    def totals(self) -> Array:
        """(runs,): the held-out loss at each run's best stop."""
        return np.asarray(self.losses.sum(axis=2).min(axis=1))

    @cached_property
    def surrogate(self) -> Surrogate:
        return Surrogate.fit(self.mixtures, _log(self.totals))

    def best(self, totals: Array) -> Array:
        """For (..., runs) losses, the run with the least smoothed one and only allowed sources."""
        logs = _log(totals)
        centered = logs - logs.mean(axis=-1, keepdims=True)
        smoothed = centered @ self.surrogate.smoother(self.mixtures).T
        barred = self.mixtures[:, 1:][:, ~self.allowed].any(axis=1)
        return np.asarray(np.where(barred, np.inf, smoothed).argmin(axis=-1))


def _log(losses: Array) -> Array:
    return np.asarray(np.log(np.maximum(losses, 1e-12)))


def search(
    run: Callable[[Array], Array],
    hurts: Callable[[Array, Array], bool],
    sizes: Array,
    budget: int,
    rng: np.random.Generator,
) -> Search:
    """Make at most `budget` runs: the target alone, all rows pooled, each source, then the rest.

    `run` gives a mixture's losses. `hurts` says whether some are clearly above those of the target
    alone. If the budget does not reach to a run for each source, several share one.
    """
    count = len(sizes) - 1
    mixtures: list[Array] = []
    losses: list[Array] = []
    allowed, trials = np.ones(count, dtype=bool), np.zeros(count, dtype=int)

    def tried(mixture: Array) -> int:
        for place, known in enumerate(mixtures):
            if np.allclose(known, mixture, rtol=0, atol=1e-9):
                return place
        mixtures.append(mixture)
        losses.append(run(mixture))
        return len(losses) - 1

    def state() -> Search:
        return Search(np.array(mixtures), np.array(losses), allowed)

    tried(np.eye(count + 1)[0])
    if not count:
        return state()
    pooled = tried(sizes / sizes.sum())
    teams = count if budget >= count + 2 else max(budget - 3, 1)
    for team in np.arange(count) % teams == np.arange(teams)[:, None]:
        shares = np.r_[1 - _TRIAL_SHARE, _TRIAL_SHARE * team / team.sum()]
        trials[team] = place = tried(mixtures_of(weights_of(shares, sizes), sizes))
        allowed[team] = team.sum() > 1 or not hurts(losses[place], losses[0])
    while len(mixtures) < budget and (proposal := _proposal(state(), sizes, rng)) is not None:
        tried(proposal)
    return replace(state(), pooled=pooled, trials=tuple(trials.tolist()))


def _proposal(state: Search, sizes: Array, rng: np.random.Generator) -> Array | None:
    """The new candidate with the largest expected improvement (Jones, Schonlau and Welch, 1998).

    With the improvement on the best run distributed as N(m, s^2), that is s (z Phi(z) + phi(z))
    at z = m / s.
    """
    best = state.mixtures[state.best(state.totals)]
    # Any few sources at any share of the target; and the best mixture so far, rescaled.
    weights = rng.gamma(1.0, size=(_CANDIDATES, len(sizes) - 1)) * state.allowed
    weights *= rng.random(weights.shape) < rng.uniform(0.2, 1.2, (_CANDIDATES, 1))
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    target = rng.uniform(0.05, 0.95, (_CANDIDATES, 1))
    anywhere = np.c_[target, (1 - target) * weights]
    nearby = best * np.exp(0.5 * rng.normal(size=anywhere.shape))
    between = best + rng.random((_CANDIDATES, 1)) * (anywhere - best)
    candidates = feasible(np.concatenate([anywhere, nearby, between]), sizes)
    nearest = cdist(candidates, state.mixtures, "cityblock").min(axis=1)
    candidates = candidates[nearest > 2 * _least_share(sizes)]
    if not len(candidates):
        return None
    rise, spread = state.surrogate.differences(candidates, best)
    z = -rise / np.maximum(spread, 1e-300)
    improvement = spread * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z))
    return np.asarray(candidates[improvement.argmax()])

"""A Gaussian process for values at sites, with earlier maps as regressors: universal kriging.

The maps are standardized. The covariance has a constant, a term for the maps, two exponential
kernels and a nugget. The short kernel and the nugget are fitted to the last map by marginal
likelihood. The readings set the scale, which gives Student's t intervals, and weight nine variants
of the prior by their evidence. Each class is a field of its indicator.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax, stdtrit

from taskscope.core.arrays import Array
from taskscope.theory.design.greedy import Design

# Prior variances, in units of the field's own variance.
_LEVEL = 100.0  # practically flat
_COEFFICIENT = 0.15  # of each standardized map: a correlation of about 0.4, of either sign
# Variation across the whole field that no earlier survey showed. Without it, a rough survey keeps
# all routes near the depot, and their intervals fail (benchmarks/exploration.py, "shuffled").
_BROAD = 0.15
# New readings choose among these multiples of the maps' and the smooth part's variance.
_MULTIPLES = ((0.25, 0.25), (1.0, 0.5), (4.0, 0.25))  # with their prior probabilities
_FITTING_SITES = 400
_EXACT_MAP_SITES, _SAMPLED_MAP_SITES = 1000, 400
_BLOCK = 2**20  # covariances computed at once


@dataclass(frozen=True, eq=False)
class FieldPrior:
    """Values at n sites, whose covariance is up to one unknown factor

        C = 100 + coefficient Z Z' + smooth exp(-d / length) + broad exp(-3 d / D) + nugget I,

    where d is the distance between two sites and D the field's diagonal.
    `points` are (n, 2), and `maps` is Z, (n, k), with standardized columns. The nugget is part of
    the true value, so a site that was read is known exactly.
    """

    points: Array
    maps: Array
    length: float
    smooth: float = 0.5
    nugget: float = 0.5
    coefficient: float = _COEFFICIENT
    broad: float = _BROAD

    def spatial(self, rows: Array, columns: Array | slice = slice(None)) -> Array:
        """That block of the two terms of C that depend on the distance."""
        distances = cdist(self.points[rows], self.points[columns])
        block = self.smooth * np.exp(distances * (-1 / self.length))
        block += self.broad * np.exp(distances * (-3 / _diagonal(self.points)))
        return np.asarray(block)

    def covariance(self, rows: Array) -> Array:
        """Those rows of C."""
        block = self.spatial(rows)
        block += _LEVEL + self.coefficient * self.maps[rows] @ self.maps.T
        block[np.arange(len(rows)), rows] += self.nugget
        return block

    def variances(self) -> Array:
        """(n,), the diagonal of C."""
        from_maps = self.coefficient * np.sum(self.maps**2, axis=1)
        return np.asarray(_LEVEL + from_maps + self.smooth + self.broad + self.nugget)

    def summed_spatial(self, area: Array) -> Array:
        """(n,): the sum of the rows `area` of the spatial terms."""
        parts = np.array_split(area, 1 + len(area) * len(self.points) // _BLOCK)
        return np.asarray(sum(self.spatial(part).sum(axis=0) for part in parts))

    def total_design(self, area: Array, scale: float = 1.0) -> tuple[Design, float]:
        """The design for `scale` times the sum over the sites `area`, and its prior variance."""
        cross = self.summed_spatial(area) + _LEVEL * len(area)
        cross += self.coefficient * self.maps @ self.maps[area].sum(axis=0)
        cross[area] += self.nugget
        return self._design(scale * cross[None]), scale**2 * float(cross[area].sum())

    def map_design(
        self, area: Array, rng: np.random.Generator, scale: float = 1.0
    ) -> tuple[Design, float]:
        """The design for `scale` times every value in `area`, and their summed prior variance.

        A random sample stands for a large area. It does so without its nuggets, which would
        make the sampled sites look more useful than their neighbors.
        """
        if len(area) <= _EXACT_MAP_SITES:
            cross, variance = self.covariance(area), self.variances()[area].sum()
        else:
            sample = rng.choice(area, _SAMPLED_MAP_SITES, replace=False)
            cross = replace(self, nugget=0.0).covariance(sample) * np.sqrt(len(area) / len(sample))
            variance = self.variances()[sample].mean() * len(area)
        return self._design(scale * cross), scale**2 * float(variance)

    def _design(self, cross: Array) -> Design:
        return Design(lambda j: self.covariance(np.array([j]))[0], self.variances(), cross, 0.0)


def _diagonal(points: Array) -> float:
    return math.hypot(*(np.ptp(axis) for axis in points.T)) or 1.0


def fit_prior(
    points: Array, maps: Array, latest: int | None, rng: np.random.Generator
) -> FieldPrior:
    """Fit smooth, length and nugget by the marginal likelihood of map `latest`, given the others.

    Gaps in `maps` are NaN, and get their map's mean, 0. At most 400 sites are used. Without such
    a map, half of the variance is taken to be smooth, over a tenth of the field's diagonal.
    """
    prior = FieldPrior(points, np.nan_to_num(maps), _diagonal(points) / 10)
    if latest is None:
        return prior
    rows = rng.permutation(np.flatnonzero(~np.isnan(maps[:, latest])))[:_FITTING_SITES]
    values, others = maps[rows, latest], np.delete(prior.maps[rows], latest, axis=1)
    distances, fixed = cdist(points[rows], points[rows]), _LEVEL + _COEFFICIENT * others @ others.T
    start = np.log([prior.smooth, prior.length, prior.nugget])

    def objective(logs: Array) -> tuple[float, Array]:
        smooth, length, nugget = np.exp(logs)
        spatial, rough = smooth * np.exp(-distances / length), nugget * np.eye(len(rows))
        factor = cholesky(fixed + spatial + rough, lower=True)
        root = solve_triangular(factor, np.eye(len(rows)), lower=True)
        white = root @ values
        slopes = root.T @ root - np.outer(root.T @ white, root.T @ white)
        gradient = [np.vdot(slopes, d) / 2 for d in (spatial, spatial * distances / length, rough)]
        # A log-normal prior of spread 2 keeps each from 0, where new readings could not revive it.
        away = (logs - start) / 2
        value = white @ white / 2 + np.log(factor.diagonal()).sum() + away @ away / 2
        return float(value), np.array(gradient) + away / 2

    bounds = [(at - 5, at + 3) for at in start]
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-4)
    smooth, length, nugget = np.exp(found.x).tolist()
    return replace(prior, smooth=smooth, length=length, nugget=nugget)


class Estimates(NamedTuple):
    """Means and standard deviations of Student's t with `dof` degrees of freedom."""

    mean: Array
    spread: Array
    dof: float

    def interval(self, confidence: float) -> tuple[Array, Array]:
        """mean -+ spread times Student's quantile at (1 + confidence) / 2."""
        half = stdtrit(self.dof, (1 + confidence) / 2) * self.spread
        return self.mean - half, self.mean + half


class _Fit(NamedTuple):
    prior: FieldPrior
    on_smooth: float
    factor: Array
    white: Array
    variance: float
    log_weight: float


class FieldPosterior:
    """The field after exact readings `values` at m >= 2 distinct `sites`.

    The unknown factor of C is integrated out, which gives Student's t with m - 1 degrees of
    freedom. `guess` = (variance, weight) adds that many imagined readings of that variance. Nine
    variants of the prior are averaged by their evidence, so the readings also decide how much
    of the field the maps explain and how much of the rest is smooth.
    """

    def __init__(
        self, prior: FieldPrior, sites: Array, values: Array, guess: tuple[float, int] = (0.0, 0)
    ) -> None:
        self._prior, self._sites, self._values = prior, sites, values
        self._mean, self._dof = float(values.mean()), len(sites) - 1 + guess[1]
        near, maps = prior.spatial(sites, sites), prior.maps[sites]
        self._fits = []
        for (on_maps, p), (on_smooth, q) in product(_MULTIPLES, repeat=2):
            one = replace(
                prior,
                coefficient=on_maps * prior.coefficient,
                smooth=on_smooth * prior.smooth,
                broad=on_smooth * prior.broad,
            )
            covariance = _LEVEL + one.coefficient * maps @ maps.T + on_smooth * near
            factor = cholesky(covariance + one.nugget * np.eye(len(sites)), lower=True)
            white = solve_triangular(factor, values - self._mean, lower=True)
            variance = float(white @ white + guess[0] * guess[1]) / self._dof
            fit = self._dof / 2 * np.log(max(variance, np.finfo(float).tiny))
            log_weight = np.log(p * q) - np.log(factor.diagonal()).sum() - fit
            self._fits.append(_Fit(one, on_smooth, factor, white, variance, float(log_weight)))

    @cached_property
    def likeliest(self) -> FieldPrior:
        """The variant of the prior that the readings favor, to plan further readings with."""
        return max(self._fits, key=lambda fit: fit.log_weight).prior

    def total(self, area: Array) -> Estimates:
        """Of the sum over the sites `area`."""
        unread = np.setdiff1d(area, self._sites)
        near, maps = self._prior.summed_spatial(unread), self._prior.maps[unread].sum(axis=0)
        known = self._values[np.isin(self._sites, area)].sum()
        size = np.array([len(unread)])
        found = self._linear(size, maps[None], near[self._sites, None], near[unread].sum(), size)
        return found._replace(mean=found.mean + known)

    def values(self) -> Estimates:
        """Of every site's value."""
        prior = self._prior
        ones = np.ones(len(prior.points))
        own = prior.smooth + prior.broad
        found = self._linear(ones, prior.maps, prior.spatial(self._sites), own, ones)
        found.mean[self._sites], found.spread[self._sites] = self._values, 0
        return found

    def coefficients(self) -> Estimates:
        """Of each map: how much the value rises with one standard deviation of it."""
        k = self._prior.maps.shape[1]
        return self._linear(np.zeros(k), np.eye(k), np.zeros((len(self._sites), k)), 0, np.zeros(k))

    def _linear(
        self, levels: Array, maps: Array, near: Array, own: float, nuggets: Array
    ) -> Estimates:
        """q linear functions of the field, each given by its loads on the four parts of C.

        `levels` (q,) and `maps` (q, k) load on the level and the coefficients. The spatial part has
        covariances `near` (m, q) with the readings and `own` with itself. `nuggets` counts
        unread sites.
        """
        shared = self._prior.maps[self._sites] @ maps.T
        means, variances = [], []
        for prior, on_smooth, factor, white, variance, _ in self._fits:
            cross = _LEVEL * levels + prior.coefficient * shared + on_smooth * near
            cross = solve_triangular(factor, cross, lower=True)
            before = _LEVEL * levels**2 + prior.coefficient * np.sum(maps**2, axis=1)
            before = before + on_smooth * own + prior.nugget * nuggets
            means.append(self._mean * levels + white @ cross)
            variances.append(variance * (before - np.sum(cross**2, axis=0)).clip(min=0))
        weights = softmax([fit.log_weight for fit in self._fits])
        mean = weights @ means
        spread = np.sqrt(weights @ (np.array(variances) + (np.array(means) - mean) ** 2))
        return Estimates(mean, spread, self._dof)

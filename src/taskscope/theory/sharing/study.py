"""Curves and a phase diagram of two-task sharing, with simulations beside them.

The target and one source have the labels X b + noise, and are pooled as in `risk` (Yang, Zhang, Wu,
Ré and Su, arXiv 2010.11750). The source's distance is |b_1 - b_0|^2.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, entries, number, per_task, seeded_rng
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import Result
from taskscope.theory.sharing.limits import TransferLimits, transfer_limits
from taskscope.theory.sharing.risk import sharing_risk

_MOST_SIMULATED_FEATURES = 4000
STRIDE = 5  # every fifth point of an axis is simulated


@dataclass(frozen=True, slots=True, kw_only=True)
class Sweep:
    """The target's excess risk on a grid. Points that were not simulated hold NaN there."""

    source_rows: Array
    weight: Array
    distance: Array
    bias: Array
    variance: Array
    risk: Array
    simulated: Array
    standard_error: Array


@dataclass(frozen=True, slots=True, kw_only=True)
class SharingStudy(Result):
    """The risk against the source's rows, against its weight, and over distances and sizes."""

    _page = "theory.sharing"

    settings: dict[str, Any]
    limits: TransferLimits
    by_rows: Sweep
    by_weight: Sweep
    phase: Sweep  # (distances, source sizes)


@takes_scheduler
def sharing_study(
    *,
    features: int = 100,
    rows: Any = (300, 1000),
    distance: float = 0.2,
    noise: Any = 0.25,
    covariate_shift: float = 1.0,
    ridge: float = 0.0,
    runs: int = 30,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
) -> SharingStudy:
    """The risk over a source's size, weight and distance, in theory and in `runs` simulations.

    The target has standard normal features and coefficients of length 1. The source's are at the
    squared `distance` from them, and half of its features have variance `covariate_shift`, the
    others its inverse. `rows` and `noise` are (target, source). With no runs there is theory only.
    `scheduler`, the address of a Dask scheduler or a client, spreads the runs over its cluster.

    The theory is `sharing_risk` (Yang et al., arXiv 2010.11750).

    Examples
    --------
    >>> ts.theory.sharing_study(runs=0).limits.best_rows
    169
    """
    features, runs = count("features", features, low=2), count("runs", runs, low=0)
    own, available = (count("rows", size) for size in entries("rows", rows, 2))
    distance, ridge = number("distance", distance, low=0), number("ridge", ridge, low=0)
    shift = number("covariate_shift", covariate_shift, low=1e-6, high=1e6)
    variances = per_task("noise", noise, 2)
    if runs == 1:
        raise InputError("One run has no standard error. Give runs=2 or more, or runs=0.")
    if runs and features > _MOST_SIMULATED_FEATURES:
        raise InputError(
            f"Simulating {features:,} features would take hours. Give at most "
            f"{_MOST_SIMULATED_FEATURES:,}, or runs=0 for the theory alone."
        )
    if not ridge and own <= features + 1:
        raise InputError(
            f"Least squares on {own} target rows of {features} features has no finite risk. "
            f"Give at least {features + 2} target rows, or a positive ridge."
        )
    if not (ridge or variances[0]):
        raise InputError("A noiseless target is exact alone. Give it some noise, or a ridge.")
    target = np.ones(features) / math.sqrt(features)
    direction = np.resize([1.0, -1.0], features) / math.sqrt(features)
    spectrum = np.where(np.arange(features) < features // 2, shift, 1 / shift)
    simulator = Simulator(own, np.sqrt(spectrum), target, direction, variances, ridge)

    def problem(at: float) -> dict[str, Any]:
        coefficients = [target, target + math.sqrt(at) * direction]
        common = {"covariances": [1, spectrum], "noise": variances, "ridge": ridge}
        return {"coefficients": coefficients, **common}

    def sweep(sizes: Any, weights: Any, distances: Any) -> Sweep:
        grid = np.stack(np.broadcast_arrays(sizes, weights, distances), axis=-1)
        lines = [
            sharing_risk(rows=(own, line[:, 0]), weights=(1, line[:, 1]), **problem(line[0, 2]))
            for line in grid.reshape(-1, *grid.shape[-2:])
        ]
        bias, variance = (
            np.reshape([getattr(line, part) for line in lines], grid.shape[:-1])
            for part in ("bias", "variance")
        )
        mean, error = np.full((2, *bias.shape), np.nan)
        chosen = (slice(None, None, STRIDE),) * bias.ndim

        def simulate(run: int) -> Array:
            points, rng = grid[chosen].reshape(-1, 3), seeded_rng(seed, run)
            return simulator.risks(points, rng).reshape(bias[chosen].shape)

        if runs:
            draws = np.array(run_jobs(simulate, range(runs), "Simulating", jobs=jobs))
            mean[chosen], error[chosen] = draws.mean(axis=0), draws.std(axis=0, ddof=1) / runs**0.5
        return Sweep(
            source_rows=grid[..., 0].astype(int),
            weight=grid[..., 1],
            distance=grid[..., 2],
            bias=bias,
            variance=variance,
            risk=bias + variance,
            simulated=mean,
            standard_error=error,
        )

    limits = transfer_limits(rows=(own, available), **problem(distance))
    reach = min(limits.hopeless_distance, 4 * limits.critical_distance + limits.alone)
    farthest = 1.4 * max(distance, reach, limits.alone)
    lightest = min(0.01, limits.best_weight / 10 or 0.01)
    steps = np.arange(min(available, 60) + 1)  # denser at the start, where the curve bends
    sizes = steps + ((available - steps[-1]) * (steps / steps[-1]) ** 2).round()
    weights = np.geomspace(lightest, max(1, 2 * limits.best_weight), 51)
    spaced = np.geomspace(max(min(own, available) / 30, 1), 3 * max(own, available), 36).round()
    return SharingStudy(
        settings={
            "features": features,
            "rows": (own, available),
            "distance": distance,
            "noise": tuple(variances.tolist()),
            "covariate_shift": shift,
            "ridge": ridge,
            "runs": runs,
            "seed": seed,
        },
        limits=limits,
        by_rows=sweep(sizes, 1, distance),
        by_weight=sweep(available, weights, distance),
        phase=sweep(spaced, 1, np.linspace(0, farthest, 26)[:, None]),
    )


class Simulator(NamedTuple):
    """Fits pooled regressions to random data, and uses none of the formulas that it checks.

    The target's features are standard normal, and the source's are scaled by `scales`. The source's
    coefficients lie along the unit vector `direction` from the target's.
    """

    target_rows: int
    scales: Array
    coefficients: Array
    direction: Array
    noise: Array
    ridge: float

    def risks(self, points: Array, rng: np.random.Generator) -> Array:
        """One draw's excess risk at each of `points`, which are (source rows, weight, distance).

        Larger sources extend smaller ones, so that differences along a curve are paired.
        """
        truth, features, risks = self.coefficients, len(self.scales), np.empty(len(points))
        own_gram, own_errors = _moments(self.target_rows, np.ones(features), self.noise[0], rng)
        gram, errors, drawn = np.zeros((features, features)), np.zeros(features), 0
        for rows, weight in np.unique(points[:, :2], axis=0):
            more = _moments(int(rows) - drawn, self.scales, self.noise[1], rng)
            gram, errors, drawn = gram + more[0], errors + more[1], int(rows)
            here = (points[:, 0] == rows) & (points[:, 1] == weight)
            sources = truth + np.sqrt(points[here, 2:]) * self.direction
            moments = own_gram @ truth + own_errors + weight * (sources @ gram + errors)
            system = own_gram + weight * gram + self.ridge * np.eye(features)
            risks[here] = ((np.linalg.solve(system, moments.T).T - truth) ** 2).sum(axis=1)
        return risks


def _moments(
    rows: int, scales: Array, noise: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """X'X and X'e for Gaussian rows X and label noise e."""
    features = len(scales)
    X = rng.standard_normal((min(rows, features), features))
    if rows > features:
        # The triangular factor of X has a known law (Bartlett), so any size costs the same.
        X = np.triu(X, 1) + np.diag(np.sqrt(rng.chisquare(rows - np.arange(features))))
    X *= scales
    return X.T @ X, np.sqrt(noise) * rng.standard_normal(len(X)) @ X

"""A run's loss as a Gaussian process over its mixture, and the search of that surface.

A mixture is a row of shares that sum to 1. Each of several losses has the engine's kernel, with a
slope and a length for each corpus, on a root of the shares: the first percent of a corpus often
does far more than the fiftieth. With the runs' covariance K, noise included, and a mixture's
covariance k with them, the posterior mean is k' K^-1 y (Rasmussen and Williams, 2006, chapter 2).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import norm

from taskscope.core.arrays import Array, slices
from taskscope.engine.hyperparameters import learn_kernel
from taskscope.engine.kernel import Columns, Kernel

Feasible = Callable[[Array], Array]  # (mixtures, corpora) -> the nearest that may be trained on

_ROOTS = (1, 2, 4)  # a fixed one misjudges the last step to a share of 0, and so each effect
_LOG_NOISES = np.linspace(-5, 1, 13)
_CANDIDATES = 200
_STRIDES = np.geomspace(0.3, 0.01, 15)  # in the square roots of the shares


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The weighted sum of a process for each loss."""

    mixtures: Array  # (runs, corpora)
    losses: Array  # (runs, losses)
    weights: Array  # (losses,)
    root: int
    center: Array  # of the roots of the shares
    unit: float
    kernels: Sequence[Kernel] = ()

    @classmethod
    def fit(
        cls, mixtures: Array, losses: Array, weights: Array, rng: np.random.Generator
    ) -> Surrogate:
        """The kernels and the root are learned by marginal likelihood. Costs O(losses runs^3)."""

        def at(root: int) -> Surrogate:
            roots = mixtures ** (1 / root)
            bare = cls(mixtures, losses, weights, root, roots.mean(0), roots.var(0).mean() ** 0.5)
            seen = bare._columns(mixtures)
            return replace(bare, kernels=[_learned(seen, y, rng) for y in losses.T])

        return max(map(at, _ROOTS), key=Surrogate._evidence)

    @property
    def noise(self) -> float:
        """The variance between runs of one mixture."""
        return float(self._summed(np.array([[kernel.noise] for kernel in self.kernels]))[0])

    def smoothers(self, mixtures: Array) -> Array:
        """(losses, mixtures, runs): the factor on each run's loss in the posterior mean."""
        solved = self._cross(mixtures) @ self._inverses
        return np.asarray(solved + (1 - solved.sum(axis=2, keepdims=True)) / len(self.mixtures))

    def posterior(self, mixtures: Array, less: Array | None = None) -> tuple[Array, Array]:
        """The mean and variance of each expected loss; or of its excess over that of `less`."""
        cross, prior = self._cross(mixtures), self._paired(mixtures, mixtures)
        if less is not None:
            cross = cross - self._cross(less)
            prior += self._paired(less, less) - 2 * self._paired(mixtures, less)
        solved = cross @ self._inverses
        means = np.vecdot(solved, self._centered[:, None])
        means += self.losses.mean(axis=0)[:, None] if less is None else 0
        return self.weights @ means, self._summed(np.maximum(prior - np.vecdot(solved, cross), 0))

    def left_out(self) -> Array:
        """(runs,): each run's loss as the others predict it."""
        return np.asarray(self.weights @ (self.losses.T - self._misses))

    def believing(self, mixtures: Array) -> Surrogate:
        """As if these had been run and had met their means, which spreads parallel runs out."""
        if not len(mixtures):
            return self
        means = np.vecdot(self.smoothers(mixtures), self.losses.T[:, None]).T
        losses = np.vstack([self.losses, means])
        return replace(self, mixtures=np.vstack([self.mixtures, mixtures]), losses=losses)

    def safest(self, feasible: Feasible, rng: np.random.Generator) -> Array:
        """The mixture of the least mean plus one deviation, which keeps to what the runs show."""

        def ceiling(mixtures: Array) -> Array:
            mean, variance = self.posterior(mixtures)
            return np.asarray(mean + np.sqrt(variance))

        return self._least(ceiling, feasible, rng)

    def most_promising(self, feasible: Feasible, rng: np.random.Generator, apart: float) -> Array:
        """The mixture of the largest expected improvement (Jones, Schonlau and Welch, 1998).

        If the improvement on the best run is N(m, s^2), that is s (z Phi(z) + phi(z)) at z = m / s.
        If it can, it lies `apart` from every run, in the sum of the shares' differences.
        """
        tried = feasible(self.mixtures)
        best = tried[[self.posterior(tried)[0].argmin()]]

        def regret(mixtures: Array) -> Array:
            rise, variance = self.posterior(mixtures, best)
            spread = np.sqrt(variance) + 1e-100
            found = rise * norm.cdf(-rise / spread) - spread * norm.pdf(rise / spread)
            known = cdist(mixtures, self.mixtures, "cityblock").min(axis=1) < apart
            return np.where(known, np.inf, found)

        return self._least(regret, feasible, rng)

    def _least(
        self, cost: Callable[[Array], Array], feasible: Feasible, rng: np.random.Generator
    ) -> Array:
        """Start from the runs and from anywhere, and vary the best few by ever smaller strides."""
        shapes = rng.uniform(0.2, 2, (_CANDIDATES, 1))
        anywhere = rng.gamma(shapes, size=(_CANDIDATES, len(self.center)))
        candidates = feasible(np.vstack([self.mixtures, anywhere]))
        for stride in _STRIDES:
            best = candidates[np.argsort(cost(candidates))[:5]]
            roots = np.sqrt(best[np.arange(_CANDIDATES) % len(best)])
            moved = rng.random(roots.shape) < rng.random((_CANDIDATES, 1))
            roots += stride * moved * rng.normal(size=roots.shape)
            candidates = np.vstack([best, feasible(np.maximum(roots, 0) ** 2)])
        return np.asarray(candidates[cost(candidates).argmin()])

    def _summed(self, variances: Array) -> Array:
        """Of the weighted sum, from (losses, n). Errors correlate as those of runs left out do."""
        misses = self._misses + 1e-100
        directions = misses / np.linalg.norm(misses, axis=1, keepdims=True)
        spreads = self.weights[:, None] * np.sqrt(variances)
        return np.asarray(((directions.T @ spreads) ** 2).sum(axis=0))

    def _evidence(self) -> float:
        """Twice the log marginal likelihood, less a constant: ln |K^-1| - y' K^-1 y."""
        misfit = np.einsum("li,lij,lj", self._centered, self._inverses, self._centered)
        return float(np.linalg.slogdet(self._inverses)[1].sum() - misfit)

    def _columns(self, mixtures: Array) -> Columns:
        return Columns.plain((mixtures ** (1 / self.root) - self.center) / (self.unit or 1))

    def _cross(self, mixtures: Array) -> Array:
        """(losses, mixtures, runs)."""
        new, seen = self._columns(mixtures), self._columns(self.mixtures)
        return np.array([kernel.between(new, seen, kernel.shared) for kernel in self.kernels])

    def _paired(self, first: Array, second: Array) -> Array:
        """(losses, mixtures): the prior covariance of each mixture with its partner."""
        a, b = self._columns(first), self._columns(np.broadcast_to(second, first.shape))
        parts = slices(len(first), 64)
        found = [[k.between(a[p], b[p], k.shared).diagonal() for p in parts] for k in self.kernels]
        return np.array(list(map(np.concatenate, found)))

    @property
    def _centered(self) -> Array:
        """y, (losses, runs)."""
        return np.asarray((self.losses - self.losses.mean(axis=0)).T)

    @cached_property
    def _misses(self) -> Array:
        """(losses, runs): the errors of leaving each run out, K^-1 y / diag(K^-1)."""
        pulls = np.vecdot(self._inverses, self._centered[:, None])
        return np.asarray(pulls / self._inverses.diagonal(0, 1, 2))

    @cached_property
    def _inverses(self) -> Array:
        noises = np.multiply.outer([one.noise for one in self.kernels], np.eye(len(self.mixtures)))
        return np.linalg.inv(self._cross(self.mixtures) + noises)


def _learned(seen: Columns, losses: Array, rng: np.random.Generator) -> Kernel:
    """The engine's kernel, with its noise and its size brought to the top of the posterior.

    The engine's search takes few steps, and stops short of runs that are nearly exact.
    For a given ratio of noise, the best size is y' K^-1 y / runs.
    """
    kernel = learn_kernel(seen, losses[:, None], rng)
    values, vectors = np.linalg.eigh(kernel.between(seen, seen, kernel.shared))
    variances = np.maximum(values, 0) + kernel.noise * np.exp(_LOG_NOISES)[:, None]
    sizes = ((vectors.T @ (losses - losses.mean())) ** 2 / variances).mean(axis=1) + 1e-12
    # The last term is a standard normal prior, which keeps a few runs from ruling out noise.
    best = (len(losses) * np.log(sizes) + np.log(variances).sum(axis=1) + _LOG_NOISES**2).argmin()
    noise = float(kernel.noise * np.exp(_LOG_NOISES[best]) * sizes[best])
    noise = max(noise, 1e-4 * losses.var())  # or rounding spoils the variances of exact runs
    return replace(kernel, shared=kernel.shared * sizes[best], noise=noise)

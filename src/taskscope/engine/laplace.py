"""Laplace's method, for every likelihood and every normal prior.

At scores eta, a row's log density has the gradient g and the curvature W. So it is locally that of
a normal *site*: the value z = eta + g / W, observed with the precision W. A model turns sites into
a *smoother*, the map from z to the posterior mean eta. The mode is its fixed point (Rasmussen and
Williams, 2006, algorithm 3.1). For normal labels z is the label, and one step is exact.

Several classes share one W, the mean eigenvalue of their Hessian, so that one factorization serves
them all. Conjugate gradients on z still reach the exact mode: with a = W (z - eta) the prior's
gradient is -a, and both are linear in z.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from taskscope.core.arrays import Array, slices
from taskscope.engine.basis import pivoted_root
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.base import Sequential
from taskscope.engine.sample import Sample

_HALVINGS = 12
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class Sites:
    values: Array  # (rows, width)
    precision: Array  # (rows,), at unit dispersion


@dataclass(frozen=True, eq=False)
class Observed:
    """Labels whose scores are `offset` plus (rows, width) function values."""

    likelihood: Likelihood
    labels: Array
    weights: Array
    offset: Array  # (rows, intercepts), or (intercepts,) for all rows

    @staticmethod
    def of(sample: Sample, offset: Array | None = None) -> Observed:
        """By default the offset is the intercepts that fit best by themselves."""
        start = sample.likelihood.baseline(sample.labels) if offset is None else offset
        found = Observed(sample.likelihood, sample.labels, sample.counts, start)
        return found if offset is not None else found.shifted(fit_intercepts(found)[0])

    @staticmethod
    def stack(parts: Sequence[Observed]) -> Observed:
        """One below the other. Each row has its own offset."""
        names = "labels", "weights", "offset"
        joined = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return Observed(parts[0].likelihood, *joined)

    def __getitem__(self, index: Array) -> Observed:
        offset = self.offset[index] if self.offset.ndim == 2 else self.offset
        return Observed(self.likelihood, self.labels[index], self.weights[index], offset)

    def shifted(self, values: Array) -> Observed:
        return replace(self, offset=self.offset + values)

    def log_density(self, values: Array) -> float:
        return float(self.weights @ self.likelihood.log_density(self.labels, self.offset + values))

    def derivatives(self, values: Array) -> tuple[Array, Array]:
        """The (rows, width) gradient and the (rows,) curvature, of a row of weight 1."""
        likelihood = self.likelihood
        gradient, curvature, coupling = likelihood.derivatives(self.labels, self.offset + values)
        if coupling is not None:
            curvature = (curvature - coupling**2) / likelihood.degrees
        elif gradient.shape[1] > 1:
            gradient = gradient.sum(axis=1, keepdims=True)
        curvature = curvature.sum(axis=1) + 1e-12
        if not likelihood.has_dispersion:  # a row that was sure and wrong would outweigh all others
            squares = np.einsum("nk,nk->n", gradient, gradient) / likelihood.degrees
            curvature = np.maximum(curvature, squares / 50 + 1e-6)
        return gradient, curvature

    def sites(self, values: Array) -> Sites:
        gradient, curvature = self.derivatives(values)
        return Sites(values + gradient / curvature[:, None], self.weights * curvature)

    def start(self) -> Array:
        """Function values to linearize at: 0, or for a quasi-likelihood halfway to the labels."""
        likelihood = self.likelihood
        if not likelihood.has_dispersion or likelihood.is_conjugate:
            return np.zeros((len(self.labels), likelihood.width))
        means = likelihood.mean(self.offset)
        halfway = (means + likelihood.responses(self.labels)) / 2
        odds = 1 if likelihood.link == "log" else (1 - means) / (1 - halfway)
        return np.asarray(np.log(halfway / means * odds))

    def first_sites(self, tasks: Array | None = None) -> tuple[Sites, float]:
        """Sites to learn a kernel from, and how many times noisier the likelihood's own are.

        Their precision must not follow the label, or noise passes for a rough function. Survey
        weights may, so the rows count alike, and are noisier by Kish's factor. The curvature of a
        grade or a time does, so its mean in each of the `tasks` stands in. Sites halfway to the
        labels have short tails, and show a strong rule on the scale of the link. Where most labels
        are 0, they understate the function by their mean's distance from the site of a 0.
        """
        start, w, usual = self.start(), self.weights, self.weights.sum() / (len(self.labels) or 1)
        gradient, curvature = self.derivatives(0 * start)
        if isinstance(self.likelihood, Sequential) and len(start):
            tasks = np.zeros(len(start), int) if tasks is None else tasks
            curvature = (np.bincount(tasks, w * curvature) / np.bincount(tasks, w))[tasks]
        z, ratio = gradient / curvature[:, None], 1.0
        if start.any():
            plain, z, shares = z, self.sites(start).values, w * curvature / (w @ curvature)
            z = (z - shares @ z) / np.clip(1 + np.log(2) - np.abs(shares @ z), 0.02, 1)
            ratio = (shares @ (plain - shares @ plain) ** 2 / (shares @ z**2 + 1e-12)).item()
        kish = w @ w / (usual * w.sum() + 1e-300)
        return Sites(z, usual * curvature), float(max(ratio, 1) * max(kish, 1))


class Smoother(Protocol):
    def smooth(self, values: Array) -> Array:
        """The posterior mean of the rows' function values, given the sites' `values`."""


S = TypeVar("S", bound=Smoother)


def laplace(
    observed: Observed, start: Array, factorize: Callable[[Sites], S], rounds: int
) -> tuple[S, Sites]:
    """The last smoother, and the sites that it takes to the mode.

    Each of up to `rounds` rounds renews the curvature. That is dear, and the steps between are not.
    """
    values = start
    for _ in range(rounds):
        sites = observed.sites(values)
        smoother = factorize(sites)
        if observed.likelihood.is_conjugate or not len(values):
            break
        before, (sites, values) = values, climb(observed, smoother, sites, values)
        if sites.precision @ ((values - before) ** 2).mean(axis=1) < 0.02 * sites.precision.sum():
            break
    return smoother, sites


def climb(observed: Observed, smoother: Smoother, sites: Sites, z: Array) -> tuple[Sites, Array]:
    """Maximize log density plus log prior, starting from the smoothed `z`."""
    W, weights = sites.precision[:, None], observed.weights[:, None]
    values = smoother.smooth(z)
    height, last = observed.log_density(values), None
    for _ in range(8):
        prior = W * (z - values)
        gradient = weights * observed.derivatives(values)[0] - prior
        dz = gradient / W
        step = smoother.smooth(z + dz) - values
        slope = float((gradient * step).sum())
        if not slope > 1e-3:
            break
        newton = step
        if last is not None:  # Polak and Ribiere's direction, if it leads up
            beta = max((slope - (gradient * last[0]).sum()) / last[1], 0)
            if (gradient * (step + beta * last[2])).sum() > 0:
                step, dz = step + beta * last[2], dz + beta * last[3]
        last = newton, slope, step, dz
        rise, bend = (prior * step).sum(), (W * (dz - step) * step).sum()
        probe = 0.01 / np.abs(step).max()
        ahead = weights * observed.derivatives(values + probe * step)[0] - prior
        length = (gradient * step).sum() / (((gradient - ahead) * step).sum() / probe + bend)
        for _ in range(_HALVINGS):
            reached = observed.log_density(values + length * step)
            if reached - length * rise - length**2 * bend / 2 >= height:
                break
            length /= 2
        else:
            break
        z, values, height = z + length * dz, values + length * step, reached
    return Sites(z, sites.precision), values


def with_shapes(
    observed: Observed, smoother: Smoother, sites: Sites, spread: float
) -> tuple[Observed, Array]:
    """The joint mode of one task's shape and function values, by turns. Each steepens the other."""
    found, values, last = observed, smoother.smooth(sites.values), np.zeros(1)
    for _ in range(20):
        shapes = fit_shapes(observed, values, spread)[0]
        found = observed.shifted(shapes)
        if sites.precision.sum() * np.mean((shapes - last) ** 2) < 0.01:
            break
        last, (sites, values) = shapes, climb(found, smoother, sites, sites.values)
    return found, values


def fit_shapes(
    observed: Observed, values: Array, spread: float, tasks: Array | None = None
) -> Array:
    """(tasks, intercepts): how the intercepts of grades or hazards should move apart."""
    level = fit_intercepts(observed, values, tasks).mean(axis=1, keepdims=True)
    found = fit_intercepts(
        observed, values + (level[0] if tasks is None else level[tasks]), tasks, spread
    )
    return np.asarray(found - found.mean(axis=1, keepdims=True))


def fit_intercepts(
    observed: Observed, values: Array | float = 0.0, tasks: Array | None = None, spread: float = 3.0
) -> Array:
    """(tasks, intercepts): what to add to each task's scores, under the prior N(0, spread^2).

    Where labels have a dispersion, and so a scale of their own, the prior is flat.
    """
    likelihood, n = observed.likelihood, len(observed.labels)
    tasks = np.zeros(n, dtype=int) if tasks is None else tasks
    count = tasks.max(initial=0) + 1
    sums = scipy.sparse.csr_array((observed.weights, (tasks, np.arange(n))), shape=(count, n))
    found = np.zeros((count, likelihood.intercepts))
    if not n:
        return found
    prior = spread**-2
    if likelihood.has_dispersion:
        prior = 1e-3 if likelihood.link == "logit" else 1e-300
    for _ in range(20):
        scores = observed.offset + values + found[tasks]
        gradient, curvature, _ = likelihood.derivatives(observed.labels, scores)
        step = (sums @ gradient - prior * found) / (sums @ curvature + prior)
        if likelihood.is_conjugate:
            return np.asarray(step)
        if likelihood.has_dispersion and likelihood.link == "log":  # exact; zeros stay finite
            least = 0.5 / (np.bincount(tasks, minlength=count)[:, None] + 1)
            return np.asarray(np.log(np.maximum(1 + step, least)))
        found += step.clip(-1, 1)
        if np.abs(step).max() < 1e-3:
            break
    return found


@dataclass(frozen=True, eq=False)
class Sums:
    """The sufficient statistics of sites on features X: X'WX and X'Wz."""

    gram: Array
    cross: Array

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.gram + other.gram, self.cross + other.cross)


class Block:
    """One task's sites, as at most one observation of unit noise for each feature.

    The noise has the covariance diag(1 / precision) + group [same group]. With A'A its inverse and
    A X = Q R, the sites z say what Q'A z = R theta + N(0, I) says.
    """

    def __init__(
        self,
        X: Array,
        precision: Array,
        groups: Array | None = None,
        group: float = 0.0,
        beyond: Sums | None = None,
    ) -> None:
        self._roots, self._beyond, self._members = np.sqrt(precision)[:, None], beyond, None
        if groups is not None and group:
            codes = np.unique(groups, return_inverse=True)[1]
            sizes = np.bincount(codes, precision)
            unit = self._roots[:, 0] / np.sqrt(sizes)[codes]
            self._members = scipy.sparse.csr_array((unit, (codes, np.arange(len(codes)))))
            self._kept = 1 / np.sqrt(1 + group * sizes)[:, None]
        self._X, self.root = None, self.whiten(X)
        if len(X) > X.shape[1] or beyond:
            self._X, gram = self.root, gram_of(self.root)
            self.root, self._pivots = pivoted_root(gram + beyond.gram if beyond else gram)
            self._triangle = np.asfortranarray(self.root[:, self._pivots])

    def whiten(self, values: Array) -> Array:
        """A times (rows, k) values."""
        found = values * self._roots.astype(values.dtype, copy=False)
        if self._members is not None:
            found -= self._members.T @ ((1 - self._kept) * (self._members @ found))
        return np.asarray(found)

    def project(self, whitened: Array, *, labels: bool = False) -> Array:
        """Q' times whitened values. If they are the `labels`, those beyond the rows count too."""
        if self._X is None:
            return whitened
        cross = product(self._X.T, whitened)
        if labels and self._beyond:
            cross += self._beyond.cross
        if not len(self._pivots):  # LAPACK would print a complaint
            return cross[:0]
        return np.asarray(lapack.dtrtrs(self._triangle, cross[self._pivots], trans=1)[0])

    def effects(self, residuals: Array) -> Array | float:
        """The posterior mean of each row's group effect, given its site's residual."""
        if self._members is None:
            return 0.0
        shrunk = (1 - self._kept**2) * (self._members @ (self._roots * residuals))
        return np.asarray(self._members.T @ shrunk / self._roots)


def gram_of(X: Array) -> Array:
    """X'X in double precision."""
    parts = (X[some].astype(float, copy=False) for some in slices(len(X), _ROWS_AT_ONCE))
    return sum((part.T @ part for part in parts), np.zeros((X.shape[1], X.shape[1])))


def product(X: Array, B: Array) -> Array:
    """X @ B, without a copy of all of X in double precision."""
    if X.dtype == float:
        return np.asarray(X @ B)
    if len(X) >= X.shape[1]:
        return np.concatenate([X[some].astype(float) @ B for some in slices(len(X), _ROWS_AT_ONCE)])
    parts = [X[:, s].astype(float) @ B[s] for s in slices(X.shape[1], _ROWS_AT_ONCE)]
    return np.asarray(np.sum(parts, axis=0))


def root_of(matrix: Array) -> Array:
    """L with L L' = I + matrix. Where rounding hides the I beside a huge matrix, more is added."""
    size = len(matrix)
    for jitter in (1e-14, 1e-10, 1e-6, 1.0):
        damped = np.array(matrix, order="C").T
        damped.flat[:: size + 1] += 1 + jitter * matrix.trace()
        root, failed = lapack.dpotrf(damped, lower=True, overwrite_a=True) if size else (damped, 0)
        if not failed:
            break
    return np.asarray(root)


def solve_root(root: Array, values: Array, *, transposed: bool = False) -> Array:
    """L^-1 values, or L^-T values."""
    if not (len(root) and values.size):
        return values
    return np.asarray(lapack.dtrtrs(root, values, lower=True, trans=int(transposed))[0])


def solve_both(root: Array, values: Array) -> Array:
    """(L L')^-1 values."""
    return solve_root(root, solve_root(root, values), transposed=True)

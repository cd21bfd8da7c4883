"""The robust meta-analytic-predictive prior (Neuenschwander et al. 2010; Schmidli et al. 2014).

    each study's parameter    theta_s ~ N(mu, tau^2) on the link scale,   tau half-normal
    the prior of a new one    the distribution of its theta, given the sources
    made robust               (1 - w) that prior + w a vague one

The vague prior is Jeffreys', at the height of a normal density that is `_VAGUE` standard errors of
the target wide. Being flat, it leaves the target's own interval as it is under a large conflict.
After k studies of one kind, the next is of another with the chance 1 / (k + 1), as in a Dirichlet
process of concentration 1. That is the least w; it is raised until the coverage is bounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, logit, logsumexp, ndtr, softmax

from taskscope.advice.estimate.findings import BINOMIAL, Finding, Study, linked
from taskscope.core.arrays import Array
from taskscope.engine.likelihoods import Likelihood

_VAGUE = 4.0
_HEIGHT = 1 / (_VAGUE * np.sqrt(2 * np.pi))
ROBUST_WEIGHTS = np.arange(1, 21) / 20
# The worst conflict may take this much off the coverage, or above 95%, twice the stated misses.
_MOST_LOSS = 0.1
# Counts are lumpy: even the target's own interval covers some truths in only 87% of studies. Their
# exact coverage may lose this many times as much, unless there are so many that they are normal.
_LUMPY_LOSS, _LUMPY_ERROR = 1.4, 0.04
_ROUNDS, (_NODES, _SHARES) = 10, np.array(np.polynomial.hermite_e.hermegauss(21))[..., None, None]
_Curve = Callable[[float], Array]


@dataclass(frozen=True, eq=False)
class Prior:
    """A mixture of normals, with one for each value of tau."""

    weights: Array
    means: Array
    variances: Array
    taus: Array

    @property
    def mean(self) -> float:
        return float(self.weights @ self.means)

    def density(self, x: Array, blur: float = 0.0) -> Array:
        """At `x`, of theta plus normal noise of the variance `blur`."""
        variances = self.variances + blur
        normals = np.exp(-((x[..., None] - self.means) ** 2) / (2 * variances))
        return np.asarray(normals @ (self.weights / np.sqrt(2 * np.pi * variances)))

    def below(self, x: Array, blur: float = 0.0) -> Array:
        """The distribution function of the same."""
        scores = (x[..., None] - self.means) / np.sqrt(self.variances + blur)
        return np.asarray(ndtr(scores) @ self.weights)

    def cells(self) -> tuple[Array, Array]:
        """Edges that are finest where the prior is sharpest, and the probability between them."""
        spreads = np.sqrt(self.variances)
        reach = np.abs(self.means - self.mean).max() + 6 * spreads.max()
        steps = np.linspace(-1, 1, 2001) * np.arcsinh(reach / spreads.min())
        edges = self.mean + spreads.min() * np.sinh(steps)
        return edges, np.diff(self.below(edges))

    def worth(self, family: Likelihood) -> float:
        """In trials, exposure or rows of variance 1: the mean of -(log density)'' over the mean
        information of one. Of a beta prior that is a + b, as is the mean of their ratio."""
        edges, masses = self.cells()
        slopes = np.diff(np.log(self.density(edges) + 1e-300)) / np.diff(edges)
        return float(masses @ slopes**2 / (masses @ family.variance(family.mean(_middles(edges)))))


class Sources:
    """The sources' likelihoods of mu, at each node of a quadrature over tau.

    Given tau, a normal estimate gives a normal likelihood. That of counts is replaced by the normal
    one which leaves the same posterior mean and variance (expectation propagation).
    """

    def __init__(
        self, findings: Sequence[Finding], family: Likelihood, scale: float, mu: tuple[float, float]
    ) -> None:
        """tau is half-normal of that `scale`, and `mu` is the mean and spread of mu's prior."""
        values, errors, degrees, events, sizes = np.array([[*vars(f).values()] for f in findings]).T
        self.origin = values.mean()  # keeps the digits of values far from zero
        self.mu = mu[0] - self.origin, mu[1] ** 2
        least, most = min(scale, np.median(errors)) / 50, 5 * scale + np.ptp(values)
        self.taus = np.geomspace(least, most, 80)
        widths = np.diff(np.r_[0, np.sqrt(self.taus[1:] * self.taus[:-1]), most])
        self.log_prior = np.log(widths) - (self.taus / scale) ** 2 / 2

        # A source's likelihood of its theta is exp(constant + shift theta - precision theta^2 / 2).
        variances = errors**2 * (1 + 2 / np.maximum(degrees - 2, 1))  # of Student's t
        precision = np.tile(1 / variances, (len(self.taus), 1))
        shift, constant = precision * (values - self.origin), np.zeros_like(precision)
        self._integrate(precision, shift, constant)
        own = sizes > 0
        labels = np.c_[events[own] / sizes[own], sizes[own]]
        for _ in range(_ROUNDS * own.any()):
            # The cavity: what the prior and all other sources say of this source's theta.
            others = 1 / self.mu[1] + self.precision.sum(axis=1, keepdims=True) - self.precision
            pull = self.mu[0] / self.mu[1] + self.shift.sum(axis=1, keepdims=True) - self.shift
            cavity = 1 / (1 / others + self.taus[:, None] ** 2)[:, own]
            # Gauss-Hermite quadrature of the cavity times the likelihood, around the last fit.
            old, moved = precision[:, own], shift[:, own]
            theta = moved + cavity * (pull / others)[:, own] + _NODES * np.sqrt(old + cavity)
            scores = self.origin + (theta := theta / (old + cavity))[..., None]
            logs = family.log_density(labels, scores) - (moved - old * theta / 2) * theta
            constant[:, own] = logsumexp(logs, b=_SHARES, axis=0)
            self._integrate(precision, shift, constant)
            gradient, curvature = (part[..., 0] for part in family.derivatives(labels, scores)[:2])
            shares = softmax(logs + np.log(_SHARES), axis=0)
            mean, slope, most = (shares * [theta, gradient, curvature]).sum(axis=1)
            # The bound (Cramer and Rao) and the shift (Stein) hold even if one node has all mass.
            variance = (shares * (theta - mean) ** 2).sum(axis=0) + 1e-100
            precision[:, own] = np.clip(1 / variance - cavity, 0, most)
            shift[:, own] = slope + precision[:, own] * mean

    def _integrate(self, precision: Array, shift: Array, constant: Array) -> None:
        """From likelihoods of each theta to likelihoods of mu, in the same form."""
        squares = self.taus[:, None] ** 2
        widening = 1 + precision * squares
        self.precision, self.shift = precision / widening, shift / widening
        self.constant = constant + (shift**2 * squares / widening - np.log(widening)) / 2

    def prior(self, without: int | None = None) -> Prior | None:
        """For a new study, from all sources but that one. None if no source is left."""
        used = np.arange(self.shift.shape[1]) != without
        if not used.any():
            return None
        precision = 1 / self.mu[1] + self.precision @ used
        means = (self.mu[0] / self.mu[1] + self.shift @ used) / precision
        evidence = self.constant @ used + (means**2 * precision - np.log(precision)) / 2
        weights = softmax(self.log_prior + evidence)
        parts = weights, means + self.origin, 1 / precision + self.taus**2, self.taus
        return Prior(*(part[weights > 1e-9] for part in parts))


class Target:
    """The target's posterior, in cells of which its own posterior knows the probability.

    `own` is a prior for the quantity in question, and `level` for the mean of the controls. The
    second acts only through the correlation rho of the target's two estimates: where the first
    lies z standard errors from its estimate, the level lies rho z from its own, with the
    variance 1 - rho^2.
    """

    def __init__(self, study: Study, family: Likelihood) -> None:
        assert study.own is not None
        self.study, self.rho = study, float(np.clip(study.correlation, -1, 1))
        scores = np.linspace(-6, 6, 1201)
        self.edges = study.own.quantiles(ndtr(scores), family)
        self.alone, self.scores = np.diff(ndtr(scores)), _middles(scores)
        self.family, self.size, self.level = family, study.own.size, study.level or study.own
        self.vague = _HEIGHT / self._error(_middles(self.edges))

    def _error(self, theta: Any) -> Array:
        """The target's standard error, which for counts depends on theta."""
        if not self.size:
            return np.asarray((self.edges[700] - self.edges[500]) / 2)
        # A share near 1 has lost the digits of its complement.
        mean = self.family.mean(-np.abs(theta) if self.family is BINOMIAL else theta)
        return np.asarray((self.size * self.family.variance(mean)) ** -0.5)

    def posterior(self, own: Prior | None, level: Prior | None, robust: Array | float) -> Array:
        """The cells' probabilities, for a weight of the vague prior or a column of them."""
        masses = self.alone * np.ones_like(robust)
        if own is not None:
            density = np.diff(own.below(self.edges)) / np.diff(self.edges)
            masses = masses * ((1 - robust) * density / self.vague + robust)
        if level is not None:
            density = self._of_level(level, self.level.value, self.rho * self.scores, 0.01)
            masses = masses * ((1 - robust) * density / _HEIGHT + robust)
        return np.asarray(masses / masses.sum(axis=-1, keepdims=True))

    def _of_level(self, level: Prior, origin: float, scores: Array, step: float) -> Array:
        """The density of the level's estimate, given the other, in its standard errors."""
        blur = self.level.error**2 * (1 - self.rho**2 + step**2 / 4)
        return self.level.error * level.density(origin + self.level.error * scores, blur)

    def coverage(
        self, own: Prior | None, level: Prior | None, weights: Array, confidence: float
    ) -> tuple[float, Array, Array]:
        """The weight of the vague prior, and by conflict, the chance that the interval is right.

        A conflict is the distance of the truth from the prior's mean, in standard errors. Of the
        `weights`, the first is taken that bounds the loss of coverage, or else the last.
        """
        loss = min(2 * (1 - confidence), _MOST_LOSS)
        conflicts, curve = self._normal_coverage(own, level, confidence)
        floors = [(curve, confidence - loss)]
        if own and not level and self.size and self._error(own.mean) > _LUMPY_ERROR:
            conflicts, curve = self._counted_coverage(own, confidence)
            floors.append((curve, confidence - _LUMPY_LOSS * loss))
        enough = (w for w in weights[:-1] if all(f(w).min() >= floor for f, floor in floors))
        robust = float(next(enough, weights[-1]))
        return robust, conflicts, curve(robust)

    def _counted_coverage(self, own: Prior, confidence: float) -> tuple[Array, _Curve]:
        """Exactly, by a sum over the counts that the target may get. The cells are even on the
        scale on which the variance is 1 and Jeffreys' prior is flat. An interval reaches 0 if there
        is no event, and 1 if every trial succeeds."""
        size, mean = np.ceil(self.size), self.family.mean(np.array(own.mean))
        if self.family is BINOMIAL:
            center, end = 2 * np.sqrt(size) * np.arcsin(np.sqrt(mean)), np.pi * np.sqrt(size)
            edges = np.linspace(max(center - 14, 1e-6), min(center + 14, end - 1e-6), 1201)
            rates = np.sin(edges / (2 * np.sqrt(size))) ** 2
        else:
            size, center = self.size, 2 * np.sqrt(self.size * mean)
            edges = np.linspace(max(center - 14, 1e-6), center + 14, 1201)
            rates = edges**2 / (4 * size)
        thetas = linked(self.family, rates)
        informed = np.diff(own.below(thetas))
        counts = np.arange(np.floor(size * rates[0]), np.ceil(size * rates[-1] - 1e-9) + 1)[:, None]
        ways = gammaln(size - counts + 1) if self.family is BINOMIAL else -counts * np.log(size)
        chances = softmax(counts * thetas - gammaln(counts + 1) - ways, axis=0)  # (counts, edges)
        every = (counts == size) & (self.family is BINOMIAL)
        inner = np.abs(edges[1:] - center) <= 7

        def curve(weight: float) -> Array:
            prior = (1 - weight) * informed + weight * _HEIGHT * np.diff(edges)
            sums = np.cumsum(prior * (chances[:, 1:] + chances[:, :-1]), axis=1)
            sides = 2 * sums / sums[:, -1:] - 1
            covered = ((sides >= -confidence) | (counts == 0)) & ((sides <= confidence) | every)
            return np.asarray((chances[:, 1:] * covered).sum(axis=0)[inner][:-1])

        return (edges[1:] - center)[inner][:-1], curve

    def _normal_coverage(
        self, own: Prior | None, level: Prior | None, confidence: float
    ) -> tuple[Array, _Curve]:
        """For normal estimates of known variance. With two priors, the conflict is that of `own`,
        at the worst one of `level`.

        All is in standard errors. With y the estimate and a that of the level, r = a - rho y is
        independent of y. The coverage is a sum over a lattice of both.
        """
        edges, estimates = np.arange(-112, 113) / 8, np.arange(-88, 89)[:, None] / 8
        cuts = np.arange(56, 169) if own else np.array([112])  # without `own`, any truth will do
        thetas, truths = _middles(edges), edges[cuts]
        likelihood = np.exp(-np.minimum((thetas - estimates) ** 2 / 2, 40))
        chances = softmax(-((truths - estimates) ** 2) / 2, axis=0)
        rests = np.zeros(1) if level is None else np.arange(-24, 25) / 3
        direct = through = np.full((len(rests), len(thetas)), _HEIGHT)
        if own is not None:
            direct = 8 * np.diff(own.below(own.mean + self._error(own.mean) * edges))
        if level is not None:
            through = self._of_level(level, level.mean, rests[:, None] + self.rho * thetas, 1 / 8)
        noise = softmax(-((rests[:, None] - rests) ** 2) / (2 * (1 - self.rho**2) + 1e-9), axis=1)

        def curve(weight: float) -> Array:
            first, second = ((1 - weight) * one + weight * _HEIGHT for one in (direct, through))
            sums = np.add.reduceat((first * second)[:, None] * likelihood, [0, *cuts], axis=-1)
            # (r, y, truth): the posterior's log odds of lying below it, which are near linear in y.
            odds = logit((sums[..., :-1].cumsum(-1) / sums.sum(-1)[..., None]).clip(1e-6, 1 - 1e-6))
            margin = float(logit((1 + confidence) / 2)) - np.abs(odds)
            inside = np.clip(0.5 + margin / (np.abs(np.gradient(odds, axis=1)) + 1e-9), 0, 1)
            covered = noise @ (chances * inside).sum(axis=1)
            return np.asarray(covered.min(axis=0) if own else covered[:, 0])

        return truths if own else rests, curve


def interval(edges: Array, masses: Array, confidence: float) -> Array:
    """The equal-tailed interval of a distribution in cells."""
    shares = np.array([1 - confidence, 1 + confidence]) / 2
    return np.asarray(np.interp(shares, np.r_[0, np.cumsum(masses)], edges))


def _middles(edges: Array) -> Array:
    return np.asarray((edges[1:] + edges[:-1]) / 2)

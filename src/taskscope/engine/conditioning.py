"""One task's posterior under any likelihood, by Laplace's method around `target.Average`.

The evidence of the sites gives the chances of the covariances, but it misleads in three cases:
a huge label under a quasi-likelihood, a few wild rows under the normal one, and labels without a
dispersion, such as classes. Each has a function here that settles the chances on safer grounds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.engine.basis import RANK
from taskscope.engine.laplace import Observed, Sites, fit_intercepts, laplace, with_shapes
from taskscope.engine.prior import Design
from taskscope.engine.sample import Sample
from taskscope.engine.sources import SHAPE_SPREAD
from taskscope.engine.target import Average, Conditioner, Covariances, Solution, Stories

_FAR = 2.5  # standard errors
_ROWS_FOR_TAILS = 8


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A posterior given some of the task's rows."""

    average: Average
    sites: Sites
    solution: Solution
    offset: Array
    inflation: float  # of a site's variance, by the effect of a person who is new

    def scores(self, design: Design) -> Array:
        return np.asarray(
            self.offset + self.solution.values(design.features, design.functions[None])[0]
        )

    @property
    def noise(self) -> float:
        """The dispersion of a row, given its person's own effect."""
        return float(self.average.noise[0])


def condition(
    sample: Sample,
    observed: Observed,
    design: Design,
    choices: tuple[Covariances, Stories],
    group: float = 0.0,
    shape_spread: float = SHAPE_SPREAD,
) -> Conditioned:
    """Laplace's method, with the chances of the `choices` renewed in every round."""
    (covariances, stories), likelihood = choices, sample.likelihood
    rows, several = float(sample.counts.sum()), len(sample) > _ROWS_FOR_TAILS

    def factorize(sites: Sites) -> Average:
        given = Conditioner(
            design.features, sites.precision, covariances, rows, sample.groups, group
        )
        return Average(given, design.functions[None], stories, sites.values)

    own = fit_intercepts(observed)[0]
    level = own if likelihood.width > 1 else own.mean()
    start = observed.shifted(own).start() + level
    if several and stories.noise and not likelihood.is_conjugate:
        stories = _with_short_tails(observed, level, stories.noise * rows, factorize)
    average, sites = laplace(observed, start, factorize, 3)
    if several and likelihood.is_conjugate:
        average = _with_long_tails(average, sites, factorize)
    # With more rows the evidence serves, and their labels may have chosen the features.
    independent = not (group or sample.correlation)
    if several and len(sample) <= 2 * RANK and independent and not likelihood.has_dispersion:
        stories = _by_leaving_out(average, sites, observed)
        average, sites = laplace(observed, average.smooth(sites.values), factorize, 3)
    if likelihood.intercepts > likelihood.width and len(sample):
        observed, values = with_shapes(observed, average, sites, shape_spread)
        average, sites = laplace(observed, values, factorize, 2)
    inflation = 1 + group * float(sites.precision.sum()) / max(len(sample), 1)
    found = Conditioned(average, sites, average.solve(sites.values), observed.offset, inflation)
    if group and not likelihood.is_conjugate:  # a new person's own effect is not known
        unseen = replace(observed, offset=found.scores(design))
        found = replace(found, offset=found.offset + fit_intercepts(unseen, spread=0.3)[0])
    return found


def _with_short_tails(
    observed: Observed, level: Array, misfit: float, factorize: Callable[[Sites], Average]
) -> Stories:
    """At the mode of a quasi-likelihood, a covariance that follows one huge label has made it look
    ordinary. So the chances come from the sites with short tails, which also serve to learn a
    kernel. A few labels say little of their dispersion, so those are scaled to the `misfit` that
    is expected."""
    values = np.zeros((len(observed.labels), 1)) + level
    for _ in range(2):  # the second time around the rule, which those sites would distort
        sites = observed.shifted(values).first_sites()[0]
        shares = sites.precision / sites.precision.sum()
        variance = shares @ sites.values[:, 0] ** 2 + 1e-12
        sites = Sites(sites.values + values, shares * misfit / variance)
        average = factorize(sites)
        values = average.smooth(sites.values).clip(level - 10, level + 10)
    return average.settled()


def _by_leaving_out(average: Average, sites: Sites, observed: Observed) -> Stories:
    """Laplace's evidence counts as misfit what does not make a class less likely: a score that is
    surer than its site, or the variance that each wide row has by itself. So a covariance gets its
    chance from its leave-one-out density instead (Rasmussen and Williams, 2006, section 5.5.3)."""
    z, stories, prior = sites.values, average.stories, average.stories.log_prior
    logs = np.full(prior.shape, -np.inf)
    for c in np.flatnonzero(np.isfinite(prior).any(axis=1)):
        only = np.where(np.arange(len(prior))[:, None] == c, prior, -np.inf)
        one = Average(average.given, average.functions, replace(stories, log_prior=only), z)
        left = z - (z - one.smooth(z)) / (1 - one.leverages())[:, None]
        logs[c] = np.log(one.chances[0, 0] + 1e-300) + np.logaddexp.reduce(prior[c])
        logs[c] += observed.log_density(left) / 2  # each label also serves to predict the others
    return replace(stories, log_prior=logs, settled=True)


def _with_long_tails(
    plain: Average, sites: Sites, factorize: Callable[[Sites], Average]
) -> Average:
    """A few wild rows must not choose the covariance. So its chances come from a fit in which a row
    that the others miss by over `_FAR` standard errors has a noise to match, as under Student's
    likelihood. The mean then weighs all rows as given, since a long tail is part of it."""
    average, z, precision = plain, sites.values, sites.precision
    for _ in range(2):
        kept = 1 - average.leverages()
        errors = (z - average.smooth(z))[:, 0] / kept
        squares = errors**2 / (1 / sites.precision + (1 / kept - 1) / precision)
        limit = _FAR**2 * np.quantile(squares, 0.8) / 1.64 + 1e-300  # as of normal errors
        if squares.max() < 1.4 * limit:
            break
        precision = sites.precision * limit / np.maximum(squares, limit)
        average = factorize(Sites(z, precision))
    if average is plain:
        return plain
    return Average(plain.given, plain.functions, average.settled(), z)

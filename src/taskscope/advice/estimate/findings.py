"""What one study says alone: its estimate, from a generalized linear model of its own rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from taskscope.advice.regression import regression
from taskscope.core.arrays import Array
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.log_link import Poisson
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.likelihoods.share import Binomial

NORMAL, BINOMIAL, POISSON = Normal(), Binomial(), Poisson()
# Precisions of the priors on the effect and on standardized slopes. They only keep a fit finite.
_EFFECT_PRECISION, _SLOPE_PRECISION = 1e-4, 1e-2
_ODDS_PRECISION = 1.0  # this one keeps a few rows from getting all the weight
_EVENTS_IN_A_PIECE, _MOST_PIECES = 8, 10


def linked(family: Likelihood, means: Any) -> Any:
    """The link without the floor of `scores_of`, which would move the rate of a rare event."""
    return {"identity": np.positive, "logit": special.logit, "log": np.log}[family.link](means)


@dataclass(frozen=True)
class Finding:
    """An estimate on the link scale. With `size`, its likelihood is that of `events` in so many
    trials or so much time; without, it is Student's."""

    value: float
    error: float
    degrees: float = np.inf
    events: float = 0.0
    size: float = 0.0

    def weight(self, family: Likelihood) -> float:
        """The trials, the exposure or the rows of variance 1 that give its error."""
        variance = family.variance(family.mean(np.array(self.value)))
        return float(self.size or 1 / (self.error**2 * variance))

    def quantiles(self, shares: Array, family: Likelihood) -> Array:
        """Of the posterior under Jeffreys' prior, whose intervals are the classical ones."""
        events, others = self.events + 0.5, self.size - self.events + 0.5
        if not self.size:
            return np.asarray(self.value + self.error * special.stdtrit(self.degrees, shares))
        if family is BINOMIAL:
            rates = special.betaincinv(events, others, shares)
            return np.asarray(np.log(rates / special.betaincinv(others, events, 1 - shares)))
        return np.asarray(np.log(special.gammaincinv(events, shares) / self.size))


@dataclass(frozen=True, eq=False)
class Rows:
    """One study's rows. A row's `y` is a mean over `size`: 1, or its trials, exposure or time."""

    y: Array
    size: Array
    entries: Array  # for survival, when that time began; else NaN
    treated: Array  # 0 or 1
    X: Array  # (rows, covariates), standardized alike in all studies

    @property
    def survival(self) -> bool:
        return not np.isnan(self.entries).any()

    def people(self, family: Likelihood) -> Array:
        """How many each row stands for."""
        return self.size if family is BINOMIAL else np.ones(len(self.y))

    def take(self, rows: Array) -> Rows:
        return Rows(*(part[rows] for part in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Study:
    """`own` is its estimate of the quantity in question. `level` is that of the mean label without
    treatment, at the target's covariates."""

    own: Finding | None
    level: Finding | None = None
    correlation: float = 0.0  # of the two estimates
    spread: float = np.nan  # the residuals' standard deviation
    rows: float = np.nan  # a published line need not say


def find_mean(rows: Rows, family: Likelihood) -> Study:
    """The plain mean or rate. For counts, which may be overdispersed, its `value` and `error` are
    approximate, and finite also without any event."""
    size = rows.size.sum()
    mean = rows.size @ rows.y / size
    # HC2. Pearson's statistic misjudges the variance where rows differ much in size.
    squares = (rows.size * (rows.y - mean)) ** 2 @ (1 / np.maximum(size - rows.size, 1e-9 * size))
    if family is NORMAL:
        return Study(Finding(mean, np.sqrt(squares / size), size - 1), spread=np.sqrt(squares))
    if _may_be_overdispersed(rows, family) and squares:
        size /= max(squares / family.variance(mean), 1.0)
    events, others = mean * size + 0.5, (1 - mean) * size + 0.5 if family is BINOMIAL else np.inf
    value = np.log(events / (others if family is BINOMIAL else size))
    return Study(Finding(value, np.sqrt(1 / events + 1 / others), np.inf, mean * size, size))


def regress(rows: Rows, target: Rows, family: Likelihood) -> Study:
    """The effect, and the level at the `target`'s rows.

    The score is intercept + effect * treated + slopes . x. The level is the link of the mean that
    this gives the target's rows without treatment, with its variance by the delta method. Survival
    is a Poisson model with a rate for each piece of time, which comes close to Cox's.
    """
    count, origin = len(rows.y), linked(family, np.average(rows.y, weights=rows.size))
    is_outside = rows is not target and not rows.treated.any()
    weights = _likeness(rows, target, family) if is_outside else np.ones(count)
    if rows.survival:
        times = (target.entries + target.size)[target.y > 0]
        pieces = np.clip(len(times) // _EVENTS_IN_A_PIECE, 1, _MOST_PIECES)
        cuts = np.unique(np.quantile(times, np.arange(pieces) / pieces)[1:])
        (rows, person), (target, _) = _in_pieces(rows, cuts), _in_pieces(target, cuts)
        weights = weights[person]
    Z = np.c_[np.ones(len(rows.y)), rows.treated, rows.X]
    prior = np.r_[0, _EFFECT_PRECISION, [_SLOPE_PRECISION] * rows.X.shape[1]]
    b, bread, *_ = regression(family, np.c_[rows.y, rows.size], Z, weights, origin, prior)

    untreated = np.c_[np.ones(len(target.y)), np.zeros(len(target.y)), target.X]
    shares, expected = target.size / target.size.sum(), family.mean(origin + untreated @ b)
    gradient = (shares * family.variance(expected)) @ untreated / family.variance(shares @ expected)
    both = bread @ np.c_[np.arange(len(b)) == 1, gradient]
    influence = weights[:, None] * Z @ both  # of each row's residual on the effect and the level

    # Sandwich estimates of their covariance, from the model's variances and from the rows' (HC2).
    modeled = rows.size * family.variance(means := family.mean(origin + Z @ b))
    squares = (rows.size * (rows.y - means)) ** 2
    seen = squares / np.maximum(1 - weights * modeled * np.einsum("nd,nd->n", Z @ bread, Z), 1e-9)
    degrees, dispersion = np.inf, 1.0
    if family is NORMAL:  # arms differ in spread; without covariates this is Welch's test
        degrees = max(count - np.linalg.matrix_rank(Z.T @ Z, hermitian=True), 1)
        dispersion, modeled = np.average(squares, weights=weights) * count / degrees, seen
        if (arms := rows.treated.astype(int)).any():
            parts = np.bincount(arms, influence[:, 0] ** 2 * seen)
            degrees = min(degrees, parts.sum() ** 2 / (parts**2 / (np.bincount(arms) - 1)).sum())
    covariance = (influence.T * modeled) @ influence + dispersion * (both.T * prior) @ both
    errors = np.sqrt(np.diag(covariance))
    correlation = covariance[0, 1] / errors.prod()
    if _may_be_overdispersed(rows, family):
        errors = np.maximum(errors, np.sqrt(seen @ influence**2))
    level = Finding(linked(family, shares @ expected), errors[1], degrees)
    return Study(Finding(b[1], errors[0], degrees), level, correlation, np.sqrt(dispersion))


def _likeness(rows: Rows, target: Rows, family: Likelihood) -> Array:
    """Each row's odds of being the target's, scaled to sum to the effective number of rows.

    A regression with these weights is right at the target's covariates if either it or the model
    of the odds is. One over all rows would be bent by those unlike any of the target's.
    """
    ones, count = np.ones(len(rows.y) + len(target.y)), len(rows.y)
    theirs, ours = rows.people(family), target.people(family)
    Z = np.c_[ones, np.vstack([rows.X, target.X])]
    labels = np.c_[ones.cumsum() > count, np.r_[theirs, ours]]
    prior, start = np.r_[0, [_ODDS_PRECISION] * rows.X.shape[1]], np.log(ours.sum() / theirs.sum())
    odds = special.softmax(Z[:count] @ regression(BINOMIAL, labels, Z, ones, start, prior)[0])
    return np.asarray(odds * (theirs @ odds) / (theirs @ odds**2))


def _may_be_overdispersed(rows: Rows, family: Likelihood) -> bool:
    return not rows.survival and (family is POISSON or rows.size.max() > 1)


def _in_pieces(rows: Rows, cuts: Array) -> tuple[Rows, Array]:
    """A row for each person and each piece of time in which they were at risk, and its person."""
    starts, ends, exits = np.r_[0, cuts], np.r_[cuts, np.inf], rows.entries + rows.size
    at_risk = np.minimum(exits[:, None], ends) - np.maximum(rows.entries[:, None], starts)
    person, piece = np.nonzero(at_risk > 0)
    rows, at_risk = rows.take(person), at_risk[person, piece]
    events = rows.y * rows.size * (exits[person] <= ends[piece])
    X = np.c_[rows.X, np.eye(len(starts))[piece]]
    return replace(rows, y=events / at_risk, size=at_risk, X=X), person

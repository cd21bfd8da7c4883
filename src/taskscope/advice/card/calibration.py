"""Whether predictions are too high, too low or too extreme: a slope, an intercept, and bins.

For survival, also the mean predicted curve of each group of risk, against the observed one.
"""

import numpy as np
import pandas as pd

from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.regression import regression
from taskscope.core.arrays import Array
from taskscope.core.proportions import wilson
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.log_link import Poisson
from taskscope.engine.likelihoods.share import Binomial
from taskscope.engine.likelihoods.survival import Survival

_ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS = 15, 3, 10
_NAMES = {1: ["all"], 2: ["high", "low"], 3: ["high", "middle", "low"]}


def calibration_table(rows: HeldOutRows, confidence: float) -> pd.DataFrame:
    """Recalibration on the scale of the link, with sandwich errors over groups.

    The slope b is from `label ~ a + b score`. The intercept is from `label ~ a + score`, so it is
    above 0 where predictions are too low. A fit that does not converge gives NaN.
    """
    values, errors = np.array([recalibrated(rows, slope=one) for one in (True, False)]).T
    reach = rows.student(confidence) * errors
    table = {"value": values, "low": values - reach, "high": values + reach}
    return pd.DataFrame(table, pd.Index(["slope", "intercept"], name="calibration"))


def recalibrated(rows: HeldOutRows, *, slope: bool) -> Array:
    """The slope or the intercept, and its standard error."""
    family, predicted, observed, sizes = _to_recalibrate(rows)
    scores, outputs = family.scores_of(predicted), predicted.shape[1]
    spread = (scores - scores.mean(axis=0)) * slope  # the search starts from a slope of 0
    if not (unit := spread.std() if slope else 1) > 1e-9 * np.abs(scores).max() * slope:
        return np.full(2, np.nan)
    Z = np.c_[np.ones(scores.size), spread.ravel() / unit][:, : 1 + slope]
    labels, offset = np.c_[observed.ravel(), sizes.repeat(outputs)], (scores - spread).ravel()
    fit = regression(family, labels, Z, rows.weights.repeat(outputs), offset)
    influence = (fit.gradients * (Z @ fit.bread[-1])).reshape(-1, outputs).sum(axis=1)
    # The sandwich collapses on a few events, so it may only add to the likelihood's own error.
    least = 0 if family is rows.likelihood else np.sqrt(fit.bread[-1, -1])
    error = max(rows.error_of_sum(influence), least)
    return np.where(fit.converged, np.array([fit.coefficients[-1], error]) / unit, np.nan)


def observed_and_expected(rows: HeldOutRows) -> tuple[Array, Array]:
    """For each row: its label, its events or its grades passed, and what was expected of that."""
    expected, observed = _pairs(rows)
    if isinstance(rows.likelihood, Survival):
        _, risk, rate, followed = _to_recalibrate(rows)
        expected, observed = risk * followed[:, None], rate * followed[:, None]
    return observed.sum(axis=1), expected.sum(axis=1)


def _to_recalibrate(rows: HeldOutRows) -> tuple[Likelihood, Array, Array, Array]:
    """A likelihood of one score, (rows, outputs) predicted and observed means, and each row's
    trials or exposure. Survival is a Poisson model of events against the cumulative hazard."""
    likelihood = rows.likelihood
    if isinstance(likelihood, Survival):
        hazards, seen = -np.log(np.clip(rows.means, 1e-200, 1 - 1e-12)), rows.histories
        edges = np.r_[likelihood.starts[0], likelihood.times]
        expected = (seen.exposure(edges, rows.weights) * np.diff(hazards, prepend=0)).sum(axis=1)
        events, followed = seen.events & (seen.times <= edges[-1]), expected / hazards[:, -1] + 1e-9
        return Poisson(), hazards[:, -1:], (events / followed)[:, None], followed
    if rows.classes:
        return Binomial(), *_pairs(rows), np.ones(len(rows.labels))
    return likelihood, rows.means, rows.encoded[:, :1], likelihood.precision(rows.encoded)


def _pairs(rows: HeldOutRows) -> tuple[Array, Array]:
    """(rows, outputs) predicted and observed: a number, the positive class, the likeliest
    of several, or passing each grade."""
    if not rows.classes:
        return rows.predictions[:, None], rows.labels[:, None]
    observed = rows.likelihood.responses(rows.encoded)
    if rows.likelihood.kind == "ordinal":
        return rows.means, observed
    if rows.positive is not None:
        return rows.means[:, [rows.positive]], observed[:, [rows.positive]]
    return rows.means.max(axis=1)[:, None], 1.0 * (rows.predictions == rows.labels)[:, None]


def bins(values: Array, rows: float, most: int = _MOST_BINS) -> list[Array]:
    """The places of about equally many values each, from the lowest. Ties stay together."""
    count = int(np.clip(rows // _ROWS_PER_BIN, min(_FEWEST_BINS, most - 1), most))
    edges = np.quantile(values, np.arange(1, count) / count, method="lower")
    codes = np.searchsorted(edges, values)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def reliability_table(rows: HeldOutRows, confidence: float) -> pd.DataFrame:
    """The mean label against the mean prediction, in bins of the prediction."""
    predicted, observed = _pairs(rows)
    owners = np.repeat(np.arange(len(predicted)), predicted.shape[1])
    predicted, observed = predicted.ravel(), observed.ravel()
    z, found = rows.student(confidence), []
    for inside in bins(predicted, len(rows.labels)):
        own = owners[inside]
        shares = rows.weights[own] / rows.weights[own].sum()
        mean = np.clip(shares @ observed[inside], observed.min(), observed.max())  # of rounding
        terms = np.bincount(own, shares * (observed[inside] - mean), len(rows.labels))
        error = rows.error_of_sum(terms)
        low, high = mean - z * error, mean + z * error
        if rows.classes:
            most = 1 / (np.bincount(rows.groups[own], shares) ** 2).sum()
            size = np.clip(mean * (1 - mean) / error**2, 1, len(own)) if error > 1e-9 else most
            low, high = wilson(mean, size, z)
        low, high = max(low, 0) if rows.nonnegative else low, min(high, rows.likelihood.ceiling)
        found.append([len(np.unique(own)), shares @ predicted[inside], mean, low, high])
    return pd.DataFrame(found, columns=["rows", "predicted", "observed", "low", "high"])


def residual_table(rows: HeldOutRows) -> pd.DataFrame:
    """Quantiles of label less prediction, in bins of the prediction."""
    found = []
    for own in bins(rows.predictions, len(rows.labels)):
        predicted, weights = rows.predictions[own], rows.weights[own]
        quantiles = np.quantile(
            rows.labels[own] - predicted, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf"
        )
        found.append([len(own), np.average(predicted, weights=weights), *quantiles])
    return pd.DataFrame(found, columns=["rows", "predicted", "low", "median", "high"])


def risk_group_table(rows: HeldOutRows, times: Array, confidence: float) -> pd.DataFrame:
    """Thirds of the predicted time, or halves of few rows. `times` are those of the responses."""
    groups = bins(rows.predictions, len(rows.labels), most=3)
    curves = [
        _curve(rows, own, times, confidence).assign(group=name)
        for name, own in zip(_NAMES[len(groups)], groups, strict=True)
    ]
    table = pd.concat(curves[::-1], ignore_index=True)
    return table[["group", *table.columns.drop("group")]]


def survival_reliability(
    rows: HeldOutRows, likelihood: Survival, confidence: float
) -> pd.DataFrame:
    """The probability of the event by a stated horizon, or else by half of the horizon, in bins of
    its prediction."""
    times, middle = likelihood.times, -1 if likelihood.stated else likelihood.outputs // 2
    groups = bins(-rows.means[:, middle], len(rows.labels))
    table = pd.DataFrame([_curve(rows, own, times, confidence).iloc[middle] for own in groups])
    names = ["predicted", "observed", "low", "high"]
    table[names] = 1 - table[["predicted", "observed", "high", "low"]].to_numpy()
    return table[["rows", *names, "time"]].astype({"rows": int}).reset_index(drop=True)


def _curve(rows: HeldOutRows, own: Array, times: Array, confidence: float) -> pd.DataFrame:
    """The interval is Wilson's on Peto's effective number of rows, those at risk over the curve."""
    seen = rows.take(own).histories
    observed = seen.curve(times, rows.weights[own])
    at_risk = seen.at_risk(np.nextafter(times, np.inf), np.ones(len(own))).astype(int)
    ended = seen.events | seen.competing
    free = seen._replace(events=ended, competing=ended & False).curve(times, rows.weights[own])
    size = np.where(free > 0, at_risk / np.maximum(free, 1e-300), ended.sum())
    size = np.clip(size, 1, len(own)) * rows.effective / len(rows.labels)
    observed[(at_risk == 0) & (free > 0)] = np.nan  # nobody was followed for so long
    low, high = wilson(observed, size, rows.student(confidence))
    predicted = np.average(rows.means[own], axis=0, weights=rows.weights[own])
    table = pd.DataFrame({"time": times, "rows": len(own), "at_risk": at_risk})
    return table.assign(predicted=predicted, observed=observed, low=low, high=high)

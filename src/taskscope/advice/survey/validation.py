"""Internal-external validation: predict each site from the others, and pool the results.

The pooling is a random-effects meta-analysis on the logit of a concordance and the logarithm of a
ratio, with Paule and Mandel's tau, Hartung and Knapp's interval, and Higgins's prediction interval
(Debray and others, 2017, A guide to systematic review and meta-analysis of prediction model
performance).
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri, stdtrit

from taskscope.advice.card.calibration import observed_and_expected, recalibrated
from taskscope.advice.card.rows import HeldOutRows
from taskscope.core.arrays import Array
from taskscope.engine.likelihoods.concordance import concordance

_FEWEST_ROWS, _DRAWS, _MOST_RANKED = 5, 100, 3000
_USUAL_EVENTS = 30  # with so many, a site's own variance counts as much as the usual one
_RATIO = "observed_over_expected"
_SCALES = {"auc": (expit, logit), "concordance": (expit, logit), _RATIO: (np.exp, np.log)}
_SUMMARY = ["tasks", "mean", "low", "high", "tau", "new_low", "new_high"]


class Validation(pd.DataFrame):  # type: ignore[misc]
    """By `task` and `metric`, of the model that saw none of the task's rows: `value`, `low`,
    `high`, and the standard `error` on the scale that is pooled.

    Attributes
    ----------
    summary
        By metric: the `tasks` that have a value, their `mean` with `low` and `high`, the spread
        `tau` between them on the pooled scale, and from `new_low` to `new_high` a new site's range.
    """

    _metadata = ["summary"]  # noqa: RUF012
    summary: pd.DataFrame

    def of_tasks(self, names: pd.Index, confidence: float) -> Validation:
        """Pooled anew, since the summary of all would tell of the others."""
        table = pd.DataFrame(self).loc[self.index.isin(names, "task"), ["value", "error"]]
        for metric, (_, link) in _SCALES.items():
            own = table.index.isin([metric], "metric")
            with np.errstate(divide="ignore"):
                table.loc[own, "value"] = link(table.loc[own, "value"])
        return _pooled(table, confidence)


def validate(
    sites: Mapping[str, HeldOutRows], confidence: float, rng: np.random.Generator
) -> Validation:
    """A site with too few rows or events for a metric has NaN, and is left out of its summary."""
    nonnegative = all(rows.labels.min() >= 0 for rows in sites.values())
    found = {
        (name, metric): pair
        for name, rows in sites.items()
        for metric, pair in _estimates(rows, nonnegative, rng).items()
    }
    index = pd.MultiIndex.from_tuples(list(found), names=["task", "metric"])
    table = pd.DataFrame(list(found.values()), index, ["value", "error"])
    if nonnegative:
        own, sizes = index.isin([_RATIO], "metric"), [one.effective for one in sites.values()]
        table[own] = _logarithms(table[own]["value"], table[own]["error"], np.array(sizes))
    table[~((table["value"] < np.inf) & table["error"].between(0, np.inf, "neither"))] = np.nan
    return _pooled(table, confidence)


def _logarithms(ratios: pd.Series, errors: pd.Series, rows: Array) -> Array:
    """With their errors. A small site with more events by chance also shows a smaller error, which
    would raise the mean. So each variance moves toward the usual one for its rows."""
    with np.errstate(divide="ignore", invalid="ignore"):
        usual = (rows * errors**2).mean() / np.square(ratios.mean()) / rows
        own = np.where(ratios > 0, (errors / ratios) ** 2, usual)
        variances = (own + _USUAL_EVENTS * usual**2) / (1 + _USUAL_EVENTS * usual)
        return np.asarray(np.c_[np.log(ratios), np.sqrt(variances)])


def _linearized(logs: Array, errors: Array) -> Array:
    """The logarithm of a ratio of few events is too low by half its variance, and of none infinite.
    Where that is a quarter of the mean's error, it gives way to its tangent at the site's shrunk
    ratio, as in penalized quasi-likelihood (Breslow and Clayton, 1993). Further steps with these
    variances would let a site without events sink without end."""
    ratios, variances, count = np.exp(logs), errors**2, len(logs)
    if count < 2 or (ratios.all() and np.median(variances) / 2 < logs.std() / count**0.5 / 4):
        return logs
    mean = ratios.mean() + 1e-9
    tau = meta_analysis(ratios / mean, errors, 0.95)[3]
    at = mean + tau**2 / (tau**2 + variances) * (ratios - mean)
    return np.asarray(np.log(at) + ratios / at - 1)


def _pooled(table: pd.DataFrame, confidence: float) -> Validation:
    reach, summary = ndtri((1 + confidence) / 2) * table["error"], {}
    table = table.assign(low=table["value"] - reach, high=table["value"] + reach)
    for metric, own in table.groupby("metric", sort=False):
        scale, known = _SCALES.get(metric, [np.positive])[0], own.dropna()
        values, errors = known[["value", "error"]].to_numpy().T
        values = _linearized(values, errors) if metric == _RATIO else values
        pooled = meta_analysis(values, errors, confidence)
        none = own.index[own["value"] == -np.inf]  # these end where Poisson's score interval does
        own.loc[none, "high"] = pooled[0] + 2 * np.log(reach[none])
        with np.errstate(over="ignore"):
            summary[metric] = [len(known), *scale(pooled[:3]), pooled[3], *scale(pooled[4:])]
            table.loc[own.index, ["value", "low", "high"]] = scale(own[["value", "low", "high"]])
    result = Validation(table[["value", "low", "high", "error"]])
    result.summary = pd.DataFrame(summary.values(), pd.Index(summary, name="metric"), _SUMMARY)
    return result


def meta_analysis(values: Array, errors: Array, confidence: float) -> Array:
    """The mean with its ends, tau, and the ends for a new site, which take three sites."""
    count, level = len(values), (1 + confidence) / 2
    if count < 2:
        return np.full(6, np.nan)

    def excess(variance: float) -> float:
        """Cochran's Q over its expectation, less 1."""
        weights = 1 / (errors**2 + variance)
        gaps = values - np.average(values, weights=weights)
        return float(weights @ gaps**2 / (count - 1) - 1)

    most = 2 * values.var(ddof=1)
    variance = brentq(excess, 0, most, xtol=1e-12 * most) if excess(0) > 0 else 0.0
    weights = 1 / (errors**2 + variance)
    # At that tau Q is its expectation, so this is Hartung and Knapp's error where it is the larger.
    mean, error = np.average(values, weights=weights), weights.sum() ** -0.5
    reach = stdtrit(count - 1, level) * error
    new = stdtrit(count - 2, level) * np.sqrt(variance + error**2) if count > 2 else np.nan
    return np.array([mean, mean - reach, mean + reach, np.sqrt(variance), mean - new, mean + new])


def _estimates(rows: HeldOutRows, nonnegative: bool, rng: np.random.Generator) -> dict[str, Array]:
    """Each metric and its standard error, all but the ratio on the scale that is pooled."""
    ranked = "auc" if rows.likelihood.kind == "classification" else "concordance"
    ratio = _RATIO if nonnegative else "observed_less_expected"
    if rows.groups.max() + 1 < _FEWEST_ROWS:
        return dict.fromkeys([ranked, "slope", ratio], np.full(2, np.nan))
    observed, expected = (rows.weights * one for one in observed_and_expected(rows))
    if not nonnegative:
        shares = rows.weights / rows.weights.sum()
        gaps = (observed - expected) / rows.weights.sum()
        level = [gaps.sum(), rows.error_of_sum(gaps - shares * gaps.sum())]
    elif expected.sum() > 0:
        value = observed.sum() / expected.sum()
        level = [value, rows.error_of_sum(observed - value * expected) / expected.sum()]
    else:
        level = [np.nan, np.nan]
    slope = recalibrated(rows, slope=True)
    return {ranked: _ranking(rows, rng), "slope": slope, ratio: np.array(level)}


def _ranking(rows: HeldOutRows, rng: np.random.Generator) -> Array:
    """The logit of the share of pairs in the right order, with its error by the Bayesian bootstrap.
    Classes are each set against the rest. One more pair counts half, so that 1 has a logit."""
    some = rng.permutation(len(rows.labels))[:_MOST_RANKED]
    draws = rng.exponential(size=(1 + _DRAWS, rows.groups.max() + 1))[:, rows.groups[some]]
    draws[0] = 1
    labels, means = rows.labels[some], rows.means[some]
    events = np.ones(len(some), bool) if rows.events is None else rows.events[some]
    if rows.likelihood.kind == "classification":
        present = np.unique(labels)
        pairs = [(labels == c, means[:, c]) for c in present[1 if len(rows.classes) == 2 else 0 :]]
    else:
        # Rates are ranked, since knowing who was exposed for longer is no skill.
        labels, rates = labels / rows.exposure[some], (rows.predictions / rows.exposure)[some]
        pairs = [(labels, means.sum(axis=1) if rows.classes else rates)]
    comparable = int(np.sum(len(labels) - np.sort(labels).searchsorted(labels[events], "right")))
    if not comparable:
        return np.full(2, np.nan)
    if rows.events is None:
        shares = [concordance(one, events, own, draws * rows.weights[some]) for one, own in pairs]
    else:
        shares = [rows.take(some).histories.concordance(pairs[0][1], draws * rows.weights[some])]
    found = (comparable * np.mean(shares, axis=0) + 0.5) / (comparable + 1)
    spread = found[0] * (1 - found[0])
    # No error is below that of independent pairs, as it would be where all are in order.
    return np.array([logit(found[0]), max(found[1:].std() / spread, (comparable * spread) ** -0.5)])

"""The usual metrics under scikit-learn's definitions, with intervals, beside a trivial model.

For one class, also what follows from flagging the rows whose probability reaches a threshold.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.decision.draws import PosteriorDraws, bootstrap_draws
from taskscope.advice.decision.gains import GainEstimator
from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed
from taskscope.engine.likelihoods.metrics import METRICS, Metric, Scenarios

COLUMNS = ["value", "low", "high", "trivial"]
# A constant ranks nothing, although the folds' constants differ a little.
_RANKS, _CHANCE = ("auc", "concordance"), 0.5
_THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_ROUND = np.arange(99, 0, -1) / 100
_MOST_POINTS = 300


def metric_table(rows: HeldOutRows, confidence: float, seed: Seed) -> pd.DataFrame:
    """The trivial model predicts the mean, the rates or the curve of the fold's training rows."""
    likelihood, both, found = rows.likelihood, np.array([rows.means, rows.trivial]), {}
    predictions = np.array([rows.predictions, rows.predicted(rows.trivial)])

    def draws(labels: Array) -> PosteriorDraws:
        return bootstrap_draws(labels, rows.groups, seed, rows.weights)

    def score(labels: PosteriorDraws, both: Array, *metrics: Metric, events: float = 1) -> None:
        for metric in metrics:
            ours = GainEstimator(metric, labels, both[1], confidence).scores(both[:1], events)[0]
            trivial = metric.value(metric.losses(both[1:], labels.observed)).item()
            found[metric.name] = np.r_[ours, _CHANCE if metric.name in _RANKS else trivial]

    def discordance(means: Array, truth: Scenarios) -> Array:
        ranked = [rows.histories.concordance(rows.predicted(one), truth.shares) for one in means]
        return np.asarray(1 - np.array(ranked))

    own, numbers = METRICS[likelihood.metrics[0]], predictions[..., None].astype(float)
    if likelihood.kind == "classification":
        log_loss = replace(METRICS["log_loss"], losses=_log_loss)
        score(rows.resampled(seed), both, METRICS["auc"], own, log_loss, METRICS["accuracy"])
        found["auc"] *= 1 if np.ptp(rows.labels) else np.nan
        # `advice.scores` sums over both of two classes, and scikit-learn scores one.
        found["brier"] /= 2 if len(rows.classes) == 2 else 1
    elif likelihood.kind == "survival":
        ranking, events = Metric("concordance", discordance, is_share=True), rows.histories.events
        score(rows.resampled(seed), both, ranking, own, events=events.mean())
        found["concordance"] *= 1 if events.any() else np.nan
    elif likelihood.kind == "ordinal":  # the other two are of the median grade
        score(rows.resampled(seed), both, own)
        score(draws(1.0 * rows.labels[:, None]), numbers, METRICS["mae"])
        hits, shares = np.eye(len(rows.classes)), likelihood.probabilities(rows.trivial)
        guesses = hits[np.array([rows.predictions, shares.argmax(axis=1)])]
        score(draws(hits[rows.labels]), guesses, METRICS["accuracy"])
    else:
        score(labels := draws(rows.labels[:, None]), numbers, METRICS["mse"], METRICS["mae"])
        found = {"rmse": np.sqrt(found.pop("mse")), **found}
        found["r2"] = _explained(rows, labels, predictions, confidence)
        if own.name != "mse":
            score(rows.resampled(seed), np.maximum(both, 1e-30), own)
    return pd.DataFrame(found, COLUMNS).T.rename_axis("metric")


def loss_interval(rows: HeldOutRows, metric: Metric) -> Array:
    """The metric's loss with the ends of its 95% interval."""
    found = GainEstimator(metric, rows.resampled(0), rows.trivial, 0.95).scores(rows.means[None])[0]
    return np.asarray(1 - found[[0, 2, 1]] if metric.is_share else found)


def _log_loss(predictions: Array, truth: Scenarios) -> Array:
    return -truth.inner(np.log(np.maximum(predictions, np.finfo(float).eps)))


def _explained(rows: HeldOutRows, labels: PosteriorDraws, both: Array, confidence: float) -> Array:
    """1 - mse / variance, with Student's interval on the logarithm of that ratio."""
    if not np.ptp(rows.labels):
        return np.full(4, np.nan)
    centered = rows.labels - rows.labels.mean()

    def log_ratios(truth: Scenarios) -> Array:
        variance = truth.shares @ centered**2 - (truth.shares @ centered) ** 2
        errors = (both - rows.labels) ** 2 @ truth.shares.T
        return np.asarray(np.log(np.maximum(errors / np.maximum(variance, 1e-300), 1e-300)))

    ours, trivial = log_ratios(labels.observed)[:, 0]
    reach = rows.student(confidence) * log_ratios(labels.resampled)[0].std()
    return np.asarray(-np.expm1([ours, min(ours + reach, 50), ours - reach, trivial.round(12)]))


def roc_table(rows: HeldOutRows) -> pd.DataFrame:
    """At each distinct probability of the positive class, or at evenly spaced ones of many."""
    levels = np.unique(rows.means[:, rows.positive])[::-1]
    levels = levels[np.unique(np.linspace(0, len(levels) - 1, _MOST_POINTS).round().astype(int))]
    table = _rates(rows, levels).reset_index()
    table["false_positive_rate"] = 1 - table["specificity"]
    table = table.dropna(subset="precision")
    return table[["threshold", "false_positive_rate", "recall", "precision"]]


def coarse_roc(roc: pd.DataFrame, rows: int = 5, levels: Array = _ROUND) -> pd.DataFrame:
    """The whole table tells each row's probability and label. This one is at those of the falling
    `levels` that are so many `rows` apart, and at 0."""
    levels = np.r_[levels[apart(roc, levels, rows)], 0]
    return roc.iloc[_reached(roc, levels) - 1].assign(threshold=levels).reset_index(drop=True)


def apart(roc: pd.DataFrame, levels: Array, rows: int) -> list[int]:
    """The places of falling `levels` that leave so many `rows` above, between and below."""
    places, last = [], 0
    for place, reached in enumerate(_reached(roc, levels)):
        if min(reached - last, len(roc) - reached) >= rows:
            places.append(place)
            last = reached
    return places


def _reached(roc: pd.DataFrame, levels: Array) -> Array:
    return np.searchsorted(-roc["threshold"].to_numpy(), -levels, side="right")


def threshold_table(rows: HeldOutRows) -> pd.DataFrame:
    """Net benefit at t is (true positives - false positives t / (1 - t)) / rows."""
    table, odds = _rates(rows, _THRESHOLDS), _THRESHOLDS / (1 - _THRESHOLDS)
    rate = np.average(rows.labels == rows.positive, weights=rows.weights)
    right = table["flagged"] * table["precision"].fillna(0)
    table["net_benefit"] = right - (table["flagged"] - right) * odds
    table["net_benefit_of_all"] = rate - (1 - rate) * odds
    return table


def _rates(rows: HeldOutRows, thresholds: Array) -> pd.DataFrame:
    """For each threshold, weighted rates of flagging the rows with P(positive) >= threshold:
    the share flagged, recall TP / P, specificity 1 - FP / N and precision TP / (TP + FP)."""
    chances, hits = rows.means[:, rows.positive], 1 * (rows.labels == rows.positive)
    order = np.argsort(-chances)
    shares = np.eye(2)[hits[order]] * (rows.weights[order] / rows.weights.sum())[:, None]
    sums = np.vstack([[0, 0], shares.cumsum(axis=0)])
    reached = np.searchsorted(-chances[order], -thresholds, side="right")
    found = pd.DataFrame(sums[reached], pd.Index(thresholds, name="threshold"))
    wrong, right = found[0], found[1]
    table = pd.DataFrame({"flagged": right + wrong, "recall": right / sums[-1, 1]})
    return table.assign(specificity=1 - wrong / sums[-1, 0], precision=right / (right + wrong))

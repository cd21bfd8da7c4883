"""The usual metrics under scikit-learn's definitions, with intervals, beside a trivial model."""

from __future__ import annotations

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


def metric_table(rows: HeldOutRows, confidence: float, seed: Seed) -> pd.DataFrame:
    """The trivial model predicts the mean, the rates or the curve of the fold's training rows."""
    likelihood, both, found = rows.likelihood, np.array([rows.means, rows.trivial]), {}
    predictions = np.array([rows.predictions, rows.predicted(rows.trivial)])

    def draws(labels: Array) -> PosteriorDraws:
        return bootstrap_draws(labels, rows.groups, seed, rows.weights)

    def score(labels: PosteriorDraws, both: Array, *metrics: Metric) -> None:
        for metric in metrics:
            ours = GainEstimator(metric, labels, both[1], confidence).scores(both[:1])[0]
            trivial = metric.value(metric.losses(both[1:], labels.observed)).item()
            found[metric.name] = np.r_[ours, _CHANCE if metric.name in _RANKS else trivial]

    def discordance(means: Array, truth: Scenarios) -> Array:
        ranked = [rows.histories.concordance(rows.predicted(one), truth.shares) for one in means]
        return np.asarray(1 - np.array(ranked))

    own, numbers = METRICS[likelihood.metrics[0]], predictions[..., None].astype(float)
    if likelihood.kind == "classification":
        log_loss = replace(METRICS["log_loss"], losses=_log_loss)
        score(rows.resampled(seed), both, METRICS["auc"], own, log_loss, METRICS["accuracy"])
        # `advice.scores` sums over both of two classes, and scikit-learn scores one.
        found["brier"] /= 2 if len(rows.classes) == 2 else 1
    elif likelihood.kind == "survival":
        score(rows.resampled(seed), both, Metric("concordance", discordance, is_share=True), own)
    elif likelihood.kind == "ordinal":  # the other two are of the median grade
        score(rows.resampled(seed), both, own)
        score(draws(1.0 * rows.labels[:, None]), numbers, METRICS["mae"])
        hits = np.eye(len(rows.classes))
        score(draws(hits[rows.labels]), hits[predictions], METRICS["accuracy"])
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

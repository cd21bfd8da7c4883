"""For one class: what follows from flagging the rows whose probability reaches a threshold."""

from __future__ import annotations

import numpy as np
import pandas as pd

from taskscope.advice.card.rows import HeldOutRows
from taskscope.core.arrays import Array

_THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_ROUND = np.arange(99, 0, -1) / 100
_MOST_POINTS = 300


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

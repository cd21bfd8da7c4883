"""For survival: the mean predicted curve of each group of risk, against the observed one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from taskscope.advice.card.calibration import bins
from taskscope.advice.card.rows import HeldOutRows
from taskscope.core.arrays import Array
from taskscope.core.proportions import wilson
from taskscope.engine.likelihoods.survival import Survival

_NAMES = {1: ["all"], 2: ["high", "low"], 3: ["high", "middle", "low"]}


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

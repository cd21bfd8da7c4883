"""Which metrics an audit has for each kind of prediction, and their values by group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from taskscope.subgroups.auditing.auc import Aucs, Ranking
from taskscope.subgroups.auditing.estimates import Estimates, Means, Shares
from taskscope.subgroups.rows.partition import Partition
from taskscope.subgroups.rows.predictions import Predictions


@dataclass(frozen=True)
class Measure:
    """What groups are compared on: a metric, or with many classes that metric for each class."""

    metric: str
    title: str
    best: Literal["high", "low", "zero"] | None  # None: a gap is no failure of the model


MEASURES = {
    "auc": Measure("auc", "AUC", "high"),
    "accuracy": Measure("accuracy", "accuracy", "high"),
    "calibration": Measure("calibration", "calibration", "zero"),
    "parity": Measure("selection_rate", "selection rate", None),
    "equal_opportunity": Measure("true_positive_rate", "true-positive rate", "high"),
    "false_positive_rate": Measure("false_positive_rate", "false-positive rate", "low"),
    "mae": Measure("mae", "mean absolute error", "low"),
    "bias": Measure("bias", "bias", "zero"),
}
EQUALIZED_ODDS = ("equal_opportunity", "false_positive_rate")


def rank(predictions: Predictions) -> list[Ranking]:
    """A ranking for each class that has an AUC, and is in the data."""
    labels, scores = predictions.labels, predictions.scores
    if predictions.form in ("amount", "decision") and not predictions.is_binary:
        return []
    if predictions.is_binary:
        return [Ranking.of(labels == 1, scores)]
    return [Ranking.of(labels == code, scores[:, code]) for code in np.unique(labels)]


def estimate(
    predictions: Predictions, rankings: list[Ranking], partition: Partition
) -> dict[str, Estimates]:
    """Every metric by name. One that is per class is named like `true_positive_rate[cat]`."""
    labels, scores = predictions.labels, predictions.scores
    if not predictions.classes:
        errors = scores - labels
        return {
            "mae": Means.of(partition, np.abs(errors), is_loss=True),
            "mse": Means.of(partition, errors**2, is_loss=True),
            "bias": Means.of(partition, errors, skewed=False),
        }
    found: dict[str, Estimates] = {"auc": Aucs.of(partition, rankings)} if rankings else {}
    correct = predictions.decisions == labels
    found["accuracy"] = Shares.of(partition, correct)
    suffixes = {code: f"[{name}]" for code, name in enumerate(predictions.classes)}
    if predictions.is_binary:
        suffixes = {1: ""}
        found["base_rate"] = Shares.of(partition, labels == 1)
    for code, suffix in suffixes.items():
        chosen, actual = predictions.decisions == code, labels == code
        if predictions.is_binary or actual.any():
            found[f"true_positive_rate{suffix}"] = Shares.of(partition, chosen, actual)
        found[f"false_positive_rate{suffix}"] = Shares.of(partition, chosen, ~actual)
        found[f"selection_rate{suffix}"] = Shares.of(partition, chosen)
    if predictions.form == "probability":
        excess = scores - labels if predictions.is_binary else scores.max(axis=1) - correct
        found["calibration"] = Means.of(partition, excess)
        found["brier"] = Means.of(partition, predictions.losses(scores), is_loss=True)
    return found


def parts_of(measure: str, found: dict[str, Estimates]) -> list[Estimates]:
    """The estimates that `measure` compares; none if the predictions have no such metric."""
    metric = MEASURES[measure].metric
    return [one for name, one in found.items() if name.partition("[")[0] == metric]

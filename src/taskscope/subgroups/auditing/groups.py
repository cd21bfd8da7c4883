"""One attribute's groups: their sizes, the metrics that the predictions allow, and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, counted
from taskscope.subgroups.auditing.estimates import THIN, Aucs, Estimates, Means, Shares
from taskscope.subgroups.auditing.gaps import (
    GAP,
    TOO_LITTLE_DATA,
    WITHIN_MARGIN,
    compare,
    four_fifths,
    shortfalls,
    to_highest,
)
from taskscope.subgroups.rows.attributes import Attribute
from taskscope.subgroups.rows.predictions import Partition, Predictions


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


def estimate(predictions: Predictions, partition: Partition) -> dict[str, Estimates]:
    """Every metric by name. One that is per class is named like `true_positive_rate[cat]`."""
    labels, scores, rankings = predictions.labels, predictions.scores, predictions.rankings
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


@dataclass(frozen=True, eq=False)
class Split:
    """The predictions split by one attribute. Only the groups that are `compared` enter gaps."""

    attribute: Attribute
    metrics: dict[str, Estimates]
    rows: Array
    people: Array
    by_class: Array  # (groups, classes) people
    compared: Mask
    effective: Array | None  # Kish's number of people, if there are sampling weights
    caveats: tuple[dict[str, str], ...]  # for each group, by the code of their warning

    @classmethod
    def of(cls, predictions: Predictions, attribute: Attribute, min_rows: int) -> Self:
        """Count and estimate in each group. Those under `min_rows` are not compared."""
        partition = predictions.partition(attribute.codes, len(attribute.names))
        rows, people = np.bincount(attribute.codes), partition.people()
        classes = range(len(predictions.classes))
        counts = [partition.people(predictions.labels == code) for code in classes]
        by_class = np.array(counts, dtype=np.int64).reshape(len(classes), len(rows)).T
        caveats = tuple(map(_caveats, [predictions] * len(rows), rows, people, by_class))
        effective = None if predictions.weights is None else partition.sizes(partition.weights())
        for code, found in enumerate(caveats):
            if effective is not None and not found and effective[code] < THIN:
                found["thin"] = f"the evidence is thin, worth {effective[code]:.0f} equal weights"
            if attribute.nameless[code]:
                found["missing_name"] = "the group's name is missing"
            if rows[code] < min_rows:
                found["not_compared"] = f"not compared, having under {min_rows:,} rows"
        metrics = estimate(predictions, partition)
        return cls(attribute, metrics, rows, people, by_class, rows >= min_rows, effective, caveats)

    def gap(self, measure: str, level: float) -> dict[str, Any]:
        """The range and ratio of `measure` among the groups that are compared."""
        names = [self.attribute.names[code] for code in np.flatnonzero(self.compared)]
        return compare(self._parts(measure), names, level, signed=MEASURES[measure].best == "zero")

    def numbers(self, level: float) -> dict[str, Array]:
        """Sizes, and each metric with the ends of its interval."""
        columns = {"rows": self.rows, "people": self.people}
        if self.effective is not None:
            columns["effective_size"] = self.effective
        if self.by_class.shape[1] == 2:
            columns |= {"positives": self.by_class[:, 1], "negatives": self.by_class[:, 0]}
        for name, found in self.metrics.items():
            low, high = np.where(np.isnan(found.value), np.nan, found.ends(level))
            columns |= {name: found.value, f"{name}_low": low, f"{name}_high": high}
            if isinstance(found, Aucs):
                columns["auc_se"] = np.sqrt(found.variance)
        return columns

    def table(
        self, measures: Sequence[str], with_gap: set[tuple[str, str]], level: float, margin: float
    ) -> pd.DataFrame:
        """A group is weak on a measure only where the attribute as a whole has a gap on it."""
        weak = {name: np.zeros(len(self.rows), dtype=bool) for name in measures}
        judged = [name for name in measures if MEASURES[name].best]
        close = self.compared & bool(judged) & (self.compared.sum() > 1)
        for name in judged if self.compared.sum() > 1 else ():
            parts = self._parts(name)
            for part in parts:
                worse, near = shortfalls(part, str(MEASURES[name].best), level, margin, len(parts))
                weak[name][self.compared] |= worse & ((self.attribute.name, name) in with_gap)
                close[self.compared] &= near
        weak_in = [
            ", ".join(MEASURES[name].metric for name in measures if weak[name][code])
            for code in range(len(self.rows))
        ]
        verdicts = [
            GAP if metrics else WITHIN_MARGIN if near else TOO_LITTLE_DATA
            for metrics, near in zip(weak_in, close, strict=True)
        ]
        notes = ["; ".join(found.values()) for found in self.caveats]
        columns = {"verdict": verdicts, "weak_in": weak_in, **self.numbers(level), "note": notes}
        return pd.DataFrame(columns | self._impact(level))

    def warnings(self) -> list[Notice]:
        """One for each caveat of each group; for an intersection, one in all."""
        name = self.attribute.name
        if len(self.rows) == 1:
            message = f"{name!r} has one group, so there is nothing to compare. Check by=."
            return [Notice("one_group", None, message)]
        if self.attribute.crossed:
            thin = sum(bool(found.keys() - {"missing_name"}) for found in self.caveats)
            message = f"The evidence is thin in {thin} of the {len(self.rows)} groups of {name!r}."
            return [Notice("thin_intersection", None, message)] if thin else []
        return [
            Notice(code, str(group), f"{name} = {group}: {text}.")
            for group, found in zip(self.attribute.names, self.caveats, strict=True)
            for code, text in found.items()
        ]

    def _impact(self, level: float) -> dict[str, Any]:
        """For two classes: each group's selection rate over the highest group's."""
        if "selection_rate" not in self.metrics:
            return {}
        found = np.full((3, len(self.rows)), np.nan)
        if (others := self.compared.sum() - 1) > 0:
            found[:, self.compared] = to_highest(self._parts("parity")[0], level, level / others)
        value, low, high = np.where(np.isnan(found[0]), np.nan, found)
        return {
            "impact_ratio": value,
            "impact_ratio_low": low,
            "impact_ratio_high": high,
            "four_fifths": list(map(four_fifths, value, low, high)),
        }

    def _parts(self, measure: str) -> list[Estimates]:
        return [part.select(self.compared) for part in parts_of(measure, self.metrics)]


def _caveats(predictions: Predictions, rows: int, people: int, by_class: Array) -> dict[str, str]:
    if people == 1:
        return {"one_row": f"only one {'row' if rows == 1 else 'person'}, too little to judge"}
    rarest = int(by_class.argmin()) if len(by_class) else None
    if rarest is not None and by_class[rarest] == 0:
        name = str(predictions.classes[rarest])
        if (by_class > 0).sum() == 1:
            name = str(predictions.classes[int(by_class.argmax())])
            return {"one_class": f"only one class, {name!r}, so AUC and some rates are undefined"}
        return {"class_absent": f"no case of {name!r}, so AUC and some rates are undefined"}
    if rarest is None:
        noun = "rows" if rows == people else "people"
        return {"thin": f"the evidence is thin, with {people} {noun}"} if people < THIN else {}
    if by_class[rarest] >= THIN:
        return {}
    cases = f"{counted(int(by_class[rarest]), 'case')} of {str(predictions.classes[rarest])!r}"
    if predictions.is_binary:
        cases = counted(int(by_class[rarest]), "positive" if rarest else "negative")
    return {"thin": f"the evidence is thin, with only {cases}"}

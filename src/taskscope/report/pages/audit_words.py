"""An audit in words and as text for the terminal."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from taskscope.report import terminal
from taskscope.report.blocks import Tone
from taskscope.report.numbers import MISSING, gain, number, percent, span

if TYPE_CHECKING:
    import pandas as pd

    from taskscope.subgroups.auditing.result import Audit

VERDICTS: dict[str, tuple[str, Tone]] = {
    "gap": ("gap", "bad"),
    "within_margin": ("within margin", "good"),
    "too_little_data": ("too little data", "caution"),
}
TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "true_positive_rate": "True-positive rate",
    "false_positive_rate": "False-positive rate",
    "selection_rate": "Predicted positive",
    "base_rate": "Truly positive",
    "calibration": "Calibration",
    "brier": "Brier score",
    "mae": "Mean absolute error",
    "mse": "Mean squared error",
    "bias": "Bias",
    "parity": "Parity",
    "equal_opportunity": "Equal opportunity",
    "equalized_odds": "Equalized odds",
}
_SHORT = {"true_positive_rate": "TPR", "false_positive_rate": "FPR", "auc": "AUC", "mae": "MAE"}
_MAIN = ("auc", "accuracy", "true_positive_rate", "false_positive_rate", "mae", "bias")
_MOST_LINES = 20


def formatter(metric: str) -> Callable[[float], str]:
    """Errors in the label's units, and all else as a share with a fixed number of decimals."""
    if metric in ("mae", "mse", "bias"):
        return number
    digits = 3 if metric in ("auc", "brier", "calibration") else 2

    def show(value: float) -> str:
        return f"{value:z.{digits}f}" if math.isfinite(value) else number(value)

    return show


def p_value(value: float) -> str:
    return MISSING if math.isnan(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def main_metrics(audit: Audit) -> list[str]:
    return [name for name in _MAIN if name in audit.overall.index]


def weaknesses(weak_in: str, *, short: bool = False) -> str:
    names = [name for name in weak_in.split(", ") if name]
    if short:
        return ", ".join(_SHORT.get(name, name) for name in names)
    return ", ".join("AUC" if name == "auc" else TITLES[name].lower() for name in names)


def worst_first(groups: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most `most` groups in their own order: those with a gap, and then the largest."""
    ranks = groups.assign(sound=groups["verdict"] != "gap", size=-groups["rows"])
    ranks = ranks.reset_index(drop=True).sort_values(["sound", "size"])
    return groups.iloc[sorted(ranks.index[:most])]


def summary(audit: Audit) -> str:
    """The finding, each attribute's groups and gaps, and what adapting would gain."""
    parts = [terminal.wrap(audit.finding)]
    for attribute in audit.attributes:
        parts += [_groups(audit, attribute), _gaps(audit._gaps.loc[attribute])]
    if len(audit._adaptation):
        rows = [
            [f"{attribute} = {group}", gain(row.gain), span(row.low, row.high, gain), row.verdict]
            for (attribute, group), row in audit._adaptation.iterrows()
        ]
        header = ["adapting to", "gain", f"{percent(audit.confidence)} interval", "verdict"]
        parts.append(terminal.table(header, rows, widest=44))
    return "\n\n".join(parts)


def _groups(audit: Audit, attribute: str) -> str:
    groups, metrics = audit._groups.loc[attribute], main_metrics(audit)

    def verdict(row: Any) -> str:
        return VERDICTS[row.verdict][0] + (
            f": {weaknesses(row.weak_in, short=True)}" if row.weak_in else ""
        )

    rows = [
        [name, f"{row.rows:,}", *(formatter(one)(row[one]) for one in metrics), verdict(row)]
        for name, row in worst_first(groups, _MOST_LINES).iterrows()
    ]
    header = [attribute, "rows", *(_SHORT.get(name, name) for name in metrics), "verdict"]
    more = len(groups) - len(rows)
    return terminal.table(header, rows) + (f"\nand {more:,} more groups" if more else "")


def _gaps(gaps: pd.DataFrame) -> str:
    rows = [
        [
            f"  {measure}",
            formatter(measure)(row.gap),
            span(row.low, row.high, formatter(measure)),
            p_value(row.p_adjusted),
            VERDICTS[row.verdict][0],
        ]
        for measure, row in gaps.iterrows()
    ]
    return terminal.table(["  measure", "gap", "interval", "adjusted p", "verdict"], rows)

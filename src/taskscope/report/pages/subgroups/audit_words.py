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
    """A p-value to three decimals, or "< 0.001"."""
    return MISSING if math.isnan(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def ratio(row: pd.Series, name: str = "ratio") -> tuple[str, str]:
    """A row's ratio and its interval. Audits pickled by the first release have none."""
    if math.isnan(row.get(name, math.nan)):
        return MISSING, ""
    show = formatter(name)
    return show(row[name]), span(row[f"{name}_low"], row[f"{name}_high"], show)


def four_fifths(gaps: pd.DataFrame) -> str:
    """What the rule says about one attribute's gaps, or "" where it does not apply."""
    if "parity" not in gaps.index or not (row := gaps.loc["parity"]).get("four_fifths"):
        return ""
    value, interval = ratio(row)
    lowest, highest = (terminal.shorten(row[end], 30) for end in ("lowest", "highest"))
    return (
        f"Four-fifths rule: {row['four_fifths']}. The share predicted positive for {lowest} is "
        f"{value} times that for {highest} ({interval})."
    )


def main_metrics(audit: Audit) -> list[str]:
    """Those of the main metrics that this audit has, in the order in which they are shown."""
    return [name for name in _MAIN if name in audit.overall.index]


def weaknesses(weak_in: str, *, short: bool = False) -> str:
    """A group's comma-separated `weak_in` metrics, by their titles or their `short` names."""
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
        gaps = audit._gaps.loc[attribute]
        parts += [_groups(audit, attribute), _gaps(gaps)]
        parts += [terminal.wrap(rule)] if (rule := four_fifths(gaps)) else []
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
            *ratio(row),
            p_value(row.p_adjusted),
            VERDICTS[row.verdict][0],
        ]
        for measure, row in gaps.iterrows()
    ]
    header = ["  measure", "gap", "interval", "ratio", "interval", "adjusted p", "verdict"]
    return terminal.table(header, rows)

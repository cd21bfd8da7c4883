"""The outcome of an audit in words, and the warnings about it as a whole."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from taskscope.core.errors import Notice
from taskscope.subgroups.auditing.gaps import GAP, WITHIN_MARGIN
from taskscope.subgroups.auditing.metrics import MEASURES

_NAMES_SHOWN = 4


def finding(gaps: pd.DataFrame, groups: pd.DataFrame, crossed: Sequence[str], margin: float) -> str:
    """Gaps in an intersection are named only if no single attribute has one."""
    verdicts = gaps["verdict"].drop("equalized_odds", level="measure", errors="ignore")
    found: dict[str, list[str]] = {}
    for attribute, measure in verdicts.index[verdicts == GAP]:
        found.setdefault(attribute, []).append(MEASURES[measure].title)
    shown = [name for name in found if name not in crossed] or list(found)
    if shown:
        parts = [f"by {name} in {_joined(found[name])}" for name in shown[:_NAMES_SHOWN]]
        if len(shown) > _NAMES_SHOWN:
            parts.append(f"and by {len(shown) - _NAMES_SHOWN} more")
        return f"The model's results differ {'; '.join(parts)}.{_weak(groups, shown)}"
    open_ = int((verdicts != WITHIN_MARGIN).sum())
    if not open_:
        return f"No gap between groups is larger than the margin of {margin:.3g}."
    return (
        f"No gap was found, but {open_} of {len(verdicts)} comparisons have too little data to "
        f"rule out one larger than {margin:.3g}."
    )


def overall_warnings(overall: pd.Series, classes: Sequence[object]) -> list[Notice]:
    """Signs that the scores were not read as they were meant."""
    found = []
    if overall.get("auc_high", 1.0) < 0.5:
        hint = "Check the order of the columns of scores, or give it with classes=."
        if len(classes) == 2:
            hint = f"If high scores mean {str(classes[0])!r}, name that class with positive=."
        message = f"The overall AUC is {overall['auc']:.2f}, which is worse than chance. {hint}"
        found.append(Notice("reversed", None, message))
    if overall.get("selection_rate") in (0.0, 1.0):
        message = (
            "Every row is on the same side of the threshold, so equal rates say nothing. Give the "
            "cut that the model is used with as threshold=."
        )
        found.append(Notice("one_decision", None, message))
    return found


def _weak(groups: pd.DataFrame, attributes: Sequence[str]) -> str:
    weak = [key for key in groups.index[groups["verdict"] == GAP] if key[0] in attributes]
    names = [f"{attribute} = {name}" for attribute, name in weak]
    if len(names) > _NAMES_SHOWN + 1:
        names[_NAMES_SHOWN:] = [f"{len(names) - _NAMES_SHOWN:,} other groups"]
    return f" It is weak for {_joined(names)}." if names else ""


def _joined(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"

"""What `audit` returns: its tables, its outcome in words, and warnings about it as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from taskscope.core.errors import Notice, in_words, notices
from taskscope.core.plain import Result
from taskscope.data.tasks import Kind
from taskscope.subgroups.auditing.distributions import Distributions
from taskscope.subgroups.auditing.gaps import GAP, WITHIN_MARGIN
from taskscope.subgroups.auditing.groups import MEASURES

_NAMES_SHOWN = 4


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit(Result):
    """How a model does in each group, where groups differ, and what adapting would gain.

    With one attribute the tables are indexed by group or by measure. With several, the attribute
    comes first: `audit.groups.loc["sex", "female"]`.

    Attributes
    ----------
    finding
        The outcome in a sentence or two.
    groups
        A row per group: sizes, and each metric with `_low` and `_high`. `verdict` is "gap" if the
        model does worse there than in the other groups, on the metrics in `weak_in`;
        "within_margin" if it is worse by at most the margin on all; and else "too_little_data".
        `note` says what is thin, missing or undefined. With two classes, `impact_ratio` is the
        selection rate over the highest group's, and `four_fifths` says whether that is surely at
        least 0.8 ("passes"), surely below ("fails"), or "unclear".
    gaps
        A row per measure: the range among the groups (`gap`, from `low` to `high`), the groups at
        its ends, the p-value before and after Holm's correction, and one of the same verdicts.
        `ratio` is the lowest value over the highest, from `ratio_low` to `ratio_high`. With two
        classes, the row "parity" has `four_fifths`.
    overall
        The sizes and metrics of all rows together.
    adaptation
        A row per weak group: its held-out squared error `unadapted` and `adapted`, and the share
        saved (`gain`, from `low` to `high`).
    margin
        The largest gap that does not matter, in the metrics' units.
    model
        The model that made the scores, if the audit made them itself.
    warnings, notes
        What may change your mind; and what was guessed or left out on the way in.
    """

    _page = "subgroups.audit"

    finding: str
    label: str
    kind: Kind
    classes: tuple[Any, ...]  # of two, the second is the positive one
    threshold: float | None
    confidence: float
    margin: float
    attributes: tuple[str, ...]
    model: str | None
    overall: pd.Series
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    # These three always have the attribute in their index.
    _groups: pd.DataFrame
    _gaps: pd.DataFrame
    _adaptation: pd.DataFrame
    _distributions: Distributions

    @property
    def groups(self) -> pd.DataFrame:
        return self._shown(self._groups)

    @property
    def gaps(self) -> pd.DataFrame:
        return self._shown(self._gaps)

    @property
    def adaptation(self) -> pd.DataFrame:
        return self._shown(self._adaptation)

    def to_dict(self) -> dict[str, Any]:
        """Every number, as plain data. Each row of a table names its attribute."""
        tables = {"groups": self._groups, "gaps": self._gaps, "adaptation": self._adaptation}
        rows = {name: table.reset_index().to_dict("records") for name, table in tables.items()}
        return self._plain(overall=dict(self.overall), **rows, distributions=self._distributions)

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.droplevel("attribute") if len(self.attributes) == 1 else table.copy()


def finding(gaps: pd.DataFrame, groups: pd.DataFrame, crossed: Sequence[str], margin: float) -> str:
    """Gaps in an intersection are named only if no single attribute has one."""
    verdicts = gaps["verdict"].drop("equalized_odds", level="measure", errors="ignore")
    found: dict[str, list[str]] = {}
    for attribute, measure in verdicts.index[verdicts == GAP]:
        found.setdefault(attribute, []).append(MEASURES[measure].title)
    shown = [name for name in found if name not in crossed] or list(found)
    if shown:
        parts = [f"by {name} in {in_words(found[name])}" for name in shown[:_NAMES_SHOWN]]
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


def overall_warnings(overall: pd.Series, classes: Sequence[object]) -> tuple[Notice, ...]:
    """Signs that the scores were not read as they were meant."""
    found = {}
    if overall.get("auc_high", 1.0) < 0.5:
        hint = "Check the order of the columns of scores, or give it with classes=."
        if len(classes) == 2:
            hint = f"If high scores mean {str(classes[0])!r}, name that class with positive=."
        auc = overall["auc"]
        found["reversed"] = f"The overall AUC is {auc:.2f}, which is worse than chance. {hint}"
    if overall.get("selection_rate") in (0.0, 1.0):
        found["one_decision"] = (
            "Every row is on the same side of the threshold, so equal rates say nothing. Give the "
            "cut that the model is used with as threshold=."
        )
    return notices(found)


def _weak(groups: pd.DataFrame, attributes: Sequence[str]) -> str:
    weak = [key for key in groups.index[groups["verdict"] == GAP] if key[0] in attributes]
    names = [f"{attribute} = {name}" for attribute, name in weak]
    if len(names) > _NAMES_SHOWN + 1:
        names[_NAMES_SHOWN:] = [f"{len(names) - _NAMES_SHOWN:,} other groups"]
    return f" It is weak for {in_words(names)}." if names else ""

"""What `audit` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from taskscope.core.display import display
from taskscope.core.errors import Notice
from taskscope.core.plain import plain
from taskscope.data.tasks import Kind
from taskscope.subgroups.auditing.distributions import Distributions

AUDIT_FORMAT = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit:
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

    _page: ClassVar[str] = "subgroups.audit"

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
        simple = "finding label kind classes threshold confidence margin attributes model"
        tables = {"groups": self._groups, "gaps": self._gaps, "adaptation": self._adaptation}
        content: dict[str, Any] = plain(
            {
                "format": AUDIT_FORMAT,
                **{name: getattr(self, name) for name in simple.split()},
                "overall": self.overall.to_dict(),
                **{name: rows.reset_index().to_dict("records") for name, rows in tables.items()},
                "distributions": self._distributions,
                "warnings": self.warnings,
                "notes": self.notes,
            }
        )
        return content

    def __repr__(self) -> str:
        return display(self, "text")

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.droplevel("attribute") if len(self.attributes) == 1 else table.copy()

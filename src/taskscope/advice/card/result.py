"""What `Advice.card` is."""

from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from taskscope.advice.card.metrics import coarse_roc
from taskscope.core.errors import Notice
from taskscope.core.plain import plain


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Formula:
    """A linear function of the columns, in their own units, that approximates the model.

    Attributes
    ----------
    coefficients
        A row for the intercept and each term, and a column for each quantity that is approximated.
    fidelity
        The share of that quantity's variance which the formula reproduces on the target's rows.
    """

    coefficients: pd.DataFrame
    fidelity: float

    def __repr__(self) -> str:
        lines = []
        for quantity, values in self.coefficients.items():
            terms = [f"{'-' if v < 0 else '+'} {abs(v):.4g} * {t}" for t, v in values[1:].items()]
            lines.append(" ".join([f"{quantity} = {values.iloc[0]:.6g}", *terms]))
        return _printable("\n".join(lines))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelCard:
    """How well the advised model predicts target rows that it did not see, and what it relies on.

    A table that does not apply is empty. Intervals are at the advice's `confidence`.

    Attributes
    ----------
    metrics
        By name: `value`, `low`, `high`, and the value of a `trivial` model without features.
    calibration
        The `slope` (1 is best) and the `intercept` (0 is best): `value`, `low`, `high`.
    reliability
        For bins of the prediction: `rows`, `predicted`, and `observed` with `low` and `high`. For
        survival they are of the event by `time`.
    positive
        The class that `roc`, `thresholds`, the calibration and the effects are about.
    roc
        For that class, by `threshold`: `false_positive_rate`, `recall` and `precision`. The JSON
        has only round thresholds, at least 5 rows apart.
    thresholds
        For that class, by threshold: the share `flagged`, `recall`, `specificity`, `precision`,
        `net_benefit`, and `net_benefit_of_all` if every row were flagged.
    residuals
        For numbers, in bins of the prediction: `rows`, `predicted`, and the `low` (5%), `median`
        and `high` (95%) of label less prediction.
    risk_groups
        For survival, by `group` and `time`: `rows`, `at_risk`, the mean `predicted` curve, and
        Kaplan and Meier's as `observed`, `low` and `high`. With competing risks both are 1 less
        the incidence, and the observed one is Aalen and Johansen's.
    importance
        By input column, the rise in the loss `importance_metric` when the column is shuffled:
        `value`, `low`, `high`.
    effects
        By `column`, `value` and `output`: the mean `prediction` if every row had that value, and
        the average `effect` with `low` and `high`. A level's effect is over the commonest level. A
        number's is for one unit, from its lowest value here to its highest, and stands in each of
        its rows.
    formula
        A linear approximation, or None.
    warnings, notes
        That the trivial model is not clearly beaten; and why a part is absent.
    """

    metrics: pd.DataFrame
    calibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    reliability: pd.DataFrame = field(default_factory=pd.DataFrame)
    positive: Any = None
    roc: pd.DataFrame = field(default_factory=pd.DataFrame)
    thresholds: pd.DataFrame = field(default_factory=pd.DataFrame)
    residuals: pd.DataFrame = field(default_factory=pd.DataFrame)
    risk_groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    importance: pd.DataFrame = field(default_factory=pd.DataFrame)
    importance_metric: str | None = None
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    formula: Formula | None = None
    warnings: tuple[Notice, ...] = ()
    notes: tuple[Notice, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """A table with named rows becomes an object, and any other a list of its rows."""
        content = {one.name: getattr(self, one.name) for one in fields(self)}
        content["roc"] = coarse_roc(self.roc) if len(self.roc) else self.roc
        for name, table in content.items():
            if isinstance(table, pd.DataFrame) and name in ("metrics", "calibration", "importance"):
                content[name] = table.to_dict("index")
            elif isinstance(table, pd.DataFrame):
                content[name] = table.reset_index(drop=not table.index.name).to_dict("records")
        content["formula"] = self.formula and {
            "coefficients": self.formula.coefficients.to_dict(),
            "fidelity": self.formula.fidelity,
        }
        return dict(plain(content))

    def __repr__(self) -> str:
        tables = [self.metrics, self.calibration, self.importance.head(8)]
        parts = [t.to_string(float_format="{:.3g}".format) for t in tables if len(t)]
        if self.formula:
            parts.append(f"{self.formula}\nFidelity (R^2): {self.formula.fidelity:.2f}")
        parts += [one.message for one in (*self.warnings, *self.notes)]
        return _printable("\n\n".join(parts))


def _printable(text: str) -> str:
    """A column's name must not become a control code."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)

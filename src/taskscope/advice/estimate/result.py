"""What `estimate` returns."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from taskscope.core.display import display
from taskscope.core.errors import Notice
from taskscope.core.plain import Result
from taskscope.core.verdicts import Interval


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Result):
    """A mean, a rate or an effect for the target, with what its sources add.

    Attributes
    ----------
    quantity
        "mean", "rate", "hazard", "difference", "odds ratio", "rate ratio" or "hazard ratio".
    value, low, high
        With the sources. Without a target, they are the prior's.
    alone
        The same from the target alone. None without a target.
    prior
        What the sources expect of a new study, before that is made robust. It is about the mean or
        rate of the controls if `prior_of` is "controls". None without a source.
    worth
        How many more target rows would narrow the interval as much. Without a target, the prior's
        effective sample size.
    tau
        The standard deviation between studies, on the scale of the link.
    sources
        By source: `rows`, what it `informs`, its own `value`, `low` and `high`, its `influence`
        (the result less that without it) and its `conflict` with the target, in standard errors.
    robust
        The weight of the vague prior.
    sensitivity, tipping_point
        The result at larger such weights, up to 1, which is the target alone. The largest up to
        which the interval excludes no effect, or NaN if it does not to begin with.
    coverage, worst_coverage
        How often the interval holds the truth, by the truth's `conflict` with the prior, in
        standard errors of the target; and the lowest of these.
    """

    _page: ClassVar[str] = "advice.estimate"

    quantity: str
    value: float
    low: float
    high: float
    confidence: float
    alone: Interval | None
    prior: Interval | None = None
    prior_of: str | None = None
    worth: float = 0.0
    tau: float = math.nan
    sources: pd.DataFrame
    robust: float
    sensitivity: pd.DataFrame = field(default_factory=pd.DataFrame)
    tipping_point: float = math.nan
    coverage: pd.DataFrame = field(default_factory=pd.DataFrame)
    worst_coverage: float = math.nan
    target: str | None
    rows: float
    label: str | None
    positive: str | None
    effect: str | None
    arms: tuple[str, ...]
    adjust: tuple[str, ...]
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    _controls: Interval | None = None  # of the target, if some source informs them

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data, with a list of records for each frame."""
        frames = {name: vars(self)[name] for name in ("sources", "sensitivity", "coverage")}
        records = {name: one.reset_index().to_dict("records") for name, one in frames.items()}
        intervals = {"alone": self.alone, "prior": self.prior}
        return self._plain(**records, **{k: one and one._asdict() for k, one in intervals.items()})

    def _repr_html_(self) -> str:
        return display(self, "notebook")

"""What a forecast holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from taskscope.core.errors import Notice
from taskscope.core.plain import plain

FORECAST_FORMAT = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecast:
    """What more rows would do, by the theory of sharing. Every `x` has `x_low` and `x_high`.

    Attributes
    ----------
    target
        A row per `multiple` of the target's labels, from 1 to 10: its `rows`, and the score of the
        model of the target `alone` and of the `advised` one, in the metric's units.
        `alone_change` and `advised_change` are the relative falls in their losses from today's.
    sources
        A row per source whose labels are of the target's sort. `variance_saved` is the gain from
        pooling it at full weight if it followed the target's rule exactly, and `bias_added` is
        what its different rule takes back. `gain_2x`, `gain_5x` and `gain_10x` are its gain, at
        the best weight, with that many times its rows. Pooled at full weight, it hurts past
        `hurts_beyond` rows of its own. Past `outgrown_at` target rows, its gain is below the
        margin. Both can be infinite, which is null in JSON.
    caveats
        The assumptions of the theory that these data break.
    """

    _page: ClassVar[str] = "advisor.forecast"

    metric: str
    confidence: float
    margin: float
    target: pd.DataFrame
    sources: pd.DataFrame
    caveats: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        tables = {
            "target": self.target.reset_index().to_dict("records"),
            "sources": self.sources.reset_index(names="name").to_dict("records"),
        }
        simple = {name: getattr(self, name) for name in ("metric", "confidence", "margin")}
        return {"format": FORECAST_FORMAT, **plain({**simple, **tables, "caveats": self.caveats})}

    def __repr__(self) -> str:
        return f"Forecast of {self.metric}\n{self.target[['rows', 'alone', 'advised']]}"

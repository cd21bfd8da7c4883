"""What `advise` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.display import display
from taskscope.core.errors import Notice
from taskscope.core.plain import plain
from taskscope.data.tasks import Kind
from taskscope.model.model import Model

if TYPE_CHECKING:
    from taskscope.advice.card.building import CardEvidence
    from taskscope.advice.card.result import ModelCard
    from taskscope.advice.diagnostics.shift import Shift
    from taskscope.advice.forecast import Forecast

ADVICE_FORMAT = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Advice:
    """Which sources help a target, how much of each to use, and the model that uses them.

    Gains are shares of the loss of a model of the target alone, so positive is good.

    Attributes
    ----------
    recommendation
        What to do with the sources, and what that gains.
    rows
        The target's labeled rows.
    sources
        A row per source. `action`: "use" (pool it at `weight`), "adapt" (do not pool it, but our
        model draws on it) or "drop". `chance`: the probability that its gain exceeds `margin`.
        `gain`, `low`, `high`: the model of the target and this one source.
        `pooled_gain`, `pooled_low`, `pooled_high`: pooling it at full weight with an offset of
        its own; NaN if its labels are of another sort. `added_gain`, `added_low`, `added_high`:
        what it adds to the other sources. `weight`: what one of its rows should count in a joint
        fit, and `weight_low` to `weight_high` does about as well. `worth`: the target labels that
        would gain as much. `labels_needed`: about how many more target labels would settle an
        `unclear` verdict; NaN for the other verdicts.
    clusters
        A row for each set of `sources` that agree, judged together: `rows`, `gain`, `low`, `high`,
        `chance` and `verdict`.
    mixture
        Each task's share of the weighted training rows, the target first.
    scores
        `value`, `low` and `high` on unseen target rows, in the metric's units, of the model of
        the target `alone`, of plain concatenation (`pooled`), and of our model (`advised`).
    gain
        The gain of the advised model, with the ends of its interval.
    worth
        The further target labels that would gain as much as all the sources together.
    curves
        The target's loss, relative to the target alone, when one source (the row) is pooled
        at a weight (the column, from 0 to 1).
    confirmed
        False if the target has under 5 labels. Scores and gains then come from treating each
        source in turn as the target, and `alone` is a constant prediction.
    shift
        If the target has unlabeled rows: the `columns` in which its rows differ from the sources',
        the rows `outside` all sources, and the sources' `distances`.
    uses_sources
        False if nothing helped, so that the model is of the target alone.
    sample_weight
        A weight per input row, for a pipeline of your own.
    warnings, notes
        What may change your mind; and what was guessed, aligned or left out on the way in.
    forecast
        With `forecast=True`, the loss to expect from more labels or larger sources.
    provenance
        The `version` of taskscope, the `seed`, the `options`, and a hash of each of the `inputs`.
    """

    _page: ClassVar[str] = "advice.advice"

    recommendation: str
    target: str
    label: str
    kind: Kind
    metric: str
    confidence: float
    margin: float
    rows: int
    sources: pd.DataFrame
    scores: pd.DataFrame
    gain: tuple[float, float, float]
    worth: float
    curves: pd.DataFrame
    uses_sources: bool
    sample_weight: Array
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    model: Model
    clusters: pd.DataFrame = field(default_factory=pd.DataFrame)
    mixture: pd.Series = field(default_factory=pd.Series)
    forecast: Forecast | None = None
    confirmed: bool = True
    shift: Shift | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    _evidence: CardEvidence | None = None

    @cached_property
    def card(self) -> ModelCard | None:
        """The model's metrics, calibration, importance and more. Computed when first used."""
        return self._evidence.card(self) if self._evidence else None

    @cached_property
    def _metrics(self) -> pd.DataFrame:
        """The card's metrics, which the summary shows without waiting for the rest of it."""
        return self._evidence.metrics(self) if self._evidence else pd.DataFrame(columns=["value"])

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """A row for each labeled target row, by its place in its table: `label`, `prediction` by a
        model that did not see it, probabilities or a 90% interval, and its `fold`."""
        return self._evidence.held_out() if self._evidence else pd.DataFrame()

    def to_dict(self) -> dict[str, Any]:
        """The content of `advice.json`: everything but the model and what is given by row."""
        simple = "recommendation target label kind metric confidence margin rows uses_sources worth"
        content = {
            "format": ADVICE_FORMAT,
            **{name: getattr(self, name) for name in simple.split()},
            "gain": dict(zip(("value", "low", "high"), self.gain, strict=True)),
            "scores": self.scores.to_dict("index"),
            "sources": self.sources.reset_index(names="name").to_dict("records"),
            "clusters": self.clusters.to_dict("records"),
            "mixture": self.mixture.to_dict(),
            "curves": {
                "weights": self.curves.columns,
                "loss": dict(zip(self.curves.index, self.curves.to_numpy(), strict=True)),
            },
            "confirmed": self.confirmed,
            "shift": self.shift and self.shift.to_dict(),
            "warnings": self.warnings,
            "notes": self.notes,
            "forecast": self.forecast and self.forecast.to_dict(),
            "card": self.card and self.card.to_dict(),
            "provenance": self.provenance,
        }
        return dict(plain(content))

    def save(
        self, folder: str | os.PathLike[str], *, shareable: bool = False, min_rows: int = 10
    ) -> Path:
        """Write `advice.json`, `report.html` and the model into `folder`, all or none.

        No file holds a row. `shareable` ones also quote no cell, and hold nothing of fewer than
        `min_rows` rows, or with `group` people. Their model is a smaller one.
        """
        from taskscope.advice.folder import save_advice

        return save_advice(self, folder, shareable=shareable, min_rows=min_rows)

    def __repr__(self) -> str:
        return display(self, "text")

    def _repr_html_(self) -> str:
        return display(self, "notebook")

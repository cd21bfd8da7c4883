"""What `survey` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.survey.validation import Validation
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.core.plain import Result
from taskscope.model.model import AveragedModel

_UNLIKE = 0.7  # a distance: so unlike a source can only show which columns matter
_MATRICES = ("gains", "low", "high", "chance", "reversed", "distances")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Survey(Result):
    """One model for every task, and what each task gains from every other. Each matrix has a row
    per target and a column per source, in the order of `tasks`.

    Attributes
    ----------
    model
        Predicts each row by its task column, and a name that it never saw as a new site.
    validation
        By task and metric, with that task left out. Its `summary` pools the tasks.
    groups
        The tasks to train together, largest group first. Every task is in exactly one.
    gains, low, high
        The share of the target's loss that one source saves, and its interval. NaN on the
        diagonal, and for a task that cannot be a target.
    chance
        The probability that the gain exceeds `margin`.
    reversed
        Whether the source is of use only with its labels reversed.
    tasks
        A row per task: `rows`; for numbers the root mean squared `error` of held-out rows; the
        metric `alone` and `advised`; the `gain` from all other tasks, with `low` and `high`;
        `group` (counted from 1), `best_source` and `best_gain` (sure or
        not; NaN below `margin`), how many tasks it is `helped_by` and `helps`, and its place
        `x`, `y` on the map.
    distances
        1 minus the correlation between what two tasks' models predict on the same rows.
    tree
        Average linkage on `distances`, as a matrix for `scipy.cluster.hierarchy`.
    explained_stress
        How well the map's two axes reproduce `distances`.
    """

    _page = "advice.survey"
    _left_out = (*_MATRICES, "model")

    label: str
    metric: str
    confidence: float
    margin: float
    groups: tuple[tuple[str, ...], ...] = ()
    gains: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    chance: pd.DataFrame = field(default_factory=pd.DataFrame)
    reversed: pd.DataFrame
    tasks: pd.DataFrame
    distances: pd.DataFrame
    model: AveragedModel
    validation: Validation
    tree: Array = field(default_factory=lambda: np.zeros((0, 4)))
    explained_stress: float = np.nan
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    _cohort: Cohort | None = None

    @property
    def helps(self) -> pd.DataFrame:
        """Whether the source surely helps with its labels as given, and not negligibly."""
        return (self.low > 0) & (self.high > self.margin) & ~self.reversed

    @property
    def actions(self) -> pd.DataFrame:
        """Where a gain is expected "use", or "adapt" if the two rules disagree; else "drop"."""
        disagree = self.reversed | (self.distances > _UNLIKE)
        actions = disagree.replace({False: "use", True: "adapt"})
        return actions.where(self.gains > self.margin / 10, "drop").where(self.gains.notna())

    def to_dict(self, *, matrices: bool = True) -> dict[str, Any]:
        """All but the model. Matrices are lists of rows, in the order of `tasks`."""
        return self._plain(
            **{name: getattr(self, name).to_numpy() for name in _MATRICES if matrices},
            tasks=self.tasks.reset_index(names="name").to_dict("records"),
            validation=self.validation.reset_index().to_dict("records"),
            validation_summary=self.validation.summary.to_dict("index"),
            provenance=self.model.provenance,
        )

    def save(
        self, folder: str | os.PathLike[str], *, shareable: bool = False, min_rows: int = 10
    ) -> Path:
        """Write `survey.json`, `report.html` and the model into `folder`, all or none. For over 200
        tasks the JSON has no matrices. The options are those of `Advice.save`."""
        from taskscope.advice.folder import save_survey

        return save_survey(self, folder, shareable=shareable, min_rows=min_rows)

"""How the target's rows differ from the sources', which takes no label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice, counted, listing
from taskscope.engine.rows import Rows

_SHIFTED, _STANDARD_ERRORS = 0.5, 4.0  # a difference of means, in standard deviations and in these
_OUTSIDE = 1.5  # times the distance within which 99% of source rows have a neighbor
_FEWEST_UNLABELED = 5  # among labeled rows, fewer are gaps in the table and no pool
_SOURCE_ROWS, _ROWS_COMPARED = 4000, 300


@dataclass(frozen=True, eq=False)
class Shift:
    """How the target's rows, labeled or not, differ from those of the sources.

    Attributes
    ----------
    columns
        By input column, largest first: the target's mean less the sources', in standard deviations.
        Of a category, that of the level which differs most.
    outside
        The positions of the target's rows that are far from every source row.
    distances
        By source, nearest first: the energy distance from the target, as a share of the mean
        distance between their rows. It is 0 for the same distribution, and at most 1.
    """

    columns: pd.Series
    outside: Array
    distances: pd.Series

    def to_dict(self) -> dict[str, Any]:
        columns, distances = self.columns.to_dict(), self.distances.to_dict()
        return {"columns": columns, "outside": self.outside, "distances": distances}


def find_shift(problem: Problem) -> tuple[Shift | None, list[Notice], list[Notice]]:
    """The shift, warnings and notes, if the target has unlabeled rows and a source has rows."""
    tasks, columns = problem.tasks, problem.encoder.columns
    sources = {name: s for name, s in zip(problem.names, problem.tables, strict=False) if len(s)}
    if problem.unlabeled is None or tasks.unlabeled is None or not sources or not columns:
        return None, [], []
    if problem.can_validate and len(problem.unlabeled) < _FEWEST_UNLABELED:
        return None, [], []

    def points(rows: Rows) -> Array:
        return rows.for_trees[:, : len(columns)]

    own = np.concatenate([points(problem.target.rows), points(problem.unlabeled)])
    positions = np.r_[tasks.target.positions[problem.used[0]], tasks.unlabeled.positions]
    parts = [points(s.spaced(max(_SOURCE_ROWS // len(sources), 50)).rows) for s in sources.values()]
    theirs = np.concatenate(parts)
    spread = np.sqrt((own.var(axis=0) + theirs.var(axis=0)) / 2) + 1e-6
    names = [column.name for column in columns]
    gaps = pd.Series((own.mean(axis=0) - theirs.mean(axis=0)) / spread, names, float)
    gaps = gaps.iloc[np.argsort(-gaps.abs().to_numpy(), kind="stable")]
    distances = pd.Series([_energy_distance(own, part) for part in parts], list(sources))
    shift = Shift(
        gaps[~gaps.index.duplicated()].rename("difference").rename_axis("column"),
        np.sort(positions[_is_outside(own, theirs)]),
        distances.sort_values(kind="stable").rename("distance").rename_axis("source"),
    )
    name, warnings = tasks.target.name, []
    least = max(_SHIFTED, _STANDARD_ERRORS * np.sqrt(1 / len(own) + 1 / len(theirs)))
    if shifted := list(shift.columns.index[shift.columns.abs() > least]):
        message = (
            f"The rows of {name} differ from the sources' in {listing(shifted)}, by up to "
            f"{shift.columns.abs().max():.1f} standard deviations. Check that they mean the same."
        )
        warnings.append(Notice("shifted_columns", name, message))
    if len(shift.outside):
        rows = (shift.outside - tasks.target.offset + 1).tolist()
        message = (
            f"{name} has {counted(len(rows), 'row')} unlike any in the sources ({listing(rows)}). "
            "Predictions there are extrapolated, so label such rows first."
        )
        warnings.append(Notice("outside_sources", name, message))
    nearest = f"By its rows' features, {name} is nearest to {listing(shift.distances.index[:3])}."
    return shift, warnings, [Notice("nearest_sources", name, nearest)] * (len(sources) > 1)


def _energy_distance(a: Array, b: Array) -> float:
    """(2 E|a - b| - E|a - a'| - E|b - b'|) / (2 E|a - b|), from Szekely and Rizzo's statistic."""
    a, b = (part[:: len(part) // _ROWS_COMPARED + 1] for part in (a, b))
    within = sum(cdist(part, part).sum() / max(len(part) * (len(part) - 1), 1) for part in (a, b))
    return float(max(1 - within / (2 * cdist(a, b).mean() + 1e-100), 0))


def _is_outside(own: Array, theirs: Array) -> Array:
    """(n,): whether each of the (n, d) `own` rows is farther than max(_OUTSIDE q, 1) from all of
    `theirs`, where q is the 99th percentile of their distances to their own nearest neighbors."""
    from sklearn.neighbors import NearestNeighbors

    theirs = np.unique(theirs, axis=0)
    if len(theirs) < 3:
        return np.zeros(len(own), dtype=bool)
    search = NearestNeighbors(n_neighbors=1).fit(theirs)
    usual = np.quantile(search.kneighbors()[0], 0.99)
    # Among few columns neighbors are close, so a row must also be a standard deviation away.
    return np.asarray(search.kneighbors(own)[0][:, 0] > max(_OUTSIDE * usual, 1.0))

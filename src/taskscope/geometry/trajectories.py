"""Training runs as paths: their lengths, and their comparison at equal progress."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import choice
from taskscope.core.errors import InputError
from taskscope.geometry import geodesics
from taskscope.geometry.pairwise import distances
from taskscope.geometry.tables import FLOOR, as_numbers, normalized

# The values of progress at which runs are compared.
LEVELS = np.linspace(0, 1, 51)

Mean = Literal["arithmetic", "geometric", "harmonic", "square_root"]
_MEANS: dict[str, Callable[[Array], Array]] = {
    "arithmetic": lambda tables: tables.mean(axis=0),
    "geometric": lambda tables: np.exp(np.log(tables + FLOOR).mean(axis=0)),
    "harmonic": lambda tables: 1 / (1 / (tables + FLOOR)).mean(axis=0),
    "square_root": lambda tables: np.sqrt(tables).mean(axis=0) ** 2,
}


class Trajectory(NamedTuple):
    """(levels, samples, classes) probabilities, at each level of `progress`."""

    progress: Array
    probabilities: Array


class Separation(NamedTuple):
    """The `mean` distance of two runs, and the `distances` at each `progress` that both cover."""

    mean: float
    progress: Array
    distances: Array


@dataclass(frozen=True)
class IndexedRun:
    """A run that can be read at any level of progress that it has passed through."""

    tables: Array
    progress: Array

    def covers(self, levels: Array) -> Array:
        """For each level of progress, whether it lies between the run's first and its highest."""
        return np.asarray((levels >= self.progress[0]) & (levels <= self.progress.max()))

    def at(self, level: float) -> Array:
        """Where the run first reached `level`, on the geodesic between two checkpoints."""
        after = int(np.argmax(self.progress >= level))
        end = normalized(self.tables[after], name="The run")
        if after == 0:
            return end
        low, high = self.progress[after - 1 : after + 1]
        start = normalized(self.tables[after - 1], name="The run")
        return geodesics.between(start, end, (level - low) / (high - low))


def path_length(run: Any) -> float:
    """The Fisher-Rao length of a run: the sum of sqrt(8 d) over its consecutive checkpoints.

    `run` is (checkpoints, samples, classes), and d the Bhattacharyya distance. Work that sums
    2 sqrt(d) reports this length divided by sqrt(2). The noise of SGD adds length at every
    checkpoint, so compare only runs that were recorded equally often.

    Trajectories follow Mao et al. (arXiv 2305.01604).
    """
    tables = as_numbers(run, name="run", axes=3)
    checked = (normalized(table, name=f"Checkpoint {k}") for k, table in enumerate(tables))
    steps = itertools.starmap(geodesics.paired_distance, itertools.pairwise(checked))
    return float(sum(np.sqrt(8 * step) for step in steps))


def mean_trajectory(runs: Sequence[Any], labels: Any, *, mean: Mean = "arithmetic") -> Trajectory:
    """Average runs at equal progress, in steps of 0.02 over the range that all of them cover.

    Each run is (checkpoints, samples, classes). A single run is simply indexed by progress.
    `mean` is "arithmetic", "geometric", "harmonic" or "square_root"; rows are then renormalized.

    Between checkpoints a run follows the geodesic. After Mao et al. (arXiv 2305.01604).
    """
    choice("mean", mean, list(_MEANS))
    indexed, levels = _on_common_levels(runs, labels)
    tables = np.array([_MEANS[mean](np.array([run.at(s) for run in indexed])) for s in levels])
    return Trajectory(levels, tables / tables.sum(axis=-1, keepdims=True))


def trajectory_distance(first: Any, second: Any, labels: Any) -> Separation:
    """The Bhattacharyya distance of two runs at equal progress, whatever their speeds.

    The runs are (checkpoints, samples, classes). The result is the mean of d(first(s), second(s))
    over the progress s that both cover, in steps of 0.02. After Mao et al. (arXiv 2305.01604).
    """
    (one, other), levels = _on_common_levels([first, second], labels)
    gaps = np.array([geodesics.paired_distance(one.at(s), other.at(s)) for s in levels])
    return Separation(float(gaps.mean()), levels, gaps)


def mean_separations(runs: Sequence[IndexedRun]) -> Array:
    """`trajectory_distance` for all pairs; NaN where two runs have no progress in common."""
    covered = np.array([run.covers(LEVELS) for run in runs])
    totals = np.zeros((len(runs), len(runs)))
    for level, present in zip(LEVELS, covered.T, strict=True):
        if present.sum() > 1:
            tables = [run.at(level) for run in itertools.compress(runs, present)]
            totals[np.ix_(present, present)] += distances(np.array(tables, dtype=np.float32))
    counts = covered.astype(float) @ covered.T
    result = totals / np.where(counts > 0, counts, np.nan)
    np.fill_diagonal(result, 0)
    return result


def _on_common_levels(runs: Sequence[Any], labels: Any) -> tuple[list[IndexedRun], Array]:
    """The runs indexed by progress, and the levels of progress that all of them cover."""
    tables = [as_numbers(run, name=f"Run {k}", axes=3) for k, run in enumerate(runs)]
    if len(shapes := {run.shape[1:] for run in tables}) != 1:
        raise InputError(
            "Give one or more runs on the same samples and classes. "
            f"These have (samples, classes) {sorted(shapes)}."
        )
    indexed = [IndexedRun(run, geodesics.progress(run, labels)) for run in tables]
    levels = LEVELS[np.all([run.covers(LEVELS) for run in indexed], axis=0)]
    if not len(levels):
        ranges = ", ".join(f"{run.progress[0]:.3f} to {run.progress.max():.3f}" for run in indexed)
        raise InputError(
            f"The runs have too little progress in common: they cover {ranges}. "
            "Record each from its first step."
        )
    return indexed, levels

"""Paths among models: the shortest between two, progress along it, and training runs.

A model is a table P of class probabilities, whose rows' square roots lie on spheres. A geodesic
moves each on a great circle. Progress is the nearest point of the geodesic from ignorance (0) to
truth (1), and runs are compared at equal progress (Mao et al., arXiv 2305.01604).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, numbers
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.core.search import scan
from taskscope.geometry.pairwise import distances
from taskscope.geometry.tables import FLOOR, as_labels, as_numbers, normalized

Rule = Literal["bhattacharyya", "angle"]

_COARSE_GRID = np.linspace(0, 1, 11)
# The values of progress at which runs are compared.
LEVELS = np.linspace(0, 1, 51)

Mean = Literal["arithmetic", "geometric", "harmonic", "square_root"]
_MEANS: dict[str, Callable[[Array], Array]] = {
    "arithmetic": lambda tables: tables.mean(axis=0),
    "geometric": lambda tables: np.exp(np.log(tables + FLOOR).mean(axis=0)),
    "harmonic": lambda tables: 1 / (1 / (tables + FLOOR)).mean(axis=0),
    "square_root": lambda tables: np.sqrt(tables).mean(axis=0) ** 2,
}


def geodesic(start: Any, end: Any, fraction: Any) -> Array:
    """The model that lies a `fraction` of the way along the shortest path between two.

    The square root of each row moves on a great circle, through the angle a between its ends:

        sqrt(G) = (sin((1 - t) a) sqrt(P) + sin(t a) sqrt(Q)) / sin a.

    `start` and `end` are (samples, classes). Several fractions give (fractions, samples, classes).

    After Mao et al. (arXiv 2305.01604).

    Examples
    --------
    >>> ts.geometry.geodesic([[0.5, 0.5]], [[1, 0]], 0.5).round(3).tolist()
    [[0.854, 0.146]]
    """
    first, last = _table(start, "start"), _table(end, "end")
    if first.shape != last.shape:
        raise InputError(
            f"start has shape {first.shape} and end {last.shape}. "
            "Both models must predict the same samples and classes."
        )
    return between(first, last, numbers("fraction", fraction, low=0, high=1))


def _table(values: Any, name: str) -> Array:
    return normalized(as_numbers(values, name=name, axes=2), name=name)


def between(start: Array, end: Array, fraction: Array | float) -> Array:
    """`geodesic` of checked tables."""
    p, q = np.sqrt(start, dtype=np.float64), np.sqrt(end, dtype=np.float64)
    half_turns = 2 / np.pi * np.arcsin(np.linalg.norm(p - q, axis=1, keepdims=True) / 2)
    t = np.asarray(fraction)[..., None, None]
    # Written with sinc, the weights stay exact as the angle goes to zero.
    roots = (1 - t) * np.sinc((1 - t) * half_turns) * p + t * np.sinc(t * half_turns) * q
    return np.asarray((roots / np.sinc(half_turns)) ** 2)


def paired_distance(first: Array, second: Array) -> float:
    """The Bhattacharyya distance of two normalized tables, accurate however near they are."""
    p, q = np.sqrt(first, dtype=np.float64), np.sqrt(second, dtype=np.float64)
    shortfall = np.vecdot(p - q, p - q) / 2  # 1 - overlap, without the cancellation
    near = np.log1p(-np.minimum(shortfall, 0.5))
    return float(-np.where(shortfall < 0.5, near, np.log(np.vecdot(p, q) + FLOOR)).mean())


def nearest_on_geodesic(
    table: Array, labels: Array, rule: Rule = "bhattacharyya"
) -> tuple[float, float]:
    """The progress of the point nearest to a model, from ignorance to truth, and its distance.

    Two overlaps per row suffice, so each step of the search costs O(samples).
    """
    samples, classes = table.shape
    roots = np.sqrt(table, dtype=np.float64)
    with_ignorance = roots.sum(axis=1) / np.sqrt(classes)
    with_truth = roots[np.arange(samples), labels]
    angle = np.arccos(classes**-0.5)

    def distance(t: float) -> float:
        overlaps = np.sin((1 - t) * angle) * with_ignorance + np.sin(t * angle) * with_truth
        overlaps = np.minimum(overlaps / np.sin(angle), 1)
        return float((np.arccos(overlaps) if rule == "angle" else -np.log(overlaps + FLOOR)).mean())

    # The Bhattacharyya distance is convex in t; summed angles need not be, hence the grid.
    nearest = scan(distance, _COARSE_GRID, slack=1e-15)
    return nearest, max(0.0, distance(nearest))


def progress(
    probabilities: Any, labels: Any, *, rule: Rule = "bhattacharyya", logits: bool = False
) -> Array:
    """For each model, where it is nearest to the geodesic from ignorance (0) to truth (1).

    Progress is not accuracy: it also grows with confidence in the right answers.

    For a model P it is the t that minimizes d(P, geodesic(ignorance, truth, t)), after
    Mao et al. (arXiv 2305.01604). The result is (models,).

    Parameters
    ----------
    probabilities
        (models, samples, classes).
    labels
        The column of each sample's true class.
    rule
        What "nearest" means: the "bhattacharyya" distance, or the sum over rows of the "angle"
        between square roots, which heeds a few odd rows less.
    logits
        Whether the input holds logits or log-probabilities.

    Examples
    --------
    >>> run = np.array([[[p, 1 - p]] for p in (0.5, 0.7, 0.9)])  # three checkpoints, one sample
    >>> ts.geometry.progress(run, [0]).round(2).tolist()
    [0.0, 0.26, 0.59]
    """
    tables = as_numbers(probabilities, name="probabilities", axes=3)
    columns = as_labels(labels, samples=tables.shape[1], classes=tables.shape[2])
    choice("rule", rule, ["bhattacharyya", "angle"])
    checked = (
        normalized(tables[model], name=f"Model {model}", logits=logits)
        for model in track(range(len(tables)), "Progress")
    )
    return np.array([nearest_on_geodesic(table, columns, rule)[0] for table in checked])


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
        return between(start, end, (level - low) / (high - low))


def path_length(run: Any) -> float:
    """The Fisher-Rao length of a run: the sum of sqrt(8 d) over its consecutive checkpoints.

    `run` is (checkpoints, samples, classes), and d the Bhattacharyya distance. Work that sums
    2 sqrt(d) reports this length divided by sqrt(2). The noise of SGD adds length at every
    checkpoint, so compare only runs that were recorded equally often.

    Trajectories follow Mao et al. (arXiv 2305.01604).

    Examples
    --------
    >>> run = np.array([[[p, 1 - p]] for p in (0.5, 0.7, 0.9)])  # three checkpoints, one sample
    >>> round(ts.geometry.path_length(run), 3)
    0.932
    """
    tables = as_numbers(run, name="run", axes=3)
    checked = (normalized(table, name=f"Checkpoint {k}") for k, table in enumerate(tables))
    steps = itertools.starmap(paired_distance, itertools.pairwise(checked))
    return float(sum(np.sqrt(8 * step) for step in steps))


def mean_trajectory(runs: Sequence[Any], labels: Any, *, mean: Mean = "arithmetic") -> Trajectory:
    """Average runs at equal progress, in steps of 0.02 over the range that all of them cover.

    Each run is (checkpoints, samples, classes). A single run is simply indexed by progress.
    `mean` is "arithmetic", "geometric", "harmonic" or "square_root"; rows are then renormalized.

    Between checkpoints a run follows the geodesic. After Mao et al. (arXiv 2305.01604).

    Examples
    --------
    >>> run = np.array([[[p, 1 - p]] for p in (0.5, 0.7, 0.9)])  # three checkpoints, one sample
    >>> ts.geometry.mean_trajectory([run, run[::2]], [0]).probabilities.shape
    (30, 1, 2)
    """
    choice("mean", mean, list(_MEANS))
    indexed, levels = _on_common_levels(runs, labels)
    tables = np.array([_MEANS[mean](np.array([run.at(s) for run in indexed])) for s in levels])
    return Trajectory(levels, tables / tables.sum(axis=-1, keepdims=True))


def trajectory_distance(first: Any, second: Any, labels: Any) -> Separation:
    """The Bhattacharyya distance of two runs at equal progress, whatever their speeds.

    The runs are (checkpoints, samples, classes). The result is the mean of d(first(s), second(s))
    over the progress s that both cover, in steps of 0.02. After Mao et al. (arXiv 2305.01604).

    Examples
    --------
    >>> run = np.array([[[p, 1 - p]] for p in (0.5, 0.7, 0.9)])  # three checkpoints, one sample
    >>> round(ts.geometry.trajectory_distance(run, run[::2], [0]).mean, 6)  # the same path
    0.0
    """
    (one, other), levels = _on_common_levels([first, second], labels)
    gaps = np.array([paired_distance(one.at(s), other.at(s)) for s in levels])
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
    indexed = [IndexedRun(run, progress(run, labels)) for run in tables]
    levels = LEVELS[np.all([run.covers(LEVELS) for run in indexed], axis=0)]
    if not len(levels):
        ranges = ", ".join(f"{run.progress[0]:.3f} to {run.progress.max():.3f}" for run in indexed)
        raise InputError(
            f"The runs have too little progress in common: they cover {ranges}. "
            "Record each from its first step."
        )
    return indexed, levels

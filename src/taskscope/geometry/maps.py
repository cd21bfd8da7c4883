"""Several runs on one map, with ignorance, truth and the geodesic between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.plain import Result
from taskscope.core.progress import track
from taskscope.geometry import tables
from taskscope.geometry.embedding import inpca
from taskscope.geometry.geodesics import (
    IndexedRun,
    between,
    mean_separations,
    nearest_on_geodesic,
    paired_distance,
    path_length,
)
from taskscope.geometry.pairwise import distances, floored_samples

_GEODESIC_POINTS = 21
_AXES = 3
_AXES_LISTED = 10
_FAITHFUL_STRESS = 0.7


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """The predictions of one model, or of its checkpoints in order.

    Attributes
    ----------
    probabilities
        (checkpoints, samples, classes).
    steps
        When each checkpoint was taken.
    labels
        The column of each sample's true class, if known.
    """

    name: str
    probabilities: Array = field(repr=False)
    steps: Array
    labels: Array | None = field(default=None, repr=False)
    # Identifies the inputs, where the recorder saw them.
    _fingerprint: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class MappedRun:
    """One run on the map, with an entry per checkpoint. What needs labels is None without them.

    `length` is the Fisher-Rao length of the whole run. `to_truth` and `to_geodesic` are
    Bhattacharyya distances, measured in the full space and not on the map.
    """

    name: str
    steps: Array
    coordinates: Array
    length: float
    progress: Array | None = None
    accuracy: Array | None = None
    to_truth: Array | None = None
    to_geodesic: Array | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelMap(Result):
    """Runs embedded in three dimensions by InPCA.

    Attributes
    ----------
    eigenvalues, explained_stress
        Of the first ten axes, of which the first three are drawn. The stress is cumulative.
    ignorance, truth, geodesic
        Coordinates. The map is fitted to the checkpoints, ignorance and truth; the points of
        the geodesic are placed on it afterward.
    separations
        (runs, runs): the mean distance at equal progress; NaN where two runs have none in common.
    """

    _page = "geometry.map"

    samples: int
    classes: int
    runs: tuple[MappedRun, ...] = field(repr=False)
    eigenvalues: Array = field(repr=False)
    explained_stress: Array
    ignorance: Array = field(repr=False)
    truth: Array | None = field(repr=False)
    geodesic: Array | None = field(repr=False)
    separations: Array | None = field(repr=False)
    warnings: tuple[Notice, ...]


def build_map(runs: Sequence[Run], labels: Array | None) -> ModelMap:
    """Map runs whose rows, and `labels`, have been checked."""
    samples, classes = _common_shape(runs)
    landmarks = [tables.ignorance(samples, classes)]
    if labels is not None:
        landmarks.append(tables.truth(labels, classes))
    # Ignorance comes first so that the sign rule puts it at the low end of every axis.
    ends = np.cumsum([len(landmarks), *(len(run.steps) for run in runs)])
    models = tables.allocate((int(ends[-1]), samples, classes))
    np.concatenate([landmarks, *(run.probabilities for run in runs)], out=models)
    embedding = inpca(distances(models), _AXES_LISTED)
    points, *paths = np.split(embedding.coordinates[:, :_AXES], ends[:-1])
    mapped = tuple(
        MappedRun(
            name=run.name,
            steps=run.steps,
            coordinates=path,
            length=path_length(run.probabilities),
            **({} if labels is None else _against_truth(run, labels, landmarks[1])),
        )
        for run, path in track(list(zip(runs, paths, strict=True)), "Progress")
    )
    geodesic = separations = None
    if labels is not None:
        line = tables.allocate((_GEODESIC_POINTS, samples, classes))
        for table, fraction in zip(line, np.linspace(0, 1, len(line)), strict=True):
            table[:] = between(landmarks[0], landmarks[1], fraction)
        geodesic = embedding.place(distances(line, models))[:, :_AXES]
        pairs = zip(runs, mapped, strict=True)
        indexed = [IndexedRun(run.probabilities, np.asarray(own.progress)) for run, own in pairs]
        separations = mean_separations(indexed)
    return ModelMap(
        samples=samples,
        classes=classes,
        runs=mapped,
        eigenvalues=embedding.eigenvalues,
        explained_stress=embedding.explained_stress,
        ignorance=points[0],
        truth=None if labels is None else points[1],
        geodesic=geodesic,
        separations=separations,
        warnings=_warnings(models, embedding.explained_stress[_AXES - 1], labels is not None),
    )


def _common_shape(runs: Sequence[Run]) -> tuple[int, int]:
    _, samples, classes = runs[0].probabilities.shape
    for run in runs:
        if (shape := run.probabilities.shape[1:]) != (samples, classes):
            remedy = "Record every run on the same samples, in the same order."
            if shape[0] == samples:
                remedy = "To compare networks with different classes, use neural.imprint."
            raise InputError(
                f"Run {run.name!r} predicts {shape[0]} samples and {shape[1]} classes, but "
                f"{runs[0].name!r} predicts {samples} and {classes}. {remedy}"
            )
    return samples, classes


def _against_truth(run: Run, labels: Array, truth: Array) -> dict[str, Array]:
    """A run's progress, accuracy, and distances to the geodesic and to truth, by name.

    Each is (checkpoints,). Distances are Bhattacharyya's, and `truth` is (samples, classes).
    """
    rows = []
    for stored in run.probabilities:
        table = tables.normalized(stored, name=run.name)
        accuracy = np.mean(table.argmax(axis=1) == labels)
        rows.append((*nearest_on_geodesic(table, labels), accuracy, paired_distance(table, truth)))
    names = ("progress", "to_geodesic", "accuracy", "to_truth")
    return dict(zip(names, np.array(rows).T, strict=True))


def _warnings(models: Array, stress: float, labeled: bool) -> tuple[Notice, ...]:
    found = {}
    if not labeled:
        found["no_labels"] = (
            "Without labels the map has no truth, geodesic or progress. Give labels= (--labels)."
        )
    if floored := floored_samples(models):
        found["floor"] = (
            f"On {floored} of {models.shape[1]} samples, a model rules out every class that "
            "another model, or the truth, allows. Each such row counts 41.4 in place of infinity "
            "and can dominate the map. Record logits, or smooth the probabilities."
        )
    if stress < _FAITHFUL_STRESS:
        found["low_stress"] = (
            f"Three axes explain only {stress:.0%} of the stress, so models that look close may "
            "be far apart. Map fewer runs at a time."
        )
    return notices(found)

"""Shortest paths between models, and how far along the one from ignorance to truth a model is."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.optimize

from taskscope.core.arrays import Array
from taskscope.core.checks import choice
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.geometry.tables import FLOOR, as_labels, as_numbers, normalized

Rule = Literal["bhattacharyya", "angle"]

_COARSE_GRID = np.linspace(0, 1, 11)


def geodesic(start: Any, end: Any, fraction: Any) -> Array:
    """The model that lies a `fraction` of the way along the shortest path between two.

    The square root of each row moves on a great circle, through the angle a between its ends:

        sqrt(G) = (sin((1 - t) a) sqrt(P) + sin(t a) sqrt(Q)) / sin a.

    `start` and `end` are (samples, classes). Several fractions give (fractions, samples, classes).

    After Mao et al. (arXiv 2305.01604).
    """
    first, last = _table(start, "start"), _table(end, "end")
    if first.shape != last.shape:
        raise InputError(
            f"start has shape {first.shape} and end {last.shape}. "
            "Both models must predict the same samples and classes."
        )
    fractions = np.asarray(fraction, dtype=np.float64)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise InputError(f"fraction must lie between 0 and 1, not {fraction!r}.")
    return between(first, last, fractions)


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


class Nearest(NamedTuple):
    """The point of the geodesic from ignorance to truth that is nearest to a model."""

    progress: float
    distance: float


def nearest_on_geodesic(table: Array, labels: Array, rule: Rule = "bhattacharyya") -> Nearest:
    """Search the geodesic. Two overlaps per row suffice, so each step costs O(samples)."""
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
    coarse = [distance(t) for t in _COARSE_GRID]
    best = int(np.argmin(coarse))
    bounds = _COARSE_GRID[max(best - 1, 0)], _COARSE_GRID[min(best + 1, len(coarse) - 1)]
    found = scipy.optimize.minimize_scalar(distance, bounds=bounds, options={"xatol": 1e-9})
    if found.fun < coarse[best] - 1e-15:
        return Nearest(float(found.x), max(0.0, float(found.fun)))
    return Nearest(float(_COARSE_GRID[best]), max(0.0, coarse[best]))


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
    """
    tables = as_numbers(probabilities, name="probabilities", axes=3)
    columns = as_labels(labels, samples=tables.shape[1], classes=tables.shape[2])
    choice("rule", rule, ["bhattacharyya", "angle"])
    checked = (
        normalized(tables[model], name=f"Model {model}", logits=logits)
        for model in track(range(len(tables)), "Progress")
    )
    return np.array([nearest_on_geodesic(table, columns, rule).progress for table in checked])

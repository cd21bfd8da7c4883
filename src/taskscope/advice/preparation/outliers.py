"""Find values that lie far beyond the tail of all the others: typing errors, and codes for gaps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice
from taskscope.data.encoding.ranges import MOST_LONE, amounts, beyond, range_of
from taskscope.data.formats.frames import with_columns
from taskscope.data.tasks import Task, TaskSet

_ROWS_FOR_SCALE = 400
_BULK = 0.8  # this share of a task's values sets its scale, so the rest may all be outliers
_LEAST_RATIO = 3.0
_TAIL_LENGTHS = 7.0  # a Pareto tail makes so long a gap with chance exp(-7)
_MOST_NAMED = 3


def find_outliers(columns: Sequence[Array]) -> list[Mask]:
    """For each task's (rows, columns) values, those that a gap separates from all the others.

    A deviation is the distance from the task's median, in the task's scale or the tasks' median
    scale if that is larger. The largest deviations of a column are outliers if the logarithmic gap
    below them is `_TAIL_LENGTHS` times Hill's estimate of the tail of the rest. So a long-tailed
    column needs a far wider gap than a normal one.
    """
    found = [np.zeros(values.shape, dtype=bool) for values in columns]
    centers, scales = np.array([_center_and_scale(values) for values in columns]).swapaxes(0, 1)
    typical = _quantile(np.where(scales > 0, scales, np.nan), 0.5)
    scales = np.where(scales > 0, np.fmax(scales, typical), np.inf)
    reach = [
        np.fmax(np.fmax.reduce(v, initial=np.nan) - c, c - np.fmin.reduce(v, initial=np.nan)) / s
        for v, c, s in zip(columns, centers, scales, strict=True)
    ]
    for k in np.flatnonzero(np.fmax.reduce(reach) > 2 * _LEAST_RATIO):
        deviations = [
            np.abs(v[:, k] - c[k]) / s[k] for v, c, s in zip(columns, centers, scales, strict=True)
        ]
        fence = _fence(np.concatenate(deviations), len(columns))
        for mask, own in zip(found, deviations, strict=True):
            mask[:, k] = own >= fence
    return found


def without_outliers(tasks: TaskSet) -> tuple[TaskSet, list[Mask], list[Notice]]:
    """The tasks with outlying features made missing, each one's outlying labels, and warnings."""
    every = list(tasks.every)
    names = [column.name for column in tasks.schema if column.form == "number"]
    features = [task.numbers(names) for task in every]
    warnings = []
    for k, mask in enumerate(_not_recurring(features, find_outliers(features))):
        if not (places := np.flatnonzero(mask.any(axis=0)).tolist()):
            continue
        found = [(names[j], features[k][:, j], mask[:, j]) for j in places]
        warnings.append(_warning(every[k], found, "read as missing"))
        cleaned = {name: np.where(far, np.nan, values) for name, values, far in found}
        every[k] = replace(every[k], features=with_columns(every[k].features, cleaned))
    labels = [mask[:, 0] for mask in find_outliers([amounts(task)[:, None] for task in every])]
    far = np.concatenate([task.labels[mask] for task, mask in zip(every, labels, strict=True)])
    for task, mask in zip(every, labels, strict=True):
        # A tail that recurs is part of the mean, and a censored time is no typing error.
        mask &= (len(np.unique(far)) <= MOST_LONE) & (True if task.events is None else task.events)
        if mask.any():
            found = [(tasks.label, task.labels, mask)]
            warnings.append(_warning(task, found, "left out with their rows"))
    return replace(tasks, target=every[0], sources=tuple(every[1:])), labels, warnings


def _not_recurring(columns: Sequence[Array], masks: list[Mask]) -> list[Mask]:
    """Where outliers recur, new rows will have them too. So they stay, unless they lie so far out
    that they would be missing there as well."""
    for j in np.flatnonzero(np.any([mask.any(axis=0) for mask in masks], axis=0)):
        values = np.concatenate([own[:, j] for own in columns])
        far = np.concatenate([mask[:, j] for mask in masks])
        rest, distinct = values[~far], np.unique(values[far])
        ends = range_of(np.nanmin(rest), np.nanmax(rest), rest)
        if ends and (~beyond(distinct, *ends)).sum() > MOST_LONE:
            for mask, own in zip(masks, columns, strict=True):
                mask[:, j] &= beyond(own[:, j], *ends)
    return masks


def _center_and_scale(values: Array) -> tuple[Array, Array]:
    values = values[:: len(values) // _ROWS_FOR_SCALE + 1]
    center = _quantile(values, 0.5)
    return center, _quantile(np.abs(values - center), _BULK)


def _quantile(values: Array, level: float) -> Array:
    """Of each column's known values, by one sort; `np.nanquantile` loops over the columns."""
    values = np.sort(np.vstack([values, np.full(values.shape[1], np.nan)]), axis=0)
    places = (level * (np.isfinite(values).sum(axis=0) - 1)).clip(0).round().astype(int)
    return np.asarray(values[places, np.arange(values.shape[1])])


def _fence(deviations: Array, tasks: int) -> float:
    """The least deviation that is an outlier; infinite if none is."""
    distinct = np.unique(deviations[deviations > 0])[::-1]
    logs, fence = np.log(distinct), np.inf
    tail = int(np.clip(len(logs) // 10, 8, 200))
    gaps = -np.diff(logs[: len(logs) // 10 + tasks + 1])
    for k in np.flatnonzero(gaps > np.log(_LEAST_RATIO)):
        rest = logs[k + 1 : k + 2 + tail]
        if len(rest) > 2 and gaps[k] > _TAIL_LENGTHS * (rest[:-1] - rest[-1]).mean():
            fence = float(distinct[k])
    return fence


def _warning(task: Task, found: Sequence[tuple[str, Array, Mask]], treatment: str) -> Notice:
    cases = []
    for name, values, mask in found[:_MOST_NAMED]:
        first, more = int(mask.argmax()), int(mask.sum()) - 1
        row = task.positions[first] - task.offset + 1
        others = f" and as extreme in {more:,} more" if more else ""
        cases.append(f"{name!r} is {values[first]:.10g} in row {row:,}{others}")
    further = len(found) - _MOST_NAMED
    message = (
        f"In {task.name}, {'; '.join(cases)}{f'; and so on in {further} more' * (further > 0)}. "
        f"Such values lie far beyond all others, and are {treatment}. Correct them, or name a "
        "code for 'not measured' with missing=."
    )
    return Notice("outlier", task.name, message)

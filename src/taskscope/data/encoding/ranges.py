"""The range of a column's numbers, outside of which a new one gets a warning or is not used."""

import math

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.tasks import Task

_TAIL_VALUES, _WIDEST_FENCE = 8, 100.0
MOST_LONE = 2  # distinct outliers; more are a tail that recurs


def range_of(least: float, most: float, sample: Array) -> tuple[float, ...]:
    """Low and high, beyond the ends by the range's length, and the fence; or nothing, if the range
    has no length. The limits are rounded outward, so that they give away no row's value."""
    if not 1e-300 < (span := most - least) < 1e300:
        return ()
    grain = 2.0 ** math.floor(math.log2(span / 2))
    return (least - span) // grain * grain, -((-most - span) // grain) * grain, _fence(sample)


def beyond(values: Array, low: float, high: float, fence: float = np.inf) -> Array:
    """Whether each value is an outlier. Dates and earlier models have no fence."""
    return np.asarray(np.abs(values - (low + high) / 2) > fence * (high - low) / 2)


def amounts(task: Task, usual: float | None = None) -> Array:
    """The labels as they are judged for outliers: over an exposure that is longer than `usual`, and
    NaN where none can be one."""
    if task.labels.dtype.kind != "f" or task.kind == "share":  # whose range is checked
        return np.full(len(task.labels), np.nan)
    if task.exposure is None or not len(task.labels):
        return task.labels
    times = task.exposure / (usual or np.median(task.exposure))
    return np.asarray(task.labels / np.maximum(times, 1))


def _fence(values: Array) -> float:
    """How many times as far from the middle as the limits of their range a new value must lie to
    be an outlier. As in fitting, a longer tail by Hill's estimate needs a wider gap."""
    known = values[np.isfinite(values)]
    deviations = np.unique(np.abs(known - np.median(known))) if len(known) else known
    if len(deviations) <= _TAIL_VALUES + 1:  # such as years or ratings, which may well go on
        return _WIDEST_FENCE
    logs = np.log(deviations[-max(len(deviations) // 10, _TAIL_VALUES) :])
    # The limits lie at 3 times the largest deviation of a symmetric column.
    return float(np.clip(np.ceil(np.exp(7 * (logs[1:] - logs[0]).mean()) / 3), 2, _WIDEST_FENCE))

"""Columns that mean something else in one task: other units, or a number that stands for a gap.

Tasks may also differ in size, as cities do. Then their levels vary widely, and the label varies
with the columns. A change of units sets one task apart from the rest, by a factor of conversion.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice

_GAP_CODES = (0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
_ROWS_SAMPLED = 500
_LEAST_LEVELS = 15  # fewer distinct values than this are counts or codes, not measurements
# Pounds, inches, feet, miles, gallons, ounces, glucose, cholesterol, creatinine, time, and tens.
_CONVERSIONS = np.log([2.205, 2.54, 3.281, 1.609, 3.785, 28.35, 18, 38.67, 88.4, 7, 12, 24, 60, 10])
_ANY_FACTOR = np.log(50)
_LEAST_VALUES = 8
_MOST_REPORTED = 3


def column_warnings(problem: Problem) -> list[Notice]:
    """Warnings of codes for missing values in numeric columns, and of units that differ by task."""
    tasks, columns = problem.tasks, problem.encoder.columns
    names = [task.name for task in tasks.every]
    parts = [rows.dense[:: len(rows.dense) // _ROWS_SAMPLED + 1] for rows in problem.encoded]
    pooled = np.concatenate(parts)
    origins = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    coded, measured = [], dict[str, list[Array]]()
    for place, column in enumerate(columns):
        if column.role != "number":
            continue
        known = np.isfinite(pooled[:, place])
        values, owners = pooled[known, place], origins[known]
        if len(np.unique(values)) < _LEAST_LEVELS:
            continue
        code = _gap_code(values, owners)
        if code is not None:
            shares = np.bincount(owners, values == code) / np.maximum(np.bincount(owners), 1)
            found: dict[str | None, float] = {
                names[task]: shares[task] for task in np.flatnonzero(shares >= 0.03).tolist()
            }
            if len(found) > max(2, len(names) / 2):  # said once, not for each task
                found = {None: float(np.mean(values == code))}
            for name, share in found.items():
                message = (
                    f"In {name or 'most tasks'}, {column.name!r} is {code} in {share:.0%} of the "
                    "rows, far from all its other values. If that means 'not measured', make "
                    "those cells empty."
                )
                coded.append(Notice("missing_code", name, message))
            values, owners = values[values != code], owners[values != code]
        if _may_differ(values, owners):
            measured[column.name] = np.split(values, np.searchsorted(owners, range(1, len(names))))
    task = tasks.target
    between_dates = task.entries is not None and not task.entries.any()
    known_unit = task.kind == "share" or between_dates or tasks.exposure
    if task.labels.dtype.kind == "f" and not known_unit:
        measured[tasks.label] = [
            task.labels[used & task.comparable]
            for task, used in zip(tasks.every, problem.used, strict=True)
        ]
    return coded + unit_warnings(names, measured, tasks.label)


def _may_differ(values: Array, owners: Array) -> bool:
    """Whether any task's values are half as large again as another's: a quick first look."""
    counts = np.bincount(owners)
    sizes = np.bincount(owners, np.abs(values))[counts > 0] / counts[counts > 0]
    return bool(sizes.max() > 1.5 * sizes.min())


def _gap_code(values: Array, owners: Array) -> int | None:
    """A usual code that is the column's extreme, with a wide gap between it and the rest."""
    for end in (values.min(), values.max()):
        if end in _GAP_CODES and (values == end).sum() >= 3:
            rest = values[values != end]
            low, middle, high = np.quantile(rest, [0.16, 0.5, 0.84])
            spread = (high - low) / 2
            far = abs(middle - end) > 3 * spread and np.abs(rest - end).min() > spread > 0
            if far and np.bincount(owners, values == end).max() >= 3:
                return int(end)
    return None


def unit_warnings(
    names: Sequence[str], columns: Mapping[str, Sequence[Array]], label: str
) -> list[Notice]:
    """`columns` has each task's known values, the target's first. `label` names one of them."""
    if not columns:
        return []
    ratios, odd = np.array([_compare(parts) for parts in columns.values()]).swapaxes(0, 1)
    is_label, found = np.array([name == label for name in columns]), []
    for task in np.flatnonzero(odd.any(axis=0)).tolist():
        own = ratios[:, task]
        along = np.abs(own - own[:, None]) < 0.3 * np.abs(own[:, None])
        sized = (along & (is_label != is_label[:, None])).any(axis=1)
        parts = [
            f"{name!r} (about {np.exp(ratio):.3g} times the target's)"
            for name, ratio, flagged in zip(columns, own, (odd[:, task] > 0) & ~sized, strict=True)
            if flagged
        ]
        if parts:
            message = (
                f"{names[task]} may use other units than the target for "
                f"{', '.join(parts[:_MOST_REPORTED])}. If so, convert it and ask again."
            )
            found.append(Notice("units", names[task], message))
    return found


def _compare(parts: Sequence[Array]) -> tuple[Array, Array]:
    """The log of each task's factor on the target's values, and whether it looks like units."""
    quartiles = np.full((len(parts), 3), np.nan)
    for k, values in enumerate(parts):
        values = np.sort(values)
        if np.count_nonzero(values[1:] > values[:-1]) >= _LEAST_VALUES - 1:
            quartiles[k] = [values[round(q * (len(values) - 1))] for q in (0.25, 0.5, 0.75)]
    low, middle, high = quartiles.T
    with np.errstate(divide="ignore", invalid="ignore"):
        spread, level = (np.log(x / x[0]) for x in (high - low, middle))
        error = (high - low) / np.abs(middle) / np.sqrt([max(len(values), 1) for values in parts])
    # Values around zero have no level to compare, and their spread is the rougher guide.
    has_level = (low * high > 0) & (low[0] * high[0] > 0)
    ratio = np.where(has_level, level, spread)
    ratio[~np.isfinite(ratio) | ~np.isfinite(spread)] = np.nan
    size, error = np.abs(ratio), np.where(has_level, np.hypot(error, error[0]), 0.2)
    apart = np.where(has_level, (low > high[0]) | (high < low[0]), size > np.log(7))
    with np.errstate(invalid="ignore"):
        multiple = np.abs(ratio - spread) < 0.5 + 0.1 * size
    known = np.abs(size[:, None] - _CONVERSIONS).min(axis=1) < 0.04 + 2 * error
    odd = apart & multiple & (known | (size > _ANY_FACTOR))
    for k in np.flatnonzero(odd).tolist():
        # The other tasks must side with the target or with this one, and not lie all around.
        others = np.delete(ratio, [0, k])
        distances = np.minimum(np.abs(others), np.abs(others - ratio[k]))[~np.isnan(others)]
        odd[k] = not len(distances) or np.quantile(distances, 0.8) < 0.15 * size[k]
    return ratio, odd

"""Columns that mean something else in one task: other units, or a number that stands for a gap."""

from __future__ import annotations

import numpy as np

from taskscope.advice.diagnostics.units import unit_warnings
from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice

_GAP_CODES = (0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
_ROWS_SAMPLED = 500
_LEAST_LEVELS = 15  # fewer distinct values than this are counts or codes, not measurements


def column_warnings(problem: Problem) -> list[Notice]:
    """Warnings of codes for missing values in numeric columns, and of units that differ by task."""
    tasks, columns = problem.tasks, problem.encoder.columns
    every = (tasks.target, *tasks.sources)
    names = [task.name for task in every]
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
            for task, used in zip(every, problem.used, strict=True)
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

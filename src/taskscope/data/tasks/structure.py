"""The columns that say whose a row is, when it was taken, and how many equal rows it stands for."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data.columns.table import Table
from taskscope.data.tasks.outcomes import read_amounts
from taskscope.data.tasks.taskset import Task
from taskscope.data.values.dates import numbered_day

MOST_ROWS = 50_000  # of one task; a larger total is scaled down, which only widens intervals


def read_groups(tables: Sequence[Table], group: str) -> Array:
    """A code for every input row. A row that names no group is a group of its own."""
    tables[0].require(group, "to group rows by")
    known: dict[str, int] = {}
    parts = []
    for table in tables:
        if (name := table.find(group)) is None:
            text = f"has no column {group!r}, so its rows count as people seen nowhere else."
            table.remarks.add("no_groups", text)
            parts.append(np.full(len(table.frame), -1))
            continue
        cells = table.cells(name)
        keys = map(table.key, cells.words)
        codes = np.array([known.setdefault(key, len(known)) for key in keys], dtype=np.intp)
        parts.append(cells.spread(codes, -1))
        if (parts[-1] < 0).any():
            table.remarks.add("groups", "each row without a value is a group of its own.", name)
    groups = np.concatenate(parts)
    alone = groups < 0
    groups[alone] = len(known) + np.arange(alone.sum())
    return groups


def read_times(tables: Sequence[Table], time: str) -> Array:
    """A time for every input row: days for dates, numbers as they are, NaN where missing."""
    dated = is_dated(tables, time)
    return np.concatenate([times_in(t, t.require(time, "to order rows by"), dated) for t in tables])


def is_dated(tables: Sequence[Table], time: str) -> bool:
    """Also if all are like 20240201 or 202402, which as numbers would jump every month or year."""
    named = [(table, table.require(time, "to order rows by")) for table in tables]
    if (look := tables[0].look(named[0][1])) != "number" or time in tables[0].settings.numeric:
        return look == "date"
    values = pd.Series(np.concatenate([table.numbers(name)[0] for table, name in named])).dropna()
    return all(x > 1e5 and not np.isnan(numbered_day(f"{x:.15g}")) for x in values.unique())


def times_in(table: Table, name: str, dated: bool) -> Array:
    """One table's times, which are dates if the target's are."""
    values, strays = table.dates(name) if dated else table.numbers(name)
    if strays:
        rule = (
            "time= needs dates in every table or numbers in every table. Correct it, name it with "
            "missing=, or if all are numbers fit with the column in numeric="
        )
        raise table.refusal(name, np.flatnonzero(table.cells(name).holds(strays)), rule)
    return np.where(np.isfinite(values), values, np.nan)


def read_frequencies(tables: Sequence[Table], name: str) -> Array:
    """A whole number for every input row. Each row of a table without the column counts once."""
    if not any(table.find(name) for table in tables):
        tables[0].require(name, "to take the frequencies from")
    parts = []
    for table in tables:
        own = table.find(name)
        parts.append(read_amounts(table, own, "frequencies") if own else np.ones(len(table.frame)))
        if own and (wrong := np.flatnonzero(parts[-1] != np.round(parts[-1]))).size:
            rule = "a frequency is a whole number of rows. For other weights use row_weight="
            raise table.refusal(own, wrong, rule)
    return np.concatenate(parts)


def is_cross_table(task: Task) -> bool:
    """Whether its weights can only be counts: they are whole, and its rows are most of the
    combinations of a few values, each once. Single people would have repeated each other."""
    weights = None if task.features.empty else task.weights
    if weights is None or len(weights) < 8 or (weights % 1).any() or not np.ptp(weights):
        return False
    cells = pd.concat([task.features, pd.Series(task.labels, name=0)], axis=1)
    combinations = math.prod(cells.nunique(dropna=False).tolist())
    return combinations <= 2 * len(cells) and not cells.duplicated().any()


def repeated(task: Task, counts: Array) -> Task:
    """The rows that the task's rows stand for."""
    counts = counts * min(MOST_ROWS / max(counts.sum(), 1), 1)
    copies = np.ceil(counts).astype(int)
    if (copies != counts).any():
        weights = counts / np.maximum(copies, 1)
        task = replace(task, weights=weights if task.weights is None else weights * task.weights)
    return task.take(np.repeat(np.arange(len(copies)), copies))

"""The columns that say whose a row is and when it was taken."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.columns.table import Table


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
    dated = tables[0].look(tables[0].require(time, "to order rows by")) == "date"
    return np.concatenate([times_in(t, t.require(time, "to order rows by"), dated) for t in tables])


def times_in(table: Table, name: str, dated: bool) -> Array:
    """One table's times, which are dates if the target's are."""
    values, strays = table.dates(name) if dated else table.numbers(name)
    if strays:
        rule = (
            "time= needs dates in every table or numbers in every table. Correct it, or name it "
            "with missing="
        )
        raise table.refusal(name, np.flatnonzero(table.cells(name).holds(strays)), rule)
    return np.where(np.isfinite(values), values, np.nan)

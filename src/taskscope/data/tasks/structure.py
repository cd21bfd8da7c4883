"""The columns that say whose a row is and when it was taken."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.data.columns.table import Table
from taskscope.data.remarks import quoted
from taskscope.data.values.cells import value_key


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
        keys = [value_key(word, match_case=table.settings.match_case) for word in cells.words]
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
    parts = []
    for table in tables:
        name = table.require(time, "to order rows by")
        values, strays = table.dates(name) if dated else table.numbers(name)
        if strays:
            raise InputError(
                f"{table.origin}, column {name!r} has {quoted(strays)}, but time= needs dates in "
                "every table or numbers in every table. Correct them, or name them with missing=."
            )
        parts.append(np.where(np.isfinite(values), values, np.nan))
    return np.concatenate(parts)

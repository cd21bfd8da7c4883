"""Find the columns that arguments stand for, be they arrays or names in one table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import tensor_array
from taskscope.core.errors import InputError
from taskscope.data.columns.reading import only_table, open_tables, require_rows
from taskscope.data.columns.table import Table
from taskscope.data.columns.tidying import make_table
from taskscope.data.formats.frames import as_frame
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import distinct_names
from taskscope.data.options import Settings, as_names
from taskscope.data.remarks import Remarks

_PURPOSES = {
    "labels": "to use as the label",
    "scores": "to take the scores from",
    "by": "to split rows by",
    "group": "to group rows by",
    "row_weight": "to take the weights from",
}


@dataclass(frozen=True, eq=False)
class Columns:
    """What one argument gave: some columns of a table."""

    table: Table
    names: tuple[str, ...]


def locate(arguments: Mapping[str, Any], data: Any, settings: Settings) -> dict[str, Columns]:
    """The columns of each argument that is not None: named in `data`, or given as arrays."""
    given = {role: value for role, value in arguments.items() if value is not None}
    if data is None:
        found = {role: _in_memory(role, value, settings) for role, value in given.items()}
        lengths = {role: len(columns.table.frame) for role, columns in found.items()}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{role} {length:,}" for role, length in lengths.items())
            raise InputError(f"The rows differ in number: {counts}. Give one of each per row.")
    else:
        for role, value in given.items():
            if not isinstance(value, str | int | list | tuple):
                raise InputError(f"With data=, give {role} as names of its columns, not as values.")
        named = {role: as_names(value) for role, value in given.items()}
        expected = [name for names in named.values() for name in names]
        label = next(iter(named["labels"]), None)
        table = only_table(open_tables(data, settings, label=label, expected=expected), data)
        require_rows(table)
        found = {
            role: Columns(table, tuple(table.require(name, _PURPOSES[role]) for name in names))
            for role, names in named.items()
        }
    for role, columns in found.items():
        if not columns.names or (len(columns.names) > 1 and role not in ("scores", "by")):
            raise InputError(f"{role} has {len(columns.names)} columns. Give one.")
    return found


def _in_memory(role: str, value: Any, settings: Settings) -> Columns:
    """An array, tensor, list, mapping or frame as columns of a table, aligned by position."""
    origin = f"The argument {role!r}"
    if isinstance(value, str):
        raise InputError(f"{origin} is the name {value!r}. Give the table that has it as data=.")
    if hasattr(value, "detach"):
        value = tensor_array(value)
    default = "group" if role == "by" else role
    if isinstance(value, Mapping):  # by position, as all else is, and not by index
        value = {name: getattr(column, "array", column) for name, column in value.items()}
    elif isinstance(value, list | tuple) and not (value and np.ndim(value[0])):
        value = pd.Series(value, dtype=None if value else float)
    elif isinstance(value, list | tuple) and role == "by" and hasattr(value[0], "shape"):
        names = [str(getattr(one, "name", "") or f"x{place}") for place, one in enumerate(value)]
        columns = [getattr(one, "array", one) for one in value]
        value = dict(zip(distinct_names(names), columns, strict=True))
    if not hasattr(value, "columns") and len(getattr(value, "shape", ())) == 1:
        values = value if isinstance(value, pd.Series | pd.Categorical) else np.asarray(value)
        value = pd.DataFrame({getattr(value, "name", None) or default: values})
    table = make_table(RawTable(role, as_frame(value, origin), Remarks(origin)), settings)
    require_rows(table)
    return Columns(table, tuple(table.dtypes))

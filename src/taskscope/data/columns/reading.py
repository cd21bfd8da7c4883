"""Open any table, from a file or from memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, Notice, listing
from taskscope.data.columns.table import AmbiguousDatesError, Table, is_numeric
from taskscope.data.formats.files import read_path
from taskscope.data.formats.frames import as_frame, make_table
from taskscope.data.options import ReadOptions, Settings, settle
from taskscope.data.remarks import Remarks, quoted


class TypedTable(NamedTuple):
    """A frame of numbers, dates and str, and what was guessed or dropped to get it."""

    frame: pd.DataFrame
    notices: tuple[Notice, ...]


def read_table(data: Any, /, **options: Unpack[ReadOptions]) -> TypedTable:
    """Read a path or a frame, and give each column of text the type that its values have.

    Whole numbers become int64 (float64 if any is missing), other numbers float64 and dates
    datetime64. All else is str without padding, yes and no included.
    """
    table = open_table(data, settle(options, ReadOptions.__annotations__))
    frame = pd.DataFrame({name: _typed_column(table, name) for name in table.dtypes}, copy=False)
    return TypedTable(frame, tuple(table.remarks.notices()))


def is_path(data: Any) -> bool:
    """Whether `data` names a file or folder."""
    return isinstance(data, str | os.PathLike)


def as_path(data: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder. Path's own method raises for a user who does not exist."""
    return Path(os.path.expanduser(data))  # noqa: PTH111


def open_tables(
    data: Any,
    settings: Settings,
    *,
    name: str | None = None,
    label: str | None = None,
    expected: Sequence[str] = (),
) -> list[Table]:
    """The tables in `data`: one, or one for each sheet of a workbook."""
    if is_path(data):
        names = [*expected, label] if label else [*expected]
        names += settings.old_names(names)
        return read_path(as_path(data), settings, label, names)
    origin = "The table" if name is None else f"Table {name!r}"
    frame = as_frame(data, origin, label)
    return [make_table(name or "table", frame, Remarks(origin), settings)]


def open_table(data: Any, settings: Settings) -> Table:
    """The one table in `data`, which has rows."""
    table = only_table(open_tables(data, settings), data)
    require_rows(table)
    return table


def only_table(tables: list[Table], data: Any) -> Table:
    """Refuse to choose among several sheets."""
    if len(tables) > 1:
        sheets = listing(table.name for table in tables)
        raise InputError(f"{data} has several sheets: {sheets}. Choose one with sheet=.")
    return tables[0]


def require_rows(table: Table) -> None:
    """Refuse a table without rows."""
    if table.frame.empty:
        raise InputError(f"{table.origin} is empty: it has no rows. Give a table with data in it.")


def _typed_column(table: Table, name: str) -> Any:
    dtype = table.dtypes[name]
    as_stored = is_numeric(dtype) and table.separator is None and not table.settings.missing
    if as_stored or dtype.kind in "Mmb":
        return table.frame[name].array
    look = table.look(name)
    if look in ("flag", "words"):
        return table.cells(name).as_text()
    try:
        values, strays = table.dates(name) if look == "date" else table.numbers(name)
    except AmbiguousDatesError as error:
        text = str(error).removeprefix(f"{table.origin}, column {name!r}: ")
        table.remarks.add("dates", f"kept as text, since {text}", name)
        return table.cells(name).as_text()
    if strays:
        text = f"read {quoted(strays)} as missing, since the other values are {look}s."
        table.remarks.add("not_numbers", text, name)
    if look == "date":
        return pd.to_datetime(np.round(values * 86_400_000), unit="ms").array
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else values

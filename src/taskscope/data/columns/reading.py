"""Open any table, from a file or from memory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, Notice, listing
from taskscope.data.columns.conventions import AmbiguousDatesError
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.columns.tidying import make_table
from taskscope.data.formats.databases import is_in_database, read_database
from taskscope.data.formats.files import file_stem, read_path
from taskscope.data.formats.frames import as_frame
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import match_names
from taskscope.data.options import ReadOptions, Settings, as_names, settle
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


def is_folder(data: Any) -> bool:
    """Whether `data` names a folder. `Path.is_dir` raises on a name as long as a query."""
    return is_path(data) and os.path.isdir(as_path(data))  # noqa: PTH112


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
    """The tables in `data`: one, or one for each sheet of a workbook or table of a database."""
    (tables,) = _read(data, settings, [*expected, *as_names(label or None)], True, name, label)
    return tables


def open_batches(data: Any, settings: Settings, expected: Sequence[str]) -> Iterator[Table]:
    """The rows of one table, in order. Of Parquet and large text, only a batch is held."""
    rows = 0
    for tables in _read(data, settings, [*expected], whole=False):
        table = only_table(tables, data)
        table.places = np.arange(rows, rows := rows + len(table.frame))
        yield table


def _read(
    data: Any,
    settings: Settings,
    names: list[str],
    whole: bool,
    name: Any = None,
    label: Any = None,
) -> Iterator[list[Table]]:
    if is_in_database(data, settings):
        yield [make_table(read_database(os.fspath(data), name, settings), settings)]
    elif is_path(data):
        names += settings.old_names(names)
        for batch in read_path(as_path(data), settings, label, names, whole=whole):
            tables = [make_table(raw, settings) for raw in batch]
            yield _without_asides(tables, as_path(data), names)
    else:
        origin = "The table" if name is None else f"Table {name!r}"
        raw = RawTable(name or "table", as_frame(data, origin, label), Remarks(origin))
        yield [make_table(raw, settings)]


def _without_asides(tables: list[Table], path: Path, expected: Sequence[str]) -> list[Table]:
    """Leave out sheets such as notes, which have no expected column. One left is the file."""
    kept = [table for table in tables if match_names(list(expected), list(table.dtypes))]
    kept = kept or [table for table in tables if min(table.frame.shape) > 1] or tables
    if passed := [table.name for table in tables if table not in kept]:
        noun = part_noun(kept[0])
        kept[0].remarks.add("sheet", f"left out the other {noun}s {listing(passed)}; see {noun}=.")
    if len(kept) == 1:
        kept[0].name = file_stem(path)
    return kept


def part_noun(table: Table) -> str:
    """What its file calls one of several tables, which is also the option that chooses one."""
    return "table" if table.origin.endswith(f", table {table.name!r}") else "sheet"


def open_table(data: Any, settings: Settings) -> Table:
    """The one table in `data`, which has rows."""
    table = only_table(open_tables(data, settings), data)
    require_rows(table)
    return table


def only_table(tables: list[Table], data: Any) -> Table:
    """Refuse to choose among several sheets."""
    if len(tables) > 1:
        names, noun = listing(table.name for table in tables), part_noun(tables[0])
        raise InputError(f"{data} has several {noun}s: {names}. Choose one with {noun}=.")
    return tables[0]


def require_rows(table: Table) -> None:
    """Refuse a table without rows."""
    if table.frame.empty:
        raise InputError(f"{table.origin} is empty: it has no rows. Give a table with data in it.")


def _typed_column(table: Table, name: str) -> Any:
    """A column as numbers, dates or text, whichever it looks like. One that came typed is kept."""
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
        text = str(error).removeprefix(f"{table.where(name)}: ")
        table.remarks.add("dates", f"kept as text, since {text}", name)
        return table.cells(name).as_text()
    if strays:
        text = f"read {quoted(strays)} as missing, since the other values are {look}s."
        table.remarks.add("not_numbers", text, name)
    if look == "date":
        return pd.to_datetime(np.round(values * 86_400_000), unit="ms").array
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else values

"""Recognize a file by its content, whatever it is called, and read its tables."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from taskscope.core.errors import InputError, listing
from taskscope.data.columns.table import Table
from taskscope.data.formats import bulk, delimited, records
from taskscope.data.formats.frames import make_table
from taskscope.data.formats.images import list_images
from taskscope.data.formats.layout import to_frame
from taskscope.data.formats.parquet import find_dataset
from taskscope.data.formats.unpacking import (
    damage_explained,
    decode,
    is_workbook,
    read_bytes,
    zip_members,
)
from taskscope.data.formats.workbooks import read_sheets
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

_PACKED = re.compile(r"(\.tar)?\.(gz|bz2|xz|zst|zip|tgz)$", re.IGNORECASE)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)", re.IGNORECASE)
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read_path(
    path: Path, settings: Settings, label: str | None, expected: Collection[str]
) -> list[Table]:
    """The tables at `path`. `expected` column names help to find the header and the sheet."""
    origin, remarks = str(path), Remarks(str(path))
    if os.path.isdir(path):  # noqa: PTH112, as Path raises on overlong names
        dataset = find_dataset(path)
        frame = dataset.read() if dataset else list_images(path, label, remarks)
        return [make_table(path.resolve().name, frame, remarks, settings, folder=path.parent)]
    plain = Path(_PACKED.sub("", path.name) or path.name)
    content = read_bytes(path)
    zipped = content.startswith(b"PK\x03\x04")
    with damage_explained(origin, "archive"):
        workbook = zipped and is_workbook(zip_members(content, origin))
    if workbook or content.startswith(_OLD_EXCEL):
        return _read_workbook(content, path, plain.stem, settings, expected)
    if zipped or content.startswith(b"\x93NUMPY"):
        frame = records.read_arrays(content, origin)
    elif content.startswith((*records.PARQUET_STARTS, b"ARROW1\x00")):
        frame = records.read_arrow(content, origin)
    else:
        text = decode(content, settings.encoding, remarks)
        del content
        return [read_text(text, plain, remarks, settings, expected, folder=path.parent)]
    return [make_table(plain.stem, frame, remarks, settings, folder=path.parent)]


def read_text(
    text: str,
    name: Path,
    remarks: Remarks,
    settings: Settings,
    expected: Collection[str],
    *,
    folder: Path,
) -> Table:
    """The table in a text file's content."""
    origin, separator = remarks.origin, None
    if _MARKUP.match(text):
        raise InputError(f"{origin} is a web page or XML. Save its table as CSV or Excel.")
    if _JSON.match(text) or name.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        frame = records.read_json(text, origin)
    else:
        frame, separator = _read_delimited(text, settings, remarks, expected)
    return make_table(name.stem, frame, remarks, settings, folder=folder, separator=separator)


def _read_delimited(
    text: str, settings: Settings, remarks: Remarks, expected: Collection[str]
) -> tuple[pd.DataFrame, str]:
    text, dialect = delimited.sniff(text, settings.separator, remarks, expected)
    frame = None
    if len(text) >= bulk.MIN_CHARACTERS:
        frame = bulk.read_regular(text, dialect, settings, remarks, expected)
    if frame is None:
        frame = to_frame(delimited.split(text, dialect, remarks), settings, remarks, expected)
    return frame, dialect.separator


def _read_workbook(
    content: bytes, path: Path, stem: str, settings: Settings, expected: Collection[str]
) -> list[Table]:
    """A table for each sheet, less those such as notes that have no expected column."""
    tables = [
        make_table(
            name, to_frame(grid, settings, remarks, expected), remarks, settings, folder=path.parent
        )
        for name, (grid, remarks) in read_sheets(content, settings.sheet, str(path)).items()
    ]
    kept = [table for table in tables if match_names(list(expected), list(table.dtypes))]
    kept = kept or [table for table in tables if min(table.frame.shape) > 1] or tables
    if passed := [table.name for table in tables if table not in kept]:
        kept[0].remarks.add("sheet", f"left out the other sheets {listing(passed)}; see sheet=.")
    if len(tables) == 1 or (len(kept) == 1 and settings.sheet is None):
        kept[0].name = stem
    return kept

"""Files whose values come typed: JSON Lines and NumPy arrays."""

import io
import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, explained
from taskscope.data import limits
from taskscope.data.formats.frames import as_frame, from_objects
from taskscope.data.formats.unpacking import damage_explained

_NEXT_VALUE = re.compile(r"[^ \t\r\n,\x1e]")


def read_json(text: str, origin: str, expected: Collection[str]) -> pd.DataFrame:
    """An object a row, on its own line or in an array. Nested objects become `outer.inner`."""
    limits.enforce("rows", text.count("{") if len(text) > limits.limit("rows") else 0, origin)
    decoder, records, place = json.JSONDecoder(strict=False), [], 0
    what, remedy = f"{origin} is not valid JSON Lines", "Write one whole JSON object on each line."
    with explained(what, remedy, ValueError, RecursionError):
        while start := _NEXT_VALUE.search(text, place):
            value, place = decoder.raw_decode(text, start.start())
            records += value if isinstance(value, list) else [value]
        if len(records) == 1 and isinstance(records[0], dict):
            records = _rows_within(records[0], expected)
        if not records or not all(isinstance(record, dict) for record in records):
            raise InputError(f"{origin} holds no rows. Write one JSON object for each row.")
        records = [flat_record(row) if dict in map(type, row.values()) else row for row in records]
    limits.enforce_shape(len(records), len(set().union(*records)), origin)
    with damage_explained(origin, "JSON Lines file"):
        return from_objects(pd.DataFrame(records, dtype=object))


def _rows_within(whole: dict[str, Any], expected: Collection[str]) -> list[Any]:
    """The rows of a table that is one object, as pandas writes it. Else that object is the row."""
    columns = list(whole.values())
    if isinstance(rows := whole.get("data"), list) and rows:
        if isinstance(rows[0], dict):
            return rows
        if isinstance(whole.get("columns"), list) and all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, whole["columns"]), row, strict=True)) for row in rows]
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        index = list(columns[0]) if columns else []
        if index and all(key.isdecimal() for key in index):
            return [{name: column[key] for name, column in whole.items()} for key in index]
    # A row of vectors is expected under names such as emb[0].
    if all(isinstance(column, list) for column in columns) and whole.keys() & set(expected):
        return [dict(zip(whole, row, strict=True)) for row in zip(*columns, strict=True)]
    return [whole]


def read_arrays(content: bytes, origin: str) -> pd.DataFrame:
    """An .npy matrix, or an .npz file whose arrays are columns; a matrix is a column of vectors."""
    with damage_explained(origin, "NumPy file"):
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return as_frame(loaded if isinstance(loaded, np.ndarray) else dict(loaded), origin)


def flat_record(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested dicts, under names such as `outer.inner`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flat_record(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat

"""Files whose values come typed: JSON Lines, ARFF and NumPy arrays."""

from __future__ import annotations

import io
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.frames import as_frame, from_objects
from taskscope.data.formats.unpacking import damage_explained

# liac-arff knows no dates, so they are read as text, like a CSV file's.
_DATE_ATTRIBUTE = re.compile(r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*$""")


def read_json(text: str, origin: str) -> pd.DataFrame:
    """One object on each line, or one array of objects. Nested objects become `outer.inner`."""
    limits.enforce("rows", text.count("{") if len(text) > limits.limit("rows") else 0, origin)
    decoder, records, place = json.JSONDecoder(strict=False), [], 0
    try:
        while True:
            while place < len(text) and text[place] in " \t\r\n,\x1e":
                place += 1
            if place == len(text):
                break
            value, place = decoder.raw_decode(text, place)
            records += value if isinstance(value, list) else [value]
        if not records or not all(isinstance(record, dict) for record in records):
            raise InputError(f"{origin} holds no rows. Write one JSON object for each row.")
        records = [flat_record(record) for record in records]
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} is not valid JSON Lines: {error}. Write one whole JSON object on each line."
        ) from error
    limits.enforce_shape(len(records), len({key for row in records for key in row}), origin)
    with damage_explained(origin, "JSON Lines file"):
        return from_objects(pd.DataFrame(records, dtype=object))


def read_arff(text: str, origin: str) -> pd.DataFrame:
    """Weka's and OpenML's format, dense or sparse. Nominal attributes are categories."""
    arff = require("arff", extra="formats")
    text = _DATE_ATTRIBUTE.sub(r"\1string", text)
    # The specification allows tabs, of which the library takes only some.
    text = re.sub(r"(?im)^(@relation|@attribute)\t", r"\1 ", text)
    with damage_explained(origin, "ARFF file"):
        loaded, rows = arff.loads(text, return_type=arff.DENSE_GEN), []
        attributes = loaded["attributes"]
        for row in loaded["data"]:
            rows.append(row)
            if len(rows) % 100 == 1:  # sparse rows are far smaller in the file
                limits.enforce_shape(len(rows), len(attributes), origin)
        names = [name for name, _ in attributes]
        frame = from_objects(pd.DataFrame(rows, columns=names, dtype=object))
    nominal = {name: kind for name, kind in attributes if isinstance(kind, list)}
    return frame.astype(dict.fromkeys(nominal, "category"))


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

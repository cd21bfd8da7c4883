"""Files whose values come typed: JSON Lines, Parquet, Arrow and NumPy arrays."""

from __future__ import annotations

import io
import json
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.frames import as_frame
from taskscope.data.formats.unpacking import damage_explained

PARQUET_STARTS = (b"PAR1\x15", b"PAR1\x19", b"PAR1\x26")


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
        records = [_flat(record) for record in records]
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} is not valid JSON Lines: {error}. Write one whole JSON object on each line."
        ) from error
    limits.enforce_shape(len(records), len({key for row in records for key in row}), origin)
    with damage_explained(origin, "JSON Lines file"):
        return pd.DataFrame(records)


def read_arrow(content: bytes, origin: str) -> pd.DataFrame:
    """A Parquet or Arrow file."""
    arrow = require("pyarrow", extra="parquet")
    parquet = content.startswith(b"PAR1")
    with damage_explained(origin, "Parquet file" if parquet else "Arrow file"):
        if parquet:
            file = require("pyarrow.parquet", extra="parquet").ParquetFile(
                arrow.BufferReader(content)
            )
            about = file.metadata
            limits.enforce_shape(about.num_rows, about.num_columns, origin)
            batches, schema = file.iter_batches(batch_size=8192), file.schema_arrow
        else:
            file = arrow.ipc.open_file(arrow.BufferReader(content))
            batches, schema = map(file.get_batch, range(file.num_record_batches)), file.schema
        kept, size = [], 0
        for batch in batches:  # the size on disk says little about the size in memory
            size += batch.nbytes
            limits.enforce("bytes", size, origin)
            kept.append(batch)
        return arrow_frame(arrow.Table.from_batches(kept, schema))


def arrow_frame(table: Any) -> pd.DataFrame:
    """An index that pandas saved under a name becomes a column."""
    table.validate(full=True)
    frame = table.to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def read_arrays(content: bytes, origin: str) -> pd.DataFrame:
    """An .npy matrix, or an .npz file whose arrays are columns; a matrix is a column of vectors."""
    with damage_explained(origin, "NumPy file"):
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return as_frame(loaded if isinstance(loaded, np.ndarray) else dict(loaded), origin)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat

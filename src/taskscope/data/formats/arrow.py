"""Arrow's tables, files and streams as frames, without a change to any value."""

from collections.abc import Generator, Iterable
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.unpacking import damage_explained

PARQUET_STARTS = (b"PAR1\x15", b"PAR1\x19", b"PAR1\x26")
# Spark's timestamps reach the year 9999, and in nanoseconds they would wrap around after 2262.
INT96 = {"coerce_int96_timestamp_unit": "us"}
_FILE_START, _STREAM_START = b"ARROW1\x00", b"\xff\xff\xff\xff"
STARTS = (*PARQUET_STARTS, _FILE_START, _STREAM_START)
# A reader or generator gives its batches once, and some callers open a table several times.
_READ: WeakKeyDictionary[Any, pd.DataFrame] = WeakKeyDictionary()


def read_arrow(content: bytes, origin: str) -> pd.DataFrame:
    """An Arrow file or stream, or a Parquet file that was packed or piped."""
    arrow = require("pyarrow", extra="parquet")
    parquet, source = content.startswith(PARQUET_STARTS), arrow.BufferReader(content)
    with damage_explained(origin, "Parquet file" if parquet else "Arrow file"):
        if parquet:
            file = require("pyarrow.parquet", extra="parquet").ParquetFile(source, **INT96)
            return _collected(file.iter_batches(8192), file.schema_arrow, origin)
        if content.startswith(_STREAM_START):
            stream = arrow.ipc.open_stream(source)
            return _collected(stream, stream.schema, origin)
        file = arrow.ipc.open_file(source)
        return _collected(map(file.get_batch, range(file.num_record_batches)), file.schema, origin)


def is_arrow(data: Any) -> bool:
    """Whether this is a table, batch, stream or data set of Arrow's, or a list of batches.

    A generator, as from `ParquetFile.iter_batches`, cannot be looked into without using it up.
    """
    if isinstance(data, list):
        return bool(data) and all(type(one).__name__ == "RecordBatch" for one in data)
    if isinstance(data, Generator):
        return True
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "to_batches")


def from_arrow(data: Any, origin: str) -> pd.DataFrame:
    """Whatever `is_arrow` accepts."""
    if isinstance(data, Generator):
        if data not in _READ:
            first: Any = next(data, None)
            if not is_arrow([first]):
                raise InputError(
                    f"{origin} is a generator that yields no Arrow record batches, or was used "
                    "up. Give a new one, or join its parts into one frame."
                )
            _READ[data] = _collected(chain([first], data), first.schema, origin)
        return _READ[data]
    arrow = require("pyarrow", extra="parquet")
    if isinstance(data, list) or not hasattr(data, "__arrow_c_stream__"):
        batches = data if isinstance(data, list) else data.to_batches()
        return _collected(batches, (data[0] if isinstance(data, list) else data).schema, origin)
    if isinstance(data, arrow.RecordBatchReader):
        if data not in _READ:
            _READ[data] = _collected(data, data.schema, origin)
        return _READ[data]
    return arrow_frame(data if isinstance(data, arrow.Table) else arrow.table(data))


def arrow_frame(table: Any) -> pd.DataFrame:
    """A struct's fields become columns, as does an index that pandas saved under a name."""
    arrow, compute = (require(name, extra="parquet") for name in ("pyarrow", "pyarrow.compute"))
    table.validate(full=True)
    while any(arrow.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    frame = table.to_pandas(maps_as_pydicts="lossy")
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    exact = {arrow.int64(): pd.Int64Dtype(), arrow.uint64(): pd.UInt64Dtype()}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type in exact and table.column_names.count(name) == 1 and name in frame:
            ends = compute.min_max(column).as_py().values()
            if any(abs(end or 0) > 2**53 for end in ends):  # a null would make floats of them
                frame[name] = column.to_pandas(types_mapper=exact.get).array
    return frame


def _collected(batches: Iterable[Any], schema: Any, origin: str) -> pd.DataFrame:
    kept, size, rows = [], 0, 0
    for batch in batches:  # the size on disk says little about the size in memory
        size, rows = size + batch.nbytes, rows + len(batch)
        limits.enforce("bytes", size, origin)
        limits.enforce_shape(rows, len(schema), origin)
        kept.append(batch)
    return arrow_frame(require("pyarrow", extra="parquet").Table.from_batches(kept, schema))

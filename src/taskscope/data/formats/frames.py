"""Frames, arrays, records and dicts of columns as pandas frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, explained
from taskscope.data.formats.arrow import from_arrow, is_arrow


def as_frame(data: Any, origin: str, label: str | None = None) -> pd.DataFrame:
    """Any table in memory. In a pair (X, y), y becomes the column `label`."""
    if isinstance(data, pd.DataFrame):
        return data
    with explained(f"{origin} cannot be made a table", "Check its shape.", TypeError, ValueError):
        if isinstance(data, tuple) and len(data) == 2 and label and np.ndim(data[1]) == 1:
            return with_columns(as_frame(data[0], origin), {label: np.asarray(data[1])})
        data = data.toarray() if hasattr(data, "toarray") else data  # sparse, and perhaps a dict
        if isinstance(data, Mapping):
            return pd.DataFrame({name: _column(values) for name, values in data.items()})
        if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            return from_objects(pd.DataFrame(data, dtype=object))
        if isinstance(data, pd.Series):
            return data.to_frame()
        if (frame := _from_other_library(data, origin)) is not None:
            return frame
        array = np.asarray(data)
        if array.dtype.names:
            return pd.DataFrame(array)
        if array.ndim == 2:
            names = [f"x{place}" for place in range(array.shape[1])]
            return pd.DataFrame(array, columns=names, copy=False)
    raise InputError(
        f"{origin} is a {type(data).__name__}, not a table. Give a path, a pandas, polars or "
        "Arrow frame, or a pair (X, y) of a two-dimensional array and its labels. A database "
        "goes in database=."
    )


def with_columns(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Like `DataFrame.assign`, which fails for a column named "self"."""
    frame = frame.copy(deep=False)
    for name, values in columns.items():
        frame[name] = values
    return frame


def from_objects(frame: pd.DataFrame) -> pd.DataFrame:
    """Give columns of Python values the dtypes that hold them exactly."""
    columns = {place: inferred(frame.iloc[:, place]) for place in range(frame.shape[1])}
    return pd.DataFrame(columns, index=frame.index).set_axis(frame.columns, axis=1)


def inferred(values: pd.Series) -> pd.Series:
    """As pandas infers it, except that a gap does not turn long whole numbers into floats."""
    kind = pd.api.types.infer_dtype(values)
    if kind == "integer" and max(values.dropna().map(abs)) > 2**53:
        return values
    if kind in ("floating", "mixed-integer-float") or (kind == "integer" and values.hasnans):
        return pd.Series(values.to_numpy(float, na_value=np.nan), values.index, name=values.name)
    return values.infer_objects()


def _column(values: Any) -> Any:
    if isinstance(values, list | tuple) and any(value is None for value in values):
        return inferred(pd.Series(values, dtype=object)).array
    return list(values) if getattr(values, "ndim", 1) == 2 else values


def _from_other_library(data: Any, origin: str) -> pd.DataFrame | None:
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return from_arrow(data, origin) if is_arrow(data) else None
    if frame.implementation.is_pyarrow():
        return from_arrow(frame.to_native(), origin)
    if not frame.implementation.is_polars():
        return frame.to_pandas()
    # Column by column, since polars' own conversion needs pyarrow, which is an extra.
    columns = {}
    for series in frame.iter_columns():
        dtype = series.dtype
        whole = dtype.is_integer() or dtype == narwhals.Boolean
        if dtype.is_float() or (whole and not series.null_count()):
            columns[series.name] = series.to_numpy()
        elif isinstance(dtype, narwhals.Enum):
            columns[series.name] = pd.Categorical(series.to_list(), dtype.categories, ordered=True)
        elif dtype == narwhals.Categorical:
            columns[series.name] = pd.Categorical(series.to_list())
        else:
            columns[series.name] = inferred(pd.Series(series.to_list(), dtype=object))
    return pd.DataFrame(columns)

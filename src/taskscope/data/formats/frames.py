"""Frames, arrays and dicts of columns as pandas frames with distinct, textual column names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError
from taskscope.data import limits
from taskscope.data.columns.table import Table
from taskscope.data.names import distinct_names, match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted

_LEFT_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|")


def as_frame(data: Any, origin: str, label: str | None = None) -> pd.DataFrame:
    """Any table in memory. In a pair (X, y), y becomes the column `label`."""
    if isinstance(data, pd.DataFrame):
        return data
    try:
        if isinstance(data, tuple) and len(data) == 2 and label and np.ndim(data[1]) == 1:
            return as_frame(data[0], origin).assign(**{label: np.asarray(data[1])})
        if isinstance(data, Mapping):
            return _from_columns(data)
        if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            return pd.DataFrame(data)
        if (frame := _from_other_library(data)) is not None:
            return frame
        if isinstance(data, pd.Series):
            return data.to_frame()
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
        if array.dtype.names:
            return pd.DataFrame(array)
        if array.ndim == 2:
            names = [f"x{place}" for place in range(array.shape[1])]
            return pd.DataFrame(array, columns=names, copy=False)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin} cannot be made a table: {error}. Check its shape.") from error
    raise InputError(
        f"{origin} is a {type(data).__name__}, not a table. Give a path, a pandas, polars or "
        "Arrow frame, or a pair (X, y) of a two-dimensional array and its labels."
    )


def make_table(
    name: str,
    frame: pd.DataFrame,
    remarks: Remarks,
    settings: Settings,
    *,
    folder: Path | None = None,
    separator: str | None = None,
) -> Table:
    """Give every column a name of its own, drop a saved index, and spread vectors out."""
    limits.enforce_shape(len(frame), frame.shape[1], remarks.origin)
    given = frame.columns.tolist()
    names = [" ".join(map(str, old)) if isinstance(old, tuple) else str(old) for old in given]
    for old, found in match_names(list(settings.rename), names).items():
        names[names.index(found)] = settings.rename[old]
    unwanted = _saved_indexes(frame, names, remarks)
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    repeated: set[str] = set()
    if len(set(names)) < len(names):
        copies, repeated = _repeats(frame, names, remarks)
        unwanted |= copies
        names = distinct_names(names)
    if names != given:
        frame = frame.set_axis(names, axis=1)
    if unwanted:
        frame = frame.drop(columns=[names[place] for place in unwanted])
    frame, vectors = _spread_vectors(frame, remarks.origin)
    return Table(name, frame, remarks, settings, folder, separator, vectors, frozenset(repeated))


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: list(values) if getattr(values, "ndim", 1) == 2 else values
            for name, values in columns.items()
        }
    )


def _from_other_library(data: Any) -> pd.DataFrame | None:
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return None
    try:
        return frame.to_pandas()
    except ImportError:  # polars converts through pyarrow, which is an extra
        return pd.DataFrame(frame.to_dict(as_series=False))


def _saved_indexes(frame: pd.DataFrame, names: list[str], remarks: Remarks) -> set[int]:
    """The leading columns that pandas or R wrote for their row names."""
    found = set()
    for place, name in enumerate(names[:-1]):
        if not _LEFT_INDEX.fullmatch(name) or (name == "" and not frame.iloc[:, place].is_unique):
            break
        found.add(place)
        remarks.add("index", f"left out column {place + 1}, a saved index; name it to keep it.")
    return found


def _repeats(frame: pd.DataFrame, names: list[str], remarks: Remarks) -> tuple[set[int], set[str]]:
    """The places of exact copies, and the names that differing columns share."""
    first: dict[str, int] = {}
    copies, differing = set(), set()
    for place, name in enumerate(names):
        if first.setdefault(name, place) == place:
            continue
        if frame.iloc[:, place].equals(frame.iloc[:, first[name]]):
            copies.add(place)
            remarks.add("repeated_column", "left out an exact copy with the same name.", name)
        else:
            differing.add(name)
            remarks.add("repeated_column", "numbered the repeated name, as in a, a_2.", name)
    return copies, differing


def _spread_vectors(frame: pd.DataFrame, origin: str) -> tuple[pd.DataFrame, frozenset[str]]:
    """Replace each column whose cells are lists of numbers by one column per element."""
    elements: list[str] = []
    for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True):
        if dtype.kind != "O" or isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
            continue
        present = frame[name].notna().to_numpy()
        if not present.any() or not _is_vector(frame[name].iloc[present.argmax()]):
            continue
        try:
            stacked = np.array(frame[name][present].tolist(), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{origin}, column {name!r} holds lists that are not all numbers of one length. "
                "Give every row a vector of the same length, or remove the column."
            ) from error
        limits.enforce_shape(len(frame), frame.shape[1] + stacked.shape[1], origin)
        values = np.full((len(frame), stacked.shape[1]), np.nan)
        values[present] = stacked
        names = [f"{name}[{place}]" for place in range(values.shape[1])]
        if clashes := [element for element in names if element in frame.columns]:
            raise InputError(f"{origin} has both {name!r} and {quoted(clashes)}. Rename one.")
        spread = pd.DataFrame(values, columns=names, index=frame.index, copy=False)
        frame = pd.concat([frame.drop(columns=name), spread], axis=1)
        elements += names
    return frame, frozenset(elements)


def _is_vector(cell: Any) -> bool:
    if not isinstance(cell, list | tuple | np.ndarray) or len(cell) < 2:
        return False
    return all(isinstance(item, int | float | np.number) for item in cell)

"""From a reader's frame to a table: distinct names, one value a cell, and the usual dtypes."""

import datetime as dt
import numbers
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, explained
from taskscope.data import limits
from taskscope.data.columns.table import Table
from taskscope.data.formats.frames import from_objects, inferred, with_columns
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.records import flat_record
from taskscope.data.names import distinct_names, match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import unprotected

_LEFT_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def make_table(raw: RawTable, settings: Settings) -> Table:
    """Give every column a name of its own, drop a saved index, and spread vectors and records."""
    frame, remarks = raw.frame, raw.remarks
    limits.enforce_shape(len(frame), frame.shape[1], remarks.origin)
    given = frame.columns.tolist()
    names = [" ".join(map(str, old)) if isinstance(old, tuple) else str(old) for old in given]
    names = list(map(unprotected, names))
    matches = match_names(list(settings.rename), names).items()
    chosen = {names.index(found): settings.rename[old] for old, found in matches}
    names = [chosen.get(place, name) for place, name in enumerate(names)]
    unwanted = _saved_indexes(frame, names, remarks)
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    repeated = frozenset[str]()
    if len(set(names)) < len(names):
        copies, repeated = _repeats(frame, names, remarks)
        unwanted |= copies
        names = distinct_names(names)
    if names != given:
        frame = frame.set_axis(names, axis=1)
    if unwanted:
        frame = frame.drop(columns=[names[place] for place in unwanted])
    renamed = dict(zip(given, names, strict=True))
    vectors, originals = frozenset[str](), {}
    if raw.separator is None:
        frame, vectors = _spread_vectors(_spread_records(frame, remarks.origin), remarks.origin)
        typed = {name: retyped(frame[name]) for name in _of_objects(frame)}
        originals = {name: frame[name].array for name, own in typed.items() if own is not None}
        frame = with_columns(frame, {name: typed[name] for name in originals})
    labels = {renamed[old]: labels for old, labels in raw.value_labels.items()}
    codes = {renamed[old]: codes for old, codes in raw.codes.items()}
    tidied = vars(replace(raw, frame=frame, value_labels=labels, codes=codes))
    return Table(
        **tidied, settings=settings, vectors=vectors, repeated=repeated, originals=originals
    )


def _of_objects(frame: pd.DataFrame) -> list[str]:
    dtypes = zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
    return [name for name, dtype in dtypes if needs_retyping(dtype)]


def _first_value(values: pd.Series) -> Any:
    present = values.notna().to_numpy()
    return values.iloc[present.argmax()] if present.any() else None


def _spread_records(frame: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Replace each column whose cells are dicts by a column `outer.inner` for each key."""
    for name in _of_objects(frame):
        if isinstance(_first_value(frame[name]), dict):
            cells = [cell if isinstance(cell, dict) else {} for cell in frame[name].tolist()]
            records = [flat_record(cell, f"{name}.") for cell in cells]
            limits.enforce_shape(len(frame), len({key for one in records for key in one}), origin)
            fields = from_objects(pd.DataFrame(records, dtype=object)).set_axis(frame.index)
            frame = _replaced(frame, name, fields, origin)
    return frame


def _replaced(frame: pd.DataFrame, name: str, parts: pd.DataFrame, origin: str) -> pd.DataFrame:
    if clashes := [part for part in parts.columns if part in frame.columns]:
        raise InputError(f"{origin} has both {name!r} and {quoted(clashes)}. Rename one.")
    return pd.concat([frame.drop(columns=name), parts], axis=1)


def _saved_indexes(frame: pd.DataFrame, names: list[str], remarks: Remarks) -> set[int]:
    """The leading columns that pandas or R wrote for their row names."""
    found = set()
    for place, name in enumerate(names[:-1]):
        if not _LEFT_INDEX.fullmatch(name) or (name == "" and not frame.iloc[:, place].is_unique):
            break
        found.add(place)
        remarks.add("index", f"left out column {place + 1}, a saved index; name it to keep it.")
    return found


def _repeats(
    frame: pd.DataFrame, names: list[str], remarks: Remarks
) -> tuple[set[int], frozenset[str]]:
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
    return copies, frozenset(differing)


def _spread_vectors(frame: pd.DataFrame, origin: str) -> tuple[pd.DataFrame, frozenset[str]]:
    """Replace each column whose cells are lists of numbers by one column per element."""
    elements: list[str] = []
    for name in _of_objects(frame):
        if not _is_vector(_first_value(frame[name])):
            continue
        present = frame[name].notna().to_numpy()
        ragged = f"{origin}, column {name!r} holds lists that are not all numbers of one length"
        with explained(ragged, "Give every row a vector of the same length, or remove the column."):
            stacked = np.array(frame[name][present].tolist(), dtype=float)
        limits.enforce_shape(len(frame), frame.shape[1] + stacked.shape[1], origin)
        values = np.full((len(frame), stacked.shape[1]), np.nan)
        values[present] = stacked
        names = [f"{name}[{place}]" for place in range(values.shape[1])]
        spread = pd.DataFrame(values, columns=names, index=frame.index, copy=False)
        frame = _replaced(frame, name, spread, origin)
        elements += names
    return frame, frozenset(elements)


def _is_vector(cell: Any) -> bool:
    if not isinstance(cell, list | tuple | np.ndarray) or len(cell) < 2:
        return False
    return all(isinstance(item, numbers.Number) for item in cell)


def needs_retyping(dtype: Any) -> bool:
    """Whether a column of this dtype may hold decimals, dates, periods, durations or records."""
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.kind in "OMm"
    return isinstance(dtype, pd.PeriodDtype) or (isinstance(dtype, np.dtype) and dtype.kind == "O")


def retyped(values: pd.Series) -> pd.Series | None:
    """The column as numbers, booleans, timestamps or durations. None for text or a mixture."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if isinstance(values.dtype, pd.ArrowDtype):
        if "dictionary" in str(values.dtype):
            return values.astype(object).astype("category")
        values = pd.Series(values.to_numpy(object, na_value=None), values.index, object)
    kind = pd.api.types.infer_dtype(values)
    try:
        if kind in _NUMBERS:
            return _numbers(values, kind)
        if kind == "boolean":
            return values.astype("boolean" if values.hasnans else bool)
        if kind in ("date", "datetime", "datetime64"):
            # Microseconds reach the year 9999, which databases use for "never".
            days = [None if pd.isna(v) else _naive(v) for v in values.tolist()]
            return pd.Series(np.array(days, dtype="datetime64[us]"), values.index)
        if kind in ("timedelta", "timedelta64", "time") or _are_durations(values, kind):
            return pd.to_timedelta(values.map(_since_midnight, na_action="ignore"))
        if kind == "period":
            return pd.to_datetime(values.map(lambda one: one.start_time, na_action="ignore"))
    except (OverflowError, ValueError):  # beyond what the dtype holds
        pass
    return None


def _numbers(values: pd.Series, kind: str) -> pd.Series | None:
    """Number objects in a numeric dtype. Whole numbers that a float would round become Int64, and
    the result is None if they exceed that too."""
    if kind != "decimal" and (exact := inferred(values)).dtype != object:
        return exact
    numbers = values.where(values.notna(), np.nan).astype(float)
    if kind == "integer" or ((numbers.abs() > 2**53).any() and not (numbers % 1).any()):
        # Identifiers, whose last digits a float would lose.
        whole = [None if pd.isna(value) else int(value) for value in values.tolist()]
        fits = numbers.abs().max() < 2**63
        return pd.Series(pd.array(whole, "Int64"), values.index) if fits else None
    return numbers


def _naive(value: Any) -> Any:
    zoned = getattr(value, "tzinfo", None) is not None
    return value.astimezone(dt.UTC).replace(tzinfo=None) if zoned else value


def _are_durations(values: pd.Series, kind: str) -> bool:
    """A spreadsheet gives those under a day as times."""
    return kind == "mixed" and all(isinstance(v, dt.time | dt.timedelta) for v in values.dropna())


def _since_midnight(value: Any) -> Any:
    if not isinstance(value, dt.time):
        return value
    return dt.datetime.combine(dt.date.min, value.replace(tzinfo=None)) - dt.datetime.min

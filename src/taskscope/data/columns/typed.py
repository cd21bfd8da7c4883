"""Bring values that arrive typed to the few dtypes that later steps know, never through text."""

from __future__ import annotations

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd

from taskscope.data.formats.frames import inferred

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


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

"""Read rows to predict, a chunk at a time, in the forms that their columns had when fitting."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, counted, listing
from taskscope.data.columns.reading import is_path
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.encoding.encoder import Encoder
from taskscope.data.encoding.levels import Levels
from taskscope.data.encoding.ranges import beyond
from taskscope.data.formats.frames import from_objects, with_columns
from taskscope.data.names import match_names
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.tasks import NUMERIC_FORMS, Column
from taskscope.data.tasks.features import Part, read_features
from taskscope.data.tasks.inputs import task_key
from taskscope.data.tasks.outcomes import read_amounts
from taskscope.data.tasks.structure import times_in
from taskscope.data.values.cells import value_key
from taskscope.data.values.codes import is_code, read_as_missing
from taskscope.data.values.numbers import parse_numbers

_ROWS_LEFT_OUT = ("title", "footer", "empty_rows")
Ranges = Mapping[str, tuple[float, ...]]  # as an `Encoder` has them
_UNBOUNDED = (-np.inf, np.inf)


class NewRowNotices:
    """Gathers over chunks what reading guessed, and the values that are new to a model."""

    def __init__(self, encoder: Encoder, data: Any, nested: Sequence[Encoder] = ()) -> None:
        """A level that one of the `nested` encoders knows is not new."""
        self._read = Remarks(str(data) if is_path(data) else "The table")
        self._levels, self._ranges = dict(encoder.known), encoder.ranges
        for other in nested:
            for name in self._levels.keys() & other.known.keys():
                self._levels[name] = Levels([*self._levels[name].known, *other.known[name].known])
        self._unseen = {name: Counter[str]() for name in self._levels}
        self._far, self._first_far, self._rows = Counter[str](), dict[str, int](), 0

    def after(self, table: Table, features: pd.DataFrame) -> tuple[Notice, ...]:
        """The notices about all rows up to these `features`, which are some of `table`'s."""
        self._read.extend(table.remarks)
        unseen = Remarks(self._read.origin)
        for name, counts in self._unseen.items():
            counts.update(self._levels[name].unseen(features[name]))
            if counts:
                text = (
                    f"the model has not seen {quoted(list(counts))} "
                    f"({counted(counts.total(), 'row')}), and took that for none of its categories."
                )
                unseen.add("unseen_category", text, name)
        for name, far in _outside(features, self._ranges).items():
            self._far[name] += int(far.sum())
            self._first_far.setdefault(name, self._rows + int(far.argmax()) + 1)
        self._rows += len(features)
        for name, count in self._far.items():
            text = (
                f"has values far outside those that the model was fitted on "
                f"({counted(count, 'row')}, first in row {self._first_far[name]:,}). Check the "
                "unit. Such values are extrapolated, or if they are outliers, read as missing."
            )
            unseen.add("out_of_range", text, name)
        for name in self._read.columns("percent"):
            if sum(self._ranges.get(name, ())[:2]) / 2 > 2:
                text = "the model was fitted on numbers like 45, not 0.45. Give percent='number'."
                unseen.add("out_of_range", text, name)
        # A row that is left out shifts every later prediction, so that is a warning here.
        read = self._read.notices()
        read = [replace(n, code="rows_dropped") if n.code in _ROWS_LEFT_OUT else n for n in read]
        return (*read, *unseen.notices())


def _outside(features: pd.DataFrame, ranges: Ranges) -> dict[str, Array]:
    """The columns that have values outside their range, and in which rows."""
    # Selecting columns copies them, so a frame of numbers alone is taken whole.
    whole = all(dtype.kind == "f" for dtype in features.dtypes.tolist())
    numbers = features if whole else features[list(ranges)]
    values, names = numbers.to_numpy(float), numbers.columns.tolist()
    low, high = np.reshape([ranges.get(name, _UNBOUNDED)[:2] for name in names], (-1, 2)).T
    far = (values < low) | (values > high)
    return {names[k]: far[:, k] for k in (np.flatnonzero(far.any(axis=0)) if far.any() else ())}


def without_new_codes(table: Table, features: pd.DataFrame, ranges: Ranges) -> pd.DataFrame:
    """A code such as -999 is missing also if fitting never saw it, where it is far out of range."""
    for name, far in _outside(features, ranges).items():
        values, kept = features[name], parse_numbers(table.settings.not_missing).values
        if codes := [v for v in np.setdiff1d(values[far], kept) if abs(v) >= 99 and is_code(v)]:
            features = with_columns(features, {name: values.mask(values.isin(codes))})
            table.remarks.add("missing_code", read_as_missing(codes), name)
    return features


def without_outliers(features: pd.DataFrame, ranges: Ranges) -> pd.DataFrame:
    """Numbers beyond their column's fence are missing."""
    for name in _outside(features, ranges):
        far = beyond(features[name].to_numpy(), *ranges[name])
        features = with_columns(features, {name: features[name].mask(far)})
    return features


def as_record(
    data: Mapping[Any, Any] | pd.Series, wanted: Sequence[str], vectors: Collection[str]
) -> dict[Any, Any] | None:
    """The one row that a dict or Series holds, or None if it holds columns."""
    if isinstance(data, pd.Series):
        names = [name for name in data.index.tolist() if isinstance(name, str)]
        needed = [*wanted, *vectors]
        if data.name in needed or not ({*needed} & {*names} or match_names(needed, names)):
            return None
        return dict(zip(data.index.tolist(), data.tolist(), strict=True))
    for name, value in data.items():
        listed = not isinstance(value, str | float | int) and pd.api.types.is_list_like(value)
        if listed and not (name in vectors and np.ndim(value) == 1):
            return None
    return dict(data)


def name_columns(array: Any, names: Sequence[str], needed: int) -> Any:
    """A bare two-dimensional array has the first `needed` of `names`, or all, in their order."""
    array = np.array(array, dtype=object) if isinstance(array, list) else array
    if array.ndim != 2:
        return array
    width = array.shape[1]
    # A model that was fitted on a bare array may have left out some of its columns.
    if needed < width and {*names} <= {f"x{place}" for place in range(width)}:
        return array
    if width not in (needed, len(names)):
        raise InputError(
            f"The array has {counted(width, 'column')}, and the model needs {len(names):,}: "
            f"{listing(names)}. Give a frame, or the columns `model.feature_names_in_` in order."
        )
    frame = pd.DataFrame(array, columns=names[:width], copy=False)
    return from_objects(frame) if array.dtype == object else frame


def match_columns(table: Table, wanted: Sequence[str]) -> Part:
    """All rows of `table`, which must have every wanted column once."""
    table.split_pairs(wanted)
    names = match_names(list(wanted), list(table.dtypes))
    if lacking := [name for name in wanted if name not in names]:
        raise InputError(
            f"{table.origin} lacks the column{'s' * (len(lacking) > 1)} {listing(lacking)}, "
            f"which the model needs; it has {listing(table.dtypes)}. Add what is lacking, "
            "with empty cells where values are unknown, or match names with rename=."
        )
    for name in table.repeated.intersection(names.values()):
        if f"{name}_2" not in names:
            table.require(name, "to predict from")
    return Part(table, np.arange(len(table.frame)), names)


def read_size(table: Table, name: str, purpose: str) -> Array:
    """Each row's value of the "exposures", or 1 where it has none; or of the "trials", or NaN."""
    own = table.find(name)
    values = read_amounts(table, own, purpose) if own else np.full(len(table.frame), np.nan)
    if (lacking := np.isnan(values)).any():
        where = "is empty in some rows" if own else "is not in this table"
        what = "predictions are for an exposure of 1"
        if purpose == "trials":
            what = "intervals are for the fitted rows' mean number of trials"
        table.remarks.add("exposure_lacking", f"{where}, so those {what}.", name)
    return values if purpose == "trials" else np.where(lacking, 1.0, values)


def read_time(table: Table, name: str, dated: bool) -> Array:
    """Each row's time, or NaN where it has none."""
    own = table.find(name)
    values = times_in(table, own, dated) if own else np.full(len(table.frame), np.nan)
    if np.isnan(values).any():
        where = "is empty in some rows, so those" if own else "is missing, so all rows"
        table.remarks.add("time_lacking", f"{where} are for the last fitted time.", name)
    return values


def read_tasks(table: Table, name: str, known: Sequence[str]) -> Array | None:
    """Each row's place among the `known` tasks, or -1. None if the table has no such column."""
    if not (own := table.find(name)):
        return None
    cells = table.cells_keeping(own, ["NA"])
    places = {value_key(task): place for place, task in enumerate(known)}
    places |= {task_key(task, table.settings): place for place, task in enumerate(known)}
    keys = ((task_key(word, table.settings), value_key(word)) for word in cells.words)
    found = [places.get(exact, places.get(rough, -1)) for exact, rough in keys]
    codes = cells.spread(np.array(found, dtype=np.intp), -1)
    if (codes < 0).any():
        unseen = [word for word, place in zip(cells.words, found, strict=True) if place < 0]
        text = f"has not seen {quoted(unseen)}" if unseen else "is not told some rows' task"
        table.remarks.add("unseen_task", f"the model {text}, and predicts as for a new site.", own)
    return np.asarray(codes)


def read_kept(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Columns as they are written. Whole numbers stay whole, even beside gaps."""
    return table.frame[[table.require(name, "to keep") for name in names]].convert_dtypes()


def feature_chunks(part: Part, schema: Sequence[Column], rows: int) -> Iterator[pd.DataFrame]:
    """The part's features, this many rows at a time."""
    table = part.table
    if len(part.rows) <= rows:
        yield read_features([part], schema, new=True)
        return
    # How numbers and dates are written is judged from the whole column.
    numeric = (column for column in schema if column.form in NUMERIC_FORMS)
    written = [one for one in numeric if not is_numeric(table.dtypes[part.names[one.name]])]
    others = [column for column in schema if column not in written]
    parsed = read_features([part], written, new=True)
    for start in range(0, len(part.rows), rows):
        some = table.part(slice(start, start + rows))
        chunk = Part(some, np.arange(len(some.frame)), part.names)
        features = read_features([chunk], others, new=True)
        if written:
            beside = parsed.iloc[start : start + rows].reset_index(drop=True)
            features = pd.concat([features, beside], axis=1)[[column.name for column in schema]]
        yield features

"""A table as it was given, and its columns read as numbers, dates or words on demand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, suggest
from taskscope.data import limits
from taskscope.data.columns import conventions
from taskscope.data.columns.looks import Look, look_of
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import quoted
from taskscope.data.values import dates
from taskscope.data.values.cells import (
    FLAGS,
    MISSING_AMONG_NUMBERS,
    Cells,
    spell,
    split_cells,
    value_key,
)
from taskscope.data.values.numbers import decimal_marks, parse_numbers, parse_pairs

_SAMPLE = 200
_Sort = type[InputError]


def is_numeric(dtype: Any) -> bool:
    """Whether a column of this dtype holds real numbers or booleans."""
    return dtype.kind in "fiub"


@dataclass(eq=False, kw_only=True)
class Table(RawTable):
    """Named columns with their values as given: text for most files, any dtype for frames."""

    settings: Settings
    vectors: frozenset[str] = frozenset()  # columns that are elements of a vector
    repeated: frozenset[str] = frozenset()  # names that several differing columns had
    learned: dict[str, str] = field(default_factory=dict)  # conventions that the values showed
    assumed: dict[str, str] = field(default_factory=dict)  # conventions to fall back on
    places: Array | None = None  # each row's place in its input, where that is not its place here
    unread: int = 0  # the rows of its input that a sample leaves out
    parts: tuple[Table, ...] = ()  # the tables that were stacked to make this one
    # Columns as they arrived, where `frame` has them in another dtype: decimals, dates, periods.
    originals: dict[str, Any] = field(default_factory=dict)
    split: frozenset[str] = frozenset()  # columns of pairs, whose halves are columns now
    _cells: dict[str, Cells] = field(default_factory=dict, init=False)
    _looks: dict[tuple[str, bool], Look] = field(default_factory=dict, init=False)

    @property
    def origin(self) -> str:
        """How messages name this table."""
        return self.remarks.origin

    def where(self, name: str) -> str:
        """How messages name one of its columns."""
        return f"{self.origin}, column {name!r}"

    def key(self, word: str) -> str:
        """What the spellings of one category or class have in common."""
        return value_key(word, match_case=self.settings.match_case)

    @cached_property
    def dtypes(self) -> dict[str, Any]:
        """Each column's dtype, in the table's order."""
        return dict(zip(self.frame.columns.tolist(), self.frame.dtypes.tolist(), strict=True))

    def find(self, name: str) -> str | None:
        """This table's spelling of a column's name."""
        return name if name in self.dtypes else match_names([name], list(self.dtypes)).get(name)

    def require(self, name: str, purpose: str, remedy: str = "") -> str:
        """Like `find`, but the column must be there, once."""
        found = self.find(name)
        if found is None:
            headless = " It has no header; names= gives one." * ("column_1" in self.dtypes)
            raise InputError(
                f"{self.origin} has no column {name!r} {purpose}. "
                f"{suggest(name, self.dtypes)}{headless} {remedy}".rstrip()
            )
        if found in self.repeated:
            raise InputError(
                f"{self.origin} has several different columns named {found!r}, so it is unclear "
                f"which one {purpose}. Rename or remove the others."
            )
        return found

    def cells(self, name: str) -> Cells:
        """The column as words, with every spelling of "missing" taken out."""
        if name not in self._cells:
            original = self.originals.get(name)
            typed = None if original is None else pd.Series(original, dtype=original.dtype)
            cells = split_cells(self.frame[name] if typed is None else typed)
            if name in self.value_labels and not self.is_categorical(name):
                labels = {spell(code): label for code, label in self.value_labels[name].items()}
                cells = cells.respelled([labels.get(word, word) for word in cells.words])
            longest = max(map(len, cells.words), default=0)
            limits.enforce("cell_length", longest, f"Column {name!r} of {self.origin}")
            self._cells[name] = conventions.without_missing(self, name, cells)
        return self._cells[name]

    def cells_keeping(self, name: str, spellings: Iterable[str]) -> Cells:
        """Like `cells`, but these spellings of "missing" count as values."""
        settings = replace(self.settings, not_missing=(*self.settings.not_missing, *spellings))
        return replace(self, settings=settings).cells(name)

    def place(self, rows: Array) -> Array:
        """Where these rows stand in the input, counted from 0 below the header."""
        return rows if self.places is None else self.places[rows]

    def refusal(self, name: str, rows: Array, rule: str, sort: _Sort = InputError) -> InputError:
        """The error for the values in these rows, which break a rule."""
        for part in self.parts:
            if rows[0] < len(part.frame):
                return part.refusal(name, rows[rows < len(part.frame)], rule, sort)
            rows = rows - len(part.frame)
        more = f" (the first of {len(rows):,} such rows)" * (len(rows) > 1)
        value = self.frame[name].iloc[int(rows[0])]
        shown = quoted([spell(value)]) if isinstance(value, str) else spell(value)
        place = f"in row {self.place(rows[0]) + 1:,}{more}"
        return sort(f"{self.where(name)} has {shown} {place}, but {rule}.")

    def is_categorical(self, name: str) -> bool:
        """Whether the column arrived typed as categories."""
        return isinstance(self.dtypes[name], pd.CategoricalDtype)

    def has_values(self, name: str, rows: Array) -> bool:
        """Whether any of these rows holds something."""
        dtype = self.dtypes[name]
        if len(rows) == len(self.frame) or (isinstance(dtype, np.dtype) and dtype.kind in "iub"):
            return len(rows) > 0 and self.look(name) != "empty"
        if dtype.kind in "fiubMm":
            return bool((~np.asarray(self.frame[name].isna())[rows]).any())
        return bool((self.cells(name).codes[rows] >= 0).any())

    def look(self, name: str, *, open_ends: bool = False) -> Look:
        """What the column's values look like. With `open_ends`, <5 and 10+ count as numbers."""
        dtype = self.dtypes[name]
        if name in self._blank_numbers:
            return "empty"
        if is_numeric(dtype) or dtype.kind == "m":
            return "flag" if dtype.kind == "b" else "number"
        if dtype.kind == "M":
            return "date"
        if (name, open_ends) not in self._looks:
            cells = self.cells(name)
            self._looks[name, open_ends] = look_of(cells.words, cells.counts(), open_ends=open_ends)
        return self._looks[name, open_ends]

    def numbers(self, name: str, *, open_ends: bool = False) -> tuple[Array, list[str]]:
        """The column as float64, and the words in it that are no numbers."""
        dtype = self.dtypes[name]
        if is_numeric(dtype):
            return self.without_codes(self.frame[name].to_numpy(float, na_value=np.nan)), []
        if dtype.kind == "m":
            return dates.as_days(self.frame[name]), []
        if name in self.codes:
            return self.codes[name].copy(), []
        cells = self.cells(name)
        values = conventions.read_numbers(self, name, cells.words, open_ends=open_ends)
        return self.without_codes(cells.spread(values)), _unread(cells.words, values)

    def split_pairs(self, wanted: Iterable[str]) -> None:
        """Add the wanted columns `name[0]` and `name[1]` from values such as 120/80 in `name`."""
        lacking = (name for name in wanted if name.endswith("[1]") and name not in self.dtypes)
        for base in [name.removesuffix("[1]") for name in lacking]:
            if (own := self.find(base)) is None or own in self.split:
                continue
            cells = self.cells(own)
            pairs = parse_pairs(cells.words)
            if strays := _unread(cells.words, pairs[:, 0]):
                text = f"read {quoted(strays)} as missing, since the other values are like 120/80."
                self.remarks.add("not_numbers", text, own)
            halves = {f"{base}[{half}]": cells.spread(pairs[:, half]) for half in (0, 1)}
            self.frame, self.split = self.frame.assign(**halves), self.split | {own}
            self.dtypes.update(dict.fromkeys(halves, np.dtype(float)))

    def part(self, rows: Array | slice) -> Table:
        """Some rows as a table, which shares the remarks."""
        places = self.place(np.arange(len(self.frame))[rows])
        part = replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), places=places)
        part.originals = {name: values[rows] for name, values in self.originals.items()}
        part.codes = {name: values[rows] for name, values in self.codes.items()}
        part.weights = None if self.weights is None else self.weights[rows]
        return part

    def flags(self, name: str) -> tuple[Array, list[str]]:
        """The column as 1 for yes and 0 for no, and the words in it that are neither."""
        cells = self.cells(name)
        values = np.array([FLAGS.get(value_key(word), np.nan) for word in cells.words])
        return cells.spread(values), _unread(cells.words, values)

    def dates(self, name: str) -> tuple[Array, list[str]]:
        """The column as days since 1970, and the words in it that are no dates."""
        if self.dtypes[name].kind == "M":
            return dates.as_days(self.frame[name]), []
        cells = self.cells(name)
        days = conventions.read_dates(self, name, cells.words)
        return cells.spread(days), _unread(cells.words, days)

    def shown_conventions(self) -> dict[str, str]:
        """What the values showed, also those that the parser took as plain numbers."""
        head = self.frame.iloc[: _SAMPLE if self.separator else 0].select_dtypes("float")
        pointed = (np.abs(np.modf(head.to_numpy(float))[0]) > 0).any()
        return ({"decimal": "."} if pointed else {}) | self.learned

    def without_codes(self, values: Array) -> Array:
        """NaN in place of the numbers that the user called missing."""
        named = parse_numbers(self.settings.missing).values if self.settings.missing else None
        return values if named is None else np.where(np.isin(values, named), np.nan, values)

    @cached_property
    def _blank_numbers(self) -> set[str]:
        floats = [name for name, dtype in self.dtypes.items() if dtype.kind == "f"]
        if not floats:
            return set()
        gaps = self.frame.iloc[:_SAMPLE].isna().to_numpy().all(axis=0)
        suspects = set(self.frame.columns[gaps]).intersection(floats)
        return {name for name in suspects if self.frame[name].isna().all()}

    @cached_property
    def shown_marks(self) -> set[str]:
        """The decimal marks that the first rows leave no doubt about."""
        head = self.frame.iloc[:_SAMPLE]
        parsed = self.separator is not None  # a text file's plain numbers are floats by now
        written = (column for _, column in head.items() if parsed or column.dtype.kind in "OU")
        return decimal_marks(split_cells(column).words for column in written)


def _unread(words: Sequence[str], values: Array) -> list[str]:
    unread = (words[place] for place in np.flatnonzero(np.isnan(values)).tolist())
    return [word for word in unread if word.lower() not in MISSING_AMONG_NUMBERS]

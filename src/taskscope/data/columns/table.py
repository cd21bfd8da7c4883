"""A table as it was given, and its columns read as numbers, dates or words on demand."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, suggest
from taskscope.data import limits
from taskscope.data.columns.looks import Look, look_of
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import loose, match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import quoted
from taskscope.data.values import dates
from taskscope.data.values.cells import (
    FLAGS,
    MISSING,
    MISSING_AMONG_NUMBERS,
    Cells,
    are_flags,
    spell,
    split_cells,
    value_key,
)
from taskscope.data.values.numbers import (
    Numbers,
    beyond,
    decimal_marks,
    parse_numbers,
    parse_pairs,
    split_open_ends,
)

_SAMPLE = 200
_LETTER_CODE = re.compile(r"[A-Z]{2,5}")
_FULL_YEAR = re.compile(r"(19|2\d)\d\d")
_MARK_NAMES = {".": "point", ",": "comma"}
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


class AmbiguousDatesError(InputError):
    """Day and month cannot be told apart."""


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
            self._cells[name] = self._without_missing(name, cells)
        return self._cells[name]

    def cells_keeping(self, name: str, spellings: Iterable[str]) -> Cells:
        """Like `cells`, but these spellings of "missing" count as values."""
        settings = replace(self.settings, not_missing=(*self.settings.not_missing, *spellings))
        return replace(self, settings=settings).cells(name)

    def row_number(self, row: int) -> int:
        """How messages name a row: counted from 1, below the header."""
        return 1 + (row if self.places is None else int(self.places[row]))

    def refusal(self, name: str, rows: Array, rule: str) -> InputError:
        """The error for the values in these rows, which break a rule."""
        for part in self.parts:
            if rows[0] < len(part.frame):
                return part.refusal(name, rows[rows < len(part.frame)], rule)
            rows = rows - len(part.frame)
        row = int(rows[0])
        more = f" (the first of {len(rows):,} such rows)" * (len(rows) > 1)
        value = self.frame[name].iloc[row]
        shown = quoted([spell(value)]) if isinstance(value, str) else spell(value)
        place = f"in row {self.row_number(row):,}{more}"
        return InputError(f"{self.where(name)} has {shown} {place}, but {rule}.")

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
        words, sides = cells.words, np.zeros(len(cells.words))
        found = parse_numbers(words)
        if open_ends and (unread := np.flatnonzero(np.isnan(found.values)).tolist()):
            given, (words, sides) = words, split_open_ends(words, unread)
            found = parse_numbers(words) if words != given else found
            if flagged := [given[at] for at in unread if words[at] != given[at] and not sides[at]]:
                text = f"read values such as {flagged[0]!r} without their flag; see categorical=."
                self.remarks.add("flagged_values", text, name)
        self._settle_marks(name, words, found)
        self._settle_units(name, words, found)
        values = beyond(found.values, sides)
        if ends := np.flatnonzero((sides != 0) & ~np.isnan(values)).tolist():
            text = f"read open ends such as {cells.words[ends[0]]!r} as just past their limit"
            self.remarks.add("open_ends", f"{text}, {values[ends[0]]:g}; see categorical=.", name)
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
        places = (np.arange(len(self.frame)) if self.places is None else self.places)[rows]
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
        days = self._settle_order(name, cells.words, dates.parse_dates(cells.words))
        self._settle_century(name, cells.words, days)
        for place in np.flatnonzero(np.isnan(days)).tolist():
            days[place] = dates.numbered_day(cells.words[place])
            if not np.isnan(days[place]):
                text = "read numbers such as 45323 (a spreadsheet's) or 20240201 as dates."
                self.remarks.add("dates", text, name)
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

    def _without_missing(self, name: str, cells: Cells) -> Cells:
        lowered = [word.lower() for word in cells.words]
        present = set(lowered)
        kept = {word.lower() for word in self.settings.not_missing}
        named = {word.strip().lower() for word in self.settings.missing}
        gone = (present & MISSING) - kept
        unsure = set() if name in self.codes else (present & MISSING_AMONG_NUMBERS) - kept
        if gone - {""} or unsure:
            skipped = gone | unsure | named
            rest = [word for word in cells.words if word.lower() not in skipped][:_SAMPLE]
            if _are_measurements(rest):
                gone |= unsure
            elif "+" in rest:
                gone -= {"-", "--"}
            elif "NA" in cells.words and rest and all(map(_LETTER_CODE.fullmatch, rest)):
                gone.discard("na")
                text = "'NA' stands among codes like it and was kept; missing=NA overrides."
                if "na" not in named:
                    self.remarks.add("missing", text, name)
        if spelled := sorted({word for word in cells.words if word and word.lower() in gone}):
            text = f"read {quoted(spelled)} as missing; not_missing= overrides."
            self.remarks.add("missing", text, name)
        gone |= named
        if not gone and len(present) == len(lowered):
            return cells
        pairs = zip(cells.words, lowered, strict=True)
        return cells.respelled([None if low in gone else word for word, low in pairs])

    @cached_property
    def _blank_numbers(self) -> set[str]:
        floats = [name for name, dtype in self.dtypes.items() if dtype.kind == "f"]
        if not floats:
            return set()
        gaps = self.frame.iloc[:_SAMPLE].isna().to_numpy().all(axis=0)
        suspects = set(self.frame.columns[gaps]).intersection(floats)
        return {name for name in suspects if self.frame[name].isna().all()}

    @cached_property
    def _decimal_marks(self) -> set[str]:
        head = self.frame.iloc[:_SAMPLE]
        parsed = self.separator is not None  # a text file's plain numbers are floats by now
        written = (column for _, column in head.items() if parsed or column.dtype.kind in "OU")
        return decimal_marks(split_cells(column).words for column in written)

    def _settle_marks(self, name: str, words: list[str], found: Numbers) -> None:
        """Decide whether the mark in numbers such as 1,234 is a decimal or a thousands mark."""
        if len(found.marks) == 1:
            self.learned.setdefault("decimal", *found.marks)
        if "," in found.marks:
            self.remarks.add("decimal", "read with a decimal comma.", name)
        for mark, places in found.doubtful.items():
            decimal = self.settings.decimal or self._decimal_for(mark, found)
            if decimal is None:
                raise InputError(
                    f"{self.where(name)}: the {_MARK_NAMES[mark]} in "
                    f"{words[places[0]]!r} could be a decimal mark or a thousands mark. Say which "
                    "mark is the decimal one with decimal=',' or decimal='.'."
                )
            if decimal != mark:
                found.values[places] = np.round(found.values[places] * 1000)
                text = f"read the {_MARK_NAMES[mark]} as a thousands mark; decimal= overrides."
                self.remarks.add("decimal", text, name)
            elif mark == ",":
                self.remarks.add("decimal", "read with a decimal comma.", name)
            elif self.separator == ";" and not found.marks and not self._decimal_marks:
                text = "read 1.234 as a fraction; decimal=',' overrides."
                self.remarks.add("decimal", text, name)

    def _decimal_for(self, mark: str, found: Numbers) -> str | None:
        """The decimal mark for a column with numbers such as 1,750, where `mark` could also part
        thousands. It goes by the column, then the table, then the format; None if none says."""
        in_column = found.marks
        marks = in_column or self._decimal_marks
        if len(marks) == 1:
            return next(iter(marks))
        if in_column:
            return None
        if not marks and "decimal" in self.assumed:
            return self.assumed["decimal"] if mark == "," or self.separator == ";" else "."
        # Where commas part cells, they are seldom decimal marks too. Heights such as 1,750 may be.
        thousands = self.separator == "," and not marks and np.nanmax(np.abs(found.values)) >= 2
        return "." if mark == "." or thousands else None

    def _settle_units(self, name: str, words: list[str], found: Numbers) -> None:
        """Remark on currency signs, and divide the percentages in `found` by 100, in place, unless
        percent='number'. A mix of percentages and other nonzero numbers needs that setting or
        percent='fraction'."""
        if len(found.currencies) > 1:
            text = f"mixes {quoted(sorted(found.currencies))}, and amounts were not converted."
            self.remarks.add("currencies", text, name)
        elif found.currencies:
            self.remarks.add("currency", "read without the currency sign.", name)
        if not found.percents or self.settings.percent == "number":
            return
        bare = np.nan_to_num(found.values) != 0
        bare[found.percents] = False
        if bare.any() and self.settings.percent is None:
            raise InputError(
                f"{self.where(name)} mixes {words[found.percents[0]]!r} with "
                f"{words[bare.argmax()]!r}. Say whether 45% is 0.45 (percent='fraction') or 45 "
                "(percent='number')."
            )
        found.values[found.percents] /= 100
        self.remarks.add("percent", "read 45% as 0.45; percent='number' overrides.", name)

    def _settle_century(self, name: str, words: list[str], days: Array) -> None:
        """Move the dates with two-digit years that belong to the 1900s, in place."""
        short = np.array([not _FULL_YEAR.search(word) for word in words], dtype=bool)
        key = f"century of {loose(name)}"
        end = float(self.assumed.get(key) or dates.century_end(days[short], name))
        if (moved := short & (days > end)).any():
            days[moved] = dates.century_earlier(days[moved])
            self.learned |= {} if dates.is_birth(name) else {key: str(end)}  # births go on
            text = f"read two-digit years as in {words[moved.argmax()]!r} as of the 1900s."
            self.remarks.add("dates", text, name)

    def _settle_order(self, name: str, words: list[str], readings: dict[str, Array]) -> Array:
        """Choose the order of day and month that reads the most dates."""
        read = {order: int((~np.isnan(days)).sum()) for order, days in readings.items()}
        best = [order for order in read if read[order] == max(read.values())]
        if all(np.array_equal(readings["dmy"], days, equal_nan=True) for days in readings.values()):
            return readings["dmy"]
        if self.settings.date_order in best:
            return readings[self.settings.date_order]
        if len(best) > 1 and "ymd" in best:
            best.remove("ymd")  # a two-digit year seldom comes first
        order = best[0]
        differing = np.nan_to_num(readings[order]) != np.nan_to_num(readings[best[-1]])
        if not differing.any():
            if len(best) == 1:
                self.learned.setdefault("date_order", order)
        elif not all("." in words[place] for place in np.flatnonzero(differing)):
            # Dates with dots have the day first wherever they are written.
            order = self.learned.get("date_order") or self.assumed.get("date_order", "")
            if order not in best:
                raise AmbiguousDatesError(
                    f"{self.where(name)}: {words[differing.argmax()]!r} could have "
                    "the day or the month first. Say which with date_order='dmy' or 'mdy'."
                )
        text = f"read as dates with the {_ORDER_NAMES[order]}; date_order= overrides."
        self.remarks.add("dates", text, name)
        return readings[order]


def _unread(words: Sequence[str], values: Array) -> list[str]:
    unread = (words[place] for place in np.flatnonzero(np.isnan(values)).tolist())
    return [word for word in unread if word.lower() not in MISSING_AMONG_NUMBERS]


def _are_measurements(words: Sequence[str]) -> bool:
    """Whether the words are yes/no flags that vary, or mostly numbers or dates."""
    if len({value_key(word) for word in words}) > 1 and are_flags(words):
        return True
    readable = ~np.isnan(parse_numbers(words).values) | ~np.isnan(dates.parse_dates(words)["dmy"])
    return 2 * int(readable.sum()) > len(words)

"""Settle how a table writes its values: "missing", decimal marks, units and dates.

The user's options come first, then what the table's own values show, then what was `assumed` from
another table. Each guess is remarked on, and a doubt that nothing settles is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.data.names import loose
from taskscope.data.remarks import quoted
from taskscope.data.values import dates
from taskscope.data.values.cells import MISSING, MISSING_AMONG_NUMBERS, Cells, are_flags, value_key
from taskscope.data.values.numbers import Numbers, beyond, parse_numbers, split_open_ends

if TYPE_CHECKING:
    from taskscope.data.columns.table import Table

_SAMPLE = 200
_LETTER_CODE = re.compile(r"[A-Z]{2,5}")
_FULL_YEAR = re.compile(r"(19|2\d)\d\d")
_MARK_NAMES = {".": "point", ",": "comma"}
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


class AmbiguousDatesError(InputError):
    """Day and month cannot be told apart."""


def read_numbers(table: Table, name: str, given: list[str], *, open_ends: bool) -> Array:
    """Each word of a column as a number, or NaN."""
    words, sides, found = given, np.zeros(len(given)), parse_numbers(given)
    if open_ends and (unread := np.flatnonzero(np.isnan(found.values)).tolist()):
        words, sides = split_open_ends(given, unread)
        found = parse_numbers(words) if words != given else found
        if flagged := [given[at] for at in unread if words[at] != given[at] and not sides[at]]:
            text = f"read values such as {flagged[0]!r} without their flag; see categorical=."
            table.remarks.add("flagged_values", text, name)
    _settle_marks(table, name, words, found)
    _settle_units(table, name, words, found)
    values = beyond(found.values, sides)
    if ends := np.flatnonzero((sides != 0) & ~np.isnan(values)).tolist():
        text = f"read open ends such as {given[ends[0]]!r} as just past their limit"
        table.remarks.add("open_ends", f"{text}, {values[ends[0]]:g}; see categorical=.", name)
    return values


def read_dates(table: Table, name: str, words: list[str]) -> Array:
    """Each word of a column as days since 1970, or NaN."""
    days = _settle_order(table, name, words, dates.parse_dates(words))
    _settle_century(table, name, words, days)
    for place in np.flatnonzero(np.isnan(days)).tolist():
        days[place] = dates.numbered_day(words[place])
        if not np.isnan(days[place]):
            text = "read numbers such as 45323 (a spreadsheet's) or 20240201 as dates."
            table.remarks.add("dates", text, name)
    return days


def without_missing(table: Table, name: str, cells: Cells) -> Cells:
    """The cells of a column, less the spellings that mean "missing" in it."""
    lowered = [word.lower() for word in cells.words]
    present = set(lowered)
    kept = {word.lower() for word in table.settings.not_missing}
    named = {word.strip().lower() for word in table.settings.missing}
    gone = (present & MISSING) - kept
    unsure = set() if name in table.codes else (present & MISSING_AMONG_NUMBERS) - kept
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
                table.remarks.add("missing", text, name)
    if spelled := sorted({word for word in cells.words if word and word.lower() in gone}):
        text = f"read {quoted(spelled)} as missing; not_missing= overrides."
        table.remarks.add("missing", text, name)
    gone |= named
    if not gone and len(present) == len(lowered):
        return cells
    pairs = zip(cells.words, lowered, strict=True)
    return cells.respelled([None if low in gone else word for word, low in pairs])


def _are_measurements(words: Sequence[str]) -> bool:
    """Whether the words are yes/no flags that vary, or mostly numbers or dates."""
    if len({value_key(word) for word in words}) > 1 and are_flags(words):
        return True
    readable = ~np.isnan(parse_numbers(words).values) | ~np.isnan(dates.parse_dates(words)["dmy"])
    return 2 * int(readable.sum()) > len(words)


def _settle_marks(table: Table, name: str, words: list[str], found: Numbers) -> None:
    """Decide whether the mark in numbers such as 1,234 is a decimal or a thousands mark."""
    if len(found.marks) == 1:
        table.learned.setdefault("decimal", *found.marks)
    if "," in found.marks:
        table.remarks.add("decimal", "read with a decimal comma.", name)
    for mark, places in found.doubtful.items():
        decimal = table.settings.decimal or _decimal_for(table, mark, found)
        if decimal is None:
            raise InputError(
                f"{table.where(name)}: the {_MARK_NAMES[mark]} in "
                f"{words[places[0]]!r} could be a decimal mark or a thousands mark. Say which "
                "mark is the decimal one with decimal=',' or decimal='.'."
            )
        if decimal != mark:
            found.values[places] = np.round(found.values[places] * 1000)
            text = f"read the {_MARK_NAMES[mark]} as a thousands mark; decimal= overrides."
            table.remarks.add("decimal", text, name)
        elif mark == ",":
            table.remarks.add("decimal", "read with a decimal comma.", name)
        elif table.separator == ";" and not found.marks and not table.shown_marks:
            text = "read 1.234 as a fraction; decimal=',' overrides."
            table.remarks.add("decimal", text, name)


def _decimal_for(table: Table, mark: str, found: Numbers) -> str | None:
    """The decimal mark for a column with numbers such as 1,750, where `mark` could also part
    thousands. It goes by the column, then the table, then the format; None if none says."""
    in_column = found.marks
    marks = in_column or table.shown_marks
    if len(marks) == 1:
        return next(iter(marks))
    if in_column:
        return None
    if not marks and "decimal" in table.assumed:
        return table.assumed["decimal"] if mark == "," or table.separator == ";" else "."
    # Where commas part cells, they are seldom decimal marks too. Heights such as 1,750 may be.
    thousands = table.separator == "," and not marks and np.nanmax(np.abs(found.values)) >= 2
    return "." if mark == "." or thousands else None


def _settle_units(table: Table, name: str, words: list[str], found: Numbers) -> None:
    """Remark on currency signs, and divide the percentages in `found` by 100, in place, unless
    percent='number'. A mix of percentages and other nonzero numbers needs that setting or
    percent='fraction'."""
    if len(found.currencies) > 1:
        text = f"mixes {quoted(sorted(found.currencies))}, and amounts were not converted."
        table.remarks.add("currencies", text, name)
    elif found.currencies:
        table.remarks.add("currency", "read without the currency sign.", name)
    if not found.percents or table.settings.percent == "number":
        return
    bare = np.nan_to_num(found.values) != 0
    bare[found.percents] = False
    if bare.any() and table.settings.percent is None:
        raise InputError(
            f"{table.where(name)} mixes {words[found.percents[0]]!r} with "
            f"{words[bare.argmax()]!r}. Say whether 45% is 0.45 (percent='fraction') or 45 "
            "(percent='number')."
        )
    found.values[found.percents] /= 100
    table.remarks.add("percent", "read 45% as 0.45; percent='number' overrides.", name)


def _settle_century(table: Table, name: str, words: list[str], days: Array) -> None:
    """Move the dates with two-digit years that belong to the 1900s, in place."""
    short = np.array([not _FULL_YEAR.search(word) for word in words], dtype=bool)
    key = f"century of {loose(name)}"
    end = float(table.assumed.get(key) or dates.century_end(days[short], name))
    if (moved := short & (days > end)).any():
        days[moved] = dates.century_earlier(days[moved])
        table.learned |= {} if dates.is_birth(name) else {key: str(end)}  # births go on
        text = f"read two-digit years as in {words[moved.argmax()]!r} as of the 1900s."
        table.remarks.add("dates", text, name)


def _settle_order(table: Table, name: str, words: list[str], readings: dict[str, Array]) -> Array:
    """Choose the order of day and month that reads the most dates."""
    read = {order: int((~np.isnan(days)).sum()) for order, days in readings.items()}
    best = [order for order in read if read[order] == max(read.values())]
    if all(np.array_equal(readings["dmy"], days, equal_nan=True) for days in readings.values()):
        return readings["dmy"]
    if table.settings.date_order in best:
        return readings[table.settings.date_order]
    if len(best) > 1 and "ymd" in best:
        best.remove("ymd")  # a two-digit year seldom comes first
    order = best[0]
    differing = np.nan_to_num(readings[order]) != np.nan_to_num(readings[best[-1]])
    if not differing.any():
        if len(best) == 1:
            table.learned.setdefault("date_order", order)
    elif not all("." in words[place] for place in np.flatnonzero(differing)):
        # Dates with dots have the day first wherever they are written.
        order = table.learned.get("date_order") or table.assumed.get("date_order", "")
        if order not in best:
            raise AmbiguousDatesError(
                f"{table.where(name)}: {words[differing.argmax()]!r} could have "
                "the day or the month first. Say which with date_order='dmy' or 'mdy'."
            )
    text = f"read as dates with the {_ORDER_NAMES[order]}; date_order= overrides."
    table.remarks.add("dates", text, name)
    return readings[order]

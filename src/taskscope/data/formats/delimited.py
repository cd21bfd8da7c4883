"""Split text into rows of cells: find the separator, and what quotes mean."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from taskscope.core.errors import InputError
from taskscope.data import limits
from taskscope.data.names import loose
from taskscope.data.remarks import Remarks
from taskscope.data.values.numbers import parse_numbers

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_ONE_COLUMN = "\x00"  # decoded text has none
_SAMPLE_ROWS = 200
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?[\d.]+(,\d+)?")
_KEPT_AS_TEXT = re.compile(r'="(.*)"')


@dataclass(frozen=True)
class Dialect:
    """How a file writes its cells."""

    separator: str
    quote: str | None = '"'
    escape: str | None = None
    strict: bool = True

    def reader(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line that it starts on."""
        lines: Iterator[str] = io.StringIO(text, newline="\n")
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        rows = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=self.strict,
        )
        line = 1
        try:
            for row in rows:
                yield line, row
                line = rows.line_num + 1
        except csv.Error as error:
            raise _BadRowError(line, "field limit" in str(error)) from error


class _BadRowError(Exception):
    def __init__(self, line: int, too_long: bool) -> None:
        self.line, self.too_long = line, too_long


@dataclass(frozen=True)
class Grid:
    """Rows of cells, and the line of the file on which each starts."""

    rows: list[list[str]]
    lines: list[int]


def sniff(
    text: str, separator: str | None, remarks: Remarks, expected: Collection[str]
) -> tuple[str, Dialect]:
    """The text with plain line ends and without a `sep=` line, and its dialect."""
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text) if "\r\r" in text else text.replace("\r\n", "\n")
        text = text.replace("\r", "\n")
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(limits.limit("cell_length"), 2**31 - 1)))
    limits.enforce("rows", text.count("\n") - 1, remarks.origin)
    if declared := _DECLARED.match(text):
        text, separator = "\n" + text[declared.end() :], separator or declared[1]
    head = first_lines(text, 5 * _SAMPLE_ROWS)
    _refuse_wide(head, remarks.origin)
    if separator is None and _is_wrapped(head):
        text = re.sub(r'(?m)^"(.*)"$', lambda line: line[1].replace('""', '"'), text)
        head = first_lines(text, 5 * _SAMPLE_ROWS)
        remarks.add("quotes", "has each whole row in quotation marks; separator= keeps them so.")
    if separator is None and _starts_with_lone_name(head, expected):
        separator = _ONE_COLUMN
    if separator is None:
        separator = _choose_separator(head)
        if separator not in (",", _ONE_COLUMN):
            remarks.add("separator", f"split at {_SEPARATORS[separator]}; separator= overrides.")
    if separator != " ":
        limits.enforce("cells", text.count(separator), remarks.origin)
    around = re.escape(separator)
    single = re.findall(rf"(?m)(?:^|{around})'[^'\n]*'(?={around}|$)", head[:20_000])
    quote = "'" if '"' not in head and 2 * len(single) > head[:20_000].count("\n") else '"'
    return text, Dialect(separator, quote)


def first_lines(text: str, count: int) -> str:
    """Up to `count` whole lines, and fewer if they are long."""
    end = 0
    for line in range(count):
        end = text.find("\n", end) + 1
        if end == 0:
            return text
        if end > 200_000 and line >= 20:
            break
    return text[:end]


def split(text: str, dialect: Dialect, remarks: Remarks) -> Grid:
    """All rows. Quotes that do not enclose cells are taken as text."""
    try:
        grid = _grid(text, dialect)
    except _BadRowError as error:
        grid = _despite_quotes(text, dialect, error, remarks)
    else:
        if _spans_lines(grid, text) and _swallows_rows(grid, text, dialect):
            grid = _grid(text, replace(dialect, quote=None))
            remarks.add("quotes", "took quotation marks as part of the text.")
    if '="' in text:  # how exports keep a spreadsheet from dropping leading zeros
        for row in grid.rows:
            row[:] = [kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(cell)) else cell for cell in row]
    return grid


def _grid(text: str, dialect: Dialect) -> Grid:
    grid = Grid([], [])
    for line, row in dialect.reader(text):
        grid.rows.append(row)
        grid.lines.append(line)
    return grid


def _refuse_wide(head: str, origin: str) -> None:
    """Refuse an overlong line before it is split in five ways."""
    longest = max(head.split("\n"), key=len)
    if len(longest) > limits.limit("columns"):
        cells = 1 + max(longest.count(mark) for mark in ",;\t|")
        limits.enforce("columns", cells, origin)
        limits.enforce("cell_length", len(longest) // cells, origin)


def _is_wrapped(head: str) -> bool:
    """Whether a spreadsheet took whole rows for single cells, and saved them so."""
    if not head.startswith('"'):
        return False
    rows = _sample(head, Dialect(_ONE_COLUMN))
    inner = "\n".join(row[0] for row in rows)
    return len(rows) > 1 and any(
        _steadiness(_sample(inner, Dialect(mark))) == 1 for mark in ",;\t" if mark in rows[0][0]
    )


def _starts_with_lone_name(head: str, expected: Collection[str]) -> bool:
    """Whether the first line is the one expected name, and no title above a header with it."""
    first, *others = head.split("\n", 4)[:4]
    cells = {loose(cell) for line in others for cell in re.split(r'[,;\t|"]', line)}
    return [loose(name) for name in expected] == [loose(first)] and loose(first) not in cells


def _sample(head: str, dialect: Dialect) -> list[list[str]]:
    try:
        filled = (row for _, row in dialect.reader(head) if "".join(row).strip())
        return list(islice(filled, _SAMPLE_ROWS))
    except _BadRowError:
        return []


def _steadiness(rows: list[list[str]]) -> float:
    """The share of rows that have the commonest width above 1."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / max(1, len(rows))


def _choose_separator(head: str) -> str:
    """The separator that gives the steadiest width. Commas and spaces also occur within cells."""
    best, most, first_row = _ONE_COLUMN, 0.0, ""
    for mark in (mark for mark in _SEPARATORS if mark in head):
        rows = _sample(head, Dialect(mark, strict=False))
        if '"' in head and not _sample(head, Dialect(mark)):
            rows = max(rows, _sample(head, Dialect(mark, None)), key=_steadiness)
        if (steadiness := _steadiness(rows)) <= most:
            continue
        cells = [cell.strip() for row in rows[-20:] for cell in row[:20]]
        numeric = float(np.mean(~np.isnan(parse_numbers(cells).values)))
        if mark == " " and (numeric < 0.25 or steadiness < 0.6):
            continue
        if len(rows[0]) == 1 and _is_one_column(rows, mark, steadiness, numeric):
            continue
        width = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][0]
        if most < 0.5 or first_row.count(mark) >= width - 1:  # it must split the header too
            best, most = mark, steadiness
            first_row = mark.join(next(row for row in rows if len(row) == width))
    return best


def _is_one_column(rows: list[list[str]], mark: str, steadiness: float, numeric: float) -> bool:
    """Whether an undivided first line heads one column, and is not a title above several."""
    if mark == "," and all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in rows[1:]):
        return True
    divided = [row for row in rows if len(row) > 1]
    if mark in ",;" and not numeric and all(row[1][:1].islower() for row in divided[1:]):
        return steadiness < 0.9 and len(rows) > 1
    first = rows.index(divided[0])
    return steadiness * len(rows) < max(2, 0.6 * (len(rows) - first))


def _spans_lines(grid: Grid, text: str) -> bool:
    return len(grid.rows) < text.count("\n") + (not text.endswith("\n"))


def _swallows_rows(grid: Grid, text: str, dialect: Dialect) -> bool:
    """Whether a stray quote joined lines that are each a whole row."""
    if dialect.separator in (" ", _ONE_COLUMN):
        return False
    width = Counter(map(len, grid.rows)).most_common(1)[0][0]
    lines = (line for line in text.split("\n") if line.strip())
    return width > 1 and all(line.count(dialect.separator) == width - 1 for line in lines)


def _despite_quotes(text: str, dialect: Dialect, error: _BadRowError, remarks: Remarks) -> Grid:
    """Read a file that breaks the rules of quoting, if some reading keeps its rows steady."""
    readings = {
        replace(dialect, escape="\\"): "took a backslash to escape a quotation mark.",
        replace(dialect, strict=False): "ignored quotation marks around only part of a cell.",
        replace(dialect, quote=None): "took quotation marks as part of the text.",
    }
    best, most = None, 0.0
    for reading, remark in readings.items():
        try:
            grid = _grid(text, reading)
        except _BadRowError:
            continue
        if not reading.strict and (_spans_lines(grid, text) or "\n" in "".join(grid.rows[-1])):
            continue
        rows = [row for row in grid.rows if row]
        steadiness = 1.0 if dialect.separator == _ONE_COLUMN else _steadiness(rows)
        if steadiness > most and (reading.quote or not _mostly_quoted(rows)):
            best, most = (grid, remark), steadiness
    if best is not None and most >= 0.9:
        remarks.add("quotes", best[1])
        return best[0]
    if error.too_long:
        raise limits.exceeded("cell_length", f"{remarks.origin}, line {error.line:,},")
    raise InputError(
        f"{remarks.origin}, line {error.line:,}: a quotation mark opens a cell and does not close "
        "it. Close it, double any quotation mark inside a cell, or check separator=."
    )


def _mostly_quoted(rows: list[list[str]]) -> bool:
    quoting = sum(any(cell[:1] == '"' == cell[-1:] for cell in row) for row in rows)
    return 2 * quoting > len(rows)

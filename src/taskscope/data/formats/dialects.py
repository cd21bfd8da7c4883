"""Find how a text file writes its cells: the separator, and what quotation marks mean."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from taskscope.core.errors import InputError
from taskscope.data import limits
from taskscope.data.formats.grid import Grid
from taskscope.data.formats.splitting import ONE_COLUMN, RESERVED, Dialect, OpenQuoteError, split
from taskscope.data.names import loose
from taskscope.data.remarks import Remarks
from taskscope.data.values.numbers import parse_numbers

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_LINES = 300
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?[\d.]+(,\d+)?")
_QUOTED = re.compile(r'"[^"]*"')
# Unlike the #12 or #ff0000 of a row, the first of several comments has a space or another # next.
_COMMENTS = re.compile(r"#[ #].*\n(?:#.*\n)*+(?=\n*[^#\n].*\n.)")
_KEPT_COMMENTS = 20
_AS_TEXT = "took quotation marks as part of the text."


def plain_lines(text: str, origin: str) -> str:
    """The text with a line feed after every line, and without the padding of some exports."""
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text) if "\r\r" in text else text.replace("\r\n", "\n")
        text = text.replace("\r", "\n")
    for character in RESERVED:
        text = text.replace(character, "") if character in text else text
    if len(text) > limits.limit("rows"):
        limits.enforce("rows", text.count("\n") - 1, origin)
    return text if text.endswith("\n") else f"{text}\n"


def sniff(
    text: str, separator: str | None, remarks: Remarks, expected: Collection[str]
) -> tuple[str, Dialect, bool]:
    """The text without a `sep=` line, its dialect, and whether its rows had to be `unwrapped`."""
    origin = remarks.origin
    if declared := _DECLARED.match(text):
        text, separator = "\n" + text[declared.end() :], separator or declared[1]
    # Comments may be many, and hold any mark. The last few stay, since one may be the header.
    comments = found[0].count("\n") if (found := _COMMENTS.match(text)) else 0
    head = text[found.end() :] if found and comments > 1 else text
    head = _first_lines(head.lstrip("\n") or text, _SAMPLE_LINES)
    if (spare := comments - _KEPT_COMMENTS) > 0:
        text = "\n" * spare + text[line_start(text, spare + 1) :]
    _refuse_wide(head, origin)
    if wrapped := separator is None and _is_wrapped(head, origin):
        text, head = unwrapped(text), unwrapped(head)
        remarks.add("quotes", "has each whole row in quotation marks; separator= keeps them so.")
    if separator is None and _starts_with_lone_name(head, expected):
        separator = ONE_COLUMN
    if separator is None:
        separator = _choose_separator(head, origin)
        if separator not in (",", ONE_COLUMN):
            remarks.add("separator", f"split at {_SEPARATORS[separator]}; separator= overrides.")
    if '"' in head or "'" not in head or separator == "'":
        return text, Dialect(separator, None if separator == '"' else '"'), wrapped
    around = re.escape(separator)
    single = re.findall(rf"(?m)(?:^|{around})'[^'\n]*'(?={around}|$)", head[:20_000])
    quote = "'" if 2 * len(single) > head[:20_000].count("\n") else '"'
    return text, Dialect(separator, quote), wrapped


def unwrapped(text: str) -> str:
    """Lines that a spreadsheet took for single cells, as they were before."""
    return re.sub(r'(?m)^"(.*)"$', lambda line: line[1].replace('""', '"'), text)


def head_of(text: str, dialect: Dialect, origin: str, *, beyond: int = 0) -> Grid:
    """The first rows, which reach past the line `beyond`."""
    start = line_start(text, beyond + 1) if beyond else len(text) - len(text.lstrip("\n"))
    head = text[:start] + _first_lines(text, _SAMPLE_LINES, start)
    lines, mark = head.split("\n"), dialect.separator
    width = max(len(line.split()) if mark == " " else line.count(mark) + 1 for line in lines) or 1
    try:
        return split(head, dialect, origin, width=width)
    except OpenQuoteError:  # the cut fell inside a cell
        closed = split(f"{head}{dialect.quote}\n", dialect, origin, width=width)
        return closed.take(slice(max(len(closed) - 1, 1)))


def line_start(text: str, line: int) -> int:
    """Where a line begins, counted from 1."""
    start = 0
    for _ in range(line - 1):
        if not (start := text.find("\n", start) + 1):
            return len(text)
    return start


def without_blank_end(text: str) -> str:
    """Without the empty lines after the last row."""
    if text[-2:].strip():
        return text
    filled = len(text.rstrip())
    return text[: text.find("\n", filled) + 1] if filled else ""


def settle_quotes(text: str, dialect: Dialect, remarks: Remarks, first_line: int = 1) -> Dialect:
    """RFC 4180 where the text follows it, and else a reading that keeps the rows steady."""
    if dialect.quote is None or dialect.quote not in text:
        return dialect
    if _is_lawful(text, dialect):
        if dialect.separator == "\t" and _joins_whole_rows(text, dialect, remarks.origin):
            remarks.add("quotes", _AS_TEXT)
            return replace(dialect, quote=None)
        return dialect
    readings = {
        replace(dialect, escape="\\"): "took a backslash to escape a quotation mark.",
        dialect: "ignored quotation marks around only part of a cell.",
        replace(dialect, quote=None): _AS_TEXT,
    }
    best, most = None, 0.0
    for reading in readings:
        if reading.escape and (reading.separator == "\\" or not _is_lawful(text, reading)):
            continue
        try:
            grid = split(text, reading, remarks.origin)
        except OpenQuoteError:
            continue
        if reading == dialect and len(grid) < text.count("\n"):
            continue
        grid = grid.take(~grid.blank)
        steadiness = 1.0 if dialect.separator == ONE_COLUMN else _steadiness(grid.widths.tolist())
        if steadiness > most and (reading.quote or not _mostly_quoted(grid.rows(slice(1000)))):
            best, most = reading, steadiness
    if best is None or most < 0.9:
        raise open_quote(text, dialect, remarks.origin, first_line)
    remarks.add("quotes", readings[best])
    return best


def open_quote(text: str, dialect: Dialect, origin: str, first_line: int) -> InputError:
    """The error for a quoted cell that does not end."""
    fault = min(_lawful_length(text, dialect), text.rfind(dialect.quote or ""))
    line = first_line + text.count("\n", 0, fault)
    return InputError(
        f"{origin}, line {line:,}: a quotation mark opens a cell and does not close it. Close it, "
        "double any quotation mark inside a cell, or check separator=."
    )


def _is_lawful(text: str, dialect: Dialect) -> bool:
    return _lawful_length(text, dialect) == len(text)


def _lawful_length(text: str, dialect: Dialect) -> int:
    """Up to where a quotation mark opens a cell and none ends it. The parser would not object."""
    quote = dialect.quote
    marks = re.escape(" \t" if dialect.separator == " " else dialect.separator)
    plain = rf"[^{quote}\\]++|\\." if dialect.escape else rf"[^{quote}]++"
    opens = rf"(?:(?<![^{marks}\n])|(?<=[{marks}] ))"
    cell = rf"{opens}{quote}(?:{plain}|{quote}{quote})*+{quote}(?=[{marks}\n])"
    lawful = re.match(rf"(?s)(?:[^{quote}]++|{cell}|(?!{opens}){quote})*+", text)
    return lawful.end() if lawful else len(text)


def _joins_whole_rows(text: str, dialect: Dialect, origin: str) -> bool:
    """Most writers of tabs quote nothing, so two stray marks can enclose lines that are rows."""
    counts = {line.count("\t") for line in text.split("\n") if line.strip()}
    if len(counts) > 1 or counts == {0}:
        return False
    try:
        return len(split(text, dialect, origin, width=max(counts) + 1)) < text.count("\n")
    except OpenQuoteError:
        return True


def _first_lines(text: str, count: int, start: int = 0) -> str:
    """Up to `count` whole lines, and fewer if they are long."""
    end = start
    for line in range(count):
        end = text.find("\n", end) + 1
        if end == 0:
            return text[start:]
        if end - start > 200_000 and line >= 25:
            break
    return text[start:end]


def _refuse_wide(head: str, origin: str) -> None:
    """Refuse an overlong line before it is split in five ways."""
    longest = max(head.split("\n"), key=len)
    if len(longest) > limits.limit("columns"):
        cells = 1 + max(longest.count(mark) for mark in ",;\t|")
        limits.enforce("columns", cells, origin)
        limits.enforce("cell_length", len(longest) // cells, origin)


def _is_wrapped(head: str, origin: str) -> bool:
    """Whether a spreadsheet took whole rows for single cells, and saved them so."""
    if not head.startswith('"') or not _is_lawful(head, Dialect(ONE_COLUMN)):
        return False
    rows = _sample(head, Dialect(ONE_COLUMN), origin)
    inner = "".join(f"{row[0]}\n" for row in rows)
    return len(rows) > 1 and any(
        _steadiness(list(map(len, _sample(inner, Dialect(mark), origin)))) == 1
        for mark in ",;\t"
        if mark in rows[0][0]
    )


def _starts_with_lone_name(head: str, expected: Collection[str]) -> bool:
    """Whether the first line is the one expected name, and no title above a header with it."""
    first, *others = head.split("\n", 4)[:4]
    cells = {loose(cell) for line in others for cell in re.split(r'[,;\t|"]', line)}
    return [loose(name) for name in expected] == [loose(first)] and loose(first) not in cells


def _sample(head: str, dialect: Dialect, origin: str) -> list[list[str]]:
    grid = head_of(head, dialect, origin)
    return grid.rows(np.flatnonzero(~grid.blank))


def _steadiness(widths: Sequence[int]) -> float:
    """The share of rows that have the commonest width above 1."""
    counts = Counter(width for width in widths if width > 1)
    return max(counts.values(), default=0) / max(1, len(widths))


def _choose_separator(head: str, origin: str) -> str:
    """The separator that gives the steadiest width. Commas and spaces also occur within cells."""
    best, most, first_row = ONE_COLUMN, 0.0, ""
    bare = _QUOTED.sub("_", head).split("\n")
    for mark in (mark for mark in _SEPARATORS if mark in head):
        if most == 1:
            break
        counts = {line.count(mark) for line in bare if line}
        steady = not most and mark != " " and len(counts) == 1 and counts != {0}
        if steady and ('"' not in head or _is_lawful(head, Dialect(mark))):
            return mark  # the usual case, which needs no trial
        rows = _sample(head, Dialect(mark), origin)
        if '"' in head and not _is_lawful(head, Dialect(mark)):
            unquoted = _sample(head, Dialect(mark, None), origin)
            rows = max(rows, unquoted, key=lambda rows: _steadiness(list(map(len, rows))))
        if (steadiness := _steadiness(list(map(len, rows)))) <= most:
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


def _mostly_quoted(rows: list[list[str]]) -> bool:
    quoting = sum(any(cell[:1] == '"' == cell[-1:] for cell in row) for row in rows)
    return 2 * quoting > len(rows)

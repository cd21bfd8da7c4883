"""Read a large, regular file with pandas' parser, so that its numbers never become str objects."""

from __future__ import annotations

import io
import re
from collections.abc import Collection

import pandas as pd

from taskscope.core.errors import InputError
from taskscope.data import limits
from taskscope.data.formats.delimited import Dialect, Grid, first_lines, split
from taskscope.data.formats.layout import column_names, count_footer, default_names, locate_top
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import MISSING
from taskscope.data.values.numbers import decimal_marks

MIN_CHARACTERS = 2_000_000
_SAMPLE_LINES = 200
# No leading zeros, and no more digits than a float keeps.
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?")


def read_regular(
    text: str, dialect: Dialect, settings: Settings, remarks: Remarks, expected: Collection[str]
) -> pd.DataFrame | None:
    """The frame, or None if anything about the file needs the row-by-row reader."""
    if dialect != Dialect(dialect.separator) or dialect.separator not in ",;\t|":
        return None
    if settings.footer or settings.not_missing or settings.decimal == "," or '="' in text:
        return None
    draft = Remarks(remarks.origin)
    try:
        frame = _read(text, dialect, settings, draft, expected)
    except InputError:
        return None
    if frame is not None:
        remarks.extend(draft)
    return frame


def _read(
    text: str, dialect: Dialect, settings: Settings, remarks: Remarks, expected: Collection[str]
) -> pd.DataFrame | None:
    head = first_lines(text, _SAMPLE_LINES)
    grid = split(head, dialect, remarks)
    if len(grid.rows) < 10 or len(grid.rows) != head.count("\n") or not all(grid.rows):
        return None
    top = locate_top(grid.rows, grid.lines, settings, remarks, expected)
    header = None if top.header is None else grid.rows[top.header]
    sample = grid.rows[top.start :]
    names = column_names(header, sample)
    if not sample or any(len(row) != len(names) for row in sample):
        return None
    end = len(text) - text.endswith("\n")
    last = split(text[text.rfind("\n", 0, end) + 1 : end], dialect, remarks).rows
    if not last or not "".join(last[0]).strip() or len(last[0]) != len(names):
        return None
    if count_footer(Grid(sample + last, list(range(len(sample) + 1))), len(names)):
        return None
    columns = [set(column) for column in zip(*sample, strict=True)]
    blanks = {cell for column in columns for cell in column if cell.lower() in MISSING}
    numeric = [
        place
        for place, column in enumerate(columns)
        if column - blanks and all(map(_PLAIN.fullmatch, column - blanks))
    ]
    worded = sorted(set(range(len(names))).difference(numeric))
    if not numeric or "," in decimal_marks(list(columns[place]) for place in worded):
        return None
    skipped = sum(len(line) + 1 for line in head.split("\n")[: top.start])
    lines = text.count("\n", skipped, end) + 1
    limits.enforce_shape(lines, len(names), remarks.origin)
    try:
        frame = pd.read_csv(
            io.BytesIO(text[skipped:].encode()),
            sep=dialect.separator,
            header=None,
            dtype=dict.fromkeys(numeric, float) | dict.fromkeys(worded, "str"),
            na_values={place: [*blanks, ""] for place in numeric},
            keep_default_na=False,
            skipinitialspace=True,
        )
    except ValueError:
        return None
    # pandas pads short rows and joins lines at a stray quote without a word, so count both.
    inside = sum(
        int(frame[place].str.count(re.escape(dialect.separator)).sum()) for place in worded
    )
    separators = text.count(dialect.separator, skipped) - inside
    if frame.shape != (lines, len(names)) or separators != lines * (len(names) - 1):
        return None
    unfilled = frame[numeric].isna().all(axis=1)
    if (unfilled & (frame[worded] == "").all(axis=1)).any() or _ends_in_totals(frame[numeric]):
        return None
    if "" in names[1:] and header is not None:
        return None
    if spelled := sorted(blanks - {""}):
        remarks.add("missing", f"read {quoted(spelled)} among numbers as missing.")
    return frame.set_axis(names if header else default_names(len(names), settings, remarks), axis=1)


def _ends_in_totals(numbers: pd.DataFrame) -> bool:
    last = numbers.iloc[-1]
    return bool((((2 * last - numbers.sum()).abs() < 1e-3 * last.abs()).sum()) >= 2)

"""Tell the notes and totals at the end of a table from its last rows of data."""

from __future__ import annotations

import re

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.formats.grid import Grid
from taskscope.data.formats.header import filled, is_rule, kinds
from taskscope.data.values.measurements import split_open_ends
from taskscope.data.values.numbers import parse_numbers

_FOOTER_ROWS = 20
_SAMPLE_ROWS = 50
_SUMMARY = re.compile(
    r"(grand |sub)?(total[se]?|sum|summe|gesamt|insgesamt|somme|totaal|mean|average|avg|median"
    r"|mittelwert|moyenne|count|min|max|std\.? ?(dev)?|sd|合計|合计|итого)\s*(\(.*\))?:?",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"[#*©]|```$|(sources?|notes?|quelle)\s*:|(generated|exported|printed|created) (on|by|at)\b"
    r"|\(?\d+ (rows?|records?)\b|end of (report|file|data)|page \d+|total( rows| records)?:? ?\d",
    re.IGNORECASE,
)


def count_footer(body: Grid, width: int) -> int:
    """How many rows at the end are notes or totals. In doubt, a row is data."""
    sample = body.take(slice(max(1, min(len(body) // 2, _SAMPLE_ROWS))))
    fill, end = float(np.median(sample.filled())), len(body)
    for place in range(len(body) - 1, max(0, len(body) - 1 - _FOOTER_ROWS), -1):
        if place == end - 1 and _is_footer(body.take(slice(place + 1)), sample, width, fill):
            end = place
        elif (gap := body.lines[place] - body.lines[place - 1] - 1) > 0:
            # A gap, with only sparse rows that start with a word below it.
            previous, *below = body.rows(slice(place - 1, end))
            sparse = all(2 * filled(one) <= fill and kinds(one[:1]) == ["word"] for one in below)
            if sparse and gap > "".join(previous).count("\n"):
                end = min(end, place)
    return len(body) - end


def _is_footer(rows: Grid, sample: Grid, width: int, fill: float) -> bool:
    """Whether the last of `rows` is one. A row of data fills about `fill` cells."""
    (row,), earlier = rows.rows(slice(-1, None)), rows.take(slice(-1))
    column = next((at for at, cell in enumerate(row) if cell.strip()), 0)
    first, above = "".join(row[column : column + 1]).strip(), sample.column(column)
    if not first or first in above:
        return False
    among_numbers = 2 * kinds(above).count("word") < sum(map(bool, above))
    is_word = kinds(split_open_ends([first], [0])[0]) == ["word"]
    if is_rule(row):
        return True
    sparse = 2 * filled(row) <= fill or len(row) != width
    if _REMARK.match(first) and sparse and not any(map(_REMARK.match, above)):
        return True
    if _SUMMARY.fullmatch(first):
        words = earlier.column(column)
        by_chance = first.lower() in ("max", "min", "sd") and not _SUMMARY.fullmatch(words[-1])
        if first not in words and (among_numbers or not by_chance):
            return among_numbers or kinds(row).count("word") == 1
    if filled(row) == 1 and is_word and fill > 1:
        # Among words, only a phrase far longer than the column's own values is a note.
        longest = max((len(word.split()) for word in above), default=0)
        odd = among_numbers or len(first.split()) > longest + 1
        return odd and first not in earlier.column(column)
    if len(row) < width and is_word and among_numbers:
        return "number" not in kinds(row)[2:]
    return len(earlier) >= 4 and _sums_up(row, earlier)


def _sums_up(row: list[str], earlier: Grid) -> bool:
    """Whether each number in a row is the sum of its column."""
    totals = parse_numbers([cell.strip() for cell in row]).values
    places = np.flatnonzero(np.isfinite(totals) & (totals != 0)).tolist()
    for place in places:
        recent = _numbers(earlier.take(slice(-_SAMPLE_ROWS, None)), place)
        if np.nanmax(np.abs(np.append(recent, 0))) >= abs(totals[place]):
            return False
        with np.errstate(all="ignore"):
            if not np.isclose(np.nansum(_numbers(earlier, place)), totals[place], rtol=1e-3):
                return False
    return len(places) >= 2


def _numbers(grid: Grid, place: int) -> Array:
    """(rows,): the column at `place` as floats, with NaN where a cell is not a number."""
    cells = grid.cells[place].to_numpy()
    is_parsed = cells.dtype.kind == "f"
    return np.asarray(cells if is_parsed else parse_numbers(grid.column(place)).values)

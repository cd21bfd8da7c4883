"""From a grid of cells to a frame: set titles, footers and empty rows and columns aside."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from statistics import median

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError
from taskscope.data import limits
from taskscope.data.formats.delimited import Grid
from taskscope.data.formats.header import Top, filled, find_top, is_rule, kinds
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, counted, quoted
from taskscope.data.values.numbers import parse_numbers

_FOOTER_ROWS = 20
_SUMMARY = re.compile(
    r"(grand |sub)?(total[se]?|sum|summe|gesamt|insgesamt|somme|totaal|mean|average|avg|median"
    r"|mittelwert|moyenne|count|min|max|std\.? ?(dev)?|sd|合計|合计|итого)\s*(\(.*\))?:?",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"[#*©]|(sources?|notes?|quelle)\s*:|(generated|exported|printed|created) (on|by|at)\b"
    r"|\(?\d+ (rows?|records?)\b|end of (report|file|data)|page \d+|total( rows| records)?:? ?\d",
    re.IGNORECASE,
)


def to_frame(
    grid: Grid, settings: Settings, remarks: Remarks, expected: Collection[str]
) -> pd.DataFrame:
    """The table in a grid, as str cells under their names."""
    kept = [place for place, row in enumerate(grid.rows) if "".join(row).strip()]
    if not kept:
        raise InputError(f"{remarks.origin} is empty. Give a file with a table in it.")
    rows, lines = [grid.rows[place] for place in kept], [grid.lines[place] for place in kept]
    top = locate_top(rows, lines, settings, remarks, expected)
    if top.start and all(len(row) == 1 for row in rows):
        # In a single column, an empty line is a missing value and keeps its place.
        kept[top.start :] = range(kept[top.start - 1] + 1, kept[-1] + 1)
        rows = [grid.rows[place][:1] or [""] for place in kept]
        lines = [grid.lines[place] for place in kept]
    if empty := kept[-1] - kept[min(top.start, len(kept) - 1)] + 1 - max(1, len(kept) - top.start):
        remarks.add("empty_rows", f"left out {counted(empty, 'empty row')}.")
    header = None if top.header is None else rows[top.header]
    body = Grid(rows[top.start :], lines[top.start :])
    body = _without_footer(body, header, settings.footer, remarks)
    body = _without_interruptions(body, header, remarks)
    names = column_names(header, body.rows)
    limits.enforce_shape(len(body.rows), len(names), remarks.origin)
    _even_out(body, len(names), remarks)
    cells = np.array(body.rows, dtype=object).reshape(len(body.rows), len(names))
    used = [place for place, name in enumerate(names) if name or "".join(cells[:, place]).strip()]
    if len(used) < len(names):
        remarks.add("empty_column", f"left out {counted(len(names) - len(used), 'empty column')}.")
        cells, names = cells[:, used], [names[place] for place in used]
    if header is None:
        names = default_names(len(names), settings, remarks)
    return pd.DataFrame(cells, columns=names, dtype=object, copy=False)


def locate_top(
    rows: list[list[str]],
    lines: list[int],
    settings: Settings,
    remarks: Remarks,
    expected: Collection[str],
) -> Top:
    """Where the header and the data start, by the user's word or by a reported guess."""
    if settings.header == 0:
        return Top(None, 0)
    if settings.header is not None:
        if settings.header not in lines:
            raise InputError(
                f"{remarks.origin} has no row on line {settings.header}. header= is the line with "
                "the column names, counted from 1."
            )
        place = lines.index(settings.header)
        return Top(place, place + 1)
    # With names given, a cell that equals one of them is more likely a value.
    top = find_top(rows, lines, () if settings.names else expected)
    if settings.names and top.header is not None:
        text = f"has a header ({_shown([rows[top.header]])}), so names= was not used"
        remarks.add("header", f"{text}; header=0 overrides.")
    if titles := rows[: top.start if top.header is None else top.header]:
        text = f"left out {counted(len(titles), 'row')} above the table ({_shown(titles)})"
        remarks.add("title", f"{text}; header= overrides.")
    if top.header is not None and (units := rows[top.header + 1 : top.start]):
        text = f"left out {counted(len(units), 'row')} of units under the header ({_shown(units)})"
        remarks.add("title", f"{text}; header= overrides.")
    return top


def column_names(header: list[str] | None, body: list[list[str]]) -> list[str]:
    """A name for each column, which is empty where the header gives none."""
    widths = Counter(map(len, body))
    width = widths.most_common(1)[0][0] if body else 0
    if header is None:
        return [""] * width
    names = [" ".join(cell.split()) for cell in header]
    if len(names) > 1 and names[0].startswith("# "):  # as NumPy writes it
        names[0] = names[0][2:]
    if len(names) == width + 1 and names[0] == "#":
        return names[1:]
    if len(names) == width - 1 and len(widths) == 1 and all(row[-1].strip() for row in body):
        first = [row[0] for row in body]
        if len(set(first)) == len(first) and (first[0] == "1" or kinds(first[:1]) == ["word"]):
            return ["", *names]  # R leaves the column of row names out of the header
    return names


def default_names(count: int, settings: Settings, remarks: Remarks) -> list[str]:
    """The names of a table without a header."""
    if not settings.names:
        text = f"has no header, so its columns are column_1 to column_{count}"
        remarks.add("no_header", f"{text}; header= and names= override.")
        return [f"column_{place}" for place in range(1, count + 1)]
    if len(settings.names) != count:
        raise InputError(
            f"{remarks.origin} has {counted(count, 'column')}, but names= has "
            f"{len(settings.names)}. Give one name for each column."
        )
    return list(settings.names)


def count_footer(body: Grid, width: int) -> int:
    """How many rows at the end are notes or totals."""
    rows, lines = body.rows, body.lines
    sample = rows[: max(1, min(len(rows) // 2, 50))]
    fill = median(map(filled, sample))
    end = len(rows)
    for place in range(len(rows) - 1, max(0, len(rows) - 1 - _FOOTER_ROWS), -1):
        row = rows[place]
        if place == end - 1 and _is_footer(row, rows, place, sample, width, fill):
            end = place
        elif lines[place] > lines[place - 1] + 1 and not any("\n" in c for c in rows[place - 1]):
            # A gap, with only sparse rows that start with a word below it.
            below = rows[place:end]
            if all(2 * filled(one) <= fill and kinds(one[:1]) == ["word"] for one in below):
                end = min(end, place)
    return len(rows) - end


def _is_footer(
    row: list[str],
    rows: list[list[str]],
    place: int,
    sample: list[list[str]],
    width: int,
    fill: float,
) -> bool:
    column, first = next((at, cell.strip()) for at, cell in enumerate(row) if cell.strip())
    above = [other[column].strip() for other in sample if column < len(other)]
    if first in above:
        return False
    among_numbers = 2 * kinds(above).count("word") < sum(map(bool, above))
    is_word = kinds([first]) == ["word"]
    if is_rule(row) or (_REMARK.match(first) and (2 * filled(row) <= fill or len(row) != width)):
        return True
    if _SUMMARY.fullmatch(first):
        earlier = (other[column : column + 1] for other in rows[:place])
        previous = "".join(rows[place - 1][column : column + 1]).strip()
        by_chance = first.lower() in ("max", "min", "sd") and not _SUMMARY.fullmatch(previous)
        if row[column : column + 1] not in earlier and (among_numbers or not by_chance):
            return among_numbers or kinds(row).count("word") == 1
    if filled(row) == 1 and is_word and fill > 1:
        return len(row) == 1 or among_numbers or (fill > 2 and " " in first)
    if len(row) < width and is_word and among_numbers:
        return "number" not in kinds(row)[2:]
    return place >= 4 and _sums_up(row, rows[:place])


def _sums_up(row: list[str], above: list[list[str]]) -> bool:
    """Whether each number in a row is the sum of its column."""
    totals = parse_numbers([cell.strip() for cell in row]).values
    places = np.flatnonzero(np.isfinite(totals) & (totals != 0)).tolist()
    for place in places:
        column = [other[place].strip() for other in above if place < len(other)]
        recent = parse_numbers(column[-50:]).values
        if np.nanmax(np.abs(np.append(recent, 0))) >= abs(totals[place]):
            return False
        with np.errstate(all="ignore"):
            if not np.isclose(np.nansum(parse_numbers(column).values), totals[place], rtol=1e-3):
                return False
    return len(places) >= 2


def _without_footer(
    body: Grid, header: list[str] | None, count: int | None, remarks: Remarks
) -> Grid:
    if count is None:
        width = len(column_names(header, body.rows[:200]))
        count = count_footer(body, width) if body.rows and width > 1 else 0
    if not count:
        return body
    footer = body.rows[-count:]
    text = f"left out {counted(len(footer), 'row')} at the end ({_shown(footer)})"
    remarks.add("footer", f"{text}; footer= overrides.")
    return Grid(body.rows[:-count], body.lines[:-count])


def _without_interruptions(body: Grid, header: list[str] | None, remarks: Remarks) -> Grid:
    """Drop comments, ruled lines and the repeated headers of files that were joined."""
    width = len(column_names(header, body.rows[:200]))
    dropped = {
        place
        for place, row in enumerate(body.rows if width > 1 else ())
        if row == header or is_rule(row) or (row[0][:1] == "#" and _is_comment(row, width))
    }
    if not dropped:
        return body
    where = _lines([body.lines[place] for place in sorted(dropped)])
    remarks.add("comments", f"left out comments, rules or repeats of the header on {where}.")
    kept = [place for place in range(len(body.rows)) if place not in dropped]
    return Grid([body.rows[place] for place in kept], [body.lines[place] for place in kept])


def _is_comment(row: list[str], width: int) -> bool:
    return len(row) < width or (row[0].startswith("# ") and filled(row) == 1)


def _even_out(body: Grid, width: int, remarks: Remarks) -> None:
    """Give every row `width` cells, in place."""
    short = []
    for row, line in zip(body.rows, body.lines, strict=True):
        if len(row) < width:
            short.append(line)
            row += [""] * (width - len(row))
        elif len(row) > width:
            if filled(row[width:]):
                raise InputError(
                    f"{remarks.origin}, line {line:,} has {len(row):,} cells where the table has "
                    f"{width:,}: {_shown([row])}. Put quotation marks around any cell that holds "
                    "the separator, or check separator= and header=."
                )
            del row[width:]
    if short:
        text = f"has too few cells on {_lines(short)}; the last columns were read as missing there."
        remarks.add("short_rows", text)


def _lines(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


def _shown(rows: list[list[str]]) -> str:
    return quoted([" ".join(filter(None, map(str.strip, row))) for row in rows], most=3)

"""From a grid of cells to a frame: set titles, footers and empty rows and columns aside."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, counted, first_few
from taskscope.data.formats.grid import Grid, are_blank
from taskscope.data.formats.header import Top, after_descriptions, filled, find_top, is_rule, kinds
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.numbers import parse_numbers, split_open_ends

_SAMPLE_ROWS = 300
_Rows = list[list[str]]
_FOOTER_ROWS = 20
_FOOTER_SAMPLE = 50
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


@dataclass(frozen=True)
class Layout:
    """What the first rows of a grid say about all others."""

    header: list[str] | None
    names: list[str]  # empty where the header gives none
    start: int  # the first line below the titles and the header
    sample: _Rows  # the first rows of data


def find_layout(
    grid: Grid, settings: Settings, remarks: Remarks, expected: Collection[str]
) -> Layout:
    """Set titles and rows of units aside, and name the columns."""
    kept = np.flatnonzero(~grid.blank)[: _SAMPLE_ROWS + (settings.header or 0)]
    if not len(kept):
        raise InputError(f"{remarks.origin} is empty. Give a file with a table in it.")
    rows, lines = grid.rows(kept), grid.lines[kept].tolist()
    top = _locate_top(rows, lines, settings, remarks, expected)
    header = None if top.header is None else rows[top.header]
    if top.header is not None and (units := rows[top.header + 1 : top.start]):
        text = f"left out {counted(len(units), 'row')} of units or descriptions under the header"
        remarks.add("title", f"{text} ({_shown(units)}); header= overrides.")
    if not top.start:
        start = lines[0]
    elif (below := kept[top.start - 1] + 1) < len(grid):
        start = int(grid.lines[below])
    else:
        start = lines[-1] + 1 + sum(cell.count("\n") for cell in rows[-1])
    return Layout(header, _column_names(header, rows[top.start :]), start, rows[top.start :])


def body_frame(
    body: Grid, layout: Layout, settings: Settings, remarks: Remarks, *, last: bool = True
) -> pd.DataFrame:
    """The rows of data under their names. Only the `last` rows of a file can have a footer."""
    names = layout.names
    # In a single column, an empty line is a missing value and keeps its place.
    if (len(names) > 1 or layout.header is None) and body.blank.any():
        if empty := int(np.trim_zeros(~body.blank).size - (~body.blank).sum()):
            remarks.add("empty_rows", f"left out {counted(empty, 'empty row')}.")
        body = body.take(~body.blank)
    if last:
        body = _without_footer(body, len(names), settings.footer, remarks)
    if len(names) > 1 and len(body):
        body = _without_interruptions(body, layout, remarks)
    cells = _evened_out(body, len(names), remarks)
    used = [p for p, name in enumerate(names) if name or not are_blank(cells[p].to_numpy()).all()]
    if len(used) < len(names):
        remarks.add("empty_column", f"left out {counted(len(names) - len(used), 'empty column')}.")
        cells, names = cells[used], [names[place] for place in used]
    if layout.header is None:
        names = _default_names(len(names), settings, remarks)
    return cells.set_axis(names, axis=1).reset_index(drop=True)


def _locate_top(
    rows: _Rows, lines: list[int], settings: Settings, remarks: Remarks, expected: Collection[str]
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
        return Top(place, after_descriptions(rows, place))
    # With names given, a cell that equals one of them is more likely a value.
    top = find_top(rows, lines, () if settings.names else expected)
    if settings.names and top.header is not None:
        text = f"has a header ({_shown([rows[top.header]])}), so names= was not used"
        remarks.add("header", f"{text}; header=0 overrides.")
    if titles := rows[: top.start if top.header is None else top.header]:
        text = f"left out {counted(len(titles), 'row')} above the table ({_shown(titles)})"
        remarks.add("title", f"{text}; header= overrides.")
    return top


def _column_names(header: list[str] | None, body: _Rows) -> list[str]:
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


def _default_names(count: int, settings: Settings, remarks: Remarks) -> list[str]:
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


def _without_footer(body: Grid, width: int, count: int | None, remarks: Remarks) -> Grid:
    if count is None:
        count = count_footer(body, width) if len(body) and width > 1 else 0
    if not count:
        return body
    footer = body.rows(slice(-count, None))
    text = f"left out {counted(len(footer), 'row')} at the end ({_shown(footer)})"
    remarks.add("footer", f"{text}; footer= overrides.")
    return body.take(slice(-count))


def _without_interruptions(body: Grid, layout: Layout, remarks: Remarks) -> Grid:
    """Drop comments, ruled lines and the repeated headers of files that were joined."""
    header = layout.header or []
    suspects = np.zeros(len(body), dtype=bool)
    for place in range(min(2, body.cells.shape[1])):
        if body.cells.dtypes.iloc[place].kind == "O":
            codes, cells = pd.factorize(body.cells[place].to_numpy())
            name = header[place] if place < len(header) else None
            words = (cell if isinstance(cell, str) else "" for cell in cells)
            marked = [word and (word[0] == "#" or "---" in word or word == name) for word in words]
            suspects |= np.array([*map(bool, marked), False])[codes]
    places = np.flatnonzero(suspects)
    rows = body.rows(places) if len(places) else []
    dropped = [
        place
        for place, row in zip(places.tolist(), rows, strict=True)
        if row == header or is_rule(row) or (row[0][:1] == "#" and _is_comment(row, layout))
    ]
    if not dropped:
        return body
    where = _lines(body.lines[dropped].tolist())
    remarks.add("comments", f"left out comments, rules or repeats of the header on {where}.")
    return body.take(np.delete(np.arange(len(body)), dropped))


def _is_comment(row: list[str], layout: Layout) -> bool:
    """Whether a row that starts with # is no row of data, as #12 or #N/A may start one."""
    if len(row) < len(layout.names) or (row[0].startswith("# ") and filled(row) == 1):
        return True
    usual = [other for other in layout.sample[:20] if other[0][:1] != "#"]
    if 2 * len(usual) <= len(layout.sample[:20]):
        return False
    pairs = list(zip(kinds(row), kinds(usual[0]), strict=False))
    misfits = [own == "word" and kind in ("number", "date") for own, kind in pairs]
    return bool(pairs[0][0]) and (any(misfits) or any(map(str.strip, row[len(layout.names) :])))


def _evened_out(body: Grid, width: int, remarks: Remarks) -> pd.DataFrame:
    """The cells in `width` columns."""
    if body.cells.shape[1] > width and (long := np.flatnonzero(~body.blank_from(width))).size:
        (row,) = body.rows(long[:1])
        raise InputError(
            f"{remarks.origin}, line {body.lines[long[0]]:,} has {len(row):,} cells where the "
            f"table has {width:,}: {_shown([row])}. Put quotation marks around any cell that "
            "holds the separator, or check separator= and header=."
        )
    if width > 1 and (short := body.lines[body.widths < width].tolist()):
        text = f"has too few cells on {_lines(short)}; the last columns were read as missing there."
        remarks.add("short_rows", text)
    if body.cells.shape[1] >= width:
        return body.cells.iloc[:, :width]
    return body.cells.reindex(columns=range(width), fill_value="")


def _lines(lines: list[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {first_few(list(map(str, lines)), 5)}"


def _shown(rows: _Rows) -> str:
    return quoted([" ".join(filter(None, map(str.strip, row))) for row in rows], most=3)


def count_footer(body: Grid, width: int) -> int:
    """How many rows at the end are notes or totals. In doubt, a row is data."""
    sample = body.take(slice(max(1, min(len(body) // 2, _FOOTER_SAMPLE))))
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
        recent = _numbers(earlier.take(slice(-_FOOTER_SAMPLE, None)), place)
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

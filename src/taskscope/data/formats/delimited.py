"""Delimited text as frames: one for each block of lines, however many blocks there are."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from taskscope.core.arrays import slices
from taskscope.data.formats import dialects
from taskscope.data.formats.layout import body_frame, find_layout
from taskscope.data.formats.splitting import ONE_COLUMN, Dialect, OpenQuoteError, split
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import MISSING
from taskscope.data.values.numbers import NO_DOUBT_ABOUT_POINT, decimal_marks

# No leading zeros, and fewer digits before the point than a float keeps.
_PLAIN = re.compile(r"(?:-?(?:0|[1-9]\d{0,12})(?:\.\d+)?(?:[eE][+-]?\d+)?\n)+")
_MANY_VALUES = 20
_PADDED_HEADER = re.compile(r"(?:.*\n){,5}?(?=.*[ \xa0]{2})[^,\n]*\n")
_WIDEST = 2000
_NO_ROW = re.compile(r"\s*(#.*|[-=+_ ]*)")
_NO_CELL = re.compile(r".*  .*|.*,|[-+\d.,eE]+( [-+\d.,eE]+)+")


def read_delimited(
    blocks: Iterator[str], settings: Settings, remarks: Remarks, expected: Collection[str]
) -> Iterator[tuple[pd.DataFrame, str]]:
    """Each block's rows, and the separator. The first block has the header, the last the footer."""
    text = dialects.plain_lines(next(blocks), remarks.origin)
    text, dialect, wrapped = dialects.sniff(text, settings.separator, remarks, expected)
    # Commas that a padded header lacks may be part of the values, as in 1,234 or "Smith, John".
    padded = dialect.separator == "," and _PADDED_HEADER.match(text)
    doubtful = padded or dialect.separator in (" ", ONE_COLUMN)
    spaced = doubtful and settings.separator in (None, " ")
    if spaced and not wrapped and tabbed(text[:50_000].rpartition("\n")[0]):
        text += "".join(dialects.plain_lines(block, remarks.origin) for block in blocks)
        if columns := tabbed(text):
            text, dialect = columns, Dialect("\t", None)
            remarks.add("separator", "read as aligned columns; separator= overrides.")
    dialect = dialects.settle_quotes(text, dialect, remarks)
    head = dialects.head_of(text, dialect, remarks.origin, beyond=settings.header or 0)
    layout = find_layout(head, settings, remarks, expected)
    numeric = _measurements(layout.sample, len(layout.names), settings, dialect.separator)
    verbatim = [*settings.verbatim, *settings.old_names(settings.verbatim)]
    for name in match_names(verbatim, layout.names).values() if verbatim else ():
        numeric.pop(layout.names.index(name), None)
    width = max([len(layout.names), *map(len, layout.sample)])
    text, line = text[dialects.line_start(text, layout.start) :], layout.start
    undecided = layout.header is None or settings.footer  # which columns and rows stay
    while True:
        following = "".join(blocks) if undecided else next(blocks, "")
        following = following and dialects.plain_lines(following, remarks.origin)
        following = dialects.unwrapped(following) if wrapped else following
        if following and undecided:
            text, following = text + following, ""
        if not following:
            text = dialects.without_blank_end(text)
        later = line != layout.start
        own = dialects.settle_quotes(text, dialect, remarks, line) if later else dialect
        try:
            body = split(text, own, remarks.origin, width=width, first_line=line, numeric=numeric)
        except OpenQuoteError:
            raise dialects.open_quote(text, own, remarks.origin, line) from None
        dtypes = body.cells.dtypes.tolist()
        for place, blanks in numeric.items():
            if len(blanks) > 1 and place < len(dtypes) and dtypes[place].kind == "f":
                said = f"read {quoted(sorted(blanks - {''}))} as missing; not_missing= overrides."
                remarks.add("missing", said, layout.names[place] or f"column_{place + 1}")
        line += text.count("\n")
        del text
        yield body_frame(body, layout, settings, remarks, last=not following), dialect.separator
        if not following:
            return
        text = following


def _measurements(
    rows: list[list[str]], width: int, settings: Settings, separator: str
) -> dict[int, set[str]]:
    """The columns of plain numbers, each with the spellings of "missing" that these rows show.

    Columns of few values stay text, in which 1.1 and 1.10 may name two things.
    """
    if settings.decimal == "," or settings.not_missing or len(rows) <= _MANY_VALUES:
        return {}
    columns = [set(column) for column in zip(*(r for r in rows if len(r) == width), strict=False)]
    spellings = {word for word in set().union(*columns) if word.lower() in MISSING}
    numeric, doubtful = {}, set()
    for place, words in enumerate(columns):
        blanks = {""} | (words & spellings)
        filled = words - blanks
        joined = "\n".join([*filled, ""])
        if not _PLAIN.fullmatch(joined):
            continue
        if "." not in joined or _MANY_VALUES < len(filled) == len(set(map(float, filled))):
            numeric[place] = blanks
            if "." in joined and not NO_DOUBT_ABOUT_POINT.search(joined):
                doubtful.add(place)  # 1.234 may be a thousand and more
    others = (list(words) for place, words in enumerate(columns) if place not in numeric)
    if doubtful and (separator != "," or "," in decimal_marks(others)):
        return {place: numeric[place] for place in numeric.keys() - doubtful}
    return numeric


def tabbed(text: str) -> str | None:
    """The text with tabs between its columns, if it is aligned and its spaces would mislead."""
    text = text.replace("\xa0", " ")  # as a web page pads them
    if "  " not in text or "\t" in text or re.search(r'(?<!\S)"', text):
        return None
    lines = text.split("\n")
    places = [place for place, line in enumerate(lines) if not _NO_ROW.fullmatch(line)]
    usual = np.median([len(lines[place]) for place in places[:300]] or 0)
    # Titles and notes stand at the ends, without padding, and apart or of another length.
    for end, step in ((0, 1), (-1, -1)):
        while len(places) > 3 and "  " not in (line := lines[places[end]].rstrip()):
            if abs(len(line) - usual) <= usual / 5 and lines[places[end] + step].strip():
                break
            places.pop(end)
    rows = [lines[place] for place in places]
    if len(rows) < 3 or (width := max(map(len, rows))) > _WIDEST:
        return None
    spans = _spans(rows, width)
    if len(spans) < 2 or all(len(row.split()) == len(spans) for row in rows):
        return None
    for start, stop in spans:
        cells = [row[start:stop].strip() for row in rows[:300]]
        lined_up = sum(bool(_NO_CELL.fullmatch(cell)) for cell in cells)
        if lined_up > len(cells) / 4:  # several columns that are not aligned, or commas part them
            return None
    for place, row in zip(places, rows, strict=True):
        lines[place] = "\t".join(row[start:stop].strip() for start, stop in spans)
    return "\n".join(lines)


def _spans(rows: list[str], width: int) -> list[tuple[int, int]]:
    """Where each column starts and stops: between the places that are blank in every row."""
    body = np.zeros(width, dtype=bool)
    for piece in slices(len(rows) - 1, 10_000):
        letters = np.array(rows[1:][piece], dtype=f"U{width}").view(np.uint32).reshape(-1, width)
        body |= (letters > ord(" ")).any(axis=0)
    head = np.array([letter != " " for letter in rows[0].ljust(width)])
    edges = np.flatnonzero(np.diff(np.r_[False, head | body, False])).reshape(-1, 2).tolist()
    # All values, or a name, may have a space at one place. A piece without name or values belongs
    # to its neighbor, on the side to which the names are aligned. Only row names stand alone.
    rightward = sum(int(head[stop - 1]) - int(head[start]) for start, stop in edges) > 0
    close = [False, *(after[0] == before[1] + 1 for before, after in pairwise(edges)), False]
    joined = [False] * len(close)  # to the piece before
    for k, (start, stop) in enumerate(edges):
        numbered = not k and all(row[start:stop].strip().isdigit() for row in rows[1:300])
        if not (head[start:stop].any() and body[start:stop].any()) and not numbered:
            side = k + 1 if close[k + 1] and (rightward or not close[k]) else k
            joined[side] |= close[side]
    starts = [start for (start, _), inner in zip(edges, joined, strict=False) if not inner]
    return list(pairwise([*starts, width]))

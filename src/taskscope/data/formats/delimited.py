"""Delimited text as frames: one for each block of lines, however many blocks there are."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import pandas as pd

from taskscope.data import limits
from taskscope.data.formats import dialects
from taskscope.data.formats.aligned import tabbed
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
        limits.enforce("rows", len(body), remarks.origin)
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

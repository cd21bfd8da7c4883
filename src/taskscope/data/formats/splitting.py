"""Split text into cells. pandas' parser does it, for every size and every guess at a dialect."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data import limits
from taskscope.data.formats.grid import Grid

ONE_COLUMN = "\x02"  # as a separator, for text that has none
# The parser pads short rows without a word, so each line gets a last cell that shows its end.
_END = "\x03"
RESERVED = "\x00" + ONE_COLUMN + _END
_WIDE = 200
# Any `dtype` makes pandas wrap each column, which costs as much as converting this many cells.
_CELLS_PER_COLUMN = 50
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how exports keep a spreadsheet from dropping zeros


class OpenQuoteError(Exception):
    """The text ends inside a quoted cell."""


@dataclass(frozen=True)
class Dialect:
    """How a file writes its cells. A space as the separator stands for any run of blanks."""

    separator: str
    quote: str | None = '"'
    escape: str | None = None


def split(
    text: str,
    dialect: Dialect,
    origin: str,
    *,
    width: int = 1,
    first_line: int = 1,
    numeric: Mapping[int, Collection[str]] | None = None,
) -> Grid:
    """All rows of `text`, whose lines each end in a line feed, and have about `width` cells.

    The `numeric` columns, each given with its spellings of "missing", become float64 if all their
    cells allow it. That only saves time and memory: all other cells are str.
    """
    mark = dialect.separator if dialect.separator.isascii() else ONE_COLUMN
    marked = text if mark == dialect.separator else text.replace(dialect.separator, mark)
    content = marked.encode(errors="replace").replace(b"\n", f"{mark}{_END}\n".encode())
    lines, numeric = text.count("\n"), dict(numeric or {})
    while True:
        limits.enforce("cells", lines * width, origin)
        cells = _parse(content, Dialect(mark, dialect.quote, dialect.escape), width, numeric)
        if cells is not None and (worded := _not_numbers(cells, numeric)):
            numeric = {place: numeric[place] for place in numeric.keys() - worded}
        elif cells is None or (widths := _widths(cells, numeric)) is None:
            limits.enforce("columns", width, origin)
            if width > len(content):  # an escape character took the end of the last line
                raise OpenQuoteError
            width *= 2
        else:
            break
    cells = cells.iloc[:, : widths.max(initial=1)]
    breaks = np.zeros(len(cells), dtype=int)
    ragged = (widths < cells.shape[1]).any()
    kept_as_text = dialect.quote == '"' and '"' in text and '="' in text
    if len(cells) < lines or mark != dialect.separator or kept_as_text or ragged:
        columns = {place: cells[place].to_numpy() for place in cells}
        for place in columns.keys() - numeric.keys():
            codes, words = pd.factorize(columns[place])
            breaks += np.array([word.count("\n") for word in words], dtype=int)[codes]
            words = [_restored(word, mark, dialect.separator) for word in words]
            columns[place] = pd.Series(np.array(words, dtype=object)[codes], dtype=object)
        cells = pd.DataFrame(columns)
    return Grid(cells, widths, first_line + np.arange(len(cells)) + np.cumsum(breaks) - breaks)


def _parse(
    content: bytes, dialect: Dialect, width: int, numeric: Mapping[int, Collection[str]]
) -> pd.DataFrame | None:
    """None if a row is wider. The parser takes the width from a first row, which is added here."""
    first = dialect.separator.join(["0.0"] * (width + 1)).encode() + b"\n"
    text = [place for place in range(width + 1) if place not in numeric]
    types: dict[str, Any] = {"dtype": dict.fromkeys(text, object) if numeric else object}
    if width >= _WIDE and len(text) * content.count(b"\n") < _CELLS_PER_COLUMN * len(numeric):
        types = {"converters": dict.fromkeys(text, str)}
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(
                io.BytesIO(first + content),
                sep=r"\s+" if dialect.separator == " " else dialect.separator,
                quotechar=dialect.quote or '"',
                quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
                escapechar=dialect.escape,
                skipinitialspace=True,
                skip_blank_lines=False,
                header=None,
                na_filter=bool(numeric),
                na_values={place: list(blanks) for place, blanks in numeric.items()},
                keep_default_na=False,
                **types,
            )
    except pd.errors.ParserError as error:
        if "EOF" in str(error):
            raise OpenQuoteError from error
        return None
    # A copy joins the columns into blocks, without which a wide table's rows are slow to get.
    if not numeric:
        return pd.DataFrame(cells.to_numpy(object)[1:], dtype=object, copy=False)
    return (cells.iloc[1:] if width < _WIDE else cells.iloc[1:].copy()).reset_index(drop=True)


def _not_numbers(cells: pd.DataFrame, numeric: Collection[int]) -> set[int]:
    dtypes = cells.dtypes.tolist()
    return {place for place in numeric if dtypes[place].kind != "f"}


def _widths(cells: pd.DataFrame, numeric: Collection[int]) -> Array | None:
    """Where each row's end stands. None if some row's was cut off."""
    widths, waiting = np.zeros(len(cells), dtype=int), np.arange(len(cells))
    for place in reversed(range(cells.shape[1])):
        if len(waiting) and place not in numeric:
            ends = cells[place].to_numpy()[waiting] == _END
            widths[waiting[ends]], waiting = place, waiting[~ends]
    return None if len(waiting) else widths


def _restored(word: str, mark: str, separator: str) -> str:
    word = word.replace(f"{mark}{_END}\n", "\n").replace(_END, "").replace(mark, separator)
    return kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(word)) else word

"""The sheets of Excel and OpenDocument workbooks, with the types that their cells have."""

import io
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, suggest
from taskscope.data import limits
from taskscope.data.formats.grid import Grid
from taskscope.data.formats.layout import body_frame, find_layout
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# The first and the last row and column of merged cells, counted from 0.
_Merged = list[tuple[tuple[int, int], tuple[int, int]]]


def read_sheets(
    content: bytes, path: Path, settings: Settings, expected: Collection[str]
) -> list[RawTable]:
    """The chosen sheet, or else every visible one that holds something."""
    import python_calamine as calamine

    origin, grids = str(path), {}
    with damage_explained(origin, "workbook"):
        _refuse_far_cells(content, origin)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        if settings.sheet is None:
            shown = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
            names = [one.name for one in book.sheets_metadata if (one.visible, one.typ) == shown]
        else:
            names = [_choose(book.sheet_names, settings.sheet, origin)]
        merged = _merged_in_open_document(content)
        for name in names:
            remarks = Remarks(f"{origin}, sheet {name!r}" if len(book.sheet_names) > 1 else origin)
            sheet = book.get_sheet_by_name(name, load_merged_cells=merged is None)
            if sheet.start is not None:
                ranges = sheet.merged_cell_ranges if merged is None else merged.get(name, [])
                grids[name] = _grid(sheet, ranges, remarks), remarks
    tables = []
    for name, (grid, remarks) in grids.items():
        if not grid.blank.all():
            layout = find_layout(grid, settings, remarks, expected)
            frame = body_frame(grid.take(grid.lines >= layout.start), layout, settings, remarks)
            tables.append(RawTable(name, frame, remarks, path.parent))
    if not tables:
        where = origin if settings.sheet is None else f"{origin}, sheet {names[0]!r}"
        raise InputError(f"{where} is empty. Give a workbook or sheet with a table in it.")
    return tables


def _choose(names: list[str], sheet: str | int, origin: str) -> str:
    wanted = str(sheet)
    if found := match_names([wanted], names).get(wanted):
        return found
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{origin} has no sheet {wanted!r}. {suggest(wanted, names)}")


def _refuse_far_cells(content: bytes, origin: str) -> None:
    """calamine allocates the rectangle around all filled cells, and aborts if it cannot."""
    if not content.startswith(b"PK"):
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            rows, letters = 0, b""
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                rows = max(rows, int(cell[2]))
                letters = max(letters, cell[1].rjust(4))
            columns = 0
            for letter in letters.strip():
                columns = 26 * columns + letter - ord("@")
            limits.enforce("sheet_cells", rows * columns, origin)


def _merged_in_open_document(content: bytes) -> dict[str, _Merged] | None:
    """By sheet, or None for Excel's formats: calamine reports merged cells only for those."""
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive is None or "content.xml" not in archive.namelist():
        return None
    xml = archive.read("content.xml")
    if b"number-rows-spanned" not in xml:
        return {}
    merged: dict[str, _Merged] = {}
    for sheet in ElementTree.fromstring(xml).iter(f"{_TABLE}table"):
        ranges, top = merged.setdefault(sheet.get(f"{_TABLE}name", ""), []), 0
        for row in sheet.iter(f"{_TABLE}table-row"):
            left = 0
            for cell in row:
                down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                if down > 1:
                    ranges.append(((top, left), (top + down - 1, left + across - 1)))
                left += _count(cell, "columns-repeated")
            top += _count(row, "rows-repeated")
    return merged


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _grid(sheet: Any, merged: _Merged, remarks: Remarks) -> Grid:
    """A sheet's cells and row numbers. Cells merged down one column all get the top one's value."""
    limits.enforce("sheet_cells", sheet.height * sheet.width, remarks.origin)
    top, left = sheet.start
    cells = np.array([list(map(_value, row)) for row in sheet.to_python()], dtype=object)
    for (first, column), (last, last_column) in merged:
        inside = 0 <= first - top < len(cells) and 0 <= column - left < sheet.width
        if inside and column == last_column:
            cells[first - top : last - top + 1, column - left] = cells[first - top, column - left]
            remarks.add("merged_cells", "gave cells merged down a column the value at their top.")
    widths = np.full(len(cells), cells.shape[1])
    return Grid(pd.DataFrame(cells, dtype=object), widths, top + 1 + np.arange(len(cells)))


def _value(cell: Any) -> Any:
    """A sheet has only floats for numbers."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return None if cell == "" else cell

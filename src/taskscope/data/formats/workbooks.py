"""The sheets of Excel and OpenDocument workbooks as grids of cells."""

from __future__ import annotations

import io
import re
import zipfile
from typing import Any

from taskscope.core.errors import InputError, suggest
from taskscope.data import limits
from taskscope.data.formats.delimited import Grid
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.names import match_names
from taskscope.data.remarks import Remarks
from taskscope.data.values.cells import spell

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_sheets(
    content: bytes, sheet: str | int | None, origin: str
) -> dict[str, tuple[Grid, Remarks]]:
    """The chosen sheet, or else every visible one that holds something."""
    import python_calamine as calamine

    with damage_explained(origin, "workbook"):
        _refuse_far_cells(content, origin)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is None:
            names = [
                about.name
                for about in book.sheets_metadata
                if about.visible == calamine.SheetVisibleEnum.Visible
                and about.typ == calamine.SheetTypeEnum.WorkSheet
            ]
        else:
            names = [_choose(book.sheet_names, sheet, origin)]
        sheets = {}
        for name in names:
            remarks = Remarks(f"{origin}, sheet {name!r}" if len(book.sheet_names) > 1 else origin)
            grid = _grid(book.get_sheet_by_name(name), remarks)
            if any("".join(row).strip() for row in grid.rows):
                sheets[name] = grid, remarks
    if not sheets:
        where = origin if sheet is None else f"{origin}, sheet {names[0]!r}"
        raise InputError(f"{where} is empty. Give a workbook or sheet with a table in it.")
    return sheets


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


def _grid(sheet: Any, remarks: Remarks) -> Grid:
    if sheet.start is None:
        return Grid([], [])
    limits.enforce("sheet_cells", sheet.height * sheet.width, remarks.origin)
    top, left = sheet.start
    rows = [
        [cell if isinstance(cell, str) else spell(cell) for cell in row]
        for row in sheet.to_python()
    ]
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        inside = 0 <= first - top < len(rows) and 0 <= column - left < sheet.width
        if inside and column == last_column:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
            remarks.add("merged_cells", "gave cells merged down a column the value at their top.")
    return Grid(rows, list(range(top + 1, top + 1 + len(rows))))

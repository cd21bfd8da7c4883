"""The cells of a text file or a sheet, before anything is known about their layout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.data.values.cells import spell


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells hold text or typed values, and "", None or NaN where they hold nothing."""

    cells: pd.DataFrame  # its columns are numbered from 0
    widths: Array  # how many cells each row has
    lines: Array  # the line on which each row starts

    def __len__(self) -> int:
        return len(self.widths)

    def take(self, rows: Array | Mask | slice) -> Grid:
        """These rows."""
        return Grid(self.cells.iloc[rows], self.widths[rows], self.lines[rows])

    def rows(self, rows: Array | slice = slice(None)) -> list[list[str]]:
        """Some rows as text, to judge what they are."""
        values = self.cells.iloc[rows].to_numpy(object).tolist()
        pairs = zip(values, self.widths[rows].tolist(), strict=True)
        return [[c if type(c) is str else _text(c) for c in row[:width]] for row, width in pairs]

    def column(self, place: int) -> list[str]:
        """One column as text without padding."""
        return [_text(cell).strip() for cell in self.cells[place].tolist()]

    def filled(self) -> Array:
        """How many cells of each row hold something."""
        cells = self.cells.to_numpy()
        return np.asarray((~are_blank(cells.ravel())).reshape(cells.shape).sum(axis=1))

    @cached_property
    def blank(self) -> Mask:
        """Which rows hold nothing."""
        return self.blank_from(0)

    def blank_from(self, first: int) -> Mask:
        """Which rows hold nothing from this column on."""
        rows = np.arange(len(self))
        for place in range(first, self.cells.shape[1]):
            rows = rows[are_blank(self.cells[place].to_numpy()[rows])]
            if not len(rows):
                break
        return np.bincount(rows, minlength=len(self)) > 0


def are_blank(cells: Array) -> Mask:
    """Which cells of a column hold nothing."""
    if cells.dtype.kind != "O":
        return np.asarray(pd.isna(cells))
    codes, values = pd.factorize(cells)
    blank = [isinstance(value, str) and not value.strip() for value in values]
    return np.asarray(np.array([*blank, True])[codes])


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return "" if cell is None or cell != cell else spell(cell)

"""What `choose_labels` returns, and the file to fill in."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.atomic import check_replaceable, write_atomically
from taskscope.core.display import display
from taskscope.core.errors import InputError, Notice
from taskscope.core.plain import Result
from taskscope.data.columns.reading import read_table
from taskscope.data.columns.table import Table


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Choice(Result):
    """The rows to label next.

    Attributes
    ----------
    rows
        Their positions in the table that was given, from 0: best first, and the random ones last.
    random
        Whether each was drawn at random.
    gain, random_gain
        The share by which their labels are expected to lower the target's loss, and the same for as
        many random rows. NaN where there is no model yet to compare with.
    labeled, unlabeled
        How many of the target's rows have a label, and how many could be chosen.
    """

    _page = "advice.labeling"

    label: str
    rows: Array
    random: Mask
    gain: float
    random_gain: float
    labeled: int
    unlabeled: int
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    _table: Table = field(repr=False)
    _blanks: tuple[str, ...]  # the columns to fill in

    def table(self, *, all_rows: bool = False) -> pd.DataFrame:
        """The chosen rows by position, with the label's column to fill in. With `all_rows`, the
        table's other rows follow them, so that it can take the table's place."""
        table, rows = self._table, self.rows
        if all_rows:
            rows = np.r_[rows, np.setdiff1d(np.arange(len(table.frame)), rows)]
        columns = {name: _portable(table, name).iloc[rows].array for name in table.dtypes}
        blanks = {name: np.nan for name in self._blanks if not table.find(name)}
        return pd.DataFrame(columns | blanks, index=rows)

    def save(self, path: str | os.PathLike[str], *, all_rows: bool = False) -> Path:
        """Write `table` as a CSV file, which `advise` reads once it is filled in. The positions are
        in a first column without a name, which is not taken for a feature."""
        check_unfilled(Path(path), self.label)
        check_replaceable(Path(path), inputs=[Path(self._table.origin)])
        table = self.table(all_rows=all_rows).convert_dtypes().reset_index(names="")
        return write_atomically(path, display(table, "csv"))


def check_unfilled(path: Path, label: str) -> None:
    """Labels are costly, so the only file that may be replaced is one that still waits for them."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"The rows are written as CSV, so end the name {path} in .csv.")
    if not path.exists():
        return
    with suppress(InputError, KeyError):
        if read_table(path).frame[label].isna().all():
            return
    raise InputError(f"{path} exists, and may hold labels that would be lost. Choose another name.")


def _portable(table: Table, name: str) -> pd.Series:
    """The column as given, but for what only the whole file explains: a few of its rows may not
    show whether the day or the month is first, nor what the comma in 1,234 means."""
    given = pd.Series(table.originals.get(name, table.frame[name]))
    if given.dtype.kind != "O":
        return given
    look, marked = table.look(name), table.settings.decimal or table.separator == ";"
    with suppress(InputError):  # then it is no feature, and stays as it is
        if look == "date":
            days = pd.Series(table.dates(name)[0])
            text = pd.to_datetime((days * 86_400).round(), unit="s").astype(str)
            return text.where(days.notna(), given.to_numpy())
        words = table.cells(name).words
        if look == "number" and any("," in one or (marked and "." in one) for one in words):
            values = pd.Series(table.numbers(name)[0])
            return values.astype(object).where(values.notna(), given.to_numpy())
    return given

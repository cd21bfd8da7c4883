"""Parquet files and partitioned folders, as pieces that can be read anywhere, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from taskscope.core.arrays import Mask
from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats import images
from taskscope.data.formats.records import PARQUET_STARTS, arrow_frame
from taskscope.data.formats.unpacking import damage_explained

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_BATCH_CELLS = 5_000_000
_PIECE_CELLS = 20_000_000


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    path: str  # absolute, so that a worker finds it
    row_groups: tuple[int, ...]
    start: int  # the first row's number in the whole dataset
    rows: int
    keys: dict[str, str | None]  # columns that its folders' names give, as in site=bern

    def frames(
        self,
        columns: Sequence[str] | None = None,
        keep: Callable[[int, Callable[[Sequence[str]], pd.DataFrame]], Mask] | None = None,
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        """Each batch, with the number of its first row.

        `keep` is given that number and a way to see some columns, and marks the rows wanted.
        """
        arrow, start = require("pyarrow", extra="parquet"), self.start
        with damage_explained(self.path, "Parquet file"), _open(self.path) as file:
            held = file.schema_arrow.names
            for batch in file.iter_batches(
                max(_BATCH_CELLS // len(held), 1),
                self.row_groups,
                None if columns is None else [name for name in held if name in columns],
                use_threads=False,
            ):
                table = arrow.Table.from_batches([batch])
                if keep is not None:
                    table = table.filter(keep(start, self._viewer(table)))
                yield start, self._frame(table)
                start += len(batch)

    def _viewer(self, table: Any) -> Callable[[Sequence[str]], pd.DataFrame]:
        return lambda names: self._frame(
            table.select([n for n in table.column_names if n in names])
        )

    def _frame(self, table: Any) -> pd.DataFrame:
        frame = arrow_frame(table) if table.num_columns else pd.DataFrame(index=range(len(table)))
        for name, value in self.keys.items():
            if name not in frame:
                frame[name] = pd.Series(value, frame.index, dtype="str")
        return frame


@dataclass(frozen=True)
class Dataset:
    origin: str
    pieces: tuple[Piece, ...]
    columns: tuple[str, ...]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def read(self) -> pd.DataFrame:
        """All rows at once."""
        limits.enforce_shape(self.rows, len(self.columns), self.origin)
        frames, size = [], 0
        for piece in self.pieces:
            for _, frame in piece.frames():
                size += int(frame.memory_usage().sum())
                limits.enforce("bytes", size, self.origin)
                frames.append(frame)
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def find_dataset(path: Path) -> Dataset | None:
    """The Parquet file at `path`, or all those in the folder, by name. None if there is none."""
    files = _files_in(path) if os.path.isdir(path) else [path] * _is_parquet(path)  # noqa: PTH112
    pieces, columns, start = list[Piece](), dict[str, None](), 0
    for file in files:
        with damage_explained(str(file), "Parquet file"), _open(str(file)) as opened:
            about, names = opened.metadata, opened.schema_arrow.names
        folders = [part.partition("=") for part in file.relative_to(path).parts[:-1]]
        keys = {unquote(k): None if v == _NULL_KEY else unquote(v) for k, eq, v in folders if eq}
        columns |= dict.fromkeys([*names, *keys])
        groups, rows = [], 0
        for group in range(about.num_row_groups):
            groups.append(group)
            rows += about.row_group(group).num_rows
            if rows and (rows * len(names) >= _PIECE_CELLS or group + 1 == about.num_row_groups):
                pieces.append(Piece(str(file.absolute()), tuple(groups), start, rows, keys))
                groups, rows, start = [], 0, start + rows
    return Dataset(str(path), tuple(pieces), tuple(columns)) if files else None


def _files_in(folder: Path) -> list[Path]:
    """Names that start with _ or . are the writers' own, such as _SUCCESS and _temporary."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "_." or "=" in name]
        files = [Path(parent, name) for name in names if name[0] not in "_."]
        if any(file.suffix.lower() in images.SUFFIXES for file in files):
            return []  # a folder of images, whatever tables accompany them
        # Hive and some exports write their files without a suffix.
        found += [
            f for f in files if f.suffix.lower() in _SUFFIXES or (not f.suffix and _is_parquet(f))
        ]
    return sorted(found)


def _is_parquet(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(5) in PARQUET_STARTS
    except (OSError, ValueError):
        return False


def _open(path: str) -> Any:
    if not Path(path).exists():
        raise InputError(
            f"There is no file {path} where it is being read. On a cluster, every worker must see "
            "the sources under the same path."
        )
    # Without a buffer size, a whole row group is read at once, however large.
    return require("pyarrow.parquet", extra="parquet").ParquetFile(
        path, buffer_size=2**18, pre_buffer=False
    )

"""Parquet files and partitioned folders, as pieces that can be read anywhere, a batch at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from taskscope.core.arrays import Mask
from taskscope.core.errors import InputError, counted
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats import images
from taskscope.data.formats.arrow import INT96, PARQUET_STARTS, arrow_frame
from taskscope.data.formats.frames import with_columns
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.names import match_names
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import TEXT

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# These keep old files beside the current ones, and only their logs tell which are which.
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/[v0-9]*.metadata.json*": "an Iceberg table",
}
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
    renamed: dict[str, str]  # its columns that other files spell in another way

    def frames(
        self, columns: Sequence[str] | None = None, keep: Mask | None = None
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        """Each batch, with the number of its first row. `keep` marks the piece's rows to give."""
        arrow, start = require("pyarrow", extra="parquet"), self.start
        with damage_explained(self.path, "Parquet file"), _open(self.path) as file:
            held = {name: self.renamed.get(name, name) for name in file.schema_arrow.names}
            wanted = None if columns is None else [name for name in held if held[name] in columns]
            rows = max(_BATCH_CELLS // len(held), 1)
            for batch in file.iter_batches(rows, self.row_groups, wanted, use_threads=False):
                table = arrow.Table.from_batches([batch])
                if self.renamed:  # which loses what pandas noted of its index
                    table = table.rename_columns([held[name] for name in table.column_names])
                if keep is not None:
                    table = table.filter(keep[start - self.start :][: len(batch)])
                yield start, self._frame(table)
                start += len(batch)

    def _frame(self, table: Any) -> pd.DataFrame:
        frame = arrow_frame(table) if table.num_columns else pd.DataFrame(index=range(len(table)))
        for name, value in self.keys.items():
            if name not in frame:
                frame[name] = pd.Series(value, frame.index, dtype=TEXT)
        return frame


@dataclass(frozen=True)
class Dataset:
    """The pieces of a file, or of all files in a folder."""

    origin: str
    pieces: tuple[Piece, ...]
    columns: tuple[str, ...]
    others: tuple[str, ...]  # the folder's files that are not Parquet

    @property
    def rows(self) -> int:
        """In all pieces, from the files' metadata."""
        return sum(piece.rows for piece in self.pieces)

    def frames(self) -> Iterator[pd.DataFrame]:
        """Each batch, with the columns that only other files have as missing."""
        for piece in self.pieces:
            for _, frame in piece.frames():
                fields = {str(name).partition(".")[0] for name in frame}
                lacking = [n for n in self.columns if n not in frame and n not in fields]
                yield with_columns(frame, dict.fromkeys(lacking))

    def read(self) -> pd.DataFrame:
        """All rows at once."""
        limits.enforce_shape(self.rows, len(self.columns), self.origin)
        frames, size = [], 0
        for piece in self.pieces:
            for _, frame in piece.frames():
                size += int(frame.memory_usage().sum())
                limits.enforce("bytes", size, self.origin)
                frames.append(frame)
        return stacked(frames) if frames else pd.DataFrame(columns=list(self.columns))

    def mention_others(self, remarks: Remarks) -> None:
        """Say which files were left out."""
        if self.others:
            text = f"left out {counted(len(self.others), 'file')}, being no Parquet"
            remarks.add("files_skipped", f"{text}: {quoted(list(self.others))}.")


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Batches one below the other. A category stays one, although each has its own levels."""
    if len(frames) == 1:
        return frames[0].reset_index(drop=True)
    frame = pd.concat(frames, ignore_index=True)
    typed = [n for n, dtype in frames[0].dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    return frame.astype(dict.fromkeys(typed, "category")) if typed else frame


def find_dataset(path: Path) -> Dataset | None:
    """The Parquet file at `path`, or all those in the folder, by name. None if there is none."""
    is_folder = os.path.isdir(path)  # noqa: PTH112, as Path raises on overlong names
    found = _files_in(path) if is_folder else [path]
    files = [f for f in found if (is_folder and f.suffix.lower() in _SUFFIXES) or _is_parquet(f)]
    pieces, columns, start = list[Piece](), dict[str, None](), 0
    for file in files:
        with damage_explained(str(file), "Parquet file"), _open(str(file)) as opened:
            about, names = opened.metadata, opened.schema_arrow.names
        folders = [part.partition("=") for part in file.relative_to(path).parts[:-1]]
        keys = {unquote(k): None if v == _NULL_KEY else unquote(v) for k, eq, v in folders if eq}
        known = match_names(list(dict.fromkeys([*names, *keys])), list(columns))
        keys = {known.get(key, key): value for key, value in keys.items()}
        renamed = {name: first for name, first in known.items() if name != first}
        columns |= dict.fromkeys([*(known.get(name, name) for name in names), *keys])
        whole, groups, rows = str(file.absolute()), [], 0
        for group in range(about.num_row_groups):
            groups.append(group)
            rows += about.row_group(group).num_rows
            if rows and (rows * len(names) >= _PIECE_CELLS or group + 1 == about.num_row_groups):
                pieces.append(Piece(whole, tuple(groups), start, rows, keys, renamed))
                groups, rows, start = [], 0, start + rows
    others = sorted(str(file.relative_to(path)) for file in set(found).difference(files))
    return Dataset(str(path), tuple(pieces), tuple(columns), tuple(others)) if files else None


def _files_in(folder: Path) -> list[Path]:
    """Names that start with _ or . are the writers' own, such as _SUCCESS, unless they are keys."""
    if images.is_image_folder(folder):
        return []
    arrow, dataset = (require(name, extra="parquet") for name in ("pyarrow", "pyarrow.dataset"))
    root = folder.absolute()
    with damage_explained(str(folder), "folder"):
        # With a schema given, no file is opened yet.
        listed = dataset.dataset(root, arrow.schema([]), "parquet", ignore_prefixes=[]).files
    inside = sorted(Path(file).relative_to(root) for file in listed)
    above = [one.parent for one in (root, *root.parents) if "=" in one.name or one.name == "data"]
    tables = {root, *above, *(root / one for file in inside for one in file.parents)}
    for log, kind in _LOGS.items():
        if any(next(one.glob(log), None) for one in tables):
            raise InputError(
                f"{folder} is {kind}, whose folder also holds rows that were deleted or replaced. "
                "Read it with its own library, and give the frame or save that as Parquet."
            )
    visible = (f for f in inside if all(part[0] not in "_." or "=" in part for part in f.parts))
    # A link that leads back up would list each file many times.
    unique = {(folder / f).resolve(): f for f in sorted(visible, key=lambda f: -len(f.parts))}
    return sorted(folder / file for file in unique.values())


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
        path, buffer_size=2**18, pre_buffer=False, **INT96
    )

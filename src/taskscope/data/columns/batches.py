"""Open a large file as a series of tables, so that only one is held at a time."""

from __future__ import annotations

import gzip
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from taskscope.core.errors import InputError
from taskscope.data.columns.reading import as_path, is_path, only_table, open_tables
from taskscope.data.columns.table import Table
from taskscope.data.formats.files import read_text
from taskscope.data.formats.frames import make_table
from taskscope.data.formats.parquet import find_dataset
from taskscope.data.formats.unpacking import damage_explained, decode
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

_BLOCK_BYTES = 8_000_000
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def open_batches(data: Any, settings: Settings, expected: Sequence[str]) -> Iterator[Table]:
    """The rows of one table, in order. Parquet and large delimited files come in batches."""
    rows = 0
    for table in _file_batches(as_path(data), settings, expected) if is_path(data) else ():
        rows += len(table.frame)
        yield table
    if not rows:
        yield only_table(open_tables(data, settings, expected=expected), data)


def _file_batches(path: Path, settings: Settings, expected: Sequence[str]) -> Iterator[Table]:
    """Nothing, if the file has to be read whole."""
    if dataset := find_dataset(path):
        for piece in dataset.pieces:
            for start, frame in piece.frames():
                frame = frame.assign(**dict.fromkeys(set(dataset.columns) - set(frame), None))
                yield make_table(
                    path.stem, frame, _remarks(path, start), settings, folder=path.parent
                )
    elif _is_large_text(path) and not (settings.header or settings.names or settings.footer):
        with (
            damage_explained(str(path), "file"),
            gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
        ):
            yield from _text_batches(file, path, settings, expected)


def _is_large_text(path: Path) -> bool:
    packed = path.suffix.lower() == ".gz"
    try:
        large = path.is_file() and path.stat().st_size * (4 if packed else 1) > 2 * _BLOCK_BYTES
    except (OSError, ValueError):
        return False
    return large and Path(path.stem if packed else path).suffix.lower() in _TEXT_SUFFIXES


def _text_batches(
    file: IO[bytes] | gzip.GzipFile, path: Path, settings: Settings, expected: Sequence[str]
) -> Iterator[Table]:
    """Each block of lines is read under the file's first line, if that is the header."""
    header, start = file.readline(_BLOCK_BYTES), 0
    if b"\0" in header or b"\r" in header.rstrip() or not header.endswith(b"\n"):
        return  # UTF-16, or another line ending
    sample = _block(file, _BLOCK_BYTES // 100)
    try:
        first = _table(header + sample, path, replace(settings, footer=0), expected, 0)
        settings = replace(settings, header=1, separator=first.separator)
        if list(_table(header + sample, path, settings, expected, 0).dtypes) != list(first.dtypes):
            return
    except InputError:
        return
    block = sample + _block(file, _BLOCK_BYTES)
    while block:
        following = _block(file, _BLOCK_BYTES)
        if len(following) < _BLOCK_BYTES // 2:  # a footer is only known below some rows
            block, following = block + following, b""
        options = replace(settings, footer=0) if following else settings
        yield (table := _table(header + block, path, options, expected, start))
        block, start = following, start + len(table.frame)


def _block(file: IO[bytes] | gzip.GzipFile, size: int) -> bytes:
    """Whole lines, ending outside any quoted cell."""
    lines = [file.read(size), file.readline()]
    quotes = sum(line.count(b'"') for line in lines)
    while quotes % 2 and (line := file.readline()):
        lines.append(line)
        quotes += line.count(b'"')
    return b"".join(lines)


def _table(
    content: bytes, path: Path, settings: Settings, expected: Sequence[str], start: int
) -> Table:
    remarks = _remarks(path, start)
    names = [*expected, *settings.old_names(expected)]
    text = decode(content, settings.encoding, remarks)
    return read_text(text, path, remarks, settings, names, folder=path.parent)


def _remarks(path: Path, start: int) -> Remarks:
    return Remarks(f"{path} (counting from row {start + 1:,})" if start else str(path))

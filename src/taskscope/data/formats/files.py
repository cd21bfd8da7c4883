"""Recognize a file by its content, whatever it is called, and read its tables."""

import io
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from taskscope.core.errors import InputError
from taskscope.data.formats import arrow, databases, records, statistical
from taskscope.data.formats.arff import read_arff
from taskscope.data.formats.delimited import read_delimited
from taskscope.data.formats.images import list_images
from taskscope.data.formats.parquet import find_dataset
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.unpacking import Content, decode, is_workbook, open_content
from taskscope.data.formats.workbooks import read_sheets
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

_PACKED = re.compile(r"(\.tar)?\.(gz|bz2|xz|zst|zip|tgz)$", re.IGNORECASE)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)", re.IGNORECASE)
_ARFF = re.compile(r"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.IGNORECASE)
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_BLOCK_BYTES = 8_000_000


def read_path(
    path: Path, settings: Settings, label: str | None, expected: Collection[str], *, whole: bool
) -> Iterator[list[RawTable]]:
    """The table at `path`, or each of its sheets. `expected` names help to find the header.

    Unless they are wanted `whole`, Parquet and large text come in several batches of rows.
    """
    remarks, is_folder = Remarks(str(path)), os.path.isdir(path)  # noqa: PTH112, as Path may raise
    name = path.resolve().name if is_folder else file_stem(path)
    if dataset := find_dataset(path):
        dataset.mention_others(remarks)
        for frame in [dataset.read()] if whole or not dataset.rows else dataset.frames():
            yield [RawTable(name, frame, remarks, path.parent)]
    elif is_folder:
        yield [RawTable(name, list_images(path, label, remarks), remarks, path.parent)]
    else:
        with open_content(path) as content:
            if tables := _read_binary(content, path, settings, expected):
                yield [replace(tables[0], name=name)] if len(tables) == 1 else tables
            else:
                yield from _read_text(content, path, settings, expected, whole)


def file_stem(path: Path) -> str:
    """A file's name without its endings, which is its task's name."""
    return _unpacked_name(path).stem


def _unpacked_name(path: Path) -> Path:
    return Path(_PACKED.sub("", path.name) or path.name)


def _is_workbook(content: Content) -> bool:
    if not content.start.startswith(b"PK\x03\x04"):
        return content.start.startswith(_OLD_EXCEL)
    names = zipfile.ZipFile(content.file).namelist()
    content.file.seek(0)
    return is_workbook(names)


def _read_binary(
    content: Content, path: Path, settings: Settings, expected: Collection[str]
) -> list[RawTable]:
    """Nothing, for text."""
    if _is_workbook(content):
        return read_sheets(content.read(), path, settings, expected)
    name = file_stem(path)
    start, origin, remarks = content.start, content.origin, Remarks(content.origin)
    if start.startswith(databases.SQLITE_START):
        held = content.read() if content.packed or isinstance(content.file, io.BytesIO) else None
        return databases.read_sqlite(path, held, settings)
    if kind := statistical.recognize(start):
        return [statistical.read(content.read(), kind, path, settings, remarks)]
    if start.startswith(arrow.STARTS):
        frame = arrow.read_arrow(content.read(), origin)
    elif start.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        frame = records.read_arrays(content.read(), origin)
    else:
        return []
    return [RawTable(name, frame, remarks, path.parent)]


def _read_text(
    content: Content, path: Path, settings: Settings, expected: Collection[str], whole: bool
) -> Iterator[list[RawTable]]:
    origin, remarks, plain = content.origin, Remarks(content.origin), _unpacked_name(path)
    # UTF-16 cannot be cut at the byte of a line feed.
    size = None if whole or b"\0" in content.start else _BLOCK_BYTES
    blocks = _decoded(content, size, settings.encoding, remarks)
    first = [next(blocks)]
    if _MARKUP.match(first[0]):
        raise InputError(f"{origin} is a web page or XML. Save its table as CSV or Excel.")
    if _JSON.match(first[0]) or plain.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        frame = records.read_json("".join(chain(first, blocks)), origin, expected)
        yield [RawTable(plain.stem, frame, remarks, path.parent)]
    elif _ARFF.match(first[0]):
        frame, weights = read_arff("".join(chain(first, blocks)), remarks)
        yield [RawTable(plain.stem, frame, remarks, path.parent, weights=weights)]
    else:
        # Popped when it is asked for, so that a large text is not held twice.
        texts = chain((first.pop() for _ in range(1)), blocks)
        for frame, separator in read_delimited(texts, settings, remarks, expected):
            yield [RawTable(plain.stem, frame, remarks, path.parent, separator)]


def _decoded(
    content: Content, size: int | None, encoding: str | None, remarks: Remarks
) -> Iterator[str]:
    if size is None:
        yield decode(content.read(), encoding, remarks)[0]
        return
    for block in content.blocks(size):
        text, found = decode(block, encoding, remarks)
        encoding = encoding if found == "utf_8" else found
        yield text

"""Recognize a file by its content, whatever it is called, and read its tables."""

import os
import re
import zipfile
from collections.abc import Collection, Iterator
from functools import partial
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
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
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
    origin, remarks = str(path), Remarks(str(path))
    table = partial(RawTable, file_stem(path), remarks=remarks, folder=path.parent)
    if dataset := find_dataset(path):
        dataset.mention_others(remarks)
        for frame in [dataset.read()] if whole or not dataset.rows else dataset.frames():
            yield [table(frame)]
        return
    if os.path.isdir(path):  # noqa: PTH112, as Path may raise
        yield [table(list_images(path, label, remarks))]
        return
    with open_content(path) as content:
        start = content.start
        if _is_workbook(content):
            yield read_sheets(content.read(), path, settings, expected)
        elif start.startswith(databases.SQLITE_START):
            on_disk = path.is_file() and not content.packed
            yield databases.read_sqlite(path, None if on_disk else content.read(), settings)
        elif kind := statistical.recognize(start):
            yield [statistical.read(content.read(), kind, path, settings, remarks)]
        elif start.startswith(arrow.STARTS):
            yield [table(arrow.read_arrow(content.read(), origin))]
        elif start.startswith((b"PK\x03\x04", b"\x93NUMPY")):
            yield [table(records.read_arrays(content.read(), origin))]
        else:
            blocks = _decoded(content, whole, settings.encoding, remarks)
            first = [next(blocks)]
            # Popped when it is asked for, so that a large text is not held twice.
            texts = chain((first.pop() for _ in range(1)), blocks)
            if _MARKUP.match(first[0]):
                raise InputError(f"{origin} is a web page or XML. Save its table as CSV or Excel.")
            if _JSON.match(first[0]) or _unpacked_name(path).suffix.lower() in _JSON_SUFFIXES:
                yield [table(records.read_json("".join(texts), origin, expected))]
            elif _ARFF.match(first[0]):
                frame, weights = read_arff("".join(texts), remarks)
                yield [table(frame, weights=weights)]
            else:
                for frame, separator in read_delimited(texts, settings, remarks, expected):
                    yield [table(frame, separator=separator)]


def file_stem(path: Path) -> str:
    """A folder's name, or a file's without its endings, which is its task's name."""
    return path.resolve().name if os.path.isdir(path) else _unpacked_name(path).stem  # noqa: PTH112


def _unpacked_name(path: Path) -> Path:
    return Path(_PACKED.sub("", path.name) or path.name)


def _is_workbook(content: Content) -> bool:
    if not content.start.startswith(b"PK\x03\x04"):
        return content.start.startswith(_OLD_EXCEL)
    names = zipfile.ZipFile(content.file).namelist()
    content.file.seek(0)
    return is_workbook(names)


def _decoded(
    content: Content, whole: bool, encoding: str | None, remarks: Remarks
) -> Iterator[str]:
    if whole or b"\0" in content.start:  # UTF-16 cannot be cut at the byte of a line feed
        yield decode(content.read(), encoding, remarks)[0]
        return
    for block in content.blocks(_BLOCK_BYTES):
        text, found = decode(block, encoding, remarks)
        encoding = encoding if found == "utf_8" else found
        yield text

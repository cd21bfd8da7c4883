"""A file's bytes, decompressed and decoded, without ever passing the size limit."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from taskscope.core.errors import InputError, listing
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.remarks import Remarks

_CHUNK = 2**24
_KEPT_UNCOUNTED = 2**28  # beyond this many bytes, the rest is measured before any more is kept
_START = 512
# With every code page to choose from, Western files are taken for cp1250.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Words in these have two bytes above ASCII in a row. Without any, a lone £ would pass for katakana.
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp932", "gbk", "cp949"]
# How much messier than the library's best a reading may be. Its ranking alone takes valid UTF-8
# with £ and ± for Korean, and cp1252 with only € for Cyrillic.
_FAVORED = {"utf_8": 10.0, "cp1252": 0.05}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")


@dataclass(frozen=True)
class Content:
    """What a file holds, or the one file that it packs. Workbooks stay as they are."""

    origin: str
    file: Any
    start: bytes  # by which a format is known
    packed: bool

    def read(self) -> bytes:
        """All of it."""
        with damage_explained(self.origin, "archive" if self.packed else "file"):
            if not self.packed:
                limits.enforce("bytes", self.file.seek(0, io.SEEK_END), self.origin)
                self.file.seek(0)
                return bytes(self.file.read())
            kept, lines = [], 0
            for count, chunk in enumerate(_chunks(self.file, self.origin), 1):
                lines += chunk.count(b"\n")
                limits.enforce("rows", lines - 1, self.origin)
                if len(chunk) == _CHUNK and not any(end in chunk for end in b"\r\n,;\t|"):
                    limits.enforce("cell_length", len(chunk) * chunk.isascii(), self.origin)
                kept.append(chunk)
                if count * _CHUNK > _KEPT_UNCOUNTED:
                    kept.clear()
            self.file.seek(0)
            return b"".join(kept or _chunks(self.file, self.origin))

    def blocks(self, size: int) -> Iterator[bytes]:
        """Whole lines of about this many bytes. A footer is only known below some rows."""
        block = self._lines(size)
        while following := self._lines(size):
            if len(following) < size // 2:
                block += following
            else:
                yield block
                block = following
        yield block

    def _lines(self, size: int) -> bytes:
        """They end outside any quoted cell."""
        most = limits.limit("bytes")
        with damage_explained(self.origin, "archive" if self.packed else "file"):
            lines = [self.file.read(size), self.file.readline(most + 1)]
            quotes, total = sum(line.count(b'"') for line in lines), sum(map(len, lines))
            while quotes % 2 and total <= most and (line := self.file.readline(most + 1)):
                lines.append(line)
                quotes, total = quotes + line.count(b'"'), total + len(line)
        limits.enforce("bytes", total, self.origin)
        return b"".join(lines)


@contextmanager
def open_content(path: Path) -> Iterator[Content]:
    """Packing is known by the first bytes, whatever the file is called."""
    origin, packed = str(path), False
    with ExitStack() as stack:
        file: Any = stack.enter_context(_open(path))
        with damage_explained(origin, "archive"):
            for _ in range(3):  # as in .tar.gz
                if not file.seekable():  # a pipe
                    file = io.BytesIO(b"".join(_chunks(file, origin)))
                start = file.read(_START)
                file.seek(0)
                if (inner := _unpacked(file, start, origin)) is None:
                    break
                file, packed = stack.enter_context(inner), True
            file.seek(0)
        yield Content(origin, file, start, packed)


@contextmanager
def damage_explained(origin: str, kind: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged file, the panics of Rust included.

    A warning that the caller has made an error, such as a deprecation, is no sign of damage.
    """
    try:
        yield
    except (InputError, Warning, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:
        raise InputError(
            f"{origin} is not a readable {kind}: {cause_of(error)}. It may be damaged, cut short "
            "or protected by a password; save or copy it again."
        ) from error


def cause_of(error: BaseException) -> str:
    """A library's own words for what went wrong, on one line."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")


def is_workbook(members: list[str]) -> bool:
    """Whether a zip archive with these files is a spreadsheet."""
    return "content.xml" in members or any(name.startswith("xl/") for name in members)


def decode(content: bytes, encoding: str | None, remarks: Remarks) -> tuple[str, str]:
    """The text and its encoding. The user's `encoding` is for the files that are not Unicode."""
    worded = not content.isascii() and re.search(rb"[\x80-\xff]{2}", content)
    candidates = _ENCODINGS + _OTHER_SCRIPTS * bool(worded)
    readings = from_bytes(
        content, cp_isolation=candidates, threshold=10, preemptive_behaviour=False
    )
    best = readings.best()
    favored = (
        usual
        for usual, allowance in _FAVORED.items()
        for one in readings
        if best and usual in one.could_be_from_charset and one.chaos <= best.chaos + allowance
        if b"\0" not in content[:_START]  # UTF-16 is often valid as either
    )
    found = next(favored, best.encoding if best else "utf_8")
    name = encoding if encoding and not (best and (best.bom or found == "utf_8")) else found
    try:
        text = content.decode(name).rstrip("\x00\x1a").replace("\ufeff", "")
    except LookupError as error:
        raise InputError(f"encoding={name!r} is not known. Try one such as cp1252.") from error
    except UnicodeError as error:
        raise InputError(
            f"{remarks.origin} holds binary data, or text that is not {name}. Name its encoding "
            "with encoding=, or save it again as UTF-8."
        ) from error
    if len(_CONTROL.findall(text[:10_000])) > max(5, min(len(text), 10_000) / 20):
        raise InputError(
            f"{remarks.origin} holds binary data, not a table. Save it as CSV, Excel, Parquet or "
            "JSON Lines."
        )
    if name not in ("utf_8", encoding):
        remarks.add("encoding", f"is not UTF-8, and was read as {name}; encoding= overrides.")
    return text, name


def _open(path: Path) -> Any:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError) as error:
        if address := re.match(r"[\w+]{2,}:(?=[/\\])", str(path)):  # the rest may hold a password
            raise InputError(
                f"{address[0]}//... is an address, not a file. Download a file first. Give a "
                "database as database=, and a table's name or a query in place of each file."
            ) from None
        raise InputError(f"There is no file {path}. Check the path.") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {cause}. Check the file.") from error


def _chunks(file: Any, origin: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        limits.enforce("bytes", size, origin)
        yield chunk


def _unpacked(file: Any, start: bytes, origin: str) -> Any:
    """The stream that `file` packs, or None."""
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return require("pyarrow", extra="parquet").CompressedInputStream(file, "zstd")
    if start[257:263] in (b"ustar\x00", b"ustar "):
        archive, sizes = tarfile.TarFile(fileobj=file), {}
        for member in filter(tarfile.TarInfo.isfile, archive):
            sizes[member.name] = member.size
            limits.enforce("bytes", sum(sizes.values()), origin)
        return archive.extractfile(_only_file(list(sizes), origin))
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        zipped = zipfile.ZipFile(file)
        limits.enforce("bytes", sum(member.file_size for member in zipped.infolist()), origin)
        names = [member.filename for member in zipped.infolist() if not member.is_dir()]
        if not is_workbook(names) and not any(name.endswith(".npy") for name in names):
            return zipped.open(_only_file(names, origin))
    return None


def _only_file(members: list[str], origin: str) -> str:
    visible = [name for name in members if not Path(name).name.startswith(".")]
    if len(visible) != 1:
        raise InputError(
            f"{origin} packs {listing(visible) or 'no file'}, and not one table. Unpack it, and "
            "give the files that you mean."
        )
    return visible[0]

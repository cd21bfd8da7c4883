"""A file's bytes, decompressed and decoded, without ever passing the size limit."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from taskscope.core.errors import InputError, cause_of, listing
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.remarks import Remarks

# As in libpq's and ODBC's strings, and in user:secret@host or Oracle's user/secret@host.
MAY_HOLD_PASSWORD = re.compile(r"(?i)(?:pwd|pass\w*|secret|token|connect)\s*=|^[\w:]{2,}[:/][^/]*@")
_CHUNK = 2**24
_KEPT_UNCOUNTED = 2**28  # beyond this many bytes, the rest is measured before any more is kept
_START = 512
# A table has too few words for the library to choose among all code pages: it takes Western files
# for cp1250, and a lone £ for katakana. Other scripts have whole words above ASCII.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp932", "gbk", "cp949"]
_WORD_ABOVE_ASCII = re.compile(rb"(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z])")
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


def is_workbook(members: list[str]) -> bool:
    """Whether a zip archive with these files is a spreadsheet."""
    return "content.xml" in members or any(name.startswith("xl/") for name in members)


def decode(content: bytes, encoding: str | None, remarks: Remarks) -> tuple[str, str]:
    """The text and its encoding. The user's `encoding` is for the files that are not Unicode."""
    name = "utf_8"
    if not _is_utf_8(content):
        offered = _ENCODINGS + _OTHER_SCRIPTS * bool(_WORD_ABOVE_ASCII.search(content))
        best = from_bytes(content, cp_isolation=offered, threshold=10).best()
        name = best.encoding if best and (best.bom or not encoding) else encoding or name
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


def _is_utf_8(content: bytes) -> bool:
    try:
        return content.decode()[:_START].rstrip("\0").count("\0") < 3  # UTF-16 has many
    except UnicodeError:
        return False


def _open(path: Path) -> Any:
    try:
        return path.open("rb")
    except (OSError, ValueError) as error:
        address = re.match(r"[\w+]{2,}:[/\\]", str(path)) or MAY_HOLD_PASSWORD.search(str(path))
        if address and not os.path.lexists(path):
            raise InputError(
                "An input is an address, not a file, and is not shown since it may hold a "
                "password. Download a file first. Give a database as database=, and a table's "
                "name or a query in place of each file."
            ) from None
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"There is no file {path}. Check the path.") from error
        raise InputError(f"Cannot read {path}: {cause_of(error)}. Check the file.") from error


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

"""A file's bytes, decompressed and decoded, without ever passing the size limit."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from taskscope.core.errors import InputError, listing
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.remarks import Remarks

_CHUNK = 2**24
_KEPT_UNCOUNTED = 2**28  # beyond this many bytes, the rest is measured before any more is kept
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gbk", "cp949", "cp950"]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
# Windows reads the five bytes that cp1252 leaves undefined as Latin-1.
_WINDOWS = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_ESCAPED_TO_WINDOWS = {0xDC00 + byte: _WINDOWS[byte] for byte in range(128, 256)}


def read_bytes(path: Path) -> bytes:
    """The content of a file, or of the one file that it packs. Workbooks stay as they are."""
    origin = str(path)
    try:
        limits.enforce("bytes", path.stat().st_size, origin)
        with path.open("rb") as file:
            content = b"".join(_chunks(file, origin))
    except (FileNotFoundError, NotADirectoryError) as error:
        remote = re.match(r"\w{2,}:/", origin)
        remedy = "Download it first." if remote else "Check the path."
        raise InputError(f"There is no file {origin}. {remedy}") from error
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {origin}: {cause}. Check the file.") from error
    for _ in range(2):  # as in .tar.gz
        with damage_explained(origin, "archive"):
            if (opener := _opener(content, origin)) is None:
                break
            content = _unpacked(opener, origin)
    return content


@contextmanager
def damage_explained(origin: str, kind: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged file, the panics of Rust included."""
    try:
        yield
    except (InputError, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f"{origin} is not a readable {kind}: {cause}. It may be damaged, cut short or "
            "protected by a password; save or copy it again."
        ) from error


def zip_members(content: bytes, origin: str) -> list[str]:
    """The files in a zip archive, whose unpacked size is within the limit."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    limits.enforce("bytes", sum(member.file_size for member in members), origin)
    return [member.filename for member in members if not member.is_dir()]


def is_workbook(members: list[str]) -> bool:
    """Whether a zip archive with these files is a spreadsheet."""
    return "content.xml" in members or any(name.startswith("xl/") for name in members)


def decode(content: bytes, encoding: str | None, remarks: Remarks) -> str:
    """By byte order mark, else as UTF-8, else in the user's `encoding`, else by a guess."""
    wide = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if wide := wide or _unmarked_utf16(content):
        text = _decode_as(content, wide, remarks.origin)
        remarks.add("encoding", f"read as {wide.upper()}.")
    else:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            content = content.removeprefix(codecs.BOM_UTF8)
            text = (
                _decode_as(content, encoding, remarks.origin)
                if encoding
                else _guess(content, remarks)
            )
    text = text.rstrip("\x00\x1a").replace("\ufeff", "")
    head = text[:10_000]
    if len(_CONTROL.findall(head)) > max(5, len(head) / 20):
        raise InputError(
            f"{remarks.origin} holds binary data, not a table. Save it as CSV, Excel, Parquet or "
            "JSON Lines."
        )
    return text.replace("\x00", "")  # fixed-width exports pad with it


def _chunks(file: Any, origin: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        limits.enforce("bytes", size, origin)
        yield chunk


def _unpacked(opener: Callable[[], Any], origin: str) -> bytes:
    kept, lines = [], 0
    for count, chunk in enumerate(_chunks(opener(), origin), 1):
        lines += chunk.count(b"\n")
        limits.enforce("rows", lines - 1, origin)
        if (
            len(chunk) == _CHUNK
            and chunk.isascii()
            and not any(end in chunk for end in b"\r\n,;\t|")
        ):
            limits.enforce("cell_length", len(chunk), origin)
        kept.append(chunk)
        if count * _CHUNK > _KEPT_UNCOUNTED:
            kept.clear()
    return b"".join(kept or _chunks(opener(), origin))


def _opener(content: bytes, origin: str) -> Callable[[], Any] | None:
    """How to open packed content, known by its first bytes."""
    if content.startswith(b"\x1f\x8b"):
        return lambda: gzip.GzipFile(fileobj=io.BytesIO(content))
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", content):
        return lambda: bz2.BZ2File(io.BytesIO(content))
    if content.startswith(b"\xfd7zXZ"):
        return lambda: lzma.LZMAFile(io.BytesIO(content))
    if content.startswith(b"\x28\xb5\x2f\xfd"):
        arrow = require("pyarrow", extra="parquet")
        return lambda: arrow.CompressedInputStream(arrow.BufferReader(content), "zstd")
    if content[257:263] in (b"ustar\x00", b"ustar "):
        archive = tarfile.TarFile(fileobj=io.BytesIO(content))
        name = _only_file([member.name for member in archive if member.isfile()], origin)
        return lambda: archive.extractfile(name)
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        members = zip_members(content, origin)
        if not is_workbook(members) and not any(name.endswith(".npy") for name in members):
            name = _only_file(members, origin)
            return lambda: zipfile.ZipFile(io.BytesIO(content)).open(name)
    return None


def _only_file(members: list[str], origin: str) -> str:
    visible = [name for name in members if not Path(name).name.startswith(".")]
    if len(visible) != 1:
        raise InputError(
            f"{origin} packs {listing(visible) or 'no file'}, and not one table. Unpack it, and "
            "give the files that you mean."
        )
    return visible[0]


def _unmarked_utf16(content: bytes) -> str | None:
    even, odd = content[0:2000:2].count(0), content[1:2000:2].count(0)
    if max(even, odd) > max(10 * min(even, odd), min(len(content), 2000) / 8):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decode_as(content: bytes, encoding: str, origin: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError as error:
        raise InputError(f"encoding={encoding!r} is not known. Try one such as cp1252.") from error
    except UnicodeError as error:
        raise InputError(
            f"{origin} is not valid {encoding} ({error}). Name its encoding with encoding=, or "
            "save it again as UTF-8."
        ) from error


def _guess(content: bytes, remarks: Remarks) -> str:
    escaped = content.decode(errors="surrogateescape")
    head = escaped[:1_000_000]
    invalid = len(re.findall("[\udc80-\udcff]", head))
    if len(re.findall("[\x80-\udbff]", head)) > 3 * invalid:
        remarks.add("undecodable", "mixes UTF-8 with other bytes, which were read as cp1252.")
        return escaped.translate(_ESCAPED_TO_WINDOWS)
    # Accents stand alone among Latin letters, while other scripts come in runs.
    runs = re.findall(rb"[\x80-\xff]+", content[:1_000_000])
    if sum(map(len, runs)) > 1.6 * len(runs):
        from charset_normalizer import from_bytes

        words = re.findall(rb"[^\s,;\"]*[\x80-\xff][^\s,;\"]*", content[:20_000]) or runs[:2000]
        for match in from_bytes(b" ".join(words), cp_isolation=_OTHER_SCRIPTS):
            try:
                text = content.decode(match.encoding)
            except UnicodeDecodeError:
                continue
            remarks.add("encoding", f"guessed the encoding {match.encoding}; encoding= overrides.")
            return text
    remarks.add("encoding", "is not UTF-8, and was read as Windows cp1252; encoding= overrides.")
    return codecs.charmap_decode(content, "strict", _WINDOWS)[0]

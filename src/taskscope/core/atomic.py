"""Writes that replace only our own files, and leave the old ones or the new, never a part.

Reports, summaries, networks and searches say in their content that they are ours. Other CSV and
JSON files have no place for that, so each file is also stamped: the microseconds of its
modification time are set to a checksum of its size. Saving it from any other program removes the
stamp.
"""

import contextlib
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from taskscope.core.errors import InputError, explained

_OUR_START = re.compile(
    rb'<!doctype html>.{,200}"generator" content="taskscope|.{8}{"__metadata__":{"taskscope"'
    rb'|{"kind": "taskscope ',
    re.DOTALL,
)
_MAKE_ROOM = "Choose another place, or make room there."
_OUR_END = re.compile(rb"taskscope_\w+\.npyPK")  # the last name in a zip archive's directory


def check_replaceable(path: Path, *, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that holds one of the `inputs`, or anything that we did not write."""
    if not os.path.lexists(path):
        return
    # Path.exists raises on an input as long as a query.
    if any(os.path.exists(one) and path.exists() and path.samefile(one) for one in inputs):  # noqa: PTH110
        raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    if not is_ours(path):
        raise InputError(
            f"{path} was not written by taskscope, or has been changed or copied since, and "
            "would be lost. Choose another name, or delete it first."
        )


def is_ours(path: Path) -> bool:
    """By its stamp or its content. An empty file has nothing to lose."""
    with contextlib.suppress(OSError):
        if path.is_file():
            size, written = path.stat().st_size, path.stat().st_mtime_ns
            if not size or written % 10**9 == _stamp(size):
                return True
            with path.open("rb") as file:
                start = file.read(300)
                file.seek(max(size - 200, 0))
                return bool(_OUR_START.match(start) or _OUR_END.search(file.read()))
    return False


def _stamp(size: int) -> int:
    """In nanoseconds; never 0, which every file has where times are kept in whole seconds."""
    return 1000 * (1 + zlib.crc32(b"%d" % size) % 999_999)


def write_atomically(
    path: str | os.PathLike[str], content: bytes | Iterable[str], *, ours: bool = False
) -> Path:
    """Write `content` beside `path`, then rename it into place. Text is written as UTF-8.

    `ours` says that the caller knows any file at `path` to be our own.
    """
    path = Path(path)
    if not ours:
        check_replaceable(path)
    with _draft_folder(path.parent, path) as drafts:
        _write(drafts / "new", content)
        (drafts / "new").replace(path)
    return path


def write_together(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """Write several files into `folder`, all or none, leaving its other files alone.

    A new folder appears in one step. In an existing one, all files are written before the first
    is renamed into place, and an error or an interrupt among the renames undoes them.
    """
    exists = folder.exists()
    with _draft_folder(folder if exists else folder.parent, folder) as drafts:
        new, old = drafts / "new", drafts / "old"
        new.mkdir()
        old.mkdir()
        for name, content in files.items():
            _write(new / name, content)
            if (folder / name).exists():
                shutil.copy2(folder / name, old / name)
        if not exists:
            new.replace(folder)
            return
        try:
            for name in files:
                (new / name).replace(folder / name)
        except BaseException:
            for name in files:
                if (new / name).exists():
                    continue
                if (old / name).exists():
                    shutil.move(old / name, folder / name)
                else:
                    (folder / name).unlink()
            raise


@contextlib.contextmanager
def _draft_folder(parent: Path, destination: Path) -> Iterator[Path]:
    drafts = parent / f".taskscope-{os.urandom(6).hex()}.partial"
    try:
        with explained(f"Cannot write {destination}", _MAKE_ROOM, OSError):
            drafts.mkdir(parents=True)
            yield drafts
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _write(path: Path, content: bytes | Iterable[str]) -> None:
    with path.open("xb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            file.writelines(map(str.encode, [content] if isinstance(content, str) else content))
        file.flush()
        os.fsync(file.fileno())
    size, now = path.stat().st_size, path.stat().st_mtime_ns
    with contextlib.suppress(OSError):  # some network drives do not let times be set
        os.utime(path, ns=(now, now - (now - _stamp(size)) % 10**9))

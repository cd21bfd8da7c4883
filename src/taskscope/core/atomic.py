"""Writes that leave either the old files or the new ones, never a part of either."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from taskscope.core.errors import InputError


def write_atomically(path: str | os.PathLike[str], content: bytes | Iterable[str]) -> Path:
    """Write `content` beside `path`, then rename it into place. Text is written as UTF-8."""
    path = Path(path)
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
        drafts.mkdir(parents=True)
        yield drafts
    except OSError as error:
        raise InputError(
            f"Cannot write {destination}: {error.strerror or error}. Choose another place, or "
            "make room there."
        ) from error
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

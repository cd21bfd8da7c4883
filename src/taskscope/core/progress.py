"""A progress bar on stderr that appears only on a terminal, and only once work proves long."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from threading import Lock
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
_one_bar = Lock()


def track(items: Iterable[T], description: str, *, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing how far along they are. Of nested loops, the outermost shows."""
    if not (sys.stderr and sys.stderr.isatty()) or not _one_bar.acquire(blocking=False):
        yield from items
        return
    try:
        yield from _with_bar(items, description, len(items) if isinstance(items, Sized) else total)
    finally:
        _one_bar.release()


def _with_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(escape(description), total=total)
    start = time.monotonic()
    try:
        for item in items:
            if time.monotonic() - start > _PATIENCE_SECONDS:
                bar.start()
            yield item
            bar.advance(task)
    finally:
        if bar.live.is_started:
            bar.stop()

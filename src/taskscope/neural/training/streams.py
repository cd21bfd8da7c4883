"""Batches of any size from data that can only be read in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from taskscope.core.errors import InputError
from taskscope.neural.training.collation import Batch, as_tensors, join, row_count, take


class Stream:
    """Hands out the next rows, and starts again at the end. It holds one batch at a time."""

    def __init__(self, batches: Iterable[Batch], name: str) -> None:
        self._name, self._batches = name, self._endless(batches)
        self._rest: Batch = None

    def take(self, rows: int) -> Batch:
        pieces = []
        while rows:
            batch = next(self._batches) if self._rest is None else self._rest
            pieces.append(take(batch, slice(rows)))
            self._rest = take(batch, slice(rows, None)) if row_count(batch) > rows else None
            rows -= row_count(pieces[-1])
        return join(pieces, self._name)

    def _endless(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        while True:
            batch = None
            for batch in batches:
                yield as_tensors(batch)
            if batch is None:
                raise InputError(f"{self._name} gave no batches. Check that it has rows.")

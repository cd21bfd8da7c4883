"""Batches in the order in which an outer step asks for them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch

from taskscope.core.errors import InputError
from taskscope.neural.training import Batch, seeded


def count_batches(batches: Iterable[Batch]) -> int:
    """The number of batches, which must not be 0. A stream is read through to count them."""
    try:
        count = len(batches)  # type: ignore[arg-type]
    except TypeError:  # a stream
        with seeded(0):
            count = sum(1 for _ in batches)
    if not count:
        raise InputError("The data gave no batches. Check that it has rows.")
    return count


class ReplicaStreams:
    """One round: as many outer steps as take each replica through the data at least once.

    A replica's batches depend on its number, not on which others this process runs.
    """

    def __init__(
        self, batches: Iterable[Batch], count: int, replicas: range, inner_steps: int
    ) -> None:
        self._batches, self._replicas, self._inner_steps = batches, replicas, inner_steps
        self._steps = math.ceil(count / inner_steps)

    def __len__(self) -> int:
        return self._steps * len(self._replicas) * self._inner_steps

    def __iter__(self) -> Iterator[Batch]:
        key = int(torch.randint(2**62, ()))
        streams = [self._endless() for _ in self._replicas]
        for step in range(self._steps):
            for replica, stream in zip(self._replicas, streams, strict=True):
                for inner in range(self._inner_steps):
                    # Shuffling and augmentation draw on the global generator as they go.
                    with seeded(key, replica, step, inner):
                        batch = next(stream)
                    yield batch

    def _endless(self) -> Iterator[Batch]:
        while True:
            yield from self._batches

"""Rows that are picked by number and loaded only when they are used.

Methods that split or resample data index a `Rows` as they would a tensor. Each use reads the
user's Dataset again, through the user's collator, so augmentation is drawn afresh.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from taskscope.core.errors import InputError
from taskscope.neural.training.collation import (
    IGNORED,
    MASK,
    Batch,
    as_tensors,
    join,
    row_count,
    simplified,
    split,
    take,
)

DEFAULT_BATCH_ROWS = 32


class Source:
    """Gives the batch of any row numbers."""

    def fetch(self, places: Tensor) -> Batch:
        raise NotImplementedError

    def batches(self, picks: Iterable[Tensor]) -> Iterator[Batch]:
        return map(self.fetch, picks)


@dataclass(frozen=True, eq=False)
class Held(Source):
    """One batch that is in memory."""

    batch: Batch

    def fetch(self, places: Tensor) -> Batch:
        return take(self.batch, places)


@dataclass(frozen=True, eq=False)
class Collated(Source):
    """A Dataset with its collator. The worker processes of its `loader`, if any, do the reading."""

    dataset: Any
    collate: Callable[[list[Any]], Batch]
    loader: DataLoader[Any] | None = None

    def fetch(self, places: Tensor) -> Batch:
        keys, many = places.tolist(), getattr(self.dataset, "__getitems__", None)
        batch = as_tensors(self.collate(many(keys) if many else [self.dataset[k] for k in keys]))
        if row_count(batch) != len(keys):
            raise InputError(
                f"The collator turned {len(keys)} examples into {row_count(batch)} rows, so they "
                "cannot be picked by number. Give its batches as a list: list(loader)."
            )
        return batch

    def batches(self, picks: Iterable[Tensor]) -> Iterator[Batch]:
        if self.loader is None or not self.loader.num_workers:
            return super().batches(picks)
        kept = ("num_workers", "worker_init_fn", "multiprocessing_context", "prefetch_factor")
        loader = DataLoader(
            self.dataset,
            batch_sampler=[places.tolist() for places in picks],
            collate_fn=self.collate,
            **{name: getattr(self.loader, name) for name in kept},
        )
        return map(as_tensors, loader)


class Parts(Source):
    """Rows that come in parts, such as ready-made batches. `part` gives one by its number."""

    def __init__(self, part: Callable[[int], Batch], sizes: Sequence[int]) -> None:
        self.part, self.starts = part, torch.tensor([0, *sizes]).cumsum(0)

    def fetch(self, places: Tensor) -> Batch:
        """The rows numbered `places`, in that order. Each part that holds any is read once."""
        owners = torch.bucketize(places, self.starts, right=True) - 1
        pieces = [
            loaded(take(self.part(owner), places[owners == owner] - self.starts[owner]))
            for owner in sorted(set(owners.tolist()))
        ]
        return take(join(pieces), owners.argsort(stable=True).argsort())


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a source: whole batches, or with `inputs_only` their inputs."""

    source: Source
    places: Tensor
    batch_size: int = DEFAULT_BATCH_ROWS  # how many are known to fit in memory together
    inputs_only: bool = False
    row_shape: tuple[int, ...] = ()  # of the inputs, if they are one tensor of a fixed shape

    @classmethod
    def of(cls, batch: Batch) -> Self:
        return cls(Held(batch), torch.arange(row_count(batch)))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, places=self.places[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def load(self) -> Batch:
        return self._shown(self.source.fetch(self.places))

    def batches(self, picks: Iterable[Tensor] | None = None) -> Iterator[Batch]:
        """The batch of each of `picks`; by default, all rows in order."""
        picks = torch.split(torch.arange(len(self)), self.batch_size) if picks is None else picks
        return map(self._shown, self.source.batches(self.places[rows] for rows in picks))

    def _shown(self, batch: Batch) -> Batch:
        return plain_inputs(batch) if self.inputs_only else batch


Inputs = Tensor | Rows


def plain_inputs(batch: Batch) -> Batch:
    """A batch's inputs as its only tensor if it has one, and a vector as one column."""
    inputs = simplified(split(batch)[0])
    return inputs[:, None] if getattr(inputs, "ndim", 0) == 1 else inputs


def loaded(rows: Any) -> Batch:
    """`Rows` read into one batch. Anything else is returned as it is."""
    return rows.load() if isinstance(rows, Rows) else rows


def held(inputs: Any) -> Inputs:
    """Loaded inputs in a form that can be indexed by row."""
    return inputs if isinstance(inputs, Tensor | Rows) else Rows.of(inputs)


def picked(rows: Inputs, picks: Iterable[Tensor]) -> Iterator[Batch]:
    """A batch for each tensor of row numbers in `picks`, read when it is asked for."""
    if isinstance(rows, Rows):
        return rows.batches(picks)
    return (rows.index_select(0, places.to(rows.device)) for places in picks)


def in_chunks(rows: Inputs, size: int) -> Iterator[Batch]:
    """All rows in order: `size` of a tensor at a time, or as many as a loader gave."""
    return rows.batches() if isinstance(rows, Rows) else iter(torch.split(rows, size))


def chained(parts: Sequence[Inputs]) -> Inputs:
    """The rows of all parts, one after another."""
    lazy = [part for part in parts if isinstance(part, Rows)]
    if not lazy:
        return join(parts)  # type: ignore[no-any-return]
    sizes = [len(part) for part in parts]
    source, places = Parts(parts.__getitem__, sizes), torch.arange(sum(sizes))
    return replace(lazy[0], source=source, places=places, inputs_only=False)


def row_digests(batch: Batch) -> list[bytes]:
    """A digest of each row's numbers, whatever their precision and however they are padded."""
    mask, parts = None, batch
    if isinstance(batch, Mapping):
        mask = batch.get(MASK)
        parts = [batch[key] for key in sorted(batch) if not key.startswith("decoder_")]
    digests = [hashlib.blake2b(digest_size=12) for _ in range(row_count(batch))]
    for part in parts if isinstance(parts, list | tuple) else [parts]:
        if not isinstance(part, Tensor) or not part.ndim:
            continue
        masked = mask is not None and part.shape[:2] == mask.shape and not (part == IGNORED).any()
        exact = torch.float32 if part.is_floating_point() else torch.int64
        for place, row in enumerate(part.cpu()):
            if mask is not None:  # labels have their own padding, and maybe their own length
                row = row[mask[place].cpu() != 0] if masked else row
                row = row[row != IGNORED]
            digests[place].update((row.to(exact).double() + 0.0).numpy().tobytes())
    return [digest.digest() for digest in digests]


def blank(inputs: Inputs) -> Batch:
    """Two rows of the right form that hold no data, to try a network on."""
    rows = loaded(inputs[torch.tensor([0, 0])])
    if isinstance(rows, Tensor):
        return torch.zeros_like(rows)
    return {key: torch.full_like(part, key == MASK) for key, part in rows.items()}


class Stream:
    """Hands out the next rows, and starts again at the end. It holds one batch at a time."""

    def __init__(self, one_pass: Callable[[], Iterable[Batch]], name: str) -> None:
        self._name, self._batches = name, self._endless(one_pass)
        self._rest: Batch = None

    def take(self, rows: int) -> Batch:
        pieces = []
        while rows:
            batch = next(self._batches) if self._rest is None else self._rest
            pieces.append(take(batch, slice(rows)))
            self._rest = take(batch, slice(rows, None)) if row_count(batch) > rows else None
            rows -= row_count(pieces[-1])
        return join(pieces, self._name)

    def _endless(self, one_pass: Callable[[], Iterable[Batch]]) -> Iterator[Batch]:
        while True:
            batch = None
            for batch in one_pass():
                yield as_tensors(batch)
            if batch is None:
                raise InputError(f"{self._name} gave no batches. Check that it has rows.")

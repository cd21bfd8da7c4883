"""The rows of a whole network's run: which are held out, and in what order the others are drawn.

`mixed_batches` draws them for our loop, and `Settings.dataset` lists the very same for Hugging
Face's Trainer.
"""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, Subset

from taskscope.core.arrays import Array
from taskscope.core.checks import number, seeded_rng
from taskscope.core.errors import InputError, Notice
from taskscope.core.extras import require
from taskscope.core.links import connected
from taskscope.neural.sharing.recipe import by_name
from taskscope.neural.training import collation
from taskscope.neural.training.batches import as_batches, input_digests, is_hub_dataset, is_stream
from taskscope.neural.training.collation import LABELS, Batch
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import Loss, scored_counts
from taskscope.neural.training.reading import as_rows, is_streamed
from taskscope.neural.training.rows import Collated, Held, Rows, Stream, row_digests

_HELD_OUT, _MOST_HELD_OUT = 0.25, 1000
_LEAST_HELD_OUT = 5  # independent rows or groups
CLIP = 1.0  # the largest norm of a gradient


@dataclass(eq=False)
class Corpus:
    """Rows to train on, or batches that can only be read in order."""

    name: str
    data: Rows | Iterable[Batch]
    size: int  # of a long stream, only as many rows as one run could use
    barred: frozenset[bytes] = frozenset()  # digests of the held-out inputs
    skipped: set[bytes] = field(default_factory=set)  # those of them that were met

    def __len__(self) -> int:
        return self.size

    def reader(self, seed: Sequence[int], needed: int) -> Stream:
        """For one seed the rows come in one order, whatever the mixture: that pairs the runs."""
        return Stream(partial(self._one_pass, seeded_rng(*seed), needed), repr(self.name))

    def _one_pass(self, rng: np.random.Generator, needed: int) -> Iterator[Batch]:
        """The batches without their copies of held-out rows."""
        batches = self.data
        if isinstance(batches, Rows):
            order = torch.from_numpy(one_pass(len(batches), needed, rng))
            batches = batches.batches(torch.split(order, batches.batch_size))
        for batch in map(collation.as_tensors, batches):
            keys = row_digests(collation.split(batch)[0]) if self.barred else []
            if copies := self.barred.intersection(keys):
                self.skipped |= copies
                batch = collation.take(batch, torch.tensor([key not in copies for key in keys]))
            if collation.row_count(batch):
                yield batch


@dataclass(frozen=True, eq=False)
class Corpora:
    """`searched` and `whole` list the target first, without and with the rows that are held out."""

    searched: list[Corpus]
    whole: list[Corpus]
    held_out: Rows
    groups: Array  # of the held-out rows
    notes: tuple[Notice, ...]


def read_corpora(
    target: Rows, tasks: Mapping[str, Any], validation: Any, group: Any, needed: int, seed: int
) -> Corpora:
    """`tasks` has the target first, and `needed` is how many rows one run draws."""
    name, *others = tasks
    whole = [Corpus(name, target, len(target))]
    whole += [_corpus(other, tasks[other], needed, seed) for other in others]
    notes = [_long(one) for one in whole if not isinstance(one.data, Rows) and one.size >= needed]
    codes = None if group is None else given_groups(whole, group)
    validation = _HELD_OUT if validation is None else validation
    if isinstance(validation, numbers.Real):
        share = number("validation", validation, low=0, high=0.9, strict=True)
        links = [_copies(target), *([] if codes is None else codes[:1])]
        held, units = _hold_out(connected(links), share, seed)
        held_out = target[held]
        allowed = [~held] + [
            None if codes is None else ~np.isin(codes[k], codes[0][held & (codes[0] >= 0)])
            for k in range(1, len(whole))
        ]
    elif group is not None:
        raise InputError("group decides which rows are held out. Give validation as a share.")
    else:
        held_out, allowed = as_rows(validation, "validation", seed), [None] * len(whole)
        units = _copies(held_out)
    if len(np.unique(units)) < _LEAST_HELD_OUT:
        raise InputError(
            f"{name!r} has {len(np.unique(units))} independent rows or groups to hold out, and "
            f"{_LEAST_HELD_OUT} are needed. Give more rows, finer groups or a larger validation."
        )
    keys = input_digests(held_out)
    # Inputs that take few values are equal by chance, and are no copies.
    barred = frozenset(keys if _mostly_distinct(keys) else ())
    searched = [_without(one, ok, barred) for one, ok in zip(whole, allowed, strict=True)]
    return Corpora(searched, whole, held_out, units, tuple(notes))


def _corpus(name: str, data: Any, needed: int, seed: int) -> Corpus:
    if not is_streamed(data):
        rows = as_rows(data, repr(name), seed, in_order=False)
        return Corpus(name, rows, len(rows))
    batches, size = as_batches(data, needed), 0
    with seeded(seed):
        for batch in batches:
            if (size := size + collation.row_count(collation.as_tensors(batch))) >= needed:
                break
    if not size:
        raise InputError(f"{name!r} gave no batches. Check that it has rows.")
    return Corpus(name, batches, min(size, needed))


def _long(stream: Corpus) -> Notice:
    message = (
        f"{stream.name} is a stream of at least {stream.size:,} rows, which is all that a run can "
        "use. Its first rows stand for it, so shuffle it. Its weight is as if it ended there."
    )
    return Notice("long_stream", stream.name, message)


def _without(corpus: Corpus, allowed: Array | None, barred: frozenset[bytes]) -> Corpus:
    data = corpus.data
    if allowed is not None and not allowed.all():
        if not isinstance(data, Rows) or not allowed.any():
            raise InputError(
                f"{corpus.name!r} is a stream, or has only rows of held-out groups, so those "
                "groups cannot be left out of it. Give it as a Dataset with other groups too."
            )
        data = data[allowed]
    return Corpus(corpus.name, data, len(data) if isinstance(data, Rows) else corpus.size, barred)


def _mostly_distinct(keys: Sequence[bytes]) -> bool:
    return 2 * len(set(keys)) > len(keys)


def _copies(rows: Rows) -> Array:
    """A code that rows with equal inputs share."""
    keys = input_digests(rows)
    codes = pd.factorize(np.array(keys, object))[0] if _mostly_distinct(keys) else range(len(keys))
    return np.asarray(codes)


def _hold_out(units: Array, share: float, seed: int) -> tuple[Array, Array]:
    """Whole units at random, up to about `share` of the rows; and the held-out rows' units."""
    sizes = np.bincount(units)
    order = seeded_rng(seed).permutation(len(sizes))
    enough = np.searchsorted(sizes[order].cumsum(), min(share * len(units), _MOST_HELD_OUT)) + 1
    held = np.isin(units, order[: min(max(enough, _LEAST_HELD_OUT), len(sizes) - 1)])
    return held, units[held]


def one_pass(rows: int, needed: int, rng: np.random.Generator) -> Array:
    """The order of a corpus's rows. A large one is sampled, and never shuffled whole."""
    return rng.choice(rows, min(rows, needed), replace=False)


def batch_counts(shares: Array, batch_size: int, steps: int) -> Iterator[list[int]]:
    """For each step, the rows of each corpus. A row goes to the one furthest behind its share.

    That has the mean of drawing at random, and far less noise between runs.
    """
    owed = np.zeros(len(shares))
    for _ in range(steps):
        counts = [0] * len(shares)
        for _ in range(batch_size):
            owed += shares
            counts[k := int(owed.argmax())] += 1
            owed[k] -= 1
        yield counts


def mixed_batches(
    corpora: Sequence[Corpus], shares: Array, batch_size: int, steps: int, seed: int
) -> Iterator[list[Batch]]:
    """`steps` batches whose rows come from the corpora in these shares."""
    readers = [one.reader((seed, k), steps * batch_size) for k, one in enumerate(corpora)]
    for counts in batch_counts(shares, batch_size, steps):
        parts = [reader.take(n) for reader, n in zip(readers, counts, strict=True) if n]
        with suppress(ValueError):  # parts that cannot be padded alike pass one at a time
            parts = [collation.join(parts)]
        yield parts


def mixed_loss(loss: Loss) -> Loss:
    """The mean over all rows of a mixed batch, or over all of its tokens that have labels."""

    def mean(model: nn.Module, parts: Sequence[Batch]) -> Tensor:
        counts = [int(scored_counts(part).sum()) for part in parts]
        terms = [
            loss(model, part) * n / sum(counts) for part, n in zip(parts, counts, strict=True) if n
        ]
        return torch.stack(terms).sum() if terms else torch.zeros(())

    return mean


def given_groups(tasks: Sequence[Any], groups: Any) -> list[Array]:
    """For each task, a code for each row, or -1 where it has no group."""
    names = [task.name for task in tasks]
    named = by_name("group", groups, names) if isinstance(groups, Mapping) else {names[0]: groups}
    parts = []
    for task in tasks:
        given = named.get(task.name)
        parts.append(np.asarray([None] * len(task) if given is None else given).astype(object))
        if parts[-1].shape != (len(task),):
            raise InputError(
                f"{task.name!r} has {len(task)} rows, and groups of shape {parts[-1].shape}. Give "
                "one group per row."
            )
    return np.split(pd.factorize(np.concatenate(parts))[0], np.cumsum(list(map(len, parts)))[:-1])


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all runs of a whole network have in common. A checkpoint's fingerprint includes it."""

    steps: int
    batch_size: int
    lr: float
    weight_decay: float
    seed: int

    @property
    def warm_up(self) -> int:
        """A tenth of the steps. Its first has the rate 0, so a warm-up of one would be a waste."""
        return self.steps // 10 if self.steps >= 20 else 0

    def rate(self, step: int) -> float:
        """It rises from 0 and falls to 0, along straight lines."""
        warm = self.warm_up
        share = step / warm if step < warm else (self.steps - step) / (self.steps - warm)
        return self.lr * max(share, 0)

    def arguments(self, stop: int) -> dict[str, Any]:
        """For the first `stop` steps, after which the rate has not yet reached 0."""
        return {
            "max_steps": stop,
            "per_device_train_batch_size": self.batch_size,
            "learning_rate": self.lr,
            "weight_decay": self.weight_decay,
            "max_grad_norm": CLIP,
            "warmup_steps": self.warm_up,
            "lr_scheduler_type": "polynomial",
            "lr_scheduler_kwargs": {"lr_end": self.rate(stop)},
            "train_sampling_strategy": "sequential",
        }

    def dataset(self, tasks: Mapping[str, Any], shares: Array, sizes: Array, stop: int) -> Any:
        """The rows of those steps, one batch after another."""
        counts = np.array(list(batch_counts(shares, self.batch_size, stop)))
        owners = np.tile(np.arange(len(shares)), stop).repeat(counts.ravel())
        parts = [
            self._drawn(name, data, k, sizes[k], counts[:, k].sum())
            for k, (name, data) in enumerate(tasks.items())
            if counts[:, k].any()
        ]
        order = owners.argsort(kind="stable").argsort().tolist()
        if not all(is_hub_dataset(examples) for examples, _ in parts):
            return Subset(ConcatDataset([Subset(*part) for part in parts]), order)
        selected = [examples.select(places) for examples, places in parts]
        common = [c for c in selected[0].column_names if all(c in s.features for s in selected)]
        first, *others = (one.select_columns(common) for one in selected)
        alike = [s if s.features == first.features else s.cast(first.features) for s in others]
        return require("datasets", extra="dev").concatenate_datasets([first, *alike]).select(order)

    def _drawn(self, name: str, data: Any, k: int, size: int, count: int) -> tuple[Any, list[int]]:
        """The examples of task `k`, and the places of the `count` that a run reads."""
        if is_stream(stream := getattr(data, "dataset", data)):
            first = list(itertools.islice(stream, count))
            return first, [place % len(first) for place in range(count)]
        rows = as_rows(data, repr(name), self.seed, in_order=k == 0)
        rng = seeded_rng(self.seed, k)
        if len(rows) != size or not isinstance(rows.source, Collated | Held):
            raise InputError(
                f"{name!r} must be the {size:,} rows that the advice was made from, and not in "
                "ready-made batches. Give the same Dataset."
            )
        needed = self.steps * self.batch_size
        passes = [one_pass(size, needed, rng) for _ in range(count // min(size, needed) + 1)]
        places = rows.places[np.concatenate(passes)[:count]].tolist()
        if isinstance(rows.source, Collated):
            return rows.source.dataset, places
        inputs, labels = collation.split(whole := rows.source.batch)
        if isinstance(inputs, Mapping) and labels is not None:
            whole = {**inputs, LABELS: labels}
        return [collation.take(whole, place) for place in places], list(range(count))

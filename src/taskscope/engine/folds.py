"""Splits of the target, each with the source rows that may be used beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array, Mask, deal
from taskscope.core.errors import InputError
from taskscope.core.seeds import Seed
from taskscope.engine.sample import Sample

_FIRST_BLOCK = 0.4  # with times: the share of rows that is only ever trained on


@dataclass(frozen=True, eq=False)
class Fold:
    train: Array
    test: Array
    allowed: tuple[Mask, ...]  # for each source

    @cached_property
    def allows_all(self) -> bool:
        return all(mask.all() for mask in self.allowed)

    def sources(self, sources: Sequence[Sample]) -> list[Sample]:
        return [s if m.all() else s[m] for s, m in zip(sources, self.allowed, strict=True)]


def make_folds(
    target: Sample, sources: Sequence[Sample], *, seed: Seed, count: int = 5
) -> list[Fold]:
    """Hold out whole groups, from every task; with times, hold out all that comes later too."""
    groups = np.arange(len(target)) if target.groups is None else target.groups
    if target.times is None:
        blocks = _random_blocks(target, groups, count, seed)
    elif _is_panel(groups, target.times, blocks := _time_blocks(target.times, count)):
        periods = _time_blocks(target.times, 2)
        parts = _random_blocks(target, groups, -(-count // len(periods)), seed)
        blocks = [own for one in periods for part in parts if len(own := np.intersect1d(one, part))]
    folds = []
    for test in blocks:
        held = groups[test]
        start = np.inf if target.times is None else target.times[test].min()
        train = np.flatnonzero(_usable(groups, target.times, held, start, len(target)))
        allowed = [_usable(s.groups, s.times, held, start, len(s)) for s in sources]
        if len(train) >= 2:
            folds.append(Fold(train, test, tuple(allowed)))
    if len(np.unique(groups[np.concatenate([[], *(f.test for f in folds)]).astype(int)])) < 3:
        raise InputError(
            "The target cannot be validated: it needs at least 3 groups to hold out, and with "
            "time= they must come later than some other rows. Give more rows, or a finer column "
            "as group= or time=."
        )
    return folds


def _usable(groups: Array | None, times: Array | None, held: Array, start: float, n: int) -> Mask:
    usable = np.ones(n, dtype=bool) if groups is None else ~np.isin(groups, held)
    return usable if times is None else usable & (times < start)


def _is_panel(groups: Array, times: Array, blocks: list[Array]) -> bool:
    """Whether the groups of a period have so many of the earlier rows that they must take turns."""
    lost = [np.isin(groups[times < times[own].min()], groups[own]) for own in blocks]
    return sum(map(np.sum, lost)) > sum(map(len, lost)) / 3


def _random_blocks(target: Sample, groups: Array, count: int, seed: Seed) -> list[Array]:
    """Deal shuffled groups into blocks, class by class, so that rare classes spread evenly."""
    block = deal(groups, target.likelihood.strata(target.labels), count, seed)
    return [np.flatnonzero(block == k) for k in np.unique(block)]


def _time_blocks(times: Array, count: int) -> list[Array]:
    """The rows of up to `count` consecutive periods of about equal size, which follow the earliest
    `_FIRST_BLOCK` of the rows. Equal times stay together."""
    shares = np.linspace(_FIRST_BLOCK, 1, count, endpoint=False)
    starts = np.unique(np.quantile(times, shares, method="higher"))
    block = np.searchsorted(starts, times, side="right")
    return [np.flatnonzero(block == k) for k in np.unique(block[block > 0])]

"""Split large sources into a sample, which is held, and remainders, which are only summed.

Whether a row is drawn depends on its place in the input and on the seed alone, so a frame, a
file and a cluster all draw the same rows.

The sample decides the column types, the kernel, the loadings and the checks. The remainders give
the Gaussian process and the pooled gains their sufficient statistics. Boosting sees up to 500,000
of their rows, within 48 MB.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array, Mask, slices
from taskscope.data.tasks.taskset import MAX_LEVELS, NUMERIC_FORMS, Task, TaskSet

_ROWS_OF_ALL_SOURCES = 80_000
_FEWEST_ROWS, _MOST_ROWS = 600, 24_000  # of one source
_MOST_COLUMNS = 500  # once encoded; the sums grow with its square
_CHUNK_CELLS = 2_000_000


def sampling_rate(rows: int, sources: int) -> float:
    """The share to draw of a source with this many labeled rows."""
    wanted = min(max(_ROWS_OF_ALL_SOURCES // max(sources, 1), _FEWEST_ROWS), _MOST_ROWS)
    return wanted / rows if rows > 1.25 * wanted else 1.0


def drawn(positions: Array, rate: Array | float, seed: int) -> Mask:
    """Marks about `rate` of the positions, by the SplitMix64 hash of each."""
    bits = (positions.astype(np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((bits >> np.uint64(11)) < rate * 2.0**53)


def why_not_summed(tasks: TaskSet) -> str | None:
    """What keeps sums from standing in for these tasks' rows, if anything."""
    if tasks.target.times is not None:
        return "time="
    if any(column.form in ("text", "image") for column in tasks.schema):
        return "text or images"
    heads = [task.features.iloc[:2000] for task in (tasks.target, *tasks.sources[:3])]
    most = MAX_LEVELS + 1  # and one for "missing"
    width = sum(
        1 if c.form in NUMERIC_FORMS else min(max(h[c.name].nunique() for h in heads), most)
        for c in tasks.schema
    )
    return f"more than {_MOST_COLUMNS} columns" if width > _MOST_COLUMNS else None


@dataclass(frozen=True, eq=False)
class HeldRemainder:
    """One chunk of a source's rows that are in memory."""

    tasks: TaskSet  # with that source alone
    rows: Array
    is_held = True

    def chunks(self) -> Iterator[TaskSet]:
        yield replace(self.tasks, sources=(_take(self.tasks.sources[0], self.rows),))


def thin(tasks: TaskSet, seed: int, sampled: Collection[str] = ()) -> TaskSet:
    """Keep a sample of each large source, apart from those that are `sampled` already."""
    rates = [
        1.0 if source.name in sampled else sampling_rate(len(source.labels), len(tasks.sources))
        for source in tasks.sources
    ]
    if min(rates, default=1) == 1 or tasks.counted or why_not_summed(tasks):
        return tasks
    sources, remainders = [], []
    for source, rate in zip(tasks.sources, rates, strict=True):
        kept = drawn(source.positions, rate, seed)
        if source.groups is not None and tasks.target.groups is not None:
            kept |= np.isin(source.groups, tasks.target.groups)  # folds hold these rows out
        sources.append(source if kept.all() else _take(source, np.flatnonzero(kept)))
        alone = replace(tasks, sources=(source,), remainders=(), warnings=(), unlabeled=None)
        rest, step = np.flatnonzero(~kept), max(_CHUNK_CELLS // len(tasks.schema), 1)
        remainders += [HeldRemainder(alone, rest[some]) for some in slices(len(rest), step)]
    return replace(tasks, sources=tuple(sources), remainders=(*tasks.remainders, *remainders))


def _take(task: Task, rows: Array) -> Task:
    # A user's own estimator is never given a sample.
    return replace(task, untouched=task.features).take(rows)

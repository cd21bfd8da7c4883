"""Load tasks without holding large Parquet sources: count them, sample them, stream the rest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, explained
from taskscope.core.parallel import each_job, run_jobs
from taskscope.data import limits
from taskscope.data.columns.reading import as_path, is_path, open_tables
from taskscope.data.columns.table import Table
from taskscope.data.columns.tidying import make_table
from taskscope.data.formats.files import file_stem
from taskscope.data.formats.parquet import Dataset, Piece, find_dataset, stacked
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import loose, match_names
from taskscope.data.remarks import Remarks
from taskscope.data.tasks.inputs import Input, rows_by_task, task_key
from taskscope.data.tasks.loading import Plan, Request, align_tasks, plan_tasks
from taskscope.data.tasks.sampling import drawn, sampling_rate, thin, why_not_summed
from taskscope.data.tasks.taskset import TaskSet
from taskscope.data.values.cells import spell, value_key

_CELLS_TO_READ_WHOLE = 250_000_000  # where sums cannot stand in for rows
_CHUNK_WARNINGS = ("not_numbers", "column_unusable")  # others may be accidents of the cut


def load_sampled(
    data: Any, sources: Any, request: Request, *, seed: int, jobs: int | None
) -> TaskSet:
    """Like `load_tasks`, but a large source is a sample, and its other rows are remainders."""
    request = replace(request, untouched_sources=False)  # an estimator is never given a sample
    sampler = Sampler(request, seed, jobs)
    inputs, task_column = request.split(data, sources, sampler.open)
    tasks, plan = plan_tasks(inputs, task_column, request)
    if not sampler.sampled:
        return thin(tasks, seed)
    obstacle = why_not_summed(tasks)
    cells = sum(dataset.rows * len(dataset.columns) for dataset in sampler.sampled.values())
    if obstacle and cells <= _CELLS_TO_READ_WHOLE:
        return align_tasks(*request.split(data, sources), request)
    if obstacle:
        message = (
            f"The sources are too large to hold, and with {obstacle} they cannot be streamed. The "
            "advice is about a random sample of each, and all other rows get weight 0."
        )
        return replace(tasks, warnings=(*tasks.warnings, Notice("sampled", None, message)))

    target, streams = _cut_out(inputs[0], tasks.target.positions), list[Stream]()
    sampled = [found for found in inputs[1:] if found.table in sampler.sampled]
    again = replace(request, ignore=(), auxiliary=(), task=task_column)
    for table, group in groupby(sampled, key=lambda found: found.table):
        own = list(group)
        names, taken = [found.name for found in own], table.place(np.arange(len(table.frame)))
        for piece in sampler.sampled[table].pieces:
            low, high = np.searchsorted(taken, [piece.start, piece.start + piece.rows])
            source = names, table.learned, own[0].start
            streams.append(Stream(piece, taken[low:high], *source, target, again, plan))
    return thin(replace(tasks, remainders=tuple(streams)), seed, [one.name for one in sampled])


@dataclass(frozen=True, eq=False)
class Stream:
    """The rows of one piece that are not in the sample. Whoever runs it reads the file."""

    piece: Piece
    taken: Array  # the numbers of its rows in the sample
    names: list[str]  # of the sources in its dataset
    conventions: dict[str, str]  # as the sample showed them
    start: int  # how many input rows come before the dataset's first
    target: Input
    request: Request
    plan: Plan
    is_held = False

    def chunks(self) -> Iterator[TaskSet]:
        """A batch at a time, aligned with the target as the sample was."""
        own, origin = self.target.table, f"{self.piece.path} (among the rows that were streamed)"
        for first, frame in self.piece.frames():
            remarks = Remarks(origin, None if self.request.task else self.names[0])
            table = make_table(RawTable("batch", frame, remarks, own.folder), self.request.settings)
            table.assumed, table.places = self.conventions, first + np.arange(len(frame))
            wanted = ~np.isin(table.places, self.taken)
            # Each batch gets a table of its own for the target, or threads would share its caches.
            inputs = [replace(self.target, table=replace(own, remarks=Remarks(own.origin)))]
            for name, rows in self._sources(table).items():
                if len(rows := rows[wanted[rows]]):
                    inputs.append(Input(name, table, rows, len(own.frame), self.start))
            tasks, _ = plan_tasks(inputs, self.request.task, self.request, self.plan)
            warnings = [one for one in remarks.notices() if one.code in _CHUNK_WARNINGS]
            yield replace(tasks, warnings=tuple(warnings))

    def _sources(self, table: Table) -> dict[str, Array]:
        """The rows of each source in a batch. A file that lacks a column has no labeled row."""
        task, settings = self.request.task, self.request.settings
        if not all(table.find(name) for name in (self.request.label, task) if name):
            return {}
        if task is None:
            return {self.names[0]: np.arange(len(table.frame))}
        found = {task_key(name, settings): rows for name, rows in rows_by_task(table, task).items()}
        known = {task_key(name, settings): name for name in self.names}
        return {known[key]: rows for key, rows in found.items() if key in known}


class Sampler:
    """Opens tables as usual, but a large Parquet source as a sample of its rows."""

    def __init__(self, request: Request, seed: int, jobs: int | None) -> None:
        self.request, self.seed, self.jobs = request, seed, jobs
        self.sampled: dict[Table, Dataset] = {}
        self.offset = 0

    def open(self, data: Any, name: str | None, sources: int) -> list[Table]:
        """`sources` counts the tables beside the target's, and is 0 for that one."""
        request, path = self.request, as_path(data) if is_path(data) else None
        dataset = find_dataset(path) if path and (sources or request.task is not None) else None
        if path and dataset and (table := self._sample(dataset, path, sources)):
            tables, self.sampled[table] = [table], dataset
        else:
            tables = open_tables(data, request.settings, name=name, label=request.label)
        self.offset += sum(len(table.frame) + table.unread for table in tables)
        return tables

    def _sample(self, dataset: Dataset, path: Path, sources: int) -> Table | None:
        """None if all rows are needed, or if a column is absent, which reading will explain."""
        request, seed, offset = self.request, self.seed, self.offset
        label, task = self._column(dataset, request.label), self._column(dataset, request.task)
        small = sampling_rate(dataset.rows, sources or limits.limit("sources")) == 1
        # A sample is drawn by one label, row by row.
        unsuited = request.frequency or request.source_label
        if small or unsuited or not label or (request.task and not task):
            return None
        seen = [label, task] if task else [label]

        def count(piece: Piece) -> Counter[str]:
            counts = Counter[str]()
            for _, frame in piece.frames(seen):
                codes, names, labeled = _tasks_of(frame, label, task)
                for name, rows in zip(names, np.bincount(codes, labeled, len(names)), strict=True):
                    counts[name] += int(rows)
            return counts

        counts = Counter[str]()
        for found in each_job(count, dataset.pieces, "Counting rows", jobs=self.jobs):
            counts.update(found)
            limits.enforce("sources", len(counts) - 2, dataset.origin)
        sources = sources or len(counts.keys() - {""}) - 1
        rates = {name: sampling_rate(rows, sources) for name, rows in counts.items()}
        own = {name for name in rates if task and _may_be(name, request.target)}
        rates |= dict.fromkeys(own, 1.0)
        if min(rates.values(), default=1) == 1:
            return None
        # The sources' rows without a label only have to be mentioned.
        rate_unlabeled = sampling_rate(dataset.rows, 1)

        def draw(start: int, frame: pd.DataFrame) -> Mask:
            codes, names, labeled = _tasks_of(frame, label, task)
            rate = np.array([rates.get(name, 0.0) for name in names])[codes]
            spare = ~labeled & np.array([name not in own for name in names])[codes]
            rate[spare] = np.minimum(rate[spare], rate_unlabeled)
            return drawn(offset + start + np.arange(len(codes)), rate, seed)

        def sample(piece: Piece) -> tuple[pd.DataFrame, Array]:
            kept = np.concatenate([draw(*batch) for batch in piece.frames(seen)])
            frames = [frame for _, frame in piece.frames(keep=kept)]
            return stacked(frames), piece.start + np.flatnonzero(kept)

        samples = run_jobs(sample, dataset.pieces, "Sampling rows", jobs=self.jobs)
        frames, numbers = zip(*samples, strict=True)
        remarks = Remarks(f"{dataset.origin} (in a sample of its rows)")
        dataset.mention_others(remarks)
        raw = RawTable(file_stem(path), stacked(frames), remarks, path.parent)
        table = make_table(raw, request.settings)
        table.places, table.unread = np.concatenate(numbers), dataset.rows - len(table.frame)
        return table

    def _column(self, dataset: Dataset, name: Any) -> str | None:
        """The files' own spelling of a column that the user names."""
        if name is None:
            return None
        names = self.request.settings.old_names([name])
        found = match_names([*names, str(name)], list(dataset.columns))
        return next(iter(found.values()), None)


def _tasks_of(frame: pd.DataFrame, label: str, task: str | None) -> tuple[Array, list[str], Mask]:
    """Each row's task as a code, the codes' names ("" for none), and whether it has a label."""
    labeled = frame[label].notna().to_numpy() if label in frame else np.zeros(len(frame), bool)
    if task not in frame:
        return np.zeros(len(frame), dtype=int), [""], labeled
    with explained(f"The column {task!r} holds lists, not tasks", "Check task=.", TypeError):
        codes, values = pd.factorize(frame[task])
    return codes + 1, ["", *map(spell, values.tolist())], labeled


def _may_be(name: str, target: Any) -> bool:
    wanted = spell(target)
    return value_key(name) == value_key(wanted) or loose(name) == loose(wanted)


def _cut_out(target: Input, positions: Array) -> Input:
    """The target's labeled rows in a table that is small enough to send to every worker."""
    table = target.table
    rows = positions if table.places is None else np.searchsorted(table.places, positions)
    own = replace(table.part(rows), assumed=table.learned)
    return Input(target.name, own, np.arange(len(rows)), 0)

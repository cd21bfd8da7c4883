"""Load tasks without holding large Parquet sources: count them, sample them, stream the rest."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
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
from taskscope.data.formats.parquet import Dataset, Piece, find_dataset, stacked
from taskscope.data.formats.raw import RawTable
from taskscope.data.names import loose, match_names
from taskscope.data.remarks import Remarks
from taskscope.data.tasks.inputs import Input, Opener, rows_by_task, task_key
from taskscope.data.tasks.loading import Plan, Request, align_tasks, plan_tasks
from taskscope.data.tasks.sampling import drawn, sampling_rate, thin, why_not_summed
from taskscope.data.tasks.taskset import Task, TaskSet
from taskscope.data.values.cells import spell, value_key

_CELLS_TO_READ_WHOLE = 250_000_000  # where sums cannot stand in for rows
_CHUNK_WARNINGS = ("not_numbers", "column_unusable")  # others may be accidents of the cut


def load_sampled(
    data: Any, sources: Any, request: Request, *, seed: int, jobs: int | None
) -> TaskSet:
    """Like `load_tasks`, but a large source is a sample, and its other rows are remainders."""
    request = replace(request, untouched_sources=False)  # an estimator is never given a sample
    if request.frequency or request.source_label:  # a sample is drawn by one label, row by row
        return thin(align_tasks(*request.split(data, sources), request), seed)
    sampler = _Sampler(request, seed, jobs)
    inputs, task_column = request.split(data, sources, sampler.open)
    tasks, plan = plan_tasks(inputs, task_column, request)
    if not sampler.sampled:
        return thin(tasks, seed)
    obstacle = why_not_summed(tasks)
    cells = sum(dataset.rows * len(dataset.columns) for dataset, _ in sampler.sampled.values())
    if obstacle and cells <= _CELLS_TO_READ_WHOLE:
        return align_tasks(*request.split(data, sources), request)

    places, streams, offsets, offset = [], list[Stream](), {}, 0
    target = _cut_out(inputs[0], tasks.target.positions)
    names = tuple(found.name for found in inputs)
    again = replace(request, ignore=(), auxiliary=())
    for table in dict.fromkeys(found.table for found in inputs):
        dataset, taken = sampler.sampled.get(table, (None, np.arange(len(table.frame))))
        places.append(offset + taken)
        offsets[table] = offset
        if dataset is not None:
            name = None if task_column else next(f.name for f in inputs if f.table is table)
            reader = _Reader(target, again, plan, names, task_column, name, table.learned)
            for piece in dataset.pieces:
                own = slice(*np.searchsorted(taken, [piece.start, piece.start + piece.rows]))
                streams.append(Stream(reader, piece, offset, taken[own]))
        offset += len(taken) if dataset is None else dataset.rows
    tasks = replace(_renumbered(tasks, np.concatenate(places)), input_rows=offset)
    starts = {found.name: offsets[found.table] for found in inputs}
    placed = tuple(replace(task, offset=starts.get(task.name, 0)) for task in tasks.sources)
    tasks = replace(tasks, sources=placed)
    sampled = [found.name for found in inputs[1:] if found.table in sampler.sampled]
    if obstacle is None:
        return thin(replace(tasks, remainders=tuple(streams)), seed, sampled)
    message = (
        f"The sources are too large to hold, and with {obstacle} they cannot be streamed. The "
        "advice is about a random sample of each, and all other rows get weight 0."
    )
    return replace(tasks, warnings=(*tasks.warnings, Notice("sampled", None, message)))


def sampling_opener(request: Request, seed: int, jobs: int | None) -> Opener:
    """Opens a large Parquet source as a sample of its rows, for a job that needs no more."""
    return _Sampler(request, seed, jobs).open


@dataclass(frozen=True, eq=False)
class _Reader:
    """Aligns any batch of a source with the target, as its sample was aligned."""

    target: Input
    request: Request
    plan: Plan
    names: tuple[str, ...]  # of all tasks
    task_column: str | None
    name: str | None  # of the source, where there is no task column
    conventions: dict[str, str]

    def read(self, frame: pd.DataFrame, wanted: Mask, origin: str, places: Array) -> TaskSet:
        """Positions count from the batch's first row."""
        settings, own = self.request.settings, self.target.table
        raw = RawTable("batch", frame, Remarks(origin, self.name), own.folder)
        table = make_table(raw, settings)
        table.assumed, table.places = self.conventions, places
        parts = {self.name or "": np.arange(len(frame))}
        if not all(table.find(name) for name in (self.request.label, self.task_column) if name):
            parts = {}  # a file that lacks the column has no labeled row
        elif self.task_column:
            known = {task_key(name, settings): name for name in self.names[1:]}
            found = rows_by_task(table, self.task_column).items()
            parts = {known.get(task_key(name, settings), ""): rows for name, rows in found}
        # Each batch gets a table of its own for the target, since threads would share its caches.
        target = replace(self.target, table=replace(own, remarks=Remarks(own.origin)))
        inputs = [Input(n, table, r[wanted[r]], len(own.frame)) for n, r in parts.items() if n]
        inputs = [target, *(found for found in inputs if len(found.rows))]
        tasks, _ = plan_tasks(inputs, self.task_column, self.request, self.plan)
        warnings = [n for n in table.remarks.notices() if n.code in _CHUNK_WARNINGS]
        places = np.arange(-len(own.frame), len(frame))
        return replace(_renumbered(tasks, places), warnings=tuple(warnings))


@dataclass(frozen=True, eq=False)
class Stream:
    """The rows of one piece that are not in the sample. Whoever runs it reads the file."""

    reader: _Reader
    piece: Piece
    offset: int  # how many input rows come before the dataset's first
    taken: Array
    is_held = False

    def chunks(self) -> Iterator[TaskSet]:
        """The piece's rows outside the sample, a batch at a time."""
        for start, frame in self.piece.frames():
            numbers = start + np.arange(len(frame))
            origin = f"{self.piece.path} (among the rows that were streamed)"
            tasks = self.reader.read(frame, ~np.isin(numbers, self.taken), origin, numbers)
            sources = [
                replace(s, positions=self.offset + numbers[s.positions], offset=self.offset)
                for s in tasks.sources
            ]
            yield replace(tasks, sources=tuple(sources))


class _Sampler:
    """Opens tables as usual, but a large Parquet source as a sample of its rows."""

    def __init__(self, request: Request, seed: int, jobs: int | None) -> None:
        self.request, self.seed, self.jobs = request, seed, jobs
        self.sampled: dict[Table, tuple[Dataset, Array]] = {}  # with the numbers of the rows
        self.offset = 0

    def open(self, data: Any, name: str | None, sources: int) -> list[Table]:
        """`sources` counts the tables beside the target's, and is 0 for that one."""
        request, path = self.request, as_path(data) if is_path(data) else None
        dataset = find_dataset(path) if path and (sources or request.task is not None) else None
        if path and dataset and (table := self._sample(dataset, path, sources)):
            self.offset += dataset.rows
            return [table]
        tables = open_tables(data, request.settings, name=name, label=request.label)
        self.offset += sum(len(table.frame) for table in tables)
        return tables

    def _sample(self, dataset: Dataset, path: Path, sources: int) -> Table | None:
        """None if all rows are needed, or if a column is absent, which reading will explain."""
        request, seed, offset = self.request, self.seed, self.offset
        label, task = self._column(dataset, request.label), self._column(dataset, request.task)
        small = sampling_rate(dataset.rows, sources or limits.limit("sources")) == 1
        if small or not label or (request.task and not task):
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

        def sample(piece: Piece) -> tuple[pd.DataFrame, Array]:
            taken = []

            def keep(start: int, view: Callable[[Sequence[str]], pd.DataFrame]) -> Mask:
                codes, names, labeled = _tasks_of(view(seen), label, task)
                rate = np.array([rates.get(name, 0.0) for name in names])[codes]
                spare = ~labeled & np.array([name not in own for name in names])[codes]
                rate[spare] = np.minimum(rate[spare], rate_unlabeled)
                kept = drawn(offset + start + np.arange(len(codes)), rate, seed)
                taken.append(start + np.flatnonzero(kept))
                return kept

            return stacked([f for _, f in piece.frames(keep=keep)]), np.concatenate(taken)

        samples = run_jobs(sample, dataset.pieces, "Sampling rows", jobs=self.jobs)
        frames, numbers = zip(*samples, strict=True)
        remarks = Remarks(f"{dataset.origin} (in a sample of its rows)")
        dataset.mention_others(remarks)
        name = path.resolve().name if path.is_dir() else path.stem
        table = make_table(RawTable(name, stacked(frames), remarks, path.parent), request.settings)
        table.places = np.concatenate(numbers)
        self.sampled[table] = dataset, table.places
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


def _cut_out(target: Input, rows: Array) -> Input:
    """The target's labeled rows in a table that is small enough to send to every worker."""
    own = replace(target.table.part(rows), assumed=target.table.learned)
    return Input(target.name, own, np.arange(len(rows)), 0)


def _renumbered(tasks: TaskSet, places: Array) -> TaskSet:
    def renumbered(task: Task) -> Task:
        return replace(task, positions=places[task.positions])

    target, *sources = map(renumbered, (tasks.target, *tasks.sources))
    unlabeled = tasks.unlabeled and renumbered(tasks.unlabeled)
    return replace(tasks, target=target, sources=tuple(sources), unlabeled=unlabeled)

"""From what the user gave to aligned and checked tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Unpack

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing, suggest
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.names import distinct_names, match_names
from taskscope.data.options import CONVENTIONS, DataOptions, Settings, as_names, settle
from taskscope.data.remarks import WARNING_CODES, counted
from taskscope.data.tasks import labels as labeling
from taskscope.data.tasks.features import Part, read_features, read_numeric, untouched_features
from taskscope.data.tasks.inputs import Input, Opener, split_inputs
from taskscope.data.tasks.labels import Given, LabelReader, Labels
from taskscope.data.tasks.schema import infer_schema
from taskscope.data.tasks.structure import read_groups, read_times
from taskscope.data.tasks.taskset import NUMERIC_FORMS, Column, Kind, Task, TaskSet

MIN_TARGET_ROWS = 5
_KINDS = ("regression", "classification")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user said about the tables."""

    label: str
    task: str | None
    target: Any
    kind: Kind | None
    group: str | None
    time: str | None
    ignore: tuple[str, ...]
    auxiliary: tuple[str, ...]
    settings: Settings
    names: tuple[str, ...] = ()  # of all tasks, where only some are aligned

    @staticmethod
    def of(
        *,
        label: str,
        task: str | None = None,
        target: Any = None,
        kind: Kind | None = None,
        group: str | None = None,
        time: str | None = None,
        ignore: str | Sequence[str] = (),
        auxiliary: str | Sequence[str] = (),
        **options: Unpack[DataOptions],
    ) -> Request:
        """Check the keywords of `advise` that concern the tables."""
        settings = settle(options, DataOptions.__annotations__)
        if kind is not None and kind not in _KINDS:
            raise InputError(f"kind={kind!r} is not known. {suggest(kind, _KINDS)}")
        if label is None or isinstance(label, list | tuple):
            raise InputError("label= names one column. Further label columns go in auxiliary=.")
        return Request(
            label=str(label),
            task=task,
            target=target,
            kind=kind,
            group=group,
            time=time,
            ignore=as_names(ignore),
            auxiliary=as_names(auxiliary),
            settings=settings,
        )

    def split(
        self, data: Any, sources: Any, opener: Opener | None = None
    ) -> tuple[list[Input], str | None]:
        """The tasks' rows, and the task column if there is one."""
        named = {"label": self.label, "task": self.task, "target": self.target}
        return split_inputs(data, sources, **named, settings=self.settings, opener=opener)


def load_tasks(data: Any, sources: Any = None, /, **keywords: Any) -> TaskSet:
    """Read a target and its sources, or one table with a task column, and align them.

    A table is a path, a pandas, polars or Arrow frame, a folder of images or a pair (X, y).
    The keywords are those of `Request.of`. Sources without a labeled row are left out with the
    warning `source_skipped`.
    """
    request = Request.of(**keywords)
    return align_tasks(*request.split(data, sources), request)


def align_tasks(
    inputs: Sequence[Input],
    task_column: str | None,
    request: Request,
    schema: Sequence[Column] | None = None,
) -> TaskSet:
    """Read the inputs' labels and features, which have the forms of `schema` if it is given."""
    label, group, time = request.label, request.group, request.time
    tables = list(dict.fromkeys(found.table for found in inputs))
    first = tables[0]
    label = first.require(label, "to use as the label")
    extra_labels = [first.require(name, "to use as a label") for name in request.auxiliary]
    roles = [label, *extra_labels, *([task_column] if task_column else [])]
    if len(set(roles)) < len(roles):
        raise InputError(
            f"The label, task= and auxiliary= must be different columns of {first.origin}, but "
            f"they are {listing(roles)}."
        )
    groups = None if group is None else read_groups(tables, str(group))
    times = None if time is None else read_times(tables, str(time))
    if times is not None:
        inputs = [_with_times(found, times, str(time)) for found in inputs]
    labeled, classes = _read_labels(inputs, label, request)
    labeled += _auxiliary_labels(inputs, extra_labels)

    aside = [*roles, *as_names(group), *as_names(time), *_ignored(tables, request.ignore)]
    unused = {first.find(name) for name in aside}
    rows = labeled[0][1].rows
    if schema is None:
        schema = infer_schema(tables, [name for name in first.dtypes if name not in unused], rows)
    parts = _align(labeled, schema, aside)
    features = read_features(parts, schema, new=False)

    input_rows = sum(len(table.frame) for table in tables)
    if groups is None and extra_labels:
        groups = np.arange(input_rows)
    tasks = _cut_tasks(labeled, parts, features, groups, times)
    notices = [notice for table in tables for notice in table.remarks.notices()]
    return TaskSet(
        target=tasks[0],
        sources=tuple(tasks[1:]),
        label=label,
        classes=classes,
        input_rows=input_rows,
        warnings=tuple(notice for notice in notices if notice.code in WARNING_CODES),
        notes=tuple(notice for notice in notices if notice.code not in WARNING_CODES),
        schema=tuple(_with_strays(first, column, rows) for column in schema),
        conventions={
            "given": {
                key: value for key in CONVENTIONS if (value := getattr(request.settings, key))
            },
            "learned": first.learned,
        },
    )


def _with_times(found: Input, times: Array, column: str) -> Input:
    known = ~np.isnan(times[found.offset + found.rows])
    if not known.all():
        text = f"left out {counted(int((~known).sum()), 'row')} of {found.name!r} without a time."
        found.table.remarks.add("rows_dropped", text, column, source=found.name)
    return replace(found, rows=found.rows[known])


def _ignored(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """The columns to ignore, each of which some table must have. A vector goes as a whole."""
    columns = []
    for name in names:
        elements = [element for element in tables[0].vectors if element.startswith(f"{name}[")]
        if not elements and not any(table.find(name) for table in tables):
            tables[0].require(name, "to ignore")
        columns += elements or [name]
    return columns


def _read_labels(
    inputs: Sequence[Input], label: str, request: Request
) -> tuple[list[tuple[Input, Labels]], tuple[Any, ...]]:
    """The tasks that have labeled rows, each with its labels, and the target's classes."""
    readers = {
        table: LabelReader(table, table.require(label, "to use as the label"))
        for table in dict.fromkeys(found.table for found in inputs)
    }
    target, *sources = [readers[found.table].given(found.name, found.rows) for found in inputs]
    names = request.names or [found.name for found in inputs]
    maps = labeling.label_maps(request.settings.label_map, names)
    if target.task in maps:
        raise InputError(
            f"label_map recodes the sources' labels to the target's, but {target.task!r} is the "
            "target. Map the sources instead."
        )
    _check_target(target)
    kind = request.kind or labeling.guess_kind(target, sources)
    classes = labeling.target_classes(target) if kind == "classification" else {}
    codes = {key: code for code, key in enumerate(classes)}
    own = labeling.as_classes(target, codes) if classes else labeling.as_amounts(target)
    _check_variation(target, own)
    labeled = [(inputs[0], own)]
    for found, given in zip(inputs[1:], sources, strict=True):
        source = given
        if found.name in maps:
            source = labeling.remapped(given, maps.get(None, {}) | maps[found.name])
        elif None in maps:
            source = labeling.remapped(given, maps[None], spare=set(classes))
        if not _has_labels(source):
            continue
        if classes:
            labels = labeling.source_classes(source, classes, codes, mapped=source is not given)
        else:
            labels = labeling.source_amounts(source)
        labeled.append((found, labels))
    return labeled, tuple(classes.values())


def _auxiliary_labels(inputs: Sequence[Input], columns: list[str]) -> list[tuple[Input, Labels]]:
    target = inputs[0]
    names = distinct_names([*(found.name for found in inputs), *columns])[len(inputs) :]
    labeled = []
    for name, column in zip(names, columns, strict=True):
        given = LabelReader(target.table, column).given(name, target.rows)
        if _has_labels(given):
            labeled.append((replace(target, name=name), labeling.unrelated(given)))
    return labeled


def _has_labels(given: Given) -> bool:
    """Whether any row has a label, saying what is left out."""
    count = int(given.present.sum())
    if count == 0:
        given.say("source_skipped", f"left out {given.task!r}, which has no labeled row.")
    elif count < len(given.rows):
        rows = counted(len(given.rows) - count, "row")
        given.say("unlabeled", f"left out {rows} of {given.task!r} without a label.")
    return count > 0


def _check_target(target: Given) -> None:
    count = int(target.present.sum())
    if count < MIN_TARGET_ROWS:
        raise InputError(
            f"{target.table.origin}, column {target.column!r}: the target {target.task!r} has "
            f"{counted(count, 'labeled row') if count else 'no labels'}, and at least "
            f"{MIN_TARGET_ROWS} are needed. Label more rows, or check label=."
        )
    _has_labels(target)


def _check_variation(target: Given, labels: Labels) -> None:
    where = f"{target.table.origin}, column {target.column!r}"
    if labels.values.min() == labels.values.max():
        noun = "one class" if labels.kind == "classification" else "one value"
        only = target.values[target.present][0]
        raise InputError(
            f"{where}: the target {target.task!r} has only {noun}, "
            f"{f'{only:g}' if target.numeric else repr(only)}, so there is nothing to learn. "
            "Add rows with other labels, or check label=."
        )
    if labels.kind == "classification" and labels.values.max() + 1 == len(labels.values) > 20:
        raise InputError(
            f"{where}: every row of the target has another label, so these are no classes. "
            "Check label=, or use kind='regression' for numbers."
        )


def _align(
    labeled: Sequence[tuple[Input, Labels]], schema: Sequence[Column], aside: Sequence[str]
) -> list[Part]:
    """One part for each run of tasks in the same table, with the table's columns matched."""
    wanted = [column.name for column in schema]
    first = labeled[0][0].table
    parts = []
    for table, tasks in groupby(labeled, key=lambda task: task[0].table):
        rows = np.concatenate([labels.rows for _, labels in tasks])
        if table is first:
            names = dict(zip(wanted, wanted, strict=True))
        else:
            names = _match_columns(table, wanted, [*first.dtypes, *aside])
        parts.append(Part(table, rows, names))
    return parts


def _match_columns(table: Table, wanted: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    matched = match_names(list(dict.fromkeys(known)), list(table.dtypes))
    names = {name: matched[name] for name in wanted if name in matched}
    used = set(matched.values())
    excess = [name for name in table.dtypes if name not in used]
    if not names:
        raise InputError(
            f"{table.origin} has no column in common with the target besides the label. The "
            f"target has {listing(wanted)}, and it has {listing(excess) or 'no other'}. Name the "
            "columns alike, or match them with rename=."
        )
    if respelled := [own for name, own in names.items() if own != name]:
        text = "matched to the target's, whose names differ in case or spacing."
        table.remarks.add("columns_matched", text, *respelled)
    if lacking := [name for name in wanted if name not in names]:
        text = "not in this table, so read as missing; rename= matches another name."
        table.remarks.add("columns_lacking", text, *lacking)
    if excess:
        table.remarks.add("columns_in_excess", "left out, since not in the target.", *excess)
    return names


def _cut_tasks(
    labeled: Sequence[tuple[Input, Labels]],
    parts: Sequence[Part],
    features: pd.DataFrame,
    groups: Array | None,
    times: Array | None,
) -> list[Task]:
    tasks, start = [], 0
    runs = groupby(labeled, key=lambda task: task[0].table)
    for part, (_, run) in zip(parts, runs, strict=True):
        own = features.iloc[start : start + len(part.rows)]
        start += len(part.rows)
        untouched, end = untouched_features(part, own), 0
        for found, labels in run:
            rows = slice(end, end := end + len(labels.rows))
            positions = found.offset + labels.rows
            cut = _rows(own, rows)
            tasks.append(
                Task(
                    name=found.name,
                    features=cut,
                    untouched=cut if untouched is own else _rows(untouched, rows),
                    kind=labels.kind,
                    labels=labels.values,
                    comparable=labels.comparable,
                    positions=positions,
                    groups=None if groups is None else groups[positions],
                    times=None if times is None else times[positions],
                )
            )
    return tasks


def _rows(frame: pd.DataFrame, rows: slice) -> pd.DataFrame:
    cut = frame.iloc[rows]
    cut.index = pd.RangeIndex(len(cut))
    return cut


def _with_strays(table: Table, column: Column, rows: Array) -> Column:
    """Remember the target's own unreadable words, so that its rows can be predicted."""
    dtype = table.dtypes[column.name]
    if column.form not in NUMERIC_FORMS or is_numeric(dtype) or dtype.kind in "Mm":
        return column
    cells = table.cells(column.name)
    unread = np.isnan(read_numeric(table, column.name, column)[0][rows])
    codes = np.unique(cells.codes[rows][unread])
    return replace(column, strays=tuple(cells.words[code] for code in codes[codes >= 0]))

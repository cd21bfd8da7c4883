"""From what the user gave to aligned and checked tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, counted, listing
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.names import match_names
from taskscope.data.options import CONVENTIONS, as_names
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks import labeling, structure
from taskscope.data.tasks.events import COMPETING, EVENT
from taskscope.data.tasks.features import Part, read_features, read_numeric, untouched_features
from taskscope.data.tasks.inputs import Input
from taskscope.data.tasks.labeling import Coding
from taskscope.data.tasks.labels import Given, Labels, NoTargetError
from taskscope.data.tasks.missing import with_codes
from taskscope.data.tasks.outcomes import Outcomes, read_outcomes, usable_rows
from taskscope.data.tasks.request import COLUMN_OPTIONS, MIN_TARGET_ROWS, Request
from taskscope.data.tasks.schema import infer_schema
from taskscope.data.tasks.taskset import NUMERIC_FORMS, Column, Task, TaskSet

__all__ = ["MIN_TARGET_ROWS", "Plan", "Request", "align_tasks", "load_tasks", "plan_tasks"]

# With a fifth of the rows ending in an event, this many are all censored once in a hundred.
_ROWS_THAT_NEED_AN_EVENT = 20
_Labeled = Sequence[tuple[Input, Labels]]


@dataclass(frozen=True, eq=False)
class Plan:
    """What was decided about labels and features, so that further rows are read alike."""

    coding: Coding
    schema: tuple[Column, ...]
    label_codes: tuple[float, ...] = ()  # numbers that stand for a missing label


def load_tasks(data: Any, sources: Any = None, /, **keywords: Any) -> TaskSet:
    """Read a target and its sources, or one table with a task column, and align them.

    A table is a path, a pandas, polars or Arrow frame, a folder of images or a pair (X, y).
    The keywords are those of `Request.of`. Sources without a labeled row are left out with the
    warning `source_skipped`.
    """
    request = Request.of(**keywords)
    return align_tasks(*request.split(data, sources), request)


def align_tasks(inputs: Sequence[Input], task_column: str | None, request: Request) -> TaskSet:
    """Read the inputs' labels and features."""
    return plan_tasks(inputs, task_column, request)[0]


def plan_tasks(
    inputs: Sequence[Input], task_column: str | None, request: Request, plan: Plan | None = None
) -> tuple[TaskSet, Plan]:
    """The same by an earlier `plan`, if there is one, and the plan that was followed."""
    tables = list(dict.fromkeys(found.table for found in inputs))
    first, group, time = tables[0], request.group, request.time
    roles = _roles(first, task_column, request)
    groups = None if group is None else structure.read_groups(tables, str(group))
    times = None if time is None else structure.read_times(tables, str(time))
    if times is not None:
        inputs = [_with_times(found, times, str(time)) for found in inputs]
    every, inputs = inputs, [one for one in inputs if one.name not in request.source_label]
    given = labeling.given_labels(inputs, request, plan.label_codes if plan else None)
    fresh, has_labels = plan is None, bool(given[0].present.any())
    outcomes = read_outcomes(every, request, target_labeled=has_labels, fresh=fresh)
    inputs, given = _usable(inputs, given, outcomes, request)
    coding = plan.coding if plan else labeling.decide_coding(given[0], given[1:], request)
    labeled = labeling.read_labels(inputs, given, coding, request)
    if outcomes.events is not None and not plan:
        _check_events(labeled, outcomes.events == EVENT, request)
    positive = labeling.positive_class(coding, [labels for _, labels in labeled], request)
    extra_labels = [first.require(name, "to use as a label") for name in request.auxiliary]
    labeled += labeling.auxiliary_labels(inputs, extra_labels)
    labeled += labeling.proxy_labels(every, request.source_label, outcomes.weights)

    aside = [*roles, *as_names(group), *as_names(time), *_ignored(tables, request.ignore)]
    aside += request.source_label.values()
    if plan is None:
        unused = {first.find(name) for name in aside}
        names = [name for name in first.dtypes if name not in unused]
        teaching, modeled = _rows_by_table(labeled), request.fitted_classes is not None
        if modeled:  # a fitted model knows columns that no labeled row shows or varies
            teaching[first] = np.union1d(teaching[first], inputs[0].rows)
        columns = infer_schema(inputs, names, teaching, keep_constant=modeled, timed=bool(time))
        plan = Plan(coding, tuple(columns), given[0].codes)
    own, waiting = labeled[0][1], inputs[0].rows[~given[0].present]
    if len(waiting):
        labeled.insert(1, (inputs[0], replace(own, rows=waiting, values=own.values[:0])))
    parts = _align(labeled, plan.schema, aside)
    features = read_features(parts, plan.schema, new=False)
    if fresh and (coded := with_codes(parts, plan.schema, features)) != plan.schema:
        plan, features = replace(plan, schema=coded), read_features(parts, coded, new=False)

    input_rows = sum(len(table.frame) + table.unread for table in tables)
    if groups is None and extra_labels:
        groups = np.arange(sum(len(table.frame) for table in tables))
    tasks = _cut_tasks(labeled, parts, plan, features, request)
    for place, (found, labels) in enumerate(labeled):
        rows = found.offset + labels.rows
        tasks[place] = _with_columns(tasks[place], rows, groups, times, outcomes)
    unlabeled = replace(tasks.pop(1), events=None, competing=None) if len(waiting) else None
    tasks, counted_rows = _as_counted(tasks, tables, request)
    if request.event is not None:
        _count_events(tasks, first, request.event)
    schema = tuple(_with_strays(first, column, inputs[0].rows) for column in plan.schema)
    notices = [notice for table in tables for notice in table.remarks.notices()]
    conventions = {key: value for key in CONVENTIONS if (value := getattr(request.settings, key))}
    aligned = TaskSet(
        target=tasks[0],
        sources=tuple(tasks[1:]),
        label=given[0].column,
        classes=tuple(coding.classes.values()),
        input_rows=input_rows,
        warnings=tuple(notice for notice in notices if notice.code in WARNING_CODES),
        notes=tuple(notice for notice in notices if notice.code not in WARNING_CODES),
        schema=schema,
        conventions={"given": conventions, "learned": first.shown_conventions()},
        unlabeled=unlabeled,
        exposure=request.exposure,
        task=task_column,
        time=None if time is None else first.find(str(time)),
        dated=time is not None and structure.is_dated(tables, str(time)),
        counted=counted_rows,
        horizon=request.horizon,
        positive=positive,
    )
    return aligned, plan


def _as_counted(
    tasks: list[Task], tables: Sequence[Table], request: Request
) -> tuple[list[Task], bool]:
    """The tasks with the rows that a frequency table stands for, and whether there is one."""
    if request.frequency is not None:
        counts = structure.read_frequencies(tables, request.frequency)
        found = [structure.repeated(task, counts[task.positions]) for task in tasks]
        if len(tasks[0].labels) and not len(found[0].labels):
            raise NoTargetError(f"Every frequency of {tasks[0].name!r} is 0. Check frequency=.")
        return [found[0], *(task for task in found[1:] if len(task.labels))], True
    before = "weights" in tables[0].assumed  # new labels come without features to tell by
    tabled = [t.weights is not None if before else structure.is_cross_table(t) for t in tasks]
    if not any(tabled):
        return tasks, False
    tables[0].learned |= {"weights": "frequencies"} if tabled[0] else {}
    text = "counts the rows of each combination, so it is read as frequency= reads it."
    tables[0].remarks.add("frequencies", text, *as_names(request.row_weight))
    return [
        structure.repeated(replace(task, weights=None), np.asarray(task.weights)) if own else task
        for task, own in zip(tasks, tabled, strict=True)
    ], True


def _roles(table: Table, task_column: str | None, request: Request) -> list[str]:
    """The columns that hold labels or what goes with them, and the task column."""
    named = [("label", request.label), ("task", task_column)]
    named += [(keyword, getattr(request, keyword)) for keyword in COLUMN_OPTIONS]
    named += [("auxiliary", name) for name in request.auxiliary]
    roles: dict[str, str] = {}
    for keyword, name in named:
        if name is None:
            continue
        if (name := table.find(name) or name) in roles:
            rule = f"{roles[name]}= and {keyword}= must be different columns of {table.origin}"
            raise InputError(f"{rule}, but both are {name!r}.")
        roles[name] = keyword
    return list(roles)


def _usable(
    inputs: Sequence[Input], given: Sequence[Given], outcomes: Outcomes, request: Request
) -> tuple[list[Input], list[Given]]:
    """The inputs without rows that cannot count, and their label cells."""
    kept = [usable_rows(*pair, outcomes, request) for pair in zip(inputs, given, strict=True)]
    target = inputs[0]
    judged = target.rows[given[0].present] if given[0].present.any() else target.rows
    weights = outcomes.weights
    if weights is not None and len(judged) and not np.nansum(weights[judged]):
        column = target.table.require(str(request.row_weight), "to take the weights from")
        rule = f"some row of the target {target.name!r} needs a weight above 0. Check row_weight="
        raise target.table.refusal(column, judged, rule, NoTargetError)
    inputs = [replace(one, rows=one.rows[keep]) for one, keep in zip(inputs, kept, strict=True)]
    return inputs, list(map(Given.take, given, kept))


def _check_events(labeled: _Labeled, events: Mask, request: Request) -> None:
    """A few censored rows are a fair start if a source has events."""
    seen = [bool(events[found.offset + labels.rows].any()) for found, labels in labeled]
    few = request.fewest_labels < MIN_TARGET_ROWS
    elsewhere = any(seen) or request.fitted_classes is not None
    if seen[0] or (few and elsewhere and len(labeled[0][1].rows) < _ROWS_THAT_NEED_AN_EVENT):
        return
    found, labels = next(task for task in labeled if len(task[1].rows))
    column = found.table.require(str(request.event), "to take the events from")
    rule = (
        f"with no event at all in {found.name!r} there is nothing to learn. Check event=, and "
        "name the event's value with event_value="
    )
    raise found.table.refusal(column, labels.rows, rule, NoTargetError)


def _count_events(tasks: Sequence[Task], table: Table, column: str) -> None:
    counts = []
    for where, some in ((repr(tasks[0].name), tasks[:1]), ("the other tasks", tasks[1:])):
        if some := [task for task in some if task.events is not None and len(task.labels)]:
            events = sum(np.count_nonzero(np.asarray(task.events)) for task in some)
            others = sum(np.count_nonzero(np.asarray(task.competing)) for task in some)
            rows = counted(sum(len(task.labels) for task in some), "row")
            competing = f" and {counted(int(others), 'competing event')}" * bool(others)
            counts.append(f"{counted(int(events), 'event')}{competing} in {rows} of {where}")
    if counts:
        table.remarks.add("events", f"counted {', and '.join(counts)}.", column)


def _rows_by_table(labeled: _Labeled) -> dict[Table, Array]:
    """For each table, the sorted positions of the rows that some task has a label for."""
    used = {found.table: np.zeros(len(found.table.frame), dtype=bool) for found, _ in labeled}
    for found, labels in labeled:
        used[found.table][labels.rows] = True
    return {table: np.flatnonzero(rows) for table, rows in used.items()}


def _with_times(found: Input, times: Array, column: str) -> Input:
    """The input without its rows that have no time. `times` is of all input rows."""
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


def _align(labeled: _Labeled, schema: Sequence[Column], aside: Sequence[str]) -> list[Part]:
    """One part for each run of tasks in the same table, with the table's columns matched."""
    wanted = [column.name for column in schema]
    first = labeled[0][0].table
    parts = []
    for table, tasks in groupby(labeled, key=lambda task: task[0].table):
        rows = np.concatenate([labels.rows for _, labels in tasks])
        table.split_pairs(wanted)
        names = dict(zip(wanted, wanted, strict=True))
        if table is not first:
            names = _match_columns(table, wanted, [*first.dtypes, *aside])
        parts.append(Part(table, rows, names))
    return parts


def _match_columns(table: Table, wanted: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    matched = match_names(list(dict.fromkeys(known)), list(table.dtypes))
    names = {name: matched[name] for name in wanted if name in matched}
    used = set(matched.values())
    excess = [name for name in table.dtypes if name not in used and name not in table.split]
    if wanted and not names:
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
    labeled: _Labeled, parts: list[Part], plan: Plan, features: pd.DataFrame, request: Request
) -> list[Task]:
    """A task for each of `labeled`, whose rows follow each other in `features`."""
    tasks, start, target = [], 0, labeled[0][0]
    schema, all_given = plan.schema, request.untouched_sources
    runs = groupby(labeled, key=lambda task: task[0].table)
    for part, (_, group) in zip(parts, runs, strict=True):
        own, run = features.iloc[start : start + len(part.rows)], list(group)
        start += len(part.rows)
        # The target's rows come first.
        kept = sum(len(labels.rows) for one, labels in run if all_given or one is target)
        head, first, end = own.iloc[:kept], replace(part, rows=part.rows[:kept]), 0
        untouched = untouched_features(first, schema, head) if kept and schema else head
        for found, labels in run:
            rows = slice(end, end := end + len(labels.rows))
            cut = _rows(own, rows)
            task = Task(
                name=found.name,
                features=cut,
                untouched=cut if untouched is head or end > kept else _rows(untouched, rows),
                kind=labels.kind,
                labels=labels.values,
                comparable=labels.comparable,
                positions=found.start + found.table.place(labels.rows),
                offset=found.start,
            )
            tasks.append(task)
    return tasks


def _with_columns(
    task: Task, rows: Array, groups: Array | None, times: Array | None, outcomes: Outcomes
) -> Task:
    """Pick the task's rows. All outcomes but weights go only with labels like the target's."""
    columns = {"groups": groups, "times": times, "weights": outcomes.weights}
    if task.comparable:
        columns |= vars(outcomes)
    own: dict[str, Any] = {k: one[rows] for k, one in columns.items() if one is not None}
    if "events" in own:
        own["events"], own["competing"] = own["events"] == EVENT, own["events"] == COMPETING
    if "trials" in own and len(task.labels):
        own["labels"] = task.labels / own["trials"]
    return replace(task, **own)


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

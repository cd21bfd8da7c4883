"""Read the tasks of a survey, in which no task is special."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from taskscope.core.errors import InputError
from taskscope.data.columns.reading import is_path, only_table, open_tables
from taskscope.data.columns.table import Table
from taskscope.data.tasks import Task, TaskSet
from taskscope.data.tasks.inputs import (
    Input,
    by_column,
    by_table,
    named_tables,
    task_column,
    with_index,
)
from taskscope.data.tasks.labels import NoTargetError
from taskscope.data.tasks.loading import MIN_TARGET_ROWS, align_tasks
from taskscope.data.tasks.request import Request, TaskOptions


class Family(NamedTuple):
    """All tasks, with labels coded as in one of them, and the `targets` which that coding suits."""

    tasks: TaskSet
    targets: tuple[str, ...]


def can_be_target(task: Task) -> bool:
    """Whether the task has enough labels, not all equal, and for survival at least one event."""
    observed = task.events is None or bool(task.events.any())
    return len(task.labels) >= MIN_TARGET_ROWS and bool(np.ptp(task.labels)) and observed


def read_families(data: Any, *, options: TaskOptions, **roles: Any) -> Iterator[Family]:
    """One family, unless tasks have different sets of labels. `roles` go to `Request.of`."""
    request = Request.of(**roles, every_class=True, **options)
    inputs, column = _read(data, request)
    tasks = _with_fit_target(inputs, column, request)
    if not tasks.sources:
        raise InputError(
            "A survey needs at least two tasks with labeled rows. Name the column that tells "
            "the tasks apart with task=, or give several tables."
        )
    waiting = {task.name: task for task in tasks.every if can_be_target(task)}
    while True:
        alike = (task for task in tasks.every if task.comparable)
        suited = [t.name for t in alike if not tasks.classes or t.labels.max() < len(tasks.classes)]
        yield Family(tasks, tuple(name for name in suited if waiting.pop(name, None)))
        if not waiting:
            return
        richest = max(waiting.values(), key=lambda t: (len(np.unique(t.labels)), len(t.labels)))
        tasks = _aligned(richest.name, inputs, column, request)


def _read(data: Any, request: Request) -> tuple[list[Input], str | None]:
    """The tasks, and the column that names them if there is one."""

    def opener(given: Any, name: str | None, _: int = 0) -> list[Table]:
        given = with_index(given, request.label, request.task)
        return open_tables(given, request.settings, name=name, label=request.label)

    if named := _several_tables(data):
        if request.task is not None:
            raise InputError("Give either several tables or task=, not both.")
        tables = named_tables([], named, opener)
    else:
        tables = opener(data, None)
        if (task := task_column(data, tables, request.task)) is not None:
            return by_column(only_table(tables, data), task)
        if len(tables) == 1:
            raise InputError(
                f"Say which column of {tables[0].origin} names the tasks, with task=; "
                "or give several tables."
            )
        tables = named_tables(tables, [], opener)
    return [Input(table.name, table, np.arange(len(table.frame)), 0) for table in tables], None


def _several_tables(data: Any) -> list[tuple[str | None, Any]]:
    """The tables with their names, of which a file in a list needs none. Empty for one table."""
    if isinstance(data, Mapping) and all(
        is_path(t) or hasattr(t, "columns") for t in data.values()
    ):
        return [(str(name), table) for name, table in data.items()]
    listed = enumerate(data, 1) if isinstance(data, list) else ()
    return [(None if is_path(table) else f"task_{k}", table) for k, table in listed]


def _with_fit_target(inputs: list[Input], column: str | None, request: Request) -> TaskSet:
    """Aligned with a task that can be a target."""

    def merit(found: Input) -> tuple[int, ...]:
        """Of tables the first is preferred, since the target's columns are the features."""
        table = found.table
        labels = table.frame[table.require(request.label, "to use as the label")].iloc[found.rows]
        distinct = labels.nunique() * (labels.count() >= MIN_TARGET_ROWS)
        grouped = request.group is None or table.find(str(request.group)) is not None
        return (distinct, labels.count()) if column else (grouped, distinct > 1)

    errors, best = [], sorted(inputs, key=merit, reverse=True)[:3]
    # All tasks may be small, but two numbers would pass for two classes.
    for fewest, found in product((MIN_TARGET_ROWS, 3), best):
        try:
            return _aligned(found.name, inputs, column, replace(request, fewest_labels=fewest))
        except NoTargetError as error:
            errors.append(error)
    raise errors[0]


def _aligned(target: str, inputs: list[Input], column: str | None, request: Request) -> TaskSet:
    """With that task first. Aligning leaves notes on the tables, so it is done on copies."""
    inputs = sorted(inputs, key=lambda found: found.name != target)
    copies = {
        table: replace(table, remarks=deepcopy(table.remarks), learned=dict(table.learned))
        for table in dict.fromkeys(found.table for found in inputs)
    }
    if column is None:
        return align_tasks(by_table(list(copies.values())), None, request)
    return align_tasks([replace(one, table=copies[one.table]) for one in inputs], column, request)

"""Read the tasks of a survey, in which no task is special."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taskscope.core.errors import InputError
from taskscope.data.columns.reading import is_path, only_table, open_tables
from taskscope.data.names import distinct_names
from taskscope.data.tasks import Task, TaskSet
from taskscope.data.tasks.inputs import with_index
from taskscope.data.tasks.loading import MIN_TARGET_ROWS, load_tasks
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
    """One family, unless tasks have different sets of labels. `roles` go to `load_tasks`."""
    load, candidates = _loader(data, options, roles | {"every_class": True})
    tasks = _first_that_loads(load, candidates)
    if not tasks.sources:
        raise InputError(
            "A survey needs at least two tasks with labeled rows. Name the column that tells "
            "the tasks apart with task=, or give several tables."
        )
    waiting = {task.name: task for task in (tasks.target, *tasks.sources) if can_be_target(task)}
    while True:
        alike = (task for task in (tasks.target, *tasks.sources) if task.comparable)
        suited = [t.name for t in alike if not tasks.classes or t.labels.max() < len(tasks.classes)]
        yield Family(tasks, tuple(name for name in suited if waiting.pop(name, None)))
        if not waiting:
            return
        richest = max(waiting.values(), key=lambda t: (len(np.unique(t.labels)), len(t.labels)))
        tasks = load(richest.name)


def _first_that_loads(load: Callable[..., TaskSet], names: list[str]) -> TaskSet:
    errors = []
    # All tasks may be small, but two numbers would pass for two classes.
    for fewest, name in product((MIN_TARGET_ROWS, 3), names):
        try:
            return load(name, fewest_labels=fewest)
        except InputError as error:  # perhaps only because this task is no fit target
            errors.append(error)
    raise errors[0]


def _loader(
    data: Any, options: TaskOptions, roles: dict[str, Any]
) -> tuple[Callable[..., TaskSet], list[str]]:
    """A function that loads all tasks with a named one first, and the names to try it with."""
    if (tables := _named_tables(data)) is not None:

        def load(name: str, **more: int) -> TaskSet:
            if name not in tables:
                raise InputError(f"{name} is one sheet of several. Survey one workbook at a time.")
            others = {other: table for other, table in tables.items() if other != name}
            return load_tasks(tables[name], others, target=name, **roles | more, **options)

        return load, list(tables)[:3]
    names = _task_names(data, options, roles["label"], roles["task"])
    return lambda name, **more: load_tasks(data, target=name, **roles | more, **options), names[:3]


def _named_tables(data: Any) -> dict[str, Any] | None:
    """Several tables by name, or None if `data` is one table."""
    if isinstance(data, Mapping):
        several = data and all(is_path(t) or hasattr(t, "columns") for t in data.values())
        return {str(name): table for name, table in data.items()} if several else None
    if not isinstance(data, list) or not data:
        return None
    stems = [
        Path(table).name.removesuffix(".gz").rsplit(".", 1)[0] if is_path(table) else f"task_{k}"
        for k, table in enumerate(data, 1)
    ]
    counts = Counter(stems)
    names = [
        stem if counts[stem] == 1 else f"{Path(table).absolute().parent.name}/{stem}"
        for stem, table in zip(stems, data, strict=True)
    ]
    return dict(zip(distinct_names(names), data, strict=True))


def _task_names(data: Any, options: TaskOptions, label: str, task: str | None) -> list[str]:
    """The sheets; or the values of the task column, those with most distinct labels first."""
    settings = Request.of(label=label, **options).settings
    tables = open_tables(with_index(data, label, task), settings, label=label)
    if task is None and is_path(data) and Path(data).is_dir() and "task" in tables[0].dtypes:
        task = "task"
    if task is None:
        if len(tables) > 1:
            return [table.name for table in tables]
        raise InputError(
            f"Say which column of {tables[0].origin} names the tasks, with task=; "
            "or give several tables."
        )
    table = only_table(tables, data)
    names = table.cells(table.require(str(task), "to take the tasks from"))
    labels = table.frame[table.require(label, "to use as the label")]
    sizes = labels.groupby(names.codes).agg(["nunique", "count"]).drop(-1, errors="ignore")
    sizes["nunique"] *= sizes["count"] >= MIN_TARGET_ROWS
    best = sizes.sort_values(["nunique", "count"], ascending=False, kind="stable").index
    return [names.words[code] for code in best] or [""]

"""Split what the user gave into named tasks: tables, the sheets of one, or its task column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, counted, listing, suggest
from taskscope.data import limits
from taskscope.data.columns import reading
from taskscope.data.columns.table import Table
from taskscope.data.formats.arrow import is_arrow
from taskscope.data.names import distinct_names, loose
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks
from taskscope.data.values.cells import spell, value_key

_MANY_FRAMES = 20


@dataclass(frozen=True, eq=False)
class Input:
    """A task's rows in its table, labeled or not."""

    name: str
    table: Table
    rows: Array
    offset: int  # how many rows the tables before this one hold
    start: int = 0  # how many rows the inputs before this one have, held or not


# Opens what the user gave, given its name and the number of sources (0 for the target's table).
Opener = Callable[[Any, str | None, int], list[Table]]


def split_inputs(
    data: Any,
    sources: Any,
    *,
    label: str,
    task: str | None,
    target: Any,
    settings: Settings,
    opener: Opener | None = None,
) -> tuple[list[Input], str | None]:
    """The target and then its sources, and the name of the task column if there is one."""
    opener = opener or (
        lambda given, name, _: reading.open_tables(given, settings, name=name, label=label)
    )
    if isinstance(data, Mapping) and data and all(map(_is_table, data.values())):
        raise InputError("Give the target's table first, and the other tables as the sources.")
    named = _named_sources(sources)
    name = None if task is not None or not named else "target"
    tables = opener(with_index(data, label, task), name, 0)
    task = task_column(data, tables, task)
    if task is not None:
        if named:
            raise InputError(
                "Give either sources or task=, not both: with a task column, the sources are the "
                "table's other tasks."
            )
        inputs, column = by_column(reading.only_table(tables, data), task)
        return _target_task_first(inputs, column, target), column
    if len(tables) > 1:
        tables = _target_sheet_first(tables, data, target)
    elif target is not None:
        _refuse_target(tables[0], target, alone=not named)
    if not reading.is_path(data) or (len(tables) == 1 and target is not None):
        tables[0].name = "target" if target is None else str(target)
    reading.require_rows(tables[0])
    return by_table(named_tables(tables, named, opener)), None


def task_column(data: Any, tables: Sequence[Table], task: str | None) -> str | None:
    """The user's, or else that of a folder of images as task/class/file."""
    if task is None and reading.is_folder(data) and {"task", "image"} <= tables[0].dtypes.keys():
        return "task"
    return task


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or (is_arrow(value) and hasattr(value, "schema"))


def with_index(data: Any, *wanted: str | None) -> Any:
    """Make a column of a frame's index if the user names it."""
    if not isinstance(data, pd.DataFrame):
        return data
    levels = [name for name in data.index.names if name is not None and name in wanted]
    levels = [name for name in levels if name not in data.columns]
    return data.reset_index(levels) if levels else data


def _named_sources(sources: Any) -> list[tuple[str | None, Any]]:
    if sources is None:
        return []
    if isinstance(sources, Mapping):
        named: list[tuple[str | None, Any]] = [(str(name), one) for name, one in sources.items()]
    else:
        alone = reading.is_path(sources) or _is_table(sources) or not hasattr(sources, "__iter__")
        named = [(None, source) for source in ([sources] if alone else sources)]
    limits.enforce("sources", len(named), "The list of sources")
    return named


def named_tables(
    tables: list[Table], named: Sequence[tuple[str | None, Any]], opener: Opener
) -> list[Table]:
    """The `tables`, and those of the `named` sources appended to them, under distinct names."""
    explicit = set()
    for number, (name, source) in enumerate(named, 1):
        opened = opener(source, name or f"source_{number}", len(named))
        if name is not None:
            for table in opened:
                table.name = name if len(opened) == 1 else f"{name}/{table.name}"
                explicit.add(table)
        tables += opened
    limits.enforce("sources", len(tables) - 1, "The list of sources")
    folders: dict[str, set[Path | None]] = {}
    for table in tables:
        folders.setdefault(table.name, set()).add(table.folder)
    names = [
        f"{table.folder.absolute().name}/{table.name}"
        if table.folder and len(folders[table.name]) > 1 and table not in explicit
        else table.name
        for table in tables
    ]
    # A name that the user gave a source goes before the target's.
    order = sorted(range(len(tables)), key=lambda place: tables[place] not in explicit)
    for place, name in zip(order, distinct_names([names[place] for place in order]), strict=True):
        table = tables[place]
        table.remarks.source = name
        if name != table.name:
            text = f"is called {name!r}, since several tables are named {table.name!r}."
            table.remarks.add("renamed_task", text)
        table.name = name
    return tables


def by_table(tables: Sequence[Table]) -> list[Input]:
    """A task for each table. The first is the target."""
    inputs, offset, start = list[Input](), 0, 0
    stack, first = _stacked(tables[1:]), len(tables[0].frame)
    for table in tables:
        rows = np.arange(len(table.frame))
        if inputs and stack:
            inputs.append(Input(table.name, stack, rows + offset - first, first, start))
        else:
            inputs.append(Input(table.name, table, rows, offset, start))
        offset, start = offset + len(rows), start + len(rows) + table.unread
    return inputs


def _stacked(sources: Sequence[Table]) -> Table | None:
    """Many frames of one layout as one table, whose columns are then read once and not each."""
    if len(sources) < _MANY_FRAMES:
        return None
    first = sources[0]
    alike = all(one.dtypes == first.dtypes for one in sources)
    if not alike or any(one.folder or one.originals or one.remarks.notices() for one in sources):
        return None
    frame = pd.concat([table.frame for table in sources], ignore_index=True)
    stack = Table("sources", frame, Remarks("The sources' table"), settings=first.settings)
    places = np.concatenate([np.arange(len(table.frame)) for table in sources])
    return replace(stack, parts=tuple(sources), places=places)


def _target_sheet_first(tables: list[Table], data: Any, target: Any) -> list[Table]:
    """One task per sheet."""
    names, noun = [table.name for table in tables], reading.part_noun(tables[0])
    if target is None:
        raise InputError(
            f"{data} has several {noun}s: {listing(names)}. Name the target's with target=, and "
            f"the others become its sources; or read one with {noun}=."
        )
    place = _find_task(target, names, tables[0], f"{data} has no {noun} {str(target)!r}.")
    return [tables[place], *tables[:place], *tables[place + 1 :]]


def _refuse_target(table: Table, target: Any, *, alone: bool) -> None:
    _refuse_column_as_target(table, target)
    if alone and str(target) != table.name:
        raise InputError(
            f"target={str(target)!r} names a task in a task column of {table.origin}. Say which "
            "column that is with task=."
        )


def _refuse_column_as_target(table: Table, target: Any) -> None:
    if table.find(str(target)):
        raise InputError(
            f"target={str(target)!r} is a column of {table.origin}, but target= names the task "
            f"that matters; did you mean label={str(target)!r}?"
        )


def _find_task(target: Any, names: Sequence[str], table: Table, lacking: str) -> int:
    """The target's place among `names`. `lacking` begins the error if it has none."""
    for key in (str, value_key, loose):
        found = [place for place, name in enumerate(names) if key(name) == key(spell(target))]
        if len(found) == 1:
            return found[0]
    _refuse_column_as_target(table, target)
    raise InputError(f"{lacking} {suggest(target, names)}")


def task_key(name: str, settings: Settings) -> str:
    """Names such as 1.1 and 1.10 are different tasks, so only case and spacing are set aside."""
    spaced = " ".join(name.split())
    return spaced if settings.match_case else spaced.casefold()


def rows_by_task(table: Table, column: str) -> dict[str, Array]:
    """The rows of each task that `column` names."""
    cells, first = table.cells_keeping(column, ["NA"]), dict[str, str]()  # North America
    merged = [first.setdefault(task_key(word, table.settings), word) for word in cells.words]
    if len(first) < len(merged):
        text = "took names that differ only in case or spacing for one task; see match_case=."
        table.remarks.add("tasks_matched", text, column)
    cells = cells.respelled(merged)
    names = cells.words
    limits.enforce("sources", len(names) - 1, f"{table.origin}, column {column!r}")
    order = np.argsort(cells.codes.astype(np.min_scalar_type(-len(names) - 1)), kind="stable")
    nameless, *rows = np.split(order, np.cumsum(np.bincount(cells.codes + 1))[:-1])
    if len(nameless):
        text = f"left out {counted(len(nameless), 'row')} without a task."
        table.remarks.add("rows_dropped", text, column)
    return dict(zip(names, rows, strict=True))


def by_column(table: Table, task: str) -> tuple[list[Input], str]:
    """A task for each name in a column, and the table's spelling of that column."""
    reading.require_rows(table)
    column = table.require(str(task), "to take the tasks from")
    if not (tasks := rows_by_task(table, column)):
        raise InputError(f"{table.where(column)} is empty. Give each row its task.")
    return [Input(name, table, rows, 0) for name, rows in tasks.items()], column


def _target_task_first(inputs: list[Input], column: str, target: Any) -> list[Input]:
    table, names = inputs[0].table, [found.name for found in inputs]
    if target is None:
        raise InputError(
            f"Say which task in column {column!r} of {table.origin} matters, with target=. "
            f"Choose from {listing(names)}."
        )
    lacking = f"{table.origin} has no task {str(target)!r} in column {column!r}."
    return [inputs.pop(_find_task(target, names, table, lacking)), *inputs]

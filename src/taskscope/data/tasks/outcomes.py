"""What goes with a label: its range, and the columns of weights, exposures, trials and events."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import counted
from taskscope.data.columns.table import Table
from taskscope.data.options import as_names
from taskscope.data.tasks.events import read_events, read_follow_up
from taskscope.data.tasks.inputs import Input
from taskscope.data.tasks.labels import Given
from taskscope.data.tasks.request import Request
from taskscope.data.tasks.taskset import Kind

_RANGES = {
    "count": "counts are whole numbers from 0 up. Correct it, or for costs use kind='positive'",
    "positive": "kind='positive' takes amounts from 0 up. Correct it, or use kind='regression'",
    "share": "a share is from 0 to 1. Divide percentages by 100, and give successes with trials=",
    "survival": "a time to an event is not negative. Correct it, or name it with missing=",
}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A value for every input row, NaN where it has none. None where no column was named."""

    weights: Array | None
    exposure: Array | None
    trials: Array | None
    events: Array | None  # as `read_events` codes them
    entries: Array | None


def read_outcomes(
    inputs: Sequence[Input], request: Request, *, target_labeled: bool, fresh: bool = True
) -> Outcomes:
    """A source without the weights' column has weights of 1. The others must be there."""
    tables = list(dict.fromkeys(found.table for found in inputs))
    needing = {found.table for found in inputs if found.name not in request.source_label}
    needing -= set() if target_labeled else {tables[0]}

    def read(name: str | None, purpose: str) -> Array | None:
        if name is None:
            return None
        weights = purpose == "weights"
        if weights and not any(table.find(name) for table in tables):
            tables[0].require(name, "to take the weights from")
        columns = {
            table: table.require(name, f"to take the {purpose} from")
            for table in tables
            if table.find(name) or (table in needing and not weights)
        }
        if purpose == "events":
            parts = read_events(list(columns.items()), request, fresh) if columns else []
            tables[0].learned |= {"event": "2"} if any("event" in t.learned for t in tables) else {}
        elif purpose == "entries":
            parts = [read_follow_up(table, request.label, name)[0] for table in columns]
        else:
            parts = [read_amounts(table, own, purpose) for table, own in columns.items()]
        found = dict(zip(columns, parts, strict=True))
        for table in tables:
            if table not in found:
                found[table] = np.full(len(table.frame), 1.0 if weights else np.nan)
                if weights:
                    text = f"has no column {name!r}, so each of its rows has the weight 1."
                    table.remarks.add("no_weights", text)
        return np.concatenate([found[table] for table in tables])

    weights = read(request.row_weight, "weights")
    if weights is None and any(table.weights is not None for table in tables):
        own = [np.ones(len(t.frame)) if t.weights is None else t.weights for t in tables]
        weights = np.concatenate(own)
    return Outcomes(
        weights,
        read(request.exposure, "exposures"),
        read(request.trials, "trials"),
        read(request.event, "events"),
        read(request.entry, "entries"),
    )


def usable_rows(found: Input, labels: Given, outcomes: Outcomes, request: Request) -> Mask:
    """Which of a task's rows stay: all but those of weight 0, and labeled ones that lack a part."""
    positions, keep = found.offset + found.rows, np.ones(len(found.rows), dtype=bool)

    def leave_out(rows: Mask, column: str | None, code: str, why: str) -> None:
        if count := int((rows & keep).sum()):
            text = f"left out {counted(count, 'row')} of {found.name!r} {why}."
            found.table.remarks.add(code, text, *as_names(column), source=found.name)
            keep[rows] = False

    if outcomes.weights is not None:
        leave_out(outcomes.weights[positions] == 0, request.row_weight, "no_weight", "of weight 0")
    for values, column, noun in (
        (outcomes.weights, request.row_weight, "a weight"),
        (outcomes.exposure, request.exposure, "an exposure"),
        (outcomes.trials, request.trials, "a number of trials"),
        (outcomes.events, request.event, "an event or a censoring"),
        (outcomes.entries, request.entry, "an entry"),
    ):
        if values is not None:
            lacking = np.isnan(values[positions]) & labels.present
            leave_out(lacking, column, "rows_dropped", f"without {noun}")
    if outcomes.exposure is not None and labels.numeric:
        unexposed = keep & (outcomes.exposure[positions] == 0)
        if (impossible := unexposed & (labels.values > 0)).any():
            column = found.table.require(str(request.exposure), "to take the exposures from")
            rule = "a label above 0 needs an exposure above 0. Correct one of them"
            raise found.table.refusal(column, found.rows[impossible], rule)
        leave_out(unexposed, request.exposure, "no_exposure", "whose exposure is 0")
    if outcomes.trials is not None:
        successes = labels.values
        if not labels.numeric:
            successes = found.table.numbers(labels.column)[0][found.rows]
        if (impossible := keep & (successes > outcomes.trials[positions])).any():
            rule = f"that is more than its trials in {request.trials!r}. Correct one of them"
            raise found.table.refusal(labels.column, found.rows[impossible], rule)
        parts = keep & (successes % 1 > 0) & (outcomes.trials[positions] > 1)
        if parts.any() and np.nanmax(successes) <= 1:
            rule = "trials= goes with counts of successes. For shares give kind='share' alone"
            raise found.table.refusal(labels.column, found.rows[parts], rule)
        leave_out(outcomes.trials[positions] == 0, request.trials, "no_trials", "without a trial")
    return keep


def check_range(given: Given, rows: Array, values: Array, kind: Kind, most: float = np.inf) -> None:
    """Refuse amounts that labels of this kind cannot be."""
    wrong = (values < 0) | (values > most) | ((values != np.round(values)) & (kind == "count"))
    if kind in _RANGES and wrong.any():
        raise given.table.refusal(given.column, rows[wrong], _RANGES[kind])


def read_amounts(table: Table, name: str, purpose: str) -> Array:
    """A column of numbers from 0 up, such as the "weights"; NaN where it has none."""
    values, strays = table.numbers(name)
    wrong = (values < 0) | np.isinf(values)
    if strays:
        wrong |= table.cells(name).holds(strays)
    if wrong.any():
        rule = f"{purpose} are numbers from 0 up. Correct it, or name it with missing="
        raise table.refusal(name, np.flatnonzero(wrong), rule)
    return values

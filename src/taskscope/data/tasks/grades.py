"""Ordinal labels: find their grades in order, and code each task's labels by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from taskscope.core.errors import InputError, listing
from taskscope.data import limits
from taskscope.data.remarks import counted, quoted
from taskscope.data.tasks import labels
from taskscope.data.tasks.labels import MOST_CODED_CLASSES, Given, Labels, keyed, numbered
from taskscope.data.values.cells import spell
from taskscope.data.values.codes import scale_of
from taskscope.data.values.numbers import parse_numbers


def find_grades(first: Given, others: Sequence[Given], order: Sequence[Any]) -> dict[str, Any]:
    """The grades by their key, lowest first: the user's, a typed column's, or else numbers'."""
    if not order and first.column in first.table.codes:
        order = scale_of(first.table.value_labels[first.column], first.table.settings.not_missing)
    elif not order and getattr(first.dtype, "ordered", False):
        order = first.dtype.categories.tolist()
    if not order and not first.numeric:
        remedy = "List them from the lowest to the highest with order=."
        raise InputError(f"{first.where} has the grades {listing(first.distinct)}. {remedy}")
    grades = list(order) or numbered(_shared_scale(first, others))
    numbers = parse_numbers([spell(grade) for grade in grades]).values
    if first.numeric and isinstance(grades[0], str) and not np.isnan(numbers).any():
        grades = numbered(numbers)  # a command line gives them as text
    limits.enforce("classes", len(grades), first.where)
    return {first.table.key(spell(grade)): grade for grade in grades}


def as_grades(given: Given, grades: dict[str, Any], *, ordered: bool, source: bool) -> Labels:
    """Labels as places among the `grades`. If the user `ordered` them, they must be complete."""
    cells, spellings = keyed(given)
    places = {key: place for place, key in enumerate(grades)}
    codes = cells.spread(np.array([places.get(key, -1) for key in cells.words], dtype=np.intp), -1)
    unknown, shown = given.present & (codes < 0), listing(grades.values())
    known = sum(key in places for key in cells.words)
    if source and unknown.any() and (not known or (not ordered and 2 * known < len(cells.words))):
        given.say("label_codes", labels.unrelated_text(given, quoted(sorted(spellings)), shown))
        return labels.unrelated(given)
    if unknown.any() and (ordered or not source):
        rule = f"the grades are {shown}. Add it to order=, or correct it"
        raise given.table.refusal(given.column, given.rows[unknown], rule)
    if unknown.any():
        rows = counted(int(unknown.sum()), "row")
        given.say("rows_dropped", f"left out {rows} of {given.task!r} with a grade not in {shown}.")
    return Labels(given.rows[codes >= 0], codes[codes >= 0], "ordinal", True)


def _shared_scale(first: Given, others: Sequence[Given]) -> Any:
    """The first task's numbers, and those of tasks that seem to use the same scale."""
    own = first.distinct
    scales = [other.distinct for other in others if other.numeric]
    alike = [
        scale
        for scale in scales
        if len(scale) <= max(2 * len(own), MOST_CODED_CLASSES)
        and 2 * np.isin(own, scale).sum() >= min(len(own), len(scale))
    ]
    return np.unique(np.concatenate([own, *alike]))

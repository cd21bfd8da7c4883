"""Guess the kind of label, say where another may suit it better, and put grades in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, counted, listing
from taskscope.data import limits
from taskscope.data.remarks import quoted
from taskscope.data.tasks import labels
from taskscope.data.tasks.labels import MOST_CODED_CLASSES, Given, Labels
from taskscope.data.tasks.taskset import Kind
from taskscope.data.values.cells import spell
from taskscope.data.values.codes import scale_of
from taskscope.data.values.numbers import parse_numbers

_SCALES = (
    {"none", "very low", "low", "medium", "mid", "moderate", "high", "very high"},
    {"none", "absent", "normal", "minimal", "mild", "moderate", "severe", "critical"},
    {"very poor", "very bad", "poor", "bad", "fair", "average", "good", "very good", "excellent"},
    {"strongly disagree", "disagree", "neutral", "agree", "strongly agree"},
    {"never", "rarely", "seldom", "sometimes", "often", "usually", "always"},
    {"small", "medium", "large"},
    {"i", "ii", "iii", "iv", "v"},
)
_SKEWED = 1.0  # an exponential distribution has 2, and a sample of 30 normals rarely passes 0.8


def guess_kind(target: Given, sources: Sequence[Given] = ()) -> Kind:
    """Classes for words, for two values, and for a few codes that count up from 0 or 1."""
    if not target.numeric:
        return "regression" if labels.strays_among_numbers(target) else "classification"
    if isinstance(target.dtype, pd.CategoricalDtype):
        return "classification"
    own = target.distinct
    if len(own) > MOST_CODED_CLASSES or (own != np.round(own)).any():
        return "classification" if len(own) == 2 else "regression"
    if set(own) <= {0, 1} or set(own) == {-1, 1}:
        return "classification"
    # A small target may miss values, which sources on the same scale fill in.
    others = [source.distinct for source in sources if source.numeric]
    alike = [values for values in others if np.isin(own, values).all()]
    seen = np.unique(np.concatenate([own, *alike]))
    counting = seen[0] in (0, 1) and (np.diff(seen) == 1).all()
    coded = len(seen) == 2 or (counting and len(seen) <= MOST_CODED_CLASSES)
    kind: Kind = "classification" if coded else "regression"
    meaning = "classes" if coded else "amounts"
    target.say("kind", f"took its {len(own)} whole numbers for {meaning}; kind= overrides.")
    return kind


def suggest_kind(given: Given) -> str | None:
    """A phrase that suggests grades, counts or positive amounts, if the labels look like those."""
    values = given.distinct
    if len(values) < 3:
        return None
    if getattr(given.dtype, "ordered", False):
        return "is an ordered category; kind='ordinal' uses its order"
    if not given.numeric:
        words = {" ".join(word.lower().replace("_", " ").split()) for word in values}
        graded = any(words <= scale for scale in _SCALES)
        return "looks like grades; order= lists them from the lowest up" if graded else None
    if values[0] < 0:
        return None
    whole = (values == np.round(values)).all()
    if whole and len(values) <= MOST_CODED_CLASSES and values[-1] - values[0] <= MOST_CODED_CLASSES:
        counts = ", and if they are counts, kind='count'" * bool(values[0] == 0)
        return f"has a few whole numbers. If they are grades, give kind='ordinal'{counts}"
    if values[-1] <= 1:
        return "lies from 0 to 1, as its predictions will; kind='share' models shares as such"
    skewed = pd.Series((given.values - values[0]) / np.ptp(values)).skew() > _SKEWED
    if whole and values[0] <= 1 and skewed:
        return "looks like counts; kind='count' models them as such"
    if skewed and values[0] < values[-1] / 4:
        return "is never negative and has a long tail, as costs do; kind='positive' suits that"
    return None


def find_grades(first: Given, others: Sequence[Given], order: Sequence[Any]) -> dict[str, Any]:
    """The grades by their key, lowest first: the user's, a typed column's, or else numbers'."""
    if not order and first.column in first.table.codes:
        order = scale_of(first.table.value_labels[first.column], first.table.settings.not_missing)
    elif not order and getattr(first.dtype, "ordered", False):
        order = first.dtype.categories.tolist()
    if not order and not first.numeric:
        remedy = "List them from the lowest to the highest with order=."
        raise InputError(f"{first.where} has the grades {listing(first.distinct)}. {remedy}")
    grades = list(order) or labels.numbered(_shared_scale(first, others))
    numbers = parse_numbers([spell(grade) for grade in grades]).values
    if first.numeric and isinstance(grades[0], str) and not np.isnan(numbers).any():
        grades = labels.numbered(numbers)  # a command line gives them as text
    limits.enforce("classes", len(grades), first.where)
    return {first.table.key(spell(grade)): grade for grade in grades}


def as_grades(given: Given, grades: dict[str, Any], *, ordered: bool, source: bool) -> Labels:
    """Labels as places among the `grades`. If the user `ordered` them, they must be complete."""
    cells, spellings = labels.keyed(given)
    places = {key: place for place, key in enumerate(grades)}
    codes = cells.spread(np.array([places.get(key, -1) for key in cells.words], dtype=np.intp), -1)
    unknown, shown = given.present & (codes < 0), listing(grades.values())
    known = sum(key in places for key in cells.words)
    if source and unknown.any() and (not known or (not ordered and 2 * known < len(cells.words))):
        given.say("label_codes", labels.unrelated_text(given, quoted(sorted(spellings)), shown))
        return labels.unrelated(given)
    if unknown.any() and (ordered or not source):
        rule = f"the grades are {shown}. Correct it, or fit with it in order="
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

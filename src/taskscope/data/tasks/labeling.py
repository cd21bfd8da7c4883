"""Decide once what the labels are, and read every task's labels as that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, counted, listing, suggest
from taskscope.data.names import distinct_names
from taskscope.data.tasks import labels as reading
from taskscope.data.tasks.events import read_follow_up
from taskscope.data.tasks.inputs import Input
from taskscope.data.tasks.kinds import as_grades, find_grades, guess_kind, suggest_kind
from taskscope.data.tasks.labels import Given, LabelReader, Labels, NoTargetError
from taskscope.data.tasks.missing import find_label_codes, without_codes
from taskscope.data.tasks.outcomes import check_range
from taskscope.data.tasks.request import MIN_TARGET_ROWS, Request
from taskscope.data.tasks.structure import read_frequencies
from taskscope.data.tasks.taskset import Kind
from taskscope.data.values.cells import FLAGS, label_key, spell, value_key

# With a fifth of the rows in a second class, this many are all alike once in a hundred.
_ROWS_THAT_NEED_TWO_LABELS = 20


@dataclass(frozen=True, eq=False)
class Coding:
    """What the labels are, which also holds for rows that are streamed later."""

    kind: Kind
    classes: dict[str, Any]  # classes or grades by their key, in order; empty for amounts
    maps: dict[str | None, dict[str, Any]]  # the user's label_map, by task


def given_labels(
    inputs: Sequence[Input], request: Request, codes: tuple[float, ...] | None = None
) -> list[Given]:
    """Each task's label cells, without the `codes` for a missing one, or else those that they show.
    With `unlabeled`, the target's table need not have any."""
    readers = {}
    for table in dict.fromkeys(found.table for found in inputs):
        own = table is inputs[0].table and request.task is None
        if own and not table.find(request.label) and request.unlabeled:
            continue
        offer = own and not request.fewest_labels and inputs[-1].table is not table
        remedy = "If it has no labels yet, say so with unlabeled=True." * offer
        column = table.require(request.label, "to use as the label", remedy)
        amounts = request.kind not in (None, "classification", "ordinal")
        times = None
        if request.kind == "survival" and table.look(column) == "date":
            if request.entry is None:
                raise InputError(
                    f"{table.where(column)} has dates. Name the column of the dates "
                    "from which time runs, with entry=."
                )
            times = read_follow_up(table, column, request.entry)[1]
        readers[table] = LabelReader(table, column, amounts=amounts, numbers=times)
    given = [
        readers[one.table].given(one.name, one.rows)
        if one.table in readers
        else Given(one.name, one.table, request.label, one.rows, np.full(len(one.rows), np.nan))
        for one in inputs
    ]
    codes = find_label_codes(given, request) if codes is None else codes
    return [replace(without_codes(one, codes, request), codes=codes) for one in given]


def decide_coding(target: Given, sources: Sequence[Given], request: Request) -> Coding:
    """The target's labels decide, and where they are too few, the sources' with them."""
    maps = reading.label_maps(request.settings.label_map, [one.task for one in (target, *sources)])
    if target.task in maps:
        raise NoTargetError(
            f"label_map recodes the sources' labels to the target's, but {target.task!r} is the "
            "target. Map the sources instead."
        )
    count = int(target.present.sum())
    if request.frequency and target.table.find(request.frequency):
        counts = read_frequencies([target.table], request.frequency)[target.rows]
        count = max(count, int(counts[target.present].sum()))
    if count < request.fewest_labels:
        raise _too_few(target, f"at least {request.fewest_labels} are needed")
    alike = len(target.distinct) < 2 and count < _ROWS_THAT_NEED_TWO_LABELS
    first, few = target, count < MIN_TARGET_ROWS or alike
    if request.kind == "ordinal" or few:
        sources = [_mapped(source, maps, set()) for source in sources if source.present.any()]
    if few and request.fewest_labels < MIN_TARGET_ROWS and sources:
        first = reading.joined(_typical(target, sources), target)
    elif few and request.fitted_classes is not None:
        return _coding_of_models(target, request.fitted_classes, request)
    elif count < MIN_TARGET_ROWS:
        raise _too_few(target, f"without a labeled source at least {MIN_TARGET_ROWS} are needed")
    kind = request.kind or guess_kind(first, sources)
    if request.kind is None and (text := suggest_kind(first)):
        first.say("kind_suggested", f"{text}.")
    classes: dict[str, Any] = {}
    if kind == "ordinal":
        classes = find_grades(first, sources, request.order)
    elif kind == "classification" and first is target and request.every_class:
        others = [_mapped(source, maps, set(reading.target_classes(target))) for source in sources]
        classes = reading.shared_classes(target, target, others)
    elif kind == "classification" and first is target:
        classes = reading.target_classes(target)
    elif kind == "classification":
        classes = reading.shared_classes(_typical(target, sources), target, sources)
    _check_variation(first, kind, classes)
    return Coding(kind, classes, maps)


def read_labels(
    inputs: Sequence[Input], given: Sequence[Given], coding: Coding, request: Request
) -> list[tuple[Input, Labels]]:
    """The target, and the sources that have labeled rows, each with its labels."""
    kind, classes = coding.kind, coding.classes
    codes = {key: code for code, key in enumerate(classes)}
    labeled: list[tuple[Input, Labels]] = []
    for found, raw in zip(inputs, given, strict=True):
        source = found is not inputs[0]
        own = _mapped(raw, coding.maps, set(classes)) if source else raw
        if (source or own.present.any()) and not _has_labels(own):
            continue
        if kind == "ordinal":
            labels = as_grades(own, classes, ordered=bool(request.order), source=source)
        elif kind == "classification" and source:
            labels = reading.source_classes(own, classes, codes)
        elif kind == "classification":
            labels = reading.as_classes(own, codes, classes)
        else:
            labels = reading.source_amounts(own) if source else reading.as_amounts(own, kind)
            if labels.comparable:
                most = 1 if kind == "share" and request.trials is None else np.inf
                check_range(own, labels.rows, labels.values, kind, most)
                labels = replace(labels, kind=kind)
        labeled.append((found, labels))
    return labeled


def positive_class(coding: Coding, labels: Sequence[Labels], request: Request) -> int | None:
    """The place of the class that the user named; else of two classes yes, 1 or the rarer one."""
    keys = list(coding.classes)
    if request.positive is not None:
        key = value_key(spell(request.positive), match_case=request.settings.match_case)
        same = [key in FLAGS and FLAGS.get(one) == FLAGS[key] for one in keys]
        if key not in keys and not any(same):
            raise InputError(
                f"positive={request.positive!r} is no class in column {request.label!r}. "
                f"Choose from {listing(coding.classes.values())}."
            )
        return keys.index(key) if key in keys else same.index(True)
    if coding.kind != "classification" or len(keys) != 2:
        return None
    if {FLAGS.get(key.casefold()) for key in keys} == {0, 1}:
        return int(FLAGS[keys[1].casefold()])
    enough = len(labels[0].values) >= _ROWS_THAT_NEED_TWO_LABELS
    judged = labels[:1] if enough else labels
    codes = np.concatenate([one.values for one in judged if one.comparable])
    return int((codes == 1).sum() <= (codes == 0).sum())


def auxiliary_labels(inputs: Sequence[Input], columns: list[str]) -> list[tuple[Input, Labels]]:
    """Further label columns of the target, each as a source on the same rows."""
    target = inputs[0]
    names = distinct_names([*(found.name for found in inputs), *columns])[len(inputs) :]
    labeled = []
    for name, column in zip(names, columns, strict=True):
        given = LabelReader(target.table, column).given(name, target.rows)
        if _has_labels(given):
            labeled.append((replace(target, name=name), reading.unrelated(given)))
    return labeled


def proxy_labels(
    inputs: Sequence[Input], columns: Mapping[str, str], weights: Array | None
) -> list[tuple[Input, Labels]]:
    """The sources whose label is in another column, and means something of its own."""
    sources, labeled = {found.name: found for found in inputs[1:]}, []
    for name, column in columns.items():
        if name not in sources:
            hint = suggest(name, sources)
            raise InputError(f"source_label= names {name!r}, which is no source. {hint}")
        found = sources[name]
        rows = found.rows if weights is None else found.rows[weights[found.offset + found.rows] > 0]
        reader = LabelReader(found.table, found.table.require(column, "to use as its label"))
        if _has_labels(given := reader.given(name, rows)):
            labeled.append((found, reading.unrelated(given)))
    return labeled


def _coding_of_models(target: Given, classes: Sequence[Any], request: Request) -> Coding:
    """For a target of few labels whose sources are all fitted models."""
    words = target.present.any() and not target.numeric
    kind = request.kind or ("classification" if classes or words else "regression")
    if kind not in ("classification", "ordinal"):
        return Coding(kind, {}, {})
    own, theirs = {*map(label_key, target.distinct)}, {*map(label_key, classes)}
    given = request.order or (() if own == theirs else classes)
    keyed = {target.table.key(spell(one)): one for one in given} or reading.target_classes(target)
    if len(keyed) < 2:
        raise _too_few(target, "no source says what the classes are")
    if classes and not request.order and own - theirs:
        raise NoTargetError(
            f"{target.where}: the target has the labels {listing(map(spell, target.distinct))}, "
            f"and the fitted sources have {listing(classes)}. Match them with label_map=."
        )
    return Coding(kind, keyed, {})


def _mapped(given: Given, maps: dict[str | None, dict[str, Any]], classes: set[str]) -> Given:
    if given.task in maps:
        return reading.remapped(given, maps.get(None, {}) | maps[given.task])
    return reading.remapped(given, maps[None], spare=classes) if None in maps else given


def _typical(target: Given, sources: Sequence[Given]) -> Given:
    """The source whose labels can be the target's, and are like those of most other sources."""
    own = reading.label_keys(target)
    keys = [None if one.is_measured else frozenset(reading.label_keys(one)) for one in sources]
    alike = Counter(keys)

    def merit(place: int) -> tuple[int, ...]:
        source, known = sources[place], keys[place]
        fits = not own or (target.numeric if known is None else own <= known)
        same_type = not own or source.numeric == target.numeric
        return len(source.distinct) > 1, fits, same_type, alike[known], int(source.present.sum())

    return sources[max(range(len(sources)), key=merit)]


def _has_labels(given: Given) -> bool:
    """Whether any row has a label, saying what is left out."""
    count = int(given.present.sum())
    if count == 0:
        given.say("source_skipped", f"left out {given.task!r}, which has no labeled row.")
    elif count < len(given.rows):
        rows = counted(len(given.rows) - count, "row")
        given.say("unlabeled", f"left out {rows} of {given.task!r} without a label.")
    return count > 0


def _too_few(target: Given, why: str) -> InputError:
    count = int(target.present.sum())
    return NoTargetError(
        f"{target.where}: the target {target.task!r} has "
        f"{counted(count, 'labeled row') if count else 'no labels'}, and {why}. Label more rows, "
        "or check label=."
    )


def _check_variation(given: Given, kind: Kind, classes: dict[str, Any]) -> None:
    if len(given.distinct) == 1 or len(classes) == 1:
        only, noun = given.values[given.present][0], "class" if classes else "value"
        raise NoTargetError(
            f"{given.where}: the target {given.task!r} has only one {noun}, "
            f"{f'{only:g}' if given.numeric else repr(only)}, so there is nothing to learn. "
            "Add rows with other labels, or check label=."
        )
    if kind == "classification" and len(classes) == given.present.sum() > 20:
        raise NoTargetError(
            f"{given.where}: every row of the target has another label, so these are no classes. "
            "Check label=, or use kind='regression' for numbers."
        )

"""Read each task's labels, and relate a source's to the target's."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, counted, suggest
from taskscope.data import limits
from taskscope.data.columns.table import Table
from taskscope.data.options import as_pairs
from taskscope.data.remarks import quoted
from taskscope.data.tasks.taskset import Kind
from taskscope.data.values.cells import FLAGS, Cells, are_flags, spell, split_cells, value_key
from taskscope.data.values.numbers import parse_numbers

MOST_CODED_CLASSES = 12
_MOST_SOURCE_CLASSES = 100  # more distinct numbers than this are measurements


class NoTargetError(InputError):
    """The target's own labels do not suit a target, as another task's still may."""


@dataclass(frozen=True, eq=False)
class Given:
    """One task's label cells, for all of its rows."""

    task: str
    table: Table
    column: str
    rows: Array
    values: Array  # float64 if all labels are numbers, else str or None
    codes: tuple[float, ...] = ()  # the numbers that were read as missing
    mapped: dict[str, Any] | None = None  # if label_map recoded them: its new labels, by spelling

    @property
    def numeric(self) -> bool:
        """Whether the labels are numbers."""
        return self.values.dtype.kind == "f"

    @property
    def dtype(self) -> Any:
        """The column's type as it arrived."""
        return self.table.dtypes.get(self.column, self.values.dtype)

    @property
    def where(self) -> str:
        """How messages name the column."""
        return self.table.where(self.column)

    @cached_property
    def distinct(self) -> Array:
        """The labels that occur, sorted."""
        return np.sort(pd.unique(self.values[self.present]))

    @property
    def is_measured(self) -> bool:
        """Whether these are too many numbers, or too fine ones, to be codes of classes."""
        values = self.distinct
        return self.numeric and (len(values) > MOST_CODED_CLASSES or bool((values % 1).any()))

    def take(self, rows: Mask) -> Given:
        """Some of the task's rows."""
        return replace(self, rows=self.rows[rows], values=self.values[rows])

    @cached_property
    def present(self) -> Mask:
        """Which rows have a label."""
        return np.asarray(pd.notna(self.values))

    def say(self, code: str, text: str) -> None:
        """Record a notice about these labels."""
        self.table.remarks.add(code, text, self.column, source=self.task)


@dataclass(frozen=True, eq=False)
class Labels:
    """One task's labeled rows, and their labels as `Task` holds them."""

    rows: Array
    values: Array
    kind: Kind
    comparable: bool


class LabelReader:
    """Reads a label column once, and hands out the rows of each task in it."""

    def __init__(
        self, table: Table, column: str, *, amounts: bool = False, numbers: Array | None = None
    ) -> None:
        """If `amounts` are wanted, a column with value labels gives its codes. `numbers` stand in
        for the column's cells."""
        self._table, self._column, self._numbers = table, column, numbers
        self._cells: Cells | None = None
        if numbers is not None:
            return
        if table.dtypes[column].kind in "fium" or (amounts and column in table.value_labels):
            self._numbers = table.numbers(column)[0]
        else:
            self._cells = table.cells(column)
            # In a table of several tasks, some may have numbers for labels and others words.
            first = parse_numbers(self._cells.words[:1000]).values
            if column not in table.codes and not np.isnan(first).all():
                self._numbers = table.numbers(column)[0]

    def given(self, task: str, rows: Array) -> Given:
        """The labels in `rows`."""
        if self._numbers is not None:
            values = self._numbers[rows]
            if self._cells is None or not (np.isnan(values) & (self._cells.codes[rows] >= 0)).any():
                values[np.isinf(values)] = np.nan
                return Given(task, self._table, self._column, rows, values)
        assert self._cells is not None
        values = np.array([*self._cells.words, None], dtype=object)[self._cells.codes[rows]]
        return Given(task, self._table, self._column, rows, values)


def target_classes(target: Given) -> dict[str, Any]:
    """The target's classes by their key, sorted, each spelled as the user first did."""
    cells, spellings = keyed(target)
    limits.enforce("classes", len(cells.words), target.where)
    codes, firsts = np.unique(cells.codes, return_index=True)
    firsts = firsts[codes >= 0]
    typed = target.table.folder is None or target.table.dtypes[target.column].kind in "iub"
    if typed and not target.mapped:
        column = target.table.originals.get(target.column, target.table.frame[target.column].array)
        classes = pd.Series(column[target.rows[firsts]], dtype=column.dtype).tolist()
        classes = [label.strip() if isinstance(label, str) else label for label in classes]
    elif target.numeric:
        classes = numbered(target.values[firsts])
    else:
        classes = [(target.mapped or {}).get(word, word) for word in spellings]
    return _sorted(dict(zip(cells.words, classes, strict=True)))


def numbered(numbers: Array) -> list[Any]:
    """Classes or grades as int if all are whole, and else as float."""
    return list(map(int if (numbers == np.round(numbers)).all() else float, numbers))


def shared_classes(typical: Given, target: Given, sources: Sequence[Given]) -> dict[str, Any]:
    """For a target of few labels: a typical source's classes, and those of tasks that share one."""
    own, known = label_keys(target), label_keys(typical)
    if len(own) > 1 and own.isdisjoint(known):
        return target_classes(target)
    if own == known or (len(own) == 2 and typical.numeric and _is_shifted(known, own)):
        typical, known = target, own
    classes = target_classes(typical)
    for other in (target, *sources):
        if not other.present.any() or (other.is_measured and other is not target):
            continue
        keys = label_keys(other)
        recoded = other.numeric and _is_shifted(keys, known)
        if not keys <= known and (other is target or not (recoded or keys.isdisjoint(known))):
            classes = target_classes(other) | classes
    return _sorted(classes)


def label_keys(given: Given) -> set[str]:
    """The distinct labels, in one spelling whatever their case or their way to say yes and no."""
    keys = {value_key(spell(value)) for value in given.distinct}
    return {f"{FLAGS[key]:.0f}" for key in keys} if keys <= FLAGS.keys() else keys


def joined(source: Given, target: Given) -> Given:
    """A source's labels with the target's few, to judge their kind. Notices go to the target."""
    own = target.values[target.present]
    values = source.values[source.present]
    if source.numeric == target.numeric:
        values = np.append(values, own)
    table = replace(source.table, remarks=target.table.remarks)
    return Given(target.task, table, source.column, np.arange(len(values)), values)


def as_amounts(given: Given, kind: Kind = "regression") -> Labels:
    """The target's labels as numbers."""
    if given.numeric or not given.present.any():
        values = given.values[given.present].astype(float)
        return Labels(given.rows[given.present], values, "regression", True)
    cells = split_cells(pd.Series(given.values, dtype=object))
    if are_flags(cells.words) and given.dtype.kind == "b":
        flags = cells.spread([FLAGS[value_key(word)] for word in cells.words])
        return Labels(given.rows[given.present], flags[given.present], "regression", True)
    unread = cells.spread(np.isnan(parse_numbers(cells.words).values), False)
    rule = (
        f"{kind if kind == 'regression' else f'kind={kind!r}'} needs numbers. Correct the labels, "
        "name any that mean 'no label' with missing=, or use kind='classification'"
    )
    raise given.table.refusal(given.column, given.rows[unread], rule, NoTargetError)


def as_classes(given: Given, codes: dict[str, int], classes: Collection[str] = ()) -> Labels:
    """Labels as the `codes` of their keys, to which classes not seen before are added."""
    return _coded(given, _matched_flags(given, keyed(given)[0], classes), codes, comparable=True)


def unrelated(given: Given) -> Labels:
    """Labels that mean something of their own."""
    if not (given.numeric and len(given.distinct) > 2) and not strays_among_numbers(given):
        return _coded(given, keyed(given)[0], {}, comparable=False)
    amounts = source_amounts(given)
    return Labels(amounts.rows, amounts.values, "regression", comparable=False)


def source_amounts(given: Given) -> Labels:
    """A source's labels for a regression target. Words among them are no reason to stop."""
    if given.numeric:
        return as_amounts(given)
    values = given.table.numbers(given.column)[0][given.rows]
    read = np.isfinite(values)
    strays = sorted(set(given.values[given.present & ~read]))
    if 2 * read.sum() < given.present.sum():
        given.say("labels_unrelated", unrelated_text(given, quoted(strays), "numbers"))
        return _coded(given, keyed(given)[0], {}, comparable=False)
    count = counted(int(given.present.sum() - read.sum()), "row")
    given.say("rows_dropped", f"left out {count} of {given.task!r} labeled {quoted(strays)}.")
    return Labels(given.rows[read], values[read], "regression", True)


def source_classes(given: Given, classes: dict[str, Any], codes: dict[str, int]) -> Labels:
    """A source's labels for a target with `classes`; `codes` grows by those that it lacks."""
    wanted = quoted([str(label) for label in classes.values()])
    if given.numeric:
        values = given.distinct
        fractional = (values != np.round(values)).any()
        if len(values) > max(2 * len(classes), 2 if fractional else _MOST_SOURCE_CLASSES):
            given.say("labels_unrelated", unrelated_text(given, "amounts", wanted))
            return unrelated(given)
    cells, spellings = keyed(given)
    cells = _matched_flags(given, cells, classes)
    own, found = set(cells.words), quoted(sorted(spellings))
    extra = sorted(own - classes.keys())
    shifted = not given.mapped and given.numeric and extra and _is_shifted(own, set(classes))
    if len(extra) == len(own) or (shifted and len(own) == 2):
        code = "label_codes" if len(own) <= len(classes) else "labels_unrelated"
        given.say(code, unrelated_text(given, found, wanted))
        return _coded(given, cells, {}, comparable=False)
    if extra:
        shown = [word for word in sorted(spellings) if given.table.key(word) in extra] or extra
        given.say(
            "label_codes" if shifted or given.numeric else "labels_partly_shared",
            f"{given.task!r} has the labels {quoted(shown)}, which the target lacks and the model "
            "never predicts. If they are the target's under other codes, give label_map=.",
        )
    if len(own) == 1:
        given.say("one_class", f"every row of {given.task!r} has the label {found}.")
    return _coded(given, cells, codes, comparable=True)


def label_maps(option: Any, tasks: Sequence[str]) -> dict[str | None, dict[str, Any]]:
    """The user's mappings by task, with the one for all sources under None."""
    maps: dict[str | None, dict[str, Any]] = {}
    for old, new in as_pairs(option, "label_map"):
        task, pairs = None, [(old, new)]
        if isinstance(new, Mapping):
            task, pairs = str(old), list(new.items())
            if task not in tasks:
                raise InputError(f"label_map names no task {task!r}. {suggest(task, tasks)}")
        elif not isinstance(option, Mapping):
            task = next((name for name in tasks if old.startswith(f"{name}:")), None)
            pairs = [(old.removeprefix(f"{task}:"), new)]
        maps.setdefault(task, {}).update({spell(before): after for before, after in pairs})
    return maps


def remapped(given: Given, mapping: dict[str, Any], spare: set[str] | None = None) -> Given:
    """Apply a mapping; a label mapped to None or "" is dropped.

    Labels that are all among the `spare` keys stay, unless the mapping covers every one of them.
    """
    by_key = {given.table.key(old): new for old, new in mapping.items()}
    cells, spellings = keyed(given)
    own = set(cells.words)
    if own.isdisjoint(by_key) or (spare and own <= spare and not own <= by_key.keys()):
        return given
    new = [by_key.get(key, word) for key, word in zip(cells.words, spellings, strict=True)]
    cells = cells.respelled([None if label in (None, "") else spell(label) for label in new])
    numbers = parse_numbers(cells.words).values
    words = np.array(cells.words, dtype=object)
    values = cells.spread(words, None) if np.isnan(numbers).any() else cells.spread(numbers)
    given.say("label_map", f"recoded the labels of {given.task!r} as label_map says.")
    return replace(given, values=values, mapped={spell(label): label for label in new})


def strays_among_numbers(given: Given) -> bool:
    """Whether the labels are mostly numbers, and too many to be codes of classes."""
    words = [word for word in pd.unique(given.values) if isinstance(word, str)]
    numbers = int((~np.isnan(parse_numbers(words).values)).sum())
    return numbers > MOST_CODED_CLASSES and numbers > 2 * (len(words) - numbers)


def keyed(given: Given) -> tuple[Cells, list[str]]:
    """The labels as keys, and the first spelling of each key."""
    codes, distinct = pd.factorize(given.values)
    words = [spell(value) for value in distinct.tolist()]
    keys = list(map(given.table.key, words))
    if are_flags(words):  # "Y" and "yes" in one column are one class
        first: dict[float, str] = {}
        keys = [first.setdefault(FLAGS[key.casefold()], key) for key in keys]
    spellings: dict[str, str] = {}
    for key, word in zip(keys, words, strict=True):
        if spellings.setdefault(key, word) != word:
            text = f"took {word!r} and {spellings[key]!r} for one class; match_case= overrides."
            given.say("labels_matched", text)
    return Cells(codes, words).respelled(keys), list(spellings.values())


def _matched_flags(given: Given, cells: Cells, classes: Collection[str]) -> Cells:
    """Match yes and no to the target's spelling of them, such as True and False or 1 and 0."""
    own = set(cells.words)
    if not classes or own <= set(classes) or not own.union(classes) <= FLAGS.keys():
        return cells
    by_truth = {FLAGS[key]: key for key in classes}
    matched = [by_truth.get(FLAGS[key], key) for key in cells.words]
    text = f"read {quoted(cells.words)} as {quoted(matched)}; label_map= overrides."
    given.say("labels_matched", text)
    return cells.respelled(matched)


def _sorted(classes: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(sorted(classes.items(), key=lambda pair: pair[1]))
    except TypeError:
        return dict(sorted(classes.items(), key=lambda pair: str(pair[1])))


def _is_shifted(own: set[str], wanted: set[str]) -> bool:
    """Whether numeric codes look like the target's counted from elsewhere: 1, 2 for 0, 1."""
    return len(own) == len(wanted) and not np.isnan(parse_numbers(list(wanted)).values).any()


def _coded(given: Given, cells: Cells, codes: dict[str, int], *, comparable: bool) -> Labels:
    """The labeled rows' class codes. New classes are added to `codes`, in sorted order."""
    limits.enforce("classes", len(cells.words), given.where)
    for key in sorted(cells.words):
        codes.setdefault(key, len(codes))
    values = cells.spread(np.array([codes[key] for key in cells.words], dtype=np.intp), -1)
    return Labels(given.rows[values >= 0], values[values >= 0], "classification", comparable)


def unrelated_text(given: Given, found: str, wanted: str) -> str:
    """The message for a source whose labels cannot be matched with the target's."""
    return (
        f"{given.task!r} has {found} for labels and the target has {wanted}, so it only teaches "
        "about the features. If they mean the same, say how with label_map= (--label-map OLD=NEW)."
    )

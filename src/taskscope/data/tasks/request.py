"""What the user said about the tables, checked before any is read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack, get_args

from taskscope.core.checks import among, number
from taskscope.core.errors import InputError, listing, suggest
from taskscope.data.options import DataOptions, Settings, as_names, settle
from taskscope.data.tasks.inputs import Input, Opener, split_inputs
from taskscope.data.tasks.taskset import Kind
from taskscope.data.values.cells import spell, value_key

MIN_TARGET_ROWS = 5
_KINDS = get_args(Kind)


class LabelOptions(TypedDict, total=False):
    """What the labels are. None means the same as leaving one out."""

    kind: Kind | None  # numbers and classes are guessed
    positive: Any  # the class that the card is about
    order: Sequence[Any] | None  # all grades, from the lowest
    exposure: str | None  # the column of the time or size over which a count or a cost arose
    trials: str | None  # the column of the trials, if the label counts successes
    event: str | None  # the column that says how the label's time ended
    event_value: Any  # its value or values for the event
    competing: Any  # those for events that rule it out
    entry: str | None  # the column of the time or date from which a row was followed
    horizon: float | None  # the time up to which survival is scored, and at which it is calibrated
    row_weight: str | None  # the column of survey weights
    frequency: str | None  # the column that says how many equal rows each row stands for


class TaskOptions(LabelOptions, DataOptions, total=False):
    """What the labels are, and how to read the tables."""


# The kinds that an option suits. It implies the first.
_SUITS: dict[str, tuple[Kind, ...]] = {
    "exposure": ("count", "positive"),
    "trials": ("share",),
    "order": ("ordinal",),
    "positive": ("classification",),
    **dict.fromkeys(["event", "event_value", "competing", "entry", "horizon"], ("survival",)),
}
COLUMN_OPTIONS = ("exposure", "trials", "event", "entry", "row_weight", "frequency")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The columns' roles, the kind of label, and how to read."""

    label: str
    task: str | None
    target: Any
    kind: Kind | None
    group: str | None
    time: str | None
    ignore: tuple[str, ...]
    auxiliary: tuple[str, ...]
    settings: Settings
    exposure: str | None = None
    trials: str | None = None
    event: str | None = None
    event_value: tuple[Any, ...] = ()
    competing: tuple[Any, ...] = ()
    entry: str | None = None
    horizon: float | None = None
    positive: Any = None
    row_weight: str | None = None
    frequency: str | None = None
    source_label: Mapping[str, str] = field(default_factory=dict)  # by source, its label's column
    order: tuple[Any, ...] = ()
    unlabeled: bool = False
    fewest_labels: int = MIN_TARGET_ROWS
    every_class: bool = False  # whether the model also predicts classes that only sources have
    # The classes that the sources which are fitted models predict. None if there is no such source.
    fitted_classes: tuple[Any, ...] | None = None
    untouched_sources: bool = True  # whether sources keep their values as given, for an estimator

    @staticmethod
    def of(
        *,
        label: str,
        task: str | None = None,
        target: Any = None,
        group: str | None = None,
        time: str | None = None,
        ignore: str | Sequence[str] = (),
        auxiliary: str | Sequence[str] = (),
        source_label: Mapping[Any, str] | None = None,
        unlabeled: bool = False,
        fewest_labels: int = MIN_TARGET_ROWS,
        every_class: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Request:
        """Check the keywords of `advise` that concern the tables.

        Below the default of `fewest_labels`, a target may have few labels or a single value, and
        its sources then say what the labels are. `unlabeled` lets it lack the label's column.
        """
        given: dict[str, Any] = {key: options.get(key) for key in LabelOptions.__annotations__}
        others = {key: value for key, value in options.items() if key not in given}
        settings, horizon = settle(others, TaskOptions.__annotations__), given["horizon"]
        columns: dict[str, Any] = {key: _column(given[key], key) for key in COLUMN_OPTIONS}
        if horizon is not None:
            horizon = number(f"horizon=, a time in column {label!r},", horizon, low=0, strict=True)
        if label is None or isinstance(label, list | tuple):
            raise InputError("label= names one column. Further label columns go in auxiliary=.")
        if not isinstance(source_label, Mapping | None):
            raise InputError("source_label= is a dict of sources' label columns: {'lab': 'water'}.")
        return among(
            Request,
            locals(),
            label=str(label),
            kind=_kind(given),
            ignore=as_names(ignore),
            auxiliary=as_names(auxiliary),
            **columns,
            event_value=_values(given["event_value"]),
            competing=_values(given["competing"]),
            positive=given["positive"],
            source_label={str(name): str(own) for name, own in (source_label or {}).items()},
            order=() if given["order"] is None else _order(given["order"], settings),
            unlabeled=bool(unlabeled),
            fewest_labels=0 if unlabeled else fewest_labels,
        )

    @property
    def outcome_columns(self) -> list[str]:
        """The label's column, and those that a labeled row needs beside it."""
        named = self.label, self.event, self.exposure, self.trials, self.entry
        return [name for name in named if name]

    def split(
        self, data: Any, sources: Any, opener: Opener | None = None
    ) -> tuple[list[Input], str | None]:
        """The tasks' rows, and the task column if there is one."""
        named = {"label": self.label, "task": self.task, "target": self.target}
        return split_inputs(data, sources, **named, settings=self.settings, opener=opener)


def _kind(given: Mapping[str, Any]) -> Kind | None:
    kind: Kind | None = given["kind"]
    if kind is not None and kind not in _KINDS:
        raise InputError(f"kind={kind!r} is not known. {suggest(kind, _KINDS)}")
    reason = f"kind={kind!r}"
    for keyword, suited in _SUITS.items():
        if given[keyword] is not None and kind is None:
            kind, reason = suited[0], f"{keyword}="
        elif given[keyword] is not None and kind not in suited:
            raise InputError(
                f"{keyword}= belongs to kind={' or '.join(map(repr, suited))} and cannot go with "
                f"{reason}. Leave one of them out."
            )
    if kind == "survival" and given["event"] is None:
        raise InputError(
            f"{reason} needs event=, the column that is true where the event was observed and "
            "false where the time is censored."
        )
    if _values(given["competing"]) and not _values(given["event_value"]):
        raise InputError("competing= needs event_value=, the value of the event of interest.")
    return kind


def _values(given: Any) -> tuple[Any, ...]:
    listed = isinstance(given, Iterable) and not isinstance(given, str)
    return () if given is None else tuple(given) if listed else (given,)


def _column(name: Any, keyword: str) -> str | None:
    if isinstance(name, Iterable) and not isinstance(name, str):
        raise InputError(f"{keyword}= names one column. Put the values in the table, and name it.")
    return None if name is None else str(name)


def _order(order: Any, settings: Settings) -> tuple[Any, ...]:
    listed = isinstance(order, Iterable) and not isinstance(order, str | set | frozenset)
    grades = tuple(order.tolist() if hasattr(order, "tolist") else order) if listed else ()
    keys = {value_key(spell(grade), match_case=settings.match_case) for grade in grades}
    if len(keys) < max(len(grades), 2):
        raise InputError(
            "order= lists two grades or more, each once, from the lowest to the highest, but it "
            f"is {listing(grades) if listed else repr(order)}."
        )
    return grades

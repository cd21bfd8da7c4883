"""From the user's tables and published lines to each study's numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.estimate.findings import BINOMIAL, NORMAL, POISSON, Rows
from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, counted, listing, suggest
from taskscope.data.columns.reading import only_table, open_tables
from taskscope.data.columns.table import Table
from taskscope.data.names import distinct_names
from taskscope.data.tasks import NUMERIC_FORMS, labeling, labels, outcomes
from taskscope.data.tasks.events import EVENT
from taskscope.data.tasks.features import Part, read_features
from taskscope.data.tasks.inputs import Input, rows_by_task
from taskscope.data.tasks.missing import with_codes
from taskscope.data.tasks.request import Request
from taskscope.data.tasks.schema import infer_schema
from taskscope.data.tasks.structure import read_frequencies
from taskscope.data.tasks.taskset import MAX_LEVELS
from taskscope.data.values.cells import label_key
from taskscope.engine.likelihoods import Likelihood

_CONTROLS = re.compile(r"0|(\d+[\W_]+)?(controls?|ctrl|placebo|sham|untreated|usual care)")
_LINE = ("estimate", "standard_error", "low", "high", "rows")
_MOST_ROWS = 5_000_000
_Parts = tuple[Array, Array, Array]  # the first three of `Rows`


@dataclass(kw_only=True, eq=False)
class Studies:
    """What was asked beyond the `request`, and what `read_studies` finds."""

    request: Request
    effect: str | None
    adjust: Sequence[str]
    trials: str | None
    positive: Any  # once read, the class that is counted, as the tables spell it
    control: Any
    target: str = ""
    kind: str = ""
    # Rows, or published estimates with the columns `_LINE` and `treated`, NaN for an effect's.
    named: dict[str, Rows | pd.DataFrame] = field(default_factory=dict)
    arms: tuple[str, ...] = ()  # control and treatment
    covariates: list[str] = field(default_factory=list)  # the input column of each column of X
    notices: list[Notice] = field(default_factory=list)

    @property
    def family(self) -> Likelihood:
        return {"regression": NORMAL, "classification": BINOMIAL}.get(self.kind, POISSON)


def read_studies(data: Any, sources: Any, read: Studies) -> None:
    """Rows and lines of all studies, with one coding of the label, the arms and the covariates."""
    inputs, has_target = _inputs(data, sources, read.request)
    if not inputs:
        raise InputError("There is nothing to estimate from. Give a target, or sources, or both.")
    lined = {one.table: _line_columns(one.table, read) for one in inputs}
    if read.trials and not any(table.find(read.trials) for table in lined):
        inputs[0].table.require(read.trials, "to take the trials from")
    if read.request.task is None:
        parts = [_by_line(one, read) if lined[one.table] else [one] for one in inputs]
        inputs[has_target:] = [one for part in parts[has_target:] for one in part]
    if read.request.frequency:
        inputs = list(_repeated(inputs, read.request.frequency))
    names = distinct_names([one.name for one in inputs])
    inputs = [replace(one, name=name) for one, name in zip(inputs, names, strict=True)]
    plain, estimates, counts = ([i for i in inputs if len(lined[i.table]) == k] for k in range(3))
    read.target = names[0] * has_target
    read.kind = read.request.kind or ("classification" if counts else "regression")
    adjusted = [i for i in inputs if i in plain or i.name == read.target or _covaries(i, read)]
    found = dict(_labels(plain, read, bool(estimates or counts))) if plain else {}
    if counts and read.kind != "classification":
        raise InputError(
            f"{counts[0].name!r} gives successes and trials, but the label is no yes or no. Give "
            "its estimate and standard_error, or name the class to count with positive=."
        )
    found |= {one: _successes(one, *lined[one.table]) for one in counts}
    treated, X = _arms(inputs, estimates, read), _covariates(adjusted or inputs, read)
    for one in inputs:
        if one in estimates:
            own = {k: one.table.find(k) or (k == _LINE[1] and one.table.find("se")) for k in _LINE}
            lines = {k: one.table.numbers(v)[0][one.rows] if v else np.nan for k, v in own.items()}
            read.named[one.name] = pd.DataFrame(lines).assign(treated=treated[one])
            continue
        rows = Rows(*found[one], treated[one], X.get(one, np.zeros((len(one.rows), 0))))
        if lacking := int((~np.isnan(rows.y) & np.isnan(rows.treated)).sum()):
            text = f"left out {counted(lacking, 'row')} of {one.name!r} without an arm."
            one.table.remarks.add("rows_dropped", text, str(read.effect), source=one.name)
        if one.name == read.target and np.isnan(rows.y).all() and inputs[1:]:
            read.target = ""  # a study that is only planned
        else:
            read.named[one.name] = rows.take(~np.isnan(rows.y + rows.treated))
    read.notices += [notice for table in lined for notice in table.remarks.notices()]


def _inputs(data: Any, sources: Any, request: Request) -> tuple[list[Input], bool]:
    """The studies, and whether the first is a target."""

    def is_line(given: Any) -> bool:
        return isinstance(given, Mapping) and any(isinstance(v, Real) for v in given.values())

    def opener(given: Any, name: str | None, _: int = 0) -> list[Table]:
        if isinstance(given, tuple) and all(isinstance(value, Real) for value in given):
            raise InputError(
                f"{given} may be counts or an estimate. Write {{'successes': 23, 'trials': 107}} "
                "or {'estimate': 0.2, 'standard_error': 0.04}."
            )
        given = [given] if is_line(given) else given
        return open_tables(given, request.settings, name=name, label=request.label or None)

    sources = [sources] if is_line(sources) else sources
    if request.task is not None and request.target is None and data is not None and not sources:
        table = only_table(opener(data, None), data)
        column = table.require(request.task, "to take the studies from")
        return [Input(k, table, rows, 0) for k, rows in rows_by_task(table, column).items()], False
    absent = data is None or getattr(data, "shape", (1,))[0] == 0
    inputs = request.split({"(none)": [0]} if absent else data, sources, opener)[0]
    return inputs[absent:], not absent


def _repeated(inputs: list[Input], name: str) -> Iterator[Input]:
    """With the rows that a frequency table stands for."""
    sizes = {one.table: len(one.table.frame) for one in inputs}
    parts = np.split(read_frequencies(list(sizes), name).astype(int), np.cumsum([*sizes.values()]))
    for one in inputs:
        if (own := parts[list(sizes).index(one.table)][one.rows]).sum() > _MOST_ROWS:
            raise InputError(f"{one.name!r} counts over {_MOST_ROWS:,} rows. Give it by trials=.")
        yield replace(one, rows=one.rows.repeat(own))


def _line_columns(table: Table, read: Studies) -> tuple[str, ...]:
    """The columns of successes and trials, or that of estimates; none in a table of rows."""
    label = table.find(read.request.label) if read.request.label else None
    if read.trials and label and (trials := table.find(read.trials)):
        return label, trials
    successes, trials, estimate = map(table.find, ("successes", "trials", "estimate"))
    if successes and trials and label in (None, successes):
        return successes, trials
    sure = any(map(table.find, ("standard_error", "se", "low")))
    return (estimate,) if estimate and (label is None or (label == estimate and sure)) else ()


def _covaries(given: Input, read: Studies) -> bool:
    return any(map(given.table.find, read.adjust))


def _by_line(given: Input, read: Studies) -> Iterator[Input]:
    """A study for each name in the column "study". Without it, lines with covariates are the rows
    of one study, and others are told apart by the first column of words that can."""
    table, column = given.table, read.effect and given.table.find(read.effect)
    arms = table.cells(column).codes[given.rows] if column else 0 * given.rows
    naming = (
        name
        for name in table.dtypes
        if name != column and table.look(name) == "words" and not _covaries(given, read)
        if len({*zip(table.cells(name).codes[given.rows], arms, strict=True)}) == len(arms)
    )
    if names := table.find("study") or next(naming, None):
        for name, rows in rows_by_task(table, names).items():
            if len(own := np.intersect1d(rows, given.rows)):
                yield replace(given, name=name, rows=own)
    elif len({*arms}) == len(arms) or _covaries(given, read):
        yield given
    elif len({*arms}) > 1:
        raise InputError(
            f"{table.origin} has several lines for an arm. Say which belong together in a column "
            "named 'study'."
        )
    else:
        for place, row in enumerate(given.rows, 1):
            yield replace(given, name=f"{given.name}/{place}", rows=np.array([row]))


def _successes(given: Input, successes: str, trials: str) -> _Parts:
    table, rows = given.table, given.rows
    hits, size = (outcomes.read_amounts(table, k, "counts")[rows] for k in (successes, trials))
    if (wrong := (hits > size) | (hits % 1 > 0)).any():
        rule = f"it must be a whole number from 0 to {trials!r}. Correct it"
        raise table.refusal(successes, rows[wrong], rule)
    if lacking := int(np.isnan(hits + size).sum()):
        text = f"left out {counted(lacking, 'row')} of {given.name!r} without a count."
        table.remarks.add("rows_dropped", text, successes, trials, source=given.name)
    return hits / np.where(size > 0, size, np.nan), size, np.nan * size


def _labels(inputs: list[Input], read: Studies, lined: bool) -> Iterator[tuple[Input, _Parts]]:
    """An unknown y is NaN. `lined` says that other studies are published lines."""
    if not (request := read.request).label:
        raise InputError(
            f"{inputs[0].table.origin} holds rows. Name their outcome with label=. A published "
            "line has successes and trials, or an estimate and its standard_error."
        )
    # Each input gets the offset of its table among these tables alone.
    tables = list(dict.fromkeys(one.table for one in inputs))
    starts = np.cumsum([0, *(len(table.frame) for table in tables)]).tolist()
    placed = [replace(one, offset=starts[tables.index(one.table)]) for one in inputs]
    maps, given = labels.label_maps(request.settings.label_map, [one.name for one in inputs]), []
    for cells in labeling.given_labels(placed, request):
        recoding = cells.task != read.target and maps.get(None, {}) | maps.get(cells.task, {})
        given.append(labels.remapped(cells, recoding) if recoding else cells)
    parts = outcomes.read_outcomes(placed, request, target_labeled=True)
    distinct = {value for one in given for value in one.distinct[:3].tolist()}
    numeric = all(one.numeric or labels.strays_among_numbers(one) for one in given)
    amounts = numeric and read.positive is None and len(distinct) != 2 and distinct - {0, 1}
    read.kind = kind = request.kind or ("regression" if amounts else "classification")
    if read.positive is not None and kind != "classification":
        raise InputError(f"positive= names a class, but the label is of kind={kind!r}. Drop it.")
    flags = _classes(given, read, lined) if kind == "classification" else []
    for place, (key, one, cells) in enumerate(zip(inputs, placed, given, strict=True)):
        y, entries = np.full((2, len(one.rows)), np.nan)
        if not flags:
            own = labels.as_amounts(cells, kind)
            outcomes.check_range(cells, own.rows, own.values, kind)
        y[cells.present], at = flags[place] if flags else own.values, one.offset + one.rows
        if lacking := int((~cells.present).sum()):
            cells.say("unlabeled", f"left out {counted(lacking, 'row')} without a label.")
        y[~outcomes.usable_rows(one, cells, parts, request)] = np.nan
        size = np.ones(len(y)) if parts.exposure is None else parts.exposure[at]
        if parts.events is not None:  # a time of 0 counts as half of the shortest other one
            size = y - (entries := np.zeros(len(y)) if parts.entries is None else parts.entries[at])
            size = np.maximum(size, np.min(size, where=size > 0, initial=1.0) / 2)
            y = np.where(np.isnan(y), np.nan, parts.events[at] == EVENT)
            cells.say("events", f"counted {counted(int(np.nansum(y)), 'event')} in {one.name!r}.")
        yield key, (y / np.where(size > 0, size, np.nan), size, entries)


def _keys(given: Sequence[labels.Given]) -> tuple[list[Array], dict[str, str]]:
    """The key of each row that has a value, and each key's spelling."""
    found, spellings = [], dict[str, str]()
    for one in given:
        cells, words = labels.keyed(one)
        keys = list(map(label_key, cells.words))
        found.append(np.array(keys, dtype=object)[cells.codes[one.present]])
        spellings = dict(zip(keys, words, strict=True)) | spellings
    return found, spellings


def _chosen(value: Any, spellings: Mapping[str, str], keyword: str) -> str:
    if label_key(value) not in spellings:
        raise InputError(f"{keyword}={value!r} is in no row. {suggest(value, spellings.values())}")
    return label_key(value)


def _classes(given: Sequence[labels.Given], read: Studies, lined: bool) -> list[Array]:
    """Where a labeled row has the class that is counted: yes, the higher code, or the rarer.
    Which of those a published line counts cannot be guessed."""
    keys, spellings = _keys(given)
    if read.positive is not None:
        counts = _chosen(read.positive, spellings, "positive")
    elif len(spellings) > 2 or (lined and spellings.keys() - {"0", "1"}):
        raise InputError(
            f"Column {given[0].column!r} has the classes {listing(spellings.values())}. Name the "
            "one to count with positive=, or for numbers give kind='regression'."
        )
    elif all(one.numeric for one in given) or spellings.keys() <= {"0", "1"}:
        counts = max(spellings.keys() - {"0"} or {"1"}, key=float)
    else:
        counts = min(sorted(spellings), key=lambda key: sum((own == key).sum() for own in keys))
    known = set().union(*(own for own in keys if counts in own))
    for one, own in zip(given, keys, strict=True):
        if len(known) > 1 and len(own) and known.isdisjoint(own):
            raise InputError(
                f"{one.task!r} has the classes {listing(one.distinct)}, and none of "
                f"{listing(map(spellings.get, sorted(known)))}. Match them with label_map=."
            )
    read.positive = spellings.get(counts, counts)
    return [own == counts for own in keys]


def _arms(inputs: list[Input], estimates: list[Input], read: Studies) -> dict[Input, Array]:
    """1 where a row was treated. A published estimate that names no arm is of the effect."""
    treated, given = {one: np.zeros(len(one.rows)) for one in inputs}, {}
    if not (effect := read.effect):
        return treated
    for one in inputs:
        if one in estimates and not one.table.find(effect):
            treated[one] *= np.nan
        elif one.name == read.target or one.table.find(effect):
            column = one.table.require(effect, "to take the arms from")
            given[one] = labels.LabelReader(one.table, column).given(one.name, one.rows)
        else:
            text = f"has no column {effect!r}, so all of it is taken for controls."
            one.table.remarks.add("no_arms", text)
    keys, spellings = _keys(list(given.values()))
    controls = list(filter(_CONTROLS.fullmatch, spellings))
    controls = controls if read.control is None else [_chosen(read.control, spellings, "control")]
    others = [key for key in spellings if key not in controls]
    # One study may write 1 where another names the treatment.
    worded = "1" in others and not any(key != "1" and key[:1].isdecimal() for key in others)
    several = len(others) - worded > 1 or any(len({*own} & {*others}) > 1 for own in keys)
    if several or len(others) == len(spellings) > 1:
        remedy = "Name the control's with control=" if len(spellings) == 2 else "Keep two of them"
        raise InputError(
            f"effect= compares a treatment with a control, but column {read.effect!r} has the "
            f"values {listing(spellings.values())}. {remedy}."
        )
    for (one, cells), own in zip(given.items(), keys, strict=True):
        treated[one][~cells.present], treated[one][cells.present] = np.nan, np.isin(own, others)
    read.arms = tuple(spellings[key] for key in controls[:1] + others[:1])
    return treated


def _covariates(inputs: list[Input], read: Studies) -> dict[Input, Array]:
    """Numbers in standard deviations, and 0 or 1 for each further level and for a missing value,
    which is otherwise the mean."""
    if not read.adjust:
        return {}
    names = list(dict.fromkeys(inputs[0].table.require(k, "to adjust for") for k in read.adjust))
    every = {one.table: np.arange(len(one.table.frame)) for one in inputs}
    filled = [name for name in names if inputs[0].table.look(name) != "empty"]
    schema = tuple(infer_schema(inputs, filled, every, keep_constant=True)) if filled else ()
    usable = {column.name for column in schema if column.form not in ("text", "image")}
    if unusable := [name for name in names if name not in usable]:
        raise InputError(
            f"{listing(unusable)} cannot be adjusted for, being empty, an identifier or free text. "
            "Leave it out of adjust=, or name it with numeric= or categorical=."
        )
    parts = [
        Part(one.table, one.rows, {c.name: own for c in schema if (own := one.table.find(c.name))})
        for one in inputs
    ]
    for part in parts:
        if lacking := [column.name for column in schema if column.name not in part.names]:
            part.table.remarks.add("column_unusable", "not in this table; see rename=.", *lacking)
    schema = with_codes(parts, schema, read_features(parts, schema, new=False))
    frame, columns = read_features(parts, schema, new=False), list[Any]()
    for column in schema:
        values = frame[column.name]
        if column.form in NUMERIC_FORMS:
            center = values[: len(inputs[0].rows) if read.target else None].mean()
            terms = [((values - center) / (values.std() or 1.0)).fillna(0)]
        elif len(levels := values.value_counts().index) > MAX_LEVELS:
            raise InputError(
                f"Column {column.name!r} has {len(levels):,} levels, and adjust= takes at most "
                f"{MAX_LEVELS}. Merge some, or leave it out."
            )
        else:
            terms = [values == level for level in levels[1:]]
        terms += [values.isna()] * int(values.hasnans)
        columns += terms
        read.covariates += [column.name] * len(terms)
    X = np.array(columns, dtype=float).reshape(len(columns), len(frame)).T
    ends = np.cumsum([len(one.rows) for one in inputs])
    return dict(zip(inputs, np.split(X, ends[:-1]), strict=True))

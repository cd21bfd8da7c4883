"""Turn columns into named groups: categories, bands of numbers, and their intersections."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, counted, refuse_unknown
from taskscope.data.columns.table import Table
from taskscope.data.names import distinct_names, match_names, sort_key
from taskscope.data.values.cells import FLAGS, Cells, are_flags, spell, value_key
from taskscope.data.values.codes import missing_codes
from taskscope.data.values.numbers import parse_numbers

Bins = int | Mapping[str, int | Sequence[float]]

MISSING_NAME = "(missing)"
BANDS = 4
_MOST_GROUPS = 1000
_MOST_CODES = 12  # a column with more distinct numbers than this is a measurement


@dataclass(frozen=True, eq=False)
class Attribute:
    """Row i is in the group `names[codes[i]]`. No group is empty."""

    name: str
    codes: Array
    names: tuple[Any, ...]
    nameless: tuple[bool, ...]  # whether a value is missing for the group's rows
    crossed: bool = False


def read_attributes(
    table: Table, columns: Sequence[str], rows: Array, bins: Bins
) -> list[Attribute]:
    """An attribute for each of `columns`, on `rows`."""
    found = list(dict.fromkeys(columns))
    cuts: dict[str, Any] = {}
    if isinstance(bins, Mapping):
        matched = match_names(list(bins), found)
        unknown = [name for name in bins if name not in matched]
        refuse_unknown("For bins=, by= has no column", unknown, found)
        cuts = {matched[name]: cut for name, cut in bins.items()}
    default = BANDS if isinstance(bins, Mapping) else bins
    alone = len(found) == 1
    return [_attribute(table, name, rows, cuts.get(name), default, alone) for name in found]


def intersect(attributes: Sequence[Attribute]) -> Attribute:
    """The groups that share a value of each of `attributes`."""

    def cross(codes: Array, other: Attribute) -> Array:
        return np.asarray(pd.factorize(codes * len(other.names) + other.codes, sort=True)[0])

    codes = reduce(cross, attributes[1:], attributes[0].codes)
    examples = np.empty(codes.max() + 1, dtype=np.intp)
    examples[codes] = np.arange(len(codes))
    names = [[str(one.names[code]) for code in one.codes[examples]] for one in attributes]
    nameless = np.any([np.array(one.nameless)[one.codes[examples]] for one in attributes], axis=0)
    return Attribute(
        " & ".join(one.name for one in attributes),
        codes,
        tuple(distinct_names([" & ".join(parts) for parts in zip(*names, strict=True)])),
        tuple(nameless.tolist()),
        crossed=True,
    )


def intersections(table: Table, attributes: Sequence[Attribute], depth: int) -> list[Attribute]:
    """Every intersection of 2 to `depth` attributes that splits the rows in a new way."""
    found = []
    for size in range(2, min(depth, len(attributes)) + 1):
        for chosen in itertools.combinations(attributes, size):
            crossed = intersect(chosen)
            if len(crossed.names) > _MOST_GROUPS:
                text = f"left out {crossed.name!r}, which has over {_MOST_GROUPS:,} groups."
                table.remarks.add("many_groups", text)
            elif len(crossed.names) > max(len(one.names) for one in chosen):
                found.append(crossed)
    return found


def _without_codes(table: Table, name: str, values: Array) -> Array:
    """A code such as -9999 would pass for a band's lowest value."""
    codes = np.setdiff1d(missing_codes(values), parse_numbers(table.settings.not_missing).values)
    for code in codes:
        text = (
            f"is {code:.10g} in {counted(int((values == code).sum()), 'row')}, far from its other "
            "values, and was read as missing there; not_missing= overrides."
        )
        table.remarks.add("missing_code", text, name)
    return np.where(np.isin(values, codes), np.nan, values)


def _attribute(
    table: Table, name: str, rows: Array, cut: Any, default: int, alone: bool
) -> Attribute:
    """A column's groups on `rows`: bands or categories, none empty, and missing values last."""
    look = table.look(name)
    declared = isinstance(table.dtypes[name], pd.CategoricalDtype) or any(
        table.find(column) == name for column in table.settings.categorical
    )
    if cut is not None and look not in ("number", "date"):
        raise InputError(f"{table.origin}, column {name!r} has no numbers, so bins= cannot cut it.")
    cells = None
    if look in ("number", "date") and (cut is not None or not declared):
        cells = _bands(table, name, rows, cut, default)
    codes, names = (cells.codes, cells.words) if cells else _categories(table, name, rows, alone)
    codes, kept = pd.factorize(np.where(codes < 0, len(names), codes), sort=True)
    if len(kept) > _MOST_GROUPS:
        raise InputError(
            f"{table.origin}, column {name!r} has {len(kept):,} different values, and at most "
            f"{_MOST_GROUPS:,} groups can be compared. If it names people, give it as group=."
        )
    every = [*names, distinct_names([*map(str, names), MISSING_NAME])[-1]]
    nameless = tuple((kept == len(names)).tolist())
    return Attribute(name, codes, tuple(every[place] for place in kept), nameless)


def _categories(table: Table, name: str, rows: Array, alone: bool) -> tuple[Array, list[Any]]:
    """Codes, with -1 for missing, and sorted names. Whole numbers and booleans stay so."""
    cells, dtype = table.cells(name), table.dtypes[name]
    # Codes such as 1.1 and 1.10 are different groups, so only words are matched loosely.
    key = partial(value_key, match_case=table.settings.match_case)
    keys: list[Any] = [key(word) if any(map(str.isalpha, word)) else word for word in cells.words]
    if are_flags(cells.words):
        keys = [FLAGS[value_key(word)] for word in cells.words]
    first: dict[Any, str] = {}
    merged = [first.setdefault(*pair) for pair in zip(keys, cells.words, strict=True)]
    if len(first) < len(merged):
        text = "took different spellings of one value for one group; see match_case=."
        table.remarks.add("groups_matched", text, name)
    cells = cells.respelled(merged)
    names: list[Any] = cells.words
    if dtype.kind == "b" and alone:  # beside another attribute, an index takes True for its 1
        names = [word == "True" for word in names]
    elif all(word.removeprefix("-").isdecimal() and str(int(word)) == word for word in names):
        values = getattr(dtype, "categories", dtype)
        if getattr(values, "dtype", values).kind in "iuf" or table.folder is not None:
            names = [int(word) for word in names]
    given = [spell(value) for value in getattr(dtype, "categories", [])]
    places = {word: place for place, word in enumerate(given)}
    ranks = [sort_key(name) if isinstance(name, str) else name for name in names]
    order = sorted(range(len(names)), key=lambda k: (places.get(cells.words[k], 0), ranks[k]))
    return cells.spread(np.argsort(order), -1)[rows], [names[code] for code in order]


def _bands(table: Table, name: str, rows: Array, cut: Any, default: int) -> Cells | None:
    """The column cut at `cut`, or into bands of equal size; None if it holds a few codes."""
    dated = table.look(name) == "date"
    values, strays = table.dates(name) if dated else table.numbers(name)
    values = values[rows]
    known = values[np.isfinite(values)]
    if not len(known) or (cut is None and len(pd.unique(known)) <= _MOST_CODES):
        return None
    values = values if dated else _without_codes(table, name, values)
    known = values[np.isfinite(values)]
    if strays:
        table.remarks.add("not_numbers", f"read {strays[0]!r} and the like as missing.", name)
    if cut is None:
        text = f"cut into up to {default} bands of equal size; bins= or categorical= overrides."
        table.remarks.add("bands", text, name)
    edges = _edges(name, known, default if cut is None else cut)
    shown = [f"{edge:.10g}" for edge in edges]
    if dated:
        moments = (np.datetime64(round(edge * 86_400), "s") for edge in edges)
        shown = [str(moment).removesuffix("T00:00:00") for moment in moments]
    names = [f"{low} to under {high}" for low, high in itertools.pairwise(shown)]
    names = [f"under {shown[0]}", *names, f"{shown[-1]} and over"]
    codes = np.where(np.isfinite(values), np.searchsorted(edges, values, side="right"), -1)
    return Cells(codes, names)


def _edges(name: str, values: Array, cut: Any) -> Array:
    """The sorted, distinct edges of bands: the finite numbers in `cut`, or quantiles for a count.

    A count k gives the quantiles 1/k to (k - 1)/k of `values`. Unless all are whole, they are
    rounded down for display, by at most 0.2% of the narrowest band below the last edge.
    """
    if isinstance(cut, numbers.Integral) and 2 <= int(cut) <= _MOST_GROUPS:
        edges = np.quantile(values, np.arange(1, int(cut)) / int(cut), method="higher")
        # Where the least value fills a band, the next value has to start the next one.
        next_least = values[values > values.min()].min(initial=values.max())
        edges = np.unique(np.maximum(edges, next_least))
        slack = 0.002 * np.diff(np.r_[values.min(), edges]).min()
        unit = 10 ** np.floor(np.log10(slack)) if slack > 0 else 1.0
        short = [float(f"{np.floor(edge / unit + 1e-6) * unit:.10g}") for edge in edges]
        return np.unique(edges if (edges == np.round(edges)).all() else np.minimum(short, edges))
    try:
        edges = np.array(cut, dtype=float)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if edges.ndim != 1 or not np.isfinite(edges).any():
        raise InputError(
            f"bins= has {cut!r} for {name!r}. Give a number of bands from 2 to {_MOST_GROUPS:,}, "
            "or the numbers to cut at."
        )
    return np.unique(edges[np.isfinite(edges)])

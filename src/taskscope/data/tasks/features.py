"""Read the features of several tables into one frame with the target's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, slices
from taskscope.core.errors import InputError, counted
from taskscope.core.progress import track
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.formats.frames import with_columns
from taskscope.data.formats.images import DamagedImageError, locate, open_image
from taskscope.data.remarks import quoted
from taskscope.data.tasks.taskset import MAX_LEVELS, NUMERIC_FORMS, Column
from taskscope.data.values.cells import ANY_MISSING, Cells, flag_spellings

_NOUNS = {"number": "numbers", "vector": "numbers", "flag": "yes or no", "date": "dates"}
_IMAGES_NAMED = 20
_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows of a table, and the table's name for each feature that it has."""

    table: Table
    rows: Array
    names: dict[str, str]


def read_features(parts: Sequence[Part], schema: Sequence[Column], *, new: bool) -> pd.DataFrame:
    """All parts, one below the other. `new` rows are read without comparing their tables."""
    numeric = [column for column in schema if column.form in NUMERIC_FORMS]
    ends = np.cumsum([len(part.rows) for part in parts])
    numbers = np.full((ends[-1], len(numeric)), np.nan)
    for part, block in zip(parts, np.split(numbers, ends[:-1]), strict=True):
        _fill_numbers(block, part, numeric, new=new, target=part.table is parts[0].table)
    frame = pd.DataFrame(numbers, columns=[column.name for column in numeric], copy=False)
    others = (column for column in schema if column.form not in NUMERIC_FORMS)
    words = {column.name: _read_words(parts, column, new=new).as_text() for column in others}
    if not words:
        return frame
    frame = pd.concat([frame, pd.DataFrame(words, copy=False)], axis=1)
    return frame[[column.name for column in schema]]


def untouched_features(
    part: Part, schema: Sequence[Column], features: pd.DataFrame
) -> pd.DataFrame:
    """A part's `features` for a user's own estimator: a frame's as given, and a file's typed."""
    table = part.table
    if table.folder is not None:
        columns = {
            column.name: values.take(part.rows)
            for column in schema
            if (own := part.names.get(column.name))
            if (values := _as_in_file(table, own, column)) is not None
        }
        return with_columns(features, columns)
    names = list(part.names.values())
    originals = {own: table.originals[own] for own in names if own in table.originals}
    plain = len(names) == len(schema) and all(table.dtypes[own] == np.float64 for own in names)
    recoded = any(column.codes or column.form not in ("number", "vector") for column in schema)
    if plain and not (originals or recoded or table.settings.missing):
        return features  # which spares a second copy of the rows
    typed = {own: pd.Series(v, table.frame.index, v.dtype) for own, v in originals.items()}
    frame = with_columns(table.frame[names], typed)
    if len(part.rows) < len(frame) or (np.diff(part.rows) != 1).any():
        frame = frame.take(part.rows)
    frame = frame.set_axis(list(part.names), axis=1).reset_index(drop=True)
    return frame.reindex(columns=features.columns)


def read_numeric(table: Table, name: str, column: Column) -> tuple[Array, list[str]]:
    """A table's column `name` in the form of `column`, and the words that do not fit it."""
    if column.form == "date":
        return table.dates(name)
    if column.form == "flag" or (table.look(name) == "flag" and not column.numbered):
        return table.flags(name)
    values, strays = table.numbers(name, open_ends=True)
    if table.dtypes[name].kind == "O" and column.strays:  # a model keeps reading these as missing
        values = np.where(table.cells(name).holds(column.strays), np.nan, values)
    return values, strays


def _as_in_file(table: Table, name: str, column: Column) -> Any:
    """A column for an estimator, or None where that is the feature itself."""
    if column.numbered:
        return table.numbers(name)[0]
    if column.form == "category" and table.is_categorical(name):
        return table.frame[name].array
    if column.form in ("number", "vector", "date") or is_numeric(table.dtypes[name]):
        return None
    return table.cells(name).as_text() if table.look(name) in ("flag", "words") else None


def _fill_numbers(
    block: Array, part: Part, columns: Sequence[Column], *, new: bool, target: bool
) -> None:
    """Write the part's values into the (rows, columns) `block`, with NaN for infinite ones. A
    column that the part lacks is left as it is."""
    table, ready = part.table, {}
    for place, column in enumerate(columns):
        if (name := part.names.get(column.name)) is None:
            continue
        dtype = table.dtypes[name]
        if dtype.kind == "b" or (is_numeric(dtype) and column.form in ("number", "vector")):
            ready[name] = place
            continue
        values, strays = read_numeric(table, name, column)
        if strays and new:
            _report_unseen(table, name, column, strays)
        elif strays:
            values = _report_strays(table, name, column, values, strays, keep=target)
        block[:, place] = values[part.rows]
    if ready:
        frame = table.frame[list(ready)]
        places = slice(None) if len(ready) == len(columns) else list(ready.values())
        step = max(_CELLS_AT_ONCE // len(ready), 1000)
        for piece in slices(len(block), step):  # to spare a whole copy
            rows = part.rows[piece]
            some = frame.iloc[slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows]
            block[piece, places] = table.without_codes(some.to_numpy(float, na_value=np.nan))
    for place, column in enumerate(columns):
        if column.codes:
            block[np.isin(block[:, place], column.codes), place] = np.nan
    if (infinite := np.isinf(block)).any():
        names = [columns[place].name for place in np.flatnonzero(infinite.any(axis=0)).tolist()]
        table.remarks.add("not_numbers", "read infinite values as missing.", *names)
        block[infinite] = np.nan


def _report_unseen(table: Table, name: str, column: Column, strays: list[str]) -> None:
    if unknown := [word for word in strays if word not in column.strays]:
        row = table.place(np.flatnonzero(table.cells(name).holds(unknown)))[0] + 1
        where, fitted = f"first in row {row:,}", f"the model was fitted on {_NOUNS[column.form]}"
        text = f"read {quoted(unknown)} ({where}) as missing, since {fitted}."
        table.remarks.add("not_numbers", text, name)


def _report_strays(
    table: Table, name: str, column: Column, values: Array, strays: list[str], *, keep: bool
) -> Array:
    """Remark on the words among a column's values, and return the values to use. If most cells are
    such words, all are missing, unless `keep` or numeric= holds on to the column."""
    filled = int(table.cells(name).counts().sum())
    unread = filled - int((~np.isnan(values)).sum())
    shown, nouns = quoted(strays), _NOUNS[column.form]
    if 2 * unread > filled and not keep and name not in table.settings.numeric:
        text = f"left out, since it holds {shown} where the target has {nouns}."
        table.remarks.add("column_unusable", f"{text} Recode it, or use categorical=.", name)
        return np.full(len(values), np.nan)
    text = f"read {shown} as missing ({counted(unread, 'row')}), since the other values are {nouns}"
    table.remarks.add("not_numbers", f"{text}; categorical= overrides.", name)
    return values


def _read_words(parts: Sequence[Part], column: Column, *, new: bool) -> Cells:
    """One column of categories, text or images, through all parts."""
    known: dict[str, int] = {}
    spellings: dict[str, str] = {}
    codes, target_words = [], set[str]()
    flags = _flags_among_words(parts, column) if column.form == "category" and not new else []
    for part in parts:
        table, name = part.table, part.names.get(column.name)
        codes.append(np.full(len(part.rows), -1))
        if name is None:
            continue
        if new and column.form == "category":
            # Whether "NA" is a value is up to the fitted levels, not to the other new rows.
            cells = table.cells_keeping(name, ANY_MISSING - {""})
        else:
            cells = table.cells(name)
        if column.form == "image":
            cells = _readable_images(table, name, cells, part.rows, new=new)
        words = cells.words
        if column.form == "category":
            words = list(map(table.key, words))
            if not new:
                respelled = flag_spellings(set(words), flags)
                words = [respelled.get(word, word) for word in words]
                _report_respelling(table, name, cells.words, words, spellings)
                if not _is_usable(table, name, set(words), target_words):
                    continue
            target_words = set(words) if part is parts[0] else target_words
        numbered = np.array([known.setdefault(word, len(known)) for word in words], dtype=np.intp)
        codes[-1] = cells.spread(numbered, -1)[part.rows]
    return Cells(np.concatenate(codes), list(known))


def _flags_among_words(parts: Sequence[Part], column: Column) -> list[str]:
    """How the first table that has a third answer beside yes and no spells those two."""
    for part in parts:
        words = part.table.cells(name).words if (name := part.names.get(column.name)) else []
        if 2 < len(words) <= MAX_LEVELS:
            return list(set(map(part.table.key, words)))
    return []


def _readable_images(table: Table, name: str, cells: Cells, rows: Array, *, new: bool) -> Cells:
    """The cells as absolute paths, with those that cannot be opened named and made missing."""
    paths: list[str | None] = [None] * len(cells.words)
    damaged = []
    for code in track(np.setdiff1d(cells.codes[rows], [-1]).tolist(), "Checking images"):
        path = locate(cells.words[code], table.folder)
        try:
            open_image(path)
            paths[code] = str(path)
        except DamagedImageError:
            if new:
                raise
            damaged.append(cells.words[code])
    named = ", ".join(damaged[:_IMAGES_NAMED]) + " and more" * (len(damaged) > _IMAGES_NAMED)
    if damaged and not any(paths):
        raise InputError(
            f"{table.where(name)}: no image can be opened ({named}). Paths count from "
            "the table's folder, or from the working folder."
        )
    if damaged:
        text = f"read {counted(len(damaged), 'damaged or absent image')} as missing: {named}."
        table.remarks.add("damaged_images", text, name)
    return cells.respelled(paths)


def _report_respelling(
    table: Table, name: str, words: list[str], keys: list[str], spellings: dict[str, str]
) -> None:
    pairs = zip(words, keys, strict=True)
    if other := [(word, key) for word, key in pairs if spellings.setdefault(key, word) != word]:
        word, key = other[0]
        text = f"matched spellings such as {word!r} to {spellings[key]!r}; match_case= overrides."
        table.remarks.add("categories_matched", text, name)


def _is_usable(table: Table, name: str, words: set[str], target_words: set[str]) -> bool:
    """Whether a source's categories are worth keeping, saying so if they are not the target's."""
    if len(words) < 2 or len(target_words) < 2 or not words.isdisjoint(target_words):
        return True
    contrast = f"{quoted(sorted(words))} where the target has {quoted(sorted(target_words))}"
    if table.look(name) == "number":
        table.remarks.add("column_unusable", f"left out, since it holds {contrast}.", name)
        return False
    table.remarks.add("categories_differ", f"holds {contrast}. Recode any that match.", name)
    return True

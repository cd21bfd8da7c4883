"""Turn features into arrays, the same way when fitting and when predicting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.data import limits
from taskscope.data.encoding.levels import Levels, choose_levels, fill_levels
from taskscope.data.encoding.ngrams import MAX_WIDTH, Ngrams, count_ngrams, unit_rows
from taskscope.data.encoding.pretrained import Pretrained
from taskscope.data.encoding.ranges import range_of
from taskscope.data.names import sort_key
from taskscope.data.options import as_names
from taskscope.data.tasks.taskset import MAX_LEVELS, NUMERIC_FORMS, Column, TaskSet
from taskscope.data.values.cells import factorized

FORMAT = 3
_BESIDE = ("exposure", "task", "tasks", "time", "dated")  # stored where they are set
_TAIL_ROWS = 1000  # of each task, to judge how long a column's tail is


@dataclass(frozen=True, slots=True)
class EncodedColumn:
    """What one column of `Encoded.dense` stands for."""

    name: str  # the input column
    role: Literal["number", "category", "embedding"]
    level: str | None = None  # a category's value; None for its level "missing"


@dataclass(frozen=True, eq=False)
class Encoded:
    """Rows as arrays, which may be read-only views of the features."""

    dense: Array  # (n, d) float64; numbers are unscaled, and NaN stands for missing
    sparse: sparse.csr_array | None  # (n, width) tf-idf with rows of length 1, if there is text
    notices: tuple[Notice, ...] = ()  # what was guessed or not known while reading new rows
    # (n, len(Encoder.coded)) int32: the place of each row's level, or -1 if unseen or missing
    codes: Array | None = None
    exposure: Array | None = None  # of new rows, if the model is of counts with an exposure
    trials: Array | None = None  # of new rows, if the encoder names them; NaN where a row has none
    untouched: pd.DataFrame | None = None  # new rows as `Task.untouched`, if they were asked for
    kept: pd.DataFrame | None = None  # further columns of new rows that were asked for, as given
    times: Array | None = None  # if the model follows time; NaN where a row has none
    tasks: Array | None = None  # of new rows that name theirs: its place in `Encoder.tasks`, or -1

    def take(self, rows: Array | slice) -> Self:
        """The features of these rows."""
        given = {k: v for k, v in vars(self).items() if v is not None and k != "notices"}
        return replace(self, **{k: getattr(v, "iloc", v)[rows] for k, v in given.items()})


@dataclass(frozen=True, eq=False)
class Encoder:
    """Knows the features' forms, levels and text weights; holds no row and saw no label."""

    schema: tuple[Column, ...]
    conventions: dict[str, Any]
    levels: dict[str, list[str | None]] = field(default_factory=dict)
    blank_in_target: frozenset[str] = frozenset()
    ngrams: dict[str, Ngrams] = field(default_factory=dict)
    models: dict[str, Pretrained] = field(default_factory=dict)
    # All levels of each category that has too many for a column each, in the order of the codes.
    coded: dict[str, list[str]] = field(default_factory=dict)
    exposure: str | None = None  # the column
    # A new row's number outside the two limits draws a warning. A third value is its `fence`.
    ranges: dict[str, tuple[float, ...]] = field(default_factory=dict)
    task: str | None = None  # the column that names a row's task, and the names that are known
    tasks: tuple[str, ...] = ()
    time: str | None = None
    dated: bool = False
    trials: str | None = None  # a column to read too, which only an interval needs; not stored

    @classmethod
    def fit(cls, tasks: TaskSet) -> Self:
        """Learn from the features of the target and of all sources."""
        encoder = cls(tasks.schema, tasks.conventions, exposure=tasks.exposure)
        others = [column for column in encoder._ordered if column.form not in NUMERIC_FORMS]
        if not others:
            return encoder
        features = _stacked(tasks)
        hashed = [column for column in others if column.form == "text" and not column.encoder]
        for column in others:
            values = features[column.name]
            if column.form == "category":
                encoder.levels[column.name], every = choose_levels(values)
                if len(every) > MAX_LEVELS:
                    encoder.coded[column.name] = every
            elif column.encoder:
                encoder.models[column.name] = Pretrained.find(column.encoder, column.form)
            else:
                # Rows that tasks share, as auxiliary labels do, count once.
                counts = count_ngrams(values.dropna().unique().tolist() or [""])
                encoder.ngrams[column.name] = Ngrams.fit(counts, MAX_WIDTH // len(hashed))
        own = tasks.target.features
        blank = [name for name, levels in encoder.levels.items() if None in levels]
        blank = [name for name in blank if len(own) and own[name].isna().all()]
        return replace(encoder, blank_in_target=frozenset(blank))

    @cached_property
    def _ordered(self) -> list[Column]:
        """By name, so that the order of a file's columns cannot change a result."""
        return sorted(self.schema, key=lambda column: sort_key(column.name))

    @cached_property
    def _numeric(self) -> list[str]:
        return [column.name for column in self._ordered if column.form in NUMERIC_FORMS]

    @cached_property
    def columns(self) -> tuple[EncodedColumn, ...]:
        """One for each dense column: numbers, then categories and embeddings, each by name."""
        numbers, others = [], list[EncodedColumn]()
        for column in self._ordered:
            name = column.name
            if column.form == "vector":
                numbers.append(EncodedColumn(column.input, "embedding"))
            elif column.form in NUMERIC_FORMS:
                numbers.append(EncodedColumn(name, "number"))
            elif name in self.levels:
                others += [EncodedColumn(name, "category", level) for level in self.levels[name]]
            elif name in self.models:
                others += [EncodedColumn(name, "embedding")] * self.models[name].width
        return (*numbers, *others)

    def with_ranges(self, fitted: Sequence[Array]) -> Self:
        """One that warns of a number outside the range of these dense rows by over its length, and
        takes one for missing that fitting would have left out as an outlier."""
        blocks = [dense[:, : len(self._numeric)] for dense in fitted if len(dense)]
        if not blocks:
            return self
        low = np.fmin.reduce([np.fmin.reduce(block) for block in blocks]).tolist()
        high = np.fmax.reduce([np.fmax.reduce(block) for block in blocks]).tolist()
        sample = np.concatenate([block[:: len(block) // _TAIL_ROWS + 1] for block in blocks]).T
        forms, ranges = {column.name: column.form for column in self.schema}, {}
        for name, least, most, values in zip(self._numeric, low, high, sample, strict=True):
            if forms[name] in ("number", "date") and (found := range_of(least, most, values)):
                ranges[name] = found[: 3 if forms[name] == "number" else 2]
        return replace(self, ranges=ranges)

    def encode(self, features: pd.DataFrame) -> Encoded:
        """Encode one task's features. A category that it lacks throughout is NaN."""
        return self._encode(features, [0, len(features)])

    def encode_as_new(self, features: pd.DataFrame) -> Encoded:
        """Encode features as those of new rows, each of which is independent of the others."""
        return self._encode(features, [])

    def encode_tasks(self, tasks: TaskSet) -> list[Encoded]:
        """Encode the target and then each source."""
        if len(self._numeric) == len(self.schema):
            return [self.encode(task.features) for task in tasks.every]
        bounds = np.cumsum([0, *(len(task.features) for task in tasks.every)]).tolist()
        whole = self._encode(_stacked(tasks), bounds)
        return [whole.take(rows) for rows in map(slice, bounds, bounds[1:])]

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """All that `from_state` needs, as JSON data and arrays."""
        described, arrays = [], {}
        for place, column in enumerate(self.schema):
            name = column.name
            lists = {"strays": column.strays, "codes": column.codes, "range": self.ranges.get(name)}
            entry: dict[str, Any] = {"name": name, "form": column.form}
            entry |= {key: list(values) for key, values in lists.items() if values}
            entry |= {"numbered": True} if column.numbered else {}
            if name in self.levels:
                entry |= {"levels": self.levels[name], "blank": name in self.blank_in_target}
                entry |= {"coded": self.coded[name]} if name in self.coded else {}
            elif name in self.models:
                entry["encoder"] = self.models[name].state()
            elif name in self.ngrams:
                arrays[f"buckets_{place}"] = self.ngrams[name].buckets
                arrays[f"weights_{place}"] = self.ngrams[name].weights
            described.append(entry)
        meta = {"format": FORMAT, "columns": described, "conventions": self.conventions}
        return meta | {key: value for key in _BESIDE if (value := getattr(self, key))}, arrays

    @classmethod
    def from_state(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Rebuild an encoder. A damaged state raises KeyError, TypeError or ValueError."""
        if meta["format"] > FORMAT:
            raise InputError("This model was saved by a newer taskscope. Upgrade to open it.")
        schema, ngrams, models = [], {}, {}
        for place, entry in enumerate(meta["columns"]):
            name, form = entry["name"], entry["form"]
            if form == "image" or "encoder" in entry:
                models[name] = Pretrained(form=form, **entry["encoder"])
            elif form == "text":
                ngrams[name] = Ngrams(arrays[f"buckets_{place}"], arrays[f"weights_{place}"])
            elif form not in (*NUMERIC_FORMS, "category"):
                raise ValueError(f"column {name!r} has the unknown form {form!r}")
            encoder = models[name].name if name in models else None
            strays = tuple(entry.get("strays", ()))
            codes = tuple(map(float, entry.get("codes", ())))
            schema.append(Column(name, form, strays, encoder, bool(entry.get("numbered")), codes))
        entries = sorted(meta["columns"], key=lambda entry: sort_key(entry["name"]))
        categories = {one["name"]: one for one in entries if one["form"] == "category"}
        ranges = {one["name"]: one["range"] for one in entries if "range" in one}
        return cls(
            tuple(schema),
            {key: dict(meta["conventions"][key]) for key in ("given", "learned")},
            levels={name: list(one["levels"]) for name, one in categories.items()},
            blank_in_target=frozenset(name for name, one in categories.items() if one["blank"]),
            ngrams=ngrams,
            models=models,
            coded={name: list(one["coded"]) for name, one in categories.items() if "coded" in one},
            ranges={name: tuple(map(float, (a, b, *c))) for name, (a, b, *c) in ranges.items()},
            tasks=tuple(map(str, meta.get("tasks", ()))),
            dated=bool(meta.get("dated")),
            **{key: meta.get(key) for key in ("exposure", "task", "time")},
        )

    @cached_property
    def known(self) -> dict[str, Levels]:
        """All levels of each category, with or without a column."""
        return {name: Levels(self.coded.get(name, own)) for name, own in self.levels.items()}

    @cached_property
    def places(self) -> dict[tuple[str, str | None], int]:
        """The dense column of each number, and of each category's level."""
        return {(one.name, one.level): k for k, one in enumerate(self.columns)}

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that new rows have, in the order that a bare array must have them."""
        return [*(one.name for one in self.schema), *as_names(self.exposure), *as_names(self.time)]

    def _encode(self, features: pd.DataFrame, bounds: Sequence[int]) -> Encoded:
        """Encode stacked tasks, which start and end at `bounds`; new rows have none."""
        numeric = self._numeric
        if len(numeric) == len(self.schema):
            values = features.to_numpy(float)
            if features.columns.tolist() != numeric:
                values = values.take(features.columns.get_indexer(numeric), axis=1)
            return Encoded(values, None)
        limits.enforce("cells", len(features) * len(self.columns), "The encoded table")
        dense = np.zeros((len(features), len(self.columns)))
        dense[:, : len(numeric)] = features[numeric].to_numpy(float)
        end, texts = len(numeric), []
        for column in self._ordered:
            name = column.name
            if name in self.levels:
                block = dense[:, end : (end := end + len(self.levels[name]))]
                lacking = () if name in self.blank_in_target else bounds
                fill_levels(block, features[name], self.levels[name], lacking)
            elif name in self.models or name in self.ngrams:
                codes, distinct = factorized(features[name])
                if name in self.ngrams:
                    counts = count_ngrams([*distinct.tolist(), ""])
                    texts.append(self.ngrams[name].weigh(counts)[codes])
                    continue
                block = dense[:, end : (end := end + self.models[name].width)]
                block[codes >= 0] = self.models[name].embed(distinct.tolist())[codes[codes >= 0]]
                block[codes < 0] = np.nan
        places = [self.known[name].places(features[name]) for name in self.coded]
        return Encoded(
            dense,
            unit_rows(sparse.hstack(texts, format="csr")) if texts else None,
            codes=np.column_stack(places).astype(np.int32) if places else None,
        )


def _stacked(tasks: TaskSet) -> pd.DataFrame:
    return pd.concat([task.features for task in tasks.every], ignore_index=True)

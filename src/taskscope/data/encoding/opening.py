"""Open new rows in any form, and encode them as a fitted encoder did its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from taskscope.core.errors import Notice
from taskscope.data.columns.reading import is_folder, open_batches
from taskscope.data.columns.table import Table
from taskscope.data.encoding import new_rows
from taskscope.data.encoding.encoder import Encoded, Encoder
from taskscope.data.encoding.few_rows import encode_few
from taskscope.data.options import ReadOptions, as_names, settle
from taskscope.data.tasks.features import Part, read_features, untouched_features

_CHUNK_CELLS = 2_000_000


def encode_new(
    encoder: Encoder, data: Any, options: ReadOptions | None = None, **more: Any
) -> Encoded:
    """All chunks of new rows as one."""
    chunks = list(in_chunks(encoder, data, options or {}, **more))
    parts: dict[str, Any] = {
        key: _joined([getattr(one, key) for one in chunks])
        for key, value in vars(chunks[0]).items()
        if value is not None and key != "notices"
    }
    return replace(chunks[-1], **parts)


def in_chunks(
    encoder: Encoder,
    data: Any,
    options: ReadOptions,
    *,
    untouched: bool = False,
    keep: Sequence[str] = (),
    nested: Sequence[Encoder] = (),
) -> Iterator[Encoded]:
    """New rows in chunks of bounded size, each with the notices about all rows so far, and if
    asked with their `untouched` rows, or with columns to `keep`. A level that the `nested`
    models know is not new."""
    data = with_names(encoder, data, options)
    if not (options or untouched or keep) and (plain := encode_few(encoder, data)):
        yield plain
        return
    rows = max(_CHUNK_CELLS // max(len(encoder.columns), 100), 1)
    noticed = new_rows.NewRowNotices(encoder, data, nested)
    for part in _open(encoder, data, options, keep):
        table, end = part.table, 0
        beside = _beside(encoder, table, keep)
        for features in new_rows.feature_chunks(part, encoder.schema, rows):
            own = slice(end, end := end + len(features))
            features = new_rows.without_new_codes(table, features, encoder.ranges)
            found = {name: values[own] for name, values in beside.items() if values is not None}
            found["notices"] = noticed.after(table, features)
            features = new_rows.without_outliers(features, encoder.ranges)
            if untouched:
                some = replace(part, rows=part.rows[own])
                found["untouched"] = untouched_features(some, encoder.schema, features)
            yield replace(encoder.encode_as_new(features), **found)


def read_untouched(
    encoder: Encoder, data: Any, /, **options: Unpack[ReadOptions]
) -> tuple[pd.DataFrame, tuple[Notice, ...]]:
    """New rows in the form of `Task.untouched`, for a user's own estimator, and notices."""
    frames, noticed = [], new_rows.NewRowNotices(encoder, data)
    for part in _open(encoder, with_names(encoder, data, options), options):
        features = read_features([part], encoder.schema, new=True)
        frames.append(untouched_features(part, encoder.schema, features))
        notices = noticed.after(part.table, features)
    return pd.concat(frames, ignore_index=True), notices


def with_names(encoder: Encoder, data: Any, options: Mapping[str, Any]) -> Any:
    """A single row as a list of one record, and a bare array with the model's names."""
    if isinstance(data, Mapping | pd.Series):
        vectors = {c.input for c in encoder.schema if c.form == "vector"}
        return [row] if (row := new_rows.as_record(data, encoder.inputs, vectors)) else data
    if not isinstance(data, list | np.ndarray) or not len(data) or isinstance(data[0], Mapping):
        return data
    names = {column.name for column in encoder.columns} | encoder.ngrams.keys()
    if len(names) == 1 and np.ndim(data) == 1 + (encoder.schema[0].form == "vector"):
        return {names.pop(): data}
    if options.get("rename"):
        return data
    return new_rows.name_columns(data, encoder.inputs, len(encoder.schema))


def _open(
    encoder: Encoder, data: Any, options: Mapping[str, Any], keep: Sequence[str] = ()
) -> Iterator[Part]:
    settle(options, ReadOptions.__annotations__)
    given = encoder.conventions.get("given", {})
    given = given | {key: value for key, value in options.items() if value is not None}
    settings = replace(settle(given, given), verbatim=tuple(keep))
    wanted = [column.name for column in encoder.schema]
    if is_folder(data) and encoder.schema[0].form == "image":
        settings = replace(settings, rename={"image": wanted[0]})
    assumed = encoder.conventions.get("learned", {})
    beside = [*as_names(encoder.task), *as_names(encoder.trials), *keep]
    for table in open_batches(data, settings, [*encoder.inputs, *beside]):
        table.assumed = assumed
        yield new_rows.match_columns(table, wanted)
        assumed = assumed | table.learned


def _beside(encoder: Encoder, table: Table, keep: Sequence[str]) -> dict[str, Any]:
    """The fields of `Encoded` that are no features. Each is None unless it is asked for."""
    return {
        "exposure": encoder.exposure and new_rows.read_size(table, encoder.exposure, "exposures"),
        "trials": encoder.trials and new_rows.read_size(table, encoder.trials, "trials"),
        "times": encoder.time and new_rows.read_time(table, encoder.time, encoder.dated),
        "tasks": encoder.task and new_rows.read_tasks(table, encoder.task, encoder.tasks),
        "kept": new_rows.read_kept(table, keep) if keep else None,
    }


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

"""Read rows to predict, a chunk at a time, in the forms that their columns had when fitting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, listing
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.names import match_names
from taskscope.data.tasks import NUMERIC_FORMS, Column
from taskscope.data.tasks.features import Part, read_features


def match_columns(table: Table, wanted: Sequence[str]) -> Part:
    """All rows of `table`, which must have every wanted column once."""
    names = match_names(list(wanted), list(table.dtypes))
    if lacking := [name for name in wanted if name not in names]:
        raise InputError(
            f"{table.origin} lacks the column{'s' * (len(lacking) > 1)} {listing(lacking)}, "
            f"which the model needs; it has {listing(table.dtypes)}. Add what is lacking, "
            "with empty cells where values are unknown, or match names with rename=."
        )
    for name in table.repeated.intersection(names.values()):
        if f"{name}_2" not in names:
            table.require(name, "to predict from")
    return Part(table, np.arange(len(table.frame)), names)


def feature_chunks(part: Part, schema: Sequence[Column], rows: int) -> Iterator[pd.DataFrame]:
    """The part's features, this many rows at a time."""
    table = part.table
    if len(part.rows) <= rows:
        yield read_features([part], schema, new=True)
        return
    # How numbers and dates are written is judged from the whole column.
    written = [
        column
        for column in schema
        if column.form in NUMERIC_FORMS and not is_numeric(table.dtypes[part.names[column.name]])
    ]
    parsed, others = (
        read_features([part], written, new=True),
        [c for c in schema if c not in written],
    )
    for start in range(0, len(part.rows), rows):
        frame = table.frame.iloc[start : start + rows]
        chunk = Part(replace(table, frame=frame, _cells={}), np.arange(len(frame)), part.names)
        features = read_features([chunk], others, new=True)
        if written:
            beside = parsed.iloc[start : start + rows].reset_index(drop=True)
            features = pd.concat([features, beside], axis=1)[[column.name for column in schema]]
        yield features

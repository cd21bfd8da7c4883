"""Encode a few rows in memory without building tables, which takes most of a short prediction.

Only values that need no guess and draw no notice are taken. Any other leaves all of the rows to
the general reader.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data.encoding.encoder import Encoded, Encoder
from taskscope.data.names import loose
from taskscope.data.values.cells import FLAGS, spell, value_key

_MOST_ROWS = 20
_NUMBERS = (float, int, np.floating, np.integer)
_WORDS = (str, np.bool_, *_NUMBERS)
_UNBOUNDED = (-np.finfo(float).max, np.finfo(float).max)


def encode_few(encoder: Encoder, data: Any) -> Encoded | None:
    """A frame or a list of records, or None if they need the general reader."""
    given = encoder.conventions.get("given", {})
    if given.get("missing") or given.get("rename") or encoder.trials or encoder.time:
        return None
    if any(column.form not in ("number", "flag", "category") for column in encoder.schema):
        return None
    if not isinstance(data, pd.DataFrame | list) or not 0 < len(data) <= _MOST_ROWS:
        return None
    if isinstance(data, pd.DataFrame):
        if not data.columns.is_unique:
            return None
        names, values = data.columns.tolist(), data.to_numpy(object).tolist()
        data = [dict(zip(names, row, strict=True)) for row in values]
    dense = np.zeros((len(data), len(encoder.places)))
    codes = np.zeros((len(data), len(encoder.coded)), np.int32)
    exposure = np.ones(len(data)) if encoder.exposure else None
    for k, row in enumerate(data):
        if not (isinstance(row, Mapping) and _fill(encoder, row, dense[k], codes[k])):
            return None
        others = map(str, row.keys() - encoder.inputs)
        if encoder.task and loose(encoder.task) in map(loose, others):
            return None
        if exposure is not None:
            amount = row.get(encoder.exposure)
            if not (isinstance(amount, _NUMBERS) and 0 < amount < math.inf):
                return None
            exposure[k] = amount
    return Encoded(dense, None, codes=codes if encoder.coded else None, exposure=exposure)


def _fill(encoder: Encoder, row: Mapping[str, Any], dense: Array, codes: Array) -> bool:
    """Write one row into `dense` and `codes`. False if a value needs the general reader."""
    match_case = bool(encoder.conventions.get("given", {}).get("match_case"))
    for column in encoder.schema:
        name, value = column.name, row.get(column.name, ...)
        if column.form == "category":
            level, known = None, encoder.known[name].known
            if not _is_missing(value):
                level = value_key(spell(value), match_case=match_case)
                if not (isinstance(value, _WORDS) and level in known):
                    return False
            if (name, level) in encoder.places:
                dense[encoder.places[name, level]] = 1
            if name in encoder.coded:
                codes[list(encoder.coded).index(name)] = known.get(level, -1)
            continue
        if _is_missing(value):
            value = math.nan
        elif column.form == "flag" and isinstance(value, _WORDS):
            value = FLAGS.get(value_key(spell(value)))
        low, high, *_ = encoder.ranges.get(name, _UNBOUNDED)
        if not isinstance(value, _NUMBERS) or value < low or value > high:
            return False
        dense[encoder.places[name, None]] = math.nan if value in column.codes else value
    return True


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))

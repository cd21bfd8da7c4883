"""Encode a few rows in memory without building tables, which takes most of a short prediction.

Only values that need no guess and draw no notice are taken. Any other leaves all of the rows to
the general reader.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data.tasks import Column
from taskscope.data.values.cells import FLAGS, spell, value_key

_MOST_ROWS = 20
_NUMBERS = (float, int, np.floating, np.integer)
_WORDS = (str, np.bool_, *_NUMBERS)
_UNBOUNDED = (-np.finfo(float).max, np.finfo(float).max)


@dataclass(frozen=True, kw_only=True, eq=False)
class PlainRows:
    schema: Sequence[Column]
    given: Mapping[str, Any]  # the options for reading
    places: Mapping[tuple[str, str | None], int]  # in `dense`, of each column and level
    ranges: Mapping[str, tuple[float, ...]]
    codes: Mapping[str, Mapping[str | None, int]]  # of each category's levels
    coded: Sequence[str]
    exposure: str | None

    def encode(self, data: Any) -> tuple[Array, Array | None, Array | None] | None:
        """`dense`, `codes` and `exposure` of `Encoded`, for a frame or a list of records."""
        if self.given.get("missing") or self.given.get("rename"):
            return None
        if any(column.form not in ("number", "flag", "category") for column in self.schema):
            return None
        if not isinstance(data, pd.DataFrame | list) or not 0 < len(data) <= _MOST_ROWS:
            return None
        if isinstance(data, pd.DataFrame):
            if not data.columns.is_unique:
                return None
            names, values = data.columns.tolist(), data.to_numpy(object).tolist()
            data = [dict(zip(names, row, strict=True)) for row in values]
        dense = np.zeros((len(data), len(self.places)))
        codes, exposure = np.zeros((len(data), len(self.coded)), np.int32), np.ones(len(data))
        for k, row in enumerate(data):
            if not (isinstance(row, Mapping) and self._fill(row, dense[k], codes[k])):
                return None
            if self.exposure:
                amount = row.get(self.exposure)
                if not (isinstance(amount, _NUMBERS) and 0 < amount < math.inf):
                    return None
                exposure[k] = amount
        return dense, codes if self.coded else None, exposure if self.exposure else None

    def _fill(self, row: Mapping[str, Any], dense: Array, codes: Array) -> bool:
        """Write one row into `dense` and `codes`. False if a value needs the general reader."""
        for column in self.schema:
            name, value = column.name, row.get(column.name, ...)
            if column.form == "category":
                level, known = None, self.codes[name]
                if not _is_missing(value):
                    level = value_key(spell(value), match_case=bool(self.given.get("match_case")))
                    if not (isinstance(value, _WORDS) and level in known):
                        return False
                if (name, level) in self.places:
                    dense[self.places[name, level]] = 1
                if name in self.coded:
                    codes[self.coded.index(name)] = known.get(level, -1)
                continue
            if _is_missing(value):
                value = math.nan
            elif column.form == "flag" and isinstance(value, _WORDS):
                value = FLAGS.get(value_key(spell(value)))
            low, high, *_ = self.ranges.get(name, _UNBOUNDED)
            if not isinstance(value, _NUMBERS) or value < low or value > high:
                return False
            dense[self.places[name, None]] = math.nan if value in column.codes else value
        return True


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))

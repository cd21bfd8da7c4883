"""Numbers such as -9999 that stand for a missing value."""

from __future__ import annotations

import re

import numpy as np

from taskscope.core.arrays import Array

_CODE = re.compile(r"-[1-9]|-?(?:9+[6-9]|8{2,}|7{2,})")


def missing_codes(values: Array) -> list[int]:
    """The usual codes that lie beyond all other `values`, by more than those span themselves."""
    distinct = np.unique(values[np.isfinite(values)])
    ends = np.union1d(distinct[:4], distinct[-4:]).tolist()
    codes = [int(end) for end in ends if end.is_integer() and _CODE.fullmatch(str(int(end)))]
    rest = np.setdiff1d(distinct, codes)
    if len(rest) < 2:
        return []
    low, high = rest[0], rest[-1]
    gaps = {code: low - code if code < low else code - high for code in codes}
    # Below amounts that are never negative, -99 is known by its sign, however wide they range.
    return [code for code, gap in gaps.items() if gap > high - low or code < -9 < 0 <= low]

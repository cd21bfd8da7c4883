"""Measurements that are more than a number: open ends such as <0.1 and 10+, and pairs as 120/80."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from taskscope.core.arrays import Array

_LIMIT = r"\s*(?P<limit>\D{0,4}[.,]?\d[\d.,' ]*?\s?[%€]?)\s*"
_OPEN_ENDS = [
    (re.compile(pattern, re.IGNORECASE), side)
    for pattern, side in (
        (rf"(?:<=?|≤|under|below|up to|at most|(?:less|fewer) than){_LIMIT}", -1),
        (rf"(?:>=?|≥|over|above|at least|(?:more|greater) than){_LIMIT}", 1),
        (rf"{_LIMIT}(?:or|and) (?:less|fewer|under|below|younger)", -1),
        (rf"{_LIMIT}(?:\+|(?:or|and) (?:more|over|above|older))", 1),
        (rf"{_LIMIT}(?:\*|(?<= )\(?(?-i:HH?|LL?)\)?)", 0),  # a laboratory's flag for high or low
    )
]
# With two digits or more on each side, which sets fractions, months and ratings aside.
_PAIR = re.compile(r"([1-9]\d{1,2}(?:\.\d+)?) ?/ ?([1-9]\d{1,2}(?:\.\d+)?)(?: ?mm ?hg)?", re.I)


def split_open_ends(words: Sequence[str], places: Sequence[int]) -> tuple[list[str], Array]:
    """The words with the open ends at `places` cut to their limits, and each word's side.

    The side is -1 for a value below its limit, 1 for one above it, and 0 for all other words.
    """
    limits, sides = list(words), np.zeros(len(words))
    for place in places:
        for pattern, side in _OPEN_ENDS if len(words[place]) <= 40 else ():
            if found := pattern.fullmatch(words[place]):
                limits[place], sides[place] = found["limit"].strip(), side
                break
    return limits, sides


def beyond(limits: Array, sides: Array) -> Array:
    """Half a last digit past each limit: <5 is 4.5, <0.1 is 0.05 and 10+ is 10.5.

    This keeps the order of a scale, and needs no other row, so one new row reads as many do.
    """
    values = limits.copy()
    for place in np.flatnonzero((sides != 0) & np.isfinite(limits)).tolist():
        decimals = len(f"{limits[place]:.10f}".rstrip("0").partition(".")[2])
        values[place] += sides[place] * 0.5 * 10.0**-decimals
    return values


def parse_pairs(words: Sequence[str]) -> Array:
    """(words, 2): both numbers of words such as 120/80, and NaN for all others."""
    found = (_PAIR.fullmatch(word) for word in words)
    pairs = [pair.groups() if pair else ("nan", "nan") for pair in found]
    return np.array(pairs, dtype=float).reshape(-1, 2)

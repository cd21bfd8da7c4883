"""What a column's distinct words, with how often each occurs, look like as a whole."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.data.values.cells import are_flags
from taskscope.data.values.dates import numbered_day, parse_dates
from taskscope.data.values.numbers import parse_numbers, parse_pairs, split_open_ends

Look = Literal["number", "flag", "date", "words", "empty"]
FEW_VALUES = 10  # up to this many, values can serve as categories, and lose only their order
_SAMPLE = 200
_LETTERED_CODE = re.compile(r"[A-Za-z]{1,2}\d+(\.\d+)?")


def look_of(words: Sequence[str], counts: Array, *, open_ends: bool = False) -> Look:
    """Strays among numbers or dates do not count. With `open_ends`, <5 and 10+ are numbers."""
    if not words:
        return "empty"
    if are_flags(words):
        return "flag"
    words, counts = _sample(words, counts)
    numbers = are_numbers(words, open_ends=open_ends)
    if not numbers.all() and (dates := are_dates(words)).any():
        # A spreadsheet shows a date as its day number where the cell lost its format.
        numbered = ~np.isnan([numbered_day(word) for word in words])
        if _mostly(dates | numbered, counts):
            return "date"
    return "number" if _mostly(numbers, counts) and not are_codes(words) else "words"


def are_numbers(words: Sequence[str], *, open_ends: bool = False) -> Mask:
    """Which words are numbers. Open ends count only beside plain ones."""
    unread = np.isnan(parse_numbers(words).values)
    if open_ends and unread.any() and not unread.all():
        limits, _ = split_open_ends(words, np.flatnonzero(unread).tolist())
        unread = np.isnan(parse_numbers(limits).values)
    return np.asarray(~unread)


def are_dates(words: Sequence[str]) -> Mask:
    """Which words are dates in some order of day and month."""
    return np.asarray(~np.isnan(list(parse_dates(words).values())).all(axis=0))


def are_pairs(words: Sequence[str], counts: Array) -> bool:
    """Whether these are measurements such as blood pressures, and too many to be categories."""
    words, counts = _sample(words, counts)
    pairs = ~np.isnan(parse_pairs(words)[:, 0])
    return bool(pairs.sum() > FEW_VALUES) and _mostly(pairs, counts)


def are_codes(words: Sequence[str]) -> bool:
    """Postal codes whose zeros or last digits a float would lose, or diagnoses as 250.1, V57."""
    if not all(word.isdigit() for word in words):
        return sum(bool(_LETTERED_CODE.fullmatch(word)) for word in words) >= 5
    widths = {len(word) for word in words}
    longest, shortest = max(widths, default=0), min(widths, default=0)
    # Some rows may have lost a zero already.
    padded = any(word[0] == "0" and len(word) == longest >= 4 for word in words)
    return (padded and shortest >= longest - 1) or shortest > 15


def _sample(words: Sequence[str], counts: Array) -> tuple[Sequence[str], Array]:
    step = max(1, len(words) // _SAMPLE)
    return words[::step], counts[::step]


def _mostly(readable: Mask, counts: Array) -> bool:
    """Whether the words that cannot be read are strays, unlike "other" beside 1, 2 and 3."""
    values, strays = int(readable.sum()), int((~readable).sum())
    share = counts[readable].sum() / max(1, counts.sum())
    if not strays or values <= FEW_VALUES:
        return bool(share >= 0.9 and counts[~readable].sum() <= 2)
    if share < 0.5:  # a test that is mostly "not done"
        return strays <= 5 and values > 2 * FEW_VALUES
    return bool(share >= 0.9 or strays <= min(values // 2, 20))

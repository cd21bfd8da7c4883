"""Numbers such as -9999, or a survey's 9, that stand for a missing value."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from taskscope.core.arrays import Array

NO_ANSWER = re.compile(
    r"(?i)\W*(-?\d+\W+)?(do(n.?t| not) know|(dk|n/?a|iap)\W*$|refus|declined|missing|unknown$"
    r"|no (answer|response)|not (applicable|ascertained|asked|answered|stated|known)|inapplicable"
    r"|prefer not|can.?t choose|skipped|wei(ß|ss) nicht|keine angabe|ne sait pas|no sabe)"
)
# Runs of one digit, the neighbors of 99, well logs' -999.25, and the limits of binary numbers.
_CODE = re.compile(
    r"-[1-9]|-?([789]|9+[6-9]|9+\.9+|9{3,}\.25|7+|8+|666+|([1-5])\2{3,}|99+5|999+[0-4]"
    r"|3276[78]|65535|214748364[78]|[\d.]+e\+[2-9]\d+)"
)
_MOST_AT_AN_END = 6
_GAP = 5  # times the spacing of the values next to it, to set a repeated code apart


def is_code(value: float) -> bool:
    """Whether a number is written as codes are."""
    return bool(_CODE.fullmatch(f"{value:.{10 if value % 1 == 0 else 7}g}"))


def missing_codes(values: Array, *, grades: bool = False) -> list[float]:
    """The usual codes that plainly lie apart from the other `values`, which may be `grades`."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    codes: list[float] = []
    for sign in (-1, 1, -1):  # codes at one end widen the range that the other is judged by
        distinct, counts = distinct[::sign], counts[::sign]
        cut = len(distinct)
        for place in range(cut - 1, max(cut - _MOST_AT_AN_END - 1, 1), -1):
            if not (is_code(distinct[place]) and distinct[place] * sign > 0):
                break
            cut = place if _lie_apart(distinct, counts, place, grades) else cut
        codes += distinct[cut:].tolist()
        distinct, counts = distinct[:cut][::sign], counts[:cut][::sign]
    return sorted(codes)


def _lie_apart(values: Array, counts: Array, cut: int, grades: bool) -> bool:
    """Whether the distinct `values` from `cut` on are codes. They run outward, up or down."""
    rest, first, last, rows = values[:cut], values[cut], values[cut - 1], counts[cut:].sum()
    gap, span = abs(first - last), abs(last - rest[0])
    if 0 < first < 10:  # after answers from 0 or 1 up, and not in the thin tail of a count
        if rest[0] not in (0, 1) or (np.diff(rest) != 1).any() or gap < 2 or first % 1:
            return False
        common = rows > 0.2 * counts.sum() and not grades
        burst = rows == 1 and counts[cut - 1] < 0.02 * counts.sum()  # as words' counts have
        if burst or sum(map(bool, (9 not in values, gap < 4, common))) > 1:
            return False
        # A tail that halves with each step would have put some of its rows into the gap.
        return bool(grades or (0.5 + 0.5**gap) ** (rows + counts[cut - 1]) < 0.01)
    if first < 0 <= last:  # among values that are never negative
        # Many values that thin out toward 0, as temperatures do, may just as well pass it.
        thin = cut > 30 and counts[cut - 1] <= np.median(counts)
        tail = thin and rows <= counts[:cut][rest <= -values[-1]].sum()
        if first < -9 or (len(values) - cut > 1 and values[-1] <= -7 and not tail):
            return True
    elif (
        abs(first) < 1.2 * abs(last)
        or abs(last) > 1e15
        or np.isin(rest % 10, (9, 9.99)).mean() > 0.5
    ):
        return False  # such as a saturation of 99%, the masses of stars, or prices
    spacing = np.abs(np.diff(rest[-4:])).max()
    # A long tail may hold one 99.
    wide = gap > span * (2 if 0 < first < 100 and rows < 3 else 1) and (abs(first) > 6 or rows >= 3)
    return bool(wide or (rows >= 3 and cut >= 10 and gap > _GAP * spacing))


def spike(values: Array) -> float | None:
    """A code at one end that is far commoner than any other value, though it does not lie apart."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for end, others in ((0, counts[1:]), (-1, counts[:-1])) if len(distinct) > 12 else ():
        common = counts[end] >= max(5 * others.max(), 0.05 * counts.sum(), 10)
        if common and is_code(distinct[end]) and not 0 < distinct[end] < 10:
            return float(distinct[end])
    return None


def scale_of(labels: Mapping[Any, str], kept: Collection[str]) -> list[str]:
    """A file's value labels in the order of their codes, without those that are no answer."""
    answers = {code: label for code, label in labels.items() if not NO_ANSWER.match(label)}
    numbers = [code for code in answers if not isinstance(code, str)]
    codes = missing_codes(np.array(numbers, dtype=float), grades=True)
    grades = answers.keys() - set(codes)
    return list(dict.fromkeys(one for code, one in labels.items() if code in grades or one in kept))


def read_as_missing(codes: Sequence[float]) -> str:
    """What a notice says of them."""
    shown = ", ".join(f"{code:.10g}" for code in codes)
    return f"read {shown} as missing, being a usual code far from the rest; not_missing= overrides."

"""Read dates in their usual spellings, as days since 1970."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array

ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = 25_569  # the serial number of 1970-01-01
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:letters]: k for k, name in enumerate(_NAMES.split(), 1) for letters in (3, None)}
_MONTHS["sept"] = 9
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
is_birth = re.compile(r"(?i)birth|born|(?<![a-z])(d\W?o\W?b|b_?da[yt]|geb)|naiss|na[cs]+im").search
_DEADLINE = re.compile(r"(?i)expir|matur|(?<![a-z])due")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /](\d{4})")
_PACKED = re.compile(r"^(\d\d?)([a-z]{3})(\d{4}|\d\d)(?:[: ]|$)")  # as SAS and Stata write them
_ISO_DATES = re.compile(
    r"(?a)(?:[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?\n)++"
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}([-/. ]|\. ){_PART}(?:(?:\2|,? ){_PART})?"
    r"(?:(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)?)?"
)


def parse_dates(words: Sequence[str]) -> dict[str, Array]:
    """The days for each order of day, month and year; NaN where a word is no date in that order.

    Words such as 2024-02-01 and 1 Feb 2024 read the same in every order.
    """
    if (iso := _parse_iso(words)) is not None:
        return {order: iso.copy() for order in ORDERS}
    days = {order: np.full(len(words), np.nan) for order in ORDERS}
    for place, word in enumerate(words):
        spaced = _PACKED.sub(r"\1 \2 \3 ", " ".join(word.lower().split())).strip()
        if len(word) <= 48 and (parts := _DATE.fullmatch(spaced)):
            time = _time_of_day(*parts.groups()[4:])
            for order, day in _readings(parts[1], parts[3], parts[4], parts[2]).items():
                days[order][place] = day + time
        elif quarter := _QUARTER.fullmatch(word):
            year, number = quarter[1] or quarter[4], int(quarter[2] or quarter[3])
            for order in ORDERS:
                days[order][place] = _day(year, str(3 * number - 2), "1")
    return days


def numbered_day(word: str) -> float:
    """A number where a date is expected: a spreadsheet's serial number, 20240201 or 202402."""
    if re.fullmatch(r"[1-7]\d{4}(\.\d+)?", word):
        return float(word) - _SPREADSHEET_EPOCH
    parts = re.fullmatch(r"(19\d\d|20\d\d)(\d\d)(\d\d)?", word)
    return _day(*parts.groups("1")) if parts else np.nan


def century_end(days: Array, name: str) -> float:
    """The day after which dates with two-digit years belong to the 1900s; infinite for none.

    Nobody is born in the future. Other dates may lie ahead, and wrap around at their widest gap.
    """
    today = date.today().toordinal() - _EPOCH
    if not len(ahead := np.sort(days[days > today + 1])) or _DEADLINE.search(name):
        return np.inf
    if is_birth(name):
        return today + 1
    past = days[days <= today + 1]
    first = past.min() + 36_525 if len(past) else _day("2069", "1", "1")
    last = past.max() if len(past) else today
    ends = np.r_[last, ahead, first]
    widest = int(np.diff(ends).argmax())
    return float(ends[widest : widest + 2].mean()) if widest < len(ahead) else np.inf


def century_earlier(days: Array) -> Array:
    """The same dates 100 years before."""
    return as_days(pd.Series(pd.to_datetime(days, unit="D") - pd.DateOffset(years=100)))


def as_days(values: pd.Series) -> Array:
    """Timestamps or durations as float64 days."""
    if values.dtype.kind == "M":
        zone = None if values.dt.tz is None else "UTC"
        values = values - pd.Timestamp(0, unit="s", tz=zone)
    return np.asarray((values / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan))


def _parse_iso(words: Sequence[str]) -> Array | None:
    """The usual case, without a loop in Python."""
    if not _ISO_DATES.fullmatch("\n".join([*words, ""])):
        return None
    try:
        return np.asarray(np.array(words, dtype="datetime64[us]").astype(float) / 86_400e6)
    except ValueError:  # such as 30 February
        return None


def _readings(first: str, second: str, third: str | None, mark: str) -> dict[str, float]:
    if third is None:  # a month: 2024-02, 02/2024 or Feb 2024
        year, month = (first, second) if first.isdigit() and len(first) == 4 else (second, first)
        sure = len(year) == 4 and (month in _MONTHS or (mark in "-/" and len(month) == 2))
        return dict.fromkeys(ORDERS, _day(year, month, "1")) if sure else {}
    if first.isdigit() and len(first) == 4:
        return dict.fromkeys(ORDERS, _day(first, second, third))
    if first in _MONTHS:
        return dict.fromkeys(ORDERS, _day(third, first, second))
    if second in _MONTHS:
        return dict.fromkeys(ORDERS, _day(third, second, first))
    if mark == " ":
        return {}
    days = _day(third, second, first), _day(third, first, second), _day(first, second, third)
    return dict(zip(ORDERS, days, strict=True))


def _day(year: str, month: str, day: str) -> float:
    """Days since 1970-01-01, or NaN for no valid date. Two-digit years run from 1969 to 2068."""
    try:
        full = int(year)
        if len(year) == 2:
            full += 1900 if full >= 69 else 2000  # as POSIX has it
        elif len(year) != 4:
            return np.nan
        return date(full, _MONTHS.get(month) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan


def _time_of_day(*parts: str | None) -> float:
    hour, minute, second, half, sign, zone_hours, zone_minutes = parts
    if hour is None:
        return 0.0
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = (60 * int(zone_hours or 0) + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    minutes = 60 * hours + int(minute or 0) - offset
    return (60 * minutes + float((second or "0").replace(",", "."))) / 86400

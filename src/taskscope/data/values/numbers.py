"""Read numbers as people write them: 1.234,5, (1,200), 45 %, $3; and measurements such as <0.1."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from taskscope.core.arrays import Array

_CURRENCY = (
    r"(?:US|R|A|C|NZ|HK|CA|AU)?\$|[€£¥₹₩₽₺₪฿₫₴￥]|zł|Kč|kr\.?|Fr\.|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
)
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[+-])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>[eE][+-]?\d{1,3})?"
    rf" ?(?P<after>%|{_CURRENCY})?(?P<trailing>-)?(?(open)\))"
)
_LOOKALIKES = str.maketrans("\u2212\u2013\xa0\u2009\u202f\u2019", "--   '") | {
    wide: wide - 0xFEE0
    for wide in range(0xFF01, 0xFF3B)  # full-width digits and signs
}
_NOT_PLAIN = re.compile(r"[^0-9.eE+\n-]")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
NO_DOUBT_ABOUT_POINT = re.compile(r"\.(?!\d{3}$)|^[+-]?(?:0?|\d{4,})\.", re.MULTILINE)
_WRITTEN_WITH = {
    # Thousands come in threes, or in twos above the first three as in India.
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?P<mark>[{other}' ])(?:\d{{3}}(?P=mark))*\d{{3}}"
        rf"|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:[{decimal}]\d*)?"
    )
    for decimal, other in (".,", ",.")
}
# As Python and pandas write a duration. Like a typed one, it is a number of days.
_DURATION = re.compile(r"(?=\S)(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?))?")
_INFINITE = {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}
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


@dataclass
class Numbers:
    """What a list of words says as numbers, before doubtful ones such as 1,234 are settled."""

    values: Array  # NaN for a word that is no number; a doubtful mark is taken as the decimal
    marks: set[str] = field(default_factory=set)  # the decimal marks used beyond doubt
    doubtful: dict[str, list[int]] = field(default_factory=dict)  # places, by their mark
    percents: list[int] = field(default_factory=list)
    currencies: set[str] = field(default_factory=set)


def parse_numbers(words: Sequence[str]) -> Numbers:
    """Parse each word on its own."""
    if plain := _parse_plain(words):
        return plain
    found = Numbers(np.full(len(words), np.nan))
    for place, word in enumerate(words):
        if len(word) > 64:
            continue
        if parts := _NUMBER.fullmatch(word.translate(_LOOKALIKES).removeprefix("'")):
            _record(found, place, parts)
        elif parts := _DURATION.fullmatch(word):
            days, hours, minutes, seconds = (float(part or 0) for part in parts.groups())
            found.values[place] = days + (hours + (minutes + seconds / 60) / 60) / 24
        elif word.lower() in _INFINITE:
            found.values[place] = float(word)
    return found


def decimal_marks(columns: Iterable[Sequence[str]]) -> set[str]:
    """The decimal marks that the mostly numeric ones of these columns use beyond doubt."""
    marks: set[str] = set()
    for words in columns:
        found = parse_numbers(words)
        if 2 * np.isnan(found.values).sum() < len(words):
            marks |= found.marks
    return marks


def _parse_plain(words: Sequence[str]) -> Numbers | None:
    """The usual case, without a loop in Python."""
    joined, mark = "\n".join(words), "."
    if "," in joined and "." not in joined and joined.count("\n") == len(words) - 1:
        joined, mark = joined.replace(",", "."), ","
        words = joined.split("\n")
    if _NOT_PLAIN.search(joined) or (mark == "," and ".\n" in f"{joined}\n"):
        return None
    try:
        found = Numbers(np.array(words, dtype=float))
    except ValueError:
        return None
    if NO_DOUBT_ABOUT_POINT.search(joined):
        found.marks.add(mark)
    elif "." in joined:
        found.doubtful[mark] = [place for place, word in enumerate(words) if "." in word]
    return found


def _record(found: Numbers, place: int, parts: re.Match[str]) -> None:
    digits = parts["digits"]
    if not parts["power"] and (either := _EITHER_WAY.fullmatch(digits)):
        decimal = either[1]
        found.doubtful.setdefault(decimal, []).append(place)
    else:
        fitting = [mark for mark in ".," if _WRITTEN_WITH[mark].fullmatch(digits)]
        if not fitting:
            return
        decimal = next((mark for mark in fitting if digits.count(mark) == 1), fitting[0])
        if "." in digits or "," in digits:
            found.marks.add(decimal)
    plain = re.sub(rf"[^\d{decimal}]", "", digits).replace(",", ".")
    negative = parts["open"] or "-" in (parts["sign"], parts["inner"], parts["trailing"])
    found.values[place] = float(f"{'-' if negative else ''}{plain}{parts['power'] or ''}")
    if parts["after"] == "%":
        found.percents.append(place)
    elif currency := parts["before"] or parts["after"]:
        found.currencies.add(currency)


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

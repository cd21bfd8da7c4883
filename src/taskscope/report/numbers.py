"""Numbers as people read them, the same on pages and in the terminal."""

import math
import re
from collections.abc import Callable, Sequence

MISSING = "n/a"

_NUMERIC = re.compile(
    r"((about|over|under) |[<>~] ?)?[-+]?(\d[\d.,e+-]*|inf|very many)[%x]?( (to|\(|\[).*)?"
)


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits: 0.0123, 12.3, 12,346, 1.23e-07."""
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else str(float(value))
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def compact(value: float) -> str:
    """As `number`, but short from a million up: 183M, 1.10B."""
    for unit, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if 0.9995 <= abs(value) / unit < 999.5:
            return number(value / unit) + letter
    return number(value)


def percent(share: float, *, signed: bool = False) -> str:
    """A share as a percentage, with one decimal below 10%: 4.2%, +37%, -2,000%."""
    if not math.isfinite(share):
        return number(share)
    value = 100 * share
    if round(value, 1) == 0:
        return "0%"
    style = ".1f" if abs(value) < 9.95 else ",.0f" if abs(value) < 1e6 else ".0e"
    return f"{value:{'+' if signed else ''}{style}}%"


def gain(share: float) -> str:
    """A gain, which always shows its sign."""
    return percent(share, signed=True)


def share(value: float) -> str:
    """A share with one decimal at any size, such as an accuracy."""
    return MISSING if math.isnan(value) else f"{value:.1%}"


def level(share: float) -> str:
    """A setting such as a confidence, with all of its digits: 95%, 97.5%."""
    return f"{100 * share:g}%"


def small_share(value: float) -> str:
    """A percentage that keeps its digits when it is tiny."""
    return f"{number(100 * value, 2)}%"


def weight_text(weight: float) -> str:
    """A weight to two significant digits, or as a whole number from 10 up."""
    if math.isnan(weight):
        return MISSING
    return f"{weight:.2g}" if weight < 10 else f"{weight:,.0f}"


def chance_text(chance: float) -> str:
    """No estimate from a few labels deserves 0% or 100%."""
    if math.isnan(chance):
        return MISSING
    return "<1%" if chance < 0.01 else ">99%" if chance > 0.99 else f"{chance:.0%}"


def span(low: float, high: float, show: Callable[[float], str] = number) -> str:
    """An interval in words, such as `span(-0.02, 0.3, gain)`: -2.0% to +30%."""
    return MISSING if math.isnan(low) and math.isnan(high) else f"{show(low)} to {show(high)}"


def count(amount: int, noun: str, plural: str = "") -> str:
    """An amount with its noun: 1 row, 1,200 rows, 3 classes."""
    plural = plural or noun + ("es" if noun.endswith("s") else "s")
    return f"{amount:,} {noun if amount == 1 else plural}"


def numeric_columns(rows: Sequence[Sequence[str]]) -> list[bool]:
    """Which columns hold mostly numbers, and so align right. The first names the row."""
    found = []
    for place, column in enumerate(zip(*rows, strict=True)):
        filled = [text for text in column if text not in ("", MISSING)]
        numbers = sum(bool(_NUMERIC.fullmatch(text)) for text in filled)
        found.append(place > 0 and 2 * numbers >= len(filled))
    return found

"""What a cell of a page's table may hold besides text."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from taskscope.report.numbers import MISSING, number, span

Tone = Literal["good", "bad", "caution", "neutral"]
Show = Callable[[float], str]

VERDICT_TONES: dict[str, Tone] = {
    "helps": "good",
    "hurts": "bad",
    "unclear": "caution",
    "negligible": "neutral",
}


@dataclass(frozen=True)
class Badge:
    """A word on a colored ground."""

    text: str
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Noted:
    """A value with small print beneath, such as its interval."""

    text: str
    note: str


@dataclass(frozen=True)
class Whisker(Noted):
    """A reading, and beside it a dot with its interval. `Scale.whisker` makes one."""

    scale: Scale
    value: float
    low: float
    high: float
    tone: Tone


@dataclass(frozen=True)
class Scale:
    """The axis of a column of whiskers, which form a chart that fits any screen and any number of
    rows. What lies beyond it ends in an arrow, and a line marks `reference`."""

    start: float
    stop: float
    show: Show = number
    reference: float = 0.0

    def whisker(
        self,
        value: float,
        low: float,
        high: float,
        tone: Tone | None = None,
        says: Noted | None = None,
    ) -> Cell:
        """By default it `says` the value and its interval, in the tone of the interval."""
        if math.isnan(value):
            return MISSING
        says = says or ranged(value, low, high, self.show)
        return Whisker(says.text, says.note, self, value, low, high, tone or tone_of(low, high))

    def place(self, value: float) -> str:
        """Where `value` lies on the axis, as a percentage of its length."""
        share = (value - self.start) / (self.stop - self.start) if self.stop > self.start else 0.5
        return f"{100 * min(max(share, 0.0), 1.0):.1f}%"


Cell = str | Badge | Noted
Rows = list[list[Cell]]


def ranged(value: float, low: float, high: float, show: Show = number) -> Noted:
    """A value over its interval."""
    return Noted(show(value), span(low, high, show))


def verdict_badge(verdict: str) -> Badge:
    return Badge(verdict, VERDICT_TONES[verdict])


def tone_of(low: float, high: float) -> Tone:
    """The color of an interval on a gain."""
    return "good" if low > 0 else "bad" if high < 0 else "neutral"


def text_of(cell: Cell) -> str:
    """A cell without its color, small print or picture."""
    return str(getattr(cell, "text", cell))

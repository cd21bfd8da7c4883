"""From intervals on gains to a verdict on a source."""

from __future__ import annotations

from typing import Literal, NamedTuple

Verdict = Literal["negligible", "helps", "hurts", "unclear"]


class Interval(NamedTuple):
    """An estimate and the ends of its interval."""

    value: float
    low: float
    high: float

    def within(self, margin: float) -> bool:
        """Whether the whole interval lies from -`margin` to `margin`."""
        return -margin <= self.low and self.high <= margin


def verdict(gain: Interval, pooled: Interval | None, *, margin: float) -> Verdict:
    """The first verdict that applies. `pooled` is None for a source that cannot be pooled."""
    if gain.within(margin) and (pooled is None or pooled.within(margin)):
        return "negligible"
    if gain.low > 0:
        return "helps"
    if pooled is not None and pooled.high < 0:
        return "hurts"
    return "unclear"


def spoken(target: str) -> str:
    """The target in a sentence. A frame has no name of its own, and is called "target"."""
    return "the target" if target == "target" else target

"""From intervals on gains to an action and a verdict on a source."""

from typing import Literal, NamedTuple

Action = Literal["use", "adapt", "drop"]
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


def decide(
    gain: Interval, pooled: Interval | None, weight: float, kept: bool, *, margin: float
) -> tuple[Action, Verdict]:
    """What to do with a source, and a verdict that never contradicts that.

    It is pooled at `weight`, or else `kept` for the model to adapt. Harm from pooling it whole is
    no verdict on a source that is to be pooled in part, or that gains once it is adapted.
    """
    action: Action = "use" if weight > 0 else "adapt" if kept else "drop"
    said = verdict(gain, pooled, margin=margin)
    if said == "hurts" and (action == "use" or (kept and gain.value > margin)):
        said = "unclear"
    return action, "unclear" if (action, said) == ("drop", "helps") else said


def spoken(target: str) -> str:
    """The target in a sentence. A frame has no name of its own, and is called "target"."""
    return "the target" if target == "target" else target

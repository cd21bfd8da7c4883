"""Find the classification weight at which the classification loss has a given level."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

WEIGHT_RANGE = 100  # the factor by which the classification weight may by default rise or fall
_ELASTICITIES = (0.1, 2.0)
_LARGEST_FACTOR = 5.0
_TINY = 1e-12


class Measurement(NamedTuple):
    """The held-out classification loss after training at one weight."""

    weight: float
    loss: float
    overfits: bool  # then a larger weight raises the held-out loss, and a smaller one lowers it


@dataclass(kw_only=True)
class Controller:
    """Newton's method for ln C(b) = ln level, with the slope from the last two measurements."""

    level: float
    tolerance: float
    two_sided: bool
    lowest: float
    highest: float
    weight: float
    elasticity: float = 0.3  # -d ln C / d ln b; about 0.4 in the linear model, less in networks

    def miss(self, loss: float) -> float:
        """By what share of the level the loss is off. One-sided, being below it is no miss."""
        excess = loss / max(self.level, _TINY) - 1
        return abs(excess) if self.two_sided else max(excess, 0.0)

    def status(self, loss: float) -> str:
        if self.miss(loss) <= self.tolerance:
            return "held"
        return "above" if loss > self.level else "below"

    def learn(self, before: Measurement, after: Measurement) -> None:
        """Update the slope from two measurements on the same data."""
        moved, fell = _log_ratio(after.weight, before.weight), _log_ratio(before.loss, after.loss)
        # At equilibrium C never rises with b, so a slope of the other sign is noise. After a rise
        # of b that is no reason to go further, but after a fall it asks for a longer step.
        if (moved * fell > 0 or moved < 0) and not (before.overfits or after.overfits):
            seen = min(max(fell / moved, _ELASTICITIES[0]), _ELASTICITIES[1])
            self.elasticity = math.sqrt(self.elasticity * seen)

    def correct(self, last: Measurement) -> bool:
        """Move from the measured weight toward the level, and say whether the limits allowed it."""
        self.weight = last.weight
        if not self.miss(last.loss) or (last.overfits and not self.two_sided):
            return False
        most = math.log(_LARGEST_FACTOR)
        step = min(max(_log_ratio(last.loss, self.level) / self.elasticity, -most), most)
        factor = math.exp(-step if last.overfits else step)
        self.weight = min(max(last.weight * factor, self.lowest), self.highest)
        return self.weight != last.weight


def _log_ratio(top: float, bottom: float) -> float:
    return math.log(max(top, _TINY) / max(bottom, _TINY))

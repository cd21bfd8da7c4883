"""A reference prior with its certificate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.core.plain import plain

FORMAT = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferencePrior:
    """The prior under which the data say most about the model. Information is in nats.

    Attributes
    ----------
    models, masses
        Each model's name, row number or, for a coin, chance of heads; and its prior mass.
    capacity, upper
        The information under `masses`, and a number that no prior's information exceeds.
    divergences
        What each model's data would teach. It equals the capacity wherever there is mass.
    others
        The information under other priors, by name.
    bounds, updates
        Both bounds after each step. The first `updates` steps are Blahut-Arimoto's, and the
        rest are rounds of Newton's method.
    """

    _page: ClassVar[str] = "theory.reference_prior"

    models: Array
    masses: Array
    capacity: float
    upper: float
    divergences: Array = field(repr=False)
    others: dict[str, float]
    bounds: Array = field(repr=False)
    updates: int
    settings: dict[str, Any]
    warnings: tuple[Notice, ...] = ()
    _curve: Array | None = field(default=None, repr=False)  # a coin's (chance, divergence) rows

    @property
    def gap(self) -> float:
        """The certificate: the most that any other prior could add."""
        return self.upper - self.capacity

    @property
    def converged(self) -> bool:
        """Whether `gap` is within the tolerance."""
        return bool(self.gap <= self.settings["tolerance"])

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **plain(self), "gap": self.gap, "converged": self.converged}


def shortfall(gap: float, tolerance: float) -> tuple[Notice, ...]:
    """A warning if the bounds have not met."""
    text = (
        f"The bounds on the capacity are still {gap:.1e} nats apart, above the tolerance of "
        f"{tolerance:g}. Both hold; to narrow them, allow more iterations or refinement."
    )
    return (Notice("not_converged", None, text),) if gap > tolerance else ()

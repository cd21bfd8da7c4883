"""The reference prior over a finite set of models, with its certificate.

It maximizes the mutual information I between the model and its data (Bernardo, 1979). After a first
stage of data it maximizes I(both) - discount I(first) (Gao, Ramesh and Chaudhari, arXiv
2202.00187).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers
from taskscope.core.errors import InputError, Notice
from taskscope.core.plain import Result
from taskscope.theory.priors.solver import Information, maximize

ROUNDING = 0.02  # how far a row's sum may be from 1
FINEST_TOLERANCE = 1e-12
_MOST_CELLS = 10**8


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferencePrior(Result):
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

    _page = "theory.reference_prior"
    _derived = ("gap", "converged")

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


def shortfall(gap: float, tolerance: float) -> tuple[Notice, ...]:
    """A warning if the bounds have not met."""
    text = (
        f"The bounds on the capacity are still {gap:.1e} nats apart, above the tolerance of "
        f"{tolerance:g}. Both hold; to narrow them, allow more iterations or refinement."
    )
    return (Notice("not_converged", None, text),) if gap > tolerance else ()


def reference_prior(
    likelihood: Any,
    *,
    given: Any = None,
    discount: float = 1.0,
    models: Any = None,
    tolerance: float = 1e-9,
    iterations: int = 200,
    refine: bool = True,
) -> ReferencePrior:
    """The prior that maximizes the mutual information between a model and its data.

    With m the marginal of the outcome and f(w) = KL(p(.|w) || m), the information is the prior
    mean of f, and no prior's exceeds max f. The gap between the two is the certificate.

    It is solved by Blahut-Arimoto, mass(w) <- mass(w) exp f(w), and then by Newton's method. The
    two-stage prior is from Gao, Ramesh and Chaudhari (arXiv 2202.00187).

    Parameters
    ----------
    likelihood
        (models, outcomes): each row holds one model's probabilities of all outcomes.
    given
        The same for a first stage of data, such as a source task's, which is independent of the
        second under each model. The prior then maximizes I(both) - discount * I(first).
    discount
        From 0 to 1. At 1 the objective is what the second stage adds to the first.
    models
        A name or number for each row, for the report.
    tolerance
        Stop at this gap, in nats.
    iterations
        The most updates of Blahut-Arimoto. Each costs O(models * outcomes).
    refine
        Close what is left of the gap by Newton's method on the models that matter.

    Examples
    --------
    >>> ts.theory.reference_prior([[1, 0], [0.5, 0.5], [0, 1]]).masses.round(2).tolist()
    [0.5, 0.0, 0.5]
    """
    table, warnings = _probabilities("likelihood", likelihood)
    names = np.arange(len(table)) if models is None else np.asarray(models)
    if names.shape != (len(table),):
        raise InputError(f"models has shape {names.shape}. Give one name for each of {len(table)}.")
    tolerance = number("tolerance", tolerance, low=FINEST_TOLERANCE)
    discount = number("discount", discount, low=0, high=1)
    settings: dict[str, Any] = {"outcomes": table.shape[1], "tolerance": tolerance}
    if given is None:
        problem = Information.of(table)
    else:
        first, remarks = _probabilities("given", given)
        problem = Information.of(_joint(first, table), first, discount)
        settings |= {"given_outcomes": first.shape[1], "discount": discount}
        warnings += remarks
    most = count("iterations", iterations, low=0)
    masses, bounds, updates = maximize(problem, tolerance=tolerance, iterations=most, refine=refine)
    lower, upper = problem.bounds(masses)
    return ReferencePrior(
        models=names,
        masses=masses,
        capacity=lower,
        upper=upper,
        divergences=problem.divergences(masses),
        others={"uniform": max(float(bounds[0, 0]), 0.0)},
        bounds=bounds,
        updates=updates,
        settings=settings,
        warnings=warnings + shortfall(upper - lower, tolerance),
    )


def _probabilities(name: str, values: Any) -> tuple[Array, tuple[Notice, ...]]:
    """(models, outcomes): each row over its sum, and a notice if a sum missed 1 by over 1e-5.

    A sum that misses 1 by more than `ROUNDING` is refused.
    """
    table = numbers(name, values, low=0)
    if table.ndim != 2 or not table.size:
        raise InputError(
            f"{name} has shape {table.shape}. Give a row for each model and a column for each "
            "outcome."
        )
    sums = table.sum(axis=1)
    worst = int(np.abs(sums - 1).argmax())
    error = abs(sums[worst] - 1)
    if error > ROUNDING:
        turned = np.abs(table.sum(axis=0) - 1).max() <= ROUNDING
        remedy = "Its columns do: transpose it." if turned else "Give every outcome's probability."
        raise InputError(
            f"Row {worst + 1} of {len(table)} in {name} sums to {sums[worst]:g}, but a model's "
            f"probabilities must sum to 1. {remedy}"
        )
    text = f"Rows of {name} missed a sum of 1 by up to {error:.2g}, and were rescaled."
    return table / sums[:, None], (Notice("rescaled", None, text),) if error > 1e-5 else ()


def _joint(first: Array, second: Array) -> Array:
    """p(a, b | model) = p(a | model) p(b | model), as (models, pairs of outcomes)."""
    if len(first) != len(second):
        raise InputError(
            f"given has {len(first)} rows and likelihood has {len(second)}. "
            "Give both the same models, in the same order."
        )
    if first.size * second.shape[1] > _MOST_CELLS:
        raise InputError(
            f"The two stages have {first.shape[1] * second.shape[1]:,} pairs of outcomes for each "
            f"of {len(first):,} models, which is too many. Merge outcomes, or use fewer models."
        )
    return np.asarray(first[:, :, None] * second[:, None, :]).reshape(len(first), -1)

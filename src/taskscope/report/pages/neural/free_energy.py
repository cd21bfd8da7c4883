"""The report of `neural.free_energy`."""

import numpy as np

from taskscope.core.arrays import Array
from taskscope.neural.energy.surface import FreeEnergySurface
from taskscope.report.charts import RULE, Axes
from taskscope.report.numbers import count, number, share
from taskscope.report.page import Page

_TERMS = {
    "Rate, R": "The nats that the code spends on an input.",
    "Distortion, D": "The squared error of the decoded input, summed over its features.",
    "Loss, C": "The error of the label that is read from the code.",
    "Free energy, F": "The least R + a D + b C. Its derivatives by a and b are D and C.",
    "Specific heat": "-a² dD/da or -b² dC/db: how far D or C gives way to its own weight.",
}
_DERIVATIVES = (
    "At equilibrium dD/db equals dC/da, so their gap shows the error of the estimates. "
    "Moving the weights in the ratio db/da keeps C the same."
)


def page(result: FreeEnergySurface) -> Page:
    """Rate, distortion, loss and free energy at each point of the grid, and their derivatives."""
    terms = result.rate, result.distortion, result.classification_loss, result.free_energy
    plain, derived = [], []
    for at in np.ndindex(result.rate.shape):
        values = [number(float(term[at])) for term in (*terms, result.validation_loss)]
        plain.append([_point(result, at), *values, share(float(result.accuracy[at]))])
        if np.isfinite(result.hessian[at]).all():
            second = *result.hessian[at].ravel(), *result.specific_heat[at], result.iso_slope[at]
            derived.append([_point(result, at), *(number(float(value), 2) for value in second)])

    facts = [count(result.rate.size, "model"), count(result.settings["rows"], "training row")]
    page = Page("Free energy of a representation", _lead(result), facts)
    page.section("The surface")
    for term, label, caption in (
        (result.distortion, "Distortion", "What rate buys in reconstruction."),
        (result.classification_loss, "Loss", "What it buys in the labels' loss."),
    ):
        caption += " A gray line joins models of one weight a."
        page.half().chart(caption, _draw, result, term, label)
    page.table(["a, b", "R", "D", "C", "F", "Validation C", "Accuracy"], plain)
    header = ["a, b", "dD/da", "dD/db", "dC/da", "dC/db", "Heat of D", "Heat of C", "db/da"]
    page.section("Second derivatives").table(header, derived, _DERIVATIVES)
    page.section("Terms").terms(_TERMS)
    page.settings(result.settings)
    return page


def _point(result: FreeEnergySurface, at: tuple[int, ...]) -> str:
    return f"{result.distortion_weights[at[0]]:g}, {result.classification_weights[at[1]]:g}"


def _lead(result: FreeEnergySurface) -> str:
    """The point of the lowest loss: on validation rows if all points have one, else in training."""
    validated = np.isfinite(result.validation_loss).all()
    losses = result.validation_loss if validated else result.classification_loss
    at = tuple(map(int, np.unravel_index(losses.argmin(), losses.shape)))
    return (
        f"The lowest {'validation' if validated else 'training'} loss, {number(losses[at])}, is at "
        f"the weights a, b = {_point(result, at)}. There the code spends "
        f"{number(result.rate[at])} nats, for a distortion of {number(result.distortion[at])}."
    )


def _draw(axes: Axes, result: FreeEnergySurface, values: Array, label: str) -> None:
    axes.plot(result.rate.T, values.T, color=RULE)
    for column, weight in enumerate(result.classification_weights):
        axes.plot(result.rate[:, column], values[:, column], "o-", label=f"b = {weight:g}")
    axes.set(xlabel="Rate, nats", ylabel=label)
    axes.grid(visible=False)
    axes.legend()

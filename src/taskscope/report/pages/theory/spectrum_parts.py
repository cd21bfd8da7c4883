"""What the reports of the inputs' and of a network's spectrum share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.blocks import (
    Block,
    Chart,
    Definitions,
    Paragraph,
)
from taskscope.report.numbers import MISSING, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.theory.spectra import Sloppiness

_DRAWN = 400


def chart(
    values: Array, caption: str, *, threshold: float | None = None, counts: Array | None = None
) -> Block:
    """Sizes against rank. A sloppy spectrum is a straight line on the left."""
    if not values.any():
        return Paragraph("Every eigenvalue is zero.")
    weights = np.ones(len(values)) if counts is None else counts

    def draw(figure: Figure) -> None:
        wide = len(values) > 50 and figure.get_figwidth() > 5
        panels = figure.subplots(1, 1 + wide, sharey=True, squeeze=False)[0]
        for axes, scale in zip(panels, ("linear", "log") if wide else ("linear",), strict=True):
            for sign, name in ((1, "positive"), (-1, "negative, by size")):
                kept = np.flatnonzero(sign * values > 0)[::sign]
                if len(kept):
                    ranks, shown = np.maximum(np.cumsum(weights[kept]), 1), _thinned(len(kept))
                    marker = "o" if len(kept) <= 50 else None
                    label = name if values.min() < 0 else None
                    axes.plot(ranks[shown], sign * values[kept][shown], marker=marker, label=label)
            if threshold is not None:
                axes.axhline(
                    threshold, color="gray", linewidth=1, linestyle="--", label="stiff above"
                )
            axes.set(xscale=scale, yscale="log", xlabel="Rank" + ", log scale" * (scale == "log"))
        panels[0].locator_params(axis="x", nbins=5, integer=True)
        panels[0].set_ylabel("Eigenvalue")
        if threshold is not None or values.min() < 0:
            panels[0].legend(loc="upper right")

    zeros = int((values == 0).sum())
    left_out = f" Zeros are not drawn: {zeros:,}." if zeros else ""
    return Chart(draw, caption + left_out, phone_width=4.0)


def definitions(measures: Sloppiness) -> Definitions:
    """The effective dimension, strength, sloppy factor and log slope, each with its meaning."""

    def optional(value: float | None) -> str:
        return MISSING if value is None else number(value)

    floor = "" if measures.complete else "at least "
    return Definitions(
        [
            (
                "Effective dimension",
                f"{floor}{measures.effective_dimension:,}: the eigenvalues above "
                f"{number(measures.threshold)}, for {measures.rows:,} rows and a prior precision "
                f"of {number(measures.precision)}.",
            ),
            ("Strength", f"{floor}{number(measures.strength)}: how firmly the data fix those."),
            (
                "Sloppy factor",
                f"{optional(measures.sloppy_factor)}: the rate at which all computed eigenvalues "
                "beyond them decay, at the least.",
            ),
            ("Log slope", f"{optional(measures.log_slope)}: the fitted rate of decay per rank."),
        ]
    )


def share(value: float) -> str:
    """A percentage that keeps its digits when it is tiny."""
    return f"{number(100 * value, 2)}%"


def _thinned(length: int) -> Array:
    """Places that trace a long curve well on a linear and on a logarithmic axis."""
    both = np.r_[np.linspace(1, length, _DRAWN), np.geomspace(1, length, _DRAWN)]
    return np.asarray(np.unique(both.round() - 1), dtype=int)

"""The report of a network's spectrum, and the parts that it shares with that of the inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.blocks import (
    Block,
    Chart,
    Definitions,
    Details,
    KeyFigure,
    KeyFigures,
    Notices,
    Page,
    Paragraph,
    Section,
    Table,
)
from taskscope.report.numbers import MISSING, count, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.neural import Spectrum
    from taskscope.theory.spectra import Sloppiness

_NAMES = {
    "fisher": "Fisher information",
    "empirical_fisher": "empirical Fisher",
    "hessian": "Hessian",
    "jacobian": "correlation of the logits' Jacobians",
    "inputs": "correlation of the inputs",
    "activations": "correlation of the activations",
}
_METHODS = {
    "lanczos": "the largest, by Lanczos",
    "exact": "all, exactly",
    "kronecker": "all, approximated by Kronecker factors",
    "density": "a stochastic estimate of their density",
}
_LISTED = 20
_DRAWN = 400


def page(result: Spectrum) -> Page:
    return Page(
        title=f"Spectrum of the {_NAMES[result.matrix]}",
        lead=finding(result),
        facts=[count(result.rows, "row"), count(result.dimension, "direction")],
        sections=[Section("", blocks(result)), Section("Warnings", [Notices(result.warnings)])],
    )


def finding(result: Spectrum) -> str:
    measures = result.sloppiness
    return (
        f"{_stiff(result).capitalize()} of the {result.dimension:,} directions "
        f"({share(measures.stiff_share)}) are stiff in the {_NAMES[result.matrix]}: only there do "
        f"{result.rows:,} rows outweigh a prior of precision {number(measures.precision)}."
    )


def blocks(result: Spectrum) -> list[Block]:
    measures, values = result.sloppiness, result.eigenvalues
    figures = [
        KeyFigure("Stiff directions", _stiff(result), f"of {result.dimension:,}"),
        KeyFigure("Largest eigenvalue", number(values[0])),
    ]
    if measures.decades is not None:
        figures.append(KeyFigure("Decades spanned", number(measures.decades, 2), "by those shown"))
    caption = f"Eigenvalues of the {_NAMES[result.matrix]}: {_METHODS[result.method]}."
    ranked = [(str(rank), number(value, 5)) for rank, value in enumerate(values[:_LISTED], 1)]
    return [
        KeyFigures(figures),
        chart(values, caption, threshold=measures.threshold, counts=result.counts),
        Details("Measures of sloppiness", [definitions(measures)]),
        Details(
            "Largest eigenvalues",
            [Table(["Rank", "Eigenvalue"], ranked if result.counts is None else [])],
        ),
    ]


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


def _stiff(result: Spectrum) -> str:
    measures = result.sloppiness
    estimated = result.method in ("kronecker", "density")
    hedge = "about " if estimated else "" if measures.complete else "at least "
    return f"{hedge}{measures.effective_dimension:,}"


def _thinned(length: int) -> Array:
    """Places that trace a long curve well on a linear and on a logarithmic axis."""
    both = np.r_[np.linspace(1, length, _DRAWN), np.geomspace(1, length, _DRAWN)]
    return np.asarray(np.unique(both.round() - 1), dtype=int)

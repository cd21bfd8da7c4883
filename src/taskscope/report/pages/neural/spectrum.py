"""The report of a network's spectrum."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import (
    Block,
    Details,
    KeyFigure,
    KeyFigures,
    Notices,
    Page,
    Section,
    Table,
)
from taskscope.report.numbers import count, number
from taskscope.report.pages.theory.spectrum_parts import chart, definitions, share

if TYPE_CHECKING:
    from taskscope.neural import Spectrum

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


def page(result: Spectrum) -> Page:
    """The finding, the spectrum's `blocks` and the warnings."""
    return Page(
        title=f"Spectrum of the {_NAMES[result.matrix]}",
        lead=finding(result),
        facts=[count(result.rows, "row"), count(result.dimension, "direction")],
        sections=[Section("", blocks(result)), Section("Warnings", [Notices(result.warnings)])],
    )


def finding(result: Spectrum) -> str:
    """How many of the directions are stiff, and for which rows and prior precision."""
    measures = result.sloppiness
    return (
        f"{_stiff(result).capitalize()} of the {result.dimension:,} directions "
        f"({share(measures.stiff_share)}) are stiff in the {_NAMES[result.matrix]}: only there do "
        f"{result.rows:,} rows outweigh a prior of precision {number(measures.precision)}."
    )


def blocks(result: Spectrum) -> list[Block]:
    """The key figures, the chart of eigenvalues, the measures of sloppiness and the top values."""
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


def _stiff(result: Spectrum) -> str:
    measures = result.sloppiness
    estimated = result.method in ("kronecker", "density")
    hedge = "about " if estimated else "" if measures.complete else "at least "
    return f"{hedge}{measures.effective_dimension:,}"

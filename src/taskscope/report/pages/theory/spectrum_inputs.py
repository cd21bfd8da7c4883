"""The report of the inputs' spectrum."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import Block, Details, KeyFigure, KeyFigures, Notices, Page, Section
from taskscope.report.numbers import count, number
from taskscope.report.pages.theory.spectrum_parts import chart, definitions

if TYPE_CHECKING:
    from taskscope.theory.spectra import InputSpectrum


def page(result: InputSpectrum) -> Page:
    """The finding, the spectrum's `blocks` and the warnings."""
    return Page(
        title="Spectrum of the inputs",
        lead=finding(result),
        facts=facts(result),
        sections=[Section("", blocks(result)), Section("Warnings", [Notices(result.warnings)])],
    )


def facts(result: InputSpectrum) -> list[str]:
    """The numbers of rows and features, for a page's header."""
    return [count(result.sloppiness.rows, "row"), count(len(result.eigenvalues), "feature")]


def finding(result: InputSpectrum) -> str:
    """How many directions hold 90% of the spectrum's sum, and how many decades it spans."""
    if not result.rank:
        return "The inputs are zero in every direction."
    return (
        f"90% of the inputs' {'variance' if result.centered else 'mean square'} lies in "
        f"{result.directions_for(0.9):,} of {count(len(result.eigenvalues), 'direction')}, and "
        f"the eigenvalues span {number(result.sloppiness.decades or 0, 2)} decades."
    )


def blocks(result: InputSpectrum) -> list[Block]:
    """The key figures, the chart of eigenvalues and the measures of sloppiness."""
    total = f"of {len(result.eigenvalues):,}"
    figures = [
        KeyFigure("Directions for 90%", f"{result.directions_for(0.9):,}", total),
        KeyFigure("Directions for 99%", f"{result.directions_for(0.99):,}", total),
        KeyFigure("Decades spanned", number(result.sloppiness.decades or 0, 2)),
    ]
    caption = (
        f"Eigenvalues of the inputs' {'covariance' if result.centered else 'correlation'}. Sloppy "
        "inputs fall evenly over many decades; isotropic ones stay level."
    )
    return [
        KeyFigures(figures),
        chart(result.eigenvalues, caption),
        Details("Measures of sloppiness", [definitions(result.sloppiness)]),
    ]

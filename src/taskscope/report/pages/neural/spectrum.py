"""The report of a network's spectrum."""

from taskscope.neural.curvature.spectra import Spectrum
from taskscope.report.numbers import count, number, small_share
from taskscope.report.page import Page
from taskscope.report.pages.theory.spectrum_inputs import sloppiness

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
    facts = [count(result.rows, "row"), count(result.dimension, "direction")]
    page = Page(f"Spectrum of the {_NAMES[result.matrix]}", finding(result), facts)
    write(page, result)
    return page


def finding(result: Spectrum) -> str:
    """How many of the directions are stiff, and for which rows and prior precision."""
    measures = result.sloppiness
    return (
        f"{_stiff(result).capitalize()} of the {result.dimension:,} directions "
        f"({small_share(measures.stiff_share)}) are stiff in the {_NAMES[result.matrix]}: only "
        f"there do {result.rows:,} rows outweigh a prior of precision {number(measures.precision)}."
    )


def write(page: Page, result: Spectrum) -> None:
    """The key figures, the chart of eigenvalues, the measures of sloppiness and the top values."""
    measures, values = result.sloppiness, result.eigenvalues
    page.key_figure("Stiff directions", _stiff(result), f"of {result.dimension:,}")
    page.key_figure("Largest eigenvalue", number(values[0]))
    if measures.decades is not None:
        page.key_figure("Decades spanned", number(measures.decades, 2), "by those shown")
    caption = f"Eigenvalues of the {_NAMES[result.matrix]}: {_METHODS[result.method]}."
    sloppiness(page, measures, values, caption, measures.threshold, result.counts)
    if result.counts is None:
        ranked = [(str(rank), number(value, 5)) for rank, value in enumerate(values[:_LISTED], 1)]
        page.folded("Largest eigenvalues").table(["Rank", "Eigenvalue"], ranked)
        page.print(f"Largest eigenvalues: {'  '.join(map(number, values[:5]))}")


def _stiff(result: Spectrum) -> str:
    measures = result.sloppiness
    estimated = result.method in ("kronecker", "density")
    hedge = "about " if estimated else "" if measures.complete else "at least "
    return f"{hedge}{measures.effective_dimension:,}"

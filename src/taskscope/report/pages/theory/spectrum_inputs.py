"""The report of the inputs' spectrum, and the parts that a network's has too."""

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.charts import GUIDE, Figure, is_wide
from taskscope.report.numbers import MISSING, count, number
from taskscope.report.page import Page
from taskscope.theory.spectra.inputs import InputSpectrum, Sloppiness

_DRAWN = 400


def page(result: InputSpectrum) -> Page:
    write(page := Page("Spectrum of the inputs", finding(result), facts(result)), result)
    return page


def facts(result: InputSpectrum) -> list[str]:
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


def write(page: Page, result: InputSpectrum) -> None:
    """The key figures, the chart of eigenvalues and the measures of sloppiness."""
    total = f"of {len(result.eigenvalues):,}"
    for share in (0.9, 0.99):
        page.key_figure(f"Directions for {share:.0%}", f"{result.directions_for(share):,}", total)
    page.key_figure("Decades spanned", number(result.sloppiness.decades or 0, 2))
    caption = (
        f"Eigenvalues of the inputs' {'covariance' if result.centered else 'correlation'}. Sloppy "
        "inputs fall evenly over many decades; isotropic ones stay level."
    )
    sloppiness(page, result.sloppiness, result.eigenvalues, caption)


def sloppiness(
    page: Page,
    measures: Sloppiness,
    values: Array,
    caption: str,
    threshold: float | None = None,
    counts: Array | None = None,
) -> None:
    """The chart of the eigenvalues, and the measures of sloppiness, each with its meaning."""
    if values.any():
        zeros = int((values == 0).sum())
        caption += f" Zeros are not drawn: {zeros:,}." * bool(zeros)
        weights = np.ones(len(values)) if counts is None else counts
        page.panels(caption, _draw, values, weights, threshold, phone=True)
    else:
        page.text("Every eigenvalue is zero.")
    floor = "" if measures.complete else "at least "
    rates = measures.sloppy_factor, measures.log_slope
    factor, slope = (MISSING if rate is None else number(rate) for rate in rates)
    terms = {
        "Effective dimension": f"{floor}{measures.effective_dimension:,}: the eigenvalues above "
        f"{number(measures.threshold)}, for {measures.rows:,} rows and a prior precision of "
        f"{number(measures.precision)}.",
        "Strength": f"{floor}{number(measures.strength)}: how firmly the data fix those.",
        "Sloppy factor": f"{factor}: the rate at which all computed eigenvalues beyond them decay, "
        "at the least.",
        "Log slope": f"{slope}: the fitted rate of decay per rank.",
    }
    page.folded("Measures of sloppiness").terms(terms)


def _draw(figure: Figure, values: Array, weights: Array, threshold: float | None) -> None:
    """Sizes against rank. A sloppy spectrum is a straight line on the left."""
    scales = ("linear", "log") if len(values) > 50 and is_wide(figure) else ("linear",)
    panels = figure.subplots(1, len(scales), sharey=True, squeeze=False)[0]
    for axes, scale in zip(panels, scales, strict=True):
        for sign, name in ((1, "positive"), (-1, "negative, by size")):
            if len(kept := np.flatnonzero(sign * values > 0)[::sign]):
                ranks, shown = np.maximum(np.cumsum(weights[kept]), 1), _thinned(len(kept))
                marker, label = "o" * (len(kept) <= 50), name if values.min() < 0 else None
                axes.plot(ranks[shown], sign * values[kept][shown], marker=marker, label=label)
        if threshold is not None:
            axes.axhline(threshold, label="stiff above", **GUIDE)
        axes.set(xscale=scale, yscale="log", xlabel="Rank" + ", log scale" * (scale == "log"))
    panels[0].locator_params(axis="x", nbins=5, integer=True)
    panels[0].set_ylabel("Eigenvalue")
    if threshold is not None or values.min() < 0:
        panels[0].legend(loc="upper right")


def _thinned(length: int) -> Array:
    """Places that trace a long curve well on a linear and on a logarithmic axis."""
    both = np.r_[np.linspace(1, length, _DRAWN), np.geomspace(1, length, _DRAWN)]
    return np.asarray(np.unique(both.round() - 1), dtype=int)

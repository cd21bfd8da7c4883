"""The report of the redundancy probe."""

from taskscope.report.cells import Show
from taskscope.report.charts import DOTTED, MUTED, Axes, is_wide
from taskscope.report.numbers import count, percent, small_share, span
from taskscope.report.page import Page, as_text
from taskscope.theory.spectra.probe import Redundancy

_MARKERS = {"top": "o", "middle": "s", "bottom": "v", "random": "D"}
_MEANING = (
    "Inputs are redundant when subspaces that share no direction each predict the label, "
    "even those with little of the variance."
)


def page(result: Redundancy) -> Page:
    facts = [count(result.rows, "row"), f"rank {result.rank:,}"]
    write(page := Page("Redundancy of the inputs", finding(result), facts), result)
    return page


def finding(result: Redundancy) -> str:
    """The scores of all inputs and of the top and bottom subspaces, or that none beats chance."""
    (name, show), (top, bottom, whole) = _score(result), map(result.probe, ("top", "bottom", "all"))
    if max(probe.low for probe in result.probes) <= result.chance:
        return f"No subspace predicts the label clearly better than chance ({show(result.chance)})."
    return (
        f"The {name} is {show(whole.score)} from all inputs, {show(top.score)} from the top "
        f"{count(top.dimensions, 'direction')} ({small_share(top.variance_share)} of the variance) "
        f"and {show(bottom.score)} from the bottom {bottom.dimensions:,} "
        f"({small_share(bottom.variance_share)}). Chance is {show(result.chance)}."
    )


def write(page: Page, result: Redundancy) -> None:
    """A chart of each subspace's score against its share of the variance, and their table."""
    (name, show), rows = _score(result), {}
    for one in result.probes:
        size = f"{one.dimensions:,}", small_share(one.variance_share)
        rows[one] = [one.band, *size, show(one.score), span(one.low, one.high, show)]
    caption = "Each point is a subspace, and each line joins those of one kind by size."
    page.chart(caption, _draw, result, phone=True)
    page.text(_MEANING, quiet=True)
    header = ["Subspace", "Directions", "Variance", name.capitalize(), "95% interval"]
    page.folded("Every subspace").table(header, rows.values())
    page.print(as_text(header[:4], [rows[result.probe(band)][:4] for band in (*_MARKERS, "all")]))


def _score(result: Redundancy) -> tuple[str, Show]:
    """What the probes are scored by, and how it is shown."""
    return ("accuracy", percent) if result.kind == "classification" else ("R²", "{:z.2f}".format)


def _draw(axes: Axes, result: Redundancy) -> None:
    for band, marker in _MARKERS.items():
        probes = [probe for probe in result.probes if probe.band == band]
        x, y = [p.variance_share for p in probes], [p.score for p in probes]
        reach = [[p.score - p.low for p in probes], [p.high - p.score for p in probes]]
        axes.errorbar(x, y, reach, marker=marker, elinewidth=0.8, label=band)
    axes.axhline(result.probe("all").score, color=MUTED, linewidth=1, label="all inputs")
    axes.axhline(result.chance, label="chance", **DOTTED)
    ylabel = f"{_score(result)[0].capitalize()}, held out"
    axes.set(xscale="log", xlabel="Share of the inputs' variance", ylabel=ylabel)
    axes.figure.legend(loc="outside upper left", ncols=6 if is_wide(axes.figure) else 3)

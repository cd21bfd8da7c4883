"""The report of the redundancy probe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import Block, Chart, Details, Page, Paragraph, Section, Table
from taskscope.report.numbers import count, percent, span
from taskscope.report.pages.theory.spectrum_parts import share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.theory.spectra import Redundancy

_MARKERS = {"top": "o", "middle": "s", "bottom": "v", "random": "D"}


def page(result: Redundancy) -> Page:
    """The finding and the probe's `blocks`."""
    return Page(
        title="Redundancy of the inputs",
        lead=finding(result),
        facts=[count(result.rows, "row"), f"rank {result.rank:,}"],
        sections=[Section("", blocks(result))],
    )


def score_name(result: Redundancy) -> str:
    """What the probes are scored by: accuracy for classes, and R² for numbers."""
    return "accuracy" if result.kind == "classification" else "R²"


def score(result: Redundancy, value: float) -> str:
    """An accuracy as a percentage, or an R² to two decimals."""
    return percent(value) if result.kind == "classification" else f"{value:z.2f}"


def finding(result: Redundancy) -> str:
    """The scores of all inputs and of the top and bottom subspaces, or that none beats chance."""
    top, bottom, whole = map(result.probe, ("top", "bottom", "all"))
    chance = score(result, result.chance)
    if max(probe.low for probe in result.probes) <= result.chance:
        return f"No subspace predicts the label clearly better than chance ({chance})."
    return (
        f"The {score_name(result)} is {score(result, whole.score)} from all inputs, "
        f"{score(result, top.score)} from the top {count(top.dimensions, 'direction')} "
        f"({share(top.variance_share)} of the variance) and {score(result, bottom.score)} from the "
        f"bottom {bottom.dimensions:,} ({share(bottom.variance_share)}). Chance is {chance}."
    )


def blocks(result: Redundancy) -> list[Block]:
    """A chart of each subspace's score against its share of the variance, and their table."""
    name = score_name(result).capitalize()

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for band, marker in _MARKERS.items():
            probes = [probe for probe in result.probes if probe.band == band]
            axes.errorbar(
                [probe.variance_share for probe in probes],
                [probe.score for probe in probes],
                [[p.score - p.low for p in probes], [p.high - p.score for p in probes]],
                marker=marker,
                elinewidth=0.8,
                label=band,
            )
        axes.axhline(result.probe("all").score, color="gray", linewidth=1, label="all inputs")
        axes.axhline(result.chance, color="gray", linewidth=1, linestyle=":", label="chance")
        axes.set(xscale="log", xlabel="Share of the inputs' variance", ylabel=f"{name}, held out")
        figure.legend(loc="outside upper left", ncols=6 if figure.get_figwidth() > 5 else 3)

    rows = [
        (
            probe.band,
            f"{probe.dimensions:,}",
            share(probe.variance_share),
            score(result, probe.score),
            span(probe.low, probe.high, lambda value: score(result, value)),
        )
        for probe in result.probes
    ]
    header = ["Subspace", "Directions", "Variance", name, "95% interval"]
    return [
        Chart(
            draw,
            "Each point is a subspace, and each line joins those of one kind by size.",
            phone_width=4.0,
        ),
        Paragraph(
            "Inputs are redundant when subspaces that share no direction each predict the label, "
            "even those with little of the variance.",
            quiet=True,
        ),
        Details("Every subspace", [Table(header, rows)]),
    ]

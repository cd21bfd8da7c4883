"""The distributions of an audit's scores or errors, and its calibration, by group."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from taskscope.report.blocks import Chart
from taskscope.report.charts import MUTED, PALETTE
from taskscope.report.pages.subgroups.audit_words import worst_first
from taskscope.report.terminal import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.subgroups.auditing.result import Audit

_MOST_PANELS = 8
_ACROSS = 4
_MERGED_BINS = 4
_LEAST_IN_BIN = 5


def distribution_chart(audit: Audit, attribute: str) -> Chart:
    """A histogram of scores or errors for each group, with a line at any threshold or at 0."""
    found, (shown, more) = audit._distributions, _shown(audit, attribute)
    line = audit.threshold if audit.classes else 0.0
    down = math.ceil(len(shown) / _ACROSS)

    def draw(figure: Figure) -> None:
        across = min(len(shown), _ACROSS if figure.get_figwidth() > 5 else 2)
        grid = figure.subplots(math.ceil(len(shown) / across), across, squeeze=False).ravel()
        for axes, (code, name) in zip(grid, shown.items(), strict=False):
            for series, counts, color in zip(
                found.series, found.counts[attribute][code], PALETTE, strict=False
            ):
                axes.stairs(counts, found.edges, fill=True, color=color, alpha=0.25)
                axes.stairs(counts, found.edges, color=color, linewidth=1.2, label=series)
            if line is not None:
                axes.axvline(line, color=MUTED, linewidth=1, linestyle="--")
            axes.set_title(shorten(name, 22), fontsize=9)
            axes.locator_params(nbins=4)
            axes.locator_params(axis="y", integer=True)
        for axes in grid[len(shown) :]:
            axes.remove()
        figure.supxlabel(found.quantity.capitalize(), fontsize=9.5, color=MUTED)
        figure.supylabel("Rows", fontsize=9.5, color=MUTED)
        if len(found.series) > 1:
            entries = grid[0].get_legend_handles_labels()
            figure.legend(*entries, loc="outside upper right", ncols=2)

    caption = f"The {found.quantity} in each group of {attribute}{more}."
    if audit.threshold is not None:
        caption += " Rows right of the dashed line are predicted positive."
    return Chart(draw, caption, height=0.9 + 1.7 * down)


def calibration_chart(audit: Audit, attribute: str) -> Chart:
    """Each group's share of positive outcomes against its mean predicted chance, by bin."""
    found, (shown, more) = audit._distributions, _shown(audit, attribute)
    outcome = found.series[1]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle="--")
        lines = []
        for code in shown:
            counts, sums = (
                by_bin[attribute][code].reshape(2, -1, _MERGED_BINS).sum(axis=2)
                for by_bin in (found.counts, found.sums)
            )
            rows = np.where(counts.sum(axis=0) >= _LEAST_IN_BIN, counts.sum(axis=0), np.nan)
            lines += axes.plot(sums.sum(axis=0) / rows, counts[1] / rows, "o-")
        axes.set(xlabel="Predicted chance", ylabel=f"Share that was {outcome}")
        names = [shorten(name, 24) for name in shown.values()]
        figure.legend(lines, names, loc="outside right upper")

    caption = (
        f"Predicted chances against outcomes in each group of {attribute}{more}, in five bins. A "
        f"calibrated model follows the dashed line. Bins of under {_LEAST_IN_BIN} rows are omitted."
    )
    return Chart(draw, caption, width=6.0)


def _shown(audit: Audit, attribute: str) -> tuple[dict[int, object], str]:
    """The groups to draw by their place, and words for a caption if those are not all."""
    groups = audit._groups.loc[attribute]
    chosen = worst_first(groups.assign(place=range(len(groups))), _MOST_PANELS)
    more = f" ({len(chosen)} of {len(groups):,}: weak ones, then the largest)"
    names = dict(zip(chosen["place"], chosen.index, strict=True))
    return names, more if len(chosen) < len(groups) else ""

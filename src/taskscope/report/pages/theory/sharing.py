"""Curves and the phase diagram of hard sharing: as a page and a table."""

import math

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.plain import plain
from taskscope.report.cells import Tone
from taskscope.report.charts import GUIDE, INK, Axes
from taskscope.report.numbers import count, gain, number, percent
from taskscope.report.page import Blocks, Page
from taskscope.report.terminal import wrap
from taskscope.theory.sharing.study import STRIDE, SharingStudy

_PHASE = (
    "The gain from pooling at full weight. The source helps below the line, and the star is "
    "this setting."
)
_LIMIT = (
    "The theory is the limit of many rows and features, for a linear model without intercept. "
    "Bias is the error with noiseless labels, and variance is what label noise adds."
)


def page(study: SharingStudy) -> Page:
    """The risk against the source's rows and its weight, and where transfer is positive."""
    limits, settings, simulated = study.limits, study.settings, bool(study.settings["runs"])
    facts = [
        count(settings["features"], "feature"),
        "{:,} target and {:,} source rows".format(*settings["rows"]),
        f"distance {settings['distance']:g}",
        "noise {:g} and {:g}".format(*settings["noise"]),
        f"covariate shift {settings['covariate_shift']:g}",
        f"ridge {settings['ridge']:g}",
        count(settings["runs"], "simulation") + " per point",
    ]
    tone: Tone = "good" if limits.pooled < limits.alone else "neutral"
    page = Page("When does pooling a source help?", _lead(study), facts, tone)
    page.key_figure("Target alone", number(limits.alone), "excess squared error")
    for label, risk, how in (
        ("All rows pooled", limits.pooled, "at full weight"),
        ("Best source size", limits.best_rows_risk, count(limits.best_rows, "row")),
        ("Best weight", limits.best_weight_risk, f"all rows at {number(limits.best_weight, 2)}"),
    ):
        page.key_figure(label, number(risk), f"{how}: a gain of {gain(1 - risk / limits.alone)}")

    dots = " Dots are simulations, with two standard errors." * simulated
    pair = page.section("Risk").half()
    pair.chart("Pooling more rows at full weight." + dots, _draw_risk, study, False)
    pair.chart("Pooling all rows, each at a weight.", _draw_risk, study, True)
    _numbers(page.folded("The numbers"), study)

    caption = _PHASE + " Dots are simulations, on the same color scale." * simulated
    page.section("Where transfer is positive").chart(caption, _phase, study, height=4, phone=True)
    thresholds = {
        "Every size helps": _below(limits.safe_distance),
        "This size helps": _below(limits.critical_distance),
        "Some size helps": _below(limits.hopeless_distance),
    }
    page.terms(thresholds)
    page.print(*(wrap(f"{name}: {text}") for name, text in thresholds.items()))
    page.section().text(_LIMIT, quiet=True)
    return page


def table(study: SharingStudy) -> pd.DataFrame:
    """Every point of the three sweeps, one a row."""
    parts = [
        {"sweep": name}
        | {key: np.ravel(cells) for key, cells in plain(getattr(study, name)).items()}
        for name in ("by_rows", "by_weight", "phase")
    ]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def _lead(study: SharingStudy) -> str:
    """Which source sizes help at full weight, and how far the best weight lowers the risk."""
    limits = study.limits
    ranges = [
        ("of any size" if math.isinf(high) else f"of up to {math.floor(high):,} rows")
        if low <= 1
        else f"of {math.ceil(low):,} "
        + ("rows or more" if math.isinf(high) else f"to {math.floor(high):,} rows")
        for low, high in limits.helpful_rows
        if high >= max(math.ceil(low), 1)
    ]
    helps = f"a source {' or '.join(ranges)} helps" if ranges else "no size of this source helps"
    return (
        f"At full weight, {helps}. With all {count(study.settings['rows'][1], 'row')} at weight "
        f"{number(limits.best_weight, 2)}, the risk falls by "
        f"{percent(1 - limits.best_weight_risk / limits.alone)}."
    )


def _below(distance: float) -> str:
    if distance == 0 or math.isinf(distance):
        return "at any distance" if distance else "at no distance"
    return f"below a distance of {number(distance)}"


def _numbers(place: Blocks, study: SharingStudy) -> None:
    """At the source sizes that a study with runs simulates."""
    sweep = study.by_rows
    columns = {"bias": sweep.bias, "variance": sweep.variance, "risk": sweep.risk}
    if study.settings["runs"]:
        columns |= {"simulated": sweep.simulated, "standard error": sweep.standard_error}
    rows = pd.DataFrame(columns, map("{:,}".format, sweep.source_rows)).map("{:.4f}".format)
    place.table(["source rows", *columns], rows[::STRIDE].itertuples(), printed=True)


def _draw_risk(axes: Axes, study: SharingStudy, by_weight: bool) -> None:
    sweep = study.by_weight if by_weight else study.by_rows
    x = sweep.weight if by_weight else sweep.source_rows
    axes.plot(x, sweep.risk, color=INK, label="risk")
    axes.plot(x, sweep.variance, label="variance", linewidth=1.2)
    axes.plot(x, sweep.bias, label="bias", linewidth=1.2)
    axes.axhline(study.limits.alone, label="alone", **GUIDE)
    axes.errorbar(x, sweep.simulated, 2 * sweep.standard_error, fmt="o", color=INK, ms=3.5)
    axes.set(xlabel="Weight of a source row" if by_weight else "Source rows")
    axes.set(xscale="log" if by_weight else "linear", ylabel="Excess squared error", ylim=0)
    axes.figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.4)


def _phase(axes: Axes, study: SharingStudy) -> None:
    sweep, alone = study.phase, study.limits.alone
    gains, simulated = 100 * (1 - sweep.risk / alone), 100 * (1 - sweep.simulated / alone)
    draw_phase(axes, sweep.source_rows, sweep.distance, gains, simulated, 100, "Gain, %")
    if gains.min() < 0 < gains.max():
        axes.contour(sweep.source_rows, sweep.distance, gains, [0], colors="black", linewidths=1.2)
    axes.plot(study.settings["rows"][1], study.settings["distance"], "k*", ms=11, clip_on=False)
    axes.set(xscale="log", xlabel="Source rows", ylabel="Distance between the tasks")


def draw_phase(
    axes: Axes, x: Array, y: Array, theory: Array, simulated: Array, reach: float, label: str
) -> None:
    """Theory as a field from -`reach` to `reach`, and simulations as dots in the same colors."""
    from matplotlib.ticker import MaxNLocator

    levels = MaxNLocator(20, symmetric=True).tick_values(-reach, reach)
    # Rounding keeps a solver's last digits from coloring a region where nothing changes.
    field = axes.contourf(x, y, theory.round(6) + 1e-9, levels, cmap="RdBu", extend="min")
    known = np.isfinite(simulated)
    dots = axes.scatter(x[known], y[known], 55, field.to_rgba(simulated[known]), zorder=3)
    dots.set(edgecolor="#333", linewidth=0.6, clip_on=False)
    axes.grid(visible=False)
    axes.figure.colorbar(field, label=label, shrink=0.9)
    axes.set_title(" ", fontsize=2)  # room for the dots on the top edge

"""The page of a sweep: its curves, and a phase diagram of two settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps

from taskscope.report.blocks import Chart, Details, Notices, Page, Section, Table
from taskscope.report.charts import INK, PALETTE
from taskscope.report.numbers import MISSING, count, number
from taskscope.report.pages.theory import sgd_parts as parts
from taskscope.report.pages.theory.sgd import method
from taskscope.report.terminal import table, wrap
from taskscope.theory.sgd.curve import SGDCurve
from taskscope.theory.sgd.sweep import SGDSweep, describe, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CURVES = 12
_MOST_LINES = 30
_MOST_TICKS = 8


def page(sweep: SGDSweep) -> Page:
    """The curves and their errors, with a profile of one setting or a phase diagram of two."""
    header, rows = _rows(sweep)
    listed = Table(header, rows, "Each error with its standard error.")
    charts = [Section("Learning curves", [_curves(sweep)])]
    if len(sweep.shape) == 2:
        charts.insert(0, Section("Phase diagram", [_diagram(sweep)]))
    elif len(sweep.values) == 1 and len(sweep.points) > 1:
        charts.append(Section("Best and final error", [_profile(sweep)]))
    solved = _solved(sweep)
    first = solved[0][1]
    varied = [name.removeprefix("source_") for name in sweep.values]
    varied += ["task_weights"] * bool({"weight", "pretrain_steps"} & set(varied))
    return Page(
        title=f"SGD over {', '.join(sweep.values)}",
        lead=_finding(sweep),
        facts=[count(len(solved), "curve")],
        sections=[
            *charts,
            Section("Numbers", [listed if len(rows) <= _MOST_LINES else Details("Show", [listed])]),
            Section("Warnings", [Notices(sweep.warnings)]),
            parts.settings_section(first.settings, method(first), without=varied),
        ],
    )


def summary(sweep: SGDSweep) -> str:
    """The finding and the first rows of the table of errors, as text."""
    header, rows = _rows(sweep)
    lines = [wrap(_finding(sweep)), "", table(header, rows[:_MOST_LINES])]
    if len(rows) > _MOST_LINES:
        lines.append(f"and {len(rows) - _MOST_LINES:,} more; --out writes them all.")
    return "\n".join(lines)


def _solved(sweep: SGDSweep) -> list[tuple[dict[str, Any], SGDCurve]]:
    return [(at, curve) for at, curve in zip(sweep.points, sweep.curves, strict=True) if curve]


def _finding(sweep: SGDSweep) -> str:
    point, best = min(_solved(sweep), key=lambda pair: pair[1].best_error)
    return (
        f"The lowest test error is {number(best.best_error, 4)}, "
        f"at {describe(point)} and step {best.best_step:,}."
    )


def _rows(sweep: SGDSweep) -> tuple[list[str], list[list[str]]]:
    simulated = any(curve.simulation for _, curve in _solved(sweep))
    header = [*sweep.values, "best step", "best error", "final error", *["simulated"] * simulated]
    rows = []
    for point, curve in zip(sweep.points, sweep.curves, strict=True):
        row = [label(value) for value in point.values()]
        if curve is not None:
            row += [
                f"{curve.best_step:,}",
                parts.with_error(curve.best_error, curve.best_error_stderr),
            ]
            row += [
                parts.at_step(end, "test_error", -1) for end in (curve, curve.simulation) if end
            ]
        rows.append(row + [MISSING] * (len(header) - len(row)))
    return header, rows


def _curves(sweep: SGDSweep) -> Chart:
    """The test error of up to `_MOST_CURVES` evenly spaced points of the sweep.

    Time is step * lr * batch_fraction if either of those varies, and else the step.
    """
    solved = _solved(sweep)
    places = np.unique(np.linspace(0, len(solved) - 1, _MOST_CURVES).round().astype(int))
    shown = [solved[place] for place in places]
    # On this clock, runs that differ only in their noise lie over one another.
    rescaled = bool({"lr", "batch_fraction"} & set(sweep.values))

    def draw(figure: Figure) -> None:
        axes, errors = figure.subplots(), []
        ramp = colormaps["viridis"](np.linspace(0, 0.9, len(shown)))
        colors = PALETTE if len(shown) <= len(PALETTE) else ramp
        for (point, curve), color in zip(shown, colors, strict=False):
            pace = curve.settings.lr * curve.settings.batch_fraction if rescaled else 1
            name = ", ".join(map(label, point.values()))
            parts.draw_line(axes, curve, "test_error", color=color, label=name, pace=pace)
            errors.append(curve.test_error)
            if curve.simulation:
                parts.draw_dots(axes, curve.simulation, "test_error", color=color, pace=pace)
                errors.append(curve.simulation.test_error)
        floors = {curve.bayes_error for _, curve in shown}
        floor = floors.pop() if len(floors) == 1 else None
        parts.draw_floor(axes, floor, "Bayes")
        parts.focus(axes, errors, floor)
        axes.set(
            xlabel="Time (step * lr * batch_fraction)" if rescaled else "Step", ylabel="Test error"
        )
        figure.legend(loc="outside right upper", title=",\n".join(sweep.values), alignment="left")

    which = "every point" if len(shown) == len(solved) else f"{len(shown)} evenly spaced points"
    return Chart(draw, f"The target's test error at {which}. {parts.BARS}", height=3.8)


def _profile(sweep: SGDSweep) -> Chart:
    ((name, values),) = sweep.values.items()

    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        places = _place(left, values)
        _place(right, values)
        best = [2 * one.best_error_stderr if one else 0 for one in sweep.curves]
        final = [2 * one.stderr.test_error[-1] if one else 0 for one in sweep.curves]
        left.errorbar(places, sweep.best_error, best, fmt="o-", label="At the best step")
        left.errorbar(places, sweep.final_error, final, fmt="o-", label="At the last step")
        for place, curve in zip(places, sweep.curves, strict=True):
            if curve and (runs := curve.simulation):
                last, margin = runs.test_error[-1], 2 * runs.stderr.test_error[-1]
                left.errorbar(place, last, margin, fmt="s", color=INK, markersize=4, elinewidth=1)
        if any(curve and curve.simulation for curve in sweep.curves):
            left.plot([], [], "s", color=INK, markersize=4, label="Simulated, last step")
        right.plot(places, sweep.best_step, "o-")
        right.locator_params(axis="y", integer=True)
        left.set(xlabel=name, ylabel="Test error")
        right.set(xlabel=name, ylabel="Best step")
        figure.legend(loc="outside upper left", ncols=3)

    return Chart(draw, f"The test error and the best time to stop, against {name}. {parts.BARS}")


def _place(axes: Axes, values: list[Any]) -> list[Any]:
    """Set up the horizontal axis, and return where `values` lie on it."""
    ordered = all(isinstance(value, int | float) for value in values) and values == sorted(values)
    if not ordered:
        axes.set_xticks(*_ticks(values))
        return list(range(len(values)))
    if values[0] > 0 and values[len(values) // 2] < (values[0] + values[-1]) / 4:
        axes.set_xscale("log")
        places, labels = _ticks(values)
        axes.set_xticks([values[place] for place in places], labels)
        axes.minorticks_off()
    return values


def _ticks(values: list[Any]) -> tuple[range, list[str]]:
    places = range(0, len(values), -(-len(values) // _MOST_TICKS))
    return places, [
        f"{v:.3g}" if isinstance(v, float) else label(v) for v in values[:: places.step]
    ]


def _diagram(sweep: SGDSweep) -> Chart:
    """Heat maps of the best and the final test error over two settings, on one color scale."""
    (across, columns), (up, rows) = sweep.values.items()
    maps = {"Best test error": sweep.best_error, "Final test error": sweep.final_error}

    def draw(figure: Figure) -> None:
        colors = colormaps["viridis_r"].with_extremes(bad="#d5d9de")
        both = figure.subplots(1, 2, sharey=True)
        low, high = np.nanmin(sweep.best_error), np.nanmax(sweep.final_error)
        for axes, (title, errors) in zip(both, maps.items(), strict=True):
            image = axes.imshow(
                errors.T, cmap=colors, vmin=low, vmax=high, origin="lower", aspect="auto"
            )
            axes.set(title=title, xlabel=across)
            axes.set_xticks(*_ticks(columns))
            axes.set_yticks(*_ticks(rows))
            axes.grid(visible=False)
            if errors.shape[0] <= 6 and errors.shape[1] <= 10:
                for (x, y), error in np.ndenumerate(errors):
                    ink = "white" if error > (low + high) / 2 else INK
                    axes.text(x, y, number(error), ha="center", va="center", color=ink)
        both[0].set_ylabel(up)
        figure.colorbar(image, ax=both)

    return Chart(draw, f"The test error against {across} and {up}. Gray has no curve.", height=3.6)

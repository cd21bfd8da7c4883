"""The page of a sweep: its curves, and a phase diagram of two settings."""

from typing import Any

import numpy as np

from taskscope.report.charts import INK, PALETTE, Axes, Figure
from taskscope.report.numbers import MISSING, count, number
from taskscope.report.page import Page, as_text
from taskscope.report.pages.theory import sgd
from taskscope.theory.sgd.curve import SGDCurve
from taskscope.theory.sgd.sweep import SGDSweep, describe, label

_MOST_CURVES, _MOST_LINES, _MOST_TICKS = 12, 30, 8


def page(sweep: SGDSweep) -> Page:
    """The curves and their errors, with a profile of one setting or a phase diagram of two."""
    names, points = list(sweep.values), list(zip(sweep.points, sweep.curves, strict=True))
    solved = [(point, curve) for point, curve in points if curve]
    point, best = min(solved, key=lambda pair: pair[1].best_error)
    where = f"at {describe(point)} and step {best.best_step:,}"
    lead = f"The lowest test error is {number(best.best_error, 4)}, {where}."
    page = Page(f"SGD over {', '.join(names)}", lead, [count(len(solved), "curve")])
    if len(sweep.shape) == 2:
        caption = f"The test error against {names[0]} and {names[1]}. Gray has no curve."
        page.section("Phase diagram").panels(caption, _draw_diagram, sweep, height=3.6)
    places = np.unique(np.linspace(0, len(solved) - 1, _MOST_CURVES).round().astype(int))
    which = "every point" if len(places) == len(solved) else f"{len(places)} evenly spaced points"
    caption, shown = f"The target's test error at {which}. {sgd.BARS}", [solved[k] for k in places]
    page.section("Learning curves").chart(caption, _draw_curves, names, shown, height=3.8)
    if len(names) == 1 and len(points) > 1:
        caption = f"The test error and the best time to stop, against {names[0]}. {sgd.BARS}"
        page.section("Best and final error").panels(caption, _draw_profile, sweep)

    simulated = any(curve.simulation for _, curve in solved)
    header = [*names, "best step", "best error", "final error", *["simulated"] * simulated]
    rows = []
    for point, curve in points:
        row = list(map(label, point.values()))
        if curve:
            row += [
                f"{curve.best_step:,}",
                sgd.with_error(curve.best_error, curve.best_error_stderr),
            ]
            row += [sgd.at_step(end, "test_error", -1) for end in (curve, curve.simulation) if end]
        rows.append(row + [MISSING] * (len(header) - len(row)))
    more, caption = max(len(rows) - _MOST_LINES, 0), "Each error with its standard error."
    page.section("Numbers")
    (page.folded("Show") if more else page).table(header, rows, caption)
    rest = f"and {more:,} more; --out writes them all." if more else ""
    page.print(as_text(header, rows[:_MOST_LINES]), rest)
    varied = [name.removeprefix("source_") for name in names]
    varied += ["task_weights"] * bool({"weight", "pretrain_steps"} & set(varied))
    sgd.method(page, solved[0][1], varied)
    return page


def _draw_curves(
    axes: Axes, names: list[str], shown: list[tuple[dict[str, Any], SGDCurve]]
) -> None:
    from matplotlib import colormaps

    # On this clock, runs that differ only in their noise lie over one another.
    rescaled, errors = bool({"lr", "batch_fraction"} & set(names)), []
    ramp = colormaps["viridis"](np.linspace(0, 0.9, len(shown)))
    colors = PALETTE if len(shown) <= len(PALETTE) else ramp
    for (point, curve), color in zip(shown, colors, strict=False):
        pace = curve.settings.lr * curve.settings.batch_fraction if rescaled else 1
        sgd.draw_line(axes, curve, color, ", ".join(map(label, point.values())), pace=pace)
        errors.append(curve.test_error)
        if curve.simulation:
            sgd.draw_dots(axes, curve.simulation, color, pace=pace)
            errors.append(curve.simulation.test_error)
    floors = {curve.bayes_error for _, curve in shown}
    sgd.finish_errors(axes, errors, floors.pop() if len(floors) == 1 else None, "Bayes")
    axes.set_xlabel("Time (step * lr * batch_fraction)" if rescaled else "Step")
    axes.figure.legends[0].set(title=",\n".join(names), alignment="left")


def _draw_profile(figure: Figure, sweep: SGDSweep) -> None:
    ((name, values),) = sweep.values.items()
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


def _place(axes: Axes, values: list[Any]) -> list[Any]:
    """Set up the horizontal axis, and return where `values` lie on it."""
    places, labels = _ticks(values)
    if not all(isinstance(value, int | float) for value in values) or values != sorted(values):
        axes.set_xticks(places, labels)
        return list(range(len(values)))
    if values[0] > 0 and values[len(values) // 2] < (values[0] + values[-1]) / 4:
        axes.set_xscale("log")
        axes.set_xticks([values[place] for place in places], labels)
        axes.minorticks_off()
    return values


def _ticks(values: list[Any]) -> tuple[range, list[str]]:
    step = -(-len(values) // _MOST_TICKS)
    labels = [f"{v:.3g}" if isinstance(v, float) else label(v) for v in values[::step]]
    return range(0, len(values), step), labels


def _draw_diagram(figure: Figure, sweep: SGDSweep) -> None:
    """Heat maps of the best and the final test error over two settings, on one color scale."""
    from matplotlib import colormaps

    (across, columns), (up, rows) = sweep.values.items()
    maps = {"Best test error": sweep.best_error, "Final test error": sweep.final_error}
    colors = colormaps["viridis_r"].with_extremes(bad="#d5d9de")
    both = figure.subplots(1, 2, sharey=True)
    low, high = np.nanmin(sweep.best_error), np.nanmax(sweep.final_error)
    for axes, (title, errors) in zip(both, maps.items(), strict=True):
        image = axes.imshow(errors.T, colors, vmin=low, vmax=high, origin="lower", aspect="auto")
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

"""The page of one learning curve, with its simulation drawn over it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from taskscope.report.blocks import Chart, KeyFigure, KeyFigures, Notices, Page, Section
from taskscope.report.charts import PALETTE
from taskscope.report.numbers import count, number
from taskscope.report.pages.theory import sgd_parts as parts
from taskscope.report.terminal import table, wrap
from taskscope.theory.sgd.curve import Kernels, SGDCurve
from taskscope.theory.sgd.results import MEASURES, Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KERNEL_COLORS = {
    "correlation": "Blues",
    "noise": "Oranges",
    "response": "Greens",
    "memory": "Purples_r",
}


def page(curve: SGDCurve) -> Page:
    """The test error and the other measures by step, any kernels, and the settings."""
    figures = [
        KeyFigure("Best test error", number(curve.best_error, 4), f"at step {curve.best_step:,}"),
        KeyFigure("Final", number(curve.test_error[-1], 4), f"at step {curve.step[-1]:,}"),
        *(KeyFigure(name, number(value, 4), note) for name, value, note in _levels(curve)[:2]),
    ]
    return Page(
        title="Learning curve of SGD",
        lead=finding(curve),
        facts=parts.facts(curve.settings),
        sections=[
            Section("", [KeyFigures(figures), Notices(curve.warnings)]),
            Section("Test error", [_error_chart(curve)]),
            Section(
                "Weights and training",
                [parts.training_chart(curve, curve.simulation), parts.numbers_table(curve)],
            ),
            Section("Kernels", [_kernel_chart(curve.kernels)] if curve.kernels else []),
            parts.settings_section(curve.settings, method(curve)),
        ],
    )


def summary(curve: SGDCurve) -> str:
    """The finding, the measures at the last step and the reference errors, as text."""
    columns = {"theory": curve, "simulation": curve.simulation}
    shown: dict[str, Trace] = {name: trace for name, trace in columns.items() if trace is not None}
    levels = [f"{name}: {number(value, 4)} ({note})" for name, value, note in _levels(curve)]
    return "\n".join([wrap(finding(curve)), "", final_table(shown), "", *levels])


def finding(curve: Trace) -> str:
    """The step at which the test error is lowest, and its value there and at the end."""
    best, last = number(curve.best_error, 4), curve.step[-1]
    if curve.best_step == last:
        return f"The test error is lowest at the last step, {last:,}, where it is {best}."
    final = number(curve.test_error[-1], 4)
    return (
        f"The test error is lowest at step {curve.best_step:,}, where it is {best}, "
        f"and ends at {final} at step {last:,}."
    )


def final_table(traces: dict[str, Trace]) -> str:
    """The measures at the last step as a text table, with a column for each trace."""
    rows = [
        [parts.NAMES[name], *(parts.at_step(trace, name, -1) for trace in traces.values())]
        for name in MEASURES
    ]
    return table(["last step", *traces], rows)


def method(curve: SGDCurve) -> str:
    """How the curve, and any simulation beside it, was computed."""
    text = (
        "Dynamical mean-field theory, exact in the limit of high dimension: the mean of "
        f"{curve.replicates} independent solves in the {curve.method} form, with {curve.paths:,} "
        "paths each."
    )
    if curve.settings.clusters == 3 and curve.settings.init_overlap == 0:
        text += " It is averaged over the random start of a run in the given dimension."
    if curve.simulation is not None:
        runs = count(curve.simulation.runs, "real training")
        text += f" Dots are the mean of {runs} on fresh data, which share no code with the theory."
    return text


def _levels(curve: SGDCurve) -> list[tuple[str, float, str]]:
    levels = [
        ("Long-time limit", curve.limit.test_error if curve.limit else None, "if training went on"),
        ("Bayes error", curve.bayes_error, "the best that these data allow"),
        ("Oracle error", curve.oracle_error, "knowing the clusters' direction"),
    ]
    return [(name, value, note) for name, value, note in levels if value is not None]


def _error_chart(curve: SGDCurve) -> Chart:
    """The test error by step, with any simulation, the best stop and the reference errors."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        parts.draw_line(axes, curve, "test_error", color=PALETTE[0], label="Theory")
        errors = [curve.test_error]
        if runs := curve.simulation:
            label = f"Simulation, dimension {runs.dimension:,}"
            parts.draw_dots(axes, runs, "test_error", color=PALETTE[1], label=label)
            errors.append(runs.test_error)
        axes.plot(
            curve.best_step, curve.best_error, "v", color=PALETTE[2], label="Best stop", zorder=4
        )
        floor = curve.oracle_error if curve.bayes_error is None else curve.bayes_error
        parts.draw_floor(axes, floor, "Oracle" if curve.bayes_error is None else "Bayes")
        if curve.limit:
            parts.draw_floor(axes, curve.limit.test_error, "Long-time limit", ":")
            errors.append(np.array([curve.limit.test_error]))
        parts.focus(axes, errors, floor)
        axes.set(xlabel="Step", ylabel="Test error")
        figure.legend(loc="outside right upper")

    return Chart(draw, f"The target's test error at each step. {parts.BARS}")


def _kernel_chart(kernels: Kernels) -> Chart:
    """A heat map over pairs of steps for each kernel that was kept."""
    shown = {name: value for name, value in vars(kernels).items() if value is not None}

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(shown) // 2, 2)
        for axes, (name, values) in zip(grid.flat, shown.items(), strict=True):
            if name in ("response", "memory"):
                # Both are causal, and the memory's diagonal would drown the rest.
                hidden = np.triu(np.ones(values.shape, bool), int(name == "response"))
                values = np.where(hidden, np.nan, values)
            image = axes.imshow(values, cmap=_KERNEL_COLORS[name], origin="lower", aspect="auto")
            figure.colorbar(image, ax=axes)
            axes.set(title=name.capitalize(), xlabel="Step u", ylabel="Step t")
            axes.grid(visible=False)

    caption = "The kernels between steps t and u. The memory is shown without its diagonal."
    return Chart(draw, caption, height=1.5 * len(shown))

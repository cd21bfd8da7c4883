"""What the pages about SGD share: names, charts of curves, and the table of settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.blocks import Chart, Definitions, Details, Paragraph, Section, Table
from taskscope.report.charts import MUTED, PALETTE
from taskscope.report.numbers import count, number
from taskscope.theory.sgd.results import MEASURES, SGDSimulation, Trace
from taskscope.theory.sgd.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NAMES = {
    "test_error": "Test error",
    "magnetization": "Magnetization",
    "squared_norm": "Squared norm",
    "train_loss": "Train loss",
    "train_accuracy": "Train accuracy",
}
BARS = "Bands and bars reach two standard errors each way."
_DOTS = 26


def draw_line(
    axes: Axes, curve: Trace, name: str, *, color: Any, label: str = "", pace: float = 1.0
) -> None:
    """A measure with its band, against its steps times `pace`."""
    value, margin = getattr(curve, name), 2 * getattr(curve.stderr, name)
    time = curve.step * pace
    axes.fill_between(time, value - margin, value + margin, color=color, alpha=0.2, linewidth=0)
    axes.plot(time, value, color=color, label=label or None)


def draw_dots(
    axes: Axes, runs: SGDSimulation, name: str, *, color: Any, label: str = "", pace: float = 1.0
) -> None:
    """A measure at up to `_DOTS` steps, the last among them, with bars of two standard errors."""
    shown = np.arange(len(runs.step))[:: -(len(runs.step) // _DOTS + 1)]
    value, margin = getattr(runs, name)[shown], 2 * getattr(runs.stderr, name)[shown]
    style: dict[str, Any] = {"fmt": "o", "markersize": 3.5, "elinewidth": 1, "zorder": 3}
    axes.errorbar(runs.step[shown] * pace, value, margin, color=color, label=label or None, **style)


def draw_floor(axes: Axes, level: float | None, label: str, dashes: str = "--") -> None:
    """A labeled horizontal line at `level`, or nothing if that is None."""
    if level is not None:
        axes.axhline(level, color=MUTED, linestyle=dashes, linewidth=1, label=label)


def focus(axes: Axes, errors: Sequence[Array], floor: float | None) -> None:
    """Cut off the first steps' fall from chance, which would flatten all that follows."""
    low = min(*(float(error.min()) for error in errors), 1 if floor is None else floor)
    late = max(float(error[len(error) // 4 :].max()) for error in errors)
    high = min(late + 0.8 * (late - low), max(float(error.max()) for error in errors))
    if high > low:
        axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))


def training_chart(line: Trace, dots: SGDSimulation | None) -> Chart:
    """A panel for each measure but the test error, with any simulation as dots."""

    def draw(figure: Figure) -> None:
        for axes, name in zip(figure.subplots(2, 2).flat, MEASURES[1:], strict=True):
            draw_line(axes, line, name, color=PALETTE[0])
            if dots is not None:
                draw_dots(axes, dots, name, color=PALETTE[1])
            axes.set(title=NAMES[name], xlabel="Step")

    caption = (
        "Magnetization is the weights' overlap with the target's direction, and the squared norm "
        "is per feature. The train figures cover all of the target's samples."
    )
    return Chart(draw, caption, height=5)


def with_error(value: float, stderr: float) -> str:
    """A value to four digits, with its standard error unless that is only rounding."""
    return f"{number(value, 4)} (± {stderr:.1g})" if stderr > 1e-12 else number(value, 4)


def at_step(curve: Trace, name: str, index: int) -> str:
    """The measure `name` with its standard error, at the `index`-th recorded step."""
    return with_error(getattr(curve, name)[index], getattr(curve.stderr, name)[index])


def numbers_table(curve: Trace) -> Details:
    """A folded table of every measure at up to 51 evenly spaced steps."""
    shown = np.unique(np.linspace(0, len(curve.step) - 1, 51).round().astype(int))
    rows = [[f"{curve.step[i]:,}", *(at_step(curve, name, i) for name in MEASURES)] for i in shown]
    table = Table(["Step", *NAMES.values()], rows, "Each value with its standard error.")
    return Details("The curve in numbers", [table])


def facts(settings: Settings) -> list[str]:
    """Four phrases for a page's header: the clusters, the tasks, the batches and the steps."""
    method = "SGD" if settings.persistence is None else "persistent SGD"
    return [
        count(settings.clusters, "cluster"),
        count(settings.tasks, "task"),
        "full batch" if settings.batch_fraction == 1 else method,
        count(settings.steps, "step"),
    ]


def settings_section(settings: Settings, method: str, *, without: Sequence[str] = ()) -> Section:
    """The text of `method` and the settings that apply, less those named in `without`."""
    values = settings.to_dict()
    if settings.task_weights.ndim == 2:
        first, last = (_text(settings.task_weights[i].tolist()) for i in (0, -1))
        change = np.argmax((settings.task_weights != settings.task_weights[0]).any(axis=1))
        values["task_weights"] = (
            f"{first} until step {change}; {last} at the end" if change else first
        )
    unused = [
        *without,
        *["door"] * (settings.clusters == 2),
        *["task_weights"] * (settings.tasks == 1),
    ]
    items = [(name, _text(value)) for name, value in values.items() if value is not None]
    listed = Definitions([item for item in items if item[0] not in unused])
    return Section("How this was computed", [Paragraph(method), Details("Settings", [listed])])


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)

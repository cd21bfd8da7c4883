"""What the pages about SGD draw alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.charts import BAND, GUIDE, Axes
from taskscope.theory.sgd.results import Trace

BARS = "Bands and bars reach two standard errors each way."
_DOTS = 26


def draw_line(
    axes: Axes, curve: Trace, color: Any, label: str = "", name: str = "test_error", pace: float = 1
) -> None:
    """A measure with its band, against its steps times `pace`."""
    value, margin = getattr(curve, name), 2 * getattr(curve.stderr, name)
    axes.fill_between(curve.step * pace, value - margin, value + margin, color=color, **BAND)
    axes.plot(curve.step * pace, value, color=color, label=label or None)


def draw_dots(
    axes: Axes, runs: Trace, color: Any, label: str = "", name: str = "test_error", pace: float = 1
) -> None:
    """A measure at up to `_DOTS` steps, the last among them, with bars of two standard errors."""
    shown = np.arange(len(runs.step))[:: -(len(runs.step) // _DOTS + 1)]
    value, margin = getattr(runs, name)[shown], 2 * getattr(runs.stderr, name)[shown]
    style: dict[str, Any] = {"fmt": "o", "markersize": 3.5, "elinewidth": 1, "zorder": 3}
    axes.errorbar(runs.step[shown] * pace, value, margin, color=color, label=label or None, **style)


def finish_errors(axes: Axes, errors: Sequence[Array], floor: float | None, label: str) -> None:
    """Mark the `floor`, and cut off the first steps' fall from chance, which would flatten all that
    follows."""
    if floor is not None:
        axes.axhline(floor, label=label, **GUIDE)
    low = min(*(float(error.min()) for error in errors), 1 if floor is None else floor)
    late = max(float(error[len(error) // 4 :].max()) for error in errors)
    high = min(late + 0.8 * (late - low), max(float(error.max()) for error in errors))
    if high > low:
        axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
    axes.set(xlabel="Step", ylabel="Test error")
    axes.figure.legend(loc="outside right upper")

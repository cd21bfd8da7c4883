"""The chart of values by round that several pages of `taskscope.neural` have."""

from collections.abc import Mapping
from typing import Any

from taskscope.report.charts import GUIDE, Axes
from taskscope.report.page import Page

_MOST_MARKED = 30


def curves(
    page: Page,
    lines: Mapping[str, Any],
    caption: str,
    kept: int | None = None,
    first: int = 1,
    **axis: str,
) -> None:
    """Values by round from the `first`, in half of a page. A dashed line marks the one `kept`."""

    def draw(axes: Axes) -> None:
        for name, values in lines.items():
            if len(values):
                marker = "o" if len(values) <= _MOST_MARKED else ""
                axes.plot(range(first, first + len(values)), values, marker=marker, label=name)
        if kept is not None:
            axes.axvline(first + kept, **GUIDE)
        axes.set(**axis)
        axes.locator_params(axis="x", integer=True)
        if any(lines):
            axes.legend()

    page.half().chart(caption, draw, height=2.8)

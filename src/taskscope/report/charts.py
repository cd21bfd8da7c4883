"""What charts share. Unlike `drawing`, this needs no matplotlib, so text stays quick.

Lines take the colors of `PALETTE` in turn. Labels are never read as math, so write symbols in
Unicode, and cut users' names with `terminal.shorten`.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure
else:
    Axes = Figure = Any

INK = "#1c2530"
MUTED = "#5d6875"
FAINT = "#c9d0d7"
RULE = "#e2e6ea"
PALETTE = ("#2463a6", "#d9730d", "#12805c", "#a5479b", "#c2372e", "#3fa7c9", "#8a6d1d", "#5d6875")
# The style of a line to compare with, and of the band around a curve.
GUIDE: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": "--", "zorder": 1}
DOTTED: dict[str, Any] = GUIDE | {"linestyle": ":"}
BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}


def is_wide(figure: Any) -> bool:
    """False where a chart is drawn for a phone."""
    return bool(figure.get_figwidth() > 5)

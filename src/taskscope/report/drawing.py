"""The house style of charts, and their way into a page as inline SVG."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from taskscope.report.charts import INK, MUTED, PALETTE, RULE

_STYLE: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b6bec7",
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "taskscope",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": "#b6bec7",
    "xtick.labelcolor": MUTED,
    "ytick.color": "#b6bec7",
    "ytick.labelcolor": MUTED,
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def svg(draw: Callable[[Figure], object], size: tuple[float, float], prefix: str) -> str:
    """The chart that `draw` makes. Its ids start with `prefix`, to be unique in the page."""
    drawn = io.StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser sets the text, in fonts that have the glyphs which matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size)
        draw(figure)
        _spell_out_log_ticks(figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawn, format="svg", metadata=no_metadata)
    text = drawn.getvalue()
    # Matplotlib's style sheet would apply to the whole page; ours has the same rule for charts.
    text = re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], flags=re.DOTALL)
    mention = re.compile(r'( id="|url\(#|href="#)')
    return re.sub(r"<[^>]+>", lambda tag: mention.sub(rf"\g<1>{prefix}-", tag[0]), text)


def _spell_out_log_ticks(figure: Figure) -> None:
    """Matplotlib labels log axes in math notation, which our charts would show as source."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis, getattr(axes, "zaxis", axes.yaxis)):
            if type(major := axis.get_major_formatter()) is ticker.LogFormatterSciNotation:
                axis.set_major_formatter(_PlainLog(labelOnlyBase=major.labelOnlyBase))
            if type(minor := axis.get_minor_formatter()) is ticker.LogFormatterSciNotation:
                axis.set_minor_formatter(_PlainLog(labelOnlyBase=minor.labelOnlyBase))


class _PlainLog(ticker.LogFormatterSciNotation):
    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        if x == 0 or 1e-3 <= abs(x) < 1e5:
            return self.fix_minus(f"{x:,g}")
        digits, _, exponent = f"{x:.0e}".partition("e")
        factor = {"1": "", "-1": "-"}.get(digits, f"{digits}\N{MULTIPLICATION SIGN}")
        return self.fix_minus(factor) + "10" + str(int(exponent)).translate(_SUPERSCRIPTS)

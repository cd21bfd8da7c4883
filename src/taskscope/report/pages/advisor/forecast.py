"""A forecast: as sections of the advice report, as a page of its own, and in the terminal."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from taskscope.report import terminal
from taskscope.report.blocks import (
    Block,
    Cell,
    Chart,
    Details,
    Noted,
    Notices,
    Page,
    Paragraph,
    Section,
    Table,
)
from taskscope.report.numbers import gain, number, percent, span
from taskscope.report.pages.advisor.advice_words import HIGHER_IS_BETTER, error_change, metric_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from taskscope.advisor.decision.advice import Advice
    from taskscope.advisor.forecast.result import Forecast

_SHOWN = [1, 2, 5, 10]
_MOST_SOURCES = 12
_TODAY = "The first row is the measured score, adjusted for the luck of a small sample."
_BANDS = "The bands show how sure the change from today is. The table adds how sure the level is."


def page(forecast: Forecast) -> Page:
    """The forecast's sections as a report of their own."""
    return Page(title="What would more data do?", sections=sections(forecast))


def sections(forecast: Forecast) -> list[Section]:
    """What more target labels would do, and then each source's effect."""
    rows: list[list[Cell]] = [
        [
            Noted(f"{row.rows:,}", "today" if row.Index == 1 else f"{row.Index} times as many"),
            _noted(row, "alone", number),
            _noted(row, "advised", number),
            "" if row.Index == 1 else _noted(row, "advised_change", gain),
        ]
        for row in forecast.target.loc[_SHOWN].itertuples()
    ]
    caption = f"Forecasts, with {100 * forecast.confidence:g}% intervals. {_TODAY}"
    header = ["Target labels", "Target alone", "As advised", "Gain over today, as advised"]
    growth: list[Block] = [
        Paragraph(_finding(forecast)),
        Chart(lambda figure: _draw_growth(figure, forecast), _BANDS, height=2.9, phone_width=4.2),
        Table(header, rows, caption, cards=True),
        Notices(forecast.caveats, tone="neutral"),
    ]
    return [Section("What would more labels do?", growth), _source_section(forecast)]


def summary(forecast: Forecast) -> str:
    """The error with more target labels, each source's effect, and the caveats, as text."""
    interval = f"{100 * forecast.confidence:g}% interval"
    rows = [
        [f"{row.Index}x", f"{row.rows:,}", *_pair(row, "alone"), *_pair(row, "advised")]
        for row in forecast.target.loc[_SHOWN].itertuples()
    ]
    parts = [
        terminal.wrap(f"Forecast: {_finding(forecast)}")
        + "\n"
        + terminal.table(["labels", "rows", "alone", interval, "advised", interval], rows)
        + "\n"
        + terminal.wrap(_TODAY)
    ]
    if len(forecast.sources):
        header = [
            "source",
            "variance saved",
            "bias added",
            "gain at 5x",
            "pooling hurts",
            "outgrown",
        ]
        effects = [
            [
                terminal.shorten(source.Index, 22),
                _share(source.variance_saved),
                _share(source.bias_added),
                gain(source.gain_5x),
                _hurts(source.hurts_beyond),
                _outgrown(source.outgrown_at, forecast),
            ]
            for source in _ranked(forecast).head(_MOST_SOURCES).itertuples()
        ]
        hidden = len(forecast.sources) - len(effects)
        more = f"\n... and {hidden:,} more in the report." if hidden else ""
        parts.append(terminal.table(header, effects) + more)
    parts.append("\n".join(terminal.notices(forecast.caveats, kind="caveat")))
    return "\n\n".join(filter(None, parts))


def _finding(forecast: Forecast) -> str:
    row = next(forecast.target.loc[[5]].itertuples())
    return (
        f"With 5 times the target's labels, expect {error_change(row.advised_change)} than the "
        f"advised model has today (a gain of {_pair(row, 'advised_change', gain)[1]})."
    )


def _pair(row: Any, name: str, show: Callable[[float], str] = number) -> tuple[str, str]:
    value, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
    return show(value), span(low, high, show)


def _noted(row: Any, name: str, show: Callable[[float], str]) -> Noted:
    return Noted(*_pair(row, name, show))


def _share(value: float) -> str:
    return "over 1,000%" if value > 10 else "under -1,000%" if value < -10 else percent(value)


def _rough(rows: float) -> str:
    return "any number" if math.isinf(rows) else f"{float(f'{rows:.2g}'):,.0f}"


def _hurts(rows: float) -> str:
    return "never" if math.isinf(rows) else f"past {_rough(rows)} rows" if rows else "always"


def _outgrown(rows: float, forecast: Forecast) -> str:
    if rows <= forecast.target["rows"].iloc[0]:
        return "already"
    return "not in sight" if math.isinf(rows) else f"at {_rough(rows)} labels"


def _ranked(forecast: Forecast) -> pd.DataFrame:
    return forecast.sources.sort_values("gain_2x", ascending=False, kind="stable")


def _source_section(forecast: Forecast) -> Section:
    if forecast.sources.empty:
        return Section("", [])
    ranked = _ranked(forecast)
    split: list[list[Cell]] = []
    growth: list[list[Cell]] = []
    for source in ranked.itertuples():
        name = terminal.shorten(source.Index, 40)
        hurts = Noted(_hurts(source.hurts_beyond), _pair(source, "hurts_beyond", _rough)[1])
        late = Noted(
            _outgrown(source.outgrown_at, forecast), _pair(source, "outgrown_at", _rough)[1]
        )
        parts = [_noted(source, part, _share) for part in ("variance_saved", "bias_added")]
        split.append([name, *parts, hurts])
        growth.append([name, *(_noted(source, f"gain_{k}x", gain) for k in _SHOWN[1:]), late])
    tables = [
        (
            ["Source", "Variance saved", "Bias added", "Pooling it hurts"],
            split,
            "As shares of the error of the target alone, with the whole source at full weight.",
        ),
        (
            ["Source", "Gain with 2x its rows", "5x", "10x", "The target outgrows it"],
            growth,
            "Each source by itself, at its best weight. The target has outgrown a source once that "
            f"gains it less than {percent(forecast.margin)}.",
        ),
    ]
    shown, rest = (
        [Table(header, rows[part], caption, cards=True) for header, rows, caption in tables]
        for part in (slice(_MOST_SOURCES), slice(_MOST_SOURCES, None))
    )
    top = ranked.head(_MOST_SOURCES)
    reason = (
        "A source's rows steady the model, which saves variance. They also pull it toward the "
        "source's own rule, which adds bias. Pooling helps while the first outweighs the second."
    )
    chart = Chart(
        lambda figure: _draw_split(figure, top),
        "Bars show the two parts, and the dot what is left: the theory's gain from pooling.",
        height=1.1 + 0.32 * len(top),
        phone_width=4.2,
    )
    return Section(
        "Why does a source help, and for how long?",
        [Paragraph(reason), chart, *shown, Details("The other sources", rest)],
    )


def _draw_growth(figure: Figure, forecast: Forecast) -> None:
    from taskscope.report.charts import MUTED, PALETTE

    axes, table = figure.subplots(), forecast.target
    for name, label, color in (
        ("alone", "Target alone", MUTED),
        ("advised", "As advised", PALETTE[0]),
    ):
        axes.plot(table["rows"], table[name], color=color, label=label)
        best = float(forecast.metric in HIGHER_IS_BETTER)
        gap = table[name].iloc[0] - best
        ends = (best + gap * (1 - table[f"{name}_change_{end}"]) for end in ("low", "high"))
        axes.fill_between(table["rows"], *ends, color=color, alpha=0.12, linewidth=0)
    better = "higher" if forecast.metric in HIGHER_IS_BETTER else "lower"
    name = metric_name(cast("Advice", forecast))  # it reads the metric alone
    axes.set(xscale="log", xlabel="Labeled target rows", ylabel=f"{name}\n({better} is better)")
    ticks = table.loc[_SHOWN, "rows"]
    axes.set_xticks(ticks, [f"{rows:,}" for rows in ticks])
    axes.minorticks_off()
    axes.legend(ncols=2)


def _draw_split(figure: Figure, sources: pd.DataFrame) -> None:
    from matplotlib.ticker import PercentFormatter

    from taskscope.report.charts import INK, TONES

    axes, places = figure.subplots(), range(len(sources))
    saved, added = sources["variance_saved"], sources["bias_added"]
    axes.barh(places, saved, 0.55, color=TONES["good"], alpha=0.8, label="Variance saved")
    axes.barh(places, -added, 0.55, color=TONES["bad"], alpha=0.8, label="Bias added")
    axes.plot(saved - added, places, "o", color=INK, markeredgecolor="white", markersize=7)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(places, [terminal.shorten(name, 22) for name in sources.index])
    # One wild source would flatten the rest; the table has its figure.
    axes.set(xlim=(max(axes.get_xlim()[0], -1.5), None), ylim=(len(sources) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", visible=False)
    figure.legend(loc="outside upper center", ncols=2)

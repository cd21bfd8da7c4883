"""A forecast: as a section of the advice, or as a page of its own."""

from dataclasses import replace
from typing import Any

from taskscope.advice.forecast import Forecast
from taskscope.report.cells import Noted, Rows, Show, ranged
from taskscope.report.charts import MUTED, PALETTE, Axes
from taskscope.report.numbers import compact, gain, level
from taskscope.report.page import Page
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.terminal import notices

_SHOWN = [1, 2, 5, 10]
_TODAY = "The first row is the held-out score. Those of the target alone follow from the gain."
_BANDS = "The bands show how sure the change from today is. The table adds how sure the level is."


def page(forecast: Forecast) -> Page:
    write(page := Page("What would more data do?"), forecast)
    return page


def write(page: Page, forecast: Forecast, scale: float = 1) -> None:
    """What more target labels would do. Scores are shown times `scale`."""
    scores = forecast.target.filter(regex="^(alone|advised)(_low|_high)?$")
    forecast = replace(forecast, target=forecast.target.assign(**(scale * scores)))
    page.section("What would more labels do?").text(_finding(forecast), printed=True)
    page.chart(_BANDS, _draw, forecast, height=2.9, phone=True)
    today, *later = forecast.target.loc[_SHOWN].itertuples()
    rows: Rows = [[Noted(f"{today.rows:,}", "today"), "", _cell(today, "advised"), ""]]
    for row in later:
        cells = _cell(row, "alone"), _cell(row, "advised"), _cell(row, "advised_change", gain)
        rows.append([Noted(f"{row.rows:,}", f"{row.Index} times as many"), *cells])
    interval = f"{level(forecast.confidence)} interval"
    advised, change = Noted("As advised", interval), Noted("Gain over today", interval)
    header = "Target labels", "Target alone", advised, change
    page.table(header, rows, _TODAY, cards=True, printed=True)
    page.notes(forecast.caveats)
    page.print(*notices(forecast.caveats, kind="caveat"))


def _finding(forecast: Forecast) -> str:
    row = next(forecast.target.loc[[5]].itertuples())
    return (
        f"With 5 times the target's labels, expect {words.error_change(row.advised_change)} than "
        f"the advised model has today (a gain of {_cell(row, 'advised_change', gain).note}). "
        f"The table gives the {words.metric_name(forecast)}."
    )


def _cell(row: Any, name: str, show: Show = compact) -> Noted:
    value, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
    return ranged(value, low, high, show)


def _draw(axes: Axes, forecast: Forecast) -> None:
    table, best = forecast.target, float(forecast.metric in words.HIGHER_IS_BETTER)
    lines = ("alone", "Target alone", MUTED), ("advised", "As advised", PALETTE[0])
    for name, label, color in lines:
        axes.plot(table["rows"], table[name], color=color, label=label)
        gap = table[name].iloc[0] - best
        ends = (best + gap * (1 - table[f"{name}_change_{end}"]) for end in ("low", "high"))
        axes.fill_between(table["rows"], *ends, color=color, alpha=0.12, linewidth=0)
    ylabel = f"{words.metric_name(forecast)}\n({words.direction(forecast)})"
    axes.set(xscale="log", xlabel="Labeled target rows", ylabel=ylabel)
    ticks = table.loc[_SHOWN, "rows"]
    axes.set_xticks(ticks, [f"{rows:,}" for rows in ticks])
    axes.minorticks_off()
    axes.legend(ncols=2)

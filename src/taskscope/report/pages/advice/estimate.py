"""The report of `estimate`: a forest plot, what less borrowing gives, and what borrowing costs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.estimate.result import Estimate
from taskscope.report.cells import Noted, Rows, Scale, Tone, ranged
from taskscope.report.charts import BAND, GUIDE, Axes
from taskscope.report.numbers import MISSING, count, level, number, percent, span
from taskscope.report.page import Page
from taskscope.report.terminal import shorten

_CAUSAL = (
    "An effect is causal only if the arms were randomized, or if the covariates hold all that "
    "affects both arm and outcome. taskscope cannot check that."
)
# A line of a forest plot: its name, rows, (value, low, high), tone, influence and conflict.
_Entry = tuple[str, float, tuple[float, float, float], Tone, float, float]


def page(result: Estimate) -> Page:
    """The overview, the charts of sensitivity and coverage, and the notes."""
    page = overview(result)
    if len(result.coverage):
        page.section("What borrowing costs").text(_cost(result), printed=True)
        caption = "The result as less is borrowed. At a weight of 1 it is the target's alone."
        page.half().chart(caption, _draw_sensitivity, result, height=3.0)
        caption = "How often the interval holds the truth, by how far that is from the sources."
        page.half().chart(caption, _draw_coverage, result, height=3.0)
    page.section().folded("Notes on reading").notes(result.notes)
    if result.effect is not None:
        page.text(_CAUSAL, quiet=True)
    return page


def overview(result: Estimate) -> Page:
    """The result beside the target alone, and a forest plot of the studies."""
    facts = [f"{_rows(result.rows)} rows in the target"] * (result.rows > 0)
    facts += [count(len(result.sources), "source"), *_adjusted(result)]
    page = Page(f"The {_subject(result)}", _lead(result), facts)
    interval = f"{level(result.confidence)} interval"
    for name, (value, low, high) in _results(result):
        page.key_figure(name, number(value), f"{interval} {span(low, high)}")
    if len(result.sources):
        unit = "in target rows" if math.isfinite(result.worth) else 'needs the column "rows"'
        page.key_figure("The sources' worth", _rows(result.worth), unit)
    if len(result.coverage):
        worst = percent(result.worst_coverage)
        page.key_figure("Lowest coverage", worst, "under the worst conflict")
    page.warnings(result.warnings)
    for title, entries, is_effect in _groups(result):
        _forest(page.section(title), result, title, entries, is_effect)
    return page


def summary(result: Estimate) -> str:
    """The terminal has no title, so the lead says what was estimated."""
    written = page(result)
    written.lead = f"{', '.join([written.title, *_adjusted(result)])}. {written.lead}"
    return str(written)


def table(result: Estimate) -> pd.DataFrame:
    return result.sources.reset_index()


def _subject(result: Estimate) -> str:
    label = "the event" if "hazard" in result.quantity else result.label or "the outcome"
    label = shorten(label, 40)
    if result.positive not in (None, "True"):
        label += f" = {shorten(result.positive, 30)}"
    if result.effect is None:
        return f"{result.quantity} of {label}"
    arms = " against ".join(shorten(arm, 30) for arm in result.arms[::-1])
    word = "in" if result.quantity == "difference" else "of"
    effect = f"{shorten(result.effect, 40)} {arms}".strip()
    return f"{result.quantity} {word} {label}, for {effect}"


def _adjusted(result: Estimate) -> list[str]:
    return [shorten(f"adjusted for {', '.join(result.adjust)}", 90)] * bool(result.adjust)


def _results(result: Estimate) -> list[tuple[str, Sequence[float]]]:
    found = result.value, result.low, result.high
    if result.alone is None:
        return [("A new study", found)]
    alone = "The target alone", result.alone
    return [("With the sources", found), alone] if len(result.sources) else [alone]


def _lead(result: Estimate) -> str:
    found = f"{number(result.value)} ({span(result.low, result.high)})"
    if result.alone is None:
        worth = f", which is worth {_rows(result.worth)} rows" * math.isfinite(result.worth)
        return f"For a new study the sources expect {found}{worth}."
    if not len(result.sources):
        return f"It is {found}, from the target alone."
    alone = f"{number(result.alone.value)} ({span(result.alone.low, result.alone.high)})"
    unit = "row" if result.worth < 1.5 else "rows"
    worth = f" They are worth {_rows(result.worth)} more {unit}." * math.isfinite(result.worth)
    worth = " They do not narrow the interval." if result.worth < 0.5 else worth
    return f"It is {found} with the sources, and {alone} without.{worth}"


def _cost(result: Estimate) -> str:
    text = (
        f"Under the worst conflict with the sources, this {level(result.confidence)} interval "
        f"would hold the truth in {percent(result.worst_coverage)} of studies."
    )
    if result.effect is None:
        return text
    if math.isnan(result.tipping_point):
        return f"{text} The interval allows that there is no effect."
    if result.tipping_point == 1:
        return f"{text} The effect also shows with less borrowing, and with none."
    return (
        f"{text} The effect shows only by borrowing: while the vague prior's weight, now "
        f"{result.robust:.2f}, is at most {result.tipping_point:.2f}."
    )


def _rows(rows: float) -> str:
    return f"{rows:,.0f}" if math.isfinite(rows) else MISSING


def _signed(influence: float, conflict: float) -> list[str]:
    moved = "" if math.isnan(influence) else "+" * (influence > 0) + number(influence, 2)
    return [moved, "" if math.isnan(conflict) else f"{conflict:+z.1f}"]


def _groups(result: Estimate) -> list[tuple[str, list[_Entry], bool]]:
    """For the quantity, and for the controls if sources inform those: a title, the studies with the
    target first, and whether they are effects."""

    def entry(name: str, found: Any, tone: Tone, rows: float) -> list[_Entry]:
        return [(name, rows, found, tone, math.nan, math.nan)] if found else []

    groups = []
    for controls, alone in ((False, result.alone), (True, result._controls)):
        sources = result.sources[(result.sources["informs"] == "controls") == controls]
        entries = entry("The target alone", alone, "neutral", math.nan if controls else result.rows)
        for one in sources.itertuples():
            tone: Tone = "caution" if abs(one.conflict) > 2 else "neutral"
            found = one.value, one.low, one.high
            entries.append((one.Index, one.rows, found, tone, one.influence, one.conflict))
        if (result.prior_of == "controls") == controls:
            entries += entry("A new study, by the sources", result.prior, "neutral", math.nan)
        if result.alone and len(result.sources) and not controls:
            entries += entry(*_results(result)[0], "good", math.nan)
        if entries:
            title = "Controls" if controls else result.quantity.capitalize()
            groups.append((title, entries, result.effect is not None and not controls))
    return groups


def _forest(
    page: Page, result: Estimate, title: str, entries: list[_Entry], is_effect: bool
) -> None:
    """Ratios stand on a logarithmic axis, and a study that is very wide ends in an arrow."""
    is_ratio = is_effect and result.quantity != "difference"
    place: Callable[[Sequence[float]], np.ndarray] = np.log if is_ratio else np.array
    with np.errstate(divide="ignore"):
        values, lows, highs = np.array([place(entry[2]) for entry in entries]).T
    reference, reach = 0.0 if is_effect else values[0], np.median(highs - lows)
    start = min(max(lows.min(), values.min() - reach), reference)
    stop = max(min(highs.max(), values.max() + reach), reference)
    scale, rows = Scale(start, stop, reference=reference), Rows()
    for (name, size, found, tone, *more), *ends in zip(entries, values, lows, highs, strict=True):
        whisker = scale.whisker(ends[0], ends[1], ends[2], tone, ranged(*found))
        rows.append([name, _rows(size) * math.isfinite(size), whisker, *_signed(*more)])
    caption = (
        f"The line marks {'no effect' if is_effect else 'the first value'}. Influence is how far a "
        "source moves the result. Conflict is its distance from the target, in standard errors."
    )
    value = Noted(title, f"{level(result.confidence)} interval")
    header = "Study", "Rows", value, "Influence", "Conflict"
    page.table(header, rows, caption, cards=True, printed=True)


def _draw_sensitivity(axes: Axes, result: Estimate) -> None:
    table = result.sensitivity
    axes.fill_between(table.index, table["low"], table["high"], **BAND)
    axes.plot(table.index, table["value"])
    if result.effect is not None:
        axes.axhline(is_ratio := result.quantity != "difference", **GUIDE)
        axes.set_yscale("log" if is_ratio else "linear")
    axes.set(xlabel="Weight of the vague prior", ylabel=result.quantity.capitalize())


def _draw_coverage(axes: Axes, result: Estimate) -> None:
    axes.plot(100 * result.coverage["coverage"])
    axes.axhline(100 * result.confidence, **GUIDE)
    axes.set(xlabel="Conflict, in the target's standard errors", ylabel="Coverage, %")
    axes.set_ylim(min(100 * result.worst_coverage, 100 * result.confidence - 10) - 2, 100.5)

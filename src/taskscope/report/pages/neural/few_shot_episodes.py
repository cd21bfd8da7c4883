"""The report of `neural.few_shot_episodes`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from taskscope.report.blocks import (
    Cell,
    Chart,
    Noted,
    Notices,
    Page,
    Paragraph,
    Section,
    Table,
    Tone,
    Whisker,
)
from taskscope.report.numbers import count, number, percent, span
from taskscope.report.terminal import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.neural.few_shot.episodes import Episodes

_share = "{:.1%}".format


def page(result: Episodes) -> Page:
    """Each method's accuracy over the episodes, and its regression on their hardness."""
    settings, scores = result.settings, result.scores
    fits = [
        [str(row.Index), *map(number, (row.correlation, row.intercept, row.slope, row.area))]
        for row in scores.itertuples()
    ]
    remark = Paragraph(
        "Hardness is the mean log odds against a query's true class, in fixed features. Compare "
        "it only at one number of classes and with one encoder. The area under the fitted line "
        "reaches far beyond the episodes seen, so do not rank methods by it.",
        quiet=True,
    )
    lines = Table(["Method", "Correlation", "Intercept", "Slope", "Area"], fits)
    return Page(
        title="Few-shot episodes",
        lead=_finding(result),
        facts=[
            count(settings["episodes"], "episode"),
            "{ways}-way, {shots}-shot".format(**settings),
            count(settings["queries"], "query", "queries") + " per class",
            "equal classes" if settings["concentration"] is None else "uneven classes",
        ],
        sections=[
            Section("", [Notices(result.warnings)]),
            Section("Accuracy", [_accuracy(result)]),
            Section("Hardness", [_hardness(result), lines, remark]),
        ],
    )


def _finding(result: Episodes) -> str:
    scores = result.scores
    text = f"{scores.index[0]!r} is right on {_share(scores['accuracy'].iloc[0])} of the queries."
    better = scores.loc[scores["difference_low"] > 0, "difference"]
    if len(better):
        return f"{text} {better.idxmax()!r} adds {100 * better.max():.1f} points."
    return text + (" No other method is clearly better." if len(scores) > 1 else "")


def _points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def _accuracy(result: Episodes) -> Table:
    scores = result.scores
    reach = 1.1 * max(scores[["difference_low", "difference_high"]].abs().max().max(), 0.01)

    def difference(row: Any) -> Whisker:
        low, high = row.difference_low, row.difference_high
        tone: Tone = "good" if low > 0 else "bad" if high < 0 else "neutral"
        text, note = _points(row.difference), span(low, high, _points)
        return Whisker(
            row.difference, low, high, start=-reach, stop=reach, tone=tone, text=text, note=note
        )

    rows: list[list[Cell]] = [
        [
            str(row.Index),
            Noted(_share(row.accuracy), span(row.low, row.high, _share)),
            _share(row.spread),
            difference(row) if place else "",
            percent(row.collapsed),
        ]
        for place, row in enumerate(scores.itertuples())
    ]
    header = ["Method", "Accuracy", "Spread", "Points against the first", "Collapsed"]
    caption = (
        "Intervals are 95%, and differences are paired by episode. Spread is the standard "
        "deviation between episodes. An episode has collapsed if tuning drew its queries into "
        "markedly fewer classes."
    )
    return Table(header, rows, caption, cards=True)


def _hardness(result: Episodes) -> Chart:
    """Each episode's accuracy against its hardness, with a fitted line for each method."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        ends = np.array([result.hardness.min(), result.hardness.max()])
        lines = []
        for row in result.scores.itertuples():
            lines += axes.plot(ends, 100 * (row.intercept + row.slope * ends))
            accuracy = 100 * result.accuracies[row.Index]
            axes.plot(result.hardness, accuracy, ".", color=lines[-1].get_color(), alpha=0.4)
        axes.set(xlabel="Hardness", ylabel="Accuracy, %")
        axes.legend(lines, [shorten(name, 24) for name in result.scores.index])

    return Chart(draw, "Each episode's accuracy against its hardness.", phone_width=4.0)

"""The report of `neural.few_shot_episodes`."""

import numpy as np

from taskscope.neural.few_shot.episodes import Episodes
from taskscope.report.cells import Rows, Scale, ranged
from taskscope.report.charts import Axes
from taskscope.report.numbers import count, number, percent, share
from taskscope.report.page import Page
from taskscope.report.terminal import shorten

_ACCURACY = (
    "Intervals are 95%, and differences are paired by episode. Spread is the standard deviation "
    "between episodes. An episode has collapsed if tuning drew its queries into markedly fewer "
    "classes."
)
_HARDNESS = (
    "Hardness is the mean log odds against a query's true class, in fixed features. Compare it "
    "only at one number of classes and with one encoder. The area under the fitted line reaches "
    "far beyond the episodes seen, so do not rank methods by it."
)


def page(result: Episodes) -> Page:
    """Each method's accuracy over the episodes, and its regression on their hardness."""
    settings, scores = result.settings, result.scores
    facts = [count(settings["episodes"], "episode"), "{ways}-way, {shots}-shot".format(**settings)]
    facts.append(count(settings["queries"], "query", "queries") + " per class")
    facts.append("equal classes" if settings["concentration"] is None else "uneven classes")
    page = Page("Few-shot episodes", _lead(result), facts)

    reach = 1.1 * max(scores[["difference_low", "difference_high"]].abs().max().max(), 0.01)
    scale = Scale(-reach, reach, lambda difference: f"{100 * difference:+.1f}")
    rows: Rows = []
    for one in scores.itertuples():
        points = scale.whisker(one.difference, one.difference_low, one.difference_high)
        accuracy = ranged(one.accuracy, one.low, one.high, share), share(one.spread)
        rows.append([str(one.Index), *accuracy, points if rows else "", percent(one.collapsed)])
    header = ["Method", "Accuracy", "Spread", "Points against the first", "Collapsed"]
    page.section("Accuracy").table(header, rows, _ACCURACY, cards=True)

    page.section("Hardness")
    page.chart("Each episode's accuracy against its hardness.", _draw, result, phone=True)
    fits = scores[["correlation", "intercept", "slope", "area"]].map(number)
    page.table(["Method", *fits.columns.str.capitalize()], fits.itertuples())
    page.text(_HARDNESS, quiet=True)
    return page


def _lead(result: Episodes) -> str:
    scores = result.scores
    text = f"{scores.index[0]!r} is right on {share(scores['accuracy'].iloc[0])} of the queries."
    better = scores.loc[scores["difference_low"] > 0, "difference"]
    if len(better):
        return f"{text} {better.idxmax()!r} adds {100 * better.max():.1f} points."
    return text + (" No other method is clearly better." if len(scores) > 1 else "")


def _draw(axes: Axes, result: Episodes) -> None:
    """Each episode's accuracy against its hardness, with a fitted line for each method."""
    ends, lines = np.array([result.hardness.min(), result.hardness.max()]), []
    for row in result.scores.itertuples():
        lines += axes.plot(ends, 100 * (row.intercept + row.slope * ends))
        accuracy = 100 * result.accuracies[row.Index]
        axes.plot(result.hardness, accuracy, ".", color=lines[-1].get_color(), alpha=0.4)
    axes.set(xlabel="Hardness", ylabel="Accuracy, %")
    axes.legend(lines, [shorten(name, 24) for name in result.scores.index])

"""The report of `taskscope evaluate`."""

import pandas as pd

from taskscope.advice.evaluating import Evaluation
from taskscope.report.cells import Badge, Rows
from taskscope.report.numbers import count, number
from taskscope.report.page import Page
from taskscope.report.pages.advice import card
from taskscope.report.pages.advice.advice_words import HIGHER_IS_BETTER, named, score_scale
from taskscope.report.terminal import shorten

_MOST_COLUMNS = 12
_SHIFT = (
    "The new rows' mean less that of the fitted rows, in standard deviations. Only a marked column "
    "has shifted beyond chance. It is the first place to look if the error has risen."
)


def page(result: Evaluation) -> Page:
    """The verdict, the card's metrics and checks, and the shifted columns."""
    facts = [f"predicting {result.label}", f"metric {result.metric}"]
    page = Page(f"The model on {count(result.rows, 'new row')}", _lead(result), facts)
    caption = "The trivial model is the new rows' own mean."
    card.metrics(page.section("Scores"), result.card, caption)
    card.checks(page, result, result.card)
    rows: Rows = []
    for one in result.shift.head(_MOST_COLUMNS).itertuples():
        flag = Badge("shifted", "caution") if one.shifted else ""
        rows.append([shorten(one.Index, 40), shorten(one.part, 30), f"{one.difference:+.2f}", flag])
    page.section("Shifted columns").table(["Column", "Part", "Difference", ""], rows, _SHIFT)
    page.section("Notes").notes(result.notes)
    return page


def table(result: Evaluation) -> pd.DataFrame:
    return result.metrics.reset_index()


def _lead(result: Evaluation) -> str:
    """The error beside the promise, in a few sentences."""
    if result.within_promise is None:
        return "Nothing was promised for these rows, so their error is not judged."
    root = result.metric == "mse"
    promised, found = result.promise["value"] ** (0.5 if root else 1)
    unit = score_scale(result.metric, result.model)
    verdict = "within what was promised" if result.within_promise else "higher than was promised"
    rows = "{:,} new rows" if result.judged == result.rows else "target's {:,} rows"
    worse = found < promised if result.metric in HIGHER_IS_BETTER else found > promised
    lead = (
        f"The error is {verdict}. {named('rmse' if root else result.metric).text}: "
        f"{number(unit * found)} on the {rows.format(result.judged)}, and "
        f"{number(unit * promised)} expected."
    ) + " Chance can explain the gap." * (worse and result.within_promise)
    return lead + f" The scores below are of all {result.rows:,}." * (result.judged < result.rows)

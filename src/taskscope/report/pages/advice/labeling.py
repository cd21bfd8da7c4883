"""The rows to label next, in words and as a page."""

import math

import pandas as pd

from taskscope.planning.labeling.result import Choice
from taskscope.report.numbers import count, percent
from taskscope.report.page import Page
from taskscope.report.terminal import shorten, wrap

_ROWS_NAMED, _COLUMNS_SHOWN, _CELL_WIDTH = 30, 6, 40


def page(choice: Choice) -> Page:
    """The chosen rows, best first, with why each was chosen and its first columns."""
    features = choice.table().drop(columns=choice.label)
    shown = features.iloc[:, :_COLUMNS_SHOWN]
    rows = [
        [str(row), "at random" if drawn else "for its gain", *map(_cell, values)]
        for (row, *values), drawn in zip(shown.itertuples(), choice.random, strict=True)
    ]
    caption = f"The first {_COLUMNS_SHOWN} of {features.shape[1]:,} columns."
    caption *= shown.shape != features.shape
    facts = [count(choice.labeled, "label") + " so far"]
    page = Page("Which rows to label next", f"{_chosen(choice)} {_gain(choice)}", facts)
    page.section("The rows, best first").table(
        ["Position, from 0", "Chosen", *shown], rows, caption
    )
    named = ", ".join(map(str, choice.rows[:_ROWS_NAMED])) + ", ..." * (len(rows) > _ROWS_NAMED)
    page.print(wrap(f"Positions, from 0: {named}"))
    page.section().folded("Notes").notes(choice.notes)
    return page


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else shorten(value, _CELL_WIDTH)


def _chosen(choice: Choice) -> str:
    drawn = f", the last {choice.random.sum():,} at random" * bool(choice.random.any())
    return f"Chose {len(choice.rows):,} of {count(choice.unlabeled, 'unlabeled row')}{drawn}."


def _gain(choice: Choice) -> str:
    """A sentence on the expected fall in loss, against that from as many random rows."""
    if math.isnan(choice.gain):
        return "There is no model yet to expect a gain from, so they were chosen to span the table."
    return (
        f"Their labels should lower the loss by about {percent(choice.gain)}, and as many random "
        f"rows by {percent(choice.random_gain)}."
    )

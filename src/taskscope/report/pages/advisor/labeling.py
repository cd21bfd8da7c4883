"""The rows to label next, in words and as a page."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from taskscope.report.blocks import Details, Notices, Page, Section, Table
from taskscope.report.numbers import count, percent
from taskscope.report.terminal import wrap

if TYPE_CHECKING:
    from taskscope.advisor.labeling.result import Choice

_ROWS_NAMED = 30


def summary(choice: Choice) -> str:
    named = ", ".join(map(str, choice.rows[:_ROWS_NAMED])) + ", ..." * (
        len(choice.rows) > _ROWS_NAMED
    )
    return "\n".join(map(wrap, [_chosen(choice), _gain(choice), f"Positions, from 0: {named}"]))


def page(choice: Choice) -> Page:
    pairs = zip(choice.rows, choice.random, strict=True)
    rows = [[str(row), "at random" if drawn else "for its gain"] for row, drawn in pairs]
    return Page(
        title="Which rows to label next",
        lead=f"{_chosen(choice)} {_gain(choice)}",
        facts=[count(choice.labeled, "label") + " so far"],
        sections=[
            Section("", [Notices(choice.warnings)]),
            Section("The rows, best first", [Table(["Position, from 0", "Chosen"], rows)]),
            Section("", [Details("Notes", [Notices(choice.notes, tone="neutral")])]),
        ],
    )


def _chosen(choice: Choice) -> str:
    drawn = f", the last {choice.random.sum():,} at random" * bool(choice.random.any())
    return f"Chose {len(choice.rows):,} of {count(choice.unlabeled, 'unlabeled row')}{drawn}."


def _gain(choice: Choice) -> str:
    if math.isnan(choice.gain):
        return "There is no model yet to expect a gain from, so they were chosen to span the table."
    return (
        f"Their labels should lower the loss by about {percent(choice.gain)}, and as many random "
        f"rows by {percent(choice.random_gain)}."
    )

"""The report of a network that was adapted to one group."""

import pandas as pd

from taskscope.neural.groups.tuning import Tuned
from taskscope.report.cells import Badge, Rows
from taskscope.report.charts import INK, PALETTE, Axes
from taskscope.report.numbers import number
from taskscope.report.page import Page

_TRADE_OFF = (
    "Lower left is better. Each line runs through the strengths of the pull. The new loss is "
    "on held-out rows, and the old loss on the reference rows, from which the Fisher came."
)


def page(result: Tuned) -> Page:
    """Each candidate's held-out loss, the one chosen, and what the old task loses if measured."""
    lead = f"The best candidate is “{result.chosen}”."
    if not result.is_adapted:
        lead = "No candidate is clearly better than the network as it was."
    page = Page("Should the network be adapted to these rows?", lead)
    rows: Rows = []
    for name, loss in result.losses.items():
        choice = Badge("chosen", "good") if name == result.chosen else ""
        rows.append([name, number(loss), number(result.errors[name]), choice])
    caption = (
        f"The loss is on the {result.judged_by} of held-out rows. A candidate must "
        "beat no adaptation by more than the standard error of the difference."
    )
    page.section("Candidates").table(
        ["Candidate", "Loss", "Standard error", "Choice"], rows, caption
    )
    if result.trade_off is None:
        return page

    names = {
        "no adaptation": "Before tuning",
        "plain": "Plain fine-tuning",
        "pull": "Pull to the start",
        "EWC": "Diagonal EWC",
        "protected": f"{result.protected:,} stiff directions protected",
    }
    table = result.trade_off.sort_values(["method", "pull"])
    page.section("What the old task loses")
    page.chart(_TRADE_OFF, _draw_trade_off, table, names, height=3.8, phone=True)
    rows = [
        [names[method], f"{pull:g}" if pull > 0 else "", number(new), number(old)]
        for method, pull, new, old in table.itertuples(index=False)
    ]
    page.folded("The numbers").table(["Method", "Pull", "New loss", "Old loss"], rows)
    return page


def _draw_trade_off(axes: Axes, table: pd.DataFrame, names: dict[str, str]) -> None:
    colors = [INK, PALETTE[4], PALETTE[1], PALETTE[2], PALETTE[0]]
    for (method, name), color, marker in zip(names.items(), colors, "*X^so", strict=True):
        if len(own := table[table["method"] == method]):
            line, size = ("-", 6) if len(own) > 1 else ("", 10)
            points = own["new_loss"], own["old_loss"]
            axes.plot(*points, marker + line, color=color, markersize=size, label=name)
    axes.set(xlabel="Loss on the new task", ylabel="Loss on the old task")
    axes.legend()

"""The report of a network that was adapted to one group."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import Badge, Cell, Chart, Details, Notices, Page, Section, Table
from taskscope.report.numbers import number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from taskscope.neural.groups.tuning import Tuned


def page(result: Tuned) -> Page:
    """Each candidate's held-out loss, the one chosen, and what the old task loses if measured."""
    rows: list[list[Cell]] = [
        [name, number(loss), number(result.errors[name]), ""]
        for name, loss in result.losses.items()
    ]
    rows[list(result.losses).index(result.chosen)][-1] = Badge("chosen", "good")
    caption = (
        f"The loss is on the {result.judged_by} of held-out rows. A candidate must "
        "beat no adaptation by more than the standard error of the difference."
    )
    table = Table(["Candidate", "Loss", "Standard error", "Choice"], rows, caption)
    return Page(
        title="Should the network be adapted to these rows?",
        lead=f"The best candidate is “{result.chosen}”."
        if result.is_adapted
        else "No candidate is clearly better than the network as it was.",
        sections=[
            Section("Check before you rely on this", [Notices(result.warnings)]),
            Section("Candidates", [table]),
            Section("What the old task loses", _trade_off(result)),
        ],
    )


def _trade_off(result: Tuned) -> list[Chart | Details]:
    if result.trade_off is None:
        return []
    table: pd.DataFrame = result.trade_off
    names = {
        "no adaptation": "Before tuning",
        "plain": "Plain fine-tuning",
        "pull": "Pull to the start",
        "EWC": "Diagonal EWC",
        "protected": f"{result.protected:,} stiff directions protected",
    }

    def draw(figure: Figure) -> None:
        from taskscope.report.charts import INK, PALETTE

        axes = figure.subplots()
        colors = [INK, PALETTE[4], PALETTE[1], PALETTE[2], PALETTE[0]]
        for (method, name), color, marker in zip(names.items(), colors, "*X^so", strict=True):
            own = table[table["method"] == method].sort_values("pull")
            if len(own):
                line, size = ("-", 6) if len(own) > 1 else ("", 10)
                points = own["new_loss"], own["old_loss"]
                axes.plot(*points, marker + line, color=color, markersize=size, label=name)
        axes.set(xlabel="Loss on the new task", ylabel="Loss on the old task")
        axes.legend()

    caption = (
        "Lower left is better. Each line runs through the strengths of the pull. The new loss is "
        "on held-out rows, and the old loss on the reference rows, from which the Fisher came."
    )
    rows: list[list[Cell]] = [
        [names[method], f"{pull:g}" if pull > 0 else "", number(new), number(old)]
        for method, pull, new, old in table.sort_values(["method", "pull"]).itertuples(index=False)
    ]
    numbers = Table(["Method", "Pull", "New loss", "Old loss"], rows)
    return [Chart(draw, caption, height=3.8, phone_width=4.0), Details("The numbers", [numbers])]

"""The report of `ModelZoo.evaluate`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from taskscope.report.blocks import (
    Chart,
    Definitions,
    Details,
    KeyFigure,
    KeyFigures,
    Notices,
    Page,
    Section,
    Table,
    Tone,
)
from taskscope.report.numbers import MISSING, count
from taskscope.report.terminal import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.neural.zoo.evaluation import ZooEvaluation

_MOST_NAMED = 8
_TERMS = [
    ("Episode", "The arrival of one task, or of several at once."),
    ("Isolated", "As many networks as the zoo has for a task, each trained on that task alone."),
    ("Forward transfer", "A task's accuracy on arrival, less that of isolated networks."),
    ("Gain from sharing", "Its accuracy now, less that of isolated networks."),
    ("Backward transfer", "Its accuracy now, less that on arrival."),
    ("Forgetting", "Its best accuracy so far, less that now."),
    (
        "Standard error",
        "From the test rows alone. Training with another seed moves the figures too.",
    ),
]


def page(result: ZooEvaluation) -> Page:
    """Accuracy, forgetting, transfer and the gain from sharing, overall and by task."""

    def figure(label: str, measure: str) -> KeyFigure:
        value, error = getattr(result, measure), result.errors[measure]
        note = "" if math.isnan(error) else f"points, standard error {100 * error:.1f}"
        return KeyFigure(label, _points(value), note, _tone(value, error))

    figures = [
        KeyFigure("Accuracy", _share(result.accuracy), "the mean over tasks"),
        KeyFigure("Forgetting", _points(result.forgetting).lstrip("+"), "points below the best"),
        figure("Forward transfer", "forward_transfer"),
        figure("Gain from sharing", "sharing_gain"),
    ]
    changes = ["sharing_gain", "forward_transfer", "backward_transfer"]
    rows = [
        [
            shorten(name, 40),
            f"{int(task['members']):,}",
            _share(task["accuracy"]),
            _share(task["isolated"]),
            *(_points(task[change]) for change in changes),
            _points(task["forgetting"]).lstrip("+"),
        ]
        for name, task in result.tasks.iterrows()
    ]
    header = ["Task", "Members", "Accuracy", "Isolated", "Gain from sharing"]
    header += ["Forward transfer", "Backward transfer", "Forgetting"]
    members = [
        [str(place), ", ".join(shorten(name, 40) for name in tasks)]
        for place, tasks in enumerate(result.members, start=1)
    ]
    tone = _tone(result.sharing_gain, result.errors["sharing_gain"])
    return Page(
        title="Model Zoo",
        lead=_lead(result, tone),
        tone=tone,
        facts=[
            f"{count(len(rows), 'task')} tested on {count(int(result.tasks['rows'].sum()), 'row')}",
            count(len(members), "member"),
            count(len(result.history), "episode"),
        ],
        sections=[
            Section("", [KeyFigures(figures), Notices(result.warnings)]),
            Section("As tasks arrived", [_chart(result)] if len(result.history) > 1 else []),
            Section(
                "By task",
                [
                    Table(header, rows, "Differences are in points of accuracy.", cards=True),
                    Details("What each member learned", [Table(["Member", "Tasks"], members)]),
                ],
            ),
            Section("How to read this", [Definitions(_TERMS)]),
        ],
    )


def _lead(result: ZooEvaluation, tone: Tone) -> str:
    """The mean accuracy, compared with that of isolated networks if they were trained."""
    start = f"The zoo's mean accuracy is {_share(result.accuracy)}"
    if math.isnan(result.sharing_gain):
        return f"{start}."
    if tone == "neutral":
        return f"{start}, which these rows cannot tell from that of as many isolated networks."
    side = "above" if tone == "good" else "below"
    size = 100 * abs(result.sharing_gain)
    return f"{start}, {size:.1f} points {side} that of as many isolated networks."


def _chart(result: ZooEvaluation) -> Chart:
    history = 100 * result.history
    named = history.shape[1] <= _MOST_NAMED

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        style = {} if named else {"color": "#2463a6", "alpha": 0.5, "linewidth": 1}
        lines = axes.plot(history.index, history.to_numpy(), marker="o", markersize=3, **style)  # type: ignore[arg-type]
        axes.set(xlabel="Episode", ylabel="Accuracy, %")
        axes.locator_params(axis="x", integer=True)
        if named:
            figure.legend(lines, [shorten(n, 24) for n in history], loc="outside right upper")

    return Chart(draw, "A line for each task. It moves only when a new member revisits the task.")


def _share(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:.1%}"


def _points(value: float) -> str:
    return MISSING if math.isnan(value) else f"{100 * value:+z.1f}".replace("+0.0", "0.0")


def _tone(value: float, error: float) -> Tone:
    return "good" if value > 2 * error else "bad" if value < -2 * error else "neutral"

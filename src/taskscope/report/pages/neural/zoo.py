"""The report of `ModelZoo.evaluate`."""

import math

from taskscope.neural.zoo.evaluation import ZooEvaluation
from taskscope.report.cells import Tone, tone_of
from taskscope.report.charts import PALETTE, Axes
from taskscope.report.numbers import MISSING, count, share
from taskscope.report.page import Page
from taskscope.report.terminal import shorten

_MOST_NAMED = 8
_TERMS = {
    "Episode": "The arrival of one task, or of several at once.",
    "Isolated": "As many networks as the zoo has for a task, each trained on that task alone.",
    "Forward transfer": "A task's accuracy on arrival, less that of isolated networks.",
    "Gain from sharing": "Its accuracy now, less that of isolated networks.",
    "Backward transfer": "Its accuracy now, less that on arrival.",
    "Forgetting": "Its best accuracy so far, less that now.",
    "Standard error": "From the test rows alone. Training with another seed moves the figures too.",
}


def page(result: ZooEvaluation) -> Page:
    """Accuracy, forgetting, transfer and the gain from sharing, overall and by task."""
    tasks, tone = result.tasks, _tone(result, "sharing_gain")
    tested = f"{count(len(tasks), 'task')} tested on {count(int(tasks['rows'].sum()), 'row')}"
    facts = [tested, count(len(result.members), "member"), count(len(result.history), "episode")]
    page = Page("Model Zoo", _lead(result, tone), facts, tone)
    page.key_figure("Accuracy", share(result.accuracy), "the mean over tasks")
    page.key_figure("Forgetting", _points(result.forgetting).lstrip("+"), "points below the best")
    measures = {"Forward transfer": "forward_transfer", "Gain from sharing": "sharing_gain"}
    for label, measure in measures.items():
        error = result.errors[measure]
        note = "" if math.isnan(error) else f"points, standard error {100 * error:.1f}"
        page.key_figure(label, _points(getattr(result, measure)), note, _tone(result, measure))
    if len(result.history) > 1:
        caption = "A line for each task. It moves only when a new member revisits the task."
        page.section("As tasks arrived").chart(caption, _draw_history, result)

    columns = {
        "Task": [shorten(name, 40) for name in tasks.index],
        "Members": tasks["members"].map("{:,.0f}".format),
        "Accuracy": tasks["accuracy"].map(share),
        "Isolated": tasks["isolated"].map(share),
        "Gain from sharing": tasks["sharing_gain"].map(_points),
        "Forward transfer": tasks["forward_transfer"].map(_points),
        "Backward transfer": tasks["backward_transfer"].map(_points),
        "Forgetting": tasks["forgetting"].map(_points).str.lstrip("+"),
    }
    rows, caption = zip(*columns.values(), strict=True), "Differences are in points of accuracy."
    page.section("By task").table(list(columns), rows, caption, cards=True)
    learned = (", ".join(shorten(name, 40) for name in own) for own in result.members)
    members = [(str(place), names) for place, names in enumerate(learned, 1)]
    page.folded("What each member learned").table(["Member", "Tasks"], members)
    page.section("How to read this").terms(_TERMS)
    return page


def _lead(result: ZooEvaluation, tone: Tone) -> str:
    """The mean accuracy, compared with that of isolated networks if they were trained."""
    start = f"The zoo's mean accuracy is {share(result.accuracy)}"
    if math.isnan(result.sharing_gain):
        return f"{start}."
    if tone == "neutral":
        return f"{start}, which these rows cannot tell from that of as many isolated networks."
    size, side = 100 * abs(result.sharing_gain), "above" if tone == "good" else "below"
    return f"{start}, {size:.1f} points {side} that of as many isolated networks."


def _draw_history(axes: Axes, result: ZooEvaluation) -> None:
    history = 100 * result.history
    lines = axes.plot(history.index, history.to_numpy(), marker="o", markersize=3)
    axes.set(xlabel="Episode", ylabel="Accuracy, %")
    axes.locator_params(axis="x", integer=True)
    if len(lines) <= _MOST_NAMED:
        axes.figure.legend(lines, [shorten(n, 24) for n in history], loc="outside right upper")
    else:
        for line in lines:
            line.set(color=PALETTE[0], alpha=0.5, linewidth=1)


def _points(value: float) -> str:
    return MISSING if math.isnan(value) else f"{100 * value:+z.1f}".replace("+0.0", "0.0")


def _tone(result: ZooEvaluation, measure: str) -> Tone:
    value, margin = getattr(result, measure), 2 * result.errors[measure]
    return tone_of(value - margin, value + margin)

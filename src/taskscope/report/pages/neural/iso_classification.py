"""The report of `neural.iso_classification`."""

from taskscope.neural.energy.process import IsoClassification
from taskscope.report.cells import Badge, Rows, Tone
from taskscope.report.charts import BAND, PALETTE, Axes
from taskscope.report.numbers import count, number, percent, share
from taskscope.report.page import Page
from taskscope.report.pages.neural.curves import curves

_TONES: dict[str, Tone] = {"held": "good", "above": "bad", "below": "caution"}


def page(result: IsoClassification) -> Page:
    """Whether the loss was held, with the weights, rate, distortion and loss at each stage."""
    steering = "validation" if result.settings["validation_rows"] else "training"
    stages, missed = len(result.status), sum(status != "held" for status in result.status)
    band = "within {} of" if result.settings["two_sided"] else "at most {} above"
    goal = f"{band.format(percent(result.settings['tolerance']))} {number(result.level)}"
    lead = f"The {steering} loss stayed {goal} at all {stages} stages."
    if missed:
        lead = f"The {steering} loss was not held {goal} at {missed} of {stages} stages."
    facts = [count(stages, "stage"), count(int(result.updates.sum()), "update")]
    page = Page("Iso-classification", lead, facts, "good" if result.held else "caution")

    caption = "The loss on the way, and the band in which it counts as held."
    page.section("The path").half().chart(caption, _draw_loss, result)
    steered, caption = {"": result.classification_weight}, "The weight that the steering chose."
    axes = {"xlabel": "Stage", "ylabel": "Classification weight, b", "yscale": "log"}
    curves(page, steered, caption, None, 0, **axes)

    columns = {
        "a": result.distortion_weight,
        "b": result.classification_weight,
        "Rate": result.rate,
        "Distortion": result.distortion,
        "Loss": result.classification_loss,
        "Training loss": result.train_loss,
    }
    rows: Rows = []
    for at, status in enumerate(result.status):
        values = *(number(one[at]) for one in columns.values()), share(result.accuracy[at])
        rows.append([f"{result.progress[at]:.2f}", Badge(status, _TONES[status]), *values])
    caption = (
        "a weighs the distortion and b the loss. Accuracy is that of the task at the end of the "
        f"path, on the {steering} rows that steered. Test the model on other rows."
    )
    page.section("Stages").table(["t", "Status", *columns, "Accuracy"], rows, caption)
    page.settings(result.settings)
    return page


def _draw_loss(axes: Axes, result: IsoClassification) -> None:
    slack = result.level * result.settings["tolerance"]
    low = max(result.level - slack, 0) if result.settings["two_sided"] else 0
    axes.axhspan(low, result.level + slack, color=PALETTE[2], **BAND)
    if result.settings["validation_rows"]:
        axes.plot(result.progress, result.classification_loss, "o-", label="Validation")
    axes.plot(result.progress, result.train_loss, "o-", label="Training")
    axes.set(xlabel="Progress, t", ylabel="Loss", ylim=(0, None))
    axes.legend()

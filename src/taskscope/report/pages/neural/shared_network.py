"""The report of `neural.train_shared`."""

from taskscope.neural.sharing.network import SharedNetwork
from taskscope.report.numbers import count, number, percent, weight_text
from taskscope.report.page import Page
from taskscope.report.pages.neural.curves import curves
from taskscope.report.terminal import shorten


def page(result: SharedNetwork) -> Page:
    """Each task's rows, weight and share of the loss, and the losses during training."""
    # Stage 0 is the target alone, while epochs are counted from 1.
    unit, first = ("stage", 0) if result.incremental else ("epoch", 1)
    lead = f"Trained for {count(len(result.train_loss), unit)}, with no rows held out."
    if result.validation_loss:
        loss = "share of errors" if result.incremental else "log loss"
        loss = loss if result.kind == "classification" else "mean squared error"
        lead = (
            f"The network is that of {unit} {result.kept + first}, where the {loss} on the "
            f"target's validation rows was lowest: {number(min(result.validation_loss))}."
        )
    facts = [count(len(result.weights), "task"), f"{count(result.rows_processed, 'row')} processed"]
    facts += ["conflicting gradients projected"] * bool(result.project)
    facts += [f"{result.align} alignment"] * bool(result.align)
    facts += ["incremental schedule"] * bool(result.incremental)
    page = Page(f"A shared trunk for “{shorten(next(iter(result.weights)), 60)}”", lead, facts)

    rows, total = [], sum(weight * result.rows[name] for name, weight in result.weights.items())
    for name, weight in result.weights.items():
        size, classes = result.rows[name], len(result.classes(name))
        labels = count(classes, "class") if classes else "numbers"
        weighed = weight_text(weight), percent(weight * size / total)
        rows.append([shorten(name, 60), labels, f"{size:,}", *weighed])
    header = ["Task", "Labels", "Rows trained on", "Weight of a row", "Share of the loss"]
    page.section("Tasks").table(header, rows, cards=True)
    page.text(
        "One run cannot say whether a source helped. neural.advise measures that.", quiet=True
    )

    page.section("Training")
    losses = {"Training, all tasks": result.train_loss, "Validation": result.validation_loss}
    caption = f"The dashed line marks the {unit} that was kept."
    for name, values in losses.items():
        if values:
            curves(
                page, {"": values}, caption, result.kept, first, xlabel=unit.title(), ylabel=name
            )
    return page

"""The report of `neural.train_local_entropy`."""

from taskscope.neural.entropy.fitting import LocalEntropyFit
from taskscope.report.numbers import count, number
from taskscope.report.page import Page
from taskscope.report.pages.neural.curves import curves


def page(result: LocalEntropyFit) -> Page:
    """The losses and the coupling by round, and for Parle the spread of the replicas."""
    replicas = result.settings["replicas"]
    lead = f"The training loss ended at {number(result.train_loss[-1])}."
    if (best := result.best_round) is not None:
        lead += (
            f" The model is that of round {best + 1}, which had the lowest validation loss, "
            f"{number(result.validation_loss[best])}."
        )
    facts = map(
        count, (replicas, result.steps, result.gradients), ("replica", "outer step", "gradient")
    )
    page = Page("Training by " + ("Entropy-SGD" if replicas == 1 else "Parle"), lead, facts)
    page.section("Training")
    losses = {"Training, inner iterates": result.train_loss, "Validation": result.validation_loss}
    shown = [
        (losses, "Loss", "In a round, each replica passes over the data at least once."),
        ({"": result.coupling}, "Coupling", "A higher coupling smooths the loss less."),
        ({"": result.spread}, "Spread", "How far the replicas are from their mean, the model."),
    ]
    for lines, label, caption in shown[: 2 + (replicas > 1)]:
        curves(page, lines, caption, xlabel="Round", ylabel=label)
    page.settings(result.settings)
    return page

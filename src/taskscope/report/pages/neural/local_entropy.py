"""The report of `neural.train_local_entropy`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import Chart, Columns, Definitions, Details, Notices, Page, Section
from taskscope.report.numbers import count, number

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from matplotlib.figure import Figure

    from taskscope.neural.entropy import LocalEntropyFit

_MOST_MARKED = 30


def page(result: LocalEntropyFit) -> Page:
    """The losses and the coupling by round, and for Parle the spread of the replicas."""
    replicas = result.settings["replicas"]
    lead = f"The training loss ended at {number(result.train_loss[-1])}."
    if (best := result.best_round) is not None:
        lead += (
            f" The model is that of round {best + 1}, which had the lowest validation loss, "
            f"{number(result.validation_loss[best])}."
        )
    losses = {"Training, inner iterates": result.train_loss, "Validation": result.validation_loss}
    charts = [_chart({"": result.coupling}, "Coupling", "A higher coupling smooths the loss less.")]
    if replicas > 1:
        caption = "How far the replicas are from their mean, which is the model."
        charts.append(_chart({"": result.spread}, "Spread", caption))
    caption = "In a round, each replica passes over the data at least once."
    return Page(
        title="Training by " + ("Entropy-SGD" if replicas == 1 else "Parle"),
        lead=lead,
        facts=[
            count(replicas, "replica"),
            count(result.steps, "outer step"),
            count(result.gradients, "gradient"),
        ],
        sections=[
            Section("Warnings", [Notices(result.warnings)]),
            Section("Loss", [_chart(losses, "Loss", caption, width=8.6)]),
            Section("Scoping", [Columns(charts)]),
            Section("", [Details("Settings", [Definitions.of_settings(result.settings)])]),
        ],
    )


def _chart(
    curves: Mapping[str, Sequence[float]], label: str, caption: str, width: float = 4.2
) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for name, values in curves.items():
            if values:
                marker = "o" if len(values) <= _MOST_MARKED else ""
                axes.plot(range(1, len(values) + 1), values, marker=marker, label=name)
        axes.set(xlabel="Round", ylabel=label)
        axes.locator_params(axis="x", integer=True)
        if any(curves):
            axes.legend()

    return Chart(draw, caption, width=width, height=2.8, phone_width=4.0 if width > 5 else None)

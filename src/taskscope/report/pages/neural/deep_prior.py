"""The report of `neural.deep_reference_prior`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from taskscope.report.blocks import Columns, KeyFigure, KeyFigures, Notices, Page, Section, Table
from taskscope.report.numbers import count, number, percent
from taskscope.report.pages.neural import parts

if TYPE_CHECKING:
    from taskscope.neural.priors.fitting import DeepPrior


def page(result: DeepPrior) -> Page:
    """The information, the particles' accuracies, the predicted classes' shares and the losses."""
    settings, scores = result.settings, result.validation
    most = min(math.log(settings["particles"]), settings["order"] * math.log(len(result.classes)))
    figures = [
        KeyFigure("Information", number(result.information), f"nats, of at most {number(most)}"),
        KeyFigure("Confident", percent(result.confident), f"above {settings['threshold']:g}"),
    ]
    accuracies = []
    if scores is not None:
        figures.insert(0, KeyFigure("Accuracy", f"{scores.accuracy:.1%}", "on validation rows"))
        accuracies = [(f"Particle {k}", f"{one:.1%}") for k, one in enumerate(scores.particles, 1)]
    shares = list(zip(map(str, result.classes), map(percent, result.shares), strict=True))
    caption = "The training loss, which is negative where the reward for diversity outweighs it."
    losses = parts.curves(
        {"": result.train_loss}, caption, xlabel="Hundreds of steps", ylabel="Loss"
    )
    return Page(
        title="Deep reference prior",
        lead=_finding(result),
        tone="caution" if any(w.code == "no_gain" for w in result.warnings) else "neutral",
        facts=[count(rows, f"{part} row") for part, rows in result.rows.items()],
        sections=[
            Section("", [KeyFigures(figures), Notices(result.warnings)]),
            Section("Particles", [Table(["Network", "Validation accuracy"], accuracies)]),
            Section("Classes", [Table(["Class", "Share of predictions"], shares)]),
            Section("Training", [Columns([losses])]),
            parts.settings(result),
        ],
    )


def _finding(result: DeepPrior) -> str:
    scores = result.validation
    who = f"The ensemble of {count(result.settings['particles'], 'network')}"
    if scores is None:
        return f"{who} was not validated, so its accuracy is unknown."
    text = f"{who} is right on {scores.accuracy:.1%} of the validation rows"
    if scores.labels_only is None or scores.standard_error is None:
        return f"{text}."
    return (
        f"{text}: {100 * (scores.accuracy - scores.labels_only):+.1f} points against the labels "
        f"alone, with a standard error of {100 * scores.standard_error:.1f}."
    )

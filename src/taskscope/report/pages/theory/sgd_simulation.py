"""The page of simulated training on its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from taskscope.report.blocks import Chart, Page, Section, Table
from taskscope.report.charts import PALETTE
from taskscope.report.numbers import count, number
from taskscope.report.pages.theory import sgd_parts as parts
from taskscope.report.pages.theory.sgd import final_table, finding
from taskscope.report.terminal import table, wrap
from taskscope.theory.sgd.results import SGDSimulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MINIMA = ["At the minimum", "Mean", "Least", "Median", "Largest"]


def page(runs: SGDSimulation) -> Page:
    """The mean test error and other measures by step, any minima, and the settings."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        parts.draw_line(axes, runs, "test_error", color=PALETTE[0])
        axes.set(xlabel="Step", ylabel="Test error")

    facts, without = parts.facts(runs.settings), []
    if runs.batch_size is not None:
        facts[2], without = f"batches of {count(runs.batch_size, 'sample')}", ["batch_fraction"]
    facts += ["isotropic noise in place of batches"] * runs.isotropic
    facts += [count(runs.hidden, "hidden unit")] if runs.hidden else []
    method = (
        f"The mean of {runs.runs:,} real trainings on fresh data in dimension {runs.dimension:,}."
    )
    return Page(
        title="Simulated SGD",
        lead=finding(runs),
        facts=facts,
        sections=[
            Section("Test error", [Chart(draw, f"The target's test error. {parts.BARS}")]),
            Section(
                "Weights and training",
                [parts.training_chart(runs, None), parts.numbers_table(runs)],
            ),
            Section("Minima", [Table(_MINIMA, _minima(runs), "Over the runs.")]),
            parts.settings_section(runs.settings, method, without=without),
        ],
    )


def summary(runs: SGDSimulation) -> str:
    """The finding, the measures at the last step and any minima, as text."""
    minima = [table(_MINIMA, _minima(runs))] if runs.minima else []
    return "\n\n".join([wrap(finding(runs)), final_table({"simulation": runs}), *minima])


def _minima(runs: SGDSimulation) -> list[list[str]]:
    """A row for each measure of the minima: its mean, minimum, median and maximum over runs."""
    return [
        [name.replace("_", " "), *map(number, (values.mean(), *np.quantile(values, [0, 0.5, 1])))]
        for name, values in (vars(runs.minima) if runs.minima else {}).items()
    ]

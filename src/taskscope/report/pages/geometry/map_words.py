"""A map of models in words and tables, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from taskscope.report.numbers import count, number, percent
from taskscope.report.terminal import table, wrap

if TYPE_CHECKING:
    from taskscope.geometry.maps import ModelMap


def finding(result: ModelMap) -> str:
    """The stress that three axes explain, and with labels the run that ends furthest along."""
    models = sum(len(run.steps) for run in result.runs)
    text = (
        f"Three axes explain {percent(result.explained_stress[2])} of the stress among "
        f"{count(models, 'model')}."
    )
    ends = [(run.progress[-1], run.name) for run in result.runs if run.progress is not None]
    if ends:
        progress, name = max(ends)
        furthest = " furthest," if len(ends) > 1 else ""
        way = f"{percent(progress)} of the way from ignorance to truth"
        text += f" The run {name!r} ends{furthest} {way}."
    return text


def run_table(result: ModelMap) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each run as of its last checkpoint."""
    header = ["Run", "Checkpoints", "Length"]
    if result.truth is not None:
        header += ["Progress", "Accuracy", "To truth", "To geodesic"]
    shows: list[Callable[[float], str]] = [number, percent, number, number]
    rows = []
    for run in result.runs:
        measures = (run.progress, run.accuracy, run.to_truth, run.to_geodesic)
        cells = zip(measures, shows, strict=True)
        last = [show(values[-1]) for values, show in cells if values is not None]
        rows.append([run.name, f"{len(run.steps):,}", number(run.length), *last])
    return header, rows


def summary(result: ModelMap) -> str:
    """The finding and the table of runs, as text."""
    header, rows = run_table(result)
    return "\n".join([wrap(finding(result)), "", table([name.lower() for name in header], rows)])


def checkpoint_table(result: ModelMap) -> pd.DataFrame:
    """A row for each checkpoint."""
    measures = [] if result.truth is None else ["progress", "accuracy", "to_truth", "to_geodesic"]
    return pd.concat(
        pd.DataFrame(
            {
                "run": run.name,
                "step": run.steps,
                **{f"axis_{k}": values for k, values in enumerate(run.coordinates.T, 1)},
                **{name: getattr(run, name) for name in measures},
            }
        )
        for run in result.runs
    )

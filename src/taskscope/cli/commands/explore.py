"""`taskscope explore`."""

from pathlib import Path
from typing import Literal

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def explore(
    sites: Path,
    /,
    *,
    depot: list[tuple[float, float]],
    budget: list[float],
    x: str = "x",
    y: str = "y",
    earlier: o.Several = None,
    agents: int = 1,
    reading_cost: float = 0.0,
    goal: Literal["total", "map"] = "total",
    within: str | None = None,
    readings: str | None = None,
    start: list[tuple[float, float]] | None = None,
    kind: Literal["regression", "classification"] | None = None,
    confidence: o.Confidence = 0.95,
    seed: o.Seed = 0,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.ReadFlags | None = None,
) -> None:
    """Plan where to measure a field, and estimate its total or map from the readings.

        taskscope explore plots.csv --earlier 2023 2024 --depot 0 0 --budget 900 --out routes.csv
        taskscope explore plots.csv --earlier 2023 2024 --depot 0 0 --budget 0 --readings 2025

    Parameters
    ----------
    sites
        A table with a row for each site. Sites go by their position in it, from 0.
    depot
        Two numbers: where the routes start and end. Repeat to give each agent its own.
    budget
        What an agent may spend, in the units of the coordinates. Repeat to give each its own.
    x
        The column of the first coordinate.
    y
        The column of the second coordinate.
    earlier
        The columns of earlier surveys, with the one most like the new survey last.
    agents
        How many agents measure.
    reading_cost
        What one reading costs, as a length of travel.
    goal
        What to estimate: the total, or the value at each site.
    within
        Ask only about some sites: a column of yes and no, or `COLUMN=VALUE`.
    readings
        A column with the readings so far, and empty elsewhere. With a budget of 0, only estimate.
    start
        Two numbers: where the agents are now, if not at the depot. Repeat for each.
    kind
        Whether a reading is a number or a class. Guessed if absent.
    out
        Write the report (.html), all numbers (.json) or the stops in order (.csv) to this file.
    """
    options = o.passed_on(locals(), "sites")
    from taskscope.planning.exploration.exploring import explore as plan_routes

    check_out(out, sites)
    plan = plan_routes(sites, **options)
    emit(plan, out, json, notes=plan.notes)

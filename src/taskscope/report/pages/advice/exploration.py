"""The report of `explore`: the routes, the uncertainty that they leave, and the estimate so far."""

from typing import Any

import numpy as np
import pandas as pd

from taskscope.planning.exploration.exploring import Plan
from taskscope.report.charts import INK, PALETTE, Axes
from taskscope.report.numbers import count, level, number, percent, span
from taskscope.report.page import Page
from taskscope.report.terminal import shorten, wrap

_STOPS_SHOWN = 500
_ROUTES = (
    "The routes. A site's shade is the standard error of its value once they are done, in "
    "standard deviations of the field."
)
_METHOD = (
    "The intervals rest on the model of the field, since the sites are no random sample. "
    "A reading is taken to be the site's exact value."
)


def page(plan: Plan) -> Page:
    """The routes and their stops, and the estimates once there are two readings or more."""
    facts = [count(len(plan.uncertainty), "site"), count(len(plan.readings), "reading") + " made"]
    page = Page("Where to measure", _lead(plan), facts)
    page.section("Routes").chart(_ROUTES, _draw_routes, plan, height=5.4, phone=True)
    parts = zip(plan.routes, plan.costs, plan.budgets, strict=True)
    rows = [
        [str(agent), f"{len(route):,}", number(cost, 4), number(budget, 4)]
        for agent, (route, cost, budget) in enumerate(parts, 1)
    ]
    page.table(["Agent", "Readings", "Cost", "Budget"], rows, printed=any(plan.routes))
    if len(plan.readings) > 1:
        _answers(page.section("From the readings so far"), plan)
    routes = [(k, " ".join(map(str, route))) for k, route in enumerate(plan.routes, 1) if route]
    page.print(*(wrap(sites, prefix=f"agent {agent} visits: ") for agent, sites in routes))
    listed = table(plan).head(_STOPS_SHOWN).map("{:.10g}".format).to_numpy()
    page.section().folded("Stops in order").table(["Agent", "Stop", "Site", *plan._axes], listed)
    page.folded("Notes on reading the table").notes(plan.notes)
    page.text(_METHOD, quiet=True)
    return page


def table(plan: Plan) -> pd.DataFrame:
    """A row for each planned reading, in the order of visit."""
    rows = [
        (agent, stop, site, *plan._belief.sites.points[site])
        for agent, route in enumerate(plan.routes, 1)
        for stop, site in enumerate(route, 1)
    ]
    return pd.DataFrame(rows, columns=["agent", "stop", "site", "x", "y"])


def _lead(plan: Plan) -> str:
    planned, sites = sum(map(len, plan.routes)), count(len(plan._area), "site")
    what = f"the mean over {sites}" if plan.goal == "total" else f"the map of {sites}"
    first = f"The routes take {count(planned, 'reading')}. Then" if planned else ""
    return (
        f"{first or 'With no more readings,'} {what} is expected to be off by "
        f"{percent(plan.expected_error)} of the field's standard deviation."
    )


def _answers(page: Page, plan: Plan) -> None:
    def row(name: str, value: float, low: float, high: float) -> list[str]:
        return [name, number(value), span(low, high)]

    interval, found = f"{level(plan.confidence)} interval", plan.estimate()
    if isinstance(found, dict):
        page.table(["Class", "Sites", interval], [row(k, *found[k]) for k in found], printed=True)
    else:
        page.table(["Estimate", "Value", interval], [row("Total", *found)], printed=True)
    weights = [
        row(name if isinstance(name, str) else f"{name[1]}, for {name[0]}", *values)
        for name, *values in plan.weights().itertuples()
    ]
    caption = "A weight is the rise in the new value with one standard deviation of the survey."
    page.table(["Earlier survey", "Weight", interval], weights, caption, printed=True)
    page.chart("The estimate at each site.", _draw_map, plan, height=5.0, phone=True)


def _draw_routes(axes: Axes, plan: Plan) -> None:
    """A map of the routes and depots, over sites shaded by their remaining uncertainty."""
    points = plan._belief.sites.points
    dots = _sites(axes, plan, c=plan.uncertainty, cmap="Greys", vmin=0)
    axes.figure.colorbar(dots, label="Remaining uncertainty", shrink=0.8)
    if len(plan._area) < len(points):
        low, high = points[plan._area].min(axis=0), points[plan._area].max(axis=0)
        corners = np.array([low, [low[0], high[1]], high, [high[0], low[1]], low])
        axes.plot(*corners.T, "--", color=INK, linewidth=1, label="Extent of the question")
    if plan.readings:
        axes.plot(*points[list(plan.readings)].T, "x", color=INK, label="Already read")
    for place, (agent, route) in enumerate(zip(plan._team, plan.routes, strict=True)):
        label = f"Agent {place + 1}" if place < len(PALETTE) else None
        if route:
            color = PALETTE[place % len(PALETTE)]
            axes.plot(*agent.path(points[route]).T, "o-", color=color, ms=4, label=label)
    depots = np.array([agent.end for agent in plan._team])
    axes.plot(*depots.T, "*", color=INK, markersize=14, label="Depot")
    axes.figure.legend(loc="outside lower center", ncols=3)


def _draw_map(axes: Axes, plan: Plan) -> None:
    from matplotlib import colormaps

    if "value" in (found := plan.map()):
        axes.figure.colorbar(_sites(axes, plan, c=found["value"]), label="Value", shrink=0.8)
        return
    codes, classes = pd.factorize(found["class"], sort=True)
    colors = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    _sites(axes, plan, c=colors(codes))
    dots = [axes.plot([], [], "o", color=colors(code))[0] for code in range(len(classes))]
    names = [shorten(name, 20) for name in classes]
    axes.figure.legend(dots, names, loc="outside lower center", ncols=4)


def _sites(axes: Axes, plan: Plan, **colors: Any) -> Any:
    points = plan._belief.sites.points
    x, y = (shorten(name, 30) for name in plan._axes)
    axes.set(xlabel=x, ylabel=y, aspect="equal")
    axes.grid(visible=False)
    size, many = min(60, 30_000 / len(points)), len(points) > 1000
    return axes.scatter(points[:, 0], points[:, 1], size, linewidths=0, rasterized=many, **colors)

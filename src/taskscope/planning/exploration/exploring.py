"""Plan the routes that most lower the uncertainty of a total or a map, and estimate from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number, numbers, seeded_rng
from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.plain import Result
from taskscope.data.columns.reading import read_table
from taskscope.data.options import ReadOptions, as_names
from taskscope.planning.exploration.sites import Belief, area_of, as_sites, column
from taskscope.theory.design.fields import Estimates
from taskscope.theory.design.greedy import Design
from taskscope.theory.design.routes import MOST_STOPS, Agent, plan_routes

Readings = Mapping[int, Any] | None
_MOST_AGENTS = 100
_FEW_READINGS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(Result):
    """Routes over a field, and the estimates that follow once their readings are in.

    Each method takes the new readings as {position: value}, and adds those in `readings`. They
    need not be the planned ones.

    Attributes
    ----------
    routes
        For each agent, the positions of its sites in the order of visit.
    costs, budgets
        What each agent spends on travel and readings, and what it may.
    expected_error
        Once the routes are done: the standard error of the total divided by its number of sites,
        or the root mean square error of the map. In standard deviations of the field.
    uncertainty
        The standard error of each site's value then, in the same unit.
    readings
        Those that were made before this plan.
    """

    _page = "advice.exploration"

    routes: tuple[list[int], ...]
    costs: tuple[float, ...]
    budgets: tuple[float, ...]
    goal: str
    expected_error: float
    uncertainty: Array = field(repr=False)
    confidence: float = field(repr=False)
    readings: dict[int, Any] = field(repr=False)
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...] = field(repr=False)
    _belief: Belief = field(repr=False)
    _area: Array = field(repr=False)
    _team: list[Agent] = field(repr=False)
    _axes: tuple[str, str] = field(repr=False)

    def estimate(self, readings: Readings = None) -> Any:
        """(value, low, high) of the total. For classes, a dict of these for the counts."""
        known = self._known(readings)
        found = {}
        for label, posterior in self._belief.posteriors(known).items():
            ends = np.concatenate(list(self._columns(posterior.total(self._area)).values()))
            if label is not None:
                read = [known[site] == label for site in self._area if site in known]
                ends = ends.clip(sum(read), len(self._area) - len(read) + sum(read))
            found[label] = tuple(ends.tolist())
        return found.get(None, found)

    def map(self, readings: Readings = None) -> pd.DataFrame:
        """A row for each site: `value`, `low` and `high`, or `class` and each `p_CLASS`."""
        posteriors = self._belief.posteriors(self._known(readings))
        if None in posteriors:
            return pd.DataFrame(self._columns(posteriors[None].values()))
        shares = pd.DataFrame({label: one.values().mean for label, one in posteriors.items()})
        shares = shares.clip(1e-12, 1)
        table = shares.div(shares.sum(axis=1), axis=0).round(9).add_prefix("p_")
        table.insert(0, "class", shares.idxmax(axis=1))
        return table

    def weights(self, readings: Readings = None) -> pd.DataFrame:
        """How far the readings trust each earlier survey, as `value`, `low` and `high`.

        A weight is the rise in the new value, or in a class's probability, with one standard
        deviation of the survey. The index is the survey, or for classes (class, survey).
        """
        known = self._known(readings)
        fields = self._belief.fields(known)
        tables = {
            label: pd.DataFrame(self._columns(one.coefficients()), index=fields[label].surveys)
            for label, one in self._belief.posteriors(known).items()
        }
        if None in tables:
            return tables[None].rename_axis("survey")
        return pd.concat(tables, names=["class", "survey"])

    def to_dict(self) -> dict[str, Any]:
        """With 2 or more readings, it holds their `estimate`, `weights` and `map` too."""
        if len(self.readings) < 2:
            return self._plain(within=self._area)
        weights, sites = self.weights().reset_index().to_dict("records"), self.map().to_dict("list")
        return self._plain(within=self._area, estimate=self.estimate(), weights=weights, map=sites)

    def _known(self, readings: Readings) -> dict[int, Any]:
        new = {} if readings is None else self._belief.sites.checked_readings(readings)
        return self.readings | new

    def _columns(self, found: Estimates) -> dict[str, Array]:
        low, high = found.interval(self.confidence)
        return {"value": found.mean, "low": low, "high": high}


def explore(
    sites: Any,
    *,
    x: str,
    y: str,
    depot: Any,
    budget: float | Sequence[float],
    earlier: str | Sequence[str] = (),
    agents: int = 1,
    reading_cost: float = 0.0,
    goal: Literal["total", "map"] = "total",
    within: Any = None,
    readings: str | Mapping[int, Any] | None = None,
    start: Any = None,
    kind: Literal["regression", "classification"] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Plan:
    """Plan where several agents should measure, to estimate a total or a map within their budgets.

    The new values are believed to be a level, plus an unknown multiple of each earlier survey,
    plus a smooth and a rough part. The routes lower the answer's variance under that belief.

    Parameters
    ----------
    sites
        A path or a frame with a row for each site. Sites go by their position in it, from 0.
    x, y
        The columns of the coordinates. Travel is in straight lines, and costs their length.
    depot
        (x, y) where the routes end, or one such pair for each agent.
    budget, reading_cost
        What an agent may spend, or one amount for each, and what a reading costs. Both are in the
        units of the coordinates.
    earlier
        Columns of earlier surveys or other maps, which may have gaps. Put last the one that is
        most like the new survey: it shows how smooth the field is.
    goal
        "total": the sum of the values, or the number of sites of each class. "map": each site.
    within
        The sites that the question is about: a mask, positions, a column of yes and no, or
        "COLUMN=VALUE". Others may still be measured.
    readings
        To replan: those made so far, as {position: value} or as a column that is empty elsewhere.
    start
        (x, y) where the agents are now, or one pair for each. By default, the depot.
    kind
        Whether a reading is a number or a class. By default, as the readings or the last survey.
    confidence
        The level of the plan's intervals.
    options
        How to read the file, as for `advise`.

    Examples
    --------
    >>> plots = dict(zip("xy", np.indices((5, 5)).reshape(2, -1)))
    >>> plan = ts.explore(plots, x="x", y="y", depot=(0, 0), budget=12, reading_cost=0.5)
    >>> plan.costs[0] <= 12
    True
    """
    choice("goal", goal, ["total", "map"])
    if number("confidence", confidence, low=0, high=1, strict=True) == 1:
        raise InputError("confidence must be below 1, such as 0.95.")
    team = _team(agents, depot, start, budget, reading_cost)
    rng = seeded_rng(seed, 1)
    frame, notes = read_table(sites, **options)
    given = column(frame, readings) if isinstance(readings, str | int) else readings
    field = as_sites(frame, str(x), str(y), list(as_names(earlier)), kind, given)
    known = {} if given is None else field.checked_readings(given)
    area, belief = area_of(frame, within), Belief(field, seed)
    if not known:
        _require_a_reachable_site(team, field.points)

    designs, variance, scales = _designs(belief, known, area, goal, rng)
    routes, designs = plan_routes(designs, field.points, team)
    left = max(variance - sum(design.reduction for design in designs), 0) / scales.sum()
    return Plan(
        routes=tuple(route.tolist() for route in routes),
        costs=tuple(a.cost(field.points[route]) for a, route in zip(team, routes, strict=True)),
        budgets=tuple(agent.budget for agent in team),
        goal=goal,
        expected_error=float(np.sqrt(left) / (len(area) if goal == "total" else len(area) ** 0.5)),
        uncertainty=np.sqrt(np.average([d.variances for d in designs], axis=0, weights=scales)),
        confidence=confidence,
        readings=known,
        warnings=field.notices + _warnings(routes, len(known), len(area), bool(field.earlier)),
        notes=notes,
        _belief=belief,
        _area=area,
        _team=team,
        _axes=(str(x), str(y)),
    )


def _designs(
    belief: Belief, known: dict[int, Any], area: Array, goal: str, rng: np.random.Generator
) -> tuple[list[Design], float, Array]:
    """Each field's design after the readings, the answer's prior variance, the fields' weights."""
    fields = belief.fields(known)
    priors = [field.prior for field in fields.values()]
    if len(known) > 1:
        priors = [posterior.likeliest for posterior in belief.posteriors(known).values()]
    scales = np.array([field.variance for field in fields.values()])
    designs, total = [], 0.0
    for prior, scale in zip(priors, np.sqrt(scales), strict=True):
        if goal == "total":
            design, variance = prior.total_design(area, scale)
        else:
            design, variance = prior.map_design(area, rng, scale)
        for site in known:
            design.measure(site)
        designs.append(design)
        total += variance
    return designs, total, scales


def _team(agents: int, depot: Any, start: Any, budget: Any, reading_cost: float) -> list[Agent]:
    """The agents, from settings given once or for each. Each must be able to reach its depot."""
    size = count("agents", agents, high=_MOST_AGENTS)
    cost = number("reading_cost", reading_cost, low=0)

    def for_each(name: str, value: Array, shape: tuple[int, ...], what: str) -> Array:
        if value.shape not in (shape, (1, *shape), (size, *shape)):
            raise InputError(f"{name} must be {what}, or one for each agent, and agents={size}.")
        return np.broadcast_to(value, (size, *shape))

    ends = for_each("depot", numbers("depot", depot), (2,), "a pair (x, y)")
    starts = ends if start is None else for_each("start", numbers("start", start), (2,), "(x, y)")
    budgets = for_each("budget", numbers("budget", budget, low=0), (), "one number").tolist()
    team = [Agent(*parts, cost) for parts in zip(starts, ends, budgets, strict=True)]
    for place, agent in enumerate(team, 1):
        if (home := agent.cost(np.empty((0, 2)))) > agent.budget:
            raise InputError(
                f"Agent {place} needs {home:.6g} to return to the depot, but its budget is "
                f"{agent.budget:g}. Raise the budget."
            )
    return team


def _require_a_reachable_site(team: list[Agent], points: Array) -> None:
    """Raise unless |start - p| + |p - end| + reading cost <= budget for some agent and site p."""
    cheapest = [
        agent.reading_cost
        + np.min(sum(np.linalg.norm(points - end, axis=1) for end in (agent.start, agent.end)))
        for agent in team
    ]
    if all(cost > agent.budget for cost, agent in zip(cheapest, team, strict=True)):
        raise InputError(
            f"A budget of {team[0].budget:g} reaches no site: the nearest costs {cheapest[0]:.6g} "
            "to visit, read and return from. Raise the budget, which is in the units of the "
            "coordinates, or check the depot."
        )


def _warnings(routes: list[Array], known: int, area: int, informed: bool) -> tuple[Notice, ...]:
    planned, found = sum(map(len, routes)), {}
    if planned >= MOST_STOPS:
        found["most_stops"] = (
            f"The plan stops at {MOST_STOPS:,} readings, with budget left. Replan from them, or "
            "check reading_cost=."
        )
    if planned + known < min(_FEW_READINGS, area):
        found["few_readings"] = (
            f"With {planned + known} in all, there are too few readings for a reliable interval. "
            "Raise the budget, or add agents."
        )
    if not informed:
        found["no_earlier_survey"] = (
            "Without an earlier survey the field's smoothness is a guess, and an even grid of "
            "readings does about as well as this plan."
        )
    return notices(found)

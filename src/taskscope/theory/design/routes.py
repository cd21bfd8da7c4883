"""Routes for several agents that gain the most within their budgets: team orienteering.

The next site of a route is the one that most lowers the answer's variance (see `greedy`) for the
cost of its cheapest insertion, and 2-opt then shortens the route. Agents share one covariance, so
they do not repeat each other's work.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from taskscope.core.arrays import Array
from taskscope.theory.design.greedy import Design

MOST_STOPS = 1000  # of one plan: the work grows with the square of their number
_COST_POWERS = (1.0, 0.5)  # sites are ranked by gain / cost^power, and the better plan is kept


@dataclass(frozen=True)
class Agent:
    """It travels in straight lines from `start` to `end`, and pays `reading_cost` at each site."""

    start: Array
    end: Array
    budget: float
    reading_cost: float

    def path(self, points: Array) -> Array:
        """(stops + 2, 2): the start, the (stops, 2) points, and the end."""
        return np.vstack([self.start, points, self.end])

    def cost(self, points: Array) -> float:
        """Of visiting the (stops, 2) `points` in order."""
        travel = np.linalg.norm(np.diff(self.path(points), axis=0), axis=1).sum()
        return float(travel + self.reading_cost * len(points))


def plan_routes(
    designs: Sequence[Design], points: Array, agents: Sequence[Agent]
) -> tuple[list[Array], list[Design]]:
    """Each agent's sites in order, and copies of `designs` that have measured them.

    `points` are the candidates' (n, 2) places. The site with the most gain for the cost of its
    cheapest insertion joins a route, 2-opt shortens that route, and so on until nothing fits.
    The agents share the designs, which keeps them from repeating each other's work.
    """
    plans = (_insert_greedily(designs, points, agents, power) for power in _COST_POWERS)
    return max(plans, key=lambda plan: sum(design.reduction for design in plan[1]))


def _insert_greedily(
    designs: Sequence[Design], points: Array, agents: Sequence[Agent], power: float
) -> tuple[list[Array], list[Design]]:
    """One plan, in which the next site has the largest gain / cost^power."""
    designs = [design.copy() for design in designs]
    routes = [_Route(agent, points) for agent in agents]
    free = np.ones(len(points), bool)
    free[designs[0].measured] = False
    # A site on the way with a free reading costs nothing, and is then ranked by its gain.
    least_cost = 1e-9 * max(agent.budget for agent in agents) or 1.0
    for _ in range(MOST_STOPS):
        costs = np.array([route.affordable_costs() for route in routes])
        gains = sum(design.gains() for design in designs)  # one reading serves every class
        scores = free * gains / np.maximum(costs, least_cost) ** power
        agent, site = map(int, np.unravel_index(scores.argmax(), scores.shape))
        if not scores[agent, site]:
            break
        if routes[agent].insert(site):
            free[site] = False
            for design in designs:
                design.measure(site)
    return [route.stops for route in routes], designs


class _Route:
    """One agent's stops, and for every site the leg where it would be cheapest to insert."""

    def __init__(self, agent: Agent, points: Array) -> None:
        self.agent, self.points = agent, points
        self.stops = np.empty(0, dtype=int)
        self._spent = agent.cost(points[self.stops])
        self._detours = np.full(len(points), np.inf)
        self._best_legs = np.full(len(points), -1)
        self._legs = np.empty(0, dtype=int)
        self._update()

    def affordable_costs(self) -> Array:
        """What inserting each site would add, or infinity where that exceeds the budget."""
        costs = self._detours + self.agent.reading_cost
        return np.where(self._spent + costs <= self.agent.budget, costs, np.inf)

    def insert(self, site: int) -> bool:
        """Add `site`, unless rounding would take the route over its budget."""
        place = int(np.flatnonzero(self._legs == self._best_legs[site])[0])
        stops = np.insert(self.stops, place, site)
        stops = stops[two_opt(self.agent.path(self.points[stops]))]
        spent = self.agent.cost(self.points[stops])
        if spent > self.agent.budget:
            self._detours[site] = np.inf
            return False
        self.stops, self._spent = stops, spent
        self._update()
        return True

    def _update(self) -> None:
        """Only new legs can lower a detour, and only a lost leg can raise it."""
        n = len(self.points)
        nodes = np.array([n, *self.stops, n + 1])
        ends = np.sort([nodes[:-1], nodes[1:]], axis=0)
        legs = ends[0] * (n + 2) + ends[1]  # a number that does not depend on the direction
        path = self.agent.path(self.points[self.stops])
        lost = ~np.isin(self._best_legs, legs)
        self._detours[lost] = np.inf
        for sites, tried in (
            (np.flatnonzero(lost), np.arange(len(legs))),
            (np.flatnonzero(~lost), np.flatnonzero(~np.isin(legs, self._legs))),
        ):
            if len(sites) and len(tried):
                a, b, at = path[tried], path[tried + 1], self.points[sites]
                detours = cdist(a, at) + cdist(b, at) - np.linalg.norm(a - b, axis=1)[:, None]
                least = detours.min(axis=0)
                better = least < self._detours[sites]
                self._detours[sites[better]] = least[better]
                self._best_legs[sites[better]] = legs[tried[detours[:, better].argmin(axis=0)]]
        self._legs = legs


def two_opt(path: Array) -> Array:
    """An order of the inner points of `path` that no reversal of a stretch shortens (Croes, 1958).

    `path` is (stops + 2, 2), with fixed ends. The order counts the inner points from 0.
    """
    order, distances = np.arange(len(path)), cdist(path, path)
    while True:
        legs = distances.diagonal(1)
        savings = legs[:, None] + legs - distances[:-1, :-1] - distances[1:, 1:]
        np.fill_diagonal(savings, 0)
        first, last = sorted(np.unravel_index(savings.argmax(), savings.shape))
        if savings[first, last] <= 1e-9 * legs.sum():
            return order[1:-1] - 1
        turned = np.r_[: first + 1, last:first:-1, last + 1 : len(path)]
        order, distances = order[turned], distances[np.ix_(turned, turned)]

"""Transport plans between equally many points, for many small blocks at once.

Costs and plans are (blocks, n, n), and each row and column of a plan sums to 1/n.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from taskscope.core.arrays import Array

_TOLERANCE = 1e-9
_MOST_SWEEPS = 1000


def entropic_plan(costs: Array, regularization: float) -> Array:
    """The plan that minimizes <G, costs> - regularization H(G) (Cuturi, 2013).

    Sinkhorn's iteration ends on the rows, so these are exact even if the columns are not.
    """
    # Shifts do not change the plan, and leave a 1 in every row and column that cannot underflow.
    costs = costs - costs.min(axis=2, keepdims=True)
    plan = np.exp((costs.min(axis=1, keepdims=True) - costs) / regularization)
    for _ in range(_MOST_SWEEPS):
        plan /= plan.sum(axis=1, keepdims=True)
        rows = plan.sum(axis=2, keepdims=True)
        plan /= rows
        if abs(rows - 1).max() < 1e-3:
            break
    return np.asarray(plan / plan.shape[2])


def proximal_plan(costs: Array, previous: Array, rho: float) -> Array:
    """The plan G that minimizes <G, costs> + (rho / 2) |G - previous|^2.

    That is the Euclidean projection of previous - costs / rho onto the plans, which has the form
    max(point - u_i - v_j, 0). The shifts u and v minimize a convex dual, by L-BFGS.
    """
    blocks, n, _ = costs.shape
    point = n * (previous - costs / rho)  # in units in which rows sum to one

    def plan(shifts: Array) -> Array:
        u, v = shifts.reshape(2, blocks, n)
        return np.asarray(np.maximum(point - u[:, :, None] - v[:, None, :], 0))

    def dual(shifts: Array) -> tuple[float, Array]:
        found = plan(shifts)
        sums = np.concatenate([found.sum(axis=2), found.sum(axis=1)]).ravel()
        return np.vdot(found, found) / 2 + (shifts - start).sum(), 1 - sums

    u = point.max(axis=2) - 1
    start = np.concatenate([u, (point - u[:, :, None]).max(axis=1) - 1]).ravel()
    options = {"gtol": _TOLERANCE, "ftol": 0, "maxiter": 5 * _MOST_SWEEPS}
    found = plan(minimize(dual, start, jac=True, method="L-BFGS-B", options=options).x)
    return np.asarray(found / (n * found.sum(axis=2, keepdims=True)))

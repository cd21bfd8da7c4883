"""The minimum of a function of one number that need not be convex."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from taskscope.core.arrays import Array


def scan(function: Callable[[float], float], grid: Array, *, slack: float = 0.0) -> float:
    """Where `function` is least: the best point of `grid`, refined between its neighbors.

    That point stands unless the refinement is lower by more than `slack`.
    """
    values = [function(point) for point in grid]
    best = int(np.argmin(values))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(function, bounds=bounds, method="bounded", options={"xatol": 1e-9})
    return float(refined.x if refined.fun < values[best] - slack else grid[best])

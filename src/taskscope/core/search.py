"""Searches: for the minimum of a function of one number, and for the columns that explain most."""

from collections.abc import Callable, Iterator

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


def forward_selection(X: Array, Y: Array) -> Iterator[tuple[int, float]]:
    """The column of X that lowers the squared error of (rows, outputs) Y most, and by how much; and
    so on beside those before. This is a Cholesky factorization of X'X that pivots on that gain."""
    pulls, left, root = X.T @ Y, (X * X).sum(axis=0), np.zeros((0, X.shape[1]))
    floor = 1e-6 * left + 1e-12 * left.max(initial=0)
    while (gains := (pulls**2).sum(axis=1) / np.where(left > floor, left, np.inf)).any():
        best = int(gains.argmax())
        yield best, float(gains[best])
        row = (X[:, best] @ X - root[:, best] @ root) / np.sqrt(left[best])
        pulls = pulls - np.outer(row, pulls[best] / row[best])
        left, root = left - row**2, np.vstack([root, row])

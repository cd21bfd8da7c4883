"""Means and centered cross products: all that a linear fit needs of any number of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    rows: float  # their total weight
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array
    yy: Array  # of each output

    @staticmethod
    def of(X: Array, Y: Array, weights: Array | None = None) -> SufficientStatistics:
        """From (n, d) X and (n, outputs) Y, centered at their weighted means:
        xx = X' W X, xy = X' W Y and yy = diag(Y' W Y). Costs O(n d (d + outputs))."""
        weights = np.ones(len(X)) if weights is None else weights
        total, root = float(weights.sum()), np.sqrt(weights)[:, None]
        x_mean, y_mean = weights @ X / (total or 1), weights @ Y / (total or 1)
        x, y = X - x_mean, (Y - y_mean) * root
        x *= root
        return SufficientStatistics(total, x_mean, y_mean, x.T @ x, x.T @ y, (y**2).sum(axis=0))

    def __add__(self, other: SufficientStatistics | None) -> SufficientStatistics:
        if other is None or not other.rows:
            return self
        rows = self.rows + other.rows
        x_mean = self.x_mean + other.rows / rows * (other.x_mean - self.x_mean)
        y_mean = self.y_mean + other.rows / rows * (other.y_mean - self.y_mean)
        a, b = self.around(x_mean, y_mean), other.around(x_mean, y_mean)
        return SufficientStatistics(rows, x_mean, y_mean, a.xx + b.xx, a.xy + b.xy, a.yy + b.yy)

    def around(self, x: Array, y: Array) -> SufficientStatistics:
        """The cross products around another point than the means."""
        dx, dy = self.x_mean - x, self.y_mean - y
        xx, xy = self.xx + self.rows * np.outer(dx, dx), self.xy + self.rows * np.outer(dx, dy)
        return SufficientStatistics(self.rows, x, y, xx, xy, self.yy + self.rows * dy**2)

    def projected(self, axes: Array) -> SufficientStatistics:
        """Those of X @ axes."""
        xx, xy = axes.T @ self.xx @ axes, axes.T @ self.xy
        return replace(self, x_mean=self.x_mean @ axes, xx=xx, xy=xy)

    def recoded(self, matrix: Array, shift: Array | float = 0.0) -> SufficientStatistics:
        """Those of Y @ matrix + shift. `yy` is exact if each column of `matrix` has one entry."""
        y_mean = self.y_mean @ matrix + shift
        return replace(self, y_mean=y_mean, xy=self.xy @ matrix, yy=self.yy @ matrix**2)

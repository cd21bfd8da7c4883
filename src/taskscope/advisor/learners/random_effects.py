"""An effect for each level of a category of many levels, shrunk toward zero."""

from __future__ import annotations

import numpy as np

from taskscope.core.arrays import Array

_SHRINKAGES = np.geomspace(0.1, 1000, 13)  # the noise's variance over that of the effects
_SWEEPS = 2


def fit_random_effects(
    codes: Array, residuals: Array, weights: Array
) -> tuple[tuple[Array, ...], Array]:
    """Each category's (levels, width) effects, and their (rows, width) leave-one-out sum.

    `codes` is (rows, categories), with -1 for no level. A level's effect is its best linear
    unbiased predictor, sum(w r) / (sum(w) + shrinkage), at the shrinkage of least leave-one-out
    error. Several categories are backfitted.
    """
    weights = weights / weights.mean()
    effects = [np.zeros((0, residuals.shape[1]))] * codes.shape[1]
    held_out = np.zeros((codes.shape[1], *residuals.shape))
    for _ in range(min(_SWEEPS, codes.shape[1])):
        for k, levels in enumerate(codes.T + 1):
            left = residuals - held_out.sum(axis=0) + held_out[k]
            amounts = (weights * (levels > 0))[:, None] * np.c_[np.ones(len(left)), left]
            sums = np.array([np.bincount(levels, amount) for amount in amounts.T]).T
            others = sums[levels] - amounts
            errors = [
                weights @ ((left - others[:, 1:] / (others[:, :1] + shrinkage)) ** 2).sum(axis=1)
                for shrinkage in _SHRINKAGES
            ]
            shrinkage = _SHRINKAGES[np.argmin(errors)]
            effects[k] = (sums[:, 1:] / (sums[:, :1] + shrinkage))[1:]
            held_out[k] = others[:, 1:] / (others[:, :1] + shrinkage)
    return tuple(effects), held_out.sum(axis=0)


def level_effects(effects: tuple[Array, ...], codes: Array) -> Array | float:
    """(rows, width): the sum of the rows' effects. A level without one adds nothing."""
    total: Array | float = 0.0
    for table, levels in zip(effects, codes.T, strict=False):
        known = (levels >= 0) & (levels < len(table))
        if known.any():
            total = total + table[levels * known] * known[:, None]
    return total

"""How closely a model may be imitated before its errors tell who is among its rows.

Choosing features can overfit more than their number says. So it is measured: the folds' models are
imitated too, and each row's errors are compared where it was fitted and where it was held out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from taskscope.advice.disclosure.imitation import Imitator
from taskscope.core.arrays import Array
from taskscope.engine.likelihoods import Likelihood

# The AUC is measured to about 0.02, so a sharp limit would now and then discard a good model. Each
# 0.01 above the first of these must save a tenth of the loss, and the second is never passed.
_FREE_AUC, _MOST_AUC = 0.55, 0.58
_ROWS_TESTED = 300  # folds are imitated until they hold so many
# A weight must save this share of what a weight on pure noise would cost. Those that save less are
# much shrunk, so they predict little, and tell as much as any other to whoever undoes that.
_PRICE = 0.25


def limit(
    imitator: Imitator,
    most: int,
    folds: Sequence[tuple[Array, Array, Array]],
    likelihood: Likelihood,
    *,
    alone: bool,
) -> tuple[int, float]:
    """The number of features, and the held-out squared error with them over the fitted model's.

    Each fold's model gives its intercepts, its values at the probes, and those at the target's rows
    with nothing withheld. The model of one table `alone` must beat a constant.
    """
    cohort = imitator.cells.cohort
    sizes = np.bincount(cohort.folds[cohort.folds >= 0])
    folds = folds[: max(1 + int(np.searchsorted(sizes.cumsum()[:-1], _ROWS_TESTED)), 2)]
    tested = np.flatnonzero((cohort.folds >= 0) & (cohort.folds < len(folds)))
    labels, held_out = cohort.labels[tested], cohort.folds[tested] == np.c_[: len(folds)]
    counts, found = np.unique(np.r_[0, np.ceil(most * 0.85 ** np.arange(40))]).astype(int), []
    for intercepts, values, actual in folds:
        path = imitator.dictionary(values, most).path(values, most, tested)
        every = [*path[counts.clip(max=len(path) - 1)], values[tested], actual[tested]]
        found.append([likelihood.mean(intercepts + one) for one in every])
    means: Array = np.swapaxes(found, 0, 1)
    known = likelihood.known(labels)

    def errors(truth: Array) -> Array:
        """By count and then for the two fitted functions, by fold, and by row."""
        return np.asarray(((means - truth) ** 2 * (1 if known is None else known)).sum(axis=3))

    squares, apart = errors(likelihood.responses(labels)), errors(means[-2])
    full = squares[-1, held_out].sum() or 1
    losses, distances = (one[:-2, held_out].sum(axis=1) / full for one in (squares, apart))
    # The best of many columns fits noise in all folds alike, so that no fold shows it. As in Birge
    # and Massart's penalty, the price grows with the logarithm of the columns, once they
    # outnumber the people.
    people = cohort.count(slice(None))
    price = (_PRICE + 2 * np.log(max(imitator.rows.transformed.shape[1] / people, 1))) / people
    # The labels say what a count loses, and so does the distance from the posterior mean.
    costs = (losses + distances) / 2 + price * counts
    # Folds that run forwards hold out later rows, whose errors differ for other reasons.
    if cohort.tasks[0].times is None:
        aucs = isotonic_regression([_auc(one[~held_out], one[held_out]) for one in squares[:-2]]).x
        costs += 10 * np.maximum(aucs - _FREE_AUC, 0)
        costs[(aucs > _MOST_AUC) & (counts > 0)] = np.inf
    best = 0 if alone and losses[0] <= losses[costs.argmin()] else costs.argmin()
    return int(counts[best]), float(losses[best])


def _auc(members: Array, others: Array) -> float:
    ranks = pd.Series(np.r_[members, others]).rank().to_numpy()[len(members) :]
    return float((ranks.mean() - (len(others) + 1) / 2) / len(members))

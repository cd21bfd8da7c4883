"""Labels that are computed from several other columns, such as the total of a scale's items."""

import re
from itertools import islice

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.search import forward_selection

_MOST_ROWS = 400
_MOST_TERMS = 100
_AGREEING = 0.9  # of the rows: the others may have a slip, or a total made up for a missing item
_ROUNDING = 0.35  # of a step between labels; rounding leaves an error of 12 ** -0.5 = 0.29


def formula_columns(X: Array, labels: Array) -> list[int]:
    """The columns of `X`, (n, d), of which the labels are a weighted sum or a product of powers.

    The formula must hold up to the labels' rounding, so a label that is only easy has none.
    """
    step = len(labels) // _MOST_ROWS + 1
    X, labels = X[::step], labels[::step].astype(float)
    if len(labels) < 20 or len(levels := np.unique(labels)) < 5:
        return []
    rounding = _ROUNDING * np.diff(levels).min()
    if terms := _terms(np.nan_to_num(X), labels, rounding):
        return terms
    positive = np.flatnonzero(~(X <= 0).any(axis=0))
    if levels[0] <= 0 or not len(positive):
        return []
    logs = np.nan_to_num(np.log(X[:, positive]))
    return list(positive[_terms(logs, np.log(labels), rounding / np.median(labels))])


def scales(X: Array, names: list[str]) -> list[list[int]]:
    """The columns of each set of items, such as phq1 to phq9: whole numbers under one stem."""
    stems: dict[str, list[int]] = {}
    for place in np.flatnonzero(~(X % 1 > 0).any(axis=0)):
        if match := re.match(r"(.*\D)?\d+|[^\W_]+[_.]", names[place]):
            stems.setdefault(match[1] or match[0], []).append(int(place))
    return [places for places in stems.values() if len({names[k] for k in places}) > 1]


def _terms(X: Array, y: Array, rounding: float) -> list[int]:
    """The columns that matter to a trimmed least-squares fit, if it leaves only rounding."""
    places = np.flatnonzero(X.std(axis=0) > 0)
    X = (X[:, places] - X[:, places].mean(axis=0)) / X[:, places].std(axis=0)
    if len(places) > min(len(y) // 2, _MOST_TERMS):
        steps = forward_selection(X, (y - y.mean())[:, None])
        chosen = sorted(dict(islice(steps, min(len(y) // 5, _MOST_TERMS // 4))))
        places, X = places[chosen], X[:, chosen]
    X, kept = np.c_[X, np.ones(len(y))], np.arange(len(y))
    for _ in range(3):
        slopes = np.linalg.lstsq(X[kept], y[kept])[0]
        errors = y - X @ slopes
        kept = np.argsort(np.abs(errors))[: round(_AGREEING * len(y))]
    error, spread = np.linalg.norm(errors[kept]) / np.sqrt(len(kept) - X.shape[1]), y[kept].std()
    if error >= np.clip(rounding, 0.005 * spread, 0.1 * spread):
        return []
    return list(places[np.abs(slopes[:-1]) > max(error, 1e-6 * spread)])

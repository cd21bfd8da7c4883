"""The linear term by itself, from which the search for a kernel starts.

Around their mean, n values z are taken to be

    z = X_S w + N(0, s (I + a X X')),

where the columns share the amplitude a, and S has the few that matter far more than the others, as
a few of many genes may. For k of p columns, each size k is equally likely, and so is each set of
that size (Chen and Chen, 2008). For several a, forward selection gives a set of each size, and the
pair of greatest evidence is kept. Where the rule is dense, that set is empty.
"""

from itertools import islice

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.search import forward_selection
from taskscope.engine.rows import Matrix, dense, row_squares

_CANDIDATES, _MOST = 400, 60
_AMPLITUDES = np.geomspace(0.1, 1e7, 25)
# In nats: for a weight whose prior is 7 times as wide as its posterior; and for any set at all,
# since real noise is not normal, and a column chosen by chance cost more than a true one gained.
_WEIGHT_COST, _SET_COST = 2.0, 5.0
_FEWEST_ROWS = 8  # that a column's variance rests on, or it would only match a wild label


def linear_fit(X: Matrix, Z: Array, *, wary: bool) -> tuple[float, float]:
    """The likeliest amplitude a s and noise s without S, for (rows, outputs) Z."""
    _, _, best, noise = _decomposed(X, Z, wary=wary)
    return noise * _AMPLITUDES[best], noise


def _decomposed(X: Matrix, Z: Array, *, wary: bool) -> tuple[Array, Array, int, float]:
    """The axes of I + a X X', its variances for each a, and the likeliest a with its noise.

    Enough columns can fit all but the mean, where Z is 0, which would pass for a lack of noise. A
    `wary` fit leaves that axis out, and its prior of log a falls as 1 / sqrt(1 + a).
    """
    gram = dense(X @ X.T)
    if wary:  # less 1, so that the mean's axis comes first
        gram = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean() - 1
    spectrum, axes = np.linalg.eigh(gram)
    axes, variances = axes[:, wary:], 1 + _AMPLITUDES[:, None] * np.abs(spectrum[wary:])
    noises = (row_squares(axes.T @ Z) / variances).mean(axis=1) / Z.shape[1] + 1e-12
    costs = Z.shape[1] * np.log(noises[:, None] * variances).sum(axis=1)
    best = int((costs + wary * np.log1p(_AMPLITUDES)).argmin())
    return axes, variances, best, float(noises[best])


def emphasis(X: Matrix, z: Array) -> Array:
    """For each column of X, the factor on its slope: 1, unless it is in S."""
    axes, variances, usual, _ = _decomposed(X, z[:, None], wary=True)
    z, n, p, squares = axes.T @ z, len(z) - 1, X.shape[1], row_squares(X.T) + 1e-100
    pulls = (X.T @ (axes @ (z / variances[usual]))) ** 2 / squares
    common = np.flatnonzero(squares**2 > _FEWEST_ROWS * row_squares((X * X).T) + 1e-100)
    some = common[np.argsort(-pulls[common])[:_CANDIDATES]]
    rotated, best, found = axes.T @ dense(X[:, some]), -np.inf, np.ones(p)
    for place in range(usual, -1, -2)[:5]:  # S leaves less to the other columns
        x, y = rotated / np.sqrt(variances[place, :, None]), z / np.sqrt(variances[place])
        gains = dict(islice(forward_selection(x, y[:, None]), min(n // 5, _MOST)))
        order, sizes = list(gains), 1 + np.arange(len(gains))
        misfits = np.maximum(y @ y - np.cumsum([0, *gains.values()]), 1e-9 * y @ y + 1e-300)
        costs = np.r_[0, _SET_COST + np.cumsum(np.log((p + 1 - sizes) / sizes) + _WEIGHT_COST)]
        evidence = -(n * np.log(misfits) + np.log(variances[place]).sum()) / 2 - costs
        if evidence.max() > best:
            best, k, found = evidence.max(), evidence.argmax(), np.ones(p)
            weights = np.linalg.lstsq(x[:, order[:k]], y)[0]
            found[some[order[:k]]] = np.sqrt(1 + weights**2 * n / misfits[k] / _AMPLITUDES[place])
    return found

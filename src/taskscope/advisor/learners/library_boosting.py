"""scikit-learn's histogram boosting for large samples, with its trees copied into our arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from taskscope.advisor.learners.boosting import binned
from taskscope.advisor.learners.trees import Trees
from taskscope.core.arrays import Array

_ROUNDS, _PATIENCE, _LEAVES, _BINS = 400, 8, 48, 255
# In a linear model's residuals an interaction shows in no single column, so greedy splits miss it.
_COLUMNS_TRIED = 0.3


def fit_library_boosted(X: Array, Y: Array, weights: Array, *, seed: int) -> Trees:
    """Least-squares boosting of each column of Y on X, stopped by a tenth of rows."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    # The library's own binning is a hundred times slower when rows have weights.
    codes, edges = binned(X, _BINS)
    codes, trees = codes.T.astype(np.uint8), []
    for output, y in enumerate(Y.T):
        unit = float(y.std()) or 1.0
        booster = HistGradientBoostingRegressor(
            max_iter=_ROUNDS,
            max_leaf_nodes=_LEAVES,
            max_features=_COLUMNS_TRIED,
            early_stopping=True,
            n_iter_no_change=_PATIENCE,
            tol=1e-5,
            random_state=seed % 2**32,
        ).fit(codes, y / unit, sample_weight=weights if np.ptp(weights) else None)
        # The trees have no public form. A test compares these copies with `booster.predict`.
        for place, (tree,) in enumerate(booster._predictors):
            start = 0.0 if place else float(np.ravel(booster._baseline_prediction)[0])
            trees.append(_copy(tree.nodes, start, unit * np.eye(Y.shape[1])[output]))
    grown = Trees.join(trees)
    threshold = edges[grown.column, grown.threshold.astype(int)]
    return replace(grown, threshold=threshold)


def _copy(nodes: Array, start: float, direction: Array) -> Trees:
    """The library's nodes as one tree, with leaves (value + start) * the (outputs,) direction."""
    leaf, own = nodes["is_leaf"].astype(bool), np.arange(len(nodes))
    children = np.where(leaf[:, None], own[:, None], np.c_[nodes["left"], nodes["right"]])
    return Trees(
        roots=np.zeros(1, dtype=np.int32),
        column=np.where(leaf, 0, nodes["feature_idx"]).astype(np.int32),
        threshold=np.where(leaf, 0.0, nodes["num_threshold"]),
        children=children.astype(np.int32),
        value=np.outer(leaf * (nodes["value"] + start), direction),
        depth=int(nodes["depth"].max()),
    )

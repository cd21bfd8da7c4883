"""Our trees against scikit-learn's, and against their own definition."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from taskscope.advisor.learners import boosting, tree_sums
from taskscope.advisor.learners.boosting import binned, fit_boosted
from taskscope.advisor.learners.forest import fit_forest, grow_random
from taskscope.advisor.learners.library_boosting import fit_library_boosted
from taskscope.advisor.learners.trees import Trees


def wavy(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8)).astype(np.float32)
    X[:, 3] = X[:, 3] > 1.3
    X[:, 4] = X[:, 4] > -1.3
    mean = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 2 * X[:, 3] - 2 * X[:, 4]
    return X, (mean + rng.normal(size=rows) / 2)[:, None].astype(float)


def test_each_leaf_is_the_weighted_mean_of_its_trees_own_rows():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(300, 30)).astype(np.float32), 1e6 + rng.normal(size=(300, 3))
    weights, bags = rng.uniform(0.5, 1.5, 300), rng.uniform(size=(5, 300)) < 0.7
    trees, _ = grow_random(X, Y, weights, bags, leaf=4, rng=rng)
    for root, bag in zip(trees.roots, bags, strict=True):
        leaves = trees.leaves(X, np.arange(300), np.array(root))
        assert len(set(leaves)) > 15
        for leaf in set(leaves):
            own = bag & (leaves == leaf)
            assert weights[own].sum() > 3.99
            assert_allclose(trees.value[leaf], np.average(Y[own], 0, weights[own]), rtol=1e-12)


def test_a_boosted_tree_is_scikit_learns_best_tree():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(40, size=(5, 400)), np.ones(400)
    Y = np.sin(codes[:2] / 6) + rng.normal(size=(2, 400))
    tree, leaves = boosting.grow_best(codes, Y, weights, 40, 4, rng)
    best = DecisionTreeRegressor(max_depth=4, min_samples_leaf=8).fit(codes.T, Y.T)
    assert_allclose(tree.value[leaves], best.predict(codes.T))


def squared_error(predicted, truth):
    return ((predicted.reshape(truth.shape) - truth) ** 2).mean()


def test_the_forest_predicts_about_as_well_as_scikit_learns():
    (X, Y), (new, truth) = wavy(2000, 0), wavy(4000, 1)
    bags, rng = np.ones((24, 2000), dtype=bool), np.random.default_rng(0)
    trees, _ = grow_random(X, Y, None, bags, leaf=4, rng=rng)
    peer = ExtraTreesRegressor(24, min_samples_leaf=4, max_features=6, random_state=0)
    theirs = squared_error(peer.fit(X, Y[:, 0]).predict(new), truth)
    assert squared_error(trees.predict(new) / 24, truth) < 1.1 * theirs


def test_boosting_predicts_about_as_well_as_scikit_learns_on_half_the_rows():
    (X, Y), (new, truth) = wavy(2000, 0), wavy(4000, 1)
    fit = fit_boosted(X, Y, np.ones(2000), columns=np.arange(8)[::-1], rng=np.random.default_rng(0))
    peer = GradientBoostingRegressor(learning_rate=0.2, n_estimators=60, max_depth=4)
    theirs = squared_error(peer.fit(X[:1000], Y[:1000, 0]).predict(new), truth)
    assert squared_error(fit.trees.predict(new), truth) < 1.1 * theirs


def test_held_out_predictions_of_noise_do_not_correlate_with_it():
    X, Y = wavy(2000, 0)[0], np.random.default_rng(1).normal(size=(2000, 1))
    forest, _ = fit_forest(X, Y, None, count=24, leaf=4, rng=np.random.default_rng(0))
    boosted = fit_boosted(X, Y, np.ones(2000), columns=np.arange(8), rng=np.random.default_rng(0))
    for fit in (forest, boosted):
        assert np.corrcoef(fit.trees.predict(X)[:, 0], Y[:, 0])[0, 1] > 0.12
        assert abs(np.corrcoef(fit.held_out[:, 0], Y[:, 0])[0, 1]) < 0.07


def test_a_table_too_large_to_copy_grows_the_same_forest(monkeypatch):
    X, Y = wavy(400, 0)
    copied, _ = fit_forest(X, Y, None, count=6, leaf=4, rng=np.random.default_rng(0))
    monkeypatch.setattr("taskscope.advisor.learners.forest._MOST_CELLS_COPIED", 0)
    in_place, _ = fit_forest(X, Y, None, count=6, leaf=4, rng=np.random.default_rng(0))
    assert np.array_equal(in_place.trees.threshold, copied.trees.threshold)
    assert np.array_equal(in_place.held_out, copied.held_out)


def test_the_copy_of_the_librarys_booster_predicts_what_the_booster_does(monkeypatch):
    boosters, fit = [], HistGradientBoostingRegressor.fit
    monkeypatch.setattr(
        HistGradientBoostingRegressor,
        "fit",
        lambda booster, *data, **more: boosters.append(booster) or fit(booster, *data, **more),
    )
    (X, Y), (new, _) = wavy(1500, 0), wavy(500, 1)
    columns = np.arange(X.shape[1])[:0:-1]
    trees = fit_library_boosted(X[:, columns], 3 * Y + 1, np.ones(1500), seed=0).on_columns(columns)
    edges = binned(X[:, columns], 255)[1]
    codes = np.column_stack(list(map(np.searchsorted, edges, new[:, columns].T)))
    assert_allclose(trees.predict(new)[:, 0], 3 * Y.std() * boosters[0].predict(codes), atol=1e-9)


def test_compiled_trees_split_where_a_threshold_in_double_precision_does(monkeypatch):
    X = np.nextafter(np.float32(0.1), np.float32([[0], [0.1], [1]]))
    monkeypatch.setattr(tree_sums, "_MANY_ROWS", 1)
    for threshold, expected in [(0.1, [0, 1, 1]), (float(X[1, 0]), [0, 0, 1])]:
        children, value = np.array([[1, 2], [1, 1], [2, 2]]), np.array([[0.0], [0.0], [1.0]])
        stump = Trees(np.zeros(1, int), np.zeros(3, int), np.full(3, threshold), children, value, 1)
        assert tree_sums.TreeSums((stump,)).predict(X)[0][:, 0].tolist() == expected

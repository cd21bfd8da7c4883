"""Trees as plain arrays, against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from taskscope.engine.booster import Bag, Booster, _as_arrays
from taskscope.engine.laplace import Observed
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.trees import Trees


def rows(seed):
    """Rounded, so that many values tie."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 4)).round(1).astype(np.float32)
    return X, np.sign(X[:, 0]) * X[:, 1] + 0.3 * rng.normal(size=600)


def boosted(seed, width=1, **settings):
    X, y = rows(seed)
    if width > 1:
        y, settings = np.digitize(y, [-0.5, 0.5]), settings | {"objective": "multiclass"}
    settings = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3, **settings}
    model = lightgbm.train(settings | {"num_class": width}, lightgbm.Dataset(X, y), 12)
    return model, _as_arrays(model.model_to_string(), 1.0)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [{"num_leaves": 2}, {"num_leaves": 32}, {"num_leaves": 60}, {"min_gain_to_split": 1e9}],
    ids=["stumps", "as bits", "too many leaves for bits", "no split"],
)
def test_trees_predict_as_lightgbm_does(width, settings):
    (model, trees), X = boosted(0, width, **settings), 1.5 * rows(1)[0]
    expected = model.predict(X, raw_score=True, num_threads=1).reshape(-1, width)
    assert_allclose(trees.predict(X), expected, atol=1e-12)


def test_the_mean_of_boosters_predicts_their_mean():
    (models, parts), X = zip(boosted(0), boosted(1, num_leaves=5), strict=True), rows(2)[0]
    expected = np.mean([model.predict(X, num_threads=1) for model in models], axis=0)
    assert_allclose(Trees.mean(parts).predict(X)[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize("rounds", [60, None])
def test_held_out_labels_do_not_shape_the_trees_whose_values_they_get(rounds):
    (X, y), used = rows(0), np.arange(600) < 450
    tested, found = np.flatnonzero(~used), []
    for labels in (y, np.r_[y[used], y[tested[::-1]]]):
        observed, other = (
            Observed(Normal(0.0), one[:, None], np.ones(600), np.zeros(1)) for one in (labels, y)
        )
        bags = [Bag(observed, used, tested), Bag(other, used[::-1], np.arange(150))]
        grown = Booster(X, 0, 5).grow(bags, rounds)
        found.append(grown.values[:150])
        assert_allclose(found[-1], grown.trees[0].predict(X[tested]), atol=1e-9)
    assert_allclose(found[0], found[1], atol=1e-6)
    assert np.mean((found[0][:, 0] - y[tested]) ** 2) < y[tested].var()  # they did learn

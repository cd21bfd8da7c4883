import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.neighbors import KNeighborsClassifier

from taskscope import InputError
from taskscope.theory.spectra.probe import redundancy


def test_isotropic_inputs_labeled_by_one_coordinate_give_chance_orthogonal_to_it():
    X = np.random.default_rng(0).normal(size=(3000, 12))
    y = X[:, 0] > 0

    # Without that coordinate, every subspace is orthogonal to it.
    for probe in redundancy(X[:, 1:], y).probes:
        assert probe.score == pytest.approx(0.5, abs=0.03)
    assert redundancy(X, y).probe("all").score > 0.97


@pytest.mark.parametrize(("band", "axis"), [("top", 0), ("middle", 4), ("bottom", 8)])
def test_only_the_band_that_holds_the_label_predicts_it(band, axis):
    scales = 0.6 ** np.arange(9)
    X = np.random.default_rng(0).normal(size=(2000, 9)) * scales
    found = redundancy(X @ ortho_group.rvs(9, random_state=0), X[:, axis] > 0, dimensions=3)

    for other, axes in [("top", slice(3)), ("middle", slice(3, 6)), ("bottom", slice(6, 9))]:
        probe = found.probe(other)
        assert probe.score == pytest.approx(1 if other == band else 0.5, abs=0.04)
        share = (scales[axes] ** 2).sum() / (scales**2).sum()
        assert probe.variance_share == pytest.approx(share, rel=0.1)


def test_each_band_explains_its_part_of_a_linear_label():
    white = np.random.default_rng(0).normal(size=(3000, 6))
    found = redundancy(white * 0.5 ** np.arange(6), white.sum(1), dimensions=2)

    assert found.kind == "regression"
    for band in ("top", "middle", "bottom"):
        assert found.probe(band).low < 1 / 3 < found.probe(band).high < 0.4


def test_groups_keep_copies_from_leaking_into_the_score():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), 4)
    X, y = rng.normal(size=(100, 3))[person], rng.choice(["a", "b"], 100)[person]
    nearest = {"estimator": KNeighborsClassifier(1), "dimensions": 1}

    assert redundancy(X, y, **nearest).probe("all").score > 0.9
    grouped = redundancy(X, y, groups=person, **nearest).probe("all")
    assert grouped.low < 0.5 < grouped.high


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros(30), {}, "same value"),
        (np.arange(29), {}, "30 rows"),
        (np.r_[np.nan, np.arange(29)], {}, "missing"),
        (np.arange(30), {"dimensions": 4}, "between 1 and 3"),
        (np.arange(30), {"groups": np.arange(30) % 2}, "5 groups"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(InputError, match=message):
        redundancy(np.random.default_rng(0).normal(size=(30, 3)), y, **options)

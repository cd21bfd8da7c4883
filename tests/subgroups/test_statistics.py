import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from taskscope.subgroups import audit
from taskscope.subgroups.auditing.estimates import (
    Aucs,
    Ranking,
    chi_square,
    equal_shares,
    fisher,
    heterogeneity,
    welch,
)
from taskscope.subgroups.auditing.gaps import holm
from taskscope.subgroups.rows.predictions import Partition


def test_auc_and_delong_variance_have_their_reference_values():
    scores = [0.9, 0.8, 0.6, 0.4, 0.7, 0.4, 0.3, 0.1]
    row = audit([1] * 4 + [0] * 4, scores, ["a"] * 8).groups.loc["a"]

    assert row["auc"] == 0.84375
    assert row["auc_se"] ** 2 == pytest.approx(0.02278646, abs=1e-8)


def test_cochrans_q_has_its_reference_value():
    found = heterogeneity(np.array([0.90, 0.85, 0.80]), np.array([0.01, 0.02, 0.04]) ** 2)
    assert found == pytest.approx((9.821429, 0.007367), abs=1e-6)


def test_tests_of_shares_have_their_reference_values():
    hits, sizes = np.array([90.0, 40.0]), np.array([100.0, 50.0])
    right = np.r_[np.arange(100) < 90, np.arange(50) < 40]
    gaps = audit(np.ones(150, dtype=int), right * 1, np.repeat(["a", "b"], [100, 50])).gaps

    assert chi_square(hits, sizes) == pytest.approx((2.884615, 0.089429), abs=1e-6)
    assert fisher(hits, sizes) == pytest.approx(0.124886, abs=1e-6)
    assert gaps.loc["accuracy", "p_value"] == pytest.approx(0.089429, abs=1e-6)


def test_sparse_shares_are_tested_exactly():
    expected = stats.fisher_exact([[1, 99], [2, 3]]).pvalue
    assert equal_shares(np.array([1.0, 2]), np.array([100.0, 5])) == pytest.approx(expected)
    # One miss in a group of one has a chance of 2%, which chi-square would put below 1e-9.
    assert equal_shares(np.array([490.0, 490, 0]), np.array([500.0, 500, 1])) > 0.05
    assert equal_shares(np.array([490.0, 490, 0]), np.array([500.0, 500, 4])) < 1e-5


def test_holm_steps_down_and_skips_what_was_not_tested():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.005]))
    assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06, 0.02])


def test_welch_agrees_with_scipy():
    rng = np.random.default_rng(0)
    samples = [rng.normal(mean, 1 + mean, size) for mean, size in [(0, 9), (0.5, 30), (1, 14)]]
    means, sizes = np.array([(s.mean(), len(s)) for s in samples]).T
    variances = np.array([s.var(ddof=1) for s in samples]) / sizes
    two = stats.ttest_ind(*samples[:2], equal_var=False).pvalue

    assert welch(means[:2], variances[:2], sizes[:2]) == pytest.approx(two)
    expected = stats.f_oneway(*samples, equal_var=False).pvalue
    assert welch(means, variances, sizes) == pytest.approx(expected)


def test_aucs_by_group_equal_a_count_of_all_pairs():
    rng = np.random.default_rng(0)
    codes, positive = rng.integers(3, size=300), rng.uniform(size=300) < 0.4
    scores = np.round(rng.normal(size=300) + positive)
    found = Aucs.of(Partition(codes, 3), [Ranking.of(positive, scores)])

    for code in range(3):
        own, up = scores[codes == code], positive[codes == code]
        wins = (np.sign(own[up][:, None] - own[~up]) + 1) / 2
        variance = sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1))
        assert_allclose([found.value[code], found.variance[code]], [wins.mean(), variance])


def rejections(small_auc, runs):
    """Each test's share of p < 0.01, on groups of 1,000 (AUC 0.9) and 100, half positive."""
    rng = np.random.default_rng(0)
    codes, positive = np.repeat([0, 1], [1000, 100]), np.arange(1100) % 2 == 0
    means = positive * np.sqrt(2) * special.ndtri([0.9, small_auc])[codes]
    scores = means + rng.normal(size=(runs, 1100))

    def aucs(values, cells, count):
        every = (np.arange(len(values))[:, None] * count + cells).ravel()
        ranking = Ranking.of(np.tile(positive, len(values)), values.ravel())
        return Aucs.of(Partition(every, len(values) * count), [ranking])

    def anova(by_fold):
        return stats.f_oneway(by_fold[:, 0], by_fold[:, 1], axis=1).pvalue

    whole = aucs(scores, codes, 2)
    pairs = [whole.select(np.arange(2 * runs) // 2 == run) for run in range(runs)]
    folds = aucs(scores, codes * 5 + np.arange(1100) // 2 % 5, 10).value.reshape(runs, 2, 5)
    few = scores[:100]
    again = [aucs(few + 0.1 * rng.normal(size=few.shape), codes, 2).value for _ in range(5)]
    p_values = {
        "logit": [pair.p_value() for pair in pairs],
        "raw": [heterogeneity(pair.value, pair.variance)[1] for pair in pairs],
        "folds": anova(folds),
        "same subjects": anova(np.stack(again, axis=1).reshape(-1, 2, 5)),
    }
    return {name: np.mean(np.array(values) < 0.01) for name, values in p_values.items()}


def test_only_the_logit_test_has_both_its_level_and_power():
    equal, unequal = rejections(0.9, 500), rejections(0.8, 1000)

    assert equal["logit"] == pytest.approx(0.010, abs=0.012)
    assert equal["raw"] == pytest.approx(0.030, abs=0.02)
    assert equal["folds"] == pytest.approx(0.018, abs=0.02)
    assert equal["same subjects"] == pytest.approx(0.85, abs=0.1)
    assert 0.5 <= unequal["logit"] <= 0.62
    assert unequal["raw"] == pytest.approx(0.31, abs=0.07)
    assert unequal["folds"] == pytest.approx(0.22, abs=0.07)
    assert unequal["same subjects"] == pytest.approx(0.99, abs=0.04)

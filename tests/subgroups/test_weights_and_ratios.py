import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression

from taskscope import InputError
from taskscope.data.values.codes import missing_codes
from taskscope.report import html
from taskscope.subgroups import audit
from taskscope.subgroups.auditing.estimates import Shares
from taskscope.subgroups.auditing.gaps import least_ratios, smallest_ratio
from taskscope.subgroups.rows.predictions import Partition
from tests.subgroups.cases import scored


def weighted(rows=600, **keywords):
    return scored(rows, **keywords).assign(w=np.random.default_rng(1).integers(1, 9, rows))


def test_weighted_metrics_are_those_of_scikit_learn_and_of_repeated_rows():
    table = weighted(weak_shift=1.0)
    found = audit("sick", "risk", "site", data=table, row_weight="w", adapt=False).groups
    repeated = table.loc[table.index.repeat(table["w"])]
    expected = audit("sick", "risk", "site", data=repeated, adapt=False).groups

    names = ["auc", "accuracy", "true_positive_rate", "calibration", "brier", "impact_ratio"]
    assert_allclose(found[names], expected[names])
    for site, own in table.groupby("site"):
        auc = metrics.roc_auc_score(own["sick"], own["risk"], sample_weight=own["w"])
        size = own["w"].sum() ** 2 / (own["w"] ** 2).sum()
        assert_allclose(found.loc[site, ["auc", "effective_size"]].astype(float), [auc, size])


@pytest.mark.parametrize("group", [None, "age"])
def test_equal_weights_of_any_size_change_nothing(group):
    table = scored(400, weak_shift=2.0).assign(w=250.0)
    plain, found = (
        audit("sick", "risk", "site", data=table, group=group, row_weight=w) for w in (None, "w")
    )

    assert_frame_equal(found.groups.drop(columns="effective_size"), plain.groups)
    assert_frame_equal(found.gaps, plain.gaps)
    assert_frame_equal(found.adaptation, plain.adaptation)


def test_a_weighted_mean_has_the_standard_error_of_a_jackknife():
    rng = np.random.default_rng(0)
    errors, w = rng.normal(size=400), rng.lognormal(size=400)
    labels = rng.normal(size=400)
    overall = audit(labels, labels + errors, ["a"] * 400, row_weight=w).overall
    left_out = (w @ errors - w * errors) / (w.sum() - w)

    half = (overall["bias_high"] - overall["bias_low"]) / 2
    assert half == pytest.approx(1.98 * np.sqrt(399) * left_out.std(), rel=0.03)


@pytest.mark.parametrize("oversampled", [True, False])
def test_a_weighted_share_is_covered_when_sampling_depends_on_the_outcome(oversampled):
    rng, runs = np.random.default_rng(0), 500
    hits = rng.uniform(size=(runs, 2000)) < 0.2
    chance = np.where(hits == oversampled, 0.4, 0.08)
    drawn = rng.uniform(size=hits.shape) < chance
    partition = Partition(np.nonzero(drawn)[0], runs, row_weights=1 / chance[drawn])

    low, high = Shares.of(partition, hits[drawn]).ends(0.05)

    assert ((low <= 0.2) & (high >= 0.2)).mean() >= 0.93


def test_rows_without_weight_are_left_out_and_wrong_weights_refused(run_cli, tmp_path):
    table = weighted(100).astype({"w": float})
    table.loc[:2, "w"] = [0, 0, np.nan]
    table.to_csv(path := tmp_path / "t.csv", index=False)
    flags = ["--label", "sick", "--scores", "risk", "--by", "sex", "--row-weight", "w"]

    found = audit("sick", "risk", "sex", data=table, row_weight="w")

    assert found.overall["rows"] == 97
    assert "1 row without a weight" in found.warnings[0].message
    assert "effective size" in html(found)
    assert run_cli("audit", path, *flags)[1].strip() == repr(found).partition("\n\nwarning:")[0]
    with pytest.raises(InputError, match=r"column 'w' has -1.* in row 1 "):
        audit("sick", "risk", "sex", data=table.assign(w=-1), row_weight="w")
    with pytest.raises(InputError, match=r"column 'w'.*a weight above 0"):
        audit("sick", "risk", "sex", data=table.assign(w=0), row_weight="w")


def test_ratios_are_fairlearns():
    table = scored(weak_shift=1.5)
    found = audit("sick", "risk", "site", data=table, adapt=False)
    given = {"y_true": table["sick"], "y_pred": table["risk"] >= 0.5}
    given["sensitive_features"] = table["site"]

    expected = [fair.demographic_parity_ratio(**given), fair.equalized_odds_ratio(**given)]
    assert_allclose(found.gaps.loc[["parity", "equalized_odds"], "ratio"], expected)
    assert found.groups["impact_ratio"].agg(["min", "max"]).tolist() == [expected[0], 1]
    assert np.isnan(found.gaps.loc["calibration", "ratio"])


@pytest.mark.parametrize("hits", [(12, 30), (3, 0), (40, 60)])
def test_a_ratio_ends_where_newcombes_interval_meets_zero(hits):
    tests = [stats.binomtest(k, n) for k, n in zip(hits, (40, 60), strict=True)]
    low, high = np.array([test.proportion_ci(method="wilson") for test in tests]).T
    a, b = value = np.array([test.statistic for test in tests])

    root = optimize.brentq(lambda r: a - r * b - np.hypot(a - low[0], r * (high[1] - b)), 0, 99)

    assert least_ratios(value, low, high)[0, 1] == pytest.approx(root)


@pytest.mark.parametrize("rates", [(0.3, 0.5), (0.4, 0.4, 0.4, 0.4), (0.05, 0.2, 0.2)])
def test_the_interval_of_the_smallest_ratio_covers(rates):
    rng, truth = np.random.default_rng(0), min(rates) / max(rates)
    shared, sizes = 0.05 / (len(rates) * (len(rates) - 1) / 2), np.full(len(rates), 80.0)
    draws = [Shares(rng.binomial(80, rates) / sizes, sizes) for _ in range(500)]

    found = pd.DataFrame([smallest_ratio([draw], 0.05, shared) for draw in draws])

    assert ((found["ratio_low"] <= truth) & (found["ratio_high"] >= truth)).mean() >= 0.93


@pytest.mark.parametrize(
    ("rows", "hired", "said"), [(2000, 0.3, "fails"), (2000, 0.48, "passes"), (20, 0.3, "unclear")]
)
def test_the_four_fifths_rule_needs_the_whole_interval(rows, hired, said):
    chosen = np.r_[np.arange(rows) < rows / 2, np.arange(rows) < hired * rows]
    found = audit(np.arange(2 * rows) % 2, chosen * 1, np.repeat(["m", "f"], rows), adapt=False)

    assert found.gaps.loc["parity", "ratio"] == pytest.approx(2 * hired)
    assert found.gaps["four_fifths"].unique().tolist() == ["", said]
    assert found.groups.loc["f", "four_fifths"] == said
    assert f"Four-fifths rule: {said}" in repr(found)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([-9999, 18, 40, 95], [-9999]),
        ([18, 40, 95, 998, 999], [998, 999]),
        ([1, 2, 99], [99]),
        ([-9, 1, 2, 5], [-9]),
        ([-99, 0, 52_000], [-99]),
        ([18, 40, 95, 99], []),
        ([-1, 0, 1], []),
        ([-99, -40, 0, 70], []),
    ],
)
def test_codes_for_missing_are_told_from_values(values, codes):
    assert missing_codes(np.array(values, dtype=float)) == codes


def test_a_code_in_an_attribute_is_named_until_it_is_declared():
    table = scored(300)
    table.loc[:19, "age"] = -9999
    named, declared = (audit("sick", "risk", "age", data=table, missing=m) for m in (None, -9999))

    assert "column 'age': is -9999 in 20 rows" in named.warnings[0].message
    assert "missing_code" not in [notice.code for notice in declared.warnings]
    assert declared.groups.loc["(missing)", "rows"] == named.groups.loc["(missing)", "rows"] == 20
    coded = table.assign(sick=table["sick"].astype(int).mask(table.index < 30, -9))
    assert audit("sick", "risk", "age", data=coded).groups["rows"].sum() == 270


def test_weights_reach_the_model_that_an_audit_fits():
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=90), np.arange(90) % 3 == 0
    table = pd.DataFrame({"x": x, "y": np.where(heavy, x, -x), "w": np.where(heavy, 500, 1)})
    table["site"] = ["a", "b"] * 45

    for estimator in (None, LinearRegression()):
        options = {"estimator": estimator, "ignore": "site", "row_weight": "w", "adapt": False}
        assert audit("y", by="site", data=table, **options).overall["mae"] < 0.05

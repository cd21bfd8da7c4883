import json

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from sklearn import metrics

from taskscope import InputError
from taskscope.subgroups import audit
from tests.subgroups.cases import scored

VERDICTS = {"gap", "within_margin", "too_little_data"}


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.mark.parametrize("by", [["site"], ["site", "sex"]], ids=" & ".join)
def test_gaps_agree_with_fairlearn(by):
    table = scored(400, weak_shift=1)
    gaps = audit("sick", "risk", ["site", "sex"], data=table).gaps.loc[" & ".join(by), "gap"]

    for name, theirs in {
        "parity": fair.demographic_parity_difference,
        "equal_opportunity": fair.equal_opportunity_difference,
        "equalized_odds": fair.equalized_odds_difference,
    }.items():
        expected = theirs(table["sick"], (table["risk"] >= 0.5) * 1, sensitive_features=table[by])
        assert gaps[name] == pytest.approx(expected)


def test_metrics_by_group_agree_with_scikit_learn_and_scipy():
    table = scored()
    row = audit(table["sick"], table["risk"], table["site"]).groups.loc["b"]
    own = table[table["site"] == "b"]
    found = own.loc[own["sick"] == 1, "risk"] >= 0.5
    wilson = stats.binomtest(int(found.sum()), len(found)).proportion_ci(method="wilson")

    assert row["auc"] == pytest.approx(metrics.roc_auc_score(own["sick"], own["risk"]))
    assert row["brier"] == pytest.approx(metrics.brier_score_loss(own["sick"], own["risk"]))
    assert row["calibration"] == pytest.approx(own["risk"].mean() - own["sick"].mean())
    assert (row["true_positive_rate_low"], row["true_positive_rate_high"]) == pytest.approx(wilson)
    assert (row["rows"], row["positives"]) == (len(own), len(found))


def test_each_verdict_is_given_where_it_is_due():
    def verdicts(table):
        result = audit("sick", "risk", "site", data=table)
        return result.gaps["verdict"], result.groups["verdict"]

    assert all(set(found) == {"too_little_data"} for found in verdicts(scored(150)))
    assert all(set(found) == {"within_margin"} for found in verdicts(scored(40_000)))
    gaps, groups = verdicts(scored(3000, weak_shift=1.5))
    assert gaps["equal_opportunity"] == gaps["equalized_odds"] == groups["c"] == "gap"
    assert gaps["auc"] != "gap"


def test_a_sure_but_small_gap_is_within_the_margin():
    gaps = audit("sick", "risk", "site", data=scored(60_000, weak_shift=0.12)).gaps
    assert gaps.loc["calibration", "p_adjusted"] < 0.01
    assert gaps.loc["calibration", "verdict"] == "within_margin"


def test_repeated_rows_count_as_one_person():
    table = scored(300, weak_shift=1).rename_axis("person").reset_index()
    repeated = table.loc[table.index.repeat(np.arange(300) % 7 + 1)]
    once = audit("sick", "risk", ["site", "sex"], data=table)
    often = audit("sick", "risk", ["site", "sex"], data=repeated, group="person")

    assert_frame_equal(often.groups.drop(columns="rows"), once.groups.drop(columns="rows"))
    assert_frame_equal(often.gaps, once.gaps)


def test_awkward_groups_get_a_row_that_says_so():
    table = scored(300)
    table.loc[:0, "site"] = "lone"
    table.loc[1:8, ["site", "sick"]] = "healthy", 0
    table.loc[9:60, "site"] = None
    result = audit("sick", "risk", "site", data=table)
    groups = result.groups

    assert "only one row" in groups.loc["lone", "note"]
    assert "only one class" in groups.loc["healthy", "note"]
    assert "name is missing" in groups.loc["(missing)", "note"]
    assert np.isnan(groups.loc["healthy", "auc"])
    assert {*groups["verdict"], *result.gaps["verdict"]} <= VERDICTS
    assert {"one_row", "one_class", "missing_name"} <= codes(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_tiny_group_forbids_a_clean_bill_unless_it_is_left_out():
    table = scored(40_000)
    table.loc[:0, "site"] = "lone"
    assert set(audit("sick", "risk", "site", data=table).gaps["verdict"]) == {"too_little_data"}
    result = audit("sick", "risk", "site", data=table, min_rows=10)
    assert set(result.gaps["verdict"]) == {"within_margin"}
    assert "not compared" in result.groups.loc["lone", "note"]


@pytest.mark.parametrize("kind", ["two classes", "three classes", "numbers"])
def test_degenerate_inputs_never_crash_or_lack_a_verdict(kind):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows, classes = rng.choice([1, 2, 5, 30, 90]), 2 + (kind == "three classes")
        labels = rng.integers(classes, size=rows)
        scores = np.eye(classes)[labels] * (seed % 3) + rng.uniform(size=(rows, classes)) * (
            seed % 2
        )
        settings = {"classes": range(classes)}
        if kind == "numbers":
            scores, settings = labels + scores[:, 0] * (seed % 5), {"kind": "regression"}
        by = {"u": rng.integers(rng.choice([1, 2, 9]), size=rows), "v": labels}
        people = rng.integers(rows, size=rows) if seed % 4 == 0 else None
        result = audit(labels, scores, by, group=people, min_rows=seed % 7, **settings)

        assert {*result.groups["verdict"], *result.gaps["verdict"]} <= VERDICTS
        assert json.dumps(result.to_dict(), allow_nan=False)
        assert result.finding in repr(result)


def test_a_perfect_ranking_is_still_compared():
    table = scored(600)
    table["risk"] = table["risk"].where(table["site"] != "a", 0.1 + 0.8 * table["sick"])
    result = audit("sick", "risk", "site", data=table)

    assert result.groups.loc["a", "auc_low"] < result.groups.loc["a", "auc"] == 1
    assert result.gaps.loc["auc", "verdict"] == "gap"


def test_numbers_are_cut_into_bands():
    table = scored()
    cut = audit("sick", "risk", "age", data=table, bins={"age": [40, 65]}).groups["rows"]
    quarters = audit("sick", "risk", "age", data=table).groups["rows"]

    assert cut.index.tolist() == ["under 40", "40 to under 65", "65 and over"]
    assert cut["40 to under 65"] == table["age"].between(40, 64).sum()
    assert_allclose(quarters, [300] * 4, rtol=0.1)
    assert len(audit("sick", "risk", "age", data=table, categorical="age").groups) == 70


def test_a_gap_that_only_an_intersection_shows_is_found():
    table = scored(3000).query("site != 'c'")
    sign = np.where((table["site"] == "a") == (table["sex"] == "male"), 1, -1)
    table["risk"] = special.expit(special.logit(table["risk"].clip(0.001, 0.999)) + sign)
    result = audit("sick", "risk", ["site", "sex"], data=table)
    found = result.gaps.query("verdict == 'gap'").index.get_level_values("attribute")

    assert set(found) == {"site & sex"}
    assert "by site & sex" in result.finding


def test_many_classes_are_matched_to_their_columns_by_name():
    rng = np.random.default_rng(0)
    chances = special.softmax(2 * rng.normal(size=(900, 3)), axis=1)
    names, by = np.array(["ant", "bee", "cat"]), np.repeat(["x", "y"], 450)
    labels = names[(rng.uniform(size=(900, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    chances[by == "y"] = chances[by == "y"][:, [1, 0, 2]]
    scores = pd.DataFrame(chances, columns=[f"p_{name}" for name in names]).iloc[:, ::-1]
    result = audit(labels, scores, by)
    row, decided = result.groups.loc["x"], names[chances.argmax(axis=1)]
    recalls = [metrics.recall_score(labels[by == g], decided[by == g], average=None) for g in "xy"]

    expected = metrics.roc_auc_score(labels[:450], chances[:450], multi_class="ovr")
    assert row["auc"] == pytest.approx(expected)
    assert row["true_positive_rate[bee]"] == pytest.approx(recalls[0][1])
    assert result.gaps.loc["equal_opportunity", "gap"] == pytest.approx(np.ptp(recalls, 0).max())
    assert result.groups.loc["y", "verdict"] == "gap"
    assert_allclose(audit(labels, decided, by).groups["accuracy"], result.groups["accuracy"])


def test_regression_finds_a_biased_group_and_what_recalibrating_gains():
    rng = np.random.default_rng(0)
    by, scores = np.repeat([7, 10], [1500, 500]), 5 * rng.normal(size=2000)
    labels = scores + rng.normal(size=2000) + (by == 10)
    result = audit(labels, scores, by)
    errors = (scores - labels)[by == 10]
    interval = stats.ttest_1samp(errors, 0).confidence_interval()

    assert result.groups.loc[10, "mae"] == pytest.approx(np.abs(errors).mean())
    assert result.groups.loc[10, ["bias_low", "bias_high"]].tolist() == pytest.approx(interval)
    assert result.groups["verdict"].tolist() == ["within_margin", "gap"]
    assert result.finding.endswith("It is weak for group = 10.")
    # An offset of 1 beside noise of variance 1 is half of the squared error.
    assert result.adaptation.loc[10, "low"] < 0.5 < result.adaptation.loc[10, "high"]
    assert result.adaptation.loc[10, "verdict"] == "helps"


def test_recalibrating_helps_shifted_scores_and_not_a_harder_group():
    table = scored(3000, weak_shift=2)
    assert audit("sick", "risk", "site", data=table).adaptation.loc["c", "verdict"] == "helps"
    hard = table["site"] == "c"
    table.loc[hard, "risk"] = table.loc[hard, "sick"].mean()
    assert audit("sick", "risk", "site", data=table).adaptation.loc["c", "gain"] < 0.005


def test_every_form_of_input_gives_one_audit(tmp_path):
    table = scored(300, weak_shift=2)
    expected = audit("sick", "risk", ["site", "sex"], data=table).groups
    words = table.assign(sick=table["sick"].map({1: "ja", 0: "nein"}))
    words.loc[200:, "sex"] = words["sex"].str.upper() + "."
    words.to_csv(tmp_path / "saved.csv", sep=";", decimal=",", encoding="utf-16")
    both = np.c_[1 - table["risk"], table["risk"]]

    for result in (
        audit("Sick", "risk", ["site", "sex"], data=tmp_path / "saved.csv"),
        audit(table["sick"].tolist(), both, [table["site"], table["sex"]]),
        audit(table["sick"] == 1, table["risk"].to_numpy(), dict(table[["site", "sex"]])),
    ):
        assert_frame_equal(result.groups.drop(columns="note"), expected.drop(columns="note"))


def test_scores_that_were_perhaps_misread_are_warned_of():
    table = scored(300)
    named = table["sick"].map({1: "cancer", 0: "healthy"})
    logits = audit(table["sick"], special.logit(table["risk"].clip(0.01, 0.99)), table["site"])

    assert "reversed" in codes(audit(named, table["risk"], table["site"]))
    assert not codes(audit(named, table["risk"], table["site"], positive="cancer"))
    assert "one_decision" in codes(audit(table["sick"], table["risk"] / 3, table["site"]))
    assert "rows_dropped" in codes(audit(table["sick"], table["risk"].shift(), table["site"]))
    assert (codes(logits), logits.threshold) == ({"threshold"}, 0)
    assert "calibration" not in logits.groups


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"by": None}, "by="),
        ({"scores": "site"}, "the classes are"),
        ({"scores": ["risk", "age", "sick"]}, "3 columns of scores for the 2 classes"),
        ({"positive": "yes"}, "not among the labels"),
        ({"bins": {"site": [1]}}, "no numbers"),
        ({"by": "age", "bins": 1}, "number of bands"),
        ({"measures": "mae"}, "no measure 'mae'"),
        ({"confidence": 95}, "such as 0.95"),
        ({"threshold": float("nan")}, "must be a finite number"),
        ({"ignore": "age"}, "one or the other"),
        ({"data": None}, "as data="),
        ({"data": None, "labels": [0, 1], "scores": [0.5], "by": [1, 2]}, "differ in number"),
        ({"data": None, "labels": [], "scores": [], "by": []}, "no rows"),
    ],
)
def test_mistakes_get_a_message(change, message):
    arguments = {"labels": "sick", "scores": "risk", "by": "site", "data": scored(100)}
    with pytest.raises(InputError, match=message):
        audit(**arguments | change)


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "float32"])
def test_scores_in_a_tensor_of_any_precision_equal_those_in_an_array(precision):
    torch, data = pytest.importorskip("torch"), scored(200)
    scores = torch.tensor(data["risk"].to_numpy(), requires_grad=True).to(getattr(torch, precision))
    found, expected = (
        audit(data["sick"], one, by=data["site"]).to_dict() for one in (scores, scores.tolist())
    )
    assert found == expected


@pytest.mark.parametrize("pattern", ["{}_prob", "P({})"])
def test_columns_are_matched_to_classes_whatever_stands_around_their_names(pattern):
    rng = np.random.default_rng(0)
    good = rng.random(400)
    labels = np.where(rng.random(400) < good, "good", "bad")
    scores = pd.DataFrame({pattern.format("good"): good, pattern.format("bad"): 1 - good})
    found = audit(labels, scores, np.repeat(["x", "y"], 200)).groups.loc["x", "auc"]
    assert found == pytest.approx(metrics.roc_auc_score(labels[:200] == "good", good[:200]))

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import taskscope as ts
from benchmarks import subgroups_heart
from taskscope.subgroups import adapt, audit
from tests.subgroups.cases import with_a_contrary_group


def test_selection_among_noise_finds_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 300))).assign(y=[0, 1] * 40, site=[1] * 40 + [2] * 40)
    selecting = make_pipeline(SelectKBest(k=10), LogisticRegression())
    result = audit("y", by="site", data=table, estimator=selecting, ignore="site")
    assert result.overall["auc_low"] < 0.5


def test_a_persons_rows_stay_in_one_fold():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(60, 3))).assign(y=[0, 1] * 30, person=range(60))
    table = pd.concat([people] * 4).assign(site=lambda rows: rows["person"] // 30)
    settings = {"by": "site", "data": table, "estimator": KNeighborsClassifier(1), "adapt": False}

    assert audit("y", **settings, ignore="person").overall["accuracy"] > 0.95
    assert audit("y", **settings, group="person").overall["accuracy"] < 0.7


def test_the_audit_says_what_adapting_would_gain():
    result = audit("y", by="site", data=with_a_contrary_group(), ignore="site")

    assert result.groups["verdict"].to_dict()["few"] == "gap"
    assert result.adaptation.loc["few", ["verdict", "method"]].tolist() == ["helps", "advise"]
    assert result.adaptation.loc["few", "gain"] > 0.7


def test_adapting_fits_the_groups_own_rule(tmp_path):
    table, new = with_a_contrary_group(rows=(70, 25)), with_a_contrary_group(1, (0, 200))
    result = adapt(table, label="y", by="site", target="few")

    assert result.is_adapted
    assert np.mean((result.model.predict(new) - new["y"]) ** 2) < 0.3
    assert result.advice.sources.index.tolist() == ["many"]
    assert json.loads(json.dumps(result.to_dict()))["format"] == 1
    assert "Adapt to few" in ts.write_report(result, tmp_path / "page.html").read_text("utf-8")


def test_adapting_renames_once_where_a_new_name_is_another_columns_old_one():
    table = with_a_contrary_group(rows=(70, 25)).assign(subgroup=np.arange(95) % 7)
    first = table.columns.drop(["y", "site", "subgroup"])[0]
    names = {"subgroup": "w", first: "subgroup"}
    named = table.rename(columns=names)
    asked = {"label": "y", "by": "site", "target": "few"}

    expected = adapt(named, **asked).model.predict(named)
    assert adapt(table, **asked, rename=names).model.predict(table) == pytest.approx(expected)


def test_no_adaptation_wins_where_adapting_is_worse(monkeypatch):
    table = with_a_contrary_group(rows=(90, 0)).assign(site=["u", "v", "w"] * 30)
    monkeypatch.setattr(
        "taskscope.subgroups.adapting.gains.advised_scores", lambda *_: np.zeros((30, 1))
    )
    result, new = adapt(table, label="y", by="site", target="v"), with_a_contrary_group(1, (99, 0))

    assert (result.is_adapted, result.verdict) == (False, "hurts")
    assert result.model is not result.advice.model
    assert np.mean((result.model.predict(new.assign(site="v")) - new["y"]) ** 2) < 0.15


@pytest.mark.parametrize(("target", "message"), [("fwe", "'few'"), ("few", "10 labeled people")])
def test_adapting_refuses_a_group_it_cannot_judge(target, message):
    with pytest.raises(ts.InputError, match=message):
        adapt(with_a_contrary_group(rows=(30, 6)), label="y", by="site", target=target)


def test_heart_shows_the_gaps_between_hospitals_and_sexes(real_data):
    result = audit("label", by=["task", "sex"], data=real_data / "heart.csv.gz", adapt=False)

    assert result.gaps.loc[("task", "auc"), "verdict"] == "gap"
    assert result.gaps.loc[("sex", "auc"), "verdict"] != "gap"
    assert result.gaps.loc[("sex", "equal_opportunity"), "verdict"] == "gap"
    assert result.gaps.loc[("sex", "equal_opportunity"), "lowest"] == "female"
    assert [one.source for one in result.warnings if one.code == "thin"] == ["switzerland"]
    assert "8 negatives" in result.groups.loc[("task", "switzerland"), "note"]


def test_heart_has_its_reference_values_under_logistic_regression(real_data):
    table = pd.read_csv(real_data / "heart.csv.gz")
    X = table.iloc[:, 2:12].replace({"chol": {0: np.nan}, "trestbps": {0: np.nan}})
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    words = (OneHotEncoder(handle_unknown="ignore"), ["sex", "cp", "restecg"])
    model = make_pipeline(make_column_transformer(words, remainder=numbers), LogisticRegression())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(model, X, table["label"], cv=folds, method="predict_proba")
    result = audit(table["label"], scores, table[["task", "sex"]])
    hospitals, sexes = result.groups.loc["task"], result.groups.loc["sex"]

    # The reference values were made with other folds.
    assert result.overall["auc"] == pytest.approx(0.877, abs=0.015)
    assert hospitals["auc"].tolist() == pytest.approx([0.876, 0.897, 0.749, 0.768], abs=0.04)
    assert hospitals.loc["switzerland", "auc_se"] == pytest.approx(0.10, abs=0.02)
    assert result.gaps.loc[("task", "auc"), "p_value"] < 0.01
    assert sexes["auc"].tolist() == pytest.approx([0.870, 0.853], abs=0.03)
    assert sexes["true_positive_rate"].tolist() == pytest.approx([0.62, 0.86], abs=0.06)


def test_twenty_swiss_labels_do_better_through_adapt_than_by_weighting(real_data):
    *baselines, adapted = subgroups_heart.losses(subgroups_heart.read(real_data), "switzerland", 0)

    # Sources only, pooled, and weighted with alpha 1 and 10. The references are means of 20 draws.
    assert baselines[:2] == pytest.approx([0.556, 0.527], abs=0.04)
    assert baselines[2:] == pytest.approx([0.341, 0.428], abs=0.15)
    assert adapted < min(baselines)


def test_a_pickle_of_the_first_release_finds_the_class_of_an_adaptation():
    assert pickle.loads(b"ctaskscope.subgroups.adapting\nAdaptation\n.").__name__ == "Adaptation"

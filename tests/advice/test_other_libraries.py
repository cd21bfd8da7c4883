"""What other libraries ask of their input, and what their settings do to ours."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

import taskscope as ts
from taskscope.advice.estimator.fitting import _weighable, fit_estimator

QUICK = {"n_estimators": 3, "learning_rate": 1.0}
BOOSTERS = {
    "lightgbm": (
        LGBMRegressor,
        LGBMClassifier,
        {"verbose": -1, "min_child_samples": 2, "n_jobs": 1},
    ),
    "xgboost": (XGBRegressor, XGBClassifier, {"n_jobs": 1}),
    "catboost": (
        CatBoostRegressor,
        CatBoostClassifier,
        {"silent": True, "allow_writing_files": False, "thread_count": 1, "one_hot_max_size": 9},
    ),
}


def booster(library, *, classes):
    return BOOSTERS[library][classes](**QUICK, **BOOSTERS[library][2])


def awkward(rows=60, seed=0):
    """The ward decides the label. Every other column is something that a booster refuses."""
    rng = np.random.default_rng(seed)
    ward = np.resize(["east", "west", "north"], rows)
    return pd.DataFrame(
        {
            "ward": ward,
            "emb": list(rng.normal(size=(rows, 2))),
            "dose <mg>: a, b": rng.normal(size=rows),
            "a b": pd.Categorical(rng.choice([0.5, 1.5, np.nan], rows)),
            "a_b": pd.array(rng.choice([True, False, None], rows), dtype="boolean"),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=rows), "D"),
            "y": pd.Series(ward).map({"east": "mild", "west": "severe", "north": "none"}),
        }
    )


@pytest.mark.parametrize("library", BOOSTERS)
@pytest.mark.parametrize("saved", [False, True], ids=["frame", "parquet"])
def test_a_booster_takes_any_columns_names_and_classes(library, saved, tmp_path):
    target, new = awkward(), awkward(9, seed=1).iloc[::-1]
    if saved:
        target.astype({"ward": "category"}).to_parquet(target := tmp_path / "target.parquet")

    model = ts.advise(target, label="y", estimator=booster(library, classes=True)).model
    model = pickle.loads(pickle.dumps(model))

    assert model.predict(new).tolist() == new["y"].tolist()
    assert model.predict(new[:1]).tolist() == ["none"]
    with pytest.warns(UserWarning, match="not seen 'south'"):
        assert np.isfinite(model.predict_proba(new.assign(ward="south"))).all()


@pytest.mark.parametrize("library", BOOSTERS)
@pytest.mark.parametrize("wrapper", ["none", "search", "calibrator", "pipeline"])
def test_a_wrapped_booster_gets_its_weights_and_a_subset_of_the_classes(library, wrapper):
    frame = pd.DataFrame({"k": ["u", "v"] * 30, "emb[0]": 0.0})
    estimator = {
        "none": lambda learner: learner,
        "search": lambda learner: GridSearchCV(learner, {"max_depth": [2]}, cv=2),
        "calibrator": lambda learner: CalibratedClassifierCV(learner, cv=2),
        "pipeline": make_pipeline,
    }[wrapper](booster(library, classes=True))
    # Unweighted, u is mostly class 0. The weights make it class 2, and v class 0.
    y = np.resize([0, 2, 0, 2, 2, 0], 60)
    weights = np.resize([0.1, 0.1, 0.1, 0.1, 5, 5], 60)

    fitted = fit_estimator(estimator, frame, y, weights, classes=("a", "b", "c"), seed=0)

    assert fitted.respond(frame[:2]).argmax(axis=1).tolist() == [2, 0]


def two_classes(low, high):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    return pd.DataFrame({"x": x, "y": np.where(x + noise / 2 > 0, high, low)})


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (("9", "10"), {}),
        (("no", "yes"), {"class_names": ["yes", "no"]}),
        (("no", "yes"), {"class_weights": {"yes": 2, "no": 1}}),
    ],
)
def test_probabilities_follow_the_estimators_own_order_of_classes(labels, options):
    table, learner = two_classes(*labels), booster("catboost", classes=True).set_params(**options)
    model = ts.advise(table, label="y", estimator=learner).model
    likeliest = model.classes_[model.predict_proba(table).argmax(axis=1)]

    assert (likeliest.astype(str) == table["y"]).mean() > 0.8
    assert (model.predict(table) == likeliest).all()


def test_a_threshold_of_the_estimator_decides_the_class():
    table = two_classes("no", "yes")
    cautious = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    model = ts.advise(table, label="y", estimator=cautious).model
    risks = model.predict_proba(table)[:, 1]

    assert ((risks > 0.5) & (risks < 0.9)).any()
    assert ((model.predict(table) == "yes") == (risks >= 0.9)).all()


def scaled(learner):
    return make_pipeline(StandardScaler(), learner)


LINEAR, NEAR = LogisticRegression(), KNeighborsClassifier()
WRAPPED = {
    "tuned threshold": TunedThresholdClassifierCV(scaled(LINEAR), cv=2, thresholds=9),
    "calibrated pipeline": CalibratedClassifierCV(scaled(LINEAR), cv=2),
    "named scorer": GridSearchCV(scaled(LINEAR), {}, scoring="neg_log_loss", cv=2),
    "unweighted scorer": GridSearchCV(LINEAR, {}, scoring=make_scorer(lambda y, p: 0.0), cv=2),
    "several scorers": GridSearchCV(LINEAR, {}, scoring=["accuracy", "f1"], refit="f1", cv=2),
    "searched step": GridSearchCV(scaled(LINEAR), {"logisticregression": [LinearSVC()]}, cv=2),
    "voting": VotingClassifier([("a", scaled(LINEAR)), ("b", LINEAR)]),
    "stacking": StackingClassifier([("a", scaled(LINEAR))], cv=2),
    "bagging": BaggingClassifier(scaled(LINEAR), n_estimators=3),
    "one against the rest": OneVsRestClassifier(scaled(LINEAR)),
    "own search": scaled(RidgeClassifierCV()),
    "adaboost": AdaBoostClassifier(n_estimators=2),
    "piped adaboost": scaled(AdaBoostClassifier(n_estimators=2)),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_weights_reach_the_learners_within_a_wrapper(name):
    # Unweighted, the class is mostly x. The weights make it the opposite.
    frame = pd.DataFrame({"x": np.resize([0.0, 1.0], 60)})
    y, weights = np.resize([0, 1, 0, 1, 1, 0], 60), np.resize([0.1, 0.1, 0.1, 0.1, 5, 5], 60)

    fitted = fit_estimator(WRAPPED[name], frame, y, weights, classes=(0, 1), seed=0)

    assert fitted.decide(frame[:2]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "estimator",
    [
        scaled(NEAR),
        CalibratedClassifierCV(NEAR),
        GridSearchCV(NEAR, {}),
        VotingClassifier([("a", LINEAR), ("b", NEAR)]),
    ],
)
def test_a_wrapper_takes_no_weights_if_one_of_its_learners_takes_none(estimator):
    assert _weighable(estimator)[1] is None


@pytest.mark.parametrize("named", [["n"], [1]])
def test_catboost_keeps_the_categories_that_the_user_named(named):
    frame = pd.DataFrame({"k": ["u", None] * 15, "n": [1, 2, np.nan] * 10})
    y, learner = np.arange(30.0) % 3, booster("catboost", classes=False)

    learner.set_params(cat_features=named)
    fitted = fit_estimator(learner, frame, y, np.ones(30), classes=(), seed=0)

    assert fitted.estimator.get_cat_feature_indices() == [0, 1]
    assert_allclose(fitted.respond(frame)[:, 0], y, atol=0.1)
    assert learner.get_params()["cat_features"] == named


def test_a_pipeline_keeps_the_names_that_it_asks_for():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["e[0]", "e[1]"])
    y, learner = frame["e[1]"].to_numpy(), booster("lightgbm", classes=False)
    chosen = make_column_transformer(("passthrough", ["e[1]"]))

    for first in (chosen, StandardScaler().set_output(transform="pandas")):
        pipeline = make_pipeline(first, learner)
        fitted = fit_estimator(pipeline, frame, y, np.ones(40), classes=(), seed=0)
        assert np.corrcoef(fitted.respond(frame)[:, 0], y)[0, 1] > 0.95


def test_an_audit_takes_a_booster_too():
    estimator = booster("xgboost", classes=True)
    found = ts.subgroups.audit("y", by="a_b", data=awkward(), estimator=estimator)
    assert found.overall["accuracy"] == 1


@pytest.mark.parametrize(
    "setting",
    [
        lambda: sklearn.config_context(transform_output="pandas"),
        lambda: joblib.parallel_config("multiprocessing", n_jobs=2),
    ],
    ids=["pandas output", "multiprocessing"],
)
def test_other_libraries_settings_change_no_result(setting):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=70), "site": ["a", "b"] * 35})
    table["note"] = [" ".join(rng.choice(list("abcdefgh"), 6)) for _ in range(70)]
    table["y"] = table["x"] + rng.normal(size=70)

    def results():
        advice = ts.advise(table[:20], [table[20:]], label="y")
        audit = ts.subgroups.audit("y", by="site", data=table.drop(columns="note"))
        harmonizer = ts.subgroups.Harmonizer("site", smooth="x")
        harmonized = harmonizer.fit_transform(table[["site", "x", "y"]])
        return np.r_[advice.model.predict(table), audit.groups["mae"], harmonized["y"]]

    expected = results()
    with setting():
        assert_allclose(results(), expected)

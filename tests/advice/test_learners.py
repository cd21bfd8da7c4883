import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import taskscope as ts
from tests.advice.made import SLOPES, codes, shuffled, squared_error, table

TARGET, UNSEEN = table(30, 0), table(2000, 9)
SOURCES = {"shifted": table(300, 1, offset=5.0), "reversed": table(300, 2, slopes=-SLOPES)}
STACKED = pd.concat([f.assign(site=k) for k, f in {"t": TARGET, **SOURCES}.items()])
X, Y, SITE = STACKED.drop(columns=["y", "site"]), STACKED["y"], STACKED["site"]


@pytest.fixture(scope="module")
def advice():
    estimator = make_pipeline(StandardScaler(), LinearRegression())
    return ts.advise(TARGET, SOURCES, label="y", estimator=estimator)


def test_a_pipeline_gets_verdicts_weights_and_a_model_that_pickles(advice, tmp_path):
    assert advice.sources.loc["shifted", "chance"] > 0.9
    assert advice.sources.loc["reversed", ["verdict", "weight"]].tolist() == ["hurts", 0]
    assert squared_error(pickle.loads(pickle.dumps(advice.model)), UNSEEN) < 1.2
    assert "model_not_saved" in codes(advice)
    advice.save(tmp_path)
    assert (tmp_path / "report.html").exists()
    with pytest.raises(ts.InputError, match="pickle"):
        ts.load_model(tmp_path)


@pytest.mark.xfail(reason="At 30 labels the interval of this gain still reaches below 0.")
def test_a_large_twin_is_said_to_help_a_pipeline(advice):
    assert advice.sources.loc["shifted", "verdict"] == "helps"


def test_the_score_alone_is_the_learners_own_cross_validation():
    advice = ts.advise(table(5, 0), [], label="y", estimator=Ridge())
    features, y = table(5, 0).drop(columns="y"), table(5, 0)["y"]
    refit = sklearn.model_selection.cross_val_predict(Ridge(), features, y, cv=5)
    assert advice.scores.loc["alone", "value"] == pytest.approx(np.mean((refit - y) ** 2))


def test_lightgbm_gets_categories_and_gaps_untouched():
    def untidy(rows, seed):
        frame = table(rows, seed, classes=2)
        ward = pd.Categorical(np.where(frame["x1"] > 0, "north", f"south {seed % 2}"))
        return frame.assign(ward=ward, x0=frame["x0"].mask(frame["x9"] > 1))

    estimator = LGBMClassifier(n_estimators=15, verbose=-1, n_jobs=1)
    advice = ts.advise(untidy(50, 0), [untidy(500, 1)], label="y", estimator=estimator)
    assert list(advice.sources["verdict"]) == ["helps"]
    assert (advice.model.predict(untidy(500, 2)) == untidy(500, 2)["y"]).mean() > 0.7


def test_an_estimator_sees_values_as_they_were_given():
    seen = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(X)
            return self

        def predict(self, X):
            return np.zeros(len(X))

    target = TARGET.assign(ward=[" North", None, "south"] * 10)
    ts.advise(target, [], label="y", estimator=Spy())
    pd.testing.assert_frame_equal(seen[-1], target.drop(columns="y"), check_like=True)


def test_a_learner_without_sample_weights_is_served_by_subsampling():
    sources = {"same": table(600, 1), "noise": shuffled(table(600, 2))}
    advice = ts.advise(TARGET, sources, label="y", estimator=KNeighborsRegressor())
    assert advice.sources.loc["same", "weight"] > advice.sources.loc["noise", "weight"] == 0


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Ridge, "Pass an instance"),
        (LogisticRegression(), "read as regression"),
        (Ridge(), "Pipeline"),
    ],
)
def test_an_unsuitable_estimator_is_explained(estimator, message):
    with pytest.raises(ts.InputError, match=message):
        ts.advise(TARGET.assign(ward=["a", "b"] * 15), [], label="y", estimator=estimator)


@parametrize_with_checks([ts.TransferRegressor(), ts.TransferClassifier()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_the_estimator_is_the_model_that_advise_returns():
    fitted = ts.TransferRegressor("t", random_state=0).fit(X, Y, task=SITE)
    model = ts.advise(TARGET, SOURCES, label="y").model
    assert_allclose(fitted.predict(UNSEEN.iloc[:, ::-1]), model.predict(UNSEEN))


def test_a_grid_search_over_a_pipeline_routes_the_task():
    pipeline = make_pipeline(StandardScaler(), ts.TransferRegressor("t", random_state=0))
    grid = {"standardscaler__with_std": [True, False]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=ts.TargetKFold(2, target="t"), error_score="raise")
        search.fit(X, Y, task=SITE)
    assert search.score(UNSEEN.drop(columns="y"), UNSEEN["y"]) > 0.7


def test_target_k_fold_tests_each_target_row_once_and_trains_on_all_else():
    folds = list(ts.TargetKFold(3, target="t", shuffle=True).split(X, Y, task=SITE))
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(30))
    assert all(sorted([*train, *test]) == list(range(630)) for train, test in folds)


@pytest.mark.parametrize(("target", "message"), [(None, "Set target="), ("T", "No task is named")])
def test_a_missing_or_unknown_target_is_explained(target, message):
    with pytest.raises(ts.InputError, match=message):
        ts.TransferRegressor(target).fit(X, Y, task=SITE)


def test_class_weights_apply_to_the_class_that_they_name():
    target = table(60, 0, classes=2)
    estimator = LogisticRegression(class_weight={"well": 50})
    model = ts.advise(target, [], label="y", estimator=estimator).model
    direct = estimator.fit(target.drop(columns="y"), target["y"])
    assert_allclose(model.predict_proba(UNSEEN), direct.predict_proba(UNSEEN.drop(columns="y")))


def test_a_classifier_without_probabilities_is_ranked_by_its_margins():
    target = table(100, 0, classes=2)
    aucs = [
        ts.advise(target, [], label="y", estimator=estimator, metric="auc").scores["value"].iloc[0]
        for estimator in (RidgeClassifier(), LogisticRegression())
    ]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.03)


def test_counts_stay_counts_when_a_source_is_brought_to_the_targets_level():
    def counts(rows, seed, level):
        frame = table(rows, seed, slopes=SLOPES[:3])
        return frame.assign(y=np.random.default_rng(seed).poisson(level * np.exp(frame["x0"] / 2)))

    options = {"label": "y", "kind": "regression", "estimator": PoissonRegressor()}
    advice = ts.advise(counts(30, 0, 3), [counts(200, 1, 6)], **options)
    assert advice.model.predict(counts(500, 2, 3)).mean() == pytest.approx(3.4, abs=0.8)


def test_an_estimators_failure_to_predict_is_explained():
    with pytest.raises(ts.InputError, match="could not predict"):
        ts.advise(table(12, 0), [], label="y", estimator=KNeighborsRegressor(10))


def test_a_target_without_tasks_draws_a_warning():
    with pytest.warns(UserWarning, match="got no task="):
        ts.TransferRegressor("t").fit(X[:30], Y[:30])


def test_target_k_fold_holds_a_group_out_of_every_task():
    people = np.arange(630) % 10
    for train, test in ts.TargetKFold(2, target="t").split(X, Y, groups=people, task=SITE):
        assert len(test) == 15
        assert len(train) == 315
        assert not set(people[train]) & set(people[test])


def test_weights_that_follow_the_label_do_not_shift_a_twin():
    def sampled(rows, seed):
        every = table(rows, seed, slopes=SLOPES[:3])
        every = every.assign(w=np.where(every["y"] > 1, 1, 6))
        return every[every.index % every["w"] == 0]

    new, errors = table(4000, 9, slopes=SLOPES[:3]), []
    for seed in range(4):
        target, source = sampled(250, seed), sampled(1500, 10 + seed)
        advice = ts.advise(target, [source], label="y", row_weight="w", estimator=Ridge())
        assert advice.sources["weight"].item() > 0
        errors.append(np.mean(advice.model.predict(new) - new["y"]))
    assert abs(np.mean(errors)) < 0.1


def test_the_stated_accuracy_is_that_of_the_learners_own_threshold():
    learner = FixedThresholdClassifier(LogisticRegression(), threshold=0.03)
    target, new = (table(rows, rows, slopes=SLOPES[:3], classes=2) for rows in (200, 3000))
    advice = ts.advise(target, label="y", estimator=learner, metric="accuracy")
    truth = np.mean(advice.model.predict(new) == new["y"])
    assert advice.scores.loc["advised", "value"] == pytest.approx(truth, abs=0.08)
    assert truth < 0.65


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_learner_that_refuses_to_route_weights_is_fitted():
    target, source, new = (table(rows, rows, classes=2) for rows in (60, 300, 2000))
    advice = ts.advise(target, [source], label="y", estimator=LogisticRegressionCV(Cs=2, cv=2))
    assert np.mean(advice.model.predict(new) == new["y"]) > 0.75

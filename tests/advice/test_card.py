"""The model card, against scikit-learn, statsmodels and planted truths."""

import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import taskscope as ts
from taskscope.advice.card.calibration import calibration_table
from taskscope.advice.card.metrics import metric_table
from taskscope.advice.card.rows import HeldOutRows
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.likelihoods import choose_likelihood
from taskscope.engine.likelihoods.concordance import concordance
from taskscope.report.writing import html
from tests.advice.made import GRADES, OUTCOMES, SLOPES, codes, outcome, shuffled, table

KINDS = ["numbers", "two", "three", "estimator", *OUTCOMES]


def made(kind, rows, seed):
    classes = {"two": 2, "estimator": 2, "three": 3}.get(kind, 0)
    frame = outcome(kind, rows, seed) if kind in OUTCOMES else table(rows, seed, classes=classes)
    return frame.reset_index(drop=True).assign(w=np.random.default_rng(seed).uniform(1, 4, rows))


@functools.cache
def advice_for(kind):
    options = {"estimator": LogisticRegression()} if kind == "estimator" else OUTCOMES.get(kind, {})
    options = options | ({"positive": "well"} if kind in ("two", "estimator") else {})
    return ts.advise(made(kind, 120, 0), [made(kind, 300, 1)], label="y", row_weight="w", **options)


def held_out(kind):
    return advice_for(kind).held_out, made(kind, 120, 0)


def pair_by_pair(times, events, predicted, weights):
    first = (times[:, None] < times) | ((times[:, None] == times) & ~events)
    pairs = np.outer(weights * events, weights) * first
    return (pairs * (1 + np.sign(predicted - predicted[:, None])) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("kind", ["two", "three", "estimator"])
def test_metrics_of_classes_are_scikit_learns(kind):
    held, target = held_out(kind)
    y, chances, weights = (
        target["y"],
        held.filter(like="probability"),
        {"sample_weight": target["w"]},
    )
    chances = chances if kind == "three" else chances.iloc[:, 1]
    expected = {
        "auc": metrics.roc_auc_score(y, chances, multi_class="ovr", **weights),
        "brier": metrics.brier_score_loss(
            y == "well" if chances.ndim == 1 else y, chances, **weights
        ),
        "log_loss": metrics.log_loss(y, chances, **weights),
        "accuracy": metrics.accuracy_score(y, held["prediction"], **weights),
    }
    assert advice_for(kind).card.metrics["value"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["numbers", "count", "positive"])
def test_metrics_of_numbers_are_scikit_learns(kind):
    held, target = held_out(kind)
    scores = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "poisson_deviance": metrics.mean_poisson_deviance,
        "tweedie_deviance": functools.partial(metrics.mean_tweedie_deviance, power=1.5),
    }
    exposure = target.get("years", pd.Series(1, target.index))
    others = [target["w"] * (held["fold"] != fold) for fold in held["fold"]]
    trivial = exposure * [w @ target["y"] / (w @ exposure) for w in others]
    for name, found in advice_for(kind).card.metrics.iterrows():
        score = functools.partial(scores[name], target["y"], sample_weight=target["w"])
        assert found["value"] == pytest.approx(score(held["prediction"]))
        assert found["trivial"] == pytest.approx(score(trivial))


def test_concordance_counts_pairs_as_harrell_does():
    rng = np.random.default_rng(0)
    times, predicted = rng.integers(9, size=(2, 80))
    events, weights = rng.random(80) < 0.6, rng.random((2, 80))
    expected = [pair_by_pair(times, events, predicted, own) for own in weights]
    assert_allclose(concordance(times, events, predicted, weights), expected)
    held, target = held_out("survival")
    columns = held["label"], held["event"], held["prediction"], target["w"]
    found = advice_for("survival").card.metrics.loc["concordance", "value"]
    assert found == pytest.approx(pair_by_pair(*map(np.asarray, columns)))


@pytest.mark.parametrize("kind", ["numbers", "two", "count"])
def test_calibration_is_that_of_a_glm_on_the_prediction(kind):
    held, target = held_out(kind)
    y, score, family, offset = (
        target["y"],
        held["prediction"],
        sm.families.Gaussian(),
        0 * target["w"],
    )
    if kind == "two":
        y, score, family = (
            1 * (y == "well"),
            logit(held["probability_well"]),
            sm.families.Binomial(),
        )
    elif kind == "count":
        offset = np.log(target["years"])
        score, family = np.log(score) - offset, sm.families.Poisson()
    glm = functools.partial(sm.GLM, y.to_numpy(), family=family, var_weights=target["w"])
    slope = glm(sm.add_constant(score.to_numpy()), offset=offset).fit(cov_type="HC0")
    level = glm(np.ones(len(y)), offset=offset + score).fit(cov_type="HC0")
    found = advice_for(kind).card.calibration
    assert_allclose(found["value"], [slope.params[1], level.params[0]], atol=1e-5)
    assert_allclose(found["high"] - found["value"], [2 * slope.bse[1], 2 * level.bse[0]], rtol=0.02)


@pytest.mark.parametrize("metric", ["auc", "concordance"])
def test_intervals_cover_on_about_three_events(metric):
    rng, options = np.random.default_rng(0), {} if metric == "auc" else {"event": "e"}

    def drawn(rows):
        score = rng.normal(-3.8, 0.7, rows)
        if metric == "auc":
            return pd.DataFrame({"x": score, "y": rng.random(rows) < expit(score)})
        times, ends = rng.exponential(np.exp(-score)), rng.uniform(0, 2, rows)
        return pd.DataFrame({"x": score, "y": np.minimum(times, ends), "e": times < ends})

    def judged(frame):
        tasks, score = load_tasks(frame, label="y", **options), frame[["x"]].to_numpy()
        likelihood = choose_likelihood(tasks)
        true = np.exp(-np.exp(score) * likelihood.times) if options else expit(score * [-1, 1])
        rows = HeldOutRows.of_task(likelihood, tasks.target, tasks.classes, true)
        slope = calibration_table(rows, 0.95).loc["slope"]
        found = metric_table(rows, 0.95, 0).loc[metric]
        return found["low"] <= truth <= found["high"], not (slope["low"] > 1 or slope["high"] < 1)

    many = drawn(50_000)
    if options:
        columns = many["y"], many["e"], -many["x"]
        truth = concordance(*map(np.asarray, columns), np.ones((1, len(many))))[0]
    else:
        truth = metrics.roc_auc_score(many["y"], many["x"])
    frames = [frame for _ in range(400) if (frame := drawn(100)).iloc[:, -1].sum() >= 2]
    assert (np.mean(list(map(judged, frames)), axis=0) >= 0.9).all()


def test_thresholds_and_the_roc_are_scikit_learns():
    (held, target), card = held_out("two"), advice_for("two").card
    y, chances, w = target["y"] == "well", held["probability_well"], target["w"]
    wrong, right, _ = metrics.roc_curve(y, chances, sample_weight=w, drop_intermediate=False)
    assert_allclose(card.roc[["false_positive_rate", "recall"]], np.c_[wrong, right][1:], atol=1e-9)
    cells = metrics.confusion_matrix(y, chances >= 0.2, sample_weight=w, normalize="all")
    (tn, fp), (fn, tp) = cells
    expected = [tp + fp, tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tp - fp / 4]
    assert_allclose(card.thresholds.loc[0.2], [*expected, tp + fn - (tn + fp) / 4])


def test_risk_groups_are_set_against_kaplan_meier():
    (held, target), card = held_out("survival"), advice_for("survival").card
    worst = target.loc[held["prediction"].nsmallest(40).index]
    curve = sm.SurvfuncRight(worst["y"], worst["died"], freq_weights=worst["w"])
    found = card.risk_groups.query("group == 'high'").dropna()
    places = np.searchsorted(curve.surv_times, found["time"], side="right")
    assert_allclose(found["observed"], np.r_[1, curve.surv_prob][places], atol=1e-9)
    assert (found["predicted"] - found["observed"]).abs().mean() < 0.08


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_whole_card(kind):
    advice = pickle.loads(pickle.dumps(advice_for(kind)))
    card = advice.card
    for part in (card.metrics, card.calibration, card.importance):
        assert ((part["low"] <= part["value"]) & (part["value"] <= part["high"])).all()
    assert card.calibration.loc["slope", "value"] == pytest.approx(1, abs=0.45)
    assert card.importance.loc["x0", "low"] > 0
    assert card.formula.fidelity > 0.9
    assert card.reliability["predicted"].corr(card.reliability["observed"]) > 0.7
    assert len(card.effects)
    assert not card.warnings
    content = json.loads(json.dumps(advice.to_dict(), allow_nan=False))["card"]
    assert content["metrics"] == card.metrics.to_dict("index")
    assert list(advice.held_out["label"]) == list(made(kind, 120, 0)["y"])


@pytest.mark.parametrize("kind", ["two", "three", "ordinal", "survival"])
def test_the_report_shows_the_card(kind):
    page = html(advice_for(kind))
    shown = {"two": "Net benefit", "survival": "Kaplan-Meier", "ordinal": "passing a grade"}
    for words in (
        "On unseen rows",
        "Trivial model",
        "linear formula",
        shown.get(kind, "likeliest class"),
    ):
        assert words in page


# With both exposure and weights, the scores divide the deviance by another total than scikit-learn.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "count"])
def test_the_card_and_the_scores_give_one_interval_for_one_figure(kind):
    advice = advice_for(kind)
    stated = advice.scores.loc["advised"].to_numpy()
    found = advice.card.metrics.loc[advice.metric.replace("mse", "rmse")].to_numpy()[:3]
    summed = {"numbers": found**2, "two": 2 * found, "estimator": 2 * found}
    assert_allclose(summed.get(kind, found), stated)


def test_a_column_that_is_constant_in_the_target_has_no_importance():
    advice = ts.advise(table(60, 0).assign(x1=0.3), [table(300, 1)], label="y")
    assert advice.card.importance.loc["x1"].tolist() == [0, 0, 0]


def test_the_folds_models_give_the_held_out_predictions():
    for kind in ("three", "estimator", "survival"):
        evidence = advice_for(kind)._evidence
        for fold, model in enumerate(evidence.fold_models):
            own = evidence.rows.folds == fold
            found = evidence.inputs.respond(model, evidence.rows.places[own], {})
            assert_allclose(found, evidence.rows.means[own], atol=1e-5)


def test_importance_and_the_formula_recover_a_planted_rule():
    def planted(rows, seed):
        frame, wards = table(rows, seed), np.random.default_rng(seed).choice(["a", "b", "c"], rows)
        return frame.assign(ward=wards, x0=50 + 10 * frame["x0"], y=frame["y"] + 3 * (wards == "b"))

    target = planted(400, 0)
    advice = ts.advise(target, [planted(600, 1)], label="y")
    card, new = advice.card, planted(2000, 9)
    # Shuffling a column adds twice the variance that it explains.
    expected = {"ward": 4.0, **{f"x{k}": 2 * slope**2 for k, slope in enumerate(SLOPES)}}
    assert card.importance["value"].to_dict() == pytest.approx(expected, rel=0.25, abs=0.15)
    terms = card.formula.coefficients["prediction"]
    assert terms[["x0", "x1", "[ward = b]"]].tolist() == pytest.approx([0.1, -0.8, 3], rel=0.1)
    columns = new.assign(**{"(intercept)": 1, "[ward = b]": 1 * (new["ward"] == "b")})
    fidelity = metrics.r2_score(advice.model.predict(new), columns[terms.index] @ terms)
    assert card.formula.fidelity == pytest.approx(fidelity, abs=0.01)
    curve = card.effects.query("column == 'x0'")
    grid = {"x0": curve["value"].to_numpy(float)}
    theirs = partial_dependence(advice.model, target, ["x0"], custom_values=grid)["average"][0]
    assert_allclose(np.diff(curve["prediction"]), np.diff(theirs), atol=0.01)


def test_a_model_that_memorizes_noise_gets_no_credit():
    target = shuffled(table(80, 0))
    advice = ts.advise(target, label="y", estimator=KNeighborsRegressor(1))
    assert "no_skill" in codes(advice)
    assert advice.card.warnings[0] in advice.warnings
    assert advice.card.importance["value"].mean() < 0.2 * target["y"].var()
    assert advice.card.formula.fidelity < 0.3
    assert "no_skill" in codes(ts.advise(target, [table(200, 1)], label="y"))


def test_repeating_each_persons_row_narrows_no_interval():
    once = table(40, 0).assign(person=range(40))
    cards = [
        ts.advise(frame, label="y", group="person").card
        for frame in (once, once.loc[once.index.repeat(6)])
    ]
    for part, name in (("metrics", "rmse"), ("calibration", "intercept"), ("importance", "x0")):
        one, six = (getattr(card, part).loc[name] for card in cards)
        assert six["high"] - six["low"] > 0.6 * (one["high"] - one["low"])


def test_rows_that_were_never_held_out_have_no_prediction():
    target = table(60, 0, classes=2).assign(day=range(60))
    target.loc[[3, 50], "y"] = None
    held = ts.advise(target, label="y", time="day").held_out
    assert list(held.index) == list(target.dropna().index)
    assert held["prediction"].isna().tolist() == sorted(held["prediction"].isna(), reverse=True)
    assert 20 < held["prediction"].count() < 40


def test_text_vectors_dates_and_very_many_columns_are_input_columns():
    rng, frame = np.random.default_rng(0), table(60, 0, slopes=np.r_[3, np.zeros(799)])
    card = ts.advise(frame, [table(300, 1, slopes=np.r_[3, np.zeros(799)])], label="y").card
    assert (len(card.importance), card.importance.index[0]) == (800, "x0")
    assert "correlate most" in card.notes[0].message
    frame = table(90, 0, slopes=np.zeros(2), noise=0.2)
    vectors, days = rng.normal(size=(90, 3)), rng.integers(900, size=90)
    frame = frame.assign(
        note=[
            f"patient {k} is {'very poorly' if k % 2 else 'doing fine'} today" for k in range(90)
        ],
        vector=list(vectors),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        y=frame["y"] + 3 * (np.arange(90) % 2) + vectors[:, 1] + days / 200,
    )
    advice = ts.advise(frame, label="y", text="note")
    assert set(advice.card.importance.index[:3]) == {"note", "vector", "seen"}
    assert advice.card.effects["value"][0].startswith("2020-")
    assert_allclose(advice.model.predict(frame.iloc[4].to_dict()), advice.model.predict(frame)[4])


@pytest.mark.parametrize("labels", [0, 3])
def test_unconfirmed_advice_says_what_its_card_lacks(labels):
    target = outcome("ordinal", 40, 0).reset_index(drop=True)
    target.loc[labels:, "y"] = None
    sources = [outcome("ordinal", 200, seed) for seed in (1, 2)]
    advice = ts.advise(target, sources, label="y", order=GRADES)
    card = advice.card
    assert card.metrics.loc["rps", "value"] < card.metrics.loc["rps", "trivial"]
    assert card.importance.empty
    assert "no target row can be held out" in card.notes[0].message
    assert card.formula.coefficients.loc["x0", "mean grade"] > 0
    assert list(advice.held_out["label"]) == list(target["y"][:labels])


def test_a_hash_changes_with_its_own_input_and_with_nothing_else(tmp_path):
    def tables(seed):
        return table(30, seed).round(2).assign(ward=["a", "b", "c"] * 10)

    def provenance(source, **options):
        return ts.advise(tables(0), {"other": source}, label="y", seed=3, **options).provenance

    first = provenance(tables(1), metric="mae")
    assert (first["version"], first["seed"]) == (ts.__version__, 3)
    assert first["options"]["metric"] == "mae"
    tables(1).to_csv(tmp_path / "other.csv", index=False)
    assert provenance(tmp_path / "other.csv", metric="mae", jobs=1) == first
    for column, value in (("ward", "c"), ("x3", 0.5), ("y", 0.5)):
        changed = tables(1)
        changed.loc[0, column] = value
        found = provenance(changed)["inputs"]
        assert found["target"] == first["inputs"]["target"]
        assert found["other"] != first["inputs"]["other"]

"""Counts, positive amounts, grades, survival times and row weights, through the whole product."""

import functools
import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import taskscope as ts
from taskscope.cli.app import main
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.likelihoods import choose_likelihood
from taskscope.engine.likelihoods.metrics import METRICS, Scenarios
from tests.advice.made import GRADES, SLOPES, WITH_SHARES, codes, outcome, table

each_kind = pytest.mark.parametrize("kind", WITH_SHARES)


def columns(frame):
    return sm.add_constant(frame.filter(like="x").to_numpy())


def sources(kind):
    return {
        "a": outcome(kind, 400, 1),
        "b": outcome(kind, 400, 2, level=0.4),
        "opposite": outcome(kind, 400, 3, slopes=-0.5 * SLOPES[:5]),
    }


@functools.cache
def advice_for(kind):
    return ts.advise(
        outcome(kind, 70, 0), sources(kind), label="y", forecast=True, **WITH_SHARES[kind]
    )


def test_censoring_weights_give_the_brier_score_of_the_uncensored_times():
    rng = np.random.default_rng(0)
    x, ends = rng.normal(size=20_000), rng.uniform(0, 3, 20_000)
    times = rng.exponential(np.exp(-x))
    frame = pd.DataFrame({"x": x, "y": np.minimum(times, ends), "died": times <= ends})
    tasks = load_tasks(frame, label="y", event="died")
    likelihood = choose_likelihood(tasks)
    labels, curves = (
        likelihood.labels(tasks.target),
        np.exp(-np.outer(np.exp(0.5 * x), likelihood.times)),
    )
    truth = Scenarios(
        likelihood.responses(labels)[None],
        np.full((1, 20_000), 1 / 20_000),
        np.zeros(1),
        known=likelihood.known(labels),
    )
    plain = ((curves - (times[:, None] > likelihood.times)) ** 2).mean()
    assert_allclose(
        METRICS["integrated_brier"].losses(curves[None], truth).item(), plain, rtol=0.01
    )


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_deviances_equal_scikit_learns(name, power):
    rng = np.random.default_rng(0)
    y, means, weights = rng.gamma(0.7, 3, 80), rng.uniform(0.5, 4, 80), rng.uniform(1, 3, 80)
    y[:10] *= power == 2
    ours = METRICS[f"{name}_deviance"].losses(
        means[None, :, None], Scenarios.certain(y[:, None], weights=weights)
    )
    assert_allclose(
        ours.item(), metrics.mean_tweedie_deviance(y, means, sample_weight=weights, power=power)
    )


@each_kind
def test_sound_sources_are_used_and_an_opposite_one_is_not(kind):
    advice = advice_for(kind)
    assert advice.kind == advice.model.kind == kind
    assert list(advice.sources["action"][:2]) == ["use", "use"]
    assert advice.sources.loc["opposite", "weight"] == 0
    assert advice.sources.loc["opposite", "action"] in ("adapt", "drop")
    assert "reversed" in codes(advice, "opposite")
    assert np.isfinite(advice.forecast.target.to_numpy()).all()
    assert (advice.forecast.target["alone"].diff()[1:] < 0).all()


def test_counts_are_for_each_rows_exposure():
    model, new = advice_for("count").model, outcome("count", 500, 9)
    assert np.abs(np.log(model.predict(new) / new["years"]) - new.index).mean() < 0.15
    with pytest.warns(UserWarning, match="'years'.*exposure of 1"):
        rates = model.predict(new.drop(columns="years"))
    assert_allclose(rates * new["years"], model.predict(new))


def test_amounts_are_means_on_the_original_scale():
    new = outcome("positive", 500, 9)
    assert (
        np.abs(
            np.log(advice_for("positive").model.predict(new) / 100) - new.index.to_numpy()
        ).mean()
        < 0.2
    )


def test_labels_that_are_never_negative_get_no_negative_prediction():
    model = ts.advise(outcome("positive", 60, 0), label="y").model
    assert model.predict(3 * outcome("positive", 500, 9)).min() >= 0


def test_grades_keep_their_order_and_get_their_true_probabilities():
    model, new = advice_for("ordinal").model, outcome("ordinal", 500, 9)
    assert list(model.classes_) == GRADES
    below = 1 / (1 + np.exp(2 * new.index.to_numpy()[:, None] - [-1, 0.5, 2, np.inf]))
    assert np.abs(model.predict_proba(new).cumsum(axis=1) - below).mean() < 0.04
    assert set(model.predict(new)) == set(GRADES)


def test_survival_curves_are_near_the_truth_and_the_mean_time_is_their_area():
    model, new = advice_for("survival").model, outcome("survival", 500, 9)
    at = np.array([0, 2, 5, 10, 15])
    truth = np.exp(-np.outer(np.exp(new.index), (at / 10) ** 1.5))
    assert np.abs(model.predict_survival(new, at) - truth).mean() < 0.04
    grid = np.linspace(0, outcome("survival", 70, 0)["y"].quantile(0.9), 400)
    assert_allclose(
        model.predict(new), np.trapezoid(model.predict_survival(new, grid), grid), rtol=0.02
    )
    with pytest.raises(ts.InputError, match="from 0 up"):
        model.predict_survival(new, [-1])
    with pytest.raises(ts.InputError, match="no survival curves"):
        advice_for("count").model.predict_survival(new, at)


@each_kind
def test_the_command_line_gives_the_same_model_and_a_report(kind, tmp_path, capsys):
    tables = {"own": outcome(kind, 70, 0), **sources(kind)}
    paths = [str(tmp_path / f"{name}.csv") for name in tables]
    for path, frame in zip(paths, tables.values(), strict=True):
        frame.to_csv(path, index=False)
    ((keyword, value),) = WITH_SHARES[kind].items()
    flags = [f"--{keyword}", ",".join(value) if keyword == "order" else value]
    main(["advise", *paths, "--label", "y", *flags, "--out", str(tmp_path / "out")])
    saved = json.loads((tmp_path / "out" / "advice.json").read_text())
    assert saved["metric"] == advice_for(kind).metric
    capsys.readouterr()
    main(["predict", str(tmp_path / "out"), paths[1]])
    found, expected = (
        pd.read_csv(io.StringIO(capsys.readouterr().out)),
        advice_for(kind).model.predict(tables["a"]),
    )
    if kind == "ordinal":
        assert list(found["prediction"]) == list(expected)
    else:
        assert_allclose(found["prediction"], expected, rtol=1e-4)


@each_kind
@pytest.mark.parametrize("keyword", ["group", "time"])
def test_groups_and_times_work_for_every_kind(kind, keyword):
    own, other = (outcome(kind, rows, rows) for rows in (60, 200))
    own, other = own.assign(key=100 + np.arange(60) // 2), other.assign(key=np.arange(200) // 2)
    options = {"label": "y", keyword: "key", **WITH_SHARES[kind]}
    new = outcome(kind, 3000, 9).assign(key=130 if keyword == "time" else 200 + np.arange(3000))
    advised, alone = (
        ts.evaluate(ts.advise(own, given, **options).model, new).promise for given in ([other], [])
    )
    assert advised.loc["found", "value"] < alone.loc["found", "value"]


@each_kind
def test_a_survey_sets_the_opposite_task_apart(kind):
    found = ts.survey(
        {"own": outcome(kind, 50, 0), **sources(kind)}, label="y", **WITH_SHARES[kind]
    )
    gains, actions = found.gains.loc["own"], found.actions.loc["own"]
    # The opposite task gains once it is reversed, and then it may gain the most.
    rival = 0 if found.reversed.loc["own", "opposite"] else gains["opposite"]
    assert gains[["a", "b"]].min() > max(found.margin, rival)
    assert actions["a"] == actions["b"] == "use" != actions["opposite"]


@pytest.mark.parametrize(
    ("kind", "learner"),
    [("positive", PoissonRegressor(alpha=0.01)), ("ordinal", LogisticRegression())],
)
def test_a_users_estimator_is_scored_by_the_kinds_metric(kind, learner):
    advice = ts.advise(
        outcome(kind, 40, 0),
        [outcome(kind, 300, 1)],
        label="y",
        estimator=learner,
        **WITH_SHARES[kind],
    )
    assert (advice.metric, advice.model.kind) == (advice_for(kind).metric, kind)
    assert advice.sources["weight"].item() > 0


def test_shares_are_near_the_truth_and_need_no_trials_to_predict():
    model, new = advice_for("share").model, outcome("share", 500, 9)
    truth = 1 / (1 + np.exp(-1 - new.index.to_numpy()))
    own = outcome("share", 70, 0)
    counts = np.c_[own["y"], own["sown"] - own["y"]]
    usual = sm.GLM(counts, columns(own), sm.families.Binomial()).fit().predict(columns(new))
    ours = model.predict(new.drop(columns="sown"))
    assert np.abs(ours - truth).mean() < np.abs(usual - truth).mean()
    with pytest.raises(ts.InputError, match="Divide the successes"):
        model.score(new, new["y"])
    assert np.isfinite(advice_for("share").card.calibration.to_numpy()).all()


@pytest.mark.parametrize("kind", [None, "share"])
def test_labels_from_0_to_1_get_predictions_and_intervals_from_0_to_1(kind):
    own, other, new = (
        outcome("share", rows, rows, slopes=2 * SLOPES[:5]).pipe(
            lambda t: t.assign(y=t["y"] / t.pop("sown")).drop(columns="sown", errors="ignore")
        )
        for rows in (60, 300, 2000)
    )
    model = ts.advise(own, [other], label="y", kind=kind).model
    found = np.c_[model.predict(new), model.predict_interval(new)]
    assert 0 <= found.min() < 0.1 < 0.9 < found.max() <= 1


def test_costs_are_for_each_rows_exposure():
    def book(rows, seed):
        rng, frame = np.random.default_rng(seed), outcome("count", rows, seed, level=-2)
        return frame.assign(y=rng.gamma(3 * frame["y"], 100))

    advice = ts.advise(book(300, 0), [book(1500, 1)], label="y", kind="positive", exposure="years")
    new = book(500, 9)
    rates = advice.model.predict(new) / new["years"]
    own, family = book(300, 0), sm.families.Tweedie(sm.families.links.Log(), 1.5)
    usual = sm.GLM(own["y"] / own["years"], columns(own), family, var_weights=own["years"]).fit()
    ours, theirs = np.log(np.array([rates, usual.predict(columns(new))]) / 300) - new.index.values
    assert np.abs(ours).mean() < np.abs(theirs).mean()
    assert_allclose(advice.model.predict(new.assign(years=2)), 2 * rates)
    assert advice.card.metrics.loc["tweedie_deviance", "value"] == pytest.approx(
        advice.scores.loc["advised", "value"]
    )


@pytest.mark.parametrize(("named", "about"), [(None, "ill"), ("well", "well")])
def test_the_card_is_about_the_named_class_or_the_rarer(named, about):
    frame = table(120, 0, offset=-1.5, classes=2)
    advice = ts.advise(frame, label="y", positive=named)
    held, card = advice.held_out, advice.card
    flagged, hits = held[f"probability_{about}"] >= 0.3, held["label"] == about
    assert card.positive == about
    assert card.thresholds.loc[0.3, "recall"] == pytest.approx(metrics.recall_score(hits, flagged))
    assert card.formula.coefficients.columns.tolist() == [f"log odds of {about}"]
    assert any(f"finding {about!r}" in note.message for note in advice.notes)


@pytest.mark.parametrize(("classes", "named"), [(2, "ill"), (2, "well"), (3, "b")])
def test_the_model_is_about_the_named_class_however_it_is_kept(classes, named, tmp_path, run_cli):
    frame, new = table(150, 0, classes=classes), table(30, 1, classes=classes)
    advice = ts.advise(frame, label="y", positive=named)
    place, effects = list(advice.model.classes_).index(named), advice.card.effects
    folders = [advice.save(tmp_path / f"{flag}", shareable=flag) for flag in (False, True)]
    models = [advice.model, advice.model.update(table(20, 2, classes=classes))]
    models += map(ts.load_model, folders)

    assert set(effects["output"]) == {f"P({named})"}
    for model in models:
        logs = np.log(model.predict_proba(new))
        scores = logs[:, place] - (logs[:, 1 - place] if classes == 2 else logs.mean(axis=1))
        assert_allclose(model.explain(new).sum(axis=1), scores, atol=1e-6)
        assert ts.evaluate(model, new).card.positive == named
    for model in models[:3]:
        low, high = model.predict_interval(new, of="mean").T
        assert pd.Series(model.predict_proba(new)[:, place]).between(low, high).all()
    new.to_csv(tmp_path / "new.csv", index=False)
    printed = run_cli("predict", folders[0], tmp_path / "new.csv", "--of", "mean")[1]
    assert_allclose(pd.read_csv(io.StringIO(printed))[f"low_{named}"], low, atol=1e-5)


def test_a_survey_and_an_evaluation_keep_the_class_of_the_fit():
    sites = {f"s{k}": table(60, k, offset=offset, classes=2) for k, offset in enumerate([-1, 0, 1])}
    found = ts.survey(sites, label="y", positive="ill")
    new = table(40, 9, offset=2, classes=2).assign(task="s0")

    assert ts.evaluate(found.model, new).card.positive == "ill"
    ratios = found.validation.xs("observed_over_expected", level="metric")["value"]
    assert ratios["s0"] < 1 < ratios["s2"]


def test_a_frequency_table_gives_the_model_of_its_rows():
    rows = (table(400, 0, slopes=SLOPES[:3]) > 0).astype(int)
    counted = rows.value_counts().rename("n").reset_index()
    advice = ts.advise(counted, label="y", frequency="n")
    assert advice.scores.loc["alone", "value"] == pytest.approx(
        ts.advise(rows, label="y").scores.loc["alone", "value"], rel=0.03
    )
    theirs = LogisticRegression().fit(rows.drop(columns="y"), rows["y"])
    new = counted[["x0", "x1", "x2"]]
    assert_allclose(advice.model.predict_proba(new), theirs.predict_proba(new), atol=0.07)


def test_an_estimator_cannot_go_with_censored_times():
    with pytest.raises(ts.InputError, match="estimator= cannot go with event="):
        ts.advise(outcome("survival", 40, 0), label="y", event="died", estimator=PoissonRegressor())


def test_row_weights_decide_which_population_is_fitted_and_scored():
    frame = pd.concat(
        [table(150, 0).assign(w=20.0), table(150, 1, offset=4, noise=3).assign(w=0.2)]
    )
    weighted, plain = (
        ts.advise(frame, label="y", row_weight="w"),
        ts.advise(frame, label="y", ignore="w"),
    )
    new = table(2000, 2)
    assert (
        abs((weighted.model.predict(new) - new["y"]).mean())
        < 0.3
        < 1.5
        < (plain.model.predict(new) - new["y"]).mean()
    )
    assert weighted.scores.loc["alone", "value"] < 2 < 6 < plain.scores.loc["alone", "value"]
    fitted = ts.TransferRegressor(random_state=0).fit(
        frame.drop(columns=["y", "w"]), frame["y"], sample_weight=frame["w"]
    )
    assert_allclose(fitted.predict(new), weighted.model.predict(new), atol=1e-6)


def test_a_source_of_the_same_population_has_no_offset_in_a_case_control_sample():
    def sampled(seed, level=-2):
        rows = table(1500, seed, slopes=SLOPES[:2], offset=level, classes=2)
        rows = rows[(rows["y"] == "well") | (rows.index % 2 == 0)]
        rows = rows[(rows["y"] == "ill") | (rows.index % 10 == 0)]
        return rows.assign(w=np.where(rows["y"] == "ill", 2, 10))

    sources = {"same": sampled(1), "other": sampled(2, level=0)}
    advice = ts.advise(target := sampled(0), sources, label="y", row_weight="w")
    (warning,) = (one for one in advice.warnings if one.code == "offset")
    rate = np.average(target["y"] == "well", weights=target["w"])
    assert warning.source == "other"
    assert f"against {rate:.0%} in the target" in warning.message


def test_uneven_weights_widen_the_interval_and_their_unit_changes_nothing():
    frame, weights = table(120, 0), np.random.default_rng(0).lognormal(0, 1.2, 120)
    even, uneven, scaled = (
        ts.advise(frame.assign(w=w), label="y", row_weight="w").scores.loc["alone"]
        for w in (3.0, weights, 1000 * weights)
    )
    assert uneven["high"] / uneven["low"] > 1.3 * even["high"] / even["low"]
    assert_allclose(scaled, uneven, rtol=1e-6)


def test_few_events_draw_a_warning():
    frame = outcome("survival", 40, 0, level=-2.5)
    assert 0 < frame["died"].sum() < 10
    assert "few_labels" in codes(
        ts.advise(frame, [outcome("survival", 200, 1)], label="y", event="died")
    )


def test_the_deviance_with_exposure_and_row_weights_is_scikit_learns():
    target = outcome("count", 60, 0).assign(w=lambda t: t["years"] ** 2)
    advice = ts.advise(target, label="y", exposure="years", row_weight="w")
    predicted = advice.held_out["prediction"]
    expected = metrics.mean_tweedie_deviance(
        target["y"], predicted, sample_weight=target["w"], power=1
    )
    assert advice.scores.loc["advised", "value"] == pytest.approx(expected)


@pytest.mark.parametrize("keyword", ["trials", "exposure"])
@pytest.mark.parametrize("spread", [0, 0.7])
def test_rows_of_very_unequal_size_are_weighed_as_by_a_fit_that_knows_their_variance(
    keyword, spread
):
    def plants(rows, seed):
        rng = np.random.default_rng(seed)
        X, n = rng.normal(size=(rows, 3)), np.ceil(rng.lognormal(4, 1.8, rows)).astype(int)
        score = X @ [0.5, -0.3, 0] - 3 + spread * rng.normal(size=rows)
        y = rng.binomial(n, np.exp(score).clip(0, 1))
        return pd.DataFrame(X).add_prefix("x").assign(n=n, y=y)

    target, source, new = plants(70, 0), plants(500, 1), plants(500, 2).assign(n=1)
    ours = ts.advise(target, [source], label="y", **{keyword: "n"}).model.predict(new)
    both, truth = pd.concat([target, source]), np.exp(new.iloc[:, :3] @ [0.5, -0.3, 0])
    weights = 1 / (20 / both["n"] + np.expm1(spread**2))
    known = PoissonRegressor(alpha=0, tol=1e-8).fit(
        both.iloc[:, :3], both["y"] / both["n"], weights
    )
    errors = [np.log(one / truth).std() for one in (ours, known.predict(new.iloc[:, :3]))]
    assert errors[0] < errors[1] + 0.05


def test_one_huge_cost_misleads_less_than_it_does_a_pooled_tweedie_model():
    def costs(count, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(count, 8))
        means = 100 * np.exp(X[:, :3] @ [0.5, -0.4, 0.3])
        y = means * (rng.random(count) < 0.75) / 0.75 * rng.lognormal(-0.72, 1.2, count)
        return pd.DataFrame(X).add_prefix("x").assign(y=y), means

    (new, truth), losses = costs(500, 99), []
    others = {"a": costs(600, 10)[0], "b": costs(600, 11)[0]}
    for seed in range(3):
        target, means = costs(70, seed)
        target.loc[means.argmin(), "y"] = 4000  # in the row that should cost least
        ours = ts.advise(target, others, label="y", kind="positive").model.predict(new)
        rows = pd.concat([target, *others.values()])
        X = np.c_[columns(rows), np.arange(len(rows)) < 70]
        fit = sm.GLM(rows["y"].to_numpy(), X, sm.families.Tweedie(var_power=1.5)).fit()
        both = ours, fit.predict(np.c_[columns(new), np.ones(500)])
        losses.append([metrics.mean_tweedie_deviance(truth, one, power=1.5) for one in both])
    ours, pooled = np.mean(losses, axis=0)
    assert ours < 0.75 * pooled


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("kind", ["count", "positive"])
def test_a_rule_that_levels_off_is_not_followed_to_a_thousand_times_the_largest_label(
    kind, tmp_path
):
    rng = np.random.default_rng(0)
    X = np.r_[rng.uniform(-1, 0, (200, 3)), rng.uniform(1, 2, (50, 3))]
    rows = pd.DataFrame(X).add_prefix("x").assign(y=rng.poisson(100 / (1 + np.exp(-2 * X.sum(1)))))
    known, new = rows[:200], rows[200:]
    advice = ts.advise(known, label="y", kind=kind)
    plain = sm.GLM(known["y"], columns(known), sm.families.Poisson()).fit().predict(columns(new))

    assert plain.max() > 1000 * known["y"].max()
    assert ts.load_model(advice.save(tmp_path)).predict(new).max() < 4.3 * known["y"].max()
    assert ts.load_model(advice.save(tmp_path, shareable=True)).predict(new).max() < 1000


def test_a_fold_whose_counts_are_all_0_is_fitted():
    rows = table(14, 0).assign(y=5 * np.eye(14, dtype=int)[0])
    advice = ts.advise(rows, [table(2, 1).assign(y=[11, 0])], label="y", kind="count")
    assert 0.1 < advice.model.predict(table(50, 2)).mean() < 1.5

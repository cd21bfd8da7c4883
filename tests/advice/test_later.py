"""A model's life after the advice: effects, explanations, evaluation and updates."""

import functools
import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import Ridge

import taskscope as ts
from taskscope.model.storage.model_file import model_bytes
from taskscope.report.writing import html
from tests.advice.made import GRADES, OUTCOMES, SLOPES, codes, outcome, squared_error, table

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = ["numbers", "two", "three", *OUTCOMES]


def made(kind, rows, seed):
    if kind in OUTCOMES:
        return outcome(kind, rows, seed).reset_index(drop=True)
    frame = table(rows, seed, slopes=SLOPES[:5], classes={"two": 2, "three": 3}.get(kind, 0))
    if kind != "mixed":
        return frame
    rng = np.random.default_rng(seed)
    ward, town = rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]), rng.integers(70, size=rows)
    y = frame["y"] + 2 * (ward == "b") + np.sin(town) + frame["x0"] * frame["x1"]
    return frame.assign(ward=ward, town=[f"T{k}" for k in town], x2=10 * frame["x2"], y=y)


@functools.cache
def advice_for(kind):
    options = {"estimator": Ridge()} if kind == "estimator" else OUTCOMES.get(kind, {})
    return ts.advise(made(kind, 90, 0), [made(kind, 300, 1)], label="y", **options)


def saved(model, folder):
    folder.mkdir(exist_ok=True)
    (folder / "model.npz").write_bytes(model_bytes(model))
    return folder


def test_without_sources_effects_and_mean_intervals_are_near_least_squares():
    target, new = made("numbers", 95, 0), made("numbers", 50, 9).drop(columns="y")
    advice, fit = (
        ts.advise(target, label="y"),
        sm.OLS(target["y"], sm.add_constant(target[new.columns])).fit(),
    )
    found = advice.card.effects.drop_duplicates("column").set_index("column").loc[new.columns]
    assert_allclose(found["effect"], fit.params[1:], atol=0.1)
    assert_allclose(found["high"] - found["effect"], 1.96 * fit.bse[1:], rtol=0.25)
    theirs = fit.get_prediction(sm.add_constant(new)).conf_int(alpha=0.1)
    ours = advice.model.predict_interval(new, of="mean")
    assert np.diff(ours).mean() == pytest.approx(np.diff(theirs).mean(), rel=0.25)


def test_a_levels_effect_is_over_the_commonest_level():
    effects = advice_for("mixed").card.effects
    wards = effects[effects["column"] == "ward"].set_index("value")
    assert wards.loc["a", ["effect", "low", "high"]].tolist() == [0, 0, 0]
    assert 1 < wards.loc["b", "low"] < 2 < wards.loc["b", "high"] < 3
    assert wards.loc["c", "low"] < 0 < wards.loc["c", "high"]
    assert set(effects["column"]) == set(advice_for("mixed").model.feature_names_in_)


def test_the_interval_of_a_risk_covers_it():
    def drawn(rows, seed):
        frame = table(rows, seed, slopes=SLOPES[:5], noise=0)
        risks = expit(frame["y"])
        return frame.assign(y=np.random.default_rng(seed + 1000).random(rows) < risks), risks

    (new, risks), covered = drawn(300, 99), []
    for seed in range(0, 16, 2):
        model = ts.advise(drawn(50, seed)[0], [drawn(90, seed + 1)[0]], label="y").model
        covered.append(risks.between(*model.predict_interval(new, of="mean").T).mean())
    assert 0.85 < np.mean(covered) < 0.97


@pytest.mark.parametrize("fitted", ["advice", "survey"])
def test_the_interval_of_a_mean_allows_for_what_lies_between_the_sources_centers(fitted):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (2100, 12))
    means = np.tanh(X @ rng.normal(size=(12, 8)) / 2).sum(axis=1) / 2
    rows = pd.DataFrame(X).add_prefix("x").assign(y=rng.normal(means, 0.1), site=[*"abc"] * 700)
    options = {"target": "a"} if fitted == "advice" else {}
    fit = ts.advise if options else ts.survey
    model, new = fit(rows[:1200], label="y", task="site", **options).model, slice(1200, None, 3)
    low, high = model.predict_interval(rows[new], of="mean").T
    # Short of 90%, since the kernel understates so fine a rule. The centers alone give under 40%.
    assert 0.7 < np.mean((low < means[new]) & (means[new] < high)) < 0.97


@pytest.mark.parametrize("kind", KINDS)
def test_mean_intervals_hold_the_prediction_and_survive_saving(kind, tmp_path):
    model, new = advice_for(kind).model, made(kind, 20, 9)
    ends, middle = model.predict_interval(new, of="mean"), model(new)
    middle = middle[:, 0] if kind == "two" else middle  # "ill" is the rarer
    assert ends.shape == (*middle.shape, 2)
    assert ((ends[..., 0] < middle) & (middle <= ends[..., 1] + 1e-12)).all()
    assert (np.diff(model.predict_interval(new, 0.5, of="mean")) < np.diff(ends)).all()
    assert_allclose(ts.load_model(saved(model, tmp_path)).predict_interval(new, of="mean"), ends)


@pytest.mark.parametrize("kind", ["numbers", "mixed", "two", "three", "count", "positive"])
def test_a_rows_contributions_sum_to_its_score(kind):
    model, new = advice_for(kind).model, made(kind, 6, 9).set_axis(list("uvwxyz"))
    found, scores = model.explain(new), model(new)
    if kind == "three":
        scores = np.log(scores).max(axis=1) - np.log(scores).mean(axis=1)
    scores = {"two": lambda p: logit(p[:, 0]), "count": np.log, "positive": np.log}.get(
        kind, np.asarray
    )(scores)
    assert list(found) == ["baseline", *model.feature_names_in_]
    assert list(found.index) == list(new.index)
    assert_allclose(found.sum(axis=1), scores, atol=1e-6)
    assert_allclose(model.explain(new.iloc[3]).iloc[0], found.iloc[3], atol=1e-6)
    if kind == "two":
        assert_allclose(model.explain(new, of="well"), -found)


def test_contributions_are_shaps():
    import shap

    model, rows = advice_for("mixed").model, made("mixed", 7, 9).drop(columns="y")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unseen towns
        explainer = shap.KernelExplainer(model, rows[:4])
        theirs = explainer.shap_values(rows[4:], l1_reg=False, silent=True)
        found = model.explain(rows[4:], background=rows[:4])
    assert_allclose(found, np.c_[np.full(3, explainer.expected_value), theirs], atol=1e-6)


def test_a_vector_beside_numbers_is_one_input():
    frame = made("numbers", 60, 0).assign(v=list(np.random.default_rng(0).normal(size=(60, 3))))
    model = ts.advise(frame, label="y").model
    found = model.explain(frame[:2])
    assert list(found)[-2:] == ["x4", "v"]
    assert_allclose(found.sum(axis=1), model.predict(frame)[:2], atol=1e-6)


def test_many_columns_texts_times_and_fitted_sources_are_explained():
    def wide(rows, seed):
        frame, odd = table(rows, seed), np.arange(rows) % 2
        notes = [
            f"patient {k} is {'very poorly' if k % 2 else 'doing fine'} today" for k in range(rows)
        ]
        return frame.assign(note=notes, day=np.arange(rows), y=frame["y"] + 6 * odd)

    model, new = ts.advise(wide(90, 0), label="y", text="note", time="day").model, wide(8, 9)
    found = model.explain(new)
    assert_allclose(found.sum(axis=1), model.predict(new), atol=1e-6)
    assert found["note"][1::2].mean() - found["note"][::2].mean() == pytest.approx(6, abs=1.5)
    model = ts.advise(made("numbers", 20, 5), {"old": advice_for("numbers").model}, label="y").model
    found = model.explain(new)
    assert_allclose(found.sum(axis=1), model.predict(new), atol=1e-6)
    assert found["source old"].std() > 0.3
    assert model.update(made("numbers", 5, 6)).predict(new) != pytest.approx(model.predict(new))


@pytest.mark.parametrize("kind", [*KINDS, "estimator"])
def test_every_kind_keeps_its_promise_until_the_rule_changes(kind):
    advice, new = advice_for(kind), made(kind, 400, 9)
    result = ts.evaluate(advice.model, new)
    assert result.within_promise is True
    assert list(result.metrics.index) == list(advice.card.metrics.index)
    assert not result.warnings
    json.dumps(result.to_dict(), allow_nan=False)
    gaps = 3 if kind == "estimator" else np.nan
    broken = ts.evaluate(advice.model, new.assign(x0=-2 * new["x0"], x1=-new["x1"], x4=gaps))
    assert broken.within_promise is False
    assert broken.shift.query("shifted")["part"].to_dict() == {"x4": "missing" * (gaps != 3)}


def test_rare_large_errors_that_few_labels_would_often_miss_raise_no_alarm():
    model, new = advice_for("numbers").model, made("numbers", 2000, 9)
    signs = np.resize([1, 1, -1], 2000)
    rare = signs * (new.index % 100 == 0)  # 90 rows have none of these in 40% of cases

    def judged(more):
        result = ts.evaluate(model, new.assign(y=new["y"] + more))
        assert result.promise.loc["found", "low"] > result.promise.loc["promised", "high"]
        return result.within_promise

    assert judged(15 * rare) is True
    assert judged(1.5 * signs) is False  # the same rise, in every row
    assert judged(1e4 * rare) is False


def test_a_survival_promise_is_for_the_times_that_the_rows_were_followed():
    def until(frame, end):
        return frame.assign(y=frame["y"].clip(upper=end), died=frame["died"] & (frame["y"] < end))

    model, new = advice_for("survival").model, made("survival", 1500, 9)
    for end in (4, 8):
        result = ts.evaluate(model, until(new, end))
        assert result.within_promise
        assert_allclose(*result.promise["value"], rtol=0.3)
    sicker = outcome("survival", 1500, 9, level=1.5)
    assert ts.evaluate(model, until(sicker, 4)).within_promise is False
    assert "level" in codes(ts.evaluate(model, sicker)) - codes(result)
    early = until(made("survival", 150, 0), 5), [made("survival", 300, 1)]
    young = ts.advise(*early, label="y", event="died", horizon=15).model
    assert ts.evaluate(young, new).within_promise


@pytest.mark.parametrize("died", [False, True])
def test_later_rows_with_one_status_are_read_as_the_fit_read_it(died, tmp_path):
    def coded(frame):
        return frame.assign(status=1 + frame["died"]).drop(columns="died")

    target, source = made("survival", 20, 2).drop(columns=["y", "died"]), made("survival", 60, 0)
    fitted = ts.advise(target, [coded(source)], label="y", event="status", unlabeled=True).model
    model, new = ts.load_model(saved(fitted, tmp_path)), made("survival", 40, 1).assign(died=died)
    assert f"counted {40 * died} events" in ts.evaluate(model, coded(new)).notes[0].message
    assert ((model.update(coded(new)).predict(new) < model.predict(new)).mean() > 0.5) == died


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("ordinal", lambda: {"order": iter(GRADES)}),
        ("ordinal", lambda: {"order": dict.fromkeys(GRADES).keys()}),
        ("survival", lambda: {"event": "died", "event_value": {True}}),
    ],
)
def test_later_rows_are_read_by_an_option_that_was_no_list(kind, given):
    advice = ts.advise(made(kind, 90, 0), [made(kind, 300, 1)], label="y", **given())
    found, plain = (ts.evaluate(one.model, made(kind, 60, 5)) for one in (advice, advice_for(kind)))
    pd.testing.assert_frame_equal(found.metrics, plain.metrics)


def test_a_model_of_amounts_above_0_refuses_to_be_scored_on_a_0():
    rows = made("positive", 80, 0)
    model = ts.advise(rows[rows["y"] > 0], label="y", kind="positive").model
    for call in (model.update, functools.partial(ts.evaluate, model)):
        with pytest.raises(ts.InputError, match=r"'y' has 0 in row .*above 0"):
            call(rows)


def test_the_calibration_of_rare_costs_has_no_bar_below_0():
    rows = made("positive", 60, 9)
    result = ts.evaluate(advice_for("positive").model, rows.assign(y=rows["y"] * (rows.index < 4)))
    assert result.card.reliability["low"].min() == 0


def test_an_input_named_baseline_is_explained():
    rows = made("numbers", 40, 0).rename(columns={"x0": "baseline"})
    model = ts.advise(rows, label="y").model
    assert list(model.explain(rows))[:2] == ["baseline", "baseline_2"]
    assert_allclose(model.explain(rows).sum(axis=1), model.predict(rows))
    with pytest.raises(ts.InputError, match="background= has no row"):
        model.explain(rows, background=rows[:0])


def test_an_evaluation_is_scikit_learns_and_names_the_shifted_columns():
    model, new = advice_for("two").model, made("two", 200, 9)
    new = new.assign(x3=new["x3"] + 1, y=new["y"].mask(new.index < 20))
    result, known = ts.evaluate(model, new), new.dropna()
    auc = metrics.roc_auc_score(known["y"], model(known)[:, 1])
    assert (result.rows, result.metrics.loc["auc", "value"]) == (180, pytest.approx(auc))
    assert list(result.shift.index[result.shift["shifted"]]) == ["x3"]
    assert result.shift.loc["x3", "difference"] == pytest.approx(1, abs=0.3)
    assert "Shifted columns" in html(result)
    assert "fitted_rows" in codes(ts.evaluate(model, made("two", 90, 0)))


def test_a_shift_is_judged_by_people_and_not_by_their_rows():
    def visits(seed):
        ages = np.random.default_rng(seed).normal(size=(20, 4)).repeat(12, axis=0)
        rows = table(240, seed, slopes=SLOPES[:2]).assign(person=np.arange(240) // 12)
        return rows.join(pd.DataFrame(ages).add_prefix("trait"))

    model = ts.advise(visits(0), label="y", group="person").model
    for seed in range(1, 5):
        shift = ts.evaluate(model, visits(seed).assign(x0=lambda t: t["x0"] + 0.6)).shift
        assert list(shift.index[shift["shifted"]]) == ["x0"]
    with pytest.raises(ts.InputError, match=r"no column 'person'.*Add it, as in the fit"):
        ts.evaluate(model, visits(1).drop(columns="person"))


def test_a_page_says_which_rows_its_two_scores_are_of():
    rows = table(160, 0, slopes=SLOPES[:2]).assign(site=["a", "b"] * 80)
    model = ts.advise(rows[:100], label="y", task="site", target="a").model
    text = " ".join(str(ts.evaluate(model, rows[100:])).split())
    assert "on the target's 30 rows" in text
    assert "The scores below are of all 60." in text


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_is_near_a_refit_and_leaves_the_old_model(kind, tmp_path):
    old, new, test = (
        ts.load_model(saved(advice_for(kind).model, tmp_path)),
        made(kind, 40, 2),
        made(kind, 1500, 9),
    )
    before, found = old(test), old.update(new)
    every = pd.concat([made(kind, 90, 0), new])
    refit = ts.advise(every, [made(kind, 300, 1)], label="y", **OUTCOMES.get(kind, {})).model
    ours, theirs = (ts.evaluate(one, test).promise.loc["found", "value"] for one in (found, refit))
    assert ours < 1.03 * theirs
    assert_allclose(old(test), before)
    assert "updates" not in old.provenance
    scale = np.log if kind in ("count", "positive") else np.asarray
    widths = [np.diff(scale(one.predict_interval(test, of="mean"))).mean() for one in (found, old)]
    assert widths[0] < 0.99 * widths[1]


def test_updates_in_two_steps_equal_one_and_form_a_chain():
    model, new, test = advice_for("numbers").model, made("numbers", 40, 2), made("numbers", 30, 9)
    once, twice = model.update(new), model.update(new[:15]).update(new[15:])
    assert_allclose(twice.predict(test), once.predict(test), atol=1e-4)
    assert np.abs(once.predict(test) - model.predict(test)).mean() > 0.02
    first, second = twice.provenance["updates"]
    assert (first["rows"], second["rows"], second["before"]) == (15, 25, first["after"])


def test_an_update_learns_the_level_of_a_site_that_had_no_labels():
    sources = [table(100, seed, offset=level) for seed, level in enumerate([-2, 0, 2])]
    model = ts.advise(table(30, 5).drop(columns="y"), sources, label="y", unlabeled=True).model
    test = table(500, 9, offset=2)
    assert (
        squared_error(model.update(table(8, 6, offset=2)), test)
        < 1.5
        < 4
        < squared_error(model, test)
    )


def test_rows_that_were_learned_do_not_count_twice(tmp_path):
    model, new = advice_for("numbers").model, made("numbers", 20, 2)
    found = model.update(new)
    new.to_csv(tmp_path / "new.csv", index=False, float_format="%.12g")
    for again in (tmp_path / "new.csv", new[::-3], made("numbers", 90, 0)):
        with pytest.raises(ts.InputError, match="already learned"):
            found.update(again)
    with pytest.warns(UserWarning, match="Left out 90 rows"):
        grown = model.update(pd.concat([made("numbers", 90, 0), new]))
    assert_allclose(grown.predict(new), found.predict(new))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_come_twice_in_one_batch_count_once(kind):
    model, new = advice_for(kind).model, made(kind, 30, 2)
    with pytest.warns(UserWarning, match="Left out 30 rows given more than once"):
        twice = model.update(pd.concat([new, new]))
    assert_allclose(twice(new), model.update(new)(new))


@pytest.mark.parametrize("kind", ["numbers", "count", "positive", "survival"])
def test_a_lone_wild_label_is_named_and_not_learned(kind, tmp_path):
    model, new = ts.load_model(saved(advice_for(kind).model, tmp_path)), made(kind, 30, 2)
    row = int(new["died"].argmax()) if kind == "survival" else 3
    wild = new.assign(y=new["y"].mask(new.index == row, 114_500))
    with pytest.warns(UserWarning, match=f"114500 in row {row + 1}.*leaves it out"):
        found = model.update(wild)
    assert_allclose(found(new), model.update(new.drop(index=row))(new))
    assert "outlier" in codes(ts.evaluate(model, wild))
    with pytest.raises(ts.InputError, match="far beyond all fitted labels"):
        model.update(wild.loc[[row]])


def test_a_large_count_from_a_long_exposure_is_no_outlier():
    rows = made("count", 120, 0)
    rows.loc[[0, 119], ["years", "y"]] = [[50_000, 60_000], [9_000_000, 10_000_000]]
    advice = ts.advise(rows[:90], label="y", exposure="years")
    assert "outlier" not in codes(advice)
    assert advice.model.update(rows[119:]).provenance["updates"][0]["rows"] == 1


def test_rows_that_match_by_chance_count_and_a_repeated_batch_does_not():
    def coarse(rows, seed):
        return table(rows, seed, slopes=SLOPES[:2], classes=2).pipe(
            lambda t: t.assign(x0=t.x0 > 0, x1=t.x1 > 0)
        )

    with pytest.warns(UserWarning, match="count as new"):
        model = ts.advise(coarse(90, 0), label="y").model.update(coarse(30, 1))
    assert model.provenance["updates"][0]["rows"] == 30
    with pytest.raises(ts.InputError, match="already learned"):
        model.update(coarse(30, 1))
    for row in range(20):
        model = model.update(coarse(20, 2)[row : row + 1])
    assert len(model.provenance["updates"]) == 21


def test_a_few_matches_by_chance_are_not_taken_for_fitted_rows():
    def whole(rows, seed):
        return (5 * table(rows, seed, slopes=SLOPES[:3])).round()

    old, new = whole(400, 0), whole(800, 1)
    assert 0 < len(new.merge(old.drop_duplicates())) < 24
    assert old.duplicated().any()
    model = ts.advise(old, label="y").model
    assert "fitted_rows" not in codes(ts.evaluate(model, new))
    assert "fitted_rows" in codes(ts.evaluate(model, pd.concat([new, old[:60]])))
    model, new = ts.advise(few := old.drop_duplicates()[:60], label="y").model, whole(20_000, 2)
    assert len(new.merge(few)) > 5
    assert "fitted_rows" not in codes(ts.evaluate(model, new))


def registry(rows, seed):
    """Most rows have one of a few common patterns, and events are among the rare ones."""
    rng = np.random.default_rng(seed)
    stage, age = rng.geometric(0.6, rows), rng.geometric(0.05, rows)
    return pd.DataFrame({"stage": stage, "age": age, "y": rng.random(rows) < expit(stage - 3.5)})


@pytest.mark.parametrize("seed", range(4))
def test_new_people_with_common_patterns_are_learned_and_old_ones_are_not(seed):
    old, new = registry(500, seed), registry(900, 10 + seed)
    model = ts.advise(old, label="y").model

    def learned(*parts, shuffled=False):
        rows = pd.concat(parts)
        found = model.update(rows.sample(frac=1, random_state=0) if shuffled else rows)
        return found.provenance["updates"][0]["rows"]

    assert learned(new) == learned(new, old) == learned(old, new) == 900
    assert learned(new[:200], old, shuffled=True) == 200


def test_the_command_explains_a_chosen_class(run_cli, tmp_path):
    model, new = advice_for("three").model, made("three", 20, 2)
    new.to_csv(rows := tmp_path / "new.csv", index=False)
    said = run_cli("predict", saved(model, tmp_path), rows, "--explain", "--of", "b")[1]
    found, logs = pd.read_csv(io.StringIO(said)), np.log(model.predict_proba(new))
    total = found["baseline"] + found.filter(like="from_").sum(axis=1)
    assert_allclose(total, logs[:, 1] - logs.mean(axis=1), atol=1e-6)
    assert "likeliest class" in run_cli("predict", tmp_path, rows, "--explain")[2]


def test_a_shareable_model_is_scored_on_a_grade_that_it_merged(tmp_path):
    rows = table(400, 0, slopes=SLOPES[:3]).assign(y=lambda t: np.digitize(t["y"], [-1, 1]) + 1)
    rows.loc[:3, "y"] = 0
    ts.advise(rows, label="y", kind="ordinal").save(tmp_path, shareable=True)
    assert ts.load_model(tmp_path).classes_.tolist() == [1, 2, 3]
    merged = ts.evaluate(tmp_path, rows.assign(y=rows["y"].clip(1)))
    assert_allclose(ts.evaluate(tmp_path, rows).metrics, merged.metrics)
    with pytest.raises(ts.InputError, match="no option 'order'"):
        ts.evaluate(tmp_path, rows, order=[0, 1, 2, 3])


def test_the_trivial_accuracy_of_grades_is_that_of_the_commonest():
    rows = made("ordinal", 100, 2).assign(y=np.repeat(GRADES, [45, 10, 15, 30]))
    found = ts.evaluate(advice_for("ordinal").model, rows).metrics
    assert found.loc["accuracy", "trivial"] == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("rows", "sign", "reason"), [(200, 1, "many labels"), (30, -1, "disagree")]
)
def test_an_update_says_when_a_refit_is_due(rows, sign, reason):
    with pytest.warns(UserWarning, match=f"refit is due.*{reason}"):
        found = advice_for("numbers").model.update(table(rows, 2, slopes=sign * SLOPES[:5]))
    assert found.provenance["updates"][0]["refit_due"]


def test_an_update_of_a_fine_rule_learns_what_the_process_can_and_asks_for_more_centers(
    monkeypatch,
):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (900, 3))
    y = np.sin(2 * X).prod(axis=1) + np.sin(X[:, 0] * X[:, 1]) + rng.normal(0, 0.1, len(X))
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    old, new, test = rows[:300], rows[300:420], rows[420:]
    model = ts.advise(old, label="y").model
    with pytest.warns(UserWarning, match="refit is due.*only a part"):
        found = model.update(new)
    refit = ts.advise(rows[:420], label="y").model
    assert squared_error(found, test) > 1.03 * squared_error(refit, test)
    monkeypatch.setattr("taskscope.advice.uncertainty._SMOOTH_DIRECTIONS", 160)
    with pytest.warns(UserWarning, match="refit is due"):
        exact = ts.advise(old, label="y").model.update(new)(test)
    assert np.std(found(test) - exact) < 0.25 * np.std(model(test) - exact)


@pytest.mark.parametrize("call", [ts.evaluate, lambda model, rows: model.update(rows)])
@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("two", lambda t: t.drop(columns="y"), "no column 'y'"),
        ("two", lambda t: t.assign(y=None), "no row has a label"),
        ("two", lambda t: t.assign(y=t["y"].mask(t.index == 3, "dead")), "only the classes"),
        ("ordinal", lambda t: t.assign(y=t["y"].mask(t.index == 3, "dead")), "dead"),
        ("numbers", lambda t: t.assign(y="high"), "needs numbers"),
        ("numbers", lambda t: t.drop(columns="x1"), "lacks the column 'x1'"),
        ("count", lambda t: t.assign(y=-1), "from 0 up"),
        ("survival", lambda t: t.drop(columns="died"), "no column 'died'"),
    ],
)
def test_bad_rows_get_one_clear_message(call, kind, change, message):
    with pytest.raises(ts.InputError, match=message):
        call(advice_for(kind).model, change(made(kind, 20, 9)))


def test_old_models_and_estimators_do_what_they_can():
    old, new = ts.load_model(FIXTURES / "model-1-numbers"), made("numbers", 30, 9)
    for model in (old, advice_for("estimator").model):
        for call in (model.update, functools.partial(model.predict_interval, of="mean")):
            with pytest.raises(ts.InputError, match="Fit again"):
                call(new)
    with pytest.raises(ts.InputError, match="fit again"):
        advice_for("estimator").model.explain(new)
    assert advice_for("estimator").card.effects["low"].isna().all()
    rows = pd.DataFrame(
        np.random.default_rng(0).normal(size=(9, old.n_features_in_)), columns=old.feature_names_in_
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of values that it never saw
        predicted = old.predict(rows)
        assert_allclose(old.explain(rows).sum(axis=1), predicted, atol=1e-6)
    result = ts.evaluate(old, rows.assign(y=predicted + 1), label="y")
    assert (result.metrics.loc["mae", "value"], result.within_promise) == (pytest.approx(1), None)


@pytest.mark.parametrize(
    ("kind", "change", "said"),
    [
        ("survival", lambda rows: {"died": 0}, "predicted risks are far too high"),
        ("survival", lambda rows: {"y": rows["y"] / 10}, "predicted risks are far too low"),
        ("count", lambda rows: {"y": 0}, "predictions are far too high"),
        ("two", lambda rows: {"y": "well"}, "probabilities of 'ill' are far too high"),
        ("two", lambda rows: {"y": "ill"}, "probabilities of 'ill' are far too low"),
    ],
)
def test_a_level_that_is_far_off_is_named_also_without_any_event(kind, change, said):
    result = ts.evaluate(advice_for(kind).model, (new := made(kind, 80, 9)).assign(**change(new)))
    assert [said in one.message for one in result.warnings if one.code == "level"] == [True]


def test_rows_without_a_label_are_not_left_out_in_silence():
    model, new = advice_for("numbers").model, made("numbers", 30, 9)
    new.loc[:11, "y"] = np.nan
    result = ts.evaluate(model, new)
    assert "on the 18 new rows" in " ".join(str(result).split())
    assert ["left out 12 rows" in one.message for one in result.notes] == [True]
    with pytest.warns(UserWarning, match="left out 12 rows"):
        model.update(new)


def test_an_evaluation_does_not_replace_the_files_of_the_fit(run_cli, tmp_path):
    folder = advice_for("numbers").save(tmp_path / "advice")
    made("numbers", 40, 2).to_csv(rows := tmp_path / "rows.csv", index=False)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    names = "report.html", "advice.json", "check.html", "check.html"
    assert [run_cli("evaluate", folder, rows, "--out", folder / n)[0] for n in names] == [
        2,
        2,
        0,
        0,
    ]
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_shareable_folder_is_judged_by_its_advice_and_cannot_be_updated(tmp_path):
    advice_for("numbers").save(tmp_path, shareable=True)
    new = made("numbers", 200, 9)
    assert ts.evaluate(tmp_path, new).within_promise is True
    assert ts.evaluate(tmp_path / "model.npz", new).within_promise is True
    broken = ts.evaluate(tmp_path, new.assign(x0=new["x0"] + 3))
    assert (broken.within_promise, list(broken.shift.query("shifted").index)) == (False, ["x0"])
    with pytest.raises(ts.InputError, match="Fit again"):
        ts.load_model(tmp_path).update(new)


@pytest.mark.parametrize("name", ["trees-and-levels", "text"])
def test_models_of_the_second_release_are_explained_and_scored(name):
    model = ts.load_model(folder := FIXTURES / "release-2" / name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of values that it never saw
        rows = pd.read_csv(folder / "rows.csv")[:8]
        predicted = model.predict(rows)
        assert_allclose(model.explain(rows).sum(axis=1), predicted, atol=1e-5)
    result = ts.evaluate(
        folder, rows.assign(**{model.provenance["options"]["label"]: predicted + 1})
    )
    assert result.metrics.loc["mae", "value"] == pytest.approx(1)


def test_the_commands_explain_raise_an_alarm_and_replace_nothing(run_cli, tmp_path):
    folder, new = saved(advice_for("numbers").model, tmp_path / "old"), made("numbers", 40, 2)
    new.to_csv(good := tmp_path / "good.csv", index=False)
    new.assign(y=-new["y"]).to_csv(bad := tmp_path / "bad.csv", index=False)
    found = pd.read_csv(
        io.StringIO(run_cli("predict", folder, good, "--explain", "--of", "mean")[1])
    )
    assert_allclose(found["baseline"] + found.filter(like="from_").sum(axis=1), found["prediction"])
    assert_allclose(
        found[["low", "high"]], advice_for("numbers").model.predict_interval(new, of="mean")
    )
    assert [run_cli("evaluate", folder, rows)[0] for rows in (good, bad)] == [0, 1]
    assert json.loads(run_cli("evaluate", folder, bad, "--json")[1])["within_promise"] is False
    status, _, said = run_cli("update", folder, good, "--out", folder)
    assert (status, "replaces nothing" in said) == (2, True)
    assert run_cli("update", folder, good, "--out", good / "new")[0] == 2
    assert run_cli("update", folder, good, "--out", tmp_path / "new")[0] == 0
    assert_allclose(
        ts.load_model(tmp_path / "new")(new), advice_for("numbers").model.update(new)(new)
    )
    assert run_cli("update", tmp_path / "new", good, "--out", tmp_path / "newer")[0] == 2


@pytest.mark.parametrize("only", ["time", "text"])
def test_a_model_without_a_column_of_numbers_or_levels_is_evaluated_and_updated(only):
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "bad", "the", "food", "was", "very", "so", "and"], (150, 9))
    columns = {"time": np.arange(150), "text": list(map(" ".join, words))}
    y = np.arange(150) / 50 if only == "time" else (words == "good").sum(axis=1)
    rows = pd.DataFrame({"x": columns[only], "y": rng.normal(y, 0.3)})
    model = ts.advise(rows[:120], label="y", **{only: "x"}).model
    found = ts.evaluate(model, rows[120:])
    assert found.within_promise
    assert found.shift.empty
    assert "30 new rows" in html(found)
    assert model.update(rows[120:]).provenance["updates"][0]["rows"] == 30


@pytest.mark.filterwarnings("ignore:A refit is due")
@pytest.mark.parametrize(("kind", "level"), [("regression", -20), ("count", 400)])
def test_an_update_follows_a_new_site_past_the_range_of_the_fitted_labels(kind, level):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=200), "site": np.repeat(list("abcd"), 50)})
    rows["y"] = rng.poisson(np.repeat([2, 8, 20, abs(level)], 50)) * np.repeat(
        [1, np.sign(level)], [150, 50]
    )
    model = ts.survey(rows[:150], label="y", task="site", kind=kind).model
    assert model.update(rows[150:]).predict(rows[150:]).mean() == pytest.approx(level, rel=0.15)


def test_whole_weights_of_new_rows_are_frequencies_only_if_they_were_in_the_fit():
    def weighted(rows, seed):
        return made("numbers", rows, seed).assign(w=1000 + 100 * (np.arange(rows) % 7))

    model = ts.advise(weighted(60, 0), label="y", row_weight="w").model
    assert ts.evaluate(model, weighted(30, 1)).rows == 30
    cells = [np.sign(made("two", 900, seed)[["x0", "x1", "x2"]]) for seed in (0, 1)]
    cells = [one.assign(y=made("two", 900, seed)["y"]) for seed, one in enumerate(cells)]
    fitted, new = (one.value_counts().rename("n").reset_index() for one in cells)
    assert ts.evaluate(ts.advise(fitted, label="y", row_weight="n").model, new).rows == 900


def test_the_weights_of_one_site_do_not_silence_another_in_an_update():
    def sites(seed, heavy):
        rows = made("numbers", 90, seed).assign(site=list("abc") * 30)
        return rows.assign(w=(1.5 + rows.index % 2) * np.where(rows["site"] == "b", heavy, 1))

    model, new = ts.survey(sites(0, 1), label="y", task="site", row_weight="w").model, sites(2, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a refit is due
        assert_allclose(*(model.update(sites(1, heavy)).predict(new) for heavy in (1, 1000)))

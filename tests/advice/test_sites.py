"""A survey's one model, and its validation by site."""

import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

import taskscope as ts
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.survey import left_out
from taskscope.advice.survey.validation import meta_analysis, validate
from taskscope.engine.folds import Fold
from taskscope.engine.laplace import Block
from tests.advice.made import OUTCOMES, SLOPES, codes, outcome, squared_error, table

LEVELS = dict(zip("abcdefghij", np.linspace(-1.5, 1.5, 10), strict=True))


def sites(kind, rows, seed, levels=LEVELS):
    def one(k, level):
        if kind in OUTCOMES:
            return outcome(kind, rows, seed + k, level=level / 3)
        classes = {"two": 2, "three": 3}.get(kind, 0)
        return table(rows, seed + k, slopes=SLOPES[:5], offset=level, classes=classes)

    parts = [one(k, level).assign(site=name) for k, (name, level) in enumerate(levels.items())]
    return pd.concat(parts, ignore_index=True)


def truth(rows):
    return rows["site"].map(LEVELS) + rows.filter(like="x") @ SLOPES[:5]


@functools.cache
def survey_for(kind):
    return ts.survey(sites(kind, 40, 0), label="y", task="site", **OUTCOMES.get(kind, {}))


def test_one_model_predicts_each_row_for_its_site_as_well_as_advise():
    model, new = (
        survey_for("numbers").model,
        sites("numbers", 300, 100).sample(frac=1, random_state=0),
    )
    assert squared_error(model, new) < 1.1
    own = new[new["site"].isin(["a", "f"])]
    theirs = [
        squared_error(
            ts.advise(sites("numbers", 40, 0), label="y", task="site", target=k).model, rows
        )
        for k, rows in own.groupby("site")
    ]
    assert squared_error(model, own) < 1.02 * np.mean(theirs)
    assert 0.86 < new["y"].between(*model.predict_interval(new).T).mean() < 0.94
    assert 0.85 < truth(new).between(*model.predict_interval(new, of="mean").T).mean() < 0.97


def test_a_site_never_seen_gets_the_average_and_wider_intervals():
    model, new = survey_for("numbers").model, table(200, 9, slopes=SLOPES[:5])
    with pytest.warns(UserWarning, match="new site"):
        assert squared_error(model, new.assign(site="z")) < 1.2
    for of in ("label", "mean"):
        with pytest.warns(UserWarning, match="new site"):
            unseen = np.diff(model.predict_interval(new.assign(site="z"), of=of))
        assert (
            unseen.mean()
            > 1.2 * np.diff(model.predict_interval(new.assign(site="e"), of=of)).mean()
        )


@pytest.mark.parametrize("call", ["predict", "explain", "update"])
def test_rows_without_the_task_column_are_refused(call):
    with pytest.raises(ts.InputError, match="lack the column 'site'"):
        getattr(survey_for("numbers").model, call)(table(9, 9, slopes=SLOPES[:5]))


def test_the_table_by_site_states_the_error_on_new_rows():
    result, new = survey_for("numbers"), sites("numbers", 300, 100)
    tasks = result.tasks
    assert_allclose(tasks["error"] ** 2, tasks["advised"])
    own, theirs = (np.var(one["y"] - truth(one)) for one in (sites("numbers", 40, 0), new))
    true = squared_error(result.model, new) / theirs  # each over the noise that was drawn
    assert tasks["advised"].mean() / own == pytest.approx(true, rel=0.1)
    alone = [
        squared_error(
            ts.advise(rows.drop(columns="site"), label="y").model, new[new["site"] == name]
        )
        for name, rows in sites("numbers", 40, 0).groupby("site")
    ]
    true = 1 - squared_error(result.model, new) / np.mean(alone)
    assert tasks["gain"].mean() == pytest.approx(true, abs=0.06)
    assert ((tasks["low"] < tasks["gain"]) & (tasks["gain"] < tasks["high"])).all()


def test_leaving_out_blocks_in_closed_form_equals_refitting():
    rng, groups = np.random.default_rng(0), np.arange(12) // 2
    X, z, precision = rng.normal(size=(12, 4)), rng.normal(size=(12, 1)), rng.uniform(1, 3, 12)
    whiten, blocks = Block(X, precision, groups, 0.7).whiten, np.split(np.arange(12), [2, 8])
    root = X @ np.linalg.cholesky(np.linalg.inv(np.eye(4) + whiten(X).T @ whiten(X)))
    values = root @ whiten(root).T @ whiten(z)
    found = values - left_out._shift(root, whiten(root), whiten(z - values), blocks)
    total = X @ X.T + np.diag(1 / precision) + 0.7 * (groups[:, None] == groups)
    for test in blocks:
        train = np.setdiff1d(range(12), test)
        refit = X[test] @ X[train].T @ np.linalg.solve(total[np.ix_(train, train)], z[train])
        assert_allclose(found[test], refit, atol=1e-6)


@pytest.mark.parametrize("kind", ["numbers", "two", "three", *OUTCOMES])
def test_every_kind_is_validated_saved_updated_and_evaluated(kind):
    result, new = survey_for(kind), sites(kind, 20, 100)
    summary = result.validation.summary
    assert len(result.validation) == 3 * len(LEVELS)
    assert summary["mean"].iloc[0] > 0.6
    assert summary.loc["slope", "mean"] == pytest.approx(1, abs=0.35)
    assert (summary["new_low"] < summary["low"]).all()
    assert result.tasks["gain"].mean() > 0.02
    json.dumps(result.to_dict(), allow_nan=False)
    model = pickle.loads(pickle.dumps(result.model))
    assert_allclose(model(new), result.model(new))
    assert ts.evaluate(model, new).within_promise
    assert model.update(new).provenance["updates"][0]["rows"] == len(new)


def test_a_sites_validation_is_that_of_a_model_that_never_saw_it():
    data, found = sites("two", 40, 0), survey_for("two").validation.loc["j"]
    rows = data[data["site"] == "j"]
    model = ts.survey(data.drop(rows.index), label="y", task="site").model
    with pytest.warns(UserWarning, match="new site"):
        risks = model.predict_proba(rows)[:, 0]
    labels = rows["y"] == "ill"  # the rarer class, which the survey is about
    assert found.loc["auc", "value"] == pytest.approx(roc_auc_score(labels, risks), abs=0.02)
    ratio = found.loc["observed_over_expected", "value"]
    assert ratio == pytest.approx(labels.sum() / risks.sum(), rel=0.04)
    assert ratio > 1 / 0.9


def test_the_meta_analysis_is_that_of_statsmodels():
    validation = survey_for("two").validation
    own = validation.xs("observed_over_expected", level="metric")
    theirs = combine_effects(np.log(own["value"]).to_numpy(), own["error"].to_numpy() ** 2, "pm")
    table_, found = theirs.summary_frame(), validation.summary.loc["observed_over_expected"]
    mean, error = table_.loc["random effect wls", ["eff", "sd_eff"]]
    assert found["tau"] ** 2 == pytest.approx(theirs.tau2, rel=1e-3)
    assert theirs.tau2 > 0.01
    assert_allclose(
        np.log(found[["low", "high"]].astype(float)), theirs.conf_int(use_t=True)[3], atol=1e-4
    )
    new = stats.t.interval(0.95, 8, mean, np.sqrt(theirs.tau2 + error**2))
    assert_allclose(np.log(found[["new_low", "new_high"]].astype(float)), new, atol=1e-4)
    own = validation.xs("auc", level="metric")
    theirs = combine_effects(logit(own["value"]).to_numpy(), own["error"].to_numpy() ** 2, "pm")
    assert validation.summary.loc["auc", "mean"] == pytest.approx(
        expit(theirs.mean_effect_re), abs=1e-4
    )


def test_the_range_for_a_new_site_covers_it():
    rng = np.random.default_rng(0)
    errors, truths = rng.uniform(0.1, 0.4, (400, 12)), rng.normal(0, 0.4, (400, 13))
    ends = np.array(
        [
            meta_analysis(rng.normal(t[1:], e), e, 0.95)[4:]
            for t, e in zip(truths, errors, strict=True)
        ]
    )
    assert 0.9 < np.mean((ends[:, 0] < truths[:, 0]) & (truths[:, 0] < ends[:, 1])) < 0.98


def test_an_update_teaches_one_site_and_adds_a_new_one():
    model, levels = survey_for("numbers").model, {"a": -1.5, "z": 1.5}
    new, test = sites("numbers", 10, 50, levels), sites("numbers", 300, 100, levels | {"b": 0})
    found = pickle.loads(pickle.dumps(model.update(new)))
    assert squared_error(found, test[test["site"] == "z"]) < 1.4
    assert_allclose(*(one.predict(test[test["site"] == "b"]) for one in (model, found)))
    with pytest.raises(ts.InputError, match="already learned"):
        found.update(pd.concat([new, sites("numbers", 40, 0)]))
    assert model.update(new[-4:].assign(site=["Z", "z "] * 2))._encoder.tasks[-2:] == ("j", "Z")


def test_a_sites_new_rows_are_compared_with_its_own_fitted_ones():
    def apart(rows, seed):
        return sites("numbers", rows, seed).pipe(
            lambda t: t.assign(size=truth(t) + 9 * t["site"].map(LEVELS))
        )

    model, new = ts.survey(apart(40, 0), label="y", task="site").model, apart(100, 100)[:100]
    assert not ts.evaluate(model, new).shift["shifted"].any()
    assert list(ts.evaluate(model, new.assign(site="j")).shift.query("shifted").index) == ["size"]


def test_a_surveys_model_serves_as_a_source_for_a_new_site():
    target, new = (table(rows, 70 + rows, slopes=SLOPES[:5], offset=1) for rows in (10, 500))
    advice = ts.advise(target, {"chain": survey_for("numbers").model}, label="y")
    assert squared_error(advice.model, new) < 1.3


@pytest.mark.filterwarnings("ignore:.*new site")
@pytest.mark.parametrize("kind", ["numbers", "three", "survival"])
def test_a_shareable_survey_serves_its_large_sites_and_names_no_other(kind, tmp_path):
    rows = sites(kind, 120, 0, {"a": -1.5, "b": 0, "c": 1.5, "Dr Tiny": 1})[:-108]
    rows = rows.assign(site=[*rows["site"][:-6], *["Dr Tiny too"] * 6])  # one alone is refused
    survey = ts.survey(
        rows.assign(ward=["jane roe"] * 4 + ["east", "west"] * 184),
        label="y",
        task="site",
        **OUTCOMES.get(kind, {}),
    )
    model = ts.load_model(survey.save(tmp_path, shareable=True))
    new = sites(kind, 400, 50, {"a": -1.5, "b": 0, "c": 1.5}).assign(ward="east")
    saved = json.loads((tmp_path / "survey.json").read_text())
    ours, full = (ts.evaluate(one, new).metrics["value"] for one in (model, survey.model))
    loss = {"numbers": "rmse", "three": "brier", "survival": "integrated_brier"}[kind]

    for word in (b"Dr Tiny", b"jane roe"):
        assert (
            word
            in np.load(survey.save(tmp_path / "all") / "model.npz")["taskscope_model"].tobytes()
        )
        assert word not in np.load(tmp_path / "model.npz")["taskscope_model"].tobytes()
        assert word.decode() not in str(saved) + (tmp_path / "report.html").read_text()
    assert ours[loss] < 1.04 * full[loss]
    assert model._disclosure["weights"] <= len(rows) / 10
    shown = [one["name"] for one in saved["tasks"]]  # 12 people have too few of a class or event
    assert shown == list("abc" if kind == "numbers" else "bc")
    slopes = survey.validation.xs("slope", level="metric").loc[shown]
    pooled = combine_effects(
        *(slopes[["value", "error"]].to_numpy() ** [1, 2]).T, "iterated"
    ).mean_effect_re
    assert saved["validation_summary"]["slope"]["mean"] == pytest.approx(pooled, rel=1e-3)
    with pytest.raises(ts.InputError, match="needs two tasks with 200 people"):
        survey.save(tmp_path / "none", shareable=True, min_rows=200)


@pytest.mark.filterwarnings("ignore:.*new site")
@pytest.mark.parametrize("events", [[3], [1, 2], [6, 6]], ids=str)
def test_what_the_shown_sites_leave_of_a_new_sites_level_rests_on_enough_events(events, tmp_path):
    rows = sites("two", 70, 0, dict.fromkeys("abc", 0.0))[:-5]
    for k, ill in enumerate(events):
        labels = ["ill"] * ill + ["well"] * (80 - ill)
        rows = pd.concat([rows, sites("two", 80, 9 + k, {f"few{k}": 0.0}).assign(y=labels)])
    model = ts.load_model(ts.survey(rows, label="y", task="site").save(tmp_path, shareable=True))
    listed = [one["name"] for one in json.loads((tmp_path / "survey.json").read_text())["tasks"]]

    assert listed == list(model._encoder.tasks) == list("abc" if sum(events) >= 10 else "ab")
    assert rows[~rows["site"].isin(listed)]["y"].value_counts().min() >= 10


def test_the_command_writes_a_folder_that_predicts(run_cli, tmp_path):
    sites("numbers", 40, 0).to_csv(data := tmp_path / "all.csv", index=False)
    given = "survey", data, "--label", "y", "--task", "site", "--out", tmp_path / "sites"
    status, printed, _ = run_cli(*given)
    assert (status, printed.split("\n\n")[1].split()[:4]) == (0, ["task", "rows", "error", "gain"])
    content = json.loads((tmp_path / "sites" / "survey.json").read_text())
    assert content["validation_summary"]["slope"]["tasks"] == len(LEVELS)
    assert "At a site that the model never saw" in (tmp_path / "sites" / "report.html").read_text()
    found = run_cli("predict", tmp_path / "sites", data)[1].split()[1:]
    assert_allclose(np.array(found, float), survey_for("numbers").model.predict(data), atol=1e-4)
    with pytest.raises(ts.InputError, match="belongs to the model beside it"):
        ts.advise(table(9, 0), label="y").save(tmp_path / "sites")


def test_sites_that_are_all_too_small_to_judge_get_the_model_of_a_mixed_one(tmp_path):
    levels, site = np.random.default_rng(0).normal(size=100), np.arange(300) // 3
    known, new = (table(300, k, slopes=SLOPES[:3]).assign(site=site) for k in (0, 1))
    known["y"] += levels[site]
    result = ts.survey(known, label="y", task="site")
    mixed = smf.mixedlm("y ~ x0 + x1 + x2", known, groups=site).fit()
    theirs = mixed.predict(new) + np.array([mixed.random_effects[k].item() for k in site])
    truth = new["y"] + levels[site]
    assert np.mean((result.model.predict(new) - truth) ** 2) < 1.05 * np.mean((theirs - truth) ** 2)
    assert result.tasks["gain"].isna().all()
    assert "none has enough labels" in str(result)
    result.save(tmp_path / "survey")


@pytest.mark.parametrize("rows", [1, 2])
def test_sites_that_are_all_too_small_to_show_the_kind_of_label_are_refused(rows):
    with pytest.raises(ts.InputError, match=f"has {rows} labeled row"):
        ts.survey(table(60, 0).assign(site=np.arange(60) // rows), label="y", task="site")


def test_sites_of_one_or_two_rows_do_not_silence_the_alarm():
    small = sites("numbers", 2, 50, dict.fromkeys("xyz", 0.0))[1:]
    model = ts.survey(pd.concat([sites("numbers", 40, 0), small]), label="y", task="site").model
    new = sites("numbers", 15, 100, LEVELS | dict.fromkeys("xyz", 0.0))
    assert ts.evaluate(model, new).within_promise
    assert ts.evaluate(model, new.assign(y=new["y"] + 1.5)).within_promise is False


@pytest.mark.parametrize("level", [-0.5, -3.2], ids=["common", "half without an event"])
def test_observed_over_expected_is_1_for_the_true_risks_of_many_small_sites(level):
    rng, likelihood = np.random.default_rng(0), survey_for("two").model._predictor.likelihood
    found = {}
    for name, size in enumerate(rng.integers(8, 30, 300)):
        risks, every = expit(rng.normal(level, 0.8, size)), np.arange(size)
        y = 1 * (rng.random(size) < risks)
        own = {"labels": y, "encoded": np.eye(2)[y], "classes": (0, 1)}
        folds = [Fold(every, every, ())]
        found[name] = HeldOutRows.of(likelihood, folds, np.c_[1 - risks, risks], **own)
    pooled = validate(found, 0.95, rng).summary.loc["observed_over_expected"]
    assert pooled["low"] < 1 < pooled["high"] < 1.4 * pooled["low"]
    assert pooled["tasks"] == 300


def test_a_long_exposure_is_no_discrimination():
    rows = sites("count", 60, 0, dict.fromkeys("abc", 0.0))
    rng = np.random.default_rng(0)
    years = np.exp(rng.uniform(1, 6, len(rows)))
    rows = rows.assign(years=years, y=rng.poisson(years))
    summary = ts.survey(rows, label="y", task="site", exposure="years").validation.summary
    assert summary.loc["concordance", "mean"] == pytest.approx(0.5, abs=0.1)


def test_a_frequency_table_of_four_cells_a_site_is_surveyed_and_printed():
    cells = pd.MultiIndex.from_product([list("abc"), [0, 1], [0, 1]], names=["site", "x", "y"])
    rows = cells.to_frame(index=False).assign(n=[30, 10, 10, 30] * 3)
    found = ts.survey(rows, label="y", task="site", frequency="n")
    assert found.tasks["rows"].tolist() == [80] * 3
    assert_allclose(found.model.predict_proba(rows[1:3])[:, 1], [0.25, 0.75], atol=0.04)
    assert repr(found).startswith("Borrowing from the other tasks")
    assert "warning: The model has learned 240 rows" in repr(ts.evaluate(found.model, rows))
    assert found.model.predict_interval(rows[:0], of="mean").shape == (0, 2)
    assert ts.evaluate(found.model, rows[rows["y"] == 0]).metrics.loc["auc"].isna().all()


def test_a_small_site_of_doubtful_sign_is_not_called_reversed():
    rows = pd.concat(
        [table(20, 200 + k, slopes=0.3 * SLOPES[:5], classes=2).assign(site=k) for k in range(40)]
    )
    assert "reversed" not in codes(ts.advise(rows, label="y", task="site", target=0))
    assert "reversed" not in codes(ts.survey(rows, label="y", task="site"))


def test_the_model_has_every_class_though_no_site_has_them_all():
    rows = sites("three", 60, 0, dict.fromkeys("pqr", 0.0))
    rows = rows[rows["y"] != rows["site"].map({"p": "a", "q": "b", "r": "c"})]
    found = ts.survey(rows, label="y", task="site")
    assert list(found.model.classes_) == ["a", "b", "c"]
    assert not found.warnings
    assert ts.evaluate(found.model, rows).metrics.loc["accuracy", "value"] > 0.7


@pytest.mark.parametrize("count", [3, 12])
def test_a_site_does_not_gain_what_it_can_learn_from_its_own_rows(count):
    def curved(rows, seed):
        frame = table(rows, seed, slopes=0 * SLOPES, noise=0.3)
        return frame.assign(y=frame["y"] + np.sin(2 * frame["x0"]))

    tables, new = {f"s{k}": curved(80, k) for k in range(count)}, curved(1000, 99)
    found, some = ts.survey(tables, label="y"), ["s0", "s1", "s2"]
    alone = np.mean([squared_error(ts.advise(tables[k], label="y").model, new) for k in some])
    advised = np.mean([squared_error(found.model, new.assign(task=k)) for k in some])
    assert found.tasks.loc[some, "gain"].mean() == pytest.approx(1 - advised / alone, abs=0.2)


@pytest.mark.parametrize("fit", [ts.survey, functools.partial(ts.advise, target="a")])
@pytest.mark.parametrize("option", ["exposure", "trials"])
def test_a_shorter_period_raises_no_alarm_and_another_rate_does(fit, option):
    def claims(size, seed, factor=1):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=300)
        y = rng.binomial(size, factor * expit(0.4 * x - 3))
        return pd.DataFrame({"site": list("abc") * 100, "x": x, "size": size, "y": y})

    model = fit(claims(400, 0), label="y", task="site", **{option: "size"}).model
    model = pickle.loads(pickle.dumps(model))
    assert ts.evaluate(model, claims(100, 1)).within_promise
    assert ts.evaluate(model, claims(100, 1, factor=2)).within_promise is False


def test_the_verdict_says_which_rows_it_is_about():
    model = ts.advise(sites("numbers", 40, 0), label="y", task="site", target="a").model
    new = sites("numbers", 12, 100)
    found, own = ts.evaluate(model, new), ts.evaluate(model, new[new["site"] == "a"])
    assert f"{own.metrics.loc['rmse', 'value']:#.3g} on the target's 12 rows" in repr(found)


def test_rows_without_an_event_have_no_concordance():
    rows = sites("survival", 20, 100).assign(died=False)
    assert ts.evaluate(survey_for("survival").model, rows).metrics.loc["concordance"].isna().all()


def test_tables_with_only_a_time_and_a_label_share_their_trend():
    rng = np.random.default_rng(0)
    week = np.arange(120)
    stores = {k: pd.DataFrame({"week": week, "y": rng.normal(week / 30, 0.5)}) for k in "abc"}
    advice = ts.advise(stores.pop("a")[90:100], stores, label="y", time="week")
    assert advice.model.predict(pd.DataFrame({"week": [110]})) == pytest.approx(110 / 30, abs=0.4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_survey_whose_only_column_never_varies_is_saved_and_predicts_the_mean(tmp_path):
    rows = pd.DataFrame({"x": 0, "y": np.r_[:12, 5, 5] + 0.5, "site": [*"aaaaaabbbbbb", "c", "d"]})
    model = ts.load_model(ts.survey(rows, label="y", task="site").save(tmp_path))
    assert_allclose(model.predict(rows[:12:6]), [3, 9], atol=1)


@pytest.mark.parametrize("kind", ["positive", "count"])
def test_tiny_sites_that_do_not_differ_are_shrunk_to_the_mean_of_skewed_labels(kind):
    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        y = rng.gamma(0.3, 2, 180)
        rows = pd.DataFrame({"x": rng.normal(size=180), "site": np.arange(180) % 60})
        rows["y"] = rng.poisson(y) if kind == "count" else y
        model = ts.survey(rows, task="site", label="y", kind=kind).model
        ratios.append(model.predict(rows) / rows["y"].mean())
    assert np.sqrt(np.mean(np.log(ratios) ** 2)) < 0.6  # unshrunk means are off by over 1


def test_sites_without_events_do_not_sink_observed_over_expected():
    def surveyed(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=900)
        rows = pd.DataFrame({"x": x, "y": rng.random(900) < expit(x - 2.8), "site": range(900)})
        return ts.survey(rows.assign(site=rows["site"] % 30), label="y", task="site").validation

    for validation in map(surveyed, range(4)):  # one rule serves all, so the truth is 1
        pooled = validation.summary.loc["observed_over_expected"]
        assert pooled["low"] < 1 < pooled["high"]
        assert pooled["tau"] < 0.7
        own = validation.xs("observed_over_expected", level="metric")
        # No event where about 2.5 are expected has the exact 97.5% bound 3.69 / 2.5.
        assert own["high"][own["value"] == 0].between(0.7, 3).all()
        assert (own["value"] == 0).any()

"""Files that are handed on reveal no person, and no saved model holds a row."""

import hashlib
import json
import pickle
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import taskscope as ts
from benchmarks import privacy
from taskscope.advice.decision.advice import Advice
from taskscope.advice.disclosure.cells import DECLARED
from taskscope.advice.disclosure.imitation import Candidates, Dictionary
from taskscope.data.encoding.ngrams import count_ngrams
from taskscope.data.encoding.opening import encode_new
from taskscope.engine.kernel import distances
from taskscope.engine.likelihoods import LIKELIHOODS
from taskscope.engine.terms import Forest, Linear, Smooth
from tests.advice.made import GRADES, OUTCOMES, SLOPES, outcome, squared_error, table

FIXTURES = Path(__file__).parents[1] / "fixtures"


def small(rows, seed, **options):
    return table(rows, seed, slopes=SLOPES[:4], **options)


def terms(model, kind):
    """Those of every task, and of the models within."""
    own = [t for f in model._predictor.every_function for t in f.terms if isinstance(t, kind)]
    return own + [t for one in model._fitted if one for t in terms(one.model, kind)]


def scaled(model, rows):
    return model._scaler.transform(encode_new(model._encoder, rows))


def content(folder):
    with np.load(folder / "model.npz") as arrays:
        described = arrays["taskscope_model"].tobytes().decode()
    return described + (folder / "advice.json").read_text() + (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    target, source = (privacy.plant(privacy.text(rows, rng)) for rows in (60, 90))
    return target, ts.advise(target, {"s": source}, label="y")


def test_planted_values_are_found_in_an_ordinary_folder_and_in_no_other_file(planted, tmp_path):
    target, advice = planted

    assert privacy.planted_found(advice.save(tmp_path)) >= {*privacy.TEXTS, 765432.19}
    assert not privacy.planted_found(advice.save(tmp_path, shareable=True))
    assert not privacy.planted_found(ts.summarize(target, label="y").save(tmp_path / "a.summary"))


@pytest.mark.parametrize("name", ["narrow, 60 rows", "wide, 60 rows", "text, 150 rows"])
def test_a_summary_tells_neither_its_members_nor_their_labels(name, tmp_path):
    found = pd.DataFrame([privacy.attempt("summary", name, seed, tmp_path) for seed in range(2)])

    assert found["membership"].mean() <= 0.6
    assert found["label error"].mean() > 0.85
    assert found["last"].mean() > 0.7


def test_the_same_attempts_succeed_on_an_ordinary_wide_model_and_not_on_a_shareable_one(tmp_path):
    """The attempts need a rule on many columns, since a model of one has too few weights."""
    rng = np.random.default_rng(1)
    rows, others = privacy.wide(60, rng), privacy.wide(300, rng)
    shared = ts.load_model(ts.advise(rows, label="y").save(tmp_path, shareable=True))
    dense = [
        one.assign(y=one["y"] + one.iloc[:, :200] @ np.resize([0.2, -0.2], 200))
        for one in (rows, others)
    ]
    ordinary = ts.advise(dense[0], label="y").model

    assert privacy.membership(ordinary, *dense) > 0.7
    assert privacy.membership(shared, rows, others) <= 0.6
    assert max(privacy.recovered(ordinary, dense[0])) < 0.3  # the noise has the variance 1
    assert min(privacy.recovered(shared, rows)) > 0.6
    assert np.count_nonzero(np.concatenate([t.weights for t in terms(shared, object)])) <= 60 / 10


def test_the_slopes_of_a_wide_summary_and_three_labels_do_not_give_the_others():
    """Ridge regression's slopes are X'a for residuals a, so its labels are linear in the clues."""

    def missed(Z, slopes):
        clues = np.c_[np.ones(60), Z @ slopes, np.linalg.lstsq(Z.T, slopes, rcond=1e-8)[0]]
        return np.std(clues @ np.linalg.lstsq(clues[:3], y[:3])[0] - y)

    rows = privacy.wide(60, np.random.default_rng(0))
    model, y = ts.summarize(rows, label="y")._model, rows["y"].to_numpy()
    Z, slopes = scaled(model, rows).transformed, sum(t.weights for t in terms(model, Linear))

    assert missed(Z, Ridge(100, fit_intercept=False).fit(Z, y).coef_) < 1e-6
    assert missed(Z, slopes[:, 0]) > 0.8  # the noise has the spread 1


def test_a_small_target_pays_no_weights_for_what_its_sources_taught(tmp_path):
    target, new = table(20, 0), table(2000, 2)
    advice = ts.advise(target, [table(600, 1)], label="y")
    shared = ts.load_model(advice.save(tmp_path, shareable=True))

    assert shared._disclosure["weights"] > 10
    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)


def test_the_labels_of_400_rows_are_rebuilt_nearly_as_badly_as_from_other_rows(tmp_path):
    """A weight for every 10 rows, and the choice of their features, would bring that under 0.9."""
    assert privacy.attempt("summary", "narrow, 400 rows", 0, tmp_path)["label error"] > 0.92


@pytest.mark.parametrize("slope", [0, 1])
def test_all_other_labels_and_a_summary_do_not_give_the_last(slope):
    """Exact weights are equations: the residuals sum to 0, so two files differ by one label."""
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    rows, guesses = pd.DataFrame({"x": x, "y": slope * x + noise}), []
    for label in np.linspace(-1.5, 1.5, 5):
        model = ts.summarize(pd.concat([rows, pd.DataFrame({"x": [0], "y": label})]), label="y")
        guesses.append((model._model.predict(rows) - rows["y"]).sum())

    assert len(np.unique(np.round(guesses, 6))) <= 2


def test_all_other_labels_and_a_shareable_survey_do_not_give_the_last(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 90))
    rows, guesses = pd.DataFrame({"x": x, "y": x + noise, "site": np.repeat(list("abc"), 30)}), []
    for label in np.linspace(-1, 1, 5):
        last = pd.DataFrame({"x": [0], "y": label, "site": "a"})
        survey = ts.survey(pd.concat([rows, last]), label="y", task="site")
        guesses.append(ts.load_model(survey.save(tmp_path, shareable=True)).predict(last)[0])

    assert len(np.unique(np.round(guesses, 6))) <= 2


def test_no_difference_of_features_singles_out_a_row():
    X = np.c_[np.arange(40) < 20, np.arange(40) < 21, np.sin(np.arange(40))] * 1.0
    values, found = X @ [[50], [-49], [0.1]], Dictionary([Candidates(X, list)], np.ones(40))

    assert {0, 1} <= set(found.select(values, 3))
    assert not {0, 1} <= set(found.select(values, 3, np.arange(40)))


def test_a_level_of_one_row_does_not_give_its_label(tmp_path):
    def jobs(rows, seed):
        return small(rows, seed, classes=2).assign(job=np.resize(["a", "b", "c"], rows))

    target = jobs(90, 0)
    target.loc[:14, "job"] = [f"rare{k}" for k in range(15)]
    folder = ts.advise(target, [jobs(90, 1)], label="y").save(tmp_path, shareable=True)
    with pytest.warns(UserWarning, match="has not seen"):
        chances = ts.load_model(folder).predict_proba(target[:15].assign(x0=0, x1=0, x2=0, x3=0))

    assert np.ptp(chances[:, 1]) < 1e-12
    assert "rare" not in content(folder)


@pytest.mark.parametrize("labeled_target", [True, False])
def test_unlabeled_rows_do_not_hide_the_one_label_of_a_level(labeled_target, tmp_path):
    def jobs(rows, seed):
        return small(rows, seed).assign(job=np.resize(["clerk", "nurse"], rows))

    rows, waiting = jobs(120, 0), jobs(19, 1).assign(job="pilot", y=np.nan)
    rows.loc[0, "job"] = "pilot"
    if labeled_target:
        summary = ts.summarize(pd.concat([rows, waiting]), label="y")
        assert "a column's rounded mean and spread: 120" in repr(summary)
        model = summary._model
    else:
        model = ts.load_model(ts.advise(waiting, [rows], label="y").save(tmp_path, shareable=True))

    with pytest.warns(UserWarning, match="has not seen 'pilot'"):
        model.predict(rows[:1])


def test_levels_that_a_shareable_model_does_not_name_keep_their_own_mean(tmp_path):
    rng = np.random.default_rng(0)
    wards, means = ["east", "west", "r0", None], np.array([2, -2, 0, 4])
    kinds = rng.integers(4, size=300)
    rows = pd.DataFrame(
        {"ward": [f"r{k % 40}" if j == 2 else wards[j] for k, j in enumerate(kinds)]}
    )
    rows = rows.assign(x=rng.normal(size=300), y=rng.normal(means[kinds]))
    folder = ts.advise(rows, label="y").save(tmp_path, shareable=True)
    with pytest.warns(UserWarning, match="has not seen 'r0'"):
        found = ts.load_model(folder).predict(pd.DataFrame({"ward": wards, "x": 0}))

    assert found == pytest.approx(means, abs=0.5)
    assert not ts.evaluate(folder, rows).shift["shifted"].any()


def test_people_are_counted_and_not_their_rows():
    rows = privacy.narrow(600, np.random.default_rng(0)).assign(person=np.arange(600) // 5)
    few = rows["person"] < 6  # 30 rows
    rows["y"] += 3 * (rows["x4"] > 0.5)  # a step, which takes a tree
    rows["ward"] = np.where(few, "Dr Rare", np.where(rows["person"] % 2, "east", "west"))
    rows["note"] = [f"seen on day {k} of the stay{' zyxwv' * one}" for k, one in enumerate(few)]
    model = ts.summarize(rows, label="y", group="person", text="note")._model
    X = scaled(model, rows).for_trees
    leaves = np.hstack([term.trees.leaves(X[~few]) for term in terms(model, Forest)])
    sizes = [rows["person"][~few].groupby(own).nunique().min() for own in leaves.T]

    assert model._encoder.levels["ward"] == ["east", "west"]
    assert count_ngrams(["zyxwv"]).indices.min() not in model._encoder.ngrams["note"].buckets
    assert count_ngrams(["stay"]).indices.min() in model._encoder.ngrams["note"].buckets
    assert min(sizes) + 6 >= model._disclosure["smallest"]["leaves"] >= 10
    assert model._disclosure["weights"] <= 120 / 10
    with pytest.raises(ts.InputError, match=r"too few people with a label \(8\)"):
        ts.summarize(rows[:40], label="y", group="person", ignore="note")


def test_the_only_label_that_is_not_zero_is_refused():
    rows = small(100, 0).assign(y=[48213.0] + [0.0] * 99)
    with pytest.raises(ts.InputError, match=r"not the commonest one.*lower min_rows="):
        ts.summarize(rows, label="y", kind="positive")


@pytest.mark.parametrize(
    ("kind", "column", "options"),
    [
        ("positive", "y", {"kind": "positive"}),
        ("survival", "y", {"event": "died"}),
        ("count", "years", {"exposure": "years"}),
        ("share", "sown", {"trials": "sown"}),
        ("count", "years", {"row_weight": "years"}),
    ],
)
def test_a_value_that_makes_up_nearly_the_whole_total_is_refused(kind, column, options):
    rows = outcome(kind, 100, 0).reset_index(drop=True)
    if kind == "positive":  # among so many zeros, or censored, it is no outlier that is left out
        rows.loc[18:, "y"] = 0
    elif kind == "survival":
        rows.loc[0, "died"] = False
    rows.loc[0, column] = 48213
    with pytest.raises(ts.InputError, match=r"outweighs all others.*Cap that value"):
        ts.summarize(rows, label="y", **options)


def test_ties_do_not_give_away_the_one_time_beside_them():
    rows = outcome("survival", 100, 0).reset_index(drop=True)
    rows = rows.assign(died=rows["died"] & (rows["y"] < 10), y=rows["y"].clip(0, 10))
    rows["day"] = np.repeat([0.0, 100, 200, 300], 25)
    rows.loc[99, ["y", "day"]] = 13.57, 457
    model = ts.summarize(rows, label="y", event="died", time="day")._model
    middle, _, last = model._scaler.clock[:3]

    assert 10 * model._predictor.likelihood.followed - 9 * 10 != pytest.approx(13.57, abs=0.3)
    assert 10 * last - 9 * 300 != pytest.approx(457, abs=10)
    assert 5 * middle - 600 != pytest.approx(457, abs=10)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_rare_class_stays_out_of_the_report_on_your_own_estimator(ordered, tmp_path, run_cli):
    rows = outcome("ordinal", 160, 0).reset_index(drop=True)
    rows.loc[[0, 159], "y"] = "Roe syndrome"
    option = {"order": [*GRADES, "Roe syndrome"]} if ordered else {"positive": "Roe syndrome"}
    advice = ts.advise(rows[:80], [rows[80:]], label="y", estimator=LogisticRegression(), **option)

    assert "Roe" in content(advice.save(tmp_path))
    assert "Roe" not in content(advice.save(tmp_path, shareable=True))
    assert "holds no model" in (page := run_cli("summarize", tmp_path)[1])
    assert hashlib.sha256((tmp_path / "report.html").read_bytes()).hexdigest() in page


def test_cells_that_options_name_stay_out_unless_they_are_codes(tmp_path):
    rows = outcome("survival", 90, 0).reset_index(drop=True).astype({"x0": object})
    rows["cause"] = np.where(rows.pop("died"), np.resize(["relapse", "death"], 90), "alive")
    rows.loc[0, ["x0", "cause"]] = "refused (Jane Roe)", "shot by Roe"
    causes = {"event": "cause", "event_value": "relapse", "competing": ["death", "shot by Roe"]}
    advice = ts.advise(rows, label="y", missing=["refused (Jane Roe)", -7], **causes)
    shared = ts.load_model(advice.save(tmp_path, shareable=True))
    new = outcome("survival", 2, 1)[:1].drop(columns=["y", "died"])

    assert "Roe" not in content(tmp_path)
    assert shared.predict(new.assign(x1=-7)) == shared.predict(new.assign(x1=np.nan))
    with pytest.raises(ts.InputError, match="numbers for the causes"):
        ts.evaluate(shared, rows[1:])


def test_the_card_is_withheld_where_few_of_the_targets_rows_have_a_class(tmp_path):
    target = small(40, 0, classes=2).assign(y=["ill"] * 2 + ["well"] * 38)
    advice = ts.advise(target, [small(80, 1, classes=2)], label="y")

    for shareable in (False, True):
        saved = json.loads((advice.save(tmp_path, shareable=shareable) / "advice.json").read_text())
        assert (saved["card"] is None) == shareable
    assert "too few people of some class" in content(tmp_path)


def test_a_grade_of_one_row_counts_as_its_neighbor():
    rows = small(90, 0).assign(y=lambda rows: np.digitize(rows["y"], [-1, 0, 1]))
    rows.loc[0, "y"] = 17
    model = ts.summarize(rows, label="y", kind="ordinal")._model

    assert model.classes_.tolist() == [0, 1, 2, 3]
    shares = rows["y"].clip(0, 3).value_counts(normalize=True).sort_index()
    assert model.predict_proba(rows).mean(axis=0) == pytest.approx(shares, abs=0.05)


@pytest.mark.parametrize("count", [21, 81])
def test_no_time_in_a_summary_is_a_patients(count):
    rows = outcome("survival", count, 0).assign(died=True)
    stated = ts.summarize(rows, label="y", event="died")._model._predictor.likelihood

    assert not np.isclose(rows["y"].to_numpy()[:, None], [stated.horizon, *stated.starts]).any()
    assert np.histogram(rows["y"], [*stated.starts, np.inf])[0].min() >= 10


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_shareable_model_of_any_kind_answers_like_the_full_one(kind, tmp_path):
    advice = ts.advise(outcome(kind, 60, 0), [outcome(kind, 90, 1)], label="y", **OUTCOMES[kind])
    models, new = (
        (advice.model, ts.load_model(advice.save(tmp_path, shareable=True))),
        outcome(kind, 400, 2),
    )
    if kind == "survival":
        full, shared = (one.predict_survival(new, [3, 10]) for one in models)
    else:
        full, shared = (one(new) for one in models)
    low, high = models[1].predict_interval(new).T

    assert shared.mean(axis=0) == pytest.approx(full.mean(axis=0), rel=0.1)
    assert np.corrcoef(shared.ravel(), full.ravel())[0, 1] > 0.95
    if kind in ("count", "positive"):
        assert 0.82 < new["y"].between(low, high).mean() < 0.98


def test_a_shareable_model_keeps_the_competing_hazard_and_withholds_the_posterior(tmp_path):
    rng, rows = np.random.default_rng(0), small(200, 0)
    times = rng.exponential(size=(200, 2)) / np.exp(rows[["x0", "x1"]].to_numpy())
    rows = rows.assign(y=times.min(axis=1), cause=np.array(["relapse", "death"])[times.argmin(1)])
    advice = ts.advise(rows, label="y", event="cause", event_value="relapse", competing=["death"])
    shared = ts.load_model(advice.save(tmp_path, shareable=True))
    new = small(2, 1).assign(x0=0.0, x1=[-1.0, 1.0])
    own, total = 1.0, 1 + np.exp(new["x1"].to_numpy())

    assert shared.predict_incidence(new, [1])[:, 0] == pytest.approx(
        own / total * (1 - np.exp(-total)), abs=0.12
    )
    with pytest.raises(ts.InputError, match="to be shared"):
        shared.update(rows)


@pytest.mark.filterwarnings("ignore:.*new site")
def test_other_tasks_and_small_ones_stay_out_of_a_shareable_folder(tmp_path):
    sites = {"bern": small(40, 0), "leeds": small(90, 1, offset=5), "Dr Tiny": small(6, 2)}
    sites |= {"Dr Blank": small(2, 4).assign(y=np.nan), "Dr Tiny too": small(6, 5)}
    rows = pd.concat(sites, names=["site"]).reset_index(0)
    advice = ts.advise(rows, label="y", task="site", target="bern")
    shared = ts.load_model(advice.save(tmp_path, shareable=True))
    new = small(300, 3)

    assert "Dr Tiny" in repr(advice)
    assert "Dr Tiny" not in content(tmp_path)
    assert "Dr Blank" not in content(tmp_path)
    assert not shared._predictor.tasks
    with pytest.warns(UserWarning, match="leeds"):
        elsewhere = shared.predict(new.assign(site="leeds"))
    with pytest.warns(UserWarning, match="oslo"):
        assert np.mean((elsewhere - advice.model.predict(new.assign(site="oslo"))) ** 2) < 0.15**2
    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)


@pytest.mark.filterwarnings("ignore:.*new site")
def test_a_new_sites_level_does_not_give_the_label_of_a_task_with_one_row(tmp_path):
    sites = {
        "a": small(40, 0, offset=-4),
        "b": small(40, 1, offset=5),
        "one": small(1, 2, offset=9),
    }
    rows, new = pd.concat(sites, names=["site"]).reset_index(0), small(300, 3)
    survey = ts.survey(rows, label="y", task="site")
    a, b, elsewhere = (survey.model.predict(new.assign(site=k)).mean() for k in "abz")
    unlabeled = ts.advise(new.drop(columns="y"), sites, label="y", unlabeled=True)
    advice = ts.advise(rows, label="y", task="site", target="a")
    shared = ts.load_model(advice.save(tmp_path, shareable=True))

    assert elsewhere - (a + b) / 2 > 2  # the one row counts as a third
    for result in (survey, unlabeled):
        with pytest.raises(ts.InputError, match=r"labels of 'one'.*Leave out those rows"):
            result.save(tmp_path / "out", shareable=True)
    assert (shared.predict(new.assign(site="z")) == shared.predict(new)).all()


@pytest.mark.filterwarnings("ignore:.*new site")
@pytest.mark.parametrize("ill", [3, 12])
def test_a_new_sites_level_is_the_sources_only_if_they_have_enough_events(ill, tmp_path):
    source = small(150, 1, classes=2)
    source["y"] = np.where((source["x0"] * SLOPES[0]).rank() <= ill, "ill", "well")
    rows = pd.concat({"a": small(60, 0, classes=2), "b": source}, names=["site"]).reset_index(0)
    advice = ts.advise(rows, label="y", task="site", target="a")
    shared, new = ts.load_model(advice.save(tmp_path, shareable=True)), small(300, 3)

    assert advice.model(new.assign(site="z"))[:, 0].mean() < 0.15
    assert (shared(new.assign(site="z")) == shared(new)).all() == (ill < 10)


def test_a_column_that_sets_one_of_the_targets_rows_apart_has_no_importance(tmp_path):
    target, source = small(40, 0).assign(hiv=np.eye(40)[0]), small(60, 1).assign(hiv=[0, 1] * 30)
    advice = ts.advise(target, [source], label="y")
    saved = json.loads((advice.save(tmp_path, shareable=True) / "advice.json").read_text())

    assert set(advice.card.importance.index) - set(saved["card"]["importance"]) == {"hiv"}
    assert "nothing of fewer than 10 rows" in saved["notes"][0]["message"]


def test_a_summary_that_passed_stays_whole_in_a_shareable_model(tmp_path):
    summary, new = ts.summarize(table(200, 1), label="y"), table(1000, 2)
    advice = ts.advise(table(20, 0), {"leeds": summary}, label="y")
    shared = ts.load_model(advice.save(tmp_path, shareable=True))

    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)
    with pytest.raises(ts.InputError, match=r"'leeds', which has not passed.*min_rows=11"):
        advice.save(tmp_path, shareable=True, min_rows=11)


def test_an_ordinary_model_is_not_handed_on_through_a_model_that_used_it(tmp_path):
    """Its imitation at the rows of a large target would tell its 30 people from others."""
    theirs = ts.advise(small(30, 0), label="y").model
    advice = ts.advise(small(200, 1).drop(columns="y"), {"bern": theirs}, label="y", unlabeled=True)
    with pytest.raises(ts.InputError, match=r"'bern', which has not passed.*new summary"):
        advice.save(tmp_path, shareable=True)


def test_a_summary_of_few_rows_is_not_listed(tmp_path):
    sources = {"s": small(60, 1), "Dr Tiny": ts.summarize(small(6, 2), label="y", min_rows=2)}
    advice = ts.advise(small(40, 0), sources, label="y")

    assert "Dr Tiny" in repr(advice)
    assert "Dr Tiny" not in content(advice.save(tmp_path, shareable=True))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_summary_within_keeps_its_meaning_when_labels_are_withheld_or_recentered(
    classes, tmp_path
):
    target, new = small(40, 0, classes=classes), small(1000, 2, classes=classes)
    target.loc[0, "y"] = "rare disease" if classes else 12
    summary = ts.summarize(small(300, 1, classes=classes), label="y", min_rows=5)
    advice = ts.advise(target, {"leeds": summary}, label="y")
    shared = ts.load_model(advice.save(tmp_path, shareable=True, min_rows=5))

    assert shared._fitted
    assert "rare disease" not in content(tmp_path)
    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)


def test_a_new_field_is_withheld_until_it_is_declared(planted, tmp_path):
    @dataclass(frozen=True, kw_only=True, eq=False, repr=False)
    class Later(Advice):
        patient: str

        def to_dict(self):
            return super().to_dict() | {"patient": self.patient, "other": "Jane Doe"}

    own = {one.name: getattr(planted[1], one.name) for one in fields(Advice)}
    own["sources"] = own["sources"].assign(patient="Jane Doe")
    own["provenance"] = own["provenance"] | {"patient": "Jane Doe"}
    own["warnings"] = (replace(own["warnings"][0], code="new", message="Jane Doe, row 3"),)

    assert "Jane Doe" not in content(
        Later(**own, patient="Jane Doe").save(tmp_path, shareable=True)
    )


def test_every_parameter_of_a_likelihood_is_declared():
    assert {one.name for kind in LIKELIHOODS.values() for one in fields(kind)} == DECLARED


def test_too_few_labels_are_refused_and_nothing_is_written(tmp_path):
    advice = ts.advise(small(8, 0), [small(60, 1)], label="y", estimator=Ridge())
    with pytest.raises(ts.InputError, match="fewer than 10"):
        advice.save(tmp_path / "out", shareable=True)

    assert not (tmp_path / "out").exists()
    assert advice.save(tmp_path / "out", shareable=True, min_rows=5).exists()


@pytest.mark.parametrize(("shareable", "rows"), [(False, 5), (True, 10)])
def test_the_json_lists_no_rows_probability_and_label(shareable, rows, tmp_path):
    advice = ts.advise(
        small(40, 0, classes=2), [small(60, 1, classes=2)], label="y", positive="well"
    )
    saved = json.loads((advice.save(tmp_path, shareable=shareable) / "advice.json").read_text())
    roc, held = pd.DataFrame(saved["card"]["roc"]), advice.held_out
    flagged = held["probability_well"].to_numpy() >= roc[["threshold"]].to_numpy()

    assert len(roc) > 1
    assert np.diff(flagged.sum(axis=1), prepend=0).min() >= rows
    assert roc["recall"].tolist() == pytest.approx(flagged[:, held["label"] == "well"].mean(axis=1))


def test_no_center_of_an_ordinary_model_is_a_row_however_often_that_recurs():
    target = small(12, 0).loc[np.arange(60) % 12].assign(y=small(60, 5)["y"].to_numpy())
    source = small(50, 1)
    advice = ts.advise(target, [source], label="y")
    rows, smooth = scaled(advice.model, pd.concat([target, source])), terms(advice.model, Smooth)

    assert min(distances(rows.table * one.scales, one.centers).min() for one in smooth) > 1e-3
    assert source["x0"][0].tobytes() not in pickle.dumps(advice)


@pytest.mark.filterwarnings("ignore:.*the model has not seen")
def test_the_rows_in_an_old_model_do_not_travel_on_inside_a_new_one(tmp_path):
    from tests.formats.recipes import outcomes

    old = ts.load_model(FIXTURES / "model-2-numbers")
    again = pickle.loads(pickle.dumps(old))  # in today's format, and still with its rows
    rows = outcomes({"label": "sales"}).query("site == 'york'").drop(columns="site")
    new = ts.load_model(ts.advise(rows[:30], [again], label="sales").save(tmp_path))
    inner = new._fitted[0].model
    pairs = list(zip(terms(old, Smooth), terms(inner, Smooth), strict=True))

    assert pairs
    assert min(distances(a.centers, b.centers).min() for a, b in pairs) > 1e-3
    assert np.std(inner.predict(rows) - old.predict(rows)) < 0.15 * np.std(old.predict(rows))


def test_the_page_of_an_unchecked_model_has_no_line_to_sign(run_cli, tmp_path):
    ts.advise(small(60, 0), label="y").save(tmp_path / "full")
    page = run_cli("summarize", tmp_path / "full")[1]
    assert "SHA-256" in page
    assert "Approved" not in page


def test_the_page_to_sign_names_the_file_all_it_holds_and_the_smallest_group(run_cli, tmp_path):
    wards = np.repeat([f"ward {k}" for k in range(15)], [11, *[12] * 14])
    rows = small(len(wards), 0).assign(ward=wards)
    path = ts.summarize(rows, label="y").save(tmp_path / "a.summary")
    page = " ".join(run_cli("summarize", path)[1].split())

    assert hashlib.sha256(path.read_bytes()).hexdigest() in page
    assert all(f"'{ward}'" in page for ward in wards)
    assert "a level: 11" in page
    assert "The smallest group behind any figure has 1" in page
    assert "Signature" in page
    stricter = run_cli("summarize", path, "--min-rows", "50", "--out", tmp_path / "b.summary")
    assert (stricter[0], (tmp_path / "b.summary").exists()) == (2, False)


def test_the_page_counts_the_groups_of_a_summary_within(run_cli, tmp_path):
    theirs = small(100, 1).assign(ward=["east"] * 89 + ["west"] * 11)
    target = small(40, 0).assign(ward=["east", "west"] * 20)
    ts.advise(target, [ts.summarize(theirs, label="y")], label="y").save(tmp_path, shareable=True)

    assert "a level: 11" in run_cli("summarize", tmp_path)[1]


def test_the_page_says_which_files_have_not_passed_the_check(run_cli, planted, tmp_path):
    def page(path):
        return " ".join(run_cli("summarize", path)[1].split())

    assert "NOT PASSED" in page(FIXTURES / "summary-1" / "leeds.summary")
    assert "Jane Roe" in page(planted[1].save(tmp_path))
    assert "NOT PASSED" in page(tmp_path)
    assert "DO NOT HAND ON 'advice.json', 'report.html'" in page(tmp_path)
    (tmp_path / "weights.csv").write_text("sample_weight")
    signed = page(planted[1].save(tmp_path, shareable=True))
    assert "NOT PASSED" not in signed
    assert "The smallest group behind any figure has 10 rows" in signed
    assert "a quantile of times or errors: 10" in signed
    assert "DO NOT HAND ON 'weights.csv':" in signed
    assert hashlib.sha256((tmp_path / "report.html").read_bytes()).hexdigest() in signed


def test_a_model_of_time_alone_is_handed_on(tmp_path):
    week = np.arange(330)
    rows = pd.DataFrame({"week": week, "y": np.random.default_rng(0).normal(week / 30)})
    advice = ts.advise(rows[:300], label="y", time="week")
    assert squared_error(ts.load_model(advice.save(tmp_path, shareable=True)), rows[300:]) < 1.5


def test_a_few_unlabeled_rows_hand_on_the_rule_of_a_summary(tmp_path):
    summary, target = ts.summarize(small(400, 1), label="y"), small(15, 0).drop(columns="y")
    advice, new = ts.advise(target, [summary], label="y", unlabeled=True), small(500, 2)
    shared = ts.load_model(advice.save(tmp_path, shareable=True))
    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)


def test_rows_without_their_person_are_not_counted_as_people(tmp_path):
    rows = small(300, 0).assign(person=lambda t: (t.index // 12).where(t.index % 12 == 0))
    roles = {"label": "y", "group": "person"}
    with pytest.raises(ts.InputError, match="people cannot be counted"):
        ts.summarize(rows, **roles)
    with pytest.raises(ts.InputError, match="people cannot be counted"):
        ts.advise(rows, **roles).save(tmp_path, shareable=True)


def test_the_century_of_a_summary_does_not_follow_single_dates():
    def summary(first):
        days = pd.date_range(first, "2020-05-05", periods=200).round("D")
        return ts.summarize(small(200, 0).assign(seen=days.strftime("%d-%b-%y")), label="y")

    one, other = (summary(day)._model._encoder.conventions for day in ("1960-03-01", "1960-04-11"))
    assert one == other
    assert 45 < float(one["learned"]["century of seen"]) / 365 < 90  # years from 1970

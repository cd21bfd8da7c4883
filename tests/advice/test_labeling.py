"""Choosing the rows to label next."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import taskscope as ts
from taskscope.data.columns.reading import read_table
from taskscope.engine.likelihoods import Bernoulli, Categorical, Gamma, Normal, Ordinal, Poisson
from taskscope.planning.labeling.pool import Belief, local_terms
from taskscope.planning.labeling.selection import select
from tests.advice.made import OUTCOMES, SLOPES, outcome, table

KINDS = {"number": 0, "two classes": 2, "three classes": 3, **OUTCOMES}


def made(kind, rows, seed):
    if kind in OUTCOMES:
        return outcome(kind, rows, seed).reset_index(drop=True)
    return table(rows, seed, slopes=SLOPES[:5], classes=KINDS[kind])


def hidden(frame, labeled):
    """With labels in the first rows only."""
    known = np.arange(len(frame)) < labeled
    return frame.assign(
        **{name: frame[name].where(known) for name in ("y", "died") if name in frame}
    )


@pytest.mark.parametrize(
    "likelihood", [Normal(), Bernoulli(), Categorical(4), Poisson(), Gamma(), Ordinal(4)], ids=repr
)
def test_information_is_the_expected_curvature_of_the_log_density(likelihood):
    scores = np.random.default_rng(0).normal(size=(6, likelihood.intercepts))
    expected = likelihood.mean(scores)  # the log density is linear in the responses
    labels = np.c_[expected, np.ones(6)] if isinstance(likelihood, Poisson | Gamma) else expected
    curvature = 0
    for step in 1e-3 * np.eye(likelihood.width):
        up, here, down = (likelihood.log_density(labels, scores + k * step) for k in (1, 0, -1))
        curvature += (2 * here - up - down) / 1e-6
    assert_allclose(local_terms(likelihood, scores)[0], curvature / likelihood.degrees, rtol=5e-3)


def test_the_expected_gain_is_that_of_simulated_labels():
    rng = np.random.default_rng(0)
    X, ones = rng.normal(size=(60, 4)), np.ones(60)
    found = select(Belief(X @ X.T, 2 * ones, ones, 2 * ones, X[:, :1]), ones, 6, 2, rng)
    truths, seen = rng.normal(size=(4, 20_000)), X[found.rows]
    labels = seen @ truths + 2**0.5 * rng.normal(size=(6, 20_000))
    fits = np.linalg.solve(seen.T @ seen + 2 * np.eye(4), seen.T @ labels)
    before, after = (2 + ((X @ (truths - guess)) ** 2).mean() for guess in (0, fits))
    assert found.gain == pytest.approx(1 - after / before, abs=0.01)
    assert found.gain > found.random_gain


def test_a_long_choice_starts_with_the_rows_of_a_short_one():
    rng = np.random.default_rng(0)
    X, ones = rng.normal(size=(400, 8)), np.ones(400)
    belief, weights = Belief(X @ X.T, ones, ones, ones, X[:, :1]), rng.uniform(size=400)
    short, long = (select(belief, weights, count, 0, rng).rows for count in (200, 250))
    assert list(long[:200]) == list(short)


@pytest.mark.parametrize("labeled", [0, 3, 40])
@pytest.mark.parametrize("sources", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gets_distinct_unlabeled_rows_that_beat_random_ones(kind, sources, labeled):
    others = [made(kind, 80, seed + 1) for seed in range(sources)]
    target = hidden(made(kind, 100, 0), labeled)
    choice = ts.choose_labels(target, others, label="y", count=10, **OUTCOMES.get(kind, {}))
    assert len(set(choice.rows)) == 10
    assert target["y"].iloc[choice.rows].isna().all()
    assert choice.random.tolist() == [False] * 8 + [True] * 2
    assert (choice.labeled, choice.unlabeled) == (labeled, 100 - labeled)
    if sources or labeled > 4:
        assert 0 < choice.random_gain < choice.gain < 1
    else:
        assert np.isnan(choice.gain)


def test_chosen_rows_fit_a_line_better_than_random_ones():
    target = table(300, 0)
    X = np.c_[np.ones(300), target.drop(columns="y")]

    def error(rows):
        return np.trace(X @ np.linalg.solve(X[rows].T @ X[rows], X.T))

    rows = ts.choose_labels(hidden(target, 0), label="y", count=20).rows
    rng = np.random.default_rng(0)
    assert error(rows) < np.quantile([error(rng.permutation(300)[:20]) for _ in range(100)], 0.05)


@pytest.mark.parametrize("labeled", [4, 30])
def test_a_group_that_no_label_covers_is_chosen_first(labeled):
    target = table(150, 0, slopes=SLOPES[:2]).assign(ward=["old"] * 120 + ["new"] * 30)
    rows = ts.choose_labels(hidden(target, labeled), label="y", count=3).rows
    assert rows[0] >= 120


def test_classes_that_only_the_sources_show_are_looked_for():
    def clusters(seed, classes):
        noise = np.random.default_rng(seed).normal(size=(len(classes), 6))
        return pd.DataFrame(5 * np.eye(6)[classes] + noise).assign(y=[f"c{k}" for k in classes])

    every = np.tile(np.arange(6), 15)
    target = clusters(0, np.r_[0, 0, 1, 1, 2, every])
    choice = ts.choose_labels(
        hidden(target, 5), [clusters(1, every)], label="y", count=5, random_share=0
    )
    assert {"c3", "c4", "c5"} <= set(target["y"].iloc[choice.rows])


def test_a_typing_error_is_not_taken_for_an_informative_row():
    target = hidden(table(200, 0), 20)
    target.loc[77, "x0"] = -4321
    choice = ts.choose_labels(target, label="y", count=5, random_share=0)
    assert 77 not in choice.rows
    assert any(w.code == "outlier" and "row 78" in w.message for w in choice.warnings)


def test_rows_are_chosen_for_those_that_weigh_most():
    target = table(200, 0, slopes=SLOPES[:2])
    target.loc[100:, "x0"] += 8
    target["w"] = np.where(target.index < 100, 1, 1000)
    choice = ts.choose_labels(hidden(target, 0), label="y", count=5, row_weight="w", random_share=0)
    assert (choice.rows >= 100).all()


@pytest.mark.parametrize("labeled", [0, 20])
@pytest.mark.parametrize("form", ["summary", "estimator"])
def test_a_source_may_come_without_rows(form, labeled):
    source = table(300, 1)
    fitted = (
        ts.summarize(source, label="y")
        if form == "summary"
        else LinearRegression().fit(source.drop(columns="y"), source["y"])
    )
    target = hidden(table(120, 0), labeled)
    choice = ts.choose_labels(target if labeled else target.drop(columns="y"), [fitted], label="y")
    assert choice.rows.min() >= labeled
    assert 0 < choice.random_gain < choice.gain < 1


def test_a_long_pool_is_sampled_throughout(monkeypatch):
    monkeypatch.setattr("taskscope.planning.labeling.choosing._ROWS_COMPARED", 100)
    target = hidden(table(5000, 0), 10)
    first, again, other = (ts.choose_labels(target, label="y", seed=seed) for seed in (0, 0, 1))
    assert first.rows.max() > 2500
    assert "sampled" in {note.code for note in first.notes}
    assert first.rows.tolist() == again.rows.tolist() != other.rows.tolist()


def test_positions_count_in_the_table_of_all_tasks():
    both = pd.concat([table(80, 1).assign(site="a"), hidden(table(60, 0), 6).assign(site="b")])
    choice = ts.choose_labels(both, label="y", task="site", target="b", count=54)
    assert sorted(choice.rows) == list(range(86, 140))


def test_the_file_is_filled_in_and_read_back(run_cli, tmp_path):
    truth, out = table(90, 0).assign(note="=1+1"), tmp_path / "fill.csv"
    truth.drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    table(200, 1).to_csv(tmp_path / "old.csv", index=False)
    arguments = ["choose", tmp_path / "new.csv", tmp_path / "old.csv", "--label", "y", "--out", out]
    assert run_cli(*arguments, "--count", 5)[0] == 0
    status, printed, _ = run_cli(*arguments, "--count", 12, "--json")  # an empty file may go
    filled = pd.read_csv(out, index_col=0)
    assert status == 0
    assert filled.index.tolist() == json.loads(printed)["rows"]
    assert filled["y"].isna().all()
    assert set(filled["note"]) == {"'=1+1"}
    assert_allclose(filled["x3"], truth["x3"][filled.index])

    filled.assign(y=truth["y"]).to_csv(out)
    advice = ts.advise(out, [tmp_path / "old.csv"], label="y")
    assert advice.rows == 12
    assert len(advice.model.predict(truth.drop(columns="note"))) == 90
    kept = out.read_text()
    status, _, errors = run_cli(*arguments)
    assert status == 2
    assert "may hold labels" in errors
    assert out.read_text() == kept


def test_all_rows_keeps_the_labels_so_far_and_values_that_need_the_whole_file(tmp_path):
    days = pd.date_range("2024-01-01", periods=40, freq="3D")
    target = hidden(table(40, 0, slopes=SLOPES[:2]), 8).round(3).assign(seen=days)
    path = tmp_path / "site.csv"
    target.to_csv(path, sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    choice = ts.choose_labels(path, label="y", count=3)
    back = read_table(choice.save(tmp_path / "all.csv", all_rows=True)).frame
    order = pd.read_csv(tmp_path / "all.csv", index_col=0).index
    assert order[:3].tolist() == choice.rows.tolist()
    pd.testing.assert_frame_equal(back.set_axis(order).sort_index(), target, check_dtype=False)
    assert days[order[0]].strftime("%Y-%m-%d") in (tmp_path / "all.csv").read_text()


def test_the_summary_and_the_report_give_the_gain_and_the_rows(tmp_path):
    target = hidden(table(60, 0), 10)
    target.insert(0, "ward", ["<b>east", None] * 30)
    choice = ts.choose_labels(target, label="y")
    said = f"lower the loss by about {choice.gain:.0%}"
    assert said in repr(choice)
    report = ts.write_report(choice, tmp_path / "r.html").read_text()
    assert said in report
    assert f"{target['x0'][choice.rows[0]]:.6g}" in report
    assert "&lt;b&gt;east" in report


@pytest.mark.parametrize(
    ("labeled", "keywords", "message"),
    [
        (30, {}, "Every row of the target"),
        (20, {}, "more than the 10 unlabeled rows"),
        (0, {"count": 0}, "count= must be at least 1"),
        (0, {"count": 2.5}, "whole number"),
        (0, {"count": 1001}, "over the limit"),
        (0, {"random_share": 20}, "random_share= must be"),
        (0, {"label": "z"}, "unlabeled=True"),
        (0, {"seed": -1}, "seed="),
    ],
)
def test_mistakes_are_named(labeled, keywords, message):
    with pytest.raises(ts.InputError, match=message):
        ts.choose_labels(hidden(table(30, 0), labeled), **{"label": "y"} | keywords)

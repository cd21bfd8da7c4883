"""Actions, chances, clusters and the mixture, and that all parts of the advice agree."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge

import taskscope as ts
from taskscope.advice.decision.building import recommend
from taskscope.advice.decision.tables import labels_needed
from taskscope.core.verdicts import Interval
from tests.advice.made import SLOPES, shuffled, squared_error, table


def random_problem(seed):
    rng = np.random.default_rng(seed)
    classes, slopes = rng.choice([0, 0, 2, 3]), rng.choice([0.3, 1]) * SLOPES[: rng.integers(3, 9)]
    sources = {}
    for k in range(rng.integers(1, 6)):
        sort = rng.choice(["alike", "alike", "near", "shifted", "opposite", "noise"])
        own = {"near": slopes + 0.4 * rng.normal(size=len(slopes)), "opposite": -slopes}
        made = table(
            rng.choice([25, 100, 400]),
            1000 * seed + k + 1,
            slopes=own.get(sort, slopes),
            offset=2.0 * (sort == "shifted"),
            classes=classes,
        )
        sources[f"site{k}"] = shuffled(made) if sort == "noise" else made
    return table(rng.choice([8, 20, 60]), 1000 * seed, slopes=slopes, classes=classes), sources


@pytest.mark.parametrize("seed", range(40))
def test_the_sentence_the_table_the_forecast_and_the_model_agree(seed):
    target, sources = random_problem(seed)
    advice = ts.advise(target, sources, label="y", forecast=seed % 4 == 0)
    found, said = advice.sources, advice.recommendation
    used, dropped = found["action"] == "use", found["action"] == "drop"
    assert used.equals(found["weight"] > 0)
    assert advice.uses_sources == (not dropped.all())
    assert said.startswith("Use") == used.any()
    assert ("falls back" in said) == dropped.all()
    for name, action in found["action"].items():
        clause = next((part for part in said.split(". ")[0].split("; ") if name in part), None)
        verb = {"use": "use", "adapt": "keep", "drop": "drop"}[action]
        assert clause is None or clause.lower().startswith(verb)

    assert (found["low"] <= found["gain"]).all()
    assert (found["gain"] <= found["high"]).all()
    assert not (dropped & (found["verdict"] == "helps")).any()
    assert not (used & (found["verdict"] == "hurts")).any()
    assert (found.loc[dropped, "gain"] <= 0).all()
    assert (found.loc[found["low"] > advice.margin, "chance"] > 0.9).all()
    assert (found.loc[dropped, "chance"] < 0.6).all()

    assert (found["worth"] <= found["rows"]).all()
    assert advice.worth <= found["rows"].sum()

    alone, advised = advice.scores.loc[["alone", "advised"], "value"]
    if dropped.all():
        assert (advice.gain[0], advised) == (0, alone)
    assert advice.gain[1] <= advice.gain[0] <= advice.gain[2]
    rows = np.r_[len(target), found["rows"] * found["weight"]]
    np.testing.assert_allclose(advice.mixture, rows / rows.sum())
    if advice.forecast:
        today = advice.forecast.target.loc[1]
        assert today["advised"] <= today["alone"] or advice.gain[0] <= 0.01
        if dropped.all():
            assert today["advised"] == pytest.approx(today["alone"], rel=0.02)


def test_a_source_that_the_model_ignores_is_not_shown_as_surely_useless():
    sources = {"sound": table(200, 6), "noise": shuffled(table(200, 2))}
    noise = ts.advise(table(12, 0), sources, label="y", estimator=Ridge()).sources.loc["noise"]
    assert (noise["action"], noise["verdict"], noise["gain"]) == ("drop", "unclear", 0)
    assert noise["high"] == noise["pooled_high"] > 0.01
    assert 0.025 < noise["chance"] <= 0.5


def test_harm_from_pooling_does_not_settle_a_source_that_gains_once_adapted():
    gains, pooled = np.array([[0.1, -0.2, 0.4]]), np.array([[-9.0, -12, -6]])
    # The interval must shrink to a third, which takes nine times the labels.
    assert labels_needed(gains, pooled, 50, 0.01) == [400]


def test_names_that_are_numbers_are_not_read_as_counts():
    sources = pd.DataFrame({"gain": 0.1, "action": "use"}, ["30", "25"])
    assert recommend("6", sources, Interval(0.1, -0.1, 0.3)) == (
        "Use '30' and '25': expect 10% less error than from '6' alone, though a loss is possible."
    )


def test_small_sources_are_certain_together_where_none_is_alone():
    sources = {f"school{k}": table(15, k + 1, noise=2) for k in range(40)}
    runs = [ts.advise(table(30, 100 * k, noise=2), sources, label="y") for k in range(4)]
    clusters = pd.DataFrame(advice.clusters.iloc[0] for advice in runs)
    singly = np.mean([advice.sources["verdict"] == "helps" for advice in runs])
    assert singly < 0.05
    assert (clusters["verdict"] == "helps").mean() >= 0.5
    assert (clusters["chance"] > 0.9).all()
    assert (clusters["sources"].map(len) >= 30).all()
    assert (clusters["rows"] == 15 * clusters["sources"].map(len)).all()


def test_noise_is_dropped_and_a_sound_source_is_used():
    actions = pd.DataFrame(
        ts.advise(
            table(30, seed),
            {"sound": table(300, 100 + seed), "noise": shuffled(table(300, 200 + seed))},
            label="y",
        ).sources["action"]
        for seed in range(20)
    )
    assert (actions["noise"] == "drop").mean() >= 0.85
    assert (actions["sound"] == "use").mean() >= 0.9


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_chances_and_intervals_hold_against_refitting():
    rows, new = [], table(3000, 999)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        slopes = SLOPES + rng.choice([0, 0.3, 1.5]) * rng.normal(size=len(SLOPES))
        target = table(rng.choice([8, 30]), seed)
        advice = ts.advise(target, [table(200, 100 + seed, slopes=slopes)], label="y")
        loss = squared_error(advice.model, new)
        truth = 1 - loss / squared_error(ts.advise(target, label="y").model, new)
        score = advice.scores.loc["advised"]
        covered = score["low"] <= loss <= score["high"]
        rows.append({**advice.sources.iloc[0], "truth": truth, "covered": covered})
    found = pd.DataFrame(rows)
    helped = (found["truth"] > 0.01).astype(float)
    assert found["truth"].between(found["low"], found["high"]).mean() >= 0.9
    assert found["covered"].mean() >= 0.9
    skill = 1 - ((found["chance"] - helped) ** 2).mean() / helped.var(ddof=0)
    assert skill > 0.3


def test_pooled_is_what_stacking_the_tables_gives():
    target, source = table(200, 0), table(1000, 1, offset=3)
    stacked, new = pd.concat([target, source]), table(5000, 2)
    fit = LinearRegression().fit(stacked.drop(columns="y"), stacked["y"])
    truth = np.mean((fit.predict(new.drop(columns="y")) - new["y"]) ** 2)
    shown = ts.advise(target, [source], label="y").scores.loc["pooled", "value"]
    assert shown == pytest.approx(truth, rel=0.15)


def test_following_the_weights_beats_ignoring_and_pooling_everything():
    tables = [table(30, 0), table(300, 1, offset=2), table(300, 2, slopes=-SLOPES)]
    rows, new = pd.concat(tables), table(3000, 3)
    tasks = np.repeat(np.eye(3), [len(part) for part in tables], axis=0)

    def error(weights):
        fit = Ridge().fit(np.c_[rows.drop(columns="y"), 3 * tasks], rows["y"], weights)
        predicted = fit.predict(np.c_[new.drop(columns="y"), np.tile([3, 0, 0], (len(new), 1))])
        return np.mean((predicted - new["y"]) ** 2)

    advised = error(ts.advise(tables[0], tables[1:], label="y").sample_weight)
    assert advised < 0.9 * min(error(tasks[:, 0]), error(np.ones(len(rows))))


def test_a_scores_interval_allows_for_the_long_tail_that_the_sources_show():
    def wages(rows, seed):
        made = table(rows, seed, slopes=0.2 * SLOPES[:3], noise=0.9)
        return made.assign(y=np.exp(made["y"]))

    source, new, covered = wages(1500, 100), wages(20_000, 101), []
    for seed in range(20):
        advice = ts.advise(wages(60, seed), [source], label="y")
        covered.append(squared_error(advice.model, new) < advice.scores.loc["advised", "high"])
    assert np.mean(covered) >= 0.9

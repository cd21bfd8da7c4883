import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import taskscope as ts
from benchmarks import exploration

OPTIONS = {"x": "x", "y": "y", "depot": (0, 0), "budget": 60, "reading_cost": 1, "agents": 2}


def orchard(seed=0):
    """`new` is 50 + 10 `good` + noise of spread 3, and has nothing to do with `bad`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(list(np.ndindex(12, 12)), columns=["x", "y"])
    good = np.sin(table.x / 2) + rng.normal(size=144)
    good = (good - good.mean()) / good.std()
    table = table.assign(good=good, bad=rng.normal(size=144))
    return table.assign(new=50 + 10 * good + 3 * rng.normal(size=144))


def forest():
    rng, table = np.random.default_rng(0), orchard()
    old = np.array(["ash", "<b>elm", "oak"])[
        (table.x + rng.normal(size=144)).clip(0, 11).astype(int) // 4
    ]
    return table.assign(old=old, new=np.where(rng.random(144) < 0.1, "oak", old))


def visited(plan):
    return list(itertools.chain(*plan.routes))


def length(table, route, start, end):
    path = np.vstack([start, table[["x", "y"]].to_numpy()[route], end])
    return np.hypot(*np.diff(path, axis=0).T).sum()


def test_the_readings_decide_which_survey_to_trust_and_estimate_the_total():
    table = orchard()
    plan = ts.explore(table, earlier=["good", "bad"], **OPTIONS)
    costs = [length(table, route, (0, 0), (0, 0)) + len(route) for route in plan.routes]
    assert_allclose(plan.costs, costs)
    assert 57 < min(costs) <= max(costs) <= 60
    readings = table["new"][visited(plan)]
    value, low, high = plan.estimate(readings)
    assert low < table["new"].sum() < high < low + 0.06 * value
    assert_allclose(plan.weights(readings)["value"], [10, 0], atol=1.5)
    found = plan.map(readings.to_dict())
    assert found["value"].sum() == pytest.approx(value)
    assert np.std(found["value"] - table["new"]) < 3.3
    assert_allclose(plan.uncertainty[visited(plan)], 0, atol=1e-5)


def test_units_and_origins_change_nothing():
    table = orchard().assign(x=lambda t: t.x + np.sin(t.index) / 9)
    moved = table.assign(x=1000 * table.x + 5e6, y=1000 * table.y, good=table.good / 1e6 + 3)
    options = OPTIONS | {"depot": (5e6, 0), "budget": 6e4, "reading_cost": 1000}
    first, second = (
        ts.explore(t, earlier="good", **o) for t, o in ((table, OPTIONS), (moved, options))
    )
    assert set(visited(first)) == set(visited(second))
    readings = table["new"][visited(first)]
    assert_allclose(
        np.array(second.estimate(readings / 1e9 + 1)) - 144,
        np.array(first.estimate(readings)) / 1e9,
        rtol=1e-4,
    )


def test_a_stand_that_can_be_read_whole_is_known_exactly_and_nothing_else_is_read():
    table = orchard().assign(stand=lambda t: np.where((t.x > 8) & (t.y > 8), "north", "rest"))
    inside = table["stand"] == "north"
    table["flag"] = np.where(inside, "yes", "no")
    plans = [
        ts.explore(table, earlier="good", within=within, **OPTIONS | {"budget": 500})
        for within in ("stand=north", "flag", inside, np.flatnonzero(inside))
    ]
    assert all(plan.routes == plans[0].routes for plan in plans)
    assert set(np.flatnonzero(inside)) <= set(visited(plans[0]))
    assert len(visited(plans[0])) < 2 * inside.sum()
    assert_allclose(plans[0].estimate(table["new"][visited(plans[0])]), table["new"][inside].sum())


def test_a_new_plan_starts_where_the_agents_are_and_keeps_the_readings():
    table = orchard()
    first = ts.explore(table, earlier=["good", "bad"], **OPTIONS)
    done = [route[:6] for route in first.routes]
    table["so far"] = table["new"][done[0] + done[1]]
    starts = [tuple(table.loc[route[-1], ["x", "y"]]) for route in done]
    options = OPTIONS | {"budget": [40, 25], "start": starts}
    second = ts.explore(table, earlier=["good", "bad"], readings="so far", **options)
    assert not set(visited(second)) & set(done[0] + done[1])
    for route, start, budget in zip(second.routes, starts, (40, 25), strict=True):
        assert budget - 3 < length(table, route, start, (0, 0)) + len(route) <= budget
    before, after = second.estimate(), second.estimate(table["new"][visited(second)])
    assert after[2] - after[1] < 0.8 * (before[2] - before[1])


def test_a_map_of_classes_beats_the_commonest_class_and_counts_a_new_one(tmp_path):
    table = forest()
    plan = ts.explore(table, earlier="old", goal="map", **OPTIONS)
    readings = table["new"][visited(plan)].to_dict()
    found = plan.map(readings)
    assert (found["class"] == table["new"]).mean() > 0.9
    assert_allclose(found.drop(columns="class").sum(axis=1), 1)
    for name, (_, low, high) in plan.estimate(readings).items():
        assert low <= (table["new"] == name).sum() <= high
    readings[visited(plan)[0]] = "yew"
    assert 1 == plan.estimate(readings)["yew"][1] < plan.estimate(readings)["yew"][2]
    again = ts.explore(table, earlier="old", readings=readings, **OPTIONS | {"budget": 0})
    assert "<b>" not in ts.write_report(again, tmp_path / "plan.html").read_text(encoding="utf-8")


def test_codes_are_classes_if_asked_and_gaps_in_a_survey_are_allowed():
    table = forest().assign(flat=1.0)
    table["old"] = pd.factorize(table["old"])[0].astype(float)
    table.loc[::5, "old"] = np.nan
    plan = ts.explore(table, earlier=["old", "flat"], kind="classification", **OPTIONS)
    assert list(plan.estimate({0: 0, 143: 2.0})) == ["0", "1", "2"]
    assert [notice.code for notice in plan.warnings] == ["constant_survey"]


def test_a_large_map_is_planned_from_a_sample_with_about_the_exact_error():
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, 11, (1010, 2)), columns=["x", "y"])
    sampled, exact = (ts.explore(table[:n], goal="map", **OPTIONS) for n in (1010, 1000))
    assert sampled.expected_error == pytest.approx(exact.expected_error, rel=0.03)
    assert sampled.expected_error == pytest.approx(np.mean(sampled.uncertainty**2) ** 0.5, rel=0.03)


def test_coffee_trusts_the_year_before_last(real_data):
    table = exploration.orchard(real_data, "coffee")
    options = OPTIONS | {"budget": 4, "reading_cost": 0.06}
    plan = ts.explore(table, earlier=[1, 2], **options)
    weights = plan.weights(table["3"][visited(plan)])
    assert weights.loc["1", "low"] > abs(weights.loc["2", "value"])


def test_the_command_plans_and_then_estimates(run_cli, tmp_path):
    table, path, out = orchard(), tmp_path / "plots.csv", tmp_path / "stops.csv"
    table.to_csv(path, index=False, sep=";", decimal=",")
    common = ["explore", path, "--earlier", "good", "bad", "--depot", -1, 0, "--reading-cost", 1]
    status, text, _ = run_cli(*common, "--budget", 60, "--budget", 30, "--agents", 2, "--out", out)
    stops = pd.read_csv(out)
    options = OPTIONS | {"depot": (-1, 0), "budget": [60, 30]}
    plan = ts.explore(table, earlier=["good", "bad"], **options)
    assert status == 0
    assert stops["site"].tolist() == visited(plan)
    assert f"{len(stops)} readings" in text
    table.assign(new=table["new"][stops["site"]]).to_csv(path, index=False)
    found = json.loads(run_cli(*common, "--budget", 0, "--readings", "new", "--json")[1])
    assert_allclose(found["estimate"], plan.estimate(table["new"][stops["site"]]))
    assert found["routes"] == [[]]
    status, _, errors = run_cli(*common, "--budget", 2)
    assert status == 2
    assert "reaches no site: the nearest costs 3 " in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0.5}, "reaches no site"),
        ({"budget": [1, 2, 3]}, "one for each agent"),
        ({"budget": np.inf}, "infinite"),
        ({"depot": (1, 2, 3)}, r"a pair \(x, y\)"),
        ({"start": (99, 0)}, "to return to the depot"),
        ({"earlier": ["god"]}, "Did you mean 'good'"),
        ({"x": "gappy"}, "Every site needs a number in 'gappy'"),
        ({"within": "x"}, "within='x=VALUE'"),
        ({"within": "x=77"}, "selects no site"),
        ({"within": [True, False]}, "2 entries for 144"),
        ({"readings": {144: 1.0}}, "from 0 to 143"),
        ({"readings": {1: np.inf}}, "infinite"),
        ({"readings": [1.0, 2.0]}, "position of the site"),
        ({"readings": {1: "oak"}, "kind": "regression"}, "kind='classification'"),
        ({"goal": "totl"}, "Did you mean 'total'"),
    ],
)
def test_mistakes_are_named(options, message):
    table = orchard().assign(gappy=lambda t: t.x.where(t.y > 0))
    with pytest.raises(ts.InputError, match=message):
        ts.explore(table, **OPTIONS | options)


def test_one_reading_gives_no_estimate():
    with pytest.raises(ts.InputError, match="at least 2 readings"):
        ts.explore(orchard(), **OPTIONS).estimate({0: 1.0})


@pytest.mark.parametrize("name", ["good", "new"])
def test_a_code_for_no_value_is_not_taken_for_one(name):
    table = orchard()
    table.loc[3, name] = -9999
    with pytest.raises(ts.InputError, match=r"-9999 in .* looks like a code"):
        ts.explore(table, earlier="good", readings=table["new"][:20], **OPTIONS)

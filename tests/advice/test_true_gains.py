"""Gains and actions, against what the sources really do."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import taskscope as ts
from tests.advice.made import OUTCOMES, four_columns, spectra, squared_error

RISKS = np.array([1, 0.8, 0.6, 0.4, 0.3, 0.2, 0, 0, 0, 0])


def hospital(rng, rows, slopes=RISKS, level=0.0):
    X = rng.normal(size=(rows, len(slopes)))
    ill = rng.random(rows) < expit(level + X @ slopes)
    return pd.DataFrame(X).add_prefix("x").assign(y=ill.astype(int))


@pytest.mark.parametrize("kind", ["count", "positive", "ordinal", "survival"])
def test_without_labels_a_reversed_source_of_any_kind_is_not_pooled(kind):
    target = four_columns(kind, 40, 0).drop(columns=["y", "died"], errors="ignore")
    sources = {f"s{k}": four_columns(kind, 300, k + 1) for k in range(4)}
    sources["reversed"] = four_columns(kind, 300, 9, sign=-1)
    keywords = {"kind": kind} if kind == "ordinal" else OUTCOMES[kind]
    advice = ts.advise(target, sources, label="y", unlabeled=True, **keywords)
    assert advice.sources.loc["reversed", "action"] != "use"


def test_the_overall_gain_is_covered_and_seldom_sure_in_vain():
    found = []
    for rng in map(np.random.default_rng, range(40)):
        own = rng.normal(RISKS, 0.25)
        target, new = (hospital(rng, rows, own, -0.5) for rows in (60, 20_000))
        sources = {
            k: hospital(rng, 200, rng.normal(RISKS, 0.25), rng.normal(0, 0.5)) for k in "ABC"
        }
        advice, alone = ts.advise(target, sources, label="y"), ts.advise(target, label="y")
        truth = 1 - squared_error(advice.model, new) / squared_error(alone.model, new)
        found.append([advice.gain.low, truth, advice.gain.high])
    low, truth, high = np.transpose(found)
    assert np.sum((low <= truth) & (truth <= high)) >= 35
    assert np.sum((low > 0) & (truth <= 0)) <= 3


@pytest.mark.parametrize("declared", [False, True])
def test_a_proxy_label_lowers_the_error_and_is_said_to(declared):
    """The source measured water, and the target fat. Undeclared, both have one name."""
    target, source, new = spectra(0)
    target, source = target.drop(columns="water"), source.drop(columns="y")
    source = source if declared else source.rename(columns={"water": "y"})
    keywords = {"source_label": {"lab": "water"}} if declared else {}
    advice = ts.advise(target, {"lab": source}, label="y", **keywords)
    alone, row = ts.advise(target, label="y").model, advice.sources.loc["lab"]
    assert squared_error(advice.model, new) < 0.7 * squared_error(alone, new)
    assert row["verdict"] != "hurts"
    assert row["chance"] > 0.5
    if declared:
        assert (row["action"], row["weight"]) == ("adapt", 0)
        assert np.isnan(row["pooled_gain"])


def test_a_summary_adds_about_what_its_rows_add():
    added = np.zeros(2)
    for rng in map(np.random.default_rng, range(6)):
        target, large = hospital(rng, 60), hospital(rng, 1000)
        small = {name: hospital(rng, 80, rng.normal(RISKS, 0.3)) for name in "AB"}
        added += [
            ts.advise(target, small | {"large": one}, label="y").sources.loc["large", "added_gain"]
            for one in (large, ts.summarize(large, label="y"))
        ]
    assert added[1] > added[0] / 2 > 0


def test_no_source_of_the_penguins_is_both_to_use_and_harmful():
    table = files("taskscope.cli") / "demo_data" / "penguins.csv"
    advice = ts.advise(table, label="bill_depth_mm", task="site", target="Biscoe-2009")
    assert advice.sources.query("action == 'use' and verdict == 'hurts'").empty


def test_a_source_with_another_rule_does_not_take_on_the_gain_of_the_others():
    def site(rows, seed, sign=1):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-2, 2, size=(rows, 3))
        y = rng.normal(X[:, 1] + 2 * (np.sin(3 * X[:, 0]) if sign > 0 else X[:, 2] / 2), 0.5)
        return pd.DataFrame(X).add_prefix("x").assign(y=y)

    target, new = site(30, 0), site(2000, 9)
    sources = {"a": site(300, 1), "b": site(300, 2), "other": site(300, 3, -1)}
    stated = ts.advise(target, sources, label="y").sources["gain"]
    alone, other = (
        squared_error(ts.advise(target, given, label="y").model, new)
        for given in ([], [sources["other"]])
    )
    assert stated["other"] == pytest.approx(1 - other / alone, abs=0.3)
    assert stated["other"] < stated[["a", "b"]].min() / 2


def test_a_source_of_few_events_is_not_said_to_be_surely_useless():
    """300 rows with some 25 events cannot show that a weak rule is absent."""
    rng, slopes = np.random.default_rng(0), np.full(25, 0.1)
    for _ in range(3):
        target, source = (hospital(rng, rows, slopes, -2.6) for rows in (80, 300))
        assert ts.advise(target, [source], label="y").gain.high > 0.01

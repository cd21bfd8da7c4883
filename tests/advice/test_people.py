"""Several rows of one person, and rows that several sources have."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import taskscope as ts
from taskscope.advice.preparation.problem import prepare
from taskscope.data.tasks.loading import load_tasks
from tests.advice.made import SLOPES, codes, outcome, squared_error, table

FOUR = SLOPES[:4]


def visits(people, seed, *, measured, noise):
    """Six rows each. The label follows the features, or the traits that they `measured`."""
    rng = np.random.default_rng(seed)
    person = np.repeat(range(people), 6)
    traits, own = rng.normal(size=(people, 4))[person], rng.normal(size=people)[person]
    X = traits + rng.normal(size=traits.shape)
    y = (traits if measured else X) @ FOUR + own + noise * rng.normal(size=len(X))
    return pd.DataFrame(X).add_prefix("x").assign(y=y, person=person + 1000 * seed)


def over_least_squares(**how):
    new, ratios = visits(2000, 99, **how), []
    for seed in range(0, 12, 3):
        target, *sources = (visits(n, seed + k, **how) for k, n in enumerate([30, 50, 50]))
        model = ts.advise(target, sources, label="y", group="person").model
        every = pd.concat([target, *sources])
        rival = LinearRegression().fit(every.filter(like="x"), every["y"])
        error = np.mean((rival.predict(new.filter(like="x")) - new["y"]) ** 2)
        ratios.append(squared_error(model, new) / error)
    return np.mean(ratios)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_persons_label_is_predicted_from_noisy_measurements(noise):
    # Least squares is the right model here, and slopes within a person are 0.
    assert over_least_squares(measured=True, noise=noise) < 1.06


def test_own_effects_stay_where_the_same_slopes_hold_within_a_person():
    assert over_least_squares(measured=False, noise=0.2) < 1


def test_a_large_own_effect_does_not_widen_the_interval_of_a_gain():
    def advised(seed):
        rows = (visits(n, seed + k, measured=False, noise=0.2) for k, n in enumerate([30, 80]))
        return ts.advise(*rows, label="y", group="person")

    # The slopes are known from the target alone, so only the level is left to gain or lose.
    assert all(-0.15 < one.gain.low < one.gain.high < 0.3 for one in map(advised, (0, 2, 4)))


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_frequency_of_one_person_adds_nothing(seed):
    def people(rows, seed):
        found = outcome("positive", rows, seed).reset_index(drop=True)
        return found.assign(person=1000 * seed + found.index, n=1 + found.index % 3)

    tables, new = [people(60, seed), people(200, seed + 1)], outcome("positive", 2000, 9)
    roles = {"label": "y", "group": "person", "kind": "positive"}
    once, often = (
        np.var(np.log(ts.advise(*tables, **roles, **how).model.predict(new)) - np.array(new.index))
        for how in ({"ignore": "n"}, {"frequency": "n"})
    )
    assert often < once + 0.02  # the true scores have the variance 0.6


@pytest.mark.parametrize("classes", [0, 2])
def test_a_source_that_holds_the_others_changes_nothing(classes):
    target, a, b, new = (table(n, n, classes=classes) for n in (40, 100, 120, 2000))
    plain = ts.advise(target, {"a": a, "b": b}, label="y")
    for more in b[::-1], pd.concat([a, b]):
        found = ts.advise(target, {"a": a, "b": b, "more": more}, label="y")
        assert "duplicate" in codes(found, "more")
        assert not found.sample_weight[260:].any()
        assert found.gain.value == pytest.approx(plain.gain.value, abs=0.01)
        assert squared_error(found.model, new) == pytest.approx(squared_error(plain.model, new))


def test_coarse_sources_and_the_years_of_a_panel_are_no_copies():
    coarse = [table(n, n, slopes=FOUR[:2], classes=2).round() for n in (40, 30, 900)]
    assert "duplicate" not in codes(ts.advise(coarse[0], coarse[1:], label="y"))
    target, first = table(40, 0, classes=2), table(200, 1, classes=2)
    second = first.assign(y=first["y"].mask(first.index < 8, "ill"))
    assert "duplicate" not in codes(ts.advise(target, [first, second], label="y"))


def test_a_target_of_few_coarse_columns_that_is_given_twice_counts_once():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(60, 3))).add_prefix("x")
    rows = rows.assign(age=rng.integers(18, 80, 60), y=rng.choice(["a", "b", "c"], 60))
    once, thrice = (ts.advise(pd.concat([rows] * k), label="y") for k in (1, 3))
    assert "repeated_rows" in codes(thrice) - codes(once)
    assert thrice.scores.loc["alone", "value"] > 0.9 * once.scores.loc["alone", "value"]


def test_new_people_update_the_model_as_a_refit_would_and_draw_no_false_offset():
    how, losses, warned = {"measured": True, "noise": 0}, [], set()
    new = visits(2000, 99, **how)
    for seed in range(0, 24, 4):
        target, more, *sources = (
            visits(n, seed + k, **how) for k, n in enumerate([40, 15, 60, 60])
        )
        first, refit = (
            ts.advise(rows, sources, label="y", group="person")
            for rows in (target, pd.concat([target, more]))
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A refit is due")
            losses.append(
                [squared_error(one, new) for one in (first.model.update(more), refit.model)]
            )
        warned |= codes(first) | codes(refit)
    assert np.divide(*np.mean(losses, axis=0)) < 1.02
    assert "offset" not in warned


@pytest.mark.parametrize(("people", "each"), [(2, 30), (4, 1500), (40, 300)])
def test_people_with_one_label_count_about_once_however_many_rows_they_have(people, each):
    rng, person = np.random.default_rng(0), np.repeat(range(people), each)
    trait = rng.normal(size=people)[person]
    rows = pd.DataFrame({"x": trait + rng.normal(size=len(person)), "y": trait, "person": person})
    target = prepare(load_tasks(rows, label="y", group="person", kind="regression")).target
    # A few people cannot show a correlation, and keep effects of their own.
    assert target.counts.sum() < 5 * people if people > 2 else not target.correlation


def test_tables_on_one_grid_with_other_weights_are_no_copies():
    grid = table(200, 1, classes=2)
    sources = [grid.assign(w=np.random.default_rng(seed).uniform(1, 9, 200)) for seed in (0, 1)]
    target = table(40, 0, classes=2).assign(w=1.0)
    assert "duplicate" not in codes(ts.advise(target, sources, label="y", row_weight="w"))

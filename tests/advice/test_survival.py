"""Competing risks, late entry and the horizon, against closed forms and statsmodels."""

import functools
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import CumIncidenceRight

import taskscope as ts
from taskscope.advice.card.calibration import calibration_table
from taskscope.advice.card.rows import HeldOutRows
from taskscope.cli.app import main
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.likelihoods import choose_likelihood
from taskscope.engine.likelihoods.metrics import METRICS, Scenarios
from taskscope.engine.likelihoods.survival import Histories
from tests.advice.made import codes

CAUSES = {"label": "y", "event": "end", "event_value": "relapse", "competing": ["death"]}
AT = np.array([1.0, 3, 6, 10])


def hazards(frame):
    return 0.1 * np.exp(0.7 * frame["a"].to_numpy()), 0.1 * np.exp(0.9 * frame["b"].to_numpy())


def incidence(frame, at):
    own, other = (one[:, None] for one in hazards(frame))
    return own / (own + other) * (1 - np.exp(-(own + other) * at))


def patients(rows, seed, *, latest=0.0, competing=True):
    """Those who are still free of events at their entry, which is up to `latest`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(5 * rows, 3)), columns=list("abc"))
    relapse, death = (rng.exponential(1 / one) for one in hazards(frame))
    start = rng.uniform(-0.2, 1, 5 * rows).clip(0) * latest
    times = np.c_[start + rng.uniform(0, 25, 5 * rows), relapse, death + 1e9 * (not competing)]
    ends = np.array(["none", "relapse", "death"])[times.argmin(axis=1)]
    frame = frame.assign(y=times.min(axis=1), end=ends, **({"start": start} if latest else {}))
    return frame[frame["y"] > start][:rows].reset_index(drop=True)


@functools.cache
def advice():
    sources = {"york": patients(700, 1), "hull": patients(700, 2)}
    return ts.advise(patients(200, 0), sources, horizon=10, **CAUSES)


def test_the_observed_incidence_equals_statsmodels():
    frame = patients(300, 0).assign(y=lambda rows: np.ceil(rows["y"]))
    theirs = CumIncidenceRight(frame["y"], frame["end"].map({"none": 0, "relapse": 1, "death": 2}))
    ours = Histories.of(load_tasks(frame, **CAUSES).target).curve(theirs.times, np.ones(300))
    assert_allclose(1 - ours, theirs.cinc[0], atol=1e-12)


def test_the_observed_curve_with_late_entry_equals_statsmodels():
    frame = patients(300, 0, latest=8, competing=False).assign(end=lambda t: t["end"] != "none")
    theirs = sm.SurvfuncRight(frame["y"], frame["end"], entry=frame["start"])
    rows = Histories.of(load_tasks(frame, label="y", event="end", entry="start").target)
    assert_allclose(rows.curve(theirs.surv_times, np.ones(300)), theirs.surv_prob, atol=1e-12)


def test_concordance_counts_the_pairs_that_were_at_risk_together():
    frame = patients(150, 0, latest=8)
    rows = Histories.of(load_tasks(frame, entry="start", **CAUSES).target)
    when, predicted = rows.times[:, None], -frame["a"].to_numpy()
    later = ((rows.times > when) | rows.competing) & (rows.entries < when)
    expected = (predicted > predicted[:, None])[rows.events[:, None] & later].mean()
    assert rows.concordance(predicted, np.ones((1, 150))).item() == pytest.approx(expected)


@pytest.mark.parametrize("latest", [0, 8])
def test_the_weights_give_the_brier_score_of_all_who_started(latest):
    frame = patients(30_000, 0, latest=latest)
    tasks = load_tasks(frame, entry="start" if latest else None, horizon=10, **CAUSES)
    likelihood = choose_likelihood(tasks)
    labels, shares = likelihood.labels(tasks.target), np.full((1, 30_000), 1 / 30_000)
    truth = Scenarios(labels[None, :, :16], shares, np.zeros(1), known=likelihood.known(labels))
    found = METRICS["integrated_brier"].losses(1 - incidence(frame, likelihood.times)[None], truth)
    chances = incidence(patients(30_000, 1), likelihood.times)
    assert found.item() == pytest.approx((chances * (1 - chances)).mean(), rel=0.02)


def test_incidence_is_near_the_truth_and_on_average_aalen_and_johansens():
    model, new = advice().model, patients(5000, 9)
    found, (own, other) = model.predict_incidence(new, AT), hazards(new)
    assert np.abs(found - incidence(new, AT)).mean() < 0.03
    assert (
        np.abs(model.predict_survival(new, AT) - np.exp(-np.outer(own + other, AT))).mean() < 0.04
    )
    theirs = CumIncidenceRight(new["y"], new["end"].map({"none": 0, "relapse": 1, "death": 2}))
    assert_allclose(found.mean(axis=0), np.interp(AT, theirs.times, theirs.cinc[0]), atol=0.03)
    grid = np.linspace(0, 10, 200)
    area = np.trapezoid(1 - model.predict_incidence(new[:50], grid), grid)
    assert_allclose(model.predict(new[:50]), area, rtol=0.01)
    low, high = model.predict_interval(new[:50], of="mean").T
    assert ((low < area) & (area < high)).all()


def test_the_card_judges_the_incidence_at_the_horizon():
    card = advice().card
    assert (card.reliability["time"] == 10).all()
    assert card.risk_groups["time"].max() == 10
    assert np.abs(card.reliability["predicted"] - card.reliability["observed"]).mean() < 0.15
    assert card.importance["value"]["b"] > card.importance["value"]["c"]
    assert "incidence_10" in advice().held_out
    assert ts.evaluate(advice().model, patients(300, 9)).within_promise


@pytest.mark.parametrize("latest", [0, 8])
def test_the_true_incidence_is_found_to_be_calibrated(latest):
    frame = patients(10_000, 0, latest=latest)
    tasks = load_tasks(frame, entry="start" if latest else None, horizon=10, **CAUSES)
    likelihood = choose_likelihood(tasks)
    curves = 1 - incidence(frame, likelihood.times)
    rows = HeldOutRows.of_task(likelihood, tasks.target, (), curves, None)
    assert_allclose(calibration_table(rows, 0.95)["value"], [1, 0], atol=0.08)


def test_competing_risks_are_saved_pickled_and_predicted_on_the_command_line(tmp_path, capsys):
    frame = pd.concat([patients(60, 0).assign(site="a"), patients(200, 1).assign(site="b")])
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    flags = "--task site --target a --label y --event end --event-value relapse --competing death"
    main(["advise", str(path), *flags.split(), "--horizon", "8", "--out", str(tmp_path / "out")])
    assert "competing events in 60 rows" in (tmp_path / "out" / "report.html").read_text()
    assert json.loads((tmp_path / "out" / "advice.json").read_text())["kind"] == "survival"
    capsys.readouterr()
    main(["predict", str(tmp_path / "out"), str(path), "--times", "5"])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    model = ts.advise(frame, task="site", target="a", horizon=8, **CAUSES).model
    expected = pickle.loads(pickle.dumps(model)).predict_incidence(frame, [5])[:, 0]
    assert_allclose(found["incidence_5"], expected, rtol=1e-3)
    assert_allclose(expected, model.predict_incidence(frame, [5])[:, 0])


def test_a_survey_and_a_summary_know_the_competing_hazard():
    tables, new = {name: patients(250, k) for k, name in enumerate("pqr")}, patients(500, 9)
    model = ts.survey(tables, **CAUSES).model
    found = model.predict_incidence(new.assign(task="p"), AT)
    assert np.abs(found - incidence(new, AT)).mean() < 0.045
    summary = ts.summarize(patients(800, 1), **CAUSES)
    model = ts.advise(patients(100, 0), [summary], **CAUSES).model
    assert np.abs(model.predict_incidence(new, AT) - incidence(new, AT)).mean() < 0.06


def test_late_entry_is_not_taken_for_survival():
    own, other = (patients(rows, rows, latest=10, competing=False) for rows in (100, 800))
    options, new = {"label": "y", "event": "end", "event_value": "relapse"}, patients(500, 9)
    truth = np.exp(-np.outer(hazards(new)[0], AT))
    late = ts.advise(own, [other], entry="start", **options)
    naive = ts.advise(own, [other], ignore="start", **options)
    errors = [one.model.predict_survival(new, AT) - truth for one in (late, naive)]
    assert np.abs(errors[0]).mean() < errors[1].mean() / 2
    assert (late.card.calibration["low"] < [1, 0]).all()
    assert (late.card.calibration["high"] > [1, 0]).all()
    assert "offset" not in codes(late)


def test_curves_past_the_follow_up_are_said_to_be_extrapolated():
    with pytest.warns(UserWarning, match="at 100 is extrapolated"):
        advice().model.predict_incidence(patients(5, 0), [5, 100])
    assert "extrapolated" not in codes(advice())
    assert "extrapolated" in codes(ts.advise(patients(40, 0), horizon=60, **CAUSES))


def test_an_estimate_takes_the_events_value():
    frame = patients(100, 0, competing=False).assign(arm=lambda rows: rows["a"] > 0)
    frame = frame.assign(seen=frame["end"] == "relapse", CNSR=1 * (frame["end"] == "none"))
    right = ts.estimate(frame, label="y", event="seen", effect="arm")
    found = ts.estimate(frame, label="y", event="CNSR", event_value=0, effect="arm")
    assert found.value == right.value > 1


def aging(rows, seed):
    """Followed for 10 years from an age of 50 to 85, with Gompertz's hazard, which is 1% at 60."""
    rng = np.random.default_rng(seed)
    start, a = rng.uniform(50, 85, rows), rng.normal(size=rows)
    age = 60 + 10 * np.log(np.exp((start - 60) / 10) + 10 * rng.exponential(size=rows))
    return pd.DataFrame({"start": start, "a": a, "y": np.minimum(age, start + 10)}).assign(
        died=age < start + 10
    )


def test_few_events_get_a_baseline_that_rises_with_age():
    roles, new = {"label": "y", "event": "died", "entry": "start"}, aging(200, 9)

    def curves(rows, *sources):
        models = [ts.advise(aging(rows, seed), sources, **roles).model for seed in range(2, 6)]
        return np.array([model.predict_survival(new, [65, 85]).mean(axis=0) for model in models])

    truth = np.exp(-0.1 * (np.exp([0.5, 2.5]) - np.exp(-1)))
    assert_allclose(curves(60).mean(axis=0), truth, atol=0.1)
    source = aging(2000, 1)
    assert_allclose(curves(12, ts.summarize(source, **roles)), curves(12, source), atol=0.1)


def test_the_interval_of_the_time_to_any_event_is_named_so(run_cli, tmp_path):
    advice().save(tmp_path)
    patients(5, 0).to_csv(tmp_path / "new.csv", index=False)
    found = run_cli("predict", tmp_path, tmp_path / "new.csv", "--interval")[1]
    assert found.splitlines()[0] == "prediction,low_any_event,high_any_event"


@pytest.mark.parametrize("events", [True, False])
def test_a_summary_gives_a_young_target_the_later_and_the_competing_hazard(events):
    young, source, new = patients(60, 0), patients(900, 1), patients(300, 2)
    ends = young["end"].where((young["y"] < 1) & (young["end"] == "relapse") & events, "none")
    young = young.assign(y=young["y"].clip(upper=1), end=ends)[:12]
    assert (young["end"] == "relapse").any() == events
    rows, summarized = (
        ts.advise(young, [one], **CAUSES).model for one in (source, ts.summarize(source, **CAUSES))
    )
    for curve in ("predict_survival", "predict_incidence"):
        ours, theirs = (getattr(one, curve)(new, [10]).mean() for one in (summarized, rows))
        assert ours == pytest.approx(theirs, abs=0.15)
    left = summarized.predict_survival(new, [10]) + summarized.predict_incidence(new, [10])
    assert 1 - left.mean() == pytest.approx(0.43, abs=0.15)  # the competing event's incidence


def test_a_source_of_short_follow_up_has_no_offset_at_later_times():
    def followed(rows, seed, until=np.inf):
        frame = aging(rows, seed).assign(y=lambda t: t["y"] - t["start"])
        return frame.assign(
            y=frame["y"].clip(upper=until), died=frame["died"] & (frame["y"] < until)
        )

    for seed in range(3):
        found = ts.advise(followed(150, seed), [followed(1000, 9, 1)], label="y", event="died")
        assert "offset" not in codes(found)


def test_calendar_years_give_the_curves_of_years_since_the_first():
    rng = np.random.default_rng(0)
    a, start = rng.normal(size=200), rng.uniform(0, 5, 200)
    end = start + rng.exponential(8 * np.exp(-a))
    curves = []
    for first in 0, 1995:
        times = {"start": first + start, "y": first + end.clip(max=14)}
        rows = pd.DataFrame({"a": a, "died": end < 14, **times})
        model = ts.advise(rows, label="y", event="died", entry="start").model
        curves.append(model.predict_survival(rows[:20], first + AT))
    assert_allclose(*curves, atol=0.02)

import numpy as np
import pandas as pd
import pytest

import taskscope as ts
from taskscope.advice.preparation.problem import prepare
from taskscope.core.seeds import child
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.folds import make_folds
from tests.advice.made import SLOPES, codes, shuffled, squared_error, table

TARGET = table(60, 0)


def message(advice, code):
    return " ".join(w.message for w in advice.warnings if w.code == code)


def test_shared_rows_are_counted_and_earn_nothing():
    noise = shuffled(table(100, 1))
    advice = ts.advise(TARGET, {"s": pd.concat([TARGET[:50], noise])}, label="y")
    assert "50 of its 150 rows" in message(advice, "overlap")
    assert not advice.sample_weight[60:110].any()
    without = ts.advise(TARGET, {"s": noise}, label="y")
    pd.testing.assert_frame_equal(advice.scores, without.scores)


def test_chance_matches_among_few_distinct_rows_are_no_overlap_but_a_copy_is():
    def coarse(rows, seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(3, size=(rows, 3))).add_prefix("x")
        return frame.assign(y=frame["x0"] + rng.integers(30, size=rows))

    target = coarse(100, 0)
    sources = {f"s{k}": coarse(150, k) for k in range(1, 20)}
    sources["copy"] = pd.concat([target, coarse(50, 50)])
    warnings = prepare(load_tasks(target, sources, label="y", kind="regression")).warnings
    assert [(w.code, w.source) for w in warnings] == [("overlap", "copy")]


@pytest.mark.parametrize(
    ("classes", "copy"),
    [
        (0, lambda y: 3 * y + 1),
        (0, np.exp),
        (2, lambda y: y.map({"ill": "treated", "well": "sent home"})),
        (2, lambda y: (y == "ill") + np.linspace(0, 0.5, len(y))),
    ],
)
def test_a_column_that_copies_the_label_is_reported(classes, copy):
    target = table(60, 0, classes=classes)
    assert "label_leak" not in codes(ts.advise(target, [], label="y"))
    leaky = target.assign(outcome=copy(target["y"]))
    assert "'outcome'" in message(ts.advise(leaky, [], label="y"), "label_leak")


def test_other_units_a_gap_code_and_a_differing_effect_are_named():
    def measured(rows, seed, **options):
        frame = table(rows, seed, **options)
        return frame.assign(x3=170 + 10 * frame["x3"])

    inches, coded = measured(200, 1), measured(200, 2)
    inches["x3"] /= 2.54
    coded.loc[:50, "x3"] = 0
    differs = measured(300, 3, slopes=SLOPES * np.r_[1, -2, np.ones(8)])
    sources = {"inches": inches, "coded": coded, "differs": differs, "sound": measured(200, 4)}
    advice = ts.advise(measured(60, 0), sources, label="y")
    assert "units" in codes(advice, "inches")
    assert "'x3'" in message(advice, "units")
    assert "missing_code" in codes(advice, "coded")
    assert "In differs the label depends differently on 'x1'" in message(advice, "effect_differs")
    assert not codes(advice, "sound")


def people(count, repeats, seed):
    """Each person's rows are nearly the same, and the label is unrelated to the features."""
    rng = np.random.default_rng(seed)
    frame = table(count, 7, slopes=np.zeros(6)).rename_axis("person").reset_index()
    frame = frame.loc[frame.index.repeat(repeats)].reset_index(drop=True)
    frame.iloc[:, 1:] += 0.01 * rng.normal(size=(len(frame), 7))
    return frame


def test_group_keeps_a_persons_rows_together_within_and_across_tasks():
    target, sources = people(20, 3, 0), {"again": people(20, 20, 1)}
    leaky = ts.advise(target, sources, label="y", ignore="person")
    honest = ts.advise(target, sources, label="y", group="person")
    assert leaky.scores.loc["advised", "value"] < 0.2 * target["y"].var()
    assert (honest.scores["value"] > 0.8 * target["y"].var()).all()
    assert honest.sources.loc["again", "verdict"] != "helps"


def test_time_validates_forwards_and_no_later_source_row_changes_anything():
    target = TARGET.assign(day=np.arange(60))
    past = table(120, 1).assign(day=np.arange(-60, 60))
    problem = prepare(load_tasks(target, [past], label="y", time="day"))
    for fold in make_folds(problem.target, problem.tables, seed=0):
        start = fold.test.min()
        assert list(fold.train) == list(range(start))
        assert fold.allowed[0].sum() == 60 + start

    future = table(300, 2, slopes=-SLOPES).assign(day=61)
    advice = ts.advise(target, {"s": pd.concat([past, future])}, label="y", time="day")
    assert "300 rows" in message(advice, "future_rows")
    assert not advice.sample_weight[180:].any()
    without = ts.advise(target, {"s": past}, label="y", time="day")
    pd.testing.assert_frame_equal(advice.scores, without.scores)


@pytest.mark.parametrize(("count", "visits"), [(100, 3), (4, 60)])
def test_a_panel_is_validated_forwards_on_other_people(count, visits):
    target = table(count * visits, 0).assign(
        person=np.repeat(np.arange(count), visits), day=np.tile(np.arange(visits), count)
    )
    roles = {"label": "y", "group": "person", "time": "day"}
    own = prepare(load_tasks(target, [], **roles)).target
    X, errors = np.c_[np.ones(len(target)), target.filter(like="x")], []
    for fold in make_folds(own, (), seed=child(0, "folds")):  # those of `advise`
        earlier = own.times < own.times[fold.test].min()
        assert earlier[fold.train].all()
        assert not np.isin(own.groups[fold.train], own.groups[fold.test]).any()
        assert len(fold.train) >= earlier.sum() / 2
        slopes = np.linalg.lstsq(X[fold.train], target["y"][fold.train])[0]
        errors += list((X @ slopes - target["y"])[fold.test] ** 2)
    stated = ts.advise(target, **roles).scores.loc["advised", "value"]
    assert stated == pytest.approx(np.mean(errors), rel=0.2)


def test_too_few_groups_get_a_clear_error():
    with pytest.raises(ts.InputError, match="at least 3 groups"):
        ts.advise(TARGET.assign(person=[0, 1] * 30), [], label="y", group="person")


def test_an_auxiliary_label_cannot_leak_a_held_out_rows_label():
    frame = table(100, 0, slopes=np.zeros(30))
    advice = ts.advise(frame.assign(twin=frame["y"]), label="y", auxiliary="twin")
    assert advice.sources.loc["twin", "verdict"] != "helps"
    assert advice.scores.loc["advised", "value"] > 0.9 * frame["y"].var()


def test_an_auxiliary_label_that_is_known_on_more_rows_helps():
    frame = table(400, 0)
    frame["proxy"] = -2 * frame.drop(columns="y") @ SLOPES + np.random.default_rng(1).normal(
        size=400
    )
    frame.loc[30:, "y"] = np.nan
    advice = ts.advise(frame, label="y", auxiliary="proxy")
    alone, unseen = ts.advise(frame[:30], [], label="y", ignore="proxy"), table(2000, 9)
    assert squared_error(advice.model, unseen) < 0.9 * squared_error(alone.model, unseen)


def test_the_heart_tables_code_for_missing_cholesterol_is_found(real_data):
    advice = ts.advise(real_data / "heart.csv.gz", label="label", task="task", target="hungary")
    coded = {w.source for w in advice.warnings if w.code == "missing_code"}
    assert coded == {"switzerland", "long_beach_va"}
    assert not codes(advice) & {"overlap", "label_leak", "reversed"}


def test_the_schools_identical_pupils_are_no_overlap(real_data):
    tasks = load_tasks(real_data / "school.csv.gz", label="label", task="task", target="school_001")
    assert not prepare(tasks).warnings


@pytest.mark.parametrize("disguise", [lambda f: f.assign(site="leeds"), lambda f: f.round(4)])
def test_a_site_column_or_rounding_does_not_hide_shared_rows(disguise):
    target = TARGET.assign(site="bern")
    source = disguise(pd.concat([target[:40], table(20, 1).assign(site="bern")]))
    (warning,) = prepare(load_tasks(target, [source], label="y")).warnings
    assert "40 of its 60 rows" in warning.message


def test_repeated_target_rows_are_held_out_together():
    once = table(40, 0, slopes=SLOPES[:3])
    advice = ts.advise(pd.concat([once, once]), [], label="y")
    assert "40 rows" in message(advice, "repeated_rows")
    assert advice.scores.loc["alone", "value"] > 0.6


def test_a_code_that_most_tasks_share_is_named_once():
    tables = [table(100, k).assign(x0=lambda t: (t["x0"] + 9) * (t.index >= 20)) for k in range(4)]
    warnings = ts.advise(tables[0], tables[1:], label="y").warnings
    assert [w.source for w in warnings if w.code == "missing_code"] == [None]

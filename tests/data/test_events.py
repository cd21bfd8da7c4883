"""Which value is the event, competing events, entries, trials, frequencies and `positive=`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from taskscope import InputError
from taskscope.data.tasks.loading import load_tasks
from tests.data.test_outcomes import changed, table


def ending(name, values):
    return table(**{name: values}).infer_objects()


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("os", ["1:DECEASED", "0:LIVING"], {}),
        ("os", ["1:Recurred/Progressed", "0:DiseaseFree"], {}),
        ("os", ["0:Dead", "1:Alive"], {}),
        ("os", ["1_yes", "0_no"], {}),
        ("os", ["1:DECEASED", "0:LIVING"], {"event_value": "deceased"}),
        ("os", ["1:DECEASED", "0:LIVING"], {"event_value": 1}),
        ("status", [2, 1], {}),
        ("status", [1, 2], {"event_value": 1}),
        ("CNSR", [0, 1], {"event_value": 0}),
        ("CNSR", [0, 1, 0, 2], {"event_value": "0"}),
        ("censor", [True, False], {"event_value": 1}),
        ("censor", ["died", "censored"], {}),
        ("survival_status", [1, 0], {}),
        ("end", ["relapse", "alive", "death", "lost"], {"event_value": ["relapse", "Death"]}),
    ],
)
def test_the_event_is_found_and_counted(name, values, options):
    tasks = load_tasks(
        ending(name, values), [ending(name, values)], label="y", event=name, **options
    )

    assert tasks.target.events.tolist() == tasks.sources[0].events.tolist() == [True, False] * 15
    assert any("counted 15 events in 30 rows of 'target'" in note.message for note in tasks.notes)
    assert ("event_codes" in {one.code for one in tasks.warnings}) == (values == [2, 1])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("CNSR", [0, 1]),
        ("lost", [0, 1]),
        ("censored", ["yes", "no"]),
        ("alive", [1, 0]),
        ("no_event", [1, 0]),
        ("outcome", [1, 2]),
    ],
)
def test_where_the_name_or_the_values_leave_doubt_the_user_is_asked(name, values):
    with pytest.raises(InputError, match=f"'{name}'.*event_value="):
        load_tasks(ending(name, values), label="y", event=name)


@pytest.mark.parametrize("options", [{}, {"event_value": 1}])
def test_tables_that_code_the_event_differently_are_refused(options):
    own, other = ending("status", [0, 1]), ending("status", [1, 2])
    with pytest.raises(InputError, match="'york', column 'status' has 2 in row 2 "):
        load_tasks(own, {"york": other}, label="y", event="status", **options)


@pytest.mark.parametrize(
    ("values", "event_value", "competing"),
    [
        (["A", "D"], "dead", None),
        (["alive", "censored"], "dead", None),
        (["A", "D", "R"], "R", "dead"),
        (["D", "R"], "R", "dead"),  # the one value left over is not taken for censoring
        (["D", "R"], ["R", "dead"], None),
    ],
)
def test_a_value_that_is_in_no_row_is_named_as_the_cause(values, event_value, competing):
    options = {"event": "end", "event_value": event_value, "competing": competing}
    option, known = "competing" if competing else "event_value", str(values)[1:-1]
    with pytest.raises(InputError, match=f"{option}= names 'dead', .*no row.*'end'.*{known}"):
        load_tasks(ending("end", values), label="y", **options)


def test_a_cause_that_never_occurred_draws_a_warning_where_no_row_is_in_doubt():
    tasks = load_tasks(table(), label="y", event="e", event_value=1, competing=2)
    assert "competing= names '2', which is in no row" in tasks.warnings[0].message


def test_competing_events_are_neither_the_event_nor_censored():
    frame = ending("end", ["relapse", "death", "none"])
    tasks = load_tasks(frame, label="y", event="end", event_value="relapse", competing="death")

    assert tasks.target.events.tolist() == [True, False, False] * 10
    assert tasks.target.competing.tolist() == [False, True, False] * 10
    assert "10 events and 10 competing events" in tasks.notes[-1].message


@pytest.mark.parametrize("as_text", [False, True])
def test_between_two_dates_time_runs_from_entry(as_text):
    frame = table().assign(t=pd.date_range("2020-01-01", periods=30, freq="9D"))
    dated = frame.assign(y=frame["t"] + pd.to_timedelta(frame["y"], "D"))
    dated = dated.astype({"t": str, "y": str}) if as_text else dated

    task = load_tasks(dated, label="y", event="e", entry="t").target

    assert_allclose(task.labels, frame["y"])
    assert not task.entries.any()
    assert list(task.features) == ["x", "w"]
    with pytest.raises(InputError, match=r"'y' has dates.*entry="):
        load_tasks(dated, label="y", event="e")
    with pytest.raises(InputError, match=r"'y' has .* in row 1 .*both dates"):
        load_tasks(frame, label="y", event="e", entry="t")
    with pytest.raises(InputError, match=r"'t' has .* in row 7, but that is after its exit in 'y'"):
        load_tasks(changed(dated, "t", dated["y"].max()), label="y", event="e", entry="t")


@pytest.mark.parametrize(
    ("column", "value", "options"),
    [
        ("t", 77, {"event": "e", "entry": "t"}),
        ("t", -1, {"event": "e", "entry": "t"}),
        ("t", "soon", {"event": "e", "entry": "t"}),
        ("e", 3, {"event": "e", "event_value": 1, "competing": [2]}),
        ("y", 31, {"trials": "n"}),
        ("y", -1, {"trials": "n"}),
        ("n", 2.5, {"frequency": "n"}),
        ("n", -2, {"frequency": "n"}),
    ],
)
def test_a_bad_value_is_named_with_its_table_column_and_row(column, value, options):
    good = table().assign(n=30, t=0.5)
    with pytest.raises(InputError, match=f"'york', column '{column}' has .*{value}.* in row 7,"):
        load_tasks(good, {"york": changed(good, column, value)}, label="y", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": "e", "horizon": 0}, "horizon=.*'y'.*above 0"),
        ({"horizon": 5}, "horizon= needs event="),
        ({"event": "e", "competing": 0}, "needs event_value="),
        ({"event": "e", "event_value": 1, "competing": [True]}, "both name"),
        ({"kind": "share"}, "'y' has .* in row 1 .*trials="),
        ({"kind": "share", "exposure": "t"}, "'count' or 'positive'"),
        ({"label": "e", "positive": "ill"}, "'ill' is no class in column 'e'. Choose from '"),
        ({"event_vlaue": 1}, "event_value"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_tasks(table(), **{"label": "y"} | options)


def test_successes_become_shares_and_a_row_without_trials_is_left_out():
    frame = table().assign(n=np.arange(30) + 30)
    frame.loc[6, ["y", "n"]] = 0

    task = load_tasks(frame, label="y", trials="n").target

    assert (task.kind, "n" in task.features) == ("share", False)
    assert_allclose(task.labels, (frame["y"] / frame["n"]).drop(6))


def test_shares_are_not_divided_by_their_trials_again():
    with pytest.raises(InputError, match=r"'y' has 0.25 in row 1 .*kind='share'"):
        load_tasks(table(y=[0.25, 1.0, 0.5]).infer_objects().assign(n=4), label="y", trials="n")


@pytest.mark.parametrize(
    ("labels", "named", "expected"),
    [
        (["cancer", "healthy", "healthy"], None, "cancer"),
        (["benign", "benign", "malignant"], None, "malignant"),
        ([0, 1, 1], None, 1),
        (["ja", "ja", "nein"], None, "ja"),
        ([0, 1, 1], "0", 0),
        (["no", "yes", "yes"], False, "no"),
        (["a", "b", "c"], "B", "b"),
    ],
)
def test_the_positive_class_is_the_named_one_or_yes_or_the_rarer(labels, named, expected):
    tasks = load_tasks(table(y=labels).infer_objects(), label="y", positive=named)
    assert tasks.classes[tasks.positive] == expected


def test_a_row_with_a_frequency_stands_for_that_many_rows():
    frame = table().assign(n=np.arange(30) % 4)
    whole = frame.loc[frame.index.repeat(frame["n"])]

    tasks = load_tasks(frame, [table(seed=1)], label="y", event="e", frequency="n")

    assert_array_equal(tasks.target.features, whole[["x", "w", "t"]])
    assert_array_equal(np.c_[tasks.target.labels, tasks.target.events], whole[["y", "e"]])
    assert len(tasks.sources[0].labels) == 30
    with pytest.raises(InputError, match="Every frequency"):
        load_tasks(frame.assign(n=0), label="y", frequency="n")


def test_huge_frequencies_keep_their_ratios_in_a_bounded_number_of_rows():
    frame = table().assign(n=np.r_[1, np.full(29, 10**7)])

    task = load_tasks(frame, label="y", frequency="n").target

    totals = np.bincount(task.positions, task.weights)
    assert len(task.labels) < 51_000
    assert_allclose(totals / totals[0], frame["n"])

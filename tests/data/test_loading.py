import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from taskscope import InputError
from taskscope.data.tasks.loading import load_tasks


def said(tasks, code):
    """The messages with this code."""
    return " ".join(note.message for note in tasks.warnings + tasks.notes if note.code == code)


def assert_same_task(one, other):
    assert_frame_equal(one.features, other.features)
    assert_array_equal(one.labels, other.labels)


def test_both_forms_give_the_same_tasks_and_positions_point_at_the_input(clinic):
    a, b = clinic(), clinic(20, seed=1)
    table = pd.concat([b.assign(site=2), a.assign(site=1)]).sample(frac=1, random_state=0)

    joined = load_tasks(table, label="ill", task="site", target="1")
    apart = load_tasks(
        table[table.site == 1], {2: table[table.site == 2]}, label="ill", ignore="site"
    )

    assert [source.name for source in joined.sources] == ["2"]
    assert_same_task(joined.target, apart.target)
    assert_same_task(joined.sources[0], apart.sources[0])
    assert_array_equal(joined.target.positions, np.flatnonzero(table.site == 1))
    assert_array_equal(apart.sources[0].positions, np.arange(30, 50))
    assert (joined.classes, joined.input_rows) == (("no", "yes"), 50)


def test_polars_arrow_and_files_give_what_pandas_gives(clinic, saved):
    import polars
    import pyarrow

    frame = clinic()
    others = [
        polars.from_pandas(frame),
        pyarrow.table(frame),
        saved(frame.to_csv(sep=";", decimal=",")),
    ]

    tasks = load_tasks(frame, [*others, frame.convert_dtypes()], label="ill")

    assert [task.name for task in tasks.sources] == ["source_1", "source_2", "table", "source_4"]
    for source in tasks.sources:
        assert_same_task(source, tasks.target)


def test_many_frames_keep_their_names_rows_and_positions(clinic):
    sources = {f"s{seed}": clinic(6 + seed, seed) for seed in range(25)}

    tasks = load_tasks(clinic(), sources, label="ill")

    every = pd.concat([clinic(), *sources.values()])
    assert [source.name for source in tasks.sources] == list(sources)
    for source in tasks.sources:
        assert_array_equal(source.features["body mass"], sources[source.name]["body mass"])
        assert_array_equal(source.features["body mass"], every["body mass"].iloc[source.positions])
        assert source.positions[0] == source.offset


def test_a_source_that_is_spelled_differently_is_aligned_and_this_is_listed(clinic):
    target = clinic()
    source = pd.DataFrame(
        {
            "extra": 1,
            " ILL": target.ill == "yes",
            "Ward": target.ward.str.upper() + " ",
            "Body_Mass": target["body mass"].map(str).str.replace(".", ","),
        }
    )

    tasks = load_tasks(target, {"york": source}, label="ill")

    assert_same_task(tasks.sources[0], tasks.target)
    assert "'Body_Mass', 'Ward'" in said(tasks, "columns_matched")
    assert "'extra'" in said(tasks, "columns_in_excess")
    assert "'EAST'" in said(tasks, "categories_matched")
    assert {note.source for note in tasks.notes} == {"york"}


@pytest.mark.parametrize("rename", [{"a": "b", "b": "c"}, {"a": "b", "b": "a"}])
def test_columns_are_renamed_all_at_once(rename):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["a", "b", "y"])
    found = load_tasks(rows, [], label="y", rename=rename).target.features
    pd.testing.assert_frame_equal(found, rows[["a", "b"]].rename(columns=rename))


def test_a_lacking_column_is_missing_unless_renamed(clinic):
    source = clinic().rename(columns={"body mass": "weight"})

    lacking = load_tasks(clinic(), [source], label="ill")
    renamed = load_tasks(clinic(), [source], label="ill", rename={"weight": "body mass"})

    assert lacking.sources[0].features["body mass"].isna().all()
    assert "'body mass'" in said(lacking, "columns_lacking")
    assert_same_task(renamed.sources[0], renamed.target)


def test_words_where_the_target_has_numbers_are_never_dropped_silently(clinic):
    worded, stray = clinic().assign(**{"body mass": "heavy"}), clinic().astype(str)
    stray.loc[3, "body mass"] = "ca. 70"

    tasks = load_tasks(clinic(), {"a": worded, "b": stray}, label="ill")

    assert [(note.code, note.source) for note in tasks.warnings] == [
        ("column_unusable", "a"),
        ("not_numbers", "b"),
    ]
    assert tasks.sources[1].features["body mass"].isna().sum() == 1


def test_in_one_table_the_targets_rows_decide_that_a_column_is_numeric(clinic):
    worded = clinic(60).assign(**{"body mass": "heavy"}, site="NA")
    table = pd.concat([clinic().assign(site="Europe"), worded])

    tasks = load_tasks(table, label="ill", task="site", target="Europe")

    assert_array_equal(tasks.target.features["body mass"], clinic()["body mass"])
    assert tasks.sources[0].name == "NA"
    assert "'heavy'" in said(tasks, "not_numbers")


def test_identifiers_are_left_out_but_distinct_measurements_are_not(clinic):
    rng = np.random.default_rng(0)
    frame = clinic().assign(
        patient_id=np.arange(30) + 7,
        code=[f"P-{number}" for number in range(30)],
        lipid=rng.permutation(30),
        salary=rng.permutation(90_000)[:30],
    )

    tasks = load_tasks(frame, label="ill")

    assert tasks.target.features.columns.tolist() == ["body mass", "ward", "lipid", "salary"]
    assert "patient_id" in load_tasks(frame, label="ill", numeric="patient_id").target.features


def test_untouched_keeps_values_and_dtypes(clinic):
    frame = clinic().astype({"ward": "category"}).assign(visits=np.arange(30) % 4)
    counts = pd.DataFrame({"a": np.arange(10) % 3, "b": np.arange(10) ** 2, "ill": [0, 1] * 5})

    for table in (frame, counts):
        assert_frame_equal(
            load_tasks(table, label="ill").target.untouched, table.drop(columns="ill")
        )


def test_unlabeled_rows_are_dropped_and_odd_sources_do_not_stop_the_run(clinic):
    target = clinic()
    target.loc[[0, 5], "ill"] = [None, "n/a"]
    sources = {"one": clinic()[:1], "none": clinic().assign(ill=None), "empty": clinic()[:0]}

    tasks = load_tasks(target, sources, label="ill")

    assert_array_equal(tasks.target.positions, np.setdiff1d(np.arange(30), [0, 5]))
    assert [source.name for source in tasks.sources] == ["one"]
    assert [(note.code, note.source) for note in tasks.warnings] == [
        ("one_class", "one"),
        ("source_skipped", "none"),
        ("source_skipped", "empty"),
    ]


def test_files_with_one_stem_are_told_apart_by_folder(clinic, saved):
    paths = [saved(clinic().to_csv(), f"{site}/data.csv") for site in ("bern", "leeds", "york")]
    tasks = load_tasks(paths[0], paths[1:], label="ill")
    assert [source.name for source in tasks.sources] == ["leeds/data", "york/data"]


def test_a_value_that_equals_a_given_name_is_no_header(saved):
    tasks = load_tasks(saved("1.5,y\n2.5,n\n" * 3), label="y", names=["x", "y"])
    assert tasks.target.labels.tolist() == [1, 0] * 3


def test_each_sheet_is_a_task(clinic, tmp_path):
    with pd.ExcelWriter(tmp_path / "sites.xlsx") as book:
        pd.DataFrame({"Read me": ["Collected in May"]}).to_excel(book, sheet_name="Notes")
        clinic(10).to_excel(book, sheet_name="Leeds")
        clinic(20).to_excel(book, sheet_name="York")

    tasks = load_tasks(tmp_path / "sites.xlsx", label="ill", target="york")

    assert [(t.name, len(t.labels)) for t in (tasks.target, *tasks.sources)] == [
        ("York", 20),
        ("Leeds", 10),
    ]
    assert "'Notes'" in said(tasks, "sheet")


@pytest.mark.parametrize(
    ("labels", "kind", "classes"),
    [
        ([0, 1], "classification", (0, 1)),
        ([True, False], "classification", (False, True)),
        ([1.0, 2.0, 3.0], "classification", (1.0, 2.0, 3.0)),
        (["b", "a", " B"], "classification", ("a", "b")),
        (["yes", "no", "Y"], "classification", ("no", "yes")),
        (["none", "mild"], "classification", ("mild", "none")),
        ([3, 5, 6, 8], "regression", ()),
        ([0.5, 1.5, 2.25], "regression", ()),
    ],
)
def test_the_kind_and_classes_follow_the_labels(labels, kind, classes, clinic):
    tasks = load_tasks(clinic().assign(ill=(labels * 15)[:30]), label="ill")
    assert (tasks.target.kind, tasks.classes) == (kind, classes)


def test_label_sets_may_overlap_partly_or_be_unrelated(clinic):
    def labeled(*labels):
        return clinic().assign(ill=np.resize(labels, 30))

    sources = [labeled("Cat", "eel"), labeled("x", "y", "z"), labeled(*np.linspace(0, 1, 30))]

    partly, unrelated, amounts = load_tasks(labeled("dog", "cat"), sources, label="ill").sources

    assert (partly.comparable, partly.labels[:2].tolist()) == (True, [0, 2])
    assert (unrelated.comparable, unrelated.labels[:3].tolist()) == (False, [0, 1, 2])
    assert (amounts.comparable, amounts.kind) == (False, "regression")


@pytest.mark.parametrize(
    "label_map", [{1: 0, 2: 1}, {"york": {1: 0, 2: 1}}, ["york:1=0", "york:2=1"]]
)
def test_other_codes_get_a_request_for_a_mapping_which_is_then_taken(label_map, clinic):
    target = clinic().assign(ill=[0, 1] * 15)
    sources = {"york": target.assign(ill=[1, 2] * 15), "leeds": target}

    asked = load_tasks(target, sources, label="ill")
    mapped = load_tasks(target, sources, label="ill", label_map=label_map)

    assert not asked.sources[0].comparable
    assert "label_map=" in said(asked, "label_codes")
    assert mapped.warnings == ()
    for source in mapped.sources:
        assert_array_equal(source.labels, mapped.target.labels)


def test_auxiliary_labels_become_sources_on_the_same_rows(clinic):
    frame = clinic().assign(pulse=np.linspace(50, 90, 30))
    frame.loc[20:, "ill"] = None

    tasks = load_tasks(frame, label="ill", auxiliary=["pulse"])

    (pulse,) = tasks.sources
    assert (pulse.name, pulse.kind, pulse.comparable) == ("pulse", "regression", False)
    assert "pulse" not in tasks.target.features
    assert_array_equal(pulse.labels, frame.pulse)
    assert_array_equal(pulse.groups[:20], tasks.target.groups)
    assert len(set(pulse.groups)) == 30


def test_groups_and_times_are_shared_across_tables(clinic):
    days = pd.date_range("2024-01-01", periods=30)
    target = clinic().assign(who=np.arange(30) // 3, day=days)
    source = clinic().assign(who=(np.arange(30) // 3).astype(str), day=days.strftime("%d/%m/%Y"))

    tasks = load_tasks(target, [source], label="ill", group="who", time="day")

    assert tasks.target.features.columns.tolist() == ["body mass", "ward"]
    assert_array_equal(tasks.sources[0].groups, tasks.target.groups)
    assert_array_equal(tasks.sources[0].times, tasks.target.times)
    assert_array_equal(np.diff(tasks.target.times), 1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"label": "il"}, "no column 'il'.*Did you mean 'ill'"),
        (lambda t: t, {"target": "ill"}, "did you mean label='ill'"),
        (lambda t: t, {"task": "ward", "target": "ill"}, "did you mean label='ill'"),
        (lambda t: t, {"task": "ward", "target": "nort"}, "no task 'nort'.*mean 'north'"),
        (lambda t: t, {"task": "ward"}, "target=.*'east', 'west', 'north'"),
        (lambda t: t, {"ignore": ["wart"]}, "no column 'wart' to ignore"),
        (lambda t: t, {"ignore": ["ward", "body mass"]}, "no column to predict from"),
        (lambda t: t, {"kind": "regression"}, "'ill'.*needs numbers"),
        (lambda t: t, {"time": "ward"}, "'ward'.*needs dates"),
        (lambda t: t, {"encoder": "some/model"}, "no column of text or images"),
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t[:4], {}, "'ill'.*4 labeled rows.*at least 5"),
        (lambda t: t.assign(ill=None), {}, "'ill'.*no labels"),
        (lambda t: t.assign(ill="yes"), {}, "'ill'.*only one class"),
        (lambda t: t.assign(ill=[*range(29), "lost"]), {}, "'lost'.*missing="),
        (lambda t: t.assign(day="01/02/2024"), {}, "'day'.*date_order="),
        (lambda t: t.rename(columns={"ward": "ill"}), {}, "several different columns"),
    ],
)
def test_bad_input_names_the_file_the_cause_and_the_remedy(change, options, message, clinic, saved):
    path = saved(change(clinic()).to_csv(index=False), "bern.csv")

    with pytest.raises(InputError, match=message) as caught:
        load_tasks(path, **{"label": "ill", **options})

    assert "bern.csv" in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere.csv", r"no file nowhere\.csv"),
        (pd.DataFrame({"other": [1], "ill": ["no"]}), "'york' has no column in common"),
        (pd.DataFrame({"ward": ["east"]}), "'york' has no column 'ill'"),
        (42, "not a table"),
    ],
)
def test_a_bad_source_is_named(source, message, clinic):
    with pytest.raises(InputError, match=message):
        load_tasks(clinic(), {"york": source}, label="ill")


@pytest.mark.parametrize("name", ["SOURCES", "CLASSES"])
def test_limits_on_sources_and_classes(name, clinic, monkeypatch):
    monkeypatch.setenv(f"TASKSCOPE_MAX_{name}", "1")
    with pytest.raises(InputError, match=f"limit of 1 {name.lower()}"):
        load_tasks(clinic(), label="ill", task="ward", target="east")

"""Counts, amounts, grades, survival times, weights, and targets with few labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from taskscope import InputError
from taskscope.data.encoding import Encoder
from taskscope.data.tasks import sampling
from taskscope.data.tasks.loading import Request, load_tasks
from taskscope.data.tasks.streaming import load_sampled

GRADES = ["none", "mild", "bad", "severe"]


def table(rows=30, seed=0, **columns):
    rng = np.random.default_rng(seed)
    made = {"x": rng.normal(size=rows), "y": rng.poisson(9, rows) * 1.0}
    made |= {"w": rng.uniform(1, 2, rows), "t": rng.uniform(1, 2, rows), "e": np.arange(rows) % 2}
    return pd.DataFrame(
        made | {k: np.resize(np.array(v, object), rows) for k, v in columns.items()}
    )


def changed(frame, column, value, row=6):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame.infer_objects()


def test_roles_imply_the_kind_follow_the_rows_and_are_no_features():
    target, source = changed(table(), "w", 0), changed(table(40, 1), "t", None, row=3)

    tasks = load_tasks(target, [source], label="y", exposure="t", row_weight="w")
    survival = load_tasks(table(e=["no", "yes"]), label="y", event="e").target

    assert (tasks.target.kind, tasks.sources[0].kind) == ("count", "count")
    assert list(tasks.target.features) == ["x", "e"]
    assert_array_equal(tasks.target.weights, target.w.drop(6))
    assert_array_equal(tasks.sources[0].exposure, source.t.drop(3))
    assert (tasks.target.events, tasks.unlabeled) == (None, None)
    assert (survival.kind, survival.events.tolist()) == ("survival", [False, True] * 15)


@pytest.mark.parametrize(
    ("own", "other", "order", "classes", "codes"),
    [
        (["Bad", "mild"], GRADES, GRADES, GRADES, [2, 1]),
        ([4, 2], [1, 2, 3, 4, 5], None, [1, 2, 3, 4, 5], [3, 1]),
        ([1, 3], [1, 2, 3], ["3", "2", "1"], [3, 2, 1], [2, 0]),
    ],
)
def test_grades_are_coded_in_order_with_those_the_target_lacks(own, other, order, classes, codes):
    tasks = load_tasks(table(y=own), [table(y=other)], label="y", kind="ordinal", order=order)

    assert (list(tasks.classes), tasks.target.labels[:2].tolist()) == (classes, codes)
    assert [classes[code] for code in tasks.sources[0].labels[: len(other)]] == other


def test_an_ordered_category_needs_no_order_and_another_scale_is_unrelated():
    typed = table().assign(y=pd.Categorical(["bad", "none"] * 15, GRADES, ordered=True))
    scored = load_tasks(table(y=[1, 2, 3]), [table(y=range(30))], label="y", kind="ordinal")

    assert load_tasks(typed, label="y", kind="ordinal").classes == tuple(GRADES)
    assert (scored.classes, scored.sources[0].comparable) == ((1, 2, 3), False)


@pytest.mark.parametrize("in_source", [False, True])
@pytest.mark.parametrize(
    ("column", "value", "options"),
    [
        ("y", -1, {"kind": "count"}),
        ("y", 2.5, {"kind": "count"}),
        ("y", -0.5, {"kind": "positive"}),
        ("y", -3, {"event": "e"}),
        ("e", 2, {"event": "e"}),
        ("e", "lost", {"event": "e"}),
        ("w", -1, {"row_weight": "w"}),
        ("w", "heavy", {"row_weight": "w"}),
        ("t", -1, {"exposure": "t"}),
        ("t", 0, {"exposure": "t"}),
        ("y", 99, {"order": range(30)}),
    ],
)
def test_a_bad_value_is_named_with_its_table_column_and_row(column, value, options, in_source):
    bad = changed(table(), column, value)
    sources = {f"s{k}": table() for k in range(25)} | {"york": bad if in_source else table()}
    name = "york" if in_source else "target"

    with pytest.raises(InputError, match=f"'{name}', column '{column}' has .*{value}.* in row 7,"):
        load_tasks(table() if in_source else bad, sources, label="y", **options)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"e": [0]}, {"event": "e"}, "'e' has 0 in row 1 .*no event at all"),
        ({"e": [0]}, {"event": "e", "fewest_labels": 0}, "no event at all"),
        ({"w": [0]}, {"row_weight": "w"}, "'w' has 0 in row 1 .*weight above 0"),
        ({"y": GRADES}, {"kind": "ordinal"}, "'y' has the grades.*order="),
        ({}, {"kind": "survival"}, "needs event="),
        ({}, {"event": "e", "exposure": "t"}, "cannot go with exposure="),
        ({}, {"order": ["a", "A"]}, "each once"),
        ({}, {"row_weight": "y"}, "must be different columns"),
        ({}, {"row_weight": "ww"}, "no column 'ww'"),
        ({}, {"row_weight": np.ones(30)}, "names one column"),
    ],
)
def test_roles_that_cannot_work_are_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        load_tasks(table(**columns), [table()], label="y", **options)


@pytest.mark.parametrize(
    ("labels", "hint"),
    [
        ([0, 0, 0, 1, 1, 2, 3, 5, 30], "kind='count'"),
        ([1.5, 2.5, 3, 4, 4.5, 6, 90], "kind='positive'"),
        ([1, 2, 3, 4, 5], "kind='ordinal'"),
        (["Low", "High", "Medium"], "order="),
        (np.linspace(50, 90, 30), None),
        (["cat", "dog", "eel"], None),
    ],
)
def test_a_note_suggests_the_kind_that_labels_look_like(labels, hint):
    tasks = load_tasks(table(y=labels), label="y")

    notes = [note.message for note in tasks.notes if note.code == "kind_suggested"]
    assert [hint in note for note in notes] == [True] * (hint is not None)
    assert tasks.target.kind in ("regression", "classification")


@pytest.mark.parametrize(
    ("own", "other", "kind", "classes", "labels"),
    [
        ([], ["b", "a", "c"], "classification", ("a", "b", "c"), []),
        (["c"] * 9, ["b", "a", "c"], "classification", ("a", "b", "c"), [2] * 9),
        (["d"], ["b", "a"], "classification", ("a", "b", "d"), [2]),
        (["yes"], [False, True], "classification", (False, True), [1]),
        ([0, 1, 1], range(30), "regression", (), [0, 1, 1]),
        ([2.5, 7.5], np.linspace(0, 9, 30), "regression", (), [2.5, 7.5]),
    ],
)
def test_sources_say_what_a_few_labels_are(own, other, kind, classes, labels):
    target = table(y=[*own, *[None] * (30 - len(own))])

    tasks = load_tasks(target, [table(y=other)] * 2, label="y", fewest_labels=0)

    assert (tasks.target.kind, tasks.classes) == (kind, classes)
    assert tasks.target.labels.tolist() == labels
    assert all(source.comparable for source in tasks.sources)
    assert_array_equal(tasks.unlabeled.positions, np.arange(len(own), 30))
    assert_array_equal(tasks.unlabeled.features.x, target.x[len(own) :])


def test_a_target_may_lack_the_columns_of_its_outcome_if_it_says_so():
    target = table(ward=["a", "b"]).drop(columns=["y", "e"])
    sources = [table(ward=["a", "b", None])]

    tasks = load_tasks(target, sources, label="y", event="e", unlabeled=True)

    assert (tasks.target.kind, len(tasks.target.features), tasks.label) == ("survival", 0, "y")
    assert list(tasks.unlabeled.features) == ["x", "w", "t", "ward"]
    assert Encoder.fit(tasks).encode_tasks(tasks)[0].dense.shape == (0, 6)
    with pytest.raises(InputError, match="unlabeled=True"):
        load_tasks(target, sources, label="y", fewest_labels=0)
    with pytest.raises(InputError, match="has no labels, and without a labeled source"):
        load_tasks(target, label="y", unlabeled=True)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("options", [{"event": "e"}, {"exposure": "t"}, {"order": range(40)}])
def test_all_that_goes_with_a_row_follows_it_into_the_remainders(
    streamed, options, monkeypatch, tmp_path
):
    monkeypatch.setattr(sampling, "_MOST_ROWS", 200)
    source = changed(table(1000, 1), "w", 0)
    source.to_parquet(tmp_path / "s.parquet")
    request = Request.of(label="y", row_weight="w", unlabeled=True, **options)
    given = tmp_path / "s.parquet" if streamed else source

    tasks = load_sampled(table().drop(columns="y"), [given], request, seed=0, jobs=None)

    chunks = [chunk.sources[0] for part in tasks.remainders for chunk in part.chunks()]
    parts = [tasks.sources[0], *chunks]
    rows = np.concatenate([part.positions - part.offset for part in parts])
    assert chunks
    assert sorted(rows) == [row for row in range(1000) if row != 6]
    for name, column in {"labels": "y", "weights": "w", "events": "e", "exposure": "t"}.items():
        if column in ("y", "w", *map(str, options.values())):
            assert_array_equal(
                np.concatenate([getattr(p, name) for p in parts]), source[column][rows]
            )
    assert_array_equal(tasks.unlabeled.positions, np.arange(30))

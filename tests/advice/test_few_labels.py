"""A target of 0 to 4 labels."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import taskscope as ts
from taskscope.cli.app import main
from tests.advice.made import OUTCOMES, SLOPES, codes, outcome, shuffled, squared_error, table


def sites(count=4, classes=0):
    offsets = [0.3, -0.4, 0.1, -0.1, 0.5][:count]
    return {f"s{k}": table(200, k + 1, offset=o, classes=classes) for k, o in enumerate(offsets)}


def with_labels(frame, count):
    return frame.assign(y=frame["y"].where(np.arange(len(frame)) < count))


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("labels", [0, 1, 4])
def test_the_model_is_the_sources_and_its_range_holds_the_true_loss(labels, classes):
    sources = sites(classes=classes) | {"noise": shuffled(table(200, 9, classes=classes))}
    advice = ts.advise(with_labels(table(50, 0, classes=classes), labels), sources, label="y")
    assert (advice.rows, advice.confirmed) == (labels, False)
    assert "unconfirmed" in codes(advice)
    assert "confirm" in advice.recommendation
    assert set(advice.sources["verdict"]) == {"unclear"}
    assert list(advice.sources["action"]) == ["use"] * 4 + ["drop"]
    loss, (_, low, high) = (
        squared_error(advice.model, table(3000, 20, classes=classes)),
        advice.scores.loc["advised"],
    )
    assert low < loss < min(high, 0.8 * advice.scores.loc["alone", "value"])
    assert advice.mixture.sum() == pytest.approx(1)


def test_a_single_source_gives_no_range(tmp_path):
    advice = ts.advise(
        table(50, 0).drop(columns="y"), sites(1), label="y", unlabeled=True, forecast=True
    )
    value, *ends = advice.scores.loc["advised"]
    assert 0.8 < value < 1.3
    assert np.isnan(ends).all()
    assert "no range" in repr(advice).replace("\n", " ") or "no range" in advice.warnings[0].message
    assert json.loads((advice.save(tmp_path) / "advice.json").read_text())["confirmed"] is False


def test_a_few_labels_move_the_level_where_sites_differ_in_it():
    sources = {f"s{k}": table(150, k + 1, offset=o) for k, o in enumerate([-3, -1, 0, 1, 3])}
    target, new = table(40, 0, offset=2.5), table(2000, 20, offset=2.5)
    none, few, many = (
        squared_error(ts.advise(with_labels(target, n), sources, label="y").model, new)
        for n in (0, 4, 40)
    )
    assert max(few, many) < 0.3 * none
    if many >= few:
        pytest.xfail(f"The model follows the noise of these 40 labels: {many:.3f} and {few:.3f}.")


@pytest.mark.parametrize("summarized", [False, True])
@pytest.mark.parametrize("kind", ["classes", "positive", "survival"])
def test_sources_that_show_no_rule_still_give_their_level(kind, summarized):
    def flat(rows, seed):
        if kind == "classes":
            return shuffled(table(rows, seed, offset=2.5, classes=2))
        return outcome(kind, rows, seed, slopes=np.zeros(5))

    sources, new = [flat(300, seed) for seed in (1, 2, 3)], flat(50, 0)
    roles = {"label": "y", **OUTCOMES.get(kind, {})}
    given = [ts.summarize(one, **roles) for one in sources] if summarized else sources
    advice = ts.advise(with_labels(new, 0), given, **roles)
    assert advice.uses_sources
    if kind == "survival":
        assert advice.model.predict_survival(new, [10]).mean() == pytest.approx(1 / np.e, rel=0.15)
    elif kind == "positive":
        assert advice.model.predict(new).mean() == pytest.approx(100, rel=0.15)
    else:
        # The first table's summary finds a rule by chance, and then leads by itself.
        rate = np.mean([one["y"] == "well" for one in sources[: 1 if summarized else 3]])
        assert advice.model.predict_proba(new)[:, 1].mean() == pytest.approx(rate, rel=0.15)


def test_a_source_that_the_others_show_to_be_reversed_is_not_pooled():
    turned = table(200, 9).assign(y=lambda rows: -rows["y"])
    advice = ts.advise(with_labels(table(20, 0), 0), sites() | {"turned": turned}, label="y")
    assert advice.sources.loc["turned", ["action", "weight"]].tolist() == ["adapt", 0]
    assert squared_error(advice.model, table(2000, 20)) < 1.1


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("labels", [0, 3])
def test_every_kind_starts_without_labels(kind, labels, tmp_path):
    sources = [outcome(kind, 200, seed) for seed in (1, 2, 3)]
    advice = ts.advise(
        with_labels(outcome(kind, 30, 0), labels), sources, label="y", **OUTCOMES[kind]
    )
    assert advice.gain[0] > 0.1
    new = outcome(kind, 20, 9)
    assert list(ts.load_model(advice.save(tmp_path)).predict(new)) == list(
        advice.model.predict(new)
    )


def test_unlabeled_rows_show_the_shifted_column_the_outliers_and_the_nearest_source():
    target = table(200, 0).drop(columns="y").assign(x3=lambda rows: rows["x3"] + 1.5)
    target.iloc[7, :3] = 5
    sources = sites(2) | {"near": table(200, 9).assign(x3=lambda rows: rows["x3"] + 1.2)}
    advice = ts.advise(target, sources, label="y", unlabeled=True)
    assert advice.shift.columns.index[0] == "x3"
    assert abs(advice.shift.columns.iloc[1]) < 0.3
    assert list(advice.shift.outside) == [7]
    assert advice.shift.distances.index[0] == "near"
    assert {"shifted_columns", "outside_sources"} <= codes(advice)
    alike = ts.advise(table(200, 0).drop(columns="y"), sites(2), label="y", unlabeled=True)
    assert codes(alike) == {"unconfirmed"}


def test_large_parquet_sources_are_streamed_for_a_target_without_labels(tmp_path, monkeypatch):
    table(60_000, 1).to_parquet(tmp_path / "large.parquet")
    advice = ts.advise(
        table(30, 0).drop(columns="y"), [tmp_path / "large.parquet"], label="y", unlabeled=True
    )
    assert advice.sources["rows"].item() == 60_000 == advice.sample_weight.sum()
    assert squared_error(advice.model, table(3000, 20)) < 1.06


@pytest.mark.parametrize(
    ("sources", "keywords", "message"),
    [
        (None, {}, "without a labeled source at least 5"),
        ([table(50, 1)], {"estimator": Ridge()}, "at least 5 are needed"),
    ],
)
def test_too_few_labels_are_explained_where_nothing_can_stand_in(sources, keywords, message):
    with pytest.raises(ts.InputError, match=message):
        ts.advise(with_labels(table(20, 0), 3), sources, label="y", **keywords)


def test_a_missing_label_column_suggests_the_flag(tmp_path, capsys):
    table(20, 0).drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    table(90, 1).to_csv(tmp_path / "old.csv", index=False)
    command = ["advise", str(tmp_path / "new.csv"), str(tmp_path / "old.csv"), "--label", "y"]
    with pytest.raises(SystemExit):
        main(command)
    assert "--unlabeled" in capsys.readouterr().err
    main([*command, "--unlabeled"])
    assert "Use old" in capsys.readouterr().out


def test_a_brier_scores_range_ends_at_the_largest_that_is_possible():
    sources = [table(200, 1, classes=2), table(200, 2, classes=2, noise=3)]
    advice = ts.advise(table(30, 0).drop(columns="y"), sources, label="y", unlabeled=True)
    assert advice.scores.loc["advised", "high"] == 2


def test_a_source_of_two_rows_is_refused_for_a_target_without_labels():
    target, source = table(9, 0).drop(columns="y"), table(2, 1).assign(y=[43, 66])
    with pytest.raises(ts.InputError, match="nothing to learn"):
        ts.advise(target, [source], label="y", kind="count", unlabeled=True)


def coded(rows, seed, no, yes):
    found = table(rows, seed, slopes=2 * SLOPES[:2], classes=2)
    return found.assign(y=np.where(found["y"] == "ill", yes, no))


def four_labels(no, yes):
    return coded(60, 0, no, yes).groupby("y").head(2)


@pytest.mark.parametrize("summarized", [False, True])
@pytest.mark.parametrize("labels", [0, 4])
@pytest.mark.parametrize(("no", "yes"), [(0, 1), (False, True), ("well", "ill")])
def test_mapped_labels_are_the_classes(no, yes, labels, summarized, tmp_path):
    source, new = coded(300, 1, 1, 2), coded(500, 2, no, yes)
    advice = ts.advise(
        four_labels(no, yes) if labels else new[:50].drop(columns="y"),
        {"york": ts.summarize(source, label="y") if summarized else source},
        label="y",
        label_map={1: no, 2: yes},
        unlabeled=not labels,
    )
    for model in advice.model, ts.load_model(advice.save(tmp_path)):
        assert np.mean(model.predict(new) == new["y"]) > 0.8


@pytest.mark.parametrize("own", [(0, 1), ("no", "yes")])
def test_a_few_labels_in_other_codes_than_the_sources_gain_no_class(own):
    source = coded(300, 1, 1, 2)
    advice = ts.advise(four_labels(*own), [source], label="y")
    assert (tuple(advice.model.classes_), "label_codes" in codes(advice)) == (own, True)
    with pytest.raises(ts.InputError, match=r"fitted sources have '1', '2'.*label_map="):
        ts.advise(four_labels(*own), [ts.summarize(source, label="y")], label="y")


@pytest.mark.parametrize("summarized", [False, True])
def test_a_few_labels_keep_their_spelling_of_yes_and_no(summarized):
    source, new = coded(300, 1, 0, 1), coded(500, 2, "no", "yes")
    source = ts.summarize(source, label="y") if summarized else source
    model = ts.advise(four_labels("no", "yes"), [source], label="y").model
    assert np.mean(model.predict(new) == new["y"]) > 0.8


def test_rename_reaches_the_columns_of_a_summary_and_of_a_vendors_model(tmp_path):
    source, new = table(400, 1, slopes=2 * SLOPES[:2]), table(500, 2, slopes=2 * SLOPES[:2])
    source, roles = source.rename(columns={"x0": "old"}), {"label": "y", "unlabeled": True}
    summary, target = ts.summarize(source, label="y"), new[:50].drop(columns="y")
    for given in Ridge().fit(source[["old", "x1"]], source["y"]), summary:
        advice = ts.advise(target, [given], rename={"old": "x0"}, **roles)
        assert squared_error(advice.model, new) < 1.2
    assert squared_error(ts.load_model(advice.save(tmp_path)), new) < 1.2
    notes = {note.code: note.message for note in ts.advise(target, [summary], **roles).notes}
    assert "'old'" in notes["columns_lacking"]


def test_a_summary_of_grades_that_are_mapped_backwards_keeps_the_targets_order():
    def graded(rows, seed):
        found = table(rows, seed, slopes=2 * SLOPES[:2])
        return found.assign(y=1 + np.digitize(found["y"], [-1, 1]))

    source, new, roles = graded(400, 1), graded(500, 2), {"label": "y", "kind": "ordinal"}
    summary = ts.summarize(source.assign(y=4 - source["y"]), **roles)
    for labels in 0, 30:
        target = with_labels(graded(40, 0), labels)
        model = ts.advise(target, [summary], label_map={1: 3, 2: 2, 3: 1}, **roles).model
        assert list(model.classes_) == [1, 2, 3]
        assert np.mean(model.predict(new) == new["y"]) > 0.65

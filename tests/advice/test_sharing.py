"""Sources without rows, and models that hold none."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression

import taskscope as ts
from taskscope.cli.app import main
from taskscope.data.encoding.opening import encode_new
from taskscope.engine.terms import Forest, Smooth
from taskscope.model.summaries import summary as summary_file
from tests.advice.made import OUTCOMES, SLOPES, codes, outcome, shuffled, squared_error, table


def curved(rows, seed):
    frame = table(rows, seed, slopes=SLOPES[:4], noise=0.4)
    return frame.assign(y=frame["y"] + 2 * np.sin(2 * frame["x0"]))


def terms(model, kind):
    return [term for term in model._predictor.functions[0][1].terms if isinstance(term, kind)]


def numbers(node):
    """Every number in plain data."""
    if isinstance(node, dict | list):
        return [
            n for item in (node.values() if isinstance(node, dict) else node) for n in numbers(item)
        ]
    return [node] if isinstance(node, float) else []


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_summaries_do_about_as_well_as_their_rows_and_get_verdicts(classes, tmp_path):
    tables = {name: table(400, k + 1, classes=classes) for k, name in enumerate("abc")}
    tables["noise"] = shuffled(table(400, 9, classes=classes))
    paths = {
        n: ts.summarize(t, label="y").save(tmp_path / f"{n}.summary") for n, t in tables.items()
    }
    target, new = table(40, 0, classes=classes), table(4000, 20, classes=classes)
    advice = ts.advise(target, paths, label="y")
    assert squared_error(advice.model, new) < 1.03 * squared_error(
        ts.advise(target, tables, label="y").model, new
    )
    assert list(advice.sources["action"]) == ["adapt"] * 3 + ["drop"]
    assert list(advice.sources["rows"]) == [400] * 4
    assert advice.sources["pooled_gain"].isna().all()  # there are no rows to pool
    assert advice.sources["gain"][:3].min() > 0.1
    assert "overlap" in next(n.message for n in advice.notes if n.code == "unchecked")
    assert squared_error(ts.load_model(advice.save(tmp_path / "out")), new) == squared_error(
        advice.model, new
    )


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("labels", [0, 60])
def test_a_summary_of_any_kind_serves_with_and_without_labels(kind, labels):
    summary = ts.summarize(outcome(kind, 600, 1), label="y", **OUTCOMES[kind])
    target, new = outcome(kind, 60, 0), outcome(kind, 300, 9).assign(years=1.0)
    advice = ts.advise(
        target if labels else target.drop(columns="y"),
        {"other": summary},
        label="y",
        unlabeled=not labels,
        **OUTCOMES[kind],
    )
    found = (
        advice.model.predict_proba(new)[:, -1] if kind == "ordinal" else advice.model.predict(new)
    )
    assert abs(pd.Series(found).corr(pd.Series(new.index), "spearman")) > 0.95
    assert advice.sources["action"].item() == "adapt"


def test_a_summary_stands_beside_a_table_and_columns_match_by_name():
    theirs = (
        table(500, 1)
        .drop(columns="x9")
        .rename(columns={"x0": "X0"})
        .assign(extra=np.arange(500) % 7)
        .iloc[:, ::-1]
    )
    advice = ts.advise(
        table(30, 0), {"far": ts.summarize(theirs, label="y"), "near": table(100, 2)}, label="y"
    )
    assert advice.sources["action"].to_dict() == {"near": "use", "far": "adapt"}
    assert len(advice.sample_weight) == 130
    assert squared_error(advice.model, table(3000, 20)) < 1.15


@pytest.mark.parametrize("min_rows", [10, 40])
def test_a_summary_holds_nothing_of_fewer_rows_than_asked(min_rows):
    rng = np.random.default_rng(0)
    ward = np.array(["east", "west"])[rng.integers(2, size=800)].astype(object)
    ward[: min_rows - 1] = "Dr Rare"
    frame = curved(800, 1).assign(
        ward=ward, cost=rng.lognormal(0, 1.5, 800), flag=np.arange(800) < 3
    )
    summary = ts.summarize(frame, label="y", min_rows=min_rows)
    content = summary.to_dict()
    assert "Dr Rare" not in json.dumps(content) + repr(summary)
    assert "'flag'" not in repr(summary)
    assert not np.isin(numbers(content), frame[["x0", "x1", "cost", "y"]]).any()
    model = summary._model
    X = model._scaler.transform(
        encode_new(
            model._encoder,
            frame.assign(ward=np.where(ward == "Dr Rare", frame["ward"].mode()[0], ward)),
        )
    ).for_trees
    for trees in (term.trees for term in terms(model, Forest)):
        reached = np.bincount(trees.leaves(X).ravel(), minlength=len(trees.column))
        assert reached[trees.children[:, 0] == trees.children[:, 1]].min() >= min_rows


def test_a_rare_class_stays_out_of_a_summary():
    frame = table(200, 1, classes=2)
    frame.loc[:2, "y"] = "rare disease"
    assert "rare disease" not in json.dumps(ts.summarize(frame, label="y").to_dict())
    with pytest.raises(ts.InputError, match="fewer than 10"):
        ts.summarize(table(8, 1), label="y")


def test_a_vendors_model_is_judged_and_recalibrated(tmp_path):
    theirs = table(3000, 1)
    vendor = LinearRegression().fit(theirs.drop(columns="y"), 5 + 0.5 * theirs["y"])
    useless = LinearRegression().fit(theirs.drop(columns="y")[:20], shuffled(theirs)["y"][:20])
    advice = ts.advise(table(80, 0), {"vendor": vendor, "useless": useless}, label="y")
    assert advice.sources.loc["vendor", "action"] == "adapt"
    assert advice.sources.loc["useless", "verdict"] != "helps"
    said = next(
        n.message for n in advice.notes if n.code == "recalibration" and n.source == "vendor"
    )
    intercept, slope = (float(word) for word in said.split("use ")[1].split()[:3:2])
    target = table(80, 0)
    assert_allclose(
        [slope, intercept],
        np.polyfit(vendor.predict(target.drop(columns="y")), target["y"], 1),
        rtol=0.03,
    )
    new = table(2000, 20)
    assert squared_error(advice.model, new) < 1.1
    assert "model_not_saved" in codes(advice)
    assert_allclose(
        pickle.loads(pickle.dumps(advice.model)).predict(new), advice.model.predict(new)
    )


@pytest.mark.parametrize("labels", [0, 40])
def test_a_classifier_and_a_saved_model_are_sources(labels, tmp_path):
    theirs, new = table(2000, 1, classes=2), table(2000, 20, classes=2)
    vendor = LogisticRegression().fit(theirs.drop(columns="y"), theirs["y"])
    saved = ts.advise(theirs[:400], label="y").save(tmp_path / "earlier")
    target = table(40, 0, classes=2).assign(y=lambda rows: rows["y"].where(rows.index < labels))
    best = (
        (vendor.predict_proba(new.drop(columns="y"))[:, 0] - (new["y"] == "ill")) ** 2
    ).mean() * 2
    for source in (vendor, saved):
        assert squared_error(ts.advise(target, [source], label="y").model, new) < 1.12 * best


def test_a_shareable_model_holds_no_row_and_predicts_nearly_as_well(tmp_path):
    target, new = curved(150, 0), curved(2000, 9)
    advice = ts.advise(target, [table(200, 1, slopes=SLOPES[:4])], label="y")
    shared = ts.load_model(advice.save(tmp_path, shareable=True))

    def nearest(model):
        rows = model._scaler.transform(encode_new(model._encoder, target))
        return min(
            np.abs((rows.table * one.scales)[:, None] - one.centers).max(axis=2).min()
            for one in terms(model, Smooth)
        )

    assert nearest(advice.model) > 1e-3
    assert nearest(shared) > 1e-3
    assert squared_error(shared, new) < 1.05 * squared_error(advice.model, new)


def test_bad_summaries_get_one_clear_message(tmp_path, monkeypatch):
    summary, target = ts.summarize(table(100, 1), label="y"), table(30, 0)
    good = summary.save(tmp_path / "good.summary")
    (tmp_path / "cut.summary").write_bytes(good.read_bytes()[:-300])
    (tmp_path / "model.pkl").write_bytes(b"never opened")
    with monkeypatch.context() as patch:
        patch.setattr(summary_file, "SUMMARY_FORMAT", 99)
        summary.save(tmp_path / "later.summary")
    for own, source, label, message in [
        (target, tmp_path / "cut.summary", "y", "is damaged"),
        (target, tmp_path / "later.summary", "y", "Upgrade"),
        (target, tmp_path / "model.pkl", "y", "is a pickle"),
        (target.rename(columns={"y": "z"}), good, "z", "of the label 'y', not 'z'"),
        (target.add_prefix("other ").assign(y=target["y"]), good, "y", "no column in common"),
    ]:
        with pytest.raises(ts.InputError, match=message):
            ts.advise(own, [source], label=label)


def test_two_sites_on_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(300, 1).to_csv("leeds.csv", index=False)
    table(40, 0).to_csv("bern.csv", index=False)
    main(["summarize", "leeds.csv", "--label", "y", "--out", "leeds.summary"])
    assert "300 rows" in capsys.readouterr().out
    main(["summarize", "leeds.summary", "--json"])
    assert json.loads(capsys.readouterr().out) == ts.load_summary("leeds.summary").to_dict()
    main(
        [
            "advise",
            "bern.csv",
            "leeds.summary",
            "--label",
            "y",
            "--out",
            "out",
            "--shareable",
            "--json",
        ]
    )
    text, told = capsys.readouterr()
    printed = json.loads(text)
    assert "times the full one's squared error" in told
    assert printed["sources"][0]["name"] == "leeds"
    assert printed == json.loads((tmp_path / "out" / "advice.json").read_text())
    assert squared_error(ts.load_model("out"), table(2000, 20)) < 1.2


def test_a_level_that_only_a_summary_knows_is_not_called_unseen():
    def wards(rows, seed, names):
        frame = table(rows, seed).assign(ward=np.resize(names, rows))
        return frame.assign(y=frame["y"] + 3 * (frame["ward"] == "West"))

    summary = ts.summarize(wards(400, 1, ["East", "North", "West"]), label="y")
    model = ts.advise(wards(20, 0, ["East", "North"]), [summary], label="y").model
    new = wards(30, 2, ["East"])
    with warnings.catch_warnings(action="error"):
        effect = model.predict(new.assign(ward="West")) - model.predict(new)
    assert effect.mean() > 2
    with pytest.warns(UserWarning, match="has not seen 'south'"):
        model.predict(new.assign(ward="South"))

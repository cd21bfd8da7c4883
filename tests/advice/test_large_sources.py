"""Large sources: a sample and sums stand in for their rows, in memory and from Parquet alike."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope.advice.analysis import analyze
from taskscope.advice.preparation.problem import prepare
from taskscope.data.encoding import opening
from taskscope.data.formats import files, parquet
from taskscope.data.tasks import sampling, streaming
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.laplace import Block, Sums
from taskscope.engine.summing import Summing
from tests.advice.made import SLOPES, shuffled, squared_error, table

ROLES = {"label": "y", "task": "site", "target": "bern"}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 600)
    monkeypatch.setattr(sampling, "_FEWEST_ROWS", 100)
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 12_000)
    monkeypatch.setattr(parquet, "_PIECE_CELLS", 20_000)


def sites(classes=0):
    parts = {
        "bern": table(40, 0, classes=classes),
        "leeds": table(2000, 1, classes=classes),
        "oslo": table(1500, 2, classes=classes, slopes=-SLOPES),
        "york": shuffled(table(1500, 3, classes=classes)),
    }
    frame = pd.concat([part.assign(site=name) for name, part in parts.items()], ignore_index=True)
    return frame.assign(ward=np.random.default_rng(0).choice(["east", "west"], len(frame)))


def assert_same_advice(found, expected):
    pd.testing.assert_frame_equal(found.sources, expected.sources, atol=2e-3, rtol=0.02)
    pd.testing.assert_frame_equal(found.scores, expected.scores, rtol=1e-4)
    assert_allclose(found.sample_weight, expected.sample_weight, atol=2e-3)


def rows_summed(analysis):
    """The first feature is 1, and a normal label's precision is one over the noise."""
    pairs = zip(analysis.streams, Summing.each(analysis.prior.main), strict=True)
    return np.array([stream.sums.gram[0, 0] * own.noise for stream, own in pairs])


def test_sums_of_parts_equal_those_of_the_whole(monkeypatch):
    def streams():
        problem = prepare(sampling.thin(load_tasks(sites(), **ROLES), seed=0))
        return analyze(problem, 0, validate=False).streams

    whole = streams()
    monkeypatch.setattr(sampling, "_CHUNK_CELLS", 3000)
    for found, expected in zip(streams(), whole, strict=True):
        assert len(found.runs) > len(expected.runs)
        assert_allclose(found.sums.gram, expected.sums.gram, rtol=1e-4, atol=1e-2)
        assert_allclose(found.sums.cross, expected.sums.cross, rtol=1e-4, atol=1e-2)


def test_a_block_from_a_sample_and_sums_says_what_all_rows_say():
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=(200, 4)), rng.normal(size=(200, 2)), rng.uniform(1, 4, 200)
    rest = weights[60:] * X[60:].T
    block = Block(X[:60], weights[:60], beyond=Sums(rest @ X[60:], rest @ Y[60:]))
    assert_allclose(block.root.T @ block.root, weights * X.T @ X)
    projected = block.project(block.whiten(Y[:60]), labels=True)
    assert_allclose(block.root.T @ projected, weights * X.T @ Y)


def test_every_row_is_in_the_sample_or_in_the_sums():
    problem = prepare(sampling.thin(load_tasks(sites(), **ROLES), seed=0))
    held = np.array([len(source) for source in problem.tables])
    assert ((held > 150) & (held < 250)).all()
    assert_allclose(held + rows_summed(analyze(problem, 0)), [2000, 1500, 1500], atol=0.1)


def test_sampling_loses_next_to_nothing(monkeypatch):
    frame, unseen = sites(), table(3000, 9).assign(ward="east")
    sampled = ts.advise(frame, **ROLES)
    monkeypatch.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 10**6)
    whole = ts.advise(frame, **ROLES)
    assert "sampled" in {n.code for n in sampled.notes} - {n.code for n in whole.notes}
    assert squared_error(sampled.model, unseen) < 1.03 * squared_error(whole.model, unseen)
    pd.testing.assert_frame_equal(*(a.sources[["rows", "verdict"]] for a in (sampled, whole)))
    assert_allclose(sampled.sources["pooled_gain"], whole.sources["pooled_gain"], 0.1, 0.05)


@pytest.mark.parametrize("classes", [0, 3])
def test_a_parquet_file_gives_the_advice_of_its_frame(classes, tmp_path):
    frame = sites(classes).sample(frac=1, random_state=0).reset_index(drop=True)
    frame.loc[frame.index[::9], "y"] = None
    frame.to_parquet(tmp_path / "all.parquet", row_group_size=700)
    assert_same_advice(ts.advise(tmp_path / "all.parquet", **ROLES), ts.advise(frame, **ROLES))


def test_a_partitioned_folder_is_streamed_and_never_read_whole(tmp_path, monkeypatch):
    frame = sites()
    frame.to_parquet(tmp_path / "all", partition_cols=["site"])
    (tmp_path / "all" / "_SUCCESS").touch()
    whole = ts.survey(tmp_path / "all", label="y", task="site")
    assert whole.gains.loc["bern", "leeds"] > 0
    monkeypatch.setenv("TASKSCOPE_MAX_ROWS", "1200")
    found = ts.advise(tmp_path / "all", **ROLES)
    monkeypatch.delenv("TASKSCOPE_MAX_ROWS")
    assert_same_advice(found, ts.advise(frame, **ROLES))


def test_files_and_frames_mix_and_keep_their_options(tmp_path):
    parts = {n: p.drop(columns="site") for n, p in sites(classes=2).groupby("site")}
    first, second = sorted(parts["bern"]["y"].unique())
    parts["oslo"] = parts["oslo"].assign(y=np.where(parts["oslo"]["y"] == first, "b", "a"))
    parts["oslo"] = parts["oslo"].rename(columns={"y": "outcome", "ward": "Ward"})
    options = {"label": "y", "rename": {"outcome": "y"}}
    options["label_map"] = {"oslo": {"a": first, "b": second}}
    target = parts.pop("bern")
    parts["oslo"].to_parquet(tmp_path / "oslo.parquet")
    found = ts.advise(target, parts | {"oslo": tmp_path / "oslo.parquet"}, **options)
    assert found.sources.loc["oslo", "weight"] > 0
    assert_same_advice(found, ts.advise(target, parts, **options))


@pytest.mark.parametrize("on_disk", [False, True])
def test_copies_of_target_rows_get_no_weight_wherever_they_lie(on_disk, tmp_path):
    target, source = table(40, 0), table(3000, 1)
    source.iloc[100:3000:100] = target.iloc[:29].to_numpy()
    source.to_parquet(tmp_path / "leeds.parquet")
    advice = ts.advise(target, [tmp_path / "leeds.parquet" if on_disk else source], label="y")
    assert_array_equal(np.flatnonzero(advice.sample_weight[40:] == 0), np.arange(100, 3000, 100))
    assert "overlap" in {warning.code for warning in advice.warnings}


def test_rows_of_the_targets_people_never_enter_the_sums(tmp_path):
    target = table(40, 0).assign(person=np.arange(40))
    source = table(3000, 1).assign(person=np.arange(3000) // 3)
    source.to_parquet(tmp_path / "leeds.parquet")
    request = streaming.Request.of(label="y", group="person")
    for given in (source, tmp_path / "leeds.parquet"):
        tasks = streaming.load_sampled(target, [given], request, seed=0, jobs=None)
        strangers_drawn = (tasks.sources[0].positions >= 40 + 120).sum()
        summed = rows_summed(analyze(prepare(tasks), 0))
        assert_allclose(summed, 3000 - 120 - strangers_drawn, atol=0.1)


def test_what_cannot_be_summed_is_read_whole_or_else_said_to_be_a_sample(tmp_path, monkeypatch):
    target = table(40, 0).assign(day=np.arange(40) + 5000)
    table(1500, 1).assign(day=np.arange(1500)).to_parquet(tmp_path / "leeds.parquet")
    whole = ts.advise(target, [tmp_path / "leeds.parquet"], label="y", time="day")
    assert whole.sources.loc["leeds", "rows"] == 1500
    monkeypatch.setattr(streaming, "_CELLS_TO_READ_WHOLE", 1000)
    part = ts.advise(target, [tmp_path / "leeds.parquet"], label="y", time="day")
    assert "sampled" in {warning.code for warning in part.warnings}
    assert len(part.sample_weight) == 1540
    assert (part.sample_weight[40:] > 0).sum() == part.sources.loc["leeds", "rows"] < 700


def test_a_folders_files_may_lack_columns_even_the_label(tmp_path):
    source = table(2400, 1)
    source[:1000].to_parquet(tmp_path / "a.parquet")
    source[1000:2000].iloc[:, 1:].to_parquet(tmp_path / "b.parquet")
    source[2000:].drop(columns="y").to_parquet(tmp_path / "c.parquet")
    advice = ts.advise(table(40, 0), {"leeds": tmp_path}, label="y")
    assert advice.sources.loc["leeds", "rows"] == 2000
    assert_array_equal(advice.sample_weight > 0, np.arange(2440) < 2040)


def test_a_damaged_part_is_named(tmp_path):
    sites().to_parquet(tmp_path / "all", partition_cols=["site"])
    (part,) = (tmp_path / "all" / "site=oslo").iterdir()
    part.write_bytes(part.read_bytes()[:5000])
    with pytest.raises(ts.InputError, match="site=oslo"):
        ts.advise(tmp_path / "all", **ROLES)


@pytest.mark.parametrize("name", ["frame", "new.parquet", "new.csv", "new.csv.gz", "titled.csv"])
def test_predicting_in_chunks_equals_predicting_at_once(name, tmp_path, monkeypatch):
    model = ts.advise(sites().iloc[:300], **ROLES).model
    new = sites().iloc[:2500].round(3).assign(remark='two\nlines, "quoted"')
    expected = model.predict(new)
    monkeypatch.setattr(opening, "_CHUNK_CELLS", 30_000)
    monkeypatch.setattr(files, "_BLOCK_BYTES", 20_000)
    path = tmp_path / name
    if name == "new.parquet":
        new.to_parquet(path)
    elif name == "titled.csv":
        path.write_text("Export of May\n\n" + new.to_csv(index=False))
    elif name != "frame":
        new.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    if name.startswith("new"):
        monkeypatch.setenv("TASKSCOPE_MAX_ROWS", "1000")  # so it cannot have been read whole
    as_text = new.astype({new.columns[0]: str})
    assert_allclose(model.predict(as_text if name == "frame" else path), expected, atol=1e-9)

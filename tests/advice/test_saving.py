import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope.data.encoding.opening import encode_new
from tests.advice.made import table

FIXTURES = Path(__file__).parents[1] / "fixtures"
SOURCE, NEW = table(320, 1, classes=3), table(20, 2).drop(columns="y")


@pytest.fixture(scope="module")
def advice():
    return ts.advise(table(40, 0, classes=3), {"s": SOURCE}, label="y")


@pytest.fixture(scope="module")
def other():
    return ts.advise(table(20, 5), [], label="y")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rewrite(folder, change):
    with np.load(folder / "model.npz") as stored:
        arrays = dict(stored)
    description = json.loads(arrays["taskscope_model"].tobytes())
    change(description, arrays)
    arrays["taskscope_model"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    np.savez(folder / "model.npz", **arrays)


def test_a_new_process_predicts_the_same_numbers(advice, tmp_path):
    advice.save(tmp_path / "out")
    NEW.to_parquet(tmp_path / "new.parquet")
    script = "import numpy, taskscope; model = taskscope.load_model('out'); "
    script += "numpy.save('found.npy', model.predict_proba('new.parquet'))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "found.npy"), advice.model.predict_proba(NEW))


@pytest.mark.parametrize(
    "labels",
    [(False, True), (-1, 1), (0.5, 2.5), ("no", "1"), tuple(pd.to_datetime(["2020", "2021"]))],
    ids=str,
)
def test_any_kind_of_label_comes_back_as_it_was(labels, tmp_path):
    frame = table(20, 0, classes=2)
    frame["y"] = frame["y"].map(dict(zip(("ill", "well"), labels, strict=True)))
    ts.advise(frame, [], label="y", kind="classification").save(tmp_path)
    assert set(ts.load_model(tmp_path).predict(frame).tolist()) == set(labels)


def test_the_stored_model_holds_no_source_row(advice, tmp_path):
    advice.save(tmp_path)
    with np.load(tmp_path / "model.npz") as stored:
        numbers = np.concatenate([a.ravel() for a in stored.values() if a.dtype.kind == "f"])
    rows = advice.model._scaler.transform(encode_new(advice.model._encoder, SOURCE)).transformed
    assert not np.isin(rows, numbers).any()
    assert not np.isin(SOURCE.drop(columns="y"), numbers).any()


def test_saving_again_replaces_our_files_and_keeps_the_users(advice, other, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    advice.save(tmp_path)
    other.save(tmp_path)
    assert set(contents(tmp_path)) == {"notes.txt", "advice.json", "report.html", "model.npz"}
    assert ts.load_model(tmp_path).kind == "regression"


@pytest.mark.parametrize("name", ["report.html", "advice.json", "model.npz"])
def test_a_users_file_of_the_same_name_is_not_replaced(other, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ts.InputError, match="not written by taskscope"):
        other.save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("step", [0, 1, 2])
def test_an_interrupted_save_leaves_the_earlier_folder_whole(
    advice, other, tmp_path, monkeypatch, step
):
    other.save(tmp_path)
    before, calls, rename = contents(tmp_path), iter(range(9)), Path.replace

    def interrupted(path, destination):
        if next(calls) == step:
            raise KeyboardInterrupt
        return rename(path, destination)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        advice.save(tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_nothing_behind(other, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ts.InputError, match="No space left"):
        other.save(tmp_path / "out")
    assert not contents(tmp_path)


def test_damage_anywhere_gives_a_clear_error_or_the_same_model(other, tmp_path):
    path = other.save(tmp_path) / "model.npz"
    whole, expected, refused = path.read_bytes(), other.model.predict(NEW), []
    for place in np.random.default_rng(0).integers(len(whole), size=25):
        for content in (whole[:place], whole[:place] + b"\xff\x00" + whole[place + 2 :]):
            path.write_bytes(content)
            try:
                assert_array_equal(ts.load_model(tmp_path).predict(NEW), expected)
            except ts.InputError as error:
                refused.append(str(error))
    assert len(refused) > 25
    assert all("model.npz is damaged" in message for message in refused)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, a: d.update(format=4), "Upgrade taskscope"),
        (lambda d, a: d.update(likelihood="Popen"), "damaged"),
        (lambda d, a: a.update(a0=np.array([print], dtype=object)), "damaged"),
        (lambda d, a: a.update(a0=np.zeros(3)), "damaged"),
    ],
    ids=["newer", "unknown part", "pickled array", "wrong shape"],
)
def test_an_altered_model_is_refused(other, tmp_path, change, message):
    rewrite(other.save(tmp_path), change)
    with pytest.raises(ts.InputError, match=message):
        ts.load_model(tmp_path)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(ts.InputError, match="no saved model at"):
        ts.load_model(tmp_path)


@pytest.mark.parametrize("name", ["model-1-numbers", "model-1-text"])
def test_models_of_every_released_format_still_predict_the_same(name):
    model, rows = ts.load_model(FIXTURES / name), pd.read_csv(FIXTURES / name / "rows.csv")
    found = model.predict(rows) if model.kind == "regression" else model.predict_proba(rows)[:, 0]
    assert_allclose(found, rows["expected"], atol=1e-6)

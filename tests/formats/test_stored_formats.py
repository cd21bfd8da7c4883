"""Whatever a release stored opens, whole, in every later one."""

import io
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope.data.encoding.pretrained import EmbeddingCache
from taskscope.report import html
from tests.formats import recipes
from tests.formats.recipes import FIXTURES


def copied(name, folder):
    copy = shutil.copytree if (FIXTURES / name).is_dir() else shutil.copy
    return copy(FIXTURES / name, folder / name)


def losses(stored, today, path=""):
    """The places where a program that read `stored` would not find the same in `today`."""
    if stored is None or today is None:  # a number that is not finite, or a part not asked for
        if isinstance(stored, dict):
            yield path
    elif isinstance(stored, dict) and isinstance(today, dict):
        for key, value in stored.items():
            place = f"{path}.{key}"
            yield from losses(value, today[key], place) if key in today else [place]
    elif isinstance(stored, list) and isinstance(today, list):
        for before, now in zip(stored, today, strict=False):
            yield from losses(before, now, f"{path}[]")
    elif type(stored) is not type(today) and {type(stored), type(today)} != {int, float}:
        yield path


def test_a_saved_folder_predicts_what_it_did(run_cli):
    folder = FIXTURES / "advice-1"
    status, printed, _ = run_cli("predict", folder, folder / "rows.csv")

    assert status == 0
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:.*the model has not seen")
@pytest.mark.parametrize(
    "name", ["model-1-trees", "model-1-two-classes", "estimator-1-numbers", "estimator-1-classes"]
)
def test_a_saved_or_pickled_model_predicts_what_it_did(name):
    pickled = FIXTURES / name / "model.pickle"
    model = (
        pickle.loads(pickled.read_bytes()) if pickled.exists() else ts.load_model(pickled.parent)
    )
    rows = pd.read_csv(FIXTURES / name / "rows.csv")
    found = model.predict(rows) if model.kind == "regression" else model.predict_proba(rows)[:, 1]

    assert_allclose(found, rows["expected"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*the model has not seen")
@pytest.mark.parametrize("name", recipes.OUTCOMES)
def test_a_model_of_each_kind_gives_the_answers_that_it_did(name):
    folder = FIXTURES / f"model-2-{name}"
    model, expected = ts.load_model(folder), json.loads((folder / "expected.json").read_text())
    found = recipes.answers(model, pd.read_csv(folder / "rows.csv"))

    assert model.provenance == expected["provenance"]
    for method, values in expected["answers"].items():
        assert np.ravel(found[method]).tolist() == pytest.approx(np.ravel(values).tolist()), method


@pytest.mark.filterwarnings("ignore:.*the model has not seen")
def test_a_summary_predicts_what_it_did_and_serves_as_a_source():
    path = FIXTURES / "summary-1" / "leeds.summary"
    summary, rows = ts.load_summary(path), pd.read_csv(path.with_name("rows.csv"))
    target = recipes.outcomes({"label": "sales"}).query("site == 'york'").drop(columns="site")

    assert (summary.label, summary.rows, summary.min_rows) == ("sales", 330, 10)
    assert_allclose(summary._model.predict(rows), rows["expected"], rtol=1e-6)
    assert ts.advise(target[:40], [path], label="sales").sources["gain"].item() > 0.1


def test_models_of_format_3_and_a_summary_of_format_2_answer_as_they_did():
    folder = FIXTURES / "model-3-summary-2"
    expected, rows = json.loads((folder / "expected.json").read_text()), folder / "rows.csv"
    models = {name: ts.load_model(folder / f"{name}.npz") for name in ("model", "shareable")}
    summary = ts.load_summary(folder / "leeds.summary")

    for name, model in models.items():
        for method, values in recipes.answers(model, rows).items():
            assert_allclose(values, expected[name][method], atol=1e-6)
    assert_allclose(models["model"].predict_interval(rows, of="mean"), expected["mean"], atol=1e-6)
    assert_allclose(summary._model.predict(rows), expected["summary"], atol=1e-6)
    assert "nothing of fewer than 10 rows" in repr(summary)


def test_a_model_that_stored_no_ranges_of_labels_learns_every_new_row():
    folder = FIXTURES / "model-3-summary-2"
    model, rows = ts.load_model(folder / "model.npz"), pd.read_csv(folder / "rows.csv")
    later = model.update(rows.assign(sales=model.predict(rows) + 1))
    assert later.provenance["updates"][0]["rows"] == len(rows)
    assert 0 < np.mean(later.predict(rows) - model.predict(rows)) < 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_scikit_learn_estimator_predicts_what_it_did():
    folder = FIXTURES / "transfer-classifier-1"
    fitted = pickle.loads((folder / "model.pickle").read_bytes())
    rows = pd.read_csv(folder / "rows.csv")

    assert_allclose(fitted.predict_proba(rows[["a", "b", "c"]])[:, 1], rows["expected"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_harmonizer_and_audit_still_work():
    harmonizer, audit = pickle.loads((FIXTURES / "subgroups-1" / "objects.pickle").read_bytes())
    rows = pd.read_csv(FIXTURES / "subgroups-1" / "rows.csv")

    assert_allclose(harmonizer.transform(rows)["x"], rows["expected"])
    assert audit.groups["rows"].tolist() == [30, 30]
    assert "equal_opportunity" in repr(audit)
    assert "By site" in html(audit)


def test_a_saved_folder_is_still_known_as_ours_and_can_be_saved_over(tmp_path):
    folder = copied("advice-1", tmp_path)
    ts.advise(recipes.visits()[:20], [], label="dose").save(folder)

    assert ts.load_model(folder).kind == "regression"


def test_a_recording_opens_and_goes_on(tmp_path):
    folder = copied("recording-1", tmp_path)
    recorder = ts.Recorder(folder, np.arange(6.0).reshape(3, 2), [0, 1, 0], resume=True)
    recorder.record(np.array(recipes.RUN[0]), step=20)
    run = ts.read_run(folder)

    assert_array_equal(run.probabilities, [*recipes.RUN, recipes.RUN[0]])
    assert (list(run.steps), list(run.labels)) == ([0, 10, 20], [0, 1, 0])


def test_a_certificate_of_a_table_opens_without_a_model():
    loaded = ts.neural.Certificate.load(FIXTURES / "certificate-1-table.safetensors")
    new = {"dose": [-4.0, 4.0], "ward": ["east", "west"]}

    assert (loaded.rows, loaded.method) == (150, "fisher_prior")
    assert list(loaded.predict(new)) == ["well", "ill"]


def test_a_certificate_of_a_network_keeps_its_figures_and_its_weights():
    folder = FIXTURES / "certificate-1-network"
    expected = json.loads((folder / "expected.json").read_text())
    loaded = ts.neural.Certificate.load(folder / "certificate.safetensors", recipes.network())

    figures = loaded.to_dict()
    for key in expected["figures"].keys() - {"statement", "scope"}:  # those two are worded anew
        assert figures[key] == expected["figures"][key], key
    with torch.no_grad():
        assert_allclose(loaded.mean_network()(recipes.X[:5]), expected["logits"], atol=1e-5)
        assert loaded._posterior.kl().item() == pytest.approx(loaded.kl, rel=1e-4)


def test_a_checkpoint_resumes_to_where_an_unbroken_run_ends(tmp_path, monkeypatch):
    unbroken, whole = recipes.trained(5)
    steps, step = [], torch.optim.AdamW.step
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *given: steps.append(step(*given)))
    resumed, history = recipes.trained(5, copied("checkpoint-1.safetensors", tmp_path))

    assert len(steps) == 3
    assert_allclose(history.train_loss, whole.train_loss, rtol=1e-4)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=1e-4, rtol=0)


def test_a_cache_of_embeddings_still_serves_its_vectors(tmp_path, monkeypatch):
    monkeypatch.setenv("TASKSCOPE_CACHE", str(copied("cache-1", tmp_path)))
    found = EmbeddingCache("an encoder").get([*recipes.VECTORS, b"unknown"])

    assert {key: vector.tolist() for key, vector in found.items()} == recipes.VECTORS


@pytest.mark.parametrize("name", recipes.COMMANDS)
def test_json_keeps_every_key_with_its_type(name):
    paths = list(FIXTURES.glob(f"**/results*/{name}.json"))
    today = json.loads(recipes.result_text(name))

    assert paths
    for stored in (json.loads(path.read_text()) for path in paths):
        assert today["format"] == stored["format"] == 1
        if forecast := stored.get("forecast"):  # its format 2 says nothing of single sources
            assert today["forecast"]["format"] == 2
            del forecast["sources"]
        # The fit chooses a formula's terms, and whether a number or a level has the first effect.
        chosen = (".card.formula.coefficients.", ".card.effects[].value")
        assert not {key for key in losses(stored, today) if not key.startswith(chosen)}


def test_a_lost_or_retyped_key_is_noticed():
    stored = {"a": 1, "b": [{"c": 1.5, "d": "x"}], "e": {"f": 1}}
    today = {"a": 2.5, "b": [{"c": "1.5"}], "e": None, "g": 1}

    assert set(losses(stored, today)) == {".b[].c", ".b[].d", ".e"}

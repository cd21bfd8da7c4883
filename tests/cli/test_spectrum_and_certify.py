import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file

from taskscope import neural, write_report
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.tasks.loading import load_tasks
from taskscope.neural.curvature.bounds import sample
from taskscope.theory.spectra.inputs import input_spectrum
from taskscope.theory.spectra.probe import redundancy

NETWORK = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
"""
QUICK = ("--steps", 40, "--draws", 5000, "--method", "axes", "--hidden", 8)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The working folder holds clean.csv, mixed.csv (text and gaps too) and net.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sample._tried.clear()
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 3)) * [3, 1, 0.1], columns=["a", "b", "c"])
    frame["y"] = np.where(frame["a"] > 0, "ill", "well")
    frame.to_csv("clean.csv", index=False)
    mixed = frame.assign(b=frame["b"].mask(frame["b"] > 1), ward=rng.choice(["x", "z"], 400))
    mixed.to_csv("mixed.csv", index=False)
    (tmp_path / "net.py").write_text(NETWORK)
    return frame


def own_network():
    scope = {}
    exec(NETWORK, scope)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return scope["build"]()


def arrays(table):
    return table[["a", "b", "c"]].to_numpy(), (table["y"] == "well").to_numpy(int)


def as_json(run_cli, *arguments):
    status, out, err = run_cli(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_a_table_needs_no_model_code(table, run_cli, tmp_path):
    options = ("--label", "y", "--hidden", 4, "--out", "report.html")
    status, out, _ = run_cli("spectrum", "mixed.csv", *options)

    assert status == 0
    assert "of the 34 directions" in out  # five encoded inputs, four hidden units, two classes
    assert "<svg" in (tmp_path / "report.html").read_text().partition("Redundancy")[2]


def test_without_a_label_the_spectrum_is_that_of_the_correlations(table, run_cli):
    found = as_json(run_cli, "spectrum", "clean.csv", "--ignore", "y")

    expected = np.linalg.eigvalsh(np.corrcoef(arrays(table)[0].T))[::-1]
    assert_allclose(found["inputs"]["eigenvalues"], expected)
    assert found["redundancy"] is found["network"] is None


def test_inputs_and_redundancy_need_no_torch(table):
    program = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch())
from taskscope.cli.app import main
main(["spectrum", "clean.csv", "--label", "y", "--json", "--out", "report.html"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    found = json.loads(done.stdout)

    assert found["redundancy"]["probes"][-1]["score"] > 0.95
    assert [notice["code"] for notice in found["warnings"]] == ["no_torch"]


@pytest.mark.parametrize(
    ("data", "model", "weights"),
    [("clean.csv", "net:build", "w.safetensors"), ("data.npz", "net.py:build", "w.pt")],
)
def test_a_users_network_gives_what_the_library_gives(table, run_cli, data, model, weights):
    network, (X, y) = own_network(), arrays(table)
    network[0].weight.data *= 2
    np.savez("data.npz", X=X, y=y)
    save_file(network.state_dict(), "w.safetensors")
    torch.save({"state_dict": network.state_dict(), "epoch": 3}, "w.pt")
    options = ("--label", "y", "--model", model, "--weights", weights, "--matrix", "hessian")
    found = as_json(run_cli, "spectrum", data, *options)

    expected = neural.spectrum(network, (X, y), "hessian", 3).eigenvalues
    assert_allclose(found["network"]["eigenvalues"][:3], expected, rtol=1e-4)


def test_pickled_code_in_a_weights_file_is_not_run(table, run_cli, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    torch.save({"0.weight": MakesFolder()}, "w.pt")
    options = ("--label", "y", "--model", "net.py:build", "--weights", "w.pt")
    status, _, err = run_cli("certify", "clean.csv", *options)

    assert status == 2
    assert "never run" in err
    assert not (tmp_path / "made").exists()


def test_a_certified_table_saves_a_network_that_keeps_its_bound(table, run_cli, tmp_path):
    options = ("--label", "y", "--save", "c.safetensors", "--out", "report.html")
    found = as_json(run_cli, "certify", "mixed.csv", *options, *QUICK)
    new = pd.DataFrame({"a": np.random.default_rng(1).normal(0, 3, 999), "b": 0.0, "c": 0.0})
    predicted = neural.Certificate.load("c.safetensors").predict(new.assign(ward="x"))

    assert (found["rows"], found["prior_rows"]) == (200, 200)
    assert np.mean(predicted != np.where(new["a"] > 0, "ill", "well")) < found["bound"] < 0.5
    assert found["statement"] in (tmp_path / "report.html").read_text()


def test_certifying_a_users_network_gives_what_the_library_gives(table, run_cli):
    found = as_json(run_cli, "certify", "clean.csv", "--label", "y", "--model", "net:build", *QUICK)
    expected = neural.certify(own_network(), arrays(table), steps=40, draws=5000, method="axes")

    assert found["bound"] == pytest.approx(expected.bound, rel=1e-3)


def test_certified_arrays_load_without_a_model(table, run_cli):
    X, y = arrays(table)
    np.savez("data.npz", X=X, y=y)
    status, out, _ = run_cli("certify", "data.npz", "--save", "c.safetensors", *QUICK)
    loaded = neural.Certificate.load("c.safetensors")

    assert status == 0
    assert loaded.statement in out
    assert np.mean(loaded.predict(X) != y) == pytest.approx(loaded.sampled_error, abs=0.06)


def test_a_tables_encoding_learns_only_from_the_rows_it_is_given(table):
    frame = pd.read_csv("mixed.csv")
    other = frame.copy()
    other.loc[200:, ["a", "b"]] *= 7
    other.loc[200:, "ward"] = "new"
    one, two = (MatrixEncoder.fit(load_tasks(f, label="y"), np.arange(200)) for f in (frame, other))

    assert one.state() == two.state()


def test_every_result_has_a_report(table, tmp_path):
    (X, y), network = arrays(table), own_network()
    results = {
        "mean square lies in 1 of 3 directions": input_spectrum(X),
        "from the top 1 direction": redundancy(X, y),
        "negative, by size": neural.spectrum(network, (X, y), "hessian", method="density", steps=9),
    }
    for phrase, result in results.items():
        assert phrase in write_report(result, tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("certify clean.csv", "--label"),
        ("certify clean.csv --label a", "holds measurements"),
        ("certify clean.csv --label y --weights w.pt", "--model"),
        ("certify clean.csv --label y --model net", "module:function"),
        ("certify clean.csv --label y --model absent:build", "Cannot import absent"),
        ("certify clean.csv --label y --model net:biuld", "Did you mean 'build'"),
        ("certify clean.csv --label y --model net:build --weights w.pt", "no file w.pt"),
        ("certify clean.csv --label y --model net:build --ignore c", "inputs of shape"),
        ("certify mixed.csv --label y --model net:build", "'ward'"),
        ("spectrum absent.npz", "Cannot read absent.npz"),
        ("spectrum clean.csv --model net:build", "needs labels"),
    ],
)
def test_mistakes_exit_with_one_message(table, run_cli, arguments, message):
    status, _, err = run_cli(*arguments.split())

    assert status == 2
    assert message in err

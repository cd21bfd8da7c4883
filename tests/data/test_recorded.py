import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.ensemble import GradientBoostingClassifier

from taskscope import InputError
from taskscope.data.runs.reading import read_run
from taskscope.data.runs.recorder import Recorder

X = np.random.default_rng(0).normal(size=(30, 4))
LABELS = X[:, :3].argmax(axis=1)
TABLE = softmax(X[:, :3], axis=1)


def test_a_network_is_recorded_without_dropout_and_left_as_it_was(tmp_path):
    torch = pytest.importorskip("torch")
    layers = torch.nn.BatchNorm1d(4).eval(), torch.nn.Dropout(0.5), torch.nn.Linear(4, 3)
    model = torch.nn.Sequential(*layers)
    state = torch.get_rng_state()
    Recorder(tmp_path, X, torch.tensor(LABELS), batch_size=7).record(model, step=5)

    assert [layer.training for layer in model] == [False, True, True]
    assert torch.equal(torch.get_rng_state(), state)
    run = read_run(tmp_path)
    expected = model.eval()(torch.tensor(X).float()).softmax(1).detach()
    assert_allclose(run.probabilities[0], expected, atol=1e-6)
    assert run.steps.tolist() == [5]
    assert_array_equal(run.labels, LABELS)


def test_a_final_softmax_or_sigmoid_is_not_applied_twice(tmp_path):
    nn = pytest.importorskip("torch.nn")
    Recorder(tmp_path / "many", X[:, :3]).record(nn.Softmax(1))
    assert_allclose(read_run(tmp_path / "many").probabilities[0], TABLE, atol=1e-6)
    recorder = Recorder(tmp_path / "two", X[:, :1])
    recorder.record(nn.Identity())
    recorder.record(nn.Sequential(nn.Sigmoid()))
    assert_allclose(read_run(tmp_path / "two").probabilities[..., 1], [expit(X[:, 0])] * 2, 1e-5)


def test_stages_of_boosting_are_recorded_with_class_names(tmp_path):
    names = np.array(["c", "a", "b"])[LABELS]
    model = GradientBoostingClassifier(n_estimators=4).fit(X, names)
    Recorder(tmp_path, X, names).record_stages(model)
    run = read_run(tmp_path)
    assert_allclose(run.probabilities, list(model.staged_predict_proba(X)), atol=1e-6)
    assert_array_equal(model.classes_[run.labels], names)


def test_a_run_killed_in_the_middle_of_a_write_keeps_its_steps_and_resumes(tmp_path):
    script = """
import os, sys
from taskscope.data.runs.recorder import Recorder
recorder = Recorder(sys.argv[1], labels=[1])
for p in (0.1, 0.2):
    recorder.record([[1 - p, p]])
os.fsync = lambda descriptor: os._exit(9)
recorder.record([[0.7, 0.3]])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert read_run(tmp_path).steps.tolist() == [0, 1]
    with pytest.raises(InputError, match="resume=True"):
        Recorder(tmp_path)
    Recorder(tmp_path, resume=True).record([[0.6, 0.4]])
    assert_allclose(read_run(tmp_path).probabilities[:, 0, 1], [0.1, 0.2, 0.4], 1e-6)


@pytest.mark.parametrize(
    ("table", "step", "message"),
    [
        (TABLE * np.nan, None, "Step 1 .*NaN"),
        (TABLE[1:], None, "other samples"),
        (X[:, :3], None, "logits=True"),
        (TABLE, 1.5, "whole number"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_harms_nothing(tmp_path, table, step, message):
    recorder = Recorder(tmp_path, logits=False)
    recorder.record(TABLE)
    with pytest.raises(InputError, match=message):
        recorder.record(table, step)
    assert len(read_run(tmp_path).steps) == 1


def test_a_run_cannot_be_resumed_on_other_inputs(tmp_path):
    Recorder(tmp_path, X).record(TABLE)
    with pytest.raises(InputError, match="other inputs"):
        Recorder(tmp_path, X[::-1], resume=True).record(TABLE)


def test_format_1_opens_and_a_later_format_is_refused(tmp_path):
    manifest = {"format": 1, "samples": 1, "classes": 2, "inputs": None, "labels": [1]}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    np.save(tmp_path / "step-00000012.npy", np.float32([[0.25, 0.75]]))
    run = read_run(tmp_path)
    assert (run.steps.tolist(), run.probabilities.tolist()) == ([12], [[[0.25, 0.75]]])
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="later taskscope"):
        read_run(tmp_path)

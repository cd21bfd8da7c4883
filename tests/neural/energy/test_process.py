import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from sklearn.datasets import load_digits
from torch import nn

import taskscope as ts
from benchmarks.neural.free_energy import digits
from taskscope.neural import Representation, iso_classification
from taskscope.neural.energy import objective
from taskscope.neural.training.context import seeded
from tests.neural.energy import gaussian

FIXTURE = Path(__file__).parents[2] / "fixtures" / "iso-classification-checkpoint-1.safetensors"
NEAR, CONFLICTING = (0.8, 0.6), (0.8, -0.6)
QUICK = {"source_steps": 10, "stages": 2, "rounds": 2, "steps": 5, "latent": 2}


def linear(slopes, **options):
    settings = {"distortion_weight": 1, "classification_weight": 4, "labels": "shared"}
    settings |= {"source_steps": 200, "steps": 50, "rounds": 10, "tolerance": 0.01, "level": 0.2}
    target = slopes and gaussian.sample(slopes)
    return iso_classification(gaussian.sample(), target, **settings | gaussian.options() | options)


def blobs(names, seed=0, rows=60):
    codes = np.arange(rows) % len(names)
    X = np.random.default_rng(seed).normal(size=(rows, 3)) + 5 * np.eye(3)[codes]
    return X, np.array(names)[codes]


def test_the_steering_finds_the_exact_weights_of_the_linear_model():
    def excess(b, t):
        return gaussian.equilibrium(1, b, *gaussian.mixture(t, NEAR))[2] - 0.2

    exact = [brentq(excess, 1, 100, args=(t,)) for t in np.linspace(0, 1, 5)]
    assert_allclose(exact, [4, 6.984772, 8.979592, 6.984772, 4], atol=1e-6)
    result = linear(NEAR, stages=4)
    assert result.held
    assert result.warnings == ()
    assert_allclose(result.classification_weight, exact, rtol=0.07)
    assert_allclose(result.classification_loss, 0.2, rtol=0.01)
    X, y = gaussian.sample(NEAR)
    assert 0.1 < np.mean((result.predict(X) - y) ** 2) < 0.12


def test_on_fixed_data_rate_is_traded_for_distortion_along_the_iso_line():
    result = linear(None, final_distortion_weight=4, stages=3)
    assert result.held
    assert_allclose(result.distortion_weight, [1, 2, 3, 4])
    assert_allclose(result.classification_weight, [4, 3, 2, 1], atol=0.2)
    assert_allclose(result.rate[[0, 1, 3]], [2.191013, 2.537587, 2.884160], rtol=0.02)
    assert_allclose(result.distortion[[0, 1, 3]], [0.6, 0.35, 0.225], rtol=0.04)


def test_a_loss_that_no_weight_can_hold_is_reported_and_a_head_each_mends_it(tmp_path):
    floor = gaussian.mixture(0.5, CONFLICTING)[1]
    assert floor == pytest.approx(0.63)
    result = linear(CONFLICTING, stages=2, max_classification_weight=50, tolerance=0.05)
    assert not result.held
    assert result.status == ("held", "above", "held")
    assert result.classification_weight[1] == 50
    assert result.classification_loss[1] == pytest.approx(floor, rel=0.03)
    notice, infeasible = result.warnings
    assert infeasible.code == "infeasible"
    assert notice.code == "loss_not_held"
    assert "t = 0.5" in notice.message
    assert "labels='separate'" in notice.message
    assert json.loads(json.dumps(result.to_dict()))["held"] is False
    page = ts.write_report(result, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "at 1 of 3 stages" in page
    assert linear(CONFLICTING, stages=2, labels="separate", tolerance=0.05).held


def test_a_loss_below_the_level_is_a_miss_unless_it_is_welcome():
    short = {"stages": 1, "rounds": 1, "source_steps": 60, "level": 1.0}
    assert [notice.code for notice in linear(NEAR, **short).warnings] == ["loss_below_level"]
    result = linear(NEAR, two_sided=False, **short)
    assert result.held
    assert result.classification_weight.tolist() == [4, 4]


def test_on_digits_steering_holds_a_loss_that_fixed_weights_let_go():
    short = {"source_steps": 500, "stages": 2, "steps": 80}
    (steered, right), (fixed, _) = (digits(steered=flag, **short) for flag in (True, False))
    assert_allclose(steered.classification_loss, steered.level, rtol=0.2)
    assert fixed.classification_loss[1] > 1.4 * fixed.level
    assert right > 0.9


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_the_held_out_loss_is_held_from_digits_to_the_same_or_turned_digits(quarter_turns):
    X, y = load_digits(n_class=5, return_X_y=True)
    turned = np.rot90(X[1::2].reshape(-1, 8, 8), quarter_turns, axes=(1, 2)).reshape(-1, 64)
    result = iso_classification(
        (X[::2] / 16, y[::2]),
        (turned / 16, y[1::2]),
        classification_weight=2,
        source_steps=300,
        stages=4,
        steps=40,
    )
    assert result.held
    assert result.classification_weight.max() < 20


def test_a_model_that_overfits_is_steered_to_a_lower_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 30))
    task = X, (X[:, 0] + rng.normal(size=400) > 0).astype(int)
    settings = {"distortion_weight": 0.01, "source_steps": 150, "stages": 1, "steps": 60}
    settings |= {"classification_weight": 30, "level": 0.5, "validation": 0.5, "rounds": 4}
    steered, fixed = (
        iso_classification(task, final_distortion_weight=0.01, two_sided=flag, **settings)
        for flag in (True, False)
    )
    assert steered.classification_weight[-1] < 30 == fixed.classification_weight[-1]
    assert steered.classification_loss[-1] < fixed.classification_loss[-1]


def test_validation_rows_steer_and_overfitting_is_named():
    X, y = blobs(["a", "b"], rows=20)
    unlike = X, np.roll(y, 1)
    settings = QUICK | {"source_steps": 60, "steps": 40, "stages": 1, "lr": 0.02, "level": 0.5}
    result = iso_classification((X, y), (X, y), validation=((X, y), unlike), **settings)
    assert result.status[-1] == "above"
    assert result.accuracy[-1] < 0.2
    assert "overfits" in result.warnings[0].message


@pytest.mark.parametrize(
    ("labels", "outputs"),
    [("separate", [2, 3, 4]), ("disjoint", [2, 3, 4]), ("shared", [2, 1, 3])],
)
def test_a_source_model_gains_outputs_and_answers_in_the_targets_labels(labels, outputs):
    with seeded(0):
        given = Representation(nn.Linear(3, 4), nn.Linear(2, 3), nn.Linear(2, 2))
    settings = QUICK | {"source_steps": 0, "stages": 1, "steps": 60, "lr": 0.1, "two_sided": False}
    target = blobs(["oak", "ash", "yew"])
    result = iso_classification(
        blobs(["elm", "oak"]), target, model=given, labels=labels, **settings
    )
    assert result.outputs == dict(zip(["ash", "oak", "yew"], outputs, strict=True))
    assert torch.equal(result.source_model.classifier.weight[:2], given.classifier.weight)
    assert np.mean(result.predict(target[0]) == target[1]) > 0.9
    assert_allclose(result.predict_proba(target[0]).sum(1), 1, rtol=1e-5)


def test_an_interrupted_path_resumes_to_the_same_end(tmp_path, monkeypatch):
    tasks, path = (blobs([0, 1]), blobs([0, 1, 2], seed=1)), tmp_path / "path.safetensors"
    settings = QUICK | {"tolerance": 1e-9}
    whole = iso_classification(*tasks, **settings)
    for _ in range(2):  # four runs finish one stage after the source, and not two
        left, real = iter(range(4)), objective.train
        with monkeypatch.context() as patch:
            patch.setattr(objective, "train", lambda *a, n=left, f=real, **k: (next(n), f(*a, **k)))
            try:
                resumed = iso_classification(*tasks, checkpoint=path, **settings)
            except StopIteration:
                resumed = None
    assert resumed.to_dict() == whole.to_dict()
    for name in ("model", "source_model"):
        torch.testing.assert_close(*(getattr(r, name).state_dict() for r in (resumed, whole)))
    with pytest.raises(ts.InputError, match="different seed"):
        iso_classification(*tasks, checkpoint=path, seed=1, **settings)


def stored_run(checkpoint):
    X = np.arange(24.0).reshape(12, 2) % 5 - 2
    tasks = (X, X[:, 0]), (X, X[:, 1])
    return iso_classification(*tasks, checkpoint=checkpoint, **QUICK, **gaussian.options())


def test_a_checkpoint_of_format_1_opens(tmp_path, monkeypatch):
    monkeypatch.delattr(objective, "train")
    result = stored_run(shutil.copy(FIXTURE, tmp_path))
    found = result.level, result.predict([[1.0, 1.0]])[0]
    assert found == pytest.approx([0.329492, 0.973742], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "Nothing would change"),
        ({"target": (np.ones((9, 4)), np.arange(9) % 2)}, "same features"),
        ({"target": (np.ones((9, 3)), np.ones(9)), "labels": "shared"}, "mean regression"),
        ({"target": (np.ones((9, 3)), np.ones(9, int))}, "Give two classes"),
        ({"labels": "share"}, "Did you mean 'shared'"),
        ({"validation": blobs([0, 1])}, "the source's data, the target's"),
        ({"classification_weight": 0}, "classification_weight must be above 0"),
        ({"max_classification_weight": 1}, "max_classification_weight must be"),
        ({"final_distortion_weight": -1}, "distortion weight must be"),
        ({"rounds": 0}, "rounds must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ts.InputError, match=message):
        iso_classification(**{"source": blobs([0, 1]), "target": blobs([0, 1]), **options})

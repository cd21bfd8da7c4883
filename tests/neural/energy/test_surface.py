import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from taskscope.neural import Representation, free_energy
from taskscope.neural.energy import objective
from taskscope.neural.energy.surface import surface_warnings
from tests.neural.energy import gaussian

FIXTURE = Path(__file__).parents[2] / "fixtures" / "free-energy-checkpoint-1.safetensors"
REFERENCE = {
    (0.05, 0.05): (0, 5, 2.18, 0.359),
    (0.25, 0): (0.346574, 3, 1.46, 1.096574),
    (0.25, 2): (1.146874, 2.048229, 0.320969, 2.300868),
    (1, 4): (2.191013, 0.6, 0.2, 3.591013),
    (2, 3): (2.537587, 0.35, 0.2, 3.837587),
    (4, 1): (2.884160, 0.225, 0.2, 3.984160),
}
QUICK = {"distortion_weights": 1, "classification_weights": [1, 4], "steps": 5, "probe_steps": 2}


def linear(a, b, probe_steps=0, steps=200):
    grid = {"distortion_weights": a, "classification_weights": b, "probe_steps": probe_steps}
    return free_energy(gaussian.sample(), steps=steps, **grid, **gaussian.options())


def blobs():
    labels = np.arange(60) % 3
    return np.random.default_rng(0).normal(size=(60, 3)) + 5 * np.eye(3)[labels], labels


@pytest.mark.parametrize("point", REFERENCE, ids=str)
def test_trained_linear_maps_reach_the_closed_form(point):
    exact = gaussian.equilibrium(*point)
    assert_allclose([*exact, exact @ [1, *point]], REFERENCE[point], atol=1e-6)
    surface = linear(*point, steps=300)
    found = surface.rate, surface.distortion, surface.classification_loss, surface.free_energy
    assert_allclose(np.ravel(found), REFERENCE[point], rtol=0.02, atol=1e-3)
    assert surface.free_energy == pytest.approx(REFERENCE[point][3], rel=0.003)
    assert [notice.code for notice in surface.warnings] == ([] if exact[0] else ["collapsed"])


def test_second_derivatives_are_symmetric_and_concave_with_their_reference_values():
    surface = linear(1, 4, probe_steps=120)
    assert_allclose(surface.hessian[0, 0], [[-0.52, -0.02], [-0.02, -0.02]], rtol=0.1)
    assert_allclose(surface.specific_heat[0, 0], [0.52, 0.32], rtol=0.1)
    assert surface.iso_slope[0, 0] == pytest.approx(-1, rel=0.1)
    assert surface.warnings == ()


def test_without_labels_each_active_direction_has_half_a_unit_of_heat():
    surface = linear(1, 0, probe_steps=100)
    assert_allclose(surface.specific_heat[0, 0], [1, 0], rtol=0.05)
    ahead = (gaussian.equilibrium(1, 0.25) - gaussian.equilibrium(1, 0))[1:] / 0.25
    assert_allclose(surface.hessian[0, 0, :, 1], ahead, rtol=0.1)


def test_the_first_law_holds_and_the_losses_are_the_free_energys_slopes():
    surface = linear([0.9, 1.1], [3.6, 4.4])
    R, D, C = surface.rate, surface.distortion, surface.classification_loss
    assert_allclose(np.diff(surface.free_energy, axis=0)[0] / 0.2, D.mean(0), rtol=0.03)
    assert_allclose(np.diff(surface.free_energy, axis=1)[:, 0] / 0.8, C.mean(1), rtol=0.03)
    rate, distortion, loss = (values[1, 1] - values[0, 0] for values in (R, D, C))
    assert rate == pytest.approx(-1 * distortion - 4 * loss, rel=0.03)
    assert (np.diff(C, axis=1) < 0).all()


def test_broken_laws_are_reported():
    points = np.array([[1.0, 4.0], [4.0, 1.0]])
    terms = np.array([gaussian.equilibrium(*point) for point in points])
    sound = np.tile([[-0.1, -0.02], [-0.02, -0.02]], (2, 1, 1))

    def codes(terms, hessians):
        return [notice.code for notice in surface_warnings(points, terms, hessians)]

    assert codes(terms, sound) == []
    assert codes(terms[::-1], sound) == ["not_at_equilibrium"]
    assert codes(terms, -sound) == ["noisy_derivatives"]
    assert codes(terms, sound * [[1, 1], [-1, 1]]) == ["noisy_derivatives"]


def test_named_classes_are_learned_scored_and_reported(tmp_path):
    X, codes = blobs()
    y = np.array(["ash", "oak", "elm"])[codes]
    surface = free_energy((X, y), **QUICK | {"steps": 80}, lr=0.02, latent=2)
    chosen = surface.model(1, 4)(torch.tensor(X).float()).argmax(1).numpy()
    assert np.mean(np.array(list(surface.outputs))[chosen] == y) > 0.9
    assert surface.accuracy[0, 1] > 0.9
    assert surface.settings["rows"] == 48
    stored = json.loads(json.dumps(surface.to_dict()))
    assert stored["free_energy"] == surface.free_energy.tolist()
    page = ts.write_report(surface, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Second derivatives" in page
    with pytest.raises(ts.InputError, match="not on the grid"):
        surface.model(1, 2)


def test_a_loader_of_byte_images_gives_what_float_arrays_give():
    X = np.random.default_rng(0).integers(0, 3, size=(30, 6, 6), dtype=np.uint8)
    y = np.arange(30) % 2
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), batch_size=7)
    found = [
        free_energy(data, **QUICK | {"probe_steps": 0}, validation=data).to_dict()
        for data in (loader, (X.astype(np.float32), y))
    ]
    assert found[0] == found[1]


def test_float_labels_in_an_object_array_are_still_amounts():
    X, y = gaussian.sample()
    found = [free_energy((X, labels), **QUICK).to_dict() for labels in (y, y.astype(object))]
    assert found[0] == found[1]


def test_an_interrupted_surface_resumes_to_the_same_end(tmp_path, monkeypatch):
    path, whole = tmp_path / "surface.safetensors", free_energy(blobs(), **QUICK)
    for _ in range(2):  # seven runs finish one point of five, and not two
        left, real = iter(range(7)), objective.train
        with monkeypatch.context() as patch:
            patch.setattr(objective, "train", lambda *a, n=left, f=real, **k: (next(n), f(*a, **k)))
            try:
                resumed = free_energy(blobs(), checkpoint=path, **QUICK)
            except StopIteration:
                resumed = None
    assert resumed.to_dict() == whole.to_dict()
    assert torch.equal(resumed.model(1, 1).classifier.weight, whole.model(1, 1).classifier.weight)
    with pytest.raises(ts.InputError, match="different data set"):
        free_energy((blobs()[0] + 1, blobs()[1]), checkpoint=path, **QUICK)


def stored_run(checkpoint):
    X = np.arange(24.0).reshape(12, 2) % 5 - 2
    return free_energy((X, X[:, 0]), checkpoint=checkpoint, **QUICK, **gaussian.options())


def test_a_checkpoint_of_format_1_opens(tmp_path, monkeypatch):
    monkeypatch.delattr(objective, "train")
    surface = stored_run(shutil.copy(FIXTURE, tmp_path))
    found = surface.rate[0, 1], surface.model(1, 4)(torch.ones(1, 2)).item()
    assert found == pytest.approx([1.629824, 0.953911], abs=1e-5)


def parts(encoded=4, decoded=3):
    return Representation(nn.Linear(3, encoded), nn.Linear(2, decoded), nn.Linear(2, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distortion_weights": [-1]}, "distortion_weights must be"),
        ({"classification_weights": []}, "classification_weights must be"),
        ({"steps": 0}, "steps must be"),
        ({"validation": 1}, "at most 0.99"),
        ({"validation": 0.001}, "holds out none"),
        ({"validation": (np.ones((2, 3)), [0, 7])}, "labels '7'"),
        ({"validation": (np.ones((2, 4)), [0, 1])}, "same features"),
        ({"model": nn.Linear(3, 3)}, "neural.Representation"),
        ({"model": parts(encoded=5)}, "k log variances"),
        ({"model": parts(encoded=6)}, "cannot take inputs"),
        ({"model": parts(decoded=2)}, "as many numbers"),
        ({"data": np.ones((5, 3))}, r"as a pair \(X, y\)"),
        ({"data": (np.ones((5, 3)), [0, 1])}, "5 rows, and labels of shape"),
        ({"data": (np.full((2, 3), np.nan), [0, 1])}, "missing or infinite"),
        ({"data": (blobs()[0] * 1e25, blobs()[1])}, "loss became"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ts.InputError, match=message):
        free_energy(**{"data": blobs(), **QUICK, **options})

import ast
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from taskscope import InputError
from taskscope.theory import sgd_limit, sgd_simulation
from taskscope.theory.sgd import simulation
from tests.theory.sgd.cases import THREE, A


def test_it_takes_nothing_from_the_solver():
    tree = ast.parse(Path(simulation.__file__).read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    ours = {name.rpartition(".")[2] for name in modules if name.startswith("taskscope.theory")}
    assert ours == {"settings", "results"}


def test_a_batch_of_every_sample_is_the_full_batch():
    full, drawn = (
        sgd_simulation(**A, dimension=20, runs=2, batch_size=size) for size in (None, 40)
    )
    assert_allclose(drawn.squared_norm, full.squared_norm, rtol=1e-5)


def test_single_samples_at_a_small_step_follow_gradient_descent():
    full = sgd_simulation(**A | {"lr": 0.1, "steps": 30}, dimension=20, runs=4)
    single = sgd_simulation(**A | {"lr": 0.1, "steps": 1201}, dimension=20, runs=4, batch_size=1)
    assert single.step[:2].tolist() == [0, 3]
    assert single.step[-2:].tolist() == [1200, 1201]
    assert single.magnetization[-2] == pytest.approx(full.magnetization[-1], rel=0.03)


def test_three_clusters_escape_later_in_a_higher_dimension():
    settings = THREE | {"steps": 13}
    low, high = (sgd_simulation(**settings, dimension=d, runs=24) for d in (15, 300))
    margin = 3 * np.hypot(low.stderr.test_error[-1], high.stderr.test_error[-1])
    assert high.test_error[-1] > low.test_error[-1] + margin


@pytest.mark.parametrize("batch", [{"batch_fraction": 0.3}, {"batch_size": 20}])
def test_isotropic_noise_has_the_mean_and_the_size_of_a_batchs(batch):
    settings = A | batch | {"steps": 1, "init_variance": 0, "dimension": 20, "runs": 600}
    real, white = (sgd_simulation(**settings, isotropic=flag) for flag in (False, True))
    for name in ("magnetization", "squared_norm"):
        margin = 3 * np.hypot(getattr(real.stderr, name)[1], getattr(white.stderr, name)[1])
        assert abs(getattr(real, name)[1] - getattr(white, name)[1]) < margin
    assert white.stderr.magnetization[1] != real.stderr.magnetization[1]


def test_two_layers_start_as_one_does_and_then_leave_it():
    settings = A | {"lr": 0.02, "steps": 200, "dimension": 50, "runs": 4}
    one, two = (sgd_simulation(**settings, hidden=units) for units in (None, 4))
    assert_allclose(two.magnetization[:6], one.magnetization[:6], rtol=0.02, atol=1e-9)
    assert_allclose(two.test_error[:6], one.test_error[:6], atol=0.015)
    margin = 3 * np.hypot(one.stderr.magnetization[-1], two.stderr.magnetization[-1])
    assert two.magnetization[-1] > one.magnetization[-1] + margin


def test_the_two_layer_gradient_equals_finite_differences():
    settings = sgd_simulation(**A | {"init_variance": 2}, dimension=5, runs=2).settings
    run = simulation.TwoLayerTraining(settings, 5, [10], np.random.default_rng(0), 3)
    run.w[:, -1], pull = [0.5, -1, 2], np.linspace(-1, 1, 10)

    def total(flat):
        w = flat.reshape(3, 6)
        return pull @ np.tanh(run.x @ w[:, :-1].T) @ w[:, -1]

    expected = approx_fprime(run.w.ravel(), total)
    assert_allclose(run._gradient(run.x, pull).ravel(), expected, atol=1e-4)


def test_a_convex_loss_has_one_minimum_whose_sharpness_is_the_spectrums_edge():
    model = {"samples_per_feature": 2, "noise": 2, "loss": "squared"}
    settings = model | {"init_variance": 1, "lr": 0.02, "steps": 5, "dimension": 200, "runs": 8}
    full = sgd_simulation(**settings, ridge=0.5, minima=True).minima
    tenth = sgd_simulation(**settings, ridge=0.05, batch_size=40, minima=True).minima
    assert_allclose(tenth.objective, full.objective, rtol=1e-8)
    assert full.test_error.mean() == pytest.approx(
        sgd_limit(**model, ridge=0.5).test_error, abs=0.01
    )
    assert full.sharpness.mean() == pytest.approx(0.5 + 2 * (1 + 2**0.5) ** 2, rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 0}, "hidden must be"),
        ({"hidden": 2, "isotropic": True}, "for one layer"),
        ({"minima": True}, "ridge above 0"),
        ({"isotropic": True, "batch_fraction": 0.5, "persistence": 2}, "Leave out persistence"),
    ],
)
def test_impossible_variants_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        sgd_simulation(**A | options, dimension=10)

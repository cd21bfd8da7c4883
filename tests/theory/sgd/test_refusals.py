import numpy as np
import pytest

from taskscope import InputError
from taskscope.theory import sgd_curve, sgd_limit, sgd_simulation
from tests.theory.sgd.cases import THREE, TWO, A, D


def kinked(margin):
    return np.maximum(1 - margin, 0), -1.0 * (margin < 1), None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (A | {"noise": 0}, "noise must be above 0"),
        (A | {"noise": "1"}, "noise must be a finite number"),
        (A | {"lr": np.nan}, "lr must be a finite number"),
        (A | {"ridge": -1}, "ridge must be at least 0"),
        (A | {"steps": 2.5}, "whole number"),
        (A | {"steps": 0}, "steps must be at least 1"),
        (A | {"clusters": 4}, "at least 2 and at most 3"),
        (A | {"batch_fraction": 32}, "at most 1"),
        (A | {"persistence": 0.1, "batch_fraction": 0.9}, "at least 0.2,"),
        (A | {"persistence": 0.5, "batch_fraction": 0.2}, "at least 0.8,"),
        (A | {"relatedness": 0.5}, "need two tasks"),
        (A | {"noise": (1, 2)}, "two of samples_per_feature"),
        (A | {"samples_per_feature": (1, 2, 3)}, "one number, or a pair"),
        (A | {"loss": "logistik"}, "Did you mean 'logistic'"),
        (A | {"method": "fast"}, "Choose from"),
        (A | {"replicates": 1}, "replicates must be at least 2"),
        (A | {"jobs": 0}, "jobs cannot be 0"),
        (A | {"seed": -1}, "seed must be at least 0"),
        (A | {"paths": 10**9}, "GB"),
        (A | {"runs": 4}, "need a dimension"),
        (A | {"dimension": 100}, "does not depend on the dimension"),
        (TWO | {"relatedness": None}, "need relatedness"),
        (TWO | {"relatedness": 1.1}, "at most 1"),
        (TWO | {"task_weights": (1, -1)}, "task_weights must be at least 0"),
        (
            TWO | {"task_weights": np.ones((39, 2))},
            r"\(40, 2\).*Its shape is \(39, 2\)",
        ),
        (TWO | {"task_weights": (1, 1), "pretrain_steps": 3}, "Give it or task_weights"),
        (TWO | {"pretrain_steps": 41}, "at most 40"),
        (TWO | {"clusters": 3}, "two clusters each"),
        (THREE, "symmetric"),
        (THREE | {"init_overlap": 1e-30}, "symmetric"),
        (THREE | {"dimension": 100, "init_variance": 0}, "never move"),
        (A | {"loss": lambda u: u**2}, "three arrays"),
        (A | {"loss": lambda u: (u**2, u, 2)}, "first derivative"),
        (A | {"loss": lambda u: (*kinked(u)[:2], 0 * u)}, "second derivative .* margin of 1.00"),
        (A | {"loss": kinked, "method": "adjoint"}, "needs the loss's second derivative"),
        (A | {"ridge": 10}, "diverges: lr \\* ridge is 2"),
        (A | {"loss": "squared", "lr": 0.534}, "diverges.*below 0.5333"),
        (
            A | {"loss": "squared", "lr": 0.55, "batch_fraction": 0.99, "steps": 30},
            "faster and faster",
        ),
        (A | {"loss": "squared", "lr": 2, "batch_fraction": 0.5}, "diverges.*blown up by step"),
        (D | {"lr": 9, "noise": 0.5}, "diverges.*blown up by step"),
        (
            D
            | {
                "samples_per_feature": 1,
                "noise": 0.3,
                "ridge": 0.01,
                "lr": 0.4,
                "steps": 110,
                "method": "adjoint",
                "paths": 512,
            },
            "sensitive|adjoint is at fault",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_solver_refuses(settings, message):
    with pytest.raises(InputError, match=message):
        sgd_curve(**settings)


def test_the_squared_loss_converges_just_below_its_limit():
    found = sgd_curve(**A | {"lr": 0.52, "steps": 120, "loss": "squared"}, paths=256, replicates=2)
    assert not found.warnings
    assert found.train_loss[-1] < found.train_loss[0] / 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (A | {"dimension": 10**6}, "GB"),
        (A | {"samples_per_feature": 0.01}, "no samples"),
        (A | {"batch_size": 41}, "at most 40"),
        (A | {"batch_size": 2, "batch_fraction": 0.5}, "replaces batch_fraction"),
        (A | {"loss": lambda u: u**2}, "three arrays"),
        (A | {"runs": 1}, "runs must be at least 2"),
        (A | {"loss": "squared", "lr": 2}, "diverges"),
        (THREE | {"init_variance": 0}, "never move"),
    ],
)
def test_the_simulator_refuses(settings, message):
    with pytest.raises(InputError, match=message):
        sgd_simulation(**{"dimension": 20} | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ridge": 0}, "ridge above 0"),
        ({"loss": kinked}, "convex"),
        ({"loss": lambda u: (np.cos(u), -np.sin(u), -np.cos(u))}, "convex"),
        ({"samples_per_feature": (1, 2), "relatedness": 0, "task_weights": [(1, 0)]}, "constant"),
    ],
)
def test_the_limit_refuses(settings, message):
    with pytest.raises(InputError, match=message):
        sgd_limit(**{"samples_per_feature": 2, "noise": 1, "ridge": 1} | settings)

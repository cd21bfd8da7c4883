import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from taskscope import InputError
from taskscope.theory import simulate_benefit
from taskscope.theory.teacher.simulator import Student, as_batch

# (relatedness, source signal, target rows): mean and standard error, for linear and for ReLU.
REFERENCE = {
    (0, 1, 100): [(-0.062, 0.008), (-0.106, 0.010)],
    (0, 0.1, 100): [(-0.020, 0.003), (-0.029, 0.006)],
    (0.5, 1, 100): [(-0.017, 0.007), (-0.047, 0.009)],
    (0.9, 1, 100): [(0.141, 0.008), (0.101, 0.011)],
    (1, 1, 100): [(0.238, 0.010), (0.179, 0.016)],
    (1, 0.1, 100): [(0.089, 0.004), (0.062, 0.008)],
    (1, 1, 800): [(0.016, 0.002), (-0.025, 0.003)],
}
RUNS = 4
QUICK = {"relatedness": 1, "rows": (50, 200), "runs": 2, "steps": 150, "test_rows": 500}


@pytest.mark.parametrize("student", ["linear", "relu"])
@pytest.mark.parametrize("cell", REFERENCE, ids=str)
def test_benefit_matches_the_reference_table(cell, student):
    (relatedness, signal, rows), (mean, error) = cell, REFERENCE[cell][student == "relu"]
    found = simulate_benefit(
        relatedness=relatedness, signal=(1, signal), rows=(rows, 400), student=student, runs=RUNS
    )

    # The reference has 20 runs, which also gives the spread of ours.
    assert abs(found.benefit - mean) < 3 * error * math.sqrt(1 + 20 / RUNS)
    assert rows < 800 or found.unfinished > 0.5


@pytest.mark.parametrize(("relatedness", "benefit"), [(1, 0.152), (0, -0.031)])
def test_a_large_start_shrinks_both_help_and_harm(relatedness, benefit):
    found = simulate_benefit(relatedness=relatedness, rows=(100, 400), init_gain=1, runs=RUNS)

    assert found.benefit == pytest.approx(benefit, abs=0.045)


@pytest.mark.parametrize("relu", [False, True])
def test_a_step_follows_the_numerical_gradient(relu):
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape) for shape in [(5, 4), (5, 5), (3, 5)]]
    batch = as_batch(rng.normal(size=(9, 4)), rng.integers(3, size=9), 3)
    directions = [rng.normal(size=layer.shape) for layer in layers]

    def student(shift):
        *trunk, head = (w + shift * d for w, d in zip(layers, directions, strict=True))
        return Student(trunk, [head], relu)

    moved = student(0)
    moved.step({0: batch}, lr=1)
    changes = zip(layers, moved.trunk + moved.heads, directions, strict=True)
    slope = (student(1e-6).score(batch)[0] - student(-1e-6).score(batch)[0]) / 2e-6
    assert sum(np.sum((old - new) * d) for old, new, d in changes) == pytest.approx(slope, rel=1e-5)


def test_runs_are_paired_and_do_not_depend_on_workers():
    related = simulate_benefit(**QUICK)
    unrelated = simulate_benefit(**QUICK | {"relatedness": 0}, jobs=2)

    assert_array_equal(related.alone_loss, unrelated.alone_loss)
    assert_allclose(related.loss[:, 0], related.alone_loss[:, 0])


def test_a_deep_relu_student_on_batches_gains_from_a_related_relu_teacher():
    found = simulate_benefit(
        **QUICK, teacher="relu", student="relu", depth=3, init_gain=0.5, batch_size=32, lr=0.1
    )

    assert found.benefit > 0.02


def test_divergence_is_explained():
    with pytest.raises(InputError, match="lower lr"):
        simulate_benefit(**QUICK, lr=1e4)


@pytest.mark.parametrize(("rows", "loss"), [(100, 0.529), (400, 0.357), (1600, 0.309)])
def test_early_stopped_training_reaches_the_reference_loss(rows, loss):
    found = simulate_benefit(
        relatedness=0, rows=(rows, 1), features=50, classes=2, rank=1, noise=1, steps=120, runs=RUNS
    )

    assert found.alone_loss.min(axis=1).mean() == pytest.approx(loss, rel=0.08)

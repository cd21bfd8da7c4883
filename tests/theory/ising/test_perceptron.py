import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope.theory import binary_perceptron
from taskscope.theory.ising.compiled import perceptron_sweep


def patterns(count, size, seed=0):
    return np.random.default_rng(seed).choice([-1, 1], (count, size))


def test_the_sweeps_sample_the_replicas_joint_distribution():
    x, rng = np.array([[1, 1, -1], [-1, -1, -1]]), np.random.default_rng(0)
    x = np.vstack([x, -x[0]])  # without a solution, at which a sweep would stop
    beta, gamma = 0.7, 0.4
    states = np.array(list(itertools.product([-1, 1], repeat=6))).reshape(-1, 2, 3)
    energy = np.maximum(0, (1 - states @ x.T) / 2).sum(axis=(1, 2))
    exact = np.exp(-beta * energy) * np.cosh(gamma * states.sum(axis=1)).prod(axis=1)
    weights, inputs, seen = states[0].copy(), np.ascontiguousarray(x.T, np.int8), np.zeros(64)
    margins = (weights @ x.T).astype(np.int32)
    for luck in rng.standard_exponential((30_000, 2, 3)):
        perceptron_sweep(inputs, weights, margins, beta, gamma, luck)
        seen[(weights.ravel() > 0) @ 2 ** np.arange(5, -1, -1)] += 1
    assert_array_equal(margins, weights @ x.T)
    assert_allclose(seen / seen.sum(), exact / exact.sum(), atol=0.008)


@pytest.mark.parametrize(("size", "replicas"), [(201, 5), (200, 5), (201, 1)])
def test_a_light_load_is_solved_early(size, replicas):
    x = patterns(60, size)
    found = binary_perceptron(x, replicas)
    assert set(found.weights) == {-1, 1}
    assert (x @ found.weights).min() > found.errors == 0
    assert found.sweeps < 5000


def test_without_a_solution_the_fewest_errors_are_returned():
    x = patterns(30, 9)
    every = np.array(list(itertools.product([-1, 1], repeat=9)))
    found = binary_perceptron(x)
    assert found.errors == (x @ found.weights <= 0).sum() == (every @ x.T <= 0).sum(axis=1).min()
    assert found.sweeps == 5000


@pytest.mark.parametrize("x", [[[0, 1, 1]], [1, -1], np.empty((0, 3))])
def test_other_patterns_are_refused(x):
    with pytest.raises(ts.InputError, match="matrix of -1 and 1"):
        binary_perceptron(x)

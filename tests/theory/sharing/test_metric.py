import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import precision_score, recall_score

from taskscope import InputError
from taskscope.theory import accuracy_metric


def test_calls_precision_and_coverage_on_a_worked_example():
    scores = [0.7, 0.7, 0.9, 0.8], [0.8, 0.95, 0.75, 0.8]
    found = accuracy_metric(*scores, gains=[-1, 1, -1, -1], thresholds=[0, 0.1, 0.3])

    assert found.predictions.tolist() == [[1, 1, -1, 0], [0, 1, -1, 0], [0, 0, 0, 0]]
    assert_allclose(found.precision, [2 / 3, 1, np.nan])
    assert_allclose(found.coverage, [0.75, 0.5, 0])
    assert found.base_rate == 0.75
    assert accuracy_metric(*scores).coverage.tolist() == [0.75, 0.5, 0.25]


def linear_pairs(noise, distance, rng):
    """Pairs with 100 features, 300 rows each and unit signal, scored by R^2."""
    scores = 1 - 1.5 * noise / (1 + noise) + 0.02 * rng.normal(size=noise.shape)
    gains = noise[0] / 2 - noise.mean(axis=0) / 5 - 0.3 * distance
    return accuracy_metric(*scores, gains=gains, thresholds=[0, 0.1, 0.2])


def test_the_metric_sees_noise_and_is_blind_to_distance():
    rng, pairs = np.random.default_rng(0), 50_000
    noise = np.exp(rng.uniform(np.log(0.1), np.log(2), (2, pairs)))
    noisy = linear_pairs(noise, rng.uniform(0, 0.3, pairs), rng)
    distant = linear_pairs(np.full((2, pairs), 0.5), rng.uniform(0, 1.2, pairs), rng)

    assert_allclose(noisy.precision, [0.76, 0.82, 0.87], atol=0.015)
    assert_allclose(noisy.coverage, [1, 0.78, 0.60], atol=0.015)
    assert noisy.base_rate == pytest.approx(0.71, abs=0.015)
    assert distant.precision[0] == pytest.approx(0.5, abs=0.01)


def test_unequal_lengths_are_refused():
    with pytest.raises(InputError, match="every pair"):
        accuracy_metric([0.5, 0.6], [0.5])


def test_precision_and_recall_of_positive_transfer_equal_scikit_learns():
    target, source, luck = np.random.default_rng(0).random((3, 60))
    gains = source - target + luck - 0.5
    found = accuracy_metric(target, source, gains=gains, thresholds=[0, 0.3])
    for k, level in enumerate((0, 0.3)):
        both = gains > 0, source - target > level
        assert found.positive_precision[k] == pytest.approx(precision_score(*both))
        assert found.positive_recall[k] == pytest.approx(recall_score(*both))

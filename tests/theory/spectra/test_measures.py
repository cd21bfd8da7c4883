import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from benchmarks import fashion
from taskscope import InputError
from taskscope.theory.spectra.inputs import input_spectrum, sloppiness


def test_an_exponential_spectrum_has_the_reference_measures():
    found = sloppiness(np.exp(-0.1 * np.arange(200)), rows=5001, precision=100)

    assert found.effective_dimension == 47
    assert found.strength == pytest.approx(163.786479, abs=1e-6)
    assert found.sloppy_factor == pytest.approx(0.1)
    assert found.log_slope == pytest.approx(0.1)
    assert found.decades == pytest.approx(19.9 / np.log(10))


def test_the_sloppy_factor_is_the_tightest_envelope_whatever_the_order_signs_and_zeros():
    found = sloppiness([0, 0.01, -8, 0.1, 4, 0.009], rows=2, precision=2)

    assert found.effective_dimension == 2
    assert found.sloppy_factor == pytest.approx(np.log(4 / 0.009) / 3)
    assert sloppiness([0, 0], rows=2, precision=1).sloppy_factor is None


def test_digits_have_the_reference_spectrum():
    found = input_spectrum(load_digits().data / 16)

    assert found.trace == pytest.approx(15.0142, abs=1e-4)
    assert_allclose(found.eigenvalues[:2], [10.4553, 0.69883], rtol=1e-5)
    assert found.rank == 61


@pytest.mark.skipif(not fashion.available(), reason="dataset-fashion-mnist is not installed")
def test_fashion_mnist_has_the_reference_spectrum():
    found = input_spectrum(fashion.load()[0])

    assert found.trace == pytest.approx(161.853, abs=1e-3)
    expected = [110.284, 13.258, 0.8967, 0.04511, 0.003892]
    assert_allclose(found.eigenvalues[[0, 1, 9, 99, 499]], expected, rtol=2e-4)


@pytest.mark.parametrize("shape", [(30, 5), (4, 9)], ids=["tall", "wide"])
def test_the_centered_spectrum_is_that_of_the_covariance(shape):
    X = np.random.default_rng(0).normal(3, size=shape)
    found, covariance = input_spectrum(X, center=True), np.cov(X.T, ddof=0)

    assert_allclose(found.eigenvalues, np.linalg.eigvalsh(covariance)[::-1], atol=1e-12)
    scaled = found.eigenvectors * found.eigenvalues[: found.rank]
    assert_allclose(scaled @ found.eigenvectors.T, covariance, atol=1e-12)
    assert found.directions_for(1.0) == found.rank == min(shape[0] - 1, shape[1])


@pytest.mark.parametrize(
    ("X", "message"),
    [([[1, 2], [3, np.nan]], "row 1"), ([["a"], ["b"]], "numbers"), ([1, 2], "rows and features")],
)
def test_bad_inputs_are_named(X, message):
    with pytest.raises(InputError, match=message):
        input_spectrum(X)

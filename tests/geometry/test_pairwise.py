import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr, softmax
from threadpoolctl import threadpool_limits

from taskscope import InputError
from taskscope.geometry import distances, ignorance, overlaps, pairwise, truth


def random_models(*shape, sharpness=3.0, seed=0):
    return softmax(sharpness * np.random.default_rng(seed).normal(size=shape), axis=-1)


def by_definition(left, right):
    shared = np.einsum("inc,jnc->ijn", np.sqrt(left), np.sqrt(right))
    return -np.log(shared + 1e-18).mean(axis=-1)


def coins(*heads):
    return np.array([[[p, 1 - p]] for p in heads])


@pytest.fixture(params=["double", "single"])
def route(request, monkeypatch):
    """Solve small problems in each precision."""
    if request.param == "single":
        monkeypatch.setattr(overlaps, "_SMALL", 0)


def test_ignorance_is_half_the_log_of_the_classes_from_truth():
    pair = [ignorance(7, 10), truth(np.arange(7), 10)]
    assert distances(pair)[0, 1] == pytest.approx(1.1512925465, abs=1e-10)


def test_distances_between_coins():
    assert_allclose(distances(coins(0.1, 0.5, 0.9))[0], [0, 0.11157178, 0.51082562], atol=1e-8)
    assert distances(coins(0.1, 0.9), metric="symmetric_kl")[0, 1] == pytest.approx(3.5155593)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (3, 5, 3), (17, 431, 10), (110, 27, 7), (20, 9, 300)], ids=str
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_route_agrees_with_the_definition(shape, dtype):
    models = random_models(*shape)
    result = distances(models.astype(dtype))
    assert_allclose(result, by_definition(models, models), atol=1e-6, rtol=0)
    assert_array_equal(result, result.T)
    assert not result.diagonal().any()


@pytest.mark.usefixtures("route")
def test_distances_to_other_models():
    left, right = random_models(19, 50, 4), random_models(35, 50, 4, seed=1)
    assert_allclose(distances(left, right), by_definition(left, right), atol=1e-6)
    assert_allclose(distances(right, left), by_definition(right, left), atol=1e-6)


@pytest.mark.usefixtures("route")
def test_long_runs_of_disjoint_or_equal_rows_neither_underflow_nor_overflow():
    labels = np.zeros(1001, int)
    result = distances([truth(labels, 3), truth(labels, 3), truth(labels + 1, 3)])
    assert_allclose(result[0], [0, 0, -np.log(1e-18)], atol=1e-5)


@pytest.mark.usefixtures("route")
def test_layout_and_type_of_the_input_do_not_matter():
    models = random_models(18, 40, 6)
    expected = by_definition(models, models)
    for same in (np.asfortranarray(models), models[:, ::-1], models.astype(">f8")):
        assert_allclose(distances(same), expected, atol=1e-6)
    assert_allclose(distances(models[::-2]), expected[::-2, ::-2], atol=1e-6)
    assert_allclose(distances(models * 1.004), expected, atol=1e-6)
    assert_allclose(distances(np.log(models) + 800, logits=True), expected, atol=1e-6)
    assert_allclose(distances(models.astype(np.float16)), expected, atol=1e-3)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([np.nan, 0.5, 0.5], "NaN"),
        ([np.inf, 0, 0], "infinite"),
        ([-0.2, 0.6, 0.6], "negative.*logits=True"),
        ([-0.2, -0.3, -0.5], "negative"),
        ([0.5, 0.5, 0.5], "sums to 1.5"),
        ([0, 0, 0], "sums to 0"),
    ],
)
def test_a_bad_row_is_named(row, message):
    models = random_models(18, 900, 3)
    models[17, 850] = row
    with pytest.raises(InputError, match=f"model 17, sample 850.*{message}"):
        distances(models)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[np.eye(2), np.eye(3)]], "differ in shape"),
        ([np.eye(2)], "models, samples, classes"),
        ([np.ones((2, 3, 1))], "one per class"),
        ([np.full((2, 2, 2), "a")], "real numbers"),
        ([[np.eye(2)], [np.eye(3)]], "same samples"),
    ],
)
def test_wrong_shapes_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        distances(*arguments)


def test_symmetric_kl_agrees_with_scipy(monkeypatch):
    monkeypatch.setattr(pairwise, "_BLOCK_VALUES", 200)
    models = random_models(6, 31, 5)
    one_way = rel_entr(models[:, None], models).sum(axis=-1).mean(axis=-1)
    assert_allclose(distances(models, metric="symmetric_kl"), one_way + one_way.T, atol=1e-9)
    across = distances(models[:2], models[2:], metric="symmetric_kl")
    assert_allclose(across, (one_way + one_way.T)[:2, 2:], atol=1e-9)


@pytest.mark.usefixtures("route")
def test_threads_do_not_change_the_result():
    models = random_models(50, 300, 10)
    with threadpool_limits(1):
        alone = distances(models)
    with threadpool_limits(3):
        assert_array_equal(distances(models), alone)


@pytest.mark.usefixtures("route")
def test_a_mapped_file_is_never_copied(tmp_path):
    np.save(tmp_path / "models.npy", np.full((16, 40_000, 10), 0.1, np.float32))
    mapped = np.load(tmp_path / "models.npy", mmap_mode="r")
    distances(mapped[:, :400])
    tracemalloc.start()
    result = distances(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4
    assert_allclose(result, 0, atol=1e-6)


def test_samples_that_reach_the_floor_are_counted():
    models = np.array([truth([0, 1, 1], 2), truth([0, 0, 1], 2), ignorance(3, 2)])
    assert pairwise.floored_samples(models) == 1

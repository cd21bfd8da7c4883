import copy
import functools
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from taskscope import InputError
from taskscope.neural import spectrum
from taskscope.neural.curvature.lanczos import top_eigenpairs
from taskscope.neural.training.context import seeded
from tests.neural.curvature.networks import NETWORKS, dense_matrices, example

MATRICES = ["fisher", "empirical_fisher", "hessian", "jacobian"]


@functools.cache
def oracle(name, rows=12):
    return dense_matrices(*example(name, rows))


def descending(matrix):
    return np.linalg.eigvalsh(matrix)[::-1]


def assert_eigenpairs(found, dense, tolerance=1e-9):
    values, vectors = found.eigenvalues, found.eigenvectors
    assert_allclose(values, descending(dense)[: len(values)], atol=tolerance)
    assert_allclose(dense @ vectors, vectors * values[: vectors.shape[1]], atol=tolerance**0.5)
    assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=tolerance**0.5)


@pytest.mark.parametrize("method", ["lanczos", "exact"])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("name", NETWORKS)
def test_eigenpairs_equal_those_of_the_dense_matrix(name, matrix, method):
    model, X, y = example(name)
    found = spectrum(model, (X, y), matrix, 5, method=method)

    assert len(found.eigenvalues) == (5 if method == "lanczos" else found.dimension)
    assert_eigenpairs(found, oracle(name)[matrix])


@pytest.mark.parametrize("name", ["batch norm", "attention", "recurrent"])
def test_single_precision_agrees_with_the_dense_matrix(name):
    model, X, y = example(name)
    found = spectrum(model.float(), (X, y), "hessian", 5)

    assert_allclose(found.eigenvalues, descending(oracle(name)["hessian"])[:5], rtol=1e-4)


def test_the_exact_spectrum_with_more_rows_than_weights():
    model, X, y = example("perceptron", 30)

    assert_eigenpairs(spectrum(model, (X, y), method="exact"), oracle("perceptron", 30)["fisher"])


def test_one_logits_jacobian():
    model, X, y = example("perceptron")
    found = spectrum(model, (X, y), "jacobian", 5, logit=2)

    assert_eigenpairs(found, oracle("perceptron")["last logit"])


@pytest.mark.parametrize("method", ["lanczos", "exact"])
@pytest.mark.parametrize("matrix", MATRICES[:3])
def test_floating_point_labels_mean_squared_error(matrix, method):
    model, X, _ = example("perceptron")
    y = X[:, :3].sin()

    found = spectrum(model, (X, y), matrix, 5, method=method)
    assert_eigenpairs(found, dense_matrices(model, X, y)[matrix])


def test_a_single_logit_gives_the_fisher_of_logistic_regression():
    _, X, y = example("perceptron")
    model = nn.Linear(4, 1, bias=False).double()
    p = model(X).sigmoid().detach()

    assert_eigenpairs(spectrum(model, (X, y % 2)), (X.T @ (p * (1 - p) * X)).numpy() / len(X))


@pytest.mark.parametrize("method", ["lanczos", "exact"])
@pytest.mark.parametrize("rows", [3, 12])
def test_correlations_of_inputs_and_activations(rows, method):
    model, X, y = example("perceptron", rows)
    before = model[0](X).detach().numpy()
    cases = [("inputs", None, X.numpy()), ("activations", "0", before)]
    for matrix, layer, values in [*cases, ("activations", None, np.tanh(before))]:
        found = spectrum(model, (X, y), matrix, 3, layer=layer, method=method)
        assert_eigenpairs(found, values.T @ values / rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("method", ["lanczos", "exact", "kronecker"])
def test_linear_softmax_at_zero_repeats_each_input_eigenvalue(method, dtype):
    X = np.random.default_rng(0).normal(size=(50, 30)) * 0.97 ** np.arange(30)
    model = nn.Linear(30, 10, bias=False).to(dtype)
    nn.init.zeros_(model.weight)
    found = spectrum(model, (X, np.arange(50) % 10), method=method)

    expected = np.repeat(descending(X.T @ X / 50) / 10, 9)
    assert_allclose(found.eigenvalues[:20], expected[:20], rtol=1e-4)


@pytest.mark.parametrize("room", [22, 300], ids=["restarting", "whole"])
@pytest.mark.parametrize(
    "values",
    [np.linspace(-3, 1, 300), np.r_[3, 2, 1, np.zeros(297)], np.ones(300), np.zeros(300)],
    ids=["flat and indefinite", "low rank", "identity", "zero"],
)
def test_lanczos_on_planted_spectra(values, room):
    diagonal = torch.tensor(values)
    with seeded(0):
        found = top_eigenpairs(lambda vectors: vectors * diagonal, diagonal, 8, room=room)

    assert found.converged
    assert_allclose(found.values, np.sort(values)[::-1][:8], atol=1e-8)
    residuals = (found.vectors * (diagonal - torch.tensor(found.values)[:, None])).norm(dim=1)
    assert_allclose(found.residuals, residuals, atol=1e-10)


def test_a_small_budget_streams_a_shuffled_loader_to_the_same_answer():
    model, X, y = example("perceptron", 200)
    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    whole = spectrum(model, (X, y), top=3)
    kept, sizes[:] = list(sizes), []
    loader = DataLoader(TensorDataset(X, y), batch_size=150, shuffle=True)
    streamed = spectrum(model, loader, top=3, memory=100_000)

    assert_allclose(streamed.eigenvalues, whole.eigenvalues, rtol=1e-9)
    assert kept.count(200) == 1
    assert max(sizes) < 75
    with pytest.raises(InputError, match="memory budget"):
        spectrum(model, loader, memory=5000)


def test_inputs_may_be_keywords():
    model, X, y = example("attention")
    batches = [({"tokens": X[:5]}, y[:5]), ({"tokens": X[5:]}, y[5:])]

    assert_eigenpairs(spectrum(model, batches, top=3), oracle("attention")["fisher"])


@pytest.mark.parametrize("method", ["lanczos", "exact", "kronecker", "density"])
def test_the_model_and_the_global_generator_are_left_as_found(method):
    model, X, y = example("batch norm")
    model.float()[0].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = spectrum(model, (X, y), method=method, steps=5, device="cpu")

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [module.training for module in model] == [False, *[True] * 5]
    assert [weight.grad is not None for weight in model.parameters()] == [True, *[False] * 5]
    assert torch.equal(torch.get_rng_state(), generator)
    assert found.warnings[0].code == "evaluation_mode"
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["format"] == 1


def test_a_loss_that_may_not_be_the_users_is_pointed_out():
    model, X, y = example("perceptron")
    with torch.inference_mode():
        squashed = spectrum(nn.Sequential(model, nn.Softmax(1)), (X, y), top=1)
    one_hot = spectrum(model, (X, functional.one_hot(y).double()), top=1)

    assert [notice.code for notice in squashed.warnings] == ["probabilities"]
    assert [notice.code for notice in one_hot.warnings] == ["squared_error"]
    assert not spectrum(model, (X, y), top=1).warnings


def test_randomness_is_refused():
    class Stubborn(nn.Linear):
        def forward(self, inputs):
            return super().forward(functional.dropout(inputs))

    class Flipped(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            return X[row].flip(0) if torch.rand(1) < 0.5 else X[row], y[row]

    model, X, y = example("perceptron")
    with pytest.raises(InputError, match="two answers"):
        spectrum(Stubborn(4, 3), (X, y))
    with pytest.raises(InputError, match="other rows of its batch"):
        spectrum(nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), model), (X, y))
    with pytest.raises(InputError, match="augmentation"):
        spectrum(model, DataLoader(Flipped(), 4))
    with pytest.raises(InputError, match="drop_last"):
        spectrum(model, DataLoader(TensorDataset(X, y), 5, shuffle=True, drop_last=True))


@pytest.mark.parametrize("matrix", ["fisher", "empirical_fisher"])
def test_kronecker_factors_of_dense_layers_are_exact_for_one_input(matrix):
    model, X, y = example("perceptron")
    X = X[:1].repeat(12, 1)
    dense = dense_matrices(model, X, y)[matrix]
    dense[:25, 25:] = dense[25:, :25] = 0

    assert_eigenpairs(spectrum(model, (X, y), matrix, 4, method="kronecker"), dense)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("kind", "kernel", "options"),
    [
        (nn.Conv2d, (3, 2), {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}),
        (nn.Conv2d, 2, {"padding": "same", "padding_mode": "reflect", "bias": False}),
        (nn.Conv1d, 3, {"padding": "valid"}),
        (nn.Conv3d, 2, {}),
    ],
)
def test_kronecker_factors_of_a_convolution_are_exact_under_squared_error(kind, kernel, options):
    with seeded(0):
        model = nn.Sequential(layer := kind(2, 3, kernel, **options), nn.Flatten()).double()
        X = torch.randn(3, 2, *[3] * len(layer.kernel_size)).double()
    y = model(X).detach()

    found = spectrum(model, (X, y), top=6, method="kronecker")
    assert_eigenpairs(found, dense_matrices(model, X, y)["fisher"])


def test_kronecker_factors_say_what_they_leave_out():
    model, X, y = example("tied")
    found = spectrum(model, (X, y), method="kronecker")

    assert list(found.factors) == ["head"]
    assert "'first.weight'" in found.warnings[0].message
    assert not found.sloppiness.complete


def test_a_factor_too_wide_for_the_budget_is_cut_to_its_diagonal():
    X = np.random.default_rng(0).normal(size=(20, 100))
    model, y = nn.Linear(100, 1, bias=False).double(), X[:, 0]
    found = spectrum(model, (X, y), top=2, method="kronecker", memory=100_000)

    assert_eigenpairs(found, np.diag(2 * (X**2).mean(0)))
    assert found.warnings[0].code == "diagonal_factor"


def test_the_density_estimates_the_moments_and_the_stiff_count():
    model, X, y = example("perceptron", 30)
    values = descending(oracle("perceptron", 30)["hessian"])
    found = spectrum(model, (X, y), "hessian", method="density", probes=40, steps=25, precision=5)

    assert found.counts.sum() == pytest.approx(43)
    assert found.trace == pytest.approx(values.sum(), rel=0.15)
    assert found.counts @ found.eigenvalues**2 == pytest.approx(values @ values, rel=0.15)
    assert_allclose(found.eigenvalues[[0, -1]], values[[0, -1]], rtol=1e-3)
    stiff = (58 * np.abs(values) >= 5).sum()
    assert found.sloppiness.effective_dimension == pytest.approx(stiff, abs=2)


def test_a_density_says_when_it_cannot_resolve_the_threshold():
    model, X, y = example("perceptron", 30)
    found = spectrum(model, (X, y), method="density", steps=4, precision=1)

    assert [notice.code for notice in found.warnings] == ["unresolved"]


def test_overlap_equals_that_of_the_dense_eigenvectors():
    model, X, y = example("perceptron")
    fisher, hessian = (spectrum(model, (X, y), matrix, 6) for matrix in ("fisher", "hessian"))
    U, V = (np.linalg.eigh(oracle("perceptron")[name])[1][:, -4:] for name in ("fisher", "hessian"))

    expected = np.trace(U @ U.T @ V @ V.T) / 4
    assert fisher.overlap(hessian, top=4) == pytest.approx((expected, 4 / 43), rel=1e-4)
    assert fisher.overlap(3 * U[:, -1]).value == pytest.approx(1)
    random = np.random.default_rng(0).normal(size=(300, 43))
    assert np.mean([fisher.overlap(v).value for v in random]) == pytest.approx(6 / 43, rel=0.1)
    with pytest.raises(InputError, match="holds 6 eigenvectors"):
        fisher.overlap(hessian, top=7)


def test_a_top_that_is_all_stiff_is_marked_as_a_lower_bound():
    model, X, y = example("perceptron")
    few, many = (spectrum(model, (X, y), top=top, precision=1).sloppiness for top in (2, 30))

    assert (few.effective_dimension, few.complete) == (2, False)
    assert many.effective_dimension == (22 * descending(oracle("perceptron")["fisher"]) >= 1).sum()
    assert many.complete


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"matrix": "fischer"}, "Did you mean 'fisher'"),
        ({"top": 0}, "top must be at least 1"),
        ({"matrix": "hessian", "method": "kronecker"}, "no Kronecker factors"),
        ({"matrix": "activations", "layer": "9"}, "no layer '9'"),
        ({"matrix": "jacobian", "logit": 3}, "between 0 and 2"),
        ({"layer": "0"}, "matrix 'activations'"),
        ({"method": "exact", "memory": 10_000}, "exact spectrum needs"),
        ({"precision": 0}, "positive"),
    ],
)
def test_bad_options_are_named(options, message):
    model, X, y = example("perceptron")
    with pytest.raises(InputError, match=message):
        spectrum(model, (X, y), **options)

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits

from taskscope import InputError, neural
from taskscope.neural.training.loop import train
from taskscope.neural.training.networks import convnet, perceptron
from taskscope.neural.transfer import fisher, scores

X, Y = load_digits(return_X_y=True)
X = (X / 16).astype(np.float32)


def digits(*classes):
    return X[np.isin(Y, classes)], Y[np.isin(Y, classes)]


@pytest.fixture(scope="module")
def trained():
    model = perceptron(64, 10, hidden=[24])
    train(model, (X, Y), steps=150, lr=0.01)
    return model


def test_leep_reference_values():
    assert neural.leep([[0.9, 0.1], [0.1, 0.9]], [0, 1]) == pytest.approx(-0.1984509387)
    never_predicted = [[0.3, 0.7, 0]] * 4
    assert neural.leep(never_predicted, [0, 0, 0, 1]) == pytest.approx(-0.5623351446)


def test_logme_of_the_digits():
    assert neural.logme(X, Y) == pytest.approx(0.2702776, abs=1e-7)


@pytest.mark.parametrize("shape", [(30, 4), (12, 20)], ids=["tall", "wide"])
def test_logme_equals_maximizing_the_dense_evidence(shape):
    features = np.random.default_rng(0).normal(size=shape)
    labels = features[:, 0] > 0

    def best(y):
        def cost(logs):
            covariance = np.exp(logs[0]) * features @ features.T + np.exp(logs[1]) * np.eye(len(y))
            return -multivariate_normal.logpdf(y, cov=covariance) / len(y)

        return -minimize(cost, [-3, -3], bounds=[(-18, 3)] * 2, tol=1e-12).fun

    expected = (best(labels * 1.0) + best(1.0 - labels)) / 2
    assert neural.logme(features, labels) == pytest.approx(expected, abs=1e-4)


def test_a_trained_network_outranks_an_untrained_one_and_noise(trained):
    noise = np.random.default_rng(0).normal(size=(300, 24))
    models = {"noise": noise, "untrained": perceptron(64, 10, hidden=[24]), "trained": trained}
    ranking = neural.rank_encoders(models, (X[:300], Y[:300].astype(str)))
    assert ranking.index.tolist() == ["trained", "untrained", "noise"]
    assert ranking.leep["trained"] > ranking.leep["untrained"] + 1
    assert np.isnan(ranking.leep["noise"])


def test_imprinting_is_a_softmax_of_distances_to_class_means(trained):
    reference = digits(3, 5, 8)
    known, new = (trained[:-1](torch.tensor(x)).detach().numpy() for x in (reference[0], X[:9]))
    means = [known[reference[1] == c].mean(axis=0) for c in (3, 5, 8)]
    expected = softmax(-cdist(new, means, "sqeuclidean") / 10, axis=1)
    assert_allclose(neural.imprint(trained, reference, X[:9], temperature=10), expected, atol=1e-5)
    headless = neural.imprint(trained[:-1], reference, X[:9], temperature=10, head=False)
    assert_allclose(headless, expected, atol=1e-5)


def test_the_head_is_the_layer_that_runs_last(trained):
    class HeadFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.trunk = trained[-1], trained[:-1]

        def forward(self, x):
            return self.head(self.trunk(x))

    found, expected = (neural.imprint(m, (X, Y), X[:5]) for m in (HeadFirst(), trained))
    assert_allclose(found, expected)


def test_task2vec_distance_reference_value():
    assert neural.task2vec_distance([1, 3, 0], [3, 1, 0]) == pytest.approx(0.4)


def test_task2vec_equals_the_fisher_of_one_example_at_a_time():
    probe = convnet((8, 8), 10)
    inputs, labels = torch.tensor(X[:40]).reshape(-1, 8, 8), Y[:40] % 3
    found = neural.task2vec(probe, (inputs, labels), seed=1)

    trunk = copy.deepcopy(probe[:-1])
    weights, offsets = fisher._fit_head(trunk(inputs).detach().double().numpy(), labels)
    noise = np.random.default_rng(1).gumbel(size=(40, 3))
    layers, squares = [w for w in trunk.parameters() if w.ndim > 1], []
    for row, jitter in zip(inputs, torch.tensor(noise), strict=True):
        logits = trunk(row[None])[0].double() @ torch.tensor(weights).T + torch.tensor(offsets)
        gradients = torch.autograd.grad(logits.log_softmax(0)[(logits + jitter).argmax()], layers)
        squares.append(torch.cat([(g**2).flatten(1).mean(1) for g in gradients]).numpy())
    assert_allclose(found, np.mean(squares, axis=0), rtol=1e-3)
    assert all(weight.requires_grad and weight.grad is None for weight in probe.parameters())


def test_task2vec_finds_halves_of_one_task_nearer_than_another_task(trained):
    x, y = digits(3, 8, 9)
    tasks = (x[::2], y[::2]), (x[1::2], y[1::2]), digits(0, 4, 6)
    one, twin, other = (neural.task2vec(trained, task) for task in tasks)
    assert neural.task2vec_distance(one, twin) < neural.task2vec_distance(one, other)


def test_a_shifted_cloud_is_at_its_known_dataset_distance():
    cloud, labels = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 3
    shifted = cloud + np.array([3, 4])
    gaussians = scores._gaussian(cloud), scores._gaussian(shifted)
    assert np.sqrt(scores._squared_wasserstein(*gaussians)) == pytest.approx(5)
    assert neural.dataset_distance((cloud, labels), (shifted, labels)) == pytest.approx(7.0710678)
    itself = neural.dataset_distance((cloud, labels), (cloud, labels + 5), samples=25)
    assert itself == pytest.approx(0, abs=1e-6)


def test_the_distance_between_gaussians_equals_the_formula_with_matrix_roots():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(n, 3)) @ rng.normal(size=(3, 3)) for n in (20, 9))
    s, t = np.cov(a.T, bias=True), np.cov(b.T, bias=True)
    spread = np.trace(s + t - 2 * sqrtm(sqrtm(s) @ t @ sqrtm(s)))
    found = scores._squared_wasserstein(scores._gaussian(a), scores._gaussian(b))
    assert found == pytest.approx(np.sum((a.mean(0) - b.mean(0)) ** 2) + spread)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "3 rows"),
        ([1, 1, 1], "two classes"),
        ([0, 1, np.nan], "no label in row 2"),
        (["a", None, "b"], "no label in row 1"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(InputError, match=message):
        neural.logme(np.eye(3), labels)

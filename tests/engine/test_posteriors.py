"""The engine's algebra, against dense computations on all rows at once."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from scipy.special import softmax

from taskscope.engine.basis import Basis
from taskscope.engine.hyperparameters import _gradient, default_kernel
from taskscope.engine.kernel import Columns, Kernel
from taskscope.engine.laplace import Sums
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.relations import Relations
from taskscope.engine.sample import Sample
from taskscope.engine.sources import Sources, Tasks
from taskscope.engine.target import Average, Conditioner, Covariances, Stories
from tests.advice.made import plain_rows


def matern(a, b):
    r = cdist(a, b)
    return (1 + r) * np.exp(-r)


def made_tasks(grouped):
    """Five tasks, of fewer and more rows than features: one reversed, one in other units, and one
    in a cluster of its own."""
    rng, sizes = np.random.default_rng(0), [60, 9, 45, 30, 25]
    n, ends = sum(sizes), np.cumsum([0, *sizes])
    X = rng.normal(size=(n, 3))
    amplitudes = np.array([[0.5, 0.8, 1.2], [0.3, 0.1, 0.2]])
    kernel = Kernel(*rng.uniform(0.3, 1, (2, 3)), *amplitudes, 0.4, 0.3 * grouped)
    basis = Basis.of(kernel, Columns.plain(X), rng, centers=15)
    relations = Relations(
        cluster=np.array([0, 0, 0, 0, 1]),
        loading=np.array([1, 0.8, 1.1, 3, 1]),
        recoding=np.array([1.0, 1, -1, 1, 1]).reshape(-1, 1, 1),
        unit=np.array([1.0, 1, 1, 3, 1]),
        noise=np.array([1, 2, 0.5, 9, 1]),
        rows=np.array(sizes),
        evidence=np.full(5, 10.0),
    )
    labels = np.sin(2 * X[:, :1]) + X[:, 1:2] + rng.normal(size=(n, 1))
    people = np.repeat(100 * np.arange(5), sizes) + rng.integers(12, size=n) if grouped else None
    sample = Sample(plain_rows(X), labels, Normal(0.0), rng.uniform(0.5, 2, n), groups=people)
    spans, features = list(map(slice, ends, ends[1:])), basis.features(Columns.plain(X))
    intercepts, levels = rng.normal(size=(5, 1)), rng.uniform(0.1, 1, 5)
    return Tasks(sample, spans, basis, features, relations, intercepts, levels, [None] * 5)


def solved(tasks):
    return Sources.of(tasks, np.zeros((len(tasks.sample), 1)))


def dense_process(tasks, kept, loadings=None):
    """Given the rows of the `kept` tasks: each cluster's f and each task's h at all rows, and the
    fitted values of those rows."""
    kernel, relations, F, t = tasks.basis.kernel, tasks.relations, tasks.features, tasks.owners
    grams = np.array(
        [F[:, tasks.basis.parts == k] @ F[:, tasks.basis.parts == k].T for k in range(3)]
    )
    b = (relations.loading * relations.recoding[:, 0, 0] if loadings is None else loadings)[t]
    shared, cluster = np.tensordot(kernel.shared, grams, 1), relations.cluster[t]
    own = tasks.levels[t] + relations.unit[t] ** 2 * np.tensordot(kernel.own[1:], grams[1:], 1)
    K = np.outer(b, b) * (cluster[:, None] == cluster) * shared + (t[:, None] == t) * own
    if (people := tasks.sample.groups) is not None:
        K += (people[:, None] == people) * kernel.group * relations.unit[t] ** 2
    noise = np.diag(kernel.noise * relations.noise[t] / tasks.sample.weights)
    y, used, dual = (tasks.sample.labels - tasks.intercepts[t])[:, 0], np.isin(t, kept), 0.0 * t
    dual[used] = np.linalg.solve((K + noise)[np.ix_(used, used)], y[used])
    f = [shared @ (dual * b * (cluster == c)) for c in range(2)]
    return np.array(f), np.array([own @ (dual * (t == k)) for k in range(5)]), K @ dual


def at_rows(tasks, weights):
    return (tasks.features @ weights)[..., 0]


@pytest.mark.parametrize("grouped", [False, True])
def test_the_sources_posterior_is_the_dense_process(grouped):
    found = solved(tasks := made_tasks(grouped))
    f, h, fitted = dense_process(tasks, range(5))
    assert_allclose(at_rows(tasks, found.shared), f, atol=1e-7)
    assert_allclose(at_rows(tasks, found.own), h, atol=1e-7)
    assert_allclose(found.values[:, 0], fitted, atol=1e-7)


@pytest.mark.parametrize("grouped", [False, True])
def test_keeping_or_removing_a_block_equals_a_refit(grouped):
    found = solved(tasks := made_tasks(grouped))
    for t, cluster in enumerate(tasks.relations.cluster):
        unit = tasks.relations.unit  # by itself, a task keeps its own sign and units
        single = unit[t] * dense_process(tasks, [t], unit)[0][cluster]
        others = dense_process(tasks, np.delete(np.arange(5), t))[0][cluster]
        assert_allclose(at_rows(tasks, found.singles[t]), single, atol=1e-7)
        assert_allclose(at_rows(tasks, found.removed[t]), others, atol=1e-6)
        refitted = found.given(tasks.owners != t).shared[cluster]
        assert_allclose(at_rows(tasks, refitted), others, atol=1e-5)


@pytest.mark.parametrize("grouped", [False, True])
def test_steps_from_the_whole_posterior_reach_the_refit_without_some_rows(grouped):
    found = solved(tasks := made_tasks(grouped))
    allowed = np.arange(len(tasks.sample)) % 4 > 0
    refit, (shared, own) = found.given(allowed), found.blind(allowed)
    assert np.abs(at_rows(tasks, refit.shared - found.shared)).max() > 0.2
    assert_allclose(at_rows(tasks, shared), at_rows(tasks, refit.shared), atol=0.02)
    assert_allclose(at_rows(tasks, own), at_rows(tasks, refit.own), atol=0.02)


def test_sums_stand_for_their_rows():
    whole, cut = made_tasks(False), 50
    X, sites = whole.features[:cut], solved(whole).sites
    weighted = X.T * sites.precision[:cut]
    rest = replace(
        whole,
        sample=whole.sample[np.arange(cut, len(whole.sample))],
        features=whole.features[cut:],
        spans=[slice(max(span.start - cut, 0), span.stop - cut) for span in whole.spans],
    )
    found = solved(rest).with_sums([Sums(weighted @ X, weighted @ sites.values[:cut]), *[None] * 4])
    assert_allclose(at_rows(whole, found.shared), dense_process(whole, range(5))[0], atol=1e-6)


def test_features_give_the_kernel_at_the_centers_and_never_more_than_it():
    rng = np.random.default_rng(0)
    columns = Columns.plain(X := rng.normal(size=(200, 3)))
    basis = Basis.of(kernel := default_kernel(columns), columns, rng, centers=30)
    smooth, at_centers = (
        basis.features(one)[:, basis.parts == 2]
        for one in (columns, Columns.plain(basis.centers / kernel.scales))
    )
    points = X * kernel.scales
    assert_allclose(smooth @ at_centers.T, matern(points, basis.centers), atol=1e-6)
    assert np.linalg.eigvalsh(matern(points, points) - smooth @ smooth.T).min() > -1e-6


@pytest.mark.parametrize("noise", [None, 0.7])
@pytest.mark.parametrize(("rows", "group"), [(6, 0.0), (30, 0.0), (30, 0.4)])
def test_the_average_is_the_dense_mixture_of_conjugate_models(rows, group, noise):
    """Levels are given so wide a prior that its tail, which is no normal's, takes no step."""
    rng = np.random.default_rng(rows)
    X, G = rng.normal(size=(rows + 5, 8)), rng.normal(size=(rows + 5, 2))
    precision, people = rng.uniform(0.5, 2, rows), rng.integers(10, size=rows)
    z = (0.3 + G @ [0.7, 0.2] + 0.2 * X[:, 0])[:rows] + rng.normal(size=rows) / precision**0.5
    covariances = Covariances(rng.uniform(0, 0.05, (2, 8)), np.array([[1, 0], [0.3, 1], [2, 2]]))
    stories = Stories(
        mean=np.array([[1, 0], [0.5, 0.5]]),
        spread=np.array([[0.1, 0], [0.3, 0.2]]),
        level=np.array([2.0, 5]),
        tails=np.array([10.0, 3]),
        log_prior=np.log(rng.uniform(0.5, 1, (3, 2))),
        noise=noise,
    )
    centered, logs, means = G - np.average(G[:rows], axis=0, weights=precision), [], []
    for c, s in np.ndindex(3, 2):
        variances = covariances.amplitudes[c] @ covariances.components
        prior = block_diag(np.diag(variances), np.diag(stories.spread[s] / (noise or 1)))
        K = np.c_[X, centered] @ prior @ np.c_[X, centered].T + stories.level[s]
        total = K[:rows, :rows] + np.diag(1 / precision) + group * (people[:, None] == people)
        mean = G @ stories.mean[s]
        law = (
            stats.multivariate_t(mean[:rows], noise * total, stories.tails[s])
            if noise
            else stats.multivariate_normal(mean[:rows], total)
        )
        logs.append(stories.log_prior[c, s] + law.logpdf(z))
        means.append(mean + K[:, :rows] @ np.linalg.solve(total, z - mean[:rows]))

    given, functions = (
        Conditioner(X[:rows], precision, covariances, rows, people, group),
        G.T[None, :, :, None],
    )
    found = Average(given, functions[:, :, :rows], stories, z[:, None])
    assert_allclose(found.chances.ravel(), softmax(logs), rtol=1e-6)
    assert_allclose(found.solve().values(X, functions).ravel(), softmax(logs) @ means, atol=1e-7)


@pytest.mark.parametrize("share", [0.0, 0.6])
def test_the_kernels_gradient_is_that_of_finite_differences(share):
    rng, n = np.random.default_rng(0), 40
    X, z, precision = rng.normal(size=(n, 3)), rng.normal(size=n), rng.uniform(0.5, 2, n)
    task, people = np.sort(rng.integers(3, size=n)), rng.integers(15, size=n)
    loadings = np.array([1, -0.8, 1.2])
    b = loadings[task]
    related, same, person = np.outer(b, b), 1.0 * (task[:, None] == task), people[:, None] == people

    def cost(logs):
        v, slopes, scales = np.split(np.exp(logs), [8, 11])
        terms = np.array([np.ones((n, n)), X * slopes**2 @ X.T, matern(X * scales, X * scales)])
        K = related * np.tensordot(v[:3], terms, 1) + same * np.tensordot(v[3:6], terms, 1)
        K += np.diag(v[6] / precision) + v[7] * person
        others = ~np.eye(n, dtype=bool)
        left = [K[i, o] @ np.linalg.solve(K[np.ix_(o, o)], z[o]) for i, o in enumerate(others)]
        errors = n / 2 * np.log(precision @ (z - left) ** 2)
        return share * errors - (1 - share) * stats.multivariate_normal(cov=K).logpdf(z)

    logs = rng.normal(-0.7, 0.4, 14)
    expected = [(cost(logs + step) - cost(logs - step)) / 2e-5 for step in 1e-5 * np.eye(14)]
    runs = np.bincount(task), np.outer(loadings, loadings), people
    found = _gradient(
        Columns.plain(X), z[:, None], precision, *runs, *np.split(np.exp(logs), [8, 11]), share
    )
    assert_allclose(found, expected, atol=2e-3)  # it works in single precision

"""Each shortcut against the long way round."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import Ridge

import taskscope as ts
from taskscope.advisor.judging.metrics import METRICS, Scenarios
from taskscope.advisor.judging.pooling import make_pools
from taskscope.advisor.judging.validation import validate
from taskscope.advisor.samples import prepare
from taskscope.advisor.softmax import fit_softmax
from taskscope.advisor.sources import ridge
from taskscope.advisor.target import classes as class_fits
from taskscope.advisor.target import numbers
from taskscope.advisor.target.hypotheses import Hypothesis, Priors
from taskscope.data.tasks.loading import load_tasks
from tests.advisor.made import SLOPES, shuffled, squared_error, table


def ridge_with_offsets(X, Y, tasks, weights, penalty):
    design = np.c_[X, np.eye(tasks.max() + 1)[tasks]]
    penalties = np.r_[np.full(X.shape[1], penalty), np.zeros(tasks.max() + 1)]
    weighted = design.T * weights
    return np.linalg.solve(weighted @ design + np.diag(penalties), weighted @ Y)[: X.shape[1]]


@pytest.mark.parametrize(("n", "d"), [(30, 4), (14, 25)], ids=["tall", "wide"])
def test_ridge_held_out_predictions_equal_refitting_without_each_row(n, d, monkeypatch):
    rng = np.random.default_rng(0)
    X, Y, tasks = rng.normal(size=(n, d)), rng.normal(size=(n, 2)), np.arange(n) % 2
    weights = np.array([0.5, 2.0])[tasks]
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([0.3]))
    centered = X - np.array([X[tasks == t].mean(axis=0) for t in (0, 1)])[tasks]
    penalty = 0.3 * (weights @ centered**2).sum() / min(d, n - 2)

    fit = ridge.fit_ridge(X, Y, tasks, weights)
    assert_allclose(fit.coefficients, ridge_with_offsets(X, Y, tasks, weights, penalty), atol=1e-9)
    for i in range(n):
        kept = np.arange(n) != i
        refit = ridge_with_offsets(X[kept], Y[kept], tasks[kept], weights[kept], penalty)
        expected = centered[i] @ refit + (X[i] - centered[i]) @ fit.coefficients
        assert_allclose(fit.held_out[i], expected, atol=1e-9)


def test_conjugate_gradients_on_sparse_rows_equal_the_direct_solution(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 30)) * (rng.uniform(size=(90, 30)) < 0.3)
    Y, tasks = X[:, :2] + rng.normal(size=(90, 2)), np.arange(90) // 45
    monkeypatch.setattr(ridge, "EXACT_LIMIT", 10)
    monkeypatch.setattr(ridge, "_ITERATIVE_PENALTIES", (2.0,))
    penalty = 2 * np.mean([X[tasks == t].var(axis=0).sum() for t in (0, 1)])
    fit = ridge.fit_ridge(scipy.sparse.csr_array(X), Y, tasks, np.ones(90))
    direct = ridge_with_offsets(X, Y, tasks, np.ones(90), penalty)
    assert_allclose(fit.coefficients, direct, atol=5e-3)


def test_evidence_and_predictions_equal_a_dense_gaussian_process(monkeypatch):
    rng = np.random.default_rng(0)
    n, amplitude = 25, 0.7
    features, experts = rng.normal(size=(n + 5, 6)) / 3, rng.normal(size=(2, n + 5))
    y = (experts[0] + features[:, 0] + rng.normal(size=n + 5) + 0.4)[:n]
    monkeypatch.setattr(numbers, "AMPLITUDES", np.array([amplitude]))
    monkeypatch.setattr(numbers, "_TEMPER", 1.0)
    hypotheses = [Hypothesis(k, 1.0, 0.05, 0.3, kernels=(0,)) for k in (0, 1)]
    posterior = numbers.fit_numbers(
        y[:, None], experts[:, :n, None], [features[:n]], Priors.of(hypotheses, 1)
    )
    predicted = posterior.predict(experts[:, n:, None], [features[n:]])

    centered, evidences = features - features[:n].mean(axis=0), []
    for k, expert in enumerate(experts):
        m, gap = expert - expert[:n].mean(), y - expert[:n]
        scale_variance = 0.05**2 / min(gap.var(), y.var())
        prior = amplitude * centered @ centered.T + 0.3**2 + scale_variance * np.outer(m, m)
        covariance = prior[:n, :n] + np.eye(n)
        solved = np.linalg.solve(covariance, gap)
        assert_allclose(predicted[k, :, 0], expert[n:] + prior[n:, :n] @ solved)
        evidences.append(-0.5 * (np.linalg.slogdet(covariance)[1] + n * np.log(gap @ solved)))
    assert_allclose(np.diff(posterior.log_evidence), np.diff(evidences))


def test_the_softmax_mode_equals_a_general_optimizers():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(2, 3, 40)), rng.integers(3, size=40)
    mean, variance = np.array([0, 0, 0, 1, 0.5]), np.array([1, 1, 1, 0.2, 0.5])

    def cost(theta):
        logits = theta[:3, None] + theta[3] * scores[0] + theta[4] * scores[1]
        fit = scipy.special.log_softmax(logits, axis=0)[labels, np.arange(40)].sum()
        return ((theta - mean) ** 2 / variance).sum() / 2 - fit

    mode, _, _ = fit_softmax(scores[None], np.eye(3)[labels].T, mean[None], variance[None])
    assert_allclose(mode[0], scipy.optimize.minimize(cost, mean).x, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_class_metrics_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    labels, shares = rng.integers(classes, size=80), rng.dirichlet(np.ones(80))
    p = rng.integers(1, 5, size=(80, classes)) + np.arange(classes) / 7  # with ties between rows
    p /= p.sum(axis=1, keepdims=True)
    Y, weight = np.eye(classes)[labels], {"sample_weight": shares}
    expected = {
        "brier": metrics.brier_score_loss(labels, p, scale_by_half=False, **weight),
        "log_loss": metrics.log_loss(labels, p, **weight),
        "accuracy": 1 - metrics.accuracy_score(labels, p.argmax(axis=1), **weight),
        "auc": 1 - metrics.roc_auc_score(Y, p, **weight),
    }
    for name, value in expected.items():
        truth = Scenarios(Y[None], shares[None], np.zeros(1))
        assert METRICS[name].losses(p[None], truth).item() == pytest.approx(value), name


def test_expected_numeric_losses_equal_a_simulation():
    rng = np.random.default_rng(0)
    means, predictions = rng.normal(size=(2, 20, 1))
    errors = means - predictions + rng.logistic(scale=np.sqrt(3 * 0.5) / np.pi, size=(20, 50_000))
    for name, value in {"mse": (errors**2).mean(), "mae": np.abs(errors).mean()}.items():
        found = METRICS[name].losses(predictions[None], Scenarios.certain(means, 0.5)).item()
        assert found == pytest.approx(value, rel=0.01)


def test_the_gradient_in_the_weights_equals_finite_differences():
    sources = [table(80, 1), table(50, 2, slopes=SLOPES[::-1])]
    problem = prepare(load_tasks(table(30, 0), sources, label="y"))
    validation = validate(problem.target, problem.sources, seed=0)
    pool = make_pools(validation, problem.sources, np.ones(2, dtype=bool), 0)[0]
    weights, wanted = np.array([0.4, 0.1]), np.ones((len(pool.held_out), 1))
    numeric = scipy.optimize.approx_fprime(weights, lambda w: pool.misfit(w, wanted)[0])
    assert_allclose(pool.misfit(weights, wanted)[1], numeric, rtol=1e-4)


def test_leaving_each_source_out_equals_a_fit_at_the_raised_weights():
    sources = [table(rows, seed) for seed, rows in enumerate((80, 50, 200, 60), 1)]
    problem = prepare(load_tasks(table(30, 0), sources, label="y"))
    validation = validate(problem.target, problem.sources, seed=0)
    pool = make_pools(validation, problem.sources, np.ones(4, dtype=bool), 0)[0]
    weights, rows = np.array([0.9, 0.1, 0.4, 0.0]), pool.sources.rows
    for k, found in enumerate(pool.replacing(weights)):
        others = weights * (np.arange(4) != k)
        assert_allclose(
            found, pool.joint(np.minimum(others * (weights @ rows) / (others @ rows), 1))
        )


def test_the_shortcut_for_two_classes_equals_the_general_route():
    rng = np.random.default_rng(0)
    Y, second = np.eye(2)[rng.integers(2, size=30)], rng.uniform(0.05, 0.95, (3, 1, 30))
    p = np.concatenate([1 - second, second], axis=1).astype(np.float32)
    steps = rng.normal(size=(2, 3, 1, 30)).astype(np.float32)
    general = class_fits._try_steps(Y, p, np.concatenate([-steps, steps], axis=2))
    for found, expected in zip(class_fits._try_on_two_classes(Y, p, steps), general, strict=True):
        assert_allclose(found, expected, atol=1e-3)


def test_pooled_gain_covers_a_brute_force_pooled_fit():
    target, unseen = table(100, 0), table(5000, 9)
    sources = {
        "same": table(300, 1, offset=3.0),
        "half right": table(300, 2, slopes=SLOPES * (np.arange(10) % 2)),
        "shuffled": shuffled(table(100, 3)),
    }
    found = ts.advise(target, sources, label="y").sources
    alone = squared_error(ts.advise(target, [], label="y").model, unseen)
    for name, source in sources.items():
        rows = pd.concat([target.assign(other=0), source.assign(other=10)])
        fitted = Ridge().fit(rows.drop(columns="y"), rows["y"])
        errors = fitted.predict(unseen.drop(columns="y").assign(other=0)) - unseen["y"]
        truth = 1 - (errors**2).mean() / alone
        assert found.loc[name, "pooled_low"] < truth < found.loc[name, "pooled_high"], name


@pytest.mark.parametrize("classes", [0, 2])
def test_a_held_out_prediction_equals_a_fit_that_never_had_the_rows_labels(classes):
    sources = [table(200, seed, classes=classes) for seed in (1, 2)]
    problem = prepare(load_tasks(table(30, 0, classes=classes), sources, label="y"))
    validation = validate(problem.target, problem.sources, seed=0)
    hearing, fit = validation.hearing, validation.fits[0]
    hearing.target.responses[fit.fold.test] = np.nan
    posterior = hearing.fit(fit.fold.train)
    assert_allclose(hearing.predict(posterior, fit.fold.test), fit.hypotheses)

    mixed = np.tensordot(hearing.weights(posterior).toarray()[-1], fit.hypotheses, 1)
    collapsed = hearing.predictor(posterior, -1).predict(problem.target.rows[fit.fold.test])
    assert_allclose(
        collapsed, scipy.special.softmax(mixed, axis=1) if classes else mixed, atol=1e-6
    )


def test_auc_by_fold_counts_the_pairs_within_folds():
    rng = np.random.default_rng(0)
    labels, p, folds = rng.integers(2, size=30), rng.integers(1, 6, 30) / 6, np.arange(30) // 10
    pairs = (folds[:, None] == folds) & (labels[:, None] > labels)
    wrong = ((p[:, None] < p) + 0.5 * (p[:, None] == p))[pairs].mean()
    metric, truth = METRICS["auc"].by_fold([10, 10, 10]), Scenarios.certain(np.eye(2)[labels])
    assert metric.losses(np.c_[1 - p, p][None], truth).item() == pytest.approx(wrong)

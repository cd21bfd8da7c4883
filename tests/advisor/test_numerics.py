"""Each shortcut against the long way round."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import taskscope as ts
from taskscope.advisor.averaging import candidates, evidence, gaussian_process
from taskscope.advisor.averaging.prior import as_rows
from taskscope.advisor.learners import glm, principal_axes, ridge
from taskscope.advisor.learners.kernels import Kernel, KernelSum
from taskscope.advisor.learners.matern_sums import MaternSums
from taskscope.advisor.learners.random_effects import fit_random_effects
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.likelihoods import for_classes
from taskscope.advisor.likelihoods.metrics import METRICS, Scenarios
from taskscope.advisor.preparation.problem import prepare
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.fitting import Pooled
from taskscope.advisor.validation.cross_validation import validate
from taskscope.advisor.validation.pooling import make_pools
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


@pytest.mark.parametrize("unit", [1e-45, 1.0, 1e40])
@pytest.mark.parametrize("limit", [10, 1000], ids=["iterative", "exact"])
def test_ridge_on_single_precision_rows_equals_the_direct_solution(monkeypatch, limit, unit):
    rng = np.random.default_rng(0)
    X, factors = rng.normal(1, size=(90, 30)).astype(np.float32), rng.uniform(0.5, 2, (90, 1))
    scaled, tasks = X * factors, np.arange(90) // 45
    Y = scaled[:, :2] + rng.normal(size=(90, 2))
    monkeypatch.setattr(ridge, "EXACT_LIMIT", limit)
    monkeypatch.setattr(ridge, "_ITERATIVE_PENALTIES", (2.0,))
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([2 * 30 / 90]))
    penalty = 2 * np.mean([scaled[tasks == t].var(axis=0).sum() for t in (0, 1)])
    fit = ridge.fit_ridge(X, unit * Y, tasks, np.ones(90), factors=factors)
    direct = ridge_with_offsets(scaled, Y, tasks, np.ones(90), penalty)
    assert_allclose(fit.coefficients / unit, direct, atol=5e-3)


@pytest.mark.parametrize("block", [2048, 7], ids=["whole", "in blocks"])
def test_evidence_and_predictions_equal_a_dense_gaussian_process(monkeypatch, block):
    monkeypatch.setattr(principal_axes, "ROWS_AT_ONCE", block)
    rng = np.random.default_rng(0)
    n, amplitude = 25, 0.7
    features, experts = rng.normal(size=(n + 5, 6)) / 3, rng.normal(size=(2, n + 5))
    y = (experts[0] + features[:, 0] + rng.normal(size=n + 5) + 0.4)[:n]
    monkeypatch.setattr(gaussian_process, "AMPLITUDES", np.array([amplitude]))
    monkeypatch.setattr(evidence, "TEMPER", 1.0)
    monkeypatch.setattr(evidence, "LINEAR_ROWS", np.inf)
    prior = {"scale_spread": 0.05, "intercepts": np.zeros(1), "offset_spread": 0.3}
    both = tuple(candidates.Candidate("single", np.ones(1), (0,), k, **prior) for k in (0, 1))
    none = as_rows([], 2)
    found = candidates.CandidateSet(both, (), (Kernel("standard"),), none, none, none, ())
    sample = Sample(Rows(y, y, 0, y), y[:, None], for_classes(0), np.ones(n))
    posterior = evidence.fit_candidates(found, sample, experts[:, :n, None], [features[:n]])
    predicted = posterior.scores(experts[:, n:, None], [features[n:]])

    centered, evidences = features - features[:n].mean(axis=0), []
    for k, expert in enumerate(experts):
        m, gap = expert - expert[:n].mean(), y - expert[:n]
        noise = min(gap.var(), y.var())
        prior = amplitude * centered @ centered.T + (0.3**2 + 0.05**2 * np.outer(m, m)) / noise
        covariance = prior[:n, :n] + np.eye(n)
        solved = np.linalg.solve(covariance, gap)
        assert_allclose(predicted[k, :, 0], expert[n:] + prior[n:, :n] @ solved)
        volume = np.linalg.slogdet(covariance)[1]
        evidences.append(-0.5 * (volume + (n - 1) * np.log(gap @ solved)))
    assert_allclose(np.diff(posterior.log_evidence), np.diff(evidences))


@pytest.mark.parametrize(("classes", "shift"), [(3, 0.0), (2, 0.0), (2, -7.0)])
def test_the_mode_of_a_small_model_equals_a_general_optimizers(classes, shift):
    """With the shift, 2% of the labels are positive."""
    rng, likelihood = np.random.default_rng(0), for_classes(classes)
    width, tasks = likelihood.width, np.arange(400) // 200
    predictors, weights = 2 * rng.normal(size=(2, 400, width)), rng.uniform(0.5, 1.5, 400)
    chances = likelihood.mean(predictors[0] + shift)
    labels = (rng.random((400, 1)) > chances.cumsum(axis=1)).sum(axis=1)

    def cost(theta):
        logits = theta[2:].reshape(2, width)[tasks] + np.tensordot(theta[:2], predictors, 1)
        logits = np.c_[0 * logits, logits] if classes == 2 else logits
        fit = scipy.special.log_softmax(logits, axis=1)[np.arange(400), labels] @ weights
        return (theta[2:] ** 2).sum() / 18 + ((theta[:2] - 0.5) ** 2).sum() / 0.5 - fit

    prior = glm.NormalPrior.single(np.zeros(width), 3.0, np.full(2, 0.5), 0.5)
    Y = np.eye(classes)[labels]
    fit = glm.fit_glm(likelihood, Y, weights, predictors[None], prior, tasks=tasks)
    best = scipy.optimize.minimize(cost, np.zeros(2 + 2 * width)).x
    assert_allclose(np.r_[fit.slopes[0], fit.intercepts.ravel()], best, atol=2e-3)


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(glm, "_MOST_STEPS", 1)
    Y, values = np.eye(2)[(np.arange(100) < 2) * 1], np.zeros((1, 100, 1))
    with pytest.warns(ConvergenceWarning, match="without converging"):
        glm.fit_intercepts(for_classes(2), Y, np.ones(100), values)


def test_held_out_effects_of_levels_are_those_of_ridge_without_the_row(monkeypatch):
    monkeypatch.setattr("taskscope.advisor.learners.random_effects._SHRINKAGES", np.array([2.0]))
    rng = np.random.default_rng(0)
    codes, y = rng.integers(8, size=40), rng.normal(size=40)
    (effects,), held_out = fit_random_effects(codes[:, None], y[:, None], np.ones(40))
    peer, X = Ridge(2.0, fit_intercept=False), np.eye(8)[codes]
    assert_allclose(effects[:, 0], peer.fit(X, y).coef_)
    assert_allclose(held_out[:, 0], cross_val_predict(peer, X, y, cv=40))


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
    design, fit = validation.design, validation.fits[0]
    design.target.labels[fit.fold.test] = np.nan
    averages = design.fit(fit.fold.train)
    assert_allclose(averages.responses(averages.candidate_scores(fit.fold.test)), fit.models)
    collapsed = averages.predictor(-1).predict(problem.target.rows[fit.fold.test])
    assert_allclose(collapsed, fit.models[-1], atol=1e-6)


def test_auc_by_fold_counts_the_pairs_within_folds():
    rng = np.random.default_rng(0)
    labels, p, folds = rng.integers(2, size=30), rng.integers(1, 6, 30) / 6, np.arange(30) // 10
    pairs = (folds[:, None] == folds) & (labels[:, None] > labels)
    wrong = ((p[:, None] < p) + 0.5 * (p[:, None] == p))[pairs].mean()
    metric, truth = METRICS["auc"].by_fold([10, 10, 10]), Scenarios.certain(np.eye(2)[labels])
    assert metric.losses(np.c_[1 - p, p][None], truth).item() == pytest.approx(wrong)


def test_stacking_equals_non_negative_least_squares():
    rng = np.random.default_rng(0)
    truth, shared = rng.normal(size=(2, 20_000))
    predictors = np.array([shared, truth + shared, truth + rng.normal(size=len(truth))])
    predictors -= predictors.mean(axis=1, keepdims=True)
    frame = pd.DataFrame({"x": shared, "y": truth + 0.3 * rng.normal(size=len(truth))})
    sample = prepare(load_tasks(frame, label="y")).target
    pooled = Pooled(sample, np.zeros(len(sample), dtype=int))
    factors, _ = pooled.stack(list(predictors[..., None]), np.zeros((len(sample), 1)))
    expected = scipy.optimize.nnls(predictors.T, frame["y"] - frame["y"].mean())[0]
    np.testing.assert_allclose(factors, expected, atol=0.002)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_matern_terms_together_equal_each_kernel_on_its_own_points(form):
    rng = np.random.default_rng(0)
    X, none = form(rng.normal(size=(700, 5))), np.zeros((700, 0), dtype=int)
    rows, projection = Rows(X, X, 5, none), rng.normal(size=(5, 2))
    kernels = [
        Kernel("standard", 1.0, 0.6, spread=7.0),
        Kernel("standard", 1.0, projection=projection, rest=0.3),
        Kernel("standard", 1.0, projection=projection),
    ]
    if form is np.asarray:
        kernels.append(Kernel("standard", 1.0, relevance=rng.uniform(size=5)))
    sums = [KernelSum(k, k.points(rows[:50]), none[:50], rng.normal(size=(50, 2))) for k in kernels]
    expected = 0
    for one in sums:
        distances = metrics.pairwise_distances(one.kernel.points(rows), one.anchors)
        r = np.sqrt(3 / one.kernel.spread) * distances / one.kernel.length
        expected += ((1 + r) * np.exp(-r)) @ one.weights
    assert_allclose(MaternSums.of(sums).predict(X), expected, atol=1e-9)

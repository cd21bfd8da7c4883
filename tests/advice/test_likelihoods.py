"""The one Laplace routine, for every likelihood, against statsmodels and quadrature."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import taskscope as ts
from taskscope.data.tasks.loading import load_tasks
from taskscope.engine.conditioning import condition
from taskscope.engine.laplace import Observed
from taskscope.engine.likelihoods import choose_likelihood
from taskscope.engine.likelihoods.metrics import METRICS, Scenarios
from taskscope.engine.likelihoods.survival import Histories
from taskscope.engine.prior import Design
from taskscope.engine.sample import Sample
from taskscope.engine.target import Covariances, Stories
from tests.advice.made import GRADES, SLOPES, WITH_SHARES, outcome, plain_rows, table

FEATURES = [f"x{k}" for k in range(5)]


def sample_of(frame, weights=1.0, **keywords):
    tasks = load_tasks(frame, label="y", **keywords)
    likelihood, rows = choose_likelihood(tasks), plain_rows(frame[FEATURES].to_numpy())
    return Sample(rows, likelihood.labels(tasks.target), likelihood, weights * np.ones(len(frame)))


def posterior(sample, X, variance, level):
    """The slopes and the scores under normal priors of these variances, at unit dispersion."""
    none, design = np.zeros((1, 0)), Design(X, np.zeros((0, len(X), sample.likelihood.width)))
    covariances = Covariances(np.full((1, X.shape[1]), variance), np.ones((1, 1)))
    stories = Stories(none, none, np.array([level]), np.array([1e9]), np.zeros((1, 1)), None)
    found = condition(sample, Observed.of(sample), design, (covariances, stories), shape_spread=3)
    return found.solution.theta[0], found.scores(design), found


def flat_fit(frame, weights=1.0, **keywords):
    """The likelihood's own maximum in the five features."""
    sample = sample_of(frame, 1e4 * weights, **keywords)
    return sample, *posterior(sample, sample.rows.standard, 1e4, 1e4)[:2]


@pytest.mark.parametrize("case", ["normal", "count", "tweedie", "gamma"])
def test_numbers_fit_as_statsmodels_does(case):
    kind = "count" if case == "count" else "positive"
    frame = outcome(kind, 300, 0)
    frame = frame[frame["y"] > 0] if case == "gamma" else frame
    weights, log = np.random.default_rng(0).uniform(0.5, 2, len(frame)), sm.families.links.Log()
    family = {
        "normal": sm.families.Gaussian(),
        "count": sm.families.Poisson(),
        "tweedie": sm.families.Tweedie(log, 1.5),
        "gamma": sm.families.Gamma(log),
    }[case]
    exposure = frame["years"] if case == "count" else None
    theirs = sm.GLM(
        frame["y"], sm.add_constant(frame[FEATURES]), family, exposure=exposure, var_weights=weights
    ).fit(tol=1e-12)
    sample, slopes, scores = flat_fit(
        frame, weights, **({} if case == "normal" else WITH_SHARES[kind])
    )
    assert_allclose(slopes[:, 0], theirs.params[1:], atol=1e-3)
    likelihood = sample.likelihood
    means = likelihood.mean(scores)
    assert_allclose(likelihood.prediction(means) * frame.get("years", 1), theirs.mu, rtol=3e-3)
    squares = (sample.responses - means) ** 2 / likelihood.variance(means)
    pearson = weights * likelihood.precision(sample.labels) @ squares[:, 0]
    assert_allclose(pearson, theirs.pearson_chi2, rtol=1e-2)


def test_successes_fit_as_statsmodels_does():
    frame = outcome("share", 300, 0)
    outcomes, X = np.c_[frame["y"], frame["sown"] - frame["y"]], sm.add_constant(frame[FEATURES])
    theirs = sm.GLM(outcomes, X, sm.families.Binomial()).fit()
    sample, _, scores = flat_fit(frame, trials="sown")
    means = sample.likelihood.mean(scores)
    assert_allclose(means[:, 0], theirs.mu, atol=1e-4)
    truth = Scenarios.certain(sample.responses, weights=sample.response_weights)
    deviance = METRICS["binomial_deviance"].losses(means[None], truth).item()
    assert deviance == pytest.approx(theirs.deviance / frame["sown"].sum())


def test_costs_with_an_exposure_fit_as_statsmodels_does():
    frame = outcome("positive", 300, 0).assign(years=np.linspace(0.1, 2, 300))
    X, family = sm.add_constant(frame[FEATURES]), sm.families.Tweedie(sm.families.links.Log(), 1.5)
    theirs = sm.GLM(frame["y"] / frame["years"], X, family, var_weights=frame["years"]).fit()
    sample, _, scores = flat_fit(frame, kind="positive", exposure="years")
    likelihood = sample.likelihood
    assert_allclose(likelihood.prediction(likelihood.mean(scores)), theirs.mu, rtol=3e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_fit_as_statsmodels_does(classes):
    frame = table(400, 0, slopes=SLOPES[:5], noise=1.5, classes=classes)
    theirs = sm.MNLogit(frame["y"], sm.add_constant(frame[FEATURES])).fit(disp=0)
    sample, _, scores = flat_fit(frame)
    assert_allclose(sample.likelihood.mean(scores), theirs.predict(), atol=1e-3)


def test_grades_fit_as_a_logit_of_each_step_does():
    frame = outcome("ordinal", 300, 0)
    grade = frame["y"].map(GRADES.index).to_numpy()
    rows, steps = np.nonzero(grade[:, None] >= np.arange(3))
    design = np.c_[np.eye(3)[steps], frame[FEATURES].to_numpy()[rows]]
    theirs = sm.Logit(grade[rows] > steps, design).fit(disp=0)
    sample, slopes, scores = flat_fit(frame, order=GRADES)
    intercepts = (scores - sample.rows.standard @ slopes)[0]
    assert_allclose(np.r_[intercepts, slopes[:, 0]], theirs.params, atol=1e-4)


def test_hazard_ratios_and_curves_are_close_to_coxs():
    frame = outcome("survival", 1500, 0)
    theirs = sm.PHReg(frame["y"], frame[FEATURES], status=frame["died"]).fit()
    sample, slopes, scores = flat_fit(frame, event="died")
    assert_allclose(-slopes[:, 0], theirs.params, atol=0.02)
    at, intercepts = np.array([3.0, 8.0, 14.0]), (scores - sample.rows.standard @ slopes)[:1]
    baseline = np.exp(-theirs.baseline_cumulative_hazard_function[0](at))
    assert_allclose(sample.likelihood.survival(intercepts, at)[0], baseline, atol=0.02)


@pytest.mark.parametrize("kind", ["regression", "classification", *WITH_SHARES])
def test_the_posterior_of_a_slope_is_near_that_by_quadrature(kind):
    frame = (
        outcome(kind, 80, 0) if kind in WITH_SHARES else table(80, 0, classes=2 * (kind[0] == "c"))
    )
    sample = sample_of(frame, **WITH_SHARES.get(kind, {}))
    X, grid = sample.rows.standard[:, :1], np.linspace(-3, 3, 1201)
    slopes, scores, found = posterior(sample, X, 0.1, 1e-9)
    others = scores - X @ slopes
    logs = sample.likelihood.log_density(sample.labels, others + grid[:, None, None] * X).sum(1)
    logs -= grid**2 / 0.2
    chances = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    mean = chances @ grid
    spread = np.sqrt(chances @ (grid - mean) ** 2)
    root = found.average.posterior_root(np.ones((1, 1)), np.zeros((0, 1, 1)))
    assert abs(slopes.item() - mean) < 0.1 * spread
    assert np.linalg.norm(root) == pytest.approx(spread, rel=0.1)


def test_kaplan_meier_equals_statsmodels():
    frame = outcome("survival", 200, 0).assign(y=lambda rows: rows["y"].round())
    weights = np.random.default_rng(0).integers(1, 4, 200)
    theirs = sm.SurvfuncRight(frame["y"], frame["died"], freq_weights=weights)
    rows = Histories.of(load_tasks(frame, label="y", event="died").target)
    ours = rows.curve(theirs.surv_times, weights)
    assert_allclose(ours, theirs.surv_prob, atol=1e-12)


@pytest.fixture(scope="module")
def many_grades():
    """400 grades, of which the 100th has a third of the rows."""
    frame = table(3000, 0)
    grade = (frame["y"].rank() / 5.001).astype(int)
    return frame.assign(y=grade.where(grade < 100, (grade - 200).clip(100)))


def test_many_grades_fit_as_a_logit_of_each_band_does(many_grades):
    sample, slopes, _ = flat_fit(many_grades, order=range(400))
    cuts = sample.likelihood.cuts
    band = np.searchsorted(cuts, many_grades["y"])
    rows, steps = np.nonzero(band[:, None] >= np.arange(len(cuts)))
    design = np.c_[np.eye(len(cuts))[steps], many_grades[FEATURES].to_numpy()[rows]]
    theirs = sm.Logit(band[rows] > steps, design).fit(disp=0)
    assert len(cuts) < 45
    assert_allclose(slopes[:, 0], theirs.params[-5:], atol=2e-3)


def test_bands_keep_the_shares_of_rare_and_common_grades(many_grades, tmp_path):
    advice = ts.advise(many_grades, label="y", order=range(400))
    advice.save(tmp_path / "model")
    chances = ts.load_model(tmp_path / "model").predict_proba(many_grades).mean(axis=0)
    shares = np.bincount(many_grades["y"]) / len(many_grades)
    assert_allclose(chances.cumsum(), shares.cumsum(), atol=0.02)
    assert chances[[99, 101]].max() < 0.005 < 0.3 < chances[100]

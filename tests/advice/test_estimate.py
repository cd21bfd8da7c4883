"""`estimate`, against published values, other libraries, brute force and simulation."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit

import taskscope as ts
from taskscope.advice.estimate.borrowing import Prior, Target, interval
from taskscope.advice.estimate.findings import BINOMIAL, NORMAL, Finding, Study
from taskscope.report import html

# Placebo arms of eight trials in ankylosing spondylitis (Baeten et al. 2013).
PLACEBO = pd.DataFrame(
    {"trials": [107, 44, 51, 39, 139, 20, 78, 35], "successes": [23, 12, 19, 9, 39, 6, 9, 10]}
)


def trial(rows, seed, *, effect=0.5, level=0.0, age=0.0):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(age, 1, rows), np.arange(rows) % 2
    score, years = level + effect * arm + 0.5 * x, rng.uniform(1, 3, rows)
    times = rng.weibull(2, rows) * np.exp(-score / 2)
    columns = {"age": x, "arm": arm, "y": score + rng.normal(size=rows) * (1 + arm / 2)}
    columns |= {"cured": rng.random(rows) < expit(score), "years": years}
    columns |= {"falls": rng.poisson(years * np.exp(score) * rng.gamma(4, 0.25, rows))}
    return pd.DataFrame(columns | {"time": np.minimum(times, 1.2), "died": times < 1.2})


def ends(result):
    return result.value, result.low, result.high


def codes(result):
    return [warning.code for warning in result.warnings]


def with_hc2(fit):
    """A generalized linear fit as its last weighted least squares, which has that covariance."""
    model, X = fit.model, fit.model.exog
    working = X @ np.asarray(fit.params) + (model.endog - fit.mu) * model.family.link.deriv(fit.mu)
    return sm.WLS(working, X, weights=model.weights).fit(cov_type="HC2")


TARGET, SOURCES = trial(120, 0), [trial(200, seed) for seed in range(1, 7)]
EFFECT = {"label": "y", "effect": "arm"}


def test_the_prior_from_eight_placebo_arms_is_the_reference_one():
    result = ts.estimate(None, PLACEBO)

    assert ends(result) == result.prior == pytest.approx((0.258, 0.111, 0.471), abs=1e-3)
    assert result.tau == pytest.approx(0.378, abs=2e-3)
    assert result.alone is None
    assert result.worth == pytest.approx(37.0, rel=0.02)  # the mean local information ratio


def test_the_worth_of_a_beta_prior_is_the_sum_of_its_parameters():
    means = np.linspace(-6, 3, 451)
    weights = stats.beta.pdf(expit(means), 6, 24) * expit(means) * expit(-means)
    prior = Prior(weights / weights.sum(), means, np.full(451, 0.02**2), 0 * means)

    assert prior.worth(BINOMIAL) == pytest.approx(30, rel=0.01)


def test_a_rare_event_stays_rare_in_the_prior():
    result = ts.estimate(None, pd.DataFrame({"successes": [4, 6, 5, 5], "trials": 10**5}))

    assert result.low < 5e-5 < result.value < result.high < 2e-4


@pytest.mark.parametrize("successes", [[23, 12, 19], [0, 1, 0]], ids=["common", "rare"])
def test_a_rate_is_that_of_brute_force(successes):
    trials, step = [107, 44, 51], 0.04
    theta, taus = np.arange(-16, 8, step), np.arange(0.02, 4.5, 0.04)
    likelihoods = stats.binom.pmf(np.c_[successes], np.c_[trials], expit(theta))
    prior, usual = np.zeros_like(theta), logit(np.add(successes, 0.5) / np.add(trials, 1)).mean()
    for tau in taus:
        kernel = np.exp(-((theta[:, None] - theta) ** 2) / (2 * tau**2))
        kernel /= kernel[300].sum()
        mu = stats.norm.pdf(theta, min(usual + 2, 0), 2) * (likelihoods @ kernel).prod(axis=0)
        prior += stats.halfnorm.pdf(tau) * mu @ kernel
    prior /= prior.sum() * step
    k = successes[1] // 3
    vague = np.sqrt(20 * expit(theta) * expit(-theta)) * stats.norm.pdf(0, scale=4)
    posterior = (0.7 * prior + 0.3 * vague) * stats.binom.pmf(k, 20, expit(theta))
    posterior /= posterior.sum()
    limits = expit(np.interp([0.025, 0.975], np.cumsum(posterior), theta + step / 2))
    limits[0] *= k > 0

    lines = pd.DataFrame({"successes": successes, "trials": trials})
    result = ts.estimate({"successes": k, "trials": 20}, lines, robust=0.3)

    assert ends(result) == pytest.approx((posterior @ expit(theta), *limits), rel=0.03, abs=2e-4)


@pytest.mark.parametrize(
    ("worth", "weight", "width", "coverage"),
    [(1, 0.2, 0.76, 0.82), (1, 0.5, 0.83, 0.90), (3, 0.2, 0.62, 0.73), (3, 0.5, 0.75, 0.87)],
)
def test_what_borrowing_costs_is_the_reference_table(worth, weight, width, coverage):
    # That table's vague part is normal, so it is a part of the prior here.
    prior = Prior(*np.array([[1 - weight, weight], [0, 0], [1 / worth, 16], [0, 0]]))
    nodes, shares = np.polynomial.hermite_e.hermegauss(21)
    targets = [Target(Study(Finding(y, 1)), NORMAL) for y in nodes]
    widths = [np.ptp(interval(t.edges, t.posterior(prior, None, 1e-9), 0.95)) for t in targets]

    assert np.average(widths, weights=shares) / 3.92 == pytest.approx(width, abs=0.007)
    covered = targets[0].coverage(prior, None, [1e-9], 0.95)[2]
    assert covered.min() == pytest.approx(coverage, abs=0.006)


@pytest.mark.parametrize("both", [False, True], ids=["controls", "controls and effect"])
def test_the_lowest_coverage_with_outside_controls_is_that_of_a_simulation(both):
    rho, sharp = -0.7, Prior(*np.array([[1.0], [0], [0.1], [0]]))
    own = sharp if both else None

    def target(y, a):
        found = {"own": Finding(y, 1), "level": Finding(a, 1), "correlation": rho}
        return Target(Study(**found), NORMAL)

    def covers(truth, level):
        noise = stats.qmc.MultivariateNormalQMC([0, 0], [[1, rho], [rho, 1]], rng=0).random(512)
        drawn = [target(truth + y, level + a) for y, a in noise]
        found = np.array([interval(t.edges, t.posterior(own, sharp, 0.3), 0.95) for t in drawn])
        return np.mean((found[:, 0] < truth) & (truth < found[:, 1]))

    _, conflicts, covered = target(0, 0).coverage(own, sharp, [0.3], 0.95)
    worst = conflicts[covered.argmin()]
    places = [(worst, np.sign(-worst) * size) for size in (1, 2, 3)] if both else [(0, worst)]

    assert covered.min() < 0.9
    assert min(covers(*place) for place in places) == pytest.approx(covered.min(), abs=0.025)


@pytest.mark.parametrize("kind", ["successes", "events"])
def test_the_lowest_coverage_of_a_rate_is_that_of_every_possible_count(kind):
    counts = np.arange(13 if kind == "successes" else 26)
    if kind == "successes":
        found = [ts.estimate({"successes": k, "trials": 12}, PLACEBO) for k in counts]
        rates = np.linspace(0.001, 0.999, 2000)
        chances = stats.binom.pmf(counts[:, None], 12, rates)
    else:
        lines, keywords = [{"y": 200, "years": 100}] * 4, {"label": "y", "exposure": "years"}
        found = [ts.estimate({"y": k, "years": 2.5}, lines, **keywords) for k in counts]
        rates = np.linspace(0.001, 6, 2000)
        chances = stats.poisson.pmf(counts[:, None], 2.5 * rates)
    covered = np.array([(one.low <= rates) & (rates <= one.high) for one in found])

    assert {one.worst_coverage for one in found} == {found[0].worst_coverage}
    assert found[0].worst_coverage == pytest.approx((chances * covered).sum(axis=0).min(), abs=0.01)
    assert found[0].worst_coverage > 0.8
    assert found[0].robust < 0.7


def test_alone_a_mean_a_rate_and_a_difference_are_the_classical_ones():
    arms = [TARGET["y"][TARGET["arm"] == arm] for arm in (1, 0)]
    cured = sm.stats.proportion_confint(TARGET["cured"].sum(), 120, method="jeffreys")

    mean, rate = (ts.estimate(TARGET, label=label) for label in ("y", "cured"))
    assert ends(mean)[1:] == pytest.approx(stats.ttest_1samp(TARGET["y"], 0).confidence_interval())
    assert ends(rate) == pytest.approx((TARGET["cured"].mean(), *cured))
    welch = stats.ttest_ind(*arms, equal_var=False).confidence_interval()
    assert ends(ts.estimate(TARGET, **EFFECT))[1:] == pytest.approx(welch, abs=1e-4)


@pytest.mark.parametrize("quantity", ["difference", "odds ratio", "rate ratio", "hazard ratio"])
def test_alone_an_adjusted_effect_is_that_of_statsmodels(quantity):
    X, rows = sm.add_constant(TARGET[["arm", "age"]]).to_numpy(), TARGET
    if quantity == "difference":
        keywords, fit = {"label": "y"}, sm.OLS(rows["y"], X).fit(cov_type="HC2", use_t=True)
    elif quantity == "odds ratio":
        keywords, fit = {"label": "cured"}, sm.Logit(rows["cured"], X).fit(disp=False)
    elif quantity == "rate ratio":
        model = sm.GLM(rows["falls"], X, sm.families.Poisson(), exposure=rows["years"])
        keywords, fit = {"label": "falls", "exposure": "years"}, with_hc2(model.fit())
    else:
        keywords = {"label": "time", "event": "died"}
        fit = sm.PHReg(rows["time"], X[:, [2, 1]], rows["died"]).fit()

    result = ts.estimate(rows, effect="arm", adjust="age", **keywords)

    found = ends(result) if quantity == "difference" else np.log(ends(result))
    expected = np.asarray(fit.params)[1], *np.asarray(fit.conf_int())[1]
    assert result.quantity == quantity
    assert found == pytest.approx(expected, abs=0.03 if quantity == "hazard ratio" else 3e-3)


def test_agreeing_sources_narrow_the_interval_and_conflicting_ones_are_let_go():
    near = ts.estimate(TARGET, SOURCES, **EFFECT)
    far = ts.estimate(TARGET, [trial(200, seed, effect=4) for seed in range(1, 7)], **EFFECT)
    drawn = [ts.estimate(trial(120, seed), SOURCES, **EFFECT) for seed in range(10, 20)]

    assert np.mean([(r.high - r.low) / (r.alone.high - r.alone.low) for r in drawn]) < 0.8
    assert np.mean([result.worth for result in drawn]) > 60
    assert near.worst_coverage == near.coverage["coverage"].min() >= 0.85
    assert not near.warnings
    assert ends(far) == pytest.approx(far.alone, abs=0.01)
    assert far.worth < 2
    assert codes(far) == ["conflict"]
    assert (far.sources["conflict"] > 5).all()


def test_even_sources_without_any_error_leave_the_coverage_bounded():
    result = ts.estimate(TARGET, [{"estimate": 0.5, "standard_error": 1e-4}] * 30, **EFFECT)

    assert result.robust > 0.3
    assert 0.85 <= result.worst_coverage < 0.9


@pytest.mark.parametrize(("count", "least"), [(1, 0.5), (3, 0.25), (9, 0.1)])
def test_the_fewer_the_sources_the_likelier_a_target_of_another_kind(count, least):
    lines = [{"estimate": 0.0, "se": 3.0}] * count  # too vague for the coverage to set the weight

    assert ts.estimate({"estimate": 0.0, "se": 1.0}, lines).robust == least


def test_one_source_in_gross_conflict_hardly_pulls():
    outside = SOURCES[0].query("arm == 0")
    for errors, most in [(6, 0.06), (12, 0.02)]:  # in standard errors
        shifted = outside.assign(y=outside["y"] + errors * TARGET["y"][::2].sem())
        result = ts.estimate(TARGET, [shifted], **EFFECT)
        assert abs(result.value - result.alone.value) < most * (result.high - result.low) / 3.92


@pytest.mark.parametrize("effect", ["arm", None])
def test_successes_and_trials_are_adjusted_as_their_rows_are(effect):
    def counts(rows):
        return rows.groupby(["arm", "band"])["cured"].agg(cured="sum", n="size").reset_index()

    # Every cell has the rate of a logistic model, so the counts are not overdispersed.
    def study(sizes, arms):
        cells = [
            pd.DataFrame({"arm": arm, "band": band, "cured": np.arange(size) < size * rate})
            for arm in arms
            for band, size, rate in zip(
                "abc", sizes, np.roll([2, 3, 4, 4.8], -arm) / 6, strict=False
            )
        ]
        return pd.concat(cells, ignore_index=True)

    target = study([30, 60, 30], [0, 1] if effect else [0])
    sources = [study([240, 60, 30], [0]), study([30, 90, 120], [0, 1] if effect else [0])]
    keywords = {"label": "cured", "effect": effect, "adjust": "band"}
    rows = ts.estimate(target, sources, **keywords)
    found = ts.estimate(counts(target), list(map(counts, sources)), **keywords, trials="n")

    numbers = ["rows", "value", "low", "high"]
    assert found.sources[numbers].to_numpy() == pytest.approx(rows.sources[numbers], rel=0.01)
    assert found.sources["value"].iloc[0] == pytest.approx(0.5, abs=0.002)  # unadjusted, 0.39
    assert (found.rows, found.adjust, codes(found)) == (len(target), ("band",), [])
    if effect:
        assert ends(found) == pytest.approx(ends(rows), rel=0.01)


def test_adjusted_successes_and_trials_are_the_robust_binomial_fit_of_statsmodels():
    rng = np.random.default_rng(0)
    rows = TARGET.assign(n=rng.integers(0, 30, 120), p=expit(TARGET["y"] / 2))
    rows = rows.assign(
        hits=rng.binomial(rows["n"], rows["p"]) * np.where(rows.index % 9, 1, np.nan)
    )
    known = rows.dropna().query("n > 0")
    outcomes, X = np.c_[known["hits"], known["n"] - known["hits"]], known[["arm", "age"]]
    fit = sm.GLM(outcomes, sm.add_constant(X), sm.families.Binomial()).fit()
    reach = 1.96 * with_hc2(fit).bse[1]

    result = ts.estimate(rows, label="hits", trials="n", effect="arm", adjust="age")

    assert np.log(ends(result)) == pytest.approx(fit.params["arm"] + np.r_[0, -reach, reach], 1e-2)
    assert result.rows == known["n"].sum()


@pytest.mark.parametrize("effect", [None, "arm"])
@pytest.mark.parametrize("recurrent", [True, False], ids=["overdispersed", "first events"])
def test_the_error_of_a_rate_over_unequal_exposures_is_its_spread_over_studies(effect, recurrent):
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    years, times = rng.lognormal(size=(2000, 400)), rng.exponential(size=(2000, 400))
    y = rng.poisson(3 * years * times) if recurrent else times < years
    years = years if recurrent else np.minimum(years, times)
    rates = [np.log((y @ rows) / (years @ rows)) for rows in (np.ones(400), 1 - arm, arm)]
    tables = [pd.DataFrame({"y": 1 * y[k], "years": years[k], "arm": arm}) for k in range(15)]

    found = [ts.estimate(one, label="y", exposure="years", effect=effect) for one in tables]

    error = np.mean([np.log(one.high / one.low) / 3.92 for one in found])
    assert error == pytest.approx(np.std(rates[2] - rates[1] if effect else rates[0]), rel=0.15)


def test_published_lines_are_pooled_only_by_the_column_study():
    expected = ends(ts.estimate(None, PLACEBO))
    for words in ["placebo", list("aabcdefg"), list("abcdefgh")]:
        assert ends(ts.estimate(None, PLACEBO.assign(author=words))) == expected
    assert len(ts.estimate(None, PLACEBO.assign(study=list("aabcdefg"))).sources) == 7
    controls = ts.estimate(TARGET, PLACEBO.assign(arm=0), label="cured", effect="arm")
    assert len(controls.sources) == 8

    pairs = PLACEBO.assign(drug="x", trial=np.arange(8) // 2, arm=np.arange(8) % 2)
    assert len(ts.estimate(None, pairs.assign(by=list("aabbccdd")), effect="arm").sources) == 4
    with pytest.raises(ts.InputError, match="column named 'study'"):
        ts.estimate(None, pairs, effect="arm")


def test_the_events_are_counted_for_the_reader():
    result = ts.estimate(TARGET, label="time", event="died")

    assert f"counted {TARGET['died'].sum()} events" in html(result)


def test_a_published_target_is_shown_with_its_warnings():
    lines = [{"estimate": 9.0, "se": 0.1}] * 6
    result = ts.estimate({"estimate": 0.4, "se": 0.2}, lines, effect="arm")

    assert "warning: The target lies far below" in repr(result)
    assert "The target lies far below" in html(result)


def test_influence_is_what_a_refit_without_the_source_gives():
    keywords = {"label": "cured", "robust": 0.3}
    result = ts.estimate(TARGET[:30], SOURCES[:3], **keywords)
    without = ts.estimate(TARGET[:30], SOURCES[1:3], **keywords)

    assert result.sources["influence"].iloc[0] == pytest.approx(result.value - without.value, 0.02)


def test_the_tipping_point_is_the_last_weight_that_shows_the_effect():
    target, lines = {"estimate": 0.4, "se": 0.24}, [{"estimate": 0.5, "se": 0.1}] * 6
    result = ts.estimate(target, lines, effect="arm")
    tipping = result.tipping_point

    assert result.robust < tipping < 1
    assert ts.estimate(target, lines, effect="arm", robust=tipping).low > 0
    assert ts.estimate(target, lines, effect="arm", robust=tipping + 0.05).low < 0
    assert tuple(result.sensitivity.loc[1]) == result.alone


def test_outside_controls_inform_the_controls_at_the_targets_covariates():
    older = [trial(2000, seed, age=1).query("arm == 0") for seed in range(6)]
    adjusted = ts.estimate(TARGET, older, **EFFECT, adjust="age")
    unadjusted = ts.estimate(TARGET, [one.assign(y=one["y"] + 2) for one in older], **EFFECT)

    assert set(adjusted.sources["informs"]) == {adjusted.prior_of} == {"controls"}
    assert adjusted.prior.value == pytest.approx(0.5 * TARGET["age"].mean(), abs=0.06)
    assert adjusted.worth > 15
    assert ends(unadjusted) == pytest.approx(unadjusted.alone, abs=0.01)


@pytest.mark.parametrize("keywords", [EFFECT, {"label": "y", "adjust": "age"}])
def test_what_no_source_informs_is_a_floor_under_the_width(keywords):
    """The treated arm's variance, or that of the covariates' mean."""
    sources = [trial(4000, seed, effect=0).query("arm == 0") for seed in range(1, 13)]
    target = trial(400, 0, effect=0)
    if "effect" in keywords:
        target["y"] -= target["y"][::2].mean() - np.mean([one["y"].mean() for one in sources])
        floor = target["y"][1::2].sem()
    else:
        floor = np.polyfit(target["age"], target["y"], 1)[0] * target["age"].sem()
    result = ts.estimate(target, sources, **keywords, robust=1e-3)
    prior = (result.prior.high - result.prior.low) / 3.92
    rest = ((result.alone.high - result.alone.low) / 3.92) ** 2 - floor**2

    expected = np.sqrt(floor**2 + 1 / (1 / rest + 1 / prior**2))
    assert (result.high - result.low) / 3.92 == pytest.approx(expected, rel=0.06)


def test_outside_controls_unlike_the_target_do_not_bend_its_level():
    rng = np.random.default_rng(0)
    age = rng.normal(3, 2, 20_000)
    outside = pd.DataFrame({"age": age, "y": 0.5 * age + np.maximum(age - 3, 0) ** 2})
    result = ts.estimate(TARGET, [outside], **EFFECT, adjust="age")

    assert result.sources["value"].item() == pytest.approx(0.5 * TARGET["age"].mean(), abs=0.15)
    assert "no_arms" in codes(result)


def test_published_lines_give_what_their_rows_give():
    keywords = {"label": "cured", "effect": "arm"}
    rows = ts.estimate(TARGET, SOURCES, **keywords)
    lines = rows.sources[["value", "low", "high"]].rename(columns={"value": "estimate"})
    errors = lines[["estimate"]].assign(se=np.log(lines["high"] / lines["low"]) / 3.92)
    stacked = pd.concat([one.assign(study=f"s{k}") for k, one in enumerate(SOURCES)])
    counts = stacked.groupby(["study", "arm"])["cured"].agg(cured="sum", n="size").reset_index()

    for sources, more in [(lines, {}), (errors, {}), (counts, {"trials": "n"})]:
        found = ts.estimate(TARGET, sources, **keywords, **more)
        assert ends(found) == pytest.approx(ends(rows), rel=1e-3)


def test_published_arms_give_what_their_rows_give_and_controls_stay_controls():
    stacked = pd.concat([one.assign(study=f"s{k}") for k, one in enumerate(SOURCES)])
    arms = stacked.groupby(["study", "arm"])["y"].agg(estimate="mean", se="sem", rows="size")
    arms = arms.reset_index()

    for which, informs in [("arm >= 0", "effect"), ("arm == 0", "controls")]:
        found = ts.estimate(TARGET, arms.query(which), **EFFECT)
        expected = ts.estimate(TARGET, [one.query(which) for one in SOURCES], **EFFECT)
        assert set(found.sources["informs"]) == {informs}
        assert ends(found) == pytest.approx(ends(expected), abs=0.005)


def test_a_hazard_ratio_with_late_entry_and_a_competing_event_is_that_of_cox():
    rows = trial(400, 0).assign(start=lambda t: 0.6 * t["arm"] * (t.index % 4 == 1))
    rows = rows.query("time > start").assign(end=lambda t: t["died"] * (1 + (t.index % 5 == 0)))
    fit = sm.PHReg(rows["time"], rows[["arm"]], rows["end"] == 1, entry=rows["start"]).fit()
    keywords = {"event": "end", "event_value": 1, "competing": 2, "entry": "start"}

    found = np.log(ends(ts.estimate(rows, label="time", effect="arm", **keywords)))
    assert found == pytest.approx([*fit.params, *fit.conf_int()[0]], abs=0.03)


def test_spellings_units_and_one_table_change_nothing():
    expected = ts.estimate(TARGET, SOURCES[:2], **EFFECT, adjust="age")
    table = pd.concat([one.assign(site=k) for k, one in enumerate([TARGET, *SOURCES[:2]])])
    table = table.assign(y=1e9 + 1e3 * table["y"], arm=np.where(table["arm"], "Drug", "0_placebo"))
    found = ts.estimate(table, task="site", target=0, **EFFECT, adjust="age")

    assert ends(found) == pytest.approx(1e3 * np.array(ends(expected)), rel=1e-4)
    assert found.arms == ("0_placebo", "Drug")


def test_missing_labels_their_codes_and_missing_covariates_are_no_values():
    gaps = TARGET.assign(y=TARGET["y"].mask(TARGET.index < 20, -999))
    gaps = gaps.assign(age=gaps["age"].mask(gaps.index % 9 == 0))
    found = ts.estimate(gaps, **EFFECT, adjust="age")

    assert found.rows == 100
    without = ts.estimate(gaps[20:], **EFFECT, adjust="age")
    assert ends(found) == pytest.approx(ends(without), abs=1e-4)


def test_an_arm_without_events_gets_haldanes_correction():
    rows = pd.DataFrame({"arm": [0] * 20 + [1] * 20, "y": [0] * 34 + [1] * 6})
    result = ts.estimate(rows, **EFFECT)

    assert result.value == pytest.approx(6.5 / 14.5 / (0.5 / 20.5), rel=1e-2)
    assert codes(result) == ["no_events"]


@pytest.mark.parametrize("keywords", [{"trials": "n"}, {"exposure": "n"}])
def test_published_arms_without_events_get_woolfs_interval(keywords):
    lines = pd.DataFrame({"arm": [0, 1], "y": [0, 9], "n": 1000})
    expected = np.log(9.5 / 0.5) + np.array([0, -1.96, 1.96]) * np.sqrt(1 / 9.5 + 1 / 0.5)

    found = np.log(ends(ts.estimate(lines, **EFFECT, **keywords)))
    assert found == pytest.approx(expected, abs=0.02)


def test_successes_and_failures_are_treated_alike():
    failures = PLACEBO.assign(successes=PLACEBO["trials"] - PLACEBO["successes"])
    none = ts.estimate({"successes": 0, "trials": 4}, PLACEBO)
    every = ts.estimate({"successes": 4, "trials": 4}, failures)

    assert ends(every) == pytest.approx((1 - none.value, 1 - none.high, 1 - none.low), abs=1e-3)


def test_a_source_with_other_classes_needs_a_map():
    target = TARGET.assign(cured=np.where(TARGET["cured"], "well", "ill"))
    keywords = {"label": "cured", "positive": "well"}
    mapped = ts.estimate(target, SOURCES, **keywords, label_map={True: "well", False: "ill"})

    assert ends(mapped) == pytest.approx(ends(ts.estimate(TARGET, SOURCES, label="cured")))
    with pytest.raises(ts.InputError, match="label_map="):
        ts.estimate(target, SOURCES, **keywords)


def test_a_source_that_gives_no_estimate_is_left_out():
    result = ts.estimate(TARGET, {"one arm": SOURCES[0].query("arm == 1")}, **EFFECT)

    assert codes(result) == ["source_skipped"]
    assert ends(result) == result.alone


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"arm": 1}, {}, "only one value"),
        ({"arm": "drug"}, {}, "only one value"),
        ({"arm": np.arange(120) % 3}, {}, "Keep two"),
        ({"arm": ["A", "B"] * 60}, {}, "control="),
        ({"ward": ["n", "s", "e", "w"] * 30}, {"adjust": ["age", "ward"]}, "determined by 'ward'"),
        ({"arm": TARGET["age"] > 0}, {"adjust": "age"}, "determined by 'age'"),
        ({"y": 0}, {}, "no events"),
        ({"died": 0}, {"label": "time", "event": "died"}, "no events"),
        ({"y": 0}, {"effect": None}, "No study has any event"),
        ({"y": 2.5}, {}, "do not vary"),
        ({"y": ["a", "b", "c"] * 40}, {}, "positive="),
        ({"y": [*TARGET["y"][1:], "oops"]}, {}, "'oops' in row 120"),
        ({"age": np.nan}, {"adjust": "age"}, "cannot be adjusted for"),
        ({"y": np.nan}, {}, "no labeled row"),
        ({}, {"adjust": "arm"}, "named twice"),
        ({}, {"adjust": "agee"}, "Did you mean 'age'"),
        ({}, {"label": None}, "label="),
        ({}, {"kind": "count"}, "whole numbers"),
        ({}, {"effect": None, "control": 0}, "effect= names one column"),
        ({}, {"label": "falls", "kind": "count", "positive": 1}, "positive= names a class"),
        ({}, {"robust": 0}, "above 0"),
        ({}, {"row_weight": "years"}, "no option 'row_weight'"),
    ],
)
def test_bad_rows_get_one_clear_message(changes, keywords, message):
    with pytest.raises(ts.InputError, match=message):
        ts.estimate(TARGET.assign(**changes), **EFFECT | keywords)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"successes": 30, "trials": 20}, "from 0 to 'trials'"),
        ({"estimate": 0.3}, "standard_error"),
        ({"estimate": -0.3, "se": 0.1}, "ratio above 0"),
        ({"estimate": 3, "low": 1, "high": 2}, "95% interval"),
        ((23, 107), "may be counts or an estimate"),
    ],
)
def test_a_bad_line_gets_one_clear_message(line, message):
    with pytest.raises(ts.InputError, match=message):
        ts.estimate(TARGET, [line], label="cured", effect="arm")


def test_what_a_published_line_is_about_is_not_guessed():
    worded = TARGET.assign(cured=np.where(TARGET["cured"], "well", "ill"))
    with pytest.raises(ts.InputError, match="positive="):
        ts.estimate(worded, PLACEBO, label="cured")
    with pytest.raises(ts.InputError, match=r"that of a ratio.*kind="):
        ts.estimate({"estimate": 0.7, "low": 0.4, "high": 1.2}, effect="drug")
    difference = ts.estimate({"estimate": 2.1, "low": 1.0, "high": 3.3}, effect="drug")
    assert ends(difference) == pytest.approx((2.1, 0.95, 3.25))


@pytest.mark.parametrize("target", [True, False])
def test_the_command_prints_and_writes_what_python_gives(target, run_cli, tmp_path):
    lines = PLACEBO.assign(study=[f"<b>{k}" for k in range(8)])
    TARGET.to_csv(tmp_path / "ours.csv", index=False)
    lines.to_csv(tmp_path / "theirs.csv", index=False)
    first = [tmp_path / "ours.csv"] if target else ["--no-target"]
    arguments = ["estimate", *first, tmp_path / "theirs.csv", "--label", "cured"]
    expected = ts.estimate(TARGET if target else None, lines, label="cured")

    status, printed, _ = run_cli(*arguments, "--json", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    assert status == 0
    assert json.loads(printed)["sources"] == expected.to_dict()["sources"]
    assert "\n".join(run_cli(*arguments)[1:]).strip() == repr(expected)  # warnings go to stderr
    assert page == html(expected)
    assert "&lt;b&gt;7" in page
    assert ("Coverage, %" in page) == target


def test_a_frequency_table_gives_what_its_rows_give():
    rows = [one.assign(age=one["age"] > 0)[["age", "arm", "cured"]] for one in (TARGET, *SOURCES)]
    tables = [one.value_counts().reset_index(name="n") for one in rows]
    roles = {"label": "cured", "effect": "arm", "adjust": "age"}
    found = ts.estimate(tables[0], [*tables[1:4], *rows[4:]], frequency="n", **roles)
    assert ends(found) == pytest.approx(ends(ts.estimate(rows[0], rows[1:], **roles)))
    with pytest.raises(ts.InputError, match="counts over 5,000,000 rows"):
        ts.estimate(tables[0].assign(n=10**9), frequency="n", **roles)

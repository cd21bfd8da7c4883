import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from taskscope import InputError
from taskscope.subgroups import Harmonizer


def scans(rows=(500, 500), features=6, seed=0):
    """Site b is older, and adds 3 and doubles the noise. Each year of age takes 0.1."""
    rng = np.random.default_rng(seed)
    site = np.repeat(["a", "b"], rows)
    other = (site == "b")[:, None]
    age = rng.normal(50, 10, (len(site), 1)) + 15 * other
    values = -0.1 * age + 3 * other + rng.normal(size=(len(site), features)) * (1 + other)
    return pd.DataFrame(values).add_prefix("v").assign(site=site, age=age)


def test_a_site_shift_goes_and_an_age_effect_stays():
    new = scans((3000, 3000), seed=1)
    result = Harmonizer("site", covariates="age").fit(scans()).transform(new)
    values = result.filter(like="v")
    fit = LinearRegression().fit(np.c_[new["age"], new["site"] == "b"], values)
    spreads = values.add(0.1 * new["age"], axis=0).groupby(new["site"]).std()

    assert_allclose(fit.coef_[:, 0], -0.1, atol=0.01)
    assert_allclose(fit.coef_[:, 1], 0, atol=0.3)
    assert_allclose(spreads.loc["a"], spreads.loc["b"], rtol=0.12)
    assert result.columns.tolist() == [*values.columns, "age"]


def test_without_shrinkage_each_site_is_standardized_to_the_reference():
    table = scans((30, 20), features=1).drop(columns="age")
    result = Harmonizer(reference="a", shrink=False).fit_transform(table)["v0"]
    a, b = table["v0"][:30], table["v0"][30:]

    assert result[:30].equals(a)
    assert_allclose(result[30:], (b - b.mean()) / b.std() * a.std() + a.mean())


def test_shrinkage_steadies_a_small_site():
    table = scans((200, 12), features=60)

    def errors(shrink):
        fitted = Harmonizer(covariates="age", shrink=shrink).fit(table)
        shift = fitted.locations_.loc["b"] - fitted.locations_.loc["a"]
        ratio = fitted.scales_.loc["b"] / fitted.scales_.loc["a"]
        return np.array([((shift - 3) ** 2).mean(), ((ratio - 2) ** 2).mean()])

    assert (errors(shrink=True) < 0.6 * errors(shrink=False)).all()


def test_a_curved_effect_is_kept_with_smooth():
    table = scans(features=1)
    curve = 0.02 * (table["age"] - 55) ** 2
    result = Harmonizer(smooth="age").fit_transform(table.assign(v0=table["v0"] + curve))
    fit = LinearRegression().fit(np.c_[curve, table["age"], table["site"] == "b"], result["v0"])
    assert_allclose(fit.coef_, [1, -0.1, 0], atol=0.05)


def test_missing_values_flags_and_words_pass_through():
    table = scans((40, 40)).assign(smoker=[0, 1] * 40, sex=["f", "f", "m", "m"] * 20)
    table.loc[::7, "v0"] = table.loc[40:, "v1"] = np.nan
    with pytest.warns(UserWarning, match="'v1' has no value"):
        result = Harmonizer(covariates=["age", "sex"]).fit_transform(table)

    assert_frame_equal(result.isna(), table.drop(columns="site").isna())
    assert_frame_equal(result[["age", "smoker", "sex"]], table[["age", "smoker", "sex"]])


def test_it_works_in_a_pipeline_and_on_arrays():
    table = scans((60, 60))
    pipeline = make_pipeline(Harmonizer(covariates="age"), LinearRegression())
    y = table["v0"] - 3 * (table["site"] == "b")
    folds = KFold(3, shuffle=True, random_state=0)
    array = table.assign(site=(table["site"] == "b") * 1.0).to_numpy()

    assert cross_val_score(pipeline, table, y, cv=folds).min() > 0.7
    expected = Harmonizer(covariates="age").set_output(transform="pandas").fit_transform(table)
    assert_allclose(Harmonizer(-2, covariates=[-1]).fit_transform(array), expected)


def test_a_label_that_goes_with_the_site_is_warned_of():
    table, rng = scans(), np.random.default_rng(1)
    sick = rng.uniform(size=1000) < np.where(table["site"] == "b", 0.8, 0.2)
    with pytest.warns(UserWarning, match="confounded"):
        assert Harmonizer(covariates="age").fit(table, sick).warnings_[0].code == "confounded"
    # The sites differ in this label too, but only through age, whose effect is kept.
    by_age = table["age"] + rng.normal(size=1000)
    assert not Harmonizer(covariates="age").fit(table, by_age).warnings_


def test_an_unseen_site_is_refused():
    fitted = Harmonizer().fit(scans((20, 20)))
    with pytest.raises(InputError, match=r"'c', which fit never saw.*Fit again"):
        fitted.transform(scans((2, 2)).assign(site="c"))


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"site": "sight"}, {}, "Did you mean 'site'"),
        ({"covariates": "scanner"}, {"scanner": ["x"] * 20 + ["y"] * 20}, "determines"),
        ({"covariates": "age"}, {"age": np.nan}, "missing in 40"),
        ({}, {"site": None}, "missing in 40"),
        ({"features": ["v0"]}, {"v0": "tall"}, "must hold numbers"),
        ({"reference": "z"}, {}, "there is no site 'z'"),
        ({"method": "combat"}, {}, "'location_scale', 'flow'"),
    ],
)
def test_mistakes_get_a_message(settings, change, message):
    with pytest.raises(InputError, match=message):
        Harmonizer(**settings).fit(scans((20, 20)).assign(**change))


def test_the_flow_also_matches_shapes_and_correlations():
    rng = np.random.default_rng(0)
    other, age = np.arange(1600) >= 900, rng.normal(50, 10, 1600)
    u, v = rng.normal(size=(2, 1600))
    v = np.where(other, -0.8, 0.8) * u + 0.6 * v
    noise = np.c_[np.where(other, np.exp(0.6 * u) + 3, u), v]
    table = pd.DataFrame(noise - 0.1 * age[:, None], columns=["u", "v"])
    table = table.assign(site=np.where(other, "b", "a"), age=age)

    def moved(method):
        result = Harmonizer(covariates="age", method=method, reference="a").fit_transform(table)
        return result.loc[other, ["u", "v"]].to_numpy() + 0.1 * age[other, None]

    plain, flowed = moved("location_scale"), moved("flow")
    assert stats.skew(plain[:, 0]) > 1.3
    assert np.corrcoef(plain.T)[0, 1] < -0.5
    assert abs(stats.skew(flowed[:, 0])) < 0.4
    assert np.corrcoef(flowed.T)[0, 1] == pytest.approx(0.8, abs=0.08)
    assert_allclose(np.polyfit(age[other] - 50, flowed, 1), 0, atol=0.15)
    assert_allclose(np.polyfit(age[other], flowed, 1)[0], 0, atol=0.015)


@pytest.mark.parametrize("reference", [None, "a", "b"])
def test_a_feature_that_a_site_did_not_measure_is_left_alone_and_biases_no_other(reference):
    table = scans((60, 60))
    filled, gaps = (table.assign(v0=table["v0"].where(table["site"] == "a", v)) for v in (0, None))

    with pytest.warns(UserWarning, match="'v0' has no value or only one at 'b'"):
        one, other = (
            Harmonizer(covariates="age", reference=reference).fit_transform(t)
            for t in (filled, gaps)
        )

    assert (one["v0"][60:] == 0).all()
    assert_allclose(one[:60], other[:60])


def test_a_row_without_a_site_has_no_harmonized_values():
    table = scans((20, 20))
    table.loc[3, "site"] = None

    with pytest.warns(UserWarning, match="missing in 1 of the rows"):
        result = Harmonizer(covariates="age").fit_transform(table)

    assert result.drop(columns="age").loc[3].isna().all()
    assert_frame_equal(result.drop(3), Harmonizer(covariates="age").fit_transform(table.drop(3)))


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks_and_its_pandas_output():
    check_estimator(Harmonizer(0))
    table = scans((30, 30))
    with config_context(transform_output="pandas"):
        configured = Harmonizer(smooth="age").fit_transform(table)
    assert_frame_equal(configured, Harmonizer(smooth="age").fit_transform(table))


@pytest.mark.parametrize("features", [2, 6])
def test_a_feature_in_other_units_gets_the_spread_of_the_reference(features):
    table = scans((60, 60), features).drop(columns="age")
    table["v0"] *= np.where(table["site"] == "b", 0.01, 1)
    spreads = Harmonizer(reference="a").fit_transform(table)["v0"].groupby(table["site"]).std()
    assert spreads["b"] == pytest.approx(spreads["a"], rel=0.1)

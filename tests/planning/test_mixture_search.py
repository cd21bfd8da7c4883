import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

import taskscope as ts
from benchmarks.neural import regmix
from taskscope.planning.mixtures.logs import search_of
from taskscope.planning.mixtures.surrogate import Surrogate

SIZES = {"web": 9e9, "code": 2e9, "books": 1e9, "spam": 3e9}
WORTH = np.array([0.5, 0.3, 0.2, 0.0])


def law(shares):
    """Each corpus has diminishing returns. By Lagrange, the best shares go as WORTH squared."""
    return 4 - np.sqrt(np.asarray(shares)) @ WORTH


def logged(runs=30, seed=0, noise=0.003, **options):
    rng, search = np.random.default_rng(seed), ts.MixtureSearch(SIZES, **options)
    for shares in rng.dirichlet(np.full(4, 0.7), runs):
        search.tell(dict(zip(SIZES, shares, strict=True)), law(shares) + noise * rng.normal())
    return search


def test_asking_and_telling_finds_the_best_mixture_and_beats_random_runs():
    search, rng = ts.MixtureSearch(SIZES), np.random.default_rng(0)
    for _ in range(6):
        for mixture in search.ask(3):
            search.tell(mixture, law(list(mixture.values())) + 0.002 * rng.normal())
    least = 4 - np.linalg.norm(WORTH)
    at_random = law(rng.dirichlet(np.ones(4), (200, 18))).min(axis=1).mean()

    assert law(search.best()) - least < min(0.005, (at_random - least) / 4)
    assert search.runs.iloc[0].to_list() == pytest.approx(np.array([9, 2, 1, 3]) / 15)


def test_the_surrogate_is_a_gaussian_process():
    rng = np.random.default_rng(0)
    seen, new = rng.dirichlet(np.ones(4), 12), rng.dirichlet(np.ones(4), 4)
    fit = Surrogate.fit(seen, law(seen)[:, None], np.ones(1), rng)
    kernel = replace(fit.kernels[0], slopes=np.ones(4), scales=np.full(4, 0.7))
    fit, (constant, linear, smooth) = replace(fit, kernels=[kernel]), kernel.shared
    covariance = constant + linear * DotProduct(1e-9) + smooth * Matern(3**0.5 / 0.7, nu=1.5)
    theirs = GaussianProcessRegressor(covariance, alpha=kernel.noise, optimizer=None)
    X, at = ((one ** (1 / fit.root) - fit.center) / fit.unit for one in (seen, new))
    level, contrasts = law(seen).mean(), np.c_[np.eye(3), -np.ones(3)]
    mean, spread = theirs.fit(X, law(seen) - level).predict(at, return_cov=True)

    assert_allclose(fit.posterior(new), [mean + level, spread.diagonal()], rtol=1e-5)
    expected = contrasts @ mean, np.diag(contrasts @ spread @ contrasts.T)
    assert_allclose(fit.posterior(new[:3], new[3:]), expected, rtol=1e-5)
    assert_allclose(fit.smoothers(new)[0] @ law(seen), mean + level)
    left = theirs.fit(X[1:], law(seen)[1:] - level).predict(X[:1])[0] + level
    assert fit.left_out()[0] == pytest.approx(left)


def test_each_corpus_has_its_true_effect_in_its_interval():
    covered = []
    for seed in range(10):
        search = logged(seed=seed)
        plan = search.advise()
        for k, (row, least) in enumerate(
            zip(plan.corpora.itertuples(), search.runs.min(), strict=True)
        ):
            others = np.where(np.arange(4) == k, 0, plan.mixture) / (1 - row.share)
            more = row.share if row.share > least else least + (1 - least) / 4
            truth = 1 - np.divide(
                *(law((1 - s) * others + s * np.eye(4)[k]) for s in (more, least))
            )
            covered.append(row.low <= truth <= row.high)

    assert np.mean(covered) > 0.95 - 2 * (0.95 * 0.05 / len(covered)) ** 0.5
    assert plan.corpora["verdict"][["web", "code"]].to_list() == ["helps", "helps"]
    assert plan.mixture["spam"] < 0.01


def test_losses_by_row_add_the_error_of_the_held_out_rows():
    rng = np.random.default_rng(0)
    slopes, plain, by_row = rng.normal(size=50), ts.MixtureSearch(SIZES), ts.MixtureSearch(SIZES)
    for _, mixture in logged().runs.iterrows():
        rows = law(mixture) + mixture["code"] ** 0.25 * (slopes - slopes.mean())
        plain.tell(mixture, rows.mean())
        by_row.tell(mixture, rows)
    narrow, wide = (search.advise().corpora.loc["code"] for search in (plain, by_row))

    assert wide.gain == pytest.approx(narrow.gain)
    error = (
        (wide.share**0.25 - plain.runs["code"].min() ** 0.25) * slopes.std(ddof=1) / 50**0.5 / 3.5
    )
    assert wide.high - wide.gain == pytest.approx(2.05 * error, rel=0.25)


def test_no_corpus_is_repeated_beyond_the_cap():
    search = logged(length=3e10, repeats=2.5)
    shares = pd.DataFrame(
        [*search.ask(3), *ts.MixtureSearch(SIZES, length=3e10, repeats=2.5).ask(5)]
    )

    assert_allclose(shares.sum(axis=1), 1)
    assert (shares * 3e10 / pd.Series(SIZES)).max(axis=None) == pytest.approx(2.5)
    assert search.advise().corpora["passes"].max() == pytest.approx(2.5)


def test_parallel_runs_differ():
    shares = pd.DataFrame(logged(8).ask(4)).to_numpy()

    assert abs(shares[:, None] - shares).sum(axis=2)[np.triu_indices(4, 1)].min() > 0.02


def test_several_losses_are_weighted():
    def advised(**weights):
        search = ts.MixtureSearch(SIZES, weights=weights)
        for _, mixture in logged().runs.iterrows():
            search.tell(mixture, (3 - mixture**0.5).to_dict() | {"unused": np.nan})
        return search.best()

    assert advised(web=1, code=3)["code"] == pytest.approx(9 / 10, abs=0.06)
    assert advised(web=1, code=1)["code"] == pytest.approx(1 / 2, abs=0.06)


def test_a_saved_search_goes_on_as_the_first_and_takes_a_new_corpus(tmp_path):
    search = logged(12, seed=3)
    search.ask(2)
    copied = tmp_path / "copied.json"
    copied.write_bytes(search.save(tmp_path / "search.json").read_bytes())
    again = ts.MixtureSearch.load(search.save(copied))
    assert again.ask() == pytest.approx(search.ask())

    again.add("wiki", 1e9)
    for _ in range(8):
        *old, wiki = (mixture := again.ask()).values()
        again.tell(mixture, law(old) - 0.6 * wiki**0.5)
    assert again.best()["wiki"] == pytest.approx(0.36 / (0.36 + 0.38), abs=0.12)


@pytest.mark.parametrize(
    "change", [{"format": 2}, {"runs": [[{"web": 1}, {"loss": ["low"]}]]}, {"waiting": [3]}]
)
def test_a_file_with_wrong_content_is_refused(change, tmp_path):
    path = logged(3).save(tmp_path / "search.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(ts.InputError, match="Cannot read"):
        ts.MixtureSearch.load(path)


def test_a_run_that_diverged_is_left_out_and_noise_is_called_noise():
    search = logged()
    before = search.best()
    search.tell(before, 11.0)

    assert_allclose(search.best(), before)
    assert [warning.code for warning in search.advise().warnings] == ["diverged"]
    assert "no_skill" in [warning.code for warning in logged(noise=3).advise().warnings]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: ts.MixtureSearch(["web", "code"]), "dict of numbers by name"),
        (lambda s: ts.MixtureSearch({"web": 1, "code": 0}), "size of 'code' must be above 0"),
        (lambda s: ts.MixtureSearch(SIZES, length=1e12), "more than 4 passes"),
        (lambda s: s.tell({"webb": 1}, 3), "Did you mean 'web'"),
        (lambda s: s.tell({"web": -1}, 3), "at least 0"),
        (lambda s: s.tell({"web": 1}, np.nan), "missing or infinite"),
        (lambda s: s.tell({"web": 1}, {"other": 3}), "no value for 'loss'"),
        (lambda s: s.add("web", 1), "already"),
        (lambda s: s.best(), "two runs or more"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(call, message):
    search = logged(1)
    with pytest.raises(ts.InputError, match=message):
        call(search)
    assert search.runs.shape == (1, 4)


@pytest.mark.parametrize("total", [1, 100])
def test_the_command_finds_the_shares_in_a_log(total, run_cli, tmp_path):
    shares = logged().runs.rename(columns={"spam": "<spam>"})
    log = (total * shares).round(3).assign(lr=np.tile([1e-3, 3e-4], 15), val=law(shares), note="a")
    log.assign(accuracy=1 / log["val"], val=log["val"].mask(log.index == 3)).to_csv(
        tmp_path / "log.csv"
    )
    arguments = "mixture", tmp_path / "log.csv", "--loss", "val", "--ask", 2
    status, out, err = run_cli(*arguments, "--json", "--out", tmp_path / "report.html")
    found = json.loads(out)

    assert (status, len(found["proposals"])) == (0, 2)
    assert [one["corpus"] for one in found["corpora"]] == list(shares)
    assert_allclose([one["share"] for one in found["corpora"]], WORTH**2 / 0.38, atol=0.05)
    assert "1 of 30 runs have no finite loss" in err
    assert "&lt;spam&gt;" in (tmp_path / "report.html").read_text("utf-8")
    assert "next 2" in run_cli(*arguments, "--out", tmp_path / "next.csv")[1]
    assert pd.read_csv(tmp_path / "next.csv").shape == (3, 5)
    assert "no size for 'code'" in run_cli(*arguments, "--size", "web=9e9")[2]
    assert "Did you mean 'val'" in run_cli("mixture", tmp_path / "log.csv", "--loss", "vall")[2]


def test_128_real_runs_rank_others_and_those_of_a_larger_model(real_data):
    found = regmix.scores(real_data, 128).drop("mean").mean()

    assert found["1M"] >= 0.985
    assert found["1B"] >= 0.92
    assert 0.85 <= found["90% covers"] <= 0.95


def test_a_corpus_may_be_named_like_the_first_column_of_the_table(run_cli, tmp_path):
    runs, out = tmp_path / "runs.csv", tmp_path / "mixtures.csv"
    runs.write_text("web,mixture,loss\n0.2,0.8,3.1\n0.5,0.5,3.0\n0.9,0.1,3.3\n")

    assert run_cli("mixture", runs, "--loss", "loss", "--out", out)[0] == 0
    assert out.read_text().startswith("mixture,web,mixture\nadvised,")


@pytest.mark.parametrize("bad", [[10.8], [10.8, 9.0], [0.0], [0.0, 10.8]])
def test_diverged_and_crashed_runs_of_a_short_log_are_left_out(bad):
    search = logged(8)
    before = search.best()
    for loss in bad:
        search.tell(dict.fromkeys(SIZES, 1), loss)
    assert_allclose(search.best(), before)


def test_a_small_rate_is_no_corpus():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet(np.ones(4), 12)
        runs = pd.DataFrame(shares.round(3), columns=list(SIZES))
        runs = runs.assign(lr=rng.uniform(1e-4, 1e-3, 12), loss=law(shares))
        assert list(search_of(runs, {"loss": 1}, (), {})[0].sizes) == list(SIZES)


@pytest.mark.parametrize(
    "losses", [[-0.3, -0.2, -0.1, 0.2, 0.21, 0.22, 0.23], [0, 1], [1, 1, 1, 1, 1.001]]
)
def test_losses_of_both_signs_and_ties_are_no_divergence(losses):
    search = ts.MixtureSearch({"a": 1e9, "b": 1e9})
    for share, loss in zip(np.linspace(0, 1, len(losses)), losses, strict=True):
        search.tell({"a": share, "b": 1 - share}, loss)
    assert "diverged" not in [warning.code for warning in search.advise().warnings]

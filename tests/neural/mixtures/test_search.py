"""The search and its estimates, on losses that are made up and so have a known best."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from taskscope.neural.advising import advise_mixture
from taskscope.neural.mixtures import search
from taskscope.neural.mixtures.heads import discordance
from taskscope.neural.mixtures.search import Halves, feasible, weights_of


class Runs(search.Runs):
    """Row losses whose mean is `truth(mixture)`, with noise that is new in each run."""

    stops, metric, kind = np.array([1, 2]), "loss", "regression"

    def __init__(self, truth, sources, seed=0, noise=0.1, rows=100):
        self.truth, self.noise, self.rng, self.made = truth, noise, np.random.default_rng(seed), {}
        self.names = ["target", *map(str, range(sources))]
        self.sizes = np.array([100] + [1000] * sources)
        self.counts, self.groups = np.ones(rows), np.arange(rows)

    def announce(self, budget):
        pass

    def losses(self, mixture):
        losses = self.truth(mixture) + self.noise * self.rng.normal(size=(2, len(self.counts)))
        return self.made.setdefault(tuple(mixture), search.Losses(losses, losses))

    def final(self, mixture, stop, tried):
        return {"model": None, "warnings": [], "notes": []}


def bias_and_variance(mixture):
    """The squared error of a weighted mean, when the sources' means are off by these amounts."""
    return 1 + (mixture[1:] @ [0.2, 0.3, 0, 2.5, 1.5]) ** 2 + (mixture**2) @ [1, *[0.3] * 5]


def advised(runs, budget, seed=0):
    return advise_mixture(runs, budget, confidence=0.95, margin=0.01, label="y", seed=seed)


def test_the_default_budget_comes_within_two_percent_of_the_best_mixture():
    candidates = np.random.default_rng(0).dirichlet(np.full(6, 0.3), 20_000)
    least = min(map(bias_and_variance, candidates))
    found = [advised(Runs(bias_and_variance, 5, s), 14, s).mixture.to_numpy() for s in range(5)]

    assert np.mean(list(map(bias_and_variance, found))) < 1.02 * least
    assert not np.array(found)[:, 4].any()


def test_choosing_among_equally_good_runs_shows_no_gain_and_the_interval_says_so():
    found = [advised(Runs(lambda _: 5.0, 4, s, noise=1, rows=40), 7, s).gain for s in range(30)]
    value, low, high = np.transpose(found)

    assert abs(value.mean()) < 0.012  # the best of the runs would show about 0.04
    assert np.mean((low <= 0) & (high >= 0)) >= 0.9


def test_an_interval_without_choices_is_that_of_a_ratio_of_paired_sums():
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 2
    tokens = rng.integers(1, 9, 400)
    alone = tokens * (3 + rng.normal(size=200)[groups] / 2)
    other = alone - tokens * (0.3 + rng.normal(size=200)[groups] / 2)
    halves = Halves(tokens, groups, "loss", 0.95, rng)
    value, low, high = halves.gain(*(halves.of(one[None], one[None]) for one in (other, alone)))
    gain = 1 - other.sum() / alone.sum()
    error = np.linalg.norm(np.bincount(groups, alone - other - gain * alone)) / alone.sum()

    assert value == pytest.approx(gain, abs=0.002)
    assert (high - low) / 2 == pytest.approx(1.97 * error, rel=0.15)


def test_the_terms_of_an_auc_have_its_mean_and_its_variance():
    rng = np.random.default_rng(0)
    y, found = np.arange(200) < 30, []
    for _ in range(300):
        scores = (rng.normal(size=200) + y).round(1)
        terms = discordance(np.c_[-scores, scores][None], np.c_[~y, y])[0]
        found.append((terms.mean(), terms.std() / 200**0.5))
    values, errors = np.transpose(found)

    assert 1 - values[-1] == pytest.approx(roc_auc_score(y, scores))
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_no_source_row_is_seen_more_often_than_a_target_row_and_tiny_shares_go():
    sizes = np.array([100, 50, 1000, 1])
    mixture = feasible(np.array([0.4, 0.59, 0.005, 0.005]), sizes)

    assert_allclose(weights_of(mixture, sizes), [1, 0, 1])
    assert_allclose(mixture, np.array([100, 50, 0, 1]) / 151)


@pytest.mark.parametrize("budget", [4, 6, 7, 8, 14])
def test_the_budget_is_kept_and_what_it_left_open_is_said(budget):
    runs = Runs(bias_and_variance, 5)
    advice = advised(runs, budget)
    untried = advice.sources["gain"].isna()

    assert len(runs.made) == len(advice.runs) < budget
    assert untried.any() == (budget < 8) == ("too_few_runs" in [w.code for w in advice.warnings])
    assert (advice.sources["verdict"][untried] == "unclear").all()
    assert ((advice.sources["action"] == "use") == (advice.mixture[1:] > 0)).all()


def test_many_small_shares_are_not_all_dropped():
    advice = advised(Runs(lambda m: 1 + m @ m, 30, rows=20, noise=0.01), 36)

    assert (advice.sources["action"] == "use").sum() > 15


def test_sources_are_worth_at_most_their_rows():
    runs = Runs(lambda m: 1 + 9 * m[0] ** 4, 2)
    runs.sizes = np.array([100, 60, 80])
    advice = advised(runs, 8)

    assert advice.sources["worth"].tolist() == [60, 80]
    assert advice.worth == 140

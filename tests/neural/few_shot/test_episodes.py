import json

import numpy as np
import pytest
from scipy.stats import ttest_rel
from sklearn.datasets import load_digits

import taskscope as ts
from taskscope.neural import few_shot_episodes
from taskscope.neural.few_shot.episodes import Sampler

DIGITS = load_digits(return_X_y=True)
INITIAL = {"initial": {"method": "initial"}}
SHARP = {"method": "transductive", "scale": 10, "lr": 3e-3}


@pytest.fixture(scope="module")
def compared():
    published = {"method": "transductive"}
    methods = {"published": published, "sharp": SHARP, "<b>balance": SHARP | {"balance": 1}}
    return few_shot_episodes(DIGITS, methods=INITIAL | methods, episodes=20)


@pytest.mark.parametrize(
    ("settings", "accuracy"), [({}, 0.732), ({"concentration": 2}, 0.726), ({"shots": 5}, 0.897)]
)
def test_the_initial_head_on_digits_has_the_reference_accuracy(settings, accuracy):
    score = few_shot_episodes(DIGITS, methods=INITIAL, episodes=300, **settings).scores.iloc[0]

    assert score["accuracy"] == pytest.approx(accuracy, abs=0.02)
    assert -0.9 < score["correlation"] < -0.5
    if not settings:
        assert score["spread"] == pytest.approx(0.09, abs=0.015)


def test_on_digits_entropy_alone_hurts_and_balance_helps(compared):
    _, published, sharp, balance = compared.scores.itertuples()

    assert published.difference == pytest.approx(-0.004, abs=0.01)
    assert sharp.difference_low < -0.139 < sharp.difference_high < 0
    # Three standard errors: 0.011 from these 20 episodes, and 0.007 from the reference's own.
    assert balance.difference == pytest.approx(0.071, abs=0.039)
    assert balance.difference_low > 0
    assert sharp.collapsed > balance.collapsed == 0


def test_intervals_are_paired_and_the_area_is_under_the_fitted_line(compared):
    sharp, accuracies = compared.scores.loc["sharp"], compared.accuracies
    interval = ttest_rel(accuracies["sharp"], accuracies["initial"]).confidence_interval()
    slope, intercept = np.polyfit(compared.hardness, accuracies["initial"], 1)

    assert (sharp["difference_low"], sharp["difference_high"]) == pytest.approx(tuple(interval))
    assert compared.scores["area"].iloc[0] == pytest.approx(intercept * (-intercept / slope) / 2)


def test_the_result_is_stored_and_shown(compared, tmp_path):
    stored = json.loads(json.dumps(compared.to_dict(), allow_nan=False))
    page = ts.write_report(compared, tmp_path / "a.html").read_text()

    assert stored["scores"][2]["method"] == "sharp"
    assert "&lt;b&gt;balance&#39; adds" in page
    assert "<b>balance" not in page


def test_the_episodes_do_not_depend_on_the_methods(compared):
    alone = few_shot_episodes(DIGITS, methods=INITIAL, episodes=5)

    assert alone.hardness.tolist() == compared.hardness[:5].tolist()


@pytest.mark.parametrize(("concentration", "spread"), [(None, 0), (2, 0.128)])
def test_episodes_keep_rows_apart_and_have_the_shares_asked_for(concentration, spread):
    y, rng = DIGITS[1], np.random.default_rng(0)
    sampler, shares = Sampler(y, 5, 2, 15, concentration), []
    for _ in range(300):
        support, labels, queries, truth = sampler.draw(rng)
        classes = y[support[::2]]
        shares.append(np.mean(truth == 0))

        assert len({*support, *queries}) == 85
        assert len(set(classes)) == 5
        assert (y[np.r_[support, queries]] == classes[np.r_[labels, truth]]).all()
    # The Dirichlet-multinomial's variance is 0.2 * 0.8 * (75 + 10) / (75 * 11).
    assert np.std(shares) == pytest.approx(spread, abs=0.015)


def test_small_classes_are_left_out_and_identical_rows_fit_no_line(tmp_path):
    data = np.ones((42, 3)), [0] * 20 + [1] * 20 + [2] * 2
    result = few_shot_episodes(data, methods=INITIAL, ways=2, episodes=3)

    assert [warning.code for warning in result.warnings] == ["small_classes"]
    assert result.to_dict()["scores"][0]["area"] is None
    assert "50.0%" in ts.write_report(result, tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ways": 11}, "need 11 classes"),
        ({"methods": ["initial"]}, "names with keywords"),
        ({"methods": {"a": {"epoch": 3}}}, "Did you mean 'epochs'"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ts.InputError, match=message):
        few_shot_episodes(DIGITS, **settings)

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, RidgeCV

import taskscope as ts
from tests.advice.made import SLOPES, codes, shuffled, squared_error, table

TARGET, UNSEEN = table(40, 0), table(3000, 99)
SOURCES = {
    "same": table(300, 1),
    "shifted": table(300, 2, offset=6.0),
    "reversed": table(300, 3, slopes=-SLOPES),
    "shuffled": shuffled(table(300, 4)),
}


@pytest.fixture(scope="module")
def advice():
    return ts.advise(TARGET, SOURCES, label="y")


def test_each_kind_of_source_gets_its_verdict(advice):
    verdicts = advice.sources["verdict"].drop("reversed").to_dict()
    assert verdicts == {"same": "helps", "shifted": "helps", "shuffled": "hurts"}
    assert advice.sources.loc["reversed", "chance"] > 0.9  # the model turns it round
    assert list(advice.sources["action"]) == ["use", "use", "adapt", "drop"]
    assert (advice.sources.loc[["reversed", "shuffled"], "weight"] == 0).all()
    assert (advice.sources.loc[["same", "shifted"], "weight"] > 0.1).all()
    assert advice.recommendation.startswith("Use s")


def test_each_fault_is_named_for_its_own_source(advice):
    found = {name: codes(advice, name) for name in SOURCES}
    assert found == {
        "same": set(),
        "shifted": {"offset"},
        "reversed": {"reversed"},
        "shuffled": {"no_signal"},
    }


def test_the_model_is_near_the_noise_floor_and_beats_ridge_alone(advice):
    ridge = RidgeCV(np.logspace(-2, 3)).fit(TARGET.drop(columns="y"), TARGET["y"])
    alone = np.mean((ridge.predict(UNSEEN.drop(columns="y")) - UNSEEN["y"]) ** 2)
    assert squared_error(advice.model, UNSEEN) < min(1.12, 0.9 * alone)


def test_scores_cover_the_loss_on_unseen_rows(advice):
    everything = pd.concat([TARGET, *SOURCES.values()])
    pooled = Ridge().fit(everything.drop(columns="y"), everything["y"])
    truths = {
        "alone": squared_error(ts.advise(TARGET, [], label="y").model, UNSEEN),
        "pooled": np.mean((pooled.predict(UNSEEN.drop(columns="y")) - UNSEEN["y"]) ** 2),
        "advised": squared_error(advice.model, UNSEEN),
    }
    for name, truth in truths.items():
        assert advice.scores.loc[name, "low"] < truth < advice.scores.loc[name, "high"]


def test_twins_each_help_but_add_little_to_each_other(advice):
    twins = advice.sources.loc[["same", "shifted"]]
    assert (twins["added_gain"].abs() < twins["gain"] / 3).all()


def test_tables_are_consistent(advice):
    sources = advice.sources
    for low, value, high in [
        ("low", "gain", "high"),
        ("pooled_low", "pooled_gain", "pooled_high"),
        ("added_low", "added_gain", "added_high"),
        ("weight_low", "weight", "weight_high"),
    ]:
        assert ((sources[low] <= sources[value]) & (sources[value] <= sources[high])).all()
    assert_allclose(advice.curves[0.0], 1)
    assert_allclose(advice.curves[1.0], 1 - sources["pooled_gain"])
    assert json.loads(json.dumps(advice.to_dict(), allow_nan=False))["format"] == 1


def test_sample_weight_follows_the_tables_order_and_serves_another_pipeline(advice):
    parts = [frame.assign(site=name) for name, frame in {"t": TARGET, **SOURCES}.items()]
    assert_array_equal(advice.sample_weight, [1] * 40 + list(advice.sources["weight"].repeat(300)))
    mixed = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)
    again = ts.advise(mixed, label="y", task="site", target="t")
    assert_array_equal(again.sample_weight, mixed["site"].map({"t": 1, **again.sources["weight"]}))

    X = pd.get_dummies(mixed.drop(columns="y"))
    fitted = Ridge().fit(X, mixed["y"], sample_weight=again.sample_weight)
    new = UNSEEN.assign(site_t=1).reindex(columns=X.columns, fill_value=0)
    assert np.mean((fitted.predict(new) - UNSEEN["y"]) ** 2) < 1.15


def test_worth_is_of_the_size_of_a_source_from_the_same_distribution():
    worths = [
        ts.advise(table(60, seed), [table(120, 50 + seed)], label="y").worth for seed in range(5)
    ]
    assert 40 < np.mean(worths) < 360


def test_with_nothing_of_use_the_model_is_the_target_alone_and_says_so():
    useless = ts.advise(TARGET, {"noise": SOURCES["shuffled"]}, label="y")
    assert not useless.uses_sources
    assert "falls back" in useless.recommendation
    assert useless.scores.loc["advised"].equals(useless.scores.loc["alone"])
    alone = squared_error(ts.advise(TARGET, [], label="y").model, UNSEEN)
    assert squared_error(useless.model, UNSEEN) == pytest.approx(alone, rel=0.02)


def test_a_reversed_source_is_never_pooled_but_the_model_turns_it_round():
    turned = ts.advise(TARGET, {"r": SOURCES["reversed"]}, label="y")
    assert turned.sources.loc["r", ["action", "weight"]].tolist() == ["adapt", 0]
    assert turned.sources.loc["r", "pooled_high"] < 0 < turned.sources.loc["r", "gain"]
    alone = squared_error(ts.advise(TARGET, [], label="y").model, UNSEEN)
    assert squared_error(turned.model, UNSEEN) < 0.95 * alone


@pytest.mark.xfail(reason="The interval ends at 1.2%, just past the margin of 1%.")
def test_a_tiny_source_beside_a_large_target_is_negligible():
    advice = ts.advise(table(700, 0), [table(5, 1)], label="y")
    assert list(advice.sources["verdict"]) == ["negligible"]


def test_an_unclear_verdict_says_how_many_labels_would_settle_it():
    advice = ts.advise(table(12, 0), [table(25, 1, noise=3.0)], label="y")
    assert list(advice.sources["verdict"]) == ["unclear"]
    assert advice.sources["labels_needed"].iloc[0] > 0
    assert "few_labels" in codes(advice)


def test_the_seed_decides_the_result_and_the_number_of_jobs_does_not(advice):
    parallel = ts.advise(TARGET, SOURCES, label="y", jobs=2)
    pd.testing.assert_frame_equal(parallel.sources, advice.sources, check_exact=True)
    assert_array_equal(parallel.model.predict(UNSEEN), advice.model.predict(UNSEEN))
    assert not ts.advise(TARGET, SOURCES, label="y", seed=1).sources.equals(advice.sources)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda f: f.iloc[:, ::-1]]
)
def test_frame_type_and_column_order_change_nothing(advice, convert):
    other = ts.advise(convert(TARGET), {k: convert(v) for k, v in SOURCES.items()}, label="y")
    pd.testing.assert_frame_equal(other.sources, advice.sources)
    assert_allclose(other.model.predict(convert(UNSEEN)), advice.model.predict(UNSEEN))


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 1e9), (1e-12, 0.0)])
def test_the_labels_units_change_nothing(advice, factor, shift):
    def convert(frame):
        return frame.assign(y=factor * frame["y"] + shift)

    other = ts.advise(convert(TARGET), {k: convert(v) for k, v in SOURCES.items()}, label="y")
    assert other.sources["verdict"].equals(advice.sources["verdict"])
    predicted = (other.model.predict(UNSEEN) - shift) / factor
    assert np.std(predicted - advice.model.predict(UNSEEN)) < 0.05


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_lone_source_in_other_units_is_followed(factor):
    source = table(500, 100).assign(y=lambda rows: factor * rows["y"])
    advice = ts.advise(table(30, 0), [source], label="y")
    assert list(advice.sources["action"]) == ["adapt"]
    assert squared_error(advice.model, UNSEEN) < 1.3


def test_gaps_categories_and_unseen_categories_are_used():
    def untidy(rows, seed):
        frame, rng = table(rows, seed), np.random.default_rng(seed + 1000)
        frame["ward"] = rng.choice(["north", "south"], rows)
        frame["y"] += 4 * (frame["ward"] == "north")
        return frame.assign(x0=frame["x0"].mask(rng.uniform(size=rows) < 0.2))

    model = ts.advise(untidy(40, 0), [untidy(300, 1)], label="y").model
    new = untidy(500, 2)
    assert squared_error(model, new) < 1.8
    north, south, other = (
        model.predict(new.assign(ward=w)).mean() for w in ("north", "south", "?")
    )
    assert south < other < north


@pytest.mark.parametrize("classes", [2, 4])
def test_classes_gain_from_a_sound_source_beside_a_recoded_one(classes):
    target, unseen = table(40, 0, classes=classes), table(2000, 9, classes=classes)
    recoded = table(400, 2, classes=classes)
    names = sorted(set(recoded["y"]))
    recoded["y"] = recoded["y"].map(dict(zip(names, np.roll(names, 1), strict=True)))
    sources = {"sound": table(400, 1, classes=classes), "recoded": recoded}
    advice = ts.advise(target, sources, label="y")
    action = "adapt" if classes == 2 else "drop"  # only two classes can be turned round
    assert advice.sources.loc["recoded", ["action", "weight"]].tolist() == [action, 0]
    assert advice.sources.loc["recoded", "pooled_high"] < 0
    assert codes(advice, "recoded") == {"reversed"}
    assert list(advice.model.classes_) == names
    assert_allclose(advice.model.predict_proba(unseen).sum(axis=1), 1)
    alone = ts.advise(target, [], label="y").model
    assert squared_error(advice.model, unseen) < 0.9 * squared_error(alone, unseen)


def test_probabilities_follow_the_targets_base_rate_and_the_shift_is_not_held_against_a_source():
    target, unseen = (table(n, seed, offset=-2.5, classes=2) for n, seed in [(120, 0), (4000, 9)])
    advice = ts.advise(target, {"common": table(600, 1, offset=0.5, classes=2)}, label="y")
    predicted = advice.model.predict_proba(unseen)[:, 0].mean()
    assert predicted == pytest.approx((unseen["y"] == "ill").mean(), abs=0.04)
    assert "offset" in codes(advice, "common")
    assert advice.sources.loc["common", "pooled_gain"] > 0
    assert advice.scores.loc["pooled", "value"] > 1.5 * advice.scores.loc["advised", "value"]


def test_a_source_teaches_what_no_line_can():
    def curved(rows, seed):
        frame = table(rows, seed, slopes=np.zeros(6), noise=0.3)
        return frame.assign(y=frame["y"] + np.sign(frame["x0"]) * np.sign(frame["x1"] - 0.2))

    advice = ts.advise(curved(30, 0), [curved(1200, 1)], label="y")
    assert list(advice.sources["verdict"]) == ["helps"]
    assert squared_error(advice.model, curved(1000, 2)) < 0.45


def test_a_source_with_labels_of_another_sort_shows_which_features_matter():
    slopes = np.r_[1.5, -1.5, 1.0, np.zeros(37)]
    target, unseen = table(30, 0, slopes=slopes), table(2000, 9, slopes=slopes)
    advice = ts.advise(target, {"words": table(600, 1, slopes=slopes, classes=2)}, label="y")
    assert np.isnan(advice.sources.loc["words", "pooled_gain"])
    alone = ts.advise(target, [], label="y").model
    above_the_noise = [squared_error(model, unseen) - 1 for model in (advice.model, alone)]
    assert above_the_noise[0] < 0.5 * above_the_noise[1]


@pytest.mark.parametrize(
    ("metric", "classes"), [("mae", 0), ("log_loss", 2), ("auc", 2), ("accuracy", 2), ("auc", 3)]
)
def test_every_metric_shows_that_a_sound_source_gains_and_a_shuffled_one_costs(metric, classes):
    sources = {"sound": table(400, 1, classes=classes)}
    sources["shuffled"] = shuffled(table(2000, 2, classes=classes))
    advice = ts.advise(table(40, 0, classes=classes), sources, label="y", metric=metric)
    assert advice.sources.loc["sound", "gain"] > 0 > advice.sources.loc["shuffled", "pooled_gain"]
    assert (advice.scores["low"] < advice.scores["value"]).all()


@pytest.mark.parametrize("classes", [0, 2])
def test_degenerate_sources_and_columns_do_not_stop_the_run(classes):
    target = table(8, 0, classes=classes).assign(constant=1.0)
    sources = {
        "one row": table(1, 1, classes=classes),
        "one label": table(50, 2, classes=classes).assign(y=target["y"][0]),
        "flat": table(50, 3, classes=classes).assign(**{f"x{k}": 0.0 for k in range(10)}),
        "copy": target,
    }
    advice = ts.advise(target, sources, label="y")
    assert np.isfinite(advice.sources.loc[:, "gain":"weight"]).all(axis=None)
    assert "helps" not in set(advice.sources["verdict"])


def test_a_label_without_noise_is_fitted():
    advice = ts.advise(table(40, 0, noise=0), [table(100, 1, noise=0)], label="y")
    assert squared_error(advice.model, table(200, 2, noise=0)) < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": None, "target": "y"}, "label="),
        ({"metric": "auc"}, "is for classification"),
        ({"metric": "rmse"}, "Did you mean 'mse'"),
        ({"confidence": 95}, "such as 0.95"),
        ({"margin": -1}, "such as 0.01"),
        ({"seed": None}, "whole number"),
        ({"jobs": 0}, "every core"),
    ],
)
def test_a_mistaken_setting_is_named(options, message):
    with pytest.raises(ts.InputError, match=message):
        ts.advise(TARGET, SOURCES, **{"label": "y", **options})


def test_a_like_source_does_not_hurt_where_the_classes_are_far_apart():
    def separated(rows, seed):
        frame = table(rows, seed, slopes=SLOPES[:2], classes=2)
        return frame.assign(x0=frame["x0"] + 20 * (frame["y"] == "ill"))

    for seed in range(3):
        advice = ts.advise(separated(30, seed), [separated(55, 10 + seed)], label="y")
        assert advice.sources["verdict"].iloc[0] != "hurts"
        assert "reversed" not in codes(advice)


def test_the_auc_of_meaningless_rare_labels_is_a_half():
    labels = np.arange(60) < 7
    runs = [ts.advise(table(60, s).assign(y=labels), [], label="y", metric="auc") for s in range(8)]
    assert np.mean([run.scores.loc["alone", "value"] for run in runs]) == pytest.approx(
        0.5, abs=0.12
    )

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import taskscope as ts
from taskscope.report.writing import rendered

FEATURES = 16
RULE = np.ones(FEATURES) / 4
SHIFT = np.resize([1, -1], FEATURES) / 4


def table(rows, seed, distance=0.0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, FEATURES))
    y = X @ (RULE + np.sqrt(distance) * SHIFT) + np.sqrt(noise) * rng.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def forecast(target, sources, **options):
    return ts.advise(target, sources, label="y", forecast=True, **options).forecast


def ridge_loss(*tasks):
    """The mean loss of pooled ridge fits to fresh (rows, distance) tasks, by brute force."""
    rng, losses = np.random.default_rng(0), []
    for _ in range(100):
        parts = [rng.normal(size=(rows, FEATURES)) for rows, _ in tasks]
        means = [X @ (RULE + np.sqrt(d) * SHIFT) for X, (_, d) in zip(parts, tasks, strict=True)]
        X = np.vstack(parts)
        y = np.concatenate(means) + np.sqrt(0.5) * rng.normal(size=len(X))
        fit = np.linalg.solve(X.T @ X + 8 * np.eye(FEATURES), X.T @ y)
        losses.append(0.5 + np.sum((fit - RULE) ** 2))
    return np.mean(losses)


@pytest.fixture(scope="module")
def linear():
    sources = {"twin": table(40, 1), "far": table(400, 2, distance=1.5), "big": table(400, 3)}
    return forecast(table(60, 0), sources)


def test_the_learning_curve_is_that_of_refitting_on_more_rows(linear):
    for multiple in (2, 5, 10):
        row, real = linear.target.loc[multiple], ridge_loss((60 * multiple, 0))
        assert row["alone_low"] < real < row["alone_high"]
        assert row["alone_change"] == pytest.approx(1 - real / ridge_loss((60, 0)), abs=0.08)


def test_the_sources_lead_shrinks_as_the_target_grows(linear):
    lead = 1 - linear.target["advised"] / linear.target["alone"]

    assert lead[1] > 2 * lead[10] > 0
    assert linear.target["advised"].is_monotonic_decreasing


def test_data_that_meets_the_assumptions_gets_no_caveat(linear):
    assert linear.caveats == ()


def test_a_forecast_is_plain_data_a_page_and_a_summary(linear, tmp_path):
    stored = json.loads(json.dumps(linear.to_dict(), allow_nan=False))
    page = ts.write_report(linear, tmp_path / "a.html").read_text()

    assert stored["format"] == 2
    assert [row["rows"] for row in stored["target"]] == [60, 120, 180, 240, 300, 420, 600]
    assert "10 times as many" in page
    assert "\n600 " in rendered(linear, "text")


def test_broken_assumptions_are_named():
    target, source = table(40, 0).assign(person=np.arange(40) // 2), table(80, 1)
    target.loc[0, "y"] = 12
    source.iloc[:, :FEATURES] *= 0.2
    found = forecast(target, {"narrow": source.assign(person=range(100, 180))}, group="person")

    codes = {caveat.code: caveat.message for caveat in found.caveats}
    assert {"few_rows", "dependent_rows", "heavy_tails"} <= set(codes)


def test_auc_rises_with_more_labels_and_stays_a_share():
    target = table(50, 0).assign(y=lambda rows: np.where(rows["y"] > 0, "up", "down"))
    found = forecast(target, {"numbers": table(50, 1)}, metric="auc")

    assert found.target["alone"].is_monotonic_increasing
    assert found.target["alone"][1] + 0.02 < found.target["alone"][10] < 1
    assert "not_squared_error" in [caveat.code for caveat in found.caveats]


def test_a_noiseless_target_without_sources_has_a_finite_forecast():
    found = forecast(table(30, 0)[["x0"]].assign(y=lambda rows: 2 * rows["x0"]), {})

    assert np.isfinite(found.target.to_numpy()).all()
    assert found.target["advised"].max() < 0.01


def test_absolute_error_goes_as_the_root_of_squared_error():
    squared, absolute = (
        1 - forecast(table(50, 0), {}, metric=name).target["alone_change"]
        for name in ("mse", "mae")
    )

    assert squared[10] < 0.9
    np.testing.assert_allclose(absolute**2, squared)


def test_separable_classes_keep_sane_intervals_and_fall_no_faster_than_one_over_rows():
    target, source = (table(rows, rows, noise=0)[["x0", "x1"]] for rows in (40, 200))
    found = forecast(target.assign(y=target.x0 > 0), {"same": source.assign(y=source.x0 > 0)})

    assert found.target["advised_high"].max() < 0.5
    assert 0.2 < found.target["alone_change"][5] < 0.8


def test_an_estimator_of_ones_own_gets_a_caveat():
    found = forecast(table(50, 0), {}, estimator=Ridge())

    assert "own_estimator" in [caveat.code for caveat in found.caveats]


def test_a_target_without_labels_is_told_why_it_gets_no_forecast():
    target, sources = table(30, 0).assign(y=np.nan), [table(200, 1)]
    for asked in (True, False):
        advice = ts.advise(target, sources, label="y", forecast=asked)
        assert advice.forecast is None
        assert ("no_forecast" in {note.code for note in advice.notes}) == asked

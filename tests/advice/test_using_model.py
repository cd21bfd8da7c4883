"""Intervals, single rows, warnings, the command line, and scikit-learn's tools on the model."""

import functools
import io
import pickle
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import Ridge

import taskscope as ts
from taskscope.cli.app import main
from taskscope.data.encoding.opening import encode_new
from taskscope.engine.terms import Forest, Levels, Smooth
from taskscope.model.intervals import ErrorQuantiles
from taskscope.model.storage.model_file import model_bytes
from tests.advice.made import GRADES, OUTCOMES, SLOPES, outcome, table

FIXTURES = Path(__file__).parents[1] / "fixtures"


def mixed(rows, seed):
    rng, frame = np.random.default_rng(seed), table(rows, seed)
    towns, wards = rng.integers(70, size=rows), rng.integers(3, size=rows)
    return frame.assign(
        town=[f"Town {k}" for k in towns],
        ward=np.array(["East", "West", None])[wards],
        smokes=rng.choice(["yes", "no"], rows),
        x9=frame["x9"].mask(rng.random(rows) < 0.2),
        y=frame["y"] + 2 * np.sin(towns) + wards + 2 * np.abs(frame["x0"]),
    )[["ward", *frame.columns[::-1], "town", "smokes"]]


@functools.cache
def advice_for(kind):
    if kind in OUTCOMES:
        target, source = outcome(kind, 200, 0), outcome(kind, 400, 1)
        return ts.advise(target, [source], label="y", **OUTCOMES[kind])
    if kind == "mixed":
        return ts.advise(mixed(120, 0), [mixed(600, 1)], label="y")
    classes, own = 2 * (kind == "classes"), Ridge() if kind == "estimator" else None
    tables = table(200, 0, classes=classes), [table(300, 1, classes=classes)]
    return ts.advise(*tables, label="y", estimator=own)


def predicted(capsys, *arguments):
    main(["predict", *map(str, arguments)])
    return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("kind", ["numbers", "estimator", "count", "positive", "ordinal"])
def test_intervals_cover_new_labels_and_widen_with_the_level(kind):
    model = advice_for(kind).model
    new = outcome(kind, 4000, 9) if kind in OUTCOMES else table(4000, 9)
    rank = np.vectorize(GRADES.index) if kind == "ordinal" else np.asarray
    labels, middle = rank(new["y"]), rank(model.predict(new))
    covered = []
    for confidence in (0.6, 0.9, 0.999):
        low, high = rank(model.predict_interval(new, confidence=confidence)).T
        assert ((low <= middle) & (middle <= high)).all()
        assert low.min() >= 0 or kind in ("numbers", "estimator")
        covered.append(np.mean((low <= labels) & (labels <= high)))
    assert 0.5 < covered[0] < 0.72
    assert 0.86 < covered[1] < 0.95
    assert covered[2] > 0.985


def test_intervals_of_amounts_grow_with_the_prediction():
    model, new = advice_for("positive").model, outcome("positive", 6000, 9)
    means, (_, high) = model.predict(new), model.predict_interval(new).T
    for third in np.array_split(np.argsort(means), 3):
        assert 0.82 < np.mean(new["y"].to_numpy()[third] <= high[third]) < 0.97


@pytest.mark.parametrize("rows", [8, 30])
def test_few_errors_cover_half_a_rank_above_their_level(rows):
    rng, covered = np.random.default_rng(0), []
    for errors in rng.laplace(size=(1500, rows)):
        found = ErrorQuantiles.of_numbers(
            errors, np.zeros(rows), np.ones(rows), rows, nonnegative=False, whole=False
        )
        reach = found.around(np.zeros(1), 0.9 - 0.5 / (rows + 1))[0, 1]
        covered.append(1 - np.exp(-reach))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01)


def sized(kind, sizes, rng):
    """Labels, their true means and `sizes`, where part of the noise is the row's own."""
    score = 0.5 * rng.normal(size=len(sizes))
    rates = np.exp(score) * rng.gamma(20, 0.05, len(sizes))
    if kind == "share":
        return rng.binomial(sizes, rates / (1 + rates)) / sizes, 1 / (1 + np.exp(-score))
    if kind == "count":
        return rng.poisson(sizes * rates / 4), sizes * np.exp(score) / 4
    claims = rng.poisson(sizes * rates / 400)  # most rows of the usual size have none
    return rng.gamma(claims, 400.0), sizes * np.exp(score)


@pytest.mark.parametrize("spread", [0, 1], ids=["equal", "unequal"])
@pytest.mark.parametrize("kind", ["share", "count", "cost"])
def test_intervals_cover_rows_of_any_exposure_or_trials(kind, spread):
    rng, covered = np.random.default_rng(0), []
    options = {"nonnegative": True, "whole": kind == "count", "shares": kind == "share"}
    for _ in range(30):
        sizes = np.ceil(30 * np.exp(spread * rng.normal(size=200))).astype(int)
        fitted = *sized(kind, sizes, rng), np.ones(200), 200
        errors = ErrorQuantiles.of_numbers(*fitted, sizes=sizes, **options)
        new = np.r_[sizes, np.repeat([3, 10, 120, 600], 200)]
        labels, means = sized(kind, new, rng)
        low, high = errors.around(means, 0.9, sizes=new).T
        covered.append(((low <= labels) & (labels <= high)).reshape(5, -1).mean(axis=1))
    mean, error = np.mean(covered, axis=0), np.std(covered, axis=0) / np.sqrt(30)
    assert (mean > 0.9 - 3 * error).all()
    assert mean[0] < 0.95


def test_an_interval_holds_0_for_policies_that_mostly_have_no_claim():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 10, 3000)
    labels, means = sized("cost", sizes, rng)
    fitted = labels, means, np.ones(3000), 3000
    errors = ErrorQuantiles.of_numbers(*fitted, sizes=sizes, nonnegative=True)
    assert np.mean(labels[means > np.quantile(means, 0.99)] == 0) > 0.8
    assert not errors.around(means, 0.9, sizes=sizes)[:, 0].any()


def test_a_shares_interval_follows_the_rows_trials_however_the_model_is_kept(tmp_path, capsys):
    def sown(rows, seed, trials):
        rng, frame = np.random.default_rng(seed), table(rows, seed, slopes=np.ones(2))
        trials = rng.choice(trials, rows)
        return frame.assign(n=trials, y=rng.binomial(trials, 1 / (1 + np.exp(-frame["x0"]))))

    advice = ts.advise(sown(400, 0, [5, 20, 80]), label="y", trials="n")
    advice.save(tmp_path, shareable=True)
    for model in (advice.model, pickle.loads(pickle.dumps(advice.model)), ts.load_model(tmp_path)):
        for new in (sown(2000, 1, [5]), sown(2000, 2, [80])):
            low, high = model.predict_interval(new).T
            # Three standard errors of a quantile of 133 errors, and of the new rows.
            assert (new["y"] / new["n"]).between(low, high).mean() == pytest.approx(0.9, abs=0.08)
    assert_array_equal(model.predict_interval(new.iloc[0]), model.predict_interval(new)[:1])
    new.to_csv(tmp_path / "new.csv", index=False)
    assert_allclose(
        predicted(capsys, tmp_path, tmp_path / "new.csv", "--interval").low.map(float), low
    )
    with pytest.warns(UserWarning, match="'n'.*mean number of trials"):
        unknown = model.predict_interval(new.drop(columns="n"))
    assert_allclose(unknown, model.predict_interval(new.assign(n=35)), atol=0.02)


def test_intervals_follow_the_weighted_rows():
    def noisy(rows, seed):
        wide = np.arange(rows) % 2
        return table(rows, seed, noise=1 + 4 * wide).assign(w=np.where(wide, 1, 30))

    model, new = ts.advise(noisy(400, 0), label="y", row_weight="w").model, noisy(4000, 9)
    low, high = model.predict_interval(new).T
    assert 0.85 < np.average(new["y"].between(low, high), weights=new["w"]) < 0.95


def test_an_interval_of_survival_ends_where_the_curve_says():
    model, new = advice_for("survival").model, outcome("survival", 5, 9)
    for k, ends in enumerate(model.predict_interval(new, confidence=0.8)):
        assert_allclose(model.predict_survival(new.iloc[k], ends), [[0.9, 0.1]])


def stored(kind, folder, **keywords):
    (folder / "model.npz").write_bytes(model_bytes(advice_for(kind).model, **keywords))
    return folder


@pytest.mark.parametrize("kind", ["count", "positive", "ordinal"])
def test_intervals_ranges_and_provenance_are_saved(kind, tmp_path):
    advice, new = advice_for(kind), outcome(kind, 200, 9)
    model = ts.load_model(stored(kind, tmp_path))
    assert_array_equal(model.predict_interval(new), advice.model.predict_interval(new))
    assert model.provenance == advice.provenance
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(new.assign(x0=40))


def test_a_shareable_folder_has_intervals_and_no_value_of_a_row(tmp_path):
    advice, new, target = advice_for("numbers"), table(200, 9), table(200, 0)
    advice.save(tmp_path, shareable=True)
    found = ts.load_model(tmp_path).predict_interval(new)
    full = advice.model.predict_interval(new)  # the shareable model is a smaller one
    assert_allclose(np.diff(found), np.diff(full), atol=0.1)
    assert np.abs(found - full).mean() < 0.1
    with np.load(tmp_path / "model.npz") as arrays:
        text = arrays["taskscope_model"].tobytes().decode() + (tmp_path / "advice.json").read_text()
        numbers = [np.array(re.findall(r"\d+\.\d+", text), dtype=float)]
        numbers += [arrays[key].ravel() for key in arrays if arrays[key].dtype == float]
    errors = advice.held_out["label"] - advice.held_out["prediction"]
    private = np.abs(np.r_[target.to_numpy().ravel(), errors])
    assert not np.isin(private.round(11), np.abs(np.concatenate(numbers)).round(11)).any()


@pytest.mark.parametrize(
    ("model", "confidence", "message"),
    [
        (lambda: advice_for("classes").model, 0.9, "no order"),
        (lambda: advice_for("numbers").model, 90, "between 0 and 1"),
        (lambda: ts.load_model(FIXTURES / "model-1-numbers"), 0.9, "first release"),
        (lambda: ts.advise(table(3, 0), [table(99, 1)], label="y").model, 0.9, "5 labels"),
    ],
)
def test_an_interval_that_cannot_be_given_is_explained(model, confidence, message):
    with pytest.raises(ts.InputError, match=message):
        model().predict_interval(table(3, 9), confidence=confidence)


@pytest.mark.parametrize("kind", ["mixed", "count", "estimator"])
def test_one_row_in_any_form_is_predicted_as_in_a_long_table(kind):
    model = advice_for(kind).model
    new = {"mixed": mixed, "count": functools.partial(outcome, kind)}.get(kind, table)(40, 9)
    new = new.reset_index(drop=True)
    for k, expected in enumerate(model.predict(new)[:12]):
        row, bare = new.iloc[k], new[model.feature_names_in_].to_numpy()[k : k + 1]
        for form in (row, row.to_dict(), new.iloc[[k]], bare, bare.tolist()):
            assert_allclose(model.predict(form), [expected], rtol=1e-7)


@pytest.mark.parametrize(
    "change",
    [
        {"ward": " east."},
        {"ward": "N/A"},
        {"town": None},
        {"smokes": True},
        {"smokes": 0},
        {"smokes": "perhaps"},
        {"x0": "1,5"},
        {"x0": None},
        {"x0": True},
        {"x0": np.inf},
        {"x0": np.float32(0.3)},
        {"x0": 1e6},
        {"ward": "North"},
    ],
    ids=str,
)
def test_a_few_rows_are_read_as_many_are(change):
    model, row = advice_for("mixed").model, mixed(1, 9).iloc[0].to_dict() | change
    found = []
    for data in (row, [row] * 30):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found.append((model.predict(data)[0], len(caught)))
    assert found[0] == pytest.approx(found[1])


def test_a_row_or_an_array_that_lacks_a_column_is_refused():
    model, new = advice_for("mixed").model, mixed(3, 9)
    with pytest.raises(ts.InputError, match="lacks the column 'ward'"):
        model.predict(new.iloc[0].drop("ward"))
    with pytest.raises(ts.InputError, match="feature_names_in_"):
        model.predict(new.to_numpy())


@pytest.mark.parametrize("kind", ["numbers", "estimator"])
def test_only_values_far_outside_draw_a_warning(kind):
    model, new = advice_for(kind).model, table(3000, 9)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict(new)
    new.loc[[6, 8], "x2"] = -100
    with pytest.warns(UserWarning, match=r"'x2'.*far outside.*2 rows, first in row 7"):
        model.predict(new)


def test_the_command_keeps_identifiers_and_gives_intervals(tmp_path, capsys):
    new = table(30, 9).assign(id=["007", "NA", "12345678901234567890", "=1+1", ""] * 6, n=range(30))
    new.to_csv(tmp_path / "new.csv", index=False)
    given = stored("numbers", tmp_path), tmp_path / "new.csv"
    found = predicted(capsys, *given, "--interval", "--keep", "id", "--keep", "n")
    assert list(found) == ["id", "n", "prediction", "low", "high"]
    assert list(found["id"][:5]) == ["007", "NA", "12345678901234567890", "'=1+1", ""]
    assert list(found["n"]) == list(map(str, range(30)))
    model = advice_for("numbers").model
    assert_allclose(found[["low", "high"]].astype(float), model.predict_interval(new))
    found = predicted(capsys, *given, "--confidence", "0.5")
    assert_allclose(found[["low", "high"]].astype(float), model.predict_interval(new, 0.5))
    for flags, message in ((["--keep", "idd"], "no column 'idd'"), (["--times", "3"], "survival")):
        with pytest.raises(SystemExit) as stop:
            predicted(capsys, *given, *flags)
        assert message in str(stop.value) + capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_kept_columns_come_out_as_they_were_written(suffix, tmp_path, capsys):
    written = {
        "zip": ["01234", "20095", "00001"],
        "n": ["7", "", "123456789012"],
        "note": ["a, b", "", "c"],
        "x0": ["0.25", "-1.5", ""],
    }
    new = table(3, 9).assign(**written).replace("", None).astype({"n": "Int64", "x0": float})
    path = tmp_path / f"new.{suffix}"
    if suffix == "jsonl":
        new.to_json(path, orient="records", lines=True)
    else:
        getattr(new, "to_" + suffix.replace("xlsx", "excel"))(path, index=False)
    flags = [word for name in written for word in ("--keep", name)]
    found = predicted(capsys, stored("numbers", tmp_path), path, *flags)
    assert found[list(written)].to_dict("list") == written
    assert_allclose(found["prediction"].astype(float), advice_for("numbers").model.predict(new))


def test_the_command_gives_survival_curves(tmp_path, capsys):
    (new := outcome("survival", 4, 9)).to_csv(tmp_path / "new.csv", index=False)
    given = stored("survival", tmp_path), tmp_path / "new.csv"
    found = predicted(capsys, *given, "--times", "2.5", "--times", "10").astype(float)
    assert list(found) == ["prediction", "survival_2.5", "survival_10"]
    model = advice_for("survival").model
    assert_allclose(found, np.c_[model.predict(new), model.predict_survival(new, [2.5, 10])])


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("kind", ["numbers", "classes", "estimator"])
def test_scikit_learns_tools_take_the_model(kind, bare):
    model, new = advice_for(kind).model, table(300, 9, classes=2 * (kind == "classes"))
    X, y = new.drop(columns="y"), new["y"]
    X = X.to_numpy() if bare else X
    found = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert found[0] > 3 * abs(found[-1])
    assert (np.diff(partial_dependence(model, X, [0], grid_resolution=4)["average"][0]) != 0).all()
    axes = Figure().subplots()
    if kind == "classes":
        roc = metrics.RocCurveDisplay.from_estimator(model, X, y, ax=axes)
        assert roc.roc_auc == pytest.approx(metrics.roc_auc_score(y, model(X)[:, 1]))
        metrics.ConfusionMatrixDisplay.from_estimator(model, X, y, ax=axes)
        CalibrationDisplay.from_estimator(model, X, y, ax=axes)
    else:
        shown = metrics.PredictionErrorDisplay.from_estimator(model, X, y, ax=axes)
        assert_allclose(shown.y_pred, model(X))


@pytest.mark.parametrize("kind", ["numbers", "classes", "estimator", "mixed"])
def test_shap_explains_the_model(kind):
    model = advice_for(kind).model
    rows = (mixed if kind == "mixed" else table)(40, 9).drop(columns="y")
    base, row = rows.iloc[[0]], rows.iloc[[0]].assign(x0=rows["x0"][1], x1=rows["x1"][1])
    # Where two columns differ, each one's Shapley value is its mean effect over the two orders.
    first, second = base.assign(x0=row["x0"]), base.assign(x1=row["x1"])
    expected = (model(first) - model(base) + model(row) - model(second))[0] / 2
    assert np.abs(expected).max() > 1e-3
    place = rows.columns.get_loc("x0")
    found = shap.KernelExplainer(model, base).shap_values(row, silent=True)
    assert_allclose(found[0, place], expected, atol=1e-6)
    if kind != "mixed":  # SHAP's default masker takes only numbers
        found = shap.Explainer(model, base, algorithm="permutation", seed=0)(row).values
        assert_allclose(found[0, place], expected, atol=1e-6)


def test_the_model_is_not_taken_for_an_estimator_to_fit():
    with pytest.raises(ts.InputError, match="cannot be fitted again"):
        ts.advise(table(30, 0), label="y", estimator=advice_for("numbers").model)


def terms_of(model):
    return {type(term): term for term in model._predictor.functions[0][1].terms}


def test_the_quick_routes_to_a_prediction_give_the_plain_ones_values():
    model = pickle.loads(pickle.dumps(advice_for("mixed").model))
    terms, rows = (
        terms_of(model),
        model._scaler.transform(encode_new(model._encoder, mixed(700, 9))),
    )
    assert Levels in terms
    trees, smooth = terms[Forest].trees, terms[Smooth]
    walked = trees.value[trees.leaves(rows.for_trees)].sum(axis=1)
    assert_allclose(trees.predict(rows.for_trees), walked, atol=1e-8)
    r = np.linalg.norm((rows.table * smooth.scales)[:, None] - smooth.centers, axis=2)
    assert_allclose(smooth.predict(rows), (1 + r) * np.exp(-r) @ smooth.weights, atol=1e-6)
    assert_allclose(model.predict(mixed(700, 9)[:5]), model.predict(mixed(700, 9))[:5], atol=1e-8)


def test_stored_trees_that_lead_outside_their_nodes_are_refused(tmp_path):
    model = advice_for("mixed").model
    forest = terms_of(model)[Forest]
    shared = forest.trees.children[:, [0, 0]]  # every path would be followed twice a level
    for children in (forest.trees.children + 5, forest.trees.children[::-1], shared):
        trees = ((1.0, replace(forest.trees, children=children)),)
        broken = replace(model, _predictor=replace(model._predictor, forests=trees))
        (tmp_path / "model.npz").write_bytes(model_bytes(broken))
        with pytest.raises(ts.InputError, match="damaged"):
            ts.load_model(tmp_path)


def test_new_rows_that_could_be_misread_are_read_or_draw_a_warning(tmp_path):
    rows = table(60, 0, slopes=SLOPES[:2]).assign(x0=lambda t: 50 + 10 * t["x0"])
    model, path = ts.advise(rows, label="y").model, tmp_path / "new.csv"
    path.write_text("x0,x1\n<40,<0.1\n50,1\n60,0\n45,1\n")
    assert len(model.predict(path)) == 4
    path.write_text("x0,x1\nrefused,pending\n50,1\n60,0\n45,1\n")
    with pytest.warns(UserWarning, match="left out 1 row"):
        model.predict(path)
    with pytest.warns(UserWarning, match="percent='number'"):
        model.predict(pd.DataFrame({"x0": ["45%"], "x1": [0]}))

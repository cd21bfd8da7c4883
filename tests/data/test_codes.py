"""Numbers that are no measurements: codes for a missing value, identifiers, and short years."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import taskscope as ts
from taskscope import InputError, choose_labels
from taskscope.data.columns.reading import read_table
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.values.codes import missing_codes
from taskscope.report.spreadsheet import csv_text

X = np.random.default_rng(0).normal(size=60).round(2)
AGES = [*range(18, 81)]


def reopened(tasks):
    meta, arrays = Encoder.fit(tasks).state()
    return Encoder.from_state(json.loads(json.dumps(meta)), arrays)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (X, [-999]),
        (X, [-999.25]),
        (X, [-32768, 9999]),
        (X, [1e30]),
        (X + 20, [float(np.float32(999.9))]),
        (X + 20, [-1] * 9),
        (AGES, [99] * 5),
        (AGES, [-1] * 5),
        (AGES, [777, 888, 999]),
        ([0, 1, 2, 3] * 9, [9]),
        ([1, 2, 3, 4, 5] * 20, [7, 9, 9]),
        ([1, 2, 3, 4, 5] * 20, [-9, -8, -1]),
        ([0] * 90 + [1] * 9 + [2, 9], []),
        ([0, 1, 2, 3, 4, 5, 7, 8, 9] * 20, []),
        ([1, 3, 5, 7, 9] * 20, []),
        ([4, 6, 8] * 20, []),
        ([199, 299, 399, 999] * 20, []),
        ([94, 95, 97, 98, 99] * 20, []),
        ([*range(-1, 30)] * 5, []),
        ([*range(5, 85, 5), 99], []),
        ([-8, -4, -2, -1, *range(12), *[*range(12, 70)] * 9], []),
        ([*range(12), *[*range(12, 70)] * 9], [-9, -8, -1] * 9),
        ([0] * 90 + [*range(1, 70)], [-8, -1]),
        (np.geomspace(1e28, 1e33, 9), []),
    ],
)
def test_codes_are_told_from_values(values, codes):
    assert missing_codes(np.r_[values, codes].astype(float)) == sorted(set(codes))


@pytest.mark.parametrize(
    ("labels", "code", "kind"),
    [
        (X + 20, -999, None),
        (np.exp(X), 9999, "positive"),
        (np.arange(60) % 14, -99, "count"),
        (np.arange(60) % 4, 9, "ordinal"),
        (np.arange(60) % 2, 99, None),
    ],
)
def test_a_code_in_a_third_of_the_labels_is_no_label(labels, code, kind):
    table = pd.DataFrame({"x": X, "y": np.where(np.arange(60) < 20, code, labels)})
    tasks = load_tasks(table, {"s": table}, label="y", kind=kind)
    for task in (tasks.target, tasks.sources[0]):
        assert_array_equal(task.labels, labels[20:])
    assert f"column 'y': read {code} as missing" in tasks.warnings[0].message


@pytest.mark.parametrize(
    ("labels", "code"), [(np.arange(60) % 2, 9), (np.arange(60) + 35, 99), (np.arange(60) % 20, -1)]
)
def test_a_number_that_may_be_a_label_or_a_code_has_to_be_settled(labels, code):
    table = pd.DataFrame({"x": X, "y": np.where(np.arange(60) < 20, code, labels)})
    with pytest.raises(InputError, match=f"not_missing={code} or missing={code}"):
        load_tasks(table, label="y")
    assert len(load_tasks(table, label="y", missing=code).target.labels) == 40
    assert len(load_tasks(table, label="y", not_missing=code).target.labels) == 60


@pytest.mark.parametrize("rows", [1, 30])
def test_a_code_stays_missing_in_new_rows_and_only_in_its_column(rows):
    table = pd.DataFrame({"a": np.resize([0, 1, 2, 3, 9], 60), "b": X * 9, "y": X})
    tasks = load_tasks(table, label="y")
    new = pd.DataFrame({"a": [9] * rows, "b": 9})
    assert tasks.target.features["a"].isna().sum() == 12
    assert_array_equal(tasks.target.untouched, table[["a", "b"]])
    assert_array_equal(encode_new(reopened(tasks), new).dense, [[np.nan, 9]] * rows)
    ranged = Encoder.fit(tasks).with_ranges([tasks.target.features.to_numpy()])
    assert_array_equal(encode_new(ranged, new.assign(a=1, b=-999)).dense, [[1, np.nan]] * rows)


@pytest.mark.parametrize(
    ("name", "first", "kept"),
    [("SEQN", 1, 0), ("eid", 1, 0), ("V1", 40_000, 0), ("year", 1800, 1), ("day", 40, 1)],
)
def test_respondent_numbers_are_no_features(name, first, kept):
    numbers = first + np.cumsum(np.resize([1.0, 3, 2], 60))
    tasks = load_tasks(pd.DataFrame({"x": X, name: numbers, "y": X[::-1]}), label="y")
    assert list(tasks.target.features) == ["x", name][: 1 + kept]


@pytest.mark.parametrize("pattern", ["%d-%b-%y", "%m/%d/%y 09:30"])
@pytest.mark.parametrize(
    ("name", "first", "last"), [("DOB", -95, -1), ("hired", -80, -20), ("ends", -5, 10)]
)
def test_two_digit_years_take_their_century_from_the_column(name, first, last, pattern):
    years = np.linspace(first, last, 60).round().astype(int) + dt.date.today().year
    days = pd.to_datetime([f"{year}-03-25" for year in years])
    table = pd.DataFrame({name: days.strftime(pattern), "y": X})
    assert read_table(table).frame[name].dt.year.tolist() == years.tolist()
    tasks = load_tasks(table, label="y")
    assert encode_new(reopened(tasks), table[:1]).dense == tasks.target.features[name][0]


def test_text_that_was_kept_from_being_a_formula_reads_back(saved):
    words = ["+ve", "-ve", "=1+1", "@home", "'tis", "'-inf-5]'"]
    table = pd.DataFrame({"-log p": X[:6], "ER": words, "change": ["-5%", "+5%"] * 3})
    path = saved(csv_text(table))
    for data in (path, pd.read_csv(path)):
        back = read_table(data).frame
        assert back.to_dict("list") == table.assign(change=[-0.05, 0.05] * 3).to_dict("list")


def test_a_row_whose_label_is_a_code_can_be_chosen_for_labeling():
    table = pd.DataFrame({"x": X, "y": np.where(np.arange(60) < 20, -999, X + X[::-1])})
    assert choose_labels(table, label="y", count=5).rows.max() < 20


def test_what_fitting_drops_as_an_outlier_is_missing_in_new_rows_too(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, 200), "cost": rng.lognormal(0, 2, 200)})
    table["year"] = rng.integers(2018, 2021, 200)
    table["y"] = table["age"] + np.log(table["cost"]) + table["year"] + rng.normal(size=200)
    table.loc[:2, "age"] = -4321
    advice = ts.advise(table, label="y")
    advice.save(tmp_path)
    row = table[3:4]
    assert "outlier" in {warning.code for warning in advice.warnings}

    for model in (advice.model, ts.load_model(tmp_path)):

        def is_missing(name, value, model=model):
            with pytest.warns(UserWarning, match=f"'{name}'.*far outside"):
                found = model.predict(row.assign(**{name: value}))
            return found == model.predict(row.assign(**{name: np.nan}))

        assert is_missing("age", -4321)
        assert is_missing("age", 5030)
        # Values may go on past their range, and a long tail far past it.
        assert not is_missing("age", 180)
        assert not is_missing("year", 2035)
        assert not is_missing("cost", 10 * table["cost"].max())

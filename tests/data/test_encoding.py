import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

from taskscope import InputError
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.encoder import FORMAT
from taskscope.data.encoding.opening import encode_new, read_untouched
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.tasks.taskset import MAX_LEVELS

SPLITS = (slice(30), slice(1000, 1200))
TEXTS = [
    f"the {thing} was {verdict} today"
    for thing in ("soup", "film", "room", "phone", "music")
    for verdict in ("really good", "bad", "very good good", "awful")
]


def fitted(target, sources=None, **options):
    """The tasks, and their encoder after a trip through its saved state."""
    tasks = load_tasks(target, sources, label="ill", **options)
    meta, arrays = Encoder.fit(tasks).state()
    return tasks, Encoder.from_state(json.loads(json.dumps(meta)), arrays)


def test_numbers_stay_raw_and_categories_become_levels(clinic):
    target = clinic()
    target.loc[0, ["body mass", "ward"]] = None
    tasks, encoder = fitted(target, [clinic().drop(columns="ward")])

    own, source = encoder.encode_tasks(tasks)

    assert [column.level for column in encoder.columns[1:]] == ["east", "north", "west", None]
    assert_array_equal(own.dense[:, 0], target["body mass"])
    assert_array_equal(own.dense[:, 1:], pd.get_dummies(target.ward, dummy_na=True))
    assert np.isnan(source.dense[:, 1:]).all()
    assert_array_equal(encoder.encode(tasks.sources[0].features).dense, source.dense)


def test_the_order_of_columns_changes_nothing(clinic):
    frame = clinic().assign(age=np.arange(30) % 7)
    for table in (frame, frame.drop(columns="ward")):
        one, other = (encode_new(fitted(t)[1], table) for t in (table, table.iloc[:, ::-1]))
        assert_array_equal(one.dense, other.dense)


def test_new_rows_are_read_as_the_fitted_ones_were(clinic, saved):
    _, encoder = fitted(clinic())
    path = saved("extra;WARD;Body.Mass\n1; East;12,5\n2;unseen;n/a\n3;;7\n")

    dense = encode_new(encoder, path).dense

    assert_array_equal(dense, [[12.5, 1, 0, 0], [np.nan, 0, 0, 0], [7, 0, 0, 0]])


def test_one_new_row_is_settled_by_what_fitting_saw(clinic, saved):
    days = pd.date_range("2024-01-01", periods=30).strftime("%d/%m/%Y")
    _, encoder = fitted(saved(clinic().assign(day=days).to_csv(sep=";", decimal=",")))

    new = encode_new(encoder, saved("body mass;day;ward\n1,234;01/02/1970;east\n", "new.csv"))

    assert_array_equal(new.dense[0, :2], [1.234, 31])


def test_a_new_row_is_encoded_alike_whatever_rows_come_with_it(clinic):
    frame = clinic().assign(region=["NA", "EU", ""] * 10, ward=["east", "n/a", "none"] * 10)
    frame["body mass"] = ["unknown", *frame["body mass"][1:]]
    tasks, encoder = fitted(frame)

    singly = np.vstack([encode_new(encoder, frame[row : row + 1]).dense for row in range(3)])

    assert_array_equal(singly, encoder.encode(tasks.target.features).dense[:3])


def test_serial_numbers_are_dates_where_dates_are_expected(clinic):
    _, encoder = fitted(clinic().assign(day=pd.date_range("2024-01-01", periods=30)))
    dense = encode_new(encoder, clinic(3).assign(day=["2024-02-01", 45323, 20240201])).dense
    assert_array_equal(dense[:, 1], (pd.Timestamp("2024-02-01") - pd.Timestamp(0)).days)


def test_new_rows_that_lack_a_column_are_refused(clinic):
    with pytest.raises(InputError, match="lacks the column 'body mass'"):
        encode_new(fitted(clinic())[1], pd.DataFrame({"ward": ["east"]}))


def test_unseen_words_are_missing_or_no_level_and_are_named_in_warnings(clinic):
    _, encoder = fitted(clinic().assign(backup=["Yes", "No"] * 15))
    new = {
        "backup": ["No", "No contract", "yes"],
        "body mass": ["90+", "heavy", "<50"],
        "ward": ["south", "n/a", "south"],
    }

    rows = encode_new(encoder, pd.DataFrame(new))

    assert_array_equal(rows.dense[:, :2], [[0, 90.5], [np.nan, np.nan], [1, 49.5]])
    assert not rows.dense[:, 2:].any()
    warned = " ".join(one.message for one in rows.notices if one.code in WARNING_CODES)
    assert "'heavy' (first in row 2)" in warned
    assert "'No contract'" in warned
    assert "'south' (2 rows)" in warned
    assert read_untouched(encoder, pd.DataFrame(new))[1] == rows.notices


def test_the_state_holds_no_word_of_a_text(clinic):
    source = clinic(20).assign(note="confidential remark")

    meta, arrays = fitted(clinic(20).assign(note=TEXTS), [source])[1].state()

    assert "confidential" not in json.dumps(meta)
    assert {array.dtype.kind for array in arrays.values()} == {"i", "f"}


@pytest.mark.parametrize("levels", [MAX_LEVELS, 400])
def test_levels_do_not_depend_on_which_rows_are_the_targets(levels, clinic):
    drawn = np.random.default_rng(0).zipf(1.2, 3000) % levels
    frame = clinic(3000).assign(ward=[f"w{level}" for level in drawn])
    counts = frame.ward.value_counts()

    one, other = (fitted(frame[own], [frame.drop(frame[own].index)])[1] for own in SPLITS)

    assert (one.levels, one.coded) == (other.levels, other.coded)
    if levels == MAX_LEVELS:
        assert (one.levels["ward"], one.coded) == (sorted(counts.index), {})
    else:
        assert sorted(counts[one.levels["ward"]], reverse=True) == counts[:20].tolist()
        assert one.coded == {"ward": sorted(counts.index)}


def test_codes_number_every_level_of_a_large_category(clinic):
    frame = clinic(400).assign(ward=[f"w{row % 80}" for row in range(400)])
    frame["doctor"] = [f"d{row % 130}" for row in range(400)]
    tasks, encoder = fitted(frame[:30], [frame[30:]])

    own, source = encoder.encode_tasks(tasks)
    new = encode_new(encoder, clinic(3).assign(ward=["W79", None, "w80"], doctor="d129"))

    assert (list(encoder.coded), own.codes.dtype) == (["doctor", "ward"], np.int32)
    for place, (name, levels) in enumerate(encoder.coded.items()):
        assert_array_equal(np.take(levels, source.codes[:, place]), frame[name][30:])
    assert new.codes[:, 1].tolist() == [encoder.coded["ward"].index("w79"), -1, -1]
    assert ["'w80' (1 row)" in notice.message for notice in new.notices] == [True]


def test_true_and_false_meet_yes_and_no_beside_a_third_answer(clinic):
    source = clinic().assign(backup=["Yes", "No", "No internet service"] * 10)
    tasks, encoder = fitted(clinic().assign(backup=[True, False] * 15), [source])

    new = encode_new(encoder, clinic(2).assign(backup=[True, False]))

    assert encoder.levels["backup"] == ["no", "no internet service", "yes"]
    assert tasks.target.features.backup[:2].tolist() == ["yes", "no"]
    assert_array_equal(new.dense[:, 1:4], [[0, 0, 1], [1, 0, 0]])


def test_blood_pressures_are_two_numbers_in_every_table_and_in_one_new_row(clinic):
    frame = clinic().assign(bp=[f"{110 + row}/{70 + row % 7}" for row in range(30)])
    tasks, encoder = fitted(frame, [frame.rename(columns={"bp": "BP"})])

    new = [encode_new(encoder, clinic(1).assign(bp=cell)).dense[0, 1:3] for cell in ("99/61", None)]

    assert tasks.sources[0].features["bp[1]"].tolist() == [70 + row % 7 for row in range(30)]
    assert_array_equal(new, [[99, 61], [np.nan, np.nan]])


def test_text_is_detected_and_equals_scikit_learns_tf_idf(clinic):
    tasks, encoder = fitted(clinic(20).assign(note=TEXTS))
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit_transform(TEXTS)

    def runs(text):
        padded = [f" {word} " for word in text.split()]
        return [w[i : i + n] for w in padded for n in range(2, 6) for i in range(len(w) - n + 1)]

    letters = TfidfVectorizer(analyzer=runs, min_df=2, sublinear_tf=True).fit_transform(TEXTS)

    ours = encoder.encode(tasks.target.features).sparse

    expected = (words @ words.T + letters @ letters.T).toarray() / 2
    assert_allclose((ours @ ours.T).toarray(), expected, atol=1e-6)


def test_missing_and_unseen_text_gives_empty_rows(clinic):
    _, encoder = fitted(pd.DataFrame({"note": TEXTS, "ill": [0, 1] * 10}))
    rows = encode_new(encoder, [TEXTS[0], None, "ζζζ"]).sparse
    assert_allclose(rows.power(2).sum(axis=1), [1, 0, 0])


def test_ready_made_embeddings_come_as_arrays_columns_or_files(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(20, 12)), np.arange(20) % 2
    np.savez(tmp_path / "site.npz", vector=X, ill=y)
    in_cells = pd.DataFrame({"vector": list(X), "ill": y})

    for data in ((X, y), in_cells, tmp_path / "site.npz"):
        tasks, encoder = fitted(data, [data])
        assert_array_equal(encoder.encode_tasks(tasks)[1].dense, X)
        assert_array_equal(encode_new(encoder, X).dense, X)
    assert {(column.name, column.role) for column in encoder.columns} == {("vector", "embedding")}


def test_a_state_of_format_1_opens():
    meta = {
        "format": 1,
        "columns": [
            {"name": "ward", "form": "category", "levels": ["east", None], "blank": False},
            {"name": "mass", "form": "number", "strays": ["<5"]},
        ],
        "conventions": {"given": {"missing": ["-9"]}, "learned": {"decimal": ","}},
    }
    new = pd.DataFrame({"mass": ["1,500", "<5", "-9"], "ward": ["East", None, "west"]})

    dense = encode_new(Encoder.from_state(meta, {}), new).dense

    assert_array_equal(dense, [[1.5, 1, 0], [np.nan, 0, 1], [np.nan, 0, 0]])
    with pytest.raises(InputError, match="newer"):
        Encoder.from_state(meta | {"format": FORMAT + 1}, {})


def test_a_column_may_be_named_self():
    rng = np.random.default_rng(0)
    values = rng.normal(size=40).round(3)
    paired = load_tasks((rng.normal(size=(40, 2)), values), label="self")
    table = pd.DataFrame({"self": [Decimal(str(one)) for one in values], "ill": [0, 1] * 20})
    tasks, encoder = fitted(table)
    encoder = encoder.with_ranges([encoder.encode(tasks.target.features).dense])

    new = encode_new(encoder, pd.DataFrame({"self": [0.5, -999, 1e9]}))

    assert_array_equal(paired.target.labels, values)
    assert_array_equal(tasks.target.features["self"], values)
    assert_array_equal(new.dense[:, 0], [0.5, np.nan, np.nan])

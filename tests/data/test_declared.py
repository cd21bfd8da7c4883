"""What a file declares about its values wins over any guess."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from taskscope import InputError
from taskscope.data.columns.reading import read_table
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.tasks.loading import load_tasks

DAY = pd.Timestamp("2020-07-01")
DAYS, SECONDS = (DAY - pd.Timestamp("1960")).days, (DAY - pd.Timestamp("1960")).total_seconds()
SPSS = (DAY.to_pydatetime() - dt.datetime(1582, 10, 14)).total_seconds()
X = np.sin(np.arange(40))


def written(folder, kind, columns, **about):
    getattr(pyreadstat, f"write_{kind}")(pd.DataFrame(columns), folder / "table", **about)
    return folder / "table"


@pytest.mark.parametrize(
    ("kind", "style", "number", "meant"),
    [
        ("dta", "%tdnn/dd/CCYY", DAYS, DAY),
        ("dta", "%-d", DAYS, DAY),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 1000 * SECONDS, DAY),
        ("dta", "%tcHH:MM", 3.6e6, pd.Timedelta(hours=1)),
        ("dta", "%tw", 60 * 52 + 26, DAY),
        ("dta", "%tmMon_CCYY", 60 * 12 + 6, DAY),
        ("dta", "%tq", 60 * 4 + 2, DAY),
        ("dta", "%th", 60 * 2 + 1, DAY),
        ("dta", "%9.0g", DAYS, DAYS),
        ("sav", "MOYR8", SPSS, DAY),
        ("sav", "EDATE10", SPSS, DAY),
        ("sav", "DTIME11", 90_000, pd.Timedelta(hours=25)),
        ("xport", "MONYY7.", DAYS, DAY),
        ("xport", "YYMMDD10.", DAYS, DAY),
        ("xport", "E8601DA10.", DAYS, DAY),
        ("xport", "DTDATE9.", SECONDS, DAY),
        ("xport", "DATETIME20.", SECONDS, DAY),
    ],
)
def test_a_time_is_read_by_its_format(kind, style, number, meant, tmp_path):
    path = written(tmp_path, kind, {"t": [number, np.nan], "x": 1}, variable_format={"t": style})
    first, second = read_table(path).frame["t"]
    assert first == meant
    assert pd.isna(second)


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_encoding_is_for_files_that_declare_none(kind, tmp_path):
    path = written(tmp_path, kind, {"city": ["Łódź"]})
    assert read_table(path, encoding="cp1252").frame["city"][0] == "Łódź"
    pd.DataFrame({"city": ["Łód".encode("cp1250").decode("latin1")]}).to_stata(path, version=117)
    assert read_table(path, encoding="cp1250").frame["city"][0] == "Łód"


@pytest.mark.parametrize(
    "names", [("low", "low", "high"), ("None", "1", "2+"), ("yes", "no", "no")]
)
def test_numeric_keeps_the_codes_also_in_new_rows(names, tmp_path):
    codes, labels = np.resize([1.0, 2, 3], 40), {"g": dict(enumerate(names, 1))}
    path = written(tmp_path, "sav", {"g": codes, "y": X}, variable_value_labels=labels)
    tasks = load_tasks(path, label="y", numeric="g")
    new = encode_new(Encoder.from_state(*Encoder.fit(tasks).state()), path)
    assert tasks.target.features["g"].tolist() == new.dense[:, 0].tolist() == codes.tolist()
    assert load_tasks(path, label="y").target.features["g"].notna().all()


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_grades_follow_their_codes_and_no_answer_is_none(kind, tmp_path):
    scale = {1: "poor", 2: "fair", 3: "good", 4: "excellent"}
    labels = {"g": scale | {5: "Don't know", 9: "other"}, "age": {-1: "Refused"}}
    columns = {"g": np.resize([1.0, 2, 4, 5, 9], 40), "age": np.arange(40.0) % 20 - 1}
    path = written(tmp_path, kind, columns, variable_value_labels=labels)
    tasks = load_tasks(path, label="g", kind="ordinal")
    assert tasks.classes == tuple(scale.values())
    assert tasks.target.labels.tolist() == [0, 1, 3] * 8
    assert tasks.target.features["age"].isna().sum() == 2


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("MM.dd.yyyy", "07.01.2020"),
        ('"yy-MM-dd"', "20-07-01"),
        ("\"yyyy-MM-dd'T'HH:mm:ssZ\"", "2020-07-01T02:00:00+0200"),
        ("'d MMM yyyy h:mm a'", "'1 Jul 2020 12:00 AM'"),
        ("", "2020-07-01T00:00:00"),
    ],
)
def test_an_arff_date_follows_its_pattern(pattern, text, saved):
    head = f"@relation r\n@attribute d date {pattern}\n@attribute x real\n@data\n?,1\n"
    assert read_table(saved(f"{head}{text},2\n")).frame["d"][1] == DAY
    if pattern:
        with pytest.raises(InputError, match="date pattern"):
            read_table(saved(f"{head}soon,2\n"))


def test_arff_has_weights_and_comments_anywhere(saved):
    head = (
        "@relation r % it's\n@attribute\t'a %' {'5%', b} % {c}\n@attribute y integer%\n@data % \n"
    )
    rows = "'5%',1.5,{2} % it's\nb,2 {0.5}\n{1 3}, {4}\n{0 b}\nb,7%\n"
    target = load_tasks(saved(head + rows), label="y").target
    assert target.features["a %"].tolist() == ["5%", "b", "5%", "b", "b"]
    assert (target.labels.tolist(), target.weights.tolist()) == (
        [1.5, 2, 3, 0, 7],
        [2, 0.5, 4, 1, 1],
    )


def test_int96_timestamps_keep_their_year(tmp_path):
    table = pa.table({"end": [dt.datetime(1, 1, 2), dt.datetime(9999, 12, 31)], "x": [1, 2]})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path / "a").frame["end"].dt.year.tolist() == [1, 9999]


def test_only_a_log_makes_a_folder_an_iceberg_table(saved, tmp_path):
    for name in ("export_metadata.json", "data/k=1/a.metadata.json"):
        saved("{}", name)
    pd.DataFrame({"x": X}).to_parquet(tmp_path / "data/k=1/a.parquet")
    assert len(read_table(tmp_path).frame) == 40
    saved("{}", "metadata/v1.metadata.json")
    for part in ("", "data", "data/k=1"):
        with pytest.raises(InputError, match="Iceberg"):
            read_table(tmp_path / part)


@pytest.mark.parametrize("codes", [{1: "Yes", 2: "No"}, {0: "No", 1: "Yes"}])
def test_numbers_that_a_file_labels_yes_and_no_stay_those_that_were_fitted(tmp_path, codes):
    rows = pd.DataFrame({"smokes": np.resize(list(codes), 40), "y": X})
    encoder = Encoder.fit(load_tasks(rows, label="y"))
    path = written(tmp_path, "dta", rows, variable_value_labels={"smokes": codes})
    assert np.array_equal(encode_new(encoder, path).dense, encode_new(encoder, rows).dense)

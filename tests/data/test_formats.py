"""Every format gives back the table that was written, and typed values keep their type."""

import datetime as dt
import decimal
import json
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import python_calamine
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from taskscope import InputError
from taskscope.data.columns.reading import read_table
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.tasks.loading import load_tasks
from tests.data.dialects import random_table


def write_arff(table, path):
    def cell(value):
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=False)
        return "?" if pd.isna(value) else str(value).replace(" ", "T")

    kinds = {"colour": "string", "smoker": "{yes, no}", "seen": "DATE \"yyyy-MM-dd'T'HH:mm:ss\""}
    lines = ["% made up", "@RELATION\tsurvey"]
    lines += [f"@ATTRIBUTE\t'{name}'\t{kinds.get(name, 'numeric')}" for name in table]
    lines += ["@DATA", *(",".join(map(cell, row)) for row in table.itertuples(index=False))]
    path.write_text("\n".join(lines), encoding="utf-8")


def write_stream(table, path):
    arrow = pa.Table.from_pandas(table)
    with pa.ipc.new_stream(path, arrow.schema) as stream:
        stream.write_table(arrow, max_chunksize=5)


def write_sqlite(table, path):
    with closing(sqlite3.connect(path)) as database:
        table.to_sql("my survey", database, index=False)


def write_folder(table, path):
    path.mkdir()
    table[:3].to_parquet(path / "part-0.c000", index=False)
    table[3:].rename(columns=str.upper).to_parquet(path / "part-1.parquet.gzip", index=False)


WRITERS = {
    "arff": write_arff,
    "arrow": lambda table, path: table.to_feather(path),
    "arrows": write_stream,
    "db": write_sqlite,
    "dta": lambda table, path: table.to_stata(path, write_index=False, version=118),
    "old.dta": lambda table, path: table.to_stata(path, write_index=False, version=114),
    "folder": write_folder,
    "jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "ods": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "sav": pyreadstat.write_sav,
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "xpt": pyreadstat.write_xport,
    "zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
}
IN_MEMORY = {
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow table": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "batches": lambda table: pa.Table.from_pandas(table).to_batches(5),
    "reader": lambda table: pa.Table.from_pandas(table).to_reader(5),
    "arrow dtypes": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda table: table.astype(object),
    "records": lambda table: table.to_dict("records"),
}


def features(data, **options):
    return load_tasks(data, label="y", **options).target.features


def labeled(**columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame(columns | {"y": np.arange(rows) * 1.5})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [*WRITERS, *IN_MEMORY])
def test_a_random_table_reads_back(kind, seed, tmp_path):
    table = random_table(np.random.default_rng(seed)).rename(columns={"gap size": "gap"})
    if kind == "ods":  # pandas writes a line break as a space
        table = table.replace("two\nlines", "two lines")
    if kind in WRITERS:
        WRITERS[kind](table, data := tmp_path / f"table.{kind}")
    else:
        data = IN_MEMORY[kind](table)

    frame, _ = read_table(data)

    if kind == "arrow dtypes":
        frame = frame.astype({name: float for name in ("amount", "gap") if name in frame})
    assert_frame_equal(frame, table, check_dtype=False)


@pytest.mark.parametrize("kind", ["frame", "arrow dtypes", "polars", "parquet"])
def test_typed_values_are_never_guessed_again(kind, tmp_path):
    steps = np.arange(12)
    table = pa.table(
        {
            "price": [decimal.Decimal(f"{k + 1}.250") for k in steps],
            "comma": [f"{k},5" for k in steps],
            "day": [dt.date(1970, 1, 1 + k) for k in steps],
            "wait": [dt.timedelta(hours=6 * int(k)) for k in steps],
            "clock": [dt.time(k) for k in steps],
            "place": [{"x": k / 8, "inner": {"z": -int(k)}} for k in steps],
            "y": steps * 1.5,
        }
    )
    pq.write_table(table, tmp_path / "t.parquet")
    data = {
        "frame": table.to_pandas,
        "arrow dtypes": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": lambda: pl.from_arrow(table),
        "parquet": lambda: tmp_path / "t.parquet",
    }[kind]()

    expected = [steps + 1.25, steps + 0.5, steps, steps / 4, steps / 24, steps / 8, -steps]
    found = features(data)[["price", "comma", "day", "wait", "clock", "place.x", "place.inner.z"]]
    assert_allclose(found, np.column_stack(expected))


def test_periods_and_durations_read_alike_typed_and_written(saved):
    quarters = pd.period_range("2015", periods=8, freq="Q")
    table = labeled(quarter=quarters, wait=pd.to_timedelta(np.arange(8) * 9, unit="h"))

    typed, written = features(table), features(saved(table.to_csv(index=False)))

    assert_array_equal(typed.quarter, (quarters.start_time - pd.Timestamp(0)).days)
    assert_allclose(written, typed)
    assert_frame_equal(load_tasks(table, label="y").target.untouched, table.drop(columns="y"))


def test_a_period_still_names_a_task():
    table = labeled(x=np.sin(np.arange(20)), q=pd.PeriodIndex(["2015Q1", "2015Q2"] * 10, freq="Q"))
    assert load_tasks(table, label="y", task="q", target="2015Q1").sources[0].name == "2015Q2"


@pytest.mark.parametrize("kind", ["parquet", "arrow", "polars", "dict", "jsonl", "db", "decimal"])
def test_a_null_does_not_merge_long_identifiers(kind, tmp_path):
    people = [None, *range(2**61, 2**61 + 11)]
    columns = {"who": people, "x": np.sin(np.arange(12)).tolist(), "y": list(range(12))}
    rows, path = list(zip(*columns.values(), strict=True)), tmp_path / "table"
    data = {"arrow": pa.table, "polars": pl.DataFrame, "dict": dict}.get(kind, lambda _: path)(
        columns
    )
    if kind == "jsonl":
        path.write_text("\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows))
    elif kind == "db":
        write_sqlite(pd.DataFrame(columns | {"who": pd.array(people, "Int64")}), path)
    else:
        typed = pa.array(people, pa.decimal128(38) if kind == "decimal" else pa.int64())
        pq.write_table(pa.table(columns | {"who": typed}), path)

    assert len(set(load_tasks(data, label="y", group="who").target.groups)) == 12


def test_a_stream_can_be_a_source_and_be_opened_twice():
    table = labeled(x=np.sin(np.arange(9)))
    stream = pa.Table.from_pandas(table).to_reader(2)
    for _ in range(2):
        assert_frame_equal(load_tasks(table, stream, label="y").sources[0].features, table[["x"]])


def test_a_generator_of_record_batches_is_a_table_and_no_other_generator_is():
    table = labeled(x=np.sin(np.arange(9)))
    batches = (batch for batch in pa.Table.from_pandas(table).to_batches(2))
    for _ in range(2):
        assert_frame_equal(load_tasks(batches, label="y").target.features, table[["x"]])
    assert len(load_tasks(table, (table for _ in range(3)), label="y").sources) == 3
    with pytest.raises(InputError, match="yields no Arrow record batches"):
        read_table(row for row in table.to_numpy())


def test_a_polars_frame_needs_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import datetime as dt, polars as pl
from taskscope.data.tasks.loading import load_tasks
days = [dt.date(1970, 1, 1 + k) for k in range(6)]
frame = pl.DataFrame({"a": [1, None] * 3, "k": ["u", "v"] * 3, "d": days, "y": list("ab") * 3})
print(load_tasks(frame.cast({"k": pl.Categorical}), label="y").target.features.iloc[2].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.replace("np.float64", "").strip() == "[(1.0), 'u', (2.0)]", done.stderr


@pytest.fixture(params=["sav", "dta"])
def survey(request, tmp_path):
    """Write a table with labels for all of `sex` and `ill`, and for the ends of `trust`."""
    labels = {"sex": {1: "male", 2: "female"}, "trust": {1: "none", 7: "full"}}
    labels["ill"] = {0: "well", 1: "sick"}

    def write(rows, name):
        path = tmp_path / f"{name}.{request.param}"
        table = pd.DataFrame(rows, columns=["sex", "trust", "age", "ill"], dtype=float)
        if request.param == "sav":
            pyreadstat.write_sav(
                table, path, variable_value_labels=labels, missing_ranges={"age": [999]}
            )
        else:
            table["age"] = table["age"].astype(object).mask(table["age"] == 999, "a")
            missing = {"age": ["a"]}
            pyreadstat.write_dta(
                table, path, variable_value_labels=labels, missing_user_values=missing
            )
        return path

    return write


def test_value_labels_name_categories_and_declared_codes_are_missing(survey):
    rows = [[1 + k % 2, 1 + k % 7, 30 + k if k else 999, k % 3 == 0] for k in range(21)]

    tasks = load_tasks(survey(rows, "all"), label="ill")
    # Alone, the first row has only labeled values of `trust`, and with the second, `sex` has few.
    new = [
        encode_new(Encoder.fit(tasks), survey(some, "new")).dense[0]
        for some in ([[2, 7, 50, 0]], [[2, 7, 50, 0], [9, 7, 50, 0]])
    ]

    assert tasks.classes == ("sick", "well")
    assert tasks.target.features.sex[:2].tolist() == ["male", "female"]
    assert_array_equal(tasks.target.features[["trust", "age"]][:2], [[1, np.nan], [2, 31]])
    assert_array_equal(new, [[50, 7, 1, 0]] * 2)
    assert load_tasks(survey(rows, "all"), label="trust", event="ill").target.events.sum() == 7


def test_sparse_arff_and_its_numbered_classes(saved):
    head = "@relation r\n@attribute a numeric\n@attribute k {0,1,2}\n@attribute y {0,1}\n@data\n"
    tasks = load_tasks(saved(head + "{0 1.5, 2 1}\n{1 2}\n" * 3), label="y")

    assert tasks.target.features[:2].to_dict("list") == {"a": [1.5, 0], "k": ["0", "2"]}
    assert tasks.classes == (0, 1)


def test_merged_cells_of_an_open_document_sheet_are_filled(tmp_path):
    table = labeled(site=["leeds"] * 3 + ["york"] * 3, row=list("abcdef"))
    table.set_index(["site", "row"]).to_excel(tmp_path / "t.ods")
    assert read_table(tmp_path / "t.ods").frame["site"].tolist() == table["site"].tolist()


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_warning_of_the_library_does_not_call_a_sound_file_damaged(tmp_path, monkeypatch):
    class Deprecated:
        @staticmethod
        def from_filelike(file):
            warnings.warn("will change", FutureWarning, stacklevel=2)

    labeled(x=np.arange(6)).to_excel(tmp_path / "t.xlsx")
    monkeypatch.setattr(python_calamine, "CalamineWorkbook", Deprecated)
    with pytest.raises(FutureWarning, match="will change"):
        read_table(tmp_path / "t.xlsx")


def test_a_sheets_numbers_do_not_take_the_marks_of_its_text(tmp_path):
    days = [dt.datetime(2024, 2, 1), 45324] * 3
    labeled(a=[1.234] * 6, b=["1.234,5"] * 5 + ["2.500"], day=days).to_excel(tmp_path / "t.xlsx")
    assert_allclose(features(tmp_path / "t.xlsx").iloc[-1], [1.234, 2500, 19_755])


def test_a_folder_has_its_linked_partitions_once_and_names_other_files(tmp_path):
    root, table = tmp_path / "all", labeled(x=np.sin(np.arange(6)))
    for folder in (root / "_site=a", root / "_temporary", tmp_path / "elsewhere"):
        folder.mkdir(parents=True)
        table.to_parquet(folder / "0.parquet")
    (root / "_site=b").symlink_to(tmp_path / "elsewhere")
    (root / "again").symlink_to(root)
    (root / "README.txt").write_text("Exported in May")

    frame, notices = read_table(root)

    assert frame["_site"].tolist() == ["a"] * 6 + ["b"] * 6
    assert "'README.txt'" in notices[0].message


@pytest.mark.parametrize("given", ["", "site=a"])
@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), (".hoodie/a", "Hudi")])
def test_a_folder_that_also_holds_deleted_rows_is_refused(log, kind, given, saved, tmp_path):
    saved("{}", log)
    (tmp_path / "site=a").mkdir()
    labeled(x=[1, 2]).to_parquet(tmp_path / "site=a" / "0.parquet")
    with pytest.raises(InputError, match=f"is a {kind} table"):
        read_table(tmp_path / given)


@pytest.mark.parametrize("orient", ["columns", "split", "table", "lists"])
def test_a_table_that_is_one_json_object_has_its_rows(orient, saved):
    table = labeled(x=np.arange(8) / 4, k=["u", "v"] * 4)
    text = json.dumps(table.to_dict("list")) if orient == "lists" else table.to_json(orient=orient)
    assert_frame_equal(features(saved(text, "t.json")), table[["x", "k"]])


def test_one_json_row_of_vectors_stays_one_row(saved):
    frame, _ = read_table(saved('{"u": [1, 2], "v": [3, 4]}', "t.jsonl"))
    assert frame.to_dict("records") == [{"u[0]": 1, "u[1]": 2, "v[0]": 3, "v[1]": 4}]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_arff_as_weka_and_keel_write_it(end, saved):
    lines = ["% note", "@relation my data", "@attribute a integer[0, 9]", "@attribute k{u, v}"]
    lines += ["@attribute y real [0.0, 9.0]", "@inputs a, k", "@outputs y", "@data"]
    frame, _ = read_table(saved(end.join([*lines, "0.25, u, 1,", "2, v, ?"])))
    assert frame.fillna({"y": -1}).to_numpy().tolist() == [[0.25, "u", 1], [2, "v", -1]]


def test_maps_become_columns_and_binary_keys_stay_apart():
    pairs = pa.array([[("p", k / 2)] for k in range(6)], pa.map_(pa.string(), pa.float64()))
    table = pa.table({"m": pairs, "who": [bytes([200 + k]) for k in range(6)], "y": range(6)})

    target = load_tasks(table, label="y", group="who").target

    assert_array_equal(target.features["m.p"], np.arange(6) / 2)
    assert len(set(target.groups)) == 6


@pytest.mark.parametrize("name", ["date", "visit_date", "StartDate"])
@pytest.mark.parametrize("first", [45323, 20240201])
def test_numbers_under_the_name_of_a_date_are_dates(name, first, saved):
    table = labeled(**{name: first + np.arange(6), "update": first + np.arange(6)})

    target = load_tasks(saved(table.to_csv(index=False)), label="y").target

    assert target.features.iloc[1].tolist() == [19_755, first + 1]
    assert target.untouched.iloc[1].tolist() == [first + 1] * 2


@pytest.mark.parametrize("dtype", [int, float])
def test_a_frames_numbered_dates_reach_an_estimator_as_given(dtype):
    table = labeled(date=45323 + np.arange(6), n=np.arange(6) % 3).astype(dtype)
    assert_frame_equal(load_tasks(table, label="y").target.untouched, table[["date", "n"]])


def test_a_laboratorys_flags_do_not_hide_their_values():
    values = np.arange(30) / 4 + 1
    cells = [f"{value}{['', '', ' H', ' (L)', '*'][at % 5]}" for at, value in enumerate(values)]
    assert_array_equal(features(labeled(v=cells))["v"], values)


def test_a_wide_file_keeps_its_text_and_gaps(saved):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 250)).round(4)).add_prefix("x")
    table = table.mask(table > 2).assign(k=["00701", "00702", "10703"] * 10)
    assert_frame_equal(read_table(saved(table.to_csv(index=False))).frame, table)

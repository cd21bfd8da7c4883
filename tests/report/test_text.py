import csv
import io
import math

import pandas as pd
import pytest

from taskscope.core.errors import Notice
from taskscope.report import numbers, terminal
from taskscope.report.spreadsheet import csv_text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.01234, "0.0123"), (9.996, "10.0"), (-12345.6, "-12,346"), (1.234e-7, "1.23e-07")],
)
def test_numbers_keep_three_digits(value, text):
    assert numbers.number(value) == text


@pytest.mark.parametrize(
    ("share", "text"),
    [(0.042, "+4.2%"), (0.0999, "+10%"), (-20, "-2,000%"), (-1e-5, "0%"), (math.nan, "n/a")],
)
def test_gains_are_signed_percentages(share, text):
    assert numbers.gain(share) == text


def test_a_table_aligns_wide_characters_and_shows_markup_and_control_codes_as_text():
    rows = [["東京", "-1.5"], ["[b]x\x1b[2J\n", "10"]]
    assert terminal.table(["name", "gain"], rows).split("\n") == [
        "name           gain",
        "東京           -1.5",
        r"[b]x\x1b[2J\n    10",
    ]


def test_long_names_keep_their_ends():
    assert terminal.shorten("hospital_" * 20 + "2024", 18) == "hospital_h..._2024"


def test_what_a_stream_cannot_encode_is_spelled_out():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="")
    terminal.show("Zürich\n\x07", stream=stream)
    assert stream.buffer.getvalue() == b"Z\\xfcrich\n\\x07\n"


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_csv_text_is_never_a_formula_and_numbers_stay_numbers(dtype):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1"]
    harmless = ["-1", "+1.5e3", "-", "a\r=1", 'say "x"\r\ny', "plain"]
    frame = pd.DataFrame({"=name": pd.Series([*formulas, *harmless, None], dtype=dtype)})
    frame["value"] = -0.1 - 0.2

    header, *rows = csv.reader(io.StringIO(csv_text(frame), newline=""))

    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in formulas), *harmless, ""]
    assert {float(row[1]) for row in rows} == {-0.1 - 0.2}


def test_warnings_of_one_kind_become_one_line():
    frequent = [Notice("offset", f"site{i}", "It differs.") for i in range(50)]
    leaks = [Notice("leak", None, f"{name} is the label.") for name in "AB"]
    assert terminal.notices([*frequent, *leaks]) == [
        "warning: site0: It differs. (49 more of this kind, for site1, site2 and 47 more.)",
        "warning: A is the label. B is the label.",
    ]


def test_a_short_or_numbered_source_is_named_and_not_taken_for_a_count():
    numbered = [Notice("offset", str(k), "It is 15% higher.") for k in range(1, 6)]
    assert terminal.notices([*numbered, Notice("units", "a", "Its labels differ.")]) == [
        "warning: 1: It is 15% higher. (4 more of this kind, for '2', '3' and 2 more.)",
        "warning: a: Its labels differ.",
    ]

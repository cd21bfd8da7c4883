import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from taskscope import InputError
from taskscope.data.columns.reading import open_batches, open_table, read_table
from taskscope.data.formats import files
from taskscope.data.options import Settings
from tests.data.dialects import random_table, write_in_random_dialect

CLEAN = pd.DataFrame({"name": ["ann", "bo", "cy"], "age": [31, 45, 27], "mass": [61.5, 80.25, 7.0]})
BODY = "ann,31,61.5\nbo,45,80.25\ncy,27,7\n"
TEXT = f"name,age,mass\n{BODY}"


def codes(notices):
    return {notice.code for notice in notices}


def column(saved, *cells, **options):
    text = "row;x\n" + "".join(f"r{place};{cell}\n" for place, cell in enumerate(cells))
    return read_table(saved(text), **options).frame["x"].tolist()


@pytest.mark.parametrize("seed", range(200))
def test_a_table_written_in_a_random_dialect_reads_back(seed, saved):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    suffix, content, headed = write_in_random_dialect(table, rng)
    options = {} if headed else {"names": list(table.columns)}

    frame, _ = read_table(saved(content, f"table.csv{suffix}"), **options)

    assert_frame_equal(frame, table, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (f"Report, final, v2\n\n{TEXT}", "title"),
        (f"Year,2024,\nSite,Leeds,\n\n{TEXT}", "title"),
        (f"# made by a script\n# {TEXT}", "title"),
        (f"person,measured,measured\n{TEXT}", "title"),
        (f"name,age,mass\n,years,kg\n{BODY}", "title"),
        (f"{TEXT}Total,103,148.75\n", "footer"),
        (f"```csv\n{TEXT}```\n", "footer"),
        (f"{TEXT}\nFigures are provisional,,\n(3 rows)\n", "footer"),
        (TEXT.replace("bo,", "name,age,mass\nbo,"), "comments"),
        (TEXT.replace("bo,", ",,\n\nbo,"), "empty_rows"),
        (TEXT.replace("\n", ",,\n"), "empty_column"),
        (",name,age,mass\n0,ann,31,61.5\n1,bo,45,80.25\n2,cy,27,7\n", "index"),
        ('"name" "age" "mass"\n"1" "ann" 31 61.5\n"2" "bo" 45 80.25\n"3" "cy" 27 7\n', "index"),
        ("name  age   mass\nann    31   61.5\n bo    45  80.25\n cy    27      7\n", "separator"),
        ("name,age,mass,age\nann,31,61.5,31\nbo,45,80.25,45\ncy,27,7,27\n", "repeated_column"),
        (TEXT.replace(",", ";").replace(".", ","), "decimal"),
        (TEXT.replace("ann", '"ann" '), "quotes"),
        ("".join(f'"{line}"\n' for line in TEXT.split()), "quotes"),
        ("|name|age|mass|\n|---|---|---|\n|ann|31|61.5|\n|bo|45|80.25|\n|cy|27|7|\n", "separator"),
    ],
)
def test_untidy_layouts_give_the_clean_table_and_say_so(text, code, saved):
    frame, notices = read_table(saved(text))

    assert_frame_equal(frame, CLEAN)
    assert code in codes(notices)


def test_a_clean_file_gets_no_notice(saved):
    assert read_table(saved(TEXT)).notices == ()


def test_guesses_about_the_layout_can_be_overridden(saved):
    path = saved(f"{TEXT}Total,1,2\n")

    assert len(read_table(path, footer=0).frame) == 4
    assert len(read_table(path, footer=2).frame) == 2
    assert read_table(path, header=2, footer=0).frame.columns.tolist() == ["ann", "31", "61.5"]
    assert read_table(path, header=False, footer=0).frame.shape == (5, 3)
    assert read_table(path, separator=";").frame.shape == (4, 1)


def test_rows_that_only_resemble_titles_or_footers_are_kept(saved):
    assert read_table(saved(f"{TEXT}Max,50,90\n")).frame["name"].iloc[-1] == "Max"
    assert len(read_table(saved("tag,n\n#1,\n#2,3\n#3,4\n")).frame) == 3
    assert read_table(saved("x\n1\n\n3\n")).frame["x"].isna().tolist() == [False, True, False]


def test_numbers_can_be_column_names(saved):
    frame, _ = read_table(saved("400,410,420,kind\n.1,.2,.3,a\n.2,.3,.4,b\n"))
    assert frame.columns.tolist() == ["400", "410", "420", "kind"]


def test_unnamed_totals_are_a_footer_but_a_large_last_row_is_not(saved):
    body = "a,b\n1,10\n2,20\n3,30\n4,40\n"

    assert len(read_table(saved(f"{body}10,100\n")).frame) == 4
    assert len(read_table(saved(f"{body}10,101.5\n")).frame) == 5


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("x\nwell, fine\nbad\ngood film\n", ["well, fine", "bad", "good film"]),
        ("x\nwell, fine\nbad, sadly\n", ["well, fine", "bad, sadly"]),
        ('x\n"a, b"\nc\n', ["a, b", "c"]),
    ],
)
def test_one_column_is_not_split(text, values, saved):
    assert read_table(saved(text)).frame.to_dict("list") == {"x": values}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1 234,5", "1'000'000"], [1234.5, 1e6]),
        (["12,34,567.5", "0.125"], [1234567.5, 0.125]),
        (["(5)", "6-", "\u22127", "+1e3"], [-5, -6, -7, 1000]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["45%", "2,5 %", "0"], [0.45, 0.025, 0]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1", "n/a", "None", "-", "#DIV/0!", "2"], [1, np.nan, np.nan, np.nan, np.nan, 2]),
    ],
)
def test_numbers_are_read_as_written(cells, values, saved):
    np.testing.assert_allclose(column(saved, *cells), values)


@pytest.mark.parametrize(
    "cells",
    [["00123", "04567"], ["NA", "EU", "AS"], ["none", "mild"], ["+", "-"], ["1", "2", "3+"]],
)
def test_codes_stay_text(cells, saved):
    assert column(saved, *cells) == cells


def test_ambiguous_numbers_ask_for_the_option_that_settles_them(saved):
    with pytest.raises(InputError, match=r"column 'x'.*'1,234'.*decimal="):
        column(saved, "1,234", "5,678")
    with pytest.raises(InputError, match="percent="):
        column(saved, "45%", "50")

    assert column(saved, "1,234", "5,678", decimal=",") == [1.234, 5.678]
    assert column(saved, "1,234", "5,678", decimal=".") == [1234, 5678]
    assert column(saved, "45%", "50", percent="number") == [45, 50]


def test_spellings_of_missing_can_be_added_and_withdrawn(saved):
    np.testing.assert_equal(column(saved, "1", "-999.0", missing=-999), [1, np.nan])
    assert column(saved, "?", "what", not_missing="?") == ["?", "what"]


@pytest.mark.parametrize(
    "cell",
    ["2024-02-01", "1 Feb 2024", "February 1st, 2024", "01.02.2024", "01-Feb-24", "2024/2/1",
     "2024-02-01T01:30:00+01:30", "Thu, 1 Feb 2024 12:00 AM", "01FEB2024", "1feb24:00:00:00"],
)  # fmt: skip
def test_dates_are_read_as_written(cell, saved):
    assert column(saved, cell) == [pd.Timestamp("2024-02-01")]


def test_ambiguous_dates_are_not_guessed(saved):
    assert column(saved, "01/02/2024") == ["01/02/2024"]
    assert column(saved, "01/02/2024", date_order="mdy") == [pd.Timestamp("2024-01-02")]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["São Paulo", "Größe", "œuf"]),
        ("cp1251", ["Москва", "Санкт-Петербург", "Новосибирск", "город и деревня"]),
        ("cp932", ["東京都の天気", "大阪はとても暑い", "これは日本語です"]),
    ],
)
def test_windows_code_pages_are_guessed_and_reported(encoding, words, saved):
    text = "city,n\n" + "".join(f"{word},1\n" for word in words)

    frame, notices = read_table(saved(text.encode(encoding)))

    assert frame["city"].tolist() == words
    assert "encoding" in codes(notices)


def test_a_code_page_can_be_named(saved):
    path = saved("city,n\nŁódź,1\n".encode("cp1250"))
    assert read_table(path, encoding="cp1250").frame["city"].tolist() == ["Łódź"]


def test_stray_quotes_do_not_swallow_rows(saved):
    frame, _ = read_table(saved('text\ty\n"it opens\t0\nand closes"\t1\nplain\t0\n'))
    assert frame["text"].tolist() == ['"it opens', 'and closes"', "plain"]


def test_a_quoted_line_break_is_part_of_its_cell_even_if_each_line_could_be_a_row(saved):
    frame, _ = read_table(saved('note,y\n"Dear Sam,\nthanks",1\n"Dear Kim,\nsorry",2\n'))
    assert frame["note"].tolist() == ["Dear Sam,\nthanks", "Dear Kim,\nsorry"]


@pytest.mark.parametrize("last", ["East side,,", "East side", "#12,,"])
def test_a_last_row_with_only_its_first_cell_is_data(last, saved):
    first = "#" if last[0] == "#" else "North "
    text = "clinic,a,b\n" + "".join(f"{first}{row},1,2\n" for row in range(6))
    assert read_table(saved(text + last)).frame["clinic"].iloc[-1] == last.rstrip(",")


@pytest.mark.parametrize("responses", [1, 2, 30])
@pytest.mark.parametrize("options", [{}, {"header": 1}])
@pytest.mark.parametrize(
    "descriptions",
    [
        'Who?,How old?,"How\nheavy?"\n' + ",".join(['"{""ImportId"":""Q""}"'] * 3),
        ",Response,Open-Ended Response",
    ],
)
def test_a_survey_tools_descriptions_are_no_responses(descriptions, options, responses, saved):
    text = f"name,age,mass\n{descriptions}\n" + "ann,31,61.5\n" * responses
    frame, _ = read_table(saved(text), **options)
    assert frame.to_dict("records") == CLEAN[:1].to_dict("records") * responses


def test_quoted_thousands_between_commas_are_thousands(saved):
    frame, _ = read_table(saved('pupils,staff\n"1,244",4\n"27,990",90\n'))
    assert frame["pupils"].tolist() == [1244, 27990]


@pytest.mark.parametrize("end", ["", "\n", "\n\n", "\r\n \r\n", "\nTotal,,\n"])
def test_a_long_file_keeps_late_surprises_and_any_ending(end, saved):
    rows = [f"{row}, {row / 7:.4f}, {'?' if row % 9 else 'x'}" for row in range(2000)]
    rows[1500] = "1500, n/a, x"

    frame, _ = read_table(saved("\n".join(rows) + end), names=["n", "v", "k"])

    expected = np.where(np.arange(2000) == 1500, np.nan, np.round(np.arange(2000) / 7, 4))
    np.testing.assert_allclose(frame["v"], expected)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Größe", "Preis €", "âge", "Año", "t °C", "£"])
def test_one_accent_or_symbol_in_a_header_is_read(name, encoding, saved):
    text = f"a;{name}\n" + "".join(f"{row};{row / 7:.2f}\n" for row in range(30))
    assert list(read_table(saved(text.encode(encoding))).frame) == ["a", name]


@pytest.mark.parametrize("rows", [3, 300])
def test_pounds_and_degrees_in_cp1252_are_not_taken_for_another_script(rows, saved):
    text = "price,unit\n" + "".join(f"£{row}.50,t °C\n" for row in range(rows))
    frame, _ = read_table(saved(text.encode("cp1252")))
    assert frame.iloc[1].tolist() == [1.5, "t °C"]


def test_short_rows_are_reported(saved):
    frame, notices = read_table(saved(TEXT.replace(",80.25", "")))

    assert frame["mass"].isna().tolist() == [False, True, False]
    assert "line 3" in notices[0].message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (TEXT.replace("80.25", "80,25"), "line 3 has 4 cells"),
        ('"a","b"\n"x","1"\n"y","2\n', "line 3: a quotation mark"),
        (bytes(range(256)) * 9, "binary data"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "cut short"),
        ('{"a": 1}\n{"a": \n', "JSON Lines"),
        ("<html><table></table></html>", "web page"),
    ],
    ids=range(8),
)
def test_bad_files_get_a_message_that_names_them(content, message, saved):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_table(saved(content))


def test_an_unknown_option_is_named(saved):
    with pytest.raises(InputError, match="Did you mean 'separator'"):
        read_table(saved(TEXT), seperator=";")


def test_every_format_gives_the_same_table(tmp_path):
    CLEAN.set_index("name").to_parquet(tmp_path / "a.parquet")
    CLEAN.to_feather(tmp_path / "a.arrow")
    CLEAN.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    CLEAN.to_json(tmp_path / "a.jsonl.gz", orient="records", lines=True)
    (tmp_path / "a.json").write_text(json.dumps(CLEAN.to_dict("records"), indent=1))
    CLEAN.to_csv(tmp_path / "a.csv.zip")
    CLEAN.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "a.tsv", "a.tsv")

    for path in tmp_path.glob("a.*"):
        assert_frame_equal(read_table(path).frame, CLEAN, obj=path.name)


def test_sheets_are_chosen_by_name_or_number_and_merged_cells_filled(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        CLEAN.to_excel(book, sheet_name="First", index=False)
        CLEAN.assign(site="leeds").set_index(["site", "name"]).to_excel(book, sheet_name="Second")

    with pytest.raises(InputError, match=r"'First', 'Second'.*sheet="):
        read_table(path)
    assert_frame_equal(read_table(path, sheet=1).frame, CLEAN)
    assert read_table(path, sheet="second").frame["site"].tolist() == ["leeds"] * 3


def test_pickled_arrays_are_refused(saved):
    content = io.BytesIO()
    np.save(content, np.array([[{}, {}]]))
    with pytest.raises(InputError, match="NumPy file"):
        read_table(saved(content.getvalue(), "a.npy"))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: f"A title\n{text}",
        lambda text: f"{text}Total,1,2\n",
        lambda text: f"{text}zed,5\n{BODY}",
        lambda text: f'{text}"zed,5,1\nzed",5,1\n{BODY}',
        lambda text: f"{text},,\n{BODY}",
        lambda text: f"{text}{TEXT}",
        lambda text: f'{text}"z, z",NA,"1,200.5"\n{BODY}',
    ],
)
def test_a_file_in_batches_has_the_rows_of_the_whole(change, saved, monkeypatch):
    path = saved(change(TEXT + BODY * 100))
    whole = open_table(path, Settings())
    monkeypatch.setattr(files, "_BLOCK_BYTES", 1000)

    batches = list(open_batches(path, Settings(), ()))

    assert len(batches) > 2
    for name in ("age", "mass"):
        values = np.concatenate([batch.numbers(name)[0] for batch in batches])
        np.testing.assert_array_equal(values, whole.numbers(name)[0])
    assert set(batches[-1].remarks.notices()) == set(whole.remarks.notices())


@pytest.mark.parametrize(
    ("name", "most"), [("ROWS", 2), ("COLUMNS", 2), ("CELLS", 8), ("CELL_LENGTH", 2), ("BYTES", 40)]
)
def test_each_limit_is_enforced_and_named(name, most, saved, monkeypatch):
    monkeypatch.setenv(f"TASKSCOPE_MAX_{name}", str(most))
    with pytest.raises(InputError, match=f"limit of {most} .*TASKSCOPE_MAX_{name}"):
        read_table(saved(TEXT))


def test_small_files_that_unpack_too_large_are_refused(saved, monkeypatch):
    monkeypatch.setenv("TASKSCOPE_MAX_BYTES", "100000")
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", BODY * 10_000)

    for content in (gzip.compress(BODY.encode() * 10_000), zipped.getvalue()):
        with pytest.raises(InputError, match="once unpacked"):
            read_table(saved(content))


def test_a_sheet_with_a_far_cell_is_refused_before_it_is_allocated(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    book.save(tmp_path / "far.xlsx")

    with pytest.raises(InputError, match="cells in one sheet"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("processed.cleveland.data", {"header": None, "na_values": "?"}),
        ("winequality-white.csv", {"sep": ";"}),
        ("student-mat.csv", {"sep": ";"}),
        ("imdb_labelled.txt", {"sep": "\t", "header": None, "quoting": 3}),
    ],
)
def test_real_files_read_as_pandas_reads_them_when_told_how(name, reference, real_data):
    path = real_data / "raw" / name
    expected = pd.read_csv(path, **reference).map(lambda v: v.strip() if isinstance(v, str) else v)

    frame, _ = read_table(path)

    assert_frame_equal(frame.set_axis(expected.columns, axis=1), expected, check_dtype=False)

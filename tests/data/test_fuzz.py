"""Whatever the bytes, reading gives a table or an InputError. Valid CSV is read as RFC 4180."""

import csv
import io
import os
from contextlib import suppress

import numpy as np
import pytest

from taskscope import InputError
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.formats import files
from taskscope.data.formats.splitting import Dialect, split
from taskscope.data.tasks.loading import load_tasks
from tests.data.dialects import pick, random_table, write_in_random_dialect

ROUNDS = int(os.environ.get("TASKSCOPE_FUZZ_ROUNDS", "100"))
PIECES = [
    *"\",;\t| \n\r'\\#=-.%<+/:{}[]\x00\x03é",
    *("\n\n", '""', '="0"', "sep=;\n", "---", "Total", "NA", "1e999", "1,234", "45%", "<5", "y"),
    *("2024-02-30", "2015Q1", "120/80", "9" * 30, "3 days", '{"ImportId"', "²", "٣", "@relation "),
]


def damaged(rng):
    table = random_table(rng).rename(columns={"amount": "y"})
    while (written := write_in_random_dialect(table, rng))[0]:
        pass
    content = pick(
        rng, [written[1]] * 4 + [table.to_json(orient="records", date_format="iso").encode(), b""]
    )
    content = bytearray(content)
    for _ in range(rng.integers(1, 8 if content else 40)):
        at = rng.integers(len(content) + 1)
        content[at : at + pick(rng, [0, 0, 1, 20])] = pick(rng, PIECES).encode()
    return bytes(content[: pick(rng, [None, None, None, rng.integers(len(content) + 1)])])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_damaged_text_gives_tasks_or_an_input_error(seed, saved, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(files, "_BLOCK_BYTES", 300)
    options = pick(
        rng, [{}] * 4 + [{"header": 2}, {"header": 0}, {"footer": 1}, {"separator": " "}]
    )
    intact = random_table(np.random.default_rng(seed))
    path = saved(damaged(np.random.default_rng(seed)))

    with suppress(InputError):
        tasks = load_tasks(path, [path], label="y", **options)
        assert len(tasks.target.features) == len(tasks.target.labels) > 0
    with suppress(InputError):
        encoder = Encoder.fit(load_tasks(intact, label="amount"))
        assert encode_new(encoder, path, options).dense.shape[1] == len(encoder.columns)


@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_cells_widths_and_lines_are_those_that_the_csv_module_wrote(seed):
    rng = np.random.default_rng(seed)
    separator, marks = pick(rng, ",;\t|§"), ["a", "7", '"', ",", ";", "\n", "\t", "§", "b c"]
    rows = [
        ["".join(rng.choice(marks, rng.integers(4))) for _ in range(rng.integers(1, 30))]
        for _ in range(rng.integers(1, 60))
    ]
    text, lines = io.StringIO(), []
    for row in rows:
        lines.append(1 + text.getvalue().count("\n"))
        csv.writer(text, delimiter=separator, lineterminator="\n").writerow(row)

    grid = split(text.getvalue(), Dialect(separator), "text")

    assert (grid.rows(), grid.lines.tolist()) == (rows, lines)

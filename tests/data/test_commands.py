import errno
import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose

import taskscope as ts
from taskscope.cli import app
from taskscope.report.terminal import show


def test_untidy_files_and_flags_give_the_advice_and_predictions_of_clean_ones(
    clinic, saved, run_cli, tmp_path
):
    bern, york = clinic(), clinic(40, seed=1)
    recoded = york.assign(ill=york.ill.map({"no": 1, "yes": 2}))
    recoded.columns = ["weight", "WARD", "Ill"]
    untidy_bern = "Clinic export\n\n" + bern.iloc[:, ::-1].to_csv(sep=";", decimal=",")
    clean = [saved(bern.to_csv(index=False), "a/bern.csv"), saved(york.to_csv(), "a/york.csv")]
    untidy = [
        saved(untidy_bern.encode("utf-16"), "b/bern.txt"),
        saved(recoded.to_csv(), "b/york.csv"),
    ]
    flags = ["--rename", "weight=body mass", "--label-map", "1=no", "--label-map", "york:2=yes"]

    results = []
    for files, extra in ((clean, []), (untidy, flags)):
        out = tmp_path / f"out{len(extra)}"
        status, text, _ = run_cli(
            "advise", *files, "--label", "ill", "--json", "--out", out, *extra
        )
        advice = json.loads(text)
        results.append(
            (status, advice["scores"], advice["sources"], run_cli("predict", out, files[0])[1])
        )

    assert results[0] == results[1]
    assert results[0][3].count("\n") == 31


def test_an_ambiguous_file_exits_with_the_flag_that_settles_it(clinic, saved, run_cli):
    path = saved(clinic().assign(**{"body mass": [f"1,{n}" for n in range(100, 130)]}).to_csv())

    status, out, error = run_cli("advise", path, "--label", "ill")

    assert (status, out) == (2, "")
    assert "--decimal" in error
    assert run_cli("advise", path, "--label", "ill", "--decimal", ",")[0] == 0


@pytest.mark.parametrize(
    ("code", "windows", "status", "lines"),
    [(errno.ENOSPC, False, 2, 1), (errno.EPIPE, False, 141, 0), (errno.EINVAL, True, 141, 0)],
)
def test_output_that_cannot_be_written_is_no_traceback(code, windows, status, lines, monkeypatch):
    class Refusing(io.StringIO):
        def write(self, text):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(app, "_ON_WINDOWS", windows)
    monkeypatch.setattr(app, "build_app", lambda: lambda *_, **__: show("a result"))
    with (
        redirect_stdout(Refusing()),
        redirect_stderr(io.StringIO()) as said,
        pytest.raises(SystemExit) as caught,
    ):
        app.main([])

    assert (caught.value.code, said.getvalue().count("\n")) == (status, lines)


def test_other_libraries_settings_change_no_advice():
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(["good", "bad", "the", "food", "was"], 6)) for _ in range(90)]
    table = pd.DataFrame({"note": notes, "y": [note.count("good") + 0.5 for note in notes]})

    def gains():
        return ts.advise(table[:20], [table[20:50], table[50:]], label="y").sources["gain"]

    with (
        sklearn.config_context(transform_output="pandas"),
        joblib.parallel_config("multiprocessing", n_jobs=2),
    ):
        configured = gains()

    assert_allclose(configured, gains())

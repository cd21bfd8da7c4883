import json

import numpy as np
import pandas as pd
import pytest

import taskscope as ts
from taskscope.core.display import display

SMALL = ["--features", 40, "--rows", 120, 400]


def test_the_summary_gives_the_crossing_and_the_best_weight(run_cli):
    status, out, _ = run_cli("theory", "sharing", "--runs", 0)

    assert status == 0
    assert "a source of up to 586 rows helps. With all 1,000 rows at weight 0.11" in out


def test_csv_and_json_hold_theory_beside_agreeing_simulations(run_cli, tmp_path):
    shifted = ["--covariate-shift", 3, "--noise", 0.25, 0.5, "--ridge", 5, "--runs", 40]
    _, out, _ = run_cli(
        "theory", "sharing", *SMALL, *shifted, "--json", "--out", tmp_path / "a.csv"
    )
    table, stored = pd.read_csv(tmp_path / "a.csv"), json.loads(out)
    both = table.dropna()

    assert stored["format"] == 1
    assert np.allclose(stored["by_weight"]["risk"], table.query("sweep == 'by_weight'")["risk"])
    assert set(both["sweep"]) == {"by_rows", "by_weight", "phase"}
    assert ((both.simulated - both.risk).abs() < 3 * both.standard_error + 0.03 * both.risk).all()


def test_a_study_with_more_features_than_rows_has_a_report(tmp_path):
    study = ts.theory.sharing_study(features=30, rows=(10, 3), ridge=2, distance=9, runs=2)

    assert ts.write_report(study, tmp_path / "a.html").read_text().count("<svg") >= 3
    assert "no size of this source helps" in display(study, "text")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows", 100, 500], "positive ridge"),
        (["--distance", -1], "at least 0"),
        (["--noise", 0, 1], "noiseless"),
        (["--runs", 1], "standard error"),
        (["--features", 10**5, "--ridge", 1], "theory alone"),
        (["--seed", -1], "seed must be"),
    ],
)
def test_impossible_parameters_end_in_one_message(run_cli, arguments, message):
    status, out, error = run_cli("theory", "sharing", *arguments)

    assert (status, out) == (2, "")
    assert message in error

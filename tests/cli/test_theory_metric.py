import json

import pandas as pd
import pytest


@pytest.fixture
def pairs(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text(
        "pair;target_score;source_score;gain\n"
        "a;0,7;0,9;0,02\nb;0,7;0,75;-0,01\nc;0,9;0,6;0,01\nd;0,8;0,7;-0,03\n"
    )
    return path


def test_the_calls_are_scored_and_written_beside_their_pairs(run_cli, pairs, tmp_path):
    out, levels = tmp_path / "calls.csv", ["--threshold", 0, "--threshold", 0.1]
    status, text, _ = run_cli("theory", "metric", pairs, "--gain", "gain", *levels, "--out", out)
    assert status == 0
    assert text.splitlines()[2].split() == ["0.1", "1", "1", "2", "50%", "100%", "50%"]
    assert pd.read_csv(out)["call at 0.1"].tolist() == ["helps", "no call", "hurts", "no call"]
    found = json.loads(run_cli("theory", "metric", pairs, "--json")[1])
    assert found["predictions"][0] == [1, 1, -1, -1]
    assert found["precision"] is None


@pytest.mark.parametrize(
    ("column", "message"), [("gian", "Did you mean 'gain'"), ("pair", "'pair' must hold numbers")]
)
def test_a_wrong_column_is_named(run_cli, pairs, column, message):
    status, _, errors = run_cli("theory", "metric", pairs, "--gain", column)
    assert status == 2
    assert message in errors

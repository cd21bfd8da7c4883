import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.tables import rewrite, show


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_the_runner_lists_benchmarks_by_subject_and_hands_one_its_arguments():
    listed = run().stdout
    assert listed.index("Advice") < listed.index("yardstick.score") < listed.index("Theory")
    assert "no benchmark 'fashion'" in run("fashion").stderr  # it only loads data
    assert "invalid int value: 'many'" in run("reading", "--rows", "many").stderr


def test_a_printed_table_replaces_only_the_one_with_its_header(tmp_path, capsys):
    other, twice = "| Kind | Loss |\n|---|--:|\n| a | 1 |\n", "| Twice | Loss |\n|---|--:|\n"
    page = tmp_path / "page.md"
    page.write_text(f"Before\n\n| Table | Loss |\n|-|-|\n| old | 2 |\n\n{other}\n{twice}\n{twice}")
    for corner in ("Table", "Twice", "Nowhere"):
        show(pd.DataFrame({"Loss": ["3"]}, ["new"]), corner)

    assert rewrite([page], capsys.readouterr().out) == ["| Twice | Loss |", "| Nowhere | Loss |"]
    new = "| Table | Loss |\n|---|--:|\n| new | 3 |\n"
    assert page.read_text() == f"Before\n\n{new}\n{other}\n{twice}\n{twice}"

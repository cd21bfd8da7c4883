import pytest

from taskscope.cli.output import as_flags


@pytest.mark.parametrize(
    ("message", "respelled"),
    [
        ("Name the target's with target=.", "Name the target's with --target."),
        ("Say date_order='dmy' (or header=0).", "Say --date-order 'dmy' (or --header 0)."),
        ("Give task=, not sheet= or missing=-9.", "Give --task, not --sheet or --missing -9."),
    ],
)
def test_keywords_become_flags(message, respelled):
    assert as_flags(message) == respelled


@pytest.mark.parametrize("message", ["No column 'a label=1'.", "task=a/b is odd", "time=1.csv n=3"])
def test_the_users_names_and_paths_are_left_alone(message):
    assert as_flags(message) == message


@pytest.mark.parametrize("command", ["advise", "survey"])
def test_a_shareable_result_without_a_folder_names_the_flag(run_cli, command):
    status, _, err = run_cli(command, "a.csv", "--label", "y", "--shareable")

    assert status == 2
    assert "Name one with --out." in err

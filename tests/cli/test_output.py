import json
import math

import pandas as pd
import pytest

from taskscope import InputError
from taskscope.cli.output import check_out, emit
from taskscope.core.errors import Notice


class Result:
    warnings = (Notice("code", None, "Mind this."),)

    def to_dict(self):
        return {"format": 1, "name": "a\x1b\x9b", "worth": math.inf}


def test_json_stands_alone_on_stdout_and_the_suffix_chooses_the_file(tmp_path, capsys):
    table = pd.DataFrame({"name": ["=a"], "gain": [-0.5]})
    emit(Result(), tmp_path / "a.CSV", True, summary="Summary", table=table)
    out, err = capsys.readouterr()

    assert json.loads(out) == {"format": 1, "name": "a\x1b\x9b", "worth": None}
    assert "warning: Mind this." in err
    assert (tmp_path / "a.CSV").read_text() == "name,gain\n'=a,-0.5\n"

    emit(Result(), tmp_path / "new" / "a.json", False, summary="Summary")
    assert capsys.readouterr().out == "Summary\n"
    assert (tmp_path / "new" / "a.json").read_text() == out


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.txt", "End it in .html or .json or .csv"),
        ("folder.csv", "is a folder"),
        ("input.csv", "would be overwritten"),
        ("input.csv/a.html", "no writable folder"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "input.csv").touch()
    with pytest.raises(InputError, match=cause):
        check_out(tmp_path / name, tmp_path / "input.csv")

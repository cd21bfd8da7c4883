import json
import shlex

import pandas as pd

import taskscope as ts


def test_the_demo_is_the_ordinary_command_on_the_table_that_it_writes(
    run_cli, demo_run, monkeypatch
):
    folder, out, err = demo_run
    monkeypatch.chdir(folder.parent)
    advice = json.loads((folder / "advice.json").read_text())
    actions = {source["name"]: source["action"] for source in advice["sources"]}

    assert out.startswith(advice["recommendation"])
    assert "Hadi Fanaee-T" in err
    assert (actions["summer-workdays"], actions["fall-weekends"]) == ("use", "adapt")
    assert sum(1 + len(line) // 80 for line in out.splitlines()) <= 24

    command = shlex.split(err.splitlines()[-1].partition(": taskscope ")[2])
    assert run_cli(*command)[:2] == (0, out)

    bikes, new = (pd.read_csv(folder / name) for name in ("bikes.csv", "new-hours.csv"))
    rivals = bikes[bikes["period"] == "fall-workdays"], bikes
    models = [ts.advise(rows.drop(columns="period"), label="rentals").model for rows in rivals]
    alone, stacked, advised = (
        ((model.predict(new) - new["rentals"]) ** 2).mean()
        for model in (*models, ts.load_model(folder))
    )
    assert advised < 0.6 * min(alone, stacked)
    assert advice["gain"]["low"] < 1 - advised / alone < advice["gain"]["high"]


def test_the_demo_leaves_a_file_of_the_users_alone(run_cli, tmp_path):
    (tmp_path / "penguins.csv").write_text("mine")
    status, out, _ = run_cli("demo", "--out", tmp_path, "--json")

    assert status == 0
    assert json.loads(out) == json.loads((tmp_path / "advice.json").read_text())
    assert (tmp_path / "penguins.csv").read_text() == "mine"

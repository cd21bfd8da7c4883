import json

import numpy as np
import pandas as pd


def test_the_forecast_reaches_terminal_json_and_report_only_on_request(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    table = pd.DataFrame({"site": ["a", "b"] * 40, "x": x, "y": x + rng.normal(size=80)})
    table.to_csv(tmp_path / "all.csv", index=False)
    command = ["advise", tmp_path / "all.csv", "--task", "site", "--target", "a", "--label", "y"]
    _, out, _ = run_cli(*command, "--forecast", "--out", tmp_path / "advice")
    stored = json.loads((tmp_path / "advice" / "advice.json").read_text())["forecast"]

    assert "With 5 times the target's labels" in out
    assert stored["target"]
    assert "What would more labels do?" in (tmp_path / "advice" / "report.html").read_text()
    assert "With 5 times" not in run_cli(*command)[1]

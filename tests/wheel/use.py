"""Use an installed taskscope as the extras named in the arguments allow; `.ci/wheel` runs this."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import taskscope as ts

TABLE = "taskscope-demo/penguins.csv"
QUESTION = ["--task", "site", "--target", "Biscoe-2009", "--label", "bill_depth_mm"]


def run(*arguments):
    command = [Path(sys.executable).with_name("taskscope"), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@cache
def advice_from_csv():
    return run("advise", TABLE, *QUESTION)


def draw_map():
    np.save("run.npy", np.random.default_rng(0).dirichlet([1, 1, 1], (5, 40)))
    run("map", "run.npy", "--out", "map.html")
    return Path("map.html").read_text(encoding="utf-8")


def main_job():
    """From a site without labels, and another that sends only a summary, to predictions."""
    birds, label = pd.read_csv(TABLE).dropna(), "bill_depth_mm"
    new, old = (birds[birds["site"] == f"Biscoe-{season}"] for season in ("2009", "earlier"))
    new.drop(columns=["site", label]).to_csv("new.csv", index=False)
    old.drop(columns="site").to_csv("old.csv", index=False)
    run("summarize", "old.csv", "--label", label, "--out", "old.summary")
    run("choose", "new.csv", "old.summary", "--label", label, "--out", "chosen.csv")
    chosen = pd.read_csv("chosen.csv", index_col=0)
    chosen.assign(**{label: new[label].to_numpy()[chosen.index]}).to_csv("chosen.csv")
    run("advise", "chosen.csv", "old.summary", "--label", label, "--out", "advice")
    errors = ts.load_model("advice").predict("new.csv") - new[label]
    assert (errors**2).mean() < new[label].var() / 2


def core():
    assert "helps" in advice_from_csv()
    main_job()
    hours = "taskscope-demo/new-hours.csv"
    run("evaluate", "taskscope-demo", hours, "--out", "check.html")
    run("update", "taskscope-demo", hours, "--out", "updated")
    before, after = (run("predict", folder, hours) for folder in ("taskscope-demo", "updated"))
    assert len(before.splitlines()) == len(after.splitlines()) == 401
    assert before != after
    run("survey", TABLE, "--task", "site", "--label", "bill_depth_mm", "--out", "survey.html")
    run("audit", TABLE, "--label", "sex", "--by", "site", "--out", "audit.html")
    run("spectrum", TABLE, "--label", "site", "--out", "spectrum.html")
    run("theory", "sharing", "--runs", "0", "--out", "sharing.html")
    assert ("Plotly.newPlot" in draw_map()) == ("maps" in sys.argv)


def formats():
    pd.read_csv(TABLE).to_stata("penguins.dta", write_index=False)
    assert run("advise", "penguins.dta", *QUESTION) == advice_from_csv()


def sql():
    pd.read_csv(TABLE).to_sql("penguins", "sqlite:///birds.db", index=False)
    assert (
        run("advise", "penguins", "--database", "sqlite:///birds.db", *QUESTION)
        == advice_from_csv()
    )


def parquet():
    pd.read_csv(TABLE).to_parquet("penguins.parquet")
    assert run("advise", "penguins.parquet", *QUESTION) == advice_from_csv()


def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as workers:
        assert (
            run("advise", TABLE, *QUESTION, "--scheduler", workers.scheduler_address)
            == advice_from_csv()
        )


def fast():
    run("theory", "sgd", "--steps", "5", "--out", "sgd.html")


def ising():
    assert ts.theory.solve_ising(1 - np.eye(6), spins=4, calls=50).energy == -15


def maps():
    assert "Plotly.newPlot" in draw_map()


def neural():
    run("certify", TABLE, "--label", "site", "--steps", "50", "--save", "saved.safetensors")
    assert 0 < ts.neural.Certificate.load("saved.safetensors").bound <= 1


def embeddings():
    words = {"good": "yes", "fine": "yes", "awful": "no", "poor": "no"}
    rows = [(f"Room {n} was {word}.", liked) for n in range(8) for word, liked in words.items()]
    table = pd.DataFrame(rows, columns=["review", "liked"])
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    advice = ts.advise(table[:12], [table[12:]], label="liked", encoder=encoder)
    assert list(advice.model.predict({"review": ["Room 9 was terrible."]})) == ["no"]


if __name__ == "__main__":
    assert "site-packages" in ts.__file__, "this is the checkout, not the wheel"
    run("demo")
    for extra in sys.argv[1:]:
        globals()[extra]()

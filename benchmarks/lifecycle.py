"""A model after the advice: intervals for the mean, false alarms, updates and explanations.

    python -m benchmarks lifecycle simulated
    python -m benchmarks lifecycle real DATA PROBLEM ...

DATA is a folder of PROBLEM.csv.gz, each with the columns `task` and `label`. There the two largest
tasks are targets of 60 labels in turn, beside up to 150 rows of each of 12 others.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import taskscope as ts
from benchmarks.survey import ROLES, errors, timed

SEEDS, FIRST, MORE, HORIZON = 6, 60, (15, 40, 120), 2.0
KINDS = {name: {"kind": name} for name in ("regression", "classification", "count", "positive")}
KINDS |= {"share": {"trials": "n"}, "survival": {"event": "n", "horizon": HORIZON}}


def simulated(kind, curved, rows, seed):
    """Three sources of 150 rows, whose levels and slopes differ a little."""
    rng = np.random.default_rng([seed, rows])
    shared = 0.5 * rng.normal(size=6)

    def draw(count, slopes, level, noise=1.0):
        X = rng.normal(size=(count, 6))
        score = level + X @ slopes + curved * (np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2])
        frame = pd.DataFrame(X).add_prefix("x")
        if kind == "regression":
            mean, y = score, rng.normal(score, noise)
        elif kind == "positive":
            y = rng.gamma(2, (mean := np.exp(score / 2)) / 2)
        elif kind == "share":
            frame["n"] = rng.integers(1, 20, count)
            y = rng.binomial(frame["n"], mean := expit(score))
        elif kind == "survival":
            hazard, ends = np.exp(score / 2) / 2, rng.uniform(0, 4 * HORIZON, count)
            y = np.minimum(rng.exponential(1 / hazard), ends)
            frame["n"], mean = y < ends, -np.expm1(-hazard * HORIZON) / hazard
        elif kind == "count":
            y = rng.poisson(mean := np.exp(score / 2 + 1))
        else:
            y = rng.random(count) < (mean := expit(score))
        return frame.assign(y=y), mean

    own, *others = [(shared + 0.15 * rng.normal(size=6), 0.3 * rng.normal()) for _ in range(4)]
    sources = [draw(150, *one)[0] for one in others]
    advice = ts.advise(draw(rows, *own)[0], sources, label="y", confidence=0.9, **KINDS[kind])
    (new, mean), model = draw(500, *own), advice.model
    low, high = model.predict_interval(new, of="mean").T
    found = {"covered": np.mean((low <= mean) & (mean <= high))}
    if kind == "regression":
        effects = advice.card.effects.groupby("column").first().loc[["x3", "x4", "x5"]]
        found["effects"] = np.mean((effects["low"] < own[0][3:]) & (own[0][3:] < effects["high"]))
    for size, repeats in ((30, 6), (500, 2)):
        kept = [ts.evaluate(model, draw(size, *own)[0]).within_promise for _ in range(repeats)]
        found[f"false alarms at {size}"] = 1 - np.mean(kept)
    result = ts.evaluate(model, new)
    changed = ts.evaluate(model, draw(200, -own[0], own[1])[0])
    return found | {
        "false shifts": result.shift["shifted"].any(),
        "reversal found": not changed.within_promise,
    }


def real(table, target):
    own = table[table["task"] == target]
    names = table["task"][table["task"] != target].unique()[:12]
    sources = table[table["task"].isin(names)].groupby("task").head(150)
    kind = "classification" if table["label"].nunique() == 2 else "regression"

    def fit(count):
        return ts.advise(pd.concat([own[:count], sources]), target=target, kind=kind, **ROLES).model

    model, test = fit(FIRST), own[FIRST + MORE[-1] :][:1000]
    batches = np.array_split(np.arange(len(test)), max(len(test) // 50, 1))[:6]
    kept = [ts.evaluate(model, test.iloc[rows]).within_promise for rows in [*batches, slice(None)]]
    ours, theirs = (model.explain(test[:6], background=one) for one in (None, own[:12]))
    shown = {
        "false alarms": 1 - np.mean(kept),
        "against a background": np.corrcoef(*(np.ravel(one.iloc[:, 1:]) for one in (ours, theirs)))[
            0, 1
        ],
    }
    for more in MORE:
        (new, quick), (refit, slow) = (
            timed(model.update, own[FIRST:][:more]),
            timed(fit, FIRST + more),
        )
        yield shown | {
            "more": more,
            "due": new.provenance["updates"][0]["refit_due"],
            "old": errors(model, test).mean() / errors(refit, test).mean(),
            "updated": errors(new, test).mean() / errors(refit, test).mean(),
            "time": quick / slow,
        }


def real_cases(folder, problems):
    for name in problems:
        table = pd.read_csv(Path(folder) / f"{name}.csv.gz").dropna(subset="label")
        table = table.sample(frac=1, random_state=0)
        for target in table["task"].value_counts().index[:2]:
            yield from ({"problem": name} | row for row in real(table, target))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "simulated":
        cases = [
            {"kind": kind, "curved": curved, "rows": rows, **simulated(kind, curved, rows, seed)}
            for kind in KINDS
            for curved in (False, True)
            for rows in (30, 200)
            for seed in range(SEEDS)
        ]
        found = pd.DataFrame(cases).set_index(["kind", "curved", "rows"]).astype(float)
        for levels in ([0, 1, 2], 0):
            print(found.groupby(level=levels).mean().round(3).to_string())
        print(found.mean())
    else:
        found = pd.DataFrame(real_cases(sys.argv[2], sys.argv[3:]))
        print(found.round(3).to_string())
        print(found.groupby(["due", "more"])["updated"].agg(["size", "median", "mean", "max"]))
        print(found.mean(numeric_only=True))

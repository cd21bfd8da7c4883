"""A model after the advice: intervals for the mean, false alarms, updates and explanations.

    python -m benchmarks lifecycle simulated
    python -m benchmarks lifecycle real TABLE ...
    python -m benchmarks lifecycle updates TABLE ...

A TABLE is a CSV file with the columns `task` and `label`. Its largest task is the target, beside up
to 150 rows of each of 12 others. With `real`, so is the second largest, and both have 60 labels.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import taskscope as ts
from benchmarks.survey import ROLES, errors, timed
from benchmarks.tables import show

SEEDS, HORIZON = 6, 2.0
STEPS = (60, 75), (60, 100), (60, 180), (180, 200), (180, 260)  # the labels before and after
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


def real_target(path, rank):
    """The rows of a table's task of this rank in size, and what fits a model to the first ones."""
    table = pd.read_csv(path).dropna(subset="label").sample(frac=1, random_state=0)
    target = table["task"].value_counts().index[rank]
    own = table[table["task"] == target]
    names = table["task"][table["task"] != target].unique()[:12]
    sources = table[table["task"].isin(names)].groupby("task").head(150)
    numbers = table["label"].nunique() > 2 and pd.api.types.is_numeric_dtype(table["label"])
    roles = ROLES | {"target": target, "kind": "regression" if numbers else "classification"}
    return own, lambda count, seed: ts.advise(pd.concat([own[:count], sources]), seed=seed, **roles)


def real(path, rank):
    own, fit = real_target(path, rank)
    model, test = fit(60, 0).model, own[180:][:1000]
    batches = np.array_split(np.arange(len(test)), max(len(test) // 50, 1))[:6]
    kept = [ts.evaluate(model, test.iloc[rows]).within_promise for rows in [*batches, slice(None)]]
    explained = (model.explain(test[:6], background=one) for one in (None, own[:12]))
    agreement = np.corrcoef(*(np.ravel(one.iloc[:, 1:]) for one in explained))[0, 1]
    return {"false alarms": 1 - np.mean(kept), "against a background": agreement}


def updates(path):
    """For each of `STEPS` and three seeds, the losses of an update and of a refit."""
    own, fit = real_target(path, 0)
    test, counts = own[np.max(STEPS) :][:1000], np.unique(STEPS).tolist()
    for seed in range(3 if len(test) >= 100 else 0):
        fits = {count: timed(fit, count, seed) for count in counts}
        for first, last in STEPS:
            new, quick = timed(fits[first][0].model.update, own[first:last])
            yield {
                "problem": path.name,
                "labels": f"{first} to {last}",
                "due": new.provenance["updates"][0]["refit_due"],
                "updated": errors(new, test).mean(),
                "refit": errors(fits[last][0].model, test).mean(),
                "time": quick / fits[last][1],
            }


def show_updates(found):
    """A refit with the next seed shows how far apart two right answers lie. An update is truly
    behind if its mean loss over the seeds is 3% above that of the refits."""
    seeds = found.groupby(["problem", "labels"])
    found = found.assign(
        ratio=found["updated"] / found["refit"],
        control=seeds["refit"].transform(np.roll, 1) / found["refit"],
        behind=seeds["updated"].transform("mean") > 1.03 * seeds["refit"].transform("mean"),
    )
    rows = {}
    for name, own in [*found.groupby("labels", sort=False), ("All", found)]:
        due, silent = own[own["due"]], own[~own["due"]]
        rows[name] = {
            "Refit due": len(due),
            "Needlessly": (~due["behind"]).sum(),
            "Others": len(silent),
            "Their loss over a refit's": f"{silent['ratio'].mean():.3f}" if len(silent) else "",
            "Over 1.03": (silent["ratio"] > 1.03).sum(),
            "A refit with another seed": (silent["control"] > 1.03).sum(),
            "Truly behind": silent["behind"].sum(),
        }
    print(found[found["behind"] & ~found["due"]].round(3).to_string())
    print("Time over a refit's:", found["time"].agg(["median", "max"]).round(3).to_dict())
    show(pd.DataFrame(rows).T, "Labels")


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
    elif sys.argv[1] == "updates":
        show_updates(pd.DataFrame(row for name in sys.argv[2:] for row in updates(Path(name))))
    else:
        cases = {(name, rank): real(name, rank) for name in sys.argv[2:] for rank in (0, 1)}
        found = pd.DataFrame(cases).T
        print(found.round(3).to_string(), found.mean(), sep="\n")

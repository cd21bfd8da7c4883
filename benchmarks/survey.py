"""The survey's one model against `advise` for each task, a mixed model and CatBoost.

    python -m benchmarks survey DATA PROBLEM ... [--no-rivals]
    python -m benchmarks survey --sites 1000

DATA is a folder of PROBLEM.csv.gz, each with the columns `task` and `label`. Up to 30 tasks each
give half of their rows, at most 150, and are scored on up to 500 others by squared error or the
Brier score. `advise` runs for each of them.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import taskscope as ts

ROLES = {"label": "label", "task": "task"}


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def split(table, most=150):
    table = table.dropna(subset="label").astype({"task": str}).sample(frac=1, random_state=0)
    sizes = table["task"].value_counts()
    table = table[table["task"].isin(sizes[sizes >= 20].sample(frac=1, random_state=0).index[:30])]
    place, cut = table.groupby("task").cumcount(), (table["task"].map(sizes) // 2).clip(upper=most)
    return table[place < cut], table[(place >= cut) & (place < cut + 500)]


def errors(model, rows):
    if model.kind == "regression":
        return (model.predict(rows) - rows["label"]) ** 2
    hits = rows["label"].to_numpy()[:, None] == model.classes_
    return pd.Series(((model.predict_proba(rows) - hits) ** 2).sum(axis=1) / 2, rows.index)


def rivals(train, test, binary):
    """The losses of a linear or logistic model with a level for each task, and of CatBoost."""
    import catboost
    import statsmodels.api as sm
    from scipy.special import expit

    both, n = pd.concat([train, test]), len(train)
    y = (both["label"] == both["label"].max() if binary else both["label"]).to_numpy(float)
    frame = both.drop(columns="label")
    X = pd.get_dummies(frame.drop(columns="task"), drop_first=True, dtype=float)
    X = ((X - X[:n].mean()) / X[:n].std()).loc[:, X[:n].std() > 0].fillna(0).to_numpy()
    _, sizes, axes = np.linalg.svd(X[:n], full_matrices=False)
    X = sm.add_constant(X @ axes[sizes > 1e-6 * sizes[0]].T)
    Z = pd.get_dummies(both["task"], dtype=float)
    if binary:
        fit = sm.BinomialBayesMixedGLM(y[:n], X[:n], Z[:n], np.zeros(Z.shape[1], int)).fit_vb()
        mixed = expit(X @ fit.fe_mean + Z.to_numpy() @ fit.vc_mean)
    else:
        fit = sm.MixedLM(y[:n], X[:n], train["task"].to_numpy()).fit(method="powell")
        mixed = X @ fit.fe_params + Z.to_numpy() @ [fit.random_effects[k].item() for k in Z]
    words = list(frame.select_dtypes(exclude="number"))
    frame[words] = frame[words].astype(str).fillna("")
    learner = catboost.CatBoostClassifier if binary else catboost.CatBoostRegressor
    trees = learner(cat_features=words, thread_count=1, verbose=0, allow_writing_files=False)
    trees.fit(frame[:n], y[:n])
    boosted = trees.predict_proba(frame)[:, 1] if binary else trees.predict(frame)
    return [np.mean((one - y)[n:] ** 2) for one in (mixed, boosted)]


def compare(table, with_rivals):
    train, test = split(table)
    kind = "classification" if table["label"].nunique() == 2 else "regression"
    survey, seconds = timed(ts.survey, train, kind=kind, **ROLES)
    ours, tasks = errors(survey.model, test), survey.tasks
    targets = tasks["gain"].dropna().index
    runs = [timed(ts.advise, train, target=name, kind=kind, **ROLES) for name in targets]
    theirs = pd.concat(errors(one.model, test[test["task"] == one.target]) for one, _ in runs)
    others = rivals(train, test, kind != "regression") if with_rivals else [np.nan] * 2
    gaps = [abs(one.gain[0] - tasks["gain"][one.target]) for one, _ in runs]
    stated = tasks["advised"] @ test["task"].value_counts()[tasks.index] / len(test)
    return {
        "tasks": len(tasks),
        "over advise": ours[theirs.index].mean() / theirs.mean(),
        "over mixed": ours.mean() / others[0],
        "over CatBoost": ours.mean() / others[1],
        "time": seconds / np.mean([spent for _, spent in runs]),
        "gap in gain": np.mean(gaps),
        "stated over true": stated / ours.mean() / (1 if kind == "regression" else 2),
    }


def many_sites(count, rows=40):
    rng, sites = np.random.default_rng(0), np.repeat(np.arange(count), rows)
    X = rng.normal(size=(len(sites), 8))
    slopes = rng.normal(size=8) + 0.2 * rng.normal(size=(count, 8))
    y = (X * slopes[sites]).sum(axis=1) + np.abs(X[:, 0]) + rng.normal(size=count)[sites]
    table = pd.DataFrame(X).add_prefix("x").assign(task=sites, label=rng.normal(y))
    one, every = timed(ts.advise, table, target=0, **ROLES)[1], timed(ts.survey, table, **ROLES)[1]
    print(f"{count} sites of {rows} rows: {every:.0f} CPU s, and {one:.0f} for one advise")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--sites", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ts.advise(pd.DataFrame(np.eye(200, 3)).assign(y=range(200)), label="y")  # imports
    if options.sites:
        many_sites(options.sites)
    for name in options.problems:
        found = compare(pd.read_csv(options.data / f"{name}.csv.gz"), not options.no_rivals)
        print(name, *(f"{key} {value:.3g}" for key, value in found.items()), sep=" | ", flush=True)

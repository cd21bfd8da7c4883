"""Coverage and width of `predict_interval` at 90%, beside split conformal on the target alone.

    python -m benchmarks.intervals FOLDER ...

Split conformal fits on half of the target's rows, and takes the quantile of the other half's
absolute errors. Its width is the mean over random splits, with ridge regression or a forest,
whichever is narrower on the table. Its intervals end at 0 where no label is negative, as ours do.
"""

import math
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.yardstick.cases import Case
from benchmarks.yardstick.score import advise_on, suite

LEVEL, SPLITS = 0.9, 5
LEARNERS = {
    "ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))),
    "forest": ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0),
}


def split_conformal_width(case: Case, learner) -> float:
    own = case.train[case.train["task"] == case.target]
    X = pd.get_dummies(pd.concat([own.drop(columns="task"), case.test]).drop(columns="label"))
    X = X.astype(float).fillna(X[: len(own)].mean()).fillna(0).to_numpy()
    y, lowest = own["label"].to_numpy(float), 0 if case.train["label"].min() >= 0 else -np.inf
    widths = []
    for seed in range(SPLITS):
        fit, held = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        errors = np.sort(np.abs(y[held] - learner.fit(X[fit], y[fit]).predict(X[held])))
        reach, new = errors[math.ceil(LEVEL * (len(held) + 1)) - 1], learner.predict(X[len(y) :])
        widths.append(np.mean(np.maximum(new + reach, lowest) - np.maximum(new - reach, lowest)))
    return float(np.mean(widths))


def measure(case: Case) -> dict[str, object]:
    labels = case.test["label"].to_numpy(float)
    low, high = advise_on(case).model.predict_interval(case.test.drop(columns="label"), LEVEL).T
    return {
        "table": case.problem,
        "rows": int((case.train["task"] == case.target).sum()),
        "skew": case.train["label"].skew(),
        "coverage": np.mean((low <= labels) & (labels <= high)),
        **{
            name: np.log(np.mean(high - low) / split_conformal_width(case, learner))
            for name, learner in LEARNERS.items()
        },
    }


def main(*folders: str) -> None:
    warnings.simplefilter("ignore", UserWarning)
    cases = (case for folder in folders for case in suite(folder))
    found = pd.DataFrame(measure(c) for c in cases if c.kind == "regression" and not c.spoiled)
    for by in ("table", "rows"):
        means = found.groupby(by, sort=False)[["skew", "coverage", *LEARNERS]].mean()
        means["width"] = np.exp(means[list(LEARNERS)].max(axis=1))
        print(means.drop(columns=list(LEARNERS)).round(3).to_string())
    low, high = found["coverage"].quantile([0.1, 0.9])
    print(f"{len(found)} cases: mean {found['coverage'].mean():.3f}, 80% in {low:.2f}-{high:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

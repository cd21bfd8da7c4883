"""The CPU time of `predict` over that of a default LightGBM model of the same pooled rows.

OMP_NUM_THREADS=1 python -m benchmarks.prediction FOLDER [PROBLEM ...]

Both get the same frame. Each time is the least of several, taken in turns.
"""

import re
import sys
import time
import warnings
from dataclasses import replace

import lightgbm
import pandas as pd

from benchmarks import scale
from benchmarks.tables import ratio, show
from benchmarks.yardstick.score import advise_on, suite

ROWS = 100_000


def least_times(works, calls: int, turns: int) -> list[float]:
    def seconds(work) -> float:
        start = time.process_time()
        for _ in range(calls):
            work()
        return (time.process_time() - start) / calls

    return [min(own) for own in zip(*([*map(seconds, works)] for _ in range(turns)), strict=True)]


def compare(model, X, y, new) -> dict[str, float]:
    words = dict.fromkeys(X.columns.difference(X.select_dtypes("number").columns), "category")
    rival = lightgbm.LGBMRegressor if model.kind == "regression" else lightgbm.LGBMClassifier
    rival = rival(verbose=-1, n_jobs=1).fit(X.astype(words), y)
    many = new.astype(words).sample(ROWS, replace=True, random_state=0).reset_index(drop=True)
    one = many.iloc[:1].copy()
    ours, theirs = least_times([lambda: model.predict(many), lambda: rival.predict(many)], 1, 2)
    row, their_row = least_times([lambda: model.predict(one), lambda: rival.predict(one)], 30, 5)
    return {
        "seconds": ours,
        "ratio": ours / theirs,
        "one row, ms": 1000 * row,
        "one row, ratio": row / their_row,
    }


def main(folder: str, *problems: str) -> None:
    warnings.simplefilter("ignore", UserWarning)
    data = scale.table(20_000, 10)
    X = data.drop(columns=["y", "site"])
    found = {"simulated": compare(scale.advise(data).model, X, data["y"], X)}
    for case in suite(folder, problems, (100,)):
        if case.problem not in found and case.test.shape[1] < 200:  # wider ones take a gigabyte
            # LightGBM refuses some characters in names.
            plain = {name: re.sub(r"\W", "_", name) for name in case.test}
            train, test = (rows.rename(columns=plain) for rows in (case.train, case.test))
            X, y = train.drop(columns=["label", "task"]), train["label"]
            model = advise_on(replace(case, train=train)).model
            found[case.problem] = compare(model, X, y, test[X.columns])
    print((table := pd.DataFrame(found).T).round(2).to_string(), end="\n\n")
    ratios = table[["one row, ratio", "ratio"]].set_axis(["One row", "100,000 rows"], axis=1)
    summary = ratios.agg(["median", "min", "max"]).set_axis(["Median table", "Best", "Worst"])
    show(summary.T.map(ratio), "CPU time of `predict` over LightGBM's")


if __name__ == "__main__":
    main(*sys.argv[1:])

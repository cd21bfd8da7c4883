"""How often the overall gain's 95% interval holds the true gain, beyond plain numbers and classes.

    python -m benchmarks --write coverage

Each draw is a target of 60 rows and three sources of 200, whose slopes differ a little. The true
gain is over a call without sources, on 3,000 new rows. The calibration's constants saw none of
these cases.
"""

from multiprocessing import Pool

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import Ridge

import taskscope as ts
from benchmarks.tables import show

DRAWS, SLOPES = 40, np.array([0.6, -0.5, 0.4, 0.3, 0.2, 0, 0, 0])
CASES = {
    "`estimator=`": {"estimator": Ridge()},
    "`group=`": {"group": "key"},
    "`time=`": {"time": "key"},
    "count": {"kind": "count"},
    "positive": {"kind": "positive"},
    "share": {"trials": "trials"},
    "ordinal": {"kind": "ordinal"},
    "survival": {"event": "died", "horizon": 1.0},
}


def site(case: str, rows: int, slopes: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    X, key = rng.normal(size=(rows, len(slopes))), np.arange(rows)
    frame, score = pd.DataFrame(X).add_prefix("x"), X @ slopes
    if case == "`group=`":  # three visits of each person, who has an effect of their own
        score = score + rng.normal(0, 0.6, rows)[key // 3]
        frame["key"] = key // 3 + rng.integers(10**12)
    elif case == "`time=`":
        frame["key"] = 60 * key // rows if rows < 1000 else 60 + key % 6
    elif case == "count":
        return frame.assign(y=rng.poisson(np.exp(score) * rng.gamma(4, 0.5, rows)))
    elif case == "positive":
        return frame.assign(y=rng.gamma(2, np.exp(score)))
    elif case == "share":
        trials = rng.integers(1, 12, rows)
        return frame.assign(trials=trials, y=rng.binomial(trials, expit(rng.normal(score, 0.5))))
    elif case == "ordinal":
        return frame.assign(y=np.digitize(rng.logistic(2 * score), [-1.5, 0, 1.5]))
    elif case == "survival":
        times, ends = rng.exponential(np.exp(-score)), rng.uniform(0, 4, rows)
        return frame.assign(y=np.minimum(times, ends), died=times <= ends)
    return frame.assign(y=rng.normal(score))


def draw(case: str, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    own, *others = rng.normal(SLOPES, 0.1, (4, len(SLOPES)))
    target, new = (site(case, rows, own, rng) for rows in (60, 3000))
    advice, alone = (
        ts.advise(target, [site(case, 200, one, rng) for one in given], label="y", **CASES[case])
        for given in (others, [])
    )
    found = [ts.evaluate(one.model, new).promise.loc["found", "value"] for one in (advice, alone)]
    true, (gain, low, high) = 1 - found[0] / found[1], advice.gain
    return [low <= true <= high, true, gain]


def main() -> None:
    with Pool(2) as pool:
        found = {case: pool.starmap(draw, [(case, k) for k in range(DRAWS)]) for case in CASES}
    means = {case: np.mean(rows, axis=0) for case, rows in found.items()}
    names = ["Covered", "Mean true gain", "Mean stated gain"]
    show(pd.DataFrame(means, names).map("{:.0%}".format), "Simulated")


if __name__ == "__main__":
    main()

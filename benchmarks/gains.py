"""Fit the calibration of gains to true gains, and score the intervals that it gives.

    python -m benchmarks gains ROWS.csv [FOLDER ...]

The folders' cases are measured into ROWS.csv, and without folders that file is read. Each case
gives the claim for all sources and for one. A true gain is that over a call without sources, on
200 test rows or more, and is covered within its own standard error. Simulated sites that differ
are added, since real sources nearly always gain. The fit minimizes the absolute error plus the
interval score (Gneiting and Raftery, 2007), each in units of the claim's error, plus the Brier
score of the chance; the overall gain counts twice. Truths count as covered too easily, so the
score is that of 96% intervals.
"""

from __future__ import annotations

import sys
import time
from dataclasses import astuple, fields, replace
from multiprocessing import Pool
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from benchmarks.tables import show
from benchmarks.yardstick.cases import Case, _rng
from benchmarks.yardstick.natural import FEWEST_TEST_ROWS, sound_cases
from benchmarks.yardstick.score import advise_on, unseen_losses
from taskscope.advice import advising
from taskscope.advice.decision.calibration import Calibration, Claims

CLAIMED = [field.name for field in fields(Claims)]


def differing_sites(seed: int) -> Case:
    """A target and three sources with a linear rule, whose slopes differ a little or a lot."""
    rng, size, binary = np.random.default_rng(seed), (30, 60, 60, 100)[seed % 4], seed % 2
    spread, usual = (
        (0.25, 0.25, 0.6, 1.2)[seed // 4 % 4],
        np.r_[1, 0.8, 0.6, 0.4, 0.3, 0.2, [0] * 4],
    )

    def site(rows: int, slopes: np.ndarray) -> pd.DataFrame:
        X = rng.normal(size=(rows, len(slopes)))
        score = X @ slopes + rng.normal(0, 0.5)
        label = 1 * (rng.logistic(score) > 0) if binary else rng.normal(score, 1.5)
        return pd.DataFrame(X).add_prefix("x").assign(label=label)

    own = site(size + 4000, rng.normal(usual, 0.25))
    others = [
        site(rng.choice([50, 200, 500]), rng.normal(usual, spread)).assign(task=k) for k in "ABC"
    ]
    train = pd.concat([own[:size].assign(task="own"), *others], ignore_index=True)
    kind = "binary" if binary else "regression"
    return Case(f"sites/{seed}/{size}/clean", "sites", kind, "own", train, own[size:], ())


def measure(case: Case) -> list[dict]:
    def losses_with(*names: str) -> np.ndarray:
        train = case.train[case.train["task"].isin([case.target, *names])]
        return unseen_losses(case, advise_on(replace(case, train=train)).model)

    start = time.process_time()
    with mock.patch.object(
        advising, "engine_predictions", wraps=advising.engine_predictions
    ) as spy:
        advice = advise_on(case)
    seconds, losses = time.process_time() - start, unseen_losses(case, advice.model)
    known = {"key": case.key, "loss": losses.mean(), "seconds": seconds}
    if len(case.test) < FEWEST_TEST_ROWS:
        return [known | {"of": "all"}]
    held, alone = advising.engine_predictions(*spy.call_args.args), losses_with()
    k = _rng(case.key).integers(len(advice.sources))
    claims = held.gains.claims(np.array([held.advised, held.with_each[k]]), held.gains.alone[None])
    rows = pd.DataFrame(vars(claims) | {"best": claims.best[0]}).assign(of=["all", "one"], **known)
    for row, own in enumerate([losses, losses_with(advice.sources.index[k])]):
        ratio = own.mean() / alone.mean()
        error = (own - ratio * alone).std() / alone.mean() / np.sqrt(len(own))
        rows.loc[row, ["true", "true_error"]] = 1 - ratio, error
    return rows.to_dict("records")


def stated(calibration: Calibration, rows: pd.DataFrame) -> np.ndarray:
    """(4, rows): gain, low, high and the chance of over 1%."""
    return calibration.gains(Claims(*(rows[name].to_numpy() for name in CLAIMED)), 0.95, 0.01).T


def fit(rows: pd.DataFrame) -> Calibration:
    def logs(gains) -> np.ndarray:
        return -np.log(np.maximum(1 - np.asarray(gains), 1e-9))

    true, least, most = (logs(rows["true"] + k * rows["true_error"]) for k in (0, -1, 1))
    unit = np.hypot(rows["error"], 0.2 * rows["value"]) + 0.1 * rows["best"].abs()
    unit, helped = (unit + 0.3 / rows["rows"]).to_numpy(), (rows["true"] > 0.01).to_numpy()

    def score(values: np.ndarray) -> float:
        *said, chance = stated(Calibration(*values), rows)
        gain, low, high = logs(said)
        misses = np.maximum(low - most, 0) + np.maximum(least - high, 0)
        errors = (np.abs(gain - true) + 0.02 * (high - low) + misses) / unit
        return np.average(errors + 2 * (chance - helped) ** 2, weights=1 + (rows["of"] == "all"))

    found = minimize(score, astuple(Calibration()), method="Powell", options={"ftol": 1e-5})
    return Calibration(*np.abs(found.x).round(2).tolist())


def figures(rows: pd.DataFrame, calibration: Calibration) -> pd.Series:
    (gain, low, high, chance), true, error = stated(calibration, rows), rows.true, rows.true_error
    every, helped, covered = (
        rows["of"] == "all",
        true > 0.01,
        true.between(low - error, high + error),
    )
    sure, skill = (low > 0), ((chance - helped) ** 2)[~every].mean() / helped[~every].var(ddof=0)
    vain = every & (true <= 0)
    return pd.Series(
        {
            "Mean error of the overall gain": f"{(gain - true).abs()[every].mean():.2f}",
            "95% intervals cover: the overall gain": f"{covered[every].mean():.0%}",
            "The same: one source's gain": f"{covered[~every].mean():.0%}",
            "True gains over 5% that are called sure": f"{sure[every & (true > 0.05)].mean():.0%}",
            "Cases without gain that are called sure": f"{sure[vain].sum()}/{vain.sum()}",
            "Brier skill of a source's `chance`": f"{1 - skill:.2f}",
        }
    )


def main(path: str, *folders: str) -> None:
    if folders:
        with Pool(2) as pool:
            parts = {Path(one).name: pool.map(measure, sound_cases(one), 1) for one in folders}
            parts["simulated"] = pool.map(measure, map(differing_sites, range(128)), 1)
        found = [row | {"suite": name} for name in parts for rows in parts[name] for row in rows]
        pd.DataFrame(found).to_csv(path, index=False)
    rows = pd.read_csv(path).dropna(subset="true")
    informative = rows[rows["error"] > 1e-6]
    print("Fitted:", fit(informative), end="\n\n")
    table = {}
    for name, own in rows.groupby("suite"):
        apart = fit(informative[informative["suite"] != name])
        table[name.title()] = figures(own, Calibration()) + " (" + figures(own, apart) + ")"
    show(pd.DataFrame(table), "Gains")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Are the intervals, actions and warnings right as often as they claim?

python -m benchmarks.calibration coverage FOLDER [SIZE ...]    from 6 labels up
python -m benchmarks.calibration estimator FOLDER [SIZE ...]   the same with a linear estimator=
python -m benchmarks.calibration faults FOLDER                 false alarms, and planted faults
python -m benchmarks.calibration alarms [RUNS]                 verdicts on simulated sources
"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.yardstick.cases import Case, _rng
from benchmarks.yardstick.families import FAMILIES, Family, simulate
from benchmarks.yardstick.natural import FEWEST_TEST_ROWS, claims, sound_cases
from benchmarks.yardstick.score import advise_on

SIZES = (6, 10, 30, 100)
CODES = ("reversed", "units", "offset", "outlier", "missing_code", "no_signal", "effect_differs")


def coverage(folder: str, *sizes: str, **options) -> None:
    cases = sound_cases(folder, sizes=tuple(map(int, sizes)) or SIZES)
    cases = [case for case in cases if case.kind == "regression" or not options]
    found = pd.concat(
        claims(case, advise_on(case, **options), **options).assign(size=case.key.split("/")[-2])
        for case in cases
        if len(case.test) >= FEWEST_TEST_ROWS
    )
    print(found.groupby(["of", "size"])["covered"].agg(["size", "mean"]).round(3).to_string())


def estimator(folder: str, *sizes: str) -> None:
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    coverage(folder, *sizes, estimator=make_pipeline(columns, Ridge(10.0)))


def planted(case: Case, name: str, fault: str) -> Case | None:
    """The case with this fault in the source `name`, if its table allows."""
    train, rng = case.train.copy(), _rng(case.key, fault)
    inside = (train["task"] == name).to_numpy()
    labels, numbers = (
        train.loc[inside, "label"],
        train.drop(columns="label").select_dtypes("number"),
    )
    numbers = numbers.columns[numbers[inside].nunique() > 20]
    if case.kind == "regression":
        train["label"] = train["label"].astype(float)
    if fault == "no_signal":
        train.loc[inside, "label"] = rng.permutation(labels.to_numpy())
    elif fault == "reversed" and case.kind == "regression":
        train.loc[inside, "label"] = 2 * labels.mean() - labels
    elif fault == "reversed":
        levels = sorted(labels.unique())
        train.loc[inside, "label"] = labels.map(dict(zip(levels, np.roll(levels, 1), strict=True)))
    elif fault == "offset" and case.kind == "regression":
        train.loc[inside, "label"] = labels + 1.5 * labels.std()
    elif fault in ("units", "outlier", "missing_code") and len(numbers):
        values = train[column := rng.choice(numbers)].to_numpy(float, copy=True)
        rows = rng.permutation(np.flatnonzero(inside))
        if fault == "units":
            values[rows] *= rng.choice([2.54, 12, 1000])
        elif fault == "outlier":
            values[rows[0]] = np.nanmean(values) + 100 * np.nanstd(values)
        else:
            values[rows[: len(rows) // 10]] = -9999
        train[column] = values
    else:
        return None
    return replace(case, train=train)


def faults(folder: str) -> None:
    """A fault goes into one of the three largest sources. Either warning may name a code."""
    sound, found = [], []
    for case in sound_cases(folder, sizes=(30, 100)):
        advice = advise_on(case)
        for name in advice.sources.index:
            said = {warning.code for warning in advice.warnings if warning.source == name}
            sound.append({"problem": case.problem, **{code: code in said for code in CODES}})
        name = str(_rng(case.key).choice(advice.sources["rows"].nlargest(3).index))
        for fault in CODES:
            if faulty := planted(case, name, fault):
                advice = advise_on(faulty)
                said = {warning.code for warning in advice.warnings if warning.source == name}
                named = fault in said or (fault == "missing_code" and "outlier" in said)
                dropped = advice.sources.loc[name, "action"] == "drop"
                found.append({"fault": fault, "named": named, "dropped": dropped})
    table = pd.DataFrame(found).groupby("fault").mean()
    alarms = pd.DataFrame(sound).groupby("problem").mean().mean().rename("on sound sources")
    print(pd.concat([alarms, table], axis=1).round(3).to_string())


def verdicts(family: Family, rows: int, runs: int, *, shuffled: float = 0.0) -> pd.DataFrame:
    """The verdicts of many runs, in which the first `shuffled` share of sources is shuffled."""
    found = []
    for seed in range(runs):
        train, test = simulate(family, rows, seed + 10_000 * rows, test_rows=0)
        spoiled = [f"s{k}" for k in range(round(shuffled * len(family.sources)))]
        rng = np.random.default_rng(seed)
        for name in spoiled:
            inside = train["task"] == name
            train.loc[inside, "label"] = rng.permutation(train.loc[inside, "label"].to_numpy())
        sources = advise_on(Case("", "", family.kind, "t", train, test, ())).sources
        found.append(sources.assign(shuffled=sources.index.isin(spoiled)))
    return pd.concat(found)


def alarms(runs: str = "40") -> None:
    count, alike = int(runs), FAMILIES["alike"]
    print("| labels | target rows | sources | shuffled called `helps` | own kind called `hurts` |")
    print("|---|--:|--:|--:|--:|")
    for kind in ("regression", "binary"):
        for rows, sizes, repeats in [
            (30, (300,) * 3, count),
            (100, (300,) * 3, count),
            (30, (50,) * 100, count // 10),
        ]:
            table = verdicts(replace(alike, kind=kind, sources=sizes), rows, repeats, shuffled=0.5)
            wrong, sound = (table.loc[table["shuffled"] == s, "verdict"] for s in (True, False))
            print(
                f"| {kind} | {rows} | {len(sizes)} | {(wrong == 'helps').sum()} of {len(wrong)} "
                f"| {(sound == 'hurts').sum()} of {len(sound)} |",
                flush=True,
            )
    table = verdicts(replace(alike, sources=(600,)), 100, 3 * count)
    print(f"\nPower: `helps` in {(table['verdict'] == 'helps').sum()} of {len(table)} runs")


if __name__ == "__main__":
    {part.__name__: part for part in (coverage, estimator, faults, alarms)}[sys.argv[1]](
        *sys.argv[2:]
    )

"""Are the intervals and verdicts right as often as they claim?

    python -m benchmarks.calibration coverage simulated|FOLDER [REPEATS]
    python -m benchmarks.calibration alarms [RUNS]

The truth for a source is the gain, on unseen target rows, of the model that `advise` returns
for the target and that one source, over `alone` in that same call. That model knows from the
source's features which columns have long tails, so coverage is also given against a call with no
sources at all.
"""

from __future__ import annotations

import json
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.yardstick.cases import MAX_SOURCE_ROWS, Case
from benchmarks.yardstick.families import FAMILIES, Family, simulate, simulated_cases
from benchmarks.yardstick.score import RESULTS, advise_on, unseen_loss
from taskscope.advisor.model import AveragedModel
from taskscope.advisor.preparation.problem import prepare
from taskscope.advisor.validation.cross_validation import validate
from taskscope.data.tasks.loading import load_tasks

SOURCES_CHECKED = 3
UNSEEN_ROWS = 250  # fewer, and the truth is as uncertain as the estimate


def real_cases(folder: str, repeats: int) -> Iterator[Case]:
    for entry in json.loads((Path(folder) / "suite.json").read_text()):
        if entry["modality"] != "table":
            continue
        table = pd.read_csv(Path(folder) / entry["file"]).dropna(subset=["label"])
        table["task"] = table["task"].astype(str)
        sizes = table["task"].value_counts().sort_index()
        for size in (30, 100):
            eligible = sizes.index[sizes >= size + UNSEEN_ROWS]
            for repeat in range(repeats if len(eligible) else 0):
                key = f"{entry['name']}/{repeat}/{size}/clean"
                rng = np.random.default_rng(zlib.crc32(f"calibration/{key}".encode()))
                target = rng.choice(eligible)
                own = table[table["task"] == target].sample(frac=1, random_state=rng)
                if own["label"][:size].nunique() < 2:
                    continue
                others = table[table["task"] != target]
                others = others.sample(min(len(others), MAX_SOURCE_ROWS), random_state=rng)
                train, test = pd.concat([own[:size], others]), own[size : size + 2000]
                yield Case(
                    key, entry["name"], entry["kind"], target, train, test.drop(columns="task"), ()
                )


def check(case: Case) -> Iterator[dict]:
    """A row for each source checked, with the figures of the whole advice repeated."""

    advice, (unaided, _) = advise_on(case), model_losses(case)
    advised, score = unseen_loss(case, advice.model), advice.scores.loc["advised"]
    whole = {
        "problem": case.problem,
        "rows": advice.rows,
        "score covered": score["low"] <= advised <= score["high"],
        "score bias": score["value"] / advised - 1,
    }
    for name, row in advice.sources.sample(frac=1, random_state=0)[:SOURCES_CHECKED].iterrows():
        # A reversed source's gain is for its labels as they are, but its model turns them round.
        if any(w.code == "reversed" and w.source == name for w in advice.warnings):
            continue
        alone, aided = model_losses(case, name)
        truth, helps = 1 - aided / alone, row["verdict"] == "helps"
        yield whole | {
            **row[["gain", "low", "high"]],
            "truth": truth,
            "gain covered": row["low"] <= truth <= row["high"],
            "against no sources": row["low"] <= 1 - aided / unaided <= row["high"],
            "helps": helps,
            "wrongly": helps and truth <= 0,
        }


def model_losses(case: Case, *sources: str) -> list[float]:
    """On unseen rows: `alone`, and the advised model, as `advise` fits them given these sources."""
    train = case.train[case.train["task"].isin([case.target, *sources])]
    kind = "regression" if case.kind == "regression" else "classification"
    problem = prepare(load_tasks(train, label="label", task="task", target=case.target, kind=kind))
    validation = validate(problem.target, problem.sources, seed=0)
    parts = (problem.encoder, problem.tasks.classes, problem.scaler)
    return [
        unseen_loss(case, AveragedModel(*parts, validation.final.predictor(m))) for m in (0, -1)
    ]


def coverage(folder: str, repeats: str = "3") -> None:
    simulated = folder == "simulated"
    cases = (
        simulated_cases(repeats=int(repeats), salt="calibration")
        if simulated
        else real_cases(folder, int(repeats))
    )
    rows = pd.DataFrame(row for case in cases for row in check(case))
    RESULTS.mkdir(exist_ok=True)
    rows.to_csv(RESULTS / f"coverage-{Path(folder).name}.csv", index=False)
    figures = rows.drop(columns=["problem", "rows", "gain", "low", "high", "truth"]).astype(float)
    for by in ("problem", "rows"):
        print(figures.groupby(rows[by]).mean().round(3).to_string(), end="\n\n")
    bias = rows.drop_duplicates("score bias")["score bias"]
    print(
        f"score bias: mean {bias.mean():.3f} (error {bias.sem():.3f}), median {bias.median():.3f}"
    )
    print(f"{len(rows)} sources:", figures.mean().round(3).to_dict())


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
    {"coverage": coverage, "alarms": alarms}[sys.argv[1]](*sys.argv[2:])

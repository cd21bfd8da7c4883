"""Score `advise` against what a careful scikit-learn user would try.

    python -m benchmarks.yardstick.score FOLDER [PROBLEM ...]     real tables listed in suite.json
    python -m benchmarks.yardstick.score simulated [FAMILY ...]

The baselines' losses are kept in benchmarks/results and computed where they are missing.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.yardstick.baselines import STRATEGIES, baseline_losses
from benchmarks.yardstick.cases import TARGET_SIZES, Case, cases, row_losses
from benchmarks.yardstick.families import simulated_cases

RESULTS = Path(__file__).resolve().parents[1] / "results"
BASELINES = [*STRATEGIES, "picked", "shapley"]


def suite(
    folder: str, problems: Iterable[str] = (), sizes: tuple[int, ...] = TARGET_SIZES
) -> Iterator[Case]:
    wanted = set(problems)
    if folder == "simulated":
        yield from (case for case in simulated_cases() if not wanted or case.problem in wanted)
        return
    for entry in json.loads((Path(folder) / "suite.json").read_text()):
        if entry["modality"] == "table" and (not wanted or entry["name"] in wanted):
            table = pd.read_csv(Path(folder) / entry["file"])
            yield from cases(entry["name"], entry["kind"], table, sizes)


def stored(
    name: str, all_cases: list[Case], losses: Callable[[Case], dict], folder: Path = RESULTS
) -> pd.DataFrame:
    """The `losses` of each case, computing only those that the folder's NAME.csv lacks."""
    path = folder / f"{name}.csv"
    rows = (
        {row["key"]: row for row in pd.read_csv(path).to_dict("records")} if path.exists() else {}
    )
    for case in all_cases:
        if case.key not in rows:
            rows[case.key] = {"key": case.key, "problem": case.problem, **losses(case)}
            folder.mkdir(exist_ok=True)
            pd.DataFrame(rows.values()).to_csv(path, index=False, float_format="%.6g")
    return pd.DataFrame(rows[case.key] for case in all_cases)


def advise_on(case: Case, **options):
    import taskscope

    kind = "regression" if case.kind == "regression" else "classification"
    return taskscope.advise(
        case.train, label="label", task="task", target=case.target, kind=kind, **options
    )


def unseen_loss(case: Case, model) -> float:
    return float(np.mean(unseen_losses(case, model)))


def unseen_losses(case: Case, model) -> np.ndarray:
    features = case.test.drop(columns="label")
    if case.kind == "regression":
        return row_losses(case, np.asarray(model.predict(features)))
    return row_losses(case, np.asarray(model.predict_proba(features)), model.classes_)


def product_row(case: Case) -> dict[str, object]:
    start = time.perf_counter()
    advice = advise_on(case)
    seconds = time.perf_counter() - start
    helpful = advice.sources["verdict"] == "helps"
    return {
        "key": case.key,
        "taskscope": unseen_loss(case, advice.model),
        "seconds": seconds,
        "spoiled_called_helpful": helpful[list(case.spoiled)].mean() if case.spoiled else np.nan,
        "clean_called_helpful": np.nan if case.spoiled else helpful.mean(),
    }


def scorecard(results: pd.DataFrame, subject: str = "taskscope") -> tuple[pd.DataFrame, dict]:
    """Losses relative to the target alone by problem and condition, and the headline figures.

    Means are geometric and give every problem the same weight. `hindsight` is the baseline
    with the best test score on each problem and condition, which no user can know beforehand.
    `harmed` is the share of cases over 5% worse than the problem's better target-only model.
    """
    condition = results["key"].str.rsplit("/", n=1).str[1].rename("condition")
    columns = list(dict.fromkeys([*BASELINES, subject]))
    logs = np.log(results[columns].div(results["alone"], axis=0))
    groups = logs.groupby([condition, results["problem"]]).mean()
    groups["hindsight"] = groups[BASELINES].min(axis=1)
    overall = groups.mean()
    forest_is_better = logs["alone-forest"].groupby(results["problem"]).transform("mean") < 0
    harm = logs[subject] - logs["alone-forest"].where(forest_is_better, 0)
    return np.exp(groups), {
        "vs_alone": float(np.exp(overall[subject])),
        "vs_picked": float(np.exp(overall[subject] - overall["picked"])),
        "vs_hindsight": float(np.exp(overall[subject] - overall["hindsight"])),
        "harmed": float((harm > np.log(1.05)).mean()),
    }


def main(folder: str, *problems: str) -> None:
    all_cases = list(suite(folder, problems))
    results = stored("baselines", all_cases, baseline_losses)
    results = results.merge(pd.DataFrame(map(product_row, all_cases)), on="key", validate="1:1")
    table, figures = scorecard(results)
    verdicts = results.groupby("problem")[["spoiled_called_helpful", "clean_called_helpful"]].mean()
    figures |= dict(verdicts.mean()) | {"median_seconds": results["seconds"].median()}
    print(table.round(3).to_string(), end="\n\n")
    print("  ".join(f"{name} {value:.3f}" for name, value in figures.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

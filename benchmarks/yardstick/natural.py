"""Score `advise` and its decisions on real tables as they are, with no spoiled source.

    python -m benchmarks.yardstick.natural FOLDER [PROBLEM ...]

Targets have 30, 100 or 300 rows. Means are geometric, and every problem weighs the same. A true
gain is that of one call over a call without sources, on 200 test rows or more. The rivals' losses
are kept in benchmarks/results, and computed where they are missing, which needs `catboost`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.yardstick.cases import Case, _rng
from benchmarks.yardstick.rivals import RIVALS, own_learners, rival_losses
from benchmarks.yardstick.score import advise_on, stored, suite, unseen_loss

SIZES = (30, 100, 300)
SOURCES_CHECKED = 3
FEWEST_TEST_ROWS = 200


def sound_cases(folder: str, problems: Iterable[str] = (), sizes=SIZES) -> list[Case]:
    return [case for case in suite(folder, problems, sizes) if not case.spoiled]


def measure(cases: Iterable[Case], *, follow=True, **options) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each case, and a row for each source whose true gain was measured."""

    def loss_with(case: Case, *names: str) -> float:
        train = case.train[case.train["task"].isin([case.target, *names])]
        return unseen_loss(case, advise_on(replace(case, train=train), **options).model)

    rows, sources = [], []
    for case in cases:
        advice = advise_on(case, **options)
        known = {"key": case.key, "problem": case.problem, "size": case.key.split("/")[-2]}
        row = known | {"taskscope": unseen_loss(case, advice.model)}
        row |= own_learners(case, advice.sample_weight) if follow else {}
        if len(case.test) >= FEWEST_TEST_ROWS:
            alone = loss_with(case)
            row |= dict(zip(("gain", "low", "high"), advice.gain, strict=True))
            row |= advice.scores.loc["advised"].add_prefix("score_").to_dict()
            row["true_gain"] = 1 - row["taskscope"] / alone
            for name in _rng(case.key).permutation(advice.sources.index.tolist())[:SOURCES_CHECKED]:
                true_gain = 1 - loss_with(case, name) / alone
                sources.append({**known, "true_gain": true_gain, **advice.sources.loc[name]})
        rows.append(row)
    return pd.DataFrame(rows), pd.DataFrame(sources)


def rival_row(case: Case) -> dict[str, float]:
    own, found = (case.train["task"] == case.target).to_numpy(float), rival_losses(case)
    for end, weights in (("alone", own), ("pooled", np.ones(len(own)))):
        found |= {f"{name}_{end}": loss for name, loss in own_learners(case, weights).items()}
    return found


def accuracy(rows: pd.DataFrame, rivals: pd.DataFrame) -> dict[str, float]:
    """`hindsight` is the best of nine rivals on each problem and size, chosen on the test rows.

    `follow_*` is a user's own learner with `sample_weight`, over the better of it alone and pooled.
    """
    losses = rivals.set_index("key").drop(columns="problem")
    losses = losses.join(rows.set_index("key")[["taskscope", "own_linear", "own_forest"]])
    by = rows.set_index("key").loc[losses.index]
    cells = np.log(losses.div(losses["alone"], axis=0)).groupby([by["problem"], by["size"]]).mean()
    cells["hindsight"] = cells[list(RIVALS)].min(axis=1)
    shown = cells[["pooled", "catboost", "blend", "hindsight", "taskscope"]]
    print(np.exp(shown).round(3).to_string(), end="\n\n")
    ours = cells["taskscope"]
    gaps = {
        f"vs_{name}": ours - cells[name] for name in ("alone", "catboost", "blend", "hindsight")
    }
    for name in ("linear", "forest"):
        better = cells[[f"own_{name}_alone", f"own_{name}_pooled"]].min(axis=1)
        gaps[f"follow_{name}"] = cells[f"own_{name}"] - better
    figures = np.exp(pd.DataFrame(gaps).groupby("problem").mean().mean()).to_dict()
    return figures | {"behind": (gaps["vs_hindsight"] > np.log(1.03)).mean()}


def decisions(rows: pd.DataFrame, sources: pd.DataFrame) -> dict[str, float]:
    rows, gain = rows.dropna(subset="true_gain"), sources["true_gain"]
    told, used, helped = rows["low"] > 0, sources["action"] != "drop", (gain > 0.01).astype(float)
    return {
        "told": told[rows["true_gain"] > 0.05].mean(),
        "told_wrongly": told[rows["true_gain"] <= 0].mean(),
        "found": (sources.loc[gain > 0.03, "verdict"] == "helps").mean(),
        "used": used[gain > 0.03].mean(),
        "used_wrongly": used[gain < -0.01].mean(),
        "chance_skill": 1 - ((sources["chance"] - helped) ** 2).mean() / helped.var(ddof=0),
        "gain_covered": rows["true_gain"].between(rows["low"], rows["high"]).mean(),
        "source_covered": gain.between(sources["low"], sources["high"]).mean(),
        "score_covered": rows["taskscope"].between(rows["score_low"], rows["score_high"]).mean(),
    }


def main(folder: str, *problems: str) -> None:
    cases = sound_cases(folder, problems)
    rows, sources = measure(cases)
    figures = accuracy(rows, stored("rivals", cases, rival_row)) | decisions(rows, sources)
    print("  ".join(f"{name} {value:.3f}" for name, value in figures.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

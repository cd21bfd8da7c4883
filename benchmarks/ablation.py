"""What each safeguard and tuned constant of the engine is worth.

    python -m benchmarks.ablation FOLDER [FOLDER ...] [--only NAME ...] [--every 3]

Each line switches one off, or moves it far, and gives the model's loss on unseen rows over that of
the engine as it is: on sound and on spoiled cases, and on the table where that costs most.
"""

import argparse
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.yardstick.score import suite, unseen_loss
from taskscope.advisor.averaging.fitting import learn_design
from taskscope.advisor.model import AveragedModel
from taskscope.advisor.preparation.problem import prepare
from taskscope.data.tasks.loading import load_tasks

# A name, and the constants of `taskscope.advisor` to change.
CHANGES = {
    "no learned families or amplitudes": {"averaging.empirical_bayes.FEWEST_SOURCES": 10**6},
    "no learned offsets or scales": {"sources.variation.HYPERPRIOR_WIDTH": 1e-3},
    "no clusters": {"sources.clusters.MOST_CLUSTERS": 0},
    "no reversed candidates": {"averaging.prior.REVERSED": 1e-12},
    "no rough candidates": {"averaging.prior.TIERS": (0.6, 0.4, 1e-100)},
    "only rough candidates": {"averaging.prior.TIERS": (1e-100, 1e-100, 1.0)},
    "no Matern kernels": {"averaging.prior.MATERN": ((0.0, 1.0),)},
    "no relevance kernels": {"averaging.prior.RELEVANCE": (), "averaging.prior.MOST_RANKINGS": 0},
    "no projection kernel": {"averaging.prior.PROJECTION": ()},
    "no ranking of one source": {"averaging.prior.MOST_RANKINGS": 0},
    "amplitudes three times as large": {
        "averaging.prior.FROM_SCRATCH": 1.8,
        "averaging.prior.ROUGH": 0.21,
        "averaging.prior.CLOSE": 0.03,
    },
    "no tempering of kernels": {
        "averaging.evidence.TEMPER": 1.0,
        "averaging.evidence.TEMPER_OF_RESIDUALS": 1.0,
    },
    "no tempering of candidates": {"averaging.evidence.LINEAR_ROWS": np.inf},
    "no tempering by kurtosis": {"averaging.evidence.KURTOSIS": np.inf},
    "a fixed step length": {"averaging.evidence.STEP_SPREAD": 1e-3},
    "no other units": {
        "averaging.evidence.OTHER_UNITS": np.inf,
        "sources.summaries.OTHER_UNITS": np.inf,
    },
    "no stacking of families": {"averaging.weights.STACKING_SPREAD": 1e-3},
    "no fallback": {"averaging.weights.FALL_BACK_AT": 2.0},
    "no test of signal": {"sources.summary.LEAST_SIGNAL": -np.inf},
    "no trees": {"sources.fitting.FOREST_ROWS": np.inf},
    "no boosting": {"sources.fitting.BOOSTING_ROWS": np.inf},
    "no transform of skew": {"preparation.scaling.SKEW_TO_TRANSFORM": np.inf},
}


@contextmanager
def changed(change):
    with ExitStack() as stack:
        for name, value in change.items():
            stack.enter_context(patch(f"taskscope.advisor.{name}", value))
        yield


def log_losses(cases, tasks, change) -> np.ndarray:
    found = []
    with changed(change):
        for case, loaded in zip(cases, tasks, strict=True):
            problem = prepare(loaded)
            design = learn_design(problem.target, problem.sources, 0, None)
            predictor = design.fit(np.arange(len(problem.target))).predictor(-1)
            found.append(unseen_loss(case, AveragedModel.of(problem, predictor)))
    return np.log(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--only", nargs="+", default=CHANGES)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--sizes", type=int, nargs="+", default=(30, 100))
    arguments = parser.parse_args()
    cases = [case for folder in arguments.folders for case in suite(folder, sizes=arguments.sizes)]
    cases = cases[:: arguments.every]
    tasks = [
        load_tasks(
            case.train,
            label="label",
            task="task",
            target=case.target,
            kind="regression" if case.kind == "regression" else "classification",
        )
        for case in cases
    ]
    by = [[bool(case.spoiled) for case in cases], [case.problem for case in cases]]
    base = log_losses(cases, tasks, {})
    print(f"{len(cases)} cases\n\n| Change | Sound | Spoiled | Worst table |\n|---|--:|--:|---|")
    for name in arguments.only:
        gaps = pd.Series(log_losses(cases, tasks, CHANGES[name]) - base).groupby(by).mean()
        sound, spoiled = np.expm1(gaps.groupby(level=0).mean())
        tables = np.expm1(gaps.groupby(level=1).mean())
        worst = f"{tables.max():+.1%}, {tables.idxmax()}"
        print(f"| {name} | {sound:+.1%} | {spoiled:+.1%} | {worst} |", flush=True)


if __name__ == "__main__":
    main()

"""Real tables as they are, with no spoiled source, and the truth behind a call's stated gains."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.yardstick.cases import Case, _rng
from benchmarks.yardstick.score import advise_on, suite, unseen_losses

SIZES = (30, 100, 300)
SOURCES_CHECKED = 3
FEWEST_TEST_ROWS = 200


def sound_cases(folder: str, problems: Iterable[str] = (), sizes=SIZES) -> list[Case]:
    return [case for case in suite(folder, problems, sizes) if not case.spoiled]


def claims(case: Case, advice, **options) -> pd.DataFrame:
    """The stated gain of all sources and of three single ones, beside the `true` gain: that of a
    call with those sources over a call with none, on the test rows."""

    def losses_with(*names: str) -> np.ndarray:
        train = case.train[case.train["task"].isin([case.target, *names])]
        return unseen_losses(case, advise_on(replace(case, train=train), **options).model)

    alone, rows = losses_with(), []
    stated = [("all", advice.gain, unseen_losses(case, advice.model))]
    for name in _rng(case.key).permutation(advice.sources.index.tolist())[:SOURCES_CHECKED]:
        stated.append(("one", advice.sources.loc[name, ["gain", "low", "high"]], losses_with(name)))
    for of, (gain, low, high), losses in stated:
        true = 1 - losses.mean() / alone.mean()
        error = (losses - (1 - true) * alone).std() / alone.mean() / np.sqrt(len(alone))
        rows.append(
            (of, gain, low, high, true, low <= true <= high, low - error <= true <= high + error)
        )
    return pd.DataFrame(rows, columns=["of", "gain", "low", "high", "true", "covered", "nearly"])

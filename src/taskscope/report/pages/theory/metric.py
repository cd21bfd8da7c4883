"""The accuracy metric's calls, in the terminal and as a table."""

import numpy as np
import pandas as pd

from taskscope.report.numbers import percent
from taskscope.report.terminal import table, wrap
from taskscope.theory.sharing.metric import AccuracyMetric

_CALLS = np.array(["hurts", "no call", "helps"])


def summary(found: AccuracyMetric) -> str:
    """The number of each call at each threshold, and any precision and recall, as text."""
    columns = {"threshold": [f"{level:g}" for level in found.thresholds]}
    for sign in (1, -1, 0):
        columns[_CALLS[sign + 1]] = [f"{n:,}" for n in (found.predictions == sign).sum(axis=1)]
    shares = {
        "right calls": found.precision,
        "precision of helps": found.positive_precision,
        "recall of helps": found.positive_recall,
    }
    columns |= {name: list(map(percent, one)) for name, one in shares.items() if one is not None}
    text = table(list(columns), list(zip(*columns.values(), strict=True)))
    if found.base_rate is None:
        return text
    base = f"Always calling the commoner outcome is right for {percent(found.base_rate)} of pairs."
    return f"{text}\n\n{wrap(base)}"


def with_calls(found: AccuracyMetric, pairs: pd.DataFrame) -> pd.DataFrame:
    """A copy of `pairs` with a column of calls for each threshold."""
    calls = zip(found.thresholds, _CALLS[found.predictions + 1], strict=True)
    return pairs.assign(**{f"call at {level:g}": column for level, column in calls})

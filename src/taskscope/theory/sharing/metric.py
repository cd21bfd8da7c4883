"""Predict the sign of transfer from how well each task does on its own.

With the scores a_0 of the target and a_1 of the source, transfer is called positive if a_1 - a_0
exceeds a threshold, and negative if it falls short by as much (Yang, Zhang, Wu, Ré and Su, arXiv
2010.11750).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import numbers
from taskscope.core.errors import InputError
from taskscope.core.plain import Result


@dataclass(frozen=True, slots=True, kw_only=True)
class AccuracyMetric(Result):
    """The metric's calls on pairs of tasks, and how good they are, at each threshold."""

    thresholds: Array
    predictions: Array  # (thresholds, pairs): 1 helps, -1 hurts, 0 abstains
    coverage: Array  # the share of pairs that get a call
    precision: Array | None  # the share of calls that are right; NaN where there is none
    base_rate: float | None  # the precision of always calling the commoner outcome
    positive_precision: Array | None  # of the pairs called helpful, the share that are
    positive_recall: Array | None  # of the helpful pairs, the share that are called so


def accuracy_metric(
    target_scores: Any, source_scores: Any, *, gains: Any = None, thresholds: Any = None
) -> AccuracyMetric:
    """Call transfer positive where the source's own score beats the target's by a threshold.

    It is called negative where the score falls short by as much; in between there is no call.
    Scores are accuracies, or anything else where higher is better, one per pair. With the
    measured `gains` (above zero is positive transfer), the calls are scored. By default the
    thresholds are all of those at which a call changes.

    The metric compares noise levels, and cannot see how far apart two tasks are. It is from the
    manuscripts of Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750).

    Examples
    --------
    >>> ts.theory.accuracy_metric([0.7, 0.9], [0.9, 0.6], thresholds=0.1).predictions.tolist()
    [[1, -1]]
    """
    given = {"target_scores": target_scores, "source_scores": source_scores, "gains": gains}
    arrays = [np.ravel(numbers(name, value)) for name, value in given.items() if value is not None]
    if len({len(array) for array in arrays}) > 1 or not len(arrays[0]):
        raise InputError(
            f"Scores and gains have {[len(array) for array in arrays]} entries. "
            "Give one of each for every pair of tasks."
        )
    lead = np.round(arrays[1] - arrays[0], 12)  # so that 0.8 - 0.7 does not exceed 0.1
    if thresholds is None:
        thresholds = np.unique([0.0, *np.abs(lead)[np.abs(lead) < np.abs(lead).max()]])
    levels = np.ravel(numbers("thresholds", thresholds, low=0))
    predictions = (np.sign(lead) * (np.abs(lead) > levels[:, None])).astype(np.int8)
    calls = np.count_nonzero(predictions, axis=1)
    precision = base_rate = positive_precision = positive_recall = None
    if gains is not None:
        helped = arrays[2] > 0
        right = (predictions == np.where(helped, 1, -1)).sum(axis=1)
        precision = right / np.where(calls, calls, np.nan)
        base_rate = float(max(helped.mean(), 1 - helped.mean()))
        called, hits = (predictions == 1).sum(axis=1), (predictions[:, helped] == 1).sum(axis=1)
        positive_precision = hits / np.where(called, called, np.nan)
        positive_recall = hits / (helped.sum() or np.nan)
    return AccuracyMetric(
        thresholds=levels,
        predictions=predictions,
        coverage=calls / len(lead),
        precision=precision,
        base_rate=base_rate,
        positive_precision=positive_precision,
        positive_recall=positive_recall,
    )

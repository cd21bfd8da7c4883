"""Distances between all pairs of models.

For the class probabilities P and Q on N samples, Bhattacharyya's distance is
-(1/N) sum_n log sum_c sqrt(P_nc Q_nc) (Quinn et al., PNAS 2019).
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from taskscope.core.arrays import Array, slices
from taskscope.core.checks import choice
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.geometry.overlaps import Models, bhattacharyya
from taskscope.geometry.tables import FLOOR

Metric = Literal["bhattacharyya", "symmetric_kl"]

_BLOCK_VALUES = 2**22


def distances(
    probabilities: Any,
    others: Any = None,
    *,
    metric: Metric = "bhattacharyya",
    logits: bool = False,
) -> Array:
    """Distances between classifiers, from their predictions on the same samples.

        bhattacharyya   -(1/N) sum_n log sum_c sqrt(P_nc Q_nc)
        symmetric_kl     (1/N) sum_n sum_c (P_nc - Q_nc) (log P_nc - log Q_nc)

    Both act as squared distances. To keep them finite, 1e-18 is added inside every log.
    Samples are read a block at a time, so the input may be a mapped file larger than memory.
    Large problems run in float32.

    As distances between models they are from Quinn et al. (PNAS 2019) and Teoh et al. (Physical
    Review Research 2020).

    A sample on which two models share no class counts 41.4.

    Parameters
    ----------
    probabilities
        (models, samples, classes), with rows that sum to one.
    others
        More models. If given, the result is (models, others) and not (models, models).
    metric
        One of the two above.
    logits
        Whether the input holds logits or log-probabilities.

    Examples
    --------
    >>> ts.geometry.distances([[[0.1, 0.9]], [[0.9, 0.1]]]).round(3).tolist()
    [[0.0, 0.511], [0.511, 0.0]]
    """
    left = right = Models(probabilities, "probabilities", logits)
    if others is not None:
        right = Models(others, "others", logits)
        if left.tables.shape[1:] != right.tables.shape[1:]:
            raise InputError(
                f"probabilities has (samples, classes) {left.tables.shape[1:]}, but others has "
                f"{right.tables.shape[1:]}. All models must predict the same samples and classes."
            )
    metrics = {"bhattacharyya": bhattacharyya, "symmetric_kl": _symmetric_kl}
    result = metrics[choice("metric", metric, list(metrics))](left, right).clip(min=0)
    if left is right:
        result = np.tril(result, -1)
        result += result.T
    return result


def _symmetric_kl(left: Models, right: Models) -> Array:
    """One matrix product of probabilities with logs, in float64 because its terms cancel."""

    def read(models: Models, samples: slice) -> tuple[Array, Array]:
        rows = models.checked_block(samples).reshape(len(models), -1)
        return rows, np.log(rows + FLOOR)

    _, samples, classes = left.tables.shape
    totals = np.zeros((len(left), len(right)))
    size = max(1, _BLOCK_VALUES // (classes * max(len(left), len(right))))
    for block in track(slices(samples, size), "Distances"):
        p, log_p = read(left, block)
        q, log_q = (p, log_p) if left is right else read(right, block)
        cross = p @ log_q.T
        cross = cross + (cross.T if left is right else log_p @ q.T)
        totals += np.vecdot(p, log_p)[:, None] + np.vecdot(q, log_q) - cross
    return np.asarray(totals / samples)


def floored_samples(probabilities: Array) -> int:
    """On how many samples some pair of the models overlaps by no more than the floor."""
    count = 0
    for sample in probabilities.swapaxes(0, 1):
        # An overlap is at least the root of either row's smallest entry.
        roots = np.sqrt(sample[sample.min(axis=1) <= FLOOR**2])
        count += len(roots) > 1 and bool((roots @ roots.T).min() <= FLOOR)
    return count

"""Histograms by group, on common bins, for the report to draw."""

from dataclasses import dataclass

import numpy as np

from taskscope.core.arrays import Array
from taskscope.subgroups.rows.attributes import Attribute
from taskscope.subgroups.rows.predictions import Predictions

_BINS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Distributions:
    """Rows by bin of `quantity`. Values beyond the `edges` count in the outer bins.

    `counts` and `sums` map an attribute to (groups, series, bins): the number of rows, and the sum
    of their values. Sampling weights count with a mean of 1.
    """

    quantity: str
    series: tuple[str, ...]
    edges: Array
    counts: dict[str, Array]
    sums: dict[str, Array]


def distributions(predictions: Predictions, attributes: list[Attribute]) -> Distributions:
    """Scores by class, the top score by whether it was right, or the errors of a regression."""
    labels, scores = predictions.labels, predictions.scores
    names: tuple[str, ...]
    if predictions.is_binary:
        quantity, values, series, names = "score", scores, labels, ("negative", "positive")
    elif predictions.classes:
        quantity, values = "score of the predicted class", scores.max(axis=1)
        series, names = predictions.decisions == labels, ("wrong", "right")
    else:
        quantity, values = "prediction minus label", scores - labels
        series, names = np.zeros(len(labels), dtype=np.intp), ("error",)
    start, stop = 0.0, 1.0
    if predictions.form in ("amount", "ranking"):
        start, stop = np.quantile(values, [0.005, 0.995])
        stop = stop if stop > start else start + max(abs(start), 1.0)
    bins = np.clip((values - start) / (stop - start) * _BINS, 0, _BINS - 1).astype(np.intp)
    weights = None if predictions.weights is None else predictions.relative_weights()
    counts, sums, weighted = {}, {}, values if weights is None else weights * values
    for attribute in attributes:
        shape = (len(attribute.names), len(names), _BINS)
        cells = (attribute.codes * len(names) + series) * _BINS + bins
        counts[attribute.name] = np.bincount(cells, weights, np.prod(shape)).reshape(shape)
        sums[attribute.name] = np.bincount(cells, weighted, np.prod(shape)).reshape(shape)
    edges = np.linspace(start, stop, _BINS + 1)
    return Distributions(quantity=quantity, series=names, edges=edges, counts=counts, sums=sums)

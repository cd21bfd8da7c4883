"""Permutation importance: each fold's model on its held-out rows, with one column shuffled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from taskscope.advice.card.inputs import Inputs
from taskscope.advice.card.rows import HeldOutRows
from taskscope.core.seeds import Seed, child, generator
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.model.model import Model

_MOST_ROWS, _MOST_REPEATS = 1000, 10
# Of all the rows to predict, and of their cells. These keep the card to about a second.
_ROWS_PREDICTED, _MOST_ROWS_PREDICTED, _MOST_CELLS = 12_000, 100_000, 30_000_000
_FEWEST_COLUMNS = 10


def importance_table(
    rows: HeldOutRows,
    inputs: Inputs,
    models: Sequence[Model],
    metric: Metric,
    confidence: float,
    seed: Seed,
) -> pd.DataFrame:
    """The rise in the loss, largest first, with a bootstrap interval over rows or groups.

    `models` are the folds'. A row's value is replaced by that of any held-out row, since a small
    fold has few of its own. Of very many columns only the leading ones are tried; the rest are NaN.
    """
    rng, width = generator(child(seed, "shuffles")), len(models[0]._encoder.columns)
    some = np.sort(rng.permutation(len(rows.labels))[:_MOST_ROWS])
    places, folds = rows.places[some], rows.folds[some]
    affordable = min(_MOST_ROWS_PREDICTED, _MOST_CELLS // max(width, 1)) // len(some)
    names = inputs.leading(rows.means[some], places, max(affordable, _FEWEST_COLUMNS))
    repeats = min(_ROWS_PREDICTED // len(some), affordable) // len(names)
    repeats = min(max(repeats, 1), _MOST_REPEATS)
    shares = rows.weights / rows.weights.sum()
    donors = rng.choice(rows.places, (repeats, len(some)), p=shares)
    copies = 1 + len(names) * repeats  # the first is the rows as they are
    found = np.empty((copies, len(some), rows.means.shape[1]))
    for fold in np.unique(folds):
        own = np.flatnonzero(folds == fold)
        taken = np.tile(places[own], (len(names), copies, 1))
        for k in range(len(names)):
            taken[k, 1 + k * repeats : 1 + (k + 1) * repeats] = donors[:, own]
        changed = dict(zip(names, taken.reshape(len(names), -1), strict=True))
        responses = inputs.respond(models[fold], np.tile(places[own], copies), changed)
        found[:, own] = responses.reshape(copies, len(own), -1)
    labels = rows.resampled(seed, some)
    value, draws = (
        (losses[1:] - losses[0]).reshape(len(names), repeats, -1).mean(axis=1)
        for losses in (metric.losses(found, one) for one in (labels.observed, labels.resampled))
    )
    value, reach = value[:, 0], rows.student(confidence) * draws.std(axis=1)
    # A column that moves no prediction would keep the rounding errors of the sums.
    moved = np.abs(found[1:] - found[0]).reshape(len(names), -1).max(axis=1)
    value, reach = np.where(moved > 1e-12 * np.abs(found[0]).max(), [value, reach], 0.0)
    table = pd.DataFrame({"value": value, "low": value - reach, "high": value + reach}, names)
    table = table.reindex(list(inputs.columns)).rename_axis("column")
    return table.sort_values("value", ascending=False, kind="stable")

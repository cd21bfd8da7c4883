"""The advice's tables, and gains restated as numbers of target labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from taskscope.advisor.decision.held_out import HeldOutPredictions
from taskscope.advisor.likelihoods.metrics import METRICS
from taskscope.core.arrays import Array, Mask
from taskscope.core.verdicts import Interval, verdict

SOURCE_COLUMNS = [
    *("rows", "verdict", "gain", "low", "high", "pooled_gain", "pooled_low", "pooled_high"),
    *("weight", "weight_low", "weight_high", "added_gain", "added_low", "added_high"),
    *("worth", "labels_needed", "action", "chance"),
]
CLUSTER_COLUMNS = ["sources", "rows", "gain", "low", "high", "chance", "verdict"]
_MOST_WORTH = 20  # times the target's rows: a learning curve reaches no further
_MOST_NEEDED = 1000  # times the target's rows


def source_table(
    held_out: HeldOutPredictions,
    names: Sequence[str],
    sizes: Array,
    comparable: Mask,
    reversed_: Mask,
    margin: float,
) -> pd.DataFrame:
    """`sizes` are the rows of the target and then of each source."""
    estimator, target_rows = held_out.gains, int(sizes[0])
    adapted = np.zeros(len(names), dtype=bool) if held_out.adapted is None else held_out.adapted
    actions = np.select([held_out.weights > 0, adapted], ["use", "adapt"], "drop")
    gains = estimator.gains(held_out.with_each, held_out.without_any[None])
    # Where the model would be the target alone after all, its gain is nil.
    nil = held_out.alone_with | reversed_
    gains[nil, 0] = np.minimum(gains[nil, 0], 0)
    gains[nil, 1], gains[nil, 2] = np.minimum(gains[nil, 1], 0), np.maximum(gains[nil, 2], 0)
    gains = estimator.refitted(gains)
    pooled = np.where(
        comparable[:, None],
        estimator.refitted(estimator.gains(held_out.pooled_each[:, -1])),
        np.nan,
    )
    joint = np.broadcast_to(held_out.joint, held_out.without_each.shape)
    added = np.where(
        (held_out.weights > 0)[:, None], estimator.gains(joint, held_out.without_each), 0.0
    )
    verdicts = [
        verdict(Interval(*gain), Interval(*whole) if fits else None, margin=margin)
        for gain, whole, fits in zip(gains, pooled, comparable, strict=True)
    ]
    as_good = held_out.weight_losses <= estimator.relative_loss(held_out.joint) + max(margin, 1e-9)
    usable = comparable & ~reversed_
    needed = _labels_needed(gains, pooled, target_rows, margin)
    columns = {
        "rows": sizes[1:],
        "verdict": pd.array(verdicts, dtype="str"),
        **dict(zip(("gain", "low", "high"), gains.T, strict=True)),
        **dict(zip(("pooled_gain", "pooled_low", "pooled_high"), pooled.T, strict=True)),
        "weight": held_out.weights,
        "weight_low": np.minimum(np.where(as_good, held_out.grid, 1).min(axis=1), held_out.weights),
        "weight_high": np.maximum((as_good * held_out.grid).max(axis=1), held_out.weights) * usable,
        **dict(zip(("added_gain", "added_low", "added_high"), added.T, strict=True)),
        "worth": np.where(gains[:, 0] > 0, worth(held_out, held_out.with_each, target_rows), 0.0),
        "labels_needed": np.where(np.array(verdicts, dtype=str) == "unclear", needed, np.nan),
        "action": pd.array(actions, dtype="str"),
        "chance": estimator.chances(
            held_out.with_each, held_out.without_any[None], margin, gains[:, 0]
        ),
    }
    return pd.DataFrame(columns, index=pd.Index(names, name="source", dtype="str"))[SOURCE_COLUMNS]


def cluster_table(
    held_out: HeldOutPredictions, sources: pd.DataFrame, margin: float
) -> pd.DataFrame:
    """A row for each cluster of agreeing sources: its members, size, gain, chance and verdict."""
    rows, estimator = [], held_out.gains
    for cluster in held_out.clusters:
        members = sources.iloc[list(cluster.members)]
        model, without = cluster.model[None], held_out.without_any[None]
        gain = estimator.gains(model, without)
        if (members["action"] == "drop").all():
            gain = np.minimum(gain, [0, 0, np.inf])
        gain, pooled = estimator.refitted(gain), Interval(*estimator.gains(cluster.pooled[None])[0])
        chance = estimator.chances(model, without, margin, gain[:, 0])[0]
        said = verdict(Interval(*gain[0]), pooled, margin=margin)
        rows.append([tuple(members.index), members["rows"].sum(), *gain[0], chance, said])
    return pd.DataFrame(rows, columns=CLUSTER_COLUMNS)


def worth(held_out: HeldOutPredictions, predictions: Array, target_rows: int) -> Array:
    """The further target labels that would lower the squared error as much as each prediction.

    The target's learning curve is taken as floor + c / (rows + start), through the error of a
    constant at no rows and of the target alone at its rows. The floor is the labels' noise:
    the best model's error less the part, `leverage`, that is its own uncertainty.
    """
    truth, alone = held_out.gains.labels, held_out.gains.alone
    squared = replace(held_out.gains, metric=METRICS["mse"])
    constant = np.broadcast_to(truth.observed.means[0].mean(axis=0), alone.shape)
    losses = squared.relative_loss(predictions)
    best = min(float(squared.relative_loss(held_out.advised)), losses.min(initial=1.0))
    floor = best * (1 - held_out.leverage) - 1e-6
    excess = 1 - floor
    start = target_rows * excess / max(float(squared.relative_loss(constant)) - 1, excess)
    labels = (target_rows + start) * (excess / (losses - floor) - 1)
    return _rounded(np.clip(labels, 0, _MOST_WORTH * target_rows))


def _labels_needed(gains: Array, pooled: Array, target_rows: int, margin: float) -> Array:
    """Labels until some verdict applies, if estimates held and intervals shrank as 1/sqrt(n)."""

    def shrinkage(reach: Array, room: Array) -> Array:
        return np.asarray(np.where(room > 0, reach / np.maximum(room, 1e-12), np.inf))

    def into_margin(table: Array) -> Array:
        reach = np.maximum(table[:, 2] - table[:, 0], table[:, 0] - table[:, 1])
        return np.where(np.isnan(reach), 0, shrinkage(reach, margin - np.abs(table[:, 0])))

    factor = np.minimum.reduce(
        [
            shrinkage(gains[:, 0] - gains[:, 1], gains[:, 0]),
            shrinkage(pooled[:, 2] - pooled[:, 0], -pooled[:, 0]),
            np.maximum(into_margin(gains), into_margin(pooled)),
        ]
    )
    more = np.maximum(factor**2 - 1, 0.2)
    return np.where(
        more < _MOST_NEEDED, _rounded(np.minimum(more, _MOST_NEEDED) * target_rows), np.inf
    )


def _rounded(counts: Array) -> Array:
    """To two significant digits, since these are rough."""
    unit = 10 ** np.maximum(np.floor(np.log10(np.maximum(counts, 1))) - 1, 0)
    return np.asarray(np.round(counts / unit) * unit)

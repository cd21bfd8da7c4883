"""From the held-out predictions of our engine or an estimator to the advice's tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from taskscope.advice.analysis import Analysis
from taskscope.advice.decision.curves import LearningCurve
from taskscope.advice.decision.gains import GainEstimator
from taskscope.core.arrays import Array, Mask
from taskscope.core.verdicts import Interval, decide

SOURCE_COLUMNS = [
    *("rows", "verdict", "gain", "low", "high", "pooled_gain", "pooled_low", "pooled_high"),
    *("weight", "weight_low", "weight_high", "added_gain", "added_low", "added_high"),
    *("worth", "labels_needed", "action", "chance"),
]
CLUSTER_COLUMNS = ["sources", "rows", "gain", "low", "high", "chance", "verdict"]
_MOST_WORTH = 20  # times the target's rows: a learning curve reaches no further
_MOST_NEEDED = 1000  # times the target's rows


@dataclass(frozen=True, eq=False)
class ClusterPredictions:
    members: tuple[int, ...]
    model: Array  # of the target and these sources
    pooled: Array  # all of them at full weight


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOutPredictions:
    """Predictions are (rows, outputs) on the held-out target rows, after any leading axes."""

    gains: GainEstimator
    advised: Array
    with_each: Array  # (sources,): the model of the target and one source
    grid: Array  # weights, from 0 to 1
    pooled_each: Array  # (sources, grid): the target pooled with one source
    weights: Array
    joint: Array  # all sources together
    without_each: Array  # (sources,): the same, less one
    weight_losses: Array  # (sources, grid): relative loss as one source's weight is varied
    kept: Mask  # the sources that the model draws on, whatever their weight
    clusters: tuple[ClusterPredictions, ...]
    unpooled: Array  # what `pooled_each` is at weight 0
    scores: Array  # those of `Decision`, on all held-out rows
    curve: LearningCurve


def source_table(
    held_out: HeldOutPredictions, analysis: Analysis, reversed_: Mask, margin: float
) -> pd.DataFrame:
    """`Advice.sources`."""
    names, sizes, comparable = analysis.problem.names, analysis.sizes, analysis.problem.poolable
    estimator, target_rows, weights = held_out.gains, int(sizes[0]), held_out.weights
    gains = estimator.gains(held_out.with_each, margin=margin)
    pooled = estimator.gains(held_out.pooled_each[:, -1], held_out.unpooled[None], margin)
    pooled[~comparable], kept = np.nan, held_out.kept
    # A model that ignores a source gains exactly 0, which shows nothing of what it could gain.
    ignored = ~gains.any(axis=1) & ~kept & (pooled[:, 2] > 0)
    gains[ignored, 2:], pooled = pooled[ignored, 2:], pooled[:, :3]
    gains[~kept] = _at_most_nil(gains[~kept])
    joint = np.broadcast_to(held_out.joint, held_out.without_each.shape)
    added = np.where(kept[:, None], estimator.gains(joint, held_out.without_each)[:, :3], 0.0)
    words = [
        decide(Interval(*gain[:3]), Interval(*whole) if fits else None, weight, own, margin=margin)
        for gain, whole, fits, weight, own in zip(
            gains, pooled, comparable, weights, kept, strict=True
        )
    ]
    actions, verdicts = np.array(words, dtype=str).reshape(-1, 2).T
    losses, grid = held_out.weight_losses, held_out.grid
    chosen = losses[np.arange(len(names)), np.abs(grid - weights[:, None]).argmin(axis=1), None]
    as_good = losses <= chosen + max(margin, 1e-9)
    needed = labels_needed(gains, pooled, target_rows, margin)
    columns = {
        "rows": sizes[1:],
        "verdict": pd.array(verdicts, dtype="str"),
        **dict(zip(("gain", "low", "high", "chance"), gains.T, strict=True)),
        **dict(zip(("pooled_gain", "pooled_low", "pooled_high"), pooled.T, strict=True)),
        "weight": weights,
        "weight_low": np.minimum(np.where(as_good, grid, 1).min(axis=1), weights),
        "weight_high": np.maximum((as_good * grid).max(axis=1), weights)
        * (comparable & ~reversed_),
        **dict(zip(("added_gain", "added_low", "added_high"), added.T, strict=True)),
        "worth": worth(held_out.curve, gains[:, 0], target_rows, sizes[1:]),
        "labels_needed": np.where(verdicts == "unclear", needed, np.nan),
        "action": pd.array(actions, dtype="str"),
    }
    return pd.DataFrame(columns, index=pd.Index(names, name="source", dtype="str"))[SOURCE_COLUMNS]


def _at_most_nil(gains: Array) -> Array:
    """Where the model would be the target alone after all, it gains nothing."""
    return np.asarray(np.clip(gains, [-np.inf, -np.inf, 0, 0], [0, 0, 1, 0.5]))


def cluster_table(
    held_out: HeldOutPredictions, sources: pd.DataFrame, margin: float
) -> pd.DataFrame:
    """A row for each cluster of agreeing sources: its members, size, gain, chance and verdict."""
    rows, estimator = [], held_out.gains
    for cluster in held_out.clusters:
        members = sources.iloc[list(cluster.members)]
        gain = estimator.gains(cluster.model[None], margin=margin)[0]
        kept = bool((members["action"] != "drop").any())
        gain = gain if kept else _at_most_nil(gain)
        pooled = Interval(*estimator.gains(cluster.pooled[None], held_out.unpooled[None])[0, :3])
        said = decide(Interval(*gain[:3]), pooled, members["weight"].max(), kept, margin=margin)[1]
        rows.append([tuple(members.index), members["rows"].sum(), *gain, said])
    return pd.DataFrame(rows, columns=CLUSTER_COLUMNS)


def worth(curve: LearningCurve, gains: Array, target_rows: int, rows: Array) -> Array:
    """The further target labels that would gain as much, up to the sources' `rows` where known:
    on the flat end of the curve, a slight error in a gain is any number of labels."""
    labels = _rounded(target_rows * (curve.multiple_for(gains, 1 + _MOST_WORTH) - 1))
    return np.where(rows > 0, np.minimum(labels, rows), labels)


def labels_needed(gains: Array, pooled: Array, target_rows: int, margin: float) -> Array:
    """Labels until some verdict applies, if estimates held and intervals shrank as 1/sqrt(n)."""

    def shrinkage(reach: Array, room: Array) -> Array:
        return np.asarray(np.where(room > 0, reach / np.maximum(room, 1e-12), np.inf))

    def into_margin(table: Array) -> Array:
        reach = np.maximum(table[:, 2] - table[:, 0], table[:, 0] - table[:, 1])
        return np.where(np.isnan(reach), 0, shrinkage(reach, margin - np.abs(table[:, 0])))

    helps = shrinkage(gains[:, 0] - gains[:, 1], gains[:, 0])
    # Harm from pooling that is sure already, or that adapting avoids, will settle nothing.
    harm = -pooled[:, 0] * (pooled[:, 2] >= 0) * (gains[:, 0] <= margin)
    hurts = shrinkage(pooled[:, 2] - pooled[:, 0], harm)
    negligible = np.maximum(into_margin(gains), into_margin(pooled))
    more = np.maximum(np.minimum.reduce([helps, hurts, negligible]) ** 2 - 1, 0.2)
    return np.where(
        more < _MOST_NEEDED, _rounded(np.minimum(more, _MOST_NEEDED) * target_rows), np.inf
    )


def _rounded(counts: Array) -> Array:
    """To two significant digits, since these are rough."""
    unit = 10 ** np.maximum(np.floor(np.log10(np.maximum(counts, 1))) - 1, 0)
    return np.asarray(np.round(counts / unit) * unit)

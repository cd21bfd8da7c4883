"""What any way of fitting hands over for a decision: our engine, or an estimator."""

from __future__ import annotations

from dataclasses import dataclass

from taskscope.advice.decision.curves import LearningCurve
from taskscope.advice.decision.gains import GainEstimator
from taskscope.core.arrays import Array, Mask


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

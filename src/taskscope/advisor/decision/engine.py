"""The held-out predictions of our own models, and the sources and weights that they suggest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advisor.decision.draws import mean_leverage, posterior_draws
from taskscope.advisor.decision.gains import GainEstimator
from taskscope.advisor.decision.held_out import ClusterPredictions, HeldOutPredictions
from taskscope.advisor.likelihoods.metrics import Metric
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.validation.cross_validation import Validation
from taskscope.advisor.validation.pooling import Pool, make_pools
from taskscope.advisor.validation.stacked import stacked_predictions
from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed, child

WEIGHTS = np.array([0.0, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0])
# Of the weights within this of the best relative loss, the largest is advised, since a learner
# that is more flexible than our pooled model gains more from rows.
AS_GOOD = 0.01
_RELIED_ON = 0.1  # of the advised model's weight


def source_models(
    validation: Validation, metric: Metric, confidence: float, seed: Seed
) -> tuple[GainEstimator, Array]:
    """An estimator of gains, and the predictions to give it: alone, with each source, with
    each cluster, and with all."""
    metric = metric.by_fold([len(fit.fold.test) for fit in validation.fits])
    models = validation.models
    gains = GainEstimator(metric, posterior_draws(validation, seed), models[0], confidence)
    # A posterior may judge the models as they are finally weighted; the labels alone may not.
    if gains.labels.is_modeled:
        return gains, validation.final.responses(validation.leave_one_out)
    clusters = [
        validation.with_cluster(c.cluster.members) for c in validation.design.summaries.clusters
    ]
    return gains, np.array([*models[:-1], *clusters, validation.advised])


def engine_predictions(
    validation: Validation,
    sources: Sequence[Sample],
    reversed_: Mask,
    metric: Metric,
    confidence: float,
    seed: Seed,
) -> HeldOutPredictions:
    """The held-out predictions that `decide` compares, and a pooling weight for each source.

    A source gets the largest weight that is about as good as its best when pooled by itself. The
    weights of several sources are then capped together by the same rule.
    """
    final, summaries, count = validation.final, validation.design.summaries, len(sources)
    gains, models = source_models(validation, metric, confidence, seed)
    saved = gains.relative_loss(models[0]) - gains.relative_loss(models[1:-1])
    members = [found.cluster.agreeing for found in summaries.clusters]
    kept = _worth_keeping(validation, saved, reversed_)
    tables = np.array([source.comparable and not source.known for source in sources], dtype=bool)
    poolable = kept & tables & ~reversed_
    pools = make_pools(validation, sources, poolable, child(seed, "pooling"))
    pooled_each = np.stack([_joined([p.each_alone(w) for p in pools]) for w in WEIGHTS], axis=1)
    fitted = [k for k, source in enumerate(sources) if source.comparable and source.known]
    if fitted:
        pooled_each[fitted] = _blended(validation, fitted)
    losses = gains.relative_loss(pooled_each)
    # A source that surely hurts when pooled whole needs a real gain, not just a harmless weight.
    risky = (gains.gains(pooled_each[:, -1])[:, 2] < 0) & (losses.min(axis=1) > 1 - AS_GOOD)
    weights = (poolable & ~risky) * WEIGHTS[_largest_as_good(losses)]
    if (weights > 0).sum() > 1:  # sources that each deserve a weight may be too many together
        scaled = [np.minimum(weights, most) for most in WEIGHTS]
        losses = gains.relative_loss(np.array([_joint(pools, w) for w in scaled]))
        weights = scaled[_largest_as_good(losses)]

    varied = np.stack([_joined([p.varying(weights, w) for p in pools]) for w in WEIGHTS], axis=1)
    # Without a source, the others may as well take over its share of the borrowed rows.
    replaced = _joined([pool.replacing(weights) for pool in pools])
    better = gains.relative_loss(replaced) < gains.relative_loss(varied[:, 0])
    folds, target = [fit.fold for fit in validation.fits], validation.design.target
    alone = validation.models[0]
    stacked = alone
    if tables.any():
        stacked = stacked_predictions(target, sources, folds, child(seed, "stacked"))
    clusters = [
        ClusterPredictions(own, model, _joint(pools, np.isin(np.arange(count), own).astype(float)))
        for own, model in zip(members, models[count + 1 : -1], strict=True)
        if len(own) > 1 and not reversed_[list(own)].any()
    ]
    found = HeldOutPredictions(
        gains=gains,
        advised=validation.advised,
        concatenated=stacked,
        with_each=models[1 : count + 1],
        without_any=models[0],
        with_all=models[-1],
        alone_with=final.falls_back[1 : count + 1] | ~kept,
        grid=WEIGHTS,
        pooled_each=pooled_each,
        weights=weights,
        joint=_joint(pools, weights) if sources else alone,
        without_each=np.where(better[:, None, None], replaced, varied[:, 0]),
        weight_losses=np.where(
            tables[:, None] | (WEIGHTS == 0), gains.relative_loss(varied), np.inf
        ),
        adapted=kept,
        clusters=tuple(clusters),
    )
    return replace(found, leverage=mean_leverage(final))


def _blended(validation: Validation, fitted: list[int]) -> Array:
    """(sources, weights, rows, outputs). A model has no rows to pool, so its predictions at the
    target's level are blended with the target's own, by the share that its rows would have."""
    design, alone = validation.design, validation.models[0]
    leveled = _joined(
        [
            f.averages.design.leveled_experts(f.fold.train, f.fold.test)[fitted]
            for f in validation.fits
        ]
    )
    rows = np.outer([one.rows for k in fitted if (one := design.summaries.each[k])], WEIGHTS)
    shares = (rows / (rows + len(design.target)))[..., None, None]
    return np.asarray(alone + shares * (leveled[:, None] - alone))


def _worth_keeping(validation: Validation, saved: Array, reversed_: Mask) -> Mask:
    """The sources that are expected to gain, alone or in their cluster, or that the advised model
    relies on. `saved` is the expected gain of each source, and then of each cluster."""
    final, summaries = validation.final, validation.design.summaries
    count = len(summaries.each)
    if final.falls_back[-1]:
        return np.zeros(count, dtype=bool)
    kept = (saved[:count] > 0) & ~summaries.uninformative & ~final.falls_back[1 : count + 1]
    for found, gain in zip(summaries.clusters, saved[count:], strict=True):
        kept[list(found.cluster.trusted)] |= gain > 0
    reliance = final.reliance()
    return np.asarray(
        kept | (reliance >= min(_RELIED_ON, np.inf if kept.any() else reliance.max()))
    )


def _largest_as_good(losses: Array) -> Array:
    """Along the last axis, whose first entry is the weight 0. Any other must beat that."""
    good = (losses <= losses.min(axis=-1, keepdims=True) + AS_GOOD) & (
        losses < losses[..., :1] + AS_GOOD / 2
    )
    return np.asarray((good * np.arange(losses.shape[-1])).max(axis=-1))


def _joint(pools: Sequence[Pool], weights: Array) -> Array:
    return _joined([pool.joint(weights) for pool in pools])


def _joined(by_fold: Sequence[Array]) -> Array:
    return np.concatenate(by_fold, axis=-2)

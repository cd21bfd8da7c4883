"""The held-out predictions of our own model, and the sources and weights that they suggest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from taskscope.advice.analysis import Analysis
from taskscope.advice.decision.calibration import Calibration
from taskscope.advice.decision.curves import LearningCurve
from taskscope.advice.decision.draws import final_factor, label_draws, posterior_draws
from taskscope.advice.decision.gains import GainEstimator
from taskscope.advice.decision.tables import ClusterPredictions, HeldOutPredictions
from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed, child
from taskscope.engine.fitting import Fitted
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.engine.rows import Rows
from taskscope.engine.sample import spaced
from taskscope.engine.subsets import Pool, pools, reliance, subset_scores

WEIGHTS = np.array([0.0, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0])
# Of the weights within this of the best relative loss, the largest is advised, since a learner
# that is more flexible than our pooled model gains more from rows.
AS_GOOD = 0.03
_CELLS_JUDGED = 2_000_000


def judge(
    fitted: Fitted, metric: Metric, confidence: float, seed: Seed, some: Array, others: Rows | None
) -> GainEstimator:
    """Of predictions at `some` places of the held-out rows. `others` may stand in for new rows."""
    folds = np.repeat(np.arange(len(fitted.folds)), [len(fold.test) for fold in fitted.folds])
    metric = metric.by_fold(np.bincount(folds[some]).tolist())
    alone = responses(fitted, fitted.alone[some])
    draws, final = posterior_draws(fitted, some, seed), final_factor(fitted, others)
    shaped = fitted.target.likelihood.intercepts > fitted.target.likelihood.width
    return GainEstimator(metric, draws, alone, confidence, Calibration(), final, shaped)


def responses(fitted: Fitted, scores: Array) -> Array:
    likelihood = fitted.target.likelihood
    return likelihood.bound(likelihood.mean(scores))


def engine_predictions(
    analysis: Analysis, reversed_: Mask, metric: Metric, confidence: float, seed: Seed
) -> HeldOutPredictions:
    """The held-out predictions that `decide` compares, and a pooling weight for each source.

    A source gets the largest weight that is about as good as its best when pooled by itself. The
    weights of several sources are then capped together by the same rule.
    """
    fitted = analysis.fitted
    count = len(analysis.problem.names)
    likelihood = analysis.problem.likelihood
    room = _CELLS_JUDGED // (len(WEIGHTS) * (count + 1) * likelihood.outputs)
    some = spaced(len(fitted.tested), int(np.clip(room, 300, 5000)))
    main = analysis.prior.main
    others = analysis.problem.unlabeled or (main.tasks.sample.rows if main else None)
    gains = judge(fitted, metric, confidence, seed, some, others)
    advised = responses(fitted, fitted.advised[some])
    with_each, without_each, clusters = (
        responses(fitted, one) for one in subset_scores(fitted, analysis.pieces, count, some)
    )
    members = agreeing(analysis)
    expected = gains.gains(np.concatenate([with_each, clusters, advised[None]]))[:, 0]
    kept = _worth_keeping(analysis, expected, members, reversed_)
    # The model of exactly the kept sources is the advised one, and so has its gain.
    with_each[kept & (kept.sum() == 1)] = advised
    clusters[[0 < kept[list(own)].sum() == kept.sum() for own in members]] = advised
    folds, stacked = pools(fitted, count, some, child(seed, "pooling"))

    def pooled(scores: Callable[[Pool], Array]) -> Array:
        return responses(fitted, np.concatenate([scores(pool) for pool in folds], axis=-2))

    none = np.zeros(count)
    unpooled = pooled(lambda p: p.scores(none))
    pooled_each = pooled(lambda p: p.varied(none, WEIGHTS))
    base, poolable = gains.relative_loss(unpooled), analysis.problem.poolable
    weights = (kept & poolable & ~reversed_) * WEIGHTS[
        _largest_as_good(gains.relative_loss(pooled_each) / base)
    ]
    if (weights > 0).sum() > 1:  # sources that each deserve a weight may be too many together
        capped = np.minimum(weights, WEIGHTS[:, None])
        weights = capped[
            _largest_as_good(gains.relative_loss(pooled(lambda p: p.scores(capped))) / base)
        ]
    varied = gains.relative_loss(pooled(lambda p: p.varied(weights, WEIGHTS))) / base
    if not kept.any():
        advised = gains.alone
    every = label_draws(fitted.target[fitted.tested], seed, _loss_variation(analysis))
    models = responses(
        fitted, np.array([fitted.alone, stacked, fitted.advised if kept.any() else fitted.alone])
    )
    by_fold = metric.by_fold([len(fold.test) for fold in fitted.folds])
    gain = max(float(expected[-1]), 0) * kept.any()
    return HeldOutPredictions(
        gains=gains,
        advised=advised,
        with_each=with_each,
        grid=WEIGHTS,
        pooled_each=pooled_each,
        unpooled=unpooled,
        weights=weights,
        joint=advised,
        without_each=without_each,
        weight_losses=np.where(poolable[:, None] | (WEIGHTS == 0), varied, np.inf),
        kept=kept,
        clusters=tuple(
            ClusterPredictions(
                own, model, pooled(partial(Pool.scores, weights=1.0 * np.isin(range(count), own)))
            )
            for own, model in zip(members, clusters, strict=True)
            if len(own) > 1 and not reversed_[list(own)].any()
        ),
        scores=GainEstimator(by_fold, every, models[0], confidence).scores(models),
        curve=replace(
            learning_curve(analysis), excess=1 - (1 - gains.labels.leverage) * (1 - gain)
        ),
    )


def learning_curve(analysis: Analysis) -> LearningCurve:
    """With the spectrum of the target's prior, on its rows and those that stand in for more."""
    problem, final = analysis.problem, analysis.fitted.final
    rows = analysis.typical_rows(200)
    design = final.designs(rows, final.prior.at(rows))[1]
    root = final.advised.average.prior_root(design.features, design.functions)
    root -= root.mean(axis=0)
    people = len(np.unique(problem.target.people[final.train]))
    return LearningCurve(np.abs(np.linalg.eigvalsh(root @ root.T)), people, 0.5)


def agreeing(analysis: Analysis) -> list[tuple[int, ...]]:
    """For each cluster that leads, the sources that belong to it with their labels as they are."""
    prior = analysis.prior
    if prior.main is None:
        return []
    relations, places = prior.main.tasks.relations, prior.places[: len(prior.main.tasks.spans)]
    return [
        tuple(places[(relations.cluster == c) & ~relations.recoded].tolist()) for c in prior.leads
    ]


def _worth_keeping(
    analysis: Analysis, expected: Array, members: list[tuple[int, ...]], reversed_: Mask
) -> Mask:
    """The sources that are expected to gain, alone or in their cluster, or that the advised model
    relies on most. `expected` is the gain of each source, of each cluster, and of all."""
    count, prior = len(analysis.problem.names), analysis.prior
    if not expected[-1] > 0:
        return np.zeros(count, dtype=bool)
    kept = np.array(expected[:count] > 0)
    for own, gain in zip(members, expected[count:], strict=False):
        kept[list(own)] |= gain > 0
    places, shares, sizes = reliance(analysis.fitted.final)
    kept[prior.places[places < 0]] = False  # its labels cannot be predicted
    kept[reversed_ & (prior.width > 1)] = False  # only two classes can be turned round
    if not kept.any():
        relied = np.r_[sizes, 0][places] * shares
        kept[prior.places[relied >= relied.max() / 2]] = True
    return kept


def _loss_variation(analysis: Analysis) -> float:
    """The spread of a source row's deviance, over its mean. Few rows lack the rare large ones."""
    main = analysis.prior.main
    if main is None or not analysis.problem.likelihood.has_dispersion:
        return 0.0
    losses = main.sites.precision * (main.sites.values - main.values)[:, 0] ** 2
    return float(losses.std() / (losses.mean() + 1e-300))


def _largest_as_good(losses: Array) -> Array:
    """Along the last axis, whose first entry is the weight 0. Any other must beat that."""
    good = losses <= losses.min(axis=-1, keepdims=True) + AS_GOOD
    good &= losses < losses[..., :1] + AS_GOOD / 2
    return np.asarray((good * np.arange(losses.shape[-1])).max(axis=-1))

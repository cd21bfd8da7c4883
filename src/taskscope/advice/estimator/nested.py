"""The held-out predictions of a user's estimator, by nested cross-validation.

No shortcut is exact for an arbitrary learner, so it is refitted. The weights used on a held-out
fold are chosen on the other folds, by fits that saw neither; each such fit serves two folds.

There are 5 folds, and the weights 0.1, 0.3 and 1. The largest weight within 1.5 standard errors of
the best is advised. In place of an offset, a source's labels are shifted, or its classes
reweighted, to the target's level.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from taskscope.advice.analysis import Analysis
from taskscope.advice.decision.draws import bootstrap_draws
from taskscope.advice.decision.engine import agreeing, judge, learning_curve, responses
from taskscope.advice.decision.tables import ClusterPredictions, HeldOutPredictions
from taskscope.advice.diagnostics.labels import find_reversed
from taskscope.advice.estimator.fitting import EstimatorModel, Fitted, WeightedEstimator
from taskscope.core.arrays import Array
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import child, generator
from taskscope.engine.folds import Fold
from taskscope.engine.likelihoods.metrics import Metric

WEIGHTS = np.array([0.0, 0.1, 0.3, 1.0])
_AS_GOOD = 1.5  # of the weights within this many standard errors of the best, the largest is taken
_ROWS_FOR_HALF_SHARE = 100


def estimator_predictions(
    estimator: Any, analysis: Analysis, metric: Metric, confidence: float, jobs: int | None
) -> tuple[HeldOutPredictions, EstimatorModel, list[EstimatorModel]]:
    """With the model of all rows, and the folds' models behind the advised predictions."""
    problem, seed = analysis.problem, analysis.seed
    own_seed = int(generator(child(seed, "estimator")).integers(2**31))
    learner, target = WeightedEstimator(estimator, problem, own_seed), problem.target
    folds, count = analysis.fitted.folds, len(problem.tables)

    def predict(fold: Fold, weights: Array, offsets: bool = True) -> Array:
        return respond(learner.fit(fold.train, fold.allowed, weights, offsets=offsets), fold)

    def respond(fitted: Fitted, fold: Fold) -> Array:
        found = fitted.respond(learner.frame.iloc[fold.test], metric.name)
        return target.likelihood.from_estimator(found)

    def held_out(by_fold: Sequence[Array], offsets: bool = True) -> Array:
        return np.concatenate([predict(f, w, offsets) for f, w in zip(folds, by_fold, strict=True)])

    def sweep(fold: Fold) -> Array:
        """(sources, weights, target rows, outputs), filled in at the fold's held-out rows."""
        table = np.zeros((count, len(WEIGHTS), *target.responses.shape))
        table[:, :, fold.test] = predict(fold, np.zeros(count))
        for k in np.flatnonzero([source.comparable for source in problem.tables]):
            for place in range(1, len(WEIGHTS)):
                table[k, place, fold.test] = predict(fold, WEIGHTS[place] * np.eye(count)[k])
        return table

    places = [(i, j) for i in range(len(folds)) for j in range(i, len(folds))]
    pairs = {(i, j): _without_both(folds[i], folds[j]) for i, j in places}
    pairs = {key: fold for key, fold in pairs.items() if len(fold.train) >= 2}
    swept = run_jobs(sweep, list(pairs.values()), "Fitting your estimator", jobs=jobs)
    sweeps = dict(zip(pairs, swept, strict=True))
    inner = []
    for i, fold in enumerate(folds):
        keys = {j: (min(i, j), max(i, j)) for j in range(len(folds)) if j != i}
        rows = {j: np.intersect1d(folds[j].test, fold.train) for j in keys}
        parts = [(sweeps[key], rows[j]) for j, key in keys.items() if key in sweeps]
        inner.append(_choose(parts, analysis, i, metric))
    outer = [(sweeps[i, i], fold.test) for i, fold in enumerate(folds)]
    weights, each = _choose(outer, analysis, -1, metric), np.arange(count)
    with_each = [
        table[each, np.searchsorted(WEIGHTS, chosen)][:, rows]
        for (table, rows), chosen in zip(outer, inner, strict=True)
    ]
    advised = [learner.fit(fold.train, fold.allowed, np.zeros(count)) for fold in folds]
    alone = np.concatenate(list(map(respond, advised, folds)))
    joint = held_out([weights] * len(folds))
    gains = judge(analysis.fitted, metric, confidence, seed, np.arange(len(alone)), None)
    gains = replace(gains, alone=alone, final=None, partial=True)

    def varied(k: int) -> Array:
        options = [np.where(each == k, weight, weights) for weight in WEIGHTS]
        refitted = [joint if w[k] == weights[k] else held_out([w] * len(folds)) for w in options]
        return np.array(refitted)

    def together(members: tuple[int, ...]) -> ClusterPredictions:
        inside = np.isin(each, members).astype(float)
        as_chosen = held_out([w * inside for w in inner])
        return ClusterPredictions(members, as_chosen, held_out([inside] * len(folds)))

    # An unused source keeps its range at 0, which spares fits that could not change the advice.
    variations = np.broadcast_to(joint, (count, len(WEIGHTS), *joint.shape)).copy()
    used = np.flatnonzero(weights).tolist()
    if used:
        variations[used] = run_jobs(varied, used, "Varying the weights", jobs=jobs)
        advised = [learner.fit(f.train, f.allowed, w) for f, w in zip(folds, inner, strict=True)]
    weight_losses = gains.relative_loss(variations)
    weight_losses[weights == 0, 1:] = np.inf
    stacked = held_out([np.ones(count)] * len(folds), offsets=False)
    means = np.concatenate(list(map(respond, advised, folds))) if used else alone
    found = HeldOutPredictions(
        gains=gains,
        advised=means,
        with_each=np.concatenate(with_each, axis=1),
        unpooled=alone,
        kept=weights > 0,
        grid=WEIGHTS,
        pooled_each=np.concatenate([table[:, :, rows] for table, rows in outer], axis=2),
        weights=weights,
        joint=joint,
        without_each=variations[:, 0],
        weight_losses=weight_losses,
        clusters=tuple(together(members) for members in agreeing(analysis) if len(members) > 1),
        scores=gains.scores(np.array([alone, stacked, means])),
        curve=learning_curve(analysis),
    )
    allowed = [np.ones(len(source), dtype=bool) for source in problem.tables]
    fitted = learner.fit(np.arange(len(target)), allowed, weights)
    model, *fold_models = (
        EstimatorModel(problem.encoder, problem.tasks.classes, one, target.likelihood.kind)
        for one in (fitted, *advised)
    )
    return found, model, fold_models


def _choose(
    parts: Sequence[tuple[Array, Array]], analysis: Analysis, k: int, metric: Metric
) -> Array:
    """Each source's weight, from these (sweep, rows) and our own model's k-th fit.

    A few labels are too noisy to choose by, so they are shrunk toward that model's expectations.
    """
    rows = np.concatenate([np.zeros(0, dtype=int), *(rows for _, rows in parts)])
    count = len(analysis.problem.tables)
    if len(rows) < 3 or not count:
        return np.zeros(count)
    sample = analysis.problem.target[rows]
    expected = responses(analysis.fitted, analysis.fitted.functions(k)[1].predict(sample.rows))
    share = len(rows) / (len(rows) + _ROWS_FOR_HALF_SHARE)
    means = expected + share * (sample.responses - expected)
    bootstrap = bootstrap_draws(means, sample.groups, 0, sample.response_weights).draws
    truth = replace(bootstrap, noise=bootstrap.noise + (sample.responses - means).var())
    predictions = np.concatenate([table[:, :, part] for table, part in parts], axis=2)
    by_fold = metric.by_fold([len(part) for _, part in parts])
    draws = by_fold.losses(predictions.reshape(-1, *means.shape), truth)
    draws = draws.reshape(count, len(WEIGHTS), -1)
    losses = draws.mean(axis=2)
    excess = draws - draws[np.arange(count), losses.argmin(axis=1)][:, None]
    good = (excess.mean(axis=2) <= _AS_GOOD * excess.std(axis=2)) & (losses < losses[:, :1])
    barred, prior = find_reversed(analysis, k), analysis.fitted.fits[k].prior
    if prior.main:
        barred[prior.places[: len(prior.main.tasks.spans)]] |= ~prior.main.tasks.relations.signal
    return np.asarray(np.where(barred, 0, (good * WEIGHTS).max(axis=1)))


def _without_both(first: Fold, second: Fold) -> Fold:
    allowed = tuple(a & b for a, b in zip(first.allowed, second.allowed, strict=True))
    train, test = np.intersect1d(first.train, second.train), np.union1d(first.test, second.test)
    return Fold(train, test, allowed)

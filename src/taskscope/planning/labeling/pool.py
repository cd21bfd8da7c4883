"""The target's unlabeled rows, and the posterior of its function as one Gaussian over them.

The posterior is the advised model's. Labels that are not normal enter by Laplace's approximation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.advice.analysis import analyze
from taskscope.advice.preparation.outliers import without_outliers
from taskscope.advice.preparation.problem import Problem, prepare
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.laplace import root_of, solve_root
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.sample import Sample
from taskscope.model.external import FittedSource

# A model of few labels is too sure of itself, and a row that it is sure of would never be chosen.
# So its predictions are moved this share of the way to their mean.
_HEDGE = 0.3
_STEP = 1e-3  # of a function value, for numerical derivatives


@dataclass(frozen=True, eq=False)
class Belief:
    """At each row, the expected loss is `irreducible + sensitivity * variance`."""

    covariance: Array  # (rows, rows), of the function values
    noise: Array  # the variance with which a label measures its row's function value
    sensitivity: Array
    irreducible: Array
    predictions: Array  # (rows, outputs), of today's model


def make_belief(problem: Problem, pool: Sample, measured: int, seed: int) -> Belief:
    """About the rows of `pool` after the first `measured`, which have labels of no use yet."""
    fit, likelihood = analyze(problem, seed, validate=False).fitted.final, pool.likelihood
    design = fit.designs(pool.rows, fit.prior.at(pool.rows))[1]
    means = likelihood.bound(likelihood.mean(fit.advised.scores(design)))
    hedged = (1 - _HEDGE) * means + _HEDGE * means.mean(axis=0)
    information, sensitivity = local_terms(likelihood, likelihood.scores_of(hedged))
    precision, dispersion = likelihood.information(pool.labels), fit.advised.noise
    information = _uncensored(problem) * precision * information / dispersion
    root = fit.advised.average.posterior_root(design.features, design.functions) * dispersion**0.5
    if measured:
        seen = root[:measured] * np.sqrt(information[:measured, None])
        root = solve_root(root_of(seen.T @ seen), root[measured:].T).T
    return Belief(
        root @ root.T,
        1 / information[measured:],
        (precision * sensitivity)[measured:],
        dispersion * _noise_loss(likelihood, hedged)[measured:],
        means[measured:],
    )


def local_terms(likelihood: Likelihood, scores: Array) -> tuple[Array, Array]:
    """For each row, at unit dispersion: Fisher's information on one function value, and the loss
    per unit of variance in all of them.

    With J the slopes of the expected responses and V = N N' their covariance, the information is
    J' V^+ J. The loss is the likelihood's deviance, to which its default metric is proportional.
    """
    means = likelihood.mean(scores)
    steps = _STEP * np.broadcast_to(
        np.eye(likelihood.width), (likelihood.width, likelihood.intercepts)
    )
    moved = likelihood.mean(scores + steps[:, None])  # (width, rows, outputs)
    slopes = (moved - means).transpose(1, 2, 0) / _STEP
    roots = likelihood.noise(means, np.eye(likelihood.outputs)[:, None])  # each column of N
    whitened = np.linalg.pinv(roots.transpose(1, 2, 0), 1e-6) @ slopes
    information = (whitened**2).sum(axis=(1, 2)) / likelihood.degrees
    return (
        np.maximum(information, 1e-9 * information.mean() + 1e-100),
        likelihood.deviance(means, moved).sum(axis=0) / _STEP**2,
    )


def _noise_loss(likelihood: Likelihood, means: Array) -> Array:
    """A deviance is expected to equal the dispersion, and a squared error the variance."""
    if likelihood.has_dispersion:
        return np.ones(len(means))
    return np.asarray(likelihood.variance(means).sum(axis=1))


def make_pool(
    tasks: TaskSet, waiting: Task, fitted: Sequence[FittedSource]
) -> tuple[Problem, Sample, list[Notice]]:
    """The `waiting` rows pass through preparation as a further source. Their categories, words
    and spreads then count although no labeled row shows them, and a typing error among them is not
    taken for a row that has much to teach."""
    count = len(waiting.positions)
    waiting = replace(
        waiting,
        labels=np.ones(count, dtype=tasks.target.labels.dtype),
        events=np.ones(count, dtype=bool),
        weights=_filled(waiting.weights),
        exposure=_filled(waiting.exposure),
        trials=_filled(waiting.trials),
        competing=None,
        entries=None,
    )
    extra = replace(waiting, kind="regression", comparable=False, labels=np.zeros(count))
    tasks, _, outliers = without_outliers(replace(tasks, sources=(*tasks.sources, extra)))
    problem = prepare(replace(tasks, unlabeled=tasks.sources[-1]), fitted)
    assert problem.unlabeled is not None
    likelihood = problem.likelihood
    weights = np.ones(count) if waiting.weights is None else waiting.weights
    labels = likelihood.labels(waiting)  # placeholders, which hold the exposures
    return (
        problem,
        Sample(problem.unlabeled, labels, likelihood, weights / weights.mean()),
        outliers,
    )


def _uncensored(problem: Problem) -> float:
    """The share that a label shows of what it could."""
    samples = [s for s in (problem.target, *problem.tables) if s.comparable and len(s)]
    known = [one.likelihood.known(one.labels) for one in samples]
    return float(np.mean([1.0 if k is None else (k > 0).mean() for k in known] or 1.0))


def _filled(values: Array | None) -> Array | None:
    """With the mean in place of a weight or an exposure that is missing or 0."""
    if values is None or not (given := values > 0).any():
        return None
    return np.where(given, values, values[given].mean())

"""Find the sources that agree with each other, once any wrong label coding is undone.

This is a mixture model fitted by expectation-maximization. Each source's labels are correlated
with a linear prediction from the cluster's other members, and it is judged to agree as it is, to
agree after recoding, or to be unrelated.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.special import softmax

from taskscope.advisor.learners.ridge import EXACT_LIMIT
from taskscope.advisor.learners.rows import Rows, dense, product
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.fitting import correlation
from taskscope.core.arrays import Array

MOST_CLUSTERS = 3
_ROUNDS = 8
_MOST_ROWS = 1000  # of each source
_PRIOR_COUNTS = np.array([2.0, 0.3, 1.0])  # as it is, recoded, unrelated


@dataclass(frozen=True, eq=False)
class Cluster:
    """Sources that agree. A member's recoding takes its function values to the commonest coding."""

    members: tuple[int, ...]
    recodings: tuple[Array, ...]
    trust: Array  # each member's probability of belonging

    @property
    def trusted(self) -> tuple[int, ...]:
        return tuple(k for k, trust in zip(self.members, self.trust, strict=True) if trust > 0.5)

    @property
    def agreeing(self) -> tuple[int, ...]:
        """The trusted members whose labels are in the commonest coding."""
        recodings = dict(zip(self.members, self.recodings, strict=True))
        return tuple(k for k in self.trusted if is_identity(recodings[k]))


def best_recoding(responses: Array, scores: Array) -> Array:
    """The sign, or the permutation of classes, that best matches centered responses to scores."""
    cross = responses.T @ scores
    if len(cross) == 1:
        return np.where(cross < 0, -1.0, 1.0)
    # A class that is absent says nothing of the coding, and keeps its place.
    order, present = np.arange(len(cross)), np.flatnonzero(responses.any(axis=0))
    _, moved = scipy.optimize.linear_sum_assignment(cross[np.ix_(present, present)], maximize=True)
    order[present] = present[moved]
    return np.asarray(np.eye(len(cross))[order])


def is_identity(recoding: Array) -> bool:
    """Whether a recoding, which is a permutation or a change of sign, leaves labels as they are."""
    return bool(recoding.trace() == len(recoding))


def explains(recoding: Array, as_given: float, recoded: float, own: float) -> bool:
    """Whether a recoding is a likely story, given correlations before and after, and the source's
    own. Among many classes some permutation always fits better, so it must either rescue labels
    that matched nothing, or be a small swap that leaves them as good as the source's own."""
    if is_identity(recoding):
        return False
    moved = len(recoding) - recoding.trace()
    return bool(as_given < 0.2 * recoded or (moved <= 3 and as_given < 0.85 * own < recoded))


def find_clusters(samples: Sequence[Sample], correlations: Array) -> list[Cluster]:
    """Clusters of two sources or more. `correlations` says how well each predicts itself."""
    if len(samples) < 2:
        return []
    samples = [sample.spaced(_MOST_ROWS) for sample in samples]
    responses = [sample.reduced - sample.reduced.mean(axis=0) for sample in samples]
    responses = [Y / np.sqrt((Y**2).sum(axis=1).mean()) for Y in responses]
    whiten = _whitener(samples)
    pulls = [
        whiten(product(s.rows.transformed.T, Y)) for s, Y in zip(samples, responses, strict=True)
    ]
    own = np.maximum(correlations, 0)
    strength = own * np.sqrt([len(sample) for sample in samples])
    clusters, left = list[Cluster](), np.argsort(-strength, kind="stable").tolist()
    for _ in range(MOST_CLUSTERS):
        if len(left) < 2 or (clusters and strength[left[0]] < 3):
            break
        trust, recodings = _grow(
            [samples[k] for k in left],
            [responses[k] for k in left],
            [pulls[k] for k in left],
            own[left],
        )
        joined = np.flatnonzero(trust > 0.2)
        if len(joined) > 1:
            members = tuple(int(left[k]) for k in joined)
            keys = [recodings[k].tobytes() for k in joined]
            votes = np.bincount(codes := np.unique(keys, return_inverse=True)[1], trust[joined])
            usual = recodings[joined[np.argmax(votes[codes])]]
            clusters.append(
                Cluster(members, tuple(recodings[k] @ usual.T for k in joined), trust[joined])
            )
        left = [source for k, source in enumerate(left) if k and trust[k] <= 0.2]
    return clusters


def _whitener(samples: Sequence[Sample]) -> Callable[[Array], Array]:
    """Multiplies by the inverse of the sources' regularized covariance, where that is cheap."""
    if samples[0].rows.transformed.shape[1] > EXACT_LIMIT:
        return np.asarray
    sizes = [len(sample) for sample in samples]
    X = dense(Rows.stack([sample.rows for sample in samples]).transformed)
    X = X - np.repeat([dense(s.rows.transformed).mean(axis=0) for s in samples], sizes, axis=0)
    gram = X.T @ X
    damping = (0.1 + 10 * X.shape[1] / len(X)) * np.trace(gram) / len(gram) + 1e-9
    factor = scipy.linalg.cho_factor(gram + damping * np.eye(len(gram)))
    return lambda cross: np.asarray(scipy.linalg.cho_solve(factor, cross))


def _grow(
    samples: Sequence[Sample], responses: Sequence[Array], pulls: Sequence[Array], own: Array
) -> tuple[Array, list[Array]]:
    """Grow a cluster around the first source; returns each source's membership and recoding."""
    outputs = responses[0].shape[1]
    identity = np.eye(outputs)
    log_recodings = math.lgamma(outputs + 1)
    information = np.array([len(sample) for sample in samples]) * max(outputs - 1, 1)
    trust = np.eye(len(samples))[0]
    recodings = [identity] * len(samples)
    shares = _PRIOR_COUNTS / _PRIOR_COUNTS.sum()
    for round_ in range(_ROUNDS):
        parts = [t * pull @ r for t, pull, r in zip(trust, pulls, recodings, strict=True)]
        consensus = sum(parts)
        observed, candidates = np.zeros((len(samples), 2)), []
        for k, (sample, Y) in enumerate(zip(samples, responses, strict=True)):
            scores = product(sample.rows.transformed, consensus - parts[k])
            scores -= scores.mean(axis=0)
            best = best_recoding(Y, scores)
            candidates.append(best)
            as_given, matched = correlation(Y, scores), correlation(Y @ best, scores)
            likely = sample.likelihood.is_recodable and explains(best, as_given, matched, own[k])
            observed[k] = as_given, matched if likely else -matched
        # The first source counts too, or a lone source of noise would set its own standard.
        typical = np.average(
            np.r_[0.7 * own[0], observed.max(axis=1)[1:]],
            weights=np.r_[information[1:].mean(), information[1:] * (trust[1:] + 0.1)],
        )
        expected = np.maximum(0.7 * own, max(typical, 0.05))[:, None]
        noise = 1 / information[:, None]
        agrees = _log_normal(observed, expected, noise + (0.3 * expected) ** 2)
        agrees -= _log_normal(observed, 0.0, noise + (0.15 * expected) ** 2)
        # A match far beyond what chance gives is no reason to prefer the other coding.
        agrees[observed < 0] = np.minimum(agrees, -(observed**2) / noise / 2)[observed < 0]
        agrees[:, 1] -= log_recodings
        posterior = softmax(np.c_[agrees, np.zeros(len(samples))] + np.log(shares), axis=1)
        recoded = posterior[:, 1] > posterior[:, 0]
        trust = posterior[:, :2].max(axis=1) - posterior[:, :2].min(axis=1)
        recodings = [best if r else identity for best, r in zip(candidates, recoded, strict=True)]
        if round_ == 0 or trust[1:].sum() < 1.5:
            trust[0], recodings[0] = 1.0, identity
        if round_:
            counts = posterior.sum(axis=0) + _PRIOR_COUNTS
            shares = counts / counts.sum()
    return trust, recodings


def _log_normal(value: Array, mean: Array | float, variance: Array) -> Array:
    return np.asarray(-0.5 * ((value - mean) ** 2 / variance + np.log(variance)))

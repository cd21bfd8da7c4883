"""Versions of the held-out rows, by which predictions are judged.

A paired test on held-out losses is weak at 30 rows, because most of each loss is label noise. So
the labels are also replaced by posterior draws of their means at such rows, had they been new.
Rows get Bayesian bootstrap weights in either case.
"""

from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, child, generator
from taskscope.engine.fitting import Fitted
from taskscope.engine.kernel import distances
from taskscope.engine.likelihoods.metrics import Scenarios
from taskscope.engine.rows import Rows
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.subsets import mean_draws

DRAWS = 400
_FEWEST_DRAWS, _MOST_SHARES = 100, 6_000_000
_STAND_INS, _CANDIDATES = 300, 4000


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    draws: Scenarios
    expected: Scenarios  # their mean, as one scenario
    observed: Scenarios
    resampled: Scenarios  # the labels as they are, with bootstrap weights
    groups: float  # the effective number of independent rows
    variation: float = 0.0  # of a row's loss, over its mean, as the sources show it
    # The share of the advised model's squared error that is its own uncertainty, and not noise.
    leverage: float = 0.5

    @property
    def is_modeled(self) -> bool:
        return self.draws is not self.resampled


def bootstrap_draws(
    responses: Array,
    groups: Array | None,
    seed: Seed,
    weights: Array | None = None,
    known: Array | None = None,
) -> PosteriorDraws:
    """The labels as they are: the paired bootstrap, over groups if there are any."""
    rows = len(responses)
    codes = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    count = int(codes.max()) + 1
    drawn = min(max(_MOST_SHARES // rows, _FEWEST_DRAWS), DRAWS)
    shares = generator(seed).exponential(size=(drawn, count))
    shares = shares if groups is None else shares[:, codes]
    effective = float(count)
    if weights is not None:
        shares *= weights
        effective = max(count * weights.mean() ** 2 / (weights**2).mean(), 2.0)  # Kish's
    shares /= shares.sum(axis=1)[:, None]
    resampled = Scenarios(responses[None], shares, np.zeros(drawn), known=known)
    observed = replace(Scenarios.certain(responses, weights=weights), known=known)
    return PosteriorDraws(resampled, observed, observed, resampled, effective)


def label_draws(sample: Sample, seed: Seed, variation: float = 0.0) -> PosteriorDraws:
    """The bootstrap of a sample's labels."""
    known, weights = sample.likelihood.known(sample.labels), sample.response_weights
    found = bootstrap_draws(
        sample.responses, sample.groups, child(seed, "bootstrap"), weights, known
    )
    return replace(found, variation=variation)


def posterior_draws(fitted: Fitted, some: Array, seed: Seed) -> PosteriorDraws:
    """For `some` places of the held-out rows. Where the noise has a scale of its own, the posterior
    says which share of the held-out error is noise, and the labels say how large that error is."""
    sample, scores = fitted.target[fitted.tested[some]], fitted.advised[some]
    likelihood, Y, paired = sample.likelihood, sample.responses, label_draws(sample, seed)
    count = int(np.clip(_MOST_SHARES / 3 // Y.size, 20, _FEWEST_DRAWS)) // 2 * 2
    errors, variance = mean_draws(fitted, some, count, child(seed, "draws"))
    weights = sample.response_weights
    shares = paired.resampled.shares[:count]
    best = likelihood.mean(scores)
    if likelihood.link == "log" and likelihood.has_dispersion:
        safe = variance[:, None] + 1e-300
        errors = errors * np.minimum(safe, 1) ** 0.5 / safe**0.5
        errors -= np.minimum(variance, 1)[:, None] / 2  # so that the means are centered
    means = likelihood.mean(scores + errors)
    if not likelihood.has_dispersion:  # Laplace's draws are too wide to say where the mean lies
        means = (means + best - means.mean(axis=0)).clip(0, 1)
    uncertain = np.average(((means - best) ** 2).sum(axis=2).mean(axis=0), weights=weights)
    variances, last = likelihood.variance(best).sum(axis=1), fitted.final.advised
    dispersion = last.noise * last.inflation if likelihood.has_dispersion else last.noise
    noise = dispersion * variances / likelihood.information(sample.labels)
    leverage = float(uncertain / (uncertain + np.average(noise, weights=weights) + 1e-300))
    squares, ratio = ((Y - best) ** 2).sum(axis=1), 0.0
    if likelihood.has_dispersion:
        shown = float(np.average(squares, weights=weights))
        factor = np.sqrt(leverage * shown / (uncertain + 1e-300))
        means = best + (means - best) * (factor if likelihood.is_conjugate else min(factor, 1))
        ratio = float(np.average(likelihood.deviance(Y, best), weights=weights) / (shown + 1e-300))
    noises = (1 - leverage) * shares @ squares
    expected = means.mean(axis=0)
    total = noises.mean() + np.average(
        ((means - expected) ** 2).sum(axis=2).mean(axis=0), weights=weights
    )
    return replace(
        paired,
        draws=Scenarios(means, shares, noises, ratio),
        expected=replace(Scenarios.certain(expected, float(total), weights), deviance_ratio=ratio),
        leverage=leverage,
    )


def final_factor(fitted: Fitted, others: Rows | None) -> float:
    """The last fit's gain over that of the folds, as far as `others` can stand in for new rows.

    A gain is the distance between the two models, which needs no label. So it is measured again at
    the rows nearest to the target's, which count less if they are further off than its own.
    """
    target, mean = fitted.target, fitted.target.likelihood.mean
    if not others or (target.rows.external is None) != (others.external is None):
        return 1.0
    own = target.rows[spaced(len(target), _STAND_INS)]
    others = others[spaced(len(others), _CANDIDATES)]
    away = distances(own.transformed, others.transformed)
    within = distances(own.transformed, own.transformed) + np.diag(np.full(len(own), np.inf))
    usual = np.median(away[:, spaced(len(others), len(own))].min(axis=1))
    nearness = min((np.median(within.min(axis=1)) + 1e-9) / (usual + 1e-9), 1) ** 2
    count = min(_STAND_INS // len(own), len(others))
    rows = others[np.argpartition(away, count - 1, axis=1)[:, :count].ravel()]
    pairs = [[one.predict(rows) for one in fitted.functions()], [fitted.alone, fitted.advised]]
    last, held = (((mean(a) - mean(b)) ** 2).sum(axis=1).mean() for a, b in pairs)
    loss = ((mean(fitted.advised) - target.responses[fitted.tested]) ** 2).sum(axis=1).mean()
    last, held = np.log1p(np.array([last, held]) / (loss + 1e-300)) + 0.002
    return float(1 + nearness * (min(last / held, 4) - 1))

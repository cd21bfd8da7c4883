"""What the held-out rows' true means may be, given all the data.

A paired test on held-out losses is weak at 30 rows, because most of each loss is label noise.
So the labels are replaced by posterior draws of their means, from the model of the target and
all the sources. For a Gaussian process with hat matrix H and leave-one-out prediction h,

    mean ~ N(h + diag(H) (y - h), noise H).

The model can be wrong, so H is replaced by (1 - s) H + s I. The labels' share s grows with the
rows, as n^2 / (n^2 + 600^2), and at 1 they are taken as they are. Rows get Bayesian bootstrap
weights in either case.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.advisor.averaging.candidates import AMPLITUDES
from taskscope.advisor.averaging.design import ModelAverages
from taskscope.advisor.learners.principal_axes import PrincipalAxes
from taskscope.advisor.likelihoods.metrics import Scenarios
from taskscope.advisor.validation.cross_validation import Validation
from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, child, generator

DRAWS = 400
ROWS_FOR_HALF_SHARE = 600
# Tempered evidence keeps weight on refuted candidates, which suits a blend but not a belief.
SHARPENING = 1.4
_FEWEST_DRAWS, _MOST_SHARES = 100, 6_000_000
_MODELS_DRAWN = 40
_MOST_MODELED_ROWS, _MOST_MODELED_CELLS = 600, 20_000


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    draws: Scenarios
    expected: Scenarios  # their mean, as one scenario
    observed: Scenarios
    resampled: Scenarios  # the labels as they are, with bootstrap weights
    groups: float  # the effective number of independent rows
    variation: float = 0.0  # of a row's loss, over its mean, as the sources show it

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


def posterior_draws(validation: Validation, seed: Seed) -> PosteriorDraws:
    """`DRAWS` versions of the held-out rows' (rows, outputs) means, by the module's formula.

    With repeated groups, times, or too many rows or cells, it is the bootstrap of the labels alone.
    """
    design, tested = validation.design, validation.tested
    sample, likelihood = design.target[tested], design.target.likelihood
    Y, n, weights = sample.responses, len(tested), sample.response_weights
    known = likelihood.known(sample.labels)
    paired = bootstrap_draws(Y, sample.groups, child(seed, "bootstrap"), weights, known)
    paired = replace(paired, variation=design.summaries.loss_variation)
    # The posterior takes rows as independent.
    repeats = sample.groups is not None and len(np.unique(sample.groups)) < 0.9 * n
    if repeats or sample.times is not None:
        return paired
    if n > _MOST_MODELED_ROWS or Y.size > _MOST_MODELED_CELLS:
        return paired

    rng, share = generator(child(seed, "draws")), 1 / (1 + (ROWS_FOR_HALF_SHARE / n) ** 2)
    drawn = _draw_models(validation.final, rng)
    predictions = likelihood.bound(likelihood.mean(validation.leave_one_out[drawn[:, 2]]))
    axes = {k: _axes(design.bases[k].features[tested]) for k in np.unique(drawn[:, 0])}
    means, noise, centers = np.empty((DRAWS, *Y.shape)), np.empty(DRAWS), []
    batches = np.array_split(np.arange(DRAWS), _MODELS_DRAWN)
    for batch, (kernel, amplitude, candidate), held_out in zip(
        batches, drawn, predictions, strict=True
    ):
        U, spectrum = axes[kernel]
        information = validation.final.posterior.information[candidate]
        root = _hat_root(
            U, AMPLITUDES[amplitude] * spectrum, design.values[candidate, tested], information
        )
        leverage = np.minimum((root**2).sum(axis=1), 1.0)[:, None]
        residuals = (Y - held_out) * (1 if known is None else known)
        centers.append(held_out + (share + (1 - share) * leverage) * residuals)
        # The bootstrap weights already supply share^2 of the labels' own noise.
        smooth = root @ rng.standard_normal((len(batch), root.shape[1], Y.shape[1]))
        rough = rng.standard_normal((len(batch), *Y.shape))
        normals = np.sqrt(1 - share) * (smooth + np.sqrt(share) * rough)
        dispersion = likelihood.dispersion(
            sample.labels, held_out + (1 - np.sqrt(1 - leverage)) * residuals, sample.weights
        )
        spread = np.sqrt(dispersion / likelihood.precision(sample.labels))[:, None]
        means[batch] = centers[-1] + spread * likelihood.noise(held_out, normals)
        shares = paired.resampled.shares[batch]
        explained = (shares * ((means[batch] - held_out) ** 2).sum(axis=2)).sum(axis=1)
        noise[batch] = np.maximum(shares @ (residuals**2).sum(axis=1) - explained, 0)
    expected, best = np.mean(centers, axis=0), validation.advised
    ratio = float(
        weights @ likelihood.deviance(Y, best) / (weights @ ((Y - best) ** 2).sum(axis=1) + 1e-100)
    )
    total = float(noise.mean() + Y.shape[1] * (means - expected).var())
    return PosteriorDraws(
        Scenarios(means, paired.resampled.shares, noise, ratio),
        replace(Scenarios.certain(expected, total, weights), deviance_ratio=ratio),
        paired.observed,
        paired.resampled,
        paired.groups,
        paired.variation,
    )


def mean_leverage(final: ModelAverages) -> float:
    """The share of the advised model's squared error that is not noise, by its own account."""
    design, chances = final.design, _pair_probabilities(final)
    kernels, owners = design.candidates.pairs
    information = final.posterior.information[owners]
    freedom = chances.sum(axis=0) @ (information / (1 + information)).sum(axis=1)
    for k, spectrum in enumerate(final.posterior.spectra):
        if (own := chances[:, kernels == k].sum(axis=1)).sum() > 0.05:
            gain = np.outer(AMPLITUDES, spectrum)
            freedom += own @ (gain / (1 + gain)).sum(axis=1)
    return float(min(freedom / len(design.target), 0.9))


def _axes(features: Array) -> tuple[Array, Array]:
    """The (rows, rank) eigenvectors and the eigenvalues of Z Z', for centered features Z."""
    axes = PrincipalAxes.of(features)
    U, spectrum = axes.left(), axes.spectrum
    # Rounding can flip an eigenvector, which must not change the draws.
    return U * np.sign(np.sin(np.arange(1, len(U) + 1) ** 2) @ U), spectrum


def _pair_probabilities(final: ModelAverages) -> Array:
    """(amplitudes, pairs), in the posterior given all sources."""
    log_evidence = SHARPENING * final.posterior.log_evidence
    weights = replace(final.posterior, log_evidence=log_evidence).probabilities()[[-1]].toarray()[0]
    return np.asarray(final.posterior.choice * weights[final.design.candidates.pairs[1]])


def _draw_models(final: ModelAverages, rng: np.random.Generator) -> Array:
    """Rows of a kernel, an amplitude and a candidate, spread evenly over the posterior."""
    kernels, owners = final.design.candidates.pairs
    order = np.argsort(owners, kind="stable")
    chances = _pair_probabilities(final)[:, order].T
    places = (np.arange(_MODELS_DRAWN) + rng.uniform(0.01, 0.99)) / _MODELS_DRAWN
    drawn = np.searchsorted(chances.ravel().cumsum(), places * chances.sum())
    pair, amplitude = np.unravel_index(drawn, chances.shape)
    return np.asarray(np.c_[kernels[order[pair]], amplitude, owners[order[pair]]])


def _hat_root(U: Array, gain: Array, expert: Array, information: Array) -> Array:
    """R with R R' = H, for a correction, an offset and a factor on the expert."""
    h, (offset, scale) = gain / (1 + gain), information / (1 + information)
    columns = [U * np.sqrt(h), np.full((len(U), 1), np.sqrt(offset / len(U)))]
    centered = expert - expert.mean(axis=0)
    left = centered - U @ (h[:, None] * (U.T @ centered))
    size = (centered * left).sum()
    if size > 1e-9 * (expert**2).sum():
        # One factor serves all the classes, so they share one degree of freedom.
        columns.append(left * np.sqrt(scale / size / max(expert.shape[1] - 1, 1)))
    return np.hstack(columns)

"""Small generalized linear models, many at once: intercepts for each task, and a few slopes."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from taskscope.advisor.likelihoods import Likelihood
from taskscope.core.arrays import Array, slices

_MOST_STEPS, _MOST_HALVINGS = 100, 40
_CELLS_AT_ONCE = 500_000  # of models, rows and intercepts
_TOLERANCE = 1e-3  # nats that a further step promises


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """The first axis counts the models. The intercepts of every task have the same prior."""

    intercepts: Array  # (models, intercepts)
    intercept_precision: Array  # (models, intercepts, intercepts)
    slopes: Array  # (models, predictors)
    slope_precision: Array  # (models, predictors)

    @staticmethod
    def single(intercepts: Array, spread: float, slopes: Array, slope_spread: float) -> NormalPrior:
        """For one model, with these standard deviations."""
        precision = np.eye(len(intercepts)) / spread**2
        slope_precision = np.full((1, len(slopes)), slope_spread**-2)
        return NormalPrior(intercepts[None], precision[None], slopes[None], slope_precision)

    def scaled(self, factors: Array) -> NormalPrior:
        """With each model's precisions multiplied by its factor."""
        return replace(
            self,
            intercept_precision=self.intercept_precision * factors[:, None, None],
            slope_precision=self.slope_precision * factors[:, None],
        )

    def __getitem__(self, models: Array | slice) -> NormalPrior:
        return NormalPrior(*(part[models] for part in vars(self).values()))


@dataclass(frozen=True, eq=False)
class GlmFit:
    intercepts: Array  # (models, tasks, intercepts)
    slopes: Array  # (models, predictors)
    scores: Array  # (models, rows, intercepts)
    log_posterior: Array  # (models,): at the mode, less the prior's constant
    log_volume: Array  # the log determinant of the posterior's precision over the prior's
    slope_precision: Array  # (models, predictors, predictors): of the posterior

    @property
    def log_evidence(self) -> Array:
        """Laplace's approximation."""
        return np.asarray(self.log_posterior - self.log_volume / 2)


def fit_glm(
    likelihood: Likelihood,
    labels: Array,
    weights: Array,
    predictors: Array,
    prior: NormalPrior,
    *,
    base: Array | None = None,
    tasks: Array | None = None,
    start: tuple[Array, Array] | None = None,
) -> GlmFit:
    """The posterior mode of scores = base + intercepts[task] + sum_k slope_k predictor_k.

    `predictors` is (models, k, rows, width), `base` is (rows, width), and `tasks` numbers the rows'
    tasks in rising order. Newton steps are halved until the posterior rises, and since it is log
    concave they converge. The Hessian has a block for each task, so the slopes are solved from its
    Schur complement.
    """
    batch = max(_CELLS_AT_ONCE // max(len(labels) * likelihood.intercepts, 1), 1)
    if len(predictors) > batch:  # a step holds a dozen arrays as large as the scores
        fits = [
            fit_glm(
                likelihood,
                labels,
                weights,
                predictors[some],
                prior[some],
                base=base,
                tasks=tasks,
                start=start and (start[0][some], start[1][some]),
            )
            for some in slices(len(predictors), batch)
        ]
        return GlmFit(*map(np.concatenate, zip(*(vars(fit).values() for fit in fits), strict=True)))
    tasks = np.zeros(len(labels), dtype=int) if tasks is None else tasks
    bounds = np.searchsorted(tasks, np.arange(tasks.max(initial=0) + 2))
    parts = [slice(*ends) for ends in pairwise(bounds)]
    intercepts, slopes = start or (prior.intercepts[:, None], prior.slopes)
    intercepts = np.broadcast_to(intercepts, (len(slopes), len(parts), likelihood.intercepts))

    def evaluate(intercepts: Array, slopes: Array) -> tuple[Array, Array]:
        scores = np.einsum("mk,mknw->mnw", slopes, predictors) + (0 if base is None else base)
        scores = scores + (intercepts if len(parts) == 1 else intercepts[:, tasks])
        gaps = intercepts - prior.intercepts[:, None]
        penalty = (gaps @ prior.intercept_precision * gaps).sum(axis=(1, 2))
        penalty += ((slopes - prior.slopes) ** 2 * prior.slope_precision).sum(axis=1)
        return scores, likelihood.log_density(labels, scores) @ weights - penalty / 2

    scores, value = evaluate(intercepts, slopes)
    for _ in range(_MOST_STEPS):
        by_intercept, by_slope, blocks, cross, corner = _normal_equations(
            likelihood, labels, weights, predictors, scores, parts
        )
        by_intercept -= (intercepts - prior.intercepts[:, None]) @ prior.intercept_precision
        by_slope -= (slopes - prior.slopes) * prior.slope_precision
        blocks += prior.intercept_precision[:, None]
        corner += prior.slope_precision[:, None] * np.eye(slopes.shape[1])
        solved = _solve(blocks, np.concatenate([by_intercept[..., None], cross], axis=3))
        eliminated = (cross.swapaxes(2, 3) @ solved).sum(axis=1)
        corner -= eliminated[..., 1:]
        slope_step = _solve(corner, (by_slope - eliminated[..., 0])[..., None])[..., 0]
        step = solved[..., 0] - np.einsum("mtik,mk->mti", solved[..., 1:], slope_step)
        promised = (step * by_intercept).sum(axis=(1, 2)) + (slope_step * by_slope).sum(axis=1)
        size = np.ones(len(slopes))
        for _ in range(_MOST_HALVINGS):
            trial = intercepts + size[:, None, None] * step, slopes + size[:, None] * slope_step
            scores, reached = evaluate(*trial)
            worse = ~(reached >= value - _TOLERANCE)
            if not worse.any():
                break
            size[worse] /= 2
        (intercepts, slopes), value = trial, reached
        if likelihood.is_conjugate or promised.max() < 2 * _TOLERANCE:
            break
    else:
        from sklearn.exceptions import ConvergenceWarning

        message = f"A fit stopped after {_MOST_STEPS} steps without converging, so it may be poor."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    volume = np.linalg.slogdet(blocks)[1].sum(axis=1) + np.linalg.slogdet(corner)[1]
    volume -= len(parts) * np.linalg.slogdet(prior.intercept_precision)[1]
    volume -= np.log(prior.slope_precision).sum(axis=1)
    return GlmFit(intercepts, slopes, scores, value, volume, corner)


def fit_intercepts(likelihood: Likelihood, labels: Array, weights: Array, values: Array) -> Array:
    """Intercepts that bring each model's centered (rows, width) values to the labels' level."""
    count = len(values)
    if not count:
        return np.zeros((0, likelihood.intercepts))
    if not likelihood.is_conjugate:
        weights = weights / null_dispersion(likelihood, labels, weights)
    one = NormalPrior.single(likelihood.baseline(labels), 1.5, np.ones(1), 1e-30)
    prior = one[np.zeros(count, dtype=int)]
    return fit_glm(likelihood, labels, weights, values[:, None], prior).intercepts[:, 0]


def null_dispersion(likelihood: Likelihood, labels: Array, weights: Array) -> float:
    """That of a model without features."""
    means = likelihood.mean(np.tile(likelihood.baseline(labels), (len(labels), 1)))
    return float(likelihood.dispersion(labels, means, weights))


def working_residuals(likelihood: Likelihood, labels: Array, scores: Array) -> tuple[Array, Array]:
    """The gradient in the function values, (..., rows, width), and its mean curvature (..., rows).

    Their ratio is the residual that iteratively reweighted least squares fits.
    """
    gradient, curvature, coupling = likelihood.derivatives(labels, scores)
    if coupling is not None:
        curvature = curvature - coupling**2
    if likelihood.width < likelihood.intercepts:
        gradient = gradient.sum(axis=-1, keepdims=True)
    return gradient, np.einsum("...i->...", curvature) / likelihood.degrees


def _solve(matrices: Array, sides: Array) -> Array:
    """Most of these systems have one unknown, for which a division spares the solver's overhead."""
    return sides / matrices if matrices.shape[-1] == 1 else np.linalg.solve(matrices, sides)


def _normal_equations(
    likelihood: Likelihood,
    labels: Array,
    weights: Array,
    predictors: Array,
    scores: Array,
    parts: list[slice],
) -> tuple[Array, ...]:
    """The log likelihood's gradient in the intercepts and the slopes, and minus its Hessian."""
    gradient, curvature, coupling = likelihood.derivatives(labels, scores)
    models, count, rows = predictors.shape[:3]
    if predictors.shape[3] < scores.shape[2]:
        predictors = np.broadcast_to(predictors, (models, count, *scores.shape[1:]))
    pushed = curvature[:, None] * predictors
    if coupling is not None:
        pushed -= coupling[:, None] * np.einsum("mni,mkni->mkn", coupling, predictors)[..., None]

    def by_task(values: Array) -> Array:
        if len(parts) == 1:
            return np.asarray(weights @ values)[:, None]
        return np.stack([weights[part] @ values[..., part, :] for part in parts], axis=1)

    blocks = by_task(curvature)[..., None] * np.eye(scores.shape[2])
    if coupling is not None:
        rooted = coupling * np.sqrt(weights)[:, None]
        blocks -= np.stack([rooted[:, part].swapaxes(1, 2) @ rooted[:, part] for part in parts], 1)
    shape = (models, count, rows * scores.shape[2])
    weighted = (predictors * weights[:, None]).reshape(shape)
    by_slope = (weighted @ gradient.reshape(models, -1, 1))[..., 0]
    corner = weighted @ pushed.reshape(shape).swapaxes(1, 2)
    return by_task(gradient), by_slope, blocks, by_task(pushed).swapaxes(2, 3), corner

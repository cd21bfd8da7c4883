"""Reduce the engine's posterior to the few directions that a saved model keeps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.advice.analysis import Analysis
from taskscope.core.arrays import Array
from taskscope.engine.basis import leading_axes
from taskscope.engine.conditioning import Conditioned
from taskscope.engine.fitting import Fit
from taskscope.engine.laplace import root_of, solve_both, solve_root
from taskscope.engine.rows import Rows
from taskscope.engine.sample import spaced
from taskscope.engine.sources import Sources
from taskscope.engine.terms import ScoreFunction
from taskscope.model.posterior import Posterior, label_ranges, row_hashes

_SMOOTH_DIRECTIONS, _MOST_DIRECTIONS = 40, 160  # the first come beside one for each column
_MOST_NUMBERS = 200_000  # in the directions, and in the roots
_PROBE_ROWS = 500  # well above the directions, or the variance outside them is understated
_REST = 0.01  # of a label's noise: more directions are kept while they leave more than this


def target_posterior(analysis: Analysis, *, alone: bool) -> Posterior:
    """Of the last fit. With the prior's root X at rows like the target's and the posterior
    covariance C of its weights, the directions are C X' U / sqrt(s), where X C X' = U s U'."""
    problem, fit = analysis.problem, analysis.fitted.final
    alone, prior = alone or fit.single is None, fit.prior
    rows, own = analysis.typical_rows(_PROBE_ROWS), fit.alone if alone else fit.advised
    design, average = fit.designs(rows, prior.at(rows))[not alone], own.average
    X = average.prior_root(design.features, design.functions)
    R = average.given.block.whiten(average.prior_root(average.given.features, average.functions[0]))
    if len(R) > R.shape[1]:
        L = root_of(R.T @ R)
        pulled = solve_both(L, X.T)
    else:
        half = solve_root(root_of(R @ R.T), R)
        pulled = X.T - half.T @ (half @ X.T)
    spectrum, axes = np.linalg.eigh(X @ pulled)
    precision = own.sites.precision.mean() if len(fit.train) else 1.0
    wanted = int((precision * spectrum.cumsum() / len(rows) > _REST).sum())
    count = min(_rank(rows, wanted), int((spectrum > 1e-6 * spectrum[-1]).sum()))
    rest = np.abs(spectrum[:-count]).sum() / len(rows) + between_centers(fit, own)
    noise, fitted = own.noise, analysis.fitted
    if fitted.folds and problem.likelihood.is_conjugate:
        # Lengths fitted to few labels hide a part of the noise, but not from held-out rows.
        held, scores = fitted.target[fitted.tested], fitted.alone if alone else fitted.advised
        shown = np.average((held.responses - scores)[:, 0] ** 2, weights=held.weights)
        noise = max(noise, shown / (own.inflation + spectrum.sum() / len(rows)))
    weights = pulled @ axes[:, -count:] * np.sqrt(noise / spectrum[-count:])

    # The prior's root is affine in the features and the functions, so unit rows show their factors.
    size, (functions, _, width) = design.features.shape[1], design.functions.shape
    units = np.eye(1 + size + functions)[:, 1:]
    values = average.prior_root(units[:, :size], units[:, size:].T[..., None].repeat(width, 2))
    values = values @ weights
    theta, factors = np.split(values[1:] - values[0], [size])
    parts = [
        ScoreFunction(values[0]),
        *_parts(fit, theta, factors[: functions * (width == 1)], rows),
    ]
    kernel, task = fit.basis.kernel, problem.tasks.target
    seen = row_hashes(problem.encoded[0], task, [""] * len(task.labels))
    return Posterior(
        _in_single_precision(ScoreFunction.total((1.0, part) for part in parts)),
        np.eye(count, dtype=np.float32)[None],
        np.array([noise * rest]),
        np.array([noise]),
        np.array([len(fit.train)]),
        np.zeros(1, dtype=int),
        label_ranges(problem.amounts())[:1],
        kernel.group / kernel.noise,
        seen,
        np.array([len(seen)]),
        problem.target.correlation,
    )


def between_centers(fit: Fit, own: Conditioned) -> float:
    """The prior variance, over the dispersion, that the task's own kernel and the sources' have and
    that their features lack. The fit took it for noise, so it is less than that."""
    features, average, main = fit.alone.average.given.features, own.average, fit.prior.main
    precision, missed, theirs = own.sites.precision.mean() if len(features) else 1.0, 0.0, 0.0
    if len(features) and len(fit.basis.centers):
        choices = average.given.covariances
        amplitudes = average.chances[:, 0].sum(axis=1) @ choices.amplitudes[average.live]
        missed = amplitudes @ choices.components[:, -1] * fit.basis.missed(features)
    if main and own is not fit.alone:
        factors, kernel = own.solution.factors[0, : len(fit.prior.leads)], main.tasks.basis.kernel
        theirs = (
            main.tasks.missed * (factors @ factors) * (kernel.shared + kernel.own)[2] / own.noise
        )
    return float(missed / (1 + precision * missed) + min(theirs, 1 / precision))


def _parts(fit: Fit, theta: Array, factors: Array, rows: Rows) -> list[ScoreFunction]:
    """As `Fit.functions`, with a column of `theta` and of `factors` for each direction."""
    prior, cut = fit.prior, len(theta) - len(fit.basis.parts)
    parts, start = [fit.basis.function(theta[cut:], rows.layout)], len(prior.rotation)
    if not cut and not len(factors):
        return parts
    if prior.main:
        parts.append(prior.main.tasks.basis.function(prior.rotation @ theta[:start], rows.layout))
    for one in prior.foreign_functions:
        parts.append(one.mapped(theta[start : (start := start + len(one.intercepts))]))
    for unit, own in zip(np.eye(len(factors)), factors, strict=True):
        parts.append(prior.function(unit, np.zeros((cut, 1))).mapped(own[None]))
    return parts


def shared_directions(main: Sources, rng: np.random.Generator) -> tuple[ScoreFunction, float]:
    """The leading directions in which a task differs from the others, and the share of the variance
    that they leave. The first is the level, and the others have a mean total variance of 1."""
    tasks, kernel = main.tasks, main.tasks.basis.kernel
    scale = np.sqrt((kernel.own + 0.05 * kernel.shared)[tasks.basis.parts])
    X = tasks.features[spaced(len(tasks.features), 2 * _PROBE_ROWS)] * scale
    mean = X.mean(axis=0)
    count = min(_rank(tasks.sample.rows), max(int((_MOST_NUMBERS / len(tasks.spans)) ** 0.5), 16))
    axes = leading_axes(X - mean, count - 1, rng)
    total = X.var(axis=0).sum() + 1e-12 * (scale @ scale)
    theta = scale[:, None] * axes
    theta[0] -= mean @ axes
    theta = np.c_[np.eye(len(theta), 1), theta / np.sqrt(total)]
    found = tasks.basis.function(theta, tasks.sample.rows.layout)
    return _in_single_precision(found), max(1 - (X @ axes).var(axis=0).sum() / total, 0)


def task_root(scales: Sequence[float], whitened: Array) -> Array:
    """The posterior's root on those directions, from the prior standard deviations of the level and
    of the others, and their values at the task's rows over the noise."""
    scale = np.r_[scales[0], np.full(whitened.shape[1] - 1, scales[1])]
    R = whitened * scale
    return solve_root(root_of(R.T @ R), np.diag(scale)).T.astype(np.float32)


def _rank(rows: Rows, wanted: int = 0) -> int:
    columns = rows.transformed.shape[1] + sum(rows.layout.levels)
    most = int(np.clip(_MOST_NUMBERS // (columns + 500), 8, _MOST_DIRECTIONS))
    return int(min(max(_SMOOTH_DIRECTIONS + columns, wanted), most))


def _in_single_precision(function: ScoreFunction) -> ScoreFunction:
    terms = (replace(term, weights=term.weights.astype(np.float32)) for term in function.terms)
    return replace(function, terms=tuple(terms))

"""A model without the target's rows, which its corrections otherwise keep as anchors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse

from taskscope.advisor.averaging.predictor import ScoreFunction
from taskscope.advisor.learners.kernels import KernelSum
from taskscope.advisor.learners.rows import dense
from taskscope.advisor.model import AveragedModel
from taskscope.core.arrays import Array

_ANCHORS, _PROBES = 800, 3000  # with 300 anchors, a sharply curved rule lost 14%
_FEWEST_OF_A_LEVEL = 5


def without_rows(model: AveragedModel) -> AveragedModel:
    """A model that predicts nearly the same, with no row among its or its sources' anchors."""
    rng = np.random.default_rng(0)  # the anchors are stored, so they are no secret
    functions = tuple((share, _replaced(one, rng)) for share, one in model._predictor.functions)
    fitted = tuple(
        replace(source, model=without_rows(source.model)) if source else None
        for source in model._fitted
    )
    return replace(model, _predictor=replace(model._predictor, functions=functions), _fitted=fitted)


def _replaced(function: ScoreFunction, rng: np.random.Generator) -> ScoreFunction:
    """`function` with each linear correction as its coefficients, each Matern one refitted on other
    anchors, and only the effects of levels that several rows have."""
    corrections, intercepts = [], function.intercepts
    for correction in function.corrections:
        if correction.kernel.levels:
            corrections += _level_effects(correction)
        smooth = replace(correction, kernel=replace(correction.kernel, levels=0.0))
        if smooth.kernel.matern:
            smooth, level = _imitation(smooth, rng)
            intercepts = intercepts + level
        corrections.append(smooth if smooth.kernel.matern else _collapsed(smooth))
    return replace(function, intercepts=intercepts, corrections=tuple(corrections))


def _collapsed(linear: KernelSum) -> KernelSum:
    """The same linear function, from its coefficients."""
    slopes, width = dense(linear.anchors.T @ linear.weights), linear.weights.shape[1]
    return KernelSum(
        linear.kernel, slopes.T, np.full((width, linear.codes.shape[1]), -1), np.eye(width)
    )


def _level_effects(correction: KernelSum) -> list[KernelSum]:
    """One anchor at the origin for each level that several rows have."""
    codes, weights = [], []
    for column, own in enumerate(correction.codes.T):
        for level in np.flatnonzero(np.bincount(own + 1)[1:] >= _FEWEST_OF_A_LEVEL):
            codes.append(np.where(np.arange(correction.codes.shape[1]) == column, level, -1))
            weights.append(correction.weights[own == level].sum(axis=0))
    anchors = np.zeros((len(codes), correction.anchors.shape[1]))
    return (
        [KernelSum(correction.kernel, anchors, np.array(codes), np.array(weights))] if codes else []
    )


def _imitation(curved: KernelSum, rng: np.random.Generator) -> tuple[KernelSum, Array]:
    """A ridge fit to the function's values at and between its anchors, and its constant.

    The new anchors are normal draws. Wide rows are not covered by a few, and get a linear function.
    """
    kernel, rows = curved.kernel, curved.anchors
    none = np.zeros((0, curved.codes.shape[1]), dtype=int)
    if scipy.sparse.issparse(rows) or rows.shape[1] > _ANCHORS:
        new, probes, anchors = replace(kernel, matern=0.0), rows, rows
    else:
        shares = rng.beta(2, 0.7, (_PROBES, 1))
        first, second = rows[rng.integers(len(rows), size=(2, _PROBES))]
        probes = np.vstack([rows, shares * first + (1 - shares) * second])
        probes[len(rows) :] += 0.3 * rows.std(axis=0) * rng.standard_normal(first.shape)
        covariance = np.atleast_2d(np.cov(rows.T, bias=True))
        covariance = 0.8 * covariance + 0.2 * np.diag(covariance.diagonal())
        new, anchors = (
            kernel,
            rng.multivariate_normal(
                rows.mean(axis=0), covariance, _ANCHORS, method="eigh", check_valid="ignore"
            ),
        )
    wanted, features = (
        kernel.between(probes, none, rows, none) @ curved.weights,
        new.between(probes, none, anchors, none),
    )
    centered = features - features.mean(axis=0)
    gram = centered.T @ centered
    damping = 1e-7 * gram.trace() / len(gram) + 1e-12
    weights = np.linalg.solve(gram + damping * np.eye(len(gram)), centered.T @ wanted)
    codes = np.full((anchors.shape[0], none.shape[1]), -1)
    return KernelSum(new, anchors, codes, weights), (wanted - features @ weights).mean(axis=0)

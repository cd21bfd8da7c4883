"""A generalized linear model of a few terms, under one of the engine's likelihoods."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from taskscope.core.arrays import Array
from taskscope.engine.likelihoods import Likelihood


class Regression(NamedTuple):
    coefficients: Array
    bread: Array  # the inverse of the curvature, at unit dispersion
    gradients: Array  # of each row's weighted log density in its score
    converged: bool  # not so where the terms separate the labels


def regression(
    likelihood: Likelihood,
    labels: Array,
    Z: Array,
    weights: Array,
    offset: Array | float = 0.0,
    precision: Array | float = 0.0,
) -> Regression:
    """The mode for the scores offset + Z b, where each b has a normal prior of that `precision`."""
    ridge = np.eye(Z.shape[1]) * precision

    def parts(b: Array) -> list[Array]:
        found = likelihood.derivatives(labels, (offset + Z @ b)[:, None])
        return [weights * part[:, 0] for part in found[:2]]

    def loss(b: Array) -> tuple[Array, Array]:
        fit = weights @ likelihood.log_density(labels, (offset + Z @ b)[:, None])
        return b @ ridge @ b / 2 - fit, ridge @ b - parts(b)[0] @ Z

    def curvature(b: Array) -> Array:
        return np.asarray((Z.T * parts(b)[1]) @ Z + ridge)

    b = np.zeros(Z.shape[1])
    if not likelihood.is_conjugate:
        b = minimize(loss, b, jac=True, hess=curvature, method="trust-exact", tol=1e-6).x
    # One more Newton step is exact for normal labels, and else shows whether the search has ended.
    bread = np.linalg.inv(curvature(b))
    step = bread @ loss(b)[1]
    converged = likelihood.is_conjugate or np.abs(step).max() < 1e-2
    return Regression(b - step, bread, parts(b - step)[0], converged)

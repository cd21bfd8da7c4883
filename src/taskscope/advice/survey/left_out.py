"""One task's held-out scores from a single fit, alone, with all others, and with each one.

A posterior mean is linear in the sites z. With its root X at the rows and R = A X, where A whitens
the noise, the scores of a fold g that is left out are

    scores_g - X_g R_g' (I - R_g R_g')^-1 (A (z - scores))_g.

That is exact for normal labels and one covariance, and is Laplace's approximation otherwise
(Vehtari and others, 2016, Bayesian leave-one-out cross-validation approximations).
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import softmax

from taskscope.core.arrays import Array
from taskscope.engine.basis import leading_axes, pivoted_root
from taskscope.engine.conditioning import Conditioned
from taskscope.engine.fitting import Fit
from taskscope.engine.laplace import root_of, solve_root

# A single source's factor: its mean and variance, and the chance of that story.
_STORIES = np.array([[1, 0.02, 0.6], [0.8, 0.15, 0.25], [-1, 0.05, 0.02], [0, 0.002, 0.13]])
_UNEXPLAINED = (0.0, 0.15, 1.0)  # shares of the task's own kernel that one source may leave
_RANK = 48


def held_out(fit: Conditioned, blocks: Iterable[Array]) -> Array:
    """(rows, intercepts): each row's scores, had its block been left out. One normal prior stands
    in for the mixture, in the scores too, since the formula magnifies any mismatch between the
    two."""
    average, z = fit.average, fit.sites.values
    given, functions = average.given, average.functions[0]
    expected = np.tensordot(average.chances[:, 0].sum(axis=0) @ average.stories.mean, functions, 1)
    X = average.posterior_root(given.features, functions)
    R, whiten = given.block.whiten(X), given.block.whiten
    values = expected + X @ (R.T @ whiten(z - expected))
    return np.asarray(fit.offset + values - _shift(X, R, whiten(z - values), blocks))


def with_each(fit: Fit, functions: Array, blocks: Iterable[Array]) -> tuple[Array, Array]:
    """What each of (count, rows, width) functions adds to the held-out values, and its factor.

    The sites are factor * function + the rest, averaged over `_STORIES` and `_UNEXPLAINED` by their
    evidence. All functions share each factorization.
    """
    count, n, width = functions.shape
    block = fit.advised.average.given.block
    noise = fit.advised.noise
    own, whole = (prior_root(one) for one in (fit.advised, fit.alone))
    V = np.concatenate([functions, [np.zeros((n, width)), fit.advised.sites.values]])
    V = (V - V.mean(axis=1, keepdims=True)).swapaxes(0, 1).reshape(n, -1)
    whitened, (mean, spread, chance) = block.whiten(V), _STORIES.T[..., None]
    precision, level = fit.advised.sites.precision[:, None], np.full((n, 1), 5.0)
    logs, factors, values = [], [], []
    for share in _UNEXPLAINED:
        X = np.hstack([own, np.sqrt(share / noise) * whole * np.sqrt(fit.alone.noise), level])
        R = block.whiten(X)
        L = root_of(R.T @ R)
        X, R = solve_root(L, X.T).T, solve_root(L, R.T).T
        inside = R.T @ whitened
        left = whitened - R @ inside
        errors = V - X @ inside + _shift(X, R, left, blocks)  # of held-out rows
        errors, left, seen = (one.reshape(n, -1, width) for one in (errors, left, whitened))
        size = np.einsum("njk,njk->j", seen, left) / noise
        pull = np.einsum("njk,nk->j", left[:, :-1], seen[:, -1]) / noise
        variance = 1 / (size[:-1] + 1 / spread)
        center = variance * (pull + mean / spread)
        evidence = center**2 / variance - mean**2 / spread + np.log(variance / spread) - size[-1]
        evidence = evidence / 2 + np.log(chance) - max(width - 1, 1) * np.log(L.diagonal()).sum()
        stories = softmax(evidence, axis=0)
        factor = (stories * center).sum(axis=0)
        # To first order, each row's own pull is taken out of the factor.
        gaps = errors[:, -1:] - factor[:, None] * errors[:, :-1]
        pulls = np.einsum("njk,njk->nj", left[:, :-1], gaps) * np.sqrt(precision) / noise
        blind = factor - (stories * variance).sum(axis=0) * pulls
        logs.append(np.logaddexp.reduce(evidence, axis=0))
        factors.append(factor)
        values.append(blind[..., None] * errors[:, :-1] - errors[:, -1:])
    chances = softmax(logs, axis=0)
    found = np.einsum("cj,cnjk->jnk", chances, np.array(values))
    return found[:count] - found[count], (chances * factors).sum(axis=0)[:count]


def prior_root(fit: Conditioned) -> Array:
    """Of few columns, for the covariance at the task's rows without any known function's."""
    X = fit.average.prior_root(fit.average.given.features, 0 * fit.average.functions[0])
    X = X - X.mean(axis=0)
    if len(X) <= 4 * _RANK:
        return pivoted_root(X @ X.T)[0][:_RANK].T
    return np.asarray(X @ leading_axes(X, _RANK, np.random.default_rng(0)))


def _shift(X: Array, R: Array, residuals: Array, blocks: Iterable[Array]) -> Array:
    """The last term of the formula above, for (rows, k) whitened residuals."""
    found = np.zeros_like(residuals)
    for own in blocks:
        kept = (1 + 1e-9) * np.eye(len(own)) - R[own] @ R[own].T
        found[own] = np.linalg.solve(kept, R[own] @ X[own].T).T @ residuals[own]
    return found

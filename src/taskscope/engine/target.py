"""The posterior of one task, averaged over how closely it may follow what is known.

    sites = level + sum_j c_j (g_j(x) - mean g_j) + phi(x)' theta + noise

The g_j are known functions, such as the sources' shared one. In units of the dispersion s,
theta ~ N(0, diag(variances)) for one of several *covariances*, and under one of several *stories*

    c ~ N(m, diag(spread)),    level ~ N(m' mean g, tau^2),    s ~ InvGamma(nu / 2, nu s_0 / 2).

All of that is conjugate, so each pair has its evidence in closed form, and one factorization for
each covariance serves all stories. Levels have long tails, so tau^2 takes one step of
expectation-maximization for Student's prior.

In the sums, c counts covariances, f stories, b a batch of sets of functions, j the functions and
then the sites, k the outputs, and r the block's observations.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from taskscope.core.arrays import Array
from taskscope.engine.laplace import Block, product, root_of, solve_root
from taskscope.engine.rows import row_squares

_NEGLIGIBLE = 1e-3  # a covariance's chance


@dataclass(frozen=True, eq=False)
class Covariances:
    components: Array  # (components, features): variances over the dispersion
    amplitudes: Array  # (covariances, components)


@dataclass(frozen=True, eq=False)
class Stories:
    """Arrays by story, but `log_prior` is (covariances, stories)."""

    mean: Array  # (stories, functions)
    spread: Array  # the same: variances, if the dispersion is `noise`
    level: Array  # tau^2
    tails: Array  # nu, which also serves the level
    log_prior: Array
    noise: float | None  # s_0; None where the dispersion is known to be 1
    settled: bool = False  # the chances are those of `log_prior`, whatever the sites


@dataclass(frozen=True, eq=False)
class Solution:
    """Posterior means, for a batch of sets of functions."""

    factors: Array  # (batch, functions)
    level: Array  # (batch, width), beside the functions as they are
    theta: Array  # (batch, features, width)

    def values(self, features: Array, functions: Array) -> Array:
        """(batch, rows, width), for (batch, functions, rows, width) values of the functions."""
        batch, size, width = self.theta.shape
        own = product(features, self.theta.swapaxes(0, 1).reshape(size, batch * width))
        own = own.reshape(len(features), batch, width).swapaxes(0, 1) + self.level[:, None]
        return np.asarray(own + np.einsum("bj,bjnk->bnk", self.factors, functions))


class Conditioner:
    """The factorizations for sites of fixed precision, which count as this many `rows`."""

    def __init__(
        self,
        features: Array,
        precision: Array,
        covariances: Covariances,
        rows: float,
        groups: Array | None = None,
        group: float = 0.0,
    ) -> None:
        self.features, self.precision, self.covariances = features, precision, covariances
        self.rows, self.block = rows, Block(features, precision, groups, group)
        self._roots: dict[int, Array] = {}
        self._grams: dict[int, Array] = {}

    def under(self, covariances: Covariances) -> Conditioner:
        """For other amplitudes of the same components."""
        found = copy(self)
        found.covariances, found._roots = covariances, {}
        return found

    def root(self, c: Any) -> Array:
        """L with L L' = I + R diag(variances) R'."""
        if c not in self._roots:
            R, amplitudes = self.block.root, self.covariances.amplitudes[c]
            total = np.zeros((len(R), len(R)))
            for k in np.flatnonzero(amplitudes).tolist():
                if k not in self._grams:
                    used = np.flatnonzero(variances := self.covariances.components[k])
                    scaled = R[:, used] * np.sqrt(variances[used])
                    self._grams[k] = scaled @ scaled.T
                total += amplitudes[k] * self._grams[k]
            self._roots[c] = root_of(total)
        return self._roots[c]


class Average:
    """The chances of all pairs given the sites' `values`, and the mean under those chances.

    `functions` is (batch, functions, rows, width).
    """

    def __init__(
        self, given: Conditioner, functions: Array, stories: Stories, values: Array
    ) -> None:
        self.given, self.functions, self.stories, self._values = given, functions, stories, values
        (batch, count, n, width), block = functions.shape, given.block
        self._shares = given.precision / (given.precision.sum() + 1e-300)
        degrees, live = max(width - 1, 1), np.flatnonzero(np.isfinite(stories.log_prior).any(1))
        V = np.concatenate([functions, np.broadcast_to(values, (batch, 1, n, width))], axis=1)
        means = np.einsum("n,bjnk->bjk", self._shares, V)
        V = (V - means[:, :, None]).transpose(2, 0, 1, 3).reshape(n, means.size)
        V = block.whiten(np.hstack([V, np.ones((n, 1))]))
        inside = block.project(V)
        solved = np.array([solve_root(given.root(c), inside) for c in live])

        def moments(V: Array) -> list[Array]:
            """Of the centered functions and sites, of those with the ones, and of the ones."""
            ones, rest = V[..., -1], V[..., :-1].reshape(*V.shape[:2], *means.shape)
            flat = rest.transpose(0, 2, 3, 1, 4).reshape(
                len(V), batch, count + 1, V.shape[1] * width
            )
            sums = (ones[:, None] @ V).reshape(len(V), V.shape[2])
            return [flat @ flat.swapaxes(2, 3), sums[:, :-1].reshape(-1, *means.shape), sums[:, -1]]

        A, s, h = moments(solved)
        if inside is not V:  # what the features do not span is noise alone
            parts = zip((A, s, h), moments(V[None]), moments(inside[None]), strict=True)
            A, s, h = (within + every - spanned for within, every, spanned in parts)
        h = np.maximum(h, 1e-15 * given.precision.sum() + 1e-300)[
            :, None, None
        ]  # or it is rounding
        # The level is one more observation: what a flat prior would give, less what is expected.
        flat = s / h[..., None]
        A = A - s @ flat.swapaxes(2, 3)
        expected = stories.mean @ means[:, :-1]  # (b, f, k)
        e = np.repeat(flat[:, :, None], len(stories.mean), axis=2)
        e[..., -1, :] += means[:, None, -1] - expected
        residual, nu = np.c_[-stories.mean, np.ones(len(stories.mean))], stories.tails
        usual, freedom = stories.noise or 1.0, nu + given.rows * degrees
        gap = ((residual[:, None] @ e) ** 2).sum(axis=(3, 4)) / degrees
        if stories.noise is not None:
            gap /= (np.abs(((residual @ A) * residual).sum(axis=3)) + nu * usual) / freedom
        tau = stories.level + np.maximum(gap - stories.level - 1 / h, 0) / (nu + 1)
        A = A[:, :, None] + e @ e.swapaxes(3, 4) / (tau + 1 / h)[..., None, None]

        scale = np.sqrt(stories.spread / usual)
        scales = scale[..., None] * scale[..., None, :]
        matrix = A[..., :-1, :-1] * scales
        matrix += np.eye(count) * (1 + 1e-12 * np.abs(np.einsum("...jj", matrix)))[..., None, None]
        covariance = np.linalg.inv(matrix) * scales  # of the factors
        pulls = (A @ residual[..., None])[..., 0]
        steps = (covariance @ pulls[..., :-1, None])[..., 0]
        misfit = np.abs((pulls * residual).sum(axis=3) - (steps * pulls[..., :-1]).sum(axis=3))
        volume = np.array([2 * np.log(given.root(c).diagonal()).sum() for c in live])
        volume = degrees * (volume[:, None, None] + np.log1p(tau * h))
        noise, fit = np.ones_like(misfit), misfit
        if stories.noise is not None:
            noise = (nu * usual + misfit) / freedom
            fit = freedom * np.log(freedom * noise / usual) - nu * np.log(nu)
            fit += 2 * (gammaln(nu / 2) - gammaln(freedom / 2))
        logs = stories.log_prior[live, None] - (fit + volume + np.linalg.slogdet(matrix)[1]) / 2
        logs = stories.log_prior[live, None] if stories.settled else logs
        chances = np.exp(logs - logs.max(axis=(0, 2), keepdims=True))
        kept = chances.max(axis=(1, 2)) > _NEGLIGIBLE
        chances = chances[kept] / chances[kept].sum(axis=(0, 2), keepdims=True)

        self.live, self.chances = live[kept], chances
        self.noise = (chances * noise[kept]).sum(axis=(0, 2))
        self._means, self._expected, self._h = means[:, :-1], expected, h[kept]
        by_function = solved[kept][..., :-1].reshape(kept.sum(), len(inside), *means.shape)
        self._solved = by_function[..., :-1, :]
        self._ones, self._flat = solved[kept][..., -1], flat[kept][:, :, :-1]
        self._tau, self.covariance = tau[kept], covariance[kept]
        self._prior_pulls = (A[kept][..., :-1, :-1] @ stories.mean[..., None])[..., 0]
        self._outside = None if inside is V else (V, inside)

    def settled(self) -> Stories:
        """With the chances that were found for the first set of functions."""
        logs = np.full(self.stories.log_prior.shape, -np.inf)
        logs[self.live] = np.log(self.chances[:, 0] + 1e-300)
        return replace(self.stories, log_prior=logs, settled=True)

    def solve(self, values: Array | None = None) -> Solution:
        """With the same chances, for other `values` of the sites. It is linear in them."""
        given, block, h = self.given, self.given.block, self._h
        values = self._values if values is None else values
        batch, count, _, width = self.functions.shape
        mean = self._shares @ values
        z = block.whiten(values - mean)
        inside = block.project(z)
        solved = np.array([solve_root(given.root(c), inside) for c in self.live])
        cross = np.einsum("crbjk,crk->cbj", self._solved, solved)
        s = np.einsum("cr,crk->ck", self._ones, solved)
        for V, own, sign in zip(self._outside or (), (z, inside), (1, -1), strict=False):
            functions = V[:, :-1].reshape(len(V), batch, count + 1, width)[:, :, :-1]
            cross = cross + sign * np.einsum("rbjk,rk->bj", functions, own)
            s = s + sign * V[:, -1] @ own
        e = (s / h[:, 0])[:, None, None] + mean - self._expected  # (c, b, f, k)
        cross = cross - np.einsum("cbjk,ck->cbj", self._flat, s)
        cross = cross[:, :, None] + e @ self._flat.swapaxes(2, 3) / (self._tau + 1 / h)[..., None]
        steps = (self.covariance @ (cross - self._prior_pulls)[..., None])[..., 0]
        factors = self.stories.mean + steps
        shrink = (self._tau / (self._tau + 1 / h))[..., None]
        levels = self._expected + shrink * (e - factors @ self._flat)
        factors, levels = ((self.chances[..., None] * one).sum(axis=2) for one in (factors, levels))
        # What each covariance leaves to theta, times its chance.
        chances = self.chances.sum(2)[:, None, :, None]
        rest = (solved + self._ones[..., None] * mean)[:, :, None] * chances
        rest -= self._ones[..., None, None] * levels[:, None]
        rest -= np.einsum("crbjk,cbj->crbk", self._solved, factors)
        rest = rest.reshape(*solved.shape[:2], batch * width)
        pairs = zip(self.live, rest, strict=True)
        duals = np.array([solve_root(given.root(c), one, transposed=True) for c, one in pairs])
        variances = given.covariances.amplitudes[self.live] @ given.covariances.components
        pulled = duals.swapaxes(1, 2).reshape(len(duals) * batch * width, len(inside)) @ block.root
        theta = np.einsum(
            "cbkd,cd->bdk", pulled.reshape(len(duals), batch, width, block.root.shape[1]), variances
        )
        factors = factors.sum(axis=0)
        level = levels.sum(axis=0) - np.einsum("bj,bjk->bk", factors, self._means)
        return Solution(factors, level, theta)

    def prior_root(self, features: Array, functions: Array) -> Array:
        """X with X X' the prior covariance of these rows' values, in units of the dispersion.

        It is that of one normal prior in place of the mixture, with each pair by its chance.
        """
        chances, covariances, stories = self.chances[:, 0], self.given.covariances, self.stories
        variances = chances.sum(axis=1) @ covariances.amplitudes[self.live] @ covariances.components
        parts = [features[:, variances > 0] * np.sqrt(variances[variances > 0])]
        if functions.shape[2] == 1:  # among several classes, a factor is a small part of it
            own = chances.sum(axis=0)
            spread = own @ (stories.spread + (stories.mean - own @ stories.mean) ** 2)
            centered = functions[..., 0].T - self._means[0, :, 0]
            parts.append(centered * np.sqrt(spread / self.noise[0]))
        level = np.sqrt((chances * self._tau[:, 0]).sum())
        return np.hstack([*parts, np.full((len(features), 1), level)])

    def posterior_root(self, features: Array, functions: Array) -> Array:
        """The same for the posterior covariance, X (I + R'R)^-1 X'."""
        given, X = self.given, self.prior_root(features, functions)
        R = given.block.whiten(self.prior_root(given.features, self.functions[0]))
        if len(R) > X.shape[1]:
            return solve_root(root_of(R.T @ R), X.T).T
        spectrum, axes = np.linalg.eigh(R @ R.T)
        roots, R = np.sqrt(1 + np.abs(spectrum)), axes.T @ R
        return np.asarray(X - (X @ R.T / (roots * (1 + roots))) @ R)

    def leverages(self) -> Array:
        """How far each row's posterior mean follows its own site, under that normal prior."""
        R = self.given.block.whiten(self.prior_root(self.given.features, self.functions[0]))
        if len(R) > R.shape[1]:
            found = row_squares(solve_root(root_of(R.T @ R), R.T).T)
        else:
            found = 1 - row_squares(solve_root(root_of(R @ R.T), np.eye(len(R))).T)
        return np.minimum(found, 1 - 1e-9)

    def smooth(self, values: Array) -> Array:
        found = self.solve(values).values(self.given.features, self.functions)[0]
        return np.asarray(found + self.given.block.effects(values - found))

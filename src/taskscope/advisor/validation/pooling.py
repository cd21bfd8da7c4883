"""Held-out predictions from pooling the sources' rows with the target's, at any weights.

The linear part is refitted exactly, from each task's moments on the leading principal
components. What a task's own model knows beyond its linear fit is added in proportion to the
task's share of the weighted rows. So zero weights give the model of the target alone, and a
source that dwarfs the target gives that source's model.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from taskscope.advisor.learners.rows import dense, product, stack
from taskscope.advisor.learners.statistics import SufficientStatistics
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.validation.cross_validation import FoldFit, Validation
from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed, generator

_COMPONENTS = 40
_ROWS_FOR_COMPONENTS = 3000
_PENALTIES = np.logspace(-4, 3, 22)  # times the mean eigenvalue


@dataclass(frozen=True, eq=False)
class Moments:
    """The sufficient statistics of some tasks as arrays, whose first axis counts the tasks."""

    rows: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array
    yy: Array

    @staticmethod
    def of(tasks: Sequence[SufficientStatistics], width: int, outputs: int) -> Moments:
        """`width` and `outputs` give the arrays their shapes even if there are no tasks."""
        shapes = [(), (width,), (outputs,), (width, width), (width, outputs), (outputs,)]
        return Moments(
            *(
                np.array([getattr(t, part.name) for t in tasks], float).reshape(len(tasks), *shape)
                for part, shape in zip(fields(Moments), shapes, strict=True)
            )
        )


@dataclass(frozen=True, eq=False)
class Pool:
    """One fold's pooled fits. Predictions are for its held-out rows."""

    likelihood: Likelihood
    own: Moments
    sources: Moments
    held_out: Array  # the held-out rows' components, centered on the target's training rows
    own_penalty: float
    pair_penalties: Array  # for the target with each whole source
    joint_penalty: float  # for the target with all that may be used
    joint_share: Array  # their share of the rows then
    own_rest: Array  # (rows, outputs): the target's model less its linear fit
    rests: Array  # (sources, rows, outputs): the same for each source, at the target's level

    def each_alone(self, weight: float) -> Array:
        """(sources, rows, outputs): the target with one source at this weight."""
        rows = self.sources.rows
        penalty = self._penalty(self._share(weight * rows), self._share(rows), self.pair_penalties)
        if weight == 0 and len(rows):  # the same fit for every source
            return np.repeat(self._predict(self._own[None], penalty[:1]), len(rows), axis=0)
        return self._predict(self._own + weight * self._each, penalty)

    def varying(self, weights: Array, instead: float) -> Array:
        """(sources, rows, outputs): all sources at `weights`, but each in turn at `instead`."""
        changes = (instead - weights)[:, None] * self._each
        return self._jointly(self._own + weights @ self._each + changes)

    def joint(self, weights: Array) -> Array:
        """(rows, outputs): all sources at `weights`."""
        return np.asarray(self._jointly((self._own + weights @ self._each)[None])[0])

    def replacing(self, weights: Array) -> Array:
        """(sources, rows, outputs): each source left out, and the others raised to make up."""
        borrowed = weights * self.sources.rows
        raised = borrowed.sum() / np.maximum(borrowed.sum() - borrowed, 1e-9)
        # No weight passes 1. Those that would are the largest, so running sums serve all sources.
        order = np.argsort(weights)
        each, none = self._each[order], np.zeros_like(self._own)
        light = np.vstack([none, (weights[order, None] * each).cumsum(axis=0)])
        heavy = np.vstack([each[::-1].cumsum(axis=0)[::-1], none])
        cut = np.searchsorted(weights[order], 1 / np.maximum(raised, 1e-9))
        itself = np.minimum(weights * raised, 1)[:, None] * self._each
        return self._jointly(self._own + raised[:, None] * light[cut] + heavy[cut] - itself)

    @cached_property
    def _own(self) -> Array:
        return np.asarray(_pack(self.own, self.own_rest[None])[0])

    @cached_property
    def _each(self) -> Array:
        return _pack(self.sources, self.rests)

    def _unpack(self, sums: Array) -> tuple[Array, Array, Array, Array]:
        (rows, width), outputs = self.held_out.shape, self.own_rest.shape[1]
        first, second = width * width, width * (width + outputs)
        return (
            sums[:, :first].reshape(len(sums), width, width),
            sums[:, first:second].reshape(len(sums), width, outputs),
            sums[:, second:-1].reshape(len(sums), rows, outputs),
            sums[:, -1],
        )

    def _jointly(self, sums: Array) -> Array:
        share = np.maximum(1 - self.own.rows[0] / sums[:, -1], 0)
        return self._predict(sums, self._penalty(share, self.joint_share, self.joint_penalty))

    def _predict(self, sums: Array, penalty: Array) -> Array:
        """One fit for each row of packed sums."""
        xx, xy, rest, total = self._unpack(sums)
        return self.likelihood.restore(
            self.held_out @ ridge(xx, xy, penalty) + rest / total[:, None, None]
        )

    def _share(self, borrowed: Array) -> Array:
        return np.asarray(borrowed / (borrowed + self.own.rows[0]))

    def _penalty(self, share: Array, full_share: Array, full_penalty: Array | float) -> Array:
        """Between the best penalty with no borrowed rows and the best with all of them."""
        progress = np.minimum(share / (full_share + 1e-12), 1)
        return np.asarray(self.own_penalty ** (1 - progress) * full_penalty**progress)


def make_pools(
    validation: Validation, sources: Sequence[Sample], usable: Mask, seed: Seed
) -> list[Pool]:
    """A pool for each fold. Only the `usable` sources can have weight in a joint fit."""
    target = validation.design.target
    axes = _principal_components([target, *sources], seed)
    own = target.rows.transformed @ axes
    shape = (axes.shape[1], target.likelihood.outputs)
    likelihood = target.likelihood
    projected = [product(s.rows.transformed, axes) if s.comparable else None for s in sources]

    def statistics(X: Array | None, sample: Sample, rows: Array) -> SufficientStatistics:
        Y, weights = sample.responses[rows], sample.response_weights[rows]
        if X is None or not len(Y):
            return SufficientStatistics.of(own[:0], target.responses[:0])
        linear = likelihood.linearize(Y)
        if linear is not Y:  # the sums of a large source are of its responses as they are
            return SufficientStatistics.of(X[rows], linear, weights * sample.all_rows / len(sample))
        found = SufficientStatistics.of(X[rows], Y, weights)
        return found + (sample.beyond and sample.beyond.projected(axes))

    pools, summary = [], None
    for fit in validation.fits:
        moments = Moments.of([statistics(own, target, fit.fold.train)], *shape)
        if summary is None or not all(f.fold.allows_all for f in validation.fits):
            tasks = list(map(statistics, projected, sources, fit.fold.allowed))
            summary = _summarize(Moments.of(tasks, *shape), moments)
        pools.append(_pool(fit, own, moments, usable, *summary))
    return pools


def ridge(xx: Array, xy: Array, penalty: Array) -> Array:
    """(xx + penalty I)^-1 xy for each of m systems: xx is (m, d, d), `penalty` is (m,), and xy and
    the result are (m, d, outputs). Costs O(m d^2 (d + outputs))."""
    damped, diagonal = xx.copy(), np.arange(xx.shape[1])
    damped[:, diagonal, diagonal] += penalty[:, None]
    return np.linalg.solve(damped, xy)


def choose_penalty(xx: Array, xy: Array, yy: Array, freedom: Array) -> Array:
    """For each stacked problem, the ridge penalty of greatest marginal likelihood."""
    spectrum, axes = np.linalg.eigh(xx)
    spectrum = np.maximum(spectrum, 0)[:, None]
    penalties = _PENALTIES[:, None] * (spectrum.mean(axis=2, keepdims=True) + 1e-6)
    loadings = ((axes.swapaxes(1, 2) @ xy) ** 2).sum(axis=2)[:, None]
    misfit = np.maximum(
        yy.sum(axis=1)[:, None] - (loadings / (spectrum + penalties)).sum(axis=2), 1e-100
    )
    cost = freedom[:, None] * np.log(misfit) + np.log1p(spectrum / penalties).sum(axis=2)
    return np.asarray(penalties[np.arange(len(xx)), cost.argmin(axis=1), 0])


def _pack(moments: Moments, rests: Array) -> Array:
    """For each task, all that a pooled fit adds up, in one row."""
    parts = (moments.xx, moments.xy, moments.rows[:, None, None] * rests, moments.rows)
    return np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts])


def _summarize(sources: Moments, own: Moments) -> tuple[Moments, Array, Array]:
    """The sources' own slopes, and the penalties that suit pooling each with the target."""
    freedom = np.maximum(sources.rows - 1, 0)
    slopes = ridge(
        sources.xx, sources.xy, choose_penalty(sources.xx, sources.xy, sources.yy, freedom)
    )
    pooled = (sources.xx + own.xx, sources.xy + own.xy, sources.yy + own.yy)
    return sources, slopes, choose_penalty(*pooled, freedom + own.rows - 1)


def _pool(
    fit: FoldFit,
    own: Array,
    moments: Moments,
    usable: Mask,
    sources: Moments,
    slopes: Array,
    penalties: Array,
) -> Pool:
    """One fold's pool. `own` is the target's (rows, components), `moments` are of its training
    rows, and `slopes` are the sources' own (sources, components, outputs) ridge coefficients."""
    design, train, test = fit.averages.design, fit.fold.train, fit.fold.test
    linearize = design.target.likelihood.linearize_means
    held_out = own[test] - moments.x_mean[0]
    own_penalty = choose_penalty(moments.xx, moments.xy, moments.yy, moments.rows - 1)
    joint_penalty = choose_penalty(
        moments.xx + sources.xx[usable].sum(axis=0),
        moments.xy + sources.xy[usable].sum(axis=0),
        moments.yy + sources.yy[usable].sum(axis=0),
        moments.rows - 1 + np.maximum(sources.rows[usable] - 1, 0).sum(),
    )
    return Pool(
        likelihood=design.target.likelihood,
        own=moments,
        sources=sources,
        held_out=held_out,
        own_penalty=float(own_penalty[0]),
        pair_penalties=penalties,
        joint_penalty=float(joint_penalty[0]),
        joint_share=1 - moments.rows[0] / (moments.rows[0] + sources.rows @ usable),
        own_rest=linearize(fit.models[0])
        - held_out @ ridge(moments.xx, moments.xy, own_penalty)[0],
        rests=linearize(design.leveled_experts(train, test)) - held_out @ slopes,
    )


def _principal_components(samples: Sequence[Sample], seed: Seed) -> Array:
    """(columns, components): the leading right singular vectors of evenly spaced, uncentered rows,
    by randomized SVD. With at most `_COMPONENTS` columns it is the identity."""
    width = samples[0].rows.transformed.shape[1]
    if width <= _COMPONENTS:
        return np.eye(width)
    from sklearn.utils.extmath import randomized_svd

    each = max(_ROWS_FOR_COMPONENTS // len(samples), 10)
    X = stack([sample.rows.transformed[:: len(sample) // each + 1] for sample in samples])
    return dense(
        randomized_svd(X, _COMPONENTS, n_iter=2, random_state=generator(seed).integers(2**31))[2].T
    )

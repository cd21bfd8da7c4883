"""Reduce the rows beyond a large source's sample to sums, and keep some for the trees."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.engine.bagging import START, Reserve
from taskscope.engine.basis import Basis, kernel_columns
from taskscope.engine.laplace import Observed, Sums, gram_of, product
from taskscope.engine.sample import Sample
from taskscope.engine.sources import Sources


@dataclass(frozen=True, eq=False)
class Summing:
    """Reduces further rows of one task to sums, at the mode that its first rows gave."""

    basis: Basis
    theta: Array
    own: Array
    intercepts: Array
    noise: float
    loading: float

    @staticmethod
    def each(found: Sources) -> list[Summing]:
        tasks, totals = found.tasks, found.posterior.totals(found.shared, found.own)
        noises = tasks.basis.kernel.noise * tasks.relations.noise
        parts = totals, found.own, tasks.intercepts, noises, tasks.relations.following
        return [Summing(tasks.basis, *own) for own in zip(*parts, strict=True)]

    def __call__(self, sample: Sample, reserved: Array) -> tuple[Sums, Reserve]:
        X = self.basis.features(kernel_columns(sample.rows), single=True)
        sample = replace(sample, weights=sample.weights / self.noise)
        observed = Observed.of(sample, self.intercepts)
        values = (X @ self.theta.astype(X.dtype)).astype(float)
        sites = observed.sites(values)
        start = self.own + START * (self.theta - self.own)
        kept = observed[reserved].shifted(product(X[reserved], start))
        roots = np.sqrt(sites.precision)[:, None]
        X *= roots.astype(X.dtype)
        # Single precision serves for a step from the mode. Only the linear columns, which may be
        # collinear, need double.
        gram, cut = (X.T @ X).astype(float), X.shape[1] - len(self.basis.centers)
        gram[:cut, :cut] = gram_of(X[:, :cut])
        cross = gram @ self.theta + X.T @ (roots * (sites.values - values)).astype(X.dtype)
        loadings = np.full(len(reserved), self.loading)
        return Sums(gram, cross), Reserve(sample.rows.for_trees[reserved], kept, loadings)

"""The fitted function: intercepts, weighted experts, and corrections around the target's rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.advisor.learners.kernels import KernelSum
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.learners.trees import Trees
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.sources.expert import Expert
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class ScoreFunction:
    intercepts: Array
    experts: tuple[tuple[Expert, Array], ...]  # each with a (width, width) matrix on its values
    corrections: tuple[KernelSum, ...]

    def predict(self, rows: Rows) -> Array:
        scores = np.tile(self.intercepts, (len(rows), 1))
        for expert, matrix in self.experts:
            scores += expert.predict(rows) @ matrix
        for correction in self.corrections:
            scores += correction.predict(rows)
        return scores


@dataclass(frozen=True, eq=False)
class Predictor:
    """A weighted mean of expected responses. Only a model of format 1 has several parts."""

    likelihood: Likelihood
    functions: tuple[tuple[float, ScoreFunction], ...]
    forests: tuple[tuple[float, Trees], ...] = ()

    def predict(self, rows: Rows) -> Array:
        """(rows, outputs)."""
        parts = [share * self.likelihood.mean(one.predict(rows)) for share, one in self.functions]
        parts += [share * forest.predict(rows.for_trees) for share, forest in self.forests]
        return self.likelihood.bound(np.sum(parts, axis=0))

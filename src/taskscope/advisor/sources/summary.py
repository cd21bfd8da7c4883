"""What is learned from one source, or from several that agree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.clusters import Cluster
from taskscope.advisor.sources.expert import Expert
from taskscope.advisor.sources.fitting import ExpertFit
from taskscope.advisor.sources.variation import Variation, estimate_variation
from taskscope.core.arrays import Array

LEAST_SIGNAL = 1.3  # standard errors


@dataclass(frozen=True, eq=False)
class SourceSummary:
    """It holds no row."""

    expert: Expert
    likelihood: Likelihood
    variation: Variation
    rows: int
    directions: Array  # the coefficients of a linear model, per noise deviation
    importance: Array  # of each of the table's columns, summing to 1
    correlation: float  # of the linear model's held-out predictions with the labels
    signal: float  # how far the best such correlation is above chance, in standard errors
    uncertainty: float  # the variance of the linear model's error, in units of the noise's
    label_spread: float
    varied: Array  # whether each function's labels vary; false for a class that is absent
    loss_variation: float = 0.0  # a held-out row's loss: its standard deviation over its mean

    @property
    def informative(self) -> bool:
        """Whether the labels depend on the features at all, as far as we can tell."""
        return self.signal > LEAST_SIGNAL

    @staticmethod
    def of(fit: ExpertFit, rows: float) -> SourceSummary:
        """`rows` counts the source's rows, also those not in the fit. The signal is r sqrt(n k),
        for the best held-out correlation r on n fitted rows of k free function values."""
        sample, variation = fit.pooled.sample, estimate_variation(fit)
        losses = sample.likelihood.deviance(sample.responses, sample.likelihood.mean(fit.scores))
        return SourceSummary(
            expert=fit.expert,
            likelihood=sample.likelihood,
            variation=variation,
            rows=int(rows),
            directions=fit.directions / np.hypot(variation.noise, fit.held_out.std(axis=0).mean()),
            importance=fit.importance,
            correlation=fit.correlations[0],
            signal=max(fit.correlations) * (len(sample) * sample.likelihood.degrees) ** 0.5,
            uncertainty=min(fit.leverage, 0.5),
            label_spread=float(fit.pooled.centered(sample.reduced).std()),
            varied=np.ptp(sample.reduced, axis=0) > 0,
            loss_variation=float(losses.std() / (losses.mean() + 1e-100)),
        )


@dataclass(frozen=True, eq=False)
class ClusterSummary:
    cluster: Cluster
    summary: SourceSummary
    # For each member, some of its rows in the cluster's coding, and the expert's held-out values.
    held_out: dict[int, tuple[Sample, Array]]


@dataclass(frozen=True, eq=False)
class SourceSummaries:
    """A source with nothing to learn from has None."""

    each: tuple[SourceSummary | None, ...]
    comparable: tuple[bool, ...]
    clusters: tuple[ClusterSummary, ...] = ()

    @property
    def loss_variation(self) -> float:
        """That of the comparable sources together; 0 if there are none."""
        found = [s for s, fits in zip(self.each, self.comparable, strict=True) if s and fits]
        squares = sum(s.rows * s.loss_variation**2 for s in found)
        return float(np.sqrt(squares / max(sum(s.rows for s in found), 1)))

    @property
    def uninformative(self) -> Array:
        """The sources whose labels neither their own rows nor other sources predict."""
        found = np.array([not (s and s.informative) for s in self.each], dtype=bool)
        for summary in self.clusters:
            found[list(summary.cluster.trusted)] = False
        return found

"""Weights of -1 and 1 that classify given patterns, by replicated simulated annealing.

The energy E(w) counts the flips of w that the patterns still need. Replicas w^a are sampled with
the log weight -beta sum_a E(w^a) + sum_i log cosh(gamma sum_a w_i^a) (Baldassi et al., arXiv
1511.05634).
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from taskscope.core.arrays import Array
from taskscope.core.checks import count, numbers, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.core.progress import track

# Inverse temperatures and couplings, first and last: each the best of six on other instances.
_BETA, _BETA_ALONE, _GAMMA = (0.5, 2.0), (1.0, 2.0), (0.3, 1.0)
_MOST_REPLICAS, _MOST_SWEEPS = 100, 10**8


@dataclass(frozen=True, kw_only=True, eq=False)
class PerceptronSolution(Result):
    """The best `weights` (N,) found, how many patterns they get wrong, and the `sweeps` used."""

    weights: Array = field(repr=False)
    errors: int
    sweeps: int


def binary_perceptron(
    patterns: ArrayLike, replicas: int = 5, seed: int = 0, *, sweeps: int = 5000
) -> PerceptronSolution:
    """Find w in {-1, 1}^N with w.x > 0 for every pattern x.

    The energy E(w) = sum_x max(0, ceil((1 - w.x) / 2)) counts the flips that each pattern still
    needs. Replicas w^a start at one random point, and Metropolis steps sample the log weight

        -beta sum_a E(w^a) + sum_i log cosh(gamma sum_a w_i^a),

    which favors regions dense in solutions (local entropy; Baldassi et al., arXiv 1511.05634).
    beta rises from 0.5 to 2 and gamma from 0.3 to 1. The search stops at the first solution.

    Parameters
    ----------
    patterns
        (patterns, N) of -1 and 1, each row already multiplied by its label.
    replicas
        1 is plain annealing, with beta from 1 to 2.
    sweeps
        The most sweeps of N proposals, for all replicas together. One costs O(N patterns).

    Examples
    --------
    >>> ts.theory.binary_perceptron(np.random.default_rng(0).choice([-1, 1], (10, 31))).errors
    0
    """
    replicas = count("replicas", replicas, high=_MOST_REPLICAS)
    rounds = count("sweeps", sweeps, low=replicas, high=_MOST_SWEEPS) // replicas
    given, rng = numbers("patterns", patterns), seeded_rng(seed)
    if given.ndim != 2 or not given.size or (abs(given) != 1).any():
        raise InputError(
            "patterns must be a matrix of -1 and 1, with a row for each pattern times its label. "
            "Turn 0 and 1 into these with 2 * x - 1."
        )
    from taskscope.theory.ising.compiled import perceptron_sweep

    inputs, best = np.ascontiguousarray(given.T, np.int8), rng.choice([-1, 1], given.shape[1])
    weights = np.tile(best, (replicas, 1))
    margins = (weights @ given.T).astype(np.int32)
    fewest, done = int((margins[0] <= 0).sum()), 0
    betas = np.geomspace(*(_BETA if replicas > 1 else _BETA_ALONE), rounds)
    for beta, gamma in track(zip(betas, np.linspace(*_GAMMA, rounds), strict=True), "Annealing"):
        if not fewest:
            break
        luck = rng.standard_exponential(weights.shape)
        perceptron_sweep(inputs, weights, margins, beta, gamma, luck)
        errors, done = (margins <= 0).sum(axis=1), done + replicas
        if errors.min() < fewest:
            best, fewest = weights[errors.argmin()].copy(), int(errors.min())
    return PerceptronSolution(weights=best, errors=fewest, sweeps=done)

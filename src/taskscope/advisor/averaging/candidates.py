"""Candidate models for the target, with their prior probabilities.

Every candidate says: scores = intercepts + scale * expert(x) + correction(x), where the correction
is a Gaussian process with one of several kernels and amplitudes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse

from taskscope.advisor.learners.kernels import Kernel
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.sources.expert import Expert
from taskscope.core.arrays import Array, Mask

AMPLITUDES = 10 ** np.arange(-3, 4.1, 0.5)  # the correction's variance over the noise's
AMPLITUDE_WIDTH = 1.5
Family = Literal["alone", "relevance", "single", "cluster"]


def amplitude_prior(typical: Array | float, width: float | None = None) -> Array:
    """(..., amplitudes): Student's t with 3 degrees of freedom in the logarithm."""
    distance = np.log(AMPLITUDES / np.asarray(typical)[..., None]) / (width or AMPLITUDE_WIDTH)
    density = (1 + distance**2 / 3) ** -2
    return np.asarray(density / density.sum(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Candidate:
    family: Family
    amplitudes: Array  # prior probabilities
    kernels: tuple[int, ...]  # equally likely
    expert: int | None = None
    recoding: Array | None = None  # reverses or permutes the expert's function values
    scale: float = 1.0
    scale_spread: float = 0.01
    # The prior of the intercepts. With an infinite spread, their level is the labels' own.
    intercepts: Array | None = None
    offset_spread: float = np.inf
    shape_spread: float = np.inf
    label_spread: float = np.nan  # if given, the target's labels may be in other units


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """Several models share the candidates, and differ in their `priors` over them: the target
    alone, with each source, with each cluster, and last the advised model, with all sources."""

    candidates: tuple[Candidate, ...]
    experts: tuple[Expert, ...]
    kernels: tuple[Kernel, ...]
    priors: scipy.sparse.csr_array  # (models, candidates)
    recodes: scipy.sparse.csr_array  # (sources, candidates): whether it recodes that source
    draws_on: scipy.sparse.csr_array  # the same shape: how surely it rests on that source
    own_experts: tuple[int | None, ...]  # of each comparable source

    def __len__(self) -> int:
        return len(self.candidates)

    def field(self, name: str) -> Array:
        """One field of every candidate."""
        if name not in self._fields:
            self._fields[name] = np.array([getattr(one, name) for one in self.candidates])
        return self._fields[name]

    @cached_property
    def _fields(self) -> dict[str, Array]:
        return {}

    @cached_property
    def alone(self) -> Mask:
        return np.asarray(self.field("family") == "alone")

    @cached_property
    def users(self) -> list[Array]:
        """For each kernel, the candidates that may use it."""
        found: list[list[int]] = [[] for _ in self.kernels]
        for place, candidate in enumerate(self.candidates):
            for kernel in candidate.kernels:
                found[kernel].append(place)
        return [np.array(places, dtype=int) for places in found]

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The kernel and the candidate of every pair that is possible, kernel by kernel."""
        kernels = np.repeat(np.arange(len(self.kernels)), [len(users) for users in self.users])
        return kernels, np.concatenate(self.users)

    @cached_property
    def log_pair_prior(self) -> Array:
        """(amplitudes, pairs), given the pair's candidate."""
        owners = self.pairs[1]
        return np.asarray(np.log(self.field("amplitudes")[owners].T / np.bincount(owners)[owners]))

    def expert_values(self, rows: Rows) -> list[Array]:
        return [expert.predict(rows) for expert in self.experts]

    def values(self, by_expert: Sequence[Array], shape: tuple[int, int]) -> Array:
        """(candidates, rows, width): the function values of each one's expert."""
        found = np.zeros((len(self), *shape))
        for place, candidate in enumerate(self.candidates):
            if candidate.expert is not None:
                values, recoding = by_expert[candidate.expert], candidate.recoding
                found[place] = values if recoding is None else values @ recoding
        return found

"""The theory's inputs from the user's rows: a spectrum, and how much signal there is per noise.

A kernel model is a linear one in its features, so the theory applies with the kernel's spectrum.
A shape is one kernel with one signal-to-noise ratio, and fixes a learning curve up to its level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from taskscope.advisor.learners.rows import Rows, dense
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array
from taskscope.theory.sharing.spectrum import Spectrum

# The share of a Matern 3/2 part, and its length in typical distances between rows.
_KERNELS = ((0.0, 1.0), (0.8, 1.5), (1.0, 0.6))
RATIOS = np.geomspace(0.01, 1000, 31)
_PRIOR = np.tile(softmax(-2 * np.log1p((np.log(RATIOS) / 1.5) ** 2 / 3)), (len(_KERNELS), 1)) / 3
_SPECTRUM_ROWS, _TARGET_ROWS, _SOURCE_ROWS = 500, 600, 1500
_WIDE = 100
_LIKE_A_SOURCE = 0.75  # the prior chance that the target's shape is near some source's


class Losses(NamedTuple):
    """The target's loss, and what each unit of a source's noise and distance adds to it.

    The unit is the variance of the target's own noise.
    """

    base: Array
    source_noise: Array
    distance: Array


@dataclass(frozen=True, eq=False)
class Profile:
    """What one task's labels say about each shape, (kernels, ratios)."""

    log_evidence: Array
    noise: Array

    @property
    def posterior(self) -> Array:
        return np.asarray(softmax(self.log_evidence + np.log(_PRIOR)))

    def level(self, losses: Array) -> float:
        """The squared error that this task would have, given each shape's loss per noise."""
        return float(np.exp(self.posterior.ravel() @ np.log(self.noise.ravel() * losses)))


@dataclass(frozen=True, eq=False)
class Shapes:
    """Some shapes, as indices of a kernel and of a ratio, and the spectra of the kernels."""

    spectra: tuple[Spectrum, ...]
    kernel: Array
    ratio: Array
    free_parameters: int = 2  # an offset and the amount of shrinkage; each costs 1 / rows

    def __getitem__(self, index: Array) -> Shapes:
        return replace(self, kernel=self.kernel[index], ratio=self.ratio[index])

    def losses(self, rows: Any, source_rows: Any = 0.0, weight: Any = 1.0) -> Losses:
        """At the best ridge for the target alone; (shapes, ...), with the arguments broadcast."""
        shape = np.broadcast(rows, source_rows, weight).shape
        found = np.zeros((3, len(self.kernel), *shape))
        for kernel in np.unique(self.kernel):
            ratio = RATIOS[self.ratio[self.kernel == kernel]].reshape(-1, *[1] * len(shape))
            parts = self.spectra[kernel].risk_parts(rows, source_rows, weight, 1 / ratio)
            base = 1 + ratio * parts.signal + parts.target_noise
            found[:, self.kernel == kernel] = base, parts.source_noise, parts.distance
        return Losses(*found * (1 + self.free_parameters / np.asarray(rows)))


def all_shapes(target: Sample, sources: Sequence[Sample], rng: np.random.Generator) -> Shapes:
    """The spectrum needs no labels, so the sources' rows fill up a small target's."""
    blocks = [_some(target, _SPECTRUM_ROWS, rng).rows]
    room = _SPECTRUM_ROWS - len(blocks[0])
    lenders = [sources[k] for k in rng.permutation(len(sources))[: room // 30]]
    blocks += [_some(source, room // len(lenders), rng).rows for source in lenders]
    sizes = [len(block) for block in blocks]
    spectra = tuple(
        Spectrum.estimate(np.linalg.eigvalsh(gram), sum(sizes) - 1)
        for gram in _kernels(Rows.stack(blocks), sizes)
    )
    return Shapes(spectra, *np.indices(_PRIOR.shape).reshape(2, -1))


def profiles(target: Sample, sources: Sequence[Sample], rng: np.random.Generator) -> list[Profile]:
    """Each shape's log evidence and noise, on a sample of the target and then of each source."""
    each = int(np.clip(_SOURCE_ROWS // max(len(sources), 1), 120, 400))
    samples = [_some(target, _TARGET_ROWS, rng), *(_some(s, each, rng) for s in sources)]
    return [_profile(sample) for sample in samples]


def belief(target: Profile, sources: Sequence[Profile]) -> Array:
    """The posterior of the target's shape. Few rows say little, so the sources set the prior."""
    prior = _PRIOR
    if sources:
        near = np.mean([source.posterior for source in sources], axis=0)
        near = gaussian_filter1d(0.7 * near + 0.3 * near.mean(axis=0), 1.5, axis=1)
        prior = _LIKE_A_SOURCE * near + (1 - _LIKE_A_SOURCE) * _PRIOR
    return np.asarray(softmax(target.log_evidence + np.log(prior)).ravel())


def linear(sample: Sample) -> Array:
    """The labels as the columns that a linear model would be fitted to."""
    likelihood = sample.likelihood
    return (
        sample.reduced
        if likelihood.width < likelihood.intercepts
        else likelihood.linearize(sample.responses)
    )


def _some(sample: Sample, most: int, rng: np.random.Generator) -> Sample:
    return sample if len(sample) <= most else sample[np.sort(rng.permutation(len(sample))[:most])]


def _kernels(rows: Rows, sizes: Sequence[int]) -> list[Array]:
    """Centered kernel matrices of mean diagonal 1, after giving each block one mean and spread."""
    gram = dense(rows.transformed @ rows.transformed.T)
    if (
        rows.transformed.shape[1] > _WIDE
    ):  # a row's length then says more of its size than of its label
        lengths = np.sqrt(gram.diagonal() + 1e-12)
        gram = gram / np.outer(lengths, lengths)
    blocks = np.repeat(np.arange(len(sizes)), sizes)
    starts = np.cumsum(sizes) - sizes
    for _ in range(2):
        gram = (gram - (np.add.reduceat(gram, starts) / np.c_[sizes])[blocks]).T
    spread = np.bincount(blocks, gram.diagonal()) / sizes
    scale = np.where(spread > 1e-9, 1 / np.sqrt(np.maximum(spread, 1e-9)), 0)[blocks]
    gram = gram * np.outer(scale, scale)
    apart = np.sqrt(1.5 * np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0))
    kernels = []
    for curved, length in _KERNELS:
        kernel = (1 - curved) * gram + curved * (1 + apart / length) * np.exp(-apart / length)
        kernel -= kernel.mean(axis=0)
        kernel -= kernel.mean(axis=1, keepdims=True)
        kernels.append(kernel / max(kernel.diagonal().mean(), 1e-9))
    return kernels


def _profile(sample: Sample) -> Profile:
    """Marginal likelihood, with offset and noise integrated out. Classes are 0/1 columns."""
    centered = linear(sample) - linear(sample).mean(axis=0)
    outputs, freedom = max(int(centered.any(axis=0).sum()) - 1, 1), max(len(sample) - 1, 1)
    evidence, noise = np.empty((2, *_PRIOR.shape))
    for k, kernel in enumerate(_kernels(sample.rows, [len(sample)])):
        values, axes = np.linalg.eigh(kernel)
        variances = 1 + RATIOS[:, None] * np.maximum(values, 0)
        noise[k] = (
            np.maximum(1 / variances @ ((axes.T @ centered) ** 2).sum(axis=1), 1e-200) / freedom
        )
        evidence[k] = -outputs / 2 * (np.log(variances).sum(axis=1) + freedom * np.log(noise[k]))
    # No kernel is the truth, and classes are not independent, so the evidence is tempered.
    return Profile(0.8 * evidence / np.sqrt(outputs), noise)


def representatives(chances: Array, count: int) -> Array:
    """`count` indices at even steps through a distribution, so that each stands for as much."""
    steps = (np.arange(count) + 0.5) / count
    return np.minimum(np.searchsorted(np.cumsum(chances), steps), len(chances) - 1)

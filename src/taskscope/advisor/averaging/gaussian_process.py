"""Gaussian-process regression of many residuals at once, averaged over kernels and amplitudes.

With the noise variance s2 as the unit, r = b m + f + noise, and f ~ N(0, a s2 K). For
K = U diag(s) U', the precision of f + noise is I - U diag(h) U' with h = a s / (1 + a s), so one
eigendecomposition per kernel serves every amplitude a and every candidate. The slope b has a normal
prior and s2 has Jeffreys's, and both are integrated out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taskscope.advisor.averaging.candidates import AMPLITUDES, CandidateSet
from taskscope.advisor.learners.principal_axes import PrincipalAxes, row_blocks, times
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Slopes:
    """An optional term b m with b ~ N(0, variance s2), kept above `least`; and more misfit."""

    values: Array  # (candidates, rows, width), centered
    variance: Array
    least: Array
    misfit: Array


@dataclass(frozen=True, eq=False)
class ProcessFit:
    log_evidence: Array  # (candidates,), over that of noise alone with no slope
    choice: Array
    slopes: Array
    corrections: tuple[Array, ...]
    levels: Array  # (candidates, width): the corrections' means over the rows
    leave_one_out: Array  # (candidates, rows, width): the centered corrections


def fit_process(
    residuals: Array,
    weights: Array,
    bases: Sequence[PrincipalAxes],
    candidates: CandidateSet,
    temper: Array | float,
    degrees: int,
    term: Slopes | None = None,
) -> ProcessFit:
    """`residuals` are (candidates, rows, width) and centered under `weights`, which average 1.

    `bases` are the axes of each kernel's features. Two passes go over the rows in blocks: one
    projects the residuals on the axes, and one gives the fitted values.
    """
    count, rows, width = residuals.shape
    owners, root = candidates.pairs[1], np.sqrt(weights)
    both = [residuals] if term is None else [residuals, term.values]

    def weighted(block: slice) -> Array:
        """(candidates, 1 or 2, width, rows): r, and then m."""
        values = np.stack([one[:, block].swapaxes(1, 2) for one in both], axis=1)
        values *= root[block]
        return values

    products = np.zeros((count, len(both), len(both)))
    projected = [
        np.zeros((len(users), len(both) * width, len(basis.spectrum)))
        for users, basis in zip(candidates.users, bases, strict=True)
    ]
    for block in row_blocks(rows):
        values = weighted(block)
        products += np.einsum("ciwn,cjwn->cij", values, values)
        values = values.reshape(count, len(both) * width, -1)
        for users, basis, sums in zip(candidates.users, bases, projected, strict=True):
            sums += basis.project(values[users], block)

    mm, mr, rr, volume = np.zeros((4, len(AMPLITUDES), len(owners)))
    parts, end = [], 0
    for basis, sums in zip(bases, projected, strict=True):
        pairs = slice(end, end := end + len(sums))
        gain = AMPLITUDES[:, None] * basis.spectrum
        h, r_u, m_u = gain / (1 + gain), sums[:, :width], sums[:, width:]
        rr[:, pairs], volume[:, pairs] = h @ _dots(r_u, r_u), np.log1p(gain).sum(axis=1)[:, None]
        if term is not None:
            mm[:, pairs], mr[:, pairs] = h @ _dots(m_u, m_u), h @ _dots(m_u, r_u)
        parts.append((pairs, r_u, m_u, h))

    total = products[:, 0, 0] + 1e-100 + (0 if term is None else term.misfit)
    misfit, volume, slopes = total[owners] - rr, degrees * volume, np.zeros_like(rr)
    if term is not None:
        mm, mr = np.maximum(products[owners, 1, 1] - mm, 0), products[owners, 0, 1] - mr
        slopes = np.maximum(mr / (1 / term.variance[owners] + mm), term.least[owners])
        misfit += slopes * (slopes * (1 / term.variance[owners] + mm) - 2 * mr)
        volume += np.log1p(term.variance[owners] * mm)
    shares = np.maximum(misfit / total[owners], 1e-12)
    log_factor = -0.5 * (volume + degrees * (rows - 1) * np.log(shares))
    log_joint = np.broadcast_to(temper, count)[owners] * log_factor + candidates.log_pair_prior
    top = np.full(count, -np.inf)
    np.maximum.at(top, owners, log_joint.max(axis=0))
    choice = np.exp(log_joint - top[owners])
    mass = np.bincount(owners, choice.sum(axis=0))
    choice /= mass[owners]

    slopes *= choice
    corrections, smoothed, levels = [], [], np.zeros((count, width))
    for users, basis, (pairs, r_u, m_u, h) in zip(candidates.users, bases, parts, strict=True):
        smoother = choice[:, pairs].T @ h
        loadings = smoother[:, None] * r_u
        if term is not None:
            loadings -= (slopes[:, pairs].T @ h)[:, None] * m_u
        correction = times(loadings, basis.to_left.T)
        corrections.append(correction.swapaxes(1, 2))
        levels[users] += correction @ basis.center
        smoothed.append((users, basis, smoother, loadings))
    slope, held_out = np.bincount(owners, slopes.sum(axis=0)), np.empty((count, width, rows))
    for block in row_blocks(rows):
        values = weighted(block)
        fitted, leverage = np.zeros_like(values[:, 0]), np.zeros((count, values.shape[-1]))
        for users, basis, smoother, loadings in smoothed:
            U = basis.left(block)
            fitted[users] += times(loadings, U.T)
            leverage[users] += smoother @ (U**2).T
        errors = (
            values[:, 0] - fitted - (0 if term is None else slope[:, None, None] * values[:, 1])
        )
        inflation = leverage / np.maximum(1 - weights[block] / rows - leverage, 1e-9)
        held_out[..., block] = (fitted - inflation[:, None] * errors) / root[block]
    return ProcessFit(
        top + np.log(mass), choice, slope, tuple(corrections), levels, held_out.swapaxes(1, 2)
    )


def _dots(a: Array, b: Array) -> Array:
    """(rank, users): inner products over the outputs of two (users, width, rank) arrays."""
    return np.asarray(np.einsum("uwk,uwk->ku", a, b))

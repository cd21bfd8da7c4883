"""Gaussian-process regression of many residuals at once, averaged over kernels and amplitudes.

With the noise variance s2 as the unit, r = b m + f + noise, and f ~ N(0, a s2 K). For
K = U diag(s) U', the precision of f + noise is I - U diag(h) U' with h = a s / (1 + a s), so one
eigendecomposition per kernel serves every amplitude a and every candidate. The slope b has a normal
prior and s2 has Jeffreys's, and both are integrated out.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from taskscope.advisor.averaging.candidates import AMPLITUDES, CandidateSet
from taskscope.advisor.learners.kernels import principal_axes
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
    features: Iterable[Array],
    candidates: CandidateSet,
    temper: Array | float,
    degrees: int,
    term: Slopes | None = None,
) -> ProcessFit:
    """`residuals` are (candidates, rows, width) and centered under `weights`, which average 1."""
    count, rows, width = residuals.shape
    owners, root = candidates.pairs[1], np.sqrt(weights)
    r = residuals.swapaxes(1, 2) * root
    m = None if term is None else term.values.swapaxes(1, 2) * root
    mm, mr, rr, volume = np.zeros((4, len(AMPLITUDES), len(owners)))
    parts, end = [], 0
    for users, basis in zip(candidates.users, features, strict=True):
        pairs = slice(end, end := end + len(users))
        center = weights @ basis / rows
        U, spectrum, V = principal_axes((basis - center) * root[:, None])
        gain = AMPLITUDES[:, None] * spectrum
        h, r_u, m_u = gain / (1 + gain), _times(r[users], U), None
        rr[:, pairs], volume[:, pairs] = (
            h @ (r_u**2).sum(axis=1).T,
            np.log1p(gain).sum(axis=1)[:, None],
        )
        if m is not None:
            m_u = _times(m[users], U)
            mm[:, pairs], mr[:, pairs] = h @ (m_u**2).sum(axis=1).T, h @ (m_u * r_u).sum(axis=1).T
        U = U.astype(basis.dtype, copy=False)
        parts.append((pairs, r_u, m_u, h, U, V / np.sqrt(spectrum), center))

    total = (r**2).sum(axis=(1, 2)) + 1e-100 + (0 if term is None else term.misfit)
    misfit, volume, slopes = total[owners] - rr, degrees * volume, np.zeros_like(rr)
    if term is not None and m is not None:
        mm = np.maximum((m**2).sum(axis=(1, 2))[owners] - mm, 0)
        mr = (m * r).sum(axis=(1, 2))[owners] - mr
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
    corrections, levels = [], np.zeros((count, width))
    fitted, leverage = np.zeros_like(r), np.zeros((count, rows))
    for users, (pairs, r_u, m_u, h, U, V, center) in zip(candidates.users, parts, strict=True):
        smoother = choice[:, pairs].T @ h
        loadings = smoother[:, None] * r_u
        if m_u is not None:
            loadings -= (slopes[:, pairs].T @ h)[:, None] * m_u
        correction = _times(loadings, V.T)
        corrections.append(correction.swapaxes(1, 2))
        levels[users] += correction @ center
        fitted[users] += _times(loadings, U.T)
        leverage[users] += smoother @ (U**2).T
    slope = np.bincount(owners, slopes.sum(axis=0))
    errors = r - fitted - (0 if m is None else slope[:, None, None] * m)
    inflation = leverage / np.maximum(1 - weights / rows - leverage, 1e-9)
    held_out = (fitted - inflation[:, None] * errors) / root
    return ProcessFit(
        top + np.log(mass), choice, slope, tuple(corrections), levels, held_out.swapaxes(1, 2)
    )


def _times(arrays: Array, matrix: Array) -> Array:
    """`arrays @ matrix` as one product, which is faster than one for each leading entry."""
    flat = arrays.reshape(arrays.shape[0] * arrays.shape[1], arrays.shape[2]) @ matrix
    return np.asarray(flat.reshape(*arrays.shape[:2], matrix.shape[1]))

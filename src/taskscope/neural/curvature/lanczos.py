"""Eigenvalues from products alone: the largest by block Lanczos, and all as a density.

For a symmetric A, Lanczos' method builds an orthonormal basis Q of the span of v, A v, A^2 v, ...
The eigenvalues of Q'A Q approach A's largest, and are the nodes of a Gauss rule for its spectral
density (Wu and Simon, 2000; Ubaru, Chen and Saad, 2017).
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.progress import track

Multiply = Callable[[Tensor], Tensor]  # (count, dimension) -> the same

_TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}  # of each eigenvalue, relative
_PRODUCTS_PER_VALUE = 200
# Products in single precision are noise below about this share of the largest eigenvalue, in eps.
_FLOOR = 8


class Eigenpairs(NamedTuple):
    """The top of a symmetric matrix's spectrum."""

    values: Array  # largest first
    vectors: Tensor  # (count, dimension)
    residuals: Array  # |A v - value v|: a true eigenvalue lies this close to each value
    converged: bool


def top_eigenpairs(multiply: Multiply, like: Tensor, count: int, *, room: int) -> Eigenpairs:
    """The `count` algebraically largest eigenpairs, holding about `room` vectors such as `like`.

    Lanczos from b random vectors finds at most b copies of a repeated eigenvalue. Two are enough
    to learn that there is one, and then the search is repeated from more.
    """
    block = min(2, count)
    while True:
        found = _block_lanczos(multiply, like, count, block, room)
        if block >= count or not _may_hide_copies(found.values, block, like.dtype):
            return found
        block = min(3 * block, count)


def _may_hide_copies(values: Array, block: int, dtype: torch.dtype) -> bool:
    """Whether `block` values are equal, and yet larger than the last."""
    floor = _FLOOR * torch.finfo(dtype).eps * abs(values[0])
    blur = 20 * _TOLERANCE[dtype] * np.abs(values) + floor
    heads = slice(len(values) - block + 1)
    equal = values[heads] - values[block - 1 :] <= blur[heads]
    return bool((equal & (values[heads] - values[-1] > blur[heads])).any())


def _block_lanczos(
    multiply: Multiply, like: Tensor, count: int, block: int, room: int
) -> Eigenpairs:
    """Keeps an orthonormal basis Q with A Q[:done] = H[:held, :done]' Q[:held].

    Every new vector is orthogonalized against all others. When the basis is full, it shrinks to its
    best Ritz vectors (a thick restart: Wu and Simon, 2000).
    """
    dimension, epsilon = len(like), torch.finfo(like.dtype).eps
    room = min(max(room, count + 4 * block + 4), dimension)
    basis = like.new_empty(room, dimension)
    projected = np.zeros((room, room))
    for place in range(block):
        _append(basis, place, torch.randn_like(like))
    done, held = 0, block

    for products in track(itertools.count(block, block), "Lanczos"):
        for image in multiply(basis[done:held]):
            coefficients = _append(basis, held, image)
            held = len(coefficients)
            projected[:held, done] = coefficients
            done += 1
        if done < count:
            continue
        values, rotation = scipy.linalg.eigh(projected[:done, :done], lower=False)
        values, rotation = values[::-1], rotation[:, ::-1].copy()
        coupling = projected[done:held, :done] @ rotation
        residuals = np.linalg.norm(coupling, axis=0)
        allowed = _TOLERANCE[like.dtype] * np.abs(values) + epsilon * np.abs(values).max()
        converged = bool((_errors(values, residuals) <= allowed)[:count].all())
        if converged or products > _PRODUCTS_PER_VALUE * (count + block):
            break
        if held + block > room and room < dimension:
            keep = (count + room - 2 * block) // 2
            _rotate(basis, rotation[:, :keep])
            waiting = held - done
            basis[keep : keep + waiting] = basis[done:held].clone()
            projected[:] = 0
            projected[:keep, :keep] = np.diag(values[:keep])
            projected[keep : keep + waiting, :keep] = coupling[:, :keep]
            done, held = keep, keep + waiting

    vectors = torch.from_numpy(rotation[:, :count].T).to(basis) @ basis[:done]
    return Eigenpairs(values[:count].copy(), vectors, residuals[:count], converged)


def _errors(values: Array, residuals: Array) -> Array:
    """Each value is off by its residual at most, or by residual² / gap once it stands apart."""
    gaps = np.abs(values[:, None] - values) - residuals
    np.fill_diagonal(gaps, np.inf)
    gap = gaps.min(axis=1) if len(values) > 1 else np.zeros(1)
    gap[-1] = 0  # nothing is known of what lies below the last
    return np.asarray(residuals**2 / np.maximum(np.maximum(gap, residuals), 1e-300))


def _append(basis: Tensor, held: int, vector: Tensor) -> Array:
    """Extend the basis by `vector`, if there is room, and return its coefficients in the basis."""
    known = basis[:held]
    length = float(vector.norm())
    coefficients = known @ vector
    vector = torch.addmv(vector, known.T, coefficients, alpha=-1)
    once = float(vector.norm())
    vector.addmv_(known.T, known @ vector, alpha=-1)  # the second pass removes the first's rounding
    remainder = float(vector.norm())
    if held == len(basis):
        return coefficients.cpu().numpy()
    if remainder > max(once / 2, torch.finfo(vector.dtype).eps * length):
        basis[held] = vector / remainder
    else:  # the basis spans an invariant subspace, so go on in a new direction
        _append(basis, held, torch.randn_like(vector))
        remainder = 0.0
    return np.append(coefficients.cpu().numpy(), remainder)


def _rotate(basis: Tensor, rotation: Array) -> None:
    """Replace the first vectors by combinations of them all, without a second basis in memory."""
    mixing = torch.from_numpy(rotation.T).to(basis)
    for columns in torch.split(basis, 2**14, dim=1):
        columns[: len(mixing)] = mixing @ columns[: len(rotation)]


def quadratures(
    multiply: Multiply, like: Tensor, *, probes: int, steps: int, together: int
) -> list[tuple[Array, Array]]:
    """Stochastic Lanczos quadrature (Ubaru, Chen and Saad, 2017): nodes and weights per probe.

    Holds three vectors for each of `together` probes. Lost orthogonality only repeats nodes and
    shares out their weight, so none is restored.
    """
    rules = []
    for start in track(range(0, probes, together), "Probing the density"):
        shape = min(together, probes - start), len(like)
        current = like.new_empty(shape).bernoulli_().sub_(0.5).mul_(2 / len(like) ** 0.5)
        previous, length = torch.zeros_like(current), like.new_zeros(shape[0], 1)
        diagonal, beside = [], []
        for _ in track(range(min(steps, len(like))), "Lanczos"):
            image = multiply(current).sub_(length * previous)
            diagonal.append((image * current).sum(1, keepdim=True))
            length = image.sub_(diagonal[-1] * current).norm(dim=1, keepdim=True)
            beside.append(length)
            previous, current = current, image.div_(length.clamp_min(torch.finfo(like.dtype).tiny))
        bands = (torch.cat(band, 1).cpu().double().numpy() for band in (diagonal, beside))
        for middle, side in zip(*bands, strict=True):
            nodes, vectors = scipy.linalg.eigh_tridiagonal(middle, side[:-1], lapack_driver="stev")
            rules.append((nodes, vectors[0] ** 2))
    return rules

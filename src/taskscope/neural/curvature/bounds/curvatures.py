"""The Fisher as a posterior sees it: a basis for each block, and the curvature along it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.neural.curvature.bounds.posterior import Posterior, rotate
from taskscope.neural.curvature.bounds.sample import Rows
from taskscope.neural.curvature.jacobians import gradients_at
from taskscope.neural.curvature.kronecker import Factors, eigenbasis, kronecker_factors
from taskscope.neural.curvature.metrics import metric, outputs_and_targets
from taskscope.neural.curvature.operators import Matrix
from taskscope.neural.curvature.problem import Problem
from taskscope.neural.training import as_batches
from taskscope.neural.training.weights import private_copy

_CURVATURE_ROWS = 10_000
_WIDEST_FACTOR = 2048  # a basis costs its side squared for every example


def fisher_diagonals(posterior: Posterior, network: nn.Module, rows: Rows) -> list[Tensor]:
    """For each block, the diagonal of the Fisher at `network` in the block's present basis."""
    return _diagonals(posterior, *_measure(posterior, network, rows))


def fisher_eigenvalues(posterior: Posterior, network: nn.Module, rows: Rows) -> Array:
    """One for each of the posterior's weights, whatever its own basis."""
    values = take_basis(private_copy(posterior), network, rows)
    return torch.cat([part.flatten() for part in values]).cpu().numpy()


def _measure(
    posterior: Posterior, network: nn.Module, rows: Rows
) -> tuple[Problem, dict[str, Factors]]:
    # The rows are in random order already.
    batches = as_batches(tuple(part[:_CURVATURE_ROWS] for part in rows), _CURVATURE_ROWS)
    problem = Problem(network, batches, posterior.log_precision.device, 1e9)
    names = [block.layer for block in posterior.blocks if block.layer is not None]
    layers: dict[str, Any] = {name: network.get_submodule(name) for name in names}
    return problem, kronecker_factors(problem, layers, Matrix("fisher"), widest=_WIDEST_FACTOR)


def take_basis(posterior: Posterior, network: nn.Module, rows: Rows) -> list[Tensor]:
    """Turn each block to the Fisher's eigenvectors at `network`, and return its eigenvalues."""
    problem, factors = _measure(posterior, network, rows)
    for block in posterior.blocks:
        if block.layer is None:
            continue
        pair = factors[block.layer]
        bases = [eigenbasis(factor)[1] for factor in (pair.gradients, pair.inputs)]
        left, right = (
            None if basis is None else basis.to(block.shift).contiguous() for basis in bases
        )
        change = rotate(block.shift.detach(), block.left, block.right, back=True)
        block.shift.data = rotate(change, left, right, back=False)
        # The best diagonal Gaussian in the new basis keeps the diagonal of the old precision.
        mixing = [_turn(old, new) for old, new in ((block.left, left), (block.right, right))]
        block.log_ratio.data = -rotate((-block.log_ratio.detach()).exp(), *mixing, back=False).log()
        block.left, block.right = left, right
    return _diagonals(posterior, problem, factors)


def _turn(old: Tensor | None, new: Tensor | None) -> Tensor | None:
    return None if new is None else (new if old is None else old.T @ new).square()


def _diagonals(posterior: Posterior, problem: Problem, factors: dict[str, Factors]) -> list[Tensor]:
    """For each block, shaped as its matrix: diag(U' G U) diag(V' A V)', for its bases U and V."""

    def diagonal(factor: Tensor, basis: Tensor | None) -> Tensor:
        if basis is None:
            return factor if factor.ndim == 1 else factor.diagonal()
        return (basis * (factor @ basis.to(factor))).sum(0).clamp_min(0)

    others = _sampled_diagonals(problem, [b.names[0] for b in posterior.blocks if b.layer is None])
    found = []
    for block in posterior.blocks:
        if block.layer is None:
            found.append(next(others).reshape(1, -1))
        else:
            pair = factors[block.layer]
            sides = diagonal(pair.gradients, block.left), diagonal(pair.inputs, block.right)
            found.append(torch.outer(*sides).to(block.shift))
    return found


def _sampled_diagonals(problem: Problem, names: list[str]) -> Iterator[Tensor]:
    """The Fisher's diagonal for weights without factors: random signs cancel the cross terms."""
    weights = [problem.named_weights[name] for name in names]
    sums, rows = [torch.zeros_like(weight) for weight in weights], 0
    for _, (inputs, labels) in zip(range(32), problem.chunks(32), strict=False):
        outputs, targets = outputs_and_targets(problem.model, inputs, labels)
        roots = torch.stack(list(metric("fisher", outputs, targets).roots()))
        direction = (roots * torch.randn_like(roots[..., :1]).sign()).sum(0)
        slopes = gradients_at(outputs, weights, direction)
        sums = [total + slope.square() for total, slope in zip(sums, slopes, strict=True)]
        rows += len(labels)
    yield from (total / rows for total in sums)

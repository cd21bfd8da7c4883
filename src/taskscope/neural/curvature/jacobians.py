"""J v, the change of a network's outputs along a change v of its weights, by first derivatives.

J' u is an ordinary backward pass. For J v there are three routes, of which the first that the
model's operations support is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from taskscope.neural.curvature.metrics import outputs_and_targets
from taskscope.neural.curvature.problem import Problem
from taskscope.neural.training.collation import take

forward_ad: Any = torch.autograd.forward_ad  # which has no annotations

Product = Callable[[Tensor], Tensor]
Route = Callable[[Problem, Any, Tensor, Tensor], Product]  # of inputs, labels and outputs


def gradients_at(outputs: Any, inputs: Sequence[Tensor], directions: Any) -> tuple[Tensor, ...]:
    """J' direction for each of `inputs`, which is zero for an unused one. The graph is kept."""
    parts = torch.autograd.grad(
        outputs, inputs, directions, retain_graph=True, materialize_grads=True
    )
    return tuple(part.detach() for part in parts)  # in torch 2.6, those zeros require gradients


def pull_back(outputs: Tensor, weights: Sequence[Tensor], direction: Tensor) -> Tensor:
    """J' direction as one flat vector. The graph is kept."""
    return torch.cat([part.reshape(-1) for part in gradients_at(outputs, weights, direction)])


def derivative(
    gradients: Sequence[Tensor | None], sizes: list[int], of: Sequence[Tensor], vector: Tensor
) -> tuple[Tensor, ...]:
    """The gradient of `gradients . vector` with respect to `of`."""
    pairs = [
        (gradient, part.view_as(gradient))
        for gradient, part in zip(gradients, torch.split(vector, sizes), strict=True)
        if gradient is not None and gradient.requires_grad
    ]
    if not pairs:
        return tuple(map(torch.zeros_like, of))
    ends, directions = zip(*pairs, strict=True)
    return gradients_at(ends, of, directions)


def transposed(problem: Problem, inputs: Any, labels: Tensor, outputs: Tensor) -> Product:
    """J' u is linear in u, so its derivative in u gives J v without another forward pass."""
    dummy = torch.zeros_like(outputs, requires_grad=True)
    pulled = torch.autograd.grad(
        outputs, problem.weights, dummy, create_graph=True, allow_unused=True
    )
    return lambda vector: derivative(pulled, problem.sizes, [dummy], vector)[0]


def forward_mode(problem: Problem, inputs: Any, labels: Tensor, outputs: Tensor) -> Product:
    """A forward pass for each product, for layers whose backward pass has no derivative."""

    def product(vector: Tensor) -> Tensor:
        parts = zip(problem.named_weights.items(), torch.split(vector, problem.sizes), strict=True)
        with forward_ad.dual_level(), torch.no_grad():
            duals = {n: forward_ad.make_dual(w.detach(), v.view_as(w)) for (n, w), v in parts}
            run = partial(torch.func.functional_call, problem.model, duals)
            found = outputs_and_targets(problem.model, inputs, labels, run)[0]
            change = forward_ad.unpack_dual(found).tangent
        return torch.zeros_like(outputs) if change is None else change

    return product


def by_rows(problem: Problem, inputs: Any, labels: Tensor, outputs: Tensor) -> Product:
    """A backward pass for each output of each row: slow, but any layer that trains has one."""

    def product(vector: Tensor) -> Tensor:
        changes = []
        for row in range(len(labels)):
            own = outputs_and_targets(problem.model, *take((inputs, labels), slice(row, row + 1)))[
                0
            ]
            one = own.new_ones(())
            changes += [pull_back(value, problem.weights, one) @ vector for value in own.flatten()]
        return torch.stack(changes).view_as(outputs)

    return product


def fastest_route(problem: Problem) -> Route:
    """The first route with u . (J v) = (J' u) . v. A missing derivative can fail silently."""
    inputs, labels = problem.sample, problem.sample_labels
    outputs = outputs_and_targets(problem.model, inputs, labels)[0]
    generator = torch.Generator().manual_seed(0)
    u = torch.randn(outputs.shape, generator=generator).to(outputs)
    v = pull_back(outputs, problem.weights, u)
    for route in (transposed, forward_mode):
        try:
            found = (u * route(problem, inputs, labels, outputs)(v)).sum()
        except RuntimeError:  # NotImplementedError is one
            continue
        if not (found - v @ v).abs() > 1e-3 * (v @ v):
            return route
    return by_rows

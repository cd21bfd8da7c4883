"""The two factors of a matrix of the weights, mean J' M J (Martens, 2020).

J is the Jacobian of one row's outputs in the weights, and M a matrix of those outputs. The loss is
cross-entropy for integer labels and mean squared error for floating-point ones.

J' u is an ordinary backward pass. For J v there are three routes, of which the first that the
model's operations support is taken.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.neural.curvature.problem import Matrix, Problem
from taskscope.neural.training import losses
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import take
from taskscope.neural.training.context import precise

forward_ad: Any = torch.autograd.forward_ad  # which has no annotations

Product = Callable[[Tensor], Tensor]
Route = Callable[[Problem, Any, Tensor, Tensor], Product]  # of inputs, labels and outputs


class Metric(NamedTuple):
    """A positive semidefinite matrix M for each row of (rows, columns) outputs."""

    apply: Callable[[Tensor], Tensor]  # M times a change of the outputs, row by row
    rank: int
    root: Callable[[int], Tensor]

    def roots(self) -> Iterator[Tensor]:
        """Vectors s, shaped as the outputs, whose outer products add up to each row's M."""
        return map(self.root, range(self.rank))


def outputs_and_targets(
    model: nn.Module, inputs: Any, labels: Tensor, through: Any = None
) -> tuple[Tensor, Tensor]:
    """The outputs as (rows, columns), with class indices or with targets of the same shape.

    Where tokens have labels, each of those tokens is a row.
    """
    outputs = forward(model, inputs, through)
    if losses.is_by_token(outputs, labels):
        return losses.token_rows(outputs, labels, shift=False)[:2]
    if labels.is_floating_point():
        rows = len(outputs)
        return outputs.reshape(rows, -1), losses.numeric_labels(outputs, labels).reshape(rows, -1)
    logits = losses.two_logits(outputs)
    return logits, losses.class_labels(logits, labels)


def metric(matrix: Matrix, outputs: Tensor, targets: Tensor) -> Metric:
    """M for (rows, columns) outputs (Martens, 2020).

    For the Fisher it is the loss's Hessian in the outputs: diag(p) - p p', or 2 I / columns. For
    the empirical Fisher it is g g', with g the loss's gradient. For the Jacobian it is e e' for one
    `logit`, or I / columns.
    """
    outputs, columns = outputs.detach(), outputs.shape[1]
    regression = targets.is_floating_point()
    if matrix.name == "fisher":
        return _scaled(outputs, 2 / columns) if regression else _softmax(outputs)
    if matrix.name == "empirical_fisher":
        if regression:
            return _rank_one(2 * (outputs - targets) / columns)
        errors = precise(outputs).softmax(1) - functional.one_hot(targets, columns)
        return _rank_one(errors.to(outputs.dtype))
    if (logit := matrix.logit) is None:
        return _scaled(outputs, 1 / columns)
    if not 0 <= logit < columns:
        raise InputError(f"logit must lie between 0 and {columns - 1}, not {logit}.")
    return _rank_one(_unit(outputs, logit))


def sampled_root(matrix: Matrix, outputs: Tensor, targets: Tensor) -> Tensor:
    """A random s whose outer product has the expectation M in each row, and 0 between rows."""
    if matrix.name == "fisher" and not targets.is_floating_point():
        chances = outputs.detach().softmax(1)
        return chances.scatter_add(1, chances.multinomial(1), -chances.new_ones(len(chances), 1))
    found = metric(matrix, outputs, targets)
    first = next(found.roots())
    if found.rank == 1:
        return first * torch.randn_like(first[:, :1]).sign()
    return first.amax() * torch.randn_like(first).sign()


def _unit(like: Tensor, column: int) -> Tensor:
    unit = torch.zeros_like(like)
    unit[:, column] = 1
    return unit


def _rank_one(root: Tensor) -> Metric:
    return Metric(lambda change: root * (root * change).sum(1, keepdim=True), 1, lambda _: root)


def _scaled(outputs: Tensor, scale: float) -> Metric:
    """M = scale I."""
    size, length = outputs.shape[1], math.sqrt(scale)
    return Metric(lambda change: scale * change, size, lambda k: length * _unit(outputs, k))


def _softmax(logits: Tensor) -> Metric:
    """M = diag(p) - p p', in double precision since it cancels for confident rows."""
    p = precise(logits).softmax(1)

    def apply(change: Tensor) -> Tensor:
        return (p * (change - (p * change).sum(1, keepdim=True))).to(logits.dtype)

    def root(column: int) -> Tensor:
        """The roots sqrt(p_c) (e_c - p) are one too many; a reflection folds the last one in."""
        last = p[:, -1:].sqrt()
        folded = last * (_unit(p, -1) - p) / (1 + last)
        return (p[:, column, None].sqrt() * (_unit(p, column) - p - folded)).to(logits.dtype)

    return Metric(apply, logits.shape[1] - 1, root)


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
            pair = take((inputs, labels), slice(row, row + 1))
            own, _ = outputs_and_targets(problem.model, *pair)
            one = own.new_ones(())
            changes += [pull_back(value, problem.weights, one) @ vector for value in own.flatten()]
        return torch.stack(changes).view_as(outputs)

    return product


def fastest_route(problem: Problem) -> Route:
    """The first route with u . (J v) = (J' u) . v. A missing derivative can fail silently."""
    inputs, labels = problem.sample, problem.sample_labels
    outputs = outputs_and_targets(problem.model, inputs, labels)[0]
    if not outputs.requires_grad:
        raise InputError("The model's outputs do not depend on its trainable weights.")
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

"""Each matrix as a product with vectors, summed over chunks of the data.

With features X, the Hessian H, and J and M as in `jacobians`, the products are X'X v, H v
(Pearlmutter, 1994) and J' M J v (Schraudolph, 2002). No matrix is formed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.core.errors import InputError, suggest
from taskscope.neural.curvature import jacobians
from taskscope.neural.curvature.jacobians import Product, Route
from taskscope.neural.curvature.problem import Problem
from taskscope.neural.training.calling import forward, pooled
from taskscope.neural.training.collation import first_tensor
from taskscope.neural.training.context import hooked
from taskscope.neural.training.losses import row_losses, scored_counts
from taskscope.neural.training.weights import trainable

OF_WEIGHTS = ("fisher", "empirical_fisher", "hessian", "jacobian")
OF_FEATURES = ("inputs", "activations")
_NO_HESSIAN = (
    "A layer of the model has no second derivative, so there is no Hessian. Use the matrix "
    "'fisher', which needs none."
)


@dataclass(frozen=True)
class Matrix:
    """Which matrix is wanted."""

    name: str
    layer: str | None = None
    logit: int | None = None


class Operator:
    """Maps vectors (count, dimension) to their products with the matrix.

    The forward pass and its graph are built once if those of all rows fit in half of the memory
    budget. Otherwise each product streams over the data.
    """

    def __init__(self, problem: Problem, matrix: Matrix) -> None:
        self.problem, self.matrix = problem, matrix
        self._route = _route(problem, matrix)
        # Each chunk's graph also holds a gradient as large as the weights.
        chunks = problem.rows / problem.chunk_rows + 1
        needed = problem.rows * problem.row_bytes + chunks * problem.size * problem.dtype.itemsize
        self._kept = list(self._products()) if needed <= problem.memory / 2 else None

    def __call__(self, vectors: Tensor) -> Tensor:
        total = torch.zeros_like(vectors)
        for product in self._kept or self._products():
            for into, vector in zip(total, vectors, strict=True):
                into += product(vector)
            del product  # frees this chunk's graph before the next is built
        if not total.isfinite().all():
            raise InputError("The curvature is not finite. Check the model's weights and inputs.")
        return total.div_(terms(self.problem, self.matrix))

    def _products(self) -> Iterator[Product]:
        problem, matrix = self.problem, self.matrix
        if matrix.name == "hessian" and problem.loss is not None:
            loss = problem.loss
            sums = (loss(problem.model, b) * int(scored_counts(b).sum()) for b in problem.batches())
            yield from (_hessian_product(problem, total) for total in sums)
        else:
            yield from (_product(problem, matrix, self._route, *one) for one in problem.chunks())


def terms(problem: Problem, matrix: Matrix) -> int:
    """What the matrix is a mean over."""
    return problem.rows if matrix.name in OF_FEATURES else problem.terms


def _route(problem: Problem, matrix: Matrix) -> Route:
    if matrix.name in OF_FEATURES or (matrix.name == "hessian" and problem.loss is not None):
        return jacobians.transposed
    if not forward(problem.model, problem.sample).requires_grad:
        raise InputError("The model's outputs do not depend on its trainable weights.")
    route = jacobians.fastest_route(problem)
    if matrix.name == "hessian" and route is not jacobians.transposed:
        raise InputError(_NO_HESSIAN)
    return route


def dimension(problem: Problem, matrix: Matrix) -> int:
    """The side of the matrix: the number of features, or of trainable weights."""
    if matrix.name in OF_FEATURES:
        return features(problem.model, matrix, problem.sample).shape[1]
    return sum(weight.numel() for weight in trainable(problem.model))


def features(model: nn.Module, matrix: Matrix, inputs: Any) -> Tensor:
    """The inputs, a layer's outputs, or by default what enters the last layer with weights."""
    if matrix.name == "inputs":
        found = first_tensor(inputs)
        return found.reshape(len(found), -1).to(torch.result_type(found, 1.0))
    modules = dict(model.named_modules(remove_duplicate=False))
    seen: dict[str, Tensor] = {}

    def keep(_module: nn.Module, *given: Any) -> None:
        seen["last"] = first_tensor(given[-1]).clone()  # a later layer may work in place

    if matrix.layer is None:
        weighted = [m for m in model.modules() if list(m.parameters(recurse=False))]
        hooks = [module.register_forward_pre_hook(keep) for module in weighted]
    elif matrix.layer in modules:
        hooks = [modules[matrix.layer].register_forward_hook(keep)]
    else:
        known = [name for name in modules if name]
        raise InputError(f"The model has no layer {matrix.layer!r}. {suggest(matrix.layer, known)}")
    with hooked(hooks), torch.no_grad():
        rows = len(forward(model, inputs))
    if "last" not in seen or len(seen["last"]) != rows:
        raise InputError("That layer gives no row of activations per example. Name another layer.")
    return pooled(seen["last"], inputs)


def feature_rows(problem: Problem, matrix: Matrix, inputs: Any, width: int) -> Tensor:
    """(rows, width): the `features`, in the precision of the problem."""
    found = features(problem.model, matrix, inputs).to(problem.dtype)
    if found.shape[1] != width:
        raise InputError(
            f"Some rows have {width} {matrix.name} and others {found.shape[1]}. Pad them alike."
        )
    return found


def _product(problem: Problem, matrix: Matrix, route: Route, inputs: Any, labels: Any) -> Product:
    """The product with one chunk's part of the sum: X' X v, H v or J' M J v (Schraudolph, 2002)."""
    if matrix.name in OF_FEATURES:
        rows = feature_rows(problem, matrix, inputs, dimension(problem, matrix))
        return lambda vector: (rows @ vector) @ rows
    outputs, targets = jacobians.outputs_and_targets(problem.model, inputs, labels)
    if matrix.name == "hessian":
        return _hessian_product(problem, row_losses(outputs, targets).sum())
    push = route(problem, inputs, labels, outputs)
    middle = jacobians.metric(matrix.name, outputs, targets, matrix.logit)
    return lambda v: jacobians.pull_back(outputs, problem.weights, middle.apply(push(v)))


def _hessian_product(problem: Problem, loss: Tensor) -> Product:
    """v -> H v, as the gradient of (the gradient of `loss`) . v (Pearlmutter, 1994)."""
    weights = problem.weights
    slopes = torch.autograd.grad(loss, weights, create_graph=True, allow_unused=True)

    def product(vector: Tensor) -> Tensor:
        try:
            parts = jacobians.derivative(slopes, problem.sizes, weights, vector)
        except RuntimeError as error:
            if "derivative for" not in str(error):
                raise
            raise InputError(_NO_HESSIAN) from error
        return torch.cat([part.reshape(-1) for part in parts])

    return product

"""Each matrix as a product with vectors, summed over chunks of the data.

With features X, the Hessian H, and J and M as in `jacobians`, the products are X'X v, H v
(Pearlmutter, 1994) and J' M J v (Schraudolph, 2002). No matrix is formed.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from taskscope.core.errors import InputError
from taskscope.neural.curvature import jacobians
from taskscope.neural.curvature.jacobians import Product
from taskscope.neural.curvature.problem import OF_FEATURES, Problem
from taskscope.neural.training.losses import row_losses, scored_counts

_NO_HESSIAN = (
    "A layer of the model has no second derivative, so there is no Hessian. Use the matrix "
    "'fisher', which needs none."
)


class Operator:
    """Maps vectors (count, dimension) to their products with the problem's matrix.

    The forward pass and its graph are built once if those of all rows fit in half of the memory
    budget. Otherwise each product streams over the data.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, name = problem, problem.matrix.name
        if name not in OF_FEATURES and (name != "hessian" or problem.loss is None):
            self._route = jacobians.fastest_route(problem)
            if name == "hessian" and self._route is not jacobians.transposed:
                raise InputError(_NO_HESSIAN)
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
        return total.div_(self.problem.terms)

    def _products(self) -> Iterator[Product]:
        problem = self.problem
        if problem.matrix.name == "hessian" and (loss := problem.loss) is not None:
            sums = (loss(problem.model, b) * int(scored_counts(b).sum()) for b in problem.batches())
            return (_hessian_product(problem, total) for total in sums)
        return (self._product(*chunk) for chunk in problem.chunks())

    def _product(self, inputs: Any, labels: Tensor) -> Product:
        """With one chunk's part of the sum: X' X v, H v or J' M J v (Schraudolph, 2002)."""
        problem, matrix = self.problem, self.problem.matrix
        if matrix.name in OF_FEATURES:
            rows = problem.feature_rows(inputs)
            return lambda vector: (rows @ vector) @ rows
        outputs, targets = jacobians.outputs_and_targets(problem.model, inputs, labels)
        if matrix.name == "hessian":
            return _hessian_product(problem, row_losses(outputs, targets).sum())
        push = self._route(problem, inputs, labels, outputs)
        middle = jacobians.metric(matrix, outputs, targets)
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

"""Every eigenvalue, from the matrix itself or from a Gram matrix, whichever is smaller."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.neural.curvature.jacobians import pull_back
from taskscope.neural.curvature.kronecker import backward_flows
from taskscope.neural.curvature.layers import (
    Layer,
    input_rows,
    only_calls,
    plain_layers,
    recording,
    row_wise,
    weights_of,
)
from taskscope.neural.curvature.metrics import metric, outputs_and_targets
from taskscope.neural.curvature.operators import (
    OF_FEATURES,
    Matrix,
    Operator,
    dimension,
    feature_rows,
)
from taskscope.neural.curvature.problem import Problem
from taskscope.neural.training.collation import take

# Maps an eigenvector of the Gram matrix R R' to one of R' R, up to its length.
Lift = Callable[[Tensor], Tensor]

_COPIES = 4  # of a symmetric matrix, while it is diagonalized
_ROWS_AT_ONCE = 256


def all_eigenpairs(problem: Problem, matrix: Matrix, top: int) -> tuple[Tensor, Tensor]:
    """All eigenvalues, largest first, and up to `top` eigenvectors as rows.

    Every matrix but the Hessian is R' R / n for some R, so it shares its nonzero eigenvalues with
    R R' / n. Vectors of zero eigenvalues are then left out.
    """
    side = dimension(problem, matrix)
    # The tokens of a sequence share a graph, so R cannot be built one row at a time.
    whole = matrix.name == "hessian" or (problem.tokens and matrix.name not in OF_FEATURES)
    gram_side = side if whole else problem.rows * _roots_per_row(problem, matrix)
    _check_room(problem, _COPIES * min(side, gram_side) ** 2)
    if side <= gram_side:
        values, vectors = torch.linalg.eigh(_dense(problem, matrix, side))
        return values.flip(0), vectors.flip(1)[:, :top].T.contiguous()
    gram, lift = _gram(problem, matrix, side, gram_side)
    values, vectors = torch.linalg.eigh(gram.div_(problem.rows))
    values, vectors = values.flip(0), vectors.flip(1)
    found = min(top, int((values > 1e-12 * values[0]).sum()))
    lifted = values.new_zeros(found, side)
    for row, vector in zip(lifted, vectors.T, strict=False):
        row += lift(vector)
    everything = torch.cat([values.clamp_min(0), values.new_zeros(side - gram_side)])
    return everything, lifted / lifted.norm(dim=1, keepdim=True)


def _check_room(problem: Problem, numbers: int) -> None:
    if 8 * numbers > problem.memory:
        raise InputError(
            f"The exact spectrum needs {8 * numbers / 1e9:.2g} GB, and the memory budget is "
            f"{problem.memory / 1e9:.2g} GB. Use fewer rows, another method, or a larger budget."
        )


def _roots_per_row(problem: Problem, matrix: Matrix) -> int:
    if matrix.name in OF_FEATURES:
        return 1
    outputs, targets = outputs_and_targets(problem.model, problem.sample, problem.sample_labels)
    return metric(matrix.name, outputs, targets, matrix.logit).rank


def _dense(problem: Problem, matrix: Matrix, side: int) -> Tensor:
    """(side, side): R' R / n for a matrix of features, else the operator applied to I."""
    total = torch.zeros(side, side, dtype=problem.dtype, device=problem.device)
    if matrix.name in OF_FEATURES:
        for rows in _root_rows(problem, matrix, side):
            total.addmm_(rows.T, rows, alpha=1 / problem.rows)
        return total
    multiply = Operator(problem, matrix)
    for rows in track(torch.split(total.fill_diagonal_(1), _ROWS_AT_ONCE), "Building the matrix"):
        rows.copy_(multiply(rows))
    return total


def _root_rows(problem: Problem, matrix: Matrix, side: int) -> Iterator[Tensor]:
    """The rows of R, a few at a time."""
    for inputs, labels in problem.chunks():
        if matrix.name in OF_FEATURES:
            yield feature_rows(problem, matrix, inputs, side)
            continue
        for row in track(range(len(labels)), "Jacobians"):
            one = take((inputs, labels), slice(row, row + 1))
            outputs, targets = outputs_and_targets(problem.model, *one)
            for root in metric(matrix.name, outputs, targets, matrix.logit).roots():
                yield pull_back(outputs, problem.weights, root)[None]


def _gram(problem: Problem, matrix: Matrix, side: int, gram_side: int) -> tuple[Tensor, Lift]:
    """R R', which has the nonzero eigenvalues of the matrix R'R, and the map u -> R'u.

    R is (gram_side, side). That map turns an eigenvector of R R' into one of R'R, up to its length.
    """
    if matrix.name not in OF_FEATURES:
        layers = plain_layers(problem.model, problem.sample)
        dense = {name: layers[name] for name in row_wise(problem.model, layers, problem.sample)}
        covered = sum(len(weights_of(layer)) for layer in dense.values()) == len(problem.weights)
        if covered and problem.rows * problem.row_bytes <= problem.memory:
            return _dense_layer_gram(problem, matrix, dict(sorted(dense.items())))
    _check_room(problem, gram_side * (side + _COPIES * gram_side))
    roots = torch.empty(gram_side, side, dtype=problem.dtype, device=problem.device)
    filled = 0
    for rows in _root_rows(problem, matrix, side):
        roots[filled : filled + len(rows)] = rows
        filled += len(rows)
    return roots @ roots.T, lambda vector: vector @ roots


def _dense_layer_gram(
    problem: Problem, matrix: Matrix, layers: dict[str, Layer]
) -> tuple[Tensor, Lift]:
    """A dense layer's row of R is g (x) a, so its Gram matrix is (g g') * (a a'), with no R."""
    inputs: list[Any] = []  # by chunk and layer: (rows, inputs)
    flows: list[Any] = []  # by chunk and layer: (rows, roots, outputs)
    for batch, labels in problem.chunks():
        with recording(layers) as calls:
            outputs, targets = outputs_and_targets(problem.model, batch, labels)
        entering, leaving = only_calls(calls)
        inputs.append(list(map(input_rows, layers.values(), entering)))
        by_layer = zip(*backward_flows(outputs, targets, leaving, matrix), strict=True)
        flows.append([torch.stack(by_root, 1) for by_root in by_layer])
    inputs, flows = ([*map(torch.cat, zip(*part, strict=True))] for part in (inputs, flows))

    rows, roots, _ = flows[0].shape
    gram = flows[0].new_zeros(rows, roots, rows, roots)
    for a, g in zip(inputs, flows, strict=True):
        gram.addcmul_(torch.einsum("nro,mso->nrms", g, g), (a @ a.T)[:, None, :, None])

    def lift(vector: Tensor) -> Tensor:
        parts: dict[int, Tensor] = {}
        for layer, a, g in zip(layers.values(), inputs, flows, strict=True):
            block = torch.einsum("nr,nro->on", vector.reshape(rows, roots), g) @ a
            columns = torch.split(block, layer.weight.shape[1], dim=1)
            parts.update(zip(map(id, weights_of(layer)), columns, strict=True))
        return torch.cat([parts[id(weight)].reshape(-1) for weight in problem.weights])

    return gram.reshape(rows * roots, -1), lift

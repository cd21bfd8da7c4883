"""The four ways to a spectrum. Each returns the fields of `Spectrum` that it can fill.

Lanczos and the density need only products with the matrix, and Kronecker factors one pass over the
data. Every matrix but the Hessian is R'R / n for some R, so the exact route diagonalizes R'R or
R R', whichever is smaller. Warnings come as texts by their codes.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.core.progress import track
from taskscope.neural.curvature import kronecker
from taskscope.neural.curvature.jacobians import metric, outputs_and_targets, pull_back
from taskscope.neural.curvature.kronecker import Layer
from taskscope.neural.curvature.lanczos import quadratures, top_eigenpairs
from taskscope.neural.curvature.operators import Operator
from taskscope.neural.curvature.problem import OF_FEATURES, Problem
from taskscope.theory.spectra.inputs import Sloppiness, without_rounding

Measure = Callable[[Array], Sloppiness]
# Maps an eigenvector of the Gram matrix R R' to one of R' R, up to its length.
Lift = Callable[[Tensor], Tensor]

_COPIES = 4  # of a symmetric matrix, while it is diagonalized
_ROWS_AT_ONCE = 256


def _columns(rows: Tensor) -> Array:
    return rows.cpu().numpy().T


def _vector_room(problem: Problem, least: int) -> int:
    """How many vectors fit in the half of the budget that graphs leave."""
    each = problem.side * problem.dtype.itemsize
    if least * each > problem.memory / 2:
        raise InputError(
            f"This needs {least} vectors of {problem.side:,} numbers, and so a memory budget "
            f"of {2 * least * each / 1e9:.2g} GB, not {problem.memory / 1e9:.2g} GB. Raise it, "
            "ask for fewer eigenvalues, or freeze some layers."
        )
    return int(problem.memory / 2 // each)


def by_lanczos(problem: Problem, measure: Measure, top: int) -> dict[str, Any]:
    """The `top` eigenpairs, from products with the matrix alone."""
    # The answer and a few products are held beside the basis.
    room = _vector_room(problem, 2 * top + 16) - top - 4
    like = problem.zeros(problem.side)
    found = top_eigenpairs(Operator(problem), like, top, room=min(room, 4 * top + 80))
    values = without_rounding(found.values, torch.finfo(problem.dtype).eps)
    measured = measure(values)
    # Negative eigenvalues can be stiff too.
    if problem.matrix.name == "hessian" and top < problem.side:
        measured = dataclasses.replace(measured, complete=False)
    unsettled = "Lanczos did not converge; see the residuals. A larger memory budget helps."
    return {
        "eigenvalues": values,
        "eigenvectors": _columns(found.vectors),
        "residuals": found.residuals,
        "sloppiness": measured,
        "warnings": {"not_converged": not found.converged and unsettled},
    }


def exactly(problem: Problem, measure: Measure, top: int) -> dict[str, Any]:
    """Every eigenvalue, and the `top` eigenvectors."""
    found, vectors = _all_eigenpairs(problem, top)
    values = without_rounding(found.cpu().numpy(), torch.finfo(problem.dtype).eps)
    return {
        "eigenvalues": values,
        "eigenvectors": _columns(vectors),
        "trace": float(values.sum()),
        "sloppiness": measure(values),
    }


def by_factors(problem: Problem, measure: Measure, top: int) -> dict[str, Any]:
    """The spectrum of the layers' blocks G (x) A.

    With G u = g u and A v = a v, a block has the eigenvalue g a and the eigenvector u v', read row
    by row.
    """
    layers = kronecker.plain_layers(problem.model, problem.sample)
    if not layers:
        raise InputError(
            "The model has no dense or convolutional layer with trainable weights of its own, so "
            "it has no Kronecker factors. Use the method 'lanczos' or 'density'."
        )
    _vector_room(problem, top)
    factors = kronecker.kronecker_factors(problem, layers)
    epsilon = torch.finfo(problem.dtype).eps
    bases, blocks = [], []
    for pair in factors.values():
        (left, outward), (right, inward) = map(kronecker.eigenbasis, pair)
        bases.append((outward, inward))
        sides = (without_rounding(side.cpu().numpy(), epsilon) for side in (left, right))
        blocks.append(np.outer(*sides))
    values = np.concatenate([block.ravel() for block in blocks])
    order = np.argsort(-values, kind="stable")

    vectors = torch.zeros(min(top, len(order)), problem.size, dtype=problem.dtype)
    starts = np.cumsum([0, *(block.size for block in blocks)])
    for rank, index in enumerate(order[:top]):
        owner = int(np.searchsorted(starts, index, side="right")) - 1
        layer, shape = list(layers.values())[owner], blocks[owner].shape
        places = np.unravel_index(index - starts[owner], shape)
        block = torch.outer(*map(_basis_vector, bases[owner], places, shape))
        vectors[rank] = kronecker.as_vector(problem, {layer: block})

    measured = dataclasses.replace(measure(values), complete=len(values) == problem.size)
    return {
        "eigenvalues": values[order],
        "eigenvectors": _columns(vectors),
        "factors": {name: (g.cpu().numpy(), a.cpu().numpy()) for name, (g, a) in factors.items()},
        "trace": float(values.sum()),
        "sloppiness": measured,
        "warnings": _omissions(problem, layers, bases),
    }


def _basis_vector(basis: Tensor | None, place: Any, side: int) -> Tensor:
    return (torch.arange(side) == place).double() if basis is None else basis[:, place].cpu()


def _omissions(problem: Problem, layers: dict[str, Any], bases: list[Any]) -> dict[str, object]:
    covered = {id(weight) for layer in layers.values() for weight in kronecker.weights_of(layer)}
    left = {n: w.numel() for n, w in problem.named_weights.items() if id(w) not in covered}
    wide = [n for n, pair in zip(layers, bases, strict=True) if any(b is None for b in pair)]
    return {
        "weights_left_out": left
        and f"{sum(left.values()):,} of {problem.size:,} weights have no Kronecker factors and are "
        f"left out: {listing(left)}. The methods 'lanczos' and 'density' cover them.",
        "diagonal_factor": wide
        and f"To fit the memory budget, a factor of {listing(wide)} was cut to its diagonal.",
    }


def as_density(problem: Problem, measure: Measure, probes: int, steps: int) -> dict[str, Any]:
    """Gauss quadratures from `probes` random vectors, as nodes with the eigenvalues they count.

    A node of weight w stands for w dimension / probes eigenvalues.
    """
    side, together = problem.side, _vector_room(problem, 5) // 5
    multiply, like = Operator(problem), problem.zeros(side)
    rules = quadratures(multiply, like, probes=probes, steps=steps, together=together)
    nodes, weights = map(np.concatenate, zip(*rules, strict=True))
    order = np.argsort(-nodes)
    nodes, counts = nodes[order], weights[order] * side / probes
    scale = measure(nodes[:1])
    ratios = np.abs(nodes) / scale.threshold
    stiff = float(counts[ratios >= 1].sum())
    strength = float((counts * (1 + np.log1p(ratios)))[ratios >= 1].sum())
    measured = dataclasses.replace(
        scale, effective_dimension=round(stiff), strength=strength, decades=None, complete=True
    )
    # A Gauss rule's count is right to within the nodes on either side of the threshold
    # (Chebyshev, Markov and Stieltjes).
    uncertain = 0.0
    for points, masses in rules:
        crossings = np.flatnonzero(np.diff(np.abs(points) >= scale.threshold))
        uncertain += float(masses[np.union1d(crossings, crossings + 1)].sum()) * side / probes
    rough = (
        f"{steps} Lanczos steps do not resolve eigenvalues near {scale.threshold:.2g}, where "
        "stiffness begins, so the effective dimension is rough. Raise steps, or use "
        "Kronecker factors."
    )
    return {
        "eigenvalues": nodes,
        "counts": counts,
        "trace": float(nodes @ counts),
        "sloppiness": measured,
        "warnings": {"unresolved": uncertain > stiff and rough},
    }


def _all_eigenpairs(problem: Problem, top: int) -> tuple[Tensor, Tensor]:
    """All eigenvalues, largest first, and up to `top` eigenvectors as rows.

    Every matrix but the Hessian is R' R / n for some R, so it shares its nonzero eigenvalues with
    R R' / n. Vectors of zero eigenvalues are then left out.
    """
    side, matrix = problem.side, problem.matrix
    # The tokens of a sequence share a graph, so R cannot be built one row at a time.
    whole = matrix.name == "hessian" or (problem.tokens and matrix.name not in OF_FEATURES)
    gram_side = side if whole else problem.rows * _roots_per_row(problem)
    _check_room(problem, _COPIES * min(side, gram_side) ** 2)
    if side <= gram_side:
        values, vectors = torch.linalg.eigh(_dense(problem))
        return values.flip(0), vectors.flip(1)[:, :top].T.contiguous()
    gram, lift = _gram(problem, gram_side)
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


def _roots_per_row(problem: Problem) -> int:
    if problem.matrix.name in OF_FEATURES:
        return 1
    outputs, targets = outputs_and_targets(problem.model, problem.sample, problem.sample_labels)
    return metric(problem.matrix, outputs, targets).rank


def _dense(problem: Problem) -> Tensor:
    """(side, side): R' R / n for a matrix of features, else the operator applied to I."""
    total = problem.zeros(problem.side, problem.side)
    if problem.matrix.name in OF_FEATURES:
        for rows in _root_rows(problem):
            total.addmm_(rows.T, rows, alpha=1 / problem.rows)
        return total
    multiply = Operator(problem)
    for rows in track(torch.split(total.fill_diagonal_(1), _ROWS_AT_ONCE), "Building the matrix"):
        rows.copy_(multiply(rows))
    return total


def _root_rows(problem: Problem) -> Iterator[Tensor]:
    """The rows of R, a few at a time."""
    if problem.matrix.name in OF_FEATURES:
        yield from (problem.feature_rows(inputs) for inputs, _ in problem.chunks())
        return
    for row in track(problem.chunks(1), "Jacobians", total=problem.rows):
        outputs, targets = outputs_and_targets(problem.model, *row)
        for root in metric(problem.matrix, outputs, targets).roots():
            yield pull_back(outputs, problem.weights, root)[None]


def _gram(problem: Problem, gram_side: int) -> tuple[Tensor, Lift]:
    """R R', which has the nonzero eigenvalues of the matrix R'R, and the map u -> R'u.

    R is (gram_side, side). That map turns an eigenvector of R R' into one of R'R, up to its length.
    """
    if problem.matrix.name not in OF_FEATURES:
        layers = kronecker.plain_layers(problem.model, problem.sample)
        names = sorted(kronecker.row_wise(problem.model, layers, problem.sample))
        covered = sum(len(kronecker.weights_of(layers[name])) for name in names)
        if covered == len(problem.weights) and problem.rows * problem.row_bytes <= problem.memory:
            return _dense_layer_gram(problem, {name: layers[name] for name in names})
    _check_room(problem, gram_side * (problem.side + _COPIES * gram_side))
    roots = problem.zeros(gram_side, problem.side)
    filled = 0
    for rows in _root_rows(problem):
        roots[filled : filled + len(rows)] = rows
        filled += len(rows)
    return roots @ roots.T, lambda vector: vector @ roots


def _dense_layer_gram(problem: Problem, layers: dict[str, Layer]) -> tuple[Tensor, Lift]:
    """A dense layer's row of R is g (x) a, so its Gram matrix is (g g') * (a a'), with no R."""
    inputs: list[Any] = []  # by chunk and layer: (rows, inputs)
    flows: list[Any] = []  # by chunk and layer: (rows, roots, outputs)
    for batch, labels in problem.chunks():
        entering, by_root = kronecker.signals(problem, layers, batch, labels)
        inputs.append(list(map(kronecker.input_rows, layers.values(), entering)))
        flows.append([torch.stack(of_layer, 1) for of_layer in zip(*by_root, strict=True)])
    inputs, flows = ([*map(torch.cat, zip(*part, strict=True))] for part in (inputs, flows))

    rows, roots, _ = flows[0].shape
    gram = flows[0].new_zeros(rows, roots, rows, roots)
    for a, g in zip(inputs, flows, strict=True):
        gram.addcmul_(torch.einsum("nro,mso->nrms", g, g), (a @ a.T)[:, None, :, None])

    def lift(vector: Tensor) -> Tensor:
        blocks = {
            layer: torch.einsum("nr,nro->on", vector.reshape(rows, roots), g) @ a
            for layer, a, g in zip(layers.values(), inputs, flows, strict=True)
        }
        return kronecker.as_vector(problem, blocks)

    return gram.reshape(rows * roots, -1), lift

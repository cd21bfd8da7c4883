"""The spectrum of a network's curvature, by the method that the caller picks or by our defaults.

With J a row's Jacobian of the outputs in the weights and p its probabilities, a classifier's Fisher
matrix is the mean of J'(diag p - p p')J. Its few large eigenvalues are the stiff directions (Yang,
Mao and Chaudhari, arXiv 2110.14163).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import scipy.linalg
import torch
from numpy.typing import ArrayLike
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, number
from taskscope.core.errors import InputError, Notice, notices
from taskscope.neural.curvature import routes
from taskscope.neural.curvature.kronecker import Layer
from taskscope.neural.curvature.problem import (
    OF_FEATURES,
    OF_WEIGHTS,
    BatchNorm,
    Matrix,
    Problem,
    twice_differentiable,
    working_copy,
)
from taskscope.neural.training.batches import Data, as_batches
from taskscope.neural.training.calling import forward
from taskscope.neural.training.context import Device, resolve_device, seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import Loss
from taskscope.neural.training.networks import perceptron
from taskscope.neural.training.storing import StoredResult, record
from taskscope.theory.spectra.inputs import Sloppiness, check_scale, sloppiness

MatrixName = Literal["fisher", "empirical_fisher", "hessian", "jacobian", "inputs", "activations"]
Method = Literal["lanczos", "exact", "kronecker", "density"]

_ROUTES = {"lanczos": routes.by_lanczos, "exact": routes.exactly, "kronecker": routes.by_factors}
_MODAL = (BatchNorm, nn.modules.dropout._DropoutNd)
_WAS_TRAINING = (
    "The model was in training mode. It was measured in evaluation mode: dropout off, and batch "
    "norm with its running statistics."
)
_WHOLE = 2**62  # arrays go in as one batch, and are cut to fit the budget
_EXACT_SIDE = 2500


record("sloppiness")(Sloppiness)


class Overlap(NamedTuple):
    """From 0 for orthogonal subspaces to 1 for one inside the other, and what chance gives."""

    value: float
    chance: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum(StoredResult, kind="spectrum"):
    """Eigenvalues of a mean over rows, largest first."""

    _page = "neural.spectrum"
    _left_out = ("eigenvectors", "factors")

    matrix: str
    method: str
    eigenvalues: Array
    # (dimension, top) unit columns, over the trainable weights in the order of
    # `model.parameters()`. A density has none.
    eigenvectors: Array | None = field(default=None, repr=False)
    # Lanczos: a true eigenvalue lies at most this far from each of ours.
    residuals: Array | None = field(default=None, repr=False)
    # Density: about how many of the matrix's eigenvalues each of ours stands for.
    counts: Array | None = field(default=None, repr=False)
    # Kronecker: by layer, the factors (G, A) of its block. A vector is a diagonal matrix.
    factors: dict[str, tuple[Array, Array]] | None = field(default=None, repr=False)
    trace: float | None = None  # None for Lanczos, which sees only the top
    sloppiness: Sloppiness
    warnings: tuple[Notice, ...] = ()

    @property
    def rows(self) -> int:
        """How many rows, or labeled tokens, the matrix is a mean over."""
        return self.sloppiness.rows

    @property
    def dimension(self) -> int:
        """The side of the matrix."""
        return self.sloppiness.dimension

    def overlap(self, other: Spectrum | ArrayLike, *, top: int | None = None) -> Overlap:
        """|U'V|² / k between our `top` eigenvectors U and those of `other`.

        `other` may also be a vector, or an array of columns, such as the change of the weights in
        training. k is the smaller of the two subspaces' dimensions.
        """
        ours = self._top(top)
        if isinstance(other, Spectrum):
            theirs = other._top(top)
        else:
            given = np.asarray(other, dtype=float)
            if given.ndim not in (1, 2) or not np.isfinite(given).all() or not given.any():
                raise InputError("Give a spectrum, or finite directions that are not all zero.")
            theirs = scipy.linalg.orth(given.reshape(len(given), -1))
        if len(ours) != len(theirs):
            raise InputError(
                f"These directions have {len(theirs):,} entries and ours have {len(ours):,}. "
                "Compare subspaces of the same weights or features."
            )
        smaller, larger = sorted([ours.shape[1], theirs.shape[1]])
        return Overlap(float(((ours.T @ theirs) ** 2).sum() / smaller), larger / len(ours))

    def _top(self, top: int | None) -> Array:
        held = 0 if self.eigenvectors is None else self.eigenvectors.shape[1]
        if self.eigenvectors is None or not 0 < (held if top is None else top) <= held:
            raise InputError(
                f"This spectrum holds {held} eigenvectors. Ask for no more, or compute it with a "
                "larger top and any method but 'density'."
            )
        return self.eigenvectors[:, :top]


@torch.inference_mode(False)
def spectrum(
    model: nn.Module,
    data: Data,
    matrix: MatrixName = "fisher",
    top: int = 20,
    *,
    method: Method = "lanczos",
    loss: Loss | None = None,
    layer: str | None = None,
    logit: int | None = None,
    precision: float | None = None,
    probes: int = 8,
    steps: int = 100,
    memory: float = 2e9,
    device: Device = None,
    seed: int = 0,
) -> Spectrum:
    """The eigenvalues of a network's curvature, for the mean loss over `data`.

    The loss is cross-entropy for integer labels and mean squared error for floating-point ones.
    Where tokens have labels, it is the mean over those tokens, as a language model's own is.
    The work is done on a copy of `model` in evaluation mode, over its trainable weights.

    With J a row's (outputs, weights) Jacobian and p its probabilities, a classifier's Fisher matrix
    is the mean of J'(diag p - pp')J (Yang, Mao and Chaudhari, arXiv 2110.14163).

    The empirical Fisher is the mean outer product of the loss's gradient, and "jacobian" that of
    J'J. Inputs and activations give the mean of xx', uncentered. Only the Hessian needs second
    derivatives, and its `top` are the most positive.

    Lanczos' values are good to about 1e-5 in single precision. "exact" takes about 7,000 weights,
    or except for the Hessian that many rows x (classes - 1). "kronecker" takes dense and ungrouped
    convolutional layers, and no Hessian. "density" is stochastic, and gives quadrature nodes with
    their `counts`.

    Parameters
    ----------
    data
        (X, y), or a Dataset or DataLoader that gives the same rows on every pass.
    matrix
        "fisher", "empirical_fisher" or "hessian"; or the correlation of the logits' "jacobian",
        of the "inputs" or of the "activations".
    top
        How many eigenvectors to return, and for Lanczos how many eigenvalues.
    method
        "lanczos" finds the largest eigenvalues, "exact" all of them at small sizes, "kronecker"
        approximates all from the dense and convolutional layers, and "density" estimates how
        many there are of each size.
    loss
        (model, batch) -> mean loss, for the Hessian. By default the model's own, if it has one.
    layer
        For activations, the module whose outputs count. By default, the last layer's inputs.
    logit
        For the Jacobian, which output. By default, the mean over all of them.
    precision
        Of the prior that stiffness is measured against. By default one over the weights' mean
        square, and 1 for inputs and activations.
    probes, steps
        For the density, the number of random vectors and of Lanczos steps from each.
    memory
        The budget in bytes for graphs and vectors, beside the model and the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ts.neural.pretrain_backbone((X, y), steps=60)
    >>> ts.neural.spectrum(model, (X, y), "inputs", top=2).eigenvalues.round(2).tolist()
    [61.39, 2.1]
    """
    wanted = Matrix(matrix, layer, logit, loss)
    _check_options(wanted, method, top=top, probes=probes, steps=steps, memory=memory)
    if loss is not None and matrix != "hessian":
        raise InputError(
            f"The matrix {matrix!r} is defined by the model's outputs, and not by a loss. Use loss "
            "with the matrix 'hessian'."
        )
    twin = working_copy(model, device, torch.float64 if method == "exact" else None)
    with seeded(seed, device=resolve_device(None, twin)), twice_differentiable(twin):
        problem = Problem(twin, as_batches(data, _WHOLE), wanted, memory)
        side, rows = problem.side, problem.terms
        if precision is None:
            precision = 1.0 if matrix in OF_FEATURES else _own_precision(problem)
        check_scale(rows, precision)
        measure = partial(sloppiness, rows=rows, precision=precision, dimension=side)

        if method == "density":
            found = routes.as_density(problem, measure, probes, steps)
        else:
            found = _ROUTES[method](problem, measure, min(top, side))
        doubts = {} if matrix in ("jacobian", *OF_FEATURES) else _loss_doubts(problem, matrix)
    training = any(isinstance(module, _MODAL) and module.training for module in model.modules())
    texts = {"evaluation_mode": training and _WAS_TRAINING, **doubts, **found.pop("warnings", {})}
    return Spectrum(matrix=matrix, method=method, warnings=notices(texts), **found)


def _check_options(matrix: Matrix, method: str, **positive: float) -> None:
    choice("matrix", matrix.name, OF_WEIGHTS + OF_FEATURES)
    choice("method", method, get_args(Method))
    for name, amount in positive.items():
        number(name, amount, low=1)
    if matrix.layer is not None and matrix.name != "activations":
        raise InputError(
            "layer chooses whose activations count. Use it with the matrix 'activations'."
        )
    if matrix.logit is not None and matrix.name != "jacobian":
        raise InputError("logit chooses an output's Jacobian. Use it with the matrix 'jacobian'.")
    if method == "kronecker" and matrix.name in ("hessian", *OF_FEATURES):
        raise InputError(
            f"The matrix {matrix.name!r} has no Kronecker factors. Use the matrix 'fisher', or "
            "another method."
        )


def _loss_doubts(problem: Problem, matrix: str) -> dict[str, object]:
    """Signs that the loss which we assume is not the one that the model was trained with."""
    if problem.loss is not None:
        message = (
            "The model's own loss is not the plain cross-entropy or squared error that this matrix "
            "assumes. The matrix 'hessian' is of its own loss."
        )
        return {"other_loss": matrix != "hessian" and message}
    labels = problem.sample_labels
    if labels.is_floating_point():
        message = (
            "The labels are floating-point, so the loss is mean squared error. If their zeros and "
            "ones are classes, give one integer for each row."
        )
        return {"squared_error": (labels * (1 - labels) == 0).all() and message}
    outputs = forward(problem.model, problem.sample).detach().reshape(len(labels), -1)
    shares = outputs.shape[1] == 1 or (outputs.sum(1) - 1).abs().max() < 1e-4
    message = "The outputs look like probabilities, but are read as logits. Return logits instead."
    squashed = shares and outputs.min() >= 0 and outputs.max() <= 1
    return {"probabilities": squashed and message}


def _own_precision(problem: Problem) -> float:
    squares = sum(float(w.detach().cpu().double().square().sum()) for w in problem.weights)
    return problem.size / squares if squares else 1.0


def trained_perceptron(
    X: Array, y: Array, groups: Array | None, hidden: list[int], device: str | None, seed: int
) -> tuple[nn.Module, Array]:
    """A perceptron stopped early on a fifth of the rows, and the labels in the form it learned."""
    if y.shape != (len(X),):
        raise InputError(f"X has {len(X):,} rows, but the labels have the shape {y.shape}.")
    measured = y.dtype.kind == "f"
    y = (y - y.mean()) / (y.std() or 1) if measured else np.unique(y, return_inverse=True)[1]
    units = np.arange(len(y)) if groups is None else groups
    units = np.unique(units, return_inverse=True)[1]
    units = units if units.max() else np.arange(len(y))
    held = np.random.default_rng(seed).permutation(units.max() + 1)[units] % 5 == 0
    network = perceptron(X[0].size, 1 if measured else int(y.max()) + 1, hidden=hidden, seed=seed)
    fitted, validation = (X[~held], y[~held]), (X[held], y[held])
    options: dict[str, Any] = {"batch_size": 64, "device": device, "seed": seed}
    train(network, fitted, validation=validation, patience=10, epochs=100, steps=5000, **options)
    return network, y


def default_method(network: nn.Module, matrix: str) -> Method:
    """Exact for a small network; else Kronecker factors where they apply, and else Lanczos."""
    if matrix != "activations" and sum(w.numel() for w in network.parameters()) <= _EXACT_SIDE:
        return "exact"
    has_factors = any(isinstance(module, Layer) for module in network.modules())
    return "kronecker" if has_factors and matrix not in ("hessian", "activations") else "lanczos"

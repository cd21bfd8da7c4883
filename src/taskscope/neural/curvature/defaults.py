"""The network and the method of a spectrum, for a caller who names neither."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.neural.curvature.spectra import Method
from taskscope.neural.training import perceptron, train

_EXACT_SIDE = 2500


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
    factored = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    has_factors = any(isinstance(module, factored) for module in network.modules())
    return "kronecker" if has_factors and matrix not in ("hessian", "activations") else "lanczos"

"""Low-rank noisy teachers, whose relatedness is set apart from their noise.

Task k labels a standard normal x by the argmax of U_k V_k x plus noise. V_k has orthonormal rows,
and V_0 V_1' = relatedness I (after Ndirango and Lee, arXiv 1910.13593).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, number, numbers, per_task, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result

Activation = Literal["linear", "relu"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Teachers(Result):
    """A target's teacher and a source's. A label is the argmax of the logits plus noise."""

    inputs: Array  # (2, rank, features), with orthonormal rows
    outputs: Array  # (2, classes, rank): orthonormal columns times the singular values
    noise: float  # the variance added to each logit
    activation: Activation

    @property
    def weights(self) -> Array:
        """The end-to-end matrices of linear teachers, (2, classes, features)."""
        if self.activation != "linear":
            raise InputError("A ReLU teacher is no single matrix. Use simulate_benefit for it.")
        return np.asarray(self.outputs @ self.inputs)

    def sample(
        self, rows: int, *, task: int = 0, clean: bool = False, seed: int = 0
    ) -> tuple[Array, Array]:
        """Standard normal rows and their labels, for task 0 (the target) or 1."""
        task = count("task", task, low=0, high=1)
        rng = seeded_rng(seed, task, int(clean))
        X = rng.standard_normal((count("rows", rows), self.inputs.shape[2]))
        hidden = X @ self.inputs[task].T
        if self.activation == "relu":
            hidden = math.sqrt(2) * np.maximum(hidden, 0)  # keeps the mean square at 1
        logits = hidden @ self.outputs[task].T
        if not clean:
            logits += math.sqrt(self.noise) * rng.standard_normal(logits.shape)
        return X, logits.argmax(axis=1)


def make_teachers(
    *,
    features: int,
    classes: int,
    relatedness: float,
    rank: int | None = None,
    signal: Any = 1.0,
    noise: float | None = None,
    decay: bool = False,
    activation: Activation = "linear",
    seed: int = 0,
) -> Teachers:
    """Draw two teachers whose input directions have cosine `relatedness`, mode by mode.

    Task k has the logits U_k V_k x, with U_k (classes, rank) and V_k (rank, features), where
    V_k V_k' = I and V_0 V_1' = relatedness I. After Ndirango and Lee (arXiv 1910.13593).

    Parameters
    ----------
    rank
        From 1 to `classes`, the default. Below that, the outputs are drawn among the class
        contrasts, so that no signal is lost in a shift of all logits. At full rank each teacher
        loses a different direction that way, which leaves one mode less related than the rest.
    signal
        The singular value, per task with the target first, or one for both.
    noise
        The variance added to each logit; 1 / features by default. The label fidelity of a
        linear teacher of full rank is signal / sqrt(signal^2 + noise).
    decay
        Let the singular values fall as exp(-j), adding up to `signal`.
    activation
        "relu" puts a ReLU between the input directions and the outputs.

    Examples
    --------
    >>> ts.theory.make_teachers(features=8, classes=3, relatedness=0.5).weights.shape
    (2, 3, 8)
    """
    features, classes = count("features", features), count("classes", classes, low=2)
    rank = classes if rank is None else count("rank", rank, high=classes)
    cosine = number("relatedness", relatedness, low=-1, high=1)
    signals = numbers("signal", per_task("signal", signal, 2), low=0, strict=True)
    choice("activation", activation, ["linear", "relu"])
    if 2 * rank > features:
        raise InputError(
            f"Two teachers of rank {rank} need at least {2 * rank} features, but there are "
            f"{features}. Raise features, or lower the rank or the number of classes."
        )
    rng = seeded_rng(seed)
    own, other = np.split(orthonormal(rng.standard_normal((features, 2 * rank))).T, 2)
    outputs = rng.standard_normal((2, classes, rank))
    if rank < classes:
        outputs -= outputs.mean(axis=1, keepdims=True)
    falling = np.exp(-np.arange(rank))
    profile = falling / falling.sum() if decay else np.ones(rank)
    return Teachers(
        inputs=np.array([own, cosine * own + math.sqrt(1 - cosine**2) * other]),
        outputs=orthonormal(outputs) * signals[:, None, None] * profile,
        noise=1 / features if noise is None else number("noise", noise, low=0),
        activation=activation,
    )


def orthonormal(matrices: Array) -> Array:
    """The nearest matrices with orthonormal rows or columns: uniform ones, from Gaussian ones."""
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return np.asarray(left @ right)

"""The equilibrium surface: F(a, b) = min R + a D + b C on a grid, with its derivatives.

R, D and C are those of `objective`. At a minimum dF/da = D and dF/db = C, and since F is a minimum
of planes, its second derivatives are symmetric and concave (Gao and Chaudhari, arXiv 2002.12406).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.checks import count, numbers
from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.progress import track
from taskscope.neural.energy.objective import COLLAPSED_RATE, Relaxation, Weights, accuracy, measure
from taskscope.neural.energy.representation import Representation, journal, prepare, starting_model
from taskscope.neural.training.batches import Data
from taskscope.neural.training.checkpoints import conforming
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.optimizers import check_counts, default_rate, in_steps
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.weights import own_state, private_copy, restore

_STEPS, _RATE = 1000, 3e-3
_PROBE = 1.25  # the factor by which a weight is raised and lowered for a derivative
_SLACK = 0.02  # of the free energy
_DERIVATIVE_SLACK = 0.25  # of the largest second derivative, with each scaled by its two weights
_POINT = {"terms": tuple[float, float, float], "hessian": list[list[float]]}


@dataclass(frozen=True, kw_only=True, eq=False)
class FreeEnergySurface(StoredResult, kind="free-energy surface"):
    """Trained representations: a row per distortion weight a, a column per classification weight b.

    Attributes
    ----------
    rate, distortion, classification_loss
        R, D and C per training row. D and C are the first derivatives of F by a and b.
    hessian
        (rows, columns, 2, 2) second derivatives [[dD/da, dD/db], [dC/da, dC/db]], each measured
        on its own. At a true equilibrium the matrix is symmetric and negative semidefinite.
    validation_loss, accuracy
        C and the accuracy on the validation rows; NaN without such rows.
    """

    _page = "neural.free_energy"
    _derived = ("free_energy", "specific_heat", "iso_slope")

    distortion_weights: Array
    classification_weights: Array
    rate: Array
    distortion: Array
    classification_loss: Array
    hessian: Array
    validation_loss: Array
    accuracy: Array
    warnings: tuple[Notice, ...]
    outputs: dict[Any, int] = field(repr=False)  # the classifier's output for each class
    settings: dict[str, Any] = field(repr=False)
    _models: dict[tuple[float, float], Representation] = field(repr=False)

    @property
    def free_energy(self) -> Array:
        """F = R + a D + b C."""
        weighted = self.distortion_weights[:, None] * self.distortion
        weighted = weighted + self.classification_weights * self.classification_loss
        return np.asarray(self.rate + weighted)

    @property
    def specific_heat(self) -> Array:
        """(rows, columns, 2): -a^2 dD/da and -b^2 dC/db.

        The weights are inverse temperatures, so these are how fast D and C grow with temperature.
        """
        weights = np.meshgrid(self.distortion_weights, self.classification_weights, indexing="ij")
        return np.asarray(-(np.stack(weights, -1) ** 2) * self.hessian.diagonal(0, 2, 3))

    @property
    def iso_slope(self) -> Array:
        """db/da along which C stays the same: -(dC/da) / (dC/db). NaN where b does not lower C."""
        by_distortion, by_own = self.hessian[..., 1, 0], self.hessian[..., 1, 1]
        return np.asarray(-by_distortion / np.where(by_own < 0, by_own, np.nan))

    def model(self, distortion_weight: float, classification_weight: float) -> Representation:
        """The representation that was trained at this point of the grid."""
        for point, model in self._models.items():
            if np.allclose(point, (distortion_weight, classification_weight), rtol=1e-9, atol=0):
                return model
        raise InputError(
            f"({distortion_weight}, {classification_weight}) is not on the grid. Choose from "
            f"{self.distortion_weights.tolist()} and {self.classification_weights.tolist()}."
        )


def free_energy(
    data: Data,
    *,
    distortion_weights: float | Sequence[float] = (0.5, 2.0, 8.0),
    classification_weights: float | Sequence[float] = (2.0, 8.0, 32.0),
    model: Representation | None = None,
    latent: int = 16,
    steps: int | None = None,
    epochs: int | None = None,
    probe_steps: int = 500,
    batch_size: int = 64,
    draws: int = 2,
    lr: float | None = None,
    validation: float | Data = 0.2,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> FreeEnergySurface:
    """Trade a code's rate R against its distortion D and its classification loss C.

    R is the KL from the code to a standard normal, in nats. D is the squared error of the decoded
    input, summed over its features. C is cross-entropy, or for float labels summed squared error.

    Each pair of weights gives F(a, b) = min R + a D + b C (Gao and Chaudhari, arXiv 2002.12406).
    The result's arrays have a row for each a and a column for each b.

    The `specific_heat` is -a^2 dD/da and -b^2 dC/db, and `iso_slope` is db/da at constant C.

    Parameters
    ----------
    data
        (X, y), a Dataset or a DataLoader, with inputs of one shape.
    distortion_weights, classification_weights
        A copy of the model is trained to minimize R + a D + b C for each pair (a, b).
    model, latent
        Your own `Representation`, or else the size of the default one's code.
    steps, epochs, lr
        Of Adam at each point: by default 1,000 steps at 0.003, and less for a pretrained model.
    probe_steps
        Updates in each of the four runs that go on from a point with one weight changed. These
        give the second derivatives, and 0 leaves them out.
    draws
        Of the code, for each row of a batch.
    validation
        The share of rows to hold out, or data.
    checkpoint
        A safetensors file to resume from, replaced after each point.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.free_energy((X, y), distortion_weights=2, steps=5, probe_steps=0).rate.shape
    (1, 3)
    """
    check_counts(1, latent=latent)
    check_counts(0, probe_steps=probe_steps)
    axes = (
        _axis(distortion_weights, "distortion_weights"),
        _axis(classification_weights, "classification_weights"),
    )
    relax = Relaxation(batch_size, draws, default_rate(lr, _RATE, model), seed)
    (task,), held = prepare({"data": data}, validation, "shared", seed)
    steps = count("steps", in_steps(epochs, steps, len(task) / batch_size, _STEPS))
    start, whole = starting_model(model, [task], latent, seed, device), [(task, 1.0)]
    settings = {"steps": steps, "probe_steps": probe_steps, **vars(relax), "rows": len(task)}
    file = journal(checkpoint, "free-energy", start, [task, *held], {**settings, "grid": axes})
    points = list(itertools.product(*(axis.tolist() for axis in axes)))
    # At a weight of zero, the difference reaches a little way toward the next one.
    reach = [(_PROBE - 1) * min(axis[axis > 0], default=1.0) for axis in axes]

    def second_derivatives(fitted: Representation, point: Weights) -> Array:
        """Differences of (D, C) between runs that go on from `fitted` on the same draws.

        The ends w / r and w r make the difference exact both for a line and for 1 / w.
        """
        hessian = np.full((2, 2), np.nan)
        for axis, weight in enumerate(point if probe_steps else ()):
            ends = (weight / _PROBE, weight * _PROBE) if weight else (0.0, reach[axis])
            losses = []
            for end in ends:
                probe = private_copy(fitted)
                relax(probe, whole, (point[0], end) if axis else (end, point[1]), probe_steps, 1)
                losses.append(measure(probe, whole)[1:])
            hessian[:, axis] = np.subtract(losses[1], losses[0]) / (ends[1] - ends[0])
        return hessian

    models = {point: private_copy(start).eval() for point in points}
    with file.saved(content=list[dict[str, Any]]) as saved:
        done: list[dict[str, Any]] = saved["content"] if saved else []
        for point, found in zip(points[: len(done)], done, strict=True):
            restore(models[point], conforming(found, **_POINT, validation=list[float])["model"])
    for point in track(points[len(done) :], "Free energy"):
        fitted = models[point]
        relax(fitted, whole, point, steps, 0)
        found = {
            "model": own_state(fitted),
            "terms": measure(fitted, whole),
            "hessian": second_derivatives(fitted, point).tolist(),
            "validation": [np.nan, np.nan],
        }
        for rows in held:
            loss = measure(fitted, [(rows, 1.0)], decode=False)[2]
            found["validation"] = [loss, accuracy(fitted, rows)]
        done.append(found)
        file.write(content=done)

    terms, hessian, scores = (
        np.reshape([found[name] for found in done], (*map(len, axes), *shape))
        for name, shape in (("terms", [3]), ("hessian", [2, 2]), ("validation", [2]))
    )
    warnings = surface_warnings(np.array(points), terms.reshape(-1, 3), hessian.reshape(-1, 2, 2))
    return FreeEnergySurface(
        distortion_weights=axes[0],
        classification_weights=axes[1],
        rate=terms[..., 0],
        distortion=terms[..., 1],
        classification_loss=terms[..., 2],
        hessian=hessian,
        validation_loss=scores[..., 0],
        accuracy=scores[..., 1],
        warnings=warnings,
        outputs=task.outputs,
        settings=settings,
        _models=models,
    )


def _axis(values: Any, name: str) -> Array:
    """The distinct `values` in rising order, which must be finite and 0 or more."""
    axis = np.unique(numbers(name, values, low=0))
    count(f"The number of {name}", len(axis))
    return axis


def surface_warnings(points: Array, terms: Array, hessians: Array) -> tuple[Notice, ...]:
    """`points` are (n, 2) weights, `terms` (n, 3) values of R, D and C, `hessians` (n, 2, 2)."""
    collapsed = terms[:, 0] < COLLAPSED_RATE
    # F is a minimum over models, so no other point's model may do better at this point's weights.
    energies = np.column_stack([np.ones(len(points)), points]) @ terms.T
    beaten = energies.min(axis=1) < (1 - _SLACK) * energies.diagonal()
    scaled = np.nan_to_num(hessians) * points[:, :, None] * points[:, None, :]
    slack = _DERIVATIVE_SLACK * np.abs(scaled).max(axis=(1, 2))
    uneven = np.abs(scaled[:, 0, 1] - scaled[:, 1, 0]) > slack
    convex = np.linalg.eigvalsh((scaled + scaled.swapaxes(1, 2)) / 2)[:, -1] > slack

    def named(where: Mask) -> str:
        return ", ".join(f"({a:g}, {b:g})" for a, b in points[where])

    unsettled, noisy = named(beaten & ~collapsed), named((uneven | convex) & ~collapsed)
    texts = {
        "collapsed": collapsed.any()
        and f"The code holds nothing of the input at {named(collapsed)}. Raise the weights, or "
        "scale the inputs up.",
        "not_at_equilibrium": unsettled
        and f"A model from elsewhere on the grid has a lower free energy at {unsettled}, so "
        "training stopped short there. Raise steps.",
        "noisy_derivatives": noisy
        and f"The second derivatives at {noisy} are not symmetric and concave, as they would be at "
        "equilibrium. Raise steps, probe_steps or batch_size before relying on them.",
    }
    return notices(texts)

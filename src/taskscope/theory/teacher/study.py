"""Learning curves, a phase diagram and the table of takeaways, with simulations beside them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count, entries, generator, number, per_task
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import plain
from taskscope.core.progress import track
from taskscope.theory.teacher.aligned import AlignedDynamics, aligned_dynamics
from taskscope.theory.teacher.online import train_online
from taskscope.theory.teacher.takeaways import Cell, Claim, takeaways
from taskscope.theory.teacher.teachers import Activation, make_teachers

_STRIDE = 5  # every fifth point of an axis is simulated
_STEPS = 400
_MOST_CLASSES = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Simulated:
    """Means over runs, on the grid of the theory; NaN at the points that were not simulated."""

    mean: Array
    standard_error: Array


@dataclass(frozen=True, slots=True, kw_only=True)
class Phase:
    """The benefit with infinite data, when the student alone is halfway down its curve."""

    time: float
    relatedness: Array
    source_fidelity: Array
    benefit: Array  # (source fidelities, relatedness)
    simulated: Simulated


@dataclass(frozen=True, slots=True, kw_only=True)
class TeacherStudy:
    """Exact curves with their simulations, the phase diagram, and the claims on finite data."""

    _page: ClassVar[str] = "theory.teacher"

    settings: dict[str, Any]
    dynamics: AlignedDynamics
    simulated: dict[str, Simulated]  # by the name of the field of `dynamics`
    phase: Phase
    cells: tuple[Cell, ...]
    claims: tuple[Claim, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, **plain(self), "dynamics": self.dynamics.to_dict()}


@takes_scheduler
def teacher_study(
    *,
    classes: int = 4,
    relatedness: float = 0.8,
    label_fidelity: Any = (0.95, 0.95),
    init: float = 0.01,
    depth: int = 2,
    features: int = 32,
    rows: Any = (100, 400),
    rank: int | None = None,
    teacher: Activation = "linear",
    student: Activation = "linear",
    runs: int = 5,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
) -> TeacherStudy:
    """What a source does for a classifier, with infinite data and with `rows` (target, source).

    The arguments up to `depth` are those of `aligned_dynamics`, whose curves are checked by
    training real weights. The rest set up `simulate_benefit` for the table of takeaways; `rank`
    is classes - 1 by default. With no runs there is theory only, and no table. `scheduler`, the
    address of a Dask scheduler or a client, spreads the runs over its cluster.

    The model is from Ndirango and Lee (arXiv 1910.13593).
    """
    classes, depth = count("classes", classes, low=2), count("depth", depth, low=2)
    relatedness = number("relatedness", relatedness, low=-1, high=1)
    fidelity = per_task("label_fidelity", label_fidelity, 2, high=1)
    own, available = (count("rows", size) for size in entries("rows", rows, 2))
    init, runs = number("init", init, low=1e-8, high=1), count("runs", runs, low=0)
    rank = classes - 1 if rank is None else rank
    choice("student", student, ["linear", "relu"])
    choice("teacher", teacher, ["linear", "relu"])
    if fidelity[0] < 0.01:
        raise InputError("The target's labels are pure noise. Give a fidelity of at least 0.01.")
    if runs == 1:
        raise InputError("One run has no standard error. Give runs=2 or more, or runs=0.")
    if runs and classes > _MOST_CLASSES:
        raise InputError(f"Simulate at most {_MOST_CLASSES} classes, or give runs=0.")
    if runs:  # refuses an impossible rank before the long work
        make_teachers(features=features, classes=classes, rank=rank, relatedness=0, seed=seed)
    common: dict[str, Any] = {"classes": classes, "init": init, "depth": depth}

    def theory(cosine: float, labels: Any, times: Any) -> AlignedDynamics:
        return aligned_dynamics(relatedness=cosine, label_fidelity=labels, times=times, **common)

    def simulate(cosine: float, labels: Any, times: Array) -> Array:
        """(runs, 2, times). Equal run numbers share teachers and test rows."""
        # Steps are small against both the rise of the curve and its stiffness at the end.
        steps = min(max(_STEPS, math.ceil(2 * depth * times[-1])), 20 * _STEPS)

        def run(index: int) -> Array:
            return train_online(
                relatedness=cosine,
                fidelity=np.array(labels),
                times=times,
                steps=steps,
                rng=generator(seed, index),
                **common,
            )

        return np.array(run_jobs(run, range(runs), "Simulating", jobs=jobs))

    scout = theory(0, fidelity[0], np.geomspace(0.1, 1e7, 400))
    fall = np.abs(scout.loss - scout.loss[0])
    halfway = float(f"{scout.times[np.argmax(fall >= fall[-1] / 2)]:.2g}")
    times = np.linspace(0, 2.5 * halfway, 61)
    curves = np.full((2, max(runs, 2), 2, len(times)), np.nan)
    axis = np.linspace(0, 1, 11)
    saved = np.full((max(runs, 2), len(axis), len(axis)), np.nan)
    if runs:
        for curve, labels in zip(curves, (fidelity, fidelity[:1]), strict=True):
            curve[..., ::_STRIDE] = simulate(relatedness, labels, times[::_STRIDE])
        alone = simulate(0, fidelity[:1], np.array([halfway]))[:, 1, 0]
        for i, j in track(_STRIDE * np.argwhere(np.ones((3, 3))), "Simulating"):
            shared = simulate(axis[j], (fidelity[0], axis[i]), np.array([halfway]))
            saved[:, i, j] = alone - shared[:, 1, 0]

    finite: dict[str, Any] = {"features": features, "rank": rank, "rows": (own, available)}
    finite |= {"teacher": teacher, "student": student, "runs": runs, "seed": seed}
    pair = (float(fidelity[0]), float(fidelity[1]))
    cells, claims = (
        takeaways(classes=classes, fidelity=pair, width=max(16, 2 * classes), jobs=jobs, **finite)
        if runs
        else ((), ())
    )
    benefits = [[theory(r, (pair[0], f), halfway).benefit[0] for r in axis] for f in axis]
    return TeacherStudy(
        settings={**common, "relatedness": relatedness, "label_fidelity": pair, **finite},
        dynamics=theory(relatedness, fidelity, times),
        simulated={
            prefix + name: _summarize(curve[:, part])
            for prefix, curve in zip(("", "alone_"), curves, strict=True)
            for part, name in enumerate(("singular_value", "loss"))
        },
        phase=Phase(
            time=halfway,
            relatedness=axis,
            source_fidelity=axis,
            benefit=np.array(benefits),
            simulated=_summarize(saved),
        ),
        cells=cells,
        claims=claims,
    )


def _summarize(runs: Array) -> Simulated:
    error = runs.std(axis=0, ddof=1) / math.sqrt(len(runs))
    return Simulated(mean=runs.mean(axis=0), standard_error=error)

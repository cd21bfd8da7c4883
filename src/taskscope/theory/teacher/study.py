"""Learning curves, a phase diagram and the table of takeaways, with simulations beside them.

The table tests the claims of Ndirango and Lee (arXiv 1910.13593) on how the benefit depends on
relatedness, the source's noise and the data's size.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from taskscope.core.arrays import Array
from taskscope.core.checks import among, choice, count, entries, number, per_task, seeded_rng
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import Result
from taskscope.core.progress import track
from taskscope.theory.teacher.aligned import AlignedDynamics, aligned_dynamics, finite_alignment
from taskscope.theory.teacher.simulator import signal_for, simulate_benefit, train_online
from taskscope.theory.teacher.teachers import Activation, make_teachers

_STRIDE = 5  # every fifth point of an axis is simulated
_STEPS = 400
_MOST_CLASSES = 200
_RELATEDNESS = (0.0, 0.5, 0.9, 1.0)
_NEAR_ZERO = 0.05  # nats; the published benefits that are called zero reach 0.048


@dataclass(frozen=True, slots=True, kw_only=True)
class Simulated:
    """Means over runs, on the grid of the theory; NaN at the points that were not simulated."""

    mean: Array
    standard_error: Array


@dataclass(frozen=True, slots=True)
class Phase:
    """The benefit with infinite data, when the student alone is halfway down its curve."""

    time: float
    relatedness: Array
    source_fidelity: Array
    benefit: Array  # (source fidelities, relatedness)
    simulated: Simulated


@dataclass(frozen=True, slots=True, kw_only=True)
class TeacherStudy(Result):
    """Exact curves with their simulations, the phase diagram, and the claims on finite data."""

    _page = "theory.teacher"

    settings: dict[str, Any]
    dynamics: AlignedDynamics
    simulated: dict[str, Simulated]  # by the name of the field of `dynamics`
    phase: Phase
    cells: tuple[Cell, ...]
    claims: tuple[Claim, ...]

    def to_dict(self) -> dict[str, Any]:
        return self._plain(dynamics=self.dynamics.to_dict())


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

    Examples
    --------
    >>> ts.theory.teacher_study(classes=2, runs=0).phase.benefit.shape
    (11, 11)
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

        case = {"relatedness": cosine, "fidelity": np.array(labels), "times": times, **common}

        def run(index: int) -> Array:
            return train_online(**case, steps=steps, rng=seeded_rng(seed, index))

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
    training = {"classes": classes, "width": max(16, 2 * classes), "jobs": jobs, **finite}
    cells, claims = takeaways(pair, **training) if runs else ((), ())
    benefits = [[theory(r, (pair[0], f), halfway).benefit[0] for r in axis] for f in axis]
    return TeacherStudy(
        settings={**common, "relatedness": relatedness, "label_fidelity": pair, **finite},
        dynamics=theory(relatedness, fidelity, times),
        simulated={
            prefix + name: _summarize(curve[:, part])
            for prefix, curve in zip(("", "alone_"), curves, strict=True)
            for part, name in enumerate(("singular_value", "loss"))
        },
        phase=Phase(halfway, axis, axis, np.array(benefits), _summarize(saved)),
        cells=cells,
        claims=claims,
    )


def _summarize(runs: Array) -> Simulated:
    error = runs.std(axis=0, ddof=1) / math.sqrt(len(runs))
    return Simulated(mean=runs.mean(axis=0), standard_error=error)


class _Case(NamedTuple):
    relatedness: float
    label_fidelity: tuple[float, float]
    rows: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Cell:
    """The fall in the least clean loss over time. Pairs are (target, source)."""

    relatedness: float
    label_fidelity: tuple[float, float]
    rows: tuple[int, int]
    ideal: float  # from `finite_alignment`
    benefit: float
    standard_error: float
    accuracy_benefit: float
    unfinished: float


@dataclass(frozen=True, slots=True)
class Claim:
    """A published takeaway, and the quantity that tests it, with its 95% interval."""

    claim: str
    quantity: str
    value: float
    low: float
    high: float
    finding: Literal["holds", "fails", "unclear"]


def takeaways(
    fidelity: tuple[float, float], rows: tuple[int, int], **simulation: Any
) -> tuple[tuple[Cell, ...], tuple[Claim, ...]]:
    """Vary the given case: a source half as faithful, 8 times the target's rows, and so on."""
    noisy, abundant = (fidelity[0], fidelity[1] / 2), (8 * rows[0], rows[1])
    grid = itertools.product((rows, abundant), (fidelity, noisy), _RELATEDNESS)
    cases = [_Case(relatedness, labels, sizes) for sizes, labels, relatedness in grid]
    base = _Case(1.0, fidelity, rows)
    small_source = base._replace(rows=(rows[0], math.ceil(rows[1] / 4)))
    noise_only = base._replace(label_fidelity=(0.05, fidelity[1]))
    cells: list[Cell] = []
    saved: dict[_Case, Array] = {}
    for case in track(list(dict.fromkeys([*cases, small_source, noise_only])), "Training students"):
        given = case._asdict() | simulation
        signal = signal_for(np.array(case.label_fidelity))
        found = among(simulate_benefit, given, signal=signal, noise=1.0)
        saved[case] = found.alone_loss.min(axis=1) - found.loss.min(axis=1)
        ideal = among(finite_alignment, given).benefit
        measured = found.benefit, found.standard_error, found.accuracy_benefit, found.unfinished
        cells.append(Cell(*case, ideal, *measured))

    def at(**change: Any) -> Array:
        return saved[base._replace(**change)]

    claims = (
        _claim(
            "An unrelated source has no effect", "benefit at relatedness 0", at(relatedness=0), 0
        ),
        _claim(
            "An unrelated source harms more when it is clean",
            "noisy minus clean source, at relatedness 0",
            at(relatedness=0, label_fidelity=noisy) - at(relatedness=0),
        ),
        _claim(
            "The benefit rises with relatedness",
            "relatedness 0.5 minus 0",
            at(relatedness=0.5) - at(relatedness=0),
        ),
        _claim(
            "A cleaner source helps more",
            "clean minus noisy source, at relatedness 1",
            at() - at(label_fidelity=noisy),
        ),
        _claim(
            "A larger source helps more",
            "all minus a quarter of its rows, at relatedness 1",
            at() - saved[small_source],
        ),
        _claim(
            "With abundant target rows the benefit is small",
            "benefit at 8 times the rows and relatedness 1",
            at(rows=abundant),
            _NEAR_ZERO,
        ),
        _claim(
            "A target of nearly pure noise gains nothing",
            "benefit at label fidelity 0.05 and relatedness 1",
            saved[noise_only],
            _NEAR_ZERO,
        ),
    )
    return tuple(cells), claims


def _claim(claim: str, quantity: str, runs: Array, within: float | None = None) -> Claim:
    """The quantity is claimed to be positive, or else to lie `within` this much of zero."""
    value = float(runs.mean())
    reach = float(stdtrit(len(runs) - 1, 0.975) * runs.std(ddof=1) / math.sqrt(len(runs)))
    low, high = value - reach, value + reach
    if within is None:
        holds, fails = low > 0, high < 0
    else:
        holds, fails = abs(value) + reach <= within, abs(value) - reach > within
    finding: Any = "holds" if holds else "fails" if fails else "unclear"
    return Claim(claim, quantity, value, low, high, finding)

"""Learning curves over a range of settings, and the search among them for how to use a source."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice, listing, refuse_unknown
from taskscope.core.parallel import run_jobs
from taskscope.core.plain import Result, plain
from taskscope.theory.sgd.curve import SGDCurve, sgd_curve
from taskscope.theory.sgd.settings import threads

_KEYWORDS = inspect.signature(sgd_curve).parameters
_SOURCE_KEYWORDS = ("source_samples_per_feature", "source_noise", "source_weight")
_SHORT_RUN = 300


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SGDSweep(Result):
    """One curve for each of `points`, or None where it diverges or is impossible.

    `values` lists what each setting took. The summaries have one axis per setting, or a single
    axis if the settings moved together, and are NaN where there is no curve.
    """

    _page = "theory.sgd_sweep"
    _derived = ("final_error", "best_error", "best_step")
    _left_out = ("values", "shape")

    values: dict[str, list[Any]]
    shape: tuple[int, ...]
    points: tuple[dict[str, Any], ...]
    curves: tuple[SGDCurve | None, ...]
    warnings: tuple[Notice, ...]

    @property
    def final_error(self) -> Array:
        """Each curve's test error at its last step."""
        return self._summary(lambda curve: curve.test_error[-1])

    @property
    def best_error(self) -> Array:
        """Each curve's least test error."""
        return self._summary(lambda curve: curve.best_error)

    @property
    def best_step(self) -> Array:
        """The step of each curve's least test error."""
        return self._summary(lambda curve: curve.best_step)

    def _summary(self, read: Callable[[SGDCurve], float]) -> Array:
        found = [np.nan if curve is None else read(curve) for curve in self.curves]
        return np.array(found, dtype=float).reshape(self.shape)

    def columns(self) -> dict[str, list[Any]]:
        """All curves as one long table, with a row for each point and step."""
        return long_table(zip(self.points, self.curves, strict=True))

    def to_dict(self) -> dict[str, Any]:
        points = [{name: _stored(value) for name, value in at.items()} for at in self.points]
        return self._plain(points=points)


@takes_scheduler
def sgd_sweep(
    vary: Mapping[str, Iterable[Any]],
    /,
    *,
    together: bool = False,
    scheduler: Any = None,
    **settings: Any,
) -> SGDSweep:
    """Solve `sgd_curve(**settings)` at every combination of the values in `vary`.

    Any keyword of `sgd_curve` can vary. With two tasks, single numbers for `samples_per_feature`
    and `noise` are the target's, and the source has `source_samples_per_feature`, `source_noise`
    and `source_weight`. With `together`, the first values form one point, the second values the
    next, and so on. All points share their random numbers, so differences between them are smooth.
    A point that diverges or is impossible gets a warning, unless every point does.
    `scheduler`, the address of a Dask scheduler or a client, spreads the points over its cluster.

    Examples
    --------
    >>> given = {"samples_per_feature": 2, "noise": 0.5, "ridge": 0, "init_variance": 0.01}
    >>> ts.theory.sgd_sweep({"lr": [0.1, 0.2]}, **given, steps=2).final_error.round(2).tolist()
    [0.12, 0.11]
    """
    values = _check_values(vary, settings)
    lengths = tuple(len(column) for column in values.values())
    if together and len(set(lengths)) > 1:
        raise InputError(f"Settings that vary together need as many values each, not {lengths}.")
    rows = zip(*values.values(), strict=True) if together else itertools.product(*values.values())
    points = tuple(dict(zip(values, row, strict=True)) for row in rows)
    calls = [_keywords(settings, point) for point in points]

    # Light points share the cores between them. A heavy one takes them all, within its memory.
    jobs = threads(settings.get("jobs", -1))
    light = scheduler is not None or all(_is_light(call) for call in calls)

    def attempt(call: dict[str, Any]) -> SGDCurve | InputError:
        try:
            call["jobs"] = 1 if light else jobs
            return sgd_curve(**call)
        except InputError as error:
            return error.with_traceback(None)  # a traceback would hold on to the solver's arrays

    outcomes = run_jobs(attempt, calls, "Sweeping", jobs=jobs if light else 1)
    failures = [outcome for outcome in outcomes if isinstance(outcome, InputError)]
    if len(failures) == len(outcomes):
        raise failures[0]
    warnings = []
    for point, outcome in zip(points, outcomes, strict=True):
        where = describe(point)
        if isinstance(outcome, InputError):
            warnings.append(Notice("no_curve", None, f"No curve at {where}. {outcome}"))
        else:
            warnings += [Notice(n.code, None, f"At {where}: {n.message}") for n in outcome.warnings]
    return SGDSweep(
        values=values,
        shape=lengths[:1] if together else lengths,
        points=points,
        curves=tuple(None if isinstance(one, InputError) else one for one in outcomes),
        warnings=tuple(warnings),
    )


def long_table(curves: Iterable[tuple[Mapping[str, Any], SGDCurve | None]]) -> dict[str, list[Any]]:
    """Curves one below the other, each beside the values that tell it from the rest."""
    blocks = [
        {name: [_stored(value)] * len(curve.step) for name, value in point.items()}
        | {name: values.tolist() for name, values in curve.columns().items()}
        for point, curve in curves
        if curve is not None
    ]
    names = dict.fromkeys(name for block in blocks for name in block)
    return {
        name: [cell for block in blocks for cell in block.get(name, [None] * len(block["step"]))]
        for name in names
    }


def describe(point: Mapping[str, Any]) -> str:
    """A point of a sweep as text, such as "lr=0.1, ridge=2"."""
    return ", ".join(f"{name}={label(value)}" for name, value in point.items())


def label(value: Any) -> str:
    """A setting's value as text, with floats to four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(_stored(value))


def _stored(value: Any) -> Any:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else plain(value)


def _check_values(
    vary: Mapping[str, Iterable[Any]], settings: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """The values of each varied setting as a list. Unknown and missing settings are refused."""
    if not isinstance(vary, Mapping) or not vary:
        raise InputError('Say what to vary, such as {"lr": [0.1, 0.2, 0.4]}.')
    refuse_unknown("There is no setting", [*vary, *settings], [*_KEYWORDS, *_SOURCE_KEYWORDS])
    required = [name for name, keyword in _KEYWORDS.items() if keyword.default is keyword.empty]
    if missing := [name for name in required if name not in vary and name not in settings]:
        raise InputError(f"Give or vary {listing(missing)} too.")
    values = {}
    for name, given in vary.items():
        values[name] = list(given) if np.iterable(given) and not isinstance(given, str) else []
        if not values[name]:
            raise InputError(f"To vary {name}, give a list of its values.")
    return values


def _keywords(settings: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `sgd_curve` at one point."""
    call = {**settings, **point}
    sizes = settings.get("samples_per_feature")
    if not ("source_samples_per_feature" in call or _is_pair(sizes)):
        if unused := [name for name in _SOURCE_KEYWORDS if name in call]:
            raise InputError(f"{unused[0]} needs a source: give samples_per_feature as a pair.")
        return call
    for name in ("samples_per_feature", "noise"):
        fixed = settings.get(name, call[name])
        target, source = fixed if _is_pair(fixed) else (fixed, fixed)
        if name in point:
            target, source = point[name] if _is_pair(point[name]) else (point[name], source)
        call[name] = (target, call.pop(f"source_{name}", source))
    if "source_weight" in call:
        weights = call.get("task_weights")
        if weights is not None and not _is_pair(weights):
            raise InputError("source_weight replaces a schedule of task_weights. Give only one.")
        call["task_weights"] = (1.0 if weights is None else weights[0], call.pop("source_weight"))
    return call


def _is_pair(value: Any) -> bool:
    return np.asarray(value, dtype=object).shape == (2,)


def _is_light(call: Mapping[str, Any]) -> bool:
    try:
        small = call["steps"] <= _SHORT_RUN and (call.get("paths") or 0) <= 4096
    except TypeError:  # not numbers, which `sgd_curve` will say
        return False
    return bool(small and not call.get("runs"))

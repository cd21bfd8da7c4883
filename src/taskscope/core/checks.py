"""Checks of plain arguments. Each names the mistake, and most return the value in one form."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, suggest

T = TypeVar("T")


def numbers(
    name: str, value: Any, *, low: float = -math.inf, high: float = math.inf, strict: bool = False
) -> Array:
    """`value` as finite floats from `low` to `high`; `strict` leaves `low` itself out."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers only, in a regular shape.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds a missing or infinite value. Give finite numbers.")
    wrong = array[(array <= low if strict else array < low) | (array > high)]
    if wrong.size:
        bounds = [f"{'above' if strict else 'at least'} {low:g}"] if low > -math.inf else []
        bounds += [f"at most {high:g}"] if high < math.inf else []
        raise InputError(f"{name} must be {' and '.join(bounds)}, but got {wrong.flat[0]:g}.")
    return array


def number(
    name: str, value: Any, *, low: float = -math.inf, high: float = math.inf, strict: bool = False
) -> float:
    """`value` as one finite float. Text and truth values are not taken for numbers."""
    if isinstance(value, str | bool) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, but got {value!r}.")
    array = numbers(name, value, low=low, high=high, strict=strict)
    if array.ndim:
        raise InputError(f"{name} must be one number, but got {array.size}.")
    return float(array)


def count(name: str, value: Any, *, low: int = 1, high: float = math.inf) -> int:
    """`value` as a whole number from `low` to `high`."""
    whole = number(name, value, low=low, high=high)
    if not whole.is_integer():
        raise InputError(f"{name} must be a whole number, but got {whole:g}.")
    return int(value)  # not `whole`, as a float would round a large seed


def choice(name: str, value: T, choices: Sequence[str]) -> T:
    """`value`, which must be one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
    return value


def seeded_rng(seed: int, *stream: int) -> np.random.Generator:
    """The random stream that `seed` and the path `stream` name."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number, at least 0, but got {seed!r}.")
    return np.random.default_rng(np.random.SeedSequence(int(seed), spawn_key=stream))


def entries(name: str, value: Any, tasks: int) -> list[Any]:
    """One entry per task; a single number stands for all of them."""
    if not np.iterable(value):
        return [value] * tasks
    items = list(value)
    if len(items) != tasks:
        raise InputError(
            f"{name} needs one entry for each of the {tasks} tasks, with the target first, "
            f"but has {len(items)}."
        )
    return items


def per_task(name: str, value: Any, tasks: int, *, high: float = math.inf) -> Array:
    """One number per task."""
    return np.array([number(name, one, low=0, high=high) for one in entries(name, value, tasks)])


def among(make: Callable[..., T], arguments: Mapping[str, Any], **others: Any) -> T:
    """Call `make` with those of a function's `locals()` that it takes, and with `others`.
    If both take `**options`, those are handed on."""
    names = inspect.signature(make).parameters.keys() & arguments.keys()
    taken = {name: arguments[name] for name in names}
    return make(**taken.pop("options", {}), **taken | others)


def check_settings(*, confidence: Any, seed: Any, jobs: Any, margin: Any = 0.0) -> None:
    """Refuse, before any long work, a setting of a judging function that is out of range."""
    if not (isinstance(confidence, Real) and 0.5 <= float(confidence) < 1):
        raise InputError(f"confidence={confidence!r} must be from 0.5 to below 1, such as 0.95.")
    if not (isinstance(margin, Real) and 0 <= float(margin) < 1):
        raise InputError(f"margin={margin!r} must be a share from 0 to below 1, such as 0.01.")
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"seed={seed!r} must be a whole number from 0 to {2**32 - 1}.")
    if jobs is not None and not (isinstance(jobs, Integral) and jobs != 0):
        raise InputError(f"jobs={jobs!r} must be a number of workers, or -1 for every core.")

"""Import an optional dependency, or say how to install it; and compile loops with numba."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from taskscope.core.errors import InputError

F = TypeVar("F", bound=Callable[..., object])


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, *, extra: str) -> Any:
    """Return the imported `module`, which the named extra of taskscope installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name or module!r}, which is not installed. "
            f'In your clone of taskscope, run: pip install ".[{extra}]"'
        ) from error


def jit(function: F) -> F:
    """`function` compiled at its first call, cached on disk, and free of the interpreter lock.

    Sums may be reordered, but NaN and infinity survive, so that divergence is seen.
    """
    numba = require("numba", extra="fast")
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder to keep the cache in
        return cast(F, numba.njit(**options)(function))

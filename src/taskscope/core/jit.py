"""Compile loops with numba, which the extra `fast` installs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from taskscope.core.extras import require

F = TypeVar("F", bound=Callable[..., object])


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

"""The threads of NumPy's and SciPy's linear algebra."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    """Within this context products use one thread, so they round alike on any number of cores."""
    return cast(AbstractContextManager[Any], _libraries().limit(limits=1))


def blas_threads() -> int:
    """How many threads a product may use now."""
    return min((int(one.num_threads) for one in _libraries().lib_controllers), default=1)


@cache
def _libraries() -> Any:
    """Found once, since the search takes milliseconds."""
    import scipy.linalg  # noqa: F401  it loads a BLAS of its own

    return ThreadpoolController().select(user_api="blas")

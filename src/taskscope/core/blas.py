"""The threads of NumPy's and SciPy's linear algebra."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within this context products use one thread, so they round alike on any number of cores."""
    with _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> Any:
    """Found once, since the search takes milliseconds."""
    import scipy.linalg  # noqa: F401  it loads a BLAS of its own

    return ThreadpoolController().select(user_api="blas")

"""The threads of NumPy's and SciPy's linear algebra, and their use for whole steps instead."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 4  # unless asked for; more would wait for the interpreter, and take memory

# For independent steps. A new thread has the default, so pools do not nest.
spare_threads = ContextVar("spare_threads", default=1)


@contextmanager
def one_blas_thread(jobs: int | None = None) -> Iterator[None]:
    """Within this context products use one thread, so they round alike on any number of cores.
    The threads that they give up, or `jobs` threads, are then spare."""
    from joblib import cpu_count, effective_n_jobs  # a small prediction starts without it

    theirs = [library.num_threads for library in _libraries().lib_controllers]
    spare = effective_n_jobs(jobs) if jobs else min(*theirs, cpu_count(), _MOST_THREADS)
    with _libraries().limit(limits=1), ExitStack() as stack:
        stack.callback(spare_threads.reset, spare_threads.set(spare))
        yield


@cache
def _libraries() -> Any:
    """Found once, since the search takes milliseconds."""
    import scipy.linalg  # noqa: F401  it loads a BLAS of its own

    return ThreadpoolController().select(user_api="blas")

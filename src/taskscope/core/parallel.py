"""Independent jobs, in order, on as many workers as the caller allows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from taskscope.core.cluster import active_client, on_cluster
from taskscope.core.progress import track

T = TypeVar("T")
R = TypeVar("R")


def run_jobs(work: Callable[[T], R], items: Sequence[T], description: str, **how: Any) -> list[R]:
    """All results of `each_job`."""
    return list(each_job(work, items, description, **how))


def each_job(
    work: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    jobs: int | None = None,
    local: bool = False,
) -> Iterator[R]:
    """Apply `work` to each item. `jobs` follows joblib: None is serial, -1 is every core.

    Threads are the default because our heavy loops release the interpreter lock and processes
    take seconds to start; `joblib.parallel_config` picks another backend. Within a call that was
    given a scheduler, the jobs go to its cluster unless they are `local`. For results that do
    not depend on the number of workers, give each item its own seed.
    """
    client = active_client.get()
    if client is not None and items and not local:
        results = on_cluster(client, work, items)
    else:
        # The multiprocessing backend can neither yield results nor pickle a closure.
        backend, configured = get_active_backend(prefer="threads")
        usable = backend.supports_return_generator
        pool = Parallel(
            n_jobs=jobs if usable or jobs is not None else configured,
            backend=None if usable else "threading",
            prefer="threads",
            return_as="generator",
        )
        results = pool(delayed(work)(item) for item in items)
    return track(results, description, total=len(items))

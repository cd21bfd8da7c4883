"""Jobs on a Dask cluster, for as long as a call that was given `scheduler=` runs."""

import functools
import importlib
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError, explained
from taskscope.core.extras import require

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_SECONDS_TO_CONNECT = 5
_SECONDS_WITHOUT_WORKERS = 120  # long enough for a cluster that starts workers on demand
_BATCHES_PER_THREAD = 4
_START_ONE = "Start `dask scheduler`, and give the address it prints, such as tcp://127.0.0.1:8786."

active_client: ContextVar[Any] = ContextVar("active_client", default=None)


def takes_scheduler(function: Callable[P, R]) -> Callable[P, R]:
    """Send the function's jobs to the address or Dask client in its keyword `scheduler`."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        with ExitStack() as stack:
            if (scheduler := keywords.get("scheduler")) is not None:
                stack.callback(active_client.reset, active_client.set(_connect(scheduler, stack)))
            return function(*arguments, **keywords)

    return call


def on_cluster(client: Any, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Each item's result, in order."""
    dumps = require("cloudpickle", extra="cluster").dumps
    size = -(-len(items) // (_BATCHES_PER_THREAD * max(sum(client.nthreads().values()), 1))) or 1
    ours = importlib.import_module("taskscope").__version__

    # Workers may join at any time, so every batch checks its own. A nested function is pickled by
    # value and its arguments are bytes, so nothing of taskscope is needed to get that far.
    def run(job: bytes, batch: bytes) -> bytes | str:
        """The pickled results, or the address of a worker that lacks our version."""
        try:
            theirs = importlib.import_module("taskscope").__version__
        except ImportError:
            theirs = None
        if theirs != ours:
            return str(importlib.import_module("distributed").get_worker().address)
        return bytes(pickle.loads(job)(batch))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Scattered data dies with its worker, while a task is simply run again.
        shared = client.submit(bytes, dumps(functools.partial(_run_batch, work)), pure=False)
        waiting = [
            client.submit(run, shared, dumps(list(items[k : k + size])), pure=False)
            for k in range(0, len(items), size)
        ]
    try:
        while waiting:
            results = _result(client, waiting[0])
            if isinstance(results, str):
                raise InputError(f"The worker {results} lacks taskscope {ours}. Install it there.")
            waiting.pop(0).release()
            yield from pickle.loads(results)
    finally:
        for future in [shared, *waiting]:
            future.release()


def _connect(scheduler: Any, stack: ExitStack) -> Any:
    dask = require("distributed", extra="cluster")
    client = scheduler
    if not isinstance(scheduler, dask.Client):
        address = getattr(scheduler, "scheduler_address", scheduler)
        if not isinstance(address, str) or not address.strip():
            raise InputError(f"scheduler={scheduler!r} must be an address or a Dask client.")
        failure = f"No Dask scheduler answers at {address!r}"
        with explained(failure, _START_ONE, OSError, ValueError, TypeError):
            client = dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        stack.callback(client.close)
    if client.status != "running":
        raise InputError("The Dask client given as scheduler= is closed. Connect a new one.")
    return client


def _result(client: Any, future: Any) -> Any:
    dask, staffed = require("distributed", extra="cluster"), time.monotonic()
    try:
        while future.status in ("pending", "lost"):
            with suppress(TimeoutError):
                future.exception(timeout=1)
                continue
            staffed = time.monotonic() if client.nthreads() else staffed
            if time.monotonic() - staffed > _SECONDS_WITHOUT_WORKERS:
                raise InputError(
                    f"The cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} seconds. Start "
                    "some with `dask worker ADDRESS`."
                )
        return future.result()
    except dask.KilledWorker as error:
        raise InputError(
            "One job killed several workers in turn, most likely by its memory. Give each worker "
            "more, or fewer threads."
        ) from error
    except (OSError, RuntimeError, CancelledError) as error:
        if future.status == "error":  # the job's own
            raise
        raise InputError("The Dask scheduler went away. Start it, and ask again.") from error


def _run_batch(work: Callable[[Any], Any], items: bytes) -> bytes:
    # One thread, so that the rounding is that of a single process.
    with one_blas_thread(1):
        results = [work(item) for item in pickle.loads(items)]
    return bytes(require("cloudpickle", extra="cluster").dumps(results))

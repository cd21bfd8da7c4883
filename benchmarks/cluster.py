"""Two Dask workers against one on streamed Parquet, and the bytes that reach the scheduler.

    python -m benchmarks.cluster FOLDER [ROWS ...]

The rows, by default 2 and 20 million, are written to FOLDER once: 200 bytes each. The scheduler and
each worker are processes on this machine, so the seconds need two idle cores. The CPU seconds do
not, and with Amdahl's law they give the ratio to expect under OMP_NUM_THREADS=1. Without that
setting the client boosts on every core, which shortens its part.
"""

import sys
import time
from pathlib import Path

import numpy as np
from distributed import Client
from distributed.deploy.subprocess import SubprocessCluster

import taskscope as ts
from benchmarks.scale import megabytes, table, unseen_error, write_partitions

ROLES = {"label": "y", "task": "site", "target": "target"}


def count_received(dask_scheduler):
    """Every message that the scheduler reads passes through this function of Dask's."""
    from distributed.comm import tcp

    original, dask_scheduler.received = tcp.from_frames, 0

    def counting(frames, **keywords):
        dask_scheduler.received += sum(memoryview(frame).nbytes for frame in frames)
        return original(frames, **keywords)

    tcp.from_frames = counting


def clocks(client):
    return np.array(
        [
            time.perf_counter(),
            time.process_time(),
            client.run_on_scheduler(lambda: time.process_time()),
            sum(client.run(lambda: time.process_time()).values()),
            client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.received / 1e6),
        ]
    )


def run(folder, workers):
    with (
        SubprocessCluster(
            "127.0.0.1",
            dashboard_address="127.0.0.1:0",
            n_workers=workers,
            threads_per_worker=1,
            worker_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(workers)
        client.run_on_scheduler(count_received)
        ts.advise(table(1200, 8, 5), **ROLES, scheduler=client)  # imports are no part of the cost
        start = clocks(client)
        advice = ts.advise(folder, **ROLES, scheduler=client)
        seconds, own, scheduler, spread, received = clocks(client) - start
    print(
        f"  workers {workers}: {seconds:.1f} s; CPU s of the client {own:.1f}, scheduler "
        f"{scheduler:.1f}, workers {spread:.1f}; {received:.0f} MB to the scheduler; client's peak "
        f"{megabytes('VmHWM'):,.0f} MB; error {unseen_error(advice.model.predict):.3f}",
        flush=True,
    )
    return seconds, own + scheduler, spread


if __name__ == "__main__":
    for rows in map(int, sys.argv[2:] or (2_000_000, 20_000_000)):
        folder = Path(sys.argv[1], str(rows))
        if not folder.exists():
            write_partitions(folder, rows)
        print(f"{rows:,} rows of 50 features in 100 sources")
        (one, serial, spread), (two, _, _) = run(folder, 1), run(folder, 2)
        expected = (serial + spread) / (serial + spread / 2)
        print(f"  two workers over one: {one / two:.2f} measured, {expected:.2f} by Amdahl's law")

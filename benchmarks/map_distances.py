"""The speed, accuracy and memory of `geometry.distances`, against NumPy and the machine's GEMM.

    python -m benchmarks map_distances [--skip-streaming]

Every contender runs on the threads that BLAS has; set OMP_NUM_THREADS to choose them.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from taskscope.geometry import distances

SHAPES = [(300, 5000, 10), (300, 1000, 100), (300, 200, 1000), (30, 1000, 1000), (60, 50, 10_000)]
STREAMED = (2000, 10_000, 10)


def random_models(shape, seed=0):
    tables = np.exp(3 * np.random.default_rng(seed).standard_normal(shape, np.float32))
    return tables / tables.sum(axis=-1, keepdims=True)


def numpy_baseline(models, batch):
    total = np.zeros((len(models), len(models)))
    for start in range(0, models.shape[1], batch):
        roots = np.sqrt(models[:, start : start + batch]).swapaxes(0, 1)
        total -= np.log(roots @ roots.mT).sum(axis=0, dtype=np.float64)
    return total / models.shape[1]


def best_time(function, *arguments, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def largest_error(result, models):
    """Over the first few rows, against the definition in float64."""
    errors = []
    for k in range(0, len(models), max(1, len(models) // 20)):
        roots, first = np.sqrt(models[k], dtype=float), np.sqrt(models[:5], dtype=float)
        errors.append(abs(result[:5, k] + np.log(np.vecdot(first, roots)).mean(axis=1)).max())
    return max(errors)


def speed():
    square = np.random.default_rng(0).random((3000, 3000), np.float32)
    gemm = 2 * len(square) ** 3 / best_time(np.matmul, square, square.copy())
    threads = max(library["num_threads"] for library in threadpool_info())
    print(f"{threads} threads; float32 GEMM at {gemm / 1e9:.0f} GFLOP/s\n")
    print("| models x samples x classes | NumPy, s | ours, s | speed-up | of GEMM | error |")
    print("|---|---|---|---|---|---|")
    for shape in SHAPES:
        models = random_models(shape)
        error = largest_error(distances(models), models)
        time.sleep(0.5)  # BLAS threads spin for a while after their last call
        ours = best_time(distances, models, repeats=9)
        baseline = min(best_time(numpy_baseline, models, b, repeats=2) for b in (8, 64, 512))
        share = shape[0] * models.size / ours / gemm  # of the operations for one triangle
        print(
            f"| {' x '.join(f'{n:,}' for n in shape)} | {baseline:.3f} | {ours:.3f} | "
            f"{baseline / ours:.1f} | {share:.0%} | {error:.0e} |"
        )


def write_models(path):
    stored = np.lib.format.open_memmap(path, "w+", np.float32, STREAMED)
    for start in range(0, len(stored), 100):
        stored[start : start + 100] = random_models((100, *STREAMED[1:]), start)


def stream(path):
    models = np.load(path, mmap_mode="r")
    start = time.perf_counter()
    result = distances(models)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    return seconds, peak - models.nbytes, largest_error(result, models)


def streaming():
    """In fresh processes, since a process's peak memory never falls."""
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        path = Path(folder) / "models.npy"
        pool.submit(write_models, path).result()
        seconds, extra, error = pool.submit(stream, path).result()
    print(
        f"{' x '.join(f'{n:,}' for n in STREAMED)} from a mapped file: {seconds:.1f} s, peak "
        f"memory {extra / 1e6:.0f} MB beyond the file (interpreter included), error {error:.0e}\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-streaming", action="store_true", help="needs no 800 MB file")
    if not parser.parse_args().skip_streaming:
        streaming()
    speed()

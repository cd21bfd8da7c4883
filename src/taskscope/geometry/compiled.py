"""Mean log overlaps between all models, by a fused kernel. Needs numba.

The log inside the sum over samples rules out one large matrix product, and BLAS is slow on the
small ones that remain. So the kernel is a matrix product's inner tile, on models packed in
panels of LANES, which multiplies each overlap into a running product instead of storing it.
After every FACTORS samples the product's binary exponent moves into an integer, and one log
per pair remains at the very end.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.blas import blas_threads
from taskscope.core.extras import jit
from taskscope.geometry import lanes
from taskscope.geometry.lanes import LANES
from taskscope.geometry.overlaps import Models, sample_blocks
from taskscope.geometry.tables import FLOOR, SUM_TOLERANCE

# Overlaps lie between FLOOR (about 2^-60) and 1. Times SCALE, a product of FACTORS of them
# lies between 2^-120 and 2^120, which float32 holds.
SCALE = 2.0**30
FACTORS = 4

_PANEL_VALUES = 2**15  # of one panel in one block: it stays in the second-level cache
_MOST_SAMPLES_PER_SUM = 2**24  # keeps the int32 exponents from overflowing
_ROWS = 4  # of a tile, whose accumulators fill half of AVX2's registers
_CACHE_LINE = 64


@jit
def _pack(rows: Array, panels: Array, worker: int, workers: int) -> bool:
    """Write scaled roots of (models, samples x classes) as (panel, sample, class, lane).

    Returns whether every row was a distribution.
    """
    stride, length = panels.shape[2] * LANES, rows.shape[1]
    constants = np.array([0, SCALE], np.float32)
    zero, scale = lanes.spread(constants, 0), lanes.spread(constants, 1)
    sums = np.empty(LANES, np.float32)
    bad = 0
    for panel in range(worker, len(panels), workers):
        flat = panels[panel].reshape(-1)
        models = np.minimum(np.arange(LANES) + panel * LANES, len(rows) - 1).astype(np.uintp)
        for column in range(length):
            for lane in range(LANES):
                flat[column * LANES + lane] = rows[models[lane], column]
        poison = zero  # stays zero unless a root is NaN
        for first in range(0, length * LANES, stride):
            total = zero
            for k in range(first, first + stride, LANES):
                total = lanes.add(total, lanes.load(flat, k))
            factor = lanes.divide(scale, total)
            for k in range(first, first + stride, LANES):
                roots = lanes.root(lanes.multiply(lanes.load(flat, k), factor))
                lanes.store(flat, k, roots)
                poison = lanes.multiply_add(roots, zero, poison)
            lanes.store(sums, 0, lanes.add(total, poison))
            for lane in range(LANES):
                bad += not abs(sums[lane] - np.float32(1)) <= np.float32(SUM_TOLERANCE)
    return bad == 0


@jit
def _accumulate(
    left: Array,
    right: Array,
    models: int,
    samples: int,
    mantissas: Array,
    exponents: Array,
    triangle: bool,
    worker: int,
    workers: int,
) -> None:
    """Multiply one block's overlaps into the (left panel, right panel, lane, lane) products."""
    stride = left.shape[2] * LANES
    floor = lanes.spread(np.full(1, FLOOR * SCALE, np.float32), 0)
    for i in range(len(left)):
        for j in range(i + 1 if triangle else len(right)):
            if (i + j) % workers != worker:
                continue
            a, b, products, powers = left[i], right[j], mantissas[i, j], exponents[i, j]
            for first in range(0, samples, FACTORS):
                for row in range(0, min(LANES, models - i * LANES), _ROWS):
                    at = row * LANES
                    for sample in range(first, min(first + FACTORS, samples)):
                        sum0 = sum1 = sum2 = sum3 = floor
                        for k in range(sample * stride, (sample + 1) * stride, LANES):
                            others = lanes.load(b, k)
                            sum0 = lanes.multiply_add(lanes.spread(a, k + row), others, sum0)
                            sum1 = lanes.multiply_add(lanes.spread(a, k + row + 1), others, sum1)
                            sum2 = lanes.multiply_add(lanes.spread(a, k + row + 2), others, sum2)
                            sum3 = lanes.multiply_add(lanes.spread(a, k + row + 3), others, sum3)
                        _multiply_into(products, at, sum0)
                        _multiply_into(products, at + LANES, sum1)
                        _multiply_into(products, at + 2 * LANES, sum2)
                        _multiply_into(products, at + 3 * LANES, sum3)
                for row in range(LANES):
                    lanes.carry_exponents(products, powers, row * LANES)


@jit
def _multiply_into(products: Array, at: int, factors: Any) -> None:
    lanes.store(products, at, lanes.multiply(lanes.load(products, at), factors))


def _aligned(shape: tuple[int, ...]) -> Array:
    """An uninitialized float32 array in which no vector straddles two cache lines."""
    raw = np.empty(4 * math.prod(shape) + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start - _CACHE_LINE].view(np.float32).reshape(shape)


def mean_log_overlaps(left: Models, right: Models) -> Array:
    """As `overlaps.mean_log_overlaps`, on as many threads as NumPy's BLAS may use.

    Threads share out the pairs, not the samples, so their number never changes the result.
    """
    _, samples, classes = left.tables.shape
    size = FACTORS * max(1, _PANEL_VALUES // (FACTORS * LANES * classes))
    sides = [left] if left is right else [left, right]
    panels = [_aligned((math.ceil(len(side) / LANES), size, classes, LANES)) for side in sides]
    mantissas = _aligned((len(panels[0]), len(panels[-1]), LANES, LANES))
    mantissas[...] = 1
    exponents = np.zeros(mantissas.shape, np.int32)
    powers = np.full(mantissas.shape, -samples * math.log2(SCALE))
    threads = blas_threads()
    workers = min(threads, max(map(len, panels)))

    with ThreadPoolExecutor(workers) as pool:

        def share(kernel: Any, *arguments: Any) -> list[Any]:
            others = [pool.submit(kernel, *arguments, k, workers) for k in range(1, workers)]
            return [kernel(*arguments, 0, workers), *(other.result() for other in others)]

        for block in sample_blocks(samples, size):
            for side, packed in zip(sides, panels, strict=True):
                if not all(share(_pack, side.block(block).reshape(len(side), -1), packed)):
                    side.check(block)
            work = (panels[0], panels[-1], len(left), block.stop - block.start)
            share(_accumulate, *work, mantissas, exponents, left is right)
            if block.stop % _MOST_SAMPLES_PER_SUM < size:
                powers += exponents
                exponents[...] = 0
    powers += exponents
    powers += np.log2(mantissas, dtype=np.float64)
    totals = powers.swapaxes(1, 2).reshape(len(panels[0]) * LANES, -1)
    return np.asarray(totals[: len(left), : len(right)] * (math.log(2) / samples))

"""Bhattacharyya's distances between all models: BLAS tiles and one log per two samples.

The overlap of the models P and Q on sample n is sum_c sqrt(P_nc Q_nc); see `pairwise`.
"""

from typing import Any

import numpy as np

from taskscope.core.arrays import Array, slices
from taskscope.core.progress import track
from taskscope.geometry.tables import FLOOR, SUM_TOLERANCE, as_numbers, check_rows, normalized

# With few classes the logs dominate, and want tiles that stay in the cache. With many the
# products do, and want large ones.
_SMALL_TILE, _LARGE_TILE = 104, 512
_CACHED_VALUES = 2**18
_FEW_CLASSES = 48
_SMALL = 2 * 10**7  # multiply-adds, which take milliseconds in double precision


class Models:
    """A (models, samples, classes) array, perhaps mapped, that is read a few samples at a time."""

    def __init__(self, tables: Any, name: str, logits: bool) -> None:
        self.tables, self.name, self.logits = as_numbers(tables, name=name, axes=3), name, logits

    def __len__(self) -> int:
        return len(self.tables)

    def block(self, samples: slice) -> Array:
        """Probabilities as float32 or float64, without a copy if possible, and not yet checked."""
        if self.logits:
            return self.checked_block(samples)
        rows = self.tables[:, samples]
        return rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float32)

    def checked_block(self, samples: slice) -> Array:
        rows = self.tables[:, samples]
        return normalized(rows, name=self.name, first_sample=samples.start, logits=self.logits)


def bhattacharyya(left: Models, right: Models) -> Array:
    """-(1/N) sum_n log(sum_c sqrt(P_inc Q_jnc) + FLOOR), for i in `left` and j in `right`.

    If `left is right`, only the lower triangle of the result is meaningful.
    """
    _, samples, classes = left.tables.shape
    dtype = np.float64 if left.tables.size * len(right) < _SMALL else np.float32
    tile = _SMALL_TILE if classes < _FEW_CLASSES else _LARGE_TILE
    width = min(tile, max(len(left), len(right)))
    size = 2 * max(2, _CACHED_VALUES // (2 * width * max(width // 2, classes)))
    sides = [left] if left is right else [left, right]
    buffers: list[Array] = [np.empty((len(side), size, classes), dtype) for side in sides]
    totals = np.zeros((len(left), len(right)))
    # The log of each row's sum corrects for rows that only nearly sum to one.
    log_sums = [np.zeros(len(side)) for side in sides]
    for block in track(slices(samples, size), "Distances"):
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            roots = list(map(_roots, (side.block(block) for side in sides), buffers))
            rows, columns = roots[0], roots[-1].mT
            if classes < _FEW_CLASSES:  # a copy keeps NumPy from its symmetric product, slow here
                columns = columns.copy()
            diagonals = []
            for i in range(0, len(left), tile):
                for j in range(0, i + 1 if left is right else len(right), tile):
                    down, across = slice(i, i + tile), slice(j, j + tile)
                    overlaps = rows[:, down] @ columns[..., across]
                    if i == j and left is right:
                        diagonals.append(overlaps.diagonal(axis1=1, axis2=2).copy())
                    totals[down, across] += _sum_of_logs(overlaps)
            sums = [np.hstack(diagonals)] if diagonals else [np.vecdot(r, r) for r in roots]
        for side, found, total in zip(sides, sums, log_sums, strict=True):
            if not abs(found - 1).max() <= SUM_TOLERANCE:  # a negative entry has made it NaN
                check_rows(side.block(block), name=side.name, first_sample=block.start)
            total += np.log(found).sum(axis=0, dtype=np.float64)
    totals -= (log_sums[0][:, None] + log_sums[-1]) / 2
    return np.asarray(-totals / samples)


def _roots(block: Array, buffer: Array) -> Array:
    """Square roots as (samples, models, classes)."""
    roots = buffer[:, : block.shape[1]]
    np.sqrt(block, out=roots, dtype=roots.dtype)
    return roots.swapaxes(0, 1)


def _sum_of_logs(overlaps: Array) -> Array:
    """Sum log(overlap + FLOOR) over the first axis. FLOOR squared still fits in float32."""
    overlaps += FLOOR
    half = len(overlaps) // 2
    overlaps[:half] *= overlaps[len(overlaps) - half :]
    products = overlaps[: len(overlaps) - half]
    np.log(products, out=products)
    # float32 is accurate enough for a sum of a few terms, and several times quicker.
    return np.asarray(products.sum(axis=0, dtype=None if half <= 16 else np.float64))

"""The sampled paths of the effective sample: their groups and their Gaussian noise."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from taskscope.core.arrays import Array
from taskscope.theory.sgd.compiled import scramble
from taskscope.theory.sgd.settings import Settings


class Paths:
    """Paths laid end to end, one run of them for each group of samples.

    A group is one cluster of one task. The cluster at -v mirrors the one at +v and is folded
    onto it. The heaviest group gets `count` paths, and the others as many or, if `proportional`,
    their share. `task`, `center`, `label`, `mass` and `noise` hold one value per path.
    """

    def __init__(self, settings: Settings, count: int, *, proportional: bool) -> None:
        centers = np.array([1.0, 0.0] if settings.clusters == 3 else [1.0] * settings.tasks)
        tasks = np.array([0, 0] if settings.clusters == 3 else range(settings.tasks))
        masses = np.array(settings.samples_per_feature)[tasks] / (settings.clusters - 1)
        shares = masses / masses.max() if proportional else np.ones(len(masses))
        self.sizes = np.maximum(np.rint(count * shares), 8).astype(np.int64)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.group = np.repeat(np.arange(len(masses)), self.sizes)
        self.task = tasks[self.group]
        self.center = centers[self.group]
        self.label = 2 * self.center - 1
        self.mass = (masses / self.sizes)[self.group]
        self.noise = np.array(settings.noise)[self.task]
        # (tasks, paths): how much of each task's magnetization is in a path's field.
        self.signal = self.center * (self.task == np.arange(settings.tasks)[:, None])

    def means(self, values: Array) -> Array:
        """(groups,), from a value for each path."""
        return np.asarray(np.add.reduceat(values, self._starts) / self.sizes)

    def normals(self, rows: int, rng: np.random.Generator, *, mirrored: bool = False) -> Array:
        """Quasi-random standard normals, (rows, paths). `mirrored` makes neighbors opposites."""
        if not mirrored:
            return np.hstack([sobol_normals(rows, int(size), rng) for size in self.sizes])
        half = np.hstack([sobol_normals(rows, int(size) // 2, rng) for size in self.sizes])
        return np.stack([half, -half], axis=-1).reshape(rows, -1)


def sobol_normals(rows: int, count: int, rng: np.random.Generator) -> Array:
    """`count` scrambled Sobol points in `rows` dimensions, as standardized normals.

    We scramble them ourselves because SciPy's set-up would take longer than a short solve.
    """
    depth = (count - 1).bit_length()
    size = 2**depth
    quantiles = ndtri((np.arange(size) + rng.uniform(1e-9, 1 - 1e-9, size)) / size)
    swaps = rng.integers(2, size=(rows, size), dtype=np.bool_)
    # Shuffled, so that paths which tie when sorted for a batch do not follow the net's pattern.
    cells = np.take(_sobol_cells(rows, depth), rng.permutation(count), axis=1)
    normals = np.empty((rows, count))
    scramble(cells, swaps, (quantiles - quantiles.mean()) / quantiles.std(), normals)
    return normals


@lru_cache(maxsize=4)
def _sobol_cells(rows: int, depth: int) -> Array:
    """Which of 2^depth cells each coordinate of each unscrambled point lies in, (rows, points)."""
    from scipy.stats import qmc  # most of a second, which only a solve should pay

    points = qmc.Sobol(rows, scramble=False).random_base2(depth).T
    return np.ascontiguousarray(points * 2**depth, dtype=np.uint32)

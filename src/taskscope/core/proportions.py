"""The interval of a share."""

import numpy as np

from taskscope.core.arrays import Array


def wilson(share: Array, rows: Array, z: float) -> tuple[Array, Array]:
    """Wilson's interval for a share of this many rows. With no rows it is 0 to 1."""
    center = rows * share + z**2 / 2
    half = z * np.sqrt(rows * np.maximum(share * (1 - share), 0) + z**2 / 4)
    low, high = (center - half) / (rows + z**2), (center + half) / (rows + z**2)
    return np.clip(low, 0, share), np.clip(high, share, 1)

"""Names for the array types in annotations, and a few helpers for arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskscope.core.seeds import Seed

Array = NDArray[Any]
Mask = NDArray[np.bool_]


def slices(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` items that cover `count` of them."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def tensor_array(tensor: Any) -> Array:
    """A PyTorch tensor's values. Half precision becomes single, since NumPy has no bfloat16."""
    tensor = tensor.detach().cpu()
    is_half = tensor.is_floating_point() and tensor.itemsize < 4
    return np.asarray((tensor.float() if is_half else tensor).numpy())


def deal(people: Array | None, strata: Array, count: int, seed: Seed) -> Array:
    """A fold for each row. People stay whole, and each stratum is spread evenly."""
    people = np.arange(len(strata)) if people is None else people
    _, first, codes = np.unique(people, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(strata[first[order]], kind="stable")]
    return np.asarray((np.argsort(order) % count)[codes])

"""Tables of class probabilities: their checks, and the two tables that every map has."""

from __future__ import annotations

import math
import tempfile
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, explained

# Added to every overlap, so that a row on which two models share no class costs 41.4, not infinity.
FLOOR = 1e-18
# Admits a softmax rounded to bfloat16. Rows within it are rescaled to sum to one.
SUM_TOLERANCE = 5e-3

_LARGEST_IN_MEMORY = 256 * 2**20
_AXES = {2: "(samples, classes)", 3: "(models, samples, classes)"}


def as_numbers(values: Any, *, name: str, axes: int) -> Array:
    """`values` as a non-empty array of numbers with that many axes. Mapped files stay mapped."""
    remedy = "Every model must predict the same samples and classes, in the same order."
    with explained(f"The tables in {name} differ in shape", remedy, ValueError):
        array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {array.dtype} values, but must hold real numbers.")
    if array.ndim != axes or array.size == 0:
        raise InputError(f"{name} has shape {array.shape}, but must be a non-empty {_AXES[axes]}.")
    if array.shape[-1] < 2:
        raise InputError(
            f"{name} has one column, but needs one per class. For two classes, "
            "use np.concatenate([1 - p, p], axis=-1)."
        )
    return array


def check_rows(rows: Array, *, name: str, first_sample: int = 0, logits: bool = False) -> None:
    """Raise, naming the first bad row, unless each row along the last axis is a distribution."""

    def place(bad: Any) -> tuple[str, Array]:
        index = np.unravel_index(np.argmax(bad), bad.shape)
        model = f"model {index[0]}, " if len(index) == 2 else ""
        return f"{name} ({model}sample {first_sample + index[-1]})", rows[index]

    with np.errstate(invalid="ignore", over="ignore"):
        totals = rows.max(axis=-1) if logits else rows.sum(axis=-1, dtype=np.float64)
    if not np.isfinite(totals).all():
        where, row = place(~np.isfinite(totals))
        raise InputError(
            f"{where} holds {'NaN' if np.isnan(row).any() else 'an infinite value'}. "
            "If training diverged, leave out the checkpoints from there on."
        )
    if logits:
        return
    remedy = "If these are logits or log-probabilities, say so with logits=True (--logits)."
    if rows.min() < 0:
        where, row = place((rows < 0).any(axis=-1))
        raise InputError(f"{where} holds the negative probability {row.min():.4g}. {remedy}")
    if (off := abs(totals - 1) > SUM_TOLERANCE).any():
        where, row = place(off)
        raise InputError(
            f"{where} sums to {row.sum(dtype=np.float64):.4g}, but each row of probabilities "
            f"must sum to one over the classes, which are the last axis. {remedy}"
        )


def are_probabilities(rows: Array) -> bool:
    """Whether each row is a distribution, which the logits of a real model never all are."""
    totals = rows.sum(axis=-1, dtype=float)
    return bool(rows.min() >= 0 and (abs(totals - 1) <= SUM_TOLERANCE).all())


def normalized(rows: Array, *, name: str, first_sample: int = 0, logits: bool = False) -> Array:
    """Checked rows as float64 probabilities that sum to one."""
    check_rows(rows, name=name, first_sample=first_sample, logits=logits)
    result = rows.astype(np.float64)
    if logits:
        result = np.exp(result - result.max(axis=-1, keepdims=True))
    result /= result.sum(axis=-1, keepdims=True)
    return result


def as_labels(labels: Any, *, samples: int, classes: int) -> Array:
    """The column of each sample's true class."""
    array = np.asarray(labels)
    if array.shape == (samples, 1):
        array = array[:, 0]
    if array.shape != (samples,):
        raise InputError(
            f"The labels have shape {array.shape}, but the models predict {samples} samples. "
            "Give one label per sample, in the same order."
        )
    valid = np.isin(array, np.arange(classes)) & (array.dtype.kind in "fiubO")
    if not valid.all():
        raise InputError(
            f"Each label must be the column of the true class, from 0 to {classes - 1}, but "
            f"sample {np.argmin(valid)} has {array.tolist()[np.argmin(valid)]!r}."
        )
    return array.astype(np.intp)


def ignorance(samples: int, classes: int) -> Array:
    """The (samples, classes) table of a model that finds every class equally likely.

    Examples
    --------
    >>> ts.geometry.ignorance(1, 2).tolist()
    [[0.5, 0.5]]
    """
    return np.full((samples, classes), 1 / classes)


def truth(labels: Any, classes: int) -> Array:
    """The (samples, classes) table of a model that is certain of each true label.

    Examples
    --------
    >>> ts.geometry.truth([1, 0], 2).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    columns = as_labels(labels, samples=len(labels), classes=classes)
    return np.equal.outer(columns, np.arange(classes)).astype(float)


def allocate(shape: tuple[int, ...]) -> Array:
    """Room for float32 tables: in memory, or in a temporary file when they are many."""
    if 4 * math.prod(shape) <= _LARGEST_IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=shape)

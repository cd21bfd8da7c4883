"""Hashes of rows, and whether equal rows are too alike to be so by chance."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.data.encoding import Encoded, EncodedColumn
from taskscope.data.tasks import OUTCOME_FIELDS, Task

CHANCE = 1e-4  # matches less likely than this by chance count as shared rows
MOST_ROWS_CHECKED = 2000
EVERY = slice(None)
_BEYOND_CHANCE = 10  # times as many recurring rows as it explains


def copies(task: Task, rows: Encoded, columns: Sequence[EncodedColumn]) -> Mask:
    """The rows that repeat an earlier one, label and all, and not by chance."""
    later: Mask = pd.Index(whole_rows(task, rows)).duplicated()
    return later & (later.any() and are_copies(task, rows, columns))


def whole_rows(task: Task, rows: Encoded) -> Array:
    """A hash of each row's features, label, time and outcome."""
    prints = with_labels(fingerprints(rows), task)
    for more in (task.times, *(getattr(task, name) for name in OUTCOME_FIELDS)):
        prints = prints if more is None else prints * np.uint64(5) ^ hash_rows(more[:, None])
    return prints


def are_copies(task: Task, rows: Encoded, columns: Sequence[EncodedColumn]) -> bool:
    """Whether rows that are equal, label and all, are not so by chance: since no two would be, or
    since much of the table recurs. Columns that go together make rows recur too, but then the same
    features also come with other labels."""
    prints, (rarity, of_label) = fingerprints(rows), rarities(rows, task, columns)
    counts = np.unique(with_labels(prints, task), return_counts=True)[1]
    recurring, mixed = (counts > 1).sum(), len(counts) - len(np.unique(prints))
    odds = np.expm1(of_label) + 1e-9  # that the labels of two rows differ
    by_chance = len(counts) ** 2 / 2 * np.exp(-rarity - of_label), (mixed + 1) / odds
    many = recurring > max(len(counts) / 4, _BEYOND_CHANCE * max(by_chance))
    return bool(many) or distinctive(rarity + of_label, rows, len(prints) ** 2)


def rarities(
    rows: Encoded, target: Task, columns: Sequence[EncodedColumn], present: Mask | slice = EVERY
) -> tuple[float, float]:
    """Minus the log chance that two distinct target rows agree in these columns, and in label."""
    _, distinct = np.unique(with_labels(fingerprints(rows, present), target), return_index=True)
    distinct = distinct[:MOST_ROWS_CHECKED]
    X = np.sort(np.nan_to_num(np.c_[rows.dense[distinct], target.labels[distinct]]), axis=0)
    place = np.arange(len(X))[:, None]
    changes = np.r_[np.ones((1, X.shape[1]), dtype=bool), X[1:] != X[:-1]]
    ties = (place - np.maximum.accumulate(place * changes, axis=0)).sum(axis=0)
    rarity = -np.log((ties + 0.5) / (len(X) * (len(X) - 1) / 2 + 0.5))
    for places in by_name(columns).values():
        if len(places) > 1:  # the levels of one category
            shares = X[:, places].mean(axis=0)
            rarity[places] = -np.log(np.clip((shares**2).sum(), 1 / len(X), 1)) / len(places)
    return float(rarity[:-1][present].sum()), float(rarity[-1])


def distinctive(rarity: float, rows: Encoded, pairs: int) -> bool:
    """Whether rows say so much that no two of these pairs would match by chance."""
    has_prose = rows.sparse is not None and rows.sparse.nnz > 40 * len(rows.dense)
    return bool(has_prose or np.log(pairs) - rarity < np.log(CHANCE))


def by_name(columns: Sequence[EncodedColumn]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, column in enumerate(columns):
        if column.role != "embedding":
            places.setdefault(column.name, []).append(place)
    return places


def fingerprints(rows: Encoded, present: Mask | slice = EVERY) -> Array:
    """(rows,): a 64-bit hash of each row's `present` dense columns and of any n-gram counts."""
    values = rows.dense[:, present]
    if rows.sparse is not None:
        values = np.c_[values, rows.sparse @ np.sin(np.arange(rows.sparse.shape[1]))]
    return hash_rows(values)


def with_labels(prints: Array, task: Task) -> Array:
    return np.asarray(prints ^ (hash_rows(task.labels[:, None]) * np.uint64(3)))


def hash_rows(values: Array) -> Array:
    """64 bits a row. Single precision forgives the digits lost by a trip through a text file."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)
    single[np.isnan(single)] = -np.pi
    bits = single.view(np.uint32).astype(np.uint64)
    salt = _salt(bits.shape[1])
    mixed = (bits + salt) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return np.asarray((mixed * (salt | np.uint64(1))).sum(axis=1))


@lru_cache(maxsize=16)
def _salt(width: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=width, dtype=np.uint64)

"""The arrays that go into a network, from an .npz file or from a table."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, listing, suggest
from taskscope.data.columns.reading import read_table
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.options import ReadOptions
from taskscope.data.runs.reading import load_numpy
from taskscope.data.tasks.loading import load_tasks


class Arrays(NamedTuple):
    X: Array
    y: Array | None
    groups: Array | None = None
    notices: tuple[Notice, ...] = ()


def holds_arrays(path: Path) -> bool:
    """Whether `path` is an .npz file, by its suffix alone."""
    return path.suffix.lower() == ".npz"


def read_arrays(path: Path, *, label: str | None, group: str | None) -> Arrays:
    """`X` from an .npz file, with the labels `y` or `label`, and the array named `group`."""
    if not isinstance(file := load_numpy(path), dict):
        raise InputError(f"Cannot read {path}. Save its arrays with numpy.savez(X=..., y=...).")
    for name in filter(None, ("X", label, group)):
        if name not in file:
            raise InputError(f"{path} has no array {name!r}. {suggest(name, file)}")
    X, y, groups = file["X"], file.get(label or "y"), file.get(group or "")
    if X.dtype.kind not in "biuf" or X.ndim < 2 or not X.size:
        raise InputError(f"X in {path} must hold numbers, with one row for each example.")
    return Arrays(X, y if y is None or y.dtype.kind in "iuf" else _codes(y), groups)


def as_measurements(X: Array) -> Array:
    """For a default network: bytes are pixels from 0 to 1."""
    return X / np.float32(255) if X.dtype == np.uint8 else X.astype(np.float32, copy=False)


def read_plain_table(path: Path, columns: dict[str, Any], reading: dict[str, Any]) -> Arrays:
    """A table as a user's network knows it: every other column, in order and unscaled."""
    label, group, ignore, kind = (columns[key] for key in ("label", "group", "ignore", "kind"))
    frame, notices = read_table(path, **reading)
    aside = [label, *ignore, *filter(None, [group])]
    for name in aside:
        if name not in frame:
            raise InputError(f"{path} has no column {name!r}. {suggest(name, frame.columns)}")
    features = frame.drop(columns=aside)
    if words := list(features.select_dtypes(exclude=["number", "bool"])):
        raise InputError(
            f"Your network takes the table's numbers as they are, but {listing(words)} hold "
            "something else. Encode them as in training, or leave them out with --ignore."
        )
    if gaps := [name for name in frame if name not in ignore and frame[name].isna().any()]:
        raise InputError(f"{listing(gaps)} have empty cells. Fill them in as in training.")
    y = frame[label].to_numpy()
    if kind == "regression" or (kind is None and y.dtype.kind == "f" and (y % 1).any()):
        if y.dtype.kind not in "iuf":
            raise InputError(f"Regression needs numbers, but {label!r} holds something else.")
        y = y.astype(float)
    else:
        y = y.astype(int) if y.dtype.kind in "iuf" and y.min() == 0 else _codes(y)
    groups = None if group is None else frame[group].to_numpy()
    return Arrays(features.to_numpy(float), y, groups, notices)


def read_encoded_table(
    path: Path, columns: dict[str, Any], reading: dict[str, Any], standardize: bool
) -> Arrays:
    """A table as the default perceptron gets it: every column encoded as numbers."""
    labeled = columns["label"] is not None
    if labeled:
        tasks = load_tasks(path, **columns, **reading)
    else:
        of_files = {key: reading.pop(key) for key in ReadOptions.__annotations__ if key in reading}
        frame = read_table(path, **of_files)[0]
        # Columns are typed and encoded as those of a task, so this table gets a label of noise.
        noise = "_" + max(frame.columns, key=len)
        frame[noise] = np.random.default_rng(0).normal(size=len(frame))
        columns = {**columns, "label": noise, "kind": "regression"}
        tasks = load_tasks(frame, **columns, **reading)
    X = MatrixEncoder.fit(tasks, standardize=standardize).target_matrix(tasks)
    return Arrays(X, tasks.target.labels if labeled else None, tasks.target.groups, tasks.warnings)


def _codes(labels: Array) -> Array:
    comparable = labels.astype(str) if labels.dtype == object else labels
    return np.unique(comparable, return_inverse=True)[1]

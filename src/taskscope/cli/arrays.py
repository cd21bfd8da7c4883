"""The arrays that go into a network or a reference prior, from an .npz file or from a table."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, listing, refuse_unknown
from taskscope.data.columns.reading import open_table, read_table
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.options import ReadOptions, settle
from taskscope.data.runs.reading import load_numpy
from taskscope.data.tasks.loading import load_tasks
from taskscope.theory.priors.reference import ROUNDING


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
    refuse_unknown(f"{path} has no array", filter(None, ("X", label, group)), file)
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
    refuse_unknown(f"{path} has no column", aside, frame.columns)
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


@dataclass(frozen=True, eq=False)
class Likelihood:
    path: Path
    probabilities: Array
    names: list[str] | None
    notes: tuple[Notice, ...]

    def ordered_like(self, other: Likelihood) -> Array:
        """The rows in the other table's order: by name if both have names, else as they stand."""
        if self.names is None or other.names is None or self.names == other.names:
            return self.probabilities
        if odd := sorted(set(self.names) ^ set(other.names)):
            raise InputError(
                f"Only one of {self.path} and {other.path} has {listing(odd)}. "
                "Give both the same models."
            )
        rows = {name: row for row, name in enumerate(self.names)}
        if not len(rows) == len(self.names) == len(other.names):
            raise InputError(f"Names repeat in {self.path} or {other.path}. Name each model once.")
        return self.probabilities[[rows[name] for name in other.names]]


def read_likelihood(path: Path, options: dict[str, Any]) -> Likelihood:
    """The first column of text names the models. Failing that, one of numbers may lead."""
    table = open_table(path, settle(options, ReadOptions.__annotations__))
    looks = {name: table.look(name) for name in table.dtypes}
    # Flags too, since a column of zeros and ones looks like one.
    numeric = [name for name, look in looks.items() if look in ("number", "flag")]
    words = [name for name, look in looks.items() if name not in numeric and look != "empty"]
    if not numeric:
        raise InputError(f"{path} holds no numbers. Give each model's probabilities in a row.")
    values = np.column_stack([table.numbers(name)[0] for name in numeric])
    if len(numeric) > 1 and _misses(values[:, 1:]) < _misses(values):
        words, numeric, values = [*words, numeric[0]], numeric[1:], values[:, 1:]
    for name in words[1:]:
        table.remarks.add("ignored", "left out, since it holds no probabilities.", name)
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        raise InputError(
            f"In {path}, model {row + 1} has no number for {numeric[column]!r}. "
            "Write 0 for an outcome that cannot happen."
        )
    names = [str(name) for name in table.cells(words[0]).as_text()] if words else None
    headless = "header" not in options and numeric[-1].startswith("column_")
    if headless and len(numeric) > 1 and _counts_up(values[0]):
        if values[0].sum() == 1:
            raise InputError(
                f"The first row of {path}, 0 and 1, may name the outcomes or be a model. "
                "Say header=1 if it names them, or header=0."
            )
        values, names = values[1:], names and names[1:]
    notes = [note for note in table.remarks.notices() if note.code != "no_header"]
    return Likelihood(path, values, names, tuple(notes))


def _misses(values: Array) -> float:
    """How many rows fail to sum to 1, with the size of the errors to break a tie."""
    errors = np.nan_to_num(np.abs(values.sum(axis=1) - 1), nan=1)
    return float((errors > ROUNDING).sum() + np.minimum(errors, 1).mean())


def _counts_up(row: Array) -> bool:
    """Outcomes are often named 0, 1, 2, which the reader may take for data."""
    return bool(row[0] in (0, 1) and (np.diff(row) == 1).all())

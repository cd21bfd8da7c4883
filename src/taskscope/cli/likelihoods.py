"""A file with a row for each model and a column for each outcome, for `theory prior`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, listing
from taskscope.data.columns.reading import open_table
from taskscope.data.options import ReadOptions, settle
from taskscope.theory.priors.reference import ROUNDING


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

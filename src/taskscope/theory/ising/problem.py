"""A matrix, a dimod model or a Gset file in; checked sparse couplings and fields out."""

import gzip
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from taskscope.core.arrays import Array
from taskscope.core.checks import numbers
from taskscope.core.errors import InputError, explained

_MOST_NODES = 10**8
_GSET = "A Gset file has the line 'nodes edges', then 'i j weight' for each edge, counted from 1."


@dataclass(frozen=True, eq=False)
class Problem:
    """E(s) = offset - s'Js / 2 - h's, for J = `couplings` (n, n) and h = `fields` (n,)."""

    couplings: sparse.csr_array
    fields: Array
    offset: float = 0.0
    variables: list[Any] | None = None  # of a dimod model
    binary: bool = False  # whether that model's variables are 0 and 1
    graph: bool = False  # whether -J is a graph to cut

    def energy(self, state: Array) -> float:
        """offset - s'Js / 2 - h's, for a (spins,) state s of -1 and 1."""
        return float(self.offset - state @ (self.couplings @ state / 2 + self.fields))

    def cut(self, state: Array) -> float:
        """The weight of the edges between unlike spins, sum_(i<j) -J_ij (1 - s_i s_j) / 2."""
        return float(state @ (self.couplings @ state) - self.couplings.sum()) / 4


def as_problem(couplings: Any, fields: Any) -> Problem:
    """Check the first two arguments of `solve_ising`."""
    if hasattr(couplings, "to_numpy_vectors"):
        if fields is not None:
            raise InputError("A dimod model holds its own fields. Leave out fields.")
        return _from_model(couplings)
    graph = isinstance(couplings, str | os.PathLike)
    matrix = _checked(-read_gset(Path(couplings)) if graph else couplings)
    size = matrix.shape[0]
    values = np.zeros(size) if fields is None else numbers("fields", fields)
    if values.shape != (size,):
        raise InputError(f"fields has shape {values.shape}. Give one for each of {size:,} spins.")
    return Problem(matrix, values, graph=graph)


def _checked(couplings: Any) -> sparse.csr_array:
    matrix = couplings if sparse.issparse(couplings) else numbers("couplings", couplings)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise InputError(
            f"couplings has shape {matrix.shape}. Give a square matrix, a row for each spin."
        )
    matrix = sparse.csr_array(matrix, dtype=float)
    largest = abs(numbers("couplings", matrix.data)).max(initial=0)
    if matrix.diagonal().any():
        raise InputError(
            "couplings has entries on its diagonal, but no spin couples to itself. Put linear "
            "terms in fields, or pass a QUBO as a dimod model."
        )
    gaps = abs(matrix - matrix.T).tocoo()
    if gaps.data.max(initial=0) > 1e-6 * largest:  # more than float32's rounding
        i, j = (axis[gaps.data.argmax()] for axis in gaps.coords)
        raise InputError(
            f"couplings is not symmetric: [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. If J holds each pair once, pass J + J.T."
        )
    return (matrix + matrix.T) / 2


def _from_model(model: Any) -> Problem:
    """dimod's energy has the opposite signs."""
    variables, spins = list(model.variables), model.change_vartype("SPIN", inplace=False)
    linear, (rows, columns, values), offset = spins.to_numpy_vectors(variables)
    half = sparse.coo_array((-values.astype(float), (rows, columns)), (len(variables),) * 2)
    fields, binary = -numbers("The model", linear), model.vartype.name == "BINARY"
    return Problem(_checked(half + half.T), fields, float(offset), variables, binary)


def read_gset(path: Path) -> sparse.csr_array:
    """The symmetric weights of the graph in a Gset file, which may be gzipped.

    Repeated edges add up. Loops are dropped, since no cut holds one.
    """
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        explained(f"Cannot read {path}", "Name a Gset file."),
        opener(path.expanduser(), "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        lines = [(at, line.partition("#")[0].split()) for at, line in enumerate(file, 1)]
    lines = [(at, cells) for at, cells in lines if cells] or [(1, [])]
    rows = []
    for place, (at, cells) in enumerate(lines):
        try:
            row = [int(cell) for cell in cells[:2]] + [float(cell) for cell in cells[2:]]
        except ValueError:
            row = []
        if len(row) != (3 if place else 2) or not np.isfinite(row[-1] * 1.0):
            raise InputError(f"Line {at} of {path} is {' '.join(cells)[:40]!r}. {_GSET}")
        rows.append(row)
    (nodes, promised), edges = rows[0], np.array(rows[1:], float).reshape(-1, 3)
    if len(edges) != promised or not 0 < nodes <= _MOST_NODES:
        raise InputError(
            f"{path} announces {nodes:,} nodes and {promised:,} edges, and lists {len(edges):,} "
            f"edges. It may be cut short, and at most {_MOST_NODES:,} nodes fit. {_GSET}"
        )
    outside = ((edges[:, :2] < 1) | (edges[:, :2] > nodes)).any(axis=1)
    if outside.any():
        at = lines[1 + outside.argmax()][0]
        raise InputError(f"Line {at} of {path} names a node outside 1 to {nodes:,}. {_GSET}")
    edges = edges[edges[:, 0] != edges[:, 1]]
    half = sparse.coo_array((edges[:, 2], edges[:, :2].T.astype(int) - 1), (nodes, nodes))
    return sparse.csr_array(half + half.T)

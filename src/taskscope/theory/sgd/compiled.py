"""The loops that numba compiles. Importing this module imports numba.

Each releases the interpreter lock and runs on one thread, so that independent solves fill the
cores and no sum depends on their number. They are written as plain loops, which compile several
times faster than array expressions. Histories are (steps, paths), with paths innermost.
"""

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.extras import jit


@jit
def add_rows(weights: Array, rows: Array, out: Array) -> None:
    """out += weights @ rows, over the leading rows and columns that the two vectors cover."""
    whole = len(weights) - len(weights) % 4
    for i in range(0, whole, 4):
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for p in range(len(out)):
            out[p] += a * rows[i, p] + b * rows[i + 1, p] + c * rows[i + 2, p] + d * rows[i + 3, p]
    for i in range(whole, len(weights)):
        a = weights[i]
        for p in range(len(out)):
            out[p] += a * rows[i, p]


@jit
def dot_rows(rows: Array, vector: Array, out: Array) -> None:
    """out = rows @ vector, over the leading rows and columns that the two vectors cover."""
    whole, zero = len(out) - len(out) % 4, out.dtype.type(0)
    for i in range(0, whole, 4):
        a = b = c = d = zero
        for p in range(len(vector)):
            a += rows[i, p] * vector[p]
            b += rows[i + 1, p] * vector[p]
            c += rows[i + 2, p] * vector[p]
            d += rows[i + 3, p] * vector[p]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d
    for i in range(whole, len(out)):
        a = zero
        for p in range(len(vector)):
            a += rows[i, p] * vector[p]
        out[i] = a


@jit
def orthogonalize(basis: Array, vectors: Array, loads: Array) -> None:
    """Take from each of `vectors` its parts along the orthonormal `basis`, which go into `loads`.

    A few rows at a time serve all vectors, so that the basis is read from memory only once.
    """
    for first in range(0, len(basis), 4):
        rows = basis[first : first + 4]
        for k in range(len(vectors)):
            part = loads[k, first : first + 4]
            dot_rows(rows, vectors[k], part)
            add_rows(np.negative(part), rows, vectors[k])


@jit
def descend(columns: Array, push: Array, weights: Array, field: Array) -> None:
    """weights += columns @ push, then field += weights @ columns, in one reading of `columns`."""
    buffer = np.empty(4, np.float32)
    for first in range(0, len(columns), 4):
        rows = columns[first : first + 4]
        part = buffer[: len(rows)]
        dot_rows(rows, push, part)
        for i in range(len(part)):
            weights[first + i] += part[i]
            part[i] = weights[first + i]
        add_rows(part, rows, field)


@jit
def draw_batch(order: Array, group: Array, chance: Array, carry: Array, mask: Array) -> None:
    """Systematic sampling: walk the paths in `order`, and take one whenever a running sum passes 1.

    `chance` is the probability of being in the next batch for a path that is out of this one (0)
    or in it (1). `carry` holds a uniform number for each group and each of these two states.
    """
    for p in order:
        state = mask[p]
        total = carry[group[p], state] + chance[state]
        mask[p] = total >= 1
        carry[group[p], state] = total - mask[p]


@jit
def scramble(cells: Array, swaps: Array, values: Array, out: Array) -> None:
    """Owen's scrambling: out[i, p] = values[cells[i, p]], with the cells of each row reordered.

    The cells are the leaves of a binary tree, whose node n swaps its branches if swaps[i, n].
    """
    count = len(values)
    tree = np.empty(2 * count, np.uint32)
    for i in range(len(out)):
        tree[1] = 0
        for node in range(1, count):
            left = 2 * tree[node] + swaps[i, node]
            tree[2 * node], tree[2 * node + 1] = left, left ^ 1
        for p in range(out.shape[1]):
            out[i, p] = values[tree[count + cells[i, p]]]


@jit
def correlate(t: int, response: Array, noise: Array, lr: float, start: float, row: Array) -> None:
    """The weights' correlation off the tasks' directions, for s <= t.

    row[s] = start G(t, 0) G(s, 0) + lr^2 G(t, 1:) K G(s, 1:)
    """
    work = np.empty(t + 1)
    dot_rows(noise, response[t, 1 : t + 1], work[1:])
    work[0] = start * response[t, 0]
    for u in range(1, t + 1):
        work[u] *= lr * lr
    dot_rows(response, work, row)


@jit
def extend_cholesky(t: int, row: Array, factor: Array) -> None:
    """Add row `t` to the factor. Smooth dynamics have low rank, so the diagonal gets a jitter."""
    jitter = 1e-10 * row[t]
    for s in range(t + 1):
        rest = row[s]
        for u in range(s):
            rest -= factor[t, u] * factor[s, u]
        if s == t:
            factor[t, t] = (rest + jitter if rest > 0 else jitter) ** 0.5
        elif factor[s, s] > 0:
            factor[t, s] = rest / factor[s, s]


@jit
def sweep_back(t: int, response: Array, curvature: Array, gains: Array, row: Array) -> None:
    """Row `t` of the memory kernel, by one adjoint sweep per path.

    B(t) = D(t), B(u) = feedback D(u) sum_{s > u} G(s, u + 1) B(s), and row[u] = sum mass B(u).
    `curvature` is D as (blocks, steps, width), so that a block of paths stays in the cache, and
    `gains` holds each block's feedback and mass. This is nearly all of a solve's arithmetic, and
    single precision halves its time at an error far below that of sampling.
    """
    # Subnormal numbers are very slow on some processors, so what would lead to them is dropped.
    zero, tiny = np.float32(0), np.float32(1e-18)
    # Time runs backward in `work` and `reverse`, so that what is known is always a leading part.
    work = np.empty((t + 1, curvature.shape[2]), np.float32)
    reverse = np.empty((t + 1, t + 1), np.float32)
    for u in range(t):
        for i in range(t - u):
            reverse[u, i] = 0.0 if abs(response[t - i, u + 1]) < tiny else response[t - i, u + 1]
    for block in range(len(curvature)):
        for u in range(t, -1, -1):
            out, own = work[t - u], curvature[block, u]
            for p in range(len(out)):
                out[p] = u == t
            add_rows(reverse[u, : t - u], work, out)
            feedback, total = np.float32(1.0 if u == t else gains[block, 0]), zero
            for p in range(len(out)):
                product = out[p] * feedback * own[p]
                out[p] = zero if abs(product) < tiny else product
                total += product
            row[u] += gains[block, 1] * total

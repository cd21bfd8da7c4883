"""The loops that numba compiles. Couplings are the three arrays of a symmetric CSR matrix."""

import math

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.extras import jit

Csr = tuple[Array, Array, Array]  # where each row starts, the columns, the values


@jit
def grow_block(
    couplings: Csr, block: Array, place: Array, order: Array, at: int, covered: Mask, turn: float
) -> int:
    """Fill `block` (k,) breadth-first from the first spin of `order[at:]` that is not `covered`.

    Each spin's neighbors are visited from the share `turn` of their list on. `place` (n,) comes
    as -1 and gets each member's position in the block. Returns the next `at`.
    """
    starts, columns, _ = couplings
    size = head = 0
    while size < len(block):
        if head == size:  # the first seed, or the component is used up
            while covered[order[at]] or place[order[at]] >= 0:
                at += 1
                if at == len(order):
                    at = 0
                    covered[:] = False
            block[size], place[order[at]] = order[at], size
            size += 1
        first = starts[block[head]]
        degree = starts[block[head] + 1] - first
        for step in range(degree):
            other = columns[first + (step + int(turn * degree)) % degree]
            if place[other] < 0 and size < len(block):
                block[size], place[other] = other, size
                size += 1
        head += 1
    for spin in block:
        covered[spin] = True
    return at


@jit
def condition(
    couplings: Csr, fields: Array, state: Array, block: Array, place: Array
) -> tuple[Csr, Array]:
    """The block's couplings, and its fields h_i + sum_j J_ij s_j over the spins j outside it.

    `place` is as `grow_block` left it, and is reset to -1.
    """
    starts, columns, values = couplings
    room = 0
    for spin in block:
        room += min(starts[spin + 1] - starts[spin], len(block))
    inner = np.zeros(len(block) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
    felt, size = np.empty(len(block)), 0
    for row, spin in enumerate(block):
        felt[row] = fields[spin]
        for k in range(starts[spin], starts[spin + 1]):
            if place[columns[k]] < 0:
                felt[row] += values[k] * state[columns[k]]
            else:
                inner[1][size], inner[2][size] = place[columns[k]], values[k]
                size += 1
        inner[0][row + 1] = size
    for spin in block:
        place[spin] = -1
    return (inner[0], inner[1][:size], inner[2][:size]), felt


@jit
def energy_change(couplings: Csr, fields: Array, old: Array, new: Array) -> float:
    """E(new) - E(old) = -(new - old)'(h + J (new + old) / 2), exactly 0 if nothing flipped."""
    starts, columns, values = couplings
    change = 0.0
    for i in range(len(old)):
        if new[i] != old[i]:
            felt = fields[i]
            for k in range(starts[i], starts[i + 1]):
                felt += values[k] * (new[columns[k]] + old[columns[k]]) / 2
            change += 2 * old[i] * felt
    return change


@jit
def metropolis(couplings: Csr, fields: Array, start: Array, thresholds: Array) -> Array:
    """The state after one sweep for each row of `thresholds` (sweeps, k).

    A flip is taken if it raises the energy by at most its threshold, which is the temperature
    times a standard exponential number.
    """
    starts, columns, values = couplings
    state, felt = start.copy(), fields.copy()
    for i in range(len(state)):
        for k in range(starts[i], starts[i + 1]):
            felt[i] += values[k] * state[columns[k]]
    for row in thresholds:
        for i in range(len(state)):
            if 2 * state[i] * felt[i] <= row[i]:
                state[i] = -state[i]
                for k in range(starts[i], starts[i + 1]):
                    felt[columns[k]] += 2 * values[k] * state[i]
    return state


@jit
def perceptron_sweep(
    inputs: Array, weights: Array, margins: Array, beta: float, gamma: float, thresholds: Array
) -> None:
    """Propose each weight of each replica once, by Metropolis on the replicas' joint log weight.

    `inputs` is (N, patterns). `weights` (y, N) and their `margins` w.x (y, patterns) are updated
    in place. `thresholds` (y, N) are standard exponential. Returns early at a solution.
    """
    replicas, size = weights.shape
    for i in range(size):
        column, total = inputs[i], 0
        for a in range(replicas):
            total += weights[a, i]
        for a in range(replicas):
            step, margin = np.int32(-2 * weights[a, i]), margins[a]
            before = after = np.int32(0)
            for p in range(len(column)):  # the casts keep the vectorized sums 32 bits wide
                lack = np.int32(2 - margin[p])
                moved = np.int32(lack - step * column[p])
                before = np.int32(before + np.maximum(lack >> 1, 0))
                after = np.int32(after + np.maximum(moved >> 1, 0))
            pull = math.log(math.cosh(gamma * (total + step)) / math.cosh(gamma * total))
            if beta * (after - before) - pull <= thresholds[a, i]:
                weights[a, i] += step
                total += int(step)
                for p in range(len(column)):
                    margin[p] += step * column[p]
                if after == 0:
                    return

"""Greedy A-optimal design for a Gaussian belief (Chaloner and Verdinelli, 1995).

Candidates have the covariance C, and B is that of the answers with them. Measuring candidate j with
noise of variance v_j lowers the answers' summed variance by |B_j|^2 / (C_jj + v_j).
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from taskscope.core.arrays import Array

_ROUNDING = 1e-14  # what is left of a prior value below this share of it is rounding error


class Design:
    """What measuring each of n candidates would tell about q answers, given those measured so far.

    The candidates' values f have covariance C, and B = Cov(answers, f). Measuring candidate j
    with noise of variance v_j lowers the answers' summed variance by

        gain_j = |B_j|^2 / (C_jj + v_j),

    whatever is read. With u = C_j / sqrt(C_jj + v_j) and w = B_j / sqrt(C_jj + v_j), it turns C
    into C - u u' and B into B - w u' (Chaloner and Verdinelli, 1995). So B'B loses u z' + z u',
    for z = B'w - gain_j u / 2. Only the factors u and z are kept, so C is never formed and
    measurement k costs O(n (q + k)) beside one call of `column`.

    Parameters
    ----------
    column
        j -> (n,), column j of the prior C.
    variances
        (n,), the diagonal of the prior C.
    cross
        (q, n), the prior B. It is only read, so copies share it.
    noise
        One variance, or (n,).
    many
        Form B'B at once. That pays for many measurements, each of which then costs O(n k).
    """

    def __init__(
        self,
        column: Callable[[int], Array],
        variances: Array,
        cross: Array,
        noise: float | Array,
        *,
        many: bool = False,
    ) -> None:
        self._column = column
        self._overlaps = (cross.T @ cross).__getitem__ if many else lambda j: cross[:, j] @ cross
        self._noise = np.broadcast_to(noise, variances.shape)
        self._floor = 1e4 * _ROUNDING * variances  # a margin, since it is divided by
        self._norms = np.einsum("qn,qn->n", cross, cross)  # |B_j|^2
        self._least_norms = _ROUNDING * self._norms
        self._u = self._z = np.empty((0, len(variances)))
        self.variances = np.array(variances, dtype=float)  # of each f_j, given the measurements
        self.measured: list[int] = []
        self.reduction = 0.0  # of the answers' summed variance, by all measurements so far

    def gains(self) -> Array:
        """(n,): by how much measuring each candidate now would lower the summed variance."""
        total = self.variances + self._noise
        useless = (total <= self._floor) | (self._norms <= self._least_norms)
        return np.asarray(np.where(useless, 0, self._norms / np.where(useless, 1, total)))

    def measure(self, j: int) -> None:
        """Condition on a measurement of candidate `j`."""
        k = len(self.measured)
        if k == len(self._u):
            self._u, self._z = (np.pad(f, ((0, k + 16), (0, 0))) for f in (self._u, self._z))
        self.measured.append(int(j))
        total = self.variances[j] + self._noise[j]
        if total <= self._floor[j]:
            return
        us, zs = self._u[:k], self._z[:k]
        u = (self._column(j) - us[:, j] @ us) / np.sqrt(total)
        gain = max(float(self._norms[j] / total), 0.0)
        z = (self._overlaps(j) - zs[:, j] @ us - us[:, j] @ zs) / np.sqrt(total) - gain * u / 2
        self._norms -= 2 * u * z
        self.variances = (self.variances - u * u).clip(min=0)
        self._u[k], self._z[k] = u, z
        self.reduction += gain

    def choose(self, count: int) -> list[int]:
        """Measure the best new candidate `count` times, and return those candidates.

        All gains are recomputed each time, since a gain can grow when another candidate is
        measured, which rules out lazy greedy.
        """
        for _ in range(count):
            gains = self.gains()
            gains[self.measured] = -np.inf
            self.measure(int(gains.argmax()))
        return self.measured[len(self.measured) - count :]

    def copy(self) -> Design:
        """A design that can be measured further without changing this one."""
        other = copy.copy(self)
        other._norms, other._u, other._z = self._norms.copy(), self._u.copy(), self._z.copy()
        other.measured = list(self.measured)
        return other

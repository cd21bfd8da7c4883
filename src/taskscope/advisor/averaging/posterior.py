"""Each candidate's evidence and posterior mean, given some of the target's rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from taskscope.advisor.averaging.candidates import CandidateSet
from taskscope.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Posterior:
    candidates: CandidateSet
    log_evidence: Array  # (candidates,)
    intercepts: Array  # (candidates, intercepts)
    scales: Array  # (candidates,)
    corrections: tuple[Array, ...]  # for each kernel: (its users, rank, width) coefficients
    choice: Array  # (amplitudes, pairs): posterior probabilities, given the pair's candidate
    leave_one_out: Array  # (candidates, rows, intercepts): scores, as if fitted without the row
    # (candidates, 2): on offset and scale, the labels' precision over the prior's
    information: Array
    spectra: tuple[Array, ...]  # for each kernel: its eigenvalues on the fitted rows

    def scores(self, values: Array, features: Iterable[Array]) -> Array:
        """(candidates, rows, intercepts), from their experts' values and each kernel's features."""
        total = self.scales[:, None, None] * values
        for users, basis, correction in zip(
            self.candidates.users, features, self.corrections, strict=True
        ):
            total[users] += basis @ correction
        return np.asarray(total + self.intercepts[:, None])

    def probabilities(self) -> scipy.sparse.csr_array:
        """(models, candidates): under each model's prior."""
        chances = self.candidates.priors.copy()
        logits = np.log(chances.data) + self.log_evidence[chances.indices]
        odds = np.exp(logits - _along_rows(np.maximum, logits, chances))
        chances.data = odds / _along_rows(np.add, odds, chances)
        return chances


def _along_rows(reduce: np.ufunc, values: Array, layout: scipy.sparse.csr_array) -> Array:
    """For each entry of a sparse matrix with no empty row, the reduction of its row's `values`."""
    return np.repeat(reduce.reduceat(values, layout.indptr[:-1]), np.diff(layout.indptr))

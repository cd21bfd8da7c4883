"""From a belief to the rows to label: some at random, and the others by greedy A-optimal design."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from taskscope.advisor.labeling.belief import Belief
from taskscope.advisor.learners.kernels import Kernel
from taskscope.core.arrays import Array
from taskscope.theory.design.greedy import Design, choose

_RANDOM_SETS = 5  # whose mean gain stands for that of random rows


@dataclass(frozen=True, eq=False)
class Selection:
    rows: Array  # the chosen ones, best first, and then the random ones
    gain: float  # the share by which their labels are expected to lower the loss
    random_gain: float  # the same for as many random rows


def select(
    belief: Belief, weights: Array, count: int, random: int, rng: np.random.Generator
) -> Selection:
    """`count` rows, `random` of them drawn, to lower the mean loss under the rows' `weights`."""

    def design_for(covariance: Array) -> Design:
        cross = np.sqrt(weights * belief.sensitivity)[:, None] * covariance
        return Design(covariance.__getitem__, covariance.diagonal(), cross, belief.noise)

    # The random rows are drawn first, so that they are a fair sample and the others complete them.
    drawn = rng.permutation(len(weights))[:random]
    guarded = _measured(design_for(belief.covariance + _miscalibration(belief)), drawn)
    rows = np.r_[choose([guarded], count - random)[0], drawn]

    start = design_for(belief.covariance)
    today = weights @ (belief.irreducible + belief.sensitivity * start.variances)
    others = [rng.permutation(len(weights))[:count] for _ in range(_RANDOM_SETS)]
    gain, *by_chance = (_measured(start, some).reduction / today for some in (rows, *others))
    return Selection(rows, float(gain), float(np.mean(by_chance)))


def _measured(design: Design, rows: Array) -> Design:
    design = design.copy()
    for row in rows:
        design.measure(row)
    return design


def _miscalibration(belief: Belief) -> Array:
    """The covariance of an error that is any smooth function of the prediction, as large as all
    the error that the model knows of.

    An optimal design trusts its model, and would take only the two ends of a line. This term
    spreads the rows over the predictions, and so over the classes.
    """
    points = belief.predictions - belief.predictions.mean(axis=0)
    spread = float((points**2).sum(axis=1).mean())
    if spread <= 1e-20 * np.square(belief.predictions).mean():
        return np.zeros(1)
    codes = np.zeros((len(points), 0))
    similarity = Kernel("standard", matern=1.0, spread=spread).between(points, codes, points, codes)
    return np.asarray(belief.covariance.diagonal().mean() * similarity)

"""From a belief to the rows to label: some at random, and the others by greedy A-optimal design.

The belief has the covariance C over the unlabeled rows. A label at row j, with noise v, lowers the
summed variance by |C_j|^2 / (C_jj + v), with each row weighted by its effect on the loss (Chaloner
and Verdinelli, 1995). A term for miscalibration spreads the rows over the predictions.
"""

from typing import NamedTuple

import numpy as np

from taskscope.core.arrays import Array
from taskscope.engine.kernel import matern
from taskscope.engine.laplace import root_of, solve_root
from taskscope.planning.labeling.pool import Belief
from taskscope.theory.design.greedy import Design

_FEW = 200  # choices, which take less time than the product of `cross` with itself
_RANDOM_SETS = 5  # whose mean gain stands for that of random rows


class Selection(NamedTuple):
    rows: Array  # the chosen ones, best first, and then the random ones
    gain: float  # the share by which their labels are expected to lower the loss
    random_gain: float  # the same for as many random rows


def select(
    belief: Belief, weights: Array, count: int, random: int, rng: np.random.Generator
) -> Selection:
    """`count` rows, `random` of them drawn, to lower the mean loss under the rows' `weights`."""
    guarded = belief.covariance + _miscalibration(belief)
    cross = np.sqrt(weights * belief.sensitivity)[:, None] * guarded
    design = Design(guarded.__getitem__, guarded.diagonal(), cross, belief.noise, many=count > _FEW)
    # The random rows are drawn first, so that they are a fair sample and the others complete them.
    drawn = rng.permutation(len(weights))[:random]
    for row in drawn:
        design.measure(row)
    rows = np.array([*design.choose(count - random), *drawn])

    others = [rng.permutation(len(weights))[:count] for _ in range(_RANDOM_SETS)]
    gain, *by_chance = (_gain(belief, weights, some) for some in (rows, *others))
    return Selection(rows, gain, float(np.mean(by_chance)))


def _gain(belief: Belief, weights: Array, rows: Array) -> float:
    """Labels at the rows S lower row i's variance by C_iS (C_SS + diag(noise_S))^-1 C_Si."""
    scale = belief.noise[rows] ** -0.5
    cross = scale[:, None] * belief.covariance[rows]
    lowered = (solve_root(root_of(cross[:, rows] * scale), cross) ** 2).sum(axis=0)
    today = belief.irreducible + belief.sensitivity * belief.covariance.diagonal()
    return float(weights @ (belief.sensitivity * lowered) / (weights @ today))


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
    points *= np.sqrt(3 / spread)
    return np.asarray(belief.covariance.diagonal().mean() * matern(points, points))

"""Where one source stops helping, and how much of it is best.

Transfer is positive where the pooled risk of `risk` is below that of the target alone. That depends
on the source's rows, its weight and its distance (b_1 - b_0)' S_0 (b_1 - b_0), for the coefficients
b and the target's covariance S_0 (Yang, Zhang, Wu, Ré and Su, arXiv 2010.11750).
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.optimize import brentq

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, number, per_task
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.core.search import scan
from taskscope.theory.sharing.equivalent import population
from taskscope.theory.sharing.risk import Setting


@dataclass(frozen=True, slots=True, kw_only=True)
class TransferLimits(Result):
    """Thresholds between positive and negative transfer from one source.

    A distance is (b_source - b_target)' S_target (b_source - b_target). The thresholds on it
    move the source along that difference. Sizes and distances may be infinite (null in JSON).
    """

    alone: float  # the risk of the target by itself
    pooled: float  # the risk with all of the source's rows at full weight
    ridge: float
    distance: float
    critical_distance: float  # these rows help below it and hurt above; 0 if they never help
    safe_distance: float  # below it, every source size helps
    hopeless_distance: float  # above it, none does
    helpful_rows: tuple[tuple[float, float], ...]  # the ranges of source sizes that help
    best_rows: int  # how many of the source's rows to pool at full weight
    best_rows_risk: float
    best_weight: float  # what a source row should count when all are used
    best_weight_risk: float


def transfer_limits(
    *,
    rows: Any,
    covariances: Any,
    coefficients: Any,
    noise: Any,
    ridge: float | Literal["tuned"] = 0.0,
) -> TransferLimits:
    """The thresholds of positive transfer, the best source size and the best source weight.

    The arguments are those of `sharing_risk`, for a target and one source. A "tuned" ridge is
    the best for the target alone, and the pooled fits keep it. Everything is found on the risk
    itself, so covariate shift, unequal noise and ridge are all allowed.

    Transfer is positive where risk(pooled) < risk(target alone). The regimes are those of
    Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750).

    Examples
    --------
    >>> tasks = {"covariances": [1, 1], "coefficients": [[0.1] * 100, [0.14] * 100], "noise": 0.25}
    >>> ts.theory.transfer_limits(rows=(300, 1000), **tasks).best_rows
    237
    """
    tuned = isinstance(ridge, str) and bool(choice("ridge", ridge, ["tuned"]))
    penalty = 1.0 if tuned else number("ridge", ridge, low=0)
    truth = population(covariances, coefficients, ridged=penalty > 0)
    if len(truth.coefficients) != 2:
        raise InputError("transfer_limits compares two tasks. Give the target and one source.")
    (own, available), variances = per_task("rows", rows, 2), per_task("noise", noise, 2)
    if penalty == 0 and own <= truth.features:
        raise InputError(
            f"The target alone has no least-squares fit from {own:g} rows of {truth.features} "
            "features, so there is nothing to compare with. Give a positive ridge, or 'tuned'."
        )

    def setting(size: float, weight: float = 1.0) -> Setting:
        return Setting(truth, np.array([own, size]), variances, np.array([1.0, weight]))

    if tuned:
        penalty = setting(0).best_ridge()
    alone = setting(0).risk(penalty)

    def excess(size: float, weight: float = 1.0) -> float:
        return setting(size, weight).risk(penalty) - alone

    def critical(log_size: float) -> float:
        return _critical_distance(setting(math.exp(log_size)), penalty, alone)

    log_sizes = math.log(max(own, 1)) + np.linspace(-14, 18, 65)
    # With the extremes among them, no narrow range can fall between two points.
    extremes = [scan(critical, log_sizes), scan(lambda at: -critical(at), log_sizes)]
    sizes = np.exp(np.sort([*log_sizes, *extremes]))
    helps = np.array([excess(size) < 0 for size in sizes])
    edges = [brentq(excess, sizes[i], sizes[i + 1]) for i in np.flatnonzero(np.diff(helps))]
    edges = [0.0] * int(helps[0]) + edges + [math.inf] * int(helps[-1])

    near = scan(excess, np.concatenate([[0], sizes[sizes < available], [available]]))
    best_rows = min(math.floor(near), min(math.ceil(near), math.floor(available)), key=excess)
    weight = math.exp(scan(lambda at: excess(available, math.exp(at)), np.linspace(-16, 9, 26)))
    if excess(available, weight) >= 0:
        weight = 0.0
    shift = truth.coefficients[1] - truth.coefficients[0]
    return TransferLimits(
        alone=alone,
        pooled=alone + excess(available),
        ridge=penalty,
        distance=float(shift @ truth.covary(shift)[0]),
        critical_distance=critical(math.log(available)) if available else math.inf,
        safe_distance=critical(extremes[0]),
        hopeless_distance=critical(extremes[1]),
        helpful_rows=tuple(zip(edges[::2], edges[1::2], strict=True)),
        best_rows=best_rows,
        best_rows_risk=alone + excess(best_rows),
        best_weight=weight,
        best_weight_risk=alone + excess(available, weight),
    )


def _critical_distance(setting: Setting, ridge: float, alone: float) -> float:
    """The risk is a quadratic in how far the source is moved; this is its larger root, squared."""
    equivalent, (target, source), noise = setting.solved(ridge)
    shift: Array = source - target if (source != target).any() else np.ones(len(target))
    length = math.sqrt(shift @ setting.truth.covary(shift)[0])
    if not length:
        return math.inf
    moved = np.array([[target, target + step * shift / length] for step in (-1, 0, 1)])
    back, middle, ahead = equivalent.bias(moved)
    square, linear = (back + ahead) / 2 - middle, (ahead - back) / 2
    constant = middle + equivalent.variance(noise) - alone
    if square <= 0:
        return math.inf if constant < 0 else 0.0
    discriminant = linear**2 - 4 * square * constant
    if discriminant < 0:
        return 0.0
    return float(max(math.sqrt(discriminant) - linear, 0) / (2 * square)) ** 2

"""Gaps as ratios of the lowest group's metric to the highest one's, and the four-fifths rule."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from taskscope.core.arrays import Array
from taskscope.subgroups.auditing.estimates import Estimates
from taskscope.subgroups.rows.partition import ratio

FOUR_FIFTHS = 0.8
NO_RATIO = dict.fromkeys(("ratio", "ratio_low", "ratio_high"), math.nan)


def least_ratios(value: Array, low: Array, high: Array) -> Array:
    """(groups, groups): the low end of the interval of value[i] / value[j].

    The method of variance estimates recovery joins the two groups' own intervals. The low end is
    the r at which Newcombe's interval of a - r b starts at 0:

        (a - r b)^2 = (a - a_low)^2 + r^2 (b_high - b)^2.

    Its smaller root is c / (a b + sqrt((a b)^2 - c d)), with c = a_low (2 a - a_low) and
    d = b_high (2 b - b_high), which also holds where b is 0. The high end is 1 over the low end
    of the inverse ratio. The arguments are (groups,), and not negative.
    """
    bounded = np.isfinite(high)
    high = np.where(bounded, high, value)
    product, c = np.outer(value, value), (low * (2 * value - low))[:, None]
    d = high * (2 * value - high)
    root = np.sqrt(np.maximum(product**2 - c * d, 0))
    return np.asarray(np.nan_to_num(ratio(c, product + root)) * bounded)


def to_highest(part: Estimates, level: float, shared: float) -> tuple[Array, Array, Array]:
    """Each group's value over the highest group's, and the ends of its interval: (groups,) each.

    That ratio is the least of the group's ratios to every other. The high end is so the least of
    many ends, each at the `shared` level. The low end holds if that of the truly highest does.
    """
    value = np.nan_to_num(part.value, nan=0.5)  # only shares and AUCs can be undefined
    others = ~np.eye(len(value), dtype=bool)
    low = least_ratios(value, *part.ends(level)).min(axis=1, where=others, initial=1.0)
    inverse = least_ratios(value, *part.ends(shared)).max(axis=0, where=others, initial=1.0)
    return ratio(part.value, np.fmax.reduce(part.value, initial=0.0)), low, 1 / inverse


def smallest_ratio(parts: Sequence[Estimates], level: float, shared: float) -> dict[str, float]:
    """The lowest group's value over the highest one's, in whichever of `parts` that is least."""
    known = [to_highest(p, level, shared) for p in parts if (~np.isnan(p.value)).sum() > 1]
    if not known:
        return dict(NO_RATIO)
    value, low, high = (np.fmin.reduce(np.concatenate(one)) for one in zip(*known, strict=True))
    if math.isnan(value):
        return dict(NO_RATIO)
    low = low if len(known) == len(parts) else 0.0  # a rate that cannot be compared may be any
    return {"ratio": float(value), "ratio_low": float(low), "ratio_high": float(high)}


def four_fifths(value: float, low: float, high: float) -> str:
    """Whether a ratio of selection rates is surely at least 0.8, or surely below. "" for none."""
    if math.isnan(value):
        return ""
    return "passes" if low >= FOUR_FIFTHS else "fails" if high < FOUR_FIFTHS else "unclear"

"""From metrics by group to gaps and ratios, and to verdicts on attributes and on single groups.

A gap is a metric's range over the groups, and a ratio its lowest value over its highest. Their
intervals join those of two groups (Newcombe, 1998), over all pairs. Holm's (1979) correction spans
all attributes and measures.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.subgroups.auditing.estimates import Estimates
from taskscope.subgroups.rows.predictions import ratio

GAP, WITHIN_MARGIN, TOO_LITTLE_DATA = "gap", "within_margin", "too_little_data"
EQUALIZED_ODDS = ("equal_opportunity", "false_positive_rate")
_NO_GAP = {"gap": math.nan, "low": math.nan, "high": math.nan, "lowest": None, "highest": None}
FOUR_FIFTHS = 0.8
NO_RATIO = dict.fromkeys(("ratio", "ratio_low", "ratio_high"), math.nan)


def compare(
    parts: Sequence[Estimates], names: Sequence[Any], level: float, *, signed: bool
) -> dict[str, Any]:
    """The widest range among `parts`, its interval, and the p-value of no range at all. Unless the
    metric is `signed`, also the smallest ratio.

    The interval of a pair's difference joins the two groups' intervals (Newcombe's method). The
    low end is the largest over all pairs, so each pair gets a share of `level`. The high end needs
    no such share, as it holds whenever that of the one truly widest pair does.
    """
    pairs = max(len(names) * (len(names) - 1) // 2, 1) * len(parts)
    ranges = [_range(part, names, level, level / pairs) for part in parts]
    p_values = [p for part in parts if not math.isnan(p := part.p_value())]
    p_value = min(1.0, len(p_values) * min(p_values)) if p_values else math.nan
    ratios = NO_RATIO if signed else smallest_ratio(parts, level, level / pairs)
    return _widest(ranges) | {"p_value": p_value} | ratios


def gap_table(
    compared: Mapping[tuple[str, str], dict[str, Any]], level: float, margin: float
) -> pd.DataFrame:
    """A row for each attribute and measure, with Holm's correction across all of them."""
    adjusted = holm(np.array([row["p_value"] for row in compared.values()]))
    rows = {}
    for (attribute, measure), p_adjusted in zip(compared, adjusted, strict=True):
        rows[attribute, measure] = _judged(compared[attribute, measure], p_adjusted, level, margin)
        both = [rows[attribute, name] for name in EQUALIZED_ODDS if (attribute, name) in rows]
        if measure in EQUALIZED_ODDS and len(both) == 2:
            rows[attribute, "equalized_odds"] = _either(both)
    index = pd.MultiIndex.from_tuples(rows, names=["attribute", "measure"])
    return pd.DataFrame(list(rows.values()), index)


def shortfalls(
    part: Estimates, best: str, level: float, margin: float, parts: int
) -> tuple[Mask, Mask]:
    """Which groups are surely worse than the others' mean, and which by at most `margin`.

    `part` is one of as many `parts`, which share `level` with each other and among the groups.
    """
    worse = np.sign(part.value) if best == "zero" else 1.0 if best == "low" else -1.0
    others, low, high = _against_others(part, level / len(part.value) / parts)
    weak = np.where(worse > 0, low > 0, high < 0)
    _, low, high = _against_others(part, level)
    most = np.where(worse > 0, high, -low)
    if best == "zero":
        weak &= np.abs(part.value) > np.abs(others)
        most = np.abs(part.ends(level)).max(axis=0) - np.abs(others)
    return weak & (most > margin), most <= margin


def _against_others(part: Estimates, level: float) -> tuple[Array, Array, Array]:
    """For each group, the others' mean by size, and the interval of its difference from that."""
    low, high = part.ends(level)
    below, above = part.value - low, high - part.value
    sizes = np.where(np.isfinite(below + above), part.sizes, 0)
    rest = sizes.sum() - sizes

    def of_others(values: Array, power: int) -> Array:
        terms = (sizes * np.where(sizes > 0, values, 0)) ** power
        return ratio(terms.sum() - terms, rest.astype(float) ** power)

    others = of_others(part.value, 1)
    down, up = np.sqrt(below**2 + of_others(above, 2)), np.sqrt(above**2 + of_others(below, 2))
    return others, part.value - others - down, part.value - others + up


def _range(part: Estimates, names: Sequence[Any], level: float, shared: float) -> dict[str, Any]:
    """The highest less the lowest of the groups' values v, its interval, and the two groups.

    By Newcombe's method, with intervals (l, h) at the level `shared` for low and `level` for high:

        low  = max(0, max_{i != j} v_i - v_j - sqrt((v_i - l_i)^2 + (h_j - v_j)^2))
        high = max_{i != j} v_i - v_j + sqrt((h_i - v_i)^2 + (v_j - l_j)^2)

    v, l and h are (groups,). With fewer than two known values the gap is NaN.
    """
    known = ~np.isnan(part.value)
    if known.sum() < 2:
        return _NO_GAP
    value = np.where(known, part.value, 0.5)  # only shares and AUCs can be undefined
    differences, distinct = value[:, None] - value, ~np.eye(len(value), dtype=bool)
    low, high = part.ends(shared)
    least = differences - np.hypot((value - low)[:, None], high - value)
    low, high = part.ends(level)
    most = differences + np.hypot((high - value)[:, None], value - low)
    return {
        "gap": float(np.ptp(value[known])),
        "low": max(float(least[distinct].max()), 0.0),
        "high": float(most[distinct].max()),
        "lowest": names[int(np.nanargmin(part.value))],
        "highest": names[int(np.nanargmax(part.value))],
    }


def _widest(ranges: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The range with the largest gap, with each end of its interval the largest among all."""
    known = [one for one in ranges if not math.isnan(one["gap"])]
    if not known:
        return dict(_NO_GAP)
    widest = max(known, key=lambda one: one["gap"])
    # A rate that cannot be compared may differ by anything.
    high = max(one["high"] for one in known) if len(known) == len(ranges) else 1.0
    return {**widest, "low": max(one["low"] for one in known), "high": high}


def _judged(row: dict[str, Any], p_adjusted: float, level: float, margin: float) -> dict[str, Any]:
    found = GAP if p_adjusted <= level else TOO_LITTLE_DATA
    verdict = WITHIN_MARGIN if row["high"] <= margin else found
    plain = {name: value for name, value in row.items() if name not in NO_RATIO}
    return {"verdict": verdict, **plain, "p_adjusted": p_adjusted} | row


def _either(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The larger of two gaps. It is no further test, and so costs the others nothing."""
    verdicts = {row["verdict"] for row in rows}
    verdict = next(one for one in (GAP, TOO_LITTLE_DATA, WITHIN_MARGIN) if one in verdicts)
    ratios = {name: np.fmin(*(row[name] for row in rows)) for name in NO_RATIO}
    if any(math.isnan(row["gap"]) for row in rows):
        ratios["ratio_low"] *= 0
    p_value = np.minimum(1.0, 2 * np.fmin(*(row["p_value"] for row in rows)))
    tests = {"p_value": p_value, "p_adjusted": np.fmin(*(row["p_adjusted"] for row in rows))}
    return _widest(rows) | ratios | tests | {"verdict": verdict}


def holm(p_values: Array) -> Array:
    """Holm's adjustment of m p-values: the i-th smallest becomes max over j <= i of
    (m - j + 1) p_j. A NaN is no test, and stays NaN.
    """
    order = np.argsort(p_values)[: int(np.isfinite(p_values).sum())]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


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

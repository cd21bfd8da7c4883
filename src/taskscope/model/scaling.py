"""Put encoded columns on one scale, without letting an odd source set it. No label is used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array, slices
from taskscope.data.encoding import Encoded, Encoder
from taskscope.engine.rows import Layout, Rows, beside
from taskscope.engine.sample import spaced

_ROWS_SAMPLED, _CELLS_SAMPLED = 20_000, 4_000_000
_CELLS_AT_ONCE = 32_768  # which stay in the processor's cache
_ROWS_TO_SCALE_ALONE = 80
_SKEW_TO_TRANSFORM = 1.0
_TRANSFORMED_LIMIT = 5.0  # standard deviations
_STANDARD_LIMIT = 50.0
_LEVEL_SCALE = 0.5**0.5  # an even yes/no column then counts as much as one number
_DAYS = np.array([0.5, 1, 3.5, 7, *(365.25 / np.arange(1, 5))])  # seasons of dates
_STEPS = np.array([4.0, 6, 7, 12, 24, 52])  # and of numbered periods
_TEXT_COLUMNS = 16  # a text or an image counts as much as this many numbers


@dataclass(frozen=True, eq=False)
class Scaler:
    """Fills gaps with the target's mean, flags them, standardizes, and transforms skew."""

    center: Array
    scale: Array
    flagged: Array  # columns that get a "was missing" column
    skewed: Array  # columns whose transformed view is asinh((x - knee) / bend), standardized again
    knee: Array
    bend: Array
    skewed_center: Array
    skewed_scale: Array
    ngrams: Array  # the n-gram columns that are kept
    limit: float  # on standardized values
    ties: Array | None = None  # a code for each encoded column; those of one embedding share theirs
    levels: Array | None = None  # how many each category of many levels has
    clock: Array | None = None  # with times: their center, their spread, the last one, and periods

    @cached_property
    def layout(self) -> Layout:
        ties = np.arange(len(self.center)) if self.ties is None else self.ties
        added = len(self.flagged) + (0 if self.clock is None else 2 * len(self.clock) - 5)
        ties = np.r_[ties, ties.max(initial=-1) + 1 + np.arange(added)]
        levels = () if self.levels is None else tuple(self.levels.tolist())
        return Layout(ties, self.skewed[: 0 if len(self.ngrams) else None], levels)

    @staticmethod
    def fit(tasks: Sequence[Encoded], encoder: Encoder, *, shared: bool = False) -> Scaler:
        """`tasks` starts with the target. One with enough rows sets the scale by itself, unless
        that is `shared`, so that its own model is the same whichever sources are given."""
        columns = encoder.columns
        alone = len(tasks[0].dense) >= _ROWS_TO_SCALE_ALONE and not shared
        leeway = 1 if alone else 2
        rows = min(_ROWS_SAMPLED, _CELLS_SAMPLED // max(len(columns), 1))
        each = max(rows // len(tasks), 200)
        parts = [np.asarray(t.dense[:: len(t.dense) // each + 1], dtype=float) for t in tasks]
        parts[0] = np.asarray(tasks[0].dense, dtype=float)
        roles = np.array([column.role for column in columns], dtype=str)
        numbers = roles == "number"
        center, scale = _center_and_scale(parts, leeway)
        scale[roles == "category"] = _LEVEL_SCALE
        names = np.array([column.name for column in columns], dtype=str)
        for name in set(names[roles == "embedding"]):
            block = (names == name) & (roles == "embedding")
            scale[block] = np.sqrt((scale[block] ** 2).sum() / _TEXT_COLUMNS)

        standard = [(part - center) / scale for part in parts]
        pooled = np.concatenate(standard)
        gaps = np.isnan(pooled)
        # A source in other units would pass for a long tail.
        usual = np.where(gaps | (np.abs(pooled) > _STANDARD_LIMIT), 0.0, pooled)
        usual = usual[: len(parts[0])] if alone else usual
        (mean, spread), skew = moments(usual), _skew(usual)
        by_chance = 3.5 * np.sqrt(6 / len(usual))  # the most skew that some normal column shows
        skewed = np.flatnonzero(numbers & (np.abs(skew) > max(_SKEW_TO_TRANSFORM, by_chance)))
        low, high = np.quantile(usual[:, skewed], [0.01, 0.99], axis=0)
        # A summary holds the knee and the limit, so they are rounded away from any row's value.
        grain, zero = 2.0 ** np.floor(np.log2(0.05 * spread[skewed])), (-center / scale)[skewed]
        knee = zero + grain * np.round((np.where(skew[skewed] > 0, low, high) - zero) / grain)
        widest = np.maximum(np.abs(mean[skewed] - knee) / 2, 0.05 * spread[skewed])
        tails = (usual[spaced(len(usual), 1000)][:, skewed] - knee) * np.sign(skew[skewed])
        bend = widest * _narrowing(tails / widest)
        transformed = [np.arcsinh((part[:, skewed] - knee) / bend) for part in standard]
        skewed_center, skewed_scale = _center_and_scale(transformed, leeway)
        incomplete = np.flatnonzero(numbers & gaps.any(axis=0))
        # Columns that go missing together need one flag between them.
        patterns = {gaps[:, column].tobytes(): column for column in incomplete[::-1]}
        flagged = np.array(sorted(patterns.values()), dtype=int)
        limit = 2 ** np.ceil(np.log2(2 * np.abs(pooled[~gaps]).max(initial=1)))
        transform = skewed, knee, bend, skewed_center, skewed_scale
        keys = [c.name if c.role == "embedding" else f"/{k}" for k, c in enumerate(columns)]
        ties = np.unique(keys, return_inverse=True)[1]
        levels = np.array([len(own) for own in encoder.coded.values()], dtype=int)
        times = [task.times for task in tasks if task.times is not None]
        clock = _clock(np.concatenate(times), encoder.dated) if times else None
        others = _ngrams(tasks), max(limit, _STANDARD_LIMIT), ties, levels, clock
        return Scaler(center, scale, flagged, *transform, *others)

    def transform(self, encoded: Encoded) -> Rows:
        """The standardized and the transformed view, with gaps at 0 and their flags beside."""
        count, width = encoded.dense.shape
        clipped = np.empty((count, len(self.layout.ties)))
        flags = slice(width, width + len(self.flagged))
        if self.clock is not None:
            times = np.full(count, np.nan) if encoded.times is None else encoded.times
            times = np.where(np.isnan(times), self.clock[2], times)[:, None] - self.clock[0]
            turns = 2 * np.pi * times / self.clock[3:]
            clipped[:, flags.stop :] = np.c_[times / self.clock[1], np.sin(turns), np.cos(turns)]
        transformed = np.empty_like(clipped) if len(self.skewed) else clipped
        for some in slices(count, max(_CELLS_AT_ONCE // max(width, 1), 1)):
            standard = encoded.dense[some] - self.center
            standard /= self.scale
            skewed, gaps = standard.take(self.skewed, axis=1), np.isnan(standard)
            standard[gaps] = 0
            np.clip(standard, -self.limit, self.limit, out=clipped[some, :width])
            clipped[some, flags] = gaps.take(self.flagged, axis=1)
            if len(self.skewed):
                bent = np.arcsinh((skewed - self.knee) / self.bend)
                bent = (bent - self.skewed_center) / self.skewed_scale
                bent[np.isnan(bent)] = 0
                transformed[some] = clipped[some]
                transformed[some, self.skewed] = bent.clip(-_TRANSFORMED_LIMIT, _TRANSFORMED_LIMIT)
        codes = np.zeros((count, 0), np.int32) if encoded.codes is None else encoded.codes
        if encoded.sparse is None:
            return Rows(clipped, transformed, self.layout, codes)
        text = encoded.sparse[:, self.ngrams] * np.sqrt(_TEXT_COLUMNS)
        both = beside(transformed, text)
        return Rows(both, both, self.layout, codes)


def _skew(values: Array) -> Array:
    deviations = values - values.mean(axis=0)
    squares = deviations * deviations
    return np.asarray((squares * deviations).mean(axis=0) / (squares.mean(axis=0) ** 1.5 + 1e-30))


def _narrowing(tails: Array) -> Array:
    """For each column, the first halving of its bend that leaves little skew, or the least. Sizes
    that span several powers of ten would otherwise be crowded near the knee."""
    factors = 0.5 ** np.arange(7)
    skews = np.array([_skew(np.arcsinh(tails / factor)) for factor in factors])
    return np.asarray(factors[np.maximum(skews, 0.6).round(1).argmin(axis=0)])


def _clock(times: Array, dated: bool) -> Array:
    """A trend, and the seasons that these times could show: those that recur, and that are longer
    than two steps. Which of them matter is for the kernel to learn."""
    distinct = np.unique(times)
    step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 1.0
    span, periods = np.ptp(distinct), _DAYS if dated else step * _STEPS
    steps = np.diff(distinct) / step
    if not dated and not np.allclose(steps, np.rint(steps), atol=0.1):
        periods = periods[:0]  # times on no grid give no unit for a season
    periods = periods[(periods > 2.1 * step) & (1.5 * periods <= span)]
    return np.asarray(np.r_[distinct.mean(), distinct.std() or 1.0, distinct[-1], periods])


def moments(values: Array) -> tuple[Array, Array]:
    """Mean and standard deviation of each column's known values; NaN where it has none."""
    gaps, filled = np.isnan(values), values.copy()
    count = len(values) - (gaps.sum(axis=0) if gaps.any() else np.zeros(values.shape[1]))
    count = np.where(count > 0, count, np.nan)
    filled[gaps] = 0
    mean = filled.sum(axis=0) / count
    filled -= mean
    filled[gaps] = 0
    spread = np.sqrt(np.einsum("ij,ij->j", filled, filled) / count)
    return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 0 * spread)


def _center_and_scale(parts: Sequence[Array], leeway: float) -> tuple[Array, Array]:
    """The target's mean, and the tasks' median spread within a factor `leeway` of its own."""
    means, spreads = (np.array(moment) for moment in zip(*map(moments, parts), strict=True))
    overall_mean, overall_spread = moments(np.concatenate(parts))
    typical = np.where(spreads > 0, spreads, np.nan)
    typical[0, np.isnan(typical).all(axis=0)] = 0
    scale = np.nanmedian(typical, axis=0)
    scale = np.where(scale > 0, scale, np.where(overall_spread > 0, overall_spread, 1.0))
    scale = np.where(spreads[0] > 0, scale.clip(spreads[0] / leeway, spreads[0] * leeway), scale)
    return np.nan_to_num(np.where(np.isnan(means[0]), overall_mean, means[0])), scale


def _ngrams(tasks: Sequence[Encoded]) -> Array:
    """The n-grams of the target, and those in two rows of the sources or more."""
    if tasks[0].sparse is None:
        return np.zeros(0, dtype=int)
    kept = np.union1d(tasks[0].sparse.indices, np.flatnonzero(_rows_with(tasks[1:]) > 1))
    return kept if len(kept) else np.zeros(1, dtype=int)


def without_rare_ngrams(sources: Sequence[Encoded]) -> list[Encoded]:
    """An n-gram in one row of the sources is kept only if a target row has it too. An expert must
    not learn it, or it would do better on held-out target rows than on new ones."""
    common = (_rows_with(sources) > 1).astype(float)
    return [
        rows if rows.sparse is None else replace(rows, sparse=rows.sparse.multiply(common).tocsr())
        for rows in sources
    ]


def _rows_with(tasks: Sequence[Encoded]) -> Array:
    blocks = [task.sparse for task in tasks if task.sparse is not None]
    return np.asarray(sum(np.bincount(block.indices, minlength=block.shape[1]) for block in blocks))

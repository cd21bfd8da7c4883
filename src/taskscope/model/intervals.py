"""Conformal intervals for a new label, from the errors of held-out predictions.

A row's score says how far its label lies from its prediction. The interval at a level holds the
labels whose score is under that quantile of the held-out scores (cross-conformal prediction).

Errors are scaled with the prediction where labels are never negative, and with the columns where
the noise varies. A rate or a share from n times the usual exposure or trials has c + (1 - c) / n
times the variance, where c is the part that is steady: the row's own effect and the model's error.
Rows of equal size cannot show c, so other sizes get the widest interval of any likely c.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from taskscope.core.arrays import Array, slices
from taskscope.engine.likelihoods import Likelihood

LEVELS = np.array([0, 0.2, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99])
_EVERY = (np.arange(500) + 0.5) / 500
_POWERS = np.array([0, 0.25, 0.5, 0.75, 1])
_STEADY = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99, 1])
_FLOOR = 0.2  # of the mean prediction: errors do not vanish where predictions do
_MOST_LOG = 2.0  # of a row's noise over the usual
_STEPS = 50  # stored figures are rounded to 1 part in this many, so that none gives away a label


@dataclass(frozen=True, eq=False)
class ErrorQuantiles:
    """The score of a number is |label - prediction| / `_spread` / exp(s'x). That of a grade is
    minus the log of its smaller tail probability, the grade itself included."""

    quantiles: Array  # of the scores, at `LEVELS`
    power: float = 0.0
    floor: float = 0.0
    nonnegative: bool = False
    whole: bool = False  # labels are counts
    slopes: Array | None = None  # s, on the table's columns, and last the constant
    shares: bool = False  # labels are from 0 to 1
    size: float | None = None  # the rows' mean exposure or trials, if they had any
    steady: Sequence[float] = (0.0,)  # the least and the most that c may well be

    @staticmethod
    def of_numbers(
        labels: Array, means: Array, weights: Array, rows: float, **kind: Any
    ) -> ErrorQuantiles:
        """`rows` is the effective number of independent ones. The power is 0 unless labels cannot
        be negative. It and c are judged by their likelihood for errors with Laplace tails. `kind`
        has the flags among the fields, and any `sizes` and scaled `table` of these rows."""
        table, sizes = kind.pop("table", None), kind.pop("sizes", None)
        errors, parts = np.abs(labels - means), weights / weights.sum()
        size = None if sizes is None else float(_rounded(parts @ sizes))
        found = ErrorQuantiles(LEVELS, size=size, **kind)
        if found.nonnegative and errors.any():
            floor = float(_rounded(_FLOOR * np.abs(found._level(means, sizes)).mean()))
            found, steady = replace(found, floor=floor), _STEADY[: None if size else 1]
            tried = product(_POWERS * bool(floor), steady[:, None])
            spreads = (replace(found, power=p, steady=c)._spread(means, sizes) for p, c in tried)
            fit = [-np.log(errors / one @ parts) - np.log(one) @ parts for one in spreads]
            chances = softmax(rows * np.array(fit)).reshape(len(_POWERS), -1)
            power = round(float(chances.sum(axis=1) @ _POWERS), 2) * bool(floor)
            ends = steady[chances.sum(axis=0).cumsum().searchsorted([0.2, 0.8])]
            found = replace(found, power=power, steady=ends.tolist())
        scores, slopes = errors / found._spread(means, sizes), None
        if table is not None and scores.any():
            slopes, held_out = _log_spread(table, scores, rows)
            scores = scores / np.exp(held_out)
        return replace(found, quantiles=_quantiles(scores, weights, rows), slopes=slopes)

    @staticmethod
    def of_grades(
        codes: Array, probabilities: Array, weights: Array, rows: float
    ) -> ErrorQuantiles:
        scores = _grade_scores(probabilities)[np.arange(len(codes)), codes]
        return ErrorQuantiles(_quantiles(scores, weights, rows))

    def factors(self, table: Array) -> Array:
        """How noisy each of these rows is."""
        if self.slopes is None:
            return np.ones(len(table))
        logs = table.clip(-3, 3) @ self.slopes[:-1] + self.slopes[-1]
        return np.asarray(np.exp(logs.clip(-_MOST_LOG, _MOST_LOG)))

    def around(
        self, means: Array, confidence: float, factors: Any = 1.0, sizes: Array | None = None
    ) -> Array:
        """(rows, 2) numbers."""
        reach, spread = self._at(confidence), self._spread(means, sizes) * factors
        # Most errors of rare events are tiny. Those of sums of n such rows tend to normal ones, and
        # a label whose mean is under its deviation is often 0.
        z, deviation = ndtri((1 + confidence) / 2), np.sqrt(np.mean(self._at(_EVERY) ** 2))
        reach += max(z * deviation - reach, 0) * np.maximum(1 - 1 / self._times(sizes), 0)
        low, high = means - reach * spread, means + reach * spread
        if self.nonnegative:
            low = np.where(means < min(z, 1) * deviation * spread, np.minimum(low, 0), low)
        if self.whole:
            low, high = np.minimum(np.ceil(low), means), np.maximum(np.floor(high), means)
        low = np.maximum(low, np.minimum(means, 0)) if self.nonnegative else low
        return np.column_stack([low, np.minimum(high, 1) if self.shares else high])

    def excess(self, labels: Array, means: Array, sizes: Array | None) -> float:
        """The factor by which its 90% intervals must grow to hold 90% of these labels."""
        scores = np.abs(labels - means) / self._spread(means, sizes)
        return max(float(np.quantile(scores, 0.9)) / (self._at(0.9) + 1e-300), 1.0)

    def grades(self, probabilities: Array, confidence: float) -> Array:
        """(rows, 2) codes of the lowest and the highest grade. The median is always inside."""
        inside = _grade_scores(probabilities) <= max(self._at(confidence), np.log(2) + 1e-9)
        last = inside.shape[1] - 1
        return np.asarray(np.c_[inside.argmax(axis=1), last - inside[:, ::-1].argmax(axis=1)])

    def _times(self, sizes: Array | None) -> Any:
        """n, which is 1 where it is not known."""
        if sizes is None or self.size is None:
            return 1.0
        return np.nan_to_num(sizes / self.size, nan=1).clip(1e-12)

    def _level(self, means: Array, sizes: Array | None) -> Array:
        """What errors grow with: the mean for the usual exposure, or p (1 - p)."""
        level = means * (1 - means) if self.shares else means / self._times(sizes)
        return np.asarray(level).clip(0)

    def _spread(self, means: Array, sizes: Array | None) -> Array:
        n = self._times(sizes)
        noise = np.sqrt(np.max([c + (1 - c) / n for c in self.steady], axis=0))
        spread = (self._level(means, sizes) + self.floor) ** self.power * noise
        return np.asarray(spread if self.shares else spread * n)

    def _at(self, level: Any) -> Any:
        return _with_tail(level, LEVELS, self.quantiles)[()]


def mean_interval(
    scores: Array, deviations: Array, fixed: Array, likelihood: Likelihood, confidence: float
) -> Array:
    """(rows, outputs, 2): a credible interval for the predictions or probabilities of scores with
    normal errors. With one function value it is their range over its interval, and with more, the
    quantiles of fixed draws."""
    levels, width = np.array([1 - confidence, 1 + confidence]) / 2, likelihood.width
    classes = likelihood.kind in ("classification", "ordinal")
    shown = likelihood.probabilities if classes else likelihood.prediction
    steps = ndtri(levels[1]) * np.linspace(-1, 1, 9)[:, None]
    if width > 1:
        steps = np.random.default_rng(0).standard_normal((500, width))
        steps = np.vstack([steps, -steps]) / steps.std(axis=0)
    found = []
    for some in slices(len(scores) or 1, 1_000_000 // (len(steps) * scores.shape[1]) + 1):
        drawn = scores[some, None] + deviations[some, None, None] * steps
        flat = np.c_[drawn.reshape(-1, scores.shape[1]), fixed[some].repeat(len(steps), axis=0)]
        values = shown(likelihood.bound(likelihood.mean(flat)))  # `fixed` scores have no error
        values = values.reshape(*drawn.shape[:2], math.prod(values.shape[1:]))
        found.append(np.quantile(values, levels if width > 1 else [0, 1], axis=1))
    return np.moveaxis(np.concatenate(found, axis=1), 0, 2)


def _log_spread(table: Array, scores: Array, rows: float) -> tuple[Array | None, Array]:
    """Ridge regression of the log scores on the columns, averaged over penalties by their evidence:
    its slopes, and its leave-one-out values. None if no slope at all is likelier."""
    some = slice(None, None, table.size // 2_000_000 + 1)
    X, values = table.clip(-3, 3), np.zeros(len(scores))
    X, center = X - X.mean(axis=0), X.mean(axis=0)
    U, s, axes = np.linalg.svd(X[some], full_matrices=False)
    amplitudes = np.array([0, 0.03, 0.1, 0.3, 1, 3])[:, None] / max(X.shape[1], 1)
    kept = amplitudes * s**2 / (1 + amplitudes * s**2)
    for _ in range(2):  # a score near 0 says little, and how near depends on the row's own spread
        z = np.log(scores + 0.1 * np.exp(values) * np.mean(scores / np.exp(values)))
        pulls = U.T @ (z := z - z.mean())[some]
        misfit = np.log(z[some] @ z[some] - kept @ pulls**2 + 1e-300)
        logs = (np.log1p(-kept).sum(axis=1) - len(U) * misfit) / 2 * rows / len(z)
        logs[0] += np.log(10)
        if (chances := softmax(logs))[0] > 0.5:
            return None, np.zeros(len(z))
        values = X @ (slopes := axes.T @ (chances @ kept * pulls / np.maximum(s, 1e-100)))
    leverage = np.zeros(len(z))
    leverage[some] = np.minimum(U**2 @ (chances @ kept), 0.9)
    held_out = (values - leverage * z) / (1 - leverage)
    return np.r_[slopes, -center @ slopes], held_out.clip(-_MOST_LOG, _MOST_LOG)


def _grade_scores(probabilities: Array) -> Array:
    below = probabilities.cumsum(axis=1)
    return np.asarray(-np.log(np.maximum(np.minimum(below, 1 - below + probabilities), 1e-12)))


def _quantiles(scores: Array, weights: Array, rows: float) -> Array:
    """A new score is under the i-th of n with probability i / (n + 1).

    Conformal prediction rounds the rank up, by half a rank on average, and so does this. Without
    that, 90% intervals covered 88% on real targets of 30 rows (benchmarks/intervals.py).
    """
    order = np.argsort(scores, kind="stable")
    middles = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    levels = rows * middles / (rows + 1)
    return _rounded(_with_tail(LEVELS, np.r_[0, levels], np.r_[0, scores[order]]))


def _with_tail(wanted: Array, levels: Array, quantiles: Array) -> Array:
    """Interpolate quantiles, and go on past the last as an exponential tail through the median."""
    at, known = -np.log1p(-wanted), -np.log1p(-levels)
    slope = (quantiles[-1] - np.interp(np.log(2), known, quantiles)) / (known[-1] - np.log(2))
    return np.asarray(np.interp(at, known, quantiles) + slope * np.maximum(at - known[-1], 0))


def _rounded(values: Array) -> Array:
    steps = np.round(_STEPS * np.log(np.maximum(values, 1e-300)))
    return np.where(values > 0, np.exp(steps / _STEPS), 0.0)

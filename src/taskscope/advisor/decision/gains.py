"""Estimates and intervals of gains and scores, from losses under draws of the labels' means."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from taskscope.advisor.decision.draws import DRAWS, PosteriorDraws
from taskscope.advisor.likelihoods.metrics import Metric, Scenarios
from taskscope.core.arrays import Array
from taskscope.core.proportions import wilson
from taskscope.core.verdicts import Interval

_QUANTILE = 0.975  # further out, the draws' quantiles are too noisy, and are extrapolated
_ONE_SIDED = 0.95
# A posterior cannot see what a model gets right beyond all that the posterior itself knows.
UPSIDE = 0.8
# The gains of two fits of one model differ by this over the rows, and by this share of the gain.
REFIT_ERROR, REFIT_SHARE = 0.4, 0.1
LEAST_VARIATION = 1.5  # of a row's squared error, as a share of the mean; sqrt(2) if normal
_MOST_TAIL_ERROR = 0.7  # of a log loss, from the long tails that the sources show


@dataclass(frozen=True, eq=False)
class GainEstimator:
    """Compares held-out predictions, each (rows, outputs), with those of the target alone."""

    metric: Metric
    labels: PosteriorDraws
    alone: Array
    confidence: float

    def relative_loss(self, predictions: Array) -> Array:
        """Expected loss over that of the target alone, for predictions of any leading shape."""
        flat = predictions.reshape(-1, *self.alone.shape)
        losses = self.metric.losses(np.concatenate([self.alone[None], flat]), self.labels.expected)
        relative = 1 - (losses[0] - losses[1:]) / max(losses[0, 0], self._floor())
        return np.asarray(relative).reshape(predictions.shape[:-2])

    def gains(self, predictions: Array, over: Array | None = None) -> Array:
        """(predictors, 3): gain, low and high, as shares of the loss of the target alone.

        The gain is over the target alone, or else over the matching predictions in `over`.
        """
        over = self.alone[None] if over is None else over
        value, saved = self._saved(predictions, over)
        if saved.shape[1] < DRAWS:  # so many rows that draws are dear, and close to normal
            errors = np.tile(saved.std(axis=1, ddof=1), (2, 1))
        else:
            ends = np.quantile(saved, [1 - _QUANTILE, _QUANTILE], axis=1)
            errors = np.maximum((ends - value) * [[-1], [1]], 0) / ndtri(_QUANTILE)
        below, above = errors * self._student()
        if self.labels.is_modeled:
            above += UPSIDE * np.minimum(above, 0.2)
        gains = np.c_[value, value - below, value + above]
        gains[np.isclose(predictions, over, rtol=1e-11, atol=0).all(axis=(1, 2))] = 0
        return np.asarray(np.minimum(gains, 1))

    def refitted(self, gains: Array) -> Array:
        """Widened for a model that is fitted again, with another seed and another scaling."""
        value = gains[:, 0]
        arms = np.hypot(np.diff(gains[:, [1, 0, 2]]), self._normal() * self._refit_error(value))
        return np.asarray(np.c_[value, value - arms[:, 0], np.minimum(value + arms[:, 1], 1)])

    def chances(
        self, predictions: Array, over: Array, margin: float, stated: Array | None = None
    ) -> Array:
        """The probability of a gain over `margin`. The draws move down to a lower `stated` gain."""
        value, saved = self._saved(predictions, over)
        errors = saved - value[:, None]
        errors *= (
            1 + UPSIDE * (errors > 0)
            if self.labels.is_modeled
            else self._student() / self._normal()
        )
        gains = (value if stated is None else stated)[:, None] + errors
        return np.asarray(ndtr((gains - margin) / self._refit_error(value)).mean(axis=1))

    def overall_gain(self, advised: Array, with_all: Array, without_any: Array) -> Interval:
        """The gain that the two scores show, in an interval that also holds the posterior's view.

        The question here is whether to use the sources at all, and the upper arm is already long.
        So the posterior's lower end is the one-sided bound.
        """
        alone, loss = self._separately(np.array([self.alone, advised]), self.labels.observed)
        shown = float((alone - loss)[0] / max(alone[0], self._floor()))
        value, low, high = self.gains(with_all[None], without_any[None])[0].tolist()
        if self.labels.is_modeled and low < high:
            end = np.quantile(self._saved(with_all[None], without_any[None])[1], 1 - _ONE_SIDED)
            error = np.hypot(max(value - end, 0) / ndtri(_ONE_SIDED), REFIT_SHARE * max(end, 0))
            low = value - error * ndtri(self.confidence)
        return Interval(shown, min(float(low), shown), max(high, shown))

    def scores(self, predictions: Array) -> Array:
        """(predictors, 3): the metric on the labels as they are, with low and high."""
        loss = np.maximum(self._separately(predictions, self.labels.observed)[:, 0], 0)
        error = self._separately(predictions, self.labels.resampled).std(axis=1)
        z, rows = self._student(), self.labels.groups
        if not self.metric.is_share:
            # Rows that happen to lack the rare large losses show too low a mean, and too small a
            # spread as well. So the upper end allows for such rows, as Agresti and Coull's does.
            error = np.minimum(error / np.maximum(loss, 1e-100), 1)
            variation = np.minimum(self.labels.variation / np.sqrt(rows), _MOST_TAIL_ERROR)
            variation = max(variation, LEAST_VARIATION / np.sqrt(rows))
            least = 0 if self.metric.blunder else (self.metric.power or 1) * variation
            high = loss * np.exp(z * np.maximum(error, least))
            unseen = self._normal() ** 2 / 2 / rows * (self.metric.blunder or 3 * loss)
            high = np.minimum(high + unseen, np.maximum(self.metric.most, loss))
            return np.asarray(np.c_[loss, loss * np.exp(-z * error), high])
        # Wilson's interval, on as many rows as would give the bootstrap's error.
        value = np.clip(self.metric.value(loss), 0, 1)
        spread = value * (1 - value)
        n = np.clip(np.where(error > 1e-9, spread / np.maximum(error, 1e-9) ** 2, rows), 1, rows)
        return np.column_stack([value, *wilson(value, n, z)])

    def _saved(self, predictions: Array, over: Array) -> tuple[Array, Array]:
        """The expected gains, and their (predictors, draws) draws."""
        draws = self.labels.draws
        alone = self.metric.losses(self.alone[None], draws)
        saved = self.metric.losses(over, draws) - self.metric.losses(predictions, draws)
        saved /= np.maximum(alone, max(0.25 * alone.mean(), self._floor()))
        return self.relative_loss(over) - self.relative_loss(predictions), saved

    def _refit_error(self, gains: Array) -> Array:
        share = REFIT_SHARE * np.minimum(np.abs(gains), 1)[:, None]
        return np.asarray(np.hypot(0.001 + REFIT_ERROR / len(self.alone), share))

    def _separately(self, predictions: Array, scenarios: Scenarios) -> Array:
        """Losses whose rounding is the same for equal predictions, wherever they stand."""
        return np.concatenate(
            [self.metric.losses(one[None].copy(), scenarios) for one in predictions]
        )

    def _normal(self) -> float:
        return float(ndtri((1 + self.confidence) / 2))

    def _student(self) -> float:
        """Widened, because the Bayesian bootstrap's variance is too small by this."""
        groups = self.labels.groups
        student = stdtrit(groups - 1, (1 + self.confidence) / 2)
        return float(student * np.sqrt((groups + 1) / (groups - 1)))

    def _floor(self) -> float:
        """No wrong class on n rows shows only that the error rate is below about 1 / n."""
        return 0.5 / len(self.alone) if self.metric.blunder else 1e-100

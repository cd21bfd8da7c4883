"""Estimates and intervals of gains and scores, from losses under versions of the held-out rows.

A gain g is handled as z = -log(1 - g), the logarithm of a ratio of losses, whose error is close to
symmetric.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from taskscope.advice.decision.calibration import Calibration, Claims, split_student
from taskscope.advice.decision.draws import PosteriorDraws
from taskscope.core.arrays import Array
from taskscope.core.proportions import wilson
from taskscope.engine.likelihoods.metrics import Metric, Scenarios

LEAST_VARIATION = 1.5  # of a row's squared error, as a share of the mean; sqrt(2) if normal
_MOST_TAIL_ERROR = 0.7  # of a log loss, from the long tails that the sources show


@dataclass(frozen=True, eq=False)
class GainEstimator:
    """Compares held-out predictions, each (rows, outputs), with those of the target alone."""

    metric: Metric
    labels: PosteriorDraws
    alone: Array
    confidence: float
    calibration: Calibration | None = None  # None takes the draws at their word
    # For our own model, whose subsets are approximate: the last fit's gain over that of the folds.
    final: float | None = None
    # Whether the draws lack a part of the model's error: a user's learner's, or the baseline's.
    partial: bool = False

    def relative_loss(self, predictions: Array) -> Array:
        """Expected loss over that of the target alone, for predictions of any leading shape."""
        flat = predictions.reshape(-1, *self.alone.shape)
        losses = self.metric.losses(np.concatenate([self.alone[None], flat]), self.labels.expected)
        relative = 1 - (losses[0] - losses[1:]) / max(losses[0, 0], self._floor())
        return np.asarray(relative.clip(1e-12)).reshape(predictions.shape[:-2])  # it is divided by

    def gains(self, predictions: Array, over: Array | None = None, margin: float = 0.0) -> Array:
        """(predictors, 4): gain, low, high, and the chance of a gain over `margin`.

        The gain is over the target alone, or else over the matching predictions in `over`, as a
        share of the loss there.
        """
        over = self.alone[None] if over is None else over
        claims, freedom = self.claims(predictions, over), self.labels.groups - 1
        if self.calibration:
            found = self.calibration.gains(claims, self.confidence, margin)
        else:
            scales = claims.error, claims.error
            found = split_student(claims.value, scales, freedom, self.confidence, margin)
        same = np.asarray(np.isclose(predictions, over, rtol=1e-11, atol=0).all(axis=(1, 2)))
        return np.asarray(np.where(same[:, None], 0.0, found))

    def claims(self, predictions: Array, over: Array) -> Claims:
        """What the draws and what the labels say of each z."""
        labels = self.labels

        def ratios(scenarios: Scenarios, models: Array = predictions) -> Array:
            losses = np.maximum(self.metric.losses(np.concatenate([models, over]), scenarios), 0)
            logs = np.log(losses + self._floor() + 1e-6 * losses[-1:].sum() / losses.shape[1])
            return np.asarray(logs[len(models) :] - logs[: len(models)])

        # The Bayesian bootstrap's variance is too small by this.
        widening = np.sqrt((labels.groups + 1) / (labels.groups - 1))
        shown = ratios(labels.observed)[:, 0], widening * ratios(labels.resampled).std(axis=1)
        if not labels.is_modeled:
            return Claims(*shown, *shown, shown[0], 1.0, labels.leverage, labels.groups)
        value, error = ratios(labels.expected)[:, 0], ratios(labels.draws).std(axis=1)
        # Only what is compared with the target alone is a model of some of the sources.
        best, final = value, 1.0
        if self.final is not None and np.array_equal(over, self.alone[None]):
            best, final = ratios(labels.expected, labels.expected.means)[:, 0], self.final
        leverage = labels.leverage + self.partial * error
        return Claims(value, error, *shown, best, final, leverage, labels.groups)

    def scores(self, predictions: Array, events: float = 1.0) -> Array:
        """(predictors, 3): the metric on the labels as they are, with low and high. `events` is the
        share of the rows on which a concordance rests."""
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
            normal = float(ndtri((1 + self.confidence) / 2))
            unseen = normal**2 / 2 / rows * (self.metric.blunder or 3 * loss)
            high = np.minimum(high + unseen, np.maximum(self.metric.most, loss))
            return np.asarray(np.c_[loss, loss * np.exp(-z * error), high])
        # Wilson's interval, on as many rows as would give the bootstrap's error.
        value = np.clip(self.metric.value(loss), 0, 1)
        spread = value * (1 - value)
        if self.metric.name == "auc":  # a mean over the classes, of which the rarest is least sure
            shares = (self.labels.observed.shares @ self.labels.observed.means[0])[0]
            events = shares[shares > 0].min() * (np.count_nonzero(shares) - 1) ** 2
        # A few events can rank alike by chance, which the bootstrap cannot see. The mean of m
        # uniform ranks has the variance 1 / 12m, as a share of 3m rows has.
        n = np.where(error > 1e-9, spread / np.maximum(error, 1e-9) ** 2, rows)
        n = np.minimum(n, rows * min(3 * events, 1)).clip(1)
        return np.column_stack([value, *wilson(value, n, z)])

    def _separately(self, predictions: Array, scenarios: Scenarios) -> Array:
        """Losses whose rounding is the same for equal predictions, wherever they stand."""
        return np.concatenate(
            [self.metric.losses(one[None].copy(), scenarios) for one in predictions]
        )

    def _student(self) -> float:
        """Widened, because the Bayesian bootstrap's variance is too small by this."""
        groups = self.labels.groups
        student = stdtrit(groups - 1, (1 + self.confidence) / 2)
        return float(student * np.sqrt((groups + 1) / (groups - 1)))

    def _floor(self) -> float:
        """No wrong class on n rows shows only that the error rate is below about 1 / n."""
        return 0.5 / len(self.alone) if self.metric.blunder else 1e-100

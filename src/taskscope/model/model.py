"""The engine's own model, which `advise` and `survey` hand over."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.data.encoding import Encoded
from taskscope.data.encoding.opening import in_chunks
from taskscope.data.options import ReadOptions
from taskscope.data.tasks import Kind
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.rows import Rows
from taskscope.engine.terms import Predictor, ScoreFunction
from taskscope.model.base import Model, Noticed
from taskscope.model.external import FittedSource, external_values
from taskscope.model.intervals import mean_interval
from taskscope.model.posterior import Posterior
from taskscope.model.scaling import Scaler

__all__ = ["AveragedModel", "Model"]

_ROWS_FOR_ONE_THREAD = 1024


@dataclass(eq=False, repr=False)
class AveragedModel(Model):
    """A sum of plain terms for each task, under the likelihood's link."""

    _scaler: Scaler
    _predictor: Predictor
    _fitted: tuple[FittedSource | None, ...] = ()  # None for one that the predictor does not use
    _disclosure: dict[str, Any] | None = field(default=None, kw_only=True)  # see storage/schema.py
    _posterior: Posterior | None = field(default=None, kw_only=True)
    # The competing hazard's scores for each task, and last for any other.
    _competing: tuple[ScoreFunction, ...] = field(default=(), kw_only=True)

    @property
    def kind(self) -> Kind:
        return self._predictor.likelihood.kind

    @property
    def _serves_all(self) -> bool:
        return bool(self._encoder.tasks) and self._encoder.tasks[0] in self._predictor.tasks

    @property
    def _reads_untouched(self) -> bool:
        return bool(self._fitted)

    @property
    def _metric(self) -> str:
        return self._predictor.likelihood.metrics[0]

    def _known(self) -> Posterior:
        return self._posterior or super()._known()

    def _with_terms(self) -> Self:
        return self

    @property
    def _survival(self) -> Survival:
        likelihood = self._predictor.likelihood
        return likelihood if isinstance(likelihood, Survival) else super()._survival

    def _scores_under(self, data: Any, other: Survival) -> Array:
        return other.moved(self._survival, self._respond(data, {})[0])

    def _chunks(self, data: Any, options: ReadOptions, of: str, **more: Any) -> Iterable[Encoded]:
        """Only an interval `of` the label needs the rows' trials."""
        encoder, trials = self._encoder, (self.provenance or {}).get("options", {}).get("trials")
        encoder = replace(encoder, trials=str(trials)) if trials and of == "label" else encoder
        more["nested"] = [one.model._encoder for one in self._fitted if one and one.is_ours]
        chunks = in_chunks(encoder, data, options, untouched=self._reads_untouched, **more)
        return track(chunks, "Predicting")

    def _respond(self, data: Any, options: ReadOptions) -> Noticed:
        return _joined(self._chunks(data, options, "mean"), self._responses)

    def _intervals(self, data: Any, options: ReadOptions, confidence: float, of: str) -> Noticed:
        return _joined(self._chunks(data, options, of), lambda x: self._interval(x, confidence, of))

    def _responses(self, encoded: Encoded) -> Array:
        """The expected responses at any exposure, or for survival the scores, which give the curve
        at any time."""
        rows, owners = self._rows(encoded), self._owners(encoded)
        # Between our small products, further threads would only spin. Limiting them takes time too.
        with one_blas_thread() if len(rows) > _ROWS_FOR_ONE_THREAD else nullcontext():
            found = self._by_task(rows, owners, self._responses_of)
        return found if encoded.exposure is None else found * encoded.exposure[:, None]

    def _expected(self, encoded: Encoded) -> Array:
        """The responses as the likelihood has them."""
        return self._means(self._responses(replace(encoded, exposure=None)))

    def _interval(self, encoded: Encoded, confidence: float, of: str) -> Array:
        if of == "mean":
            return self._mean_interval(encoded, confidence)
        responses, likelihood = self._responses(encoded), self._predictor.likelihood
        if isinstance(likelihood, Survival):
            return likelihood.quantiles(responses, np.array([1 - confidence, 1 + confidence]) / 2)
        assert self._errors is not None
        places, codes = np.unique(self._owners(encoded), return_inverse=True)
        noise = np.sqrt([self._function(place).dispersion for place in places])[codes]
        noise *= self._errors.factors(self._scaler.transform(encoded).table)
        sizes = encoded.exposure if encoded.trials is None else encoded.trials
        ends = self._around(responses, confidence, noise, sizes)
        return ends if self._classes else np.minimum(ends, likelihood.ceiling)

    def _mean_interval(self, encoded: Encoded, confidence: float) -> Array:
        owners, likelihood = self._owners(encoded), self._predictor.likelihood
        if owners.any() and not self._serves_all:
            raise InputError(
                f"This model knows its uncertainty only for its target {self._encoder.tasks[0]!r}. "
                "Leave out the other tasks' rows, or run a survey for a model of every task."
            )

        rows, parts = self._rows(encoded), (self._scores_of, self._known().deviations, self._other)
        scores, deviations, other = (self._by_task(rows, owners, part) for part in parts)
        ends = mean_interval(scores, deviations, other, likelihood, confidence)
        if encoded.exposure is not None:
            ends *= encoded.exposure[:, None, None]
        return ends if self._classes and self._about is None else ends[:, self._about or 0]

    def _rows(self, encoded: Encoded) -> Rows:
        rows, likelihood = self._scaler.transform(encoded), self._predictor.likelihood
        if encoded.untouched is None:
            return rows
        external = external_values(self._fitted, encoded.untouched, likelihood, self._classes)
        return replace(rows, external=external)

    @staticmethod
    def _by_task(rows: Rows, owners: Array, values: Callable[[int, Rows], Array]) -> Array:
        """The `values` of each task's rows, in the order of all rows."""
        if not owners.any():
            return values(0, rows)
        order = np.argsort(owners, kind="stable")
        places, starts = np.unique(owners[order], return_index=True)
        parts = zip(places.tolist(), np.split(order, starts[1:]), strict=True)
        return np.concatenate([values(place, rows[own]) for place, own in parts])[np.argsort(order)]

    def _function(self, place: int) -> ScoreFunction:
        predictor, names = self._predictor, self._encoder.tasks
        own = predictor.tasks.get(names[place]) if names else None
        return (predictor.new_task if place < 0 else own) or predictor.functions[0][1]

    def _scores_of(self, place: int, rows: Rows) -> Array:
        predictor = self._predictor
        if len(predictor.functions) == 1 and not predictor.forests:
            return self._function(place).predict(rows)
        return predictor.likelihood.scores_of(predictor.predict(rows))

    def _other(self, place: int, rows: Rows) -> Array:
        """The competing hazard's scores, if there is one."""
        if not self._competing:
            return np.zeros((len(rows), 0))
        return self._competing[min(place, len(self._competing) - 1)].predict(rows)

    def _responses_of(self, place: int, rows: Rows) -> Array:
        predictor, likelihood = self._predictor, self._predictor.likelihood
        if self.kind == "survival":
            return np.hstack([self._function(place).predict(rows), self._other(place, rows)])
        if not (place or self._serves_all):
            return predictor.predict(rows)
        return likelihood.bound(likelihood.mean(self._function(place).predict(rows)))

    def _means(self, responses: Array) -> Array:
        return self._predictor.likelihood.mean(responses) if self.kind == "survival" else responses

    def _decide(self, responses: Array) -> Array:
        predictions = self._predictor.likelihood.prediction(self._means(responses))
        return self.classes_[predictions] if self._classes else predictions

    def _probabilities(self, responses: Array) -> Array:
        return self._predictor.likelihood.probabilities(responses)


def _joined(chunks: Iterable[Encoded], of: Callable[[Encoded], Array]) -> Noticed:
    found = [(of(encoded), encoded.notices) for encoded in chunks]
    return np.concatenate([values for values, _ in found]), found[-1][1]

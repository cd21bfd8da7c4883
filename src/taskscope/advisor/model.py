"""The model that `advise` hands over."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from taskscope.advisor.averaging.predictor import Predictor
from taskscope.advisor.learners.rows import Rows
from taskscope.advisor.likelihoods.survival import Survival
from taskscope.advisor.preparation.external import FittedSource, external_values
from taskscope.advisor.preparation.problem import Problem
from taskscope.advisor.preparation.scaling import Scaler
from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.core.progress import track
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.options import ReadOptions
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks import Kind

_CHUNK_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """Predicts the target's label for new rows, given as a frame or a file.

    Columns are matched by name, and others are ignored. Missing values are allowed. An unseen
    category, or a word among numbers, draws a warning.
    """

    _encoder: Encoder
    _classes: tuple[Any, ...]

    @property
    def kind(self) -> Kind:
        return "classification" if self._classes else "regression"

    @property
    def classes_(self) -> Array:
        """The target's classes, in the order of the columns of `predict_proba`."""
        if not self._classes:
            raise AttributeError(f"A {self.kind} model has no classes_.")
        uniform = len({type(label) for label in self._classes}) == 1
        return np.array(self._classes, dtype=None if uniform else object)

    def predict(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """For each row: the mean, the likeliest class, the median grade, or for survival the mean
        time without an event up to a horizon. A count is for the row's exposure."""
        return self._decide(self._responses(data, options))

    def predict_proba(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """A probability for each row and class."""
        if not self._classes:
            raise InputError(
                "This model predicts a number, so it has no probabilities. Call predict, or ask "
                "for advice again with kind='classification'."
            )
        return self._probabilities(self._responses(data, options))

    def predict_survival(self, data: Any, times: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """(rows, times): each row's probability of no event until each of `times`."""
        raise InputError(
            f"This is a {self.kind} model, so it has no survival curves. Call predict, or ask for "
            "advice again with event=."
        )

    def __repr__(self) -> str:
        return f"<taskscope {self.kind} model of {len(self._encoder.schema)} columns>"

    def _responses(self, data: Any, options: ReadOptions) -> Array:
        responses, notices = self._respond(data, options)
        _warn(notices, stacklevel=4)
        return responses

    def _probabilities(self, responses: Array) -> Array:
        return responses

    def _decide(self, responses: Array) -> Array:
        return self.classes_[responses.argmax(axis=1)] if self._classes else responses[:, 0]

    @abstractmethod
    def _respond(self, data: Any, options: ReadOptions) -> tuple[Array, tuple[Notice, ...]]:
        """(rows, 1) numbers or (rows, classes) probabilities, and what reading had to guess."""


@dataclass(frozen=True, eq=False, repr=False)
class AveragedModel(Model):
    """The engine's own model."""

    _scaler: Scaler
    _predictor: Predictor
    _fitted: tuple[FittedSource | None, ...] = ()  # None for one that the predictor does not use

    @staticmethod
    def of(problem: Problem, predictor: Predictor) -> AveragedModel:
        experts = [expert for _, one in predictor.functions for expert, _ in one.experts]
        used = np.any([e.external for e in experts if e.external is not None], axis=0)
        fitted = (
            tuple(one if own else None for one, own in zip(problem.fitted, used, strict=True))
            if used.any()
            else ()
        )
        return AveragedModel(
            problem.encoder, problem.tasks.classes, problem.scaler, predictor, fitted
        )

    @property
    def kind(self) -> Kind:
        return self._predictor.likelihood.kind

    def predict_survival(self, data: Any, times: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """(rows, times): each row's probability of no event until each of `times`."""
        likelihood, function = self._predictor.likelihood, self._predictor.functions[0][1]
        if not isinstance(likelihood, Survival):
            return super().predict_survival(data, times)
        at = np.ravel(pd.to_numeric(np.ravel(times), errors="coerce")).astype(float)
        if not (np.isfinite(at) & (at >= 0)).all():
            raise InputError("The times of a survival curve are numbers from 0 up. Correct them.")
        scores, notices = self._apply(function.predict, data, options)
        _warn(notices, stacklevel=3)
        return likelihood.survival(scores, at)

    def _respond(self, data: Any, options: ReadOptions) -> tuple[Array, tuple[Notice, ...]]:
        return self._apply(self._predictor.predict, data, options)

    def _decide(self, responses: Array) -> Array:
        predictions = self._predictor.likelihood.prediction(responses)
        return self.classes_[predictions] if self._classes else predictions

    def _probabilities(self, responses: Array) -> Array:
        return self._predictor.likelihood.probabilities(responses)

    def _apply(
        self, function: Callable[[Rows], Array], data: Any, options: ReadOptions
    ) -> tuple[Array, tuple[Notice, ...]]:
        found = []
        for rows in track(
            self._encoder.chunks(data, options, untouched=bool(self._fitted)), "Predicting"
        ):
            values = self._score(function, rows)
            found.append(values if rows.exposure is None else values * rows.exposure[:, None])
        return np.concatenate(found), rows.notices

    def _score(self, function: Callable[[Rows], Array], rows: Encoded) -> Array:
        found, count, external = [], len(rows.dense), None
        if rows.untouched is not None:
            external = external_values(
                self._fitted, rows.untouched, self._predictor.likelihood, self._classes
            )
        # Between our small products, further threads would only spin. Limiting them takes time too.
        with threadpool_limits(1, "blas") if count > _CHUNK_ROWS else nullcontext():
            for start in range(0, max(count, 1), _CHUNK_ROWS):
                part = slice(start, start + _CHUNK_ROWS)
                scaled = self._scaler.transform(rows.take(part))
                found.append(
                    function(
                        scaled if external is None else replace(scaled, external=external[part])
                    )
                )
        return np.concatenate(found)


def _warn(notices: Sequence[Notice], stacklevel: int) -> None:
    for notice in notices:
        if notice.code in WARNING_CODES:
            warnings.warn(notice.message, stacklevel=stacklevel)


def prediction_table(
    model: Model, data: Any, /, **options: Unpack[ReadOptions]
) -> tuple[pd.DataFrame, tuple[Notice, ...]]:
    """`prediction` and a probability per class from one reading of `data`, and its guesses."""
    responses, notices = model._respond(data, options)
    table = pd.DataFrame({"prediction": model._decide(responses)})
    if model._classes:
        names = [f"probability_{name}" for name in model.classes_]
        table = pd.concat(
            [table, pd.DataFrame(model._probabilities(responses), columns=names)], axis=1
        )
    return table, notices

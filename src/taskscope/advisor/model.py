"""The model that `advise` hands over."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from taskscope.advisor.averaging.predictor import Predictor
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
            raise AttributeError("A regression model has no classes_.")
        uniform = len({type(label) for label in self._classes}) == 1
        return np.array(self._classes, dtype=None if uniform else object)

    def predict(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """A number, or the likeliest class, for each row."""
        return self._decide(self._responses(data, options))

    def predict_proba(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """A probability for each row and class."""
        if not self._classes:
            raise InputError(
                "This model predicts a number, so it has no probabilities. Call predict, or ask "
                "for advice again with kind='classification'."
            )
        return self._responses(data, options)

    def __repr__(self) -> str:
        return f"<taskscope {self.kind} model of {len(self._encoder.schema)} columns>"

    def _responses(self, data: Any, options: ReadOptions) -> Array:
        responses, notices = self._respond(data, options)
        for notice in notices:
            if notice.code in WARNING_CODES:
                warnings.warn(notice.message, stacklevel=3)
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

    def _respond(self, data: Any, options: ReadOptions) -> tuple[Array, tuple[Notice, ...]]:
        responses = [np.empty((0, self._predictor.likelihood.outputs))]
        for rows in track(self._encoder.encode_chunks(data, **options), "Predicting"):
            responses += self._score(rows)
        return np.concatenate(responses), rows.notices

    def _decide(self, responses: Array) -> Array:
        predictions = self._predictor.likelihood.prediction(responses)
        return self.classes_[predictions] if self._classes else predictions

    def _score(self, rows: Encoded) -> list[Array]:
        responses = []
        # Between our small products, further threads would only spin. Limiting them takes time too.
        with threadpool_limits(1, "blas") if len(rows.dense) > _CHUNK_ROWS else nullcontext():
            for start in range(0, len(rows.dense), _CHUNK_ROWS):
                part = rows.take(np.arange(start, min(start + _CHUNK_ROWS, len(rows.dense))))
                responses.append(self._predictor.predict(self._scaler.transform(part)))
        return responses


def prediction_table(
    model: Model, data: Any, /, **options: Unpack[ReadOptions]
) -> tuple[pd.DataFrame, tuple[Notice, ...]]:
    """`prediction` and a probability per class from one reading of `data`, and its guesses."""
    responses, notices = model._respond(data, options)
    table = pd.DataFrame({"prediction": model._decide(responses)})
    if model.kind == "classification":
        names = [f"probability_{name}" for name in model.classes_]
        table = pd.concat([table, pd.DataFrame(responses, columns=names)], axis=1)
    return table, notices

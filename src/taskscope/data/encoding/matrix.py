"""A table as one dense matrix without gaps, for spectra and perceptrons."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from taskscope.core.arrays import Array
from taskscope.data.encoding.encoder import Encoded, Encoder
from taskscope.data.tasks import TaskSet

MOST_NGRAMS = 1000


@dataclass(frozen=True, eq=False)
class MatrixEncoder:
    """Fills gaps with the mean, centers every column, and gives numbers unit variance."""

    encoder: Encoder
    ngrams: Array  # the columns of text features that are kept: the heaviest
    fill: Array
    origin: Array
    scale: Array

    @classmethod
    def fit(
        cls, tasks: TaskSet, rows: Array | slice = slice(None), *, standardize: bool = True
    ) -> Self:
        """Learn levels, words and scales from the target's `rows`, and from no others."""
        features = tasks.target.features.iloc[rows]
        part = replace(tasks.target, features=features, labels=tasks.target.labels[rows])
        encoder = replace(Encoder.fit(replace(tasks, target=part, sources=())), coded={})
        encoded = encoder.encode(features)
        weight = np.zeros(0) if encoded.sparse is None else encoded.sparse.sum(axis=0)
        ngrams = np.sort(np.argsort(-weight, kind="stable")[:MOST_NGRAMS])
        values = _joined(encoded, ngrams)
        known = ~np.isnan(values)
        mean = np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1)
        scale = np.ones_like(mean)
        if standardize:
            spread = np.where(known, values, mean).std(axis=0)
            for place, column in enumerate(encoder.columns):
                if column.role == "number" and spread[place] > 1e-12 * abs(mean[place]):
                    scale[place] = spread[place]
        return cls(encoder, ngrams, mean, mean * standardize, scale)

    def matrix(self, encoded: Encoded) -> Array:
        """(x - origin) / scale, with `fill` for a missing x: (rows, columns)."""
        values = _joined(encoded, self.ngrams)
        filled = np.where(np.isnan(values), self.fill, values)
        return np.asarray((filled - self.origin) / self.scale)

    def target_matrix(self, tasks: TaskSet) -> Array:
        """The `matrix` of all the target's rows."""
        return self.matrix(self.encoder.encode(tasks.target.features))

    def state(self) -> dict[str, Any]:
        """All that `from_state` needs, as JSON data."""
        meta, arrays = self.encoder.state()
        own = {name: getattr(self, name) for name in ("ngrams", "fill", "origin", "scale")}
        return {"encoder": meta, "encoder_arrays": _listed(arrays), "arrays": _listed(own)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The encoder whose `state` this is."""
        encoder = Encoder.from_state(state["encoder"], _unlisted(state["encoder_arrays"]))
        return cls(encoder, **_unlisted(state["arrays"]))


def _joined(encoded: Encoded, ngrams: Array) -> Array:
    if encoded.sparse is None:
        return encoded.dense
    return np.hstack([encoded.dense, encoded.sparse[:, ngrams].toarray()])


def _listed(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: [array.dtype.name, array.tolist()] for name, array in arrays.items()}


def _unlisted(lists: Mapping[str, Any]) -> dict[str, Array]:
    return {name: np.array(values, dtype) for name, (dtype, values) in lists.items()}

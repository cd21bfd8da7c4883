"""The rows at which a model is imitated: the cohort's, and copies that are mixed with other rows.

At its own rows a model shows what it learned by heart, and an imitation would fit only there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.disclosure.cohort import Cohort
from taskscope.core.arrays import Array
from taskscope.data.tasks import Column
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.rows import Rows
from taskscope.model.external import FittedSource, external_values
from taskscope.model.model import AveragedModel

_PROBES, _MOST_COPIES = 2000, 16


@dataclass(frozen=True, eq=False)
class Probes:
    base: Array  # the row that each one is a copy of
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    donors: dict[str, Array] = field(default_factory=dict)  # by category: whose level each has

    @staticmethod
    def of(features: pd.DataFrame, schema: Sequence[Column], rng: np.random.Generator) -> Probes:
        """Two rows' numbers are mixed by a rotation, which keeps their mean and covariance."""
        count = len(features)
        base = np.tile(np.arange(count), int(np.clip(_PROBES // count, 1, _MOST_COPIES)))
        other, size = rng.integers(count, size=len(base)), (len(base), 1)
        angles = rng.uniform(0.3, 0.8, size) * rng.choice([-1, 1], size)
        angles[:count] = 0
        numbers = features[[one.name for one in schema if one.form in ("number", "vector")]]
        X, centered = numbers.to_numpy(float), (numbers - numbers.mean()).fillna(0).to_numpy(float)
        X = X[base] + (np.cos(angles) - 1) * centered[base] + np.sin(angles) * centered[other]
        X = np.clip(X, numbers.min().to_numpy(), numbers.max().to_numpy())
        donors = {
            one.name: np.where(rng.random(len(base)) < np.abs(angles[:, 0]) / 2, other, base)
            for one in schema
            if one.form == "category"
        }
        return Probes(base, pd.DataFrame(X, columns=numbers.columns), donors)

    def frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """From a frame of the cohort's rows."""
        found = dict(rows.take(self.base).reset_index(drop=True).items())
        levels = {k: rows[k].array.take(own) for k, own in self.donors.items() if k in found}
        return pd.DataFrame(found | levels | {k: v for k, v in self.numbers.items() if k in found})

    def seen_by(
        self, models: Sequence[AveragedModel], cohort: Cohort, features: pd.DataFrame
    ) -> Rows:
        """The fitted `models` share their encoder and their scaler."""
        first, times = models[0], cohort.joined("times")[self.base]
        encoded = first._encoder.encode_as_new(self.frame(features))
        rows = first._scaler.transform(replace(encoded, times=times))
        if not (sources := [one._fitted for one in models if one._fitted]):
            return rows
        every = [next(filter(None, same), None) for same in zip(*sources, strict=True)]
        found = self.external(every, cohort, first._predictor.likelihood, first._classes)
        return replace(rows, external=found)

    def external(
        self,
        sources: Sequence[FittedSource | None],
        cohort: Cohort,
        likelihood: Likelihood,
        classes: Sequence[Any],
    ) -> Array | None:
        untouched = self.frame(pd.concat([task.untouched for task in cohort.tasks]))
        return external_values(sources, untouched, likelihood, classes)

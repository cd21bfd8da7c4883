"""The target's rows as a model reads them, and copies in which some columns are changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from taskscope.advice.estimator.fitting import EstimatorModel
from taskscope.core.arrays import Array
from taskscope.data.encoding import Encoded
from taskscope.data.tasks import Column
from taskscope.engine.likelihoods import Likelihood
from taskscope.model.model import Model


@dataclass(frozen=True, eq=False)
class Inputs:
    schema: tuple[Column, ...]
    likelihood: Likelihood
    features: pd.DataFrame
    untouched: pd.DataFrame
    weights: Array
    times: Array | None = None

    @cached_property
    def columns(self) -> dict[str, list[Column]]:
        """The features of each input column: several for a vector, and else one."""
        found: dict[str, list[Column]] = {}
        for column in self.schema:
            name = column.name.rpartition("[")[0] if column.form == "vector" else column.name
            found.setdefault(name, []).append(column)
        return found

    @cached_property
    def forms(self) -> dict[str, str]:
        """Of the columns that are single numbers, flags, dates or categories."""
        return {c.name: c.form for c in self.schema if c.form not in ("vector", "text", "image")}

    def respond(self, model: Model, rows: Array, donors: Mapping[str, Array]) -> Array:
        """The expected responses of `rows`, with some input columns taken from other rows."""
        if isinstance(model, EstimatorModel):
            found = model._fitted.respond(self.mixed(self.untouched, rows, donors))
            return self.likelihood.from_estimator(found)
        return model._with_terms()._expected(self.encoded(model, rows, donors))

    def encoded(self, model: Model, rows: Array, donors: Mapping[str, Array]) -> Encoded:
        encoded = model._encoder.encode_as_new(self.mixed(self.features, rows, donors))
        if model._reads_untouched:
            encoded = replace(encoded, untouched=self.mixed(self.untouched, rows, donors))
        return replace(encoded, times=None if self.times is None else self.times[rows])

    def mixed(self, frame: pd.DataFrame, rows: Array, donors: Mapping[str, Array]) -> pd.DataFrame:
        changed = {
            column.name: pd.Series(values.take(own), dtype=values.dtype, copy=False)
            for name, own in donors.items()
            for column in self.columns[name]
            for values in [frame[column.name].array]
        }
        same = frame.drop(columns=list(changed)).take(rows).reset_index(drop=True)
        return pd.concat([same, pd.DataFrame(changed, same.index)], axis=1)[frame.columns]

    def leading(self, values: Array, rows: Array, most: int) -> list[str]:
        """At most this many input columns: those that correlate best with (rows, outputs) values.
        All that are not single numbers come first, since a correlation says nothing of them."""
        if len(self.columns) <= most:
            return list(self.columns)
        numbers = [name for name, form in self.forms.items() if form != "category"]
        X = self.features[numbers].take(rows)
        X = ((X - X.mean()) / X.std()).fillna(0).to_numpy(float)
        strength = pd.Series(np.linalg.norm(X.T @ (values - values.mean(axis=0)), axis=1), numbers)
        return list(strength.reindex(self.columns, fill_value=np.inf).nlargest(most).index)

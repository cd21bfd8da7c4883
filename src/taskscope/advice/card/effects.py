"""How a model uses each column: its effect, and its importance.

Partial dependence is the mean prediction when one column is set to each of its values in turn, and
gives the column's average effect. Intervals come from the posterior by the delta method.
Permutation importance asks each fold's model for its held-out rows, with one column shuffled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.estimator.fitting import EstimatorModel
from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, child, generator
from taskscope.data.encoding import Encoded
from taskscope.data.tasks import Column
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.metrics import METRICS
from taskscope.model.model import AveragedModel, Model

MOST_CURVES, MOST_EFFECTS = 4, 50
_POINTS, _LEVELS = 13, 12
_STEP = 1e-4  # of a score, for a derivative
_MOST_ROWS, _MOST_REPEATS = 1000, 10
# Of all the rows to predict, and of their cells. These keep the card to about a second.
_ROWS_PREDICTED, _MOST_ROWS_PREDICTED, _MOST_CELLS = 12_000, 100_000, 30_000_000
_FEWEST_COLUMNS = 10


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
            found.setdefault(column.input, []).append(column)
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


def effect_table(
    model: Model, inputs: Inputs, rows: Array, names: Sequence[str], confidence: float
) -> pd.DataFrame:
    """Averaged over `rows`, for those of `names` that are numbers, dates or categories. The first
    few get a curve, and the others its two ends."""
    curves: list[pd.DataFrame] = []
    shares = inputs.weights[rows] / inputs.weights[rows].sum()
    for name in filter(inputs.forms.get, names):
        form, values = inputs.forms[name], inputs.features[name].reset_index(drop=True).dropna()
        if len(curves) == MOST_EFFECTS or len(donors := _donors(values, form)) < 2:
            continue
        # Each row of `contrast` takes the curve to the effect that stands beside that value.
        if form == "category":
            commonest = values[donors].map(values.value_counts()).to_numpy().argmax()
            contrast = np.eye(len(donors)) - np.eye(len(donors))[commonest]
        else:
            donors = donors if len(curves) < MOST_CURVES else donors[[0, -1]]
            contrast = np.zeros((len(donors), len(donors)))
            contrast[:, [0, -1]] = np.array([-1, 1]) / np.ptp(values[donors])
        changed = np.tile(rows, len(donors)), {name: donors.repeat(len(rows))}
        shown = values[donors]
        if form == "date":
            shown = pd.to_datetime(shown, unit="D").dt.strftime("%Y-%m-%d")
        elif form == "flag":
            shown = shown.map({0: "no", 1: "yes"})
        elif form == "number":  # to 3 digits of their range, so that no row's value is reported
            shown = shown.round(int(np.clip(2 - np.floor(np.log10(np.ptp(shown))), -300, 300)))
        outputs, errors = _with_errors(model, inputs, *changed)
        parts = []
        for output, own in outputs.items():
            curve, reach = own.reshape(len(donors), -1) @ shares, np.nan
            if errors:
                moved = contrast @ (shares @ errors[output].reshape(len(donors), len(rows), -1))
                reach = ndtri((1 + confidence) / 2) * np.linalg.norm(moved, axis=1)
            part = pd.DataFrame({"column": name, "value": shown.to_numpy(object), "output": output})
            part = part.assign(prediction=curve, effect=(effect := contrast @ curve))
            parts.append(part.assign(low=effect - reach, high=effect + reach))
        curves.append(pd.concat(parts))
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()


def _with_errors(
    model: Model, inputs: Inputs, rows: Array, donors: dict[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each output at these rows and, given a posterior, the root of its errors' covariance."""
    if not (isinstance(model, AveragedModel) and (posterior := model._posterior)):
        return _outputs(model, inputs, inputs.respond(model, rows, donors)), {}
    likelihood, scaled = inputs.likelihood, model._rows(inputs.encoded(model, rows, donors))
    scores, X = model._scores_of(0, scaled), posterior.errors(0, scaled)
    X *= np.sqrt(1 + posterior.rest[0] / (X**2).sum(axis=1).mean())
    other = model._other(0, scaled)
    moved = (np.c_[scores + _STEP * step, other] for step in [0, *np.eye(likelihood.width)])
    here, *beside = (_outputs(model, inputs, likelihood.bound(likelihood.mean(s))) for s in moved)
    return here, {
        output: np.hstack([(one[output] - own)[:, None] / _STEP * X for one in beside])
        for output, own in here.items()
    }


def _donors(values: pd.Series, form: str) -> Array:
    """Rows that have the commonest levels, or values from the 5th to the 95th percentile."""
    if form == "category":
        chosen = values[values.isin(values.value_counts().index[:_LEVELS])]
    elif values.nunique() <= _POINTS:
        chosen = values
    else:
        levels = np.linspace(0.05, 0.95, _POINTS)
        chosen = values[values.isin(values.quantile(levels, interpolation="nearest"))]
    return np.asarray(chosen.drop_duplicates().sort_values().index)


def _outputs(model: Model, inputs: Inputs, means: Array) -> dict[str, Array]:
    likelihood, classes = inputs.likelihood, model._classes
    if not classes:
        name = "rate" if model._encoder.exposure else "mean"
        return {"mean time" if model.kind == "survival" else name: likelihood.prediction(means)}
    if model.kind == "ordinal":
        return {"mean grade": 1 + means.sum(axis=1)}
    shown = range(len(classes)) if model._about is None else [model._about]
    return {f"P({classes[k]})": means[:, k] for k in shown}


def importance_table(
    rows: HeldOutRows, inputs: Inputs, models: Sequence[Model], confidence: float, seed: Seed
) -> pd.DataFrame:
    """The rise in the loss, largest first, with a bootstrap interval over rows or groups.

    `models` are the folds'. A row's value is replaced by that of any held-out row, since a small
    fold has few of its own. Of very many columns only the leading ones are tried; the rest are NaN.
    """
    rng, width = generator(child(seed, "shuffles")), len(models[0]._encoder.columns)
    some = np.sort(rng.permutation(len(rows.labels))[:_MOST_ROWS])
    places, folds = rows.places[some], rows.folds[some]
    affordable = min(_MOST_ROWS_PREDICTED, _MOST_CELLS // max(width, 1)) // len(some)
    names = inputs.leading(rows.means[some], places, max(affordable, _FEWEST_COLUMNS))
    repeats = min(_ROWS_PREDICTED // len(some), affordable) // len(names)
    repeats = min(max(repeats, 1), _MOST_REPEATS)
    shares = rows.weights / rows.weights.sum()
    donors = rng.choice(rows.places, (repeats, len(some)), p=shares)
    copies = 1 + len(names) * repeats  # the first is the rows as they are
    found = np.empty((copies, len(some), rows.means.shape[1]))
    for fold in np.unique(folds):
        own = np.flatnonzero(folds == fold)
        taken = np.tile(places[own], (len(names), copies, 1))
        for k in range(len(names)):
            taken[k, 1 + k * repeats : 1 + (k + 1) * repeats] = donors[:, own]
        changed = dict(zip(names, taken.reshape(len(names), -1), strict=True))
        responses = inputs.respond(models[fold], np.tile(places[own], copies), changed)
        found[:, own] = responses.reshape(copies, len(own), -1)
    labels, metric = rows.resampled(seed, some), METRICS[inputs.likelihood.metrics[0]]
    value, draws = (
        (losses[1:] - losses[0]).reshape(len(names), repeats, -1).mean(axis=1)
        for losses in (metric.losses(found, one) for one in (labels.observed, labels.resampled))
    )
    value, reach = value[:, 0], rows.student(confidence) * draws.std(axis=1)
    # A column that moves no prediction would keep the rounding errors of the sums.
    moved = np.abs(found[1:] - found[0]).reshape(len(names), -1).max(axis=1)
    value, reach = np.where(moved > 1e-12 * np.abs(found[0]).max(), [value, reach], 0.0)
    table = pd.DataFrame({"value": value, "low": value - reach, "high": value + reach}, names)
    table = table.reindex(list(inputs.columns)).rename_axis("column")
    return table.sort_values("value", ascending=False, kind="stable")

"""Partial dependence, the mean prediction when one column is set to each of its values in turn, and
each column's average effect along it. Intervals come from the posterior by the delta method."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from taskscope.advice.card.inputs import Inputs
from taskscope.core.arrays import Array
from taskscope.model.model import AveragedModel, Model

MOST_CURVES, MOST_EFFECTS = 4, 50
_POINTS, _LEVELS = 13, 12
_STEP = 1e-4  # of a score, for a derivative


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

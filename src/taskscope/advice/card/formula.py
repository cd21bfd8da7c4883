"""A short linear formula that imitates the model."""

from itertools import islice, takewhile

import numpy as np
import pandas as pd

from taskscope.advice.card.effects import Inputs
from taskscope.advice.card.result import Formula
from taskscope.core.arrays import Array
from taskscope.core.search import forward_selection
from taskscope.core.seeds import Seed, generator
from taskscope.engine.likelihoods.survival import Survival
from taskscope.model.model import Model

_PROBES, _MOST_COLUMNS, _MOST_TERMS, _MOST_LEVELS = 2000, 100, 15, 20
_SWAPPED = 0.3  # the share of a probe's cells that come from other rows
_LEAST_GAIN = 0.002  # of the variance, for one more term


def linear_formula(model: Model, inputs: Inputs, rows: Array, seed: Seed) -> Formula | None:
    """Forward selection on probes, which are `rows` with some cells swapped between them.

    A few rows could be matched exactly by any model's formula, so the fit is to the probes, and
    the fidelity is measured on the rows themselves. None if the model is constant.
    """
    rng, count, weights = generator(seed), len(rows), inputs.weights[rows]
    means = inputs.respond(model, rows, {})
    names = inputs.leading(means, rows, _MOST_COLUMNS)
    drawn = rng.choice(rows, (1 + len(names), _PROBES), p=weights / weights.sum())
    swapped = np.where(rng.random(drawn[1:].shape) < _SWAPPED, drawn[1:], drawn[0])
    donors = {name: np.r_[rows, own] for name, own in zip(names, swapped, strict=True)}
    every = np.r_[rows, drawn[0]]
    quantities = _linked(model, inputs, inputs.respond(model, every, donors))
    terms = _terms(inputs, inputs.mixed(inputs.features, every, donors), names)
    X, Y = terms.to_numpy(float), quantities.to_numpy()
    total = weights @ (Y[:count] - np.average(Y[:count], axis=0, weights=weights)) ** 2
    if not np.ptp(Y[:count], axis=0).max() > 1e-9 * np.abs(Y).max():
        return None
    center, scale = X[count:].mean(axis=0), X[count:].std(axis=0)
    X = (X - center) / np.where(scale > 1e-12 * np.abs(center), scale, np.inf)
    level = Y[count:].mean(axis=0)
    steps = islice(forward_selection(X[count:], Y[count:] - level), _MOST_TERMS)
    least = _LEAST_GAIN * ((Y[count:] - level) ** 2).sum()
    chosen = [place for place, _ in takewhile(lambda step: step[1] > least, steps)]
    if not chosen:
        return None
    slopes = np.linalg.lstsq(X[count:, chosen], Y[count:] - level)[0]
    left = weights @ (Y[:count] - level - X[:count, chosen] @ slopes) ** 2
    slopes /= scale[chosen, None]
    index = pd.Index(["(intercept)", *terms.columns[chosen]], name="term")
    values = np.vstack([level - center[chosen] @ slopes, slopes])
    coefficients = pd.DataFrame(values, index, quantities.columns)
    return Formula(coefficients=coefficients, fidelity=float(1 - left.sum() / total.sum()))


def _terms(inputs: Inputs, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Numbers, frequent levels, and whether a value is missing."""
    terms: dict[str, pd.Series] = {}
    for name in filter(inputs.forms.get, names):
        form, values = inputs.forms[name], frame[name]
        if form == "category":
            common = values.value_counts().index[:_MOST_LEVELS]
            terms |= {f"[{name} = {level}]": values == level for level in common}
        elif values.notna().any():
            unit = " in days since 1970" * (form == "date")
            usual = float(f"{values.median():.4g}")
            filled = f" ({usual:.10g} if missing)" * values.hasnans
            terms[f"{name}{unit}{filled}"] = values.fillna(usual)
        if values.hasnans:
            terms[f"[{name} is missing]"] = values.isna()
    return pd.DataFrame(terms, frame.index)


def _linked(model: Model, inputs: Inputs, means: Array) -> pd.DataFrame:
    """The quantities that are nearest to linear in the columns, by name."""
    likelihood, classes = inputs.likelihood, model._classes
    if isinstance(likelihood, Survival):
        ratios = (likelihood.marginal - likelihood.scores_of(means))[:, 0]
        return pd.DataFrame({"log hazard ratio": ratios})
    if model.kind == "ordinal":
        return pd.DataFrame({"mean grade": 1 + means.sum(axis=1)})
    if len(classes) == 2:
        logs, k = np.log(np.maximum(means, 1e-4)), model._about or 0
        return pd.DataFrame({f"log odds of {classes[k]}": logs[:, k] - logs[:, 1 - k]})
    if classes:
        return pd.DataFrame(likelihood.scores_of(means), columns=[f"logit of {c}" for c in classes])
    if likelihood.link == "identity":
        return pd.DataFrame({"prediction": likelihood.prediction(means)})
    if likelihood.link == "logit":
        return pd.DataFrame({"log odds": likelihood.scores_of(means)[:, 0]})
    name = "log rate" if model._encoder.exposure else "log prediction"
    return pd.DataFrame({name: np.log(likelihood.prediction(means))})

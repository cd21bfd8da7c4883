"""From a fitted model to one that may be handed on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from taskscope.advice.disclosure.cells import Cells
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.disclosure.imitation import Imitator
from taskscope.advice.disclosure.membership import limit
from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, generator
from taskscope.data.tasks import Column
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.rows import Rows
from taskscope.engine.terms import External, Predictor, ScoreFunction
from taskscope.model.external import FittedSource, external_values
from taskscope.model.intervals import LEVELS, ErrorQuantiles
from taskscope.model.model import AveragedModel, Model

# With k weights on n rows, least squares lowers a member's error by the factor 1 - k / n. Telling
# members by their errors then has the AUC (2 / pi) arctan(1 / (1 - k / n)): 0.59 at 4 rows each.
_PEOPLE_PER_WEIGHT, _MOST_WEIGHTS = 4, 600
_PROBES, _MOST_COPIES = 2000, 8
_TARGET_SHARE = 0.2  # the least weight of the target's rows among those that are imitated


@dataclass(frozen=True, eq=False)
class Release:
    model: AveragedModel
    loss: float  # its held-out squared error over the fitted model's; NaN without folds


def check_labels(cells: Cells, classes: bool) -> None:
    """Refuse labels of which every figure, even the mean, would tell of a few people."""
    cohort, own = cells.cohort, cells.cohort.tasks[0]
    labels, events = cohort.joined("labels"), cohort.joined("events")
    if len(own.labels):
        cells.require("labels", cohort.count(slice(len(own.labels))), "with a label")
    if np.isfinite(events).any():
        cells.require("events", cohort.count(events == 1), "with the event")
        if (competing := cohort.joined("competing") == 1).any():
            cells.require("events", cohort.count(competing), "with a competing event")
    elif not classes and np.isfinite(labels).any():
        counted = np.isfinite(labels) & (np.arange(len(labels)) < (len(own.labels) or len(labels)))
        varied = counted & (labels != pd.Series(labels[counted]).mode()[0])
        cells.require("labels", cohort.count(varied), "whose label is not the commonest one")


def release(
    model: AveragedModel, fold_models: Sequence[Model], cells: Cells, seed: Seed
) -> Release:
    """`fold_models` are the same model without each fold of the cohort."""
    cohort, likelihood = cells.cohort, model._predictor.likelihood
    check_labels(cells, bool(model._classes))
    cells.require("spreads", cohort.count(slice(None)), "in all")
    checked = tuple(one if one and _passed(one, cells) else None for one in model._fitted)
    nested = [one.model for one in checked if one]
    known = np.array([any(c in one._classes for one in nested) for c in model._classes], bool)
    common = cells.classes(known) if model._classes else np.zeros(0, dtype=int)

    features, rng = cells.features(model._encoder.schema), generator(seed)
    models = [one for one in (model, *fold_models) if isinstance(one, AveragedModel)]
    base, moved = _probes(features, model._encoder.schema, rng)
    probes, times = features.take(base).reset_index(drop=True), cohort.joined("times")[base]
    probes[moved.columns] = moved
    given = _rows_of(models, cohort, probes, base, moved)
    functions = [one._predictor.functions[0][1] for one in models]

    encoder = cells.encoder(model._encoder, features, keep_blank=bool(nested))
    encoded = encoder.encode_as_new(probes[[column.name for column in encoder.schema]])
    real = encoded.take(slice(len(features)))
    top_coded = cells.top_coded(real.dense)
    scaler = cells.scaler(model._scaler, encoder, replace(real, dense=top_coded))
    encoder = encoder.with_ranges([scaler.center + 4 * (top_coded - scaler.center)])
    rows = scaler.transform(replace(encoded, times=times))
    if given.external is not None and nested:
        passed = np.array([one is not None for one in checked])[:, None]
        rows = replace(rows, external=given.external * passed)

    weights, own = 1 / np.bincount(cohort.people)[cohort.people], len(cohort.labels)
    weights[:own] *= max(_TARGET_SHARE * weights[own:].sum() / (weights[:own].sum() or 1), 1)
    labeled = np.concatenate([np.full(len(t.features), len(t.labels) > 0) for t in cohort.tasks])
    new_task, people = model._predictor.new_task, cohort.count(labeled | ~labeled.any())
    # The functions share the weights. With times, nothing measures what the errors tell.
    parts = 1 + bool(new_task) + bool(model._competing)
    each = _PEOPLE_PER_WEIGHT * max(parts, 2 if model._encoder.time else 1)
    most = int(np.clip(people // each - 1, 0, _MOST_WEIGHTS))
    values = [_values(function, given, likelihood.width) for function in functions]
    imitator = Imitator(cells, rows, weights[base], rng)
    found = imitator.dictionary(values[0], most)
    chosen = found.select(values[0], most, cohort.people[base])
    alone, levels = not (labeled[own:].any() or model._fitted), [f.intercepts for f in functions]
    safe = limit(imitator, found.only(chosen), values, levels, likelihood, alone=alone)

    def imitated(own: ScoreFunction, intercepts: Array) -> tuple[Likelihood, ScoreFunction]:
        own = replace(own, intercepts=own.intercepts + intercepts)
        fitted = _values(own, rows, likelihood.width)
        return cells.relabeled(likelihood, common, own, fitted)

    chosen = chosen[: safe.count]
    stated, function = imitated(found.function(chosen, values[0]), levels[0])
    predictor = Predictor(stated, ((1.0, function),))
    if new_task:
        other, new_task = imitated(
            found.function(chosen, _values(new_task, given, likelihood.width)), new_task.intercepts
        )
        shift = getattr(other, "origin", 0) - getattr(stated, "origin", 0)
        predictor = replace(
            predictor, new_task=replace(new_task, intercepts=new_task.intercepts + shift)
        )
    count, competing = (len(chosen) + 1) * len(predictor.every_function), []
    for hazard in model._competing[:1]:  # the target's, which then serves a new site too
        found = imitator.dictionary(theirs := _values(hazard, given, 1), most)
        chosen = found.select(theirs, most, cohort.people[base])
        competing.append(imitated(found.function(chosen, theirs), hazard.intercepts)[1])
        count += len(chosen) + 1
    every = [*predictor.every_function, *competing]
    used = {t.place for f in every for t in f.terms if isinstance(t, External)}
    fitted = tuple(one if k in used else None for k, one in enumerate(checked)) * bool(used)
    classes = tuple(model._classes[k] for k in common)
    disclosure = {
        "min_rows": cells.min_rows,
        "people": people,
        "grouped": cohort.tasks[0].groups is not None,
        "weights": count,
        "smallest": cells.support,
    }
    made = AveragedModel(
        encoder,
        classes,
        scaler,
        predictor,
        fitted,
        _disclosure=disclosure,
        _competing=tuple(competing),
        _positive=next((place for place, k in enumerate(common) if k == model._positive), None),
    )
    return Release(made, safe.loss)


def _passed(source: FittedSource, cells: Cells) -> bool:
    """Whether a model among the sources passed a check that was at least as strict."""
    record = getattr(source.model, "_disclosure", None) or {}
    return bool(record.get("min_rows", 0) >= cells.min_rows)


def _probes(
    features: pd.DataFrame, schema: Sequence[Column], rng: np.random.Generator
) -> tuple[Array, pd.DataFrame]:
    """The places of all rows and of some copies, and their numbers, which in a copy are moved along
    the line to another row. At the rows alone, a model shows what it learned by heart."""
    count = len(features)
    base = np.tile(np.arange(count), int(np.clip(_PROBES // count, 1, _MOST_COPIES)))
    numbers = features[[one.name for one in schema if one.form in ("number", "vector")]]
    X, steps = numbers.to_numpy(float), rng.uniform(-0.2, 0.5, (len(base), 1))
    steps[:count] = 0
    moves = np.nan_to_num(steps * (X[rng.integers(count, size=len(base))] - X[base]))
    moved = np.clip(X[base] + moves, numbers.min().to_numpy(), numbers.max().to_numpy())
    return base, pd.DataFrame(moved, columns=numbers.columns)


def _rows_of(
    models: Sequence[AveragedModel],
    cohort: Cohort,
    probes: pd.DataFrame,
    base: Array,
    moved: pd.DataFrame,
) -> Rows:
    """The probes as the fitted models see them. They share their encoder and their scaler."""
    first = models[0]
    encoded = replace(first._encoder.encode_as_new(probes), times=cohort.joined("times")[base])
    rows, sources = first._scaler.transform(encoded), [m._fitted for m in models if m._fitted]
    if not sources:
        return rows
    untouched = pd.concat([task.untouched for task in cohort.tasks]).take(base)
    untouched = untouched.reset_index(drop=True).assign(**dict(moved.items()))
    every = [next(filter(None, same), None) for same in zip(*sources, strict=True)]
    likelihood = first._predictor.likelihood
    return replace(rows, external=external_values(every, untouched, likelihood, first._classes))


def _values(function: ScoreFunction, rows: Rows, width: int) -> Array:
    return replace(function, intercepts=np.zeros(width)).predict(rows)


def coarse_errors(
    errors: ErrorQuantiles, people: int, min_rows: int, loss: float
) -> ErrorQuantiles:
    """Quantiles with `min_rows` people on either side, and beyond them an exponential tail with the
    mean of the largest errors. They are widened as far as imitating has raised the `loss`."""
    last = 1 - min_rows / people
    knots = np.r_[0, LEVELS[(1 - last <= LEVELS) & (last > LEVELS)], last]
    heights = np.array([errors._at(level) for level in knots])
    beyond = last + (1 - last) * (np.arange(200) + 0.5) / 200
    excess = np.mean([errors._at(level) for level in beyond]) - heights[-1]
    tail = excess * np.log(np.maximum((1 - last) / (1 - LEVELS), 1))
    quantiles = (np.interp(LEVELS, knots, heights) + tail) * np.sqrt(max(loss, 1))
    return ErrorQuantiles(quantiles, errors.power, errors.floor, errors.nonnegative, errors.whole)

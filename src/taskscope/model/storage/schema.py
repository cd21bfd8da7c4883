"""Format 3 of the model's file, to and from the objects that predict.

The keys are spelled out here, so that renaming a class or a field of the code leaves the format as
it is. A model pickles as this document too.

format, stored, network
    `stored` is false for your own estimator or a network, and nothing else follows
classes, positive
    the labels, in order, and the place of the card's; a date is `{"date": ...}` or `{"timestamp":
    ...}`
encoder
    its own `format`, reading `conventions`, any `exposure`, `task`, `tasks`, `time` and `dated`,
    and `columns`: `name`, `form`, and as needed `levels`, `coded` (all of many levels), `blank`,
    `strays`, `codes`, `numbered`, `range` (the limits past which a new value draws a warning, and
    for numbers how many times as far from their middle it is missing), a pretrained `encoder`
encoder_arrays
    the n-gram `buckets_K` and `weights_K` of text column K
scaling
    `center`, `scale` and `limit` give the `standard` features, followed by `missing_flags`, the
    `clock`'s trend and seasons, and the kept `ngrams`. The `asinh_` keys give the `transformed`
    ones, and `table` is those without n-grams. `normalized` and `directions` are these two over
    their root mean square. `ties` marks the columns of one embedding, and `levels` counts each
    `coded` category's
likelihood, likelihood_parameters
    `normal` (`origin`, `nonnegative`, `shares`), `bernoulli` or `categorical` (`classes`),
    `binomial` (`unit`, any `heterogeneity`), `poisson`, `gamma` or `tweedie` (the same, and any
    `limit` on the mean), `ordinal` (`grades`, `cuts`), `survival` (`horizon`, `starts`,
    `marginal`, `competing`, `stated`, `followed`)
functions
    the target's: `intercepts` plus `terms` give a score, and the prediction is the likelihood's
    mean there. Only a model of format 1 has several, each with a `share`, and `forests` that give
    the mean itself
tasks, new_task
    with `task=`, the function of each other task by `name`, and of one never seen. `dispersion` is
    over the target's
competing
    with competing risks, that hazard's function for each task, and last for any other
trees
    sets of trees, which terms name by their place. From each of the `roots`, go to the second of
    the `children` if the `table` feature in `columns` exceeds `thresholds`. A leaf is its own
    child, and the leaves' `values` add up
fitted_sources
    for each summary or model among the sources, its `name`, a `model` with these keys, and in
    `rename` the target's names for its columns; `null` if unused
errors
    for intervals: `quantiles` of the absolute error over (prediction + `floor`)^`power` and over
    exp(`slopes` times the row), at 0, 20, 50, 60, 70, 80, 85, 90, 95, 97.5 and 99%; `nonnegative`,
    `whole_numbers`. For `shares`, p (1 - p) stands for the prediction. A rate or share of n times
    the mean `size` has the variance c + (1 - c) / n, at its largest for the c in `steady`. For
    grades, `quantiles` are of minus the log tail probability
disclosure
    after the check: `min_rows`, the `people`, whether they are `grouped` rows, the number of
    `weights`, the `smallest` group behind each sort of figure, and the held-out `loss` over the
    full model's (1 if not measured). A model of an earlier format has `centers_are_rows`
posterior
    `directions`, a score with many values; by task (a target, or a survey's tasks and then a new
    one) the `roots` of their covariance, the variance of the `rest`, the `noise`, the labels
    `fitted` and `added`, and their `ranges`; a person's `group` variance, or any `correlation` of
    their rows; a hash of each row `seen`, in `batches`
promise
    the `metric`; by task its `losses`, their 95% `highs`, the `rows`, the `center` and `spread` of
    each encoded column and of its gaps, and as `sizes` the mean exposure or trials, or for survival
    the share of the loss that was within the follow-up
provenance
    the advice's, as JSON text

A term is its `weights` times, by `kind`:

linear
    the `features`, clipped at plus and minus any `limit`
levels
    1 for the row's level of the `coded` `category` at that place
smooth
    (1 + r) exp(-r), for the distances r from the `centers` to the `features` times `scales`, after
    any `features` times `projection`
trees
    those `trees`, under a `link` with a `floor`
fitted_source
    the score of that `source`

In the JSON, `{"array": name}` stands for another entry of the archive, and
`{"sparse": [data, indices, indptr], "shape": ...}` for a CSR matrix.

A summary of format 1 holds a model of format 2, and figures on its fit that are kept but not used:
`correlation`, `signal`, `noise`, `label_spread`, `uncertainty` and `importance`.
"""

import copyreg
import datetime
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
import scipy.sparse

from taskscope.data.encoding import Encoded, Encoder
from taskscope.engine.likelihoods import LIKELIHOODS
from taskscope.engine.rows import View
from taskscope.engine.terms import (
    External,
    Forest,
    Levels,
    Linear,
    Predictor,
    ScoreFunction,
    Smooth,
    Term,
)
from taskscope.engine.trees import Trees
from taskscope.model.external import FittedSource
from taskscope.model.intervals import ErrorQuantiles
from taskscope.model.model import AveragedModel
from taskscope.model.posterior import Posterior, Promise
from taskscope.model.scaling import Scaler
from taskscope.model.storage.upgrades.documents import upgraded

MODEL_FORMAT = 3
Document = dict[str, Any]


def _keys(same: str = "", **renamed: str) -> dict[str, str]:
    """Each key of the file, and the field that holds it today."""
    return {key: key for key in same.split()} | renamed


_SCALING = _keys("center scale limit ngrams ties levels clock", missing_flags="flagged")
_SCALING |= _keys(asinh_columns="skewed", asinh_origin="knee", asinh_unit="bend")
_SCALING |= _keys(asinh_center="skewed_center", asinh_scale="skewed_scale")
_TREES = _keys("roots children", columns="column", thresholds="threshold", values="value")
_ERRORS = _keys(
    "quantiles power floor nonnegative slopes shares size steady", whole_numbers="whole"
)
_POSTERIOR = _keys("roots rest noise fitted added ranges group seen batches correlation")
_PROMISE = _keys("metric losses highs rows center spread sizes")
_TERMS: dict[str, tuple[type[Term], dict[str, str]]] = {
    "linear": (Linear, _keys("limit", features="view")),
    "levels": (Levels, _keys(category="place")),
    "smooth": (Smooth, _keys("centers scales projection", features="view")),
    "trees": (Forest, _keys("trees link floor")),
    "fitted_source": (External, _keys(source="place")),
}


def write_model(model: AveragedModel) -> Document:
    """The model's document, with its arrays in place and the documents of its fitted sources."""
    (encoder, encoder_arrays), predictor = model._encoder.state(), model._predictor
    trees: dict[Trees, int] = {}  # tasks share them

    def term(one: Term) -> Document:
        name = next(name for name, (kind, _) in _TERMS.items() if isinstance(one, kind))
        node = {"kind": name, "weights": one.weights, **_write(one, _TERMS[name][1])}
        if isinstance(one, Forest):
            node["trees"] = trees.setdefault(one.trees, len(trees))
        return node

    def function(one: ScoreFunction) -> Document:
        terms = list(map(term, one.terms))
        return {"intercepts": one.intercepts, "terms": terms, "dispersion": one.dispersion}

    def source(one: FittedSource) -> Document:
        if isinstance(one.model, AveragedModel):
            return {"name": one.name, "rename": one.rename, "model": write_model(one.model)}
        return {"name": one.name, "rename": one.rename, "object": one.model}  # only in a pickle

    return {
        "classes": [_write_label(label) for label in model._classes],
        "positive": model._positive,
        "encoder": encoder,
        "encoder_arrays": encoder_arrays,
        "scaling": _write(model._scaler, _SCALING),
        "likelihood": predictor.likelihood.name,
        "likelihood_parameters": dict(vars(predictor.likelihood)),
        "functions": [{"share": share, **function(one)} for share, one in predictor.functions],
        "forests": [
            {"share": s, "trees": trees.setdefault(t, len(trees))} for s, t in predictor.forests
        ],
        "tasks": [{"name": name, **function(one)} for name, one in predictor.tasks.items()],
        "new_task": predictor.new_task and function(predictor.new_task),
        "competing": list(map(function, model._competing)),
        "posterior": (posterior := model._posterior)
        and {"directions": function(posterior.directions), **_write(posterior, _POSTERIOR)},
        "promise": model._promise and _write(model._promise, _PROMISE),
        "trees": [_write(one, _TREES) for one in trees],
        "fitted_sources": [one and source(one) for one in model._fitted],
        "errors": model._errors and _write(model._errors, _ERRORS),
        "disclosure": model._disclosure,
        # As text, since its keys are the user's own words, and could pass for those of an array.
        "provenance": model.provenance and json.dumps(model.provenance),
    }


def read_model(document: Document, version: int) -> AveragedModel:
    """The inverse of `write_model`, for any format. Parts that do not fit together raise an error
    here, and not on the user's rows. Pickles name this function, so it must stay where it is."""
    document = upgraded(document, version)
    encoder = Encoder.from_state(document["encoder"], document["encoder_arrays"])
    scaler = Scaler(**_fields(document["scaling"], _SCALING))
    likelihood = LIKELIHOODS[document["likelihood"]](**document["likelihood_parameters"])
    trees = list(map(_read_trees, document["trees"]))

    def term(node: Document) -> Term:
        kind, keys = _TERMS[node["kind"]]
        node = node | {"trees": trees[node["trees"]]} if kind is Forest else {"limit": None} | node
        known = node.get("features", "table") in get_args(View)
        _need(known and np.isfinite(node["weights"]).all(), "a term is out of range")
        return kind(node["weights"], **_fields(node, keys))

    def function(node: Document) -> ScoreFunction:
        terms = tuple(map(term, node["terms"]))
        return ScoreFunction(node["intercepts"], terms, abs(float(node["dispersion"])))

    def source(node: Document) -> FittedSource:
        own = read_model(node["model"], version) if "model" in node else node["object"]
        return FittedSource(node["name"], own, rename=dict(node.get("rename", {})))

    predictor = Predictor(
        likelihood,
        tuple((node["share"], function(node)) for node in document["functions"]),
        tuple((node["share"], trees[node["trees"]]) for node in document["forests"]),
        {str(node["name"]): function(node) for node in document["tasks"]},
        document["new_task"] and function(document["new_task"]),
    )
    fitted = tuple(node and source(node) for node in document["fitted_sources"])
    classes = tuple(_read_label(label) for label in document["classes"])
    unsized = {"shares": False, "size": None, "steady": [0.0]}
    errors = (node := document["errors"]) and ErrorQuantiles(**_fields(unsized | node, _ERRORS))

    shapes = {one.intercepts.shape for one in predictor.every_function}
    _need(shapes == {(likelihood.intercepts,)}, "the intercepts are not those of the likelihood")
    _need((scaler.scale > 0).all(), "a scale is out of range")
    text = scipy.sparse.csr_array((1, scaler.ngrams.max() + 1)) if len(scaler.ngrams) else None
    codes = np.zeros((1, len(encoder.coded)), dtype=np.int32)
    row = scaler.transform(Encoded(np.zeros((1, len(encoder.columns))), text, codes=codes))
    row = replace(row, external=np.zeros((1, len(fitted), likelihood.width)))
    trials = [likelihood.mean(one.predict(row)) for one in predictor.every_function]
    trials.append(predictor.predict(row))
    whole = np.shape(trials)[1:] == (1, likelihood.outputs)
    _need(whole and np.isfinite(trials).all(), "the parts do not fit together")
    outputs = len(classes) and likelihood.probabilities(trials[0]).shape[1]
    _need(outputs == len(classes), "the classes are not those of the likelihood")
    if errors:
        ends = errors.around(np.full(1, 0.5), 0.9, errors.factors(row.table), np.ones(1))
        _need(np.isfinite(ends).all(), "the errors do not fit")
    model = AveragedModel(encoder, classes, scaler, predictor, fitted, _errors=errors)
    model.provenance = json.loads(document["provenance"] or "null")
    model._disclosure = _read_disclosure(document.get("disclosure"))
    if (positive := document.get("positive")) is not None:
        model._positive = range(len(classes)).index(positive)
    model._competing = tuple(map(function, document.get("competing", ())))
    for scores in (one.predict(row) for one in model._competing):
        whole = scores.shape == (1, likelihood.intercepts)
        _need(whole and np.isfinite(scores).all(), "the competing hazard does not fit")
    tasks = len(encoder.tasks) + 1 if model._serves_all else 1
    if node := document.get("posterior"):
        # Without ranges no label is wild.
        node = {"ranges": np.full((tasks, 3), np.nan), "correlation": 0.0} | node
        model._posterior = Posterior(function(node["directions"]), **_fields(node, _POSTERIOR))
        model._posterior.check(tasks, row)
    if node := document.get("promise"):
        model._promise = Promise(**_fields({"sizes": np.zeros(tasks)} | node, _PROMISE))
        model._promise.check(tasks, len(encoder.columns))
    return model


copyreg.pickle(AveragedModel, lambda model: (read_model, (write_model(model), MODEL_FORMAT)))


def _need(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _write(part: object, keys: Mapping[str, str]) -> Document:
    return {key: getattr(part, field) for key, field in keys.items()}


def _fields(node: Document, keys: Mapping[str, str]) -> Document:
    return {field: node[key] for key, field in keys.items()}


def _read_trees(node: Document) -> Trees:
    """The trees, checked so that indexes are in range and every walk ends at a leaf."""
    trees = Trees(**_fields(node, _TREES))
    nodes, own = len(trees.column), np.arange(len(trees.column))[:, None]
    leaves, descends = (trees.children == own).all(axis=1), (trees.children > own).all(axis=1)
    if not (
        trees.threshold.shape == trees.value.shape[:1] == trees.column.shape
        and trees.children.shape == (nodes, 2)
        and (leaves | descends).all()
        and min(trees.roots.min(), trees.column.min()) >= 0
        and max(trees.roots.max(), trees.children.max()) < nodes
        and np.bincount(np.r_[trees.roots, trees.children[descends].ravel()]).max() == 1
        and np.isfinite(trees.value).all()
    ):
        raise ValueError("the nodes do not form trees")
    return trees


def _read_disclosure(node: Document | None) -> Document | None:
    if node and "min_rows" in node:
        sizes = node["people"], node["weights"], node["grouped"] + 1, node["min_rows"]
        if not (min(sizes) > 0 and min(node["smallest"].values()) >= node["min_rows"]):
            raise ValueError("the record of the disclosure check contradicts itself")
    return node and dict(node)


def _write_label(label: Any) -> Any:
    """A class as JSON: a number or text, or a tagged ISO string for a date or timestamp."""
    if isinstance(label, datetime.datetime | np.datetime64):
        return {"timestamp": pd.Timestamp(label).isoformat()}
    if isinstance(label, datetime.date):
        return {"date": label.isoformat()}
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def _read_label(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    if "date" in stored:
        return datetime.date.fromisoformat(stored["date"])
    return pd.Timestamp(stored["timestamp"])

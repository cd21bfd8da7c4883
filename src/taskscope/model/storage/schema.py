"""Format 3 of the model's file, to and from the objects that predict.

`docs/formats.md` describes every key. The keys are spelled out here, so that renaming a class or a
field of the code leaves the format as it is. A model pickles as this document too.
"""

from __future__ import annotations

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
from taskscope.model.intervals import LEVELS, ErrorQuantiles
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
_ERRORS = _keys("quantiles power floor nonnegative slopes", whole_numbers="whole")
_POSTERIOR = _keys("roots rest noise fitted added group seen batches")
_PROMISE = _keys("metric losses highs rows center spread sizes")
_TERMS: dict[str, tuple[type[Term], dict[str, str]]] = {
    "linear": (Linear, _keys(features="view")),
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
            return {"name": one.name, "model": write_model(one.model)}
        return {"name": one.name, "object": one.model}  # only in a pickle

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
        node = node | {"trees": trees[node["trees"]]} if kind is Forest else node
        view = node.get("features", "table")
        if not np.isfinite(node["weights"]).all() or view not in get_args(View):
            raise ValueError("a term is out of range")
        return kind(node["weights"], **_fields(node, keys))

    def function(node: Document) -> ScoreFunction:
        terms = tuple(map(term, node["terms"]))
        return ScoreFunction(node["intercepts"], terms, abs(float(node["dispersion"])))

    def source(node: Document) -> FittedSource:
        own = read_model(node["model"], version) if "model" in node else node["object"]
        return FittedSource(node["name"], own)

    predictor = Predictor(
        likelihood,
        tuple((node["share"], function(node)) for node in document["functions"]),
        tuple((node["share"], trees[node["trees"]]) for node in document["forests"]),
        {str(node["name"]): function(node) for node in document["tasks"]},
        document["new_task"] and function(document["new_task"]),
    )
    fitted = tuple(node and source(node) for node in document["fitted_sources"])
    classes = tuple(_read_label(label) for label in document["classes"])
    errors = document["errors"] and ErrorQuantiles(**_fields(document["errors"], _ERRORS))

    if {one.intercepts.shape for one in predictor.every_function} != {(likelihood.intercepts,)}:
        raise ValueError("the intercepts are not those of the likelihood")
    if not (scaler.scale > 0).all():
        raise ValueError("a scale is out of range")
    text = scipy.sparse.csr_array((1, scaler.ngrams.max() + 1)) if len(scaler.ngrams) else None
    codes = np.zeros((1, len(encoder.coded)), dtype=np.int32)
    row = scaler.transform(Encoded(np.zeros((1, len(encoder.columns))), text, codes=codes))
    row = replace(row, external=np.zeros((1, len(fitted), likelihood.width)))
    trials = [likelihood.mean(one.predict(row)) for one in predictor.every_function]
    trials.append(predictor.predict(row))
    if np.shape(trials)[1:] != (1, likelihood.outputs) or not np.isfinite(trials).all():
        raise ValueError("the parts do not fit together")
    if classes and likelihood.probabilities(trials[0]).shape[1] != len(classes):
        raise ValueError("the classes are not those of the likelihood")
    if errors and (errors.quantiles.shape != LEVELS.shape or not errors.factors(row.table) > 0):
        raise ValueError("the errors do not fit")
    model = AveragedModel(encoder, classes, scaler, predictor, fitted, _errors=errors)
    model.provenance = json.loads(document["provenance"] or "null")
    model._disclosure = _read_disclosure(document.get("disclosure"))
    if (positive := document.get("positive")) is not None:
        model._positive = range(len(classes)).index(positive)
    model._competing = tuple(map(function, document.get("competing", ())))
    for scores in (one.predict(row) for one in model._competing):
        if scores.shape != (1, likelihood.intercepts) or not np.isfinite(scores).all():
            raise ValueError("the competing hazard does not fit")
    tasks = len(encoder.tasks) + 1 if model._serves_all else 1
    if node := document.get("posterior"):
        model._posterior = Posterior(function(node["directions"]), **_fields(node, _POSTERIOR))
        model._posterior.check(tasks, row)
    if node := document.get("promise"):
        model._promise = Promise(**_fields({"sizes": np.zeros(tasks)} | node, _PROMISE))
        model._promise.check(tasks, len(encoder.columns))
    return model


copyreg.pickle(AveragedModel, lambda model: (read_model, (write_model(model), MODEL_FORMAT)))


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

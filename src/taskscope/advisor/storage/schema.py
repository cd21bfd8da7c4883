"""Format 2 of the model's file, to and from the objects that predict.

`docs/formats.md` describes every key. The keys are spelled out here, so that renaming a class or a
field of the code leaves the format as it is.
"""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from taskscope.advisor.averaging.predictor import Predictor, ScoreFunction
from taskscope.advisor.intervals import LEVELS, ErrorQuantiles
from taskscope.advisor.learners.kernels import Kernel, KernelSum
from taskscope.advisor.learners.trees import Trees
from taskscope.advisor.likelihoods import LIKELIHOODS
from taskscope.advisor.model import AveragedModel
from taskscope.advisor.preparation.external import FitFacts, FittedSource
from taskscope.advisor.preparation.scaling import Scaler
from taskscope.advisor.sources.expert import Expert, LinkedForest
from taskscope.data.encoding import Encoded, Encoder

Document = dict[str, Any]

# A key of the file, and the field that holds it today.
_SCALING = {
    "center": "center",
    "scale": "scale",
    "limit": "limit",
    "missing_flags": "flagged",
    "asinh_columns": "skewed",
    "asinh_origin": "knee",
    "asinh_unit": "bend",
    "asinh_center": "skewed_center",
    "asinh_scale": "skewed_scale",
    "ngrams": "ngrams",
}
_TREES = {
    "roots": "roots",
    "columns": "column",
    "thresholds": "threshold",
    "children": "children",
    "values": "value",
    "depth": "depth",
}
_KERNEL = {
    "features": "view",
    "matern_share": "matern",
    "length": "length",
    "column_factors": "relevance",
    "projection": "projection",
    "beside_projection": "rest",
    "mean_squared_distance": "spread",
    "same_level": "levels",
}
_ERRORS = {
    "quantiles": "quantiles",
    "power": "power",
    "floor": "floor",
    "nonnegative": "nonnegative",
    "whole_numbers": "whole",
}
_FACTS = {
    "rows": "rows",
    "signal": "signal",
    "correlation": "correlation",
    "uncertainty": "uncertainty",
    "noise": "noise",
    "dispersion": "dispersion",
    "label_spread": "label_spread",
}


def write_facts(facts: FitFacts) -> Document:
    """The document of a summary's figures, with its columns' importance as (name, share) pairs."""
    return _write(facts, _FACTS) | {"importance": list(facts.importance.items())}


def read_facts(document: Document) -> FitFacts:
    """The inverse of `write_facts`. A figure that is out of range raises `ValueError`."""
    numbers = {field: float(value) for field, value in _fields(document, _FACTS).items()}
    if not (
        np.isfinite(list(numbers.values())).all()
        and min(numbers["rows"], numbers["noise"], numbers["dispersion"]) > 0
    ):
        raise ValueError("a figure of the fit is out of range")
    importance = {str(name): abs(float(share)) for name, share in document["importance"]}
    return FitFacts(rows=int(numbers.pop("rows")), importance=importance, **numbers)


def write_model(model: AveragedModel) -> Document:
    """The model's document, with its arrays in place and the documents of its fitted sources."""
    encoder, encoder_arrays = model._encoder.state()
    predictor = model._predictor
    return {
        "classes": [_write_label(label) for label in model._classes],
        "encoder": encoder,
        "encoder_arrays": encoder_arrays,
        "scaling": _write(model._scaler, _SCALING),
        "likelihood": predictor.likelihood.name,
        "likelihood_parameters": vars(predictor.likelihood),
        "functions": [{"share": s, **_write_function(one)} for s, one in predictor.functions],
        "forests": [{"share": s, "trees": _write(one, _TREES)} for s, one in predictor.forests],
        "fitted_sources": [
            one and {"name": one.name, "model": write_model(one.model)} for one in model._fitted
        ],
        "errors": model._errors and _write(model._errors, _ERRORS),
        "provenance": model.provenance and json.dumps(model.provenance),
    }


def read_model(document: Document) -> AveragedModel:
    """The inverse of `write_model`. It predicts one row to check that the parts fit together."""
    encoder = Encoder.from_state(document["encoder"], document["encoder_arrays"])
    scaler = Scaler(**_fields(document["scaling"], _SCALING))
    likelihood = LIKELIHOODS[document["likelihood"]](**document["likelihood_parameters"])
    predictor = Predictor(
        likelihood,
        tuple((node["share"], _read_function(node)) for node in document["functions"]),
        tuple((node["share"], _read_trees(node["trees"])) for node in document["forests"]),
    )
    # Parts that do not fit together fail here, and not on the user's rows.
    text = scipy.sparse.csr_array((1, scaler.ngrams.max() + 1)) if len(scaler.ngrams) else None
    codes = np.zeros((1, len(encoder.coded)), dtype=np.int32)
    row = Encoded(np.zeros((1, len(encoder.columns))), text, codes=codes)
    fitted = tuple(
        one and FittedSource(one["name"], read_model(one["model"]))
        for one in document["fitted_sources"]
    )
    external = np.zeros((1, len(fitted), likelihood.width))
    trial = predictor.predict(replace(scaler.transform(row), external=external))
    if trial.shape != (1, likelihood.outputs) or not np.isfinite(trial).all():
        raise ValueError("the parts do not fit together")
    classes = tuple(_read_label(label) for label in document["classes"])
    errors = document.get("errors") and ErrorQuantiles(**_fields(document["errors"], _ERRORS))
    if errors and errors.quantiles.shape != LEVELS.shape:
        raise ValueError("the errors have other levels")
    # As text, since its keys are the user's own words, and could pass for those of an array.
    provenance = json.loads(document.get("provenance") or "null")
    return AveragedModel(
        encoder, classes, scaler, predictor, fitted, _errors=errors, provenance=provenance
    )


def _write(part: object, keys: Mapping[str, str]) -> Document:
    return {key: getattr(part, field) for key, field in keys.items()}


def _fields(node: Document, keys: Mapping[str, str]) -> Document:
    return {field: node[key] for key, field in keys.items()}


def _read_trees(node: Document) -> Trees:
    """The trees, checked so that indexes are in range and every walk ends at a leaf."""
    trees = Trees(**_fields(node, _TREES))
    nodes, own = len(trees.column), np.arange(len(trees.column))[:, None]
    # Compiled code trusts the indexes, and walks until it meets a leaf.
    leaves, descends = (trees.children == own).all(axis=1), (trees.children > own).all(axis=1)
    if not (
        trees.threshold.shape == trees.value.shape[:1] == trees.column.shape
        and trees.children.shape == (nodes, 2)
        and (leaves | descends).all()
        and min(trees.roots.min(), trees.column.min()) >= 0
        and max(trees.roots.max(), trees.children.max()) < nodes
        and np.bincount(trees.children[descends].ravel()).max(initial=0) <= 1  # one parent each
    ):
        raise ValueError("the nodes do not form trees")
    return trees


def _write_function(function: ScoreFunction) -> Document:
    return {
        "intercepts": function.intercepts,
        "experts": [{"matrix": m, **_write_expert(expert)} for expert, m in function.experts],
        "corrections": [
            _write(one.kernel, _KERNEL)
            | {"anchors": one.anchors, "levels": one.codes, "weights": one.weights}
            for one in function.corrections
        ],
    }


def _read_function(node: Document) -> ScoreFunction:
    return ScoreFunction(
        node["intercepts"],
        tuple((_read_expert(one), one["matrix"]) for one in node["experts"]),
        tuple(
            KernelSum(
                Kernel(**_fields(one, _KERNEL)), one["anchors"], one["levels"], one["weights"]
            )
            for one in node["corrections"]
        ),
    )


def _write_expert(expert: Expert) -> Document:
    forest = expert.forest
    return {
        "features": expert.view,
        "coefficients": expert.coefficients,
        "level_effects": expert.effects,
        "fitted_sources": expert.external,
        "boosted_trees": expert.boosted and _write(expert.boosted, _TREES),
        "forest": forest
        and {
            "trees": _write(forest.trees, _TREES),
            "link": forest.link,
            "floor": forest.floor,
            "weight": forest.weight,
        },
    }


def _read_expert(node: Document) -> Expert:
    forest = node["forest"]
    return Expert(
        node["features"],
        node["coefficients"],
        tuple(node["level_effects"]),
        node["boosted_trees"] and _read_trees(node["boosted_trees"]),
        forest
        and LinkedForest(
            _read_trees(forest["trees"]), forest["link"], forest["floor"], forest["weight"]
        ),
        node["fitted_sources"],
    )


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

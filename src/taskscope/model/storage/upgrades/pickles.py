"""The classes that pickles of the releases 0.1 and 0.2 name, in modules that are gone.

A class that is gone becomes a bag of its fields. The model then writes those as the document of
its format, and reads that as a saved file is read.
"""

import dataclasses
import importlib
import json
from typing import Any

from taskscope.data.encoding import Encoder
from taskscope.data.tasks import Column
from taskscope.engine.likelihoods import LIKELIHOODS
from taskscope.model import model
from taskscope.model.storage.schema import Document, read_model, write_model
from taskscope.model.storage.upgrades.documents import KERNEL, SCALING, TREES, renamed
from taskscope.model.summaries import summary

_MOVED = {
    "BoosterInput": "advice.estimator.boosters.BoosterInput",
    "ErrorQuantiles": "model.intervals.ErrorQuantiles",
    "EstimatorModel": "advice.estimator.fitting.EstimatorModel",
    "Fitted": "advice.estimator.fitting.Fitted",
    "LearnerModel": "advice.estimator.fitting.EstimatorModel",
    "TargetKFold": "advice.estimator.splitting.TargetKFold",
    "TransferClassifier": "advice.estimator.transfer.TransferClassifier",
    "TransferRegressor": "advice.estimator.transfer.TransferRegressor",
}


def __getattr__(name: str) -> type:
    if name in _MOVED:
        module, _, own = f"taskscope.{_MOVED[name]}".rpartition(".")
        return getattr(importlib.import_module(module), own)  # type: ignore[no-any-return]
    if not name[0].isupper():
        raise AttributeError(name)
    return {kind.__name__: kind for kind in LIKELIHOODS.values()}.get(name, _Fields)


class _Fields:
    pass


def _filled_in(self: Any, state: dict[str, Any] | list[Any]) -> None:
    """Fields that came later get their defaults. Release 0.1 wrote a column's as a list."""
    fields = dataclasses.fields(self)
    if isinstance(state, list):
        state = {field.name: value for field, value in zip(fields, state, strict=False)}
    vars(self).update(
        vars(type(self)(**{f.name: state[f.name] for f in fields if f.name in state}))
    )


# These two kept their place. An old pickle names a class above first, and so imports this module.
Encoder.__setstate__ = Column.__setstate__ = _filled_in  # type: ignore[attr-defined]


class AveragedModel(model.AveragedModel):
    def __setstate__(self, state: dict[str, Any]) -> None:
        encoder, arrays = state["_encoder"].state()
        document = {"classes": [], "encoder": encoder, "encoder_arrays": arrays}
        if hasattr(state["_predictor"], "functions"):
            found = read_model(document | _format_2(state), 2)
        else:
            parts = {"scaler": _node(state["_scaler"]), "predictor": _node(state["_predictor"])}
            found = read_model(document | parts | {"classes": state["_classes"]}, 1)
        found._classes, found._errors = state["_classes"], state.get("_errors")
        _become(self, found)


class Summary(summary.Summary):
    def __setstate__(self, state: dict[str, Any]) -> None:
        facts = vars(state["_facts"])
        facts |= {"importance": list(facts["importance"].items()), "format": 2}
        found = summary.read_summary(state | facts | {"model": write_model(state["_model"])})
        _become(self, found)
        vars(self).update(warnings=state["warnings"], notes=state["notes"])


def _become(stand_in: Any, found: model.AveragedModel | summary.Summary) -> None:
    vars(stand_in).update(vars(found))
    object.__setattr__(stand_in, "__class__", type(found))


def _node(value: Any) -> Any:
    """The fields of the first release were those of format 1."""
    if isinstance(value, _Fields):
        return {"fields": {name: _node(one) for name, one in vars(value).items()}}
    return [_node(one) for one in value] if isinstance(value, tuple) else value


def _format_2(state: dict[str, Any]) -> Document:
    def keys(part: Any, **names: str) -> Any:
        return part and renamed(vars(part), names)

    def expert(one: Any, matrix: Any) -> Document:
        forest = one.forest and keys(one.forest) | {"trees": keys(one.forest.trees, **TREES)}
        own = keys(one, features="view", level_effects="effects", fitted_sources="external")
        boosted = keys(one.boosted, **TREES)
        return {**own, "matrix": matrix, "boosted_trees": boosted, "forest": forest}

    def correction(one: Any) -> Document:
        names = KERNEL | {"matern_share": "matern", "column_factors": "relevance"}
        return {**keys(one.kernel, same_level="levels", **names), **keys(one, levels="codes")}

    predictor, provenance = state["_predictor"], state["provenance"]
    skew = SCALING | {"asinh_center": "skewed_center", "asinh_scale": "skewed_scale"}
    return {
        "scaling": keys(state["_scaler"], **skew),
        "likelihood": predictor.likelihood.name,
        "likelihood_parameters": vars(predictor.likelihood),
        "functions": [
            {
                "share": share,
                "intercepts": one.intercepts,
                "experts": [expert(*pair) for pair in one.experts],
                "corrections": list(map(correction, one.corrections)),
            }
            for share, one in predictor.functions
        ],
        "forests": [{"share": s, "trees": keys(one, **TREES)} for s, one in predictor.forests],
        "fitted_sources": [
            one and {"name": one.name, "object": one.model} for one in state["_fitted"]
        ],
        "provenance": provenance and json.dumps(provenance),
    }

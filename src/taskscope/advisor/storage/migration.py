"""From the document of a model of format 1 to one of format 2 that predicts the same.

Format 1 nested `{"part": name, "fields": ...}` nodes. Its predictor was a score function, moved
toward a forest by one share and then toward a second such predictor by another.
"""

from __future__ import annotations

from typing import Any

import numpy as np

Document = dict[str, Any]

_VIEWS = {"plain": "standard", "tamed": "transformed", "unit": "normalized"}


def from_format_1(old: Document) -> Document:
    """The same model, with its nested predictors as shares of functions and forests."""
    scaler, classes = old["scaler"]["fields"], len(old["classes"])
    functions, forests, node, share = [], [], old["predictor"], 1.0
    while node is not None:
        part = node["fields"]
        own = share * (1 - part["alone_share"] * (part["alone"] is not None))
        voted = own * part["forest_share"] * (part["forest"] is not None)
        functions.append({"share": own - voted, **_function(part)})
        if voted:
            forests.append({"share": voted, "trees": _trees(part["forest"])})
        node, share = part["alone"], share - own
    return {
        **{key: old[key] for key in ("classes", "encoder", "encoder_arrays")},
        "scaling": {
            **{key: scaler[key] for key in ("center", "scale", "ngrams")},
            "limit": 50.0,
            "missing_flags": scaler["flagged"],
            "asinh_columns": scaler["skewed"],
            "asinh_origin": scaler["knee"],
            "asinh_unit": scaler["bend"],
            "asinh_center": scaler["tamed_center"],
            "asinh_scale": scaler["tamed_scale"],
        },
        "likelihood": "categorical" if classes else "normal",
        "likelihood_parameters": {"classes": classes} if classes else {},
        "functions": functions,
        "forests": forests,
        "fitted_sources": [],
    }


def _function(part: Document) -> Document:
    """A score function of format 2. Each expert's scale and recoding become one matrix, and its
    intercept joins the function's."""
    intercepts, experts = part["offset"], []
    for scale, node in zip(part["scales"], part["experts"], strict=True):
        expert = node["fields"]
        recoding, rates, forest = expert["recoding"], expert["base_rates"], expert["forest"]
        matrix = scale * (np.eye(len(intercepts)) if recoding is None else recoding)
        intercepts = intercepts + expert["intercept"] @ matrix
        experts.append(
            {
                "matrix": matrix,
                "features": _VIEWS[expert["view"]],
                "coefficients": expert["coefficients"],
                "level_effects": [],
                "fitted_sources": None,
                "boosted_trees": expert["boosted"]
                and _trees(expert["boosted"], expert["boosted_weight"]),
                "forest": forest
                and {
                    "trees": _trees(forest),
                    "link": "identity" if rates is None else "log",
                    "floor": None if rates is None else 0.1 * rates + 1e-3,
                    "weight": expert["forest_weight"],
                },
            }
        )
    corrections = [_correction(node["fields"]) for node in part["corrections"]]
    return {"intercepts": intercepts, "experts": experts, "corrections": corrections}


def _correction(part: Document) -> Document:
    """A kernel correction under the keys of format 2, with no effects of levels."""
    kernel = part["kernel"]["fields"]
    return {
        "features": _VIEWS[kernel["view"]],
        "matern_share": kernel["curved"],
        "length": kernel["length"],
        "column_factors": kernel["stretch"],
        "projection": kernel["projection"],
        "beside_projection": kernel["rest"],
        "mean_squared_distance": kernel["spread"],
        "same_level": 0.0,
        "anchors": part["anchors"],
        "levels": np.zeros((len(part["weights"]), 0), dtype=np.int32),
        "weights": part["weights"],
    }


def _trees(node: Document, factor: float = 1.0) -> Document:
    part = node["fields"]
    return {
        **{key: part[key] for key in ("roots", "children", "depth")},
        "columns": part["column"],
        "thresholds": part["threshold"],
        "values": factor * part["value"],
    }

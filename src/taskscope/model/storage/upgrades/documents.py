"""From the document of a model of an earlier format to one that predicts the same.

Format 1 nested `{"part": name, "fields": ...}` nodes. Its predictor was a score function, moved
toward a forest by one share and then toward a second such predictor by another. Format 2 summed
*experts*, each times a matrix, and *corrections*, which were kernels on the target's rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from taskscope.engine.rows import dense

Document = dict[str, Any]

_MOST_LEVELS = 50_000_000
_VIEWS = {"plain": "standard", "tamed": "transformed", "unit": "normalized"}
# Keys of format 2, and the fields that held them in both earlier releases.
SCALING = {"missing_flags": "flagged", "asinh_columns": "skewed", "asinh_origin": "knee"}
SCALING |= {"asinh_unit": "bend"}
TREES = {"columns": "column", "thresholds": "threshold", "values": "value"}
KERNEL = {"features": "view", "beside_projection": "rest", "mean_squared_distance": "spread"}


def upgraded(document: Document, version: int) -> Document:
    """In today's format."""
    document = _from_format_1(document) if version < 2 else document
    return _from_format_2(document) if version < 3 else document


def _from_format_2(old: Document) -> Document:
    trees: list[Document] = []

    def tree_term(
        node: Document, weights: Any, link: str = "identity", floor: Any = None
    ) -> Document:
        trees.append(node)
        place = len(trees) - 1
        return {"kind": "trees", "weights": weights, "trees": place, "link": link, "floor": floor}

    def terms(function: Document) -> Iterator[Document]:
        for expert in function["experts"]:
            matrix, factors = expert["matrix"], expert["fitted_sources"]
            yield _linear(expert["features"], expert["coefficients"] @ matrix)
            yield from _levels([table @ matrix for table in expert["level_effects"]])
            if expert["boosted_trees"]:
                yield tree_term(expert["boosted_trees"], matrix)
            if forest := expert["forest"]:
                yield tree_term(
                    forest["trees"], forest["weight"] * matrix, forest["link"], forest["floor"]
                )
            for place, factor in enumerate(() if factors is None else factors):
                yield {"kind": "fitted_source", "weights": factor * matrix, "source": place}
        for correction in function["corrections"]:
            yield from _kernel_terms(correction)

    return old | {
        "scaling": old["scaling"] | dict.fromkeys(["ties", "levels", "clock"]),
        "functions": [
            one | {"terms": list(terms(one)), "dispersion": 1.0} for one in old["functions"]
        ],
        "forests": [one | tree_term(one["trees"], None) for one in old["forests"]],
        "tasks": [],
        "new_task": None,
        "trees": trees,
        "errors": old.get("errors") and old["errors"] | {"slopes": None},
        "provenance": old.get("provenance"),
        "disclosure": {"centers_are_rows": True},
    }


def _linear(view: str, weights: Any) -> Document:
    return {"kind": "linear", "weights": weights, "features": view}


def _levels(tables: list[Any]) -> list[Document]:
    return [{"kind": "levels", "weights": t, "category": k} for k, t in enumerate(tables) if len(t)]


def _kernel_terms(old: Document) -> Iterator[Document]:
    """2 (1 - m) p'q / spread + m Matern(|p - q| sqrt(3 / spread) / length) + same_level [equal],
    for the points p = (x P, rest x) or x, of rows x times their columns' factors."""
    anchors, weights, P, rest = (
        old[k] for k in ("anchors", "weights", "projection", "beside_projection")
    )
    share, spread = old["matern_share"], old["mean_squared_distance"]
    slopes = dense(anchors.T @ weights) * (2 * (1 - share) / spread)
    if P is not None:
        slopes = P @ slopes[: P.shape[1]] + (rest * slopes[P.shape[1] :] if rest else 0)
    factors = np.ones(len(slopes)) * (1 if old["column_factors"] is None else old["column_factors"])
    yield _linear(old["features"], slopes * factors[:, None])
    if share and len(weights):
        unit = np.sqrt(3 / spread) / old["length"]
        yield {
            "kind": "smooth",
            "weights": share * weights,
            "features": old["features"],
            "centers": unit * anchors,
            "scales": unit * factors * (1 if P is None else rest) if P is None or rest else None,
            "projection": None if P is None else unit * factors[:, None] * P,
        }
    tables = []
    for codes in old["levels"].T if old["same_level"] else ():
        if codes.max(initial=0) > _MOST_LEVELS:
            raise ValueError("a level is out of range")
        tables.append(np.zeros((codes.max(initial=0) + 1, weights.shape[1])))
        np.add.at(tables[-1], codes[codes >= 0], old["same_level"] * weights[codes >= 0])
    yield from _levels(tables)


def _from_format_1(old: Document) -> Document:
    """The same model, with its nested predictors as shares of functions and forests."""
    tamed = {"asinh_center": "tamed_center", "asinh_scale": "tamed_scale"}
    scaler, classes = renamed(old["scaler"]["fields"], SCALING | tamed), len(old["classes"])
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
        "scaling": scaler | {"limit": 50.0},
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
    names = {"matern_share": "curved", "column_factors": "stretch"}
    kernel = renamed(part["kernel"]["fields"], KERNEL | names)
    none = {"same_level": 0.0, "levels": np.zeros((len(part["weights"]), 0), dtype=np.int32)}
    return part | kernel | none | {"features": _VIEWS[kernel["view"]]}


def _trees(node: Document, factor: float = 1.0) -> Document:
    return renamed(node["fields"], TREES) | {"values": factor * node["fields"]["value"]}


def renamed(fields: Document, names: dict[str, str]) -> Document:
    """The fields, and some of them again under other `names`."""
    return fields | {key: fields[name] for key, name in names.items()}

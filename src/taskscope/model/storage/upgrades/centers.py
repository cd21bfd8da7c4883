"""The kernel's centers in a model of format 1 or 2 are the rows of its target. Such a model opens
as it was, but its rows must not travel on inside a new one that uses it as a source."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from taskscope.core.arrays import Array
from taskscope.engine.basis import MIN_ROWS
from taskscope.engine.kernel import distances, matern
from taskscope.engine.sample import spaced
from taskscope.engine.terms import ScoreFunction, Smooth, Term
from taskscope.model.model import AveragedModel

_MOST_ROWS = 2000


def without_rows(model: AveragedModel) -> AveragedModel:
    """One that predicts nearly the same from means of rows, as do the models within it. A source
    needs no posterior, which has a hash of each row."""
    model = replace(model, _posterior=None, _promise=None)
    fitted = tuple(
        replace(one, model=without_rows(one.model))
        if one and isinstance(one.model, AveragedModel)
        else one
        for one in model._fitted
    )
    if not (model._disclosure or {}).get("centers_are_rows"):
        return replace(model, _fitted=fitted)
    functions = tuple((share, _on_means(one)) for share, one in model._predictor.functions)
    predictor = replace(model._predictor, functions=functions)
    return replace(model, _predictor=predictor, _fitted=fitted, _disclosure=None)


def _on_means(function: ScoreFunction) -> ScoreFunction:
    """Each smooth term becomes its least-squares fit, at its rows, on means of disjoint groups.
    Terms on the same rows use the same groups, so that no difference of two means is a row."""
    intercepts, terms, groups = function.intercepts, list[Term](), {}
    for term in function.terms:
        if not isinstance(term, Smooth):
            terms.append(term)
            continue
        rows = term.centers[spaced(len(term.weights), _MOST_ROWS)]
        values = matern(rows, term.centers) @ term.weights
        if (count := len(values)) not in groups:
            groups[count] = _means(distances(rows, rows))
        centers = groups[count] @ rows
        design = np.c_[np.ones(count), matern(rows, centers)]
        weights = np.linalg.lstsq(design, values, rcond=1e-6)[0]
        intercepts = intercepts + weights[0]
        terms += [replace(term, weights=weights[1:], centers=centers)] * (len(weights) > 1)
    return replace(function, intercepts=intercepts, terms=tuple(terms))


def _means(apart: Array) -> scipy.sparse.csr_array:
    """(groups, rows): each remotest row that is left, with its nearest. Copies count once."""
    left, groups = ~np.triu(apart <= 1e-6 * apart.max(), 1).any(axis=0), []
    for row in np.argsort(-apart.sum(axis=1)):
        if left[row] and left.sum() >= MIN_ROWS:
            groups.append(np.argsort(np.where(left, apart[row], np.inf))[:MIN_ROWS])
            left[groups[-1]] = False
    places = np.repeat(np.arange(len(groups)), MIN_ROWS), np.ravel(groups).astype(int)
    return scipy.sparse.csr_array(
        (np.full(len(places[0]), 1 / MIN_ROWS), places), shape=(len(groups), len(apart))
    )

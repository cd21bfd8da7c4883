"""Shapley values of a row's score, with the input columns as players.

A column that is absent from a coalition has its value in a reference row. All coalitions are tried
for up to 8 columns. For more, random orders come in opposite pairs, which is exact where no three
columns interact (Mitchell and others, 2022, Sampling permutations for Shapley value estimation).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask, slices
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError, suggest
from taskscope.data.encoding import Encoded
from taskscope.data.names import distinct_names
from taskscope.data.options import as_names
from taskscope.data.values.cells import spell
from taskscope.engine.rows import Rows, stack

if TYPE_CHECKING:
    from taskscope.model.model import AveragedModel

_COALITIONS = 256
_CELLS_AT_ONCE = 1_000_000


@one_blas_thread()
def explanation(
    model: AveragedModel, encoded: Encoded, background: Encoded | None, of: Any
) -> pd.DataFrame:
    """The reference is each row of the `background` in turn, or else the mean row of the fit."""
    encoder, likelihood, count = model._encoder, model._predictor.likelihood, len(encoded.dense)
    names = [*dict.fromkeys(column.input for column in encoder.schema), *as_names(encoder.time)]
    if background is not None and not len(background.dense):
        raise InputError("background= has no row. Give the rows to compare with, or leave it out.")
    sources = [k for k, one in enumerate(model._fitted) if one]
    coalitions, weights = _coalitions(len(names) + len(sources))
    rows, owners = model._rows(encoded), model._owners(encoded)
    if background is None:
        codes = None if encoded.codes is None else np.full_like(encoded.codes[:1], -1)
        text = None if encoded.sparse is None else 0 * encoded.sparse[:1]
        external = None if rows.external is None else 0 * rows.external[:1]
        times = None if model._scaler.clock is None else model._scaler.clock[:1]
        background = Encoded(model._scaler.center[None], text, codes=codes, times=times)
    else:
        external = model._rows(background).external
    place = {name: k for k, name in enumerate(names)}
    players: dict[str, Any] = {
        "dense": [place[column.name] for column in encoder.columns],
        "codes": [place[name] for name in encoder.coded],
        "times": len(names) - 1,
        "sparse": [place[c.name] for c in encoder._ordered if c.name in encoder.ngrams],
    }
    widths = [len(encoder.ngrams[names[k]].buckets) for k in players["sparse"]]
    players["sparse"] = np.repeat(players["sparse"], widths).astype(int)

    def mixed(own: Array, other: Array, present: Mask) -> Rows:
        parts = {
            key: _mixed(values[own], getattr(background, key)[other], present, players[key])
            for key in players
            if (values := getattr(encoded, key)) is not None
        }
        found = model._scaler.transform(replace(background, **parts))
        if rows.external is None or external is None:
            return found
        given = np.ones(rows.external[own].shape[:2], bool)
        given[:, sources] = present[:, len(names) :]
        values = np.where(given[..., None], rows.external[own], external[other])
        return replace(found, external=values)

    output = _output(model, of, model._by_task(rows, owners, model._scores_of))
    found, others = np.zeros((count, weights.shape[1])), len(background.dense)
    shape, width = (count, others, len(coalitions)), len(encoder.columns) + len(names)
    for some in slices(math.prod(shape), max(_CELLS_AT_ONCE // width, 1)):
        own, other, coalition = np.unravel_index(np.arange(some.start, some.stop), shape)
        changed = mixed(own, other, coalitions[coalition])
        scores = model._by_task(changed, owners[own], model._scores_of)
        values = np.zeros((own[-1] - own[0] + 1, len(coalitions)))
        np.add.at(values, (own - own[0], coalition), output(scores, own) / others)
        found[own[0] : own[-1] + 1] += values @ weights
    fitted = [f"source {one.name}" for one in model._fitted if one]
    table = pd.DataFrame(found, columns=distinct_names(["baseline", *names, *fitted]))
    if not model._classes and likelihood.link != "logit":  # from the engine's units to the label's
        level = likelihood.prediction(likelihood.mean(np.zeros((1, 1))))[0]
        table["baseline"] += math.log(level) if likelihood.link == "log" else level
    if encoded.exposure is not None:
        with np.errstate(divide="ignore"):
            table[str(encoder.exposure)] = np.log(encoded.exposure)
    return table


def _output(model: AveragedModel, of: Any, scores: Array) -> Callable[[Array, Array], Array]:
    """From (rows, intercepts) scores and those rows' places to the one score that is explained."""
    classes = [spell(one) for one in model._classes] if model.kind == "classification" else []
    if of is not None and spell(of) not in classes:
        remedy = suggest(spell(of), classes) if classes else "It has one score, so leave of= out."
        raise InputError(f"of={of!r} is no class of this {model.kind} model. {remedy}")
    place = model._about if of is None else classes.index(spell(of))
    if len(classes) <= 2:
        return lambda values, _: values.mean(axis=1) * (-1 if place == 0 else 1)
    chosen = scores.argmax(axis=1) if place is None else np.full(len(scores), place)
    return lambda values, own: values[np.arange(len(own)), chosen[own]] - values.mean(axis=1)


def _mixed(own: Any, other: Any, present: Mask, players: Any) -> Any:
    """Each column from `own` where its player is present, and else from `other`."""
    if isinstance(own, np.ndarray):
        return np.where(present[:, players], own, other)
    both, count = stack([own, other]).tocoo(), len(present)
    both.data = both.data * (present[both.row % count, players[both.col]] == (both.row < count))
    both = both.tocsr()
    return both[:count] + both[count:]


def _coalitions(players: int) -> tuple[Mask, Array]:
    """(coalitions, players), and the weights that take their values to the baseline and to each
    player's contribution. The first coalition is empty."""
    if 2**players <= _COALITIONS:
        present = (np.arange(2**players)[:, None] >> np.arange(players)) & 1 > 0
        shares = [1 / (players * math.comb(players - 1, size)) for size in range(players)]
        sizes = present.sum(axis=1)[:, None]
        weights = np.where(present, np.r_[0, shares][sizes], -np.r_[shares, 0][sizes])
    else:
        rng, pairs = np.random.default_rng(0), max(_COALITIONS // (2 * players), 1)
        ranks = np.array([rng.permutation(players) for _ in range(pairs)])
        ranks, steps = np.vstack([ranks, players - 1 - ranks])[:, None], np.c_[: players + 1]
        present = (ranks < steps).reshape(-1, players)
        weights = (1.0 * (ranks + 1 == steps) - (ranks == steps)).reshape(-1, players) / (2 * pairs)
    return present, np.c_[np.eye(len(present), 1), weights]

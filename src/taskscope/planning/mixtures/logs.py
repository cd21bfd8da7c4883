"""A table of finished runs as a search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from taskscope.core.errors import InputError, Notice, listing, refuse_unknown
from taskscope.planning.mixtures.search import MixtureSearch

_ROUNDING = 0.02  # of the sum of a run's shares


def search_of(
    runs: pd.DataFrame,
    weights: Mapping[str, float],
    corpora: Sequence[str],
    sizes: Mapping[str, float],
    **options: Any,
) -> tuple[MixtureSearch, list[Notice]]:
    """`weights` names the columns of losses. By default the `corpora` are found by their sum."""
    refuse_unknown("The runs have no column", [*weights, *corpora], runs.columns)
    for name in (*weights, *corpora):
        if runs[name].dtype.kind not in "iuf":
            raise InputError(f"The column {name!r} must hold numbers, and holds something else.")
    finished = np.isfinite(runs[list(weights)]).all(axis=1)
    if finished.sum() < 2:
        raise InputError(f"{finished.sum()} runs have a loss, and two are needed. Add runs.")
    text = f"{(~finished).sum():,} of {len(runs):,} runs have no finite loss, and were left out."
    runs, notes = runs[finished], [] if finished.all() else [Notice("unfinished", None, text)]
    others = runs.drop(columns=list(weights)).select_dtypes("number").fillna(0)
    names = list(corpora) or _share_columns(others)
    if (sizes or options.get("length")) and (unsized := [n for n in names if n not in sizes]):
        raise InputError(f"There is no size for {listing(unsized)}. Give one for each corpus.")
    search = MixtureSearch(dict.fromkeys(names, 1.0) | dict(sizes), weights=weights, **options)
    parts = (runs[list(part)].fillna(0).to_dict("records") for part in (names, weights))
    for shares, losses in zip(*parts, strict=True):
        search.tell(shares, losses)
    return search, notes


def _share_columns(numbers: pd.DataFrame) -> list[str]:
    """The columns that add up to 1, or to 100, in every run. A rate or a seed is none of them."""
    for total in (1, 100):
        fitting = numbers.loc[:, ((numbers >= 0) & (numbers <= total)).all()] / total
        fitting = fitting.loc[:, fitting.max() > _ROUNDING / 2]  # a rate would hide in the rounding
        varying = fitting.loc[:, fitting.nunique() > 1]
        options = [fitting]
        if varying.shape[1]:
            factors = nnls(varying.to_numpy(), np.ones(len(varying)))[0]
            options = [varying.loc[:, factors > 0.5], varying, fitting]
        for shares in options:
            if shares.shape[1] > 1 and (abs(shares.sum(axis=1) - 1) <= _ROUNDING).all():
                return list(shares.columns)
    raise InputError(
        "No columns add up to 1 or 100 in every run. Name the columns of the shares with --corpus."
    )

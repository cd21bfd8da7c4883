"""Boosted trees from LightGBM, for the steps and interactions that a smooth kernel misses.

The objective is the model's own likelihood, so one routine serves every kind of label. Rows that
are held out stay in the data set with no gradient, and their scores stop the boosting.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import generator
from taskscope.engine.laplace import Observed
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.trees import Trees

_FEWEST_ROWS = 100  # below, trees never earned a share
_MOST_OUTPUTS = 5  # each class takes a tree in every round, and with more the process was as good
_MOST_ROUNDS, _PATIENCE = 250, 6  # beyond one and a half times the best round
_RATE = 0.17
_LEAF = 5  # the fewest rows


def can_boost(sample: Sample, rows: int) -> bool:
    """Whether trees are worth growing on this many of its rows."""
    few_classes = sample.likelihood.width <= _MOST_OUTPUTS
    return rows >= _FEWEST_ROWS and few_classes and len(sample.rows.layout.ties) > 0


@dataclass(frozen=True, eq=False)
class Grown:
    trees: Trees
    values: Array  # on the rows that were tested
    rounds: int


class Booster:
    """Grows trees on any part of the same rows X, with at least `leaf` of them in a leaf."""

    def __init__(self, X: Array, seed: int, leaf: int = _LEAF) -> None:
        import lightgbm

        self._settings: dict[str, Any] = {
            "objective": "none",
            "num_leaves": 20 if len(X) < 20_000 else 32,
            "min_data_in_leaf": max(leaf, _LEAF),
            "lambda_l2": 3,
            "feature_fraction": min(0.6, 40 / X.shape[1]) if X.shape[1] > 3 else 1.0,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "seed": seed,
            "num_threads": 1,
            "verbose": -1,
        }
        self._data = lightgbm.Dataset(X, np.zeros(len(X)), params=self._settings).construct()

    def grow(
        self,
        observed: Observed,
        used: Mask,
        tested: Array,
        rounds: int | None = None,
        loadings: Array | None = None,
        haste: float = 1.0,
    ) -> Grown:
        """Trees g for the scores `offset + loadings * g`, from the `used` rows. They grow for so
        many `rounds`, or until the `tested` rows gain no more. `haste` multiplies the steps."""
        import lightgbm

        likelihood, shape = observed.likelihood, (len(used), observed.likelihood.width)
        b = np.ones((len(used), 1)) if loadings is None else loadings[:, None]
        gradient, curvature = observed.derivatives(np.zeros(shape))
        # LightGBM works in single precision and counts rows by their curvature, which is made 1.
        weights = (observed.weights * used)[:, None] * b
        weights /= np.mean((weights * b)[used, 0] * curvature[used])
        unit = float(np.std(gradient / b) or 1) if likelihood.is_conjugate else 1.0
        judge, done = observed[tested], 0
        best: list[Any] = [-np.inf, 0, np.zeros((len(tested), shape[1]))]

        def objective(scores: Array, _: Any) -> tuple[Array, Array]:
            values = unit * scores.reshape(shape)
            height = done if rounds else judge.log_density(b[tested] * values[tested])
            if height > best[0]:
                best[:] = height, done, values[tested]
            slope, bend, coupling = likelihood.derivatives(
                observed.labels, observed.offset + b * values
            )
            if coupling is not None:
                bend = 2 * (bend - coupling**2)  # all classes step at once
            elif slope.shape[1] > 1:
                slope, bend = slope.sum(axis=1, keepdims=True), bend.sum(axis=1, keepdims=True)
            return (-weights / unit * slope).squeeze(), (weights * b * bend).squeeze()

        self._settings["seed"] += 1
        own = {"num_class": shape[1], "learning_rate": _RATE * haste}
        model = lightgbm.Booster(self._settings | own, self._data)
        while done <= (rounds or min(1.5 * best[1] + _PATIENCE, _MOST_ROUNDS)):
            if model.update(fobj=objective):  # no split is left
                break
            done += 1
        text = model.model_to_string(num_iteration=max(best[1], 1))
        return Grown(_as_arrays(text, shape[1], unit * (best[1] > 0)), best[2], best[1])


def blend(
    observed: Observed,
    members: Sequence[Array],
    prior: Sequence[float],
    counted: Array | None = None,
) -> Array:
    """(sets, members): the posterior mean of the shares of several held-out (rows, width) values,
    under a Dirichlet `prior`, by importance sampling. `counted` marks each set's rows."""
    some = spaced(len(observed.labels), 20_000 // observed.likelihood.intercepts)
    counted = np.ones((1, len(some))) if counted is None else counted[:, some]
    observed, shares = observed[some], generator(0).dirichlet(prior, 256)
    scores = observed.offset + np.tensordot(shares, np.array(members)[:, some], 1)
    likelihood, weights = observed.likelihood, counted * observed.weights
    if likelihood.kind == "classification":  # one row that is sure and wrong must not decide
        logs = -likelihood.deviance(observed.labels, likelihood.mean(scores)) @ weights.T
    else:
        logs = likelihood.log_density(observed.labels, scores) @ weights.T
    if likelihood.has_dispersion or likelihood.kind == "classification":  # of unknown scale
        logs = -counted.sum(axis=1) / 2 * np.log(np.abs(logs) + 1e-300)
    chances = np.exp(logs - logs.max(axis=0))
    return np.asarray((chances / chances.sum(axis=0)).T @ shares)


def _as_arrays(text: str, width: int, unit: float) -> Trees:
    """From LightGBM's model file. Tree k adds to the output k modulo `width`.

    Each tree lists its splits and its leaves apart, and names the leaf j as the child ~j.
    """

    def numbers(key: str, dtype: type = int) -> Array:
        return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)

    leaves = numbers("num_leaves")
    owner, leaf_owner = (np.repeat(np.arange(len(leaves)), n) for n in (leaves - 1, leaves))
    splits, first = np.cumsum(leaves - 1) - leaves + 1, len(owner) + np.cumsum(leaves) - leaves
    given = np.c_[numbers("left_child"), numbers("right_child")]
    children = np.where(given < 0, first[owner, None] + ~given, splits[owner, None] + given)
    own = len(owner) + np.arange(len(leaf_owner))
    values = np.zeros((len(owner) + len(own), width))
    values[own, leaf_owner % width] = unit * numbers("leaf_value", float)
    return Trees(
        np.where(leaves > 1, splits, first).astype(np.int32),
        np.r_[numbers("split_feature"), 0 * own].astype(np.int32),
        np.r_[numbers("threshold", float), 0 * own],
        np.r_[children, np.c_[own, own]].astype(np.int32),
        values,
    )

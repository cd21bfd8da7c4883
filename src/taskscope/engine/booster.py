"""Boosted trees from LightGBM, for the steps and interactions that a smooth kernel misses.

The objective is the model's own likelihood, so one routine serves every kind of label. Rows that
are held out stay in the data set with no gradient, and their scores stop the boosting.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import generator
from taskscope.engine.laplace import Observed
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.trees import Trees

_FEWEST_ROWS = 100  # below, trees never earned a share
_MOST_OUTPUTS = 16  # each class takes a tree in every round
_MOST_ROUNDS, _PATIENCE = 200, 6  # beyond 1.3 times the best round
_RATE = 0.2
_LEAF = 5  # the fewest rows
_CUTS = 2500  # tried for a split, in all columns: most of the time goes into those


def can_boost(sample: Sample, rows: int) -> bool:
    """Whether trees are worth growing on this many of its rows."""
    few_classes = sample.likelihood.width <= _MOST_OUTPUTS
    return rows >= _FEWEST_ROWS and few_classes and len(sample.rows.layout.ties) > 0


@dataclass(frozen=True, eq=False)
class Bag:
    """What one sum of trees is grown on, and the rows that judge it. It will be averaged with the
    process, and so it is judged in its mean with that one's values, the `rival`."""

    observed: Observed
    used: Mask
    tested: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    rival: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Grown:
    trees: list[Trees]  # of each bag
    values: Array  # on the rows that each one tested, in turn
    rounds: int


class Booster:
    """Grows trees on any part of the same rows X, with at least `leaf` of them in a leaf."""

    def __init__(self, X: Array, seed: int, leaf: int = _LEAF) -> None:
        import lightgbm

        tried = min(np.clip(0.6 * X.shape[1], 4, 40), X.shape[1])  # columns, in each tree
        self._settings: dict[str, Any] = {
            "objective": "none",
            "learning_rate": _RATE,
            "num_leaves": 32,
            "min_data_in_leaf": max(leaf, _LEAF),
            "bin_construct_sample_cnt": 30_000,
            "lambda_l2": 2,
            "feature_fraction": tried / X.shape[1],
            "max_bin": int(min(_CUTS / tried, 255)),
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "seed": seed,
            "num_threads": 1,
            "verbose": -1,
        }
        self._data = lightgbm.Dataset(X, np.zeros(len(X)), params=self._settings).construct()

    def grow(
        self, bags: Sequence[Bag], rounds: int | None = None, loadings: Array | None = None
    ) -> Grown:
        """Trees g for the scores `offset + loadings * g`, in each bag. They grow side by side for
        so many `rounds`, or until the tested rows gain no more. Each of several bags is then cut
        where the others did best, so that its own tested rows have no say."""
        b = np.ones((len(bags[0].used), 1)) if loadings is None else loadings[:, None]
        growing, count = [self._growing(bag, b) for bag in bags], len(bags)
        judges = [bag.observed[bag.tested] for bag in bags]
        voices = 1 - np.eye(count) * (count > 1)
        heights, ends, values = np.full(count, -np.inf), np.zeros(count, int), [b[:0]] * count
        for done in range((rounds or _MOST_ROUNDS) + 1):
            now = [step() for _, step, _ in growing]
            parts = zip(judges, bags, now, strict=True)
            logs = (one.log_density(b[bag.tested] * (v + bag.rival) / 2) for one, bag, v in parts)
            reached = np.full(count, done) if rounds else voices @ list(logs)
            waiting = done <= 1.3 * ends + _PATIENCE
            for k in np.flatnonzero(waiting & (reached > heights)):
                heights[k], ends[k], values[k] = reached[k], done, now[k]
            if not waiting.any():
                break
        trees = [
            _as_arrays(model.model_to_string(num_iteration=max(end, 1)), unit * (end > 0))
            for (model, _, unit), end in zip(growing, ends.tolist(), strict=True)
        ]
        return Grown(trees, np.concatenate(values), round(ends.mean()))

    def _growing(self, bag: Bag, b: Array) -> tuple[Any, Callable[[], Array], float]:
        """LightGBM's model; a step, which gives the tested values before it; and their unit."""
        import lightgbm

        observed, used, likelihood = bag.observed, bag.used, bag.observed.likelihood
        values = np.zeros((len(used), likelihood.width))
        gradient, curvature = observed.derivatives(values)
        # LightGBM works in single precision and counts rows by their curvature, which is made 1.
        weights = (observed.weights * used)[:, None] * b
        weights /= np.mean((weights * b)[used, 0] * curvature[used])
        unit = float(np.std((gradient / b)[used]) or 1) if likelihood.is_conjugate else 1.0

        def objective(scores: Array, _: Any) -> tuple[Array, Array]:
            values[:] = unit * scores.reshape(values.shape)
            slope, bend, coupling = likelihood.derivatives(
                observed.labels, observed.offset + b * values
            )
            if coupling is not None:
                bend = 2 * (bend - coupling**2)  # all classes step at once
            elif slope.shape[1] > 1:
                slope, bend = slope.sum(axis=1, keepdims=True), bend.sum(axis=1, keepdims=True)
            return (-weights / unit * slope).squeeze(), (weights * b * bend).squeeze()

        def step() -> Array:
            model.update(fobj=objective)
            return np.asarray(values[bag.tested])

        self._settings["seed"] += 1
        model = lightgbm.Booster(self._settings | {"num_class": likelihood.width}, self._data)
        return model, step, unit


def blend(
    observed: Observed,
    members: Sequence[Array],
    prior: Sequence[float],
    counted: Array | None = None,
) -> Array:
    """(sets, members): the posterior mean of the shares of several held-out (rows, width) values,
    under a Dirichlet `prior`, from its draws on a grid. `counted` marks each set's rows."""
    some = spaced(len(observed.labels), 20_000 // observed.likelihood.intercepts)
    counted = np.ones((1, len(some))) if counted is None else counted[:, some]
    draws = np.diff((50 * generator(0).dirichlet(prior, 256).cumsum(axis=1)).round(), prepend=0)
    observed, (shares, counts) = observed[some], np.unique(draws / 50, axis=0, return_counts=True)
    scores = observed.offset + np.tensordot(shares, np.array(members)[:, some], 1)
    likelihood, weights = observed.likelihood, counted * observed.weights
    if likelihood.kind == "classification":  # one row that is sure and wrong must not decide
        losses = likelihood.deviance(observed.labels, likelihood.mean(scores))
    else:
        losses = -likelihood.log_density(observed.labels, scores)
    logs = -losses @ weights.T
    if likelihood.has_dispersion and not likelihood.is_conjugate:
        # Nor must one huge cost, so the scale is that of the rows on which the members differ.
        spreads, means = losses.var(axis=0), losses.mean(axis=0) + 1e-300
        logs *= (weights @ (spreads / means)) / (2 * weights**2 @ spreads + 1e-300)
    elif likelihood.has_dispersion or likelihood.kind == "classification":  # of unknown scale
        logs = -counted.sum(axis=1) / 2 * np.log(np.abs(logs) + 1e-300)
    chances = counts[:, None] * np.exp(logs - logs.max(axis=0))
    return np.asarray((chances / chances.sum(axis=0)).T @ shares)


def _as_arrays(text: str, unit: float) -> Trees:
    """From LightGBM's model file. Tree k adds to the output k modulo their number.

    Each tree lists its splits and its leaves apart, and names the leaf j as the child ~j.
    """

    def numbers(key: str, dtype: type = int) -> Array:
        return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)

    leaves, width = numbers("num_leaves"), numbers("num_class").item()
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

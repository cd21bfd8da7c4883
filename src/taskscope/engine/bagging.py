"""Bagged trees on the sources' rows, which replace a share of their shared function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.seeds import Seed, generator
from taskscope.engine.booster import Booster, blend, can_boost
from taskscope.engine.laplace import (
    Observed,
    product,
)
from taskscope.engine.sources import Sources
from taskscope.engine.terms import Forest, ScoreFunction
from taskscope.engine.trees import Trees

_BAGS, _ROWS_FOR_ONE_BAG = 4, 20_000
# Of the later bags: their mean bears more fitting than the first, which set the rounds.
_HASTE = 1.5


@dataclass(frozen=True, eq=False)
class Reserve:
    """Further rows for the trees, with each one's scores but for the shared function."""

    X: Array
    observed: Observed
    loadings: Array


def with_trees(
    found: Sources,
    seed: Seed,
    *,
    reserve: Sequence[Reserve] = (),
    like: Sources | None = None,
    every_bag: bool = False,
) -> Sources:
    """Boost the first cluster's function afresh, beside each task's own deviation.

    The trees' share is fitted on a quarter of the rows, which both they and the process hold out.
    The other quarters then take turns. With `like`, share and rounds are taken from there.
    With `every_bag` they do so however many the rows are, and give the values `unseen`.
    """
    tasks, rng = found.tasks, generator(seed)
    sample, b = tasks.sample, tasks.relations.following[tasks.owners]
    rows = np.flatnonzero(b * (sample.weights > 1e-9))
    grown_on = len(rows) - len(rows) // _BAGS
    if not (grown_on and like.trees if like else can_boost(sample, grown_on)):
        return found
    units = np.arange(len(b)) if sample.groups is None else sample.groups
    units = np.unique(units, return_inverse=True)[1]
    bags = (rng.permutation(units.max() + 1) % _BAGS)[units]
    test = np.flatnonzero(bags[rows] == 0)
    if not like and not 0 < len(test) < len(rows):
        return found
    blind = found if like else found.given(bags != 0)
    smooth = product(tasks.features, blind.shared[0])[rows]
    center = np.average(smooth, axis=0, weights=found.sites.precision[rows])
    observed = tasks.observed.shifted(blind.posterior.values(blind.own))[rows]
    parts = [Reserve(sample.rows.for_trees[rows], observed, b[rows]), *reserve]
    b = np.concatenate([part.loadings for part in parts])
    joined = (
        np.concatenate([getattr(p.observed, k) for p in parts])
        for k in ("labels", "weights", "offset")
    )
    observed = Observed(sample.likelihood, *joined).shifted(b[:, None] * center)
    booster = Booster(np.concatenate([part.X for part in parts]), int(rng.integers(2**30)))
    quarters, bags = bags, np.r_[bags[rows], np.full(len(b) - len(rows), -1)]
    if like:
        grown, share = [booster.grow(observed, b != 0, test[:0], like.rounds, b)], like.share
    else:
        grown = [booster.grow(observed, bags != 0, test, None, b)]
        ends = [b[test, None] * one for one in (smooth[test] - center, grown[0].values)]
        share = float(blend(observed[test], ends, [1.5, 0.5])[0, 1])
        if share < 0.1 or not grown[0].rounds:  # not worth the time to grow and to evaluate
            return found
        others = range(1, _BAGS if every_bag or len(b) < _ROWS_FOR_ONE_BAG else 1)
        rounds = grown[0].rounds
        grown += [booster.grow(observed, bags != k, test[:0], rounds, b, _HASTE) for k in others]
    forest = Forest(np.eye(len(center)), Trees.mean([one.trees for one in grown]))
    unseen = np.tile(center, (len(sample), 1)) if every_bag else None
    for k, one in enumerate(grown):
        if unseen is not None:
            unseen[quarters == k] += one.trees.predict(sample.rows.for_trees[quarters == k])
    trees = ScoreFunction(center, (forest,))
    return replace(found, trees=trees, share=share, rounds=grown[0].rounds, unseen=unseen)

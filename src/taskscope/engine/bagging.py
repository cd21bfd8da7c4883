"""Bagged trees on the sources' rows, which replace a share of their shared function.

They start from half of that function: from all of it they would not correct its errors, and from
none they would spend their splits on what is smooth.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.seeds import Seed, generator
from taskscope.engine.booster import Bag, Booster, blend, can_boost
from taskscope.engine.laplace import Observed, product
from taskscope.engine.sources import Sources
from taskscope.engine.terms import Forest, ScoreFunction
from taskscope.engine.trees import Trees

_BAGS, _ROWS_FOR_ONE_BAG = 4, 20_000
START = 0.5


@dataclass(frozen=True, eq=False)
class Reserve:
    """Further rows for the trees, with the scores from which those start."""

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
    """Boost the first cluster's function, beside each task's own deviation.

    Each quarter of the rows is held out in turn, by the trees and the process alike, and their
    blend is fitted there. With `like`, that and the rounds are taken from it. Of very many rows
    one quarter is enough, unless `every_bag` is to give the values `unseen`.
    """
    tasks, rng = found.tasks, generator(seed)
    sample, b = tasks.sample, tasks.relations.following[tasks.owners]
    rows = np.flatnonzero(b * (sample.weights > 1e-9))
    grown_on = len(rows) - len(rows) // _BAGS
    if not (grown_on and like.trees if like else can_boost(sample, grown_on)):
        return found
    quarters = (rng.permutation((people := sample.people).max() + 1) % _BAGS)[people]
    X = np.concatenate([sample.rows.for_trees[rows], *(part.X for part in reserve)])
    b = np.concatenate([b[rows], *(part.loadings for part in reserve)])
    owners = np.r_[quarters[rows], np.full(len(b) - len(rows), -1)]
    turns = np.unique(quarters[rows])[: _BAGS if every_bag or len(b) < _ROWS_FOR_ONE_BAG else 1]
    if not like and not np.ptp(quarters[rows]):
        return found
    smooth = product(tasks.features, found.shared[0])[rows]
    center = np.average(smooth, axis=0, weights=found.sites.precision[rows])

    def bag(shared: Array, deviations: Array, held: Mask) -> Bag:
        smooth = product(tasks.features, shared[0])[rows]
        own = tasks.observed.shifted(found.posterior.values(deviations))[rows]
        own = own.shifted(START * b[: len(rows), None] * smooth)
        own = Observed.stack([own, *(part.observed for part in reserve)])
        tested = np.flatnonzero(held)
        own = own.shifted((1 - START) * b[:, None] * center)
        return Bag(own, ~held, tested, (1 - START) * (smooth[tested] - center))

    booster = Booster(X, int(rng.integers(2**30)))
    if like:
        grown = booster.grow([bag(found.shared, found.own, b == 0)], like.rounds, b)
        kept, factor = 1 - like.share, like.factor
    else:
        bags = [bag(*found.blind(quarters != k), owners == k) for k in turns]
        grown = booster.grow(bags, None, b)
        kept, factor = _factors(bags, b, grown.values, len(bags))
        if factor < 0.1 or not grown.rounds:  # not worth the time to evaluate
            return found
    level, unseen = (1 - kept) * center, None
    if every_bag and not like:
        # With the factors for a mean of bags, one bag's noise would shrink a task's loading.
        smooth_factor, own_factor = _factors(bags, b, grown.values, 1)
        values = np.tile((1 - smooth_factor) * center, (len(sample), 1))
        for k, one in zip(turns, grown.trees, strict=True):
            values[quarters == k] += own_factor * one.predict(sample.rows.for_trees[quarters == k])
        unseen = 1 - smooth_factor, values
    trees = ScoreFunction(level, (Forest(factor * np.eye(len(center)), Trees.mean(grown.trees)),))
    return replace(
        found, trees=trees, share=1 - kept, factor=factor, rounds=grown.rounds, unseen=unseen
    )


def _factors(bags: Sequence[Bag], b: Array, trees: Array, averaged: int) -> tuple[float, float]:
    """On the smooth function and on a mean of `averaged` bags, from the tested rows' values."""
    b = np.concatenate([b[bag.tested] for bag in bags])[:, None]
    smooth = b * np.vstack([bag.rival for bag in bags]) / (1 - START)
    boosted = START * smooth + b * trees
    observed = Observed.stack([bag.observed[bag.tested] for bag in bags]).shifted(-START * smooth)
    shares = blend(observed, [smooth, boosted], [1, 0.3])[0]  # a smooth rule needs no trees
    shares[1] *= averaged**0.5  # one bag was tested, and their mean errs less
    shares /= shares.sum()
    # A mean of two timid scores is more timid still, so its scale is fitted too.
    mean = shares[0] * smooth + shares[1] * boosted
    shares *= blend(observed, [0.5 * mean, 1.5 * mean], [3, 3])[0] @ [0.5, 1.5]
    return float(shares[0] + START * shares[1]), float(shares[1])

"""Spend a budget of runs: the baselines, each source by itself, and then what a search asks for.

A mixture is each task's share of the training rows, with the target first. `sizes` are the tasks'
rows. A source's weight is how often its rows are seen, where the target's are seen once.

A run's stopping step and the mixture are choices, and would flatter the rows that made them. So we
choose on a random half of the held-out rows and score on the other, many times (Tsamardinos,
Greasidou and Borboudakis, 2018). A half's mean varies about that of all rows as that mean does
about the truth, so the scores' spread is also a standard error, which includes the variation of
the choices.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from taskscope.core.arrays import Array, Mask
from taskscope.core.checks import seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.core.proportions import wilson
from taskscope.core.verdicts import Interval
from taskscope.planning.mixtures.search import MixtureSearch

_SPLITS = 200  # each is also used the other way round
FEWEST_RUNS = 4  # the target alone, all rows pooled, one more, and the final model
_TRIAL_SHARE = 0.5  # of a source that is tried by itself
_SPREAD = 1.5  # in the sum of the shares' differences, which is 2 at the most


class Halved(NamedTuple):
    """For each split: what its first half chose, that half's loss, and the other half's."""

    stop: Array
    choosing: Array
    scoring: Array

    @staticmethod
    def best(runs: Sequence[Halved]) -> Halved:
        """For each split, the run that its first half chooses."""
        stacked: Array = np.array(runs)
        return Halved(*stacked[stacked[:, 1].argmin(axis=0), :, np.arange(stacked.shape[2])].T)


class Halves:
    """Random splits of the held-out rows into two halves. The rows of a group stay together."""

    def __init__(
        self, counts: Array, groups: Array, metric: str, confidence: float, rng: np.random.Generator
    ) -> None:
        names, codes = np.unique(groups, return_inverse=True)
        half = (rng.random((_SPLITS, len(names))).argsort(axis=1) < len(names) // 2)[:, codes]
        sides = np.vstack([half, ~half])
        self._scoring = (sides / np.maximum(sides @ counts, 1)[:, None]).T  # (rows, splits)
        self._choosing = np.roll(self._scoring, _SPLITS, axis=1)
        self._groups, self._is_share = len(names), metric in ("auc", "accuracy")
        self._student = float(stdtrit(len(names) - 1, (1 + confidence) / 2))
        # No error on n rows shows only that the share of errors is below about 1 / n.
        self._floor = 1 / len(names) if self._is_share else 1e-30

    def of(self, choosing: Array, scoring: Array) -> Halved:
        """From one run's (stops, rows) losses."""
        first, second = choosing @ self._choosing, np.maximum(scoring @ self._scoring, 0)
        stop = first.argmin(axis=0)
        return Halved(stop, first.min(axis=0), second[stop, np.arange(len(stop))])

    def gain(self, run: Halved, alone: Halved) -> Interval:
        """1 - the ratio r of the two losses, with Fieller's (1954) interval.

        That holds each r for which a paired t test accepts run - r alone = 0, which is a quadratic
        inequality. It has no ends if the rows cannot tell the loss of `alone` from 0.
        """
        means, covariance = self._moments(run, alone)
        (c, b), (_, a) = np.outer(means, means) - self._student**2 * covariance
        reach = np.sqrt(max(b**2 - a * c, 0))
        ratios = ((b + reach) / a, max(b - reach, 0) / a) if a > 0 else (np.inf, 0)
        return Interval(*(1 - np.array([means[0] / means[1], *ratios])).tolist())

    def chance(self, run: Halved, alone: Halved, margin: float) -> float:
        """Of a gain over `margin`."""
        (means, covariance), saved = self._moments(run, alone), np.array([-1, 1 - margin])
        error = np.sqrt(max(saved @ covariance @ saved, 1e-200))
        return float(stdtr(self._groups - 1, saved @ means / error))

    def score(self, run: Halved) -> Interval:
        """In the metric's own units. A share has Wilson's interval, on rows that give its error."""
        value, error = run.scoring.mean(), run.scoring.std()
        if not self._is_share:
            reach = self._student * error / max(value, 1e-100)
            return Interval(*(value * np.exp([0, -reach, reach])).tolist())
        value = 1 - min(value, 1)
        rows = np.clip(value * (1 - value) / error**2, 1, self._groups) if error else self._groups
        return Interval(value, *map(float, wilson(np.array(value), np.array(rows), self._student)))

    def _moments(self, run: Halved, alone: Halved) -> tuple[Array, Array]:
        both = np.array([run.scoring, alone.scoring])
        return both.mean(axis=1) + self._floor, np.cov(both) + np.diag([self._floor**2, 0])


class Losses(NamedTuple):
    """(stops, held-out rows), each summed over the row's terms: what choices are made by, and the
    metric that is reported."""

    choosing: Array
    scoring: Array


class Runs(ABC):
    """A way to train on any mixture of the tasks, of which the target is the first."""

    names: Sequence[str]
    sizes: Array
    stops: Array  # the steps at which a run is scored
    counts: Array  # the terms that each held-out row adds to the loss, such as its labeled tokens
    groups: Array  # of the held-out rows
    metric: str
    kind: str
    hashes: dict[str, str]
    trial_weights: Array | None = None  # of each source by itself; None is half of the rows

    @abstractmethod
    def announce(self, budget: int) -> None:
        """Print how long the runs should take."""

    @abstractmethod
    def losses(self, mixture: Array) -> Losses:
        """Train without the held-out rows, and score those."""

    @abstractmethod
    def final(self, mixture: Array, stop: int, tried: Array) -> dict[str, Any]:
        """The advice's `model`, trained on all rows for `stop` steps, with its `warnings` and
        `notes`. `tried` are the mixtures that it was chosen among."""

    def pooled(self) -> Losses:
        """Of plain concatenation."""
        return self.losses(self.sizes / self.sizes.sum())

    def default_budget(self) -> int:
        """Two baselines, each source's trials, a search, and the final model."""
        sources = len(self.sizes) - 1
        if self.trial_weights is None:
            return 2 * sources + 4
        return (len(self.trial_weights) + 1) * sources + 3 if sources > 1 else 5


def announce(runs: int, length: str, seconds_each: float) -> None:
    """Print the expected time of `runs` runs on stderr."""
    seconds = runs * seconds_each
    if seconds < 100:
        duration = f"{max(seconds, 1):.0f} s"
    else:
        duration = f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    print(f"Up to {runs:,} runs of {length}: about {duration}.", file=sys.stderr, flush=True)


def weights_of(mixtures: Array, sizes: Array) -> Array:
    """(..., sources): w_k = (share_k / rows_k) / (share_0 / rows_0), and at most 1."""
    ratios = mixtures[..., 1:] / np.maximum(mixtures[..., :1], 1e-12)
    return np.asarray(np.minimum(ratios * sizes[0] / sizes[1:], 1))


def mixtures_of(weights: Array, sizes: Array) -> Array:
    """(..., tasks): the inverse of `weights_of`."""
    amounts = sizes * np.concatenate([np.ones((*weights.shape[:-1], 1)), weights], axis=-1)
    return np.asarray(amounts / amounts.sum(axis=-1, keepdims=True))


def feasible(mixtures: Array, sizes: Array) -> Array:
    """Mixtures with no weight above 1, and no tiny share unless it is all of a small source."""
    weights = weights_of(mixtures, sizes)
    tiny = mixtures_of(weights, sizes)[..., 1:] < _least_share(sizes)
    return mixtures_of(np.where(tiny & (weights < 1), 0, weights), sizes)


def _least_share(sizes: Array) -> float:
    return 0.1 / max(len(sizes) - 1, 5)


class Search(MixtureSearch):
    """Makes its own runs, of which the first is the target alone, and learns their log losses."""

    def __init__(self, runs: Runs, confidence: float, seed: int) -> None:
        super().__init__(dict(zip(runs.names, runs.sizes.tolist(), strict=True)), seed=seed)
        self._trainer = runs
        self.halves = Halves(runs.counts, runs.groups, runs.metric, confidence, seeded_rng(seed, 2))
        self.mixtures = np.zeros((0, len(runs.names)))
        self.losses: list[Losses] = []
        self.halved: list[Halved] = []
        self._allowed = np.ones(len(runs.names), dtype=bool)

    def spend(self, budget: int) -> None:
        """Make at most `budget` runs. If that is not one for each source, several share one."""
        sizes, weights = self._trainer.sizes, self._trainer.trial_weights
        count = len(sizes) - 1
        ticks: Any = track(range(budget), "Trying mixtures")

        def run(mixture: Array) -> None:
            if not np.isclose(self.mixtures, mixture, rtol=0, atol=1e-9).all(axis=1).any():
                next(ticks)
                self._run(mixture)

        with closing(ticks):
            run(np.eye(count + 1)[0])
            run(sizes / sizes.sum())
            teams = count if budget >= count + 2 else max(budget - 3, 1)
            for team in np.arange(count) % max(teams, 1) == np.arange(teams * bool(count))[:, None]:
                half = weights_of(np.r_[1 - _TRIAL_SHARE, _TRIAL_SHARE * team / team.sum()], sizes)
                for one in [half] if weights is None else np.outer(weights, team):
                    run(mixtures_of(one, sizes))
                if team.sum() == 1:
                    gain = self.halves.gain(self.best_of(team), self.halved[0])
                    self._allowed[1:] &= ~(team & (gain.high < 0))
            while len(self.mixtures) < budget and self._allowed[1:].any():
                mixture = np.array(list(self.ask().values()))
                if abs(self.mixtures - mixture).sum(axis=1).min() < 2 * _least_share(sizes):
                    break
                run(mixture)

    def of_only(self, sources: Mask) -> Array:
        """The places of the runs that had these sources and no other."""
        return np.flatnonzero(((self.mixtures[:, 1:] > 0) == sources).all(axis=1))

    def best_of(self, sources: Mask) -> Halved:
        """Each half's choice among those runs."""
        return Halved.best([self.halved[place] for place in self.of_only(sources)])

    def _run(self, mixture: Array) -> None:
        losses = self._trainer.losses(mixture)
        if (least := losses.choosing.sum(axis=1).min()) < 0:
            raise InputError(
                "A held-out loss is negative, and gains are shares of it. Add a constant to loss."
            )
        self.mixtures = np.vstack([self.mixtures, mixture])
        self.losses.append(losses)
        self.halved.append(self.halves.of(*losses))
        self.tell(dict(zip(self.sizes, mixture, strict=True)), np.log(max(least, 1e-12)))

    def _next(self) -> Array:
        """A few runs say little of the shape, so the first proposals keep well apart from them."""
        apart = max(_SPREAD / len(self.losses), 2 * _least_share(self._trainer.sizes))
        rng = seeded_rng(self.seed, 1, len(self.losses))
        return self.surrogate.most_promising(self._feasible, rng, apart)

    def _feasible(self, amounts: Array) -> Array:
        return feasible(amounts * self._allowed, self._trainer.sizes)

    def _diverged(self) -> Mask:
        """A spoiled source is meant to stand out."""
        return np.zeros(len(self.losses), dtype=bool)

"""Times to an event: proportional hazards, with a baseline that is constant in intervals.

A row is at risk from its entry to its exit. With competing risks the likelihood is a product over
the causes (Prentice and others, 1978), so the event's hazard is fitted with the other causes as
censoring, and theirs by the same likelihood with the roles swapped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice
from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Derivatives, Sequential
from taskscope.engine.likelihoods.concordance import concordance

_TIMES = 16  # at which curves are scored
_EVENTS_PER_INTERVAL, _MOST_INTERVALS = 3, 8  # few will do, since the shape is shrunk
_HORIZON = 0.9  # a quantile of the times; later, few rows are left to judge a curve by
_ROWS_FOR_HORIZON = 20
_LEAST_FOLLOWED = 0.05  # caps a censoring weight at 20


class Histories(NamedTuple):
    """When each row entered and left, and whether it left by the event or by a competing one."""

    entries: Array
    times: Array
    events: Mask
    competing: Mask

    @staticmethod
    def of(task: Task) -> Histories:
        none = np.zeros(len(task.labels))
        entries = none if task.entries is None else task.entries
        competing = none > 0 if task.competing is None else task.competing
        return Histories(entries, task.labels, np.asarray(task.events, dtype=bool), competing)

    def at_risk(self, at: Array, weights: Array) -> Array:
        """The weight of the rows that entered before each time, and did not leave before it."""

        def before(times: Array) -> Array:
            order = np.argsort(times)
            return np.asarray(np.r_[0, weights[order].cumsum()][np.searchsorted(times[order], at)])

        entries = np.minimum(self.entries, np.nextafter(self.times, -1))
        return np.asarray(before(np.where(self.entries > 0, entries, -np.inf)) - before(self.times))

    def curve(self, at: Array, weights: Array) -> Array:
        """1 less Aalen and Johansen's incidence: without competing events, Kaplan and Meier's."""
        distinct, codes = np.unique(self.times, return_inverse=True)
        at_risk = np.maximum(self.at_risk(distinct, weights), 1e-300)
        own, other = (np.bincount(codes, weights * one) / at_risk for one in self[2:])
        staying = 1 - own - other
        free = np.r_[1, np.cumprod(np.where(staying > 1e-9, staying, 0))]
        curve = free + np.r_[0, np.cumsum(free[:-1] * other)]
        return np.asarray(curve[np.searchsorted(distinct, at, side="right")])

    def observed(self, at: Array, weights: Array) -> Array:
        """The chance that a row which is free of all events just before each time is seen then.

        It is the share at risk over the share that is free. Without late entry that is Kaplan and
        Meier's curve of censoring, and its inverse gives Graf's weights.
        """
        distinct, codes = np.unique(self.times, return_inverse=True)
        # Where rows enter late, the only one at risk must not take the curve to 0.
        least = 3 * weights.mean() if self.entries.any() else 1e-300
        at_risk = np.maximum(self.at_risk(distinct, weights), least)
        leaving = np.bincount(codes, weights * (self.events | self.competing)) / at_risk
        free = np.r_[1, np.cumprod(1 - leaving)][np.searchsorted(distinct, at)]
        seen = self.at_risk(at, weights) / weights.sum()
        return np.asarray(np.where(free > 1e-9, seen / np.maximum(free, 1e-9), 1.0))

    def exposure(self, edges: Array, weights: Array) -> Array:
        """(rows, steps): the share of each step between `edges` in which a row counts as without
        the event. One that a competing event took goes on, as far as it would have been seen (Fine
        and Gray, 1999)."""
        entered, left = (
            np.clip((one[:, None] - edges[:-1]) / np.diff(edges), 0, 1) for one in self[:2]
        )
        seen = np.maximum(self.observed(self.times, weights), _LEAST_FOLLOWED)[:, None]
        later = self.observed((edges[:-1] + edges[1:]) / 2, weights) / seen
        return np.asarray(left - entered + self.competing[:, None] * (1 - left) * later)

    def concordance(self, predicted: Array, weights: Array) -> Array:
        """A row with a competing event never has the event (Wolbers and others, 2009). A copy of
        negative weight that leaves at a row's entry takes it out of earlier pairs."""
        times, late = np.where(self.competing, np.inf, self.times), self.entries > 0
        entries = np.minimum(self.entries, np.nextafter(self.times, -1))[late]
        return concordance(
            np.r_[times, entries],
            np.r_[self.events, np.zeros(len(entries), bool)],
            np.r_[predicted, predicted[late]],
            np.hstack([weights, -weights[:, late]]),
        )


@dataclass(frozen=True, eq=False)
class Survival(Sequential):
    """A score is minus the log hazard in one interval, with `horizon` as the unit of time. Scores
    of twice the width go on with those of the competing hazard.

    Response j is 1 for a row that has not had the event by `times[j]`. Where censoring hides that,
    it is the chance that `marginal` gives, which serves least squares and never the likelihood or
    the metric. The labels go on with the censoring weights, the events and the times at risk in
    each interval, and the row's history.
    """

    name = "survival"
    kind = "survival"
    metrics = ("integrated_brier",)
    free_shape = 0.6

    horizon: float
    starts: Array  # of the intervals; the first is the earliest entry, and the last has no end
    marginal: Array  # the scores of all tasks together, without features
    competing: float | None = None  # the competing scores less `marginal`, where a row has none
    stated: bool = False  # the user chose the horizon
    followed: float | None = None  # about the longest follow-up

    @classmethod
    def of(cls, tasks: TaskSet, known: Survival | None = None) -> Self:
        """The intervals start at quantiles of all tasks' event times, and an interval's marginal
        score is log(time at risk / events). What is `known` from a fitted source adds its intervals
        and gives the marginal hazards, which few events or a short follow-up could not show."""
        each = list(map(Histories.of, tasks.labeled))
        every = Histories(*map(np.concatenate, zip(*each, strict=True)))
        times, events, span = every.times, every.events, every.times.max() - every.entries.min()
        first = _rounded(every.entries.min(), np.floor, span)
        own = each[0] if len(tasks.target.labels) >= _ROWS_FOR_HORIZON else every
        count = int(np.clip(events.sum() // _EVENTS_PER_INTERVAL, 1, _MOST_INTERVALS))
        cuts = np.quantile(times[events] if count > 1 else 0, np.arange(1, count) / count)
        cuts = np.r_[cuts[cuts < times.max()], known.starts[1:] if known else []]
        starts = np.unique(np.r_[first, cuts[cuts > first]])
        horizon = tasks.horizon or float(np.quantile(own.times, _HORIZON) or times.max() or 1)
        if horizon <= first:
            raise InputError(
                f"No row entered before {first:g}, so the horizon {horizon:g} leaves nothing to "
                f"score. Give a later horizon=, on the scale of {tasks.label!r}."
            )
        followed = max(_rounded(times.max(), np.ceil, span), (known and known.followed) or 0)
        found = cls(horizon, starts, 0 * starts, None, tasks.horizon is not None, followed)
        counts, at_risk = (part.sum(axis=0) for part in found._follow_up(every))
        marginal = np.log(np.maximum(at_risk, 1e-3) / np.maximum(counts, 0.5))
        found = replace(found, marginal=found.moved(known, known.marginal) if known else marginal)
        # The usual odds of the event count as 5 of the target's competing events.
        if known and known.competing is not None and tasks.target.competing is not None:
            usual = np.exp(known.competing)
        elif every.competing.any():
            usual = max(events.sum(), 0.5) / every.competing.sum()
        else:
            return found
        expected = found._follow_up(own)[1].sum(axis=0) @ _hazard(found.marginal)
        odds = (expected + 5 * usual) / (own.competing.sum() + 5)
        return replace(found, competing=float(np.log(odds)))

    def extrapolation(self, times: Array) -> list[Notice]:
        """A warning if any of these times lies past all follow-up."""
        if self.followed is None or not (times > self.followed).any():
            return []
        message = (
            f"No row was followed past {self.followed:g}, so the curve at {times.max():g} is "
            "extrapolated with a constant hazard."
        )
        return [Notice("extrapolated", None, message)]

    def swapped(self) -> Survival:
        """For the competing hazard, which the event censors."""
        assert self.competing is not None
        return replace(self, marginal=self.marginal + self.competing, competing=None)

    @property
    def intercepts(self) -> int:
        return len(self.starts)

    @property
    def outputs(self) -> int:
        return _TIMES

    @property
    def times(self) -> Array:
        """The midpoints of equal steps to the horizon, or their ends if it was stated."""
        steps = (np.arange(_TIMES) + (1 if self.stated else 0.5)) / _TIMES
        return np.asarray(self.starts[0] + steps * (self.horizon - self.starts[0]))

    def labels(self, task: Task) -> Array:
        """(rows, 2 outputs + 2 intercepts + 4)."""
        rows, usual = Histories.of(task), self.marginal[None]
        if not len(rows.times):
            return np.zeros((0, 2 * _TIMES + 2 * self.intercepts + 4))
        alive, ended = rows.times[:, None] > self.times, (rows.events | rows.competing)[:, None]
        later = self.incidence(usual, self.times) - self.incidence(usual, rows.times).T
        later = 1 - np.clip(later / self.survival(usual, rows.times).T, 0, 1)
        responses = np.where(alive | ended, alive | rows.competing[:, None], later)
        counts = np.ones(len(alive)) if task.weights is None else task.weights
        seen = rows.observed(np.r_[np.nextafter(self.times, np.inf), rows.times], counts)
        weights = 1 / np.maximum(seen, _LEAST_FOLLOWED)
        entered = rows.entries[:, None] <= self.times
        known = np.where(alive, entered * weights[:_TIMES], ended * weights[_TIMES:, None])
        known[:, 1:] *= seen[1:_TIMES] > 1e-9  # else only those who had an event would be judged
        return np.column_stack([responses, known, *self._follow_up(rows), *rows])

    def histories(self, labels: Array) -> Histories:
        return Histories(labels[:, -4], labels[:, -3], labels[:, -2] > 0, labels[:, -1] > 0)

    def survival(self, scores: Array, times: Array) -> Array:
        """(..., rows, times): the chance of no event of any cause until each."""
        return self._free(self._hazards(scores)[1], times)

    def incidence(self, scores: Array, times: Array) -> Array:
        """(..., rows, times): the chance of the event by each. Of the rows that leave within an
        interval, the event takes its share of the hazard there."""
        if self.competing is None:
            return 1 - self.survival(scores, times)
        own, total = self._hazards(scores)
        shares, reached = own / (total + 1e-300), self._free(total, self.starts)
        lost = -shares * np.diff(reached, append=0.0)
        last = np.maximum(np.searchsorted(self.starts, times) - 1, 0)
        within = shares[..., last] * (reached[..., last] - self._free(total, times))
        return np.asarray((lost.cumsum(axis=-1) - lost)[..., last] + within).clip(0, 1)

    def quantiles(self, scores: Array, levels: Array) -> Array:
        """(rows, levels): the times by which some event has these probabilities."""
        hazards = self._hazards(scores)[1]
        reached = hazards @ self._at_risk(self.starts).T  # the cumulative hazard
        needed = (-np.log1p(-levels)[:, None, None] - reached) / (hazards / self.horizon + 1e-300)
        spent = np.clip(needed, 0, np.diff(self.starts, append=np.inf))
        return np.asarray(self.starts[0] + spent.sum(axis=2).T)

    def mean(self, scores: Array) -> Array:
        """Without competing events, S(t) = exp(-sum_j exp(-score_j) a_j(t)) at `times`, with a_j(t)
        the part of interval j that lies before t."""
        if self.competing is None:
            return self.survival(scores, self.times)
        return 1 - self.incidence(scores, self.times)

    def scores_of(self, means: Array) -> Array:
        """The marginal hazard, times the factor that gives the same cumulative hazard in all."""
        own, usual = (-np.log(self.restore(s)) for s in (means, self.mean(self.marginal[None])))
        return np.asarray(self.marginal - np.log(own.sum(axis=1) / usual.sum())[:, None])

    def moved(self, old: Survival, scores: Array) -> Array:
        """The scores of the event's own hazard, from those on the intervals of `old`."""
        ends = np.r_[self.starts, max(self.horizon, 1.5 * self.starts[-1])]
        hazards = np.diff(old._hazards(scores)[0] @ old._at_risk(ends).T)
        return np.asarray(-np.log(np.maximum(hazards, 1e-9) / np.diff(ends) * self.horizon))

    def log_density(self, labels: Array, scores: Array) -> Array:
        """-sum_j (d_j score_j + a_j exp(-score_j)), for events d and times at risk a."""
        events, at_risk = self._parts(labels)
        return np.asarray(-(events * scores + at_risk * _hazard(scores)).sum(axis=-1))

    def derivatives(self, labels: Array, scores: Array) -> Derivatives:
        """With expected events m_j = a_j exp(-score_j): the gradient m - d and the curvature
        m."""
        events, at_risk = self._parts(labels)
        expected = at_risk * _hazard(scores)
        return Derivatives(expected - events, expected)

    def known(self, labels: Array) -> Array:
        return labels[:, _TIMES : 2 * _TIMES]

    def baseline(self, labels: Array) -> Array:
        """Those of a constant hazard."""
        events, at_risk = self._parts(labels)
        return np.full(self.intercepts, np.log((at_risk.sum() + 1e-3) / max(events.sum(), 0.5)))

    def strata(self, labels: Array) -> Array:
        return np.asarray(labels[:, -2] + 2 * labels[:, -1]).astype(int)

    def scarcity(self, labels: Array) -> str | None:
        events = int(self.histories(labels).events.sum())
        return f"only {events} event{'s' * (events != 1)}" if events < 10 else None

    def prediction(self, means: Array) -> Array:
        """The restricted mean time: the area under the curve up to the horizon."""
        area = means.mean(axis=1) + self.stated * (1 - means[:, -1]) / (2 * _TIMES)
        return np.asarray(self.starts[0] + (self.horizon - self.starts[0]) * area)

    def describe_gap(self, theirs: Array, ours: Array, output: int, classes: Sequence[Any]) -> str:
        rates = f"{1 - theirs[output]:.0%} of rows, against {1 - ours[output]:.0%} in the target"
        time = np.format_float_positional(self.times[output], 3, fractional=False, trim="-")
        return f"has the event by the time {time} in {rates}"

    def _hazards(self, scores: Array) -> tuple[Array, Array]:
        """Of the event, and of any event."""
        own = _hazard(scores[..., : self.intercepts])
        if self.competing is None:
            return own, own
        given = scores[..., self.intercepts :]
        return own, own + _hazard(given if given.shape[-1] else self.marginal + self.competing)

    def _free(self, hazards: Array, times: Array) -> Array:
        return np.asarray(np.exp(-np.minimum(hazards @ self._at_risk(times).T, 500)))

    def _at_risk(self, times: Array) -> Array:
        """(times, intervals): how much of each interval lies before the time."""
        widths = np.diff(self.starts, append=np.inf)
        return np.asarray(np.clip(times[:, None] - self.starts, 0, widths) / self.horizon)

    def _follow_up(self, rows: Histories) -> tuple[Array, Array]:
        entries = np.maximum(rows.entries, self.starts[0])
        times = np.maximum(rows.times, entries + 1e-4 * self.horizon)  # or no hazard is finite
        last = np.searchsorted(self.starts, times) - 1
        at_risk = self._at_risk(times) - self._at_risk(entries) + 1e-12
        return np.eye(self.intercepts)[last] * rows.events[:, None], at_risk

    def _parts(self, labels: Array) -> list[Array]:
        return np.hsplit(labels[:, 2 * _TIMES : -4], 2)


def _hazard(scores: Array) -> Array:
    return np.asarray(np.exp(-np.maximum(scores, -50)))


def _rounded(time: float, direction: np.ufunc, span: float) -> float:
    """To two digits of itself or of the `span` of all times, so that a summary holds no row's."""
    unit = 10 ** (np.floor(np.log10(min(time, span or time))) - 1) if time > 0 else 1.0
    return float(unit * direction(time / unit))

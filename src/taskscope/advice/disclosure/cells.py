"""The columns, levels, words, labels and times that a file may name.

Each part is built anew from its fields, so that a field which is added later stays out.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.disclosure.cohort import Cohort
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.encoding.levels import choose_levels
from taskscope.data.encoding.ngrams import Ngrams, count_ngrams
from taskscope.data.tasks import Column
from taskscope.data.tasks.taskset import MAX_LEVELS
from taskscope.engine.likelihoods import Likelihood, for_classes
from taskscope.engine.likelihoods.log_link import LogLink
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.likelihoods.ordinal import Ordinal
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.terms import ScoreFunction
from taskscope.model.scaling import Scaler

# Likelihoods' parameters that may be handed on: as they are, or as `Cells.likelihood` has them.
DECLARED = {"nonnegative", "shares", "unit", "heterogeneity", "origin", "classes", "grades"}
DECLARED |= {"horizon", "starts", "marginal", "competing", "stated", "followed", "cuts", "limit"}
_FIVE_YEARS = 1826
_UNNAMED = " unnamed "  # stands for all rare levels, and is none, since levels are stripped


@dataclass(eq=False)
class Cells:
    cohort: Cohort
    min_rows: int
    support: dict[str, int] = field(default_factory=dict)  # the smallest group, by sort of figure
    step: float = 0.0  # the standard error of a score's mean, where any table has labels

    def allows(self, sort: str, people: Any) -> Mask:
        """Whether each of these groups is large enough. The smallest that is goes on record."""
        people = np.atleast_1d(people)
        if (enough := people >= self.min_rows).any():
            least = int(people[enough].min())
            self.support[sort] = min(least, self.support.get(sort, least))
        return np.asarray(enough)

    def require(self, sort: str, people: int, what: str) -> None:
        if not self.allows(sort, people).all():
            name, unit = self.cohort.tasks[0].name, self.cohort.unit
            raise InputError(
                f"{name} has too few {unit} {what} ({people}): a file that is handed on holds "
                f"nothing of fewer than {self.min_rows}. Give more rows, or lower min_rows=."
            )

    def features(self, schema: Collection[Column]) -> pd.DataFrame:
        """The cohort's, without rare levels and gaps. A column that sets a few apart is blank.

        A saved model takes a level that it does not name for an unseen one. So it is imitated with
        the rare levels as one such, where they have enough people together.
        """
        cohort, found = self.cohort, {}
        for column in schema:
            values = cohort.features[column.name]
            if column.form == "category":
                sizes = pd.Series(cohort.people).groupby(values).nunique()
                named = values.isin(sizes.index[self.allows("levels", sizes)])
                rare = (values.notna() & ~named).to_numpy()
                values = values.where(named)
                if named.any() and self.allows("levels", cohort.count(rare)).all():
                    values = values.astype(object).mask(rare, _UNNAMED)
            gaps = values.isna().to_numpy()
            varied = cohort.count(~gaps)
            if column.form not in ("text", "image") and not gaps.all():
                codes = pd.factorize(values)[0]
                usual = codes == np.bincount(codes[~gaps]).argmax()
                if cohort.count(gaps) < self.min_rows:
                    values, gaps = values.fillna(values[usual].iloc[0]), gaps & False
                    usual = usual | (codes < 0)
                varied = cohort.count(~usual & ~gaps) or cohort.count(~gaps)
            found[column.name] = values.where(self.allows("columns", varied).repeat(len(values)))
        return pd.DataFrame(found, cohort.features.index)

    def encoder(self, old: Encoder, features: pd.DataFrame, *, keep_blank: bool) -> Encoder:
        """For these `features`. A model within may still need the blank ones."""
        schema, levels, coded, ngrams = [], {}, dict[str, list[str]](), {}
        for column in old.schema:
            name, values = column.name, features[column.name]
            if not (values.count() or keep_blank or column.form == "vector"):
                continue
            codes = column.codes if values.hasnans and values.count() else ()
            schema.append(Column(name, column.form, (), column.encoder, column.numbered, codes))
            if column.form == "category":
                levels[name], every = choose_levels(values[~values.isin([_UNNAMED])])
                coded |= {name: every} if len(every) > MAX_LEVELS else {}
            elif name in old.ngrams:
                ngrams[name] = self._words(old.ngrams[name], values)
        if not (schema or old.time):
            raise InputError(
                f"Every column of {self.cohort.tasks[0].name} sets fewer than {self.min_rows} rows "
                "apart, so none can be handed on. Give more rows, or lower min_rows=."
            )
        given = dict(old.conventions.get("given", {}))
        if numbers := [one for one in given.pop("missing", ()) if is_code(one)]:
            given["missing"] = numbers
        learned = {  # a century ends midway between two people's dates
            key: str(round(float(value) / _FIVE_YEARS) * _FIVE_YEARS) if "century" in key else value
            for key, value in old.conventions.get("learned", {}).items()
        }
        return Encoder(
            tuple(schema),
            {"given": given, "learned": learned},
            levels,
            old.blank_in_target.intersection(levels),
            ngrams,
            {column.name: old.models[column.name] for column in schema if column.encoder},
            {name: coded[name] for name in old.coded if name in coded},
            exposure=old.exposure,
            task=old.task,
            tasks=old.tasks[:1],
            time=old.time,
            dated=old.dated,
        )

    def _words(self, old: Ngrams, texts: pd.Series) -> Ngrams:
        counts = count_ngrams(texts.fillna("").tolist())[:, old.buckets]
        if not (common := self.allows("words", self.cohort.counts(counts))).any():
            return Ngrams(np.zeros(1, np.int32), np.ones(1, np.float32))
        return Ngrams(old.buckets[common], coarse(old.weights[common]).astype(np.float32))

    def top_coded(self, values: Array) -> Array:
        """(rows, columns) values, with those of the most extreme people set to the last of them."""
        by_person = pd.DataFrame(values).groupby(self.cohort.people)
        ends = []
        for sign, extremes in ((1, by_person.min()), (-1, by_person.max())):
            ranked = np.sort(sign * extremes.to_numpy(), axis=0)
            places = np.minimum(self.min_rows - 1, np.isfinite(ranked).sum(axis=0) // 4)
            ends.append(sign * ranked[places, np.arange(len(places))])
        return np.asarray(np.clip(values, *ends))

    def scaler(self, old: Scaler, encoder: Encoder, top_coded: Encoded) -> Scaler:
        """Its figures are coarse: exact means of many columns would tell who is among the rows."""
        own = Scaler.fit([top_coded], encoder)
        scale, at = coarse(own.scale), own.skewed
        center = on_grid(own.center, scale / 4)
        bend = coarse(own.bend * own.scale[at] / scale[at])
        knee = on_grid(((own.center - center)[at] + own.knee * own.scale[at]) / scale[at], bend / 4)
        if (clock := old.clock) is not None:
            times = self.cohort.joined("times")
            spread, last = coarse(clock[1]), self._near(np.nanmax(times), times)
            clock = np.r_[on_grid(clock[0], spread / 4), spread, last, clock[3:]]
        skew = at, knee, bend, on_grid(own.skewed_center, 1 / 8), coarse(own.skewed_scale)
        return Scaler(
            center, scale, own.flagged, *skew, own.ngrams, own.limit, own.ties, own.levels, clock
        )

    def classes(self, count: int, known: Mask | bool = False) -> Array:
        """The places of the classes that may be named. Those that are `known` always may."""
        people = self.cohort.counts(self.cohort.joined("labels")[:, None] == np.arange(count))
        if len(common := np.flatnonzero(self.allows("classes", people) | known)) < 2 and count:
            self.require("classes", np.sort(people)[-2], "in its second commonest class")
        return common

    def likelihood(self, old: Likelihood, common: Array, scores: Array) -> Likelihood:
        """The one that may be named, for rows with these `scores` and the `common` classes."""
        if unknown := {one.name for one in fields(old)} - DECLARED:
            raise InputError(
                f"A model with {min(unknown)!r} has no disclosure check, and cannot be handed on. "
                "Save it without shareable=, and guard it as you guard the rows."
            )
        if isinstance(old, Normal):
            return replace(old, origin=float(on_grid(scores.mean() + old.origin, self.step)))
        if isinstance(old, LogLink) and old.limit:  # the largest is at most the sum of the largest
            labels, exposure = map(self.cohort.joined, ("labels", "exposure"))
            rates = labels / np.nan_to_num(exposure / old.unit, nan=1)
            most = self.min_rows * self._near(np.nanmax(rates), rates) if (rates > 0).any() else 0
            return replace(old, limit=float(coarse(2 * most)) if most else None)
        if isinstance(old, Survival):
            new = self._survival(old, self.cohort.joined("labels"))
            return replace(new, marginal=on_grid(new.moved(old, old.marginal), self.step))
        if isinstance(old, Ordinal):
            return Ordinal(len(common))
        return for_classes(len(common)) if old.kind == "classification" else old

    def _survival(self, old: Survival, times: Array) -> Survival:
        """Every interval has enough events, and no time is one person's."""
        if np.isnan(times).all():  # they are those of a summary
            return old
        events, entries = self.cohort.joined("events") == 1, self.cohort.joined("entries")
        starts = [float(old.starts[0]) and self._near(old.starts[0], entries)]
        for start in (self._near(one, np.where(events, times, np.nan)) for one in old.starts[1:]):
            sides = events & (times > starts[-1]) & (times <= start), events & (times > start)
            if min(people := list(map(self.cohort.count, sides))) >= self.min_rows:
                self.allows("events", people)
                starts.append(start)
        horizon = old.horizon if old.stated else self._near(old.horizon, times) or 1.0
        followed, edges = self._near(np.nanmax(times), times), np.array(starts)
        return replace(old, horizon=horizon, starts=edges, marginal=edges, followed=followed)

    def _near(self, value: float, values: Array) -> float:
        """In place of a quantile: the mean of the nearest values of `min_rows` people. It is
        rounded, since where all but one of them tie it would give that one."""
        order = np.argsort(np.abs(values - value))[: np.isfinite(values).sum()]
        near = values[order[~pd.Index(self.cohort.people[order]).duplicated()]][: self.min_rows]
        self.allows("quantiles", len(near))
        return float(on_grid(near.mean(), coarse(np.ptp(near) / 4)) if np.ptp(near) else near[0])


def relabeled(
    function: ScoreFunction, values: Array, old: Likelihood, new: Likelihood, common: Array
) -> ScoreFunction:
    """The same function under `Cells.likelihood`, from its (rows, width) `values`."""
    scores = function.intercepts + values
    if isinstance(old, Normal) and isinstance(new, Normal):
        scores += old.origin - new.origin
    elif isinstance(old, Survival) and isinstance(new, Survival):
        scores = new.moved(old, scores)
    elif isinstance(old, Ordinal) and (len(common) < old.grades or old.cuts is not None):
        nearest = np.abs(np.arange(old.grades)[:, None] - common).argmin(axis=1)
        chances = old.probabilities(old.mean(scores)) @ np.eye(len(common))[nearest]
        scores = new.scores_of(new.from_estimator(chances))
    elif old.kind == "classification" and len(common) < old.width:
        chosen = np.eye(old.width)[:, common]
        return function.mapped(np.diff(chosen) if new.width == 1 else chosen)
    return replace(function, intercepts=np.median(scores - values, axis=0))


def is_code(value: object) -> bool:
    """Whether a cell that an option names is a number. A word may be a name, or a rare cause."""
    return bool(np.isfinite(pd.to_numeric(str(value), errors="coerce")))


def coarse(values: Array | float) -> Array:
    """The nearest powers of the square root of 2."""
    return np.asarray(2 ** (np.round(2 * np.log2(values)) / 2))


def on_grid(values: Array, step: Array | float) -> Array:
    return np.asarray(np.round(values / step) * step if np.all(step) else values)

"""The target's held-out rows, with what was predicted for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from taskscope.advice.decision.draws import PosteriorDraws, bootstrap_draws
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice
from taskscope.core.seeds import Seed
from taskscope.data.tasks import Task
from taskscope.engine.folds import Fold
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.survival import Histories, Survival
from taskscope.model.intervals import ErrorQuantiles


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOutRows:
    """Arrays have a row for each held-out row, fold after fold."""

    likelihood: Likelihood
    classes: tuple[Any, ...]
    places: Array  # among the target's labeled rows
    folds: Array
    labels: Array  # numbers, times, or codes of classes
    encoded: Array  # the labels as the likelihood has them
    means: Array  # the predicted responses
    trivial: Array  # the mean responses of the fold's training rows
    weights: Array
    groups: Array  # codes from 0
    exposure: Array
    sizes: Array | None = None  # the exposures or trials, if there are any
    events: Mask | None = None
    nonnegative: bool = False  # no label of any task is negative
    table: Array | None = None  # the scaled columns, by which the noise may vary
    positive: int | None = None  # the code of the class that thresholds are about

    @staticmethod
    def of(likelihood: Likelihood, folds: Sequence[Fold], means: Array, **own: Any) -> HeldOutRows:
        """`means` are in the order of the folds, and the other fields in that of the rows they
        split. Only `labels`, `encoded` and `classes` are needed."""
        count, sizes = len(own["labels"]), [len(fold.test) for fold in folds]
        unset = "places", "groups", "folds", "means", "trivial"  # the last three come below
        usual: dict[str, Any] = dict.fromkeys(unset, np.arange(count))
        usual |= dict.fromkeys(["weights", "exposure"], np.ones(count))
        if likelihood.kind == "classification" and len(own["classes"]) == 2:
            usual["positive"] = 1
        given = {name: value for name, value in own.items() if value is not None}
        rows = HeldOutRows(likelihood=likelihood, **usual | given)
        responses, known = likelihood.responses(rows.encoded), likelihood.known(rows.encoded)
        # With censoring weights the mean is Kaplan and Meier's curve.
        counts = rows.precision[:, None] * (1 if known is None else known + 1e-9)
        levels = [(counts * responses)[f.train].sum(0) / counts[f.train].sum(0) for f in folds]
        rows = rows.take(np.concatenate([fold.test for fold in folds]))
        numbers = np.repeat(np.arange(len(folds)), sizes)
        return replace(rows, folds=numbers, means=means, trivial=np.array(levels)[numbers])

    @staticmethod
    def of_task(
        likelihood: Likelihood,
        task: Task,
        classes: tuple[Any, ...],
        means: Array,
        folds: Sequence[Fold] = (),
        **own: Any,
    ) -> HeldOutRows:
        """Without `folds`, `means` are of all rows, and the trivial model is their own mean."""
        every = np.arange(len(task.labels))
        own |= {"labels": task.labels, "encoded": likelihood.labels(task), "classes": classes}
        own["weights"] = None if task.weights is None else task.weights / task.weights.mean()
        own["sizes"] = task.exposure if task.trials is None else task.trials
        own |= {"exposure": task.exposure, "events": task.events}
        return HeldOutRows.of(likelihood, folds or [Fold(every, every, ())], means, **own)

    def take(self, rows: Array) -> HeldOutRows:
        own: dict[str, Any] = {name: values[rows] for name, values in self._arrays().items()}
        own["groups"] = np.unique(own["groups"], return_inverse=True)[1]
        return replace(self, **own)

    @staticmethod
    def stack(parts: Sequence[HeldOutRows]) -> HeldOutRows:
        """Of several tasks, whose groups stay apart."""
        names = parts[0]._arrays()
        own: dict[str, Any] = {k: np.concatenate([vars(one)[k] for one in parts]) for k in names}
        starts = np.cumsum([0, *(part.groups.max() + 1 for part in parts[:-1])])
        own["groups"] += np.repeat(starts, [len(part.groups) for part in parts])
        return replace(parts[0], **own)

    def _arrays(self) -> dict[str, Array]:
        every = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: values for name, values in every.items() if isinstance(values, np.ndarray)}

    @property
    def precision(self) -> Array:
        """How much each row counts in a metric."""
        return np.asarray(self.weights * self.likelihood.precision(self.encoded))

    @cached_property
    def predictions(self) -> Array:
        """As `Model.predict` gives them, with codes for classes."""
        return self.predicted(self.means)

    def predicted(self, means: Array) -> Array:
        found = self.likelihood.prediction(means)
        return found if self.classes else found * self.exposure

    @property
    def histories(self) -> Histories:
        assert isinstance(self.likelihood, Survival)
        return self.likelihood.histories(self.encoded)

    @property
    def probabilities(self) -> Array:
        return self.likelihood.probabilities(self.means)

    @cached_property
    def effective(self) -> float:
        """The number of independent rows of equal weight that would say as much (Kish)."""
        kish = self.weights.mean() ** 2 / (self.weights**2).mean()
        return max(float((self.groups.max() + 1) * kish), 2.0)

    def student(self, confidence: float) -> float:
        return float(stdtrit(self.effective - 1, (1 + confidence) / 2))

    def resampled(self, seed: Seed, rows: Array | slice = slice(None)) -> PosteriorDraws:
        """The responses of these rows, with bootstrap weights on their groups."""
        likelihood, encoded = self.likelihood, self.encoded[rows]
        responses, known = likelihood.responses(encoded), likelihood.known(encoded)
        return bootstrap_draws(responses, self.groups[rows], seed, self.precision[rows], known)

    def error_of_sum(self, terms: Array) -> Array:
        """The standard error of the sum of (rows, ...) terms of mean 0, with groups as units."""
        sums = np.zeros((self.groups.max() + 1, *terms.shape[1:]))
        np.add.at(sums, self.groups, terms)
        return np.asarray(np.sqrt((sums**2).sum(axis=0) * len(sums) / max(len(sums) - 2, 1)))

    def errors(self) -> ErrorQuantiles | None:
        """What intervals for new labels are made from. Survival curves give their own."""
        kind, sizes = self.likelihood.kind, (self.weights, self.effective)
        if kind == "ordinal":
            return ErrorQuantiles.of_grades(self.labels, self.probabilities, *sizes)
        if kind in ("classification", "survival"):
            return None
        own: dict[str, Any] = {"whole": kind == "count", "shares": kind == "share"}
        own |= {"nonnegative": self.nonnegative, "table": self.table, "sizes": self.sizes}
        return ErrorQuantiles.of_numbers(self.labels, self.predictions, *sizes, **own)

    def warnings(self, target: str) -> list[Notice]:
        """One, unless the loss is a standard error below that of the trivial model."""
        likelihood, known = self.likelihood, self.likelihood.known(self.encoded)
        responses, weights = likelihood.responses(self.encoded), self.precision
        least = 1e-30 if likelihood.link == "log" else -np.inf
        both = np.maximum([self.means, self.trivial], least)
        if known is None:
            ours, theirs = likelihood.deviance(responses, both)
        else:
            ours, theirs = (known * (responses - both) ** 2).sum(axis=2)
        saved = np.average(theirs - ours, weights=weights)
        if saved > self.error_of_sum((theirs - ours - saved) * weights / weights.sum()):
            return []
        finding = "does not clearly beat" if saved > 0 else "does not beat"
        message = f"In held-out loss the model {finding} a constant, which ignores every column."
        return [Notice("no_skill", target, f"{message} Do not rely on it for single rows.")]

    def frame(self, labels: Array, index: pd.Index, events: Mask | None) -> pd.DataFrame:
        """`Advice.held_out`, given all of the target's labeled rows."""
        names = pd.Series(self.classes).to_numpy() if self.classes else None
        own = {"label": labels if names is None else names[labels]}
        own |= {} if events is None else {"event": events}
        found = {"prediction": self.predictions if names is None else names[self.predictions]}
        if (errors := self.errors()) and names is None:
            factors = 1.0 if self.table is None else errors.factors(self.table)
            ends = errors.around(self.predictions, 0.9, factors, self.sizes)
            found["low"], found["high"] = np.minimum(ends, self.likelihood.ceiling).T
        if self.classes:
            columns = [f"probability_{name}" for name in self.classes]
            found |= zip(columns, self.probabilities.T, strict=True)
        elif isinstance(self.likelihood, Survival):
            plain = self.likelihood.competing is None
            name, curves = ("survival", self.means) if plain else ("incidence", 1 - self.means)
            columns = [f"{name}_{time:.6g}" for time in self.likelihood.times]
            found |= zip(columns, curves.T, strict=True)
        held = pd.DataFrame(found | {"fold": self.folds}, self.places).reindex(range(len(index)))
        return pd.concat([pd.DataFrame(own), held], axis=1).set_axis(index)
